//! Commands other than its own `srun` that reach a step, and the sending of a step's news to all of them.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use muster_proto::net::direct::{Line, Sender};
use muster_proto::pb::{Empty, NodeCall, NodeNotice, StartedTasks};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::input::Ears;
use super::life::Event;
use super::{Call, Caller, NO_SUCH_STEP, Notice, Rights, refuse};
use crate::job::Job;

/// A viewer that takes nothing for this long is dropped, so that it cannot hold the step up.
const PATIENCE: Duration = Duration::from_secs(5);
const QUEUED_NOTICES: usize = 32;
/// A new viewer is shown the latest output, up to about this much.
const RECENT_BYTES: usize = 16 << 10;

/// In a session of its own, which is still root: joins its caller to the process of a step.
pub async fn relay(job: &Job, id: u32, first: Call, rights: Rights, caller: &mut Caller) -> io::Result<()> {
    let Some(stream) = job.dir.connect_to_step(id)? else {
        return refuse(caller, NO_SUCH_STEP).await;
    };
    stream.set_nonblocking(true)?;
    let mut step: Line<NodeCall, NodeNotice> = Line::new(UnixStream::from_std(stream)?);
    step.sender.send(first).await?;
    let up = async {
        loop {
            let call = caller.receiver.receive().await?;
            // What the step has said is still to be passed on, even if it no longer listens.
            if rights == Rights::Owner {
                step.sender.send(call).await.ok();
            }
        }
    };
    let down = async {
        loop {
            caller.sender.send(step.receiver.receive().await?).await?;
        }
    };
    tokio::select! { ended = up => ended, ended = down => ended }
}

pub struct Audience {
    pub listener: UnixListener,
    pub ears: Ears,
    pub started: StartedTasks,
    /// Goes ahead of the output.
    pub urgent: mpsc::UnboundedReceiver<Notice>,
    pub ordered: mpsc::Receiver<Notice>,
}

impl Audience {
    /// Sends the step's news to `srun` and the viewers, up to `Finished`, which is left to the caller for `srun`.
    pub async fn serve(mut self, srun: &mut Sender<NodeNotice>) {
        let (mut tasks, mut viewers) = (JoinSet::new(), Vec::<mpsc::Sender<Notice>>::new());
        let (mut recent, mut recent_bytes) = (VecDeque::new(), 0);
        let mut has_srun = true;
        let (arrivals, mut attaching) = mpsc::unbounded_channel();
        let accepting = tokio::spawn(accept(self.listener, self.ears.clone(), arrivals));
        loop {
            let notice = tokio::select! {
                biased;
                Some(notice) = self.urgent.recv() => notice,
                Some(line) = attaching.recv() => {
                    let (viewer, notices) = mpsc::channel(QUEUED_NOTICES);
                    let opening = [Notice::Started(self.started.clone())].into_iter().chain(recent.iter().cloned().map(Notice::Output));
                    tasks.spawn(attend(line, self.ears.clone(), opening.collect(), notices));
                    viewers.push(viewer);
                    continue;
                }
                Some(_) = tasks.join_next() => continue,
                notice = self.ordered.recv() => notice.unwrap_or(Notice::Finished(Empty {})),
            };
            if let Notice::Output(output) = &notice {
                recent_bytes += output.data.len() + 1;
                recent.push_back(output.clone());
                while let Some(old) = recent.pop_front_if(|old| recent_bytes - old.data.len() > RECENT_BYTES) {
                    recent_bytes -= old.data.len() + 1;
                }
            }
            if !matches!(notice, Notice::Mpi(_) | Notice::Taken(_)) {
                for viewer in std::mem::take(&mut viewers) {
                    let sent = viewer.send_timeout(notice.clone(), PATIENCE).await;
                    viewers.extend(sent.is_ok().then_some(viewer));
                }
            }
            if matches!(notice, Notice::Finished(_)) {
                drop(viewers);
                accepting.abort();
                timeout(PATIENCE, tasks.join_all()).await.ok();
                return;
            }
            has_srun = has_srun && srun.send(notice).await.is_ok();
        }
    }
}

/// Apart from the output, so that a signal reaches a step whose `srun` reads nothing.
async fn accept(listener: UnixListener, ears: Ears, attaching: mpsc::UnboundedSender<Caller>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (mut line, ears, attaching) = (Caller::new(stream), ears.clone(), attaching.clone());
        tokio::spawn(async move {
            let signal @ Call::Signal(_) = line.receiver.receive().await.ok()?.kind? else {
                return attaching.send(line).ok();
            };
            ears.events.send(Event::Call(signal.into())).ok()?;
            line.sender.send(Notice::Finished(Empty {})).await.ok()
        });
    }
}

async fn attend(mut line: Caller, ears: Ears, opening: Vec<Notice>, mut notices: mpsc::Receiver<Notice>) -> Option<()> {
    let (answers, mut taken) = mpsc::unbounded_channel();
    let telling = async {
        for notice in opening {
            line.sender.send(notice).await.ok()?;
        }
        loop {
            let notice = tokio::select! { Some(notice) = taken.recv() => notice, notice = notices.recv() => notice? };
            line.sender.send(notice).await.ok()?;
        }
    };
    tokio::select! { ended = telling => ended, _ = ears.listen(&mut line.receiver, answers, false) => None }
}
