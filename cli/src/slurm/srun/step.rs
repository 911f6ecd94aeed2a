//! A step that has been placed, with all its parts, up to its end.

use std::net::SocketAddr;

use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::{self, StepPlan};
use muster_slurm::options::Error;

use super::failed;
use super::launch::Launch;
use super::part::Part;
use super::streams::Streams;
use crate::steps::{self, Access, Following, NodeLine, Printer, Progress, Signals, Terminal};

#[derive(Default)]
pub struct Step {
    pub parts: Vec<Part>,
    /// For each part, its plan and the connections to its job's first node and to the rest of its own.
    plans: Vec<StepPlan>,
    firsts: Vec<NodeLine>,
    others: Vec<Vec<NodeLine>>,
}

impl Step {
    /// Has the part placed in the job that `access` is turned to.
    pub fn add(&mut self, access: &mut Access, part: Part, mut first: NodeLine) -> Result<(), Error> {
        let (plan, node) = (part.place(access, &mut first, &self.plans), first.node.clone());
        self.firsts.push(first);
        let plan = plan?;
        let others = plan.shares.iter().filter(|share| share.node != node).map(|share| (&share.node, &share.address));
        self.others.push(access.nodes(others).map_err(|error| failed(format!("Application launch failed: {error}")))?);
        self.plans.push(plan);
        self.parts.push(part);
        Ok(())
    }

    /// For a step that will not run. A job that srun holds then fails.
    pub fn abandon(&mut self, access: &Access) {
        let release = pb::Release { exit: Some(pb::Exit { code: 1, signal: 0 }), out_of_memory: false };
        self.firsts.first_mut().and_then(|first| access.runtime.block_on(first.send(Call::Release(release))).ok());
    }

    /// The first part's plan, with the shares of all.
    fn whole(&self) -> StepPlan {
        let shares = self.plans.iter().flat_map(|plan| &plan.shares).cloned().collect();
        StepPlan { shares, name: self.plans[0].name.clone(), origin: None, ..self.plans[0] }
    }

    /// Opens each part's files, and works out what its nodes are to be told.
    pub fn prepare(&self, programs_file: Option<&[u8]>) -> Result<Vec<(Streams, Launch)>, Error> {
        let (whole, local): (_, SocketAddr) = (self.whole(), self.firsts[0].local);
        let prepare = |(part, plan): (&Part, &StepPlan)| {
            let streams = Streams::open(&part.srun, &part.job(), &StepPlan { id: plan.id, ..whole.clone() })?;
            let mut launch = Launch::new(part, &whole, &streams, local, programs_file)?;
            if self.parts.len() > 1 {
                launch.join(&self.parts, &self.plans, &whole, plan.id);
            }
            Ok((streams, launch))
        };
        self.parts.iter().zip(&self.plans).map(prepare).collect()
    }

    pub fn follow(self, access: &Access, prepared: Vec<(Streams, Launch)>) -> Result<u8, steps::Error> {
        let (whole, Self { parts, plans, firsts, others }) = (self.whole(), self);
        let (lines, first_place) = in_order(&plans, firsts, others);
        let (mut streams, launches): (Vec<_>, Vec<_>) = prepared.into_iter().unzip();
        let signals = Signals::catch(Following::SIGNALS)?;
        let terminal = streams[0].terminal.map(|_| Terminal::raw()).transpose()?;
        let takers: Vec<bool> = whole.shares.iter().map(|share| streams[0].has_input_for(share)).collect();
        let (srun, input) = (&parts[0].srun, streams[0].input_file.take());
        let first_ranks = plans.iter().scan(0, |next, plan| Some(std::mem::replace(next, *next + plan.tasks())));
        let files = first_ranks.zip(streams.into_iter().map(|streams| streams.output_files)).collect();
        let printer = Printer::start(files, srun.launch.label.then(|| whole.tasks()), terminal.is_some())?;
        let (progress, conduct) =
            (Progress::new(parts[0].job_id(), &whole), parts[0].conduct(terminal.is_some(), parts.len() > 1));
        access.runtime.block_on(async {
            let mut following = Following::new(lines, progress, conduct, printer);
            let shares = plans
                .iter()
                .zip(&launches)
                .flat_map(|(plan, launch)| plan.shares.iter().map(move |share| (share, launch)));
            for (place, (share, launch)) in shares.enumerate() {
                following.send(place, Call::Launch(launch.for_node(place, share)));
            }
            // The launches leave first, so that the nodes work while the input's thread starts.
            tokio::task::yield_now().await;
            if let Some(input) = input {
                following.feed(input, takers.into_iter())?;
            }
            let status = following.run(&signals).await;
            drop(terminal);
            if srun.job_id.is_none() || following.progress.is_out_of_memory {
                following.release(first_place, *status.as_ref().unwrap_or(&1)).await;
            }
            status
        })
    }
}

/// The connections to the step's nodes, then those to first nodes that only keep a booking. Also where the first part's
/// first node is among them.
fn in_order(plans: &[StepPlan], firsts: Vec<NodeLine>, others: Vec<Vec<NodeLine>>) -> (Vec<NodeLine>, usize) {
    let (mut lines, mut keepers, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for ((plan, first), mut own) in plans.iter().zip(firsts).zip(others) {
        let place = plan.shares.iter().position(|share| share.node == first.node);
        match place {
            Some(place) => own.insert(place, first),
            None => keepers.push(first),
        }
        places.push(place);
        lines.extend(own);
    }
    let first_place = places[0].unwrap_or(lines.len());
    lines.extend(keepers);
    (lines, first_place)
}
