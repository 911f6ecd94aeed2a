//! The operator changes the replicas, takes backups and revokes a certificate. Each change is seen
//! through before the next, as the manual asks.

use std::time::Duration;

use futures_util::FutureExt;
use muster_agent::Agent;
use muster_proto::net::{self, Role, host_port};
use muster_proto::pb::change_request::Change;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, Cause, cluster_change, replica_change::Action};
use rand::seq::{IndexedRandom, IteratorRandom};
use tokio::time::sleep;

use super::client::{Client, ROOT};
use super::{Deed, keep_busy};
use crate::sim::flaw::Flaw;
use crate::sim::ledger::Check;
use crate::sim::replica::Chores;
use crate::sim::site::{API_PORT, GUEST, RAFT_PORT};

const LONGEST_PAUSE_MS: u64 = 1200;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const FEWEST_REPLICAS: usize = 3;

pub(super) const DEEDS: &[Deed<Operator>] = &[
    ("add a replica", 4, |operator| operator.add().boxed()),
    ("remove a replica", 4, |operator| operator.remove().boxed()),
    ("wipe a replica and replace it", 3, |operator| operator.wipe().boxed()),
    ("replace a replica by another host", 3, |operator| operator.replace().boxed()),
    ("transfer the leadership", 2, |operator| operator.transfer().boxed()),
    ("take a backup", 2, |operator| async { back_up(&mut operator.root).await.map(drop) }.boxed()),
    ("revoke a certificate", 2, |operator| operator.revoke().boxed()),
];

pub struct Operator {
    pub root: Client,
    pub chores: Chores,
}

impl AsMut<Client> for Operator {
    fn as_mut(&mut self) -> &mut Client {
        &mut self.root
    }
}

pub async fn work(mut root: Client, chores: Chores, end: Duration) {
    // Before the cluster is founded, a wiped founder would only be a founder.
    while root.queue(&[]).await.is_none() {}
    keep_busy(Operator { root, chores }, DEEDS, LONGEST_PAUSE_MS, end).await;
}

impl Operator {
    fn members(&self) -> Vec<String> {
        self.root.ledger.lock().replicas.wanted.clone()
    }

    fn any_member(&mut self) -> Option<String> {
        self.members().choose(&mut self.root.random).cloned()
    }

    fn any_spare(&mut self) -> Option<String> {
        let site = self.root.ledger.lock().site.clone();
        let members = self.members();
        let spares = site.replicas.iter().chain(&site.spares).filter(|host| !members.contains(host));
        spares.choose(&mut self.root.random).cloned()
    }

    /// The refusal, if there is one. It waits for the outcome, since a change that was given up on could
    /// arrive after the next.
    async fn ask(&mut self, action: cluster_change::Action) -> Option<pb::Refusal> {
        let mut root = self.root.as_user(ROOT);
        root.is_impatient = false;
        root.ledger.lock().note(format_args!("asking for {action:?}"));
        let change = Change::Cluster(pb::ClusterChange { action: Some(action) });
        loop {
            if let Some(outcome) = root.change(change.clone()).await {
                return outcome.refusal;
            }
        }
    }

    /// Whether it was made. Faults are a reason to refuse it.
    async fn try_change(&mut self, action: Action) -> bool {
        let refusal = self.ask(cluster_change::Action::Replicas(pb::ReplicaChange { action: Some(action) })).await;
        let mut ledger = self.root.ledger.lock();
        match &refusal {
            None => ledger.note(format_args!("the replicas are changed")),
            Some(refusal) if refusal.cause() == Cause::InvalidRequest => {
                ledger.note_count("changes of replicas refused", refusal.details.join("; "));
            }
            Some(refusal) => ledger.fail(Check::Accepted, format!("a change of replicas was refused: {refusal:?}")),
        }
        refusal.is_none()
    }

    async fn insist(&mut self, action: Action) -> Option<()> {
        while !self.try_change(action.clone()).await {
            sleep(RETRY_PAUSE).await;
        }
        Some(())
    }

    /// Starts `name` with an empty store, and has it join in place of `replaces`, unless that is empty.
    pub async fn admit(&mut self, name: String, replaces: String) -> Option<()> {
        let mut members = self.members();
        members.retain(|member| ![&name, &replaces].contains(&member));
        members.push(name.clone());
        self.chores.lock().push((name.clone(), members.clone()));
        self.root.ledger.lock().replicas.wanted = members;
        self.insist(Action::Add(pb::Newcomer { address: host_port(&name, RAFT_PORT), name, replaces })).await
    }

    async fn add(&mut self) -> Option<()> {
        let spare = self.any_spare()?;
        self.admit(spare, String::new()).await
    }

    async fn wipe(&mut self) -> Option<()> {
        let member = self.any_member()?;
        self.admit(member.clone(), member).await
    }

    async fn replace(&mut self) -> Option<()> {
        let (spare, member) = (self.any_spare()?, self.any_member()?);
        self.admit(spare, member).await
    }

    async fn remove(&mut self) -> Option<()> {
        let member = self.any_member().filter(|_| self.members().len() > FEWEST_REPLICAS)?;
        self.root.ledger.lock().replicas.wanted.retain(|other| *other != member);
        self.insist(Action::Remove(member)).await
    }

    async fn transfer(&mut self) -> Option<()> {
        let to = self.any_member()?;
        self.try_change(Action::HandOver(pb::Handover { to, from: String::new() })).await.then_some(())
    }

    async fn revoke(&mut self) -> Option<()> {
        let revocation = pb::Revocation { role: Role::Login.to_string(), name: GUEST.into(), issued_until: 0 };
        if self.root.flaw != Some(Flaw::IgnoredRevocation)
            && let Some(refusal) = self.ask(cluster_change::Action::Revoke(revocation)).await
        {
            self.root.ledger.lock().fail(Check::Accepted, format!("a revocation was refused: {refusal:?}"));
        }
        self.root.ledger.lock().is_guest_revoked = true;
        Some(())
    }

    pub async fn resume(&mut self) -> bool {
        self.ask(cluster_change::Action::Resume(pb::Empty {})).await.is_none()
    }
}

pub async fn back_up(root: &mut Client) -> Option<Vec<u8>> {
    let committed = root.ledger.lock().decided.index;
    let pieces = root.pieces(Query::Backup(pb::Empty {})).await?;
    let backup: Vec<u8> = pieces.into_iter().flat_map(|piece| piece.backup).collect();
    root.ledger.lock().backed_up(committed, muster_raft::verify_backup(&backup[..]));
    Some(backup)
}

/// Asks each replica, as the guest, for what needs no quorum, once the cluster has settled.
pub async fn try_guest(root: Client, guest: Agent) {
    let caller = Some(pb::Caller { user: Some(pb::User::default()), ..Default::default() });
    let request = pb::QueryRequest { caller, stale: true, query: Some(Query::Licenses(pb::Empty {})) };
    let members = root.ledger.lock().replicas.wanted.clone();
    guest
        .replicas()
        .replace(members.into_iter().map(|name| net::ReplicaAddress { address: host_port(&name, API_PORT), name }));
    for (replica, channel) in guest.replicas().channels() {
        let answer = net::client(channel).query(request.clone()).await;
        let mut ledger = root.ledger.lock();
        if answer.is_ok() == ledger.is_guest_revoked {
            ledger.fail(Check::Revoked, format!("{} gives the guest {:?}", replica.name, answer.map(|_| "an answer")));
        }
    }
}
