//! `NodeName`, `DownNodes` and `NodeSet` lines.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use muster_proto::pb;
use prost::Message;

use super::gres::Devices;
use super::lines::excerpt;
use super::report::Report;
use super::setting::{MEBIBYTES, SHORT, Section, Setting};
use super::{DEFAULT_NODE_PORT, Error, power};
use crate::hostlist;

#[derive(Default)]
pub struct Nodes {
    pub declared: Vec<pb::NodeConfig>,
    positions: HashMap<String, usize>,
    sets: HashMap<String, Vec<usize>>,
    /// Of the sets that have one.
    set_features: HashMap<String, String>,
}

impl From<Vec<pb::NodeConfig>> for Nodes {
    fn from(declared: Vec<pb::NodeConfig>) -> Self {
        let positions = declared.iter().map(|node| node.name.clone()).zip(0..).collect();
        Self { declared, positions, ..Self::default() }
    }
}

impl Nodes {
    pub fn read(lines: &[Section], settings: &Section, devices: &Devices, report: &mut Report) -> Result<Self, Error> {
        let port = settings.read("SlurmdPort", Setting::port)?.unwrap_or(DEFAULT_NODE_PORT);
        let mut nodes = Self::default();
        for line in lines {
            nodes.declare(line, port, devices, report)?;
        }
        devices.finish(&mut nodes, report);
        Ok(nodes)
    }

    fn declare(
        &mut self,
        line: &Section,
        usual_port: u32,
        devices: &Devices,
        report: &mut Report,
    ) -> Result<(), Error> {
        let head = line.head("NodeName");
        let names = report.expand(head)?;
        if names.is_empty() {
            return Err(head.error("it names no node"));
        }
        let hostnames = one_each(line.get("NodeHostname"), &names, report)?;
        let addresses = one_each(line.get("NodeAddr"), &hostnames, report)?;
        let ports = line.read("Port", |list| ports(list, &names, report))?;
        let ports = ports.unwrap_or_else(|| vec![usual_port; names.len()]);
        let template = hardware(line, report)?;
        let gres = line.read("Gres", |list| Ok((list.clone(), devices.declared(list)?)))?;
        report.spend(head, names.len() * template.encoded_len())?;
        for (name, hostname, address, port) in izip!(names, hostnames, addresses, ports) {
            if head.name(&name)?.eq_ignore_ascii_case("ALL") {
                return Err(head.error("ALL stands for every node, and cannot be the name of one"));
            }
            if self.positions.insert(name.clone(), self.declared.len()).is_some() {
                return Err(head.error(format!("node {name} is declared twice")));
            }
            let gres = match &gres {
                Some((list, declared)) => {
                    devices.attach(&name, template.sockets * template.cores_per_socket, list, declared, report)?
                }
                None => Vec::new(),
            };
            self.declared.push(pb::NodeConfig { name, hostname, address, port, gres, ..template.clone() });
        }
        Ok(())
    }

    pub fn mark_down(&mut self, lines: &[Section], report: &mut Report) -> Result<(), Error> {
        for line in lines {
            let head = line.head("DownNodes");
            let state = line.read("State", initial_state)?;
            let reason = line.text("Reason").unwrap_or("Set in slurm.conf");
            for position in self.select(head, report)? {
                report.spend(head, reason.len())?;
                let node = &mut self.declared[position];
                node.set_initial_state(state.unwrap_or(pb::InitialNodeState::Down));
                node.initial_reason = reason.to_owned();
            }
        }
        Ok(())
    }

    pub fn define_sets(&mut self, lines: &[Section], report: &mut Report) -> Result<(), Error> {
        for line in lines {
            let head = line.head("NodeSet");
            let name = head.name(&head.value)?;
            if self.contains(name) || self.sets.contains_key(name) {
                return Err(head.error("a node or another set has this name"));
            }
            let mut members = line.read("Nodes", |list| self.select(list, report))?.unwrap_or_default();
            if let Some(feature) = line.text("Feature") {
                report.spend(head, self.declared.iter().map(|node| node.features.len().max(1)).sum())?;
                members.extend(self.declared.iter().positions(|node| node.features.iter().any(|f| f == feature)));
                self.set_features.insert(name.to_owned(), feature.to_owned());
            }
            self.sets.insert(name.to_owned(), members);
        }
        Ok(())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// The nodes that a list of nodes and sets, or `ALL`, names: each once, in the order declared.
    pub fn named(&self, list: &Setting, report: &mut Report) -> Result<Vec<String>, Error> {
        let selected = self.select(list, report)?;
        Ok(selected.into_iter().map(|position| self.declared[position].name.clone()).collect())
    }

    /// Notes which of the nodes that are not declared the list would name.
    pub fn open_to_dynamic(&self, list: &str, partition: &mut pb::PartitionConfig) {
        partition.takes_all_nodes = hostlist::entries(list).any(|entry| entry.eq_ignore_ascii_case("ALL"));
        partition.node_features =
            hostlist::entries(list).unique().filter_map(|set| self.set_features.get(set)).cloned().collect();
    }

    fn select(&self, list: &Setting, report: &mut Report) -> Result<Vec<usize>, Error> {
        let mut selected = Vec::new();
        for name in report.expand(list)? {
            let start = selected.len();
            if let Some(&position) = self.positions.get(&name) {
                selected.push(position);
                continue;
            } else if let Some(members) = self.sets.get(&name) {
                selected.extend(members);
            } else if name.eq_ignore_ascii_case("ALL") {
                selected.extend(0..self.declared.len());
            } else {
                report.undeclared(list.error(format!("no NodeName or NodeSet line declares {}", excerpt(&name))))?;
                break;
            }
            report.spend(list, selected[start..].iter().map(|&i| self.declared[i].name.len() + 2).sum())?;
        }
        selected.sort_unstable();
        selected.dedup();
        Ok(selected)
    }
}

/// The names in `list`, one for each of `fallback`. A single name serves them all.
fn one_each(list: Option<&Setting>, fallback: &[String], report: &mut Report) -> Result<Vec<String>, Error> {
    let Some(list) = list else {
        return Ok(fallback.to_vec());
    };
    let names = report.expand(list)?;
    match &names[..] {
        _ if names.len() == fallback.len() => Ok(names),
        [only] => {
            report.spend(list, only.len() * fallback.len())?;
            Ok(vec![only.clone(); fallback.len()])
        }
        _ if names.len() > fallback.len() => {
            report.warn(list.error(format!("it has {} names for {} nodes", names.len(), fallback.len())));
            Ok(names[..fallback.len()].to_vec())
        }
        _ => Err(list.error(format!("it has {} names for {} nodes", names.len(), fallback.len()))),
    }
}

/// One port, or one for each node, as in `7001-7004` or `[7001,7003]`.
fn ports(list: &Setting, nodes: &[String], report: &mut Report) -> Result<Vec<u32>, Error> {
    let is_bare_range = list.value.contains('-') && !list.value.contains('[');
    let list = if is_bare_range { list.part(&format!("[{}]", list.value)) } else { list.clone() };
    one_each(Some(&list), nodes, report)?.iter().map(|port| list.part(port).port()).collect()
}

/// What all the nodes of a line have in common, but for their GRES.
fn hardware(line: &Section, report: &mut Report) -> Result<pb::NodeConfig, Error> {
    let memory = line.number("RealMemory", 1..=MEBIBYTES)?.unwrap_or(1);
    let features = line.latest(&["Features", "Feature"]).into_iter().flat_map(Setting::items);
    let state = line.read("State", initial_state)?;
    Ok(pb::NodeConfig {
        memory,
        reserved_memory: line.number("MemSpecLimit", 0..=memory - 1)?.unwrap_or(0),
        tmp_disk: line.number("TmpDisk", 0..=MEBIBYTES)?.unwrap_or(0),
        weight: line.amount("Weight", 0..=u32::MAX)?.unwrap_or(1),
        features: features.unique().map(str::to_owned).collect(),
        initial_state: state.unwrap_or_default().into(),
        initial_reason: line.text("Reason").unwrap_or_default().to_owned(),
        suspend_time: line.read("SuspendTime", power::suspend_time)?,
        ..processors(line, report)?
    })
}

/// Fills in what a line leaves out, and settles a contradiction, as Slurm does.
fn processors(line: &Section, report: &mut Report) -> Result<pb::NodeConfig, Error> {
    let count = |setting: Option<&Setting>| setting.map(|setting| setting.number(1..=SHORT)).transpose();
    let boards = count(line.get("Boards"))?.unwrap_or(1);
    let cores = count(line.get("CoresPerSocket"))?.unwrap_or(1);
    let threads = count(line.get("ThreadsPerCore"))?.unwrap_or(1);
    let cpus_setting = line.latest(&["CPUs", "Procs"]);
    let cpus = count(cpus_setting)?;
    let sockets = match line.latest(&["SocketsPerBoard", "Sockets"]) {
        Some(total) if total.key == "Sockets" => total.number(1..=SHORT)?,
        Some(per_board) => per_board.number(1..=SHORT)? * boards,
        None => (cpus.unwrap_or(0) / (cores * threads)).max(boards),
    };
    let Some(all_threads) = sockets.checked_mul(cores * threads).filter(|&all| all <= SHORT) else {
        return Err(line.head("NodeName").error(format!("a node may have at most {SHORT} CPUs")));
    };
    let consistent = cpus.filter(|&cpus| cpus == all_threads || cpus == sockets * cores);
    if let (Some(setting), None) = (cpus_setting, consistent) {
        report.warn(setting.error(format!(
            "this does not fit {sockets} sockets x {cores} cores x {threads} threads, so it becomes {all_threads}"
        )));
    }
    Ok(pb::NodeConfig {
        cpus: consistent.unwrap_or(all_threads),
        sockets,
        cores_per_socket: cores,
        threads_per_core: threads,
        ..Default::default()
    })
}

fn initial_state(setting: &Setting) -> Result<pb::InitialNodeState, Error> {
    use pb::InitialNodeState::{Cloud, Down, Drain, Future, Unknown};
    setting.choice(&[
        ("UNKNOWN", Unknown),
        ("IDLE", Unknown),
        ("CLOUD", Cloud),
        ("DOWN", Down),
        ("DRAIN", Drain),
        ("DRAINED", Drain),
        ("FAIL", Drain),
        ("FAILING", Drain),
        ("FUTURE", Future),
    ])
}
