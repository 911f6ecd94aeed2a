//! The tables that the text and the page share.

use itertools::Itertools;

use super::Report;
use crate::figures::{Figures, Group, Summary};

pub struct Table {
    pub title: String,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns hold names. The rest hold figures.
    pub names: usize,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Count,
    Share,
    Duration,
    Ratio,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Count => format!("{value:.0}"),
            Self::Share => format!("{:.1}%", 100.0 * value),
            Self::Ratio => format!("{value:.2}"),
            Self::Duration if value < 120.0 => format!("{value:.0} s"),
            Self::Duration if value < 7200.0 => format!("{:.1} min", value / 60.0),
            Self::Duration if value < 172_800.0 => format!("{:.1} h", value / 3600.0),
            Self::Duration => format!("{:.1} d", value / 86_400.0),
        }
    }
}

type Measure<T> = (&'static str, Unit, fn(&T) -> f64);

const OF_JOBS: [Measure<Summary>; 8] = [
    ("Jobs", Unit::Count, |it| it.jobs as f64),
    ("CPU-hours", Unit::Count, |it| it.cpu_hours),
    ("Utilisation", Unit::Share, |it| it.utilisation),
    ("Mean wait", Unit::Duration, |it| it.mean_wait_seconds),
    ("Median wait", Unit::Duration, |it| it.median_wait_seconds as f64),
    ("95% wait", Unit::Duration, |it| it.p95_wait_seconds as f64),
    ("Longest wait", Unit::Duration, |it| it.longest_wait_seconds as f64),
    ("Bounded slowdown", Unit::Ratio, |it| it.mean_bounded_slowdown),
];

const OF_REPLAYS: [Measure<Figures>; 9] = [
    ("CPUs", Unit::Count, |it| it.cpus as f64),
    ("Span", Unit::Duration, |it| it.span_seconds as f64),
    ("Refused", Unit::Count, |it| it.refused.total() as f64),
    ("Never started", Unit::Count, |it| it.never_started.total() as f64),
    ("Ended by a limit", Unit::Count, |it| it.reached_a_limit as f64),
    ("Preempted: requeued", Unit::Count, |it| it.preemptions.requeued as f64),
    ("Preempted: cancelled", Unit::Count, |it| it.preemptions.cancelled as f64),
    ("Preempted: suspended", Unit::Count, |it| it.preemptions.suspended as f64),
    ("CPU-hours lost to preemption", Unit::Count, |it| it.preemptions.lost_cpu_hours),
];

impl Report {
    pub(super) fn tables(&self, most_users: usize) -> [Table; 4] {
        [
            self.overall(),
            self.grouped("partition", |it| &it.by_partition, usize::MAX),
            self.grouped("size in CPUs", |it| &it.by_size, usize::MAX),
            self.grouped("user", |it| &it.by_user, most_users),
        ]
    }

    fn overall(&self) -> Table {
        let row = |name: &str, unit: Unit, figure: &dyn Fn(&Figures) -> f64| {
            let base = figure(&self.baseline);
            let cell = |value: f64| match 100.0 * (value / base - 1.0) {
                change if change.is_finite() && change.abs() >= 0.05 => format!("{} ({change:+.1}%)", unit.show(value)),
                _ => unit.show(value),
            };
            std::iter::once(name.to_owned()).chain(self.replays().map(figure).map(cell)).collect()
        };
        let of_jobs = OF_JOBS.iter().map(|(name, unit, figure)| row(name, *unit, &|it| figure(&it.overall)));
        let of_replays = OF_REPLAYS.iter().map(|(name, unit, figure)| row(name, *unit, figure));
        Table {
            title: "Overall".into(),
            header: std::iter::once(String::new()).chain(self.replays().map(|it| it.configuration.clone())).collect(),
            rows: of_jobs.chain(of_replays).collect(),
            names: 1,
        }
    }

    /// A group's rows, one for each configuration, follow one another.
    fn grouped(&self, by: &str, groups: fn(&Figures) -> &Vec<Group>, most: usize) -> Table {
        let names = 1 + usize::from(!self.alternatives.is_empty());
        let all =
            self.replays().flat_map(|replay| groups(replay).iter().map(move |group| (&group.name, (replay, group))));
        let (order, by_name) = (all.clone().map(|(name, _)| name).unique().collect_vec(), all.into_group_map());
        let row = |(replay, group): &(&Figures, &Group)| {
            let figures = OF_JOBS.iter().map(|(_, unit, figure)| unit.show(figure(&group.summary)));
            [&group.name, &replay.configuration].into_iter().take(names).cloned().chain(figures).collect()
        };
        let shown = if order.len() > most { format!(", the {most} largest of {}", order.len()) } else { String::new() };
        let headings = ["", "Configuration"].into_iter().take(names).chain(OF_JOBS.iter().map(|(name, ..)| *name));
        Table {
            title: format!("By {by}{shown}"),
            header: headings.map(Into::into).collect(),
            rows: order.iter().take(most).flat_map(|name| &by_name[name]).map(row).collect(),
            names,
        }
    }
}
