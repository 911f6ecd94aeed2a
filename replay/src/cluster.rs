//! The state machine and the planner, with a field for a clock and nothing for a store.

use muster_proto::pb::{self, command, user_command};
use muster_proto::{JobId, Timestamp};
use muster_scheduler::{Event, JobEvent, Machine, Planner, State};

pub fn root() -> pb::Caller {
    pb::Caller { user: Some(pb::User { name: "root".into(), ..Default::default() }), ..Default::default() }
}

/// Takes out what a trace says nothing of.
fn idealize(site: &mut pb::SiteConfig) {
    site.execution = Some(pb::ExecutionConfig::default());
    site.accounting.get_or_insert_default().completion_log.clear();
    site.partitions.iter_mut().for_each(|partition| partition.allow_groups.clear());
    site.jobs.get_or_insert_default().min_job_age = 1;
}

fn registration(node: &pb::NodeConfig) -> pb::NodeNews {
    let found =
        |gres: &pb::GresConfig| pb::GresCount { name: gres.name.clone(), model: gres.model.clone(), count: gres.count };
    let report = pb::NodeReport {
        incarnation: "1".into(),
        cpus: node.cpus,
        memory: node.memory,
        detected_gres: node.gres.iter().map(found).collect(),
        ..Default::default()
    };
    pb::NodeNews { node: node.name.clone(), report: Some(report), runs: Vec::new() }
}

#[derive(Default)]
pub struct Cluster {
    pub now: Timestamp,
    machine: Machine,
    planner: Planner,
    unobserved: Vec<Event>,
    /// Not yet taken.
    job_events: Vec<(JobId, JobEvent)>,
    requests: u128,
    /// When the last plan wants another, if nothing happens.
    wake_at: Option<Timestamp>,
}

impl Cluster {
    /// With every node registered.
    pub fn new(mut site: pb::SiteConfig, now: Timestamp) -> Result<Self, pb::Refusal> {
        idealize(&mut site);
        let registrations: Vec<_> = site.nodes.iter().map(registration).collect();
        let mut this = Self { now, ..Self::default() };
        let first = pb::Configure { files: Some(pb::ConfigFiles::default()), site: Some(site), force: false };
        this.apply(command::Kind::Bootstrap(first))?;
        registrations.into_iter().try_for_each(|news| this.apply(command::Kind::News(news)).map(drop))?;
        Ok(this)
    }

    pub fn state(&self) -> &State {
        self.machine.state()
    }

    fn apply(&mut self, kind: command::Kind) -> Result<JobId, pb::Refusal> {
        let outcome = self.machine.apply(pb::Command { time: self.now, kind: Some(kind) });
        self.machine.discard_writes();
        for event in self.machine.take_events() {
            match event {
                Event::Job(_, JobEvent::Purged) => continue,
                Event::Job(id, what) => self.job_events.push((id, what)),
                _ => {}
            }
            self.unobserved.push(event);
        }
        outcome.refusal.map_or(Ok(JobId(outcome.job_id)), Err)
    }

    /// The id is that of a job that it submits.
    pub fn ask(&mut self, caller: pb::Caller, kind: user_command::Kind) -> Result<JobId, pb::Refusal> {
        self.requests += 1;
        let request_id = self.requests.to_be_bytes().to_vec().into();
        self.apply(command::Kind::User(pb::UserCommand {
            request_id,
            caller: Some(caller),
            kind: Some(kind),
            ..Default::default()
        }))
    }

    pub fn report(&mut self, node: String, run: pb::RunId, kind: pb::run_report::Kind) {
        let runs = vec![pb::RunReport { run: Some(run), kind: Some(kind) }];
        self.apply(command::Kind::News(pb::NodeNews { node, report: None, runs }))
            .expect("a run's nodes are configured");
    }

    pub fn take_job_events(&mut self) -> Vec<(JobId, JobEvent)> {
        std::mem::take(&mut self.job_events)
    }

    /// When something will happen with no job coming or going. Purges can wait for the next such moment.
    pub fn next_moment(&self) -> Option<Timestamp> {
        self.state().next_timer().into_iter().chain(self.wake_at).min()
    }

    pub fn tick(&mut self) {
        while self.state().next_tick().is_some_and(|due| due <= self.now) {
            self.apply(command::Kind::Tick(pb::Empty {})).expect("a tick is never refused");
        }
    }

    /// Why the job waits, as squeue would say.
    pub fn reason(&mut self, id: JobId) -> String {
        self.planner.observe(self.machine.state(), &std::mem::take(&mut self.unobserved));
        let outlook = self.planner.plan(self.now, &mut || false).forecast.outlook(id);
        outlook.breach.as_ref().map_or_else(|| format!("{:?}", outlook.reason()), pb::Breach::reason)
    }

    /// Makes and applies a pass, if there is any call for one.
    pub fn plan(&mut self) -> bool {
        if self.unobserved.is_empty() && self.wake_at.is_none_or(|due| self.now < due) {
            return false;
        }
        self.planner.observe(self.machine.state(), &std::mem::take(&mut self.unobserved));
        let plan = self.planner.decide(self.now);
        self.wake_at = plan.due_at.map(|due| due.max(self.now + 1));
        let (decisions, is_conclusive) = (plan.decisions, plan.is_conclusive);
        if !decisions.decisions.is_empty() {
            self.apply(command::Kind::Decisions(decisions)).expect("decisions are never refused");
        }
        if is_conclusive && !self.unobserved.is_empty() {
            self.planner.observe(self.machine.state(), &std::mem::take(&mut self.unobserved));
        }
        true
    }
}
