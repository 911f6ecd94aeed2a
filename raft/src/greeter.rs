//! Greetings: the one call that needs no membership. Each side says who it is, what it supports and
//! its latest digest, and what it knows of the other.
//!
//! The leader greets every member a few times a second. A replica that is out of touch greets all
//! that it knows of, and so founds a cluster, learns why it must wait, or learns of its removal.

use std::sync::Arc;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use crate::client::Peers;
use crate::context::Context;
use crate::failure::Failure;
use crate::founding::{self, Prospect};
use crate::settings::Member;
use crate::state::State;
use crate::status::{Role, Status};
use crate::types::{Metrics, Raft};
use crate::wire::Greeting;

pub(crate) struct Greeter {
    pub raft: Raft,
    pub peers: Peers,
    pub state: Arc<State>,
    pub context: Arc<Context>,
    /// The member list that the replica was started with, sorted by name.
    pub founders: Vec<Member>,
}

impl Greeter {
    pub(crate) fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    fn greeting(&self, wanted_index: Option<u64>) -> Greeting {
        let Context { identity, settings, witness, hearsay, .. } = &*self.context;
        let membership = self.metrics().membership_config;
        let checkpoint = hearsay.lock().checkpoint(wanted_index);
        Greeting {
            cluster: identity.cluster(),
            member: identity.member,
            name: identity.name.clone(),
            data: settings.member_data.clone(),
            feature_level: settings.feature_level,
            founders: self.founders.iter().map(|founder| founder.name.clone()).collect(),
            members: membership.nodes().map(|(&id, seat)| (id, seat.name.clone())).collect(),
            removed: self.state.applied().removed.clone(),
            marks: Some(witness.marks()),
            checkpoint,
        }
    }

    fn hear(&self, greeting: &Greeting) {
        let context = &self.context;
        if greeting.cluster.is_none() || greeting.cluster != context.identity.cluster() {
            return;
        }
        if greeting.removed.contains(&context.identity.member) {
            return context.fail(Failure::Removed);
        }
        if context.check_marks(greeting.marks.as_ref()).is_ok() {
            let term = context.status.borrow().term;
            context.hearsay.lock().hear(greeting, term);
        }
    }

    pub(crate) fn answer(&self, greeting: &Greeting) -> Greeting {
        self.hear(greeting);
        self.greeting(greeting.checkpoint.as_ref().map(|checkpoint| checkpoint.index))
    }

    /// The answer of whoever is at the member's address, or why there is none.
    pub(crate) async fn greet(&self, member: &Member) -> Result<Greeting, String> {
        let answer = timeout(self.context.settings.contact_timeout, self.peers.greet(member, self.greeting(None)));
        let answer = answer.await.map_err(|_| "it does not answer")??;
        self.hear(&answer);
        Ok(answer)
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let context = &self.context;
        let occasion = |status: &Status| (status.role == Role::Leader, status.in_touch, status.members.len());
        loop {
            let before = occasion(&context.status.borrow());
            let (leads, in_touch, _) = before;
            let may_found = self.round(leads, in_touch).await;
            if let Err(error) = context.witness.save(&*self.state.store, &self.state.applied().removed) {
                return context.fail(&error);
            }
            let settings = &context.settings;
            let pause = if may_found { settings.heartbeat_interval } else { settings.election_timeout_max };
            tokio::select! {
                biased;
                _ = context.until(|status| occasion(status) != before) => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Says whether this replica will found the cluster as soon as the others answer.
    async fn round(&self, leads: bool, in_touch: bool) -> bool {
        let context = &self.context;
        let mut known: Vec<_> = self.metrics().membership_config.nodes().map(|(_, seat)| seat.member()).collect();
        if !in_touch {
            known.extend(self.founders.iter().cloned());
        }
        known.retain(|member| member.name != context.identity.name);
        known.sort();
        known.dedup();
        self.peers.keep_only(&known);
        if in_touch {
            context.hearsay.lock().waiting = None;
            if leads {
                join_all(known.iter().map(|member| self.greet(member))).await;
            }
            return false;
        }

        let answers = join_all(known.iter().map(|member| self.greet(member))).await;
        let answers: Vec<_> = answers.into_iter().flatten().collect();
        let own = self.greeting(None);
        let waiting = match founding::prospect(&own, &self.founders, &answers) {
            Prospect::Found(seats) => {
                self.found(seats).await;
                None
            }
            Prospect::Wait(waiting) => Some(waiting),
            Prospect::Proceed => None,
        };
        let may_found = matches!(waiting, Some(crate::Waiting::Founders { .. })) && founding::is_first(&own);
        context.hearsay.lock().waiting = waiting;
        may_found
    }

    async fn found(&self, seats: founding::Seats) {
        let identity = &self.context.identity;
        if let Ok(true) = identity.join(&*self.state.store, identity.member) {
            tracing::info!(members = seats.len(), "founding a new cluster");
            if let Err(error) = self.raft.initialize(seats).await {
                tracing::debug!(%error, "the cluster was founded already");
            }
        }
    }
}
