//! The fields of `job_desc`: a job request under Slurm's names, in Slurm's units, and with Slurm's
//! numbers for "not given".

use itertools::Itertools;
use mlua::{Error, FromLua, IntoLua, Lua, Result, Value};
use muster_proto::limits::REQUEST_BYTES;
use muster_proto::pb::{JobRequest, MemoryAmount, MemoryScope, Sharing};
use muster_proto::{Seconds, UNLIMITED};
use muster_slurm::hostlist;

pub const NO_VAL16: i64 = 0xfffe;
pub const NO_VAL: i64 = 0xffff_fffe;
pub const INFINITE: i64 = 0xffff_ffff;
/// These two are past Lua's integers, and inexact in Slurm too.
pub const NO_VAL64: f64 = u64::MAX as f64;
pub const MEM_PER_CPU: f64 = (1_u64 << 63) as f64;
pub const NICE_OFFSET: i64 = 1 << 31;

/// In the order of their bits.
const MAIL_TYPES: [&str; 11] = [
    "BEGIN",
    "END",
    "FAIL",
    "REQUEUE",
    "TIME_LIMIT",
    "TIME_LIMIT_90",
    "TIME_LIMIT_80",
    "TIME_LIMIT_50",
    "STAGE_OUT",
    "ARRAY_TASKS",
    "INVALID_DEPEND",
];
const MAIL_ALL: i64 = 0b101_0000_1111;

enum Field<'a> {
    Text(&'a mut Option<String>),
    /// Slurm puts `gres:` before each item.
    Gres(&'a mut Option<String>),
    /// With the number that stands for "not given".
    Count(&'a mut Option<u32>, i64),
    Minutes(&'a mut Option<Seconds>),
    Instant(&'a mut Option<i64>),
    Flag(&'a mut Option<bool>),
}

/// The fields that are stored much as Slurm shows them.
fn plain<'a>(request: &'a mut JobRequest, name: &str) -> Option<Field<'a>> {
    use Field::{Count, Flag, Gres, Instant, Minutes, Text};
    Some(match name {
        "name" => Text(&mut request.name),
        "account" => Text(&mut request.account),
        "qos" => Text(&mut request.qos),
        "reservation" | "resv_name" => Text(&mut request.reservation),
        "wckey" => Text(&mut request.wckey),
        "comment" => Text(&mut request.comment),
        "admin_comment" => Text(&mut request.admin_comment),
        "partition" => Text(&mut request.partitions),
        "req_nodes" => Text(&mut request.required_nodes),
        "exc_nodes" => Text(&mut request.excluded_nodes),
        "features" => Text(&mut request.constraint),
        "prefer" => Text(&mut request.preferred),
        "licenses" => Text(&mut request.licenses),
        "dependency" => Text(&mut request.dependency),
        "array_inx" => Text(&mut request.array),
        "work_dir" => Text(&mut request.work_dir),
        "std_in" => Text(&mut request.stdin),
        "std_out" => Text(&mut request.stdout),
        "std_err" => Text(&mut request.stderr),
        "alloc_node" => Text(&mut request.submit_host),
        "mail_user" => Text(&mut request.mail_user),
        "gres" | "tres_per_node" => Gres(&mut request.gres_per_node),
        "tres_per_job" => Gres(&mut request.gres_per_job),
        "tres_per_task" => Gres(&mut request.gres_per_task),
        "tres_per_socket" => Gres(&mut request.gres_per_socket),
        "min_nodes" => Count(&mut request.min_nodes, NO_VAL),
        "max_nodes" => Count(&mut request.max_nodes, NO_VAL),
        "num_tasks" => Count(&mut request.tasks, NO_VAL),
        "req_switch" => Count(&mut request.switches, NO_VAL),
        "wait4switch" => Count(&mut request.switches_wait, NO_VAL),
        "priority" => Count(&mut request.priority, NO_VAL),
        "ntasks_per_node" => Count(&mut request.tasks_per_node, NO_VAL16),
        "ntasks_per_tres" | "ntasks_per_gpu" => Count(&mut request.tasks_per_gpu, NO_VAL16),
        "cpus_per_task" => Count(&mut request.cpus_per_task, NO_VAL16),
        "pn_min_cpus" => Count(&mut request.min_cpus_per_node, NO_VAL16),
        "threads_per_core" => Count(&mut request.threads_per_core, NO_VAL16),
        "sockets_per_node" => Count(&mut request.sockets_per_node, NO_VAL16),
        "cores_per_socket" => Count(&mut request.cores_per_socket, NO_VAL16),
        "ntasks_per_socket" => Count(&mut request.tasks_per_socket, NO_VAL16),
        "ntasks_per_core" => Count(&mut request.tasks_per_core, NO_VAL16),
        "contiguous" => Flag(&mut request.contiguous),
        "time_limit" => Minutes(&mut request.time_limit),
        "time_min" => Minutes(&mut request.time_min),
        "begin_time" => Instant(&mut request.begin),
        "deadline" => Instant(&mut request.deadline),
        "requeue" => Flag(&mut request.requeue),
        _ => return None,
    })
}

pub fn minutes(seconds: Seconds) -> i64 {
    if seconds == UNLIMITED { INFINITE } else { seconds.div_ceil(60).into() }
}

pub fn memory_per(memory: Option<MemoryAmount>, scope: MemoryScope) -> Option<u64> {
    memory.filter(|memory| memory.per() == scope).map(|memory| memory.mebibytes)
}

fn nodes(request: &JobRequest) -> Option<u32> {
    let listed = || hostlist::count_within(request.required_nodes.as_ref()?, REQUEST_BYTES).ok()?.try_into().ok();
    request.min_nodes.or_else(listed)
}

fn tasks(request: &JobRequest) -> Option<u32> {
    request.tasks.or_else(|| request.tasks_per_node?.checked_mul(nodes(request)?))
}

/// Slurm's `min_cpus`, which follows from the rest.
pub fn cpus(request: &JobRequest) -> u32 {
    let tasks = tasks(request).or_else(|| nodes(request)).unwrap_or(1);
    tasks.saturating_mul(request.cpus_per_task.unwrap_or(1))
}

/// Nil for a field that is unset or unknown. Reading changes nothing.
pub fn get(lua: &Lua, request: &mut JobRequest, name: &str) -> Result<Value> {
    let or = |value: Option<u32>, unset| value.map_or(unset, i64::from).into_lua(lua);
    let per_gpu = |count: Option<u64>| count.map(|count| format!("gres:gpu:{count}")).into_lua(lua);
    match name {
        "min_nodes" => or(nodes(request), NO_VAL),
        "num_tasks" => or(tasks(request), NO_VAL),
        "min_cpus" => cpus(request).into_lua(lua),
        "pn_min_cpus" => or(request.min_cpus_per_node.or(request.cpus_per_task), NO_VAL16),
        "priority" if request.hold() => 0.into_lua(lua),
        "nice" => request.nice.map_or(NO_VAL, |nice| NICE_OFFSET + i64::from(nice)).into_lua(lua),
        "shared" | "oversubscribe" => match request.sharing() {
            Sharing::Exclusive => 0,
            Sharing::Oversubscribe => 1,
            Sharing::ExclusiveUser => 2,
            Sharing::Default => NO_VAL16,
        }
        .into_lua(lua),
        "exclusive" => (request.sharing() == Sharing::Exclusive).into_lua(lua),
        "min_mem_per_node" => memory_per(request.memory, MemoryScope::Node).into_lua(lua),
        "min_mem_per_cpu" => memory_per(request.memory, MemoryScope::Cpu).into_lua(lua),
        "pn_min_memory" => match request.memory.map(|memory| (memory.per(), memory.mebibytes)) {
            Some((MemoryScope::Node, amount)) => amount.into_lua(lua),
            Some((MemoryScope::Cpu, amount)) => (MEM_PER_CPU + amount as f64).into_lua(lua),
            _ => NO_VAL64.into_lua(lua),
        },
        "mem_per_tres" => per_gpu(memory_per(request.memory, MemoryScope::Gpu)),
        "cpus_per_tres" => per_gpu(request.cpus_per_gpu.map(u64::from)),
        "pn_min_tmp_disk" => request.tmp_disk.unwrap_or(NO_VAL as u64).into_lua(lua),
        "mail_type" => request.mail_type().split(',').map(mail_bits).fold(0, |all, bits| all | bits).into_lua(lua),
        // What Muster lacks is never given, and scripts compare these with numbers.
        "ntasks_per_board" | "sockets_per_board" | "boards_per_node" | "core_spec" | "reboot" => NO_VAL16.into_lua(lua),
        "max_cpus" | "cpu_freq_min" | "cpu_freq_max" | "cpu_freq_gov" | "delay_boot" | "het_job_offset"
        | "site_factor" | "job_id" => NO_VAL.into_lua(lua),
        "bitflags" | "immediate" | "end_time" | "spank_job_env_size" => 0.into_lua(lua),
        _ => match plain(request, name) {
            Some(Field::Text(text)) => text.as_deref().into_lua(lua),
            Some(Field::Gres(list)) => {
                let prefixed = |list: &str| gres_items(list).map(|item| format!("gres:{item}")).join(",");
                list.as_deref().map(prefixed).into_lua(lua)
            }
            Some(Field::Count(count, unset)) => or(*count, unset),
            Some(Field::Minutes(seconds)) => seconds.map_or(NO_VAL, minutes).into_lua(lua),
            Some(Field::Instant(instant)) => instant.unwrap_or(0).into_lua(lua),
            Some(Field::Flag(flag)) => or(flag.map(u32::from), NO_VAL16),
            None => Ok(Value::Nil),
        },
    }
}

/// Returns whether Muster has the field.
pub fn set(lua: &Lua, request: &mut JobRequest, name: &str, value: Value) -> Result<bool> {
    // Some fields are derived or inexact, so writing back what was read must not disturb them.
    let derived = matches!(name, "pn_min_memory" | "exclusive" | "min_mem_per_cpu" | "min_mem_per_node");
    if derived && get(lua, request, name)?.equals(&value)? {
        return Ok(true);
    }
    let text = || Option::<String>::from_lua(value.clone(), lua);
    let number = |unset| whole(lua, &value, unset);
    let per_gpu = || {
        let count = |text: String| text.rsplit([':', '=']).next().unwrap_or_default().parse::<u32>();
        text()?.map(count).transpose().map_err(|_| Error::runtime("expected gres:gpu:NUMBER"))
    };
    match name {
        "nice" => {
            let nice = number(NO_VAL)?.map(|nice| i32::try_from(i64::from(nice) - NICE_OFFSET));
            request.nice = nice.transpose().map_err(Error::runtime)?;
        }
        "priority" => {
            let priority = number(NO_VAL)?;
            request.hold = (priority == Some(0)).then_some(true);
            request.priority = priority.filter(|&priority| priority > 0);
        }
        "shared" | "oversubscribe" => {
            let sharing = |shared| match shared {
                1 => Sharing::Oversubscribe,
                2 => Sharing::ExclusiveUser,
                _ => Sharing::Exclusive,
            };
            request.sharing = number(NO_VAL16)?.map(|shared| sharing(shared).into());
        }
        "exclusive" => request.sharing = bool::from_lua(value, lua)?.then_some(Sharing::Exclusive.into()),
        "min_mem_per_node" | "min_mem_per_cpu" | "pn_min_memory" => {
            let amount = Option::<f64>::from_lua(value, lua)?.filter(|&amount| amount != NO_VAL64);
            request.memory = amount.map(|amount| memory(amount, name == "min_mem_per_cpu")).transpose()?;
        }
        "mem_per_tres" => {
            let amount = |count: u32| MemoryAmount { mebibytes: count.into(), per: MemoryScope::Gpu.into() };
            request.memory = per_gpu()?.map(amount).or(request.memory.filter(|old| old.per() != MemoryScope::Gpu));
        }
        "cpus_per_tres" => request.cpus_per_gpu = per_gpu()?,
        "pn_min_tmp_disk" => request.tmp_disk = number(NO_VAL)?.map(u64::from),
        "mail_type" => {
            let names = |bits: u32| {
                (0..).zip(MAIL_TYPES).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, name)| name).join(",")
            };
            request.mail_type = number(NO_VAL16)?.filter(|&bits| bits != 0).map(names);
        }
        _ => match plain(request, name) {
            Some(Field::Text(field)) => *field = text()?,
            Some(Field::Gres(field)) => *field = text()?.map(|list| gres_items(&list).join(",").replace('=', ":")),
            Some(Field::Count(field, unset)) => *field = number(unset)?,
            Some(Field::Minutes(field)) => *field = number(NO_VAL)?.map(|minutes| minutes.saturating_mul(60)),
            Some(Field::Instant(field)) => *field = number(0)?.map(i64::from),
            Some(Field::Flag(field)) => *field = number(NO_VAL16)?.map(|flag| flag != 0),
            None => return Ok(false),
        },
    }
    Ok(true)
}

/// A number as Slurm takes it: without its fraction, and `None` for "not given".
pub fn whole(lua: &Lua, value: &Value, unset: i64) -> Result<Option<u32>> {
    match Option::<f64>::from_lua(value.clone(), lua)? {
        Some(number) if number == unset as f64 || number == NO_VAL as f64 => Ok(None),
        Some(number) if (0.0..=INFINITE as f64).contains(&number) => Ok(Some(number as u32)),
        Some(number) => Err(Error::runtime(format!("{number} is not from 0 to {INFINITE}"))),
        None => Ok(None),
    }
}

fn memory(amount: f64, per_cpu: bool) -> Result<MemoryAmount> {
    if !(0.0..NO_VAL64).contains(&amount) {
        return Err(Error::runtime(format!("{amount} is not an amount of memory")));
    }
    // An amount of 0 would mean all of a node's memory.
    if amount == MEM_PER_CPU {
        return Err(Error::runtime("adding slurm.MEM_PER_CPU rounds this amount to 0; set min_mem_per_cpu instead"));
    }
    let per = if per_cpu || amount >= MEM_PER_CPU { MemoryScope::Cpu } else { MemoryScope::Node };
    Ok(MemoryAmount { mebibytes: (amount % MEM_PER_CPU) as u64, per: per.into() })
}

fn gres_items(list: &str) -> impl Iterator<Item = &str> {
    let items = list.split(',').filter(|item| !item.is_empty());
    items.map(|item| item.strip_prefix("gres:").or(item.strip_prefix("gres/")).unwrap_or(item))
}

fn mail_bits(name: &str) -> i64 {
    let bit = MAIL_TYPES.iter().position(|known| known.eq_ignore_ascii_case(name));
    if name.eq_ignore_ascii_case("ALL") { MAIL_ALL } else { bit.map_or(0, |bit| 1 << bit) }
}
