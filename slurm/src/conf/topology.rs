//! The tree of switches in topology.conf.

use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::pb;

use super::lines::{Line, Place};
use super::nodes::Nodes;
use super::report::Report;
use super::setting::{Section, Setting};
use super::{Error, keys};
use crate::hostlist;

pub fn read(
    lines: Vec<Line>,
    settings: &Section,
    nodes: &Nodes,
    report: &mut Report,
) -> Result<Vec<pb::SwitchConfig>, Error> {
    let is_switch =
        |line: &Line| !["BlockName", "BlockSizes", "RingName"].iter().any(|key| line[0].key.eq_ignore_ascii_case(key));
    let (lines, blocks): (Vec<_>, Vec<_>) = lines.into_iter().partition(is_switch);
    for line in blocks {
        report.section(&keys::BLOCK, line)?;
    }
    match (settings.word("TopologyPlugin", "tree"), lines.first()) {
        (Some(_), Some(_)) => {}
        (Some(word), None) => {
            report.warn(word.place.error("topology/tree has no effect without switches in topology.conf"));
        }
        (None, Some(line)) => {
            report
                .warn(Place::whole(&line[0].place.file).error("it has no effect without TopologyPlugin=topology/tree"));
            return Ok(Vec::new());
        }
        (None, None) => {}
    }
    let (mut switches, mut heads) = (Vec::new(), Vec::new());
    for line in lines {
        let place = line[0].place.clone();
        let line = report.section(&keys::SWITCH, line)?;
        let head = line.get("SwitchName").ok_or_else(|| place.error("the line has no SwitchName"))?;
        let mut switch = pb::SwitchConfig { name: head.name(&head.value)?.to_owned(), ..Default::default() };
        match (line.get("Nodes"), line.get("Switches")) {
            (Some(list), None) => {
                let (known, unknown): (_, Vec<_>) =
                    report.expand(list)?.into_iter().unique().partition(|name| nodes.contains(name));
                if !unknown.is_empty() {
                    report.warn(list.part(&hostlist::compress(unknown)).error("not declared, and left out"));
                }
                switch.nodes = known;
            }
            (None, Some(list)) => switch.switches = report.expand(list)?.into_iter().unique().collect(),
            _ => return Err(head.error("a switch has either Nodes or Switches")),
        }
        switches.push(switch);
        heads.push(head.clone());
    }
    check_links(&switches, &heads)?;
    Ok(switches)
}

/// Each switch is declared once, and none is below itself.
fn check_links(switches: &[pb::SwitchConfig], heads: &[Setting]) -> Result<(), Error> {
    let mut positions = HashMap::new();
    for (position, switch) in switches.iter().enumerate() {
        if positions.insert(&switch.name, position).is_some() {
            return Err(heads[position].error("this switch is declared twice"));
        }
    }
    let mut parents = vec![Vec::new(); switches.len()];
    for (position, switch) in switches.iter().enumerate() {
        for child in &switch.switches {
            let undeclared = || heads[position].error(format!("no SwitchName line declares {child}"));
            parents[*positions.get(child).ok_or_else(undeclared)?].push(position);
        }
    }
    // Leaves are peeled off until only cycles and what is above them remain.
    let mut children = switches.iter().map(|switch| switch.switches.len()).collect_vec();
    let mut leaves = children.iter().positions(|&count| count == 0).collect_vec();
    while let Some(leaf) = leaves.pop() {
        for &parent in &parents[leaf] {
            children[parent] -= 1;
            leaves.extend((children[parent] == 0).then_some(parent));
        }
    }
    match children.iter().position(|&count| count > 0) {
        Some(position) => Err(heads[position].error("the switches below it form a cycle")),
        None => Ok(()),
    }
}
