//! Finding jobs, through an index wherever the filter allows.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::{JobId, pb};

use crate::actor::Actor;
use crate::index::Stage;
use crate::job::Job;
use crate::state::State;

#[derive(Debug, Default)]
pub struct Selection {
    /// Ascending.
    pub jobs: Vec<JobId>,
    /// Targets that name nothing in the queue.
    pub unknown: Vec<pb::JobTarget>,
}

impl Selection {
    /// Keeps the page's jobs, in its order. Returns the `after` of the next page, if there is one.
    pub fn turn_to(&mut self, page: pb::Page) -> Option<u64> {
        if page.descending {
            self.jobs.reverse();
        }
        let is_past =
            |id: &JobId| page.after.is_some_and(|after| if page.descending { id.0 >= after } else { id.0 <= after });
        let rest = &self.jobs[self.jobs.partition_point(is_past)..];
        let (shown, later) = rest.split_at(rest.len().min(page.limit as usize));
        let next = shown.last().filter(|_| !later.is_empty()).map(|id| id.0);
        self.jobs = shown.to_vec();
        next
    }
}

/// A filter's lists as sets, so that a job costs the same however they repeat. An empty one allows all.
struct Wanted<'a> {
    uids: BTreeSet<u32>,
    states: BTreeSet<i32>,
    names: BTreeSet<&'a str>,
    nodes: BTreeSet<&'a str>,
    partitions: BTreeSet<&'a str>,
    accounts: BTreeSet<&'a str>,
    qos: BTreeSet<&'a str>,
    licenses: BTreeSet<&'a str>,
    reservations: BTreeSet<&'a str>,
    user_names: BTreeSet<&'a str>,
    gres: BTreeSet<&'a str>,
    /// In lower case.
    search: String,
}

impl<'a> Wanted<'a> {
    fn new(filter: &'a pb::JobFilter) -> Self {
        let set = |list: &'a [String]| list.iter().map(String::as_str).collect();
        Self {
            uids: filter.uids.iter().copied().collect(),
            states: filter.states.iter().copied().collect(),
            names: set(&filter.names),
            nodes: set(&filter.nodes),
            partitions: set(&filter.partitions),
            accounts: set(&filter.accounts),
            qos: set(&filter.qos),
            licenses: set(&filter.licenses),
            reservations: set(&filter.reservations),
            user_names: set(&filter.user_names),
            gres: set(&filter.gres),
            search: filter.search.trim().to_lowercase(),
        }
    }

    fn matches_record(&self, job: &Job) -> bool {
        let shares = job.record.run.iter().flat_map(|run| &run.placement).flat_map(|placement| &placement.shares);
        allows(&self.uids, [job.uid])
            && allows(&self.states, [job.record.state, job.record.shown_state().into()])
            && allows(
                &self.gres,
                job.shape.iter().flat_map(|shape| &shape.demand().gres).map(|need| need.name.as_str()),
            )
            && allows(&self.names, [&*job.name])
            && allows(&self.nodes, shares.map(|share| share.node.as_str()))
    }
}

impl State {
    /// Those that listings leave out unless they are asked for.
    pub fn partitions_hidden_from(&self, actor: &Actor) -> BTreeSet<&str> {
        let is_closed = |groups: &[String]| !actor.is_operator() && !actor.is_allowed_by(groups);
        let hidden = self.site.config().partitions.iter().filter(|each| each.hidden || is_closed(&each.allow_groups));
        hidden.map(|partition| partition.name.as_str()).collect()
    }

    /// A job that `PrivateData` keeps from the caller is as good as unknown.
    pub fn select_for(&self, actor: &Actor, filter: &pb::JobFilter) -> Result<Selection, pb::Refusal> {
        let hidden = if filter.skip_hidden { self.partitions_hidden_from(actor) } else { BTreeSet::new() };
        let mut selection = self.select_outside(&hidden, filter)?;
        if self.site.private_data().jobs {
            selection.jobs.retain(|&id| self.job(id).is_some_and(|job| actor.sees(self, job)));
            let is_hidden = |target: &&pb::JobTarget| {
                self.records_under(JobId(target.id)).next().is_some_and(|job| actor.is_stranger_to(self, job))
            };
            let hidden: BTreeSet<u64> = filter.targets.iter().filter(is_hidden).map(|target| target.id).collect();
            selection.unknown.retain(|target| !hidden.contains(&target.id));
            selection.unknown.extend(filter.targets.iter().filter(|target| hidden.contains(&target.id)).cloned());
        }
        Ok(selection)
    }

    /// Roughly how many jobs a selection has to look at, counted no further than `most`.
    pub fn candidates(&self, filter: &pb::JobFilter, most: usize) -> usize {
        let owned = |&uid: &u32| self.index.by_user.range((uid, JobId::MIN)..=(uid, JobId::MAX));
        match (&filter.targets[..], &filter.names[..], &filter.uids[..]) {
            ([], [], []) => self.jobs.len().min(most),
            ([], [], uids) => uids.iter().flat_map(owned).take(most).count(),
            ([], names, _) => names.iter().flat_map(|name| self.jobs_named(name)).take(most).count(),
            (targets, ..) => targets.iter().flat_map(|target| self.records_under(JobId(target.id))).take(most).count(),
        }
    }

    fn jobs_named(&self, name: &str) -> impl Iterator<Item = JobId> + use<'_> {
        let name: Arc<str> = name.into();
        let all = (name.clone(), 0, Stage::Started, JobId::MIN)..=(name, u32::MAX, Stage::Finished, JobId::MAX);
        self.index.by_name.range(all).map(|entry| entry.3)
    }

    /// Whatever is hidden or private.
    pub fn select(&self, filter: &pb::JobFilter) -> Result<Selection, pb::Refusal> {
        self.select_outside(&BTreeSet::new(), filter)
    }

    fn select_outside(&self, hidden: &BTreeSet<&str>, filter: &pb::JobFilter) -> Result<Selection, pb::Refusal> {
        let mut unknown = Vec::new();
        let wanted = Wanted::new(filter);
        let mut jobs: Vec<JobId> = if !filter.targets.is_empty() {
            let found = self.resolve(&filter.targets, |_| false)?;
            let missing = found.targets.into_iter().filter(|(_, records)| records.is_empty());
            unknown.extend(missing.map(|(target, _)| target.clone()));
            found.records.into_iter().map(|(id, _)| id).collect()
        } else if !wanted.names.is_empty() {
            wanted.names.iter().flat_map(|name| self.jobs_named(name)).collect()
        } else if !wanted.uids.is_empty() {
            let owned =
                |&uid: &u32| self.index.by_user.range((uid, JobId::MIN)..=(uid, JobId::MAX)).map(|entry| entry.1);
            wanted.uids.iter().flat_map(owned).collect()
        } else {
            self.jobs.keys().copied().collect()
        };
        jobs.sort_unstable();
        jobs.retain(|&id| {
            self.job(id).is_some_and(|job| wanted.matches_record(job) && self.matches_spec(job, &wanted, hidden))
        });
        Ok(Selection { jobs, unknown })
    }

    fn matches_spec(&self, job: &Job, wanted: &Wanted, hidden: &BTreeSet<&str>) -> bool {
        let lists = [
            &wanted.partitions,
            &wanted.accounts,
            &wanted.qos,
            &wanted.licenses,
            &wanted.reservations,
            &wanted.user_names,
        ];
        if hidden.is_empty() && wanted.search.is_empty() && lists.iter().all(|list| list.is_empty()) {
            return true;
        }
        let spec = job.spec();
        let (request, parsed) = (spec.request.unwrap_or_default(), spec.parsed.unwrap_or_default());
        let partitions = match job.record.run.as_ref().and_then(|run| run.placement.as_ref()) {
            Some(placement) => vec![placement.partition.clone()],
            None => parsed.partitions.unwrap_or_default().names,
        };
        let licenses = parsed.licenses.iter().flat_map(|request| &request.licenses);
        let owner = spec.owner.unwrap_or_default().name;
        let is_found = || {
            let texts = [&*job.name, &owner, request.account(), request.comment()].into_iter();
            wanted.search.parse().is_ok_and(|id| [job.id(), job.origin()].contains(&JobId(id)))
                || texts
                    .chain(partitions.iter().map(String::as_str))
                    .any(|text| text.to_lowercase().contains(&wanted.search))
        };
        (hidden.is_empty() || partitions.iter().any(|name| !hidden.contains(name.as_str())))
            && allows(&wanted.partitions, partitions.iter().map(String::as_str))
            && allows(&wanted.accounts, request.account.as_deref())
            && allows(&wanted.reservations, request.reservation.as_deref())
            && allows(&wanted.user_names, [owner.as_str()])
            && (wanted.search.is_empty() || is_found())
            && allows(&wanted.qos, request.qos.as_deref())
            && allows(&wanted.licenses, licenses.map(|license| license.name.as_str()))
    }
}

fn allows<T: Ord>(wanted: &BTreeSet<T>, values: impl IntoIterator<Item = T>) -> bool {
    wanted.is_empty() || values.into_iter().any(|value| wanted.contains(&value))
}
