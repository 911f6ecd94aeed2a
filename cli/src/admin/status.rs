//! `muster status`: the replicas, their roles and how far each is behind, and the alarms.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use muster_proto::pb::{self, query_request::Query};
use serde_json::json;

use crate::client::Client;

/// 1 is for a cluster without a leader, and 2 for a mistake in the command.
const NEEDS_ATTENTION: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Exit with 3 if there is a leader, but also an alarm or an unreachable replica
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let status = fetch(&Client::from_env())?;
    if args.json {
        println!("{:#}", to_json(&status));
    } else {
        print!("{}", table(&status));
        status.alarms.iter().for_each(|alarm| println!("ALARM {}: {}", alarm.kind, alarm.message));
    }
    let needed = status.replicas.iter().filter(|replica| replica.role != "learner").count() / 2 + 1;
    ensure!(!status.leader.is_empty(), "there is no leader; electing one takes {needed} of the replicas");
    let is_well = status.alarms.is_empty() && status.replicas.iter().all(is_reachable);
    Ok(if args.check && !is_well { NEEDS_ATTENTION.into() } else { ExitCode::SUCCESS })
}

pub(super) fn fetch(client: &Client) -> Result<pb::ClusterStatus> {
    let reply = client.query(Query::Status(pb::Empty {}), false)?;
    if let Some(refusal) = reply.refusal {
        anyhow::bail!("the status was refused: {}", refusal.details.join("; "));
    }
    Ok(reply.status.unwrap_or_default())
}

pub(super) fn is_reachable(replica: &pb::ReplicaStatus) -> bool {
    replica.role != "unreachable"
}

/// In log entries, behind the replica that is furthest.
fn lag(status: &pb::ClusterStatus, replica: &pb::ReplicaStatus) -> Option<u64> {
    let furthest = status.replicas.iter().map(|other| other.applied).max()?;
    is_reachable(replica).then(|| furthest - replica.applied)
}

fn to_json(status: &pb::ClusterStatus) -> serde_json::Value {
    let replicas = status.replicas.iter().map(|replica| {
        json!({
            "name": replica.name,
            "role": replica.role,
            "term": replica.term,
            "applied": replica.applied,
            "lag": lag(status, replica),
            "digest": replica.digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
            "address": replica.address,
            "raft_address": replica.raft_address,
            "http": replica.http,
            "version": replica.version,
            "feature_level": replica.feature_level,
        })
    });
    let alarms = status.alarms.iter().map(|alarm| json!({"kind": alarm.kind, "message": alarm.message}));
    json!({
        "cluster": status.cluster_name,
        "leader": (!status.leader.is_empty()).then_some(&status.leader),
        "replicas": replicas.collect::<Vec<_>>(),
        "alarms": alarms.collect::<Vec<_>>(),
        "epoch": status.epoch,
        "feature_level": status.feature_level,
    })
}

fn table(status: &pb::ClusterStatus) -> String {
    let mut rows = vec![["REPLICA", "ROLE", "TERM", "APPLIED", "LAG", "VERSION", "ADDRESS"].map(String::from)];
    rows.extend(status.replicas.iter().map(|replica| {
        let if_known = |text: String| {
            if is_reachable(replica) { text } else { "-".into() }
        };
        [
            replica.name.clone(),
            replica.role.clone(),
            if_known(replica.term.to_string()),
            if_known(replica.applied.to_string()),
            if_known(lag(status, replica).unwrap_or(0).to_string()),
            if_known(replica.version.clone()),
            replica.address.clone(),
        ]
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0) + 2;
    let line = |row: &[String; 7]| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
