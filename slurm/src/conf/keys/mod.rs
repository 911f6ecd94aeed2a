//! Every key that Slurm's files have had, with what Muster does about it.

mod accounting;
mod cluster;
mod execution;
mod lines;
mod words;

pub use cluster::CLUSTER;
pub use execution::CGROUP;
pub use lines::{BLOCK, DOWN_NODES, FRONTEND, GRES, NODE, NODE_SET, PARTITION, POWER_ACTION, REPLICA, SWITCH};

use super::lines::excerpt;

/// The tables of keys. Those of words hang from their keys' rules.
pub const TABLES: [&Table; 12] = [
    &CLUSTER,
    &REPLICA,
    &NODE,
    &NODE_SET,
    &DOWN_NODES,
    &FRONTEND,
    &PARTITION,
    &GRES,
    &SWITCH,
    &CGROUP,
    &POWER_ACTION,
    &BLOCK,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Support {
    Honoured,
    /// Muster reaches the same end without it.
    NotNeeded,
    /// Something that the site asked for will not happen.
    NotSupported,
}

#[derive(Clone, Copy)]
pub enum Rule {
    /// With the effect, the reason or the consequence.
    Whole(Support, &'static str),
    /// The value is a list of these words, and any other is an error.
    Words(&'static Table),
    /// Likewise, but Slurm lets unknown words pass, so they get a warning.
    Options(&'static Table),
}

pub struct Table {
    /// Where its keys stand, to follow "in" in a message.
    pub name: &'static str,
    /// Blank-separated keys that share a rule. `KEY=a|b` lists the values of a key that ask for
    /// nothing beyond what Muster does.
    rows: &'static [(&'static str, Rule)],
}

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub rule: Rule,
    idle: &'static str,
}

impl Key {
    pub fn idle_values(self) -> impl Iterator<Item = &'static str> {
        self.idle.split_terminator('|')
    }
}

impl Table {
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.rows.iter().flat_map(|&(names, rule)| {
            names.split_whitespace().map(move |entry| {
                let (name, idle) = entry.split_once('=').unwrap_or((entry, ""));
                Key { name, rule, idle }
            })
        })
    }

    /// Says that `name` is not in this table, and what may have been meant.
    pub(super) fn unknown(&self, kind: &str, name: &str) -> String {
        let name = excerpt(name);
        let lower = name.to_ascii_lowercase();
        let distance = |key: Key| (strsim::osa_distance(&lower, &key.name.to_ascii_lowercase()), key.name);
        let has_it = |table: &Table| table.keys().any(|key| key.name.eq_ignore_ascii_case(&name));
        let hint = match (TABLES.into_iter().find(|table| has_it(table)), self.keys().map(distance).min()) {
            (Some(home), _) if kind == "key" => format!("; it belongs in {}", home.name),
            (_, Some((edits, nearest))) if edits <= name.len().div_ceil(2) => {
                format!("; did you mean {nearest}?")
            }
            _ => String::new(),
        };
        format!("unknown {kind} {name} in {}{hint}", self.name)
    }
}

const fn honoured(names: &'static str, effect: &'static str) -> (&'static str, Rule) {
    (names, Rule::Whole(Support::Honoured, effect))
}

const fn needless(names: &'static str, reason: &'static str) -> (&'static str, Rule) {
    (names, Rule::Whole(Support::NotNeeded, reason))
}

const fn lacking(names: &'static str, consequence: &'static str) -> (&'static str, Rule) {
    (names, Rule::Whole(Support::NotSupported, consequence))
}
