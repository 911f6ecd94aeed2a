//! `scontrol top`, `completing` and `wait_job`, which work from listings of the queue.

use std::io::Write;
use std::thread;
use std::time::Duration;

use muster_proto::pb::{self, Cause, JobState, job_change::Action, query_request::Query};
use muster_slurm::hostlist;
use muster_slurm::options::Error;
use muster_slurm::output::job::Job;
use muster_slurm::output::text::{elapsed, long_duration};

use crate::slurm::jobs;
use crate::slurm::listing::{self, Reader};

const PROLOG_POLL: Duration = Duration::from_millis(500);

fn list(reader: &Reader, filter: pb::JobFilter) -> Result<pb::QueryReply, Error> {
    reader.ask(Query::Jobs(filter))
}

fn look_up(reader: &Reader, target: &pb::JobTarget) -> Result<pb::QueryReply, Error> {
    list(reader, pb::JobFilter { targets: vec![target.clone()], ..Default::default() })
}

/// The update that puts a job ahead of its owner's others in the same partition, account and QOS. Its nice value is
/// always negative, which only an operator may set.
pub fn promotion(reader: &Reader, target: &pb::JobTarget) -> Result<Result<Action, pb::Refusal>, Error> {
    let found = look_up(reader, target)?;
    let style = listing::style(found.now);
    let Some(job) = found.jobs.iter().map(|view| Job::new(view, &style)).find(Job::is_pending) else {
        return Ok(Err(if found.jobs.is_empty() { Cause::InvalidJobId } else { Cause::JobNotPending }.into()));
    };
    let filter = pb::JobFilter {
        uids: vec![job.owner().uid],
        states: vec![JobState::Pending.into()],
        partitions: job.requested_partitions().to_vec(),
        accounts: job.request().account.iter().cloned().collect(),
        qos: job.request().qos.iter().cloned().collect(),
        ..Default::default()
    };
    let undamped = |job: &Job| job.outlook().priorities.iter().map(|parts| parts.undamped).max().unwrap_or(0);
    let own = undamped(&job);
    let best = list(reader, filter)?.jobs.iter().map(|view| undamped(&Job::new(view, &style))).fold(own, u32::max);
    // A held job has no priority to measure from.
    let behind = if own == 0 { 0 } else { best - own };
    let nice = job.request().nice().saturating_sub_unsigned(behind).saturating_sub(1).min(-1);
    let request = pb::JobRequest { nice: Some(nice), ..Default::default() };
    Ok(Ok(Action::Update(pb::JobUpdate { request: Some(request), ..Default::default() })))
}

pub fn completing(reader: &Reader) -> Result<(), Error> {
    let states = vec![JobState::Completing.into()];
    let reply = list(reader, pb::JobFilter { states, skip_outlooks: true, ..Default::default() })?;
    let style = listing::style(reply.now);
    listing::print(|out| {
        reply.jobs.iter().try_for_each(|view| {
            let job = Job::new(view, &style);
            let Some(record) = &view.record else { return Ok(()) };
            let since = record.ending.as_ref().map_or(reply.now, |ending| ending.at);
            let (end, taken) = (style.instant(since, "Unknown"), long_duration(elapsed(since, reply.now)));
            let nodes = hostlist::compress(job.shares().iter().filter(|share| !share.done).map(|share| &share.node));
            writeln!(out, "JobId={} EndTime={end} CompletingTime={taken} Nodes(COMPLETING)={nodes} ", record.id)
        })
    })
}

/// Returns once the job's prologs have passed.
pub fn wait_until_ready(reader: &Reader, target: &pb::JobTarget) -> Result<(), Error> {
    let name = jobs::name(target);
    loop {
        let found = look_up(reader, target)?;
        let Some(record) = found.jobs.iter().find_map(|view| view.record.as_ref()) else {
            return Err(Error::Plain(format!("scontrol: Problem running job {name}")));
        };
        if record.state() != JobState::Running {
            return Err(Error::Plain(format!("scontrol: Job {name} no longer running")));
        }
        if !record.run.as_ref().is_some_and(|run| run.is_waiting()) {
            eprintln!("scontrol: Nodes are ready for job {name}");
            return Ok(());
        }
        thread::sleep(PROLOG_POLL);
    }
}
