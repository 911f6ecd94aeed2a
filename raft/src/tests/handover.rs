//! Planned changes of leader, on a paused clock where a sync takes 3 ms.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::harness::Cluster;
use super::ledger::set;
use crate::{ChangeError, Error, Settings};

#[tokio::test(start_paused = true)]
async fn a_handover_under_load_leaves_no_outcome_unknown_and_waits_for_no_timer() {
    for stops in [false, true] {
        let mut cluster = Cluster::running(3, Settings::default()).await;
        let old = cluster.leader().await;
        let replica = cluster.replica(old).clone();
        let writers = join_all((0..8).map(async |writer| {
            let mut written = 0;
            loop {
                match replica.propose(set(format!("{writer}.{written}"), "x")).await {
                    Ok(_) => written += 1,
                    Err(error) => return (writer, written, error),
                }
            }
        }));
        let handover = async {
            sleep(Duration::from_millis(20)).await;
            let began = Instant::now();
            if stops {
                replica.hand_over_and_stop().await
            } else {
                replica.transfer_leadership().await.unwrap()
            }
            began
        };
        let (writers, began) = tokio::join!(writers, handover);
        if stops {
            cluster.stop(old).await;
        }
        let new = cluster.leader().await;
        cluster.commit(set("a", "1")).await;
        assert!(began.elapsed() < cluster.settings.heartbeat_interval, "{:?}", began.elapsed());

        for (writer, written, error) in writers {
            let redirected = error == Error::NotLeader { leader: Some(new.to_string()) };
            assert!(redirected || stops && error == Error::Stopped, "{error:?}");
            assert!(cluster.value(new, &format!("{writer}.{}", written - 1)).is_some());
            assert!(cluster.value(new, &format!("{writer}.{written}")).is_none());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_successor_fails_goes_on_leading() {
    let cluster = Cluster::running(3, Settings::default()).await;
    let number = cluster.leader().await;
    let (leader, lost) = (cluster.replica(number), cluster.others(number)[0]);
    let (name, term) = (lost.to_string(), leader.status().term);
    cluster.assert_agreement().await;

    // The successor is chosen at once, and cut off while the entry in flight is being synced.
    let fault = async {
        sleep(Duration::from_millis(1)).await;
        cluster.isolate(lost);
        leader.propose(set("held back", "x")).await
    };
    let (handover, first, second) = tokio::join!(leader.hand_over(Some(&name)), leader.propose(set("a", "1")), fault);
    assert_eq!(handover, Err(ChangeError::NoSuccessor));
    assert!(first.is_ok() && second.is_ok());
    assert_eq!(leader.hand_over(Some(&name)).await, Err(ChangeError::UnfitSuccessor(name)));
    assert_eq!(leader.hand_over(Some("9")).await, Err(ChangeError::NoSuchMember("9".into())));
    assert_eq!(leader.status().term, term);
}

/// A successor that forwarded the request drops it just as it stands.
#[tokio::test(start_paused = true)]
async fn a_handover_that_its_caller_abandons_costs_no_election() {
    let mut handed_over = 0;
    for patience in (0..20).map(Duration::from_millis) {
        let cluster = Cluster::running(3, Settings::default()).await;
        let old = cluster.leader().await;
        let (replica, term) = (cluster.replica(old), cluster.replica(old).status().term);
        let writer = async { while replica.propose(set("a", "1")).await.is_ok() {} };
        let watched = cluster.settings.election_timeout_min / 2;
        let _ = tokio::join!(timeout(patience, replica.hand_over(None)), timeout(watched, writer));
        sleep(cluster.settings.heartbeat_interval).await;

        let status = replica.status();
        assert!(status.leader.is_some() && status.term <= term + 1, "after {patience:?}: {status:?}");
        handed_over += status.term - term;
    }
    assert!(handed_over > 0);
}
