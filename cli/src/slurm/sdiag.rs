//! `sdiag`: shows the leader's counts of jobs and passes, and the calls that the replicas have served.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::Error;
use muster_slurm::options::sdiag::{Sdiag, help, parse};
use muster_slurm::output::json;
use muster_slurm::output::statistics::Report;

use super::listing::{self, Reader, print};
use super::{check_cluster, run_with_status, version};
use crate::client::Client;

pub fn main(args: Vec<OsString>) -> ExitCode {
    // As in Slurm, a call that fails is told from a faulty command line.
    let status = |error: &Error| if matches!(error, Error::Plain(_)) { 255 } else { 1 };
    run_with_status("sdiag", status, |context| {
        match parse(&args, context)? {
            options if options.help => print(|out| out.write_all(help().as_bytes()))?,
            options if options.version => print(|out| out.write_all(version().as_bytes()))?,
            options => show(&options)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn show(options: &Sdiag) -> Result<(), Error> {
    let client = Client::from_env();
    options.cluster.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    let query = Query::Statistics(pb::StatisticsQuery { reset: options.reset });
    let reply = Reader { client: &client, stale: false }.ask(query)?;
    let (statistics, style) = (reply.statistics.unwrap_or_default(), listing::style(reply.now));
    for name in &statistics.silent_replicas {
        let consequence =
            if options.reset { "keeps its counts of calls" } else { "is left out of the counts of calls" };
        eprintln!("sdiag: warning: {name} does not answer, and {consequence}");
    }
    let report = Report::new(&statistics, options.order, &style);
    print(|out| match options {
        Sdiag { reset: true, .. } => writeln!(out, "Reset scheduling statistics"),
        Sdiag { json: true, .. } => json::write_object(out, "statistics", &report.json()),
        _ => out.write_all(report.text().as_bytes()),
    })
}
