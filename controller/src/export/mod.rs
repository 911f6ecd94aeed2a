//! The files that the leader writes out of history: the archive, and the log of completions.

pub(crate) mod json;

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::spawn_blocking;

/// They tell of everybody's jobs, whatever `PrivateData` says.
const MODE: u32 = 0o640;

pub trait Files: Send + Sync {
    /// Adds whole lines to the file, which is made if need be, and returns once they are durable. After an error some
    /// of them may be there.
    fn append(&self, path: PathBuf, lines: Bytes) -> BoxFuture<'static, io::Result<()>>;
}

/// For a cluster that must write no file.
pub struct NoFiles;

impl Files for NoFiles {
    fn append(&self, _: PathBuf, _: Bytes) -> BoxFuture<'static, io::Result<()>> {
        std::future::ready(Err(io::ErrorKind::Unsupported.into())).boxed()
    }
}

/// This host's. A file is opened anew each time, so it can be rotated. No directory is made, since one that is missing
/// may be a file system that is not mounted.
pub struct LocalFiles;

impl Files for LocalFiles {
    fn append(&self, path: PathBuf, lines: Bytes) -> BoxFuture<'static, io::Result<()>> {
        async move { spawn_blocking(move || append(&path, &lines)).await? }.boxed()
    }
}

fn append(path: &Path, lines: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(MODE).open(path)?;
    let mut last = [b'\n'];
    if let Some(offset) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, offset)?;
    }
    // A line that a failure cut short must not spoil the next.
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    file.write_all(lines)?;
    file.sync_data()?;
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
}
