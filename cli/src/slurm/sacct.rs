//! `sacct`: lists jobs and their steps from the queue and the history.

use std::ffi::OsString;
use std::process::ExitCode;

use jiff::tz::TimeZone;
use muster_proto::pb;
use muster_slurm::options::sacct::{Sacct, parse};
use muster_slurm::options::{Context, Error};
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

/// What such a command would print, but with its times in UTC.
pub fn in_utc(args: &[&str]) -> anyhow::Result<Vec<u8>> {
    let failed = |error: Error| anyhow::anyhow!(error.report("sacct"));
    let args: Vec<OsString> = args.iter().map(Into::into).collect();
    let context = Context { variables: &[], now: jiff::ZonedDateTime::now };
    let sacct = parse(&args, context, uid_of, gid_of).map_err(failed)?;
    let (mut printer, mut out) = (None, Vec::new());
    let keep = |piece: pb::QueryReply| {
        if printer.is_none() {
            let (style, site) = (Style::new(piece.now, TimeZone::UTC), piece.cluster.unwrap_or_default());
            printer = Printer::begin(&sacct, style, &site, &mut out).ok();
        }
        printer.iter_mut().for_each(|printer| printer.add(&piece.runs, &mut out).expect("memory takes any write"));
        Ok(())
    };
    let client = history::connect(None).map_err(failed)?;
    history::read_runs(&client, sacct.filter.clone().unwrap_or_default(), false, keep).map_err(failed)?;
    Ok(out)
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
