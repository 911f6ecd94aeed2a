//! The members as a value, and the rules for changing them. No I/O.

use std::collections::BTreeSet;

use super::ChangeError;
use crate::founding::Seats;
use crate::settings::Member;
use crate::types::{LogId, MemberId, Membership, StoredMembership};
use crate::wire::{Greeting, Seat};

impl Seat {
    pub(crate) fn new(member: &Member, greeting: &Greeting) -> Self {
        let Member { name, address } = member.clone();
        Self { name, address, data: greeting.data.clone(), replaces: None }
    }

    pub(crate) fn member(&self) -> Member {
        Member { name: self.name.clone(), address: self.address.clone() }
    }
}

#[derive(Clone)]
pub(super) struct Roster {
    /// The entry from which this roster was read or derived.
    pub basis: Option<LogId>,
    pub seats: Seats,
    pub voters: BTreeSet<MemberId>,
}

/// What is left to do of a change.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    pub newcomer: MemberId,
    /// The member to remove, once the newcomer votes.
    pub leaver: Option<MemberId>,
}

impl Roster {
    pub(super) fn of(stored: &StoredMembership) -> Self {
        let seats = stored.nodes().map(|(&id, seat)| (id, seat.clone()));
        Self { basis: *stored.log_id(), seats: seats.collect(), voters: stored.voter_ids().collect() }
    }

    pub(super) fn into_membership(self) -> Membership {
        Membership::new(vec![self.voters], self.seats).expect("there is a voter, and each has a seat")
    }

    pub(super) fn name(&self, id: MemberId) -> String {
        self.seats[&id].name.clone()
    }

    pub(super) fn find(&self, name: &str) -> Result<MemberId, ChangeError> {
        let found = self.seats.iter().find(|(_, seat)| seat.name == name);
        found.map(|(&id, _)| id).ok_or_else(|| ChangeError::NoSuchMember(name.to_owned()))
    }

    pub(super) fn pending(&self) -> Option<Pending> {
        self.seats.iter().find_map(|(&newcomer, seat)| {
            let leaver = seat.replaces.filter(|old| self.seats.contains_key(old));
            (leaver.is_some() || !self.voters.contains(&newcomer)).then_some(Pending { newcomer, leaver })
        })
    }

    pub(super) fn check_idle(&self) -> Result<(), ChangeError> {
        self.pending().map_or(Ok(()), |pending| Err(ChangeError::StillJoining { name: self.name(pending.newcomer) }))
    }

    pub(super) fn check_unique(&self, member: &Member) -> Result<(), ChangeError> {
        if self.find(&member.name).is_ok() {
            return Err(ChangeError::DuplicateName(member.name.clone()));
        }
        match self.seats.values().find(|seat| seat.address == member.address) {
            Some(seat) => {
                Err(ChangeError::DuplicateAddress { address: seat.address.clone(), owner: seat.name.clone() })
            }
            None => Ok(()),
        }
    }

    pub(super) fn check_majority(&self, live: &BTreeSet<MemberId>) -> Result<(), ChangeError> {
        let mut absent: Vec<_> = self.voters.difference(live).map(|&id| self.name(id)).collect();
        if 2 * absent.len() < self.voters.len() {
            return Ok(());
        }
        absent.sort();
        Err(ChangeError::NoMajority { voters: self.voters.len(), absent })
    }

    pub(super) fn without(&self, id: MemberId) -> Result<Self, ChangeError> {
        let mut rest = self.clone();
        rest.seats.remove(&id);
        rest.voters.remove(&id);
        if rest.voters.is_empty() {
            return Err(ChangeError::LastVoter(self.name(id)));
        }
        Ok(rest)
    }
}
