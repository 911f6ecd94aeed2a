//! Merges the lanes into the queue's order, reading each only as far as the pass gets in it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use muster_proto::JobId;

use super::queue::Entry;
use super::standing::{Position, Standings};

/// One task's chance in one of its job's places.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub position: Position,
    pub place: usize,
    pub entry: Entry,
}

pub struct Turns<'a> {
    standings: &'a Standings,
    heads: BinaryHeap<Reverse<Turn>>,
    /// Jobs that take their turns apart from their lanes.
    apart: BTreeSet<JobId>,
}

impl<'a> Turns<'a> {
    pub fn new(standings: &'a Standings, subject: Option<JobId>) -> Self {
        let state = &standings.state;
        let apart: BTreeSet<JobId> = standings.spared().chain(subject).collect();
        let alone = apart.iter().filter_map(|&id| Entry::of(state.job(id)?, state)).collect::<Vec<_>>();
        let mut turns = Self { standings, heads: BinaryHeap::new(), apart };
        let heads = standings.lanes().iter().filter_map(|first| turns.in_lane_from(first)).collect::<Vec<_>>();
        for entry in heads.into_iter().chain(&alone) {
            standings.turns(entry).for_each(|place| turns.push(entry.clone(), place, 0));
        }
        turns
    }

    fn in_lane_from(&self, first: &'a Entry) -> Option<&'a Entry> {
        let queue = &self.standings.queue;
        let mut lane = std::iter::successors(Some(first), |entry| queue.next_in_lane(entry));
        lane.find(|entry| !self.apart.contains(&entry.seniority.job))
    }

    /// Gives the record's task number `nth` a turn.
    pub fn push(&mut self, entry: Entry, place: usize, nth: u64) {
        let position = self.standings.position(&entry, &self.standings.places(&entry)[place], nth);
        self.heads.push(Reverse(Turn { position, place, entry }));
    }

    /// Gives a turn to the job behind this one in its lane.
    pub fn push_next(&mut self, turn: &Turn) {
        let in_lane = !self.apart.contains(&turn.entry.seniority.job);
        let next = self.standings.queue.next_in_lane(&turn.entry).filter(|_| in_lane);
        if let Some(entry) = next.and_then(|next| self.in_lane_from(next)) {
            self.push(entry.clone(), turn.place, 0);
        }
    }

    pub fn pop(&mut self) -> Option<Turn> {
        self.heads.pop().map(|Reverse(turn)| turn)
    }
}
