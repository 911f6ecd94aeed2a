//! The agent's decisions: given the replicas' latest set of runs and what the host has said, what
//! to start, stop, forget and report. There is no clock or I/O here.
//!
//! Every node of a run has a supervisor for it. That starts at most once because it is recorded before
//! it is spawned, a record found after a restart is never spawned, and a record stays until a newer set
//! omits the run.
//!
//! A run that needs a lease starts only under one, and only a set that lists it can renew it. The host
//! is told when the lease ends, and enforces that alone.

mod phase;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use muster_proto::pb::run_report::Kind;
use muster_proto::pb::{Assignment, EndCause, Launch, NodeSettings, RunDone, RunId, RunOrder, RunReport};

use self::phase::{Live, Phase, unconfirmed_suspension};
use crate::host::HostEvent;
use crate::run::{Control, RunSpec, done};

#[derive(Debug, PartialEq)]
pub enum Action {
    Record(Box<RunSpec>),
    Spawn(RunId),
    Control(RunId, Box<Control>),
    Forget(RunId),
    Report(Vec<RunReport>),
    /// Send the node's report again, in place of this incarnation.
    Register(String),
    /// For the request that was issued at this time.
    Reboot(i64),
}

pub struct Reconciler {
    incarnation: String,
    /// The epoch and log index of the newest assignment.
    version: (u32, u64),
    /// The other incarnation that it named, if any.
    displaced: Option<String>,
    /// Whether this agent has yet tried to take another's place.
    has_claimed: bool,
    /// By the host's clock: when the latest confirmed heartbeat was sent, or 0, and the time now.
    confirmed: u64,
    now: u64,
    settings: NodeSettings,
    /// Whether runs may have been given up since the latest set.
    is_out_of_touch: bool,
    /// None until the first set, before which adopted runs are left alone.
    orders: Option<BTreeMap<RunId, RunOrder>>,
    /// Of runs that are not yet recorded.
    launches: BTreeMap<RunId, Launch>,
    runs: BTreeMap<RunId, Phase>,
    /// Reports sent since the last `resend`.
    sent: BTreeMap<RunId, Vec<Kind>>,
    /// The reboot that the latest set asks for, and the last that the host was told of; or 0.
    reboot: i64,
    rebooted: i64,
}

impl Reconciler {
    pub fn new(incarnation: String, adopted: impl IntoIterator<Item = RunId>) -> Self {
        let runs: BTreeMap<_, _> = adopted.into_iter().map(|id| (id, Phase::Live(Live::default()))).collect();
        Self {
            incarnation,
            version: (runs.keys().map(|id| id.epoch).max().unwrap_or(0), 0),
            displaced: None,
            has_claimed: false,
            confirmed: 0,
            now: 0,
            settings: NodeSettings::default(),
            is_out_of_touch: false,
            orders: None,
            launches: BTreeMap::new(),
            runs,
            sent: BTreeMap::new(),
            reboot: 0,
            rebooted: 0,
        }
    }

    /// The cluster is known to have reached this epoch.
    pub fn epoch(&self) -> u32 {
        self.version.0
    }

    /// The runs whose launches it has, or needs no longer.
    pub fn launched(&self) -> Vec<RunId> {
        self.runs.keys().chain(self.launches.keys()).copied().collect()
    }

    /// Call it with the host's clock before each of the others.
    pub fn at(&mut self, now: u64) -> &mut Self {
        self.now = now;
        self
    }

    pub fn assigned(&mut self, assignment: Assignment) -> Vec<Action> {
        // A stream sends settings and launches once, so they are kept even from a set that is ignored.
        if let Some(settings) = assignment.settings {
            self.settings = settings;
        }
        let mut orders = BTreeMap::new();
        for mut order in assignment.runs {
            let Some(id) = order.id else { continue };
            if let Some(launch) = order.launch.take().filter(|_| !self.runs.contains_key(&id)) {
                self.launches.insert(id, launch);
            }
            orders.insert(id, order);
        }
        let version = (assignment.epoch, assignment.version);
        if version < self.version {
            return Vec::new();
        }
        self.version = version;
        self.launches.retain(|id, _| orders.contains_key(id));
        self.displaced = Some(assignment.incarnation).filter(|named| *named != self.incarnation);
        if self.displaced.is_some() {
            return if std::mem::replace(&mut self.has_claimed, true) { Vec::new() } else { self.resend() };
        }
        self.confirmed = self.confirmed.max(assignment.confirmed_ms);
        (self.orders, self.reboot, self.is_out_of_touch) = (Some(orders), assignment.reboot, false);
        self.reconcile()
    }

    /// The cluster may give up any run here without the agent's hearing of it, so none starts until the next set.
    pub fn lost_touch(&mut self) {
        self.is_out_of_touch = true;
        self.runs.values_mut().filter_map(Phase::live).for_each(|live| live.is_stuck_reported = false);
    }

    /// The configuration has no such node, so the cluster has given up every run here.
    pub fn removed(&mut self) -> Vec<Action> {
        (self.orders, self.displaced, self.reboot) = (Some(BTreeMap::new()), None, 0);
        self.launches.clear();
        self.reconcile()
    }

    pub fn observed(&mut self, event: HostEvent) -> Vec<Action> {
        use HostEvent::{Done, Ending, Ready, Recorded, ReportChanged, Stuck, Suspended};
        let id = match event {
            Recorded(id) | Ready(id) | Stuck(id, _) | Suspended(id, _) | Ending(id, _) | Done(id, _) => id,
            ReportChanged => return Vec::new(),
        };
        if let Some(phase) = self.runs.get_mut(&id) {
            match (event, &mut *phase) {
                (Recorded(_), Phase::Recording) => *phase = Phase::Recorded,
                (Ready(_), Phase::Live(live)) => live.is_ready = true,
                (Stuck(_, reason), Phase::Live(live)) => live.stuck = Some(reason),
                (Suspended(_, sequence), Phase::Live(live)) => live.suspended = sequence,
                (Ending(_, done), Phase::Live(live)) => live.ending = Some(done),
                (Done(_, done), _) => *phase = Phase::Done(done),
                _ => {}
            }
        }
        self.reconcile()
    }

    /// Repeats what the replicas have not yet shown that they know. Registering only here, but for the
    /// first time, keeps two agents that claim one node from flooding the log.
    pub fn resend(&mut self) -> Vec<Action> {
        self.sent.clear();
        self.displaced.clone().map_or_else(|| self.reconcile(), |other| vec![Action::Register(other)])
    }

    fn reconcile(&mut self) -> Vec<Action> {
        let mut actions = Vec::new();
        let Some(orders) = self.orders.take_if(|_| self.displaced.is_none()) else {
            return actions;
        };
        let strays = self.clear_strays(&orders, &mut actions);
        let mut reports = Vec::new();
        let mut report = |id, kind| reports.push(RunReport { run: Some(id), kind: Some(kind) });
        for (&id, order) in &orders {
            self.advance(id, order, strays, &mut actions);
            for kind in self.news(id, order) {
                let sent = self.sent.entry(id).or_default();
                if !sent.contains(&kind) {
                    sent.push(kind.clone());
                    report(id, kind);
                }
            }
        }
        // No order shows that these have arrived, so each stream is told once. A stray that is stuck
        // counts too, since it keeps every other run from starting.
        for (&id, phase) in self.runs.iter_mut().filter(|_| !self.is_out_of_touch) {
            if let Some(reason) = phase.live().and_then(Live::take_stuck_report) {
                report(id, Kind::Stuck(reason));
            }
        }
        if !reports.is_empty() {
            actions.push(Action::Report(reports));
        }
        self.reboot_if_due(&mut actions);
        self.orders = Some(orders);
        actions
    }

    /// Kills or forgets the runs that the set omits, and says whether any still has processes.
    fn clear_strays(&mut self, orders: &BTreeMap<RunId, RunOrder>, actions: &mut Vec<Action>) -> bool {
        let mut strays = false;
        self.runs.retain(|&id, phase| match phase {
            _ if orders.contains_key(&id) => true,
            Phase::Recording => true,
            Phase::Live(live) => {
                strays = true;
                actions.extend(live.tell(id, Control::kill()));
                true
            }
            Phase::Recorded | Phase::Done(_) => {
                actions.push(Action::Forget(id));
                false
            }
        });
        strays
    }

    fn advance(&mut self, id: RunId, order: &RunOrder, strays: bool, actions: &mut Vec<Action>) {
        // A stray may be using the cores and devices that this run was given.
        let wanted = order.stop.is_none() && order.suspension == 0 && !strays && !self.is_out_of_touch;
        let lease = u64::from(order.lease) * 1000;
        let lease_ends = (lease > 0).then_some(if self.confirmed == 0 { 0 } else { self.confirmed + lease });
        // With less left, it would hardly last until a renewal.
        let may_start = wanted && lease_ends.is_none_or(|end| end > self.now + lease / 4);
        let control = if order.written_off {
            Control::kill()
        } else {
            Control { order: order.clone(), kill_wait: self.settings.kill_wait, kill: false, lease_ends }
        };
        match self.runs.get_mut(&id) {
            None if may_start && id.epoch >= self.version.0 => {
                // Large launches follow in later assignments.
                let Some(launch) = self.launches.remove(&id) else {
                    return;
                };
                self.runs.insert(id, Phase::Recording);
                let cluster = self.settings.cluster_name.clone();
                let node = self.settings.node.as_ref().map(|node| node.name.clone()).unwrap_or_default();
                let first = self.settings.controllers.first();
                let controller = first.map(|first| format!("{}:{}", first.host, first.port)).unwrap_or_default();
                let spec = RunSpec { id, launch, cluster, node, controller, control, ..RunSpec::default() };
                actions.push(Action::Record(Box::new(spec)));
            }
            Some(phase @ Phase::Recorded) if may_start => {
                let mut live = Live::default();
                actions.push(Action::Spawn(id));
                actions.extend(live.tell(id, control));
                *phase = Phase::Live(live);
            }
            Some(Phase::Live(live)) => actions.extend(live.tell(id, control)),
            _ => {}
        }
    }

    /// What is true of a run here that its order does not show.
    fn news(&self, id: RunId, order: &RunOrder) -> Vec<Kind> {
        match self.runs.get(&id) {
            Some(Phase::Done(done)) => vec![Kind::Done(done.clone())],
            Some(Phase::Live(live)) => live.news(order),
            _ if order.stop.is_some() => vec![Kind::Done(RunDone::default())],
            // A restored state may list a run that this node has finished and forgotten.
            None if id.epoch < self.version.0 => {
                vec![Kind::Done(done(EndCause::NodeFailure, "its outcome was lost when the cluster was restored"))]
            }
            // It is not spawned until it is resumed.
            _ => unconfirmed_suspension(order).map(Kind::Suspended).into_iter().collect(),
        }
    }

    fn reboot_if_due(&mut self, actions: &mut Vec<Action>) {
        let is_idle = self.runs.values().all(|phase| matches!(phase, Phase::Done(_)));
        if self.reboot != 0 && self.reboot != self.rebooted && is_idle && !self.is_out_of_touch {
            self.rebooted = self.reboot;
            actions.push(Action::Reboot(self.reboot));
        }
    }
}
