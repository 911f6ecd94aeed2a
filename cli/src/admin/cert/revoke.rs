//! `muster cert revoke`.
//!
//! A revocation and a certificate both carry whole seconds, from different clocks. The command
//! waits on either side of the commit, so that what this host issued before it is void, and what it
//! issues afterwards is not.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use muster_proto::net::Peer;
use muster_proto::pb::{self, change_request::Change, cluster_change::Action, query_request::Query};

use crate::client::Client;
use crate::slurm::refusal_text;

/// Clocks that differ by more than this are wrong, and a revocation does not wait for them.
const CLOCK_PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(50);

/// Returns a time from which on new certificates work.
pub fn revoke(holder: &Peer) -> Result<Timestamp> {
    let client = Client::from_env();
    let cluster_time = || anyhow::Ok(client.query(Query::Licenses(pb::Empty {}), false)?.now);
    let started = Timestamp::now().as_second();
    if !reaches(cluster_time, started)? {
        eprintln!("muster: warning: the cluster's clock is behind this host's, so the newest certificates may escape");
    }
    let revocation = pb::Revocation { role: holder.role.to_string(), name: holder.name.clone(), issued_until: 0 };
    let outcome = client.change(Change::Cluster(pb::ClusterChange { action: Some(Action::Revoke(revocation)) }))?;
    if let Some(refusal) = &outcome.refusal {
        bail!("{}", if refusal.details.is_empty() { refusal_text(refusal) } else { refusal.details.join("\n") });
    }
    // It has been committed, whatever becomes of this query.
    let good_from = cluster_time().unwrap_or_else(|_| Timestamp::now().as_second()) + 1;
    if !reaches(|| Ok(Timestamp::now().as_second()), good_from)? {
        eprintln!("muster: warning: this host's clock is behind the cluster's, so wait before issuing here");
    }
    Ok(Timestamp::from_second(good_from)?)
}

fn reaches(clock: impl Fn() -> Result<i64>, second: i64) -> Result<bool> {
    let started = Instant::now();
    while clock()? < second {
        if started.elapsed() > CLOCK_PATIENCE {
            return Ok(false);
        }
        sleep(PAUSE);
    }
    Ok(true)
}
