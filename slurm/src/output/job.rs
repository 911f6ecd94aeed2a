//! A job in Slurm's terms: the values that `squeue`, `scontrol show job` and `muster why` share.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::LazyLock;

use itertools::Itertools;
use muster_proto::pb::{self, DependencyKind, EndCause, Hold, JobState, Reason};
use muster_proto::{Seconds, Timestamp, UNLIMITED};

use super::text::{self, Style, elapsed, or, or_null};
use crate::hostlist;

/// Stands in for the parts that a view lacks.
static BLANK: LazyLock<(pb::JobRecord, pb::JobRequest, pb::User, pb::Footprint, pb::Outlook)> =
    LazyLock::new(Default::default);

#[derive(Clone)]
pub struct Job<'a> {
    pub view: &'a pb::JobView,
    pub record: &'a pb::JobRecord,
    pub name: &'a str,
    pub(super) outlook: &'a pb::Outlook,
    pub style: &'a Style,
    /// The array tasks that this row stands for, which may be fewer than the record's.
    pub tasks: Option<Cow<'a, pb::TaskSet>>,
    /// Set when each of a job's partitions has its own row.
    pub only_partition: Option<&'a str>,
    /// Shown as the rest of an array, in brackets, even if that is one task.
    pub folded: bool,
    /// Set when the row has taken in tasks that wait apart from the rest: the reasons of them all.
    pub joint_reason: Option<String>,
    /// The worst exit of its steps, as far as the replicas know of them.
    pub derived_exit: pb::Exit,
}

/// A state's long and short names.
pub fn state_names(state: JobState) -> (&'static str, &'static str) {
    match state {
        JobState::Pending => ("PENDING", "PD"),
        JobState::Running => ("RUNNING", "R"),
        JobState::Suspended => ("SUSPENDED", "S"),
        JobState::Configuring => ("CONFIGURING", "CF"),
        JobState::Completing => ("COMPLETING", "CG"),
        JobState::Completed => ("COMPLETED", "CD"),
        JobState::Cancelled => ("CANCELLED", "CA"),
        JobState::Failed => ("FAILED", "F"),
        JobState::Timeout => ("TIMEOUT", "TO"),
        JobState::NodeFail => ("NODE_FAIL", "NF"),
        JobState::Preempted => ("PREEMPTED", "PR"),
        JobState::Deadline => ("DEADLINE", "DL"),
        JobState::OutOfMemory => ("OUT_OF_MEMORY", "OOM"),
    }
}

impl<'a> Job<'a> {
    pub fn new(view: &'a pb::JobView, style: &'a Style) -> Self {
        let request = view.spec.as_ref().and_then(|spec| spec.request.as_ref());
        Self::of_parts(view, &view.record, request.map_or("", pb::JobRequest::name), &view.outlook, style)
    }

    /// Only the fields in [`BRIEF`](super::job_fields::BRIEF) are right for it.
    pub fn brief(job: &'a pb::BriefJob, look: &'a pb::JobView, style: &'a Style) -> Self {
        Self::of_parts(look, &job.record, &job.name, &job.outlook, style)
    }

    fn of_parts(
        view: &'a pb::JobView,
        record: &'a Option<pb::JobRecord>,
        name: &'a str,
        outlook: &'a Option<pb::Outlook>,
        style: &'a Style,
    ) -> Self {
        let record = record.as_ref().unwrap_or(&BLANK.0);
        let tasks = record.tasks.as_ref().filter(|tasks| !tasks.is_empty()).map(Cow::Borrowed);
        let folded = tasks.as_ref().is_some_and(|tasks| tasks.only().is_none());
        Self {
            view,
            record,
            name,
            outlook: outlook.as_ref().unwrap_or(&BLANK.4),
            style,
            tasks,
            only_partition: None,
            folded,
            joint_reason: None,
            derived_exit: Default::default(),
        }
    }

    /// The row for some of this one's tasks.
    pub fn with_tasks(&self, tasks: pb::TaskSet) -> Self {
        Self { folded: tasks.only().is_none(), tasks: Some(Cow::Owned(tasks)), ..self.clone() }
    }

    /// One of `file_pattern`'s paths, for this row's task.
    pub fn path(&self, expand: fn(&pb::JobView, Option<&str>) -> PathBuf) -> String {
        let mut view = Cow::Borrowed(self.view);
        if self.tasks.as_deref() != self.record.tasks.as_ref() {
            view.to_mut().record.get_or_insert_default().tasks = self.tasks.as_deref().cloned();
        }
        expand(&view, None).display().to_string()
    }

    pub fn request(&self) -> &'a pb::JobRequest {
        self.view.spec.as_ref().and_then(|spec| spec.request.as_ref()).unwrap_or(&BLANK.1)
    }

    pub fn owner(&self) -> &'a pb::User {
        self.view.spec.as_ref().and_then(|spec| spec.owner.as_ref()).unwrap_or(&BLANK.2)
    }

    pub fn footprint(&self) -> &'a pb::Footprint {
        self.view.footprint.as_ref().unwrap_or(&BLANK.3)
    }

    pub fn outlook(&self) -> &'a pb::Outlook {
        self.outlook
    }

    pub fn parsed(&self) -> Option<&'a pb::ParsedRequest> {
        self.view.spec.as_ref()?.parsed.as_ref()
    }

    pub fn state(&self) -> JobState {
        self.record.state()
    }

    pub fn is_pending(&self) -> bool {
        self.state() == JobState::Pending
    }

    pub fn is_batch(&self) -> bool {
        self.request().kind() == pb::JobKind::Batch
    }

    pub fn run(&self) -> Option<&'a pb::Run> {
        self.record.run.as_deref().filter(|_| !self.is_pending())
    }

    pub fn placement(&self) -> Option<&'a pb::Placement> {
        self.run()?.placement.as_ref()
    }

    pub fn shares(&self) -> &'a [pb::Share] {
        self.placement().map_or(&[], |placement| &placement.shares)
    }

    pub fn exit(&self) -> pb::Exit {
        self.run().and_then(|run| run.exit).unwrap_or_default()
    }

    pub fn first_node(&self) -> Option<&'a str> {
        self.shares().first().map(|share| share.node.as_str())
    }

    pub fn association(&self) -> u64 {
        self.view.spec.as_ref().map_or(0, |spec| spec.association)
    }

    /// The array's id, or the job's own outside one.
    pub fn array_id(&self) -> u64 {
        if self.record.array_id == 0 { self.record.id } else { self.record.array_id }
    }

    pub fn throttle(&self) -> u32 {
        self.view.array.as_ref().map_or(0, |array| array.throttle)
    }

    /// `5` or `3-10%2`; `None` outside an array.
    pub fn task_text(&self) -> Option<String> {
        let tasks = self.tasks.as_deref()?;
        let list = self.style.abridge(text::task_set(tasks));
        let is_the_rest = self.folded && Some(tasks) == self.record.tasks.as_ref();
        Some(if is_the_rest && self.throttle() > 0 { format!("{list}%{}", self.throttle()) } else { list })
    }

    /// Of a component: its leader's id, its offset, and the range of its job's ids.
    pub fn component(&self) -> Option<(u64, u32, String)> {
        let (offset, ids) = (self.record.component?.offset, self.record.component_ids());
        Some((ids.start, offset, format!("{}-{}", ids.start, ids.end.saturating_sub(1))))
    }

    /// `7`, `7+1`, `3_5` or `3_[3-10%2]`.
    pub fn id_text(&self) -> String {
        match self.task_text() {
            None if self.record.component.is_some() => self.record.name_of_component(self.record.id),
            None => self.record.id.to_string(),
            Some(tasks) if self.folded => format!("{}_[{tasks}]", self.array_id()),
            Some(task) => format!("{}_{task}", self.array_id()),
        }
    }

    /// Orders jobs as their ids read: by array, then by task.
    pub fn id_rank(&self) -> i128 {
        (i128::from(self.array_id()) << 32)
            + i128::from(self.tasks.as_ref().and_then(|tasks| tasks.first()).unwrap_or(0))
    }

    pub fn user(&self) -> String {
        let pb::User { name, uid, .. } = self.owner();
        if name.is_empty() { uid.to_string() } else { name.clone() }
    }

    pub fn group(&self) -> String {
        or(&self.owner().group, &self.owner().gid.to_string())
    }

    pub fn requested_partitions(&self) -> &'a [String] {
        self.parsed().and_then(|parsed| parsed.partitions.as_ref()).map_or(&[], |list| &list.names)
    }

    pub fn partition(&self) -> String {
        let one = self.only_partition.or(self.placement().map(|placement| placement.partition.as_str()));
        one.map_or_else(|| self.requested_partitions().join(","), str::to_owned)
    }

    /// A completing job shows only the nodes that are not done with it.
    pub fn nodes(&self) -> String {
        let completing = self.state() == JobState::Completing;
        hostlist::compress(self.shares().iter().filter(|share| !(completing && share.done)).map(|share| &share.node))
    }

    pub fn required_nodes(&self) -> String {
        let list = self.parsed().and_then(|parsed| parsed.required_nodes.as_ref());
        hostlist::compress(list.iter().flat_map(|list| &list.names))
    }

    /// `--mail-type` in Slurm's order, with `ALL` spelt out.
    pub fn mail_types(&self) -> String {
        let has = |name: &str| self.request().mail_type().split(',').any(|given| given.eq_ignore_ascii_case(name));
        let in_all = ["INVALID_DEPEND", "BEGIN", "END", "FAIL", "REQUEUE", "STAGE_OUT"];
        let others = ["TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50", "ARRAY_TASKS"];
        let of_all = in_all.into_iter().filter(|name| has(name) || has("ALL"));
        of_all.chain(others.into_iter().filter(|name| has(name))).join(",")
    }

    pub fn priority(&self) -> u32 {
        let outlook = self.outlook();
        let here = outlook.priorities.iter().find(|parts| Some(parts.partition.as_str()) == self.only_partition);
        match self.placement() {
            _ if self.record.hold() != Hold::None || self.state() == JobState::Suspended => 0,
            Some(placement) => placement.priority,
            None => here.map_or(outlook.priority, |parts| parts.priority),
        }
    }

    pub fn time_limit(&self) -> Seconds {
        self.placement().map_or(self.footprint().time_limit, |placement| placement.time_limit)
    }

    /// When the run stopped, or the job ended without one; 0 until then.
    fn stopped(&self) -> Timestamp {
        match self.state() {
            JobState::Pending | JobState::Running | JobState::Suspended => 0,
            _ => self.record.ending.as_ref().map_or(self.record.ended, |ending| {
                let last = ending.at.saturating_add(ending.grace.into());
                // A job may leave before its grace time is over.
                last.min(if self.record.ended == 0 { self.style.now } else { self.record.ended })
            }),
        }
    }

    pub fn time_used(&self) -> Seconds {
        let Some(run) = self.run() else { return 0 };
        let until = match (&run.suspension, self.stopped()) {
            (Some(suspension), _) => suspension.since,
            (None, 0) => self.style.now,
            (None, stopped) => stopped,
        };
        elapsed(run.started, until).saturating_sub(run.time_suspended)
    }

    pub fn time_left(&self) -> Seconds {
        if self.time_limit() == UNLIMITED { UNLIMITED } else { self.time_limit().saturating_sub(self.time_used()) }
    }

    /// Actual or expected; 0 if unknown.
    pub fn start(&self) -> Timestamp {
        match self.run() {
            Some(run) => run.started,
            None if !self.is_pending() => self.stopped(),
            None if self.record.not_before > self.style.now => {
                self.record.not_before.max(self.outlook().expected_start)
            }
            None => self.outlook().expected_start,
        }
    }

    /// Actual or expected; 0 if unknown.
    pub fn end(&self) -> Timestamp {
        match self.stopped() {
            0 if self.start() == 0 || self.time_limit() == UNLIMITED => 0,
            0 => {
                let suspended = self.run().map_or(0, |run| run.time_suspended);
                self.start().saturating_add(i64::from(self.time_limit()) + i64::from(suspended))
            }
            stopped => stopped,
        }
    }

    pub fn eligible(&self) -> Timestamp {
        let waits_for_time = self.record.hold() == Hold::None && self.record.not_before > self.style.now;
        match self.outlook().reason() {
            _ if waits_for_time => self.record.not_before,
            Reason::ArrayTaskLimit => 0,
            _ => self.record.eligible,
        }
    }

    /// When it began, or will begin, to gain priority by age.
    pub fn accrued(&self) -> Timestamp {
        if self.record.eligible == 0 && self.record.runs == 0 { self.eligible() } else { self.record.eligible }
    }

    /// The planner keeps no such time, so this is the last moment at which it is known to have looked.
    pub fn last_considered(&self) -> Timestamp {
        self.run().map_or(self.record.submitted, |run| run.started)
    }

    pub fn suspended_at(&self) -> Timestamp {
        self.run().and_then(|run| run.suspension.as_ref()).map_or(0, |suspension| suspension.since)
    }

    pub fn time_before_suspension(&self) -> Seconds {
        if self.suspended_at() == 0 { 0 } else { self.time_used() }
    }

    pub fn preempted_at(&self) -> Timestamp {
        let ending = self.record.ending.as_deref().filter(|ending| ending.cause() == EndCause::Preempted);
        ending.map_or(0, |ending| ending.at)
    }

    pub fn dependency(&self) -> String {
        let clause = |clause: &pb::Dependency| {
            let state = if clause.failed { "failed" } else { "unfulfilled" };
            let kind = match clause.kind() {
                DependencyKind::Singleton => return format!("singleton({state})"),
                DependencyKind::AfterAny => "afterany",
                DependencyKind::After => "after",
                DependencyKind::AfterOk => "afterok",
                DependencyKind::AfterNotOk => "afternotok",
                DependencyKind::AfterCorresponding => "aftercorr",
            };
            let task = match clause.task {
                Some(task) => format!("_{task}"),
                None if clause.whole_array => "_*".to_owned(),
                None => String::new(),
            };
            let delay = if clause.delay == 0 { String::new() } else { format!("+{}", clause.delay / 60) };
            format!("{kind}:{}{task}{delay}({state})", clause.job)
        };
        or_null(self.clauses().iter().map(clause).join(if self.needs_any_clause() { "?" } else { "," }))
    }

    pub fn over_subscribe(&self) -> &'static str {
        match self.footprint().sharing() {
            pb::Sharing::Default => "OK",
            pb::Sharing::Exclusive => "NO",
            pb::Sharing::ExclusiveUser => "USER",
            pb::Sharing::Oversubscribe => "YES",
        }
    }

    pub fn min_memory(&self) -> pb::MemoryAmount {
        self.footprint().memory.filter(|memory| memory.per() != pb::MemoryScope::Gpu).unwrap_or_default()
    }

    /// `gres:gpu:N` for `--mem-per-gpu`, or nothing.
    pub fn memory_per_tres(&self) -> String {
        let memory = self.footprint().memory.filter(|memory| memory.per() == pb::MemoryScope::Gpu);
        memory.map(|memory| format!("gres:gpu:{}", memory.mebibytes)).unwrap_or_default()
    }

    pub fn cpus_per_tres(&self) -> String {
        self.request().cpus_per_gpu.map(|cpus| format!("gres:gpu:{cpus}")).unwrap_or_default()
    }

    /// Sockets per node, cores per socket and threads per core, each `*` unless it was asked for.
    pub fn layout(&self) -> [String; 3] {
        let request = self.request();
        [request.sockets_per_node, request.cores_per_socket, request.threads_per_core]
            .map(|count| text::or_else(count, "*"))
    }

    pub fn command(&self) -> String {
        let request = self.request();
        let arguments = request.arguments.iter().map(|argument| format!(" {}", String::from_utf8_lossy(argument)));
        if request.command().is_empty() {
            or_null("")
        } else {
            format!("{}{}", request.command(), arguments.format(""))
        }
    }

    /// What it has, or the least that it would get.
    pub fn tres(&self) -> String {
        self.tres_of(self.footprint(), self.run().map_or(self.footprint().billing, |run| run.billing))
    }

    pub fn asked_tres(&self) -> String {
        let asked = self.view.asked.as_ref().unwrap_or(self.footprint());
        self.tres_of(asked, asked.billing)
    }

    fn tres_of(&self, pb::Footprint { cpus, nodes, total_memory, gres, .. }: &pb::Footprint, billing: u64) -> String {
        let billing = text::billing_tres(billing);
        let memory =
            if *total_memory == 0 { String::new() } else { format!(",mem={}", self.style.memory(*total_memory)) };
        let gres = text::gres_tres(gres.iter().map(|gres| (gres.name.as_str(), gres.count)));
        let requested = self.parsed().and_then(|parsed| parsed.licenses.as_ref()).map(|request| &request.licenses);
        let licenses = self.placement().map(|placement| &placement.licenses).or(requested).into_iter().flatten();
        let licenses = licenses.map(|license| format!(",license/{}={}", license.name, license.count)).join("");
        format!("cpu={cpus}{memory},node={nodes}{billing}{gres}{licenses}")
    }
}

/// As `wait` would return it.
pub fn wait_status(exit: pb::Exit) -> i64 {
    (i64::from(exit.code) << 8) | i64::from(exit.signal)
}

/// A GRES request as Slurm shows it, with `gres:` before each item.
pub fn gres_request(request: &str) -> String {
    let items = request.split(',').filter(|item| !item.is_empty());
    items.map(|item| format!("gres:{}", item.trim_start_matches("gres:").trim_start_matches("gres/"))).join(",")
}
