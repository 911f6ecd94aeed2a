//! What the scenarios' scripts are written in.

use std::fmt::Debug;
use std::time::Duration;

use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, JobState};

use crate::sim::harm::{Harm, describe, power_off};
use crate::sim::ledger::{Access, Check, Wish};
use crate::sim::site::{FIXED_LICENSE, LICENSES};
use crate::sim::users::name_of;
use crate::sim::world::{Going, Halt, World};

const POLL: Duration = Duration::from_millis(250);

impl World {
    pub(super) fn expect<T: Debug + PartialEq>(&self, what: &str, found: T, expected: T) -> Going {
        if found == expected {
            return Ok(());
        }
        self.ledger.lock().fail(Check::Scenario, format!("{what}: expected {expected:?}, found {found:?}"));
        Err(Halt)
    }

    /// For each run that really started: whether it did all its work, or None while it lives.
    pub(super) fn expect_runs(&self, name: &str, expected: &[Option<bool>]) -> Going {
        let runs: Vec<_> = self.ledger.lock().runs.of(name).map(|run| run.completed).collect();
        self.expect(&format!("the runs of {name}"), &runs[..], expected)
    }

    pub(super) fn expect_state(&mut self, name: &str, expected: JobState) -> Going {
        let state = self.state(name)?;
        self.expect(&format!("the state of {name}"), state, Some(expected))
    }

    pub(super) fn expect_licenses_used(&mut self, expected: u64) -> Going {
        let license = self.call("a license", |mut root| async move { root.license(FIXED_LICENSE).await.flatten() })?;
        self.expect("licenses in use", license.map(|license| license.used), Some(expected))
    }

    pub(super) fn counted(&self, what: &str) -> u64 {
        self.ledger.lock().counted(what)
    }

    pub(super) fn leader(&self) -> String {
        self.ledger.lock().leader().expect("a job has been submitted")
    }

    pub(super) fn listing(&mut self) -> Going<Vec<pb::JobView>> {
        self.call("the queue", |mut root| async move {
            loop {
                if let Some(jobs) = root.queue(&[]).await {
                    return jobs;
                }
            }
        })
    }

    /// None once the job has left the queue.
    fn state(&mut self, name: &str) -> Going<Option<JobState>> {
        let job = self.listing()?.into_iter().find(|job| name_of(job) == name);
        Ok(job.and_then(|job| job.record).map(|record| record.state()))
    }

    pub(super) fn until_state(&mut self, name: &str, is_met: fn(Option<JobState>) -> bool) -> Going {
        for _ in 0..400 {
            if is_met(self.state(name)?) {
                return Ok(());
            }
            self.pass(POLL)?;
        }
        self.expect(&format!("{name} got where it should"), false, true)
    }

    pub(super) fn finish(&mut self, name: &str) -> Going {
        self.until("a run to complete", |ledger| ledger.runs.of(name).any(|run| run.completed == Some(true)))?;
        self.until_state(name, |state| state.is_none_or(JobState::is_finished))
    }

    pub(super) fn until_purged(&mut self, name: &str) -> Going {
        self.until_state(name, |state| state.is_none())
    }

    pub(super) fn submit(&mut self, name: &str, wish: Wish) -> Going<u64> {
        let own = name.to_owned();
        let id = self.call("a submission", |mut root| async move { root.submit(&own, wish).await })?;
        self.expect(&format!("{name} is acknowledged"), id.is_some(), true)?;
        id.ok_or(Halt)
    }

    pub(super) fn start(&mut self, name: &str, wish: Wish) -> Going {
        self.submit(name, wish)?;
        self.until("a job to start", |ledger| ledger.runs.of(name).next().is_some())
    }

    pub(super) fn act(&mut self, name: &str, action: Action) -> Going<Option<bool>> {
        let (id, name) = (self.ledger.lock().job(name).id.ok_or(Halt)?, name.to_owned());
        self.call("a change to a job", |mut root| async move { root.act(&name, id, action).await })
    }

    /// Commits entries that change nothing, until every replica has purged all that it has now.
    pub(super) fn churn_until_purged(&mut self) -> Going {
        let entries = self.counted("log entries");
        while !self.ledger.lock().have_all_purged(entries) {
            self.call("a change", |mut root| async move { root.license_count(Access::Write(LICENSES)).await })?;
            let endless = self.counted("log entries") > entries + 500;
            self.expect("the logs grow without a purge", endless, false)?;
        }
        Ok(())
    }

    pub(super) fn strike(&mut self, harms: &[Harm], lasts: Duration) -> Going {
        self.ledger.lock().note(format_args!("{} for {lasts:?}", describe(harms)));
        self.cluster.inflict(harms);
        self.pass(lasts)?;
        self.cluster.repair(harms);
        Ok(())
    }

    pub(super) fn blackout(&mut self, lasts: Duration) -> Going {
        self.strike(&power_off(&self.cluster.site.replicas, &self.cluster.site.hosts()), lasts)
    }

    /// Kills the leader, and starts it again once another leads.
    pub(super) fn fail_over(&mut self) -> Going {
        let leader = self.leader();
        let kill = [Harm::Stop(leader.clone())];
        self.ledger.lock().note(format_args!("{}", describe(&kill)));
        self.cluster.inflict(&kill);
        self.until("another leader", |ledger| ledger.leader().as_ref() != Some(&leader))?;
        self.cluster.repair(&kill);
        Ok(())
    }
}
