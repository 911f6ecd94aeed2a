//! `sacct`: lists jobs and their steps from the queue and the history.

use std::ffi::OsString;
use std::process::ExitCode;

use jiff::tz::TimeZone;
use muster_proto::pb;
use muster_slurm::options::Error;
use muster_slurm::options::sacct::{Sacct, parse};
use muster_slurm::output::text::Style;
use muster_slurm::sacct::Printer;
use nix::unistd::Group;

use super::{history, listing, run_with_options, uid_of, version};

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sacct", |context| {
        let sacct = parse(&args, context, uid_of, gid_of)?;
        match sacct.text.clone().or(sacct.version.then(version)) {
            Some(text) => history::print(&text),
            None => list(&sacct).map(|()| ExitCode::SUCCESS),
        }
    })
}

fn gid_of(name: &str) -> Option<u32> {
    Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw()).or_else(|| name.parse().ok())
}

fn list(sacct: &Sacct) -> Result<(), Error> {
    if sacct.verbose {
        eprintln!("sacct: {}", sacct.window(&listing::style(jiff::Timestamp::now().as_second())));
    }
    let client = history::connect(sacct.clusters.as_deref())?;
    let mut printer = None;
    let mut show = |piece: pb::QueryReply| {
        listing::print(|out| {
            if printer.is_none() {
                let style = if sacct.shows_instants() {
                    listing::style(piece.now)
                } else {
                    Style::new(piece.now, TimeZone::UTC)
                };
                printer = Some(Printer::begin(sacct, style, &piece.cluster.unwrap_or_default(), out)?);
            }
            printer.iter_mut().try_for_each(|printer| printer.add(&piece.runs, out))
        })
    };
    match sacct.filter.clone() {
        Some(filter) => history::read_runs(&client, filter, sacct.stale, show)?,
        None => show(pb::QueryReply::default())?,
    }
    listing::print(|out| printer.map_or(Ok(()), |printer| printer.finish(out)))
}
