//! What commands other than `srun` do to a job's steps.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, Empty, StepPlan};
use nix::sys::signal::Signal::{SIGHUP, SIGTERM, SIGWINCH};
use tokio::time::timeout;

use super::{Access, Conduct, Error, Following, NodeLine, Printer, Progress, Signals, Terminal, window_size};
use crate::client::Client;

const PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_WAIT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: u64 = 256 << 10;

/// The steps that a running job has now. Its script comes last.
pub fn list(client: &Client, job: u64) -> Result<Vec<StepPlan>, Error> {
    match Access::to_job(client, job, PATIENCE).and_then(|mut access| plans(&mut access)) {
        Err(Error::Pending | Error::Ended(_)) => Ok(Vec::new()),
        listed => listed,
    }
}

fn plans(access: &mut Access) -> Result<Vec<StepPlan>, Error> {
    let mut first = access.first_node()?;
    match access.runtime.block_on(ask(&mut first, Call::List(Empty {})))? {
        Notice::Steps(list) => Ok(list.steps),
        _ => Err(first.unexpected()),
    }
}

async fn ask(node: &mut NodeLine, call: Call) -> Result<Notice, Error> {
    let silent = Error::Unreachable { node: node.node.clone(), cause: "it does not answer".into() };
    timeout(ANSWER_WAIT, node.ask(call)).await.unwrap_or(Err(silent))
}

fn connect(access: &mut Access, plan: &StepPlan) -> Result<Vec<NodeLine>, Error> {
    access.nodes(plan.shares.iter().map(|share| (&share.node, &share.address)))
}

/// The answer of each node, or None from one whose tasks have ended. Some node must still have the step.
fn ask_all(access: &Access, nodes: &mut [NodeLine], call: &Call) -> Result<Vec<Option<Notice>>, Error> {
    let answers = access.runtime.block_on(join_all(nodes.iter_mut().map(|node| ask(node, call.clone()))));
    let unless_gone = |answer| match answer {
        Err(Error::Refused(cause)) if cause == Error::NoSuchStep.to_string() => Ok(None),
        answer => answer.map(Some),
    };
    let answers: Vec<_> = answers.into_iter().map(unless_gone).collect::<Result<_, _>>()?;
    if answers.iter().any(Option::is_some) { Ok(answers) } else { Err(Error::NoSuchStep) }
}

/// What each task has used so far, with the name of its node.
pub fn measure(client: &Client, job: u64, plan: &StepPlan) -> Result<Vec<(String, pb::TaskUsage)>, Error> {
    let mut access = Access::to_job(client, job, PATIENCE)?;
    let mut nodes = connect(&mut access, plan)?;
    let answers = ask_all(&access, &mut nodes, &Call::Measure(plan.id))?;
    let mut tasks = Vec::new();
    for (node, answer) in nodes.iter().zip(answers) {
        if let Some(Notice::Usage(usage)) = answer {
            tasks.extend(usage.tasks.into_iter().map(|task| (node.node.clone(), task)));
        }
    }
    Ok(tasks)
}

fn find(access: &mut Access, step: u32) -> Result<StepPlan, Error> {
    plans(access)?.into_iter().find(|plan| plan.id == step).ok_or(Error::NoSuchStep)
}

/// Without a `number` it cancels the step. The script is signalled through the replicas instead.
pub fn signal(client: &Client, job: u64, step: u32, number: Option<i32>) -> Result<(), Error> {
    let mut access = Access::to_job(client, job, PATIENCE)?;
    let plan = find(&mut access, step)?;
    let mut nodes = connect(&mut access, &plan)?;
    ask_all(&access, &mut nodes, &Call::Signal(pb::StepSignal { step, number: number.unwrap_or(0) })).map(drop)
}

/// A connection to each of the job's nodes, and the job's record.
fn all_nodes(access: &mut Access) -> Result<(Vec<NodeLine>, pb::JobRecord), Error> {
    let mut first = access.first_node()?;
    let Notice::Job(outline) = access.runtime.block_on(ask(&mut first, Call::Describe(Empty {})))? else {
        return Err(first.unexpected());
    };
    let record = outline.job.and_then(|job| job.record).unwrap_or_default();
    let shares = record.run.iter().flat_map(|run| &run.placement).flat_map(|placement| &placement.shares);
    Ok((access.nodes(shares.map(|share| &share.node).zip(&outline.addresses))?, record))
}

/// Stores a file on every node of the job, or of one of its steps. With `is_for_all`, the leader of a heterogeneous job
/// stands for all its components that have not ended. The path must be absolute.
pub fn broadcast(
    client: &Client,
    job: u64,
    step: Option<u32>,
    is_for_all: bool,
    header: &pb::FileHeader,
    mut source: impl Read,
) -> Result<(), Error> {
    let mut access = Access::to_job(client, job, PATIENCE)?;
    let mut nodes = match step {
        Some(step) => find(&mut access, step).and_then(|plan| connect(&mut access, &plan))?,
        None => {
            let (mut nodes, record) = all_nodes(&mut access)?;
            for other in record.component_ids().skip(1).filter(|_| is_for_all && record.is_leader()) {
                match access.turn_to(other).and_then(|()| all_nodes(&mut access)) {
                    Err(Error::Ended(_)) => {}
                    found => nodes.extend(found?.0),
                }
            }
            nodes
        }
    };
    access.runtime.block_on(async {
        let mut call = Call::File(header.clone());
        loop {
            try_join_all(nodes.iter_mut().map(|node| node.send(call.clone()))).await?;
            if matches!(&call, Call::Input(chunk) if chunk.is_empty()) {
                break;
            }
            let mut chunk = Vec::new();
            source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)?;
            call = Call::Input(chunk.into());
        }
        let answers = join_all(nodes.iter_mut().map(NodeLine::receive)).await;
        let failures =
            nodes.iter().zip(answers).filter_map(|(node, answer)| Some(format!("{}: {}", node.node, answer.err()?)));
        Some(failures.collect::<Vec<_>>().join("\n"))
            .filter(|text| !text.is_empty())
            .map_or(Ok(()), |text| Err(Error::Refused(text)))
    })
}

#[derive(Default)]
pub struct Attachment {
    pub label: bool,
    pub quiet: bool,
    /// Drives the terminal of task 0, if it has one.
    pub pty: bool,
    /// Only the node of this task gets the input.
    pub input_filter: Option<u32>,
    /// The only task whose output, and whose error, is shown.
    pub filters: [Option<u32>; 2],
}

/// Shows a step's latest output and all that follows, and gives it this command's input, until the step
/// ends. Returns the step's exit status.
pub fn attach(client: &Client, job: u64, step: u32, how: &Attachment) -> Result<u8, Error> {
    let mut access = Access::to_job(client, job, PATIENCE)?;
    let plan = find(&mut access, step)?;
    let mut nodes = connect(&mut access, &plan)?;
    let answers = ask_all(&access, &mut nodes, &Call::Attach(step))?;
    let is_live = |node: usize| answers[node].is_some();
    let shares = plan.shares.iter().enumerate().filter(|(node, _)| is_live(*node)).map(|(_, share)| share.clone());
    let live = StepPlan { shares: shares.collect(), ..plan.clone() };
    let nodes = nodes.into_iter().enumerate().filter(|(node, _)| is_live(*node)).map(|(_, line)| line).collect();

    let offers_terminal =
        answers.iter().any(|answer| matches!(answer, Some(Notice::Started(tasks)) if tasks.has_terminal));
    let size = window_size().ok().filter(|_| how.pty && offers_terminal);
    let signals = Signals::catch(if size.is_some() { &[SIGWINCH, SIGTERM, SIGHUP] } else { &[] })?;
    let _terminal = size.map(|_| Terminal::raw()).transpose()?;
    let tasks = plan.tasks();
    let printer = Printer::start(Vec::new(), how.label.then_some(tasks), size.is_some())?;
    let (quiet, filters, has_terminal) = (how.quiet, how.filters, size.is_some());
    let conduct = Conduct {
        program: "sattach",
        is_viewer: true,
        quiet,
        filters,
        has_terminal,
        kill_wait: 30,
        ..Conduct::default()
    };
    access.runtime.block_on(async {
        let mut following = Following::new(nodes, Progress::new(job, &live), conduct, printer);
        size.into_iter()
            .for_each(|size| (0..live.shares.len()).for_each(|node| following.send(node, Call::Resize(size))));
        let takers = live.shares.iter().map(|share| how.input_filter.is_none_or(|rank| share.ranks.contains(&rank)));
        following.feed(File::from(io::stdin().as_fd().try_clone_to_owned()?), takers)?;
        following.run(&signals).await
    })
}
