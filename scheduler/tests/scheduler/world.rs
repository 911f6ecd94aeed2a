//! A cluster without I/O: the state machine, a store that is a map, the planner, and agents that
//! do as they are told on a clock that is a field.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::Arc;

use bytes::Bytes;
use muster_proto::pb::{self, EndCause, command, user_command};
use muster_proto::{JobId, Timestamp};
use muster_scheduler::{Event, Forecast, Machine, Plan, Planner, Restorer, State, keys};
use muster_slurm::options::{Context, sbatch};

use crate::audit;
use crate::power::Power;

/// 2030-01-01T00:00:00Z.
pub const START: Timestamp = 1_893_456_000;

const BASE_CONF: &str = "ClusterName=test\nSlurmctldHost=c1\nSlurmdParameters=config_overrides\n";
const DEFAULTS: [&str; 4] =
    ["SelectType=select/cons_tres", "SelectTypeParameters=CR_Core_Memory", "DefMemPerCPU=100", "KillWait=30"];

pub const CONTEXT: Context = Context {
    variables: &[],
    now: || jiff::Timestamp::from_second(START).unwrap().to_zoned_datetime(jiff::tz::TimeZone::UTC),
};

pub fn words(line: &str) -> Vec<OsString> {
    line.split_whitespace().map(Into::into).collect()
}

/// `NAME` on a login node, or `NAME@NODE`.
pub fn caller(who: &str) -> pb::Caller {
    let (name, node) = who.split_once('@').map_or((who, None), |(name, node)| (name, Some(node.to_owned())));
    let uid = if name == "root" { 0 } else { 1000 + u32::from(name.as_bytes()[0]) };
    let user = pb::User { uid, gid: uid, name: name.into(), group: name.into() };
    pb::Caller { user: Some(user), groups: vec![name.into()], via_node: node }
}

pub fn submission(options: &str) -> user_command::Kind {
    let script = b"#!/bin/sh\n";
    let line = sbatch::CommandLine::parse(&words(options), CONTEXT).unwrap();
    let request = line.with_script(script).unwrap().request;
    match muster_slurm::request::parse(&request) {
        Err(refusal) => user_command::Kind::Refused(refusal),
        Ok(parsed) => user_command::Kind::Submit(pb::Submit {
            submission: Some(pb::Submission { request: Some(request), script: script[..].into(), environment: None }),
            parsed: Some(parsed),
        }),
    }
}

/// `files` are slurm.conf, without the lines that every test shares, and its companions.
pub fn configuration(files: &[(&str, &str)]) -> pb::Configure {
    let file = |&(path, text): &(&str, &str)| {
        let unset = DEFAULTS.iter().filter(|line| !text.contains(line.split_inclusive('=').next().unwrap()));
        let shared: String = unset.map(|line| format!("{line}\n")).chain([BASE_CONF.into()]).collect();
        let content = if path == "slurm.conf" { shared + text } else { text.to_owned() };
        pb::ConfigFile { path: path.into(), content: content.into() }
    };
    let files = pb::ConfigFiles { files: files.iter().map(file).collect() };
    let site = muster_slurm::conf::parse(&files).unwrap_or_else(|error| panic!("{error}")).site;
    pb::Configure { files: Some(files), site: Some(site), force: false }
}

#[derive(Default)]
pub struct World {
    pub now: Timestamp,
    pub store: BTreeMap<Vec<u8>, Bytes>,
    machine: Machine,
    planner: Planner,
    pub forecast: Option<Arc<Forecast>>,
    wake_at: Option<Timestamp>,
    requests: u128,
    /// Scripts ignore SIGTERM, and so last until SIGKILL.
    pub stubborn: bool,
    /// Scripts outlast even that.
    pub unkillable: bool,
    /// Nodes whose agents say nothing.
    pub silent: BTreeSet<String>,
    /// Nodes that fail every launch.
    pub broken: BTreeSet<String>,
    /// The leader's programs do not finish.
    pub stalled: bool,
    /// What `MailProg` has been run for.
    pub mails: Vec<pb::Mail>,
    pub power: Power,
    /// Of the latest command.
    pub events: Vec<Event>,
}

impl World {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let mut world = Self { now: START, ..Self::default() };
        assert_eq!(world.apply(command::Kind::Bootstrap(configuration(files))).refusal, None);
        world.register_new_nodes();
        world
    }

    pub fn state(&self) -> &State {
        self.machine.state()
    }

    pub fn apply(&mut self, kind: command::Kind) -> pb::Outcome {
        let before = self.state().site().config().power.is_some().then(|| self.state().clone());
        let outcome = self.machine.apply(pb::Command { time: self.now, kind: Some(kind) });
        for (key, value) in self.machine.take_writes() {
            match value {
                Some(value) => self.store.insert(key, value),
                None => self.store.remove(&key),
            };
        }
        self.events = self.machine.take_events();
        before.inspect(|before| audit::new_orders_wake_their_nodes(before, self.state(), &self.events));
        self.planner.observe(self.machine.state(), &self.events);
        outcome
    }

    pub fn new_request(&mut self, who: &str, kind: user_command::Kind) -> pb::UserCommand {
        self.requests += 1;
        let request_id = self.requests.to_be_bytes().to_vec().into();
        pb::UserCommand { request_id, caller: Some(caller(who)), kind: Some(kind), ..Default::default() }
    }

    pub fn ask(&mut self, who: &str, kind: user_command::Kind) -> pb::Outcome {
        let request = self.new_request(who, kind);
        self.apply(command::Kind::User(request))
    }

    pub fn trial(&mut self, who: &str, options: &str) -> Result<pb::Trial, pb::Refusal> {
        let request = self.new_request(who, submission(options));
        self.planner.trial(self.now, request)
    }

    pub fn register_new_nodes(&mut self) {
        let new: Vec<String> =
            self.state().nodes().filter(|n| n.report.is_none() && n.is_on()).map(|n| n.name.clone()).collect();
        new.iter().for_each(|node| self.register(node, |_| {}));
    }

    /// Registers the node as it was last seen, but for what `change` does.
    pub fn register(&mut self, node: &str, change: impl FnOnce(&mut pb::NodeReport)) {
        let first = || pb::NodeReport { incarnation: "1".into(), boot_id: "1".into(), ..Default::default() };
        let mut report = self.state().node(node).unwrap().report.clone().unwrap_or_else(first);
        change(&mut report);
        self.silent.remove(node);
        self.apply(command::Kind::News(pb::NodeNews { node: node.into(), report: Some(report), runs: Vec::new() }));
    }

    pub fn report(&mut self, node: &str, run: pb::RunId, kind: pb::run_report::Kind) {
        let runs = vec![pb::RunReport { run: Some(run), kind: Some(kind) }];
        self.apply(command::Kind::News(pb::NodeNews { node: node.into(), report: None, runs }));
    }

    /// The job's script exits.
    pub fn exit(&mut self, id: JobId, code: i32) {
        let job = self.state().job(id).unwrap_or_else(|| panic!("there is no job {id}"));
        let run = job.run_id().unwrap_or_else(|| panic!("job {id} is not running"));
        let node = job.placement().unwrap().shares[0].node.clone();
        self.report(&node, run, done(EndCause::Exited, Some(pb::Exit { code, signal: 0 })));
    }

    pub fn restored(&self) -> Machine {
        let mut restorer = Restorer::default();
        let live = self.store.iter().filter(|(key, _)| key.starts_with(keys::LIVE));
        live.for_each(|(key, value)| restorer.add(key, value).unwrap());
        restorer.finish().unwrap()
    }

    /// A new leader, which has only the store.
    pub fn fail_over(&mut self) {
        self.planner = Planner::default();
        self.power.begin_term(self.now);
        self.rebuild();
    }

    /// Makes every index again from the store. The planner remembers only its last reservations.
    pub fn rebuild(&mut self) {
        self.machine = self.restored();
        self.planner.observe(self.machine.state(), &[]);
    }

    /// One pass of the planner, applied. Nothing has changed meanwhile, so all of it must be taken.
    pub fn plan(&mut self) -> pb::Decisions {
        let Plan { decisions, wake_at, forecast, .. } = self.planner.plan(self.now, &mut || false);
        (self.forecast, self.wake_at) = (Some(forecast), wake_at);
        if !decisions.decisions.is_empty() {
            let before = self.state().clone();
            self.apply(command::Kind::Decisions(decisions.clone()));
            audit::all_were_taken(&decisions, &before, self.state());
        }
        decisions
    }

    /// Lets the agents, the timers and the planner act until none has anything left to do.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            if self.state().next_tick().is_some_and(|due| due <= self.now) {
                self.apply(command::Kind::Tick(pb::Empty {}));
                continue;
            }
            if self.run_programs() || self.save_power() {
                continue;
            }
            let reports: Vec<_> = self.coming_reports().into_iter().filter(|(at, ..)| *at <= self.now).collect();
            if reports.is_empty() && self.plan().decisions.is_empty() {
                return audit::check(self);
            }
            reports.into_iter().for_each(|(_, node, run, kind)| self.report(&node, run, kind));
        }
        panic!("the cluster never comes to rest");
    }

    pub fn advance(&mut self, seconds: i64) {
        let until = self.now + seconds;
        while self.now < until {
            let reports = self.coming_reports().into_iter().map(|(at, ..)| at);
            let moments = reports.chain(self.state().next_tick()).chain(self.wake_at);
            self.now = self.next_power_order(moments.min().unwrap_or(until).clamp(self.now + 1, until));
            self.settle();
        }
    }

    /// What each agent will say next about each of its runs, and when.
    fn coming_reports(&self) -> Vec<(Timestamp, String, pb::RunId, pb::run_report::Kind)> {
        let mut reports = Vec::new();
        for node in self.state().nodes().filter(|node| !self.silent.contains(&node.name)) {
            for order in self.state().assignment(&node.name).unwrap().runs {
                let next = self.next_report(&node.name, &order);
                reports.extend(next.map(|(at, kind)| (at, node.name.clone(), order.id.unwrap(), kind)));
            }
        }
        reports
    }

    fn next_report(&self, node: &str, order: &pb::RunOrder) -> Option<(Timestamp, pb::run_report::Kind)> {
        let killed = |signal| Some(pb::Exit { code: 0, signal });
        match &order.stop {
            Some(_) if !order.batch => Some((self.now, done(EndCause::Exited, None))),
            Some(_) if self.unkillable => None,
            Some(_) if order.suspension != 0 => Some((self.now, done(EndCause::Exited, killed(9)))),
            Some(stop) if self.stubborn => {
                let wait = stop.grace + self.state().site().jobs.kill_wait;
                Some((stop.at + i64::from(wait), done(EndCause::Exited, killed(9))))
            }
            Some(_) => Some((self.now, done(EndCause::Exited, killed(15)))),
            None if self.broken.contains(node) => Some((self.now, done(EndCause::NodeCannotLaunch, None))),
            None if order.prolog => Some((self.now, pb::run_report::Kind::Ready(pb::Empty {}))),
            None if order.suspension_confirmed => None,
            None if order.suspension != 0 => Some((self.now, pb::run_report::Kind::Suspended(order.suspension))),
            None if !order.batch || order.waiting => None,
            None => {
                let limit = self.state().job_of_run(order.id?)?.limit_reached(self.now)?;
                Some((limit + i64::from(order.over_time), done(EndCause::TimeLimit, killed(15))))
            }
        }
    }
}

pub fn done(cause: EndCause, exit: Option<pb::Exit>) -> pb::run_report::Kind {
    let detail = if cause == EndCause::NodeCannotLaunch { "the spool is full" } else { "" };
    pb::run_report::Kind::Done(pb::RunDone { cause: cause.into(), exit, detail: detail.into(), ..Default::default() })
}
