//! Changes of the members and of the leader.
//!
//! Each entry adds or removes at most one voter. What remains to be done is written in the
//! membership itself: a learner is to be promoted, and a member that another `replaces` is to go
//! once that one votes. So whoever leads can complete a change that another began.

mod error;
mod handover;
mod requests;
mod roster;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::raft::ClientWriteResponse;
use openraft::{ChangeMembers, EntryPayload, Precondition};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

pub use self::error::ChangeError;
pub use self::requests::Joined;
use self::roster::{Pending, Roster};
use crate::context::Context;
use crate::greeter::Greeter;
use crate::monitor::matched;
use crate::status::Role;
use crate::types::{MemberId, Metrics, Types};
use crate::wire::Seat;

type Written = Result<ClientWriteResponse<Types>, RaftError<Types, ClientWriteError<Types>>>;

#[derive(Clone)]
pub(crate) struct Steward {
    pub greeter: Arc<Greeter>,
    pub context: Arc<Context>,
    /// The proposer's. Whoever holds them all keeps the log from growing.
    pub entry_slots: Arc<Semaphore>,
}

impl Steward {
    /// Completes changes while this replica leads.
    pub(crate) async fn run(self: Arc<Self>) {
        let settings = &self.context.settings;
        loop {
            self.context.until(|status| status.leading).await;
            if let Err(error) = self.step().await {
                tracing::debug!(%error, "a change of the replicas cannot go on yet");
                sleep(settings.election_timeout_min).await;
            }
            sleep(settings.heartbeat_interval).await;
        }
    }

    async fn step(&self) -> Result<(), ChangeError> {
        let mut roster = self.roster().await?;
        match roster.pending() {
            Some(Pending { newcomer, .. }) if !roster.voters.contains(&newcomer) => {
                if !self.is_live(newcomer, &roster.seats[&newcomer]).await {
                    return Err(ChangeError::StillJoining { name: roster.name(newcomer) });
                }
                roster.voters.insert(newcomer);
                roster.check_majority(&self.live(&roster).await)?;
                self.commit(roster).await
            }
            Some(Pending { leaver: Some(leaver), .. }) => self.dismiss(&roster, leaver).await,
            _ => self.update_data(roster).await,
        }
    }

    /// Records the data of members that were restarted with other data.
    async fn update_data(&self, roster: Roster) -> Result<(), ChangeError> {
        let context = &self.context;
        let mut seats = roster.seats;
        seats.retain(|id, seat| {
            let own = (*id == context.identity.member).then(|| context.settings.member_data.clone());
            let data = own.or_else(|| context.hearsay.lock().current_data(*id, context.settings.contact_timeout));
            data.is_some_and(|data| std::mem::replace(&mut seat.data, data) != seat.data)
        });
        if seats.is_empty() {
            return Ok(());
        }
        let unchanged = [Precondition::LastMembershipLogId { last_membership_log_id: roster.basis }];
        self.written(self.greeter.raft.change_membership_if(ChangeMembers::SetNodes(seats), true, unchanged)).await
    }

    /// Removes a member, or first hands over if it is this one.
    async fn dismiss(&self, roster: &Roster, id: MemberId) -> Result<(), ChangeError> {
        let rest = roster.without(id)?;
        rest.check_majority(&self.live(&rest).await)?;
        if id == self.context.identity.member {
            return Err(ChangeError::NotLeader { leader: Some(self.hand_over(None).await?) });
        }
        self.commit(rest).await?;
        // Otherwise it finds out by asking, once it misses the heartbeats.
        let (greeter, leaver) = (self.greeter.clone(), roster.seats[&id].member());
        self.context.spawn(async move { drop(greeter.greet(&leaver).await) });
        Ok(())
    }

    fn not_leader(&self) -> ChangeError {
        ChangeError::NotLeader { leader: self.context.status.borrow().leader.clone() }
    }

    /// None if this replica does not lead a quorum for as long as `work` takes.
    async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.context.until(|status| status.role != Role::Leader || !status.in_touch) => None,
            done = work => Some(done),
        }
    }

    /// Never returns if consensus stops first.
    async fn until<T>(&self, condition: impl Fn(&Metrics) -> Option<T>) -> T {
        let mut metrics = self.greeter.raft.metrics();
        loop {
            let found = condition(&metrics.borrow_and_update());
            if let Some(found) = found {
                return found;
            }
            if metrics.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// The members, once they are committed.
    async fn roster(&self) -> Result<Roster, ChangeError> {
        let settled = async {
            self.context.until(|status| status.leading).await;
            self.until(|now| {
                let latest = &now.membership_config;
                (*latest.log_id() <= now.last_applied).then(|| Roster::of(latest))
            })
            .await
        };
        self.while_leading(settled).await.ok_or_else(|| self.not_leader())
    }

    /// Whether the member answers now, and within an election timeout holds all that was committed.
    async fn is_live(&self, id: MemberId, seat: &Seat) -> bool {
        if id == self.context.identity.member {
            return true;
        }
        let committed = self.greeter.metrics().local_committed;
        let proof = async {
            self.greeter.greet(&seat.member()).await.ok().filter(|answer| answer.member == id)?;
            Some(self.until(|now| (matched(now, id) >= committed).then_some(true)).await)
        };
        timeout(self.context.settings.election_timeout_max, proof).await == Ok(Some(true))
    }

    async fn live(&self, roster: &Roster) -> BTreeSet<MemberId> {
        let checks = roster.seats.iter().map(|(&id, seat)| async move { self.is_live(id, seat).await.then_some(id) });
        join_all(checks).await.into_iter().flatten().collect()
    }

    async fn commit(&self, roster: Roster) -> Result<(), ChangeError> {
        let described = roster.seats.iter().map(|(id, seat)| match roster.voters.contains(id) {
            true => seat.name.clone(),
            false => format!("{} (joining)", seat.name),
        });
        let members = described.collect::<Vec<_>>().join(", ");
        let unchanged = [Precondition::LastMembershipLogId { last_membership_log_id: roster.basis }];
        let raft = &self.greeter.raft;
        self.written(raft.append_membership(roster.into_membership(), EntryPayload::Blank, unchanged)).await?;
        tracing::info!(members, "the replicas changed");
        Ok(())
    }

    async fn written(&self, write: impl Future<Output = Written>) -> Result<(), ChangeError> {
        let visible = async {
            let id = write.await?.log_id;
            self.until(|now| (now.last_applied >= Some(id)).then_some(())).await;
            Ok(())
        };
        match self.while_leading(visible).await {
            Some(Ok(())) => Ok(()),
            Some(Err(RaftError::APIError(
                ClientWriteError::PreconditionFailed(_) | ClientWriteError::ChangeMembershipError(_),
            ))) => Err(ChangeError::Overtaken),
            Some(Err(_)) | None => Err(ChangeError::Interrupted),
        }
    }
}
