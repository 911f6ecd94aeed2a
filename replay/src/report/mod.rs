//! The figures of one or more replays of a trace: as text, as a page, and for JSON.

mod chart;
mod page;
mod tables;
mod text;

use serde::Serialize;

use crate::figures::Figures;
use crate::omissions::Omissions;

#[derive(Serialize)]
pub struct Report {
    pub trace: String,
    pub usable_rows: usize,
    pub unused_rows: Omissions,
    #[serde(flatten)]
    pub baseline: Figures,
    pub alternatives: Vec<Figures>,
}

impl Report {
    fn replays(&self) -> impl Iterator<Item = &Figures> + Clone {
        std::iter::once(&self.baseline).chain(&self.alternatives)
    }

    fn headline(&self) -> String {
        format!("{}: {} jobs, and {} rows left out", self.trace, self.usable_rows, self.unused_rows.total())
    }

    /// Everything that was left out or assumed.
    fn remarks(&self) -> Vec<String> {
        let mut remarks: Vec<_> =
            self.unused_rows.iter().map(|each| format!("{} left out: {each}", each.count)).collect();
        for Figures { configuration, refused, never_started, notes, .. } in self.replays() {
            let refused = refused.iter().map(|each| format!("{} refused: {each}", each.count));
            let unserved = never_started.iter().map(|each| format!("{} never started: {each}", each.count));
            remarks.extend(
                refused.chain(unserved).chain(notes.clone()).map(|remark| format!("{configuration}: {remark}")),
            );
        }
        remarks
    }
}
