//! Random partitions, handovers, replacements and power cuts, with clients checking each answer.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::durability::purging_often;
use super::harness::Cluster;
use super::ledger::set;
use super::membership::replace;
use crate::{Error, MemoryStore, Replica, seed_thread_randomness};

#[derive(Default)]
struct History {
    writes: usize,
    acknowledged: Vec<String>,
    refused: Vec<String>,
}

/// Writes a new key, then checks that a read shows the last write acknowledged to anyone.
async fn client(replica: Replica, history: &RefCell<History>) {
    for _ in 0..8 {
        let key = history.borrow().writes.to_string();
        history.borrow_mut().writes += 1;
        match replica.propose(set(&key, "x")).await {
            Ok(_) => history.borrow_mut().acknowledged.push(key),
            Err(Error::OutcomeUnknown) => {}
            Err(_) => history.borrow_mut().refused.push(key),
        }
        let latest = history.borrow().acknowledged.last().cloned();
        if let (Some(key), Ok(_)) = (latest, replica.read_barrier().await) {
            let found = replica.state_view().get(key.as_bytes()).unwrap();
            assert!(found.is_some(), "a read missed key {key}");
        }
        sleep(Duration::from_millis(30)).await;
    }
}

async fn run(seed: u64) {
    println!("seed {seed}");
    seed_thread_randomness(seed);
    let mut random = StdRng::seed_from_u64(seed);
    let count = [3, 5][seed as usize % 2];
    let (mut cluster, mut disks) = Cluster::in_memory(count, purging_often());
    cluster.found().await;
    let history = RefCell::default();
    for _ in 0..20 {
        let replicas = cluster.replicas().into_iter();
        let clients = join_all(replicas.map(|replica| client(replica, &history)));
        let fault = async {
            sleep(Duration::from_millis(random.random_range(0..300))).await;
            let victim = random.random_range(0..count);
            let replica = cluster.replica(victim).clone();
            match random.random_range(0..8) {
                0 => cluster.isolate(victim),
                1 => cluster.cut(victim, &[(victim + 1) % count]),
                2 => drop(replica.transfer_leadership().await),
                3 | 4 => {
                    cluster.stop(victim).await;
                    assert_eq!(replica.stopped().await, Ok(()));
                    disks[victim].power_loss();
                    cluster.start(victim).await;
                }
                5 => {
                    cluster.heal();
                    disks[victim] = MemoryStore::new(Duration::from_millis(3));
                    cluster.restart_on(victim, disks[victim].clone()).await;
                    // Connections that a cut broke take a while to be given up.
                    for attempt in 0.. {
                        let Err(refusal) = replace(&cluster, victim, victim).await else { break };
                        assert!(attempt < 10, "{refusal}");
                    }
                }
                _ => cluster.heal(),
            }
        };
        tokio::join!(clients, fault);
    }
    cluster.heal();
    cluster.commit(set("last", "x")).await;
    cluster.assert_agreement().await;
    assert!(cluster.replicas().iter().all(|one| one.failure().is_none() && one.status().diverged.is_empty()));
    let history = history.into_inner();
    assert!(!history.acknowledged.is_empty() && !history.refused.is_empty());
    for key in &history.acknowledged {
        assert!(cluster.value(0, key).is_some(), "key {key} was lost");
    }
    for key in &history.refused {
        assert!(cluster.value(0, key).is_none(), "refused key {key} was kept");
    }
}

/// `MUSTER_SEED` picks another run.
#[tokio::test(start_paused = true)]
async fn answers_stay_true_through_faults() {
    run(std::env::var("MUSTER_SEED").map_or(0, |seed| seed.parse().unwrap())).await;
}
