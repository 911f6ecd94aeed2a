//! Goes through the runs that match a filter, in the queue and in history: by job, an array's tasks together, and
//! each job's runs oldest first.

use std::collections::VecDeque;
use std::io;

use muster_proto::{JobId, pb};
use prost::Message;

use super::index::{self, MANY_TASKS, Place};
use super::lanes::Lanes;
use super::{Filter, Records, add_steps, record_of, stored_run};
use crate::job::Job;
use crate::keys;
use crate::state::State;

/// These bound a piece's work as well as its size. The first are smaller, so that a reader can begin at once.
const FIRST_PIECE_JOBS: usize = 64;
const PIECE_JOBS: usize = 1024;
const PIECE_BYTES: usize = 1 << 20;
/// For more, everybody's index has fewer buckets to merge.
const FEW_USERS: usize = 32;

pub struct Search {
    state: State,
    filter: Filter,
    /// None until the first piece.
    lanes: Option<Lanes>,
    /// One job's runs, still without their steps.
    found: VecDeque<pb::RunView>,
    piece_jobs: usize,
}

/// How many of its runs ended in a requeue.
fn requeues(record: &pb::JobRecord) -> u32 {
    record.runs.saturating_sub(record.run.is_some().into())
}

impl Search {
    pub fn new(state: State, filter: Filter) -> Self {
        Self { state, filter, lanes: None, found: VecDeque::new(), piece_jobs: FIRST_PIECE_JOBS }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// None at the end. A piece may be empty before that.
    pub fn next_piece(&mut self, records: &dyn Records) -> io::Result<Option<Vec<pb::RunView>>> {
        let mut lanes = match self.lanes.take() {
            Some(lanes) => lanes,
            None => self.candidates(records)?,
        };
        let (mut piece, mut bytes, mut jobs) = (Vec::new(), 0, 0);
        while bytes < PIECE_BYTES {
            if let Some(mut run) = self.found.pop_front() {
                if self.filter.with_steps {
                    add_steps(records, &mut run)?;
                }
                bytes += run.encoded_len();
                piece.push(run);
            } else if jobs < self.piece_jobs
                && let Some(place) = lanes.next(records)?
            {
                self.find_runs(records, place)?;
                jobs += 1;
            } else {
                break;
            }
        }
        (self.lanes, self.piece_jobs) = (Some(lanes), (2 * self.piece_jobs).min(PIECE_JOBS));
        Ok((jobs > 0 || !piece.is_empty()).then_some(piece))
    }

    fn candidates(&self, records: &dyn Records) -> io::Result<Lanes> {
        let (state, filter) = (&self.state, &self.filter);
        let (mut lanes, mut places) = (Lanes::new(filter.window(), filter.after), Vec::new());
        for (&id, tasks) in &filter.targets {
            places.extend(state.job(JobId(id)).into_iter().flat_map(|job| Place::of_components(&job.record)));
            let queued = state.records_under(JobId(id)).filter(|job| filter.names(&job.record));
            places.extend(queued.map(|job| Place::of(&job.record)));
            let tasks = match tasks {
                Some(tasks) => tasks.first().zip(tasks.last()),
                None => Some((0, MANY_TASKS - 1)),
            };
            for (first, last) in tasks.into_iter().chain([(MANY_TASKS, MANY_TASKS)]) {
                lanes.add_range(records, index::array_task(id, first), keys::after(&index::array_task(id, last)))?;
            }
            if let Some(value) = records.get(&keys::history(JobId(id)))? {
                let record = pb::StoredJob::decode(value)?.record.unwrap_or_default();
                places.extend(Place::of_components(&record).chain([Place::of(&record)]));
            }
        }
        if filter.targets.is_empty() {
            for &uid in &filter.uids {
                let owned = state.index.by_user.range((uid, JobId::MIN)..=(uid, JobId::MAX));
                places.extend(owned.filter_map(|&(_, id)| state.job(id)).map(|job| Place::of(&job.record)));
            }
            if filter.uids.is_empty() {
                places.extend(state.jobs().map(|job| Place::of(&job.record)));
            }
            match filter.uids.len() {
                1..=FEW_USERS => filter.uids.iter().try_for_each(|&uid| lanes.add_buckets(records, Some(uid)))?,
                _ => lanes.add_buckets(records, None)?,
            }
        }
        lanes.add_places(places);
        Ok(lanes)
    }

    fn find_runs(&mut self, records: &dyn Records, place: Place) -> io::Result<()> {
        let (id, filter) = (place.id, &self.filter);
        let (last, requeues) = match self.state.job(id) {
            // These two are tasks that the snapshot still has in their array's record.
            None if id.0 >= self.state.next_job_id() => return Ok(()),
            Some(job) if Place::of(&job.record) != place => return Ok(()),
            Some(job) => (filter.matches_record(&job.record, false).then(|| self.queued(job)), requeues(&job.record)),
            None => {
                let last = records.get(&keys::history(id))?.map(|value| stored_run(value, false)).transpose()?;
                let requeues = last.as_ref().and_then(record_of).map_or(u32::MAX, requeues);
                (last, requeues)
            }
        };
        let mut last = last.filter(|run| filter.matches(run));
        last.iter_mut().filter_map(|run| run.job.as_mut()?.record.as_mut()).for_each(|record| filter.narrow(record));
        if requeues > 0 && (filter.every_run || last.is_none()) {
            for pair in records.range(&keys::requeued(id, 1), &keys::after(&keys::requeued(id, requeues))) {
                let run = stored_run(pair?.1, true)?;
                if filter.matches(&run) {
                    if !filter.every_run {
                        self.found.clear();
                    }
                    self.found.push_back(run);
                }
            }
        }
        self.found.extend(last);
        Ok(())
    }

    fn queued(&self, job: &Job) -> pb::RunView {
        let state = &self.state;
        let mut view = state.job_view(job.id()).unwrap_or_default();
        view.asked = job.record.run.as_ref().and_then(|_| state.asked(job));
        if job.state() == pb::JobState::Pending {
            view.outlook = state.blocker(job).map(|reason| pb::Outlook { reason: reason.into(), ..Default::default() });
        }
        pb::RunView { job: Some(view), ..Default::default() }
    }
}
