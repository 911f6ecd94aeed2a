//! The leader is killed, and then restarted.

use std::time::{Duration, Instant};

use muster_bench::watch;
use muster_proto::pb::{self, query_request::Query};
use tokio::time::sleep;

use crate::Bench;
use crate::load::{settle, until};
use crate::report::Row;
use crate::users::ask_as_root;

pub async fn kill_and_restart(bench: &Bench) {
    let Bench { site, floor, users, .. } = bench;
    settle(bench).await;
    let (leader, attached) = (users.status().await.leader, floor.counts().attached);
    let process = site.process(&leader);
    let killed = Instant::now();
    site.cluster.kill(&leader);
    let job = users.submit_to_spare_node().await;
    let writes = killed.elapsed();
    until("a job to start", || floor.has_started(job)).await;
    let starts = killed.elapsed();
    Row::new("Leader killed: a submission", format!("{writes:.2?}"), "2 s", writes < Duration::from_secs(2)).print();
    Row::new("Its job starts", format!("{starts:.2?}"), "5 s", starts < Duration::from_secs(5)).print();

    sleep(bench.duration).await;
    let pieces = ask_as_root(&users.roaming, Query::Nodes(pb::NameList::default())).await;
    let records = pieces.into_iter().flat_map(|piece| piece.nodes).filter_map(|node| node.record);
    let out = records.filter(|node| node.silent || node.drain || node.down() != pb::DownCause::NotDown).count();
    let events = ask_as_root(&users.roaming, Query::NodeEvents(pb::Period::default())).await;
    let outages = events.iter().flat_map(|piece| &piece.node_events).count();
    let moved = floor.counts().attached - attached;
    let figure = format!("{outages} were marked down, {out} are out of service, and {moved} have moved");
    Row::new(format!("Nodes, {:?} later", bench.duration), figure, "none down", outages + out == 0).print();

    watch::until("the old leader to be gone", || process.has_exited());
    let position = site.replicas.iter().position(|replica| replica.name == leader).unwrap();
    let started = Instant::now();
    site.cluster.start(&leader);
    ask_as_root(&users.logins[position], Query::Licenses(pb::Empty {})).await;
    let serves = started.elapsed();
    Row::new("Restarted, it serves", format!("{serves:.1?}"), "15 s", serves < Duration::from_secs(15)).print();
}
