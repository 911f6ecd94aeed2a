//! The queue's order, read only as far as the pass gets in it.
//!
//! At first it is a merge of the tracks. When many turns have come to nothing, the pass says which shapes still have a
//! chance, and from there on it is a merge of their lanes alone. The same jobs get the same turns either way.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::JobId;

use super::entry::{Entry, Party};
use super::standing::{Position, Standings};
use super::waiting::Kind;
use crate::shape::ShapeKey;

/// Judging so many shapes costs about as much as one turn, and so does finding so many lanes' next jobs.
const SHAPES_PER_TURN: usize = 16;
const LANES_PER_TURN: usize = 4;

/// One task's chance in one of its job's places.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub position: Position,
    pub place: usize,
    pub entry: Entry,
}

type Lane = (ShapeKey, Arc<Party>, usize);

fn lane(entry: &Entry, place: usize) -> Lane {
    (entry.shape.clone(), entry.party.clone(), place)
}

pub struct Turns<'a> {
    standings: &'a Standings,
    heads: BinaryHeap<Reverse<Turn>>,
    /// Jobs that take their turns apart from their tracks.
    apart: BTreeSet<JobId>,
    follows_tracks: bool,
    /// While it follows the tracks: the lanes that get no more turns, and how many turns have come to nothing.
    closed: BTreeSet<Lane>,
    wasted: usize,
    /// After so many, the shapes are judged.
    patience: usize,
}

impl<'a> Turns<'a> {
    pub fn new(standings: &'a Standings, subject: Option<JobId>) -> Self {
        let state = &standings.state;
        let apart: BTreeSet<JobId> = standings.spared().chain(subject).collect();
        let alone = apart.iter().filter_map(|&id| Entry::of(state.job(id)?, state)).collect_vec();
        let mut this = Self {
            standings,
            heads: BinaryHeap::new(),
            apart,
            follows_tracks: true,
            closed: BTreeSet::new(),
            wasted: 0,
            patience: standings.queue.waiting.kinds().len() / SHAPES_PER_TURN,
        };
        let firsts = standings.queue.waiting.heads().filter_map(|head| this.unless_apart(Some(head)));
        let mut heads = Vec::new();
        for entry in firsts.chain(alone) {
            let places = standings.turns(&entry);
            let copies = std::iter::repeat_n(entry, places.len());
            heads.extend(copies.zip(places).map(|(entry, place)| this.turn(entry, place, 0)));
        }
        this.heads = heads.into();
        this
    }

    fn behind(&self, entry: &Entry) -> Option<Entry> {
        let waiting = &self.standings.queue.waiting;
        if self.follows_tracks { waiting.next_in_track(entry) } else { waiting.next_in_lane(entry) }
    }

    /// That entry, or else the first behind it that is not apart.
    fn unless_apart(&self, mut entry: Option<Entry>) -> Option<Entry> {
        while let Some(apart) = entry.take_if(|entry| self.apart.contains(&entry.id())) {
            entry = self.behind(&apart);
        }
        entry
    }

    fn turn(&self, entry: Entry, place: usize, nth: u64) -> Reverse<Turn> {
        let position = self.standings.position(&entry, &self.standings.places(&entry)[place], nth);
        Reverse(Turn { position, place, entry })
    }

    /// Gives the record's task number `nth` a turn.
    pub fn push(&mut self, entry: Entry, place: usize, nth: u64) {
        self.heads.push(self.turn(entry, place, nth));
    }

    /// Gives a turn to the job behind this one.
    pub fn push_next(&mut self, turn: &Turn) {
        if !self.apart.contains(&turn.entry.id())
            && let Some(entry) = self.unless_apart(self.behind(&turn.entry))
        {
            self.push(entry, turn.place, 0);
        }
    }

    /// Nothing behind this job in its lane gets a turn at this place.
    pub fn close_lane(&mut self, turn: &Turn) {
        if self.follows_tracks && !self.apart.contains(&turn.entry.id()) {
            self.closed.insert(lane(&turn.entry, turn.place));
            self.wasted += 1;
            self.push_next(turn);
        }
    }

    /// `with_a_chance` lists each shape for one of whose jobs a turn could still have an effect.
    pub fn pop(&mut self, mut with_a_chance: impl FnMut() -> Vec<&'a Kind>) -> Option<Turn> {
        loop {
            if self.follows_tracks && self.wasted > self.patience && !self.heads.is_empty() {
                self.patience = 2 * self.wasted;
                self.narrow(with_a_chance());
            }
            let Reverse(turn) = self.heads.pop()?;
            if self.apart.contains(&turn.entry.id()) || !self.is_closed(&turn.entry, turn.place) {
                return Some(turn);
            }
            self.close_lane(&turn);
        }
    }

    pub fn is_narrowed(&self) -> bool {
        !self.follows_tracks
    }

    fn is_closed(&self, entry: &Entry, place: usize) -> bool {
        self.closed.contains(&lane(entry, place))
    }

    /// Goes over to the lanes of these shapes, unless they are so many that the tracks are likely to be the shorter way.
    fn narrow(&mut self, kinds: Vec<&Kind>) {
        let most = LANES_PER_TURN * self.wasted;
        let lanes =
            kinds.iter().flat_map(|&kind| kind.lanes().map(move |first| (kind, first))).take(most + 1).collect_vec();
        if lanes.len() > most {
            return;
        }
        self.follows_tracks = false;
        let (waiting, turns) = (&self.standings.queue.waiting, std::mem::take(&mut self.heads).into_iter());
        let (mut heads, mut reached): (Vec<_>, Vec<_>) =
            turns.partition(|turn| self.apart.contains(&turn.0.entry.id()));
        let owners: BTreeSet<u32> = lanes.iter().map(|(_, first)| first.party.uid).collect();
        reached.retain(|turn| owners.contains(&turn.0.entry.party.uid));
        let reached: BTreeMap<_, _> = reached
            .into_iter()
            .filter_map(|Reverse(turn)| Some(((waiting.track(&turn.entry)?, turn.place), turn)))
            .collect();
        for (kind, first) in lanes {
            for place in self.standings.turns(&first).filter(|&place| !self.is_closed(&first, place)) {
                match reached.get(&(kind.track(&first.party), place)) {
                    // It may be that of an array's later task.
                    Some(turn) if turn.entry.shape == kind.shape => {
                        heads.push(Reverse(Turn { entry: turn.entry.clone(), ..*turn }));
                    }
                    Some(turn) => {
                        let next = self.unless_apart(kind.after(&first.party, turn.entry.seniority));
                        heads.extend(next.map(|entry| self.turn(entry, place, 0)));
                    }
                    None => {}
                }
            }
        }
        (self.heads, self.closed) = (heads.into(), BTreeSet::new());
    }
}
