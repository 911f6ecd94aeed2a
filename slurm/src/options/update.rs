//! The `KEY=VALUE` words of `scontrol update`.

use itertools::Itertools;
use muster_proto::UNLIMITED;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::{
    JobRequest, JobUpdate, LicenseCount, MemoryAmount, MemoryScope, NodeAction, NodeChange, PartitionChange, Sharing,
};

use super::scontrol::{Command, Jobs, ids};
use super::values::Arg;
use super::{Context, Error, abbreviates};
use crate::hostlist;
use crate::size::parse_digits;
use crate::time::parse_limit;

type Pair<'a> = (&'a str, &'a str);
type Setter = fn(&mut JobRequest, &Arg) -> Result<(), Error>;

macro_rules! set {
    ($field:ident, $read:ident $(, $with:expr)?) => {
        |request, arg| {
            request.$field = Some(arg.$read($($with)?)?.into());
            Ok(())
        }
    };
}

const SHARING: &[(&str, Sharing)] = &[
    ("yes", Sharing::Oversubscribe),
    ("1", Sharing::Oversubscribe),
    ("no", Sharing::Exclusive),
    ("0", Sharing::Exclusive),
];

/// Each key, its shortest abbreviation, and what it sets.
const JOB_KEYS: &[(&str, usize, Setter)] = &[
    ("Account", 1, set!(account, text)),
    ("AdminComment", 3, set!(admin_comment, text)),
    ("Comment", 3, set!(comment, text)),
    ("Contiguous", 3, set!(contiguous, choice, &[("0", false), ("no", false), ("1", true), ("yes", true)])),
    ("CPUsPerTask", 9, set!(cpus_per_task, positive)),
    ("Deadline", 3, set!(deadline, instant_or_none)),
    ("Dependency", 1, set!(dependency, text)),
    ("EligibleTime", 2, set!(begin, instant_or_none)),
    ("ExcNodeList", 3, set!(excluded_nodes, text)),
    ("Features", 1, set!(constraint, text)),
    ("Gres", 2, set!(gres_per_node, text)),
    ("JobName", 4, set!(name, text)),
    ("Licenses", 1, set!(licenses, text)),
    ("MailType", 5, set!(mail_type, mail_type)),
    ("MailUser", 5, set!(mail_user, text)),
    ("MinCPUsNode", 4, set!(min_cpus_per_node, positive)),
    ("MinMemoryCPU", 10, |request, arg| memory(request, arg, MemoryScope::Cpu)),
    ("MinMemoryNode", 10, |request, arg| memory(request, arg, MemoryScope::Node)),
    ("MinTmpDiskNode", 5, set!(tmp_disk, size)),
    ("Name", 2, set!(name, text)),
    ("Nice", 2, set!(nice, nice)),
    ("NumNodes", 4, nodes),
    ("NumTasks", 4, set!(tasks, positive)),
    ("OverSubscribe", 2, set!(sharing, choice, SHARING)),
    ("Partition", 2, set!(partitions, text)),
    ("Prefer", 3, set!(preferred, text)),
    ("Priority", 2, set!(priority, priority)),
    ("QOS", 2, set!(qos, text)),
    ("ReqNodeList", 8, set!(required_nodes, text)),
    ("ReqNodes", 8, nodes),
    ("Requeue", 4, set!(requeue, choice, &[("0", false), ("1", true)])),
    ("ReservationName", 3, set!(reservation, text)),
    ("Shared", 2, set!(sharing, choice, SHARING)),
    ("StartTime", 3, set!(begin, instant_or_none)),
    ("StdErr", 6, set!(stderr, stream)),
    ("StdIn", 5, set!(stdin, stream)),
    ("StdOut", 6, set!(stdout, stream)),
    ("Switches", 5, switches),
    ("TasksPerNode", 2, set!(tasks_per_node, positive)),
    ("ThreadsPerCore", 7, set!(threads_per_core, positive)),
    ("TimeLimit", 5, set!(time_limit, limit)),
    ("TimeMin", 5, set!(time_min, limit)),
    ("TresPerJob", 10, set!(gres_per_job, text)),
    ("TresPerNode", 11, set!(gres_per_node, text)),
    ("TresPerSocket", 13, set!(gres_per_socket, text)),
    ("TresPerTask", 11, set!(gres_per_task, text)),
    ("WCKey", 2, set!(wckey, text)),
    ("WorkDir", 2, work_dir),
];

const NODE_STATES: [(&str, NodeAction); 10] = [
    ("DRAIN", NodeAction::Drain),
    ("UNDRAIN", NodeAction::Undrain),
    ("DOWN", NodeAction::Down),
    ("RESUME", NodeAction::Resume),
    ("IDLE", NodeAction::Resume),
    ("CANCEL_REBOOT", NodeAction::CancelReboot),
    ("POWER_DOWN", NodeAction::PowerDown),
    ("POWER_DOWN_ASAP", NodeAction::PowerDownAsap),
    ("POWER_DOWN_FORCE", NodeAction::PowerDownForce),
    ("POWER_UP", NodeAction::PowerUp),
];

fn memory(request: &mut JobRequest, arg: &Arg, scope: MemoryScope) -> Result<(), Error> {
    request.memory = Some(MemoryAmount { mebibytes: arg.size()?, per: scope.into() });
    Ok(())
}

pub(super) fn nodes(request: &mut JobRequest, arg: &Arg) -> Result<(), Error> {
    (request.min_nodes, request.max_nodes) = Some(arg.node_range()?).unzip();
    Ok(())
}

pub(super) fn switches(request: &mut JobRequest, arg: &Arg) -> Result<(), Error> {
    let (count, wait) = arg.switches()?;
    (request.switches, request.switches_wait) = (Some(count), wait);
    Ok(())
}

fn work_dir(request: &mut JobRequest, arg: &Arg) -> Result<(), Error> {
    request.work_dir = Some(arg.read(|path| path.starts_with('/').then(|| path.to_owned()))?);
    Ok(())
}

pub(super) fn job_keys() -> String {
    let keys = ["ArrayTaskThrottle"].into_iter().chain(JOB_KEYS.iter().map(|&(key, ..)| key)).sorted();
    keys.chunks(7).into_iter().map(|mut line| format!("  {}\n", line.join(" "))).collect()
}

pub(super) fn parse(words: &[String], context: Context) -> Result<Command, Error> {
    let mut pairs = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        // `update job 5` is `update job=5`.
        let pair = word.split_once('=').or_else(|| Some((word, words.next().filter(|next| !next.contains('='))?)));
        pairs.push(pair.ok_or_else(|| Error::Plain(format!("Invalid input: {word}\nRequest aborted")))?);
    }
    let mut take = |keyword, shortest| {
        let at = pairs.iter().position(|(key, _)| abbreviates(key, keyword, shortest))?;
        Some(pairs.remove(at).1)
    };
    let change = if let Some(list) = take("JobId", 3) {
        return job(Jobs::Ids(ids(list)?), &pairs, context);
    } else if let Some(name) = take("JobName", 4) {
        return job(Jobs::Named(name.into()), &pairs, context);
    } else if let Some(name) = take("PartitionName", 3) {
        let settings = changes(&pairs)?.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Change::Partition(PartitionChange { name: name.into(), settings })
    } else if let Some(list) = take("NodeName", 3) {
        Change::Nodes(node(list, &pairs)?)
    } else if let Some(name) = take("LicenseName", 3) {
        Change::License(license(name, &pairs)?)
    } else {
        let valid =
            "Give JobId, JobName, NodeName, PartitionName, ReservationName or LicenseName; others are not supported";
        return Err(Error::Plain(format!("No valid entity in update command\n{valid}")));
    };
    Ok(Command::Update(Box::new(change)))
}

fn changes<'a>(pairs: &'a [Pair<'a>]) -> Result<&'a [Pair<'a>], Error> {
    if pairs.is_empty() { Err(Error::Plain("No changes specified".into())) } else { Ok(pairs) }
}

fn unsupported((key, value): Pair) -> Error {
    Error::Plain(format!("Update of this parameter is not supported: {key}={value}\nRequest aborted"))
}

fn invalid(key: &str, value: &str) -> Error {
    match key {
        "TimeLimit" | "TimeMin" => Error::Failed(format!("Invalid {key} value")),
        "NumNodes" | "ReqNodes" => {
            Error::Failed(format!("Invalid numeric value \"{value}\" for requested node count."))
        }
        "MailType" => Error::Plain(format!("Invalid MailType: {value}")),
        _ => Error::Failed(format!("Invalid {key} value: {value}")),
    }
}

fn job(jobs: Jobs, pairs: &[Pair], context: Context) -> Result<Command, Error> {
    let (mut update, mut request) = (JobUpdate::default(), JobRequest::default());
    for &(key, value) in changes(pairs)? {
        // Both `TimeLimit+=5` and `TimeLimit=+5` add.
        let (name, signed) = key.split_at(key.trim_end_matches(['+', '-']).len());
        let signed = format!("{signed}{value}");
        if abbreviates(name, "TimeLimit", 5) && signed.starts_with(['+', '-']) {
            let seconds = parse_limit(&signed[1..]).filter(|&seconds| seconds != UNLIMITED);
            let seconds = i64::from(seconds.ok_or_else(|| invalid("TimeLimit", value))?);
            update.time_limit_change = Some(if signed.starts_with('-') { -seconds } else { seconds });
        } else if abbreviates(key, "ArrayTaskThrottle", 10) {
            update.array_throttle = Some(parse_digits(value).ok_or_else(|| invalid("ArrayTaskThrottle", value))?);
        } else {
            let known = JOB_KEYS.iter().find(|(keyword, shortest, _)| abbreviates(key, keyword, *shortest));
            let &(option, _, set) = known.ok_or_else(|| unsupported((key, value)))?;
            let arg = Arg { option, value: Some(value.as_ref()), from_variable: false, context };
            set(&mut request, &arg).map_err(|error| match error {
                Error::Instant(_, error) => Error::Plain(error.to_string()),
                _ => invalid(option, value),
            })?;
        }
    }
    Ok(Command::Jobs(jobs, Box::new(Action::Update(JobUpdate { request: Some(request), ..update }))))
}

pub(super) fn node_list(list: &str) -> Result<Vec<String>, Error> {
    let nodes = hostlist::expand(list).map_err(|error| invalid("NodeName", &format!("{list}\n{error}")))?;
    if nodes.is_empty() { Err(invalid("NodeName", list)) } else { Ok(nodes) }
}

fn node(list: &str, pairs: &[Pair]) -> Result<NodeChange, Error> {
    let mut change = NodeChange { nodes: node_list(list)?, ..Default::default() };
    for &(key, value) in changes(pairs)? {
        if abbreviates(key, "Reason", 1) {
            change.reason = value.trim_matches('"').into();
        } else if abbreviates(key, "State", 1) {
            let valid = || NODE_STATES.iter().map(|(name, _)| name).join(" ");
            let unknown = || {
                Error::Plain(format!("Invalid input: {key}={value}\nRequest aborted\nValid states are: {}", valid()))
            };
            change.set_action(NODE_STATES.iter().find(|(name, _)| abbreviates(value, name, 3)).ok_or_else(unknown)?.1);
        } else {
            return Err(unsupported((key, value)));
        }
    }
    if matches!(change.action(), NodeAction::Drain | NodeAction::Down) && change.reason.trim().is_empty() {
        return Err(Error::Plain("You must specify a reason when DOWNING or DRAINING a node. Request denied".into()));
    }
    Ok(change)
}

fn license(name: &str, pairs: &[Pair]) -> Result<LicenseCount, Error> {
    let mut license = LicenseCount { name: name.into(), count: 0 };
    for &(key, value) in changes(pairs)? {
        if !abbreviates(key, "Total", 1) && !abbreviates(key, "Count", 1) {
            return Err(unsupported((key, value)));
        }
        license.count = parse_digits(value).ok_or_else(|| invalid(key, value))?;
    }
    Ok(license)
}
