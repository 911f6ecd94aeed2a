//! The records of `scontrol show`. Features that Muster lacks print the value that Slurm shows when
//! they are not used.

use itertools::Itertools;
use muster_proto::UNLIMITED;
use muster_proto::pb::{self, MemoryScope};

use super::job::{Job, gres_request, state_names};
use super::node::{self, Node, or_unlimited};
use super::partition::Partition;
use super::text::{self, Style, clean, long_duration, memory, or, or_else, or_null};
use crate::conf::DEFAULT_NODE_PORT;
use crate::{file_pattern, hostlist};

/// The lines of one record, without their indentation.
#[derive(Default)]
pub struct Record {
    lines: Vec<String>,
}

/// Adds a formatted line to a record.
macro_rules! line {
    ($record:ident, $($format:tt)*) => { $record.lines.push(format!($($format)*)) };
}

impl From<Vec<String>> for Record {
    fn from(lines: Vec<String>) -> Self {
        Self { lines }
    }
}

impl Record {
    /// With the blank line after it, or as the one line of `-o`.
    pub fn text(&self, one_line: bool) -> String {
        let mut lines = self.lines.iter().map(|line| clean(line));
        if one_line { lines.join(" ") + "\n" } else { lines.join("\n   ") + "\n\n" }
    }

    pub(super) fn add_if_set(&mut self, key: &str, value: &str, after: &str) {
        if !value.is_empty() {
            line!(self, "{key}={value}{after}");
        }
    }
}

fn yes_no(flag: bool) -> &'static str {
    if flag { "YES" } else { "NO" }
}

#[rustfmt::skip]
pub fn job(job: &Job, details: bool) -> Record {
    let (record, request, footprint, owner) = (job.record, job.request(), job.footprint(), job.owner());
    let time = |at| job.style.instant(at, "Unknown");
    let mut out = Record::default();
    let array = job.task_text().map(|tasks| {
        let throttle = if job.throttle() > 0 { format!(" ArrayTaskThrottle={}", job.throttle()) } else { String::new() };
        format!(" ArrayJobId={} ArrayTaskId={tasks}{throttle}", job.array_id())
    });
    let component = job.component().map(|(leader, offset, _)| format!(" HetJobId={leader} HetJobOffset={offset}"));
    line!(out, "JobId={}{} JobName={}", record.id, array.or(component).unwrap_or_default(), request.name());
    if let Some((.., ids)) = job.component() {
        line!(out, "HetJobIdSet={ids}");
    }
    line!(out, "UserId={}({}) GroupId={}({}) MCS_label=N/A", job.user(), owner.uid, job.group(), owner.gid);
    line!(out, "Priority={} Nice={} Account={} QOS={}", job.priority(), request.nice(), or_null(request.account()), or_null(request.qos()));
    line!(out, "JobState={} Reason={} Dependency={}", state_names(job.record.shown_state()).0, job.reason().replace(' ', "_"), job.dependency());
    line!(out, "Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={}:{}", u8::from(footprint.requeue), record.restarts, u8::from(job.is_batch()), job.exit().code, job.exit().signal);
    if details {
        line!(out, "DerivedExitCode={}:{}", job.derived_exit.code, job.derived_exit.signal);
    }
    let time_min = request.time_min.map_or("N/A".to_owned(), long_duration);
    line!(out, "RunTime={} TimeLimit={} TimeMin={time_min}", long_duration(job.time_used()), long_duration(job.time_limit()));
    line!(out, "SubmitTime={} EligibleTime={}", time(record.submitted), time(job.eligible()));
    line!(out, "AccrueTime={}", time(job.accrued()));
    line!(out, "StartTime={} EndTime={} Deadline={}", time(job.start()), time(job.end()), job.style.instant(request.deadline(), "N/A"));
    out.add_if_set("PreemptTime", &job.style.instant(job.preempted_at(), ""), "");
    line!(out, "SuspendTime={} SecsPreSuspend={} LastSchedEval={} Scheduler={}",
        job.style.instant(job.suspended_at(), "None"), job.time_before_suspension(), time(job.last_considered()),
        if job.placement().is_some_and(|placement| placement.backfilled) { "Backfill" } else { "Main" });
    line!(out, "Partition={} AllocNode:Sid={}:{}", job.partition(), or_null(request.submit_host()), request.submit_session());
    line!(out, "ReqNodeList={} ExcNodeList={}", or_null(job.required_nodes()), or_null(request.excluded_nodes()));
    match hostlist::compress(&job.outlook().planned_nodes) {
        planned if job.is_pending() && !planned.is_empty() => line!(out, "NodeList= SchedNodeList={planned}"),
        _ => line!(out, "NodeList={}", job.nodes()),
    }
    out.add_if_set("BatchHost", job.first_node().unwrap_or_default(), "");
    let most = request.max_nodes.filter(|_| job.is_pending()).map(|most| format!("-{most}")).unwrap_or_default();
    let [sockets, cores, threads] = job.layout();
    line!(out, "NumNodes={}{most} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:{cores}:{threads}",
        footprint.nodes, footprint.cpus, footprint.tasks, request.cpus_per_task.unwrap_or(1));
    line!(out, "TRES={}", job.tres());
    line!(out, "Socks/Node={sockets} NtasksPerN:B:S:C={}:0:{}:{} CoreSpec=*",
        request.tasks_per_node(), or_else(request.tasks_per_socket, "*"), or_else(request.tasks_per_core, "*"));
    if details && !job.shares().is_empty() {
        add_shares(&mut out, job.shares());
    }
    let scope = if job.min_memory().per() == MemoryScope::Cpu { "CPU" } else { "Node" };
    line!(out, "MinCPUsNode={} MinMemory{scope}={} MinTmpDiskNode={}", footprint.min_cpus_per_node, memory(job.min_memory().mebibytes), memory(request.tmp_disk()));
    line!(out, "Features={} DelayBoot=00:00:00", or_null(request.constraint()));
    out.add_if_set("Prefer", request.preferred(), "");
    out.add_if_set("Reservation", request.reservation(), "");
    line!(out, "OverSubscribe={} Contiguous={} Licenses={} Network=(null)", job.over_subscribe(), u8::from(request.contiguous()), or_null(request.licenses()));
    line!(out, "Command={}", job.command());
    line!(out, "WorkDir={}", or_null(request.work_dir()));
    out.add_if_set("AdminComment", request.admin_comment(), " ");
    out.add_if_set("SystemComment", &job.system_comment(), " ");
    out.add_if_set("Comment", request.comment(), " ");
    if job.is_batch() {
        line!(out, "StdErr={}", job.path(file_pattern::stderr_path));
        line!(out, "StdIn={}", job.path(file_pattern::stdin_path));
        line!(out, "StdOut={}", job.path(file_pattern::stdout_path));
    }
    if let Some(switches) = request.switches {
        line!(out, "Switches={switches}@{}", long_duration(request.switches_wait()));
    }
    line!(out, "Power=");
    out.add_if_set("CpusPerTres", &job.cpus_per_tres(), "");
    out.add_if_set("MemPerTres", &job.memory_per_tres(), "");
    out.add_if_set("TresPerJob", &gres_request(request.gres_per_job()), "");
    out.add_if_set("TresPerNode", &gres_request(request.gres_per_node()), "");
    out.add_if_set("TresPerSocket", &gres_request(request.gres_per_socket()), "");
    out.add_if_set("TresPerTask", &gres_request(request.gres_per_task()), "");
    if !job.mail_types().is_empty() {
        line!(out, "MailUser={} MailType={}", or(request.mail_user(), &job.user()), job.mail_types());
    }
    out.lines.push(String::new());
    out
}

/// Muster books a number of CPUs rather than certain ones, so there are no `CPU_IDs`.
fn add_shares(out: &mut Record, shares: &[pb::Share]) {
    let held = shares.iter().flat_map(|share| &share.gres).map(|gres| ((&gres.name, &gres.model), gres.count));
    let totals = held.into_grouping_map().sum().into_iter().sorted();
    line!(out, "JOB_GRES={}", or_null(totals.map(|((name, model), count)| text::gres(name, model, count)).join(",")));
    for ((cpus, memory, gres), alike) in &shares.iter().chunk_by(|share| (share.cpus, share.memory, &share.gres)) {
        let nodes = hostlist::compress(alike.map(|share| &share.node));
        line!(out, "  Nodes={nodes} CPUs={cpus} Mem={memory} GRES={}", text::held_gres(gres));
    }
}

/// `details` brings the cluster's types of GRES.
#[rustfmt::skip]
pub fn node(node: Node, details: Option<&[String]>, style: &Style) -> Record {
    let (Node { view, config, record }, report) = (node, node.record.report.as_ref());
    let measured = |text: fn(&pb::NodeLoad) -> String| view.load.as_ref().map_or("N/A".to_owned(), text);
    let reported = |key, value: Option<&String>| value.map(|value| format!(" {key}={value}")).unwrap_or_default();
    let mut out = Record::default();
    line!(out, "NodeName={}{} CoresPerSocket={} ", config.name, reported("Arch", report.map(|r| &r.architecture)), config.cores_per_socket);
    line!(out, "CPUAlloc={} CPUEfctv={1} CPUTot={1} CPULoad={2}", view.allocated_cpus, config.cpus, measured(|load| node::load(load.cpu_load.into())));
    line!(out, "AvailableFeatures={}", node.features());
    line!(out, "ActiveFeatures={}", node.features());
    line!(out, "Gres={}", node.gres());
    if let Some(types) = details.filter(|types| !types.is_empty() || !config.gres.is_empty()) {
        line!(out, "GresDrain=N/A");
        line!(out, "GresUsed={}", node.gres_used(types));
    }
    let port = node.port();
    let port = if [0, DEFAULT_NODE_PORT].contains(&port) { String::new() } else { format!(" Port={port}") };
    line!(out, "NodeAddr={} NodeHostName={}{port}{}", config.address, config.hostname, reported("Version", report.map(|r| &r.version)));
    out.add_if_set("OS", report.map_or("", |report| &report.os), " ");
    line!(out, "RealMemory={} AllocMem={} FreeMem={} Sockets={} Boards=1", config.memory, view.allocated_memory, measured(|load| load.free_memory.to_string()), config.sockets);
    if config.reserved_memory > 0 {
        line!(out, "MemSpecLimit={}", config.reserved_memory);
    }
    line!(out, "State={} ThreadsPerCore={} TmpDisk={} Weight={} Owner=N/A MCS_label=N/A", node.full_state().to_uppercase(), config.threads_per_core, config.tmp_disk, config.weight);
    out.add_if_set("NextState", node.next_state().unwrap_or_default(), "");
    out.add_if_set("Partitions", &view.partitions.join(","), " ");
    let (booted, started) = report.map_or((0, 0), |report| (report.booted, report.agent_started));
    line!(out, "BootTime={} SlurmdStartTime={}", style.instant(booted, "None"), style.instant(started, "None"));
    line!(out, "LastBusyTime={}", style.instant(node.last_busy(), "Unknown"));
    line!(out, "CfgTRES={}", node.tres());
    line!(out, "AllocTRES={}", node.tres_used());
    line!(out, "CapWatts=n/a");
    line!(out, "CurrentWatts=0 AveWatts=0");
    line!(out, "ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s");
    let by = node.reason_user().map_or("root", |user| &user.name);
    out.add_if_set("Reason", &record.reason, &format!(" [{by}@{}]", style.instant(record.reason_time, "Unknown")));
    out
}

fn memory_limit(prefix: &str, amount: Option<pb::MemoryAmount>) -> String {
    let amount = amount.filter(|amount| amount.mebibytes > 0);
    let scope = if amount.is_some_and(|amount| amount.per() == MemoryScope::Cpu) { "CPU" } else { "Node" };
    format!("{prefix}MemPer{scope}={}", or_unlimited(amount.map(|amount| amount.mebibytes)))
}

/// A list of those denied counts only where there is none of those allowed.
fn access_list(what: &str, allowed: &[String], denied: &[String]) -> String {
    if allowed.is_empty() && !denied.is_empty() {
        format!("Deny{what}={}", denied.join(","))
    } else {
        format!("Allow{what}={}", or(allowed.join(","), "ALL"))
    }
}

#[rustfmt::skip]
pub fn partition(whole: &Partition) -> Record {
    let (partition, site) = (whole.config, whole.site);
    let mut out = Record::default();
    line!(out, "PartitionName={}", partition.name);
    line!(out, "AllowGroups={} {} {}", or(partition.allow_groups.join(","), "ALL"),
        access_list("Accounts", &partition.allow_accounts, &partition.deny_accounts), access_list("Qos", &partition.allow_qos, &partition.deny_qos));
    line!(out, "AllocNodes=ALL Default={} QoS={}", yes_no(partition.is_default), or(&partition.qos, "N/A"));
    line!(out, "DefaultTime={} DisableRootJobs={} ExclusiveUser={} GraceTime={} Hidden={}",
        partition.default_time.map_or("NONE".to_owned(), long_duration), yes_no(whole.refuses_root()), yes_no(partition.exclusive_user), partition.grace_time, yes_no(partition.hidden));
    line!(out, "MaxNodes={} MaxTime={} MinNodes={} LLN={} MaxCPUsPerNode={}",
        or_unlimited(partition.max_nodes), long_duration(partition.max_time), partition.min_nodes, yes_no(partition.least_loaded_nodes), or_unlimited(partition.max_cpus_per_node));
    line!(out, "Nodes={}", or_null(hostlist::compress(&partition.nodes)));
    line!(out, "PriorityJobFactor={} PriorityTier={} RootOnly={} ReqResv=NO OverSubscribe={}",
        partition.priority_job_factor, partition.priority_tier, yes_no(partition.root_only), node::over_subscribe(partition));
    let over_time = partition.over_time_limit.map(|limit| or_unlimited((limit != UNLIMITED).then_some(limit / 60)));
    line!(out, "OverTimeLimit={} PreemptMode={}", over_time.as_deref().unwrap_or("NONE"), node::preempt_mode(partition, site));
    line!(out, "State={} TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE", whole.state(), whole.cpus(), partition.nodes.len());
    let defaults = [
        partition.default_cpus_per_gpu.map(|cpus| format!("DefCpuPerGPU={cpus}")),
        partition.default_memory_per_gpu.map(|memory| format!("DefMemPerGPU={memory}")),
    ];
    line!(out, "JobDefaults={}", or_null(defaults.iter().flatten().join(",")));
    line!(out, "{} {}", memory_limit("Def", partition.default_memory), memory_limit("Max", partition.max_memory));
    line!(out, "TRES={}", whole.tres());
    out.add_if_set("TRESBillingWeights", &crate::tres::show_weights(&partition.billing_weights), "");
    out
}

pub fn license(license: &pb::LicenseView, one_line: bool) -> String {
    let pb::LicenseView { name, total, used, reserved, .. } = license;
    let (gap, free) = (if one_line { " " } else { "\n    " }, total.saturating_sub(*used));
    format!("LicenseName={}{gap}Total={total} Used={used} Free={free} Reserved={reserved} Remote=no\n", clean(name))
}
