//! The columns that `format=` can name, for every entity. One that an entity lacks stays empty.

use itertools::Itertools;
use muster_proto::limits::LIST_ITEMS;

use super::Result;
use super::filter::{Filter, Switch};
use super::limits::{self, Named};
use crate::options::abbreviates;
use crate::output::ruled::{Column, Parting, Ruled, Value};

const MAX_WIDTH: u32 = 4096;

/// What the options say about tables.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub(crate) parting: Parting,
    pub(crate) no_header: bool,
    /// `-s`, which stands for `WithAssoc`.
    pub(crate) with_associations: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    Account,
    Action,
    Actor,
    AdminLevel,
    Cluster,
    ControlHost,
    ControlPort,
    Coordinators,
    DefaultAccount,
    DefaultQos,
    DefaultWckey,
    Description,
    Duration,
    End,
    Event,
    Flags,
    GraceTime,
    Id,
    Info,
    Limit(Named),
    LimitFactor,
    Name,
    Node,
    Organization,
    ParentId,
    ParentName,
    Partition,
    Preempt,
    PreemptExemptTime,
    PreemptMode,
    Priority,
    Qos,
    Reason,
    Share,
    Start,
    State,
    Time,
    Tres,
    Type,
    UsageFactor,
    User,
    Where,
    /// Slurm has something here that Muster has not.
    Blank,
}

/// Spellings, heading and width. An abbreviation means the first that it fits.
const FIELDS: &[(&[&str], &str, i32, Cell)] = &[
    (&["Account", "Acct"], "Account", 10, Cell::Account),
    (&["Action"], "Action", 20, Cell::Action),
    (&["Actor"], "Actor", 10, Cell::Actor),
    (&["AdminLevel"], "Admin", 9, Cell::AdminLevel),
    (&["Clusters"], "Cluster", 10, Cell::Cluster),
    (&["Coordinators"], "Coord Accounts", 20, Cell::Coordinators),
    (&["ControlHost"], "ControlHost", 15, Cell::ControlHost),
    (&["ControlPort"], "ControlPort", 12, Cell::ControlPort),
    (&["Description"], "Descr", 20, Cell::Description),
    (&["DefaultAccount"], "Def Acct", 10, Cell::DefaultAccount),
    (&["DefaultQOS", "DefQOS"], "Def QOS", 9, Cell::DefaultQos),
    (&["DefaultWCKey"], "Def WCKey", 10, Cell::DefaultWckey),
    (&["Duration"], "Duration", 13, Cell::Duration),
    (&["Event"], "Event", 7, Cell::Event),
    (&["FairShare", "Shares"], "Share", 9, Cell::Share),
    (&["Flags"], "Flags", 40, Cell::Flags),
    (&["GraceTime"], "GraceTime", 10, Cell::GraceTime),
    (&["ID"], "ID", 6, Cell::Id),
    (&["Info"], "Info", 20, Cell::Info),
    (&["LimitFactor"], "LimitFactor", 11, Cell::LimitFactor),
    (&["Name"], "Name", 10, Cell::Name),
    (&["NodeName"], "NodeName", -15, Cell::Node),
    (&["Organization"], "Org", 20, Cell::Organization),
    (&["Partition"], "Partition", 10, Cell::Partition),
    (&["ParentName"], "ParentName", 10, Cell::ParentName),
    (&["ParentID"], "ParentID", 8, Cell::ParentId),
    (&["Preempt"], "Preempt", 10, Cell::Preempt),
    (&["PreemptExemptTime"], "PreemptExemptTime", 19, Cell::PreemptExemptTime),
    (&["PreemptMode"], "PreemptMode", 11, Cell::PreemptMode),
    (&["Priority"], "Priority", 10, Cell::Priority),
    (&["QOSLevel"], "QOS", 20, Cell::Qos),
    (&["Reason"], "Reason", 30, Cell::Reason),
    (&["RPC"], "RPC", 5, Cell::Blank),
    (&["State"], "State", 6, Cell::State),
    (&["TimeStamp"], "Time", 19, Cell::Time),
    (&["TimeStart", "Start"], "TimeStart", 19, Cell::Start),
    (&["TimeEnd", "End"], "TimeEnd", 19, Cell::End),
    (&["TRES"], "TRES", 20, Cell::Tres),
    (&["Type"], "Type", 8, Cell::Type),
    (&["Users"], "User", 10, Cell::User),
    (&["UsageFactor"], "UsageFactor", 11, Cell::UsageFactor),
    (&["UsageThreshold"], "UsageThres", 10, Cell::Blank),
    (&["Where"], "Where", 20, Cell::Where),
];

fn column(item: &str, is_tree: bool) -> Option<Column<Cell>> {
    let (word, width) = item.split_once('%').map_or((item, None), |(word, width)| (word, Some(width)));
    let found = FIELDS.iter().find(|(spellings, ..)| spellings.iter().any(|name| abbreviates(word, name, 1)));
    let (name, usual, cell) = match found {
        Some(&(_, name, _, Cell::Account)) if is_tree => (name, -20, Cell::Account),
        Some(&(_, name, usual, cell)) => (name, usual, cell),
        None => limits::named(word).map(|(name, usual, named)| (name, usual, Cell::Limit(named)))?,
    };
    let width = width.map_or(Ok(usual), str::parse).ok().filter(|width: &i32| width.unsigned_abs() <= MAX_WIDTH)?;
    Some(Column { name, width, cell })
}

impl Layout {
    /// In the filter's format, or else the usual one.
    pub(super) fn table<R>(
        &self,
        filter: &Filter,
        usual: &str,
        rows: impl IntoIterator<Item = R>,
        text: impl Fn(&R, Cell) -> String,
    ) -> Result<String> {
        let format = if filter.format.is_empty() { usual.to_owned() } else { filter.format.join(",") };
        if filter.format.len() > LIST_ITEMS {
            return Err(format!("sacctmgr: error: a format may have at most {LIST_ITEMS} fields").into());
        }
        let column = |item| column(item, filter.is(Switch::Tree)).ok_or_else(|| format!("Unknown field '{item}'"));
        let columns = format.split(',').map(column).try_collect::<_, Vec<_>, _>()?;
        let table = Ruled { columns, parting: self.parting, ..Ruled::default() };
        let mut out = if self.no_header { String::new() } else { table.header() };
        for row in rows {
            table.push_row(&mut out, |column| match (column.cell, text(&row, column.cell)) {
                (Cell::Time | Cell::Start | Cell::End, text) => Value::Instant(text),
                (Cell::Limit(_) | Cell::Share | Cell::Priority | Cell::Id, text) if text.parse::<u64>().is_ok() => {
                    Value::Figure(text)
                }
                (_, text) => Value::written(text),
            });
        }
        Ok(out)
    }
}
