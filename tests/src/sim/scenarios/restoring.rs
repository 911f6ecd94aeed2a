//! A majority of the stores is lost for good, and the operator follows the manual.

use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, JobState};

use super::{SECOND, lasting, licensed};
use crate::sim::ledger::Wish;
use crate::sim::replica::{Installation, Remains};
use crate::sim::site::LICENSES;
use crate::sim::users::operator::{self, Operator};
use crate::sim::world::{Going, World};

impl World {
    pub(super) fn restore(&mut self) -> Going {
        self.start("adopted", licensed(60 * SECOND))?;
        self.submit("waiter", licensed(SECOND / 10))?;
        self.start("ended", lasting(2 * SECOND))?;
        let backup = self.call("a backup", |mut root| async move { operator::back_up(&mut root).await })?;
        self.finish("ended")?;
        self.start("forgotten", lasting(60 * SECOND))?;
        self.ledger.lock().job("forgotten").id = None;

        let founder = self.cluster.site.replicas[0].clone();
        self.cluster.uninstall(&founder);
        self.rebuild(founder, Remains::Backup(backup.unwrap_or_default()))?;
        self.until("the forgotten run's end", |ledger| ledger.runs.of("forgotten").all(|run| run.completed.is_some()))?;
        self.expect_runs("forgotten", &[Some(false)])?;
        self.expect_runs("ended", &[Some(true)])?;
        self.expect("jobs ended as NodeFail", self.counted("jobs ended as NodeFail"), 1)?;
        self.carry_on()
    }

    pub(super) fn recover(&mut self) -> Going {
        self.start("adopted", licensed(60 * SECOND))?;
        self.submit("waiter", licensed(SECOND / 10))?;
        let survivor = self.leader();
        let store = self.cluster.uninstall(&survivor);
        self.rebuild(survivor, Remains::Store(store))?;
        self.carry_on()
    }

    /// Loses the other replicas, founds a new cluster, and brings them back as new members.
    fn rebuild(&mut self, founder: String, remains: Remains) -> Going {
        let listed = self.cluster.site.replicas.clone();
        let others: Vec<_> = listed.iter().filter(|replica| **replica != founder).cloned().collect();
        others.iter().for_each(|replica| drop(self.cluster.uninstall(replica)));
        self.ledger.lock().all_replicas_lost();
        self.ledger.lock().replicas.wanted = vec![founder.clone()];
        self.pass(SECOND)?;
        self.cluster.install(&founder, Installation { listed, remains: Some(remains) });
        let chores = self.cluster.chores.clone();
        self.call("the other replicas to join", |root| async move {
            let mut operator = Operator { root, chores };
            for replica in others {
                operator.admit(replica, String::new()).await;
            }
        })
    }

    /// The checks on ids and on starts during a pause do the rest.
    fn carry_on(&mut self) -> Going {
        self.submit("new", Wish::default())?;
        self.pass(SECOND)?;
        self.expect_runs("new", &[])?;
        let chores = self.cluster.chores.clone();
        let resumed = self.call("the pause to end", |root| async move { Operator { root, chores }.resume().await })?;
        self.expect("the pause is lifted", resumed, true)?;
        self.finish("new")?;
        self.expect_state("adopted", JobState::Running)?;
        self.expect_licenses_used(LICENSES)?;
        self.act("adopted", Action::Cancel(pb::Empty {}))?;
        self.finish("waiter")?;
        self.expect_runs("adopted", &[Some(false)])
    }
}
