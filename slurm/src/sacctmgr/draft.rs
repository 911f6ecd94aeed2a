//! A change in the making: the directory as it is to be, and what to say.

use std::collections::BTreeSet;
use std::fmt::Display;

use itertools::Itertools;
use muster_proto::limits::CONFIG_BYTES;
use muster_proto::pb::{self, Association};

use super::book::{Book, key};
use super::line::Term;
use super::{Manager, Plan, Result};
use crate::output::text::clean;

pub(super) struct Draft<'a> {
    pub manager: &'a Manager<'a>,
    pub old: &'a Book,
    pub book: Book,
    pub usage: Vec<pb::UsageSetting>,
    /// A file may name QOS and TRES that the cluster lacks.
    pub is_loading: bool,
    output: String,
    warnings: BTreeSet<String>,
}

impl<'a> Draft<'a> {
    pub fn new(manager: &'a Manager<'a>) -> Self {
        let (usage, output, warnings) = Default::default();
        Self { manager, old: &manager.book, book: manager.book.clone(), usage, is_loading: false, output, warnings }
    }

    pub fn cluster(&self) -> &'a str {
        &self.manager.site.cluster_name
    }

    pub fn say(&mut self, line: impl Display) {
        self.output += &format!(" {}\n", clean(&line.to_string()));
    }

    /// A heading with lines under it, or nothing without any.
    pub fn list(&mut self, heading: &str, lines: impl IntoIterator<Item = impl Display>) {
        for (position, line) in lines.into_iter().enumerate() {
            if position == 0 {
                self.say(heading);
            }
            self.say(format_args!(" {line}"));
        }
    }

    pub fn warn(&mut self, warning: impl AsRef<str>) {
        self.warnings.insert(clean(warning.as_ref()).into());
    }

    pub fn require_qos(&mut self, name: &str) -> Result<()> {
        if self.book.qos.contains_key(name) {
            return Ok(());
        }
        if !self.is_loading {
            let valid = self.book.qos.keys().join(",");
            return Err(format!("sacctmgr: error: You gave a bad qos '{name}'. Valid QOS's are {valid}").into());
        }
        self.warn(format!("QOS {name} is named but not defined, so it is created with no limits and no priority"));
        self.book.qos.insert(name.into(), new_qos(name));
        Ok(())
    }

    pub fn set_usage(&mut self, association: &Association, raw: u64) {
        let (account, user, partition) = key(association);
        self.usage.push(pb::UsageSetting { account, user, partition, raw, ..Default::default() });
    }

    /// Refuses to leave an association with a default QOS that it may not use, unless it was so before.
    pub fn check_default_qos(&self) -> Result<()> {
        let is_barred = |book: &Book, each: &Association| {
            let default = book.default_qos_of(each);
            !default.is_empty() && !book.qos_of(each).contains(default)
        };
        let was_barred = |each| self.old.associations.get(&key(each)).is_some_and(|old| is_barred(self.old, old));
        let barred = self.book.associations.values().filter(|each| is_barred(&self.book, each) && !was_barred(each));
        let line = |each| format!("  DefQOS = {:<10} {}", self.book.default_qos_of(each), self.title(each, 20));
        match barred.map(line).join("\n") {
            lines if lines.is_empty() => Ok(()),
            lines => Err(format!(" These associations don't have access to their default qos.\n{lines}").into()),
        }
    }

    /// An association in a list of changes, with that much room for its account.
    pub fn title(&self, association: &Association, room: usize) -> String {
        let (Association { account, user, partition, parent, .. }, cluster) = (association, self.cluster());
        match (user.as_str(), partition.as_str()) {
            ("", _) if parent.is_empty() => format!("C = {cluster:<10} A = {account}"),
            ("", _) => format!("C = {cluster:<10} A = {account} of {parent}"),
            (_, "") => format!("C = {cluster:<10} A = {account:<room$} U = {user:<9}"),
            _ => format!("C = {cluster:<10} A = {account:<room$} U = {user:<9} P = {partition}"),
        }
    }

    pub fn finish(self) -> Plan {
        Plan {
            change: pb::AccountsChange { edits: self.old.edits(&self.book), usage: self.usage },
            output: self.output,
            warnings: self.warnings.into_iter().collect(),
            adding: None,
        }
    }
}

/// Refuses, before any of it is made, a change that gives so many records all of `terms` and a name of `name_bytes`.
pub(super) fn check_size(records: usize, terms: &[&Term], name_bytes: usize) -> Result<()> {
    let each = terms.iter().map(|term| term.key.len() + term.value.len() + 1).sum::<usize>() + name_bytes;
    if records.saturating_mul(each) > CONFIG_BYTES {
        return Err(format!("sacctmgr: error: one change may have at most {} MiB; split it", CONFIG_BYTES >> 20).into());
    }
    Ok(())
}

pub(super) fn new_qos(name: &str) -> pb::Qos {
    pb::Qos { name: name.into(), description: name.into(), ..Default::default() }
}

/// It belongs to its parent's organization, or right under root to its own.
pub(super) fn new_account(name: &str, parent: &str) -> pb::Account {
    let organization = if parent == muster_proto::ROOT_ACCOUNT { name } else { parent }.into();
    pb::Account { name: name.into(), description: name.into(), organization, coordinators: Vec::new() }
}

pub(super) fn new_association((account, user, partition): super::book::Key) -> Association {
    Association { account, user, partition, shares: 1, ..Default::default() }
}
