//! The switches of `scontrol show topology`.

use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::pb;

use crate::hostlist;

pub struct Switch<'a> {
    pub config: &'a pb::SwitchConfig,
    /// 0 for one that has only nodes below it.
    pub level: usize,
    /// All that are below it, at any depth.
    pub nodes: Vec<&'a str>,
}

/// Every switch, or those that are `name` or have that node below them.
pub fn select<'a>(switches: &'a [pb::SwitchConfig], name: Option<&str>) -> Vec<Switch<'a>> {
    let by_name: HashMap<&str, _> = switches.iter().map(|switch| (switch.name.as_str(), switch)).collect();
    let explore = |config: &'a pb::SwitchConfig| {
        let (mut layer, mut nodes, mut level) = (vec![config], Vec::new(), 0);
        // The bound only matters if the switches form a loop.
        while level < switches.len() {
            nodes.extend(layer.iter().flat_map(|&switch| &switch.nodes).map(String::as_str));
            let below = layer.iter().flat_map(|&switch| &switch.switches).unique();
            layer = below.filter_map(|name| by_name.get(name.as_str()).copied()).collect();
            if layer.is_empty() {
                break;
            }
            level += 1;
        }
        hostlist::sort(&mut nodes);
        nodes.dedup();
        Switch { config, level, nodes }
    };
    let is_named = |switch: &Switch, name: &str| name == switch.config.name || switch.nodes.contains(&name);
    switches.iter().map(explore).filter(|switch| name.is_none_or(|name| is_named(switch, name))).collect()
}

impl Switch<'_> {
    pub fn line(&self) -> String {
        let Self { config, level, nodes } = self;
        let children =
            if *level == 0 { String::new() } else { format!(" Switches={}", hostlist::compress(&config.switches)) };
        format!("SwitchName={} Level={level} LinkSpeed=1 Nodes={}{children}\n", config.name, hostlist::compress(nodes))
    }
}
