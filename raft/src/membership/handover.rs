//! Hands the leadership over without losing a proposal.
//!
//! The leader finds a successor that answers, holds new proposals back, lets those in flight commit
//! and reach the successor, and tells it to stand. openraft's own trigger is not used: a leader that
//! pulled it never takes a write again, even if the successor does not take over.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::raft::TransferLeaderRequest;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{ChangeError, Roster, Steward, matched};
use crate::proposer::ENTRIES_IN_FLIGHT;
use crate::status::Role;
use crate::types::MemberId;
use crate::wire::Seat;

impl Steward {
    /// Returns the name of the replica that then leads.
    pub(crate) async fn hand_over(&self, to: Option<&str>) -> Result<String, ChangeError> {
        let roster = self.roster().await?;
        let wanted = to.map(|name| roster.find(name)).transpose()?;
        if wanted == Some(self.context.identity.member) {
            return Ok(self.context.identity.name.clone());
        }
        let Some(successor) = self.first_live(&roster, wanted).await else {
            return Err(to.map_or(ChangeError::NoSuccessor, |name| ChangeError::UnfitSuccessor(name.to_owned())));
        };

        // A task, since the caller may go away, as a successor that forwarded the request does when it
        // stands. An entry logged just then would cost it the election.
        let (this, seat, (done, outcome)) = (self.clone(), roster.seats[&successor].clone(), oneshot::channel());
        self.context.spawn(async move {
            let leader = timeout(this.context.settings.contact_timeout, this.relay(successor, &seat)).await;
            done.send(leader.ok().flatten()).ok();
        });
        outcome.await.ok().flatten().ok_or(ChangeError::NoSuccessor)
    }

    async fn relay(&self, successor: MemberId, seat: &Seat) -> Option<String> {
        let _held_back = self.entry_slots.acquire_many(ENTRIES_IN_FLIGHT).await;
        let request = self.until(|now| {
            let last = matched(now, successor).filter(|last| Some(last.index) == now.last_log_index)?;
            Some(TransferLeaderRequest::new(now.vote, successor, Some(last)))
        });
        // Someone may have been elected meanwhile, which is as good.
        if let Some(request) = self.while_leading(request).await {
            self.greeter.peers.peer(successor, seat).stand(request).await.ok()?;
        }
        self.context.until(|now| now.role != Role::Leader && now.leader.is_some()).await.leader
    }

    async fn first_live(&self, roster: &Roster, wanted: Option<MemberId>) -> Option<MemberId> {
        let mut checks = FuturesUnordered::new();
        for &id in &roster.voters {
            if id != self.context.identity.member && wanted.is_none_or(|wanted| wanted == id) {
                checks.push(async move { (id, self.is_live(id, &roster.seats[&id]).await) });
            }
        }
        loop {
            if let (id, true) = checks.next().await? {
                return Some(id);
            }
        }
    }
}
