//! Jobs and steps as JSON. Features that Muster lacks have the value that Slurm gives when they are not used.

use muster_proto::MILLION;
use muster_proto::pb::{self, JobState, MemoryScope, Sharing};
use serde_json::Value;

use super::{bare, flags, minutes, object};
use crate::file_pattern;
use crate::output::job::{Job, gres_request, state_names, wait_status};
use crate::output::step::Step;
use crate::output::text;

pub fn job(job: &Job) -> Value {
    let (record, request, footprint, owner) = (job.record, job.request(), job.footprint(), job.owner());
    let memory = |scope| footprint.memory.filter(|memory| memory.per() == scope).map(|memory| memory.mebibytes);
    let path = |expand| if job.is_batch() { job.path(expand) } else { String::new() };
    let flags = flags([
        (job.state() == JobState::Running, "JOB_WAS_RUNNING"),
        (request.cpus_per_task.is_some(), "JOB_CPUS_SET"),
        (request.memory.is_some_and(|memory| memory.per() != MemoryScope::Gpu), "JOB_MEM_SET"),
    ]);
    let shared = match footprint.sharing() {
        Sharing::Default => None,
        Sharing::Exclusive => Some("none"),
        Sharing::ExclusiveUser => Some("user"),
        Sharing::Oversubscribe => Some("shared"),
    };
    let with_gres = job.shares().iter().filter(|share| !share.gres.is_empty());
    object! {
        "account": request.account(),
        "accrue_time": job.accrued(),
        "admin_comment": request.admin_comment(),
        "array_job_id": record.array_id,
        "array_max_tasks": job.throttle(),
        "array_task_id": job.tasks.as_deref().filter(|_| !job.folded).and_then(pb::TaskSet::only),
        "array_task_string": job.task_text().filter(|_| job.folded).unwrap_or_default(),
        "association_id": job.association(),
        "batch_features": "",
        "batch_flag": job.is_batch(),
        "batch_host": job.first_node().unwrap_or_default(),
        "billable_tres": job.run().map(|run| run.billing / MILLION),
        "burst_buffer": "",
        "burst_buffer_state": "",
        "cluster": job.style.cluster,
        "cluster_features": "",
        "command": bare(job.command()),
        "comment": request.comment(),
        "container": "",
        "contiguous": request.contiguous(),
        "core_spec": Value::Null,
        "cores_per_socket": request.cores_per_socket,
        "cpu_frequency_governor": Value::Null,
        "cpu_frequency_maximum": Value::Null,
        "cpu_frequency_minimum": Value::Null,
        "cpus": footprint.cpus,
        "cpus_per_task": request.cpus_per_task,
        "cpus_per_tres": job.cpus_per_tres(),
        "current_working_directory": request.work_dir(),
        "deadline": request.deadline(),
        "delay_boot": 0,
        "dependency": bare(job.dependency()),
        "derived_exit_code": wait_status(job.derived_exit),
        "eligible_time": job.eligible(),
        "end_time": job.end(),
        "excluded_nodes": request.excluded_nodes(),
        "exit_code": wait_status(job.exit()),
        "features": request.constraint(),
        "federation_origin": "",
        "federation_siblings_active": "",
        "federation_siblings_viable": "",
        "flags": flags,
        "gres_detail": with_gres.map(|share| text::held_gres(&share.gres)).collect::<Value>(),
        "group_id": owner.gid,
        "group_name": job.group(),
        "het_job_id": job.component().map_or(0, |(leader, ..)| leader),
        "het_job_id_set": job.component().map_or_else(String::new, |(.., ids)| ids),
        "het_job_offset": job.component().map_or(0, |(_, offset, _)| offset),
        "job_id": record.id,
        "job_resources": resources(job),
        "job_state": state_names(record.shown_state()).0,
        "last_sched_evaluation": job.last_considered(),
        "licenses": request.licenses(),
        "max_cpus": 0,
        "max_nodes": request.max_nodes.filter(|_| job.is_pending()).unwrap_or(0),
        "mcs_label": "",
        "memory_per_cpu": memory(MemoryScope::Cpu),
        "memory_per_node": memory(MemoryScope::Node),
        "memory_per_tres": job.memory_per_tres(),
        "minimum_cpus_per_node": footprint.min_cpus_per_node,
        "minimum_tmp_disk_per_node": request.tmp_disk(),
        "name": request.name(),
        "nice": request.nice.filter(|&nice| nice != 0),
        "node_count": footprint.nodes,
        "nodes": job.nodes(),
        "partition": job.partition(),
        "pre_sus_time": job.time_before_suspension(),
        "preempt_time": job.preempted_at(),
        "prefer": request.preferred(),
        "priority": job.priority(),
        "profile": Value::Null,
        "qos": request.qos(),
        "reboot": false,
        "requeue": footprint.requeue,
        "required_nodes": job.required_nodes(),
        "resize_time": 0,
        "restart_cnt": record.restarts,
        "resv_name": request.reservation(),
        "shared": shared,
        "show_flags": ["SHOW_ALL", "SHOW_DETAIL", "SHOW_LOCAL"],
        "sockets_per_board": 0,
        "sockets_per_node": request.sockets_per_node,
        "standard_error": path(file_pattern::stderr_path),
        "standard_input": path(file_pattern::stdin_path),
        "standard_output": path(file_pattern::stdout_path),
        "start_time": job.start(),
        "state_description": "",
        "state_reason": job.reason(),
        "submit_time": record.submitted,
        "suspend_time": job.suspended_at(),
        "system_comment": job.system_comment(),
        "tasks": footprint.tasks,
        "tasks_per_board": 0,
        "tasks_per_core": request.tasks_per_core,
        "tasks_per_node": request.tasks_per_node(),
        "tasks_per_socket": request.tasks_per_socket,
        "thread_spec": Value::Null,
        "threads_per_core": request.threads_per_core,
        "time_limit": minutes(job.time_limit()),
        "time_minimum": minutes(request.time_min()),
        "tres_alloc_str": job.run().map(|_| job.tres()).unwrap_or_default(),
        "tres_bind": "",
        "tres_freq": "",
        "tres_per_job": gres_request(request.gres_per_job()),
        "tres_per_node": gres_request(request.gres_per_node()),
        "tres_per_socket": gres_request(request.gres_per_socket()),
        "tres_per_task": gres_request(request.gres_per_task()),
        "tres_req_str": job.asked_tres(),
        "user_id": owner.uid,
        "user_name": job.user(),
        "wckey": request.wckey(),
    }
}

/// Muster books a number of CPUs rather than certain ones, so `sockets` is empty.
fn resources(job: &Job) -> Value {
    let node = |share: &pb::Share| {
        let (cpus, memory) = if share.done { (0, 0) } else { (share.cpus, share.memory) };
        object! {
            "cpus_used": cpus,
            "memory_allocated": share.memory,
            "memory_used": memory,
            "nodename": share.node,
            "sockets": serde_json::Map::new(),
        }
    };
    if job.shares().is_empty() {
        return serde_json::Map::new().into();
    }
    object! {
        "allocated_cores": job.footprint().cpus,
        "allocated_hosts": job.shares().len(),
        "allocated_nodes": job.shares().iter().map(node).collect::<Value>(),
        "nodes": crate::hostlist::compress(job.shares().iter().map(|share| &share.node)),
    }
}

/// `v0.0.38` has no running steps, so the keys follow a job's.
pub fn step(step: &Step) -> Value {
    let (job, plan) = (&step.job, step.plan);
    object! {
        "cluster": job.style.cluster,
        "cpus": step.cpus(),
        "id": step.id_text(),
        "job_id": job.record.id,
        "name": plan.name,
        "node_count": plan.shares.len(),
        "nodes": step.nodes(),
        "partition": job.partition(),
        "run_time": step.time_used(),
        "start_time": plan.started,
        "state": state_names(job.state()).0,
        "tasks": plan.tasks(),
        "time_limit": minutes(step.time_limit()),
        "tres_alloc_str": step.tres(),
        "tres_per_node": step.gres_per_node(),
        "user_id": job.owner().uid,
        "user_name": job.user(),
    }
}
