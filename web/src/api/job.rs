//! A job as the API shows it.

use muster_proto::pb;
use muster_slurm::output::job::{self as slurm, state_names};
use muster_slurm::output::text::Style;
use muster_slurm::{file_pattern, hostlist};
use serde::Serialize;
use utoipa::ToSchema;

use super::{if_limited, if_set, instant};

/// A job, a task of an array, or all of an array's tasks that have yet to start
#[derive(Serialize, ToSchema)]
pub(super) struct Job {
    id: u64,
    /// As `squeue` shows it, such as `12_3` or `12_[4-9]`
    label: String,
    array_id: Option<u64>,
    /// How many jobs this stands for
    count: u64,
    name: String,
    comment: Option<String>,
    user: String,
    uid: u32,
    account: Option<String>,
    qos: Option<String>,
    /// Where it runs, or all that it waits in, with commas
    partition: String,
    reservation: Option<String>,
    /// As `squeue` spells it, such as `PENDING`
    pub state: &'static str,
    /// As `squeue` spells it, such as `Resources`
    reason: Option<String>,
    held: bool,
    priority: u32,
    dependency: Option<String>,
    submitted: i64,
    started: Option<i64>,
    ended: Option<i64>,
    /// While it waits, if the planner or `--begin` has set one
    expected_start: Option<i64>,
    /// By its time limit
    expected_end: Option<i64>,
    time_limit: Option<u32>,
    elapsed: u32,
    /// A hostlist
    nodes: Option<String>,
    /// A hostlist: where its start is reserved
    planned_nodes: Option<String>,
    planned_partition: Option<String>,
    /// This and the next four are what it has or, while it waits, the least that it would get
    node_count: u32,
    cpus: u32,
    tasks: u32,
    memory: u64,
    gres: Vec<Amount>,
    licenses: Vec<Amount>,
    restarts: u32,
    exit_code: Option<i32>,
    signal: Option<i32>,
    working_directory: Option<String>,
    output: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Amount {
    name: String,
    /// Of a GRES, such as `a100`
    r#type: Option<String>,
    count: u64,
}

impl From<&pb::LicenseCount> for Amount {
    fn from(license: &pb::LicenseCount) -> Self {
        Self { name: license.name.clone(), r#type: None, count: license.count }
    }
}

impl Job {
    pub fn new(view: &pb::JobView, style: &Style) -> Self {
        let job = slurm::Job::new(view, style);
        let (record, request, footprint, outlook) = (job.record, job.request(), job.footprint(), job.outlook());
        let asked = job.parsed().and_then(|parsed| parsed.licenses.as_ref()).map(|asked| &asked.licenses);
        let licenses = job.placement().map(|placement| &placement.licenses).or(asked).into_iter().flatten();
        let gres =
            |gres: &pb::GresCount| Amount { name: gres.name.clone(), r#type: if_set(&gres.model), count: gres.count };
        let exit = job.run().and_then(|run| run.exit);
        Self {
            id: record.id,
            label: job.id_text(),
            array_id: (record.array_id != 0).then_some(record.array_id),
            count: record.tasks.as_ref().map_or(1, pb::TaskSet::len),
            name: request.name().into(),
            comment: request.comment.clone().filter(|comment| !comment.is_empty()),
            user: job.user(),
            uid: job.owner().uid,
            account: if_set(request.account()),
            qos: if_set(request.qos()),
            partition: job.partition(),
            reservation: if_set(request.reservation()),
            state: state_names(record.shown_state()).0,
            reason: if_set(job.reason()).filter(|reason| reason != "None"),
            held: record.hold() != pb::Hold::None,
            priority: job.priority(),
            dependency: if_set(job.dependency()),
            submitted: record.submitted,
            started: job.run().map(|run| run.started),
            ended: instant(record.ended),
            expected_start: instant(job.start()).filter(|_| job.is_pending()),
            expected_end: instant(job.end()).filter(|_| record.ended == 0),
            time_limit: if_limited(job.time_limit()),
            elapsed: job.time_used(),
            nodes: if_set(hostlist::compress(job.shares().iter().map(|share| &share.node))),
            planned_nodes: if_set(hostlist::compress(&outlook.planned_nodes)),
            planned_partition: if_set(&outlook.planned_partition),
            node_count: footprint.nodes,
            cpus: footprint.cpus,
            tasks: footprint.tasks,
            memory: footprint.total_memory,
            gres: footprint.gres.iter().map(gres).collect(),
            licenses: licenses.map(Amount::from).collect(),
            restarts: record.restarts,
            exit_code: exit.map(|exit| exit.code),
            signal: exit.map(|exit| exit.signal).filter(|&signal| signal != 0),
            working_directory: if_set(request.work_dir()),
            output: job.is_batch().then(|| job.path(file_pattern::stdout_path)),
        }
    }
}
