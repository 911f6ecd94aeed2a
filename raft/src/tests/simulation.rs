//! Under turmoil, a seed decides the whole run.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use parking_lot::Mutex;
use turmoil::net::{TcpListener, TcpStream};

use super::durability::purging_often;
use super::harness::members;
use super::ledger::{Ledger, set};
use crate::{BoxIo, Connector, Digest, Member, MemoryStore, Replica, seed_thread_randomness};

const PORT: u16 = 7000;

#[derive(Clone)]
struct Simulated;

impl Connector for Simulated {
    async fn connect(&self, member: &Member) -> io::Result<BoxIo> {
        let stream = TcpStream::connect((member.address.as_str(), PORT)).await?;
        Ok(Box::new(stream))
    }
}

/// When each commit was acknowledged, by whom, and the state that it led to.
type Trace = Vec<(Duration, String, (u64, Digest))>;

async fn host(name: String, trace: Arc<Mutex<Trace>>) -> turmoil::Result {
    let listener = TcpListener::bind(("0.0.0.0", PORT)).await?;
    let listener = stream::unfold(listener, |listener| async {
        let accepted = listener.accept().await;
        Some((accepted.map(|(io, _)| Box::new(io) as BoxIo), listener))
    });
    let replica = Replica::start(
        &name,
        &members(3),
        purging_often(),
        Arc::new(MemoryStore::new(Duration::from_millis(2))),
        Ledger::default(),
        Simulated,
        listener,
    )
    .await?;
    loop {
        let now = turmoil::elapsed();
        if replica.propose(set(now.as_millis(), &name)).await.is_ok() {
            let commit = (turmoil::elapsed(), name.clone(), replica.digest());
            trace.lock().push(commit);
        }
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
}

/// Isolates the leader, and then its successor, which needs the first to have caught up.
fn run(seed: u64) -> Trace {
    seed_thread_randomness(seed);
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .max_message_latency(Duration::from_millis(5))
        .simulation_duration(Duration::from_secs(60))
        .build();
    let trace = Arc::new(Mutex::new(Trace::new()));
    for Member { name, address } in members(3) {
        let trace = trace.clone();
        sim.host(address, move || host(name.clone(), trace.clone()));
    }
    let commit_more = |sim: &mut turmoil::Sim| {
        let target = trace.lock().len() + 30;
        while trace.lock().len() < target {
            sim.step().unwrap();
            assert!(sim.elapsed() < Duration::from_secs(60), "seed {seed}");
        }
    };
    commit_more(&mut sim);
    for _ in 0..2 {
        let leader = format!("host{}", trace.lock().last().unwrap().1);
        let mut others: Vec<_> = members(3).into_iter().map(|one| one.address).collect();
        others.retain(|host| *host != leader);
        others.iter().for_each(|host| sim.partition(&**host, &*leader));
        commit_more(&mut sim);
        others.iter().for_each(|host| sim.repair(&**host, &*leader));
    }
    trace.lock().clone()
}

#[test]
fn the_same_seed_gives_the_same_run() {
    let trace = run(1);
    assert_ne!(trace, run(2));
    if cfg!(tokio_unstable) {
        assert_eq!(trace, run(1));
    } else {
        println!("skipped: replaying a seed (needs --cfg tokio_unstable)");
    }
}
