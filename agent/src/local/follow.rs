//! An agent's end of a control socket: it follows one supervisor until nothing of its run is left.

use std::io::{self, ErrorKind};
use std::time::Duration;

use muster_proto::net::direct::Line;
use muster_proto::pb::{EndCause, RunDone};
use nix::libc::SIGKILL;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::sleep;

use super::blocking;
use crate::processes;
use crate::run::{News, Word, done};
use crate::spool::RunDir;

/// After a local error, such as running out of descriptors, that says nothing about the run.
const RETRY: Duration = Duration::from_secs(1);
const SWEEP_PAUSE: Duration = Duration::from_millis(50);

/// All that the supervisor is to know, which is sent again whenever it changes.
pub type Wanted = watch::Receiver<Word>;

pub async fn follow(dir: RunDir, mut wanted: Wanted, on_news: impl Fn(News)) -> RunDone {
    loop {
        match attend(&dir, &mut wanted, &on_news).await {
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
async fn attend(dir: &RunDir, wanted: &mut Wanted, on_news: &impl Fn(News)) -> io::Result<Option<RunDone>> {
    let Some(stream) = blocking(dir, RunDir::connect).await? else {
        return conclude(dir).await.map(Some);
    };
    stream.set_nonblocking(true)?;
    let Line::<Word, News> { mut sender, mut receiver } = Line::new(UnixStream::from_std(stream)?);
    let hearing = async {
        while let Ok(news) = receiver.receive().await {
            on_news(news);
        }
    };
    let telling = async {
        loop {
            let word = wanted.borrow_and_update().clone();
            if sender.send(word).await.is_err() || wanted.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    };
    tokio::select! { () = hearing => {}, () = telling => {} }
    Ok(None)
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
    Ok(!remove_cgroup(dir)? || !orphans.is_empty())
}

/// Kills whatever is in it. Says whether it has gone.
pub fn remove_cgroup(dir: &RunDir) -> io::Result<bool> {
    let confinement = if_intact(dir.confinement())?.unwrap_or_default();
    match confinement.cgroup().map_or(Ok(()), |cgroup| cgroup.remove()) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(false),
        removed => removed.map(|()| true),
    }
}

fn if_intact<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => Ok(None),
        read => read.map(Some),
    }
}
