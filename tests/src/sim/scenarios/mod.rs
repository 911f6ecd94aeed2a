//! Failures that other schedulers have had, each played out on purpose. The seed still picks the site
//! and the timing, and every check of a random run applies as well.

mod accounts;
mod elastic;
mod execution;
mod restoring;
mod steps;
mod web;

use std::time::Duration;

use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, JobState};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::accounting::Accounting;
use super::harm::{Harm, Traffic, both_ways, power_off};
use super::ledger::{Cue, Wish};
use super::site::{FIXED_LICENSE, LICENSES, NodeLoss, PowerSaving, SLURMD_TIMEOUT, Site};
use super::standin::clock::{TICK, now};
use super::standin::disk::Ailment;
use super::world::{Going, Halt, World};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Scenario {
    /// Every replica loses power as a job is acknowledged, and during elections
    PowerLoss,
    /// There is no leader for longer than SlurmdTimeout
    LongOutage,
    /// The leader dies in each of the ticks after it decides to start a job
    DeathAtStart,
    /// Likewise for a heterogeneous job
    DeathAtJointStart,
    /// A requeued job's first run reports its exit late
    LateExit,
    /// Every replica restarts after a snapshot and a log purge
    RestartAfterPurge,
    /// The newest jobs are purged, a snapshot is taken, and the leader changes
    IdsAfterPurge,
    /// The leader changes while a throttle and licenses hold jobs back
    LimitsAcrossFailover,
    /// An agent restarts, its node reboots, and it loses its spool
    NodeTroubles,
    /// A finished job's records are purged, and everything restarts
    PurgedJob,
    /// The leader changes while a license holder is completing
    CompletingHolder,
    /// Under fencing, a license holder's agent is frozen, and then its next node is cut off
    FencedNode,
    /// An agent is frozen as it is about to start a run, and wakes when the job has run elsewhere
    StaleOrder,
    /// Most nodes are cut off for longer than SlurmdTimeout
    MassFailure,
    /// Every store is lost, and an older backup is restored
    Restore,
    /// All stores but one are lost, and the cluster is recovered from that one
    Recover,
    /// On one node of a wide job a prolog hangs, an epilog fails, a process will not die, and a health check fails
    FailedProlog,
    /// The leader dies as it starts each of a job's prolog, epilog and mails
    OwedPrograms,
    /// One srun dies while it holds its allocation and another while it waits, and the leader changes
    DeadHolder,
    /// Under fencing, a wide job is suspended and loses a later node, and so does one with --no-kill
    LaterNodes,
    /// A busy node is to reboot as soon as possible, and the leader changes as it does
    Reboot,
    /// The leader changes while an account's limits hold a job back, and the account then moves
    AccountLimits,
    /// A job runs through a failover, a move of its account, a requeue and a restart from snapshots
    ChargedOnce,
    /// A QOS loses the right to preempt as its job is about to, regains it, and the leader changes
    QosPreemption,
    /// The leader changes while a node is reserved, and an account then moves out of the reservation
    Reservation,
    /// The leader changes, and its clock runs a year ahead, while a finished job waits out its retention
    Retention,
    /// The leader dies as it starts ResumeProgram, and another is frozen as it is about to start SuspendProgram
    PowerCycle,
    /// A node that a job waits for never comes up
    FailedResume,
    /// A node joins, and then there are a new configuration, a log purge and a restart of every replica
    JoinedNode,
    /// Tokens are made, revoked and left to expire, while one replica is cut off and the leader changes
    Tokens,
    /// Jobs come and go while two replicas in turn are killed
    Watchers,
}

impl Scenario {
    pub(super) fn site(self, mut site: Site) -> Site {
        match self {
            Self::FencedNode | Self::LaterNodes => {
                (site.node_loss, site.slurmd_timeout) = (NodeLoss::Fence, 4 * SECOND)
            }
            Self::StaleOrder => (site.node_loss, site.slurmd_timeout) = (NodeLoss::Requeue, 4 * SECOND),
            Self::MassFailure => (site.has_brake, site.slurmd_timeout) = (true, 4 * SECOND),
            Self::FailedProlog => (site.has_prologs, site.has_controller_prologs) = (true, true),
            Self::OwedPrograms => site.has_controller_prologs = true,
            Self::AccountLimits | Self::ChargedOnce | Self::QosPreemption | Self::Reservation => {
                site.accounting = Some(Accounting::default());
            }
            Self::Retention => site.accounting = Some(Accounting { keeps_jobs: 7, ..Accounting::default() }),
            Self::PowerCycle | Self::FailedResume => {
                site.power = Some(PowerSaving { begins_off: true, keeps_one_on: false, suspend_time: 1 });
            }
            Self::JoinedNode => site.has_joiner = true,
            Self::Watchers => site.has_web = true,
            _ => {}
        }
        site
    }

    pub(super) fn play(self, world: &mut World) -> Going {
        match self {
            Self::PowerLoss => world.power_loss(),
            Self::LongOutage => world.long_outage(),
            Self::DeathAtStart => world.death_at_start(None),
            Self::DeathAtJointStart => world.death_at_start(Some(Box::default())),
            Self::LateExit => world.late_exit(),
            Self::RestartAfterPurge => world.restart_after_purge(),
            Self::IdsAfterPurge => world.ids_after_purge(),
            Self::LimitsAcrossFailover => world.limits_across_failover(),
            Self::NodeTroubles => world.node_troubles(),
            Self::PurgedJob => world.purged_job(),
            Self::CompletingHolder => world.completing_holder(),
            Self::FencedNode => world.fenced_node(),
            Self::StaleOrder => world.stale_order(),
            Self::MassFailure => world.mass_failure(),
            Self::Restore => world.restore(),
            Self::Recover => world.recover(),
            Self::FailedProlog => world.failed_prolog(),
            Self::OwedPrograms => world.owed_programs(),
            Self::DeadHolder => world.dead_holder(),
            Self::LaterNodes => world.later_nodes(),
            Self::Reboot => world.reboot(),
            Self::AccountLimits => world.account_limits(),
            Self::ChargedOnce => world.charged_once(),
            Self::QosPreemption => world.qos_preemption(),
            Self::Reservation => world.reservation(),
            Self::Retention => world.retention(),
            Self::PowerCycle => world.power_cycle(),
            Self::FailedResume => world.failed_resume(),
            Self::JoinedNode => world.joined_node(),
            Self::Tokens => world.tokens(),
            Self::Watchers => world.watchers(),
        }
    }
}

fn lasting(work: Duration) -> Wish {
    Wish { work, ..Wish::default() }
}

/// It takes every license.
fn licensed(work: Duration) -> Wish {
    Wish { license: Some((FIXED_LICENSE, LICENSES)), ..lasting(work) }
}

impl World {
    fn power_loss(&mut self) -> Going {
        // So that a reply which ran ahead of its sync would reach the client first.
        let slow = |replica: &String| Harm::Disk(replica.clone(), Ailment::Slow(SECOND / 20));
        let slow: Vec<_> = self.cluster.site.replicas.iter().map(slow).collect();
        self.cluster.inflict(&slow);
        for round in 0..3 {
            self.submit(&format!("job{round}"), Wish::default())?;
            self.blackout(SECOND / 10)?;
            let votes = self.counted("votes");
            self.until("a vote", |ledger| ledger.counted("votes") > votes)?;
            self.blackout(SECOND / 10)?;
        }
        self.cluster.repair(&slow);
        let dropped = self.counted("power losses that dropped writes");
        self.expect("a power loss dropped writes", dropped > 0, true)
    }

    fn long_outage(&mut self) -> Going {
        self.start("job", lasting(SLURMD_TIMEOUT + 7 * SECOND))?;
        self.blackout(SLURMD_TIMEOUT + SECOND)?;
        self.finish("job")?;
        self.expect("nodes declared down", self.counted("nodes declared down"), 0)?;
        self.expect_runs("job", &[Some(true)])
    }

    fn death_at_start(&mut self, follower: Option<Box<Wish>>) -> Going {
        for delay in [0, 1, 2, 4, 6, 10] {
            let name = format!("job{delay}");
            let id = self.submit(&name, Wish { held: true, follower: follower.clone(), ..Wish::default() })?;
            let release = name.clone();
            self.spawn(0, |mut root| async move { root.act(&release, id, Action::Release(pb::Empty {})).await });
            self.until("a start to be logged", |ledger| ledger.cued(Cue::Start).is_some())?;
            self.pass(delay * TICK)?;
            self.strike(&power_off(&[self.leader()], &self.cluster.site.hosts()), SECOND / 2)?;
            self.finish(&name)?;
            self.expect_runs(&name, &[Some(true)])?;
        }
        self.expect("joint starts", self.counted("components started together"), if follower.is_some() { 6 } else { 0 })
    }

    fn late_exit(&mut self) -> Going {
        let work = 6 * SECOND;
        self.start("job", licensed(work))?;
        let node = self.ledger.lock().runs.of("job").map(|run| run.node().to_owned()).collect::<Vec<_>>();
        self.submit("waiter", Wish { held: true, ..licensed(SECOND) })?;
        let cut = both_ways(&node, &self.cluster.site.replicas, Traffic::Delayed);
        self.cluster.inflict(&cut);
        self.until("the second run", |ledger| ledger.runs.of("job").count() == 2)?;
        self.act("waiter", Action::Release(pb::Empty {}))?;
        self.cluster.repair(&cut);
        self.until("the first run's report", |ledger| ledger.counted("late exits reported") > 0)?;
        self.pass(SECOND / 2)?;
        self.expect_runs("job", &[Some(true), None])?;
        self.expect_state("job", JobState::Running)?;
        self.expect_licenses_used(LICENSES)?;
        self.expect_runs("waiter", &[])
    }

    fn restart_after_purge(&mut self) -> Going {
        self.start("running", licensed(8 * SECOND))?;
        self.submit("array", Wish { array: Some((3, 1)), ..licensed(SECOND / 10) })?;
        self.churn_until_purged()?;
        let before = self.listing()?;
        self.blackout(SECOND / 10)?;
        let after = self.listing()?;
        self.expect("the queue", after, before)?;
        self.expect_licenses_used(LICENSES)
    }

    fn ids_after_purge(&mut self) -> Going {
        let last = self.submit("last", Wish::default())?;
        self.until_purged("last")?;
        self.churn_until_purged()?;
        self.fail_over()?;
        let next = self.submit("next", Wish::default())?;
        self.expect("the id after a failover", next, last + 1)?;
        self.until_purged("next")?;
        self.blackout(SECOND / 10)?;
        let another = self.submit("another", Wish::default())?;
        self.expect("the id after a restart", another, next + 1)
    }

    fn limits_across_failover(&mut self) -> Going {
        self.start("holder", licensed(6 * SECOND))?;
        self.submit("waiter", licensed(SECOND / 10))?;
        self.submit("array", Wish { array: Some((3, 2)), ..lasting(4 * SECOND) })?;
        self.until("two tasks", |ledger| ledger.runs.of("array").count() == 2)?;
        self.fail_over()?;
        // This one has nothing against it, so once it runs the new leader has made a pass.
        self.start("free", Wish::default())?;
        self.expect_runs("array", &[None, None])?;
        self.expect_runs("waiter", &[])
    }

    fn node_troubles(&mut self) -> Going {
        let (node, on_node) = ("n1".to_owned(), |work| Wish { on_node: Some("n1"), ..lasting(work) });
        self.start("survivor", on_node(2 * SECOND))?;
        self.strike(&[Harm::Stop(node.clone())], SECOND / 2)?;
        self.finish("survivor")?;
        self.expect("runs adopted", self.counted("runs adopted"), 1)?;
        self.expect_runs("survivor", &[Some(true)])?;

        let reboot = power_off(std::slice::from_ref(&node), &self.cluster.site.hosts());
        for (name, harms) in [("rebooted", reboot), ("spool", vec![Harm::Stop(node.clone()), Harm::LostSpool(node)])] {
            let once = format!("{name}-once");
            self.start(&once, Wish { may_requeue: false, ..on_node(60 * SECOND) })?;
            self.start(name, on_node(SECOND))?;
            self.strike(&harms, SECOND / 2)?;
            let back = now();
            self.until("the second run", |ledger| ledger.runs.of(name).count() == 2)?;
            self.expect("the loss was reported at once", now() - back < SLURMD_TIMEOUT / 4, true)?;
            self.expect_state(&once, JobState::NodeFail)?;
            self.finish(name)?;
            self.expect_runs(name, &[Some(false), Some(true)])?;
            self.expect_runs(&once, &[Some(false)])?;
        }
        Ok(())
    }

    fn purged_job(&mut self) -> Going {
        let request_id = Some(self.random.random());
        let id = self.call("a submission", |mut root| async move {
            root.request_id = request_id;
            root.submit("job", Wish::default()).await
        })?;
        self.until_purged("job")?;
        let site = self.cluster.site.clone();
        self.strike(&power_off(&[&site.replicas[..], &site.nodes].concat(), &site.hosts()), SECOND / 10)?;
        let repeat = self.call("a repeat of the submission", |mut root| async move {
            root.request_id = request_id;
            root.change(root.submission("job", &Wish::default())).await.map(|outcome| outcome.job_id)
        })?;
        self.expect("the repeat's job id", repeat, id)?;
        let requeued = self.act("job", Action::Requeue(pb::Requeue::default()))?;
        self.expect("a requeue is taken", requeued, Some(false))?;
        self.start("later", Wish { nodes: site.nodes.len() as u32, ..Wish::default() })?;
        self.expect_runs("job", &[Some(true)])
    }

    fn completing_holder(&mut self) -> Going {
        self.start("holder", Wish { lingers: 5 * SECOND, ..licensed(60 * SECOND) })?;
        self.submit("waiter", licensed(SECOND / 10))?;
        self.act("holder", Action::Cancel(pb::Empty {}))?;
        self.fail_over()?;
        self.expect_state("holder", JobState::Completing)?;
        self.expect_licenses_used(LICENSES)?;
        self.expect_runs("waiter", &[])?;
        self.finish("waiter")?;
        self.expect_licenses_used(0)
    }

    fn fenced_node(&mut self) -> Going {
        self.start("job", licensed(60 * SECOND))?;
        for runs in 1..=2 {
            let node = self.ledger.lock().runs.of("job").last().map(|run| vec![run.node().to_owned()]).ok_or(Halt)?;
            let harms = match runs {
                1 => vec![Harm::Freeze(node[0].clone())],
                _ => both_ways(&node, &self.cluster.site.replicas, Traffic::Dropped),
            };
            self.cluster.inflict(&harms);
            self.until("the next run", |ledger| ledger.runs.of("job").count() > runs)?;
            self.cluster.repair(&harms);
        }
        self.expect_runs("job", &[Some(false), Some(false), None])?;
        self.act("job", Action::Cancel(pb::Empty {})).map(drop)
    }

    fn stale_order(&mut self) -> Going {
        let id = self.submit("job", Wish { held: true, ..Wish::default() })?;
        self.spawn(0, |mut root| async move { root.act("job", id, Action::Release(pb::Empty {})).await });
        self.until("a start to be logged", |ledger| ledger.cued(Cue::Start).is_some())?;
        let node = self.ledger.lock().replicas.fresh_starts.last().map(|(_, it)| it.shares[0].node.clone());
        let frozen = [Harm::Freeze(node.ok_or(Halt)?)];
        self.until("the agent to take the order", |ledger| ledger.counted("records begun") > 0)?;
        self.cluster.inflict(&frozen);
        self.finish("job")?;
        self.cluster.repair(&frozen);
        self.pass(2 * SECOND)?;
        self.expect_runs("job", &[Some(true)])
    }

    fn mass_failure(&mut self) -> Going {
        let site = self.cluster.site.clone();
        self.start("job", Wish { nodes: site.nodes.len() as u32, ..lasting(3 * site.slurmd_timeout) })?;
        let most = &site.nodes[..=site.nodes.len() / 2];
        self.strike(&both_ways(most, &site.replicas, Traffic::Dropped), 2 * site.slurmd_timeout)?;
        self.finish("job")?;
        self.expect_runs("job", &[Some(true)])
    }
}
