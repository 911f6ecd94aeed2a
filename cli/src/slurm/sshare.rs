//! `sshare`: shows each association's shares, usage and fair-share factor.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::Error;
use muster_slurm::options::sshare::{Sshare, help, parse};
use muster_slurm::sshare::{field_names, table};
use nix::unistd::{Uid, User, getuid};

use super::listing::print;
use super::{check_cluster, refusal_text, run_with_options, version};
use crate::client::Client;

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sshare", |context| {
        let text = match parse(&args, context)? {
            options if options.help => help(),
            options if options.version => version(),
            options if options.lists_fields => field_names(),
            options => shares(options)?,
        };
        print(|out| out.write_all(text.as_bytes())).map(|()| ExitCode::SUCCESS)
    })
}

fn shares(mut options: Sshare) -> Result<String, Error> {
    if options.users.is_empty() {
        options.users.push(getuid().to_string());
    }
    for user in &mut options.users {
        if let Some(known) = user.parse().ok().and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok()?) {
            *user = known.name;
        }
    }
    let client = Client::from_env();
    let cluster = options.clusters.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    let failed = |text: String| Error::Plain(format!("Couldn't get shares from controller: {text}"));
    let reply = client.query(Query::Shares(pb::Empty {}), false).map_err(|error| failed(error.to_string()))?;
    if let Some(refusal) = &reply.refusal {
        return Err(failed(refusal_text(refusal)));
    }
    let heading = cluster.map(|name| format!("CLUSTER: {name}\n")).unwrap_or_default();
    Ok(heading + &table(&options, &reply.shares, &reply.cluster.unwrap_or_default())?)
}
