//! Work that waits for the disk or takes long, kept off the threads that serve requests. A simulation has one thread and its own
//! clock, and so just does it.

use std::io;
use std::sync::LazyLock;

use futures_util::{Stream, stream};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Work on so many jobs is over before it could be handed on.
pub(crate) const FEW_JOBS: usize = 100;

/// For the work of listings. It gets half of the CPUs, so that a crowd of readers leaves some for changes.
pub(crate) async fn in_bulk<T>(jobs: usize, work: impl FnOnce() -> T) -> T {
    static TURNS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, |cpus| cpus.get().div_ceil(2))));
    if jobs <= FEW_JOBS || Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return work();
    }
    let _turn = TURNS.acquire().await;
    tokio::task::block_in_place(work)
}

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
