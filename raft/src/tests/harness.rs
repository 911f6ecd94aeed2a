//! A cluster in one process, joined by in-memory pipes that a test can cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::ledger::{Ledger, Published, set};
use crate::{
    BoxIo, ChangeError, Committed, Connector, Error, Failure, Member, MemoryStore, Replica, Settings, StartError,
    Store, Waiting,
};

const SYNC_DELAY: Duration = Duration::from_millis(3);

/// Waits for `condition`, and fails the test if it never comes.
pub async fn eventually<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        if let Some(found) = condition() {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting until {what}");
}

/// Members are named by their number, from 0.
pub fn member(number: usize) -> Member {
    Member { name: number.to_string(), address: format!("host{number}") }
}

pub fn members(count: usize) -> Vec<Member> {
    (0..count).map(member).collect()
}

#[derive(Default)]
struct Network {
    listeners: Mutex<BTreeMap<String, mpsc::UnboundedSender<BoxIo>>>,
    /// Pairs of addresses, in both orders.
    cuts: watch::Sender<BTreeSet<(String, String)>>,
}

#[derive(Clone)]
struct Dialler {
    network: Arc<Network>,
    from: String,
}

impl Connector for Dialler {
    async fn connect(&self, member: &Member) -> io::Result<BoxIo> {
        let link = (self.from.clone(), member.address.clone());
        let mut cuts = self.network.cuts.subscribe();
        if cuts.borrow().contains(&link) {
            std::future::pending::<()>().await;
        }
        let (dialled, mut near) = tokio::io::duplex(1 << 16);
        let (accepted, mut far) = tokio::io::duplex(1 << 16);
        let listener = self.network.listeners.lock().get(&link.1).cloned();
        listener.and_then(|listener| listener.send(Box::new(accepted)).ok()).ok_or(io::ErrorKind::ConnectionRefused)?;
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = cuts.wait_for(|cuts| cuts.contains(&link)) => {}
                _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
            }
            // A cut connection goes silent for good. Neither end is told.
            std::future::pending().await
        });
        Ok(Box::new(dialled))
    }
}

pub struct Cluster {
    pub members: Vec<Member>,
    pub stores: Vec<Arc<dyn Store>>,
    pub settings: Settings,
    network: Arc<Network>,
    running: BTreeMap<usize, (Replica, Arc<Mutex<Published>>)>,
}

impl Cluster {
    /// A cluster with no replica running yet.
    pub fn on(stores: Vec<Arc<dyn Store>>, settings: Settings) -> Self {
        Self { members: members(stores.len()), stores, settings, network: Arc::default(), running: BTreeMap::new() }
    }

    pub fn in_memory(count: usize, settings: Settings) -> (Self, Vec<MemoryStore>) {
        let disks: Vec<_> = (0..count).map(|_| MemoryStore::new(SYNC_DELAY)).collect();
        let stores = disks.iter().map(|disk| Arc::new(disk.clone()) as _);
        (Self::on(stores.collect(), settings), disks)
    }

    pub async fn running(count: usize, settings: Settings) -> Self {
        let (mut cluster, _) = Self::in_memory(count, settings);
        cluster.start_all().await;
        cluster
    }

    pub async fn try_start(&mut self, number: usize) -> Result<(), StartError> {
        let (name, address) = (number.to_string(), format!("host{number}"));
        let (listener, accepted) = mpsc::unbounded_channel();
        let network = self.network.clone();
        network.listeners.lock().insert(address.clone(), listener);
        let ledger = Ledger::default();
        let published = ledger.published.clone();
        let replica = Replica::start(
            &name,
            &self.members,
            self.settings.clone(),
            self.stores[number].clone(),
            ledger,
            Dialler { network, from: address },
            UnboundedReceiverStream::new(accepted).map(Ok),
        );
        self.running.insert(number, (replica.await?, published));
        Ok(())
    }

    pub async fn start(&mut self, number: usize) {
        self.try_start(number).await.unwrap();
    }

    pub async fn start_all(&mut self) {
        for number in 0..self.stores.len() {
            self.start(number).await;
        }
    }

    /// Has all replicas meet, and agree on a first write.
    pub async fn found(&mut self) {
        self.start_all().await;
        self.commit(set("first", "x")).await;
        self.assert_agreement().await;
    }

    /// Starts one more replica, with an empty store and every replica in its list.
    pub async fn newcomer(&mut self) -> Member {
        let number = self.stores.len();
        self.stores.push(Arc::new(MemoryStore::new(SYNC_DELAY)));
        self.members = members(number + 1);
        self.start(number).await;
        member(number)
    }

    pub async fn restart_on(&mut self, number: usize, store: MemoryStore) {
        if self.running.contains_key(&number) {
            self.stop(number).await;
        }
        self.stores[number] = Arc::new(store);
        self.start(number).await;
    }

    pub async fn wipe(&mut self, number: usize) {
        self.restart_on(number, MemoryStore::new(SYNC_DELAY)).await;
    }

    /// Waits for a replica to stop by itself.
    pub async fn failure(&mut self, number: usize) -> Failure {
        let failure = eventually("it stops", || self.replica(number).failure()).await;
        assert_eq!(self.replica(number).stopped().await, Err(failure.to_string()));
        self.stop(number).await;
        failure
    }

    pub async fn assert_stays_stopped(&mut self, number: usize, failure: Failure) {
        assert_eq!(self.failure(number).await, failure);
        assert!(matches!(self.try_start(number).await, Err(StartError::Failed(again)) if again == failure));
    }

    pub async fn assert_waits(&self, number: usize, waiting: Waiting) {
        let what = format!("replica {number} says: {waiting}");
        eventually(&what, || self.replica(number).status().waiting.filter(|now| *now == waiting)).await;
    }

    /// Makes a change on whichever replica leads, as an operator's command would.
    pub async fn change<T>(&self, call: impl AsyncFn(&Replica) -> Result<T, ChangeError>) -> Result<T, ChangeError> {
        loop {
            match call(self.replica(self.leader().await)).await {
                Err(ChangeError::NotLeader { .. } | ChangeError::Interrupted) => {}
                outcome => return outcome,
            }
        }
    }

    /// The members' names as the leader has them, a learner's followed by `?`.
    pub async fn roster(&self) -> String {
        let members = self.replica(self.leader().await).members().into_iter();
        let names = members.map(|one| one.member.name + if one.role == crate::Role::Learner { "?" } else { "" });
        names.collect::<Vec<_>>().join(" ")
    }

    pub async fn stop(&mut self, number: usize) {
        self.running.remove(&number).unwrap().0.shutdown().await;
    }

    pub async fn stop_all(&mut self) {
        let running = std::mem::take(&mut self.running);
        futures_util::future::join_all(running.values().map(|(replica, _)| replica.shutdown())).await;
    }

    pub fn replica(&self, number: usize) -> &Replica {
        &self.running[&number].0
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.running.values().map(|(one, _)| one.clone()).collect()
    }

    pub fn published(&self, number: usize) -> parking_lot::MutexGuard<'_, Published> {
        self.running[&number].1.lock()
    }

    pub fn value(&self, number: usize, key: &str) -> Option<Bytes> {
        self.published(number).values.get(key.as_bytes()).cloned()
    }

    pub fn others(&self, number: usize) -> Vec<usize> {
        (0..self.stores.len()).filter(|&n| n != number).collect()
    }

    pub fn cut(&self, number: usize, from: &[usize]) {
        self.network.cuts.send_modify(|cuts| {
            for other in from {
                let (one, other) = (format!("host{number}"), format!("host{other}"));
                cuts.extend([(one.clone(), other.clone()), (other, one)]);
            }
        });
    }

    pub fn isolate(&self, number: usize) {
        self.cut(number, &self.others(number));
    }

    pub fn heal(&self) {
        self.network.cuts.send_modify(BTreeSet::clear);
    }

    pub async fn leader_among(&self, numbers: &[usize]) -> usize {
        let leads = |number: &usize| self.replica(*number).status().leading;
        eventually("a replica leads", || numbers.iter().copied().find(leads)).await
    }

    /// The leader, once every running replica that it counts as a voter names it.
    pub async fn leader(&self) -> usize {
        eventually("all agree on a leader", || {
            let (&leader, (replica, _)) = self.running.iter().find(|(_, (one, _))| one.status().leading)?;
            let voters = replica.members().into_iter().filter(|one| one.role == crate::Role::Follower);
            let voters = voters.filter_map(|one| self.running.get(&one.member.name.parse().ok()?));
            let mut statuses = voters.map(|(one, _)| one.status()).filter(|status| status.waiting.is_none());
            statuses.all(|status| status.leader == Some(leader.to_string())).then_some(leader)
        })
        .await
    }

    /// Proposes until a leader commits, as a client would.
    pub async fn commit(&self, command: Bytes) -> Committed {
        for _ in 0..10 {
            let leader = self.replica(self.leader().await);
            match leader.propose(command.clone()).await {
                Ok(committed) => return committed,
                Err(Error::NotLeader { .. } | Error::OutcomeUnknown) => {}
                Err(error) => panic!("{error}"),
            }
            tokio::time::sleep(self.settings.election_timeout_min).await;
        }
        panic!("no leader committed the command");
    }

    /// Waits until the running replicas are at one index, and checks that they agree on its digest
    /// and on every key, in memory and in the store.
    pub async fn assert_agreement(&self) {
        let leader = self.leader().await;
        eventually("all have applied the same", || {
            let mut applied = self.running.values().map(|(one, _)| one.status().applied);
            let target = self.replica(leader).status().applied;
            applied.all(|index| index == target).then_some(())
        })
        .await;
        let expected = self.published(leader).values.clone();
        for (&number, (replica, _)) in &self.running {
            assert_eq!(replica.digest(), self.replica(leader).digest());
            let view = replica.state_view();
            let stored: BTreeMap<_, _> = view.scan(b"").map(Result::unwrap).collect();
            assert!(stored == expected, "replica {number} stores other keys");
            assert!(self.published(number).values == expected);
        }
    }
}
