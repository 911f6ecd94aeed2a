//! How far a step's tasks have come, and Slurm's words for it. There is no I/O here.

use std::collections::BTreeSet;
use std::ffi::CStr;

use itertools::Itertools;
use muster_proto::pb::{EndedTasks, Exit, StepPlan};
use muster_proto::step;
use nix::libc;

struct Node {
    name: String,
    running: BTreeSet<u32>,
    is_finished: bool,
}

pub struct Progress {
    /// Such as `StepId=7.0`.
    pub label: String,
    nodes: Vec<Node>,
    /// Those that exited with 0, and the others.
    ended: [BTreeSet<u32>; 2],
    pub exit: Exit,
    pub is_out_of_memory: bool,
}

impl Progress {
    pub fn new(job: u64, plan: &StepPlan) -> Self {
        let nodes = plan.shares.iter().map(|share| Node {
            name: share.node.clone(),
            running: share.ranks.iter().copied().collect(),
            is_finished: false,
        });
        let label = format!("StepId={job}.{}", step::Name(plan.id));
        Self {
            label,
            nodes: nodes.collect(),
            ended: Default::default(),
            exit: Exit::default(),
            is_out_of_memory: false,
        }
    }

    /// Whether this is one of the step's nodes, and has more to say.
    pub fn is_awaited(&self, node: usize) -> bool {
        self.nodes.get(node).is_some_and(|node| !node.is_finished)
    }

    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| self.is_awaited(node))
    }

    pub fn has_running_tasks(&self) -> bool {
        self.nodes.iter().any(|node| !node.running.is_empty())
    }

    pub fn name(&self, node: usize) -> &str {
        self.nodes.get(node).map_or("the job's first node", |node| &node.name)
    }

    /// The complaint, unless they succeeded.
    pub fn ended(&mut self, node: usize, tasks: &EndedTasks) -> Option<String> {
        let (node, exit) = (self.nodes.get_mut(node)?, tasks.exit.unwrap_or_default());
        let ranks: BTreeSet<u32> = tasks.ranks.iter().copied().filter(|rank| node.running.remove(rank)).collect();
        let what = match exit {
            _ if tasks.out_of_memory => Some("Out Of Memory".into()),
            Exit { code: 0, signal: 0 } => None,
            Exit { code, signal: 0 } => Some(format!("Exited with exit code {code}")),
            Exit { signal, .. } => Some(signal_name(signal) + if tasks.core_dumped { " (core dumped)" } else { "" }),
        };
        let complaint = what.map(|what| format!("{}: {}: {what}", node.name, task_list(&ranks)));
        self.ended[usize::from(complaint.is_some())].extend(ranks);
        self.is_out_of_memory |= tasks.out_of_memory;
        self.exit = self.exit.worst(exit);
        complaint
    }

    /// Nothing more will be heard from the node. Returns the tasks whose end is therefore unknown, if any.
    pub fn finished(&mut self, node: usize) -> Option<String> {
        let node = self.nodes.get_mut(node)?;
        node.is_finished = true;
        let lost = Some(std::mem::take(&mut node.running)).filter(|lost| !lost.is_empty())?;
        self.exit = self.exit.worst(Exit { code: 1, signal: 0 });
        self.ended[1].extend(&lost);
        Some(task_list(&lost))
    }

    pub fn states(&self) -> Vec<String> {
        let running = self.nodes.iter().flat_map(|node| &node.running).copied().collect();
        let all = [(&running, "running"), (&self.ended[0], "exited"), (&self.ended[1], "exited abnormally")];
        let present = all.into_iter().filter(|(ranks, _)| !ranks.is_empty());
        present.map(|(ranks, state)| format!("{} {}: {state}", self.label, task_list(ranks))).collect()
    }

    pub fn status(&self) -> u8 {
        if self.is_out_of_memory { 1 } else { self.exit.status() as u8 }
    }
}

/// Such as `task 3` or `tasks 0-2,5`.
fn task_list(ranks: &BTreeSet<u32>) -> String {
    let joined = |(first, last): (u32, u32), next: (u32, u32)| {
        if last + 1 == next.0 { Ok((first, next.1)) } else { Err(((first, last), next)) }
    };
    let ranges = ranks.iter().map(|&rank| (rank, rank)).coalesce(joined);
    let text =
        ranges.map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") }).join(",");
    format!("task{} {text}", if ranks.len() == 1 { "" } else { "s" })
}

fn signal_name(number: i32) -> String {
    // SAFETY: glibc and musl return a string for any number, which is copied before this thread calls again.
    unsafe { CStr::from_ptr(libc::strsignal(number)) }.to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use muster_proto::pb::StepShare;

    use super::*;

    #[test]
    fn a_signal_outweighs_a_code_and_a_lost_node_is_a_failure() {
        let share =
            |node: &str, ranks: &[u32]| StepShare { node: node.into(), ranks: ranks.into(), ..Default::default() };
        let plan = StepPlan { shares: vec![share("n1", &[0, 1, 2, 5, 6]), share("n2", &[3, 4])], ..Default::default() };
        let ended = |ranks: &[u32], code, signal| EndedTasks {
            ranks: ranks.into(),
            exit: Some(Exit { code, signal }),
            ..Default::default()
        };
        let mut progress = Progress::new(7, &plan);
        assert_eq!(progress.finished(1).unwrap(), "tasks 3-4");
        assert_eq!(progress.status(), 1);
        assert_eq!(
            progress.ended(0, &ended(&[0, 1, 5], 200, 0)).unwrap(),
            "n1: tasks 0-1,5: Exited with exit code 200"
        );
        assert_eq!(progress.states(), ["StepId=7.0 tasks 2,6: running", "StepId=7.0 tasks 0-1,3-5: exited abnormally"]);
        assert_eq!(progress.ended(0, &ended(&[2], 0, 15)).unwrap(), "n1: task 2: Terminated");
        assert_eq!(progress.ended(0, &ended(&[6], 0, 0)), None);
        assert_eq!((progress.finished(0), progress.status()), (None, 143));
    }
}
