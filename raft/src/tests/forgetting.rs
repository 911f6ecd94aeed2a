//! Stores that were wiped, or put back from an old copy.

use std::time::Duration;

use tokio::time::sleep;

use super::harness::{Cluster, member};
use super::ledger::set;
use super::membership::replace;
use crate::{ChangeError, Failure, Joined, Settings, Waiting};

async fn assert_nobody_leads(cluster: &Cluster) {
    for _ in 0..100 {
        sleep(Duration::from_millis(50)).await;
        assert!(cluster.replicas().iter().all(|replica| !replica.status().leading));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wiped_replica_waits_until_it_is_replaced() {
    for wiped in 0..3 {
        let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
        cluster.found().await;
        cluster.wipe(wiped).await;
        cluster.assert_waits(wiped, Waiting::Replacement).await;
        cluster.commit(set("a", "1")).await;
        assert_eq!((cluster.replica(wiped).status().term, cluster.replica(wiped).status().applied), (0, 0));
        let added = cluster.change(async |leader| leader.add_member(&member(wiped), 0).await).await;
        assert_eq!(added, Err(ChangeError::DuplicateName(wiped.to_string())));

        assert_eq!(replace(&cluster, wiped, wiped).await, Ok(Joined::Now));
        cluster.assert_agreement().await;
        cluster.stop(cluster.others(wiped)[0]).await;
        assert_eq!(cluster.commit(set("a", "2")).await.outcome, "1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wiped_replica_does_not_elect_one_that_missed_a_write() {
    let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
    cluster.found().await;
    cluster.stop(2).await;
    cluster.commit(set("a", "1")).await;
    cluster.stop_all().await;
    cluster.wipe(0).await;
    cluster.start(2).await;
    assert_nobody_leads(&cluster).await;
    cluster.start(1).await;
    assert_eq!(cluster.commit(set("a", "2")).await.outcome, "1");
}

#[tokio::test(start_paused = true)]
async fn two_wiped_replicas_of_three_found_no_cluster() {
    for survivor in 0..3 {
        let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
        cluster.found().await;
        cluster.stop_all().await;
        for wiped in cluster.others(survivor) {
            cluster.wipe(wiped).await;
        }
        assert_nobody_leads(&cluster).await;
        cluster.start(survivor).await;
        assert_nobody_leads(&cluster).await;
        for wiped in cluster.others(survivor) {
            cluster.assert_waits(wiped, Waiting::Replacement).await;
        }
        assert!(cluster.value(survivor, "first").is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_is_stopped_by_a_leader_old_or_new() {
    for of_the_leader in [false, true] {
        let (mut cluster, disks) = Cluster::in_memory(3, Settings::default());
        cluster.found().await;
        let victim = (cluster.leader().await + usize::from(!of_the_leader)) % 3;
        let copy = disks[victim].copy();
        cluster.commit(set("a", "1")).await;
        cluster.commit(set("a", "2")).await;
        cluster.assert_agreement().await;
        cluster.restart_on(victim, copy).await;
        cluster.assert_stays_stopped(victim, Failure::RolledBack).await;

        cluster.wipe(victim).await;
        replace(&cluster, victim, victim).await.unwrap();
        cluster.assert_agreement().await;
        assert_eq!(cluster.value(victim, "a").unwrap(), "2");
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_is_stopped_by_a_follower_that_was_restarted_since() {
    let (mut cluster, disks) = Cluster::in_memory(3, Settings::default());
    cluster.found().await;
    let leader = cluster.leader().await;
    let [victim, witness] = cluster.others(leader)[..] else { panic!() };
    let copy = disks[victim].copy();
    cluster.commit(set("a", "1")).await;
    sleep(Duration::from_secs(1)).await;
    cluster.stop_all().await;

    cluster.start(witness).await;
    cluster.restart_on(victim, copy).await;
    assert_eq!(cluster.failure(victim).await, Failure::RolledBack);
    assert_nobody_leads(&cluster).await;
}
