//! Power saving: its programs, times and rates, and the nodes that it leaves alone.

use muster_proto::pb::{self, SparedState};
use muster_proto::{Seconds, UNLIMITED};

use super::Error;
use super::execution::program;
use super::lines::excerpt;
use super::nodes::Nodes;
use super::report::Report;
use super::setting::{LONG, SHORT, Section, Setting};
use crate::hostlist;

pub const SPARED_STATES: [(&str, SparedState); 7] = [
    ("CLOUD", SparedState::Cloud),
    ("DOWN", SparedState::Down),
    ("DRAIN", SparedState::Drain),
    ("DYNAMIC_NORM", SparedState::DynamicNorm),
    ("MAINTENANCE", SparedState::Maintenance),
    ("NOT_RESPONDING", SparedState::NotResponding),
    ("RESERVED", SparedState::Reserved),
];

pub fn read(
    settings: &Section,
    nodes: &Nodes,
    partitions: &[pb::PartitionConfig],
    report: &mut Report,
) -> Result<Option<pb::PowerConfig>, Error> {
    let is_spared =
        |(word, state): (&'static str, SparedState)| settings.has("SuspendExcStates", word).then_some(state.into());
    let config = pb::PowerConfig {
        suspend_program: program(settings, "SuspendProgram", report),
        resume_program: program(settings, "ResumeProgram", report),
        resume_fail_program: program(settings, "ResumeFailProgram", report),
        suspend_time: settings.read("SuspendTime", suspend_time)?.unwrap_or(UNLIMITED),
        suspend_timeout: settings.amount("SuspendTimeout", 0..=SHORT)?.unwrap_or(30),
        suspend_rate: settings.number("SuspendRate", 0..=SHORT)?.unwrap_or(60),
        resume_rate: settings.number("ResumeRate", 0..=SHORT)?.unwrap_or(300),
        spared_nodes: settings.read("SuspendExcNodes", |list| spared_nodes(list, nodes, report))?.unwrap_or_default(),
        spared_partitions: settings
            .read("SuspendExcParts", |list| spared_partitions(list, partitions, report))?
            .unwrap_or_default(),
        spared_states: SPARED_STATES.into_iter().filter_map(is_spared).collect(),
        resumes_on_suspend: settings.has("SlurmctldParameters", "idle_on_node_suspend"),
    };
    if !config.suspend_program.is_empty() && !config.resume_program.is_empty() {
        return Ok(Some(config));
    }
    let is_set = |setting: &&Setting| !setting.value.is_empty() && suspend_time(setting) != Ok(UNLIMITED);
    if let Some(setting) =
        ["SuspendProgram", "ResumeProgram", "SuspendTime"].iter().filter_map(|key| settings.get(key)).find(is_set)
    {
        report.warn(setting.error("it has no effect, since power saving needs both SuspendProgram and ResumeProgram"));
    }
    Ok(None)
}

pub fn suspend_time(setting: &Setting) -> Result<Seconds, Error> {
    if setting.is_unlimited() || setting.is("NONE") { Ok(UNLIMITED) } else { setting.number(0..=LONG) }
}

/// A count is for all the names back to the previous count, as in `a[1-4],b1:2,c[1-9]`.
fn spared_nodes(list: &Setting, nodes: &Nodes, report: &mut Report) -> Result<Vec<pb::SparedNodes>, Error> {
    let (mut all, mut open) = (Vec::new(), Vec::new());
    for entry in hostlist::entries(&list.value) {
        let (names, count) = entry.split_once(':').map_or((entry, None), |(names, count)| (names, Some(count)));
        open.extend(nodes.named(&list.part(names), report)?);
        if let Some(count) = count {
            all.push(pb::SparedNodes {
                nodes: std::mem::take(&mut open),
                count: Some(list.part(count).number(0..=LONG)?),
            });
        }
    }
    all.extend((!open.is_empty()).then_some(pb::SparedNodes { nodes: open, count: None }));
    Ok(all)
}

fn spared_partitions(
    list: &Setting,
    partitions: &[pb::PartitionConfig],
    report: &mut Report,
) -> Result<Vec<String>, Error> {
    let known: std::collections::HashSet<_> = partitions.iter().map(|partition| partition.name.as_str()).collect();
    if let Some(unknown) = list.items().find(|name| !known.contains(name)) {
        report.undeclared(list.error(format!("no PartitionName line declares {}", excerpt(unknown))))?;
    }
    Ok(list.items().map(str::to_owned).collect())
}
