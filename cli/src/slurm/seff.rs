//! `seff`: tells how well a job used its CPUs and memory.

use std::ffi::OsString;
use std::process::ExitCode;

use jiff::tz::TimeZone;
use muster_slurm::options::seff::{help, parse};
use muster_slurm::output::text::Style;
use muster_slurm::seff;

use super::{history, run_with_options, version};

/// As in Slurm.
const NOT_FOUND: u8 = 2;

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("seff", |context| {
        let options = parse(&args, context)?;
        if options.help || options.version {
            return history::print(&if options.help { help() } else { version() });
        }
        let (mut first, mut found) = (None, None);
        history::read_runs(
            &history::connect(options.clusters.as_deref())?,
            seff::filter(options.job),
            options.stale,
            |piece| {
                first.get_or_insert_with(|| (piece.now, piece.cluster.unwrap_or_default()));
                found = piece.runs.into_iter().rfind(|run| seff::is_meant(options.job, run)).or(found.take());
                Ok(())
            },
        )?;
        let (now, site) = first.unwrap_or_default();
        let Some(report) = found.and_then(|run| seff::report(&run, Style::new(now, TimeZone::UTC), &site)) else {
            eprintln!("Job not found.");
            return Ok(NOT_FOUND.into());
        };
        history::print(&report)
    })
}
