//! The report for a terminal.

use itertools::Itertools;
use muster_slurm::output::text::clean;

use super::Report;
use super::tables::Table;

const MOST_USERS: usize = 10;

impl Report {
    pub fn text(&self) -> String {
        let remarks = self.remarks().into_iter().map(|remark| format!("  {remark}"));
        let tables = self.tables(MOST_USERS).into_iter().flat_map(|table| lines(&table));
        let all = std::iter::once(self.headline()).chain(remarks).chain(tables);
        all.map(|line| format!("{}\n", clean(line.trim_end()))).collect()
    }
}

fn lines(table: &Table) -> Vec<String> {
    let rows = || std::iter::once(&table.header).chain(&table.rows);
    let width = |column: usize| rows().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200);
    let widths = (0..table.header.len()).map(width).collect_vec();
    let cell = |(column, (text, &width)): (usize, (&String, &usize))| {
        if column < table.names { format!("  {text:<width$}") } else { format!("  {text:>width$}") }
    };
    let rows = rows().map(|row| row.iter().zip(&widths).enumerate().map(cell).collect());
    [String::new(), table.title.clone()].into_iter().chain(rows).collect()
}
