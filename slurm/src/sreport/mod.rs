//! What `sreport` prints: a title, and a table of time used by the cluster, accounts or users.

mod lines;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use muster_proto::pb;
use muster_proto::tres::{CPU, NODE, Tres};

use self::lines::Line;
use crate::options::Error;
use crate::options::sreport::{Kind, Sreport, TimeFormat};
use crate::output::ruled::{self, Column, Field, Ruled, Value};
use crate::output::text::Style;
use crate::seff::percent;
use crate::tres;

/// The least width of a column of time, and what a percentage adds to it.
const TIME_WIDTH: usize = 8;
const PERCENT_WIDTH: usize = 9;

#[derive(Clone, Copy, Debug)]
enum Cell {
    Cluster,
    Account,
    Login,
    ProperName,
    TresName,
    TresCount,
    Time(Time),
}

#[derive(Clone, Copy, Debug)]
enum Time {
    Used,
    Down,
    Idle,
    Reported,
    /// What Slurm prints where there was none. Planned time counts as idle.
    Unmeasured,
}

/// Names in the order in which an abbreviation is looked up, with widths and headings. Time sets its own width.
type Heading = (&'static str, i32, (&'static str, Cell));

const OF_CLUSTER: &[Heading] = &[
    ("Allocated", 0, ("Allocated", Cell::Time(Time::Used))),
    ("Clusters", 9, ("Cluster", Cell::Cluster)),
    ("Down", 0, ("Down", Cell::Time(Time::Down))),
    ("Idle", 0, ("Idle", Cell::Time(Time::Idle))),
    ("OverCommitted", 0, ("Over Comm", Cell::Time(Time::Unmeasured))),
    ("Planned", 0, ("Planned", Cell::Time(Time::Unmeasured))),
    ("PlannedDown", 0, ("PLND Down", Cell::Time(Time::Unmeasured))),
    ("Reported", 0, ("Reported", Cell::Time(Time::Reported))),
    ("TresName", 14, ("TRES Name", Cell::TresName)),
    ("TresCount", 10, ("TRES Count", Cell::TresCount)),
];
const OF_USERS: &[Heading] = &[
    ("Accounts", 15, ("Account", Cell::Account)),
    ("Clusters", 9, ("Cluster", Cell::Cluster)),
    ("Energy", 0, ("Energy", Cell::Time(Time::Unmeasured))),
    ("Login", 9, ("Login", Cell::Login)),
    ("Proper", 15, ("Proper Name", Cell::ProperName)),
    ("TresName", 14, ("TRES Name", Cell::TresName)),
    ("TresCount", 10, ("TRES Count", Cell::TresCount)),
    ("Used", 0, ("Used", Cell::Time(Time::Used))),
];
const TREE_WIDTH: i32 = -20;

/// One TRES of one line, in TRES-seconds.
struct Row<'a> {
    line: &'a Line,
    tres: &'a str,
    used: u64,
    down: u64,
    capacity: u64,
}

impl Row<'_> {
    fn seconds(&self, time: Time) -> u64 {
        match time {
            Time::Used => self.used,
            Time::Down => self.down,
            Time::Idle => self.capacity.saturating_sub(self.used).saturating_sub(self.down),
            Time::Reported => self.capacity,
            Time::Unmeasured => 0,
        }
    }
}

/// `reply` has the report and the cluster, and for a tree the accounts.
pub fn render(
    sreport: &Sreport,
    reply: &pb::QueryReply,
    style: &Style,
    proper_name: impl Fn(&str) -> String,
) -> Result<String, Error> {
    let (site, report) = (reply.cluster.clone().unwrap_or_default(), reply.report.clone().unwrap_or_default());
    let names = reported_tres(sreport, &site)?;
    let lines = lines::lines(sreport, &report.lines, &reply.accounting, names.first().copied().unwrap_or(CPU));
    let rows = lines.iter().cartesian_product(names).map(|(line, tres)| {
        let of = |amounts: &Tres| amounts.get(tres).copied().unwrap_or(0);
        let withheld = if sreport.kind == Kind::Utilization { of(&report.withheld) } else { 0 };
        Row { line, tres, used: of(&line.used) + withheld, down: of(&report.down), capacity: of(&report.capacity) }
    });
    // As in Slurm, a time before the cluster was there has no line.
    let rows = rows.filter(|_| sreport.kind != Kind::Utilization || !report.capacity.is_empty()).collect_vec();
    let table = Ruled { columns: columns(sreport, &rows)?, parting: sreport.parting, ..Ruled::default() };
    let mut text = if sreport.no_header { String::new() } else { title(sreport, style) + &table.header() };
    let pb::Period { from, until } = sreport.period;
    let passed = (until.min(style.now) - from).max(1) as f64;
    for row in &rows {
        table.push_row(&mut text, |column| match column.cell {
            Cell::Cluster => Value::text(&site.cluster_name),
            Cell::Account => Value::written(&row.line.account),
            Cell::Login => Value::written(&row.line.user),
            Cell::ProperName if row.line.user.is_empty() => Value::EMPTY,
            Cell::ProperName => Value::written(proper_name(&row.line.user)),
            Cell::TresName => Value::text(row.tres),
            Cell::TresCount => Value::Figure(format!("{:.0}", row.capacity as f64 / passed)),
            Cell::Time(time) => Value::Figure(show_time(sreport.time_format, row.seconds(time), row.capacity)),
        });
    }
    Ok(text)
}

fn reported_tres<'a>(sreport: &Sreport, site: &'a pb::SiteConfig) -> Result<Vec<&'a str>, Error> {
    let tracked = tres::tracked(site).into_iter().map(|(_, name)| name).filter(|name| tres::is_measured(name));
    // Jobs share nodes, so their time on them is no share of the nodes' own.
    let known = tracked.filter(|&name| sreport.kind != Kind::Utilization || name != NODE).collect_vec();
    if sreport.tres.iter().any(|name| name.eq_ignore_ascii_case("all")) {
        return Ok(known);
    }
    let find = |name: &String| {
        let found = known.iter().copied().find(|known| known.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::Fatal(format!("No valid TRES given\n{name} is not one of {}", known.join(","))))
    };
    if sreport.tres.is_empty() { Ok(vec![CPU]) } else { sreport.tres.iter().map(find).collect() }
}

fn columns(sreport: &Sreport, rows: &[Row]) -> Result<Vec<Column<Cell>>, Error> {
    let (before, after) = if sreport.tres.is_empty() { ("", "Energy") } else { ("TresName", "") };
    let (headings, usual) = match sreport.kind {
        Kind::Utilization => (OF_CLUSTER, format!("Cluster,{before},Allocated,Down,PlannedDown,Idle,Planned,Reported")),
        Kind::AccountsByUser => (OF_USERS, format!("Cluster,Account,Login,Proper,{before},Used,{after}")),
        _ => (OF_USERS, format!("Cluster,Login,Proper,Account,{before},Used,{after}")),
    };
    let with_width = |&(name, width, (heading, cell)): &Heading| {
        let width = match cell {
            Cell::Account if sreport.tree => TREE_WIDTH,
            Cell::Time(time) => {
                let digits = rows.iter().map(|row| row.seconds(time)).max().unwrap_or(0).to_string().len();
                let has_both = sreport.time_format.unit.is_some() && sreport.time_format.percent;
                (digits.max(TIME_WIDTH) + if has_both { PERCENT_WIDTH } else { 0 }) as i32
            }
            _ => width,
        };
        (name, width, (heading, cell))
    };
    let fields: Vec<Field<_>> = headings.iter().map(with_width).collect();
    let list = if sreport.format.is_empty() { usual } else { sreport.format.join(",") };
    let columns = ruled::columns(&fields, &list)?.into_iter();
    Ok(columns.map(|Column { width, cell: (name, cell), .. }| Column { name, width, cell }).collect())
}

fn title(sreport: &Sreport, style: &Style) -> String {
    let pb::Period { from, until } = sreport.period;
    let period = format!("{} - {}", style.instant(from, "None"), style.instant(until - 1, "None"));
    let with_length = format!("{period} ({} secs)", until - from);
    let subject = match sreport.kind {
        Kind::Utilization => format!("Cluster Utilization {period}"),
        Kind::AccountsByUser => format!("Cluster/Account/User Utilization {with_length}"),
        Kind::UsersByAccount => format!("Cluster/User/Account Utilization {with_length}"),
        Kind::TopUsers => format!("Top {} Users {with_length}", sreport.top_count),
    };
    let TimeFormat { unit, percent } = sreport.time_format;
    let unit = unit.map(|(name, _)| format!("{} {name}", if sreport.tres.is_empty() { "CPU" } else { "TRES" }));
    let unit = unit.into_iter().chain(percent.then(|| "Percentage of Total".to_owned())).join("/");
    let rule = "-".repeat(80);
    format!("{rule}\n{subject}\nUsage reported in {unit}\n{rule}\n")
}

fn show_time(format: TimeFormat, seconds: u64, capacity: u64) -> String {
    let share = || percent(seconds as f64, capacity as f64);
    match format.unit.map(|(_, unit)| seconds as f64 / f64::from(unit)) {
        Some(amount) if format.percent => format!("{amount:.0}({})", share()),
        Some(amount) => format!("{amount:.0}"),
        None => share(),
    }
}
