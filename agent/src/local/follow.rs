//! An agent's end of a control socket: it follows one supervisor until nothing of its run is left.

use std::io::{self, ErrorKind};
use std::time::Duration;

use muster_proto::pb::{EndCause, RunDone};
use nix::libc::SIGKILL;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::time::sleep;

use super::blocking;
use crate::processes;
use crate::run::{Control, done};
use crate::spool::RunDir;

/// After a local error, such as running out of descriptors, that says nothing about the run.
const RETRY: Duration = Duration::from_secs(1);
const SWEEP_PAUSE: Duration = Duration::from_millis(50);

pub type Wanted = watch::Receiver<Option<Control>>;

pub async fn follow(dir: RunDir, mut wanted: Wanted, on_suspended: impl Fn(u32)) -> RunDone {
    loop {
        match attend(&dir, &mut wanted, &on_suspended).await {
            Ok(Some(result)) => return result,
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(dir = %dir.0.display(), %error, "cannot follow a run");
                sleep(RETRY).await;
            }
        }
    }
}

/// Lasts for one connection. Only a socket that nobody listens on proves that the supervisor has gone.
async fn attend(dir: &RunDir, wanted: &mut Wanted, on_suspended: &impl Fn(u32)) -> io::Result<Option<RunDone>> {
    let Some(stream) = blocking(dir, RunDir::connect).await? else {
        return conclude(dir).await.map(Some);
    };
    stream.set_nonblocking(true)?;
    let mut stream = UnixStream::from_std(stream)?;
    let (reader, writer) = stream.split();
    tokio::select! {
        () = hear(reader, on_suspended) => {}
        _ = tell(writer, wanted) => {}
    }
    Ok(None)
}

async fn hear(mut reader: ReadHalf<'_>, on_suspended: &impl Fn(u32)) {
    while let Ok(sequence) = reader.read_u32().await {
        on_suspended(sequence);
    }
}

async fn tell(mut writer: WriteHalf<'_>, wanted: &mut Wanted) -> io::Result<()> {
    loop {
        let message = wanted.borrow_and_update().as_ref().map(Control::encode_to_vec);
        if let Some(message) = message {
            writer.write_all(&[&(message.len() as u32).to_be_bytes()[..], &message].concat()).await?;
        }
        if wanted.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

async fn conclude(dir: &RunDir) -> io::Result<RunDone> {
    if let Some(result) = if_intact(blocking(dir, RunDir::result).await)? {
        return Ok(result);
    }
    while blocking(dir, kill_orphans).await? {
        sleep(SWEEP_PAUSE).await;
    }
    Ok(done(EndCause::NodeFailure, "the run's supervisor has gone, and left no result"))
}

/// Says whether there were any.
fn kill_orphans(dir: &RunDir) -> io::Result<bool> {
    let orphans = if_intact(dir.session())?.map(|session| session.orphans(&dir.0)).unwrap_or_default();
    processes::signal_all(&orphans, SIGKILL);
    Ok(!orphans.is_empty())
}

fn if_intact<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => Ok(None),
        read => read.map(Some),
    }
}
