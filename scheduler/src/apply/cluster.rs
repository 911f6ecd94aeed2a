//! Pausing the scheduling, and revoking certificates.

use muster_proto::pb::{self, Cause, cluster_change::Action};

use crate::actor::Actor;
use crate::event::Event;
use crate::keys;
use crate::machine::{Machine, put};

impl Machine {
    pub(super) fn change_cluster(&mut self, actor: &Actor, change: pb::ClusterChange) -> Result<(), pb::Refusal> {
        match change.action.ok_or_else(|| Cause::InvalidRequest.because("the request asks for nothing"))? {
            Action::Pause(reason) => {
                actor.require_admin("pause the scheduling")?;
                let since = self.state.pause().map_or(self.now(), |pause| pause.since);
                let pause = pb::Pause { by_user: Some(actor.user.clone()), since, reason };
                put(&mut self.writes, keys::PAUSE.to_vec(), &pause);
                self.state.pause = Some(pause);
            }
            Action::Resume(_) => {
                actor.require_admin("resume the scheduling")?;
                self.writes.insert(keys::PAUSE.to_vec(), None);
                self.state.pause = None;
            }
            Action::Replicas(_) => return actor.require_admin("change the replicas"),
            Action::Revoke(revocation) => {
                actor.require_admin("revoke a certificate")?;
                let revocation = pb::Revocation { issued_until: self.now(), ..revocation };
                let key = keys::named(keys::REVOCATIONS, [&revocation.role, "\0", &revocation.name].concat());
                put(&mut self.writes, key, &revocation);
                self.state.revocations.insert((revocation.role, revocation.name), revocation.issued_until);
            }
        }
        self.events.push(Event::Cluster);
        Ok(())
    }
}
