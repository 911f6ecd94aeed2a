//! Decides, from the others' greetings, whether to found a cluster or what to wait for.
//!
//! A majority of empty stores may be a new cluster, or an old one whose other disks are out of
//! reach. Only if *every* founder has an empty store is there nothing to lose. The first by name
//! then writes the first membership, with the ids that they all have now.

use std::collections::BTreeMap;

use crate::settings::Member;
use crate::status::Waiting;
use crate::types::MemberId;
use crate::wire::{Greeting, Seat};

pub(crate) type Seats = BTreeMap<MemberId, Seat>;

pub(crate) enum Prospect {
    Found(Seats),
    Wait(Waiting),
    /// An election, or a call from the cluster, is all that it takes.
    Proceed,
}

pub(crate) fn is_first(own: &Greeting) -> bool {
    own.founders.first() == Some(&own.name)
}

/// For a replica that is out of touch.
pub(crate) fn prospect(own: &Greeting, founders: &[Member], answers: &[Greeting]) -> Prospect {
    let settled = || answers.iter().filter(|answer| answer.cluster.is_some());
    // The first founder may have stopped between naming the cluster and writing its first entry.
    let is_new = own.members.is_empty() && own.cluster.is_none_or(|cluster| cluster == own.member);
    if !is_new {
        // Only a member counts: a restored replica must not be told to give way to those it left behind.
        let is_member = |name: &String| own.members.values().any(|member| member == name);
        return match settled().find(|answer| answer.cluster != own.cluster && is_member(&answer.name)) {
            Some(stranger) => Prospect::Wait(Waiting::ShutOut { by: stranger.name.clone() }),
            None => Prospect::Proceed,
        };
    }
    if settled().any(|answer| answer.members.contains_key(&own.member)) {
        return Prospect::Proceed;
    }
    if settled().any(|answer| answer.members.values().any(|name| *name == own.name)) {
        return Prospect::Wait(Waiting::Replacement);
    }
    if settled().next().is_some() || founders.is_empty() {
        return Prospect::Wait(Waiting::Admission);
    }

    let (mut seats, mut missing) = (Seats::new(), Vec::new());
    for founder in founders {
        let agrees = |answer: &&Greeting| answer.name == founder.name && answer.founders == own.founders;
        match answers.iter().chain([own]).find(agrees) {
            Some(answer) => drop(seats.insert(answer.member, Seat::new(founder, answer))),
            None => missing.push(founder.name.clone()),
        }
    }
    match (missing.is_empty(), is_first(own)) {
        (true, true) => Prospect::Found(seats),
        (true, false) => Prospect::Proceed,
        (false, _) => Prospect::Wait(Waiting::Founders { missing }),
    }
}
