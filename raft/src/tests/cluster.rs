//! Proposals, reads and leadership, on a paused clock.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::harness::{Cluster, eventually};
use super::ledger::set;
use crate::{Digest, Error, MAX_COMMAND_BYTES, Role, Settings, Waiting};

#[tokio::test(start_paused = true)]
async fn clusters_of_each_size_commit_and_agree() {
    for count in [1, 3, 5] {
        let cluster = Cluster::running(count, Settings::default()).await;
        let leader = cluster.replica(cluster.leader().await);
        let first = leader.propose(set("a", "1")).await.unwrap();
        let digest = leader.digest();
        let second = leader.propose(set("a", "2")).await.unwrap();
        assert_eq!((second.index, &*second.outcome), (first.index + 1, &b"1"[..]));
        assert_eq!(digest.0, first.index);
        assert_ne!(digest.1, leader.digest().1);
        assert_eq!(leader.status().members, cluster.members);
        cluster.assert_agreement().await;
    }
}

#[test]
fn the_digest_tells_apart_writes_that_look_alike() {
    let digest =
        |key: &str, value: Option<&'static str>| Digest::default().after(1, &[(key.into(), value.map(Bytes::from))]);
    assert_ne!(digest("a", Some("b")), digest("a", Some("c")));
    assert_ne!(digest("a", Some("b")), digest("ab", Some("")));
    assert_ne!(digest("a", Some("")), digest("a", None));
}

#[tokio::test(start_paused = true)]
async fn founders_start_in_any_order_and_wait_for_each_other() {
    let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
    cluster.start(2).await;
    cluster.members.reverse();
    cluster.start(0).await;
    sleep(Duration::from_secs(5)).await;
    for number in [0, 2] {
        let replica = cluster.replica(number);
        assert_eq!(replica.status().waiting, Some(Waiting::Founders { missing: vec!["1".into()] }));
        assert_eq!(replica.read_barrier().await, Err(Error::NoQuorum));
        assert_eq!(replica.propose(set("a", "0")).await, Err(Error::NotLeader { leader: None }));
    }

    cluster.start(1).await;
    cluster.commit(set("a", "1")).await;
    cluster.assert_agreement().await;
    assert!(cluster.replicas().iter().all(|replica| replica.status().waiting.is_none()));
}

#[tokio::test(start_paused = true)]
async fn a_power_loss_at_any_moment_of_the_founding_is_got_over() {
    for millis in 0..25 {
        let (mut cluster, disks) = Cluster::in_memory(3, Settings::default());
        for number in [2, 1, 0] {
            cluster.start(number).await;
        }
        sleep(Duration::from_millis(millis)).await;
        cluster.stop_all().await;
        disks.iter().for_each(crate::MemoryStore::power_loss);
        cluster.found().await;
    }
}

#[tokio::test(start_paused = true)]
async fn founders_who_disagree_on_the_members_do_not_form_a_cluster() {
    let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
    cluster.start(0).await;
    cluster.members[2].name = "stranger".to_owned();
    cluster.start(1).await;
    cluster.members[2].name = "2".to_owned();
    cluster.start(2).await;
    sleep(Duration::from_secs(5)).await;
    cluster.assert_waits(0, Waiting::Founders { missing: vec!["1".into()] }).await;
    assert_eq!(cluster.replica(0).status().term, 0);
    assert_eq!(cluster.replica(1).status().term, 0);
}

#[tokio::test(start_paused = true)]
async fn concurrent_proposals_share_entries_up_to_the_size_limit() {
    let settings = Settings { batch_bytes: 1000, ..Settings::default() };
    let cluster = Cluster::running(3, settings).await;
    let leader = cluster.replica(cluster.leader().await);
    let ten_bytes = (0..500).map(|n| leader.propose(set("key", &format!("{n:06}"))));
    let committed = join_all(ten_bytes).await.into_iter().map(Result::unwrap);
    let committed: Vec<_> = committed.collect();

    let entries: BTreeSet<_> = committed.iter().map(|one| one.index).collect();
    assert!((5..20).contains(&entries.len()), "{entries:?}");
    for (previous, one) in committed[1..].iter().enumerate() {
        assert_eq!(one.outcome, format!("{previous:06}"));
    }
    cluster.assert_agreement().await;
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_and_then_recovers() {
    let settings = Settings { queue_bytes: 10_000, ..Settings::default() };
    let cluster = Cluster::running(1, settings).await;
    let leader = cluster.replica(cluster.leader().await);
    let results = join_all((0..100).map(|n| leader.propose(set(n, "x")))).await;
    assert!(results[0].is_ok());
    assert_eq!(results[99], Err(Error::Overloaded));
    assert_eq!(cluster.value(0, "99"), None);
    let larger_than_the_queue = set("a", &"x".repeat(20_000));
    leader.propose(larger_than_the_queue).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_largest_command_is_replicated_and_a_larger_one_refused() {
    let cluster = Cluster::running(3, Settings::default()).await;
    let leader = cluster.replica(cluster.leader().await);
    let largest = set("a", &"x".repeat(MAX_COMMAND_BYTES - 2));
    leader.propose(largest).await.unwrap();
    cluster.assert_agreement().await;

    let bytes = MAX_COMMAND_BYTES + 1;
    let refused = leader.propose(vec![0; bytes].into()).await;
    assert_eq!(refused, Err(Error::TooLarge { bytes }));
}

#[tokio::test(start_paused = true)]
async fn followers_name_the_leader_and_read_the_latest_write() {
    let cluster = Cluster::running(5, Settings::default()).await;
    let leader = cluster.leader().await;
    for follower in cluster.others(leader) {
        let replica = cluster.replica(follower);
        let hint = Some(leader.to_string());
        let refused = replica.propose(set("a", "lost")).await;
        assert_eq!(refused, Err(Error::NotLeader { leader: hint }));

        let value = follower.to_string();
        let written = cluster.commit(set("a", &value)).await.index;
        for applied in join_all((0..50).map(|_| replica.read_barrier())).await {
            assert!(applied.unwrap() >= written);
        }
        assert_eq!(cluster.value(follower, "a").unwrap(), value);
        assert!(cluster.published(follower).index >= written);
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_missed_a_write_does_not_pass_a_barrier() {
    let cluster = Cluster::running(3, Settings::default()).await;
    let leader = cluster.leader().await;
    let term = cluster.replica(leader).status().term;
    let follower = cluster.others(leader)[0];
    cluster.isolate(follower);
    cluster.commit(set("a", "1")).await;
    let replica = cluster.replica(follower);
    assert_eq!(replica.read_barrier().await, Err(Error::NoQuorum));
    assert!(!replica.status().in_touch);

    sleep(Duration::from_secs(4)).await;
    cluster.heal();
    cluster.assert_agreement().await;
    assert_eq!(replica.status().term, term, "it deposed the leader");
}

#[tokio::test(start_paused = true)]
async fn an_isolated_leader_gives_up_and_is_replaced() {
    let cluster = Cluster::running(3, Settings::default()).await;
    cluster.commit(set("a", "kept")).await;
    let old = cluster.leader().await;
    let replica = cluster.replica(old);
    cluster.isolate(old);
    let isolated = Instant::now();
    let (write, read) = tokio::join!(replica.propose(set("a", "lost")), replica.read_barrier());
    assert_eq!(write, Err(Error::OutcomeUnknown));
    assert_eq!(read, Err(Error::NoQuorum));
    assert!(isolated.elapsed() < Duration::from_millis(1500));
    let status = replica.status();
    assert!(!status.in_touch && !status.leading && status.leader.is_none());
    let refused = replica.propose(set("a", "lost")).await;
    assert_eq!(refused, Err(Error::NotLeader { leader: None }));

    let new = cluster.leader_among(&cluster.others(old)).await;
    let written = cluster.replica(new).propose(set("a", "new")).await;
    assert_eq!(written.unwrap().outcome, "kept");
    cluster.heal();
    cluster.assert_agreement().await;
    assert_eq!(cluster.value(old, "a").unwrap(), "new");
}

#[tokio::test(start_paused = true)]
async fn a_large_entry_that_was_overwritten_is_not_applied_from_memory() {
    let cluster = Cluster::running(3, Settings::default()).await;
    let old = cluster.leader().await;
    cluster.isolate(old);
    let large = set("lost", &"x".repeat(1 << 20));
    assert_eq!(cluster.replica(old).propose(large).await, Err(Error::OutcomeUnknown));
    cluster.leader_among(&cluster.others(old)).await;
    cluster.heal();
    cluster.assert_agreement().await;
    assert_eq!(cluster.value(old, "lost"), None);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_reaches_only_a_minority_lets_the_rest_elect() {
    let mut cluster = Cluster::running(5, Settings::default()).await;
    let old = cluster.leader().await;
    let others = cluster.others(old);
    cluster.stop(others[3]).await;
    // The only quorum left needs the one follower that still hears the old leader.
    cluster.cut(old, &others[1..]);
    let new = cluster.leader_among(&others[..3]).await;
    cluster.replica(new).propose(set("a", "1")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_minority_is_out_of_touch_even_with_the_leader_in_it() {
    let mut cluster = Cluster::running(5, Settings::default()).await;
    let others = cluster.others(cluster.leader().await);
    for &number in &others[1..] {
        cluster.stop(number).await;
    }
    let follower = cluster.replica(others[0]).clone();
    eventually("it notices", || (!follower.status().in_touch).then_some(())).await;
    for _ in 0..50 {
        sleep(Duration::from_millis(100)).await;
        assert!(!follower.status().in_touch);
    }
    cluster.start(others[1]).await;
    cluster.commit(set("a", "1")).await;
}

#[tokio::test(start_paused = true)]
async fn a_read_rides_out_the_death_of_the_leader() {
    let mut cluster = Cluster::running(3, Settings::default()).await;
    let written = cluster.commit(set("a", "1")).await.index;
    let old = cluster.leader().await;
    let stopped = cluster.replica(old).clone();
    cluster.stop(old).await;
    let survivor = cluster.others(old)[0];
    assert!(cluster.replica(survivor).read_barrier().await.unwrap() > written);

    assert_eq!(stopped.stopped().await, Ok(()));
    assert_eq!(stopped.status().role, Role::Stopped);
    assert_eq!(stopped.propose(set("a", "2")).await, Err(Error::Stopped));
    assert_eq!(stopped.read_barrier().await, Err(Error::Stopped));
    assert_eq!(stopped.wait_applied(written).await, Ok(()));
    assert_eq!(stopped.wait_applied(written + 1).await, Err(Error::Stopped));
}

#[tokio::test(start_paused = true)]
async fn leadership_goes_to_a_live_follower_without_an_election_timeout() {
    let settings = Settings::default();
    let mut cluster = Cluster::running(3, settings.clone()).await;
    let old = cluster.leader().await;
    let others = cluster.others(old);
    cluster.stop(others[1]).await;
    cluster.commit(set("a", "1")).await;

    let began = Instant::now();
    cluster.replica(old).transfer_leadership().await.unwrap();
    assert_eq!(cluster.leader().await, others[0]);
    assert!(began.elapsed() < settings.election_timeout_min);

    let single = Cluster::running(1, settings).await;
    let only = single.replica(single.leader().await);
    assert_eq!(only.transfer_leadership().await, Err(Error::NoSuccessor));
}
