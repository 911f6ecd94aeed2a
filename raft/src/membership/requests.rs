//! Checks and begins the changes that an operator asks for.

use tokio::time::{Instant, sleep};

use super::{ChangeError, Roster, Steward};
use crate::settings::Member;
use crate::types::MemberId;
use crate::wire::{Greeting, Seat};

/// A newcomer that is silent for this many contact timeouts is no longer waited for.
const STALL_TIMEOUTS: u32 = 5;

/// How a newcomer came to be a voter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    Now,
    /// It was one already, with the store that it has now: the call was a repeat, or needless.
    Earlier,
}

impl Steward {
    pub(crate) async fn remove(&self, name: &str) -> Result<(), ChangeError> {
        let roster = self.roster().await?;
        let id = roster.find(name)?;
        if roster.pending().is_some_and(|pending| pending.newcomer != id && pending.leaver != Some(id)) {
            roster.check_idle()?;
        }
        self.dismiss(&roster, id).await
    }

    /// Adds `member`, in place of the one called `old` if that is given.
    pub(crate) async fn admit(&self, member: &Member, old: Option<&str>, floor: u32) -> Result<Joined, ChangeError> {
        let roster = self.roster().await?;
        let old = old.map(|name| roster.find(name));
        let leaver = old.clone().and_then(Result::ok);

        // The same name at the same address is either a repeat or a wiped replica.
        if let Some((&id, seat)) = roster.seats.iter().find(|(_, seat)| seat.member() == *member)
            && leaver.is_none_or(|leaver| leaver == id || seat.replaces == Some(leaver))
            && self.interview(member).await?.member == id
        {
            if roster.pending().is_none_or(|pending| pending.newcomer != id) {
                return Ok(Joined::Earlier);
            }
            return self.completion(id, member).await;
        }

        old.transpose()?;
        let mut others = roster.clone();
        others.seats.retain(|&id, _| Some(id) != leaver);
        others.check_unique(member)?;
        let pending = roster.pending();
        if pending.is_some_and(|pending| Some(pending.newcomer) != leaver) {
            roster.check_idle()?;
        }
        let greeting = self.interview(member).await?;
        self.check_newcomer(&roster, &greeting, floor)?;

        let live = self.live(&roster).await;
        let (mut next, replaces) = match leaver {
            // One that still serves keeps its vote until the newcomer has one.
            Some(leaver) if live.contains(&leaver) && pending.is_none() => {
                roster.check_unique(member)?;
                (roster, Some(leaver))
            }
            Some(leaver) => (roster.without(leaver)?, pending.and_then(|pending| pending.leaver)),
            None => (roster, None),
        };
        next.check_majority(&live)?;
        if replaces == Some(self.context.identity.member) && next.voters.len() > 1 {
            return Err(ChangeError::NotLeader { leader: Some(self.hand_over(None).await?) });
        }
        next.seats.insert(greeting.member, Seat { replaces, ..Seat::new(member, &greeting) });
        self.commit(next).await?;
        self.completion(greeting.member, member).await
    }

    /// Tries for a contact timeout, since the newcomer may have only just been started.
    async fn interview(&self, member: &Member) -> Result<Greeting, ChangeError> {
        let settings = &self.context.settings;
        let deadline = Instant::now() + settings.contact_timeout;
        let Member { name, address } = member.clone();
        loop {
            match self.greeter.greet(member).await {
                Ok(greeting) if greeting.name == name => return Ok(greeting),
                Ok(greeting) => return Err(ChangeError::WrongName { name, address, found: greeting.name }),
                Err(cause) if Instant::now() >= deadline => {
                    return Err(ChangeError::Unreachable { name, address, cause });
                }
                Err(_) => sleep(settings.heartbeat_interval).await,
            }
        }
    }

    fn check_newcomer(&self, roster: &Roster, greeting: &Greeting, floor: u32) -> Result<(), ChangeError> {
        let name = greeting.name.clone();
        // It may belong to this cluster by an attempt that was never committed.
        if greeting.cluster.is_some() && greeting.cluster != self.context.identity.cluster() {
            Err(ChangeError::ForeignCluster(name))
        } else if self.greeter.state.applied().removed.contains(&greeting.member) {
            Err(ChangeError::WasRemoved(name))
        } else if roster.seats.contains_key(&greeting.member) {
            Err(ChangeError::DuplicateName(name))
        } else if greeting.feature_level < floor {
            Err(ChangeError::TooOld { name, level: greeting.feature_level, floor })
        } else {
            Ok(())
        }
    }

    /// Waits while [`Steward::run`] does the rest.
    async fn completion(&self, id: MemberId, member: &Member) -> Result<Joined, ChangeError> {
        let settings = &self.context.settings;
        let began = Instant::now();
        loop {
            let roster = self.roster().await.map_err(|_| ChangeError::Interrupted)?;
            if !roster.seats.contains_key(&id) {
                return Err(ChangeError::WasRemoved(member.name.clone()));
            }
            if roster.pending().is_none_or(|pending| pending.newcomer != id) {
                return Ok(Joined::Now);
            }
            let heard = self.context.hearsay.lock().members.get(&id).map_or(began, |heard| heard.at.max(began));
            if heard.elapsed() > STALL_TIMEOUTS * settings.contact_timeout {
                return Err(ChangeError::Stalled { name: member.name.clone() });
            }
            sleep(settings.heartbeat_interval).await;
        }
    }
}
