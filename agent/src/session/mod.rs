//! The process that serves one command's connection (`muster-step` in `ps`). A supervisor forks it.
//!
//! It passes questions about the run on to the supervisor. Asked to launch a step or to store a file,
//! it becomes the job's owner and does that itself, so that no output passes through the supervisor.

mod file;
mod input;
mod life;
mod output;
mod step;
mod streams;
mod task;
mod viewers;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use muster_confine::Confinement;
use muster_proto::net::direct::{self, Line};
use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, NodeCall, NodeNotice};
use muster_slurm::hostlist;
use nix::sys::prctl;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use crate::job::Job;
use crate::run::Visit;

pub const NO_SUCH_STEP: &str = "Invalid job id specified";
const DENIED: &str = "Access/permission denied";
/// Nobody but the owner has reason to stay.
const GUEST_TIME: Duration = Duration::from_secs(30);

type Caller = Line<NodeNotice, NodeCall>;
type Supervisor = Line<Request, Order>;

/// To the supervisor.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Request {
    /// Answered with a `notice`.
    #[prost(message, optional, tag = 1)]
    pub call: Option<NodeCall>,
    /// May this step's tasks start? Answered with `proceed`, or a refusal.
    #[prost(uint32, optional, tag = 2)]
    pub begin: Option<u32>,
    #[prost(message, optional, tag = 3)]
    pub forked: Option<Forked>,
    /// Only its exit, cause and usage.
    #[prost(message, optional, tag = 4)]
    pub ended: Option<pb::StepSummary>,
    /// With `ended`: some process would not die.
    #[prost(bool, tag = 5)]
    pub is_stuck: bool,
    /// Send SIGKILL to all of this step's processes.
    #[prost(bool, tag = 6)]
    pub kill: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Forked {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(uint32, tag = 2)]
    pub cpus: u32,
    /// Only their ranks and process ids.
    #[prost(message, repeated, tag = 3)]
    pub tasks: Vec<pb::TaskUsage>,
}

/// From the supervisor.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Order {
    /// For the caller.
    #[prost(message, optional, tag = 1)]
    pub notice: Option<NodeNotice>,
    /// What the run has by now.
    #[prost(message, optional, tag = 2)]
    pub proceed: Option<Confinement>,
    #[prost(bool, optional, tag = 3)]
    pub suspended: Option<bool>,
    /// The job's processes are being killed. Pass on what is left, and exit.
    #[prost(bool, tag = 4)]
    pub over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rights {
    Owner,
    /// May signal and measure steps, but neither start one nor see its output.
    Administrator,
    /// May list steps, as anyone may list jobs.
    Stranger,
}

impl Rights {
    pub fn of(job: &Job, visit: &Visit) -> Self {
        let lists = [&job.spec.launch.nodes, &job.spec.launch.component_nodes];
        let is_of_run = |node| lists.iter().any(|list| hostlist::expand(list).is_ok_and(|nodes| nodes.contains(node)));
        match &visit.grant.user {
            _ if !visit.via_node.as_ref().is_none_or(is_of_run) => Self::Stranger,
            Some(user) if user.uid == job.user.uid => Self::Owner,
            Some(user) if user.uid == 0 || !user.name.is_empty() && user.name == job.spec.slurm_user => {
                Self::Administrator
            }
            _ => Self::Stranger,
        }
    }

    fn allow(self, call: &Call) -> bool {
        match call {
            Call::List(_) => true,
            Call::Measure(_) | Call::Signal(_) => self != Self::Stranger,
            _ => self == Self::Owner,
        }
    }
}

pub fn serve(
    job: &Job,
    visit: Visit,
    rights: Rights,
    stream: std::net::TcpStream,
    supervisor: std::os::unix::net::UnixStream,
) {
    let serving = async {
        prctl::set_name(c"muster-step")?;
        stream.set_nonblocking(true)?;
        supervisor.set_nonblocking(true)?;
        let mut supervisor = Line::new(UnixStream::from_std(supervisor)?);
        let socket = stream.try_clone()?;
        let Visit { grant, key, voucher, .. } = visit;
        let mut caller = direct::answer(TcpStream::from_std(stream)?, &key, voucher, grant.public_key).await?;
        let conversation = converse(job, rights, &mut caller, socket.as_fd(), &mut supervisor);
        if rights == Rights::Owner { conversation.await } else { timeout(GUEST_TIME, conversation).await? }
    };
    // It has one thread, so that it can fork. A failure is a broken connection, with nobody to tell.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build();
    let _ = runtime.and_then(|runtime| runtime.block_on(serving));
}

async fn converse(
    job: &Job,
    rights: Rights,
    caller: &mut Caller,
    socket: BorrowedFd<'_>,
    supervisor: &mut Supervisor,
) -> io::Result<()> {
    let mut has_launched = false;
    loop {
        let call = tokio::select! {
            biased;
            order = supervisor.receiver.receive() => {
                let order = order?;
                if let Some(notice) = order.notice {
                    caller.sender.send(notice).await?;
                }
                if order.over {
                    return Ok(());
                }
                continue;
            }
            call = caller.receiver.receive() => call?.kind,
        };
        match call {
            None => refuse(caller, "this node's agent is of an earlier release").await?,
            Some(call) if !rights.allow(&call) => refuse(caller, DENIED).await?,
            // Sent before the caller heard that the tasks here had ended.
            Some(Call::Input(_) | Call::Resize(_) | Call::Mpi(_)) => {}
            Some(Call::Signal(_)) if has_launched => {}
            Some(Call::Launch(_) | Call::Attach(_) | Call::File(_)) if has_launched => {
                refuse(caller, "a connection serves one step").await?
            }
            Some(Call::Launch(launch)) => {
                has_launched = true;
                if step::run(job, &launch, caller, socket, supervisor).await? == step::After::Exit {
                    return Ok(());
                }
            }
            Some(call @ (Call::Attach(id) | Call::Signal(pb::StepSignal { step: id, .. }))) => {
                return viewers::relay(job, id, call, rights, caller).await;
            }
            Some(Call::File(header)) => return file::store(job, &header, caller).await,
            Some(call) => supervisor.sender.send(Request { call: Some(call.into()), ..Request::default() }).await?,
        }
    }
}

async fn refuse(caller: &mut Caller, cause: &str) -> io::Result<()> {
    caller.sender.send(Notice::Refusal(cause.into())).await
}
