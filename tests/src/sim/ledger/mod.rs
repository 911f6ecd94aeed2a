//! The record of what clients were told and of what really ran, and the checks on both.
//!
//! It stands outside the product: what a job needs comes from its client, and what runs comes from
//! the machines. The replicas are asked only for what they decided, never whether it was right.

mod allocations;
mod booking;
mod books;
mod components;
mod decided;
mod drains;
mod events;
mod fates;
mod history;
mod jobs;
mod joined;
mod linear;
mod models;
mod parts;
mod power;
mod programs;
mod prologs;
mod reboots;
mod replicas;
mod runs;
mod steps;
mod tokens;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::allocations::Abandoned;
use self::books::Books;
pub use self::books::{Binding, Group};
use self::components::Components;
pub use self::components::{follower_of, leader_of};
use self::decided::Decided;
pub use self::decided::Record;
use self::drains::Drains;
use self::events::Events;
use self::history::History;
use self::jobs::Jobs;
pub use self::jobs::Wish;
pub use self::linear::Ticket;
pub use self::models::{Access, Histories, QueueCall, QueueReply};
use self::parts::Parts;
pub use self::parts::{Activity, PartId};
use self::power::Power;
use self::programs::Programs;
use self::prologs::Prologs;
use self::reboots::Reboots;
use self::replicas::Replicas;
use self::runs::Runs;
use self::steps::Steps;
use self::tokens::Tokens;
use super::report::{Report, Trial};
use super::site::{RECOVERY, Site};
use super::standin::clock::now;

pub type SharedLedger = Arc<Mutex<Ledger>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Check {
    /// What clients saw could have come from one copy of the data, with each call taking effect at an instant.
    Linearizable,
    /// The next read shows an acknowledged change, through any replica.
    Visible,
    /// An acknowledged job is still there in the end, and has run unless something excuses it.
    Kept,
    /// A submission is one job, and an id is one submission's.
    Unique,
    /// A sound request is not refused.
    Accepted,
    /// A run starts at most once on each of its nodes, and only after it is committed.
    StartsOnce,
    /// No two runs of a job are alive at once, unless one's node was given up without fencing.
    Overlap,
    /// A job's final state is what really became of it.
    Outcome,
    /// No run is placed during a pause, in a partition or on a node that takes no jobs, or against --contiguous.
    Barred,
    /// No node goes down while most are silent, or within SlurmdTimeout of that.
    Brake,
    /// A job runs again only if it may be requeued, and something happened to requeue it.
    Rerun,
    /// No job starts against its hold, its dependency or its array's throttle.
    Order,
    /// A heterogeneous job's components enter the queue, start and return to it together, on nodes of their own.
    Together,
    /// No script or step starts, and no allocation is called ready, before all of its prologs have passed.
    Prolog,
    /// A node whose prolog or epilog failed is drained until someone returns it.
    Drained,
    /// An allocation without a script has one run, which is where the replicas say, and is freed when its
    /// holder has died.
    Allocation,
    /// Each mail and EpilogSlurmctld that is owed runs at least once, and none that is not.
    Programs,
    /// A finished job's steps are those that its nodes reported.
    Steps,
    /// A node is rebooted only when it is idle, and once for each request.
    Reboot,
    /// What runs on a node fits its CPUs, memory and GPUs, and keeps its share until it has left.
    Node,
    /// What runs fits the licenses, and none is booked once nothing runs.
    Licenses,
    /// No start breaks a limit of an association or a QOS, and a budget stops runs exactly when it has run out.
    Limits,
    /// A job is taken only under its own association and QOS, and within the limits on submissions.
    Admission,
    /// A run is preempted only by a job that has the right to, and in the way that is set for it.
    Preemption,
    /// A run keeps to its own reservation, and out of the others.
    Reserved,
    /// Each association's and QOS's usage is the sum over its runs.
    Usage,
    /// An acknowledged change to the accounts is in the audit trail once, and stays in force.
    Audit,
    /// History has each acknowledged job and each run once, until it is as old as the site keeps them.
    History,
    /// SuspendProgram begins only for a node without runs. Each step of power saving has its program and its
    /// timeout, and a run begins only once all of its nodes are up.
    Power,
    /// A node that has joined stays, in its partitions, until it is deleted.
    Joined,
    /// A token stands for its user on every replica, until it is revoked or has expired.
    Tokens,
    /// A watcher gets each event once and in order unless it is told of a gap, and all get the same.
    Events,
    /// Replicas have the same digest at the same index.
    Agreement,
    /// No member votes twice in a term or with a wiped disk, and no term has two leaders.
    Votes,
    /// No node is declared down by a leader younger than SlurmdTimeout. Neither that nor the end of a lease
    /// comes long after the last fault.
    Patience,
    /// In the end every replica refuses a revoked certificate, and none refuses another.
    Revoked,
    /// The cluster's time is not ahead of the true time.
    Time,
    /// Nothing panics, and no replica stops unless its disk has failed.
    Alive,
    /// Once the faults stop, every job finishes and every replica catches up.
    Progress,
    /// What a directed scenario expects.
    Scenario,
}

/// The narrow windows that chance alone would seldom hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cue {
    /// The leader has logged a start, and no other replica has it yet.
    Start,
    /// It has logged that a node is down, or that a lease is over.
    Verdict,
    /// A client has just been given a job id.
    Acknowledgement,
    Election,
    /// A replica has logged a change of the members.
    Membership,
    /// A replica has stored a part of a snapshot.
    Snapshot,
    /// A node has recorded a run.
    Launch,
    /// The leader has started a prolog, an epilog or a mail for the first time, or a program of power saving.
    Program,
    /// It has logged that a node is to be powered down or up.
    PowerOrder,
    /// A node's prolog has passed.
    Prolog,
    /// A run has ended on its node.
    Exit,
}

pub struct Ledger {
    pub site: Arc<Site>,
    /// The first failure of each check.
    pub failures: BTreeMap<Check, String>,
    /// How often things happened, to show that the seeds exercise them.
    pub counts: BTreeMap<String, u64>,
    /// What the cluster has yet to do before it counts as settled.
    pub unsettled: String,
    pub jobs: Jobs,
    pub runs: Runs,
    pub parts: Parts,
    pub programs: Programs,
    pub replicas: Replicas,
    pub decided: Decided,
    pub books: Books,
    pub history: History,
    pub histories: Histories,
    pub tokens: Tokens,
    pub events: Events,
    /// Those of the node that joins, which have been sent and may yet take effect.
    pub deletions: u32,
    /// Someone has tried to take a node out of the configuration.
    pub may_lack_a_node: bool,
    /// A revocation of the guest's certificate was acknowledged.
    pub is_guest_revoked: bool,
    components: Components,
    prologs: Prologs,
    drains: Drains,
    abandoned: Abandoned,
    steps: Steps,
    reboots: Reboots,
    power: Power,
    /// When each came last, and on which host.
    cues: BTreeMap<Cue, (Duration, String)>,
    last_harm: Duration,
    timeline: Vec<String>,
    prints_timeline: bool,
    /// Of the timeline, and of every state that a replica was seen in.
    trace: blake3::Hasher,
}

impl Ledger {
    pub fn new(site: Arc<Site>, prints_timeline: bool) -> Self {
        let (failures, counts, unsettled, jobs, runs, replicas, histories, last_harm, timeline, trace) =
            Default::default();
        let (parts, prologs, programs, drains, abandoned, steps, reboots) = Default::default();
        let mut ledger = Self {
            site: site.clone(),
            failures,
            counts,
            unsettled,
            jobs,
            runs,
            parts,
            replicas,
            decided: Decided::default(),
            books: Books::default(),
            history: History::default(),
            histories,
            tokens: Tokens::default(),
            events: Events::default(),
            deletions: 0,
            may_lack_a_node: site.has_joiner,
            is_guest_revoked: false,
            components: Components::new(),
            prologs,
            programs,
            drains,
            abandoned,
            steps,
            reboots,
            power: Power::default(),
            cues: BTreeMap::new(),
            last_harm,
            timeline,
            prints_timeline,
            trace,
        };
        ledger.replicas.wanted.clone_from(&site.replicas);
        ledger.note_count(&format!("clusters of {}", site.replicas.len()), format_args!("{site:?}"));
        ledger.count(&format!("sites with NodeLossPolicy {:?}", site.node_loss));
        if let Some(accounting) = site.accounting {
            ledger.count(&format!("sites with AccountingStorageEnforce={}", accounting.enforce));
        }
        ledger
    }

    pub fn note(&mut self, what: fmt::Arguments<'_>) {
        let line = format!("{:8.3} {what}", now().as_secs_f64());
        self.trace.update(line.as_bytes());
        if self.prints_timeline {
            println!("{line}");
        }
        self.timeline.push(line);
    }

    pub fn count(&mut self, what: &str) {
        *self.counts.entry(what.to_owned()).or_default() += 1;
    }

    pub fn counted(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    pub fn note_count(&mut self, what: &str, detail: impl Display) {
        self.count(what);
        self.note(format_args!("{what}: {detail}"));
    }

    pub fn fail(&mut self, check: Check, cause: String) {
        if !self.failures.contains_key(&check) {
            self.note(format_args!("FAILED {check:?}: {cause}"));
            self.failures.insert(check, cause);
        }
    }

    pub fn cue(&mut self, cue: Cue, host: &str) {
        self.cues.insert(cue, (now(), host.to_owned()));
    }

    /// If `cue` has come in this tick, on which host. That is empty if it was none in particular.
    pub fn cued(&self, cue: Cue) -> Option<&str> {
        self.cues.get(&cue).filter(|(at, _)| *at == now()).map(|(_, host)| host.as_str())
    }

    /// Bookings are added up only now, since a node may be told to stop one run and resume another at once.
    pub fn end_tick(&mut self, is_harmed: bool) {
        if is_harmed {
            self.last_harm = now();
        }
        if std::mem::take(&mut self.parts.have_grown) {
            self.check_bookings();
        }
        self.check_releases();
        self.check_mail_is_sent();
        self.check_power_moves_on();
    }

    /// Whether there has been no fault for so long that the cluster must have done what was due at `since`.
    fn is_overdue(&self, since: Duration) -> bool {
        now() - since.max(self.last_harm) > 2 * RECOVERY
    }

    /// The checks that need the whole run.
    pub fn audit(&mut self, is_settled: bool) {
        if let Err(cause) = self.histories.check() {
            self.fail(Check::Linearizable, cause);
        }
        self.check_nothing_skipped();
        self.counts.extend(self.histories.counts());
        if is_settled {
            self.check_work_done();
            self.check_epilogs_ran();
            if self.site.accounting.is_some() {
                self.check_final_usage();
            }
        }
    }

    pub fn report(&mut self, trial: Trial) -> Report {
        Report {
            trial,
            simulated_seconds: now().as_secs_f64(),
            trace: self.trace.finalize().to_hex()[..16].to_owned(),
            failures: self.failures.clone(),
            counts: self.counts.clone(),
            timeline: if self.failures.is_empty() { Vec::new() } else { std::mem::take(&mut self.timeline) },
            ..Report::default()
        }
    }
}
