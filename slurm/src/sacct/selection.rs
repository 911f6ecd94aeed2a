//! The choices that sacct makes itself, among the runs that a replica found.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use muster_proto::Seconds;

use super::run::{Run, State, Step};

/// A job, or one task of an array.
pub(crate) type Target = (u64, Option<u32>);

/// What is empty or unset lets everything through.
#[derive(Debug, Default)]
pub(crate) struct Selection {
    /// The steps that `--jobs` names, with `None` for the job and all of them.
    pub targets: BTreeMap<Target, Vec<Option<u32>>>,
    /// The same by a heterogeneous job's id and an offset.
    pub components: BTreeMap<(u64, u32), Vec<Option<u32>>>,
    pub no_steps: bool,
    /// For a question about this moment.
    pub present_states: Vec<State>,
    pub nodes: HashSet<String>,
    pub node_count: Option<RangeInclusive<u64>>,
    pub cpu_count: Option<RangeInclusive<u64>>,
    pub time_limit: Option<RangeInclusive<Seconds>>,
    pub associations: Vec<u64>,
    pub constraints: Vec<String>,
    pub flags: Vec<&'static str>,
    pub reasons: Vec<String>,
    pub wckeys: Vec<String>,
}

impl Selection {
    /// Whether the run's own row is shown, and which of its steps, unless it is left out.
    pub fn choose<'a>(&self, run: &Run<'a>) -> Option<(bool, Vec<Step<'a>>)> {
        let named = self.named_steps(run);
        if named.is_empty() || !self.admits(run) {
            return None;
        }
        if self.no_steps {
            return Some((true, Vec::new()));
        }
        let is_whole = named.contains(&None);
        let mut steps = run.steps();
        steps.retain(|step| {
            (is_whole || named.contains(&Some(step.summary.id)))
                && (self.nodes.is_empty() || step.summary.nodes.iter().any(|node| self.nodes.contains(node)))
        });
        Some((is_whole, steps))
    }

    fn named_steps(&self, run: &Run) -> Vec<Option<u32>> {
        if self.targets.is_empty() && self.components.is_empty() {
            return vec![None];
        }
        let (array, task) = (run.job.array_id(), run.job.tasks.as_ref().and_then(|tasks| tasks.first()));
        let targets = [(run.job.record.id, None), (array, None), (array, task)];
        let record = &run.job.record;
        let component = record.component.and_then(|own| self.components.get(&(record.leader().0, own.offset)));
        let leader = self.targets.get(&(record.leader().0, None));
        let named = targets.iter().filter_map(|target| self.targets.get(target)).chain(component).chain(leader);
        let named: Vec<_> = named.flatten().copied().collect();
        // Under --whole-hetjob, the replica has found it through another component.
        if named.is_empty() && record.component.is_some() { vec![None] } else { named }
    }

    fn admits(&self, run: &Run) -> bool {
        let (job, request) = (&run.job, run.job.request());
        let was_given = |range: &Option<RangeInclusive<u64>>, count: u32| {
            range.as_ref().is_none_or(|range| job.run().is_some() && range.contains(&count.into()))
        };
        let has_feature = |wanted: &String| request.constraint().split(|c| "&|,[]()*".contains(c)).any(|f| f == wanted);
        was_given(&self.node_count, job.footprint().nodes)
            && was_given(&self.cpu_count, job.footprint().cpus)
            && self.time_limit.as_ref().is_none_or(|range| range.contains(&job.time_limit()))
            && self.constraints.iter().all(has_feature)
            && any(&self.present_states, |&state| state == run.state)
            && any(&self.associations, |&id| id == run.association())
            && any(&self.flags, |&flag| flag == run.flag())
            && any(&self.reasons, |reason| reason.eq_ignore_ascii_case(&run.reason()))
            && any(&self.wckeys, |wckey| wckey == request.wckey())
    }
}

fn any<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(matches)
}
