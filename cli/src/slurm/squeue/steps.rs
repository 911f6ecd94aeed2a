//! Gathers jobs' running steps. The replicas know of none, so each job's first node is asked.

use std::thread;

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::Error;
use muster_slurm::output::job::Job;
use muster_slurm::output::queue;
use muster_slurm::output::step::Step;

use crate::client::Client;
use crate::slurm::listing::Reader;

const NODES_AT_ONCE: usize = 32;

#[derive(Default)]
pub struct Gathered<'a> {
    found: Vec<(Job<'a>, Vec<pb::StepPlan>)>,
    /// A line for each job whose node did not tell.
    failures: Vec<String>,
}

impl<'a> Gathered<'a> {
    pub fn ask(reader: &Reader, jobs: Vec<Job<'a>>) -> Result<Self, Error> {
        let jobs = jobs.into_iter().filter(may_have_steps);
        let mut gathered = Self::default();
        for batch in &jobs.chunks(NODES_AT_ONCE) {
            let batch = batch.collect_vec();
            let answers = list_each(batch.iter().map(|job| job.record.id));
            for (job, answer) in batch.into_iter().zip(answers) {
                match answer {
                    Ok(plans) => gathered.found.push((job, plans)),
                    Err(_) if has_stopped(reader, &job)? => {}
                    Err(cause) => {
                        gathered.failures.push(format!("Unable to list the steps of job {}: {cause}", job.id_text()));
                    }
                }
            }
        }
        Ok(gathered)
    }

    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        self.found.iter().flat_map(|(job, plans)| plans.iter().map(|plan| Step { job: job.clone(), plan }))
    }

    /// For after the steps that were found have been printed.
    pub fn require_all(&self) -> Result<(), Error> {
        if self.failures.is_empty() { Ok(()) } else { Err(Error::Failed(self.failures.join("\n"))) }
    }
}

fn may_have_steps(job: &Job) -> bool {
    queue::STARTED.contains(&job.state()) && job.run().is_some_and(|run| !run.is_waiting())
}

fn list_each(jobs: impl Iterator<Item = u64>) -> Vec<Result<Vec<pb::StepPlan>, String>> {
    let list = |job| crate::steps::list(&Client::from_env(), job).map_err(|error| error.to_string());
    thread::scope(|scope| {
        let asking = jobs.map(|job| scope.spawn(move || list(job))).collect_vec();
        asking
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// A job may end between the two questions, which is no error.
fn has_stopped(reader: &Reader, job: &Job) -> Result<bool, Error> {
    let filter =
        pb::JobFilter { targets: vec![JobId(job.record.id).into()], skip_outlooks: true, ..Default::default() };
    let views = reader.ask(Query::Jobs(filter))?.jobs;
    let mut now = views.iter().map(|view| Job::new(view, job.style));
    Ok(!now.any(|now| now.record.id == job.record.id && may_have_steps(&now)))
}
