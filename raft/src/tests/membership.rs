//! Adding, removing and replacing members.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::durability::purging_often;
use super::harness::{Cluster, eventually, member};
use super::ledger::set;
use crate::{ChangeError, Failure, Joined, Member, Role, Settings, Waiting};

async fn add(cluster: &Cluster, member: &Member) -> Result<Joined, ChangeError> {
    cluster.change(async |leader| leader.add_member(member, 0).await).await
}

async fn remove(cluster: &Cluster, number: usize) -> Result<(), ChangeError> {
    cluster.change(async |leader| leader.remove_member(&number.to_string()).await).await
}

pub async fn replace(cluster: &Cluster, old: usize, new: usize) -> Result<Joined, ChangeError> {
    cluster.change(async |leader| leader.replace_member(&old.to_string(), &member(new), 0).await).await
}

#[tokio::test(start_paused = true)]
async fn three_replicas_become_five_and_then_three_under_load() {
    let mut cluster = Cluster::running(3, purging_often()).await;
    let first_leader = cluster.leader().await;
    let newcomers = [cluster.newcomer().await, cluster.newcomer().await];
    cluster.assert_waits(3, Waiting::Admission).await;

    let (done, acknowledged) = (Cell::new(false), RefCell::new(Vec::new()));
    let load = join_all(cluster.replicas().into_iter().enumerate().map(async |(writer, replica)| {
        for key in (0..).map(|n| format!("{writer}.{n}")).take_while(|_| !done.get()) {
            match replica.propose(set(&key, "x")).await {
                Ok(_) => acknowledged.borrow_mut().push(key),
                Err(error) => assert_ne!(error, crate::Error::OutcomeUnknown),
            }
            sleep(Duration::from_millis(5)).await;
        }
    }));
    let leavers = [first_leader, (first_leader + 1) % 3];
    let changes = async {
        sleep(Duration::from_millis(300)).await;
        for newcomer in &newcomers {
            assert_eq!(add(&cluster, newcomer).await, Ok(Joined::Now));
        }
        assert_eq!(cluster.roster().await, "0 1 2 3 4");
        for leaver in leavers {
            remove(&cluster, leaver).await.unwrap();
        }
        done.set(true);
    };
    tokio::join!(load, changes);

    for leaver in leavers {
        cluster.assert_stays_stopped(leaver, Failure::Removed).await;
    }
    assert_eq!(cluster.roster().await, format!("{} 3 4", (first_leader + 2) % 3));
    cluster.assert_agreement().await;
    assert!(cluster.published(3).loads > 1, "it needed no snapshot");
    assert!(acknowledged.borrow().len() > 30);
    assert!(acknowledged.borrow().iter().all(|key| cluster.value(4, key).is_some()));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_is_completed_whenever_its_leader_fails() {
    let mut resumed = 0;
    for millis in (0..160).step_by(8) {
        let mut cluster = Cluster::running(5, Settings::default()).await;
        let leader = cluster.leader().await;
        let old = cluster.others(leader)[0];
        let newcomer = cluster.newcomer().await;
        let replica = cluster.replica(leader).clone();
        let name = old.to_string();
        timeout(Duration::from_millis(millis), replica.replace_member(&name, &newcomer, 0)).await.ok();
        cluster.stop(leader).await;

        let expected: Vec<_> = cluster.others(old).iter().map(usize::to_string).collect();
        let inherited = cluster.roster().await;
        if !inherited.contains('5') {
            assert_eq!(replace(&cluster, old, 5).await, Ok(Joined::Now));
        } else if inherited != expected.join(" ") {
            resumed += 1;
        }
        assert_eq!(cluster.failure(old).await, Failure::Removed);
        assert_eq!(cluster.roster().await, expected.join(" "));
        assert_eq!(replace(&cluster, old, 5).await, Ok(Joined::Earlier));
        cluster.start(leader).await;
        cluster.assert_agreement().await;
    }
    assert!(resumed > 2, "only {resumed} failures fell in the middle");
}

#[tokio::test(start_paused = true)]
async fn the_leader_can_be_replaced_even_if_it_is_alone() {
    for count in [1, 3] {
        let mut cluster = Cluster::running(count, Settings::default()).await;
        let old = cluster.leader().await;
        cluster.commit(set("a", "1")).await;
        cluster.newcomer().await;
        replace(&cluster, old, count).await.unwrap();
        assert_eq!(cluster.failure(old).await, Failure::Removed);
        assert_eq!(cluster.commit(set("a", "2")).await.outcome, "1");
        assert_eq!(cluster.replica(cluster.leader().await).members().len(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn unsafe_changes_are_refused_and_change_nothing() {
    let mut cluster = Cluster::running(3, Settings::default()).await;
    let leader = cluster.leader().await;
    let [live, down] = cluster.others(leader)[..] else { panic!() };
    let refusal = cluster.replica(live).remove_member("0").await;
    assert_eq!(refusal, Err(ChangeError::NotLeader { leader: Some(leader.to_string()) }));
    cluster.stop(down).await;
    let no_majority = Err(ChangeError::NoMajority { voters: 2, absent: vec![down.to_string()] });
    assert_eq!(remove(&cluster, live).await, no_majority);
    assert_eq!(remove(&cluster, leader).await, no_majority);
    assert_eq!(remove(&cluster, 7).await, Err(ChangeError::NoSuchMember("7".into())));
    assert_eq!(replace(&cluster, 7, 8).await, Err(ChangeError::NoSuchMember("7".into())));
    assert!(matches!(add(&cluster, &member(3)).await, Err(ChangeError::Unreachable { .. })));

    cluster.newcomer().await;
    let at = |name: &str, address: &str| Member { name: name.into(), address: address.into() };
    assert_eq!(add(&cluster, &at("1", "host3")).await, Err(ChangeError::DuplicateName("1".into())));
    let taken = ChangeError::DuplicateAddress { address: "host1".into(), owner: "1".into() };
    assert_eq!(add(&cluster, &at("3", "host1")).await, Err(taken));
    let misnamed = add(&cluster, &at("4", "host3")).await.unwrap_err();
    assert_eq!(misnamed.to_string(), "the replica at host3 is called 3, not 4");

    cluster.members = vec![member(3)];
    cluster.wipe(3).await;
    cluster.leader_among(&[3]).await;
    let replica = cluster.replica(leader);
    assert_eq!(replica.add_member(&member(3), 0).await, Err(ChangeError::ForeignCluster("3".into())));
    assert_eq!(cluster.replica(3).remove_member("3").await, Err(ChangeError::LastVoter("3".into())));
    assert_eq!((replica.status().leading, replica.status().members.len(), replica.status().applied), (true, 3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_learner_that_stalls_blocks_other_changes_until_it_is_removed() {
    let mut cluster = Cluster::running(3, Settings::default()).await;
    let leader = cluster.replica(cluster.leader().await).clone();
    let (stalled, next) = (cluster.newcomer().await, cluster.newcomer().await);
    let cut = async {
        leader.watch().wait_for(|status| status.members.len() == 4).await.unwrap();
        cluster.isolate(3);
    };
    let (outcome, ()) = tokio::join!(leader.add_member(&stalled, 0), cut);
    assert_eq!(outcome, Err(ChangeError::Stalled { name: "3".into() }));
    assert_eq!(cluster.roster().await, "0 1 2 3?");
    let busy = ChangeError::StillJoining { name: "3".into() };
    assert_eq!(add(&cluster, &next).await, Err(busy.clone()));
    assert_eq!(remove(&cluster, 1).await, Err(busy));

    remove(&cluster, 3).await.unwrap();
    assert_eq!(add(&cluster, &next).await, Ok(Joined::Now));
    assert_eq!(cluster.roster().await, "0 1 2 4");
}

#[tokio::test(start_paused = true)]
async fn of_two_changes_at_once_only_one_is_made() {
    let cluster = Cluster::running(3, Settings::default()).await;
    let number = cluster.leader().await;
    let (leader, names) = (cluster.replica(number), cluster.others(number).into_iter().map(|n| n.to_string()));
    let outcomes = join_all(names.map(async |name| leader.remove_member(&name).await)).await;
    assert!(outcomes.contains(&Ok(())) && outcomes.contains(&Err(ChangeError::Overtaken)), "{outcomes:?}");
    assert_eq!(leader.members().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_replica_removed_while_down_learns_it_and_disturbs_nobody() {
    let mut cluster = Cluster::running(3, Settings::default()).await;
    let leader = cluster.leader().await;
    cluster.assert_agreement().await;
    let leaver = cluster.others(leader)[0];
    cluster.stop(leaver).await;
    remove(&cluster, leaver).await.unwrap();
    let term = cluster.replica(leader).status().term;
    sleep(Duration::from_secs(2)).await;
    cluster.start(leaver).await;
    cluster.assert_stays_stopped(leaver, Failure::Removed).await;
    assert_eq!(cluster.replica(leader).status().term, term);

    cluster.wipe(leaver).await;
    assert_eq!(add(&cluster, &member(leaver)).await, Ok(Joined::Now));
    cluster.assert_agreement().await;
}

#[tokio::test(start_paused = true)]
async fn members_carry_their_data_and_feature_levels() {
    let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
    for number in 0..3 {
        cluster.settings.member_data = format!("data {number}").into();
        cluster.settings.feature_level = 3 + number as u32;
        cluster.start(number).await;
    }
    let index = cluster.commit(set("a", "1")).await.index;
    cluster.assert_agreement().await;
    cluster.change(async |leader| leader.hand_over(Some("1")).await).await.unwrap();
    let leader = cluster.replica(1).clone();
    let level_is =
        async |level| eventually("it is", || (leader.status().feature_level == Some(level)).then_some(())).await;
    level_is(3).await;
    eventually("all answer", || leader.members().iter().all(|one| one.matched >= Some(index)).then_some(())).await;
    for (number, one) in leader.members().into_iter().enumerate() {
        assert_eq!((one.member, one.data), (member(number), format!("data {number}").into()));
        assert_eq!(one.role, if number == 1 { Role::Leader } else { Role::Follower });
        assert_eq!(one.feature_level, Some(3 + number as u32));
        assert!(one.last_contact.unwrap() < Duration::from_millis(200));
    }

    cluster.stop(0).await;
    sleep(Duration::from_secs(3)).await;
    assert!(leader.members()[0].last_contact.unwrap() >= Duration::from_secs(3));
    cluster.settings.member_data = "moved".into();
    cluster.start(0).await;
    level_is(4).await;
    eventually("all know", || (cluster.replica(2).members()[0].data == "moved").then_some(())).await;

    cluster.settings.feature_level = 2;
    let old = cluster.newcomer().await;
    assert_eq!(leader.add_member(&old, 4).await, Err(ChangeError::TooOld { name: "3".into(), level: 2, floor: 4 }));
    leader.add_member(&old, 2).await.unwrap();
    level_is(2).await;

    // A member that the new leader has not heard from could be at any level.
    cluster.stop(3).await;
    leader.hand_over(Some("2")).await.unwrap();
    sleep(Duration::from_secs(3)).await;
    assert_eq!(cluster.replica(2).status().feature_level, None);
}
