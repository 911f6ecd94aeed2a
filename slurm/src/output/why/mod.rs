//! `muster why`: an explanation as plain sentences, written for the person who waits.

mod ending;

use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::pb::{self, DependencyKind, Hold, JobState, Reason};
use muster_proto::{Seconds, Timestamp};

pub use self::ending::step_state;
use super::job::Job;
use super::text::{Style, clean, count, elapsed, memory, short_duration};
use crate::hostlist;

/// What `squeue` calls parts of arrays, by their own ids.
pub type Names = HashMap<u64, String>;

pub fn names(parts: &[pb::JobView], style: &Style) -> Names {
    parts.iter().map(|view| Job::new(view, style)).map(|job| (job.record.id, job.id_text())).collect()
}

pub fn narrow(explanations: &mut [pb::Explanation], asked: &pb::JobTarget) {
    explanations
        .iter_mut()
        .filter_map(|each| each.job.as_mut()?.record.as_mut())
        .for_each(|record| narrow_record(record, asked));
}

/// One record stands for all the tasks that have yet to start.
pub fn narrow_record(record: &mut pb::JobRecord, asked: &pb::JobTarget) {
    if let (Some(tasks), Some(asked)) = (&mut record.tasks, &asked.tasks) {
        *tasks = tasks.intersection(asked);
    }
}

/// The first sentence says how things stand, and the others give the details. `steps` are an ended job's.
pub fn sentences(
    explanation: &pb::Explanation,
    steps: &[pb::StepSummary],
    names: &Names,
    style: &Style,
) -> Vec<String> {
    let Some(view) = &explanation.job else { return Vec::new() };
    let job = Job::new(view, style);
    let mut story = Story { name: format!("job {}", job.id_text()), job, explanation, names, lines: Vec::new() };
    match story.job.state() {
        JobState::Pending => story.waiting(),
        JobState::Running | JobState::Suspended => story.running(),
        _ => story.ended(steps),
    }
    if let Some(ending) = story.job.record.previous_ending.as_deref() {
        story.say(format!("its previous run {}, and it was requeued", story.ending(ending, None)));
    }
    story.lines
}

struct Story<'a> {
    name: String,
    job: Job<'a>,
    explanation: &'a pb::Explanation,
    names: &'a Names,
    lines: Vec<String>,
}

fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn is_or_are(count: u64) -> &'static str {
    if count == 1 { "is" } else { "are" }
}

/// Such as `4 ansys licenses` or `2G of memory`.
fn quantity(tres: &str, amount: u64) -> String {
    match tres.split_once('/').unwrap_or((tres, "")) {
        ("cpu", _) => plural(amount, "CPU"),
        ("mem", _) => format!("{} of memory", memory(amount)),
        ("license", name) => plural(amount, &format!("{name} license")),
        ("gres", "gpu") => plural(amount, "GPU"),
        ("gres", name) => match name.strip_prefix("gpu:") {
            Some(model) => plural(amount, &format!("{model} GPU")),
            None => format!("{} of GRES {name}", count(amount)),
        },
        (noun, _) => plural(amount, noun),
    }
}

/// A span in words, to its two largest units.
fn span(seconds: Seconds) -> String {
    let seconds = u64::from(seconds);
    let parts = [
        (seconds / 86_400, "day"),
        (seconds / 3600 % 24, "hour"),
        (seconds / 60 % 60, "minute"),
        (seconds % 60, "second"),
    ];
    let parts = parts.iter().skip_while(|part| part.0 == 0).take(2).filter(|part| part.0 > 0);
    parts.map(|&(count, unit)| plural(count, unit)).join(" ")
}

fn awaited(clause: &pb::Dependency) -> String {
    let other = match clause.task {
        Some(task) => format!("job {}_{task}", clause.job),
        None if clause.kind() == DependencyKind::AfterCorresponding => format!("the same task of array {}", clause.job),
        None if clause.whole_array => format!("array {}", clause.job),
        None => format!("job {}", clause.job),
    };
    match clause.kind() {
        DependencyKind::Singleton => "its owner's earlier jobs of the same name to end".to_owned(),
        DependencyKind::After if clause.delay > 0 => {
            format!("{} to pass from the start of {other}", span(clause.delay))
        }
        DependencyKind::After => format!("{other} to start"),
        DependencyKind::AfterAny => format!("{other} to end"),
        DependencyKind::AfterOk | DependencyKind::AfterCorresponding => format!("{other} to succeed"),
        DependencyKind::AfterNotOk => format!("{other} to fail"),
    }
}

fn priority_sum(parts: &pb::PriorityParts) -> String {
    let opening = format!("its priority in {} (tier {}) is {}", parts.partition, parts.tier, parts.priority);
    if parts.fixed {
        return format!("{opening}, set by an administrator");
    }
    let named = [
        ("age", &parts.age),
        ("size", &parts.size),
        ("the partition", &parts.partition_factor),
        ("fair share", &parts.fair_share),
        ("the QOS", &parts.qos),
        ("the association", &parts.association),
    ];
    let terms = named.into_iter().filter_map(|(name, term)| Some((name, term.as_ref()?.points)));
    let terms = terms.chain(parts.tres.iter().map(|term| (term.tres.as_str(), term.points)));
    let terms = terms.chain([("nice", -f64::from(parts.nice))]).filter(|term| term.1.abs() >= 0.5);
    let sum = terms.map(|(name, points)| format!("{points:.0} for {name}")).join(" + ").replace("+ -", "- ");
    let mut sentence = if sum.is_empty() { opening } else { format!("{opening}: {sum}") };
    if parts.user_rank > 0 {
        sentence += &format!(
            "; as number {} among its owner's jobs, its {} is multiplied by {}",
            parts.user_rank, parts.undamped, parts.damping
        );
    }
    sentence
}

impl Story<'_> {
    fn say(&mut self, sentence: String) {
        self.lines.push(clean(&sentence).into_owned());
    }

    fn other(&self, id: u64) -> String {
        self.names.get(&id).map_or_else(|| format!("job {id}"), |name| format!("job {name}"))
    }

    fn time(&self, at: Timestamp) -> String {
        let text = self.job.style.instant(at, "an unknown time");
        match elapsed(self.job.style.now, at) {
            0 => text,
            wait => format!("{text} (in {})", span(wait)),
        }
    }

    fn waiting(&mut self) {
        let outlook = self.job.outlook();
        if outlook.held_by_component != 0 {
            let other = self.job.record.name_of_component(outlook.held_by_component);
            return self.say(format!("{} can start only together with job {other}, which is held back", self.name));
        }
        let cause = if self.job.record.hold() == Hold::None { self.job.wait_cause() } else { Reason::Held };
        if outlook.shortages.is_empty() || !matches!(cause, Reason::Resources | Reason::Licenses) {
            self.say(format!("{} {}", self.name, self.cause(cause)));
        }
        if let Some(component) = self.job.record.component {
            let leader = self.job.record.leader();
            self.say(format!("it is one of the {} components of job {leader}, which start together", component.count));
        }
        self.shortages();
        outlook.obstacles.iter().for_each(|obstacle| self.say(obstacle.clone()));
        self.holders(cause == Reason::Preempting);
        self.ahead();
        if cause != Reason::Held {
            outlook.priorities.iter().for_each(|parts| self.say(priority_sum(parts)));
        }
        if outlook.expected_start != 0 && cause != Reason::BeginTime {
            let mut sentence = format!("it should start by {}", self.time(outlook.expected_start));
            if !outlook.planned_nodes.is_empty() {
                sentence +=
                    &format!(" on {} in {}", hostlist::compress(&outlook.planned_nodes), outlook.planned_partition);
            }
            if cause != Reason::Preempting && self.explanation.holders.iter().any(|holder| holder.time == 0) {
                sentence += ", counting a year for each job without a time limit";
            }
            self.say(sentence);
        } else if matches!(cause, Reason::Priority | Reason::Resources | Reason::Licenses) {
            self.say("it has no reserved start time yet".to_owned());
        }
    }

    fn cause(&self, cause: Reason) -> String {
        let job = &self.job;
        let partition = job.partition();
        let release = format!("`scontrol release {}` lets it run", job.record.id);
        let clauses = |failed_only: bool| {
            let clauses = job.clauses().iter().filter(|clause| clause.failed || !failed_only);
            clauses.map(awaited).join(if job.needs_any_clause() { ", or for " } else { ", and for " })
        };
        match cause {
            Reason::None if job.view.outlook.is_none() => "is pending; only the leader knows why".to_owned(),
            Reason::None => "is pending, and the planner has yet to consider it".to_owned(),
            Reason::Priority => format!("waits behind jobs of higher priority in {partition}"),
            Reason::Resources => format!("waits for room on the nodes of {partition}"),
            Reason::Licenses => format!("waits for its licenses, {}", job.request().licenses()),
            Reason::Dependency => format!("waits for {}", clauses(false)),
            Reason::DependencyNeverSatisfied => format!(
                "waits for {}, which can no longer happen; cancel it, or clear its dependency with `scontrol update`",
                clauses(true)
            ),
            Reason::BeginTime => format!("may not start before {}", self.time(job.record.not_before)),
            Reason::Held => match job.record.hold() {
                Hold::None => "has just been released".to_owned(),
                Hold::User => format!("is held; {release}"),
                Hold::Admin => "is held by an administrator, and only an administrator can release it".to_owned(),
                Hold::Requeued => format!("was requeued into a hold; {release}"),
                Hold::RequeueLimit => format!("is held after too many requeues; {release}"),
                Hold::ReservationDeleted => {
                    format!("is held, since its reservation is over or no longer has it; {release}")
                }
                Hold::UnknownUser => format!("is held, since a node could not look its owner up; {release}"),
            },
            Reason::ArrayTaskLimit => {
                format!("waits its turn: its array may run {} at a time", plural(job.throttle().into(), "task"))
            }
            Reason::PartitionDown => format!("waits because partition {partition} is down"),
            Reason::PartitionInactive => format!("waits because partition {partition} is inactive"),
            Reason::PartitionNodeLimit => {
                format!("asks for {}, which {partition} does not allow", plural(job.footprint().nodes.into(), "node"))
            }
            Reason::PartitionTimeLimit => {
                format!("asks for a time limit of {}, more than {partition} allows", short_duration(job.time_limit()))
            }
            Reason::PartitionConfig => format!("asks for more than {partition} can give"),
            Reason::BadConstraints => "no longer fits any nodes of the cluster".to_owned(),
            Reason::NodesUnavailable => format!(
                "needs nodes that are down, drained or not responding: {}",
                hostlist::compress(&job.outlook().unavailable_nodes)
            ),
            Reason::Limit => match &job.outlook().breach {
                Some(breach) => format!("is held by a limit ({}): {}", breach.reason(), breach.describe()),
                None => "is held by a limit".to_owned(),
            },
            Reason::InvalidAccount | Reason::AccountNotAllowed => "may not start under its account".to_owned(),
            Reason::InvalidQos | Reason::QosNotAllowed => "may not start under its QOS".to_owned(),
            Reason::Reservation => format!("waits for reservation {} to begin", job.request().reservation()),
            Reason::ReservedForOthers => "needs nodes that are reserved for others before it would end".to_owned(),
            Reason::ReservedForMaintenance => {
                "needs nodes that are reserved for maintenance before it would end".to_owned()
            }
            Reason::Preempting => "starts once the jobs that it is preempting have left".to_owned(),
            Reason::Paused => "waits because an administrator has paused the scheduling".to_owned(),
            Reason::Switches => {
                format!(
                    "could start, but holds out for nodes under fewer switches (--switches={})",
                    job.request().switches()
                )
            }
        }
    }

    fn shortages(&mut self) {
        let any_license = self.job.parsed().and_then(|parsed| parsed.licenses.as_ref()).is_some_and(|list| list.any);
        let mut licenses_named = 0;
        for pb::Shortage { tres, needed, free, total } in &self.job.outlook().shortages {
            let is_license = tres.starts_with("license/");
            licenses_named += u32::from(is_license);
            let pronoun = if any_license && is_license && licenses_named > 1 { "or else it" } else { "it" };
            let subject = if self.lines.is_empty() { &self.name } else { pronoun };
            let supply = match tres.split('/').next() {
                Some("mem") => format!("{} of {} is free", memory(*free), memory(*total)),
                Some("gres") => format!("{} of {} {} free", count(*free), count(*total), is_or_are(*free)),
                _ => format!("{free} of {total} {} free", is_or_are(*free)),
            };
            let catch = if free >= needed { ", but not where or for as long as it needs" } else { "" };
            self.say(format!("{subject} needs {}; {supply}{catch}", quantity(tres, *needed)));
        }
    }

    fn holders(&mut self, preempting: bool) {
        let pb::Explanation { holders, holder_count, .. } = self.explanation;
        for other in holders {
            let who = format!("{} of {} in {}", self.other(other.id), other.user, other.partition);
            let held = if other.tres.is_empty() {
                "part of what it needs".to_owned()
            } else {
                quantity(&other.tres, other.amount)
            };
            self.say(match other.time {
                _ if preempting => format!("it is preempting {who}"),
                0 => format!("{who} holds {held}, with no time limit"),
                end => format!("{who} holds {held} until {} at the latest", self.time(end)),
            });
        }
        let more = holder_count.saturating_sub(holders.len() as u64);
        if more > 0 {
            let jobs = plural(more, "more job");
            self.say(if preempting {
                format!("it is preempting {jobs}")
            } else {
                format!("the rest is held by {jobs}")
            });
        }
    }

    fn ahead(&mut self) {
        let pb::Explanation { ahead, ahead_count, .. } = self.explanation;
        for other in ahead {
            let start = if other.time == 0 {
                String::new()
            } else {
                format!(", and should start by {}", self.time(other.time))
            };
            let pb::OtherJob { id, user, partition, priority, .. } = other;
            let who = self.other(*id);
            self.say(format!("{who} of {user} in {partition} is ahead of it with priority {priority}{start}"));
        }
        let more = ahead_count.saturating_sub(ahead.len() as u64);
        if more > 0 {
            self.say(format!("{} {} ahead of it", plural(more, "more job"), is_or_are(more)));
        }
    }

    fn running(&mut self) {
        let job = self.job.clone();
        let place = format!("on {} in {}", job.nodes(), job.partition());
        match job.run().and_then(|run| run.suspension.as_ref()) {
            None => {
                let has_nodes = job.record.shown_state() != JobState::Configuring;
                let doing = if has_nodes { "running" } else { "placed" };
                self.say(format!("{} has been {doing} {place} since {}", self.name, self.time(job.start())));
                job.run().into_iter().for_each(|run| self.prologs(run));
                if job.end() != 0 && has_nodes {
                    self.say(format!("its time limit ends it at {}", self.time(job.end())));
                }
            }
            Some(suspension) => {
                let by = match suspension.by_job {
                    0 => "an administrator suspended it".to_owned(),
                    preemptor => format!("{} preempted it", self.other(preemptor)),
                };
                self.say(format!("{} is suspended {place}: {by} at {}", self.name, self.time(suspension.since)));
                let until =
                    if suspension.until_lifted { "an administrator resumes it" } else { "there is room for it again" };
                self.say(format!("it stays suspended until {until}"));
                if suspension.licenses_released {
                    self.say("it gave up its licenses, and needs them back to resume".to_owned());
                }
                self.shortages();
                self.holders(false);
            }
        }
        if let Some(ending) = job.record.ending.as_deref() {
            let end = self.time(ending.at.saturating_add(ending.grace.into()));
            self.say(format!("it {}, and its grace time lasts until {end}", self.ending(ending, None)));
        }
    }

    fn prologs(&mut self, run: &pb::Run) {
        let [booting, nodes] = [true, false].map(|booting| {
            let shares = self.job.shares().iter().filter(|share| share.in_prolog && share.booting == booting);
            hostlist::compress(shares.map(|share| &share.node))
        });
        if !booting.is_empty() {
            self.say(format!("nothing of it starts before {booting} has powered up"));
        }
        let awaited = match (run.in_controller_prolog, nodes.is_empty()) {
            (false, true) => return,
            (true, true) => "PrologSlurmctld has".to_owned(),
            (false, false) => format!("the prolog on {nodes} has"),
            (true, false) => format!("PrologSlurmctld and the prolog on {nodes} have"),
        };
        self.say(format!("nothing of it starts before {awaited} passed"));
    }
}
