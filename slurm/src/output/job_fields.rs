//! The fields of `squeue`.

use muster_proto::pb::JobState;
use muster_proto::{Timestamp, UNLIMITED};

use super::format::{Field, NO_LETTER, Role::Details, Role::Outlook};
use super::job::{Job, gres_request, state_names, wait_status};
use super::text::{elapsed, or, or_else, or_null, short_duration};
use crate::{file_pattern, hostlist};

/// The letters of the fields that a brief listing has all the facts for.
pub const BRIEF: &str = "ABCDEFKLMNPQRSTUVeijlprtu";

fn time(job: &Job, at: Timestamp) -> String {
    job.style.instant(at, "N/A")
}

/// An unknown time is later than any other.
fn time_rank(at: Timestamp) -> i128 {
    if at == 0 { i128::MAX } else { at.into() }
}

fn end_time(job: &Job) -> String {
    if job.end() == 0 && job.time_limit() == UNLIMITED && !job.is_pending() {
        "NONE".to_owned()
    } else {
        time(job, job.end())
    }
}

fn nodes_or_reason(job: &Job) -> String {
    match job.state() {
        JobState::Pending | JobState::Failed | JobState::Timeout | JobState::Deadline | JobState::OutOfMemory => {
            format!("({})", job.reason())
        }
        _ => job.nodes(),
    }
}

fn pending_time(job: &Job) -> String {
    elapsed(job.record.submitted, if job.is_pending() { job.style.now } else { job.start() }).to_string()
}

fn count_rank(count: Option<u32>) -> i128 {
    count.map_or(i128::MAX, i128::from)
}

/// Those without a start come last, by rising id.
fn start_rank(job: &Job) -> i128 {
    if job.start() == 0 { (i128::MAX >> 1) + job.id_rank() } else { job.start().into() }
}

/// One that has started and has no limit ends later than any other.
fn end_rank(job: &Job) -> i128 {
    if job.is_pending() { job.end().into() } else { time_rank(job.end()) }
}

fn most_nodes(job: &Job) -> String {
    job.request().max_nodes.filter(|_| job.is_pending()).unwrap_or(job.footprint().nodes).to_string()
}

#[rustfmt::skip]
pub fn fields<'a>() -> Vec<Field<Job<'a>>> {
    let field = Field::<Job<'a>>::new;
    let named = |name, header, text| field(NO_LETTER, name, header, text);
    vec![
        field('a', "Account", "ACCOUNT", |j| or_null(j.request().account())),
        field('A', "JobID", "JOBID", |j| j.record.id.to_string()).by(|j| j.record.id.into()),
        field('b', "tres-per-node", "TRES_PER_NODE", |j| or(gres_request(j.request().gres_per_node()), "N/A")),
        field('B', "BatchHost", "EXEC_HOST", |j| j.first_node().unwrap_or("n/a").to_owned()).natural(),
        field('c', "MinCpus", "MIN_CPUS", |j| j.footprint().min_cpus_per_node.to_string()).natural(),
        field('C', "NumCPUs", "CPUS", |j| j.footprint().cpus.to_string()).by(|j| j.footprint().cpus.into()),
        field('d', "MinTmpDisk", "MIN_TMP_DISK", |j| j.style.memory(j.request().tmp_disk())).by(|j| j.request().tmp_disk().into()),
        field('D', "NumNodes", "NODES", |j| j.footprint().nodes.to_string()).by(|j| j.footprint().nodes.into()),
        field('e', "EndTime", "END_TIME", end_time).by(end_rank).role(Outlook),
        field('E', "Dependency", "DEPENDENCY", Job::dependency),
        field('f', "Feature", "FEATURES", |j| or_null(j.request().constraint())),
        field('F', "ArrayJobID", "ARRAY_JOB_ID", |j| j.array_id().to_string()).by(|j| j.array_id().into()),
        field('g', "GroupName", "GROUP", Job::group),
        field('G', "GroupID", "GROUP", |j| j.owner().gid.to_string()).natural(),
        field('h', "OverSubscribe", "OVER_SUBSCRIBE", |j| j.over_subscribe().into()),
        field('H', "Sockets", "SOCKETS_PER_NODE", |j| or_else(j.request().sockets_per_node, "*")).by(|j| count_rank(j.request().sockets_per_node)),
        field('i', "JobArrayID", "JOBID", Job::id_text).by(Job::id_rank),
        field('I', "Cores", "CORES_PER_SOCKET", |j| or_else(j.request().cores_per_socket, "*")).by(|j| count_rank(j.request().cores_per_socket)),
        field('j', "Name", "NAME", |j| j.name.into()),
        field('J', "Threads", "THREADS_PER_CORE", |j| or_else(j.request().threads_per_core, "*")).by(|j| count_rank(j.request().threads_per_core)),
        field('k', "Comment", "COMMENT", |j| or_null(j.request().comment())),
        field('K', "ArrayTaskID", "ARRAY_TASK_ID", |j| j.task_text().unwrap_or("N/A".into())).by(|j| j.id_rank() & i128::from(u32::MAX)),
        field('l', "TimeLimit", "TIME_LIMIT", |j| short_duration(j.time_limit())).by(|j| j.time_limit().into()).uncut(),
        field('L', "TimeLeft", "TIME_LEFT", |j| short_duration(j.time_left())).by(|j| j.time_left().into()).uncut(),
        field('m', "MinMemory", "MIN_MEMORY", |j| j.style.memory(j.min_memory().mebibytes)).by(|j| j.min_memory().mebibytes.into()),
        field('M', "TimeUsed", "TIME", |j| short_duration(j.time_used())).by(|j| j.time_used().into()).uncut(),
        field('n', "ReqNodes", "REQ_NODES", Job::required_nodes).natural(),
        field('N', "NodeList", "NODELIST", Job::nodes).natural().uncut_header(),
        field('o', "Command", "COMMAND", Job::command),
        field('O', "Contiguous", "CONTIGUOUS", |j| u8::from(j.request().contiguous()).to_string()),
        field('p', "Priority", "PRIORITY", |j| format!("{:.14}", f64::from(j.priority()) / f64::from(u32::MAX))).by(|j| j.priority().into()).role(Outlook),
        field('P', "Partition", "PARTITION", Job::partition),
        field('q', "QOS", "QOS", |j| or_null(j.request().qos())),
        field('Q', "PriorityLong", "PRIORITY", |j| j.priority().to_string()).by(|j| j.priority().into()).role(Outlook),
        field('r', "Reason", "REASON", |j| j.reason().into()).role(Outlook),
        field('R', "ReasonList", "NODELIST(REASON)", nodes_or_reason).natural().role(Outlook).uncut_header(),
        field('s', "SelectJobInfo", "", |_| String::new()),
        field('S', "StartTime", "START_TIME", |j| time(j, j.start())).by(start_rank).role(Outlook),
        field('t', "StateCompact", "ST", |j| state_names(j.record.shown_state()).1.into()),
        field('T', "State", "STATE", |j| state_names(j.record.shown_state()).0.into()),
        field('u', "UserName", "USER", Job::user),
        field('U', "UserID", "UID", |j| j.owner().uid.to_string()).natural(),
        field('v', "Reservation", "RESERVATION", |j| or_null(j.request().reservation())),
        field('V', "SubmitTime", "SUBMIT_TIME", |j| time(j, j.record.submitted)).by(|j| j.record.submitted.into()),
        field('w', "WCKey", "WCKEY", |j| or_null(j.request().wckey())),
        field('W', "Licenses", "LICENSES", |j| or_null(j.request().licenses())),
        field('x', "ExcNodes", "EXC_NODES", |j| j.request().excluded_nodes().into()).natural(),
        field('X', "CoreSpec", "CORE_SPEC", |_| "N/A".into()),
        field('y', "Nice", "NICE", |j| j.request().nice().to_string()).by(|j| j.request().nice().into()),
        field('Y', "SchedNodes", "SCHEDNODES", |j| or_null(hostlist::compress(&j.outlook().planned_nodes))).role(Outlook).uncut_header(),
        field('z', "SCT", "S:C:T", |j| j.layout().join(":")),
        field('Z', "WorkDir", "WORK_DIR", |j| or_null(j.request().work_dir())),
        named("AccrueTime", "ACCRUE_TIME", |j| time(j, j.accrued())).by(|j| time_rank(j.accrued())),
        named("admin_comment", "ADMIN_COMMENT", |j| or_null(j.request().admin_comment())),
        named("AllocNodes", "ALLOC_NODES", |j| or_null(j.request().submit_host())),
        named("AllocSID", "ALLOC_SID", |j| j.request().submit_session().to_string()).natural(),
        named("AssocID", "ASSOC_ID", |j| j.association().to_string()).natural(),
        named("BatchFlag", "BATCH_FLAG", |j| u8::from(j.is_batch()).to_string()),
        named("Cluster", "CLUSTER", |j| j.style.cluster.clone()),
        named("cpus-per-task", "CPUS_PER_TASK", |j| j.request().cpus_per_task.unwrap_or(1).to_string()).natural(),
        named("cpus-per-tres", "CPUS_PER_TRES", |j| or(j.cpus_per_tres(), "N/A")),
        named("Deadline", "DEADLINE", |j| time(j, j.request().deadline())).by(|j| time_rank(j.request().deadline())),
        named("DerivedEC", "DERIVED_EC", |j| wait_status(j.derived_exit).to_string()).natural().role(Details),
        named("EligibleTime", "ELIGIBLE_TIME", |j| time(j, j.eligible())).by(|j| time_rank(j.eligible())),
        named("exit_code", "EXIT_CODE", |j| wait_status(j.exit()).to_string()).natural(),
        named("Gres", "TRES_PER_NODE", |j| or(gres_request(j.request().gres_per_node()), "N/A")),
        named("LastSchedEval", "LAST_SCHED_EVAL", |j| time(j, j.last_considered())).by(|j| j.last_considered().into()),
        named("MaxCPUs", "MAX_CPUS", |j| j.footprint().cpus.to_string()).natural(),
        named("MaxNodes", "MAX_NODES", most_nodes).natural(),
        named("mem-per-tres", "MEM_PER_TRES", |j| or(j.memory_per_tres(), "N/A")),
        named("MinTime", "TIME_MIN", |j| short_duration(j.request().time_min())).by(|j| j.request().time_min().into()),
        named("NTPerNode", "NTASKS_PER_NODE", |j| j.request().tasks_per_node().to_string()).natural(),
        named("NTPerCore", "NTASKS_PER_CORE", |j| or_else(j.request().tasks_per_core, "N/A")).natural(),
        named("NTPerSocket", "NTASKS_PER_SOCKET", |j| or_else(j.request().tasks_per_socket, "N/A")).natural(),
        named("NumTasks", "TASKS", |j| j.footprint().tasks.to_string()).natural(),
        named("PendingTime", "PENDING_TIME", pending_time).natural(),
        named("PreemptTime", "PREEMPT_TIME", |j| time(j, j.preempted_at())).by(|j| time_rank(j.preempted_at())),
        named("Prefer", "PREFER", |j| or_null(j.request().preferred())),
        named("ReqSwitch", "REQ_SWITCH", |j| j.request().switches().to_string()).natural(),
        named("Requeue", "REQUEUE", |j| u8::from(j.footprint().requeue).to_string()),
        named("RestartCnt", "RESTART_COUNT", |j| j.record.restarts.to_string()).natural(),
        named("STDERR", "STDERR", |j| j.path(file_pattern::stderr_path)),
        named("STDIN", "STDIN", |j| j.path(file_pattern::stdin_path)),
        named("STDOUT", "STDOUT", |j| j.path(file_pattern::stdout_path)),
        named("system_comment", "SYSTEM_COMMENT", |j| or_null(j.system_comment())),
        named("tres", "TRES_ALLOC", Job::tres),
        named("tres-alloc", "TRES_ALLOC", Job::tres),
        named("tres-per-job", "TRES_PER_JOB", |j| or(gres_request(j.request().gres_per_job()), "N/A")),
        named("tres-per-socket", "TRES_PER_SOCKET", |j| or(gres_request(j.request().gres_per_socket()), "N/A")),
        named("tres-per-task", "TRES_PER_TASK", |j| or(gres_request(j.request().gres_per_task()), "N/A")),
        named("Wait4Switch", "WAIT4SWITCH", |j| short_duration(j.request().switches_wait())).by(|j| j.request().switches_wait().into()),
        // Features that Muster lacks, with the value that Slurm shows when they are not used.
        named("BoardsPerNode", "BOARDS_PER_NODE", |_| "0".into()),
        named("BurstBuffer", "BURST_BUFFER", |_| or_null("")),
        named("BurstBufferState", "BURST_BUFFER_STATE", |_| or_null("")),
        named("ClusterFeature", "CLUSTER_FEATURES", |_| or_null("")),
        named("Container", "CONTAINER", |_| or_null("")),
        named("DelayBoot", "DELAY_BOOT", |_| short_duration(0)),
        named("HetJobID", "HET_JOB_ID", |j| j.component().map_or("N/A".into(), |(leader, ..)| leader.to_string())),
        named("HetJobIDSet", "HET_JOB_ID_SET", |j| j.component().map_or("N/A".into(), |(.., ids)| ids)),
        named("HetJobOffset", "HET_JOB_OFFSET", |j| j.component().map_or("N/A".into(), |(_, offset, _)| offset.to_string())),
        named("MCSLabel", "MCSLABEL", |_| or_null("")),
        named("Network", "NETWORK", |_| or_null("")),
        named("NTPerBoard", "NTASKS_PER_BOARD", |_| "0".into()),
        named("Origin", "ORIGIN", |_| "NA".into()),
        named("OriginRaw", "ORIGIN_RAW", |_| "NA".into()),
        named("Profile", "PROFILE", |_| "NotSet".into()),
        named("Reboot", "REBOOT", |_| "0".into()),
        named("ResizeTime", "RESIZE_TIME", |_| "N/A".into()).uncut(),
        named("SiblingsActive", "ACTIVE_SIBLINGS", |_| "NA".into()),
        named("SiblingsActiveRaw", "ACTIVE_SIBLINGS_RAW", |_| "NA".into()),
        named("SiblingsViable", "VIABLE_SIBLINGS", |_| "NA".into()),
        // The header is misspelt in Slurm.
        named("SiblingsViableRaw", "VIALBLE_SIBLINGS_RAW", |_| "NA".into()),
        named("SPerBoard", "SOCKETS_PER_BOARD", |_| "0".into()),
        named("tres-bind", "TRES_BIND", |_| "N/A".into()),
        named("tres-freq", "TRES_FREQ", |_| "N/A".into()),
    ]
}
