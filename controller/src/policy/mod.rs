//! The site's `job_submit.lua`, which sees each submission and update before it enters the log.
//!
//! A script may read files and run programs, so it is no part of the replicated state machine: the
//! log holds the request as the script left it. It runs in worker processes, which can be killed
//! when it overruns. `script` is the whole Lua binding, and knows nothing of processes.

mod draft;
mod facts;
mod fields;
mod pool;
mod records;
mod script;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use muster_proto::UNLIMITED;
use muster_proto::pb::{self, Cause, PolicyLogLevel};
use parking_lot::Mutex;

pub use facts::facts;
use pool::Pool;
pub use worker::worker_main;

/// The argument that makes the worker executable call [`worker_main`].
pub const WORKER_ARGUMENT: &str = "policy-worker";

/// What the script made of a request.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// For the user, whether or not the request is refused.
    pub notes: Vec<String>,
    pub refusal: Option<pb::Refusal>,
}

pub struct Policy {
    pool: Pool,
    /// The setup last used, and the configuration's version and the site's revision that it came from.
    latest: Mutex<([u64; 2], Arc<pb::PolicySetup>)>,
}

impl Policy {
    pub fn new(worker: PathBuf) -> Self {
        Self { pool: Pool::new(worker.into(), vec![WORKER_ARGUMENT]), latest: Mutex::default() }
    }

    /// Refuses a configuration whose script does not load or has no `slurm_job_submit`.
    pub async fn check(&self, files: &pb::ConfigFiles, site: &pb::SiteConfig) -> Result<(), pb::Refusal> {
        if script_config(site).is_none() {
            return Ok(());
        }
        let answer = self.pool.ask(Arc::new(setup(&files.files, site)), pb::PolicyQuestion::default()).await;
        answer.failure.map_or(Ok(()), |failure| Err(Cause::InvalidConfig.because(failure)))
    }

    /// Changes `submission` only if the script accepts it.
    pub async fn submit(
        &self,
        config: &pb::ConfigVersion,
        caller: &pb::Caller,
        facts: pb::PolicyFacts,
        submission: &mut pb::Submission,
    ) -> Verdict {
        if let Some(refusal) = config.site.as_ref().and_then(|site| oversized(site, &submission.script)) {
            return Verdict { notes: Vec::new(), refusal: Some(refusal) };
        }
        submission.request.iter_mut().for_each(spell_out_limit);
        self.judge(config, caller, facts, None, submission).await
    }

    /// Changes `update` only if the script accepts it.
    pub async fn modify(
        &self,
        config: &pb::ConfigVersion,
        caller: &pb::Caller,
        facts: pb::PolicyFacts,
        job: &pb::JobView,
        update: &mut pb::JobUpdate,
    ) -> Verdict {
        // The script sees the limit that `TimeLimit=+N` leads to, or that would be a way round it.
        let current = job.footprint.as_ref().map_or(UNLIMITED, |footprint| footprint.time_limit);
        let resulting = update.time_limit_change.map(|change| match current {
            UNLIMITED => UNLIMITED,
            limit => change.saturating_add(limit.into()).clamp(0, UNLIMITED.into()) as u32,
        });
        let mut request = update.request.clone().unwrap_or_default();
        spell_out_limit(&mut request);
        request.time_limit = resulting.or(request.time_limit);
        let mut submission = pb::Submission { request: Some(request), ..Default::default() };
        let verdict = self.judge(config, caller, facts, Some(job), &mut submission).await;
        let mut request = submission.request.unwrap_or_default();
        if request.time_limit.take_if(|limit| Some(*limit) == resulting).is_none() {
            update.time_limit_change = None;
        }
        update.request = Some(request);
        verdict
    }

    async fn judge(
        &self,
        config: &pb::ConfigVersion,
        caller: &pb::Caller,
        facts: pb::PolicyFacts,
        job: Option<&pb::JobView>,
        submission: &mut pb::Submission,
    ) -> Verdict {
        let Some((site, policy)) = config.site.as_ref().and_then(|site| Some((site, script_config(site)?))) else {
            return Verdict::default();
        };
        let setup = self.setup_for(config, site, facts.site_revision);
        let question = pb::PolicyQuestion {
            setup: None,
            caller: Some(caller.clone()),
            submission: Some(submission.clone()),
            job: job.cloned(),
            facts: Some(facts),
        };
        let answer = self.pool.ask(setup, question).await;
        log(&answer);
        let mut verdict = Verdict { notes: answer.notes, refusal: None };
        match (answer.failure, answer.code) {
            (Some(failure), _) if policy.accept_on_error => {
                verdict.notes.push(format!("the submit policy failed, and was passed over: {failure}"));
            }
            (Some(failure), _) => {
                verdict.refusal = Some(Cause::PolicyFailed.because(format!("the submit policy failed: {failure}")));
            }
            (None, 0) => *submission = answer.submission.unwrap_or_default(),
            (None, policy_code) => {
                let unexplained = verdict.notes.is_empty().then(|| "the site's submit policy refused it".to_owned());
                let details = unexplained.into_iter().collect();
                verdict.refusal = Some(pb::Refusal { policy_code, details, ..Cause::Policy.into() });
            }
        }
        verdict
    }

    fn setup_for(&self, config: &pb::ConfigVersion, site: &pb::SiteConfig, revision: u64) -> Arc<pb::PolicySetup> {
        let (origin, latest) = self.latest.lock().clone();
        // Partitions can change within a version.
        if origin == [config.version, revision] && latest.config == site.submit_policy {
            return latest;
        }
        let fresh = Arc::new(setup(config.files.as_ref().map_or(&[], |all| &all.files), site));
        *self.latest.lock() = ([config.version, revision], fresh.clone());
        fresh
    }
}

/// A time limit of 0 is no limit, which a script that caps the limit must not take for a short one.
fn spell_out_limit(request: &mut pb::JobRequest) {
    request.time_limit = request.time_limit.map(|limit| if limit == 0 { UNLIMITED } else { limit });
}

fn script_config(site: &pb::SiteConfig) -> Option<&pb::SubmitPolicyConfig> {
    site.submit_policy.as_ref().filter(|policy| !policy.script.is_empty())
}

fn setup(files: &[pb::ConfigFile], site: &pb::SiteConfig) -> pb::PolicySetup {
    let cpus: HashMap<_, _> = site.nodes.iter().map(|node| (&node.name, u64::from(node.cpus))).collect();
    let total = |partition: &pb::PartitionConfig| partition.nodes.iter().filter_map(|node| cpus.get(node)).sum::<u64>();
    pb::PolicySetup {
        config: site.submit_policy.clone(),
        files: files.iter().filter(|file| file.path.ends_with(".lua")).cloned().collect(),
        partitions: site.partitions.clone(),
        partition_cpus: site.partitions.iter().map(total).collect(),
    }
}

fn log(answer: &pb::PolicyAnswer) {
    for line in &answer.log {
        match line.level() {
            PolicyLogLevel::Debug => tracing::debug!(text = line.text, "job_submit.lua"),
            PolicyLogLevel::Info => tracing::info!(text = line.text, "job_submit.lua"),
            PolicyLogLevel::Error => tracing::error!(text = line.text, "job_submit.lua"),
        }
    }
    if let Some(failure) = &answer.failure {
        tracing::error!(failure, "the submit policy failed");
    }
}

/// `max_script_size`, which Slurm refuses as a parameter that is too long.
fn oversized(site: &pb::SiteConfig, script: &[u8]) -> Option<pb::Refusal> {
    const TOO_LONG: i32 = 2012;
    let most = site.jobs?.max_script_bytes.filter(|&most| script.len() > most as usize)?;
    let cause = format!("the script has {} bytes (max_script_size={most})", script.len());
    Some(pb::Refusal { policy_code: TOO_LONG, ..Cause::Policy.because(cause) })
}
