//! What `sacct` prints: a row for each run and each of its steps, or JSON, as the runs arrive.

pub(crate) mod fields;
mod json;
pub(crate) mod run;
pub(crate) mod selection;
#[cfg(test)]
pub(crate) mod tests;

use std::io::{self, Write};

use itertools::Itertools;
use muster_proto::pb;
use muster_proto::tres::{MEMORY, Tres};

use self::fields::Row;
use self::run::Run;
pub use self::run::derived_exit;
use crate::options::sacct::Sacct;
use crate::output::json::{Api, List};
use crate::output::ruled;
use crate::output::text::{self, Style};

pub(crate) const UNIT_LETTERS: [&str; 6] = ["", "K", "M", "G", "T", "P"];

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Units {
    /// The largest that loses nothing.
    #[default]
    Exact,
    Unconverted,
    /// This power of 1024.
    Fixed(usize),
}

impl Units {
    fn bytes(self, bytes: u64) -> String {
        match self {
            Self::Unconverted => bytes.to_string(),
            Self::Fixed(power) if bytes > 0 => {
                let (unit, letter) = (1_u64 << (10 * power), UNIT_LETTERS[power]);
                if bytes.is_multiple_of(unit) {
                    format!("{}{letter}", bytes / unit)
                } else {
                    format!("{:.2}{letter}", bytes as f64 / unit as f64)
                }
            }
            _ => text::count(bytes),
        }
    }

    fn mebibytes(self, mebibytes: u64) -> String {
        match self {
            Self::Unconverted if mebibytes > 0 => format!("{mebibytes}M"),
            _ => self.bytes(mebibytes.saturating_mul(1 << 20)),
        }
    }
}

/// What is the same for every row.
pub(crate) struct Setting {
    pub style: Style,
    pub cluster: String,
    /// With Slurm's ids.
    pub tracked: Vec<(u32, String)>,
    pub units: Units,
    /// `--truncate`.
    pub truncation: Option<pb::Period>,
}

impl Setting {
    pub fn new(style: Style, site: &pb::SiteConfig) -> Self {
        let tracked = crate::tres::tracked(site).into_iter().map(|(id, name)| (id, name.to_owned())).collect();
        Self { style, cluster: site.cluster_name.clone(), tracked, units: Units::Exact, truncation: None }
    }

    fn tres(&self, amounts: &Tres) -> String {
        let shown = amounts.iter().filter(|(name, _)| self.tracked.iter().any(|(_, tracked)| tracked == *name));
        let item = |(name, &amount): (&String, &u64)| match name.as_str() {
            MEMORY => format!("{name}={}", self.units.mebibytes(amount)),
            _ => format!("{name}={amount}"),
        };
        shown.map(item).join(",")
    }
}

/// What `--helpformat` prints.
pub fn field_names() -> String {
    ruled::field_names(&fields::all(), 19)
}

pub struct Printer<'a> {
    sacct: &'a Sacct,
    setting: Setting,
    /// Under `--json`.
    list: Option<List>,
}

impl<'a> Printer<'a> {
    pub fn begin(sacct: &'a Sacct, style: Style, site: &pb::SiteConfig, out: &mut impl Write) -> io::Result<Self> {
        let list = sacct.json.then(|| List::begin(out, Api::Database, "jobs")).transpose()?;
        if !sacct.json && !sacct.no_header {
            out.write_all(sacct.table.header().as_bytes())?;
        }
        let setting = Setting { units: sacct.units, truncation: sacct.truncation, ..Setting::new(style, site) };
        Ok(Self { sacct, setting, list })
    }

    pub fn add(&mut self, runs: &[pb::RunView], out: &mut impl Write) -> io::Result<()> {
        let Sacct { selection, table, .. } = self.sacct;
        let mut text = String::new();
        for run in runs.iter().filter_map(|view| Run::new(view, &self.setting)) {
            let Some((shows_job, steps)) = selection.choose(&run) else { continue };
            if let Some(list) = &mut self.list {
                list.add(out, &json::job(&run, &steps))?;
                continue;
            }
            text.clear();
            for step in shows_job.then_some(None).into_iter().chain(steps.iter().map(Some)) {
                table.push_row(&mut text, |column| column.cell.value(Row { run: &run, step }));
            }
            out.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    pub fn finish(self, out: &mut impl Write) -> io::Result<()> {
        self.list.map_or(Ok(()), |list| json::finish(list, out))
    }
}
