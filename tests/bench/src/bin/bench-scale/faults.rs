//! The leader is killed, and then restarted.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use muster_bench::watch;
use muster_proto::pb::{self, query_request::Query};
use tokio::time::sleep;

use crate::Bench;
use crate::load::{settle, until};
use crate::report::{Row, peak_memory};
use crate::site::SPARE_NODES;
use crate::users::ask_as_root;

pub async fn kill_and_restart(bench: &Bench) {
    let Bench { site, floor, users, .. } = bench;
    settle(bench).await;
    let (leader, attached) = (users.status().await.leader, floor.counts().attached);
    let process = site.process(&leader);
    let killed = Instant::now();
    site.cluster.kill(&leader);
    let mut jobs = vec![users.submit_to_spare_node().await];
    let writes = killed.elapsed();
    // So many that some are for nodes that have lost their replica.
    jobs.extend(join_all((1..SPARE_NODES).map(|_| users.submit_to_spare_node())).await);
    until("a job to start", || jobs.iter().any(|&job| floor.has_started(job))).await;
    let first = killed.elapsed();
    until("the jobs to start", || jobs.iter().all(|&job| floor.has_started(job))).await;
    let last = killed.elapsed();
    Row::new("Leader killed: a submission", format!("{writes:.2?}"), "2 s", writes < Duration::from_secs(2)).print();
    let what = format!("The first and last of {SPARE_NODES} jobs start");
    Row::new(what, format!("{first:.2?} and {last:.2?}"), "5 s", last < Duration::from_secs(5)).print();

    // A node that the new leader has heard will not be marked down, which would take the whole of SlurmdTimeout.
    sleep(bench.duration).await;
    let pieces = ask_as_root(&users.roaming, Query::Nodes(pb::NameList::default())).await;
    let is_in_service = |node: &pb::NodeRecord| !node.silent && !node.drain && node.down() == pb::DownCause::NotDown;
    let nodes = pieces.iter().flat_map(|piece| &piece.nodes);
    let out = nodes.filter(|node| node.load.is_none() || !node.record.as_ref().is_some_and(is_in_service)).count();
    let events = ask_as_root(&users.roaming, Query::NodeEvents(pb::Period::default())).await;
    let outages = events.iter().flat_map(|piece| &piece.node_events).count();
    let moved = floor.counts().attached - attached;
    let figure = format!("{outages} were marked down, {out} are unheard or out of service, and {moved} have moved");
    Row::new(format!("Nodes, {:?} later", bench.duration), figure, "none down", outages + out == 0).print();

    watch::until("the old leader to be gone", || process.has_exited());
    let position = site.replicas.iter().position(|replica| replica.name == leader).unwrap();
    let started = Instant::now();
    site.cluster.start(&leader);
    ask_as_root(&users.logins[position], Query::Licenses(pb::Empty {})).await;
    let serves = started.elapsed();
    Row::new("Restarted, it serves", format!("{serves:.1?}"), "15 s", serves < Duration::from_secs(15)).print();
    peak_memory(site, "A replica's peak memory, with the failover").print();
}
