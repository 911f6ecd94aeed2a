//! Nodes that come and go: by power saving, and by joining.

use muster_proto::pb::JobState;
use rand::RngExt;

use super::{SECOND, lasting};
use crate::sim::harm::Harm;
use crate::sim::ledger::{Cue, Wish};
use crate::sim::site::Edition;
use crate::sim::standin::clock::TICK;
use crate::sim::standin::machine::Trouble;
use crate::sim::world::{Going, Halt, World};

impl World {
    fn until_counted(&mut self, what: &str, count: u64) -> Going {
        self.until(what, |ledger| ledger.counted(what) >= count)
    }

    pub(super) fn power_cycle(&mut self) -> Going {
        let on_first = |work| Wish { on_node: Some("n1"), ..lasting(work) };
        self.submit("first", on_first(2 * SECOND))?;
        self.until_counted("runs of ResumeProgram", 1)?;
        self.fail_over()?;
        self.finish("first")?;
        self.expect_runs("first", &[Some(true)])?;

        // It may have the quorum's word that it still leads, and read that only when the node has a job again.
        self.until("an order to power down", |ledger| ledger.cued(Cue::PowerOrder).is_some())?;
        self.until("its commit", |ledger| !ledger.decided.is_on("n1"))?;
        let (delay, frozen) = (self.random.random_range(1..5) * TICK, [Harm::Freeze(self.leader())]);
        self.pass(delay)?;
        self.cluster.inflict(&frozen);
        self.start("second", on_first(2 * SECOND))?;
        self.cluster.repair(&frozen);
        self.finish("second")?;
        self.expect_runs("second", &[Some(true)])
    }

    pub(super) fn failed_resume(&mut self) -> Going {
        let fault = [Harm::Leaders(Trouble::ResumeFails)];
        self.cluster.inflict(&fault);
        self.submit("job", Wish { may_requeue: false, ..Wish::default() })?;
        self.until_counted("runs of ResumeProgram", 1)?;
        self.cluster.repair(&fault);
        self.expect_state("job", JobState::Running)?;
        self.until_counted("runs of ResumeFailProgram", 1)?;
        self.until("the job to run", |ledger| ledger.runs.of("job").count() > 0)?;
        let node = self.ledger.lock().runs.of("job").map(|run| run.node().to_owned()).next();
        self.expect("it runs on the node that failed", node.as_deref() == Some("n1"), false)?;
        self.expect("reruns", self.counted("reruns after NodeCannotLaunch"), 1)
    }

    pub(super) fn joined_node(&mut self) -> Going {
        let site = self.cluster.site.clone();
        let joiner = site.joiner().ok_or(Halt)?.clone();
        let joined = self.call("a node to join", |mut root| async move { root.join().await })?;
        self.expect("it has joined", joined, Some(()))?;
        self.call("a configuration", |mut root| async move { root.configure(Edition::default()).await })?;
        self.start("wide", Wish { nodes: site.nodes.len() as u32, ..lasting(4 * SECOND) })?;
        let name = joiner.clone();
        let deleted = self.call("a deletion", |mut root| async move { root.delete(&name).await })?;
        self.expect("a busy node is deleted", deleted, Some(false))?;
        self.churn_until_purged()?;
        self.blackout(SECOND / 10)?;
        let found = self.call("the node", |mut root| async move { root.look_for(&joiner).await })?;
        self.expect("it is still on record", found, Some(()))?;
        self.finish("wide")?;
        self.expect_runs("wide", &[Some(true)])
    }
}
