//! `muster cluster`: changing the replicas and their leader, and pausing the scheduling.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use muster_proto::pb::{self, change_request::Change, cluster_change, replica_change};
use serde_json::json;

use super::config::accepted;
use super::{offline, status};
use crate::client::{self, Client};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a replica that is running with an empty store, and wait until it votes
    Add {
        name: String,
        /// HOST:PORT of its Raft port
        address: String,
    },
    /// Remove a replica, which then exits
    Remove { name: String },
    /// Put a replica that is running with an empty store in the place of one that is lost or wiped
    Replace {
        /// The replica that goes
        name: String,
        /// HOST:PORT of the newcomer's Raft port [default: the same as before]
        address: Option<String>,
        /// The newcomer's name [default: the same]
        #[arg(long, value_name = "NAME")]
        by: Option<String>,
    },
    /// Have another replica lead
    TransferLeader {
        /// Which one [default: any that is up to date]
        name: Option<String>,
    },
    /// Start, resume and preempt no job; submissions and running jobs go on
    Pause {
        /// Shown by `muster status`
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// End a pause
    Resume,
    /// Make this host's stopped replica a new cluster of one, after a majority was lost for good
    #[command(disable_help_flag = true)]
    Recover(offline::Args),
}

pub fn run(Args { action, json }: Args) -> Result<ExitCode> {
    let client = Client::from_env();
    let add = |name, address, replaces| replica_change::Action::Add(pb::Newcomer { name, address, replaces });
    let done = match action {
        Action::Add { name, address } => change_replicas(&client, add(name, address, String::new()))?,
        Action::Remove { name } => {
            // The cluster takes the removal of a stranger for a repeat, so a typing error is caught here.
            member(&client, &name)?;
            change_replicas(&client, replica_change::Action::Remove(name))?
        }
        Action::Replace { name, address, by } => {
            let address = address.map_or_else(|| member(&client, &name).map(|old| old.raft_address), Ok)?;
            change_replicas(&client, add(by.unwrap_or_else(|| name.clone()), address, name))?
        }
        Action::TransferLeader { name } => {
            let handover = pb::Handover { to: name.unwrap_or_default(), from: status::fetch(&client)?.leader };
            change_replicas(&client, replica_change::Action::HandOver(handover))?
        }
        Action::Pause { reason } => {
            accepted(change(&client, cluster_change::Action::Pause(reason))?.refusal)?;
            "Scheduling is paused".into()
        }
        Action::Resume => {
            accepted(change(&client, cluster_change::Action::Resume(pb::Empty {}))?.refusal)?;
            "Scheduling goes on".into()
        }
        Action::Recover(_) if json => bail!("recover has no JSON output"),
        Action::Recover(args) => return offline::run("recover", args),
    };
    if json {
        println!("{:#}", json!({ "result": done }));
    } else {
        println!("{done}.");
    }
    Ok(ExitCode::SUCCESS)
}

fn member(client: &Client, name: &str) -> Result<pb::ReplicaStatus> {
    let replicas = status::fetch(client)?.replicas;
    let names = replicas.iter().map(|replica| &replica.name).join(", ");
    let found = replicas.into_iter().find(|replica| replica.name == name);
    found.ok_or_else(|| anyhow!("no replica is called {name}; they are {names}"))
}

fn change(client: &Client, action: cluster_change::Action) -> Result<pb::Outcome, client::Error> {
    client.change(Change::Cluster(pb::ClusterChange { action: Some(action) }))
}

/// Returns what now holds.
fn change_replicas(client: &Client, action: replica_change::Action) -> Result<String> {
    let outcome = match change(client, cluster_change::Action::Replicas(pb::ReplicaChange { action: Some(action) })) {
        Err(error @ client::Error::OutcomeUnknown(_)) => {
            bail!("{error}\na change that has begun goes on; `muster status` shows a newcomer as a learner meanwhile")
        }
        outcome => outcome?,
    };
    accepted(outcome.refusal)?;
    Ok(outcome.notes.join(". "))
}
