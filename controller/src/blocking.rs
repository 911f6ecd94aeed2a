//! Work that waits for the disk, kept off the threads that serve requests. A simulation has one thread and its own
//! clock, and so just does it.

use std::io;

use futures_util::{Stream, stream};
use tokio::runtime::{Handle, RuntimeFlavor};

pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::spawn_blocking(work).await?,
        _ => work(),
    }
}

/// Calls `next` only when an item is asked for, so a slow reader holds no thread.
pub(crate) fn stream_of<T: Send + 'static>(
    next: impl FnMut() -> io::Result<Option<T>> + Send + 'static,
) -> impl Stream<Item = io::Result<T>> + Send {
    stream::try_unfold(next, |mut next| off_thread(move || Ok(next()?.map(|item| (item, next)))))
}
