//! Limits, usage, preemption by QOS, reservations and retention, each across a change of leader.

use muster_proto::NORMAL_QOS;
use muster_proto::pb::accounting_record::Kind;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, JobState, LimitKind, reservation_change};

use super::{SECOND, lasting, licensed};
use crate::sim::accounting::{HIGH, LOW, MEMBERS, PARTITION_QOS, set_limit};
use crate::sim::cluster::YEAR_MS;
use crate::sim::harm::Harm;
use crate::sim::ledger::Wish;
use crate::sim::site::{CPUS, Partition};
use crate::sim::standin::clock::{now, unix_seconds};
use crate::sim::standin::disk::Ailment;
use crate::sim::users::only;
use crate::sim::world::{Going, Halt, World};

const OWNER: u32 = MEMBERS[0].0;

fn of(account: &'static str, wish: Wish) -> Wish {
    Wish { account: Some(account), ..wish }
}

fn limit(kind: LimitKind, tres: &str, value: u64) -> pb::Limit {
    pb::Limit { kind: kind.into(), tres: tres.into(), value }
}

fn is_account(record: &Kind, name: &str) -> bool {
    matches!(record, Kind::Association(it) if it.account == name && it.user.is_empty())
}

fn set_prey(record: &mut Kind, prey: &[&str]) {
    match record {
        Kind::Qos(qos) if qos.name == HIGH => qos.preempts = prey.iter().copied().map(String::from).collect(),
        _ => {}
    }
}

impl World {
    pub(super) fn account_limits(&mut self) -> Going {
        self.found_accounts(None)?;
        self.edit_accounts(|record| {
            if is_account(record, "science") {
                set_limit(record, limit(LimitKind::GrpJobs, "", 1));
                set_limit(record, limit(LimitKind::GrpSubmitJobs, "", 2));
            } else if is_account(record, "arts") {
                set_limit(record, limit(LimitKind::MaxWall, "", 600));
            } else if matches!(record, Kind::Qos(qos) if qos.name == PARTITION_QOS) {
                set_limit(record, limit(LimitKind::MaxTres, "cpu", (CPUS - 1).into()));
            }
        })?;
        self.start_as_owner("holder", of("physics", lasting(60 * SECOND)))?;
        self.submit_as_owner("waiter", of("physics", lasting(60 * SECOND)))?;
        self.fail_over()?;
        let is_extra_taken = self.submit_as_owner("extra", of("physics", Wish::default()))?;
        // This one has nothing against it, so once it runs the new leader has made a pass.
        self.start_as_owner("free", of("arts", Wish::default()))?;
        self.expect("a third job is taken", is_extra_taken, false)?;
        self.expect_runs("waiter", &[])?;
        self.move_physics()?;
        self.until("the waiter to start", |ledger| ledger.runs.of("waiter").next().is_some())?;
        self.act("waiter", Action::Cancel(pb::Empty {}))?;
        self.act("holder", Action::Cancel(pb::Empty {}))?;
        // The end of the run lifts the limit that holds the first for good. Nothing is to hold the second.
        self.submit_as_owner("too-long", of("arts", Wish { time_limit: 900, ..Wish::default() }))?;
        let limits = self.ledger.lock().insurmountable_limits();
        self.expect("a limit holds for good", !limits.is_empty(), true)?;
        self.submit_as_owner("uncapped", of("arts", Wish { cpus: CPUS, ..Wish::default() })).map(drop)
    }

    pub(super) fn charged_once(&mut self) -> Going {
        self.found_accounts(None)?;
        let usage = vec![pb::UsageSetting { qos: NORMAL_QOS.into(), raw: 100, ..Default::default() }];
        let import = pb::AccountsChange { edits: Vec::new(), usage };
        self.call("an import of usage", |mut root| async move { root.change_accounts(import).await })?;
        self.start_as_owner("job", of("physics", Wish { gpus: 1, ..licensed(60 * SECOND) }))?;
        self.pass(SECOND)?;
        self.fail_over()?;
        self.move_physics()?;
        self.act("job", Action::Requeue(pb::Requeue::default()))?;
        self.until("the second run", |ledger| ledger.runs.of("job").count() == 2)?;
        self.churn_until_purged()?;
        self.blackout(SECOND)?;
        self.act("job", Action::Cancel(pb::Empty {}))?;
        let usage = self.ledger.lock().raw_usage(NORMAL_QOS);
        self.expect("the runs were charged", usage >= 103, true)
    }

    pub(super) fn qos_preemption(&mut self) -> Going {
        self.found_accounts(None)?;
        let wish = |qos, partition, work| of("physics", Wish { qos: Some(qos), partition, ..licensed(work) });
        self.start_as_owner("victim", Wish { lingers: SECOND, ..wish(LOW[0].0, Partition::Requeued, 60 * SECOND) })?;
        self.submit_as_owner("bystander", wish(NORMAL_QOS, Partition::Urgent, SECOND / 10))?;
        self.pass(SECOND / 2)?;
        self.expect_state("victim", JobState::Running)?;
        self.act("bystander", Action::Hold(pb::Hold::User.into()))?;
        self.submit_as_owner("hunter", Wish { held: true, ..wish(HIGH, Partition::Steady, SECOND / 10) })?;
        self.disarm_as_the_hunter_strikes()?;
        self.expect_state("victim", JobState::Running)?;
        self.edit_accounts(|record| set_prey(record, &[LOW[0].0]))?;
        self.until("the preemption", |ledger| ledger.counted("preemptions by QOS") > 0)?;
        self.fail_over()?;
        self.finish("hunter")?;
        self.until("the second run", |ledger| ledger.runs.of("victim").count() == 2)?;
        self.act("victim", Action::Cancel(pb::Empty {})).map(drop)
    }

    /// Slow disks put the change between the planner's look at the state and its decision.
    fn disarm_as_the_hunter_strikes(&mut self) -> Going {
        let edits =
            self.call("the accounts", |mut root| async move { root.draft_edits(|it, _| set_prey(it, &[])).await })?;
        let slow = |replica: &String| Harm::Disk(replica.clone(), Ailment::Slow(SECOND / 5));
        let slow: Vec<_> = self.cluster.site.replicas.iter().map(slow).collect();
        self.cluster.inflict(&slow);
        let id = self.ledger.lock().job("hunter").id.ok_or(Halt)?;
        self.spawn(0, |mut root| async move { root.act("hunter", id, Action::Release(pb::Empty {})).await });
        self.pass(SECOND / 10)?;
        self.call("a change of accounts", |mut root| async move { root.send_edits(edits?).await })?;
        self.cluster.repair(&slow);
        self.pass(SECOND / 2)?;
        self.expect("preemptions proposed", self.counted("preemptions proposed"), 1)
    }

    pub(super) fn reservation(&mut self) -> Going {
        self.found_accounts(None)?;
        let accounts = only(["science".into()]);
        let (start, nodes) = (Some(unix_seconds(now()) - 1), Some(pb::NameList { names: vec!["n1".into()] }));
        let request = pb::ReservationRequest { start, duration: Some(600), nodes, accounts, ..Default::default() };
        self.reserve(reservation_change::Action::Create(request))?;
        let inside = |held| of("physics", Wish { reservation: Some("r".into()), held, ..lasting(60 * SECOND) });
        self.submit_as_owner("outsider", of("physics", Wish { on_node: Some("n1"), ..Wish::default() }))?;
        self.fail_over()?;
        self.start_as_owner("requeued", inside(false))?;
        self.submit_as_owner("moved", inside(true))?;

        // Neither a move of its account nor a requeue leaves a job in a reservation that is no longer for it.
        self.move_physics()?;
        self.act("moved", Action::Release(pb::Empty {}))?;
        self.act("requeued", Action::Requeue(pb::Requeue::default()))?;
        self.pass(5 * SECOND / 2)?;
        self.expect_runs("requeued", &[Some(false)])?;
        self.expect_runs("outsider", &[])?;
        self.act("moved", Action::Cancel(pb::Empty {}))?;
        self.act("requeued", Action::Cancel(pb::Empty {}))?;
        self.reserve(reservation_change::Action::Delete(pb::Empty {}))?;
        self.finish("outsider")
    }

    pub(super) fn retention(&mut self) -> Going {
        self.found_accounts(None)?;
        self.start_as_owner("old", of("physics", Wish::default()))?;
        self.finish("old")?;
        self.fail_over()?;
        let ahead = [Harm::ClockJump(self.leader(), YEAR_MS)];
        self.cluster.inflict(&ahead);
        self.until("the old job to expire", |ledger| ledger.history.has_lost_job("old"))?;
        self.cluster.repair(&ahead);
        self.start_as_owner("young", of("physics", Wish::default()))
    }

    fn reserve(&mut self, action: reservation_change::Action) -> Going {
        let done = self.call("a reservation", |mut root| async move { root.change_reservation("r", action).await })?;
        self.expect("the reservation is changed", done, Some(()))
    }

    fn edit_accounts(&mut self, change: fn(&mut Kind)) -> Going {
        let done = self.call("a change of accounts", |mut root| async move { root.edit_accounts(change).await })?;
        self.expect("the accounts are changed", done, Some(()))
    }

    /// Out of science.
    fn move_physics(&mut self) -> Going {
        self.edit_accounts(|record| match record {
            Kind::Association(it) if it.account == "physics" && it.user.is_empty() => it.parent = "arts".into(),
            _ => {}
        })
    }

    /// Says whether it was taken.
    fn submit_as_owner(&mut self, name: &'static str, wish: Wish) -> Going<bool> {
        self.call("a submission", |mut root| async move { root.as_user(OWNER).submit(name, wish).await.is_some() })
    }

    fn start_as_owner(&mut self, name: &'static str, wish: Wish) -> Going {
        self.submit_as_owner(name, wish)?;
        self.until("a job to start", |ledger| ledger.runs.of(name).next().is_some())
    }
}
