//! The report as one page that needs nothing else.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::tables::Table;
use super::{Report, chart};
use crate::figures::{Figures, Period, Summary};

const MOST_USERS: usize = 500;

impl Report {
    pub fn page(&self) -> String {
        let [overall, grouped @ ..] = self.tables(MOST_USERS);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "Replay of " (self.trace) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { "Muster replay" }
                    p { (self.headline()) }
                    ul { @for remark in self.remarks() { li { (remark) } } }
                    (table(&overall))
                    h2 { "Charts" }
                    p.legend {
                        @for (at, replay) in self.replays().enumerate() {
                            span class=(chart::series_class(at)) { (replay.configuration) }
                        }
                    }
                    div.charts {
                        (self.over_time("CPUs in use (%)", |period| 100.0 * period.utilisation))
                        (self.over_time("Jobs waiting", |period| period.waiting_jobs))
                        (self.by_size("Mean wait (hours)", |jobs| jobs.mean_wait_seconds / 3600.0))
                        (self.by_size("Mean bounded slowdown", |jobs| jobs.mean_bounded_slowdown))
                    }
                    @for each in &grouped { (table(each)) }
                }
            }
        };
        page.into_string()
    }

    fn over_time(&self, title: &str, figure: fn(&Period) -> f64) -> Markup {
        let series =
            |replay: &Figures| replay.course.iter().map(|period| (period.middle_day, figure(period))).collect();
        chart::lines(title, "Days from the first job", &self.replays().map(series).collect_vec())
    }

    fn by_size(&self, title: &str, figure: fn(&Summary) -> f64) -> Markup {
        let value = |replay: &Figures, size: &str| {
            replay.by_size.iter().find(|group| group.name == size).map_or(0.0, |group| figure(&group.summary))
        };
        let sizes = self.replays().flat_map(|replay| &replay.by_size).map(|group| group.name.as_str()).unique();
        let classes = sizes.map(|size| (size, self.replays().map(|replay| value(replay, size)).collect()));
        chart::bars(title, "Size in CPUs", &classes.collect_vec())
    }
}

fn table(table: &Table) -> Markup {
    html! {
        h2 { (table.title) }
        div.scrolls {
            table {
                tr { @for (column, name) in table.header.iter().enumerate() { th.name[column < table.names] { (name) } } }
                @for row in &table.rows {
                    tr { @for (column, cell) in row.iter().enumerate() { td.name[column < table.names] { (cell) } } }
                }
            }
        }
    }
}
