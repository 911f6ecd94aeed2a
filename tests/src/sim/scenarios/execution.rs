//! What can go wrong around a job's own processes: in prologs and epilogs, on its later nodes, with its
//! holder, and in a reboot.

use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, JobKind, JobState, NodeAction};

use super::{SECOND, lasting, licensed};
use crate::sim::harm::{Harm, Traffic, both_ways};
use crate::sim::ledger::{Cue, Wish};
use crate::sim::site::{CPUS, Partition};
use crate::sim::standin::machine::Trouble;
use crate::sim::users::srun::Fate;
use crate::sim::world::{Going, Halt, World};

impl World {
    fn on_every_node(&self, wish: Wish) -> Wish {
        Wish { nodes: self.cluster.site.nodes.len() as u32, ..wish }
    }

    /// Keeps up a trouble on n2 from before `job` is submitted until that node is drained.
    fn drain_through(&mut self, trouble: Trouble, job: &str) -> Going {
        let harm = [Harm::Node("n2".into(), trouble)];
        self.cluster.inflict(&harm);
        self.submit(job, self.on_every_node(Wish::default()))?;
        self.until("n2 to be drained", |ledger| ledger.decided.nodes.get("n2").is_some_and(|node| node.drain))?;
        self.cluster.repair(&harm);
        Ok(())
    }

    fn undrain(&mut self) -> Going {
        let is_done =
            self.call("an undrain", |mut root| async move { root.change_node("n2", NodeAction::Undrain).await })?;
        self.expect("n2 was drained until now", is_done, Some(true))
    }

    pub(super) fn failed_prolog(&mut self) -> Going {
        self.drain_through(Trouble::PrologHangs, "job")?;
        self.fail_over()?;
        self.until_state("job", |state| state == Some(JobState::Pending))?;
        self.expect_runs("job", &[])?;
        self.undrain()?;
        self.act("job", Action::Release(pb::Empty {}))?;
        self.finish("job")?;
        for (trouble, job) in [(Trouble::EpilogFails, "epilog"), (Trouble::Unkillable, "stuck")] {
            self.drain_through(trouble, job)?;
            self.finish(job)?;
            self.expect_state(job, JobState::Completed)?;
            self.undrain()?;
        }
        self.drain_through(Trouble::Unhealthy, "patient")?;
        self.until("n2 to return by itself", |ledger| !ledger.decided.nodes["n2"].drain)
    }

    pub(super) fn owed_programs(&mut self) -> Going {
        let id = self.submit("job", Wish { held: true, mail_type: Some("BEGIN,END"), ..lasting(2 * SECOND) })?;
        self.spawn(0, |mut root| async move { root.act("job", id, Action::Release(pb::Empty {})).await });
        for program in ["the prolog", "the first mail", "the epilog", "the last mail"] {
            self.until(program, |ledger| ledger.cued(Cue::Program).is_some())?;
            self.fail_over()?;
        }
        self.until("a repeat of each", |ledger| ledger.counted("programs run again") >= 4)?;
        self.expect_runs("job", &[Some(true)])
    }

    fn srun(&mut self, name: &'static str, wish: Wish, fate: Fate) -> Going {
        let id = self.submit(name, self.on_every_node(Wish { kind: JobKind::Interactive, cpus: CPUS, ..wish }))?;
        self.spawn(0, |client| client.see_allocation_through(name.into(), id, fate));
        Ok(())
    }

    pub(super) fn dead_holder(&mut self) -> Going {
        self.srun("holder", lasting(3 * SECOND), Fate::DiesHolding)?;
        self.until("the allocation", |ledger| ledger.runs.of("holder").next().is_some())?;
        self.srun("waiter", Wish::default(), Fate::DiesWaiting(SECOND / 10))?;
        self.srun("patient", Wish { exit_code: 3, ..Wish::default() }, Fate::Releases)?;
        self.act("holder", Action::Requeue(pb::Requeue::default()))?;
        self.cluster.machines.values().for_each(|machine| machine.lock().most_work = SECOND);
        self.fail_over()?;
        self.finish("patient")?;
        self.expect_state("patient", JobState::Failed)?;
        self.expect("jobs ended as Cancelled", self.counted("jobs ended as Cancelled"), 2)?;
        self.expect_runs("holder", &[Some(false)])
    }

    /// Cuts off a later node of the job's latest run, for as long as `meanwhile` takes.
    fn lose_later_node(&mut self, name: &str, meanwhile: impl FnOnce(&mut Self) -> Going) -> Going {
        let nodes = self.cluster.site.nodes.len();
        self.until("steps on every node", |ledger| {
            ledger.parts.at_work().filter(|it| it.1.job == name).count() == nodes
        })?;
        let first = self.ledger.lock().runs.of(name).last().map(|run| run.node().to_owned()).ok_or(Halt)?;
        let later = self.cluster.site.nodes.iter().find(|node| **node != first).cloned().ok_or(Halt)?;
        let cut = both_ways(&[later], &self.cluster.site.replicas, Traffic::Dropped);
        self.cluster.inflict(&cut);
        meanwhile(self)?;
        self.cluster.repair(&cut);
        Ok(())
    }

    pub(super) fn later_nodes(&mut self) -> Going {
        let (partition, long) = (Partition::Suspended, licensed(60 * SECOND));
        self.start("wide", self.on_every_node(Wish { partition, cpus: CPUS, ..long.clone() }))?;
        self.start("urgent", self.on_every_node(Wish { partition: Partition::Urgent, ..lasting(2 * SECOND) }))?;
        self.finish("urgent")?;
        self.until_state("wide", |state| state == Some(JobState::Running))?;
        self.lose_later_node("wide", |world| {
            world.submit("waiter", licensed(SECOND / 10))?;
            world.finish("waiter")?;
            world.act("wide", Action::Cancel(pb::Empty {})).map(drop)
        })?;

        self.start("survivor", self.on_every_node(Wish { survives_node_loss: true, ..lasting(8 * SECOND) }))?;
        self.lose_later_node("survivor", |world| world.finish("survivor"))?;
        self.expect_runs("survivor", &[Some(true)])
    }

    pub(super) fn reboot(&mut self) -> Going {
        let on_node = |work| Wish { on_node: Some("n1"), ..lasting(work) };
        self.start("running", on_node(2 * SECOND))?;
        let asap = pb::Reboot { asap: true, ..Default::default() };
        self.call("a request to reboot", |mut root| async move { root.reboot("n1", asap).await })?;
        self.submit("next", on_node(SECOND / 10))?;
        self.until("the reboot", |ledger| ledger.counted("reboots on request") > 0)?;
        self.expect_runs("next", &[])?;
        self.fail_over()?;
        self.finish("next")?;
        self.expect_runs("running", &[Some(true)])
    }
}
