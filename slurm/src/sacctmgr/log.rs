//! `show event` and `show transaction`, whose rows come in pieces.

use std::collections::HashSet;

use itertools::Itertools;
use jiff::ZonedDateTime;
use muster_proto::pb::{self, accounting_record::Kind, query_request::Query, transaction};

use super::fields::{Cell, Layout};
use super::filter::{About, Filter, Switch};
use super::line::{Entity, Line};
use super::{Failure, Result, qos, settings};
use crate::output::text::{Style, elapsed, long_duration};
use crate::time::parse_past_instant;
use crate::{hostlist, tres};

pub struct Log {
    filter: Filter,
    layout: Layout,
    period: pb::Period,
    of_nodes: bool,
    /// In lower case.
    nodes: HashSet<String>,
}

/// A transaction, as its columns have it.
#[derive(Default)]
struct Entry {
    action: String,
    account: String,
    user: String,
    what: String,
    info: String,
}

impl Log {
    /// Unless it is told otherwise, `show event` starts at the beginning of yesterday.
    pub fn new(line: &Line, layout: Layout, now: &ZonedDateTime) -> Result<Self> {
        let (filter, of_nodes) = (Filter::parse(line)?, line.entity == Entity::Event);
        let instant = |about| {
            let instant = filter.values(about).next().map(|text| parse_past_instant(text, now)).transpose();
            instant.map_err(|error| Failure::from(error.to_string()))
        };
        let yesterday = now.yesterday().and_then(|day| day.start_of_day()).map_or(0, |it| it.timestamp().as_second());
        let usual = if of_nodes && !filter.is(Switch::AllTime) && !filter.has(About::End) { yesterday } else { 0 };
        let period =
            pb::Period { from: instant(About::Start)?.unwrap_or(usual), until: instant(About::End)?.unwrap_or(0) };
        let nodes = hostlist::expand(&filter.values(About::Node).join(","));
        let nodes = nodes.map_err(|error| format!("sacctmgr: error: {error}"))?.into_iter().collect();
        Ok(Self { filter, layout, period, of_nodes, nodes })
    }

    pub fn query(&self) -> Query {
        if self.of_nodes { Query::NodeEvents(self.period) } else { Query::Transactions(self.period) }
    }

    /// The rows of one piece of the answer. The first has the heading too.
    pub fn rows(&mut self, piece: &pb::QueryReply, site: &pb::SiteConfig, style: &Style) -> Result<String> {
        let is_here = self.filter.takes(About::Cluster, &site.cluster_name);
        let rows = match self.of_nodes {
            true => self.events(if is_here { &piece.node_events } else { &[] }, site, style),
            false => self.transactions(if is_here { &piece.transactions } else { &[] }, site, style),
        };
        self.layout.no_header = true;
        rows
    }

    fn events(&self, events: &[pb::NodeEvent], site: &pb::SiteConfig, style: &Style) -> Result<String> {
        let filter = &self.filter;
        let chosen = events.iter().filter(|event| {
            let mut states = [("down", event.down), ("drain", event.drain)].into_iter().filter(|state| state.1);
            filter.takes(About::Event, "node")
                && (!filter.has(About::Node) || self.nodes.contains(&event.node.to_lowercase()))
                && (!filter.has(About::State) || states.any(|state| filter.takes(About::State, state.0)))
                && filter.takes(About::Reason, &event.reason)
                && filter.takes(About::User, event.reason_user.as_ref().map_or("", |user| &user.name))
        });
        let usual = "Cluster,NodeName,TimeStart,TimeEnd,State,Reason,User";
        self.layout.table(filter, usual, chosen, |event, cell| match cell {
            Cell::Cluster => site.cluster_name.clone(),
            Cell::Duration => long_duration(elapsed(event.start, if event.end == 0 { style.now } else { event.end })),
            Cell::End => style.instant(event.end, "Unknown"),
            Cell::Event => "Node".into(),
            Cell::Node => event.node.clone(),
            Cell::Reason => event.reason.clone(),
            Cell::Start => style.instant(event.start, "Unknown"),
            Cell::State => if event.drain { "DRAIN" } else { "DOWN" }.into(),
            Cell::Tres => tres::show(&event.tres, site),
            Cell::User => event.reason_user.iter().map(|user| format!("{}({})", user.name, user.uid)).collect(),
            _ => String::new(),
        })
    }

    fn transactions(&self, all: &[pb::Transaction], site: &pb::SiteConfig, style: &Style) -> Result<String> {
        let filter = &self.filter;
        let chosen = all.iter().filter_map(|each| Some((each, Entry::new(each.kind.as_ref()?))));
        let chosen = chosen.filter(|(each, entry)| {
            filter.takes(About::Actor, &each.actor)
                && filter.takes(About::Action, &entry.action)
                && filter.takes(About::Account, &entry.account)
                && filter.takes(About::User, &entry.user)
        });
        self.layout.table(filter, "Time,Action,Actor,Where,Info", chosen, |(each, entry), cell| match cell {
            Cell::Account => entry.account.clone(),
            Cell::Action => entry.action.clone(),
            Cell::Actor => each.actor.clone(),
            Cell::Cluster => site.cluster_name.clone(),
            Cell::Info => entry.info.clone(),
            Cell::Time => style.instant(each.time, "Unknown"),
            Cell::User => entry.user.clone(),
            Cell::Where => entry.what.clone(),
            _ => String::new(),
        })
    }
}

fn listed(record: Option<&Kind>) -> Vec<(&'static str, String)> {
    let mut all = match record {
        None => Vec::new(),
        Some(Kind::Account(account)) => vec![
            ("Description", account.description.clone()),
            ("Organization", account.organization.clone()),
            ("Coordinators", account.coordinators.join(",")),
        ],
        Some(Kind::User(user)) => vec![
            ("DefaultAccount", user.default_account.clone()),
            ("DefaultWCKey", user.default_wckey.clone()),
            ("AdminLevel", settings::level_name(user.admin_level()).into()),
        ],
        Some(Kind::Qos(it)) => [vec![("Description", it.description.clone())], qos::listed(it)].concat(),
        Some(Kind::Association(it)) => [vec![("Fairshare", settings::shares(it))], settings::listed(it)].concat(),
    };
    all.retain(|(_, value)| !value.is_empty());
    all
}

/// Each setting that was made, changed or cleared, with what it had been.
fn difference(before: Option<&Kind>, after: Option<&Kind>) -> String {
    let (old, new) = (listed(before), listed(after));
    let value = |all: &[(&str, String)], key| all.iter().find(|each| each.0 == key).map(|each| each.1.clone());
    let changed = new.iter().chain(&old).map(|(key, _)| *key).unique().filter_map(|key| {
        match (value(&old, key), value(&new, key)) {
            (old, new) if old == new => None,
            (Some(old), new) => Some(format!("{key}='{}' (was '{old}')", new.unwrap_or_default())),
            (None, new) => Some(format!("{key}='{}'", new.unwrap_or_default())),
        }
    });
    changed.collect_vec().join(", ")
}

impl Entry {
    fn new(kind: &transaction::Kind) -> Self {
        let edit = match kind {
            transaction::Kind::Edit(edit) => edit,
            transaction::Kind::Usage(pb::UsageSetting { qos, account, user, partition, raw }) => {
                let (noun, entry) = match qos.as_str() {
                    "" => ("Associations", Self::of_association(account, user, partition)),
                    _ => ("QOS", Self { what: qos.clone(), ..Self::default() }),
                };
                return Self { action: format!("Modify {noun}"), info: format!("RawUsage='{raw}'"), ..entry };
            }
        };
        let [before, after] = [&edit.before, &edit.after].map(|side| side.as_ref().and_then(|it| it.kind.as_ref()));
        let named = |name: &String| Self { what: name.clone(), ..Self::default() };
        let (noun, entry) = match after.or(before) {
            Some(Kind::Account(it)) => ("Accounts", Self { account: it.name.clone(), ..named(&it.name) }),
            Some(Kind::User(it)) => ("Users", Self { user: it.name.clone(), ..named(&it.name) }),
            Some(Kind::Qos(it)) => ("QOS", named(&it.name)),
            Some(Kind::Association(it)) => ("Associations", Self::of_association(&it.account, &it.user, &it.partition)),
            None => ("", Self::default()),
        };
        let verb = match (before, after) {
            (None, _) => "Add",
            (_, None) => "Remove",
            _ => "Modify",
        };
        Self { action: format!("{verb} {noun}"), info: difference(before, after), ..entry }
    }

    fn of_association(account: &str, user: &str, partition: &str) -> Self {
        let parts = [("acct", account), ("user", user), ("partition", partition)].into_iter();
        let what = parts.filter(|(_, name)| !name.is_empty()).map(|(key, name)| format!("{key}={name}")).join(" ");
        Self { account: account.into(), user: user.into(), what, ..Self::default() }
    }
}
