//! What a script only reads: Slurm's constants, partitions, reservations, and the job that is being updated.

use std::fmt::Display;

use itertools::Itertools;
use mlua::{Lua, Result, Table};
use muster_proto::pb::{self, JobState, MemoryScope, OverSubscribe, PartitionState};
use muster_slurm::{errors, hostlist, time};

use super::fields::{INFINITE, MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL16, NO_VAL64, memory_per, minutes};

/// The `slurm` table, before the prelude adds the functions that log.
pub fn constants(lua: &Lua) -> Result<Table> {
    let slurm = lua.create_table_from([
        ("SUCCESS", 0),
        ("ERROR", -1),
        ("FAILURE", -1),
        ("NO_VAL8", 0xfe),
        ("NO_VAL16", NO_VAL16),
        ("NO_VAL", NO_VAL),
        ("INFINITE", INFINITE),
        ("NICE_OFFSET", NICE_OFFSET),
        ("JOB_SHARED_NONE", 0),
        ("JOB_SHARED_OK", 1),
        ("JOB_SHARED_USER", 2),
        ("JOB_SHARED_MCS", 3),
        ("MAIL_JOB_BEGIN", 1),
        ("MAIL_JOB_END", 2),
        ("MAIL_JOB_FAIL", 4),
        ("MAIL_JOB_REQUEUE", 8),
    ])?;
    for (name, value) in [("NO_VAL64", NO_VAL64), ("INFINITE64", NO_VAL64), ("MEM_PER_CPU", MEM_PER_CPU)] {
        slurm.set(name, value)?;
    }
    for &(name, code, _) in errors::CODES {
        slurm.set(name, code)?;
    }
    slurm.set("reservations", lua.create_table()?)?;
    let to_minutes = |_: &Lua, text: String| Ok(time::parse_limit(&text).map_or(NO_VAL, minutes));
    slurm.set("time_str2mins", lua.create_function(to_minutes)?)?;
    Ok(slurm)
}

pub fn partition(lua: &Lua, partition: &pb::PartitionConfig, cpus: u64) -> Result<Table> {
    let limit = |count: Option<u32>| count.map_or(INFINITE, i64::from);
    let shares = match partition.over_subscribe() {
        OverSubscribe::Exclusive => 0,
        OverSubscribe::No => 1,
        OverSubscribe::Yes => partition.share_count.into(),
        OverSubscribe::Force => 0x8000 | i64::from(partition.share_count),
    };
    let state = match partition.state() {
        PartitionState::Inactive => 0,
        PartitionState::Down => 1,
        PartitionState::Drain => 2,
        PartitionState::Up => 3,
    };
    let table = lua.create_table_from([
        ("flag_default", partition.is_default.into()),
        ("state_up", state),
        ("default_time", partition.default_time.map_or(NO_VAL, minutes)),
        ("max_time", minutes(partition.max_time)),
        ("min_nodes", partition.min_nodes.into()),
        ("min_nodes_orig", partition.min_nodes.into()),
        ("max_nodes", limit(partition.max_nodes)),
        ("max_nodes_orig", limit(partition.max_nodes)),
        ("max_cpus_per_node", limit(partition.max_cpus_per_node)),
        ("max_share", shares),
        ("max_oversubscribe", shares),
        ("priority_tier", partition.priority_tier.into()),
        ("priority_job_factor", partition.priority_job_factor.into()),
    ])?;
    table.set("name", partition.name.as_str())?;
    table.set("nodes", hostlist::compress(&partition.nodes))?;
    table.set("total_nodes", partition.nodes.len())?;
    table.set("total_cpus", cpus)?;
    table.set("allow_groups", list(&partition.allow_groups))?;
    table.set("allow_accounts", list(&partition.allow_accounts))?;
    table.set("deny_accounts", list(&partition.deny_accounts))?;
    table.set("allow_qos", list(&partition.allow_qos))?;
    table.set("deny_qos", list(&partition.deny_qos))?;
    table.set("qos", list([&partition.qos]))?;
    for (kind, amount) in [("def", partition.default_memory), ("max", partition.max_memory)] {
        table.set(format!("{kind}_mem_per_cpu"), memory_per(amount, MemoryScope::Cpu))?;
        table.set(format!("{kind}_mem_per_node"), memory_per(amount, MemoryScope::Node))?;
    }
    Ok(table)
}

/// Nil if it is empty.
fn list(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    Some(items.into_iter().join(",")).filter(|text| !text.is_empty())
}

pub fn reservations(lua: &Lua, reservations: &[pb::Reservation]) -> Result<Table> {
    let all = lua.create_table()?;
    for pb::Reservation { name, start, end, licenses, users, accounts, partition, .. } in reservations {
        let table =
            lua.create_table_from([("start_time", *start), ("end_time", *end), ("duration", (end - start) / 60)])?;
        table.set("name", name.as_str())?;
        table.set("users", list(users))?;
        table.set("accounts", list(accounts))?;
        table.set("partition", list([partition]))?;
        table.set("licenses", list(licenses.iter().map(|license| format!("{}:{}", license.name, license.count))))?;
        all.set(name.as_str(), table)?;
    }
    Ok(all)
}

pub fn owner(lua: &Lua, user: &pb::User) -> Result<Table> {
    let table = lua.create_table_from([("user_id", user.uid), ("group_id", user.gid)])?;
    table.set("user_name", user.name.as_str())?;
    Ok(table)
}

/// The fields of `job_rec` that are not as the job's request has them.
pub fn job(lua: &Lua, job: &pb::JobView) -> Result<Table> {
    let (record, spec) = (job.record.clone().unwrap_or_default(), job.spec.clone().unwrap_or_default());
    let footprint = job.footprint.clone().unwrap_or_default();
    let run = record.run.as_ref().filter(|_| record.state() != JobState::Pending);
    let table = owner(lua, &spec.owner.unwrap_or_default())?;
    table.set("job_id", record.id)?;
    table.set("array_job_id", record.array_id)?;
    table.set("submit_time", record.submitted)?;
    table.set("start_time", run.map_or(0, |run| run.started))?;
    table.set("restart_cnt", record.restarts)?;
    table.set("time_limit", minutes(footprint.time_limit))?;
    table.set("num_tasks", footprint.tasks)?;
    table.set("min_nodes", footprint.nodes)?;
    table.set("min_cpus", footprint.cpus)?;
    match run.and_then(|run| run.placement.as_ref()) {
        Some(placement) => {
            table.set("partition", placement.partition.as_str())?;
            table.set("nodes", hostlist::compress(placement.shares.iter().map(|share| &share.node)))?;
        }
        None => table.set(
            "partition",
            spec.parsed.and_then(|parsed| parsed.partitions).map(|list| list.names.iter().join(",")),
        )?,
    }
    let state = match record.state() {
        JobState::Pending => 0,
        JobState::Running | JobState::Configuring => 1,
        JobState::Suspended => 2,
        JobState::Completed => 3,
        JobState::Cancelled => 4,
        JobState::Failed => 5,
        JobState::Timeout => 6,
        JobState::NodeFail => 7,
        JobState::Preempted => 8,
        JobState::Deadline => 10,
        JobState::OutOfMemory => 11,
        JobState::Completing => 0x8003,
    };
    table.set("job_state", state)?;
    Ok(table)
}
