//! `sreport`: sums up usage over a period.

use std::ffi::OsString;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::sreport::{Kind, help, parse};
use muster_slurm::sreport::render;
use nix::unistd::User;

use super::{history, listing, run_with_options, version};

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sreport", |context| {
        let sreport = parse(&args, context)?;
        if sreport.help || sreport.version {
            return history::print(&if sreport.help { help() } else { version() });
        }
        let client = history::connect(sreport.clusters.as_deref())?;
        let mut reply = history::ask(&client, Query::Report(sreport.period), sreport.stale)?;
        if sreport.kind == Kind::AccountsByUser {
            reply.accounting = history::ask(&client, Query::Accounting(pb::Empty {}), sreport.stale)?.accounting;
        }
        history::print(&render(&sreport, &reply, &listing::style(reply.now), proper_name)?)
    })
}

/// The first part of the user's GECOS field.
fn proper_name(login: &str) -> String {
    let gecos = User::from_name(login).ok().flatten().map(|user| user.gecos).unwrap_or_default();
    gecos.to_string_lossy().split(',').next().unwrap_or_default().to_owned()
}
