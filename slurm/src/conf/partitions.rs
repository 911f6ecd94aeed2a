//! `PartitionName` lines, and `scontrol update` of a partition, which takes the same keys.

use std::collections::HashSet;

use muster_proto::{UNLIMITED, pb};
use prost::Message;

use super::accounting::billing_weights;
use super::cluster::preempt_mode;
use super::execution::over_time;
use super::lines::{Pair, Place, excerpt};
use super::nodes::Nodes;
use super::power::suspend_time;
use super::report::Report;
use super::setting::{LONG, MEBIBYTES, SHORT, Section, Setting};
use super::{Error, Support, keys};

/// In one update. Each costs a walk over all of the cluster's nodes.
const NODE_LISTS: usize = 16;

pub fn read(lines: &[Section], nodes: &Nodes, report: &mut Report) -> Result<Vec<pb::PartitionConfig>, Error> {
    let mut partitions: Vec<pb::PartitionConfig> = Vec::new();
    let mut names = HashSet::new();
    let mut default = None;
    for line in lines {
        let head = line.head("PartitionName");
        if !names.insert(head.name(&head.value)?) {
            return Err(head.error("this partition is declared twice"));
        }
        let mut partition = pb::PartitionConfig {
            name: head.value.to_string(),
            max_time: UNLIMITED,
            priority_tier: 1,
            priority_job_factor: 1,
            share_count: 1,
            ..Default::default()
        };
        apply(line, &mut partition)?;
        report.spend(head, partition.encoded_len())?;
        partition.nodes = line.read("Nodes", |list| nodes.named(list, report))?.unwrap_or_default();
        nodes.open_to_dynamic(line.text("Nodes").unwrap_or_default(), &mut partition);
        if partition.default_time.take_if(|time| *time > partition.max_time).is_some() {
            report.warn(head.error("DefaultTime is above MaxTime, and has no effect"));
        }
        for (allowed, denial) in [(&partition.allow_accounts, "DenyAccounts"), (&partition.allow_qos, "DenyQos")] {
            if let Some(denial) = line.get(denial).filter(|_| !allowed.is_empty()) {
                report.warn(denial.error("it has no effect beside a list of those that are allowed"));
            }
        }
        if partition.is_default
            && let Some(earlier) = default.replace(partitions.len())
        {
            partitions[earlier].is_default = false;
            report.warn(head.error(format!("it replaces {} as the default partition", partitions[earlier].name)));
        }
        partitions.push(partition);
    }
    Ok(partitions)
}

/// The partition as `change` leaves it. A key that would have no effect is refused.
pub fn update_partition(
    site: &pb::SiteConfig,
    change: &pb::PartitionChange,
) -> Result<pb::PartitionConfig, pb::Refusal> {
    let Some(partition) = site.partitions.iter().find(|partition| partition.name == change.name) else {
        return Err(pb::Cause::InvalidPartition.because(format!("there is no partition {}", excerpt(&change.name))));
    };
    let invalid = |error: Error| pb::Cause::InvalidRequest.because(error.cause);
    let mut report = Report::default();
    let mut line = Section::default();
    let mut partition = partition.clone();
    let mut node_lists = 0;
    for setting in &change.settings {
        let Some((key, value)) = setting.split_once('=') else {
            return Err(pb::Cause::InvalidRequest.because(format!("expected KEY=VALUE, found `{}`", excerpt(setting))));
        };
        // Both `Nodes+=n1` and `Nodes=+n1` add.
        let name = key.trim_end_matches(['+', '-']);
        if name.eq_ignore_ascii_case("Nodes") {
            node_lists += 1;
            if node_lists > NODE_LISTS {
                return Err(pb::Cause::InvalidRequest.because(format!("give Nodes at most {NODE_LISTS} times")));
            }
            partition.nodes = changed_nodes(site, &partition.nodes, &format!("{}{value}", &key[name.len()..]))
                .map_err(|error| pb::Cause::InvalidNodeName.because(error.cause))?;
            if name == key && !value.starts_with(['+', '-']) {
                Nodes::default().open_to_dynamic(value, &mut partition);
            }
        } else {
            report.add(&keys::PARTITION, vec![unplaced(key, value)], &mut line).map_err(invalid)?;
        }
    }
    if let Some(lacking) = report.findings.iter().find(|finding| finding.support == Support::NotSupported) {
        return Err(pb::Cause::NotSupported.because(format!("{} is not supported: {}", lacking.key, lacking.note)));
    }
    apply(&line, &mut partition).map_err(invalid)?;
    if partition.default_time.is_some_and(|time| time > partition.max_time) {
        if line.get("DefaultTime").is_some() {
            return Err(pb::Cause::InvalidTimeLimit.because("DefaultTime is above MaxTime"));
        }
        partition.default_time = Some(partition.max_time);
    }
    Ok(partition)
}

fn unplaced(key: &str, value: &str) -> Pair {
    Pair { key: key.to_owned(), value: value.into(), place: Place::default() }
}

/// `list` replaces `members`, or with a sign before it adds to or takes from them.
fn changed_nodes(site: &pb::SiteConfig, members: &[String], list: &str) -> Result<Vec<String>, Error> {
    let (sign, list) = list.split_at(usize::from(list.starts_with(['+', '-'])));
    let mut report = Report::default();
    let line = report.section(&keys::PARTITION, vec![unplaced("Nodes", list)])?;
    let named = line.read("Nodes", |list| Nodes::from(site.nodes.clone()).named(list, &mut report))?;
    let (named, members): (HashSet<_>, HashSet<_>) = (named.iter().flatten().collect(), members.iter().collect());
    let belongs = |name: &&String| match sign {
        "+" => members.contains(name) || named.contains(name),
        "-" => members.contains(name) && !named.contains(name),
        _ => named.contains(name),
    };
    Ok(site.nodes.iter().map(|node| &node.name).filter(belongs).cloned().collect())
}

fn assign<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

/// Changes what `line` sets, but for the nodes.
fn apply(line: &Section, partition: &mut pb::PartitionConfig) -> Result<(), Error> {
    use pb::PartitionState::{Down, Drain, Inactive, Up};
    let states = [("UP", Up), ("DOWN", Down), ("DRAIN", Drain), ("INACTIVE", Inactive)];
    let default_time = |time: &Setting| {
        if time.is("NONE") { Ok(None) } else { time.time_limit().map(|limit| (limit > 0).then_some(limit)) }
    };
    let priority =
        |key| line.latest(&[key, "Priority"]).map(|setting| setting.number(0..=u32::from(u16::MAX))).transpose();
    let groups = |list: &Setting| Ok(list.items().filter(|_| !list.is("ALL")).map(str::to_owned).collect());

    assign(&mut partition.is_default, line.flag("Default")?);
    assign(&mut partition.state, line.read("State", |state| state.choice(&states))?.map(i32::from));
    assign(&mut partition.hidden, line.flag("Hidden")?);
    assign(&mut partition.suspend_time, line.read("SuspendTime", suspend_time)?.map(Some));
    assign(&mut partition.suspend_timeout, line.amount("SuspendTimeout", 0..=SHORT)?.map(Some));
    assign(&mut partition.resume_timeout, line.amount("ResumeTimeout", 0..=SHORT)?.map(Some));
    assign(&mut partition.default_time, line.read("DefaultTime", default_time)?);
    let max_time = |time: &Setting| time.time_limit().map(|limit| if limit == 0 { UNLIMITED } else { limit });
    assign(&mut partition.max_time, line.read("MaxTime", max_time)?);
    assign(&mut partition.min_nodes, line.number("MinNodes", 0..=LONG)?);
    assign(&mut partition.max_nodes, line.read("MaxNodes", ceiling)?);
    assign(&mut partition.max_cpus_per_node, line.read("MaxCPUsPerNode", ceiling)?);
    assign(&mut partition.default_memory, line.memory("DefMem")?);
    assign(&mut partition.max_memory, line.memory("MaxMem")?);
    assign(&mut partition.default_cpus_per_gpu, line.limit("DefCpuPerGPU", SHORT)?);
    assign(&mut partition.default_memory_per_gpu, line.limit("DefMemPerGPU", MEBIBYTES)?);
    assign(&mut partition.priority_tier, priority("PriorityTier")?);
    assign(&mut partition.priority_job_factor, priority("PriorityJobFactor")?);
    assign(&mut partition.preempt_mode, preempt_mode(line)?.map(|mode| Some(mode.into())));
    assign(&mut partition.preempt_mode, line.has("PreemptMode", "CLUSTER").then_some(None));
    assign(&mut partition.grace_time, line.amount("GraceTime", 0..=LONG)?);
    let over_time = |minutes: &Setting| if minutes.is("NONE") { Ok(None) } else { over_time(minutes).map(Some) };
    assign(&mut partition.over_time_limit, line.read("OverTimeLimit", over_time)?);
    assign(&mut partition.exclusive_user, line.flag("ExclusiveUser")?);
    assign(&mut partition.disable_root_jobs, line.flag("DisableRootJobs")?.map(Some));
    assign(&mut partition.root_only, line.flag("RootOnly")?);
    assign(&mut partition.allow_groups, line.read("AllowGroups", groups)?);
    let names = |list: &Setting| Ok(list.items().filter(|_| !list.is("ALL")).map(str::to_lowercase).collect());
    assign(&mut partition.allow_accounts, line.read("AllowAccounts", names)?);
    assign(&mut partition.deny_accounts, line.read("DenyAccounts", names)?);
    assign(&mut partition.allow_qos, line.read("AllowQos", names)?);
    assign(&mut partition.deny_qos, line.read("DenyQos", names)?);
    assign(
        &mut partition.qos,
        line.text("QOS").map(|name| if name == "N/A" { String::new() } else { name.to_lowercase() }),
    );
    assign(&mut partition.billing_weights, line.read("TRESBillingWeights", billing_weights)?);
    assign(&mut partition.least_loaded_nodes, line.flag("LLN")?);
    if let Some(setting) = line.latest(&["OverSubscribe", "Shared"]) {
        let (mode, count) = over_subscription(setting)?;
        partition.set_over_subscribe(mode);
        partition.share_count = count;
    }
    let exclusive = |word| line.has("Exclusive", word);
    if line.get("Exclusive").is_some() {
        partition.exclusive_user = exclusive("USER");
    }
    if exclusive("NODE") || exclusive("TOPO") {
        (partition.over_subscribe, partition.share_count) = (pb::OverSubscribe::Exclusive.into(), 1);
    } else if line.get("Exclusive").is_some() && partition.over_subscribe() == pb::OverSubscribe::Exclusive {
        partition.set_over_subscribe(pb::OverSubscribe::No);
    }
    match line.latest(&["MinNodes", "MaxNodes"]) {
        Some(blamed) if partition.max_nodes.is_some_and(|most| most < partition.min_nodes) => {
            Err(blamed.error("MinNodes is above MaxNodes"))
        }
        _ => Ok(()),
    }
}

/// A limit for which, unlike for memory, 0 means 0.
fn ceiling(setting: &Setting) -> Result<Option<u32>, Error> {
    if setting.is_unlimited() { Ok(None) } else { setting.number(0..=LONG).map(Some) }
}

fn over_subscription(setting: &Setting) -> Result<(pb::OverSubscribe, u32), Error> {
    use pb::OverSubscribe::{Exclusive, Force, No, Yes};
    let (mode, count) = setting.value.split_once(':').unzip();
    let modes = [("NO", No), ("EXCLUSIVE", Exclusive), ("YES", Yes), ("FORCE", Force)];
    match (setting.part(mode.unwrap_or(&setting.value)).choice(&modes)?, count) {
        (mode @ (Yes | Force), count) => Ok((mode, setting.part(count.unwrap_or("4")).number(1..=SHORT)?)),
        (mode, None) => Ok((mode, 1)),
        (_, Some(_)) => Err(setting.error("only YES and FORCE take a count")),
    }
}
