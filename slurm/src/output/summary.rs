//! The rows of `sinfo`: nodes that read the same in every column share a line.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use muster_proto::pb;

use super::format::{Layout, Role};
use super::node::{Base, Node};
use super::text::Style;

pub const VALID_STATES: &str = "unknown,down,idle,allocated,?,mixed,future,drain,drained,draining,no_respond,reserved,\
    perfctrs,cloud,completing,powering_down,powered_down,power_down,powering_up,fail,maint,reboot,reboot^,unknown";

/// One line. It has no nodes if none of its partition's was selected.
pub struct Group<'a> {
    pub partition: &'a pb::PartitionConfig,
    /// The partition's place in the configuration.
    pub position: usize,
    pub nodes: Vec<Node<'a>>,
    pub site: &'a pb::SiteConfig,
    pub style: &'a Style,
}

/// `-t`: any of some states, or all of them if they are joined by `&`.
#[derive(Clone, Debug)]
pub struct States {
    tests: Vec<fn(Node) -> bool>,
    all: bool,
}

impl States {
    /// Fails with the first word that is no state.
    pub fn parse(list: &str) -> Result<Self, &str> {
        let words = list.split([',', '&']).map(str::trim).filter(|word| !word.is_empty());
        Ok(Self { tests: words.map(|word| state_test(word).ok_or(word)).try_collect()?, all: list.contains('&') })
    }

    fn matches(&self, node: Node) -> bool {
        if self.all { self.tests.iter().all(|test| test(node)) } else { self.tests.iter().any(|test| test(node)) }
    }
}

fn state_test(word: &str) -> Option<fn(Node) -> bool> {
    let word = word.to_ascii_lowercase();
    named_test(&word).or_else(|| named_test(VALID_STATES.split(',').find(|name| name.starts_with(&word))?))
}

fn named_test(name: &str) -> Option<fn(Node) -> bool> {
    Some(match name {
        "all" => |_| true,
        "unk" | "unknown" => |node| node.base() == Base::Unknown,
        "down" => |node| node.base() == Base::Down,
        "idle" => |node| node.base() == Base::Idle,
        "alloc" | "allocated" => |node| matches!(node.base(), Base::Allocated | Base::Mixed),
        "mix" | "mixed" => |node| node.base() == Base::Mixed && node.takes_jobs(),
        "drain" => |node| node.record.drain,
        "drained" => |node| node.record.drain && !node.is_busy(),
        "drng" | "draining" => |node| node.record.drain && node.is_busy(),
        "comp" | "completing" => |node| node.is_completing(),
        "boot" | "reboot" | "reboot_requested" => |node| node.awaits_reboot(),
        "boot^" | "reboot^" | "reboot_issued" => |node| node.is_rebooting(),
        "no_respond" => |node| node.is_silent(),
        "resv" | "reserved" => |node| node.is_reserved(),
        "maint" => |node| node.view.maintenance,
        "cloud" => |node| node.is_cloud(),
        "power_down" => |node| node.awaits_power_down(),
        "powering_down" => |node| node.record.power_state() == pb::PowerState::PoweringDown,
        "powered_down" => |node| node.record.power_state() == pb::PowerState::Off,
        "powering_up" => |node| node.record.power_state() == pb::PowerState::PoweringUp,
        "futr" | "npc" | "planned" | "plnd" => |_| false,
        unused if VALID_STATES.split(',').contains(&unused) => |_| false,
        _ => return None,
    })
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub partitions: Option<Vec<String>>,
    pub nodes: Option<HashSet<String>>,
    pub states: Option<States>,
    /// `-d`.
    pub dead: bool,
    /// `-r`.
    pub responding: bool,
    /// `-a`: hidden partitions too.
    pub all: bool,
    /// `-e`.
    pub exact: bool,
    /// `-N`.
    pub each_node: bool,
    /// `-R`.
    pub reasons: bool,
    /// `-s`.
    pub summarize: bool,
}

impl Selection {
    pub fn default_format(&self, long: bool) -> &'static str {
        match long {
            _ if self.summarize => "%#P %.5a %.10l %.16F %N",
            true if self.each_node => "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
            false if self.each_node => "%#N %.6D %.#P %6t",
            true if self.reasons => "%20E %12U %19H %6t %N",
            false if self.reasons => "%20E %9u %19H %N",
            true => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
            false => "%#P %.5a %.10l %.6D %.6t %N",
        }
    }

    pub fn default_sort(&self) -> &'static str {
        if self.each_node { "N" } else { "#P,-t" }
    }

    fn wants_node(&self, node: Node) -> bool {
        let by_default = !self.reasons || node.record.drain || node.base() == Base::Down;
        node.base() != Base::Future
            && self.nodes.as_ref().is_none_or(|names| names.contains(&node.config.name))
            && self.states.as_ref().map_or(by_default, |states| states.matches(node))
            && if node.is_silent() { !self.responding } else { !self.dead }
    }

    /// The nodes that pass every filter. Without `-p`, one that is in no partition does too.
    pub fn nodes<'a>(&self, views: &'a [pb::NodeView]) -> impl Iterator<Item = Node<'a>> {
        let is_in = |node: Node, names: &[String]| node.view.partitions.iter().any(|name| names.contains(name));
        views.iter().map(Node::new).filter(move |&node| {
            self.wants_node(node) && self.partitions.as_ref().is_none_or(|names| is_in(node, names))
        })
    }

    fn wants_partition(&self, partition: &pb::PartitionConfig) -> bool {
        self.partitions.as_ref().map_or(self.all || !partition.hidden, |names| names.contains(&partition.name))
    }
}

/// `site` brings the partitions; its own list of nodes is not used.
pub fn groups<'a>(
    site: &'a pb::SiteConfig,
    views: &'a [pb::NodeView],
    selection: &Selection,
    layout: &Layout<Group<'a>>,
    style: &'a Style,
) -> Vec<Group<'a>> {
    let nodes = views.iter().map(Node::new).filter(|&node| selection.wants_node(node));
    let nodes: HashMap<&str, Node> = nodes.map(|node| (node.config.name.as_str(), node)).collect();
    let splits = |role| role == Role::Plain || (role == Role::Range && selection.exact);
    let splitting = layout.fields().filter(|field| splits(field.role)).collect_vec();
    let shows_empty = !selection.each_node && layout.fields().any(|field| matches!(field.letter, 'P' | 'R'));
    let mut groups = Vec::new();
    let mut places = HashMap::new();
    let mut placed = HashSet::new();
    for (position, partition) in
        site.partitions.iter().enumerate().filter(|(_, partition)| selection.wants_partition(partition))
    {
        let group = |nodes| Group { partition, position, nodes, site, style };
        let members = partition.nodes.iter().filter_map(|name| nodes.get(name.as_str())).collect_vec();
        if members.is_empty() && shows_empty {
            groups.push(group(Vec::new()));
        }
        for &node in members {
            let alone = group(vec![node]);
            let place = if selection.each_node {
                groups.len()
            } else {
                *places.entry(splitting.iter().map(|field| (field.text)(&alone)).collect_vec()).or_insert(groups.len())
            };
            // A node of two partitions counts once in a line that covers both.
            let is_new = placed.insert((place, &node.config.name));
            match groups.get_mut(place) {
                None => groups.push(alone),
                Some(group) if is_new => group.nodes.push(node),
                Some(_) => {}
            }
        }
    }
    groups
}
