//! A node's GRES: what its `Gres=` declares, joined with the devices that gres.conf lists.

mod detection;
mod entry;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use muster_proto::pb;
use prost::Message;

use self::detection::Detection;
use self::entry::Entry;
use super::lines::{Line, excerpt};
use super::nodes::Nodes;
use super::report::Report;
use super::setting::{Section, Setting};
use super::{Error, keys};
use crate::size;

/// Of one node's `Gres=`.
const MOST_ENTRIES: usize = 256;
/// Each gets a number, so their count needs the bound that a list of files has by its length.
const MOST_DETECTED: u64 = 1024;

pub fn types(settings: &Section) -> Result<Vec<String>, Error> {
    let Some(list) = settings.get("GresTypes") else {
        return Ok(Vec::new());
    };
    list.items().unique().map(|name| Ok(list.name(name)?.to_owned())).collect()
}

pub struct Devices<'a> {
    types: HashSet<&'a str>,
    entries: Vec<Entry>,
    /// Positions in `entries`, by node. The lines without `NodeName` are under the empty name.
    by_node: HashMap<String, Vec<usize>>,
    detection: Detection,
}

impl<'a> Devices<'a> {
    pub fn read(lines: Vec<Line>, types: &'a [String], report: &mut Report) -> Result<Self, Error> {
        let types = types.iter().map(String::as_str).collect();
        let mut devices = Self { types, entries: Vec::new(), by_node: HashMap::new(), detection: Detection::default() };
        for line in lines {
            let place = line[0].place.clone();
            let line = report.section(&keys::GRES, line)?;
            let nodes = line.read("NodeName", |list| report.expand(list))?;
            devices.detection.add(&line, nodes.as_deref())?;
            match line.get("Name") {
                Some(name) if devices.types.contains(&*name.value) => {
                    for node in nodes.unwrap_or_else(|| vec![String::new()]) {
                        devices.by_node.entry(node).or_default().push(devices.entries.len());
                    }
                    devices.entries.push(Entry::read(&line, report)?);
                }
                Some(name) => report.warn(name.error("the line has no effect, since GresTypes lacks this name")),
                None if line.get("AutoDetect").is_some() => {}
                None => return Err(place.error("the line has no Name")),
            }
        }
        Ok(devices)
    }

    /// Reads a list of `NAME[:TYPE][:no_consume][:COUNT]`.
    pub fn declared(&self, list: &Setting) -> Result<Vec<pb::GresConfig>, Error> {
        let mut declared: Vec<pb::GresConfig> = Vec::new();
        for item in list.items() {
            let setting = list.part(item);
            let gres =
                parse_gres(item).ok_or_else(|| setting.error("expected NAME[:TYPE][:no_consume]:COUNT[K|M|G|T|P]"))?;
            if !self.types.contains(gres.name.as_str()) {
                return Err(setting.error(format!("GresTypes does not list {}", excerpt(&gres.name))));
            }
            if declared.iter().any(|other| other.name == gres.name && other.model.is_empty() != gres.model.is_empty()) {
                return Err(list.error(format!("{} is there both with and without a type", excerpt(&gres.name))));
            }
            match declared.iter_mut().find(|other| other.name == gres.name && other.model == gres.model) {
                Some(same) => same.count = same.count.saturating_add(gres.count),
                None => declared.push(gres),
            }
            if declared.len() > MOST_ENTRIES {
                return Err(too_many_kinds(list));
            }
        }
        declared.retain(|gres| gres.count > 0);
        Ok(declared)
    }

    /// Gives each GRES that `list` declares for `node` its device files, where gres.conf has any.
    pub fn attach(
        &self,
        node: &str,
        node_cores: u32,
        list: &Setting,
        declared: &[pb::GresConfig],
        report: &mut Report,
    ) -> Result<Vec<pb::GresConfig>, Error> {
        let positions = ["", node].into_iter().filter_map(|name| self.by_node.get(name)).flatten();
        let entries = positions.map(|&position| &self.entries[position]);
        let mut attached = Vec::new();
        for name in declared.iter().map(|gres| &gres.name).unique() {
            let wanted = declared.iter().filter(|gres| gres.name == *name);
            report.spend(list, entries.clone().count())?;
            let entries = entries.clone().filter(|entry| entry.name == *name).collect_vec();
            report.spend(list, entries.iter().map(|entry| entry.files.len()).sum())?;
            if entries.iter().any(|entry| !entry.files.is_empty()) {
                attached.extend(share_out(node, node_cores, list, wanted, &entries, report)?);
                continue;
            }
            if name == "gpu" && self.detection.covers(node) && !entries.iter().any(|entry| entry.count_only) {
                if wanted.clone().any(|gres| gres.count > MOST_DETECTED) {
                    return Err(list.error(format!("AutoDetect finds at most {MOST_DETECTED} GPUs of a type")));
                }
                attached.extend(wanted.map(|gres| pb::GresConfig { detected: true, ..gres.clone() }));
                continue;
            }
            let listed = entries.iter().map(|entry| entry.count).fold(0, u64::saturating_add);
            let total = wanted.clone().map(|gres| gres.count).fold(0, u64::saturating_add);
            if let Some(entry) = entries.first().filter(|_| listed < total) {
                let cause = format!("Count is below {total}, which a node's Gres declares and which is what counts");
                report.warn(entry.place.error(cause));
            }
            attached.extend(wanted.cloned());
        }
        report.spend(list, attached.iter().map(Message::encoded_len).sum())?;
        Ok(attached)
    }

    /// Spreads `no_consume`, which belongs to a name, and warns of lines that no node uses.
    pub fn finish(&self, nodes: &mut Nodes, report: &mut Report) {
        let all = || nodes.declared.iter().flat_map(|node| &node.gres);
        let unconsumed: HashSet<_> = all().filter(|gres| gres.no_consume).map(|gres| gres.name.clone()).collect();
        let names: HashSet<_> = all().map(|gres| &gres.name).collect();
        let mut used = vec![false; self.entries.len()];
        for &position in self.by_node.get("").into_iter().flatten() {
            used[position] = names.contains(&self.entries[position].name);
        }
        for node in &mut nodes.declared {
            for &position in self.by_node.get(&node.name).into_iter().flatten() {
                used[position] |= node.gres.iter().any(|gres| gres.name == self.entries[position].name);
            }
            for gres in &mut node.gres {
                gres.no_consume = unconsumed.contains(&gres.name);
            }
        }
        for (entry, _) in self.entries.iter().zip(used).filter(|(_, used)| !used) {
            report
                .warn(entry.place.error(format!("the line has no effect: none of its nodes has Gres={}", entry.name)));
        }
    }
}

/// Shares the files of `entries` out among the GRES of one name. As in Slurm, a GRES declared
/// without a type takes the types of its devices.
fn share_out<'a>(
    node: &str,
    node_cores: u32,
    list: &Setting,
    wanted: impl Iterator<Item = &'a pb::GresConfig>,
    entries: &[&Entry],
    report: &mut Report,
) -> Result<Vec<pb::GresConfig>, Error> {
    let mut free = entries.iter().flat_map(|entry| entry.files.iter().map(move |file| (*entry, file))).collect_vec();
    if let Some((entry, file)) = free.iter().duplicates_by(|(_, file)| *file).next() {
        return Err(entry.place.error(format!("{file} is listed twice for node {node}")));
    }
    let has_cores = entries.iter().any(|entry| !entry.cores.is_empty());
    for entry in entries.iter().filter(|entry| entry.cores.last().is_some_and(|&last| last >= node_cores)) {
        report.warn(entry.place.error(format!("a node has only {node_cores} cores, so higher numbers have no effect")));
    }
    let mut shared: Vec<pb::GresConfig> = Vec::new();
    for gres in wanted {
        let mut needed = gres.count;
        let taken = free.extract_if(.., |(entry, _)| {
            let fits = gres.model.is_empty() || entry.model.is_empty() || entry.model.eq_ignore_ascii_case(&gres.model);
            let take = fits && needed > 0;
            needed -= u64::from(take);
            take
        });
        for (entry, file) in taken {
            let model = if gres.model.is_empty() { &entry.model } else { &gres.model };
            let position = shared.iter().position(|other| other.model == *model).unwrap_or_else(|| {
                shared.push(pb::GresConfig { model: model.clone(), count: 0, ..gres.clone() });
                shared.len() - 1
            });
            if shared.len() > MOST_ENTRIES {
                return Err(too_many_kinds(list));
            }
            shared[position].count += 1;
            shared[position].device_files.push(file.clone());
            if has_cores {
                let close = entry.close_cores(node_cores);
                report.spend(list, close.cores.len())?;
                shared[position].device_cores.push(close);
            }
        }
        if needed > 0 {
            let kind = format!("{}:{}", gres.name, gres.model);
            let (kind, found) = (kind.trim_end_matches(':'), gres.count - needed);
            return Err(list.error(format!("gres.conf gives node {node} only {found} devices of {kind}")));
        }
    }
    if let Some((entry, _)) = free.first() {
        report.warn(entry.place.error("some of these devices are not used, since a node's Gres declares fewer"));
    }
    Ok(shared)
}

fn too_many_kinds(list: &Setting) -> Error {
    list.error(format!("a node may have at most {MOST_ENTRIES} kinds of GRES"))
}

fn parse_gres(text: &str) -> Option<pb::GresConfig> {
    let mut parts = text.split(':').collect_vec();
    let count = parts[1..].last().and_then(|last| size::parse_count(last));
    if count.is_some() {
        parts.pop();
    }
    let no_consume = parts.extract_if(1.., |part| part.eq_ignore_ascii_case("no_consume")).count() > 0;
    let (name, model) = match parts[..] {
        [name] => (name, ""),
        // Without a count, `gpu:2x` is more likely a bad count than a type.
        [name, model] if count.is_some() || model.starts_with(char::is_alphabetic) => (name, model),
        _ => return None,
    };
    let (name, model) = (name.to_owned(), model.to_owned());
    Some(pb::GresConfig { name, model, count: count.unwrap_or(1), no_consume, ..Default::default() })
}
