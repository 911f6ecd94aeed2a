//! The waiting jobs, indexed twice so that a pass need read few of them.
//!
//! A *track* is one party's jobs whose shapes earn the same points. Its order never changes with time, so the queue's
//! order is a merge of the tracks, which are few. A *lane* is the part of a track that has one shape: if its first job
//! cannot start then none can. Lanes may be nearly as many as jobs, and are kept by shape, so that all those of a shape
//! that fits nowhere are passed over together.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use itertools::Itertools;

use super::entry::{Entry, Party, Seniority};
use super::places::{self, Place};
use crate::priority::Scales;
use crate::shape::ShapeKey;
use crate::state::State;

/// All that a shape does to its jobs' positions.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    has_reservation: bool,
    /// Each place's tier, and the bits of its points.
    places: Vec<(u32, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Track(Arc<Party>, Arc<Merit>);

type Members = OrdMap<Seniority, ShapeKey>;

impl Track {
    fn entry(&self, (&seniority, shape): (&Seniority, &ShapeKey)) -> Entry {
        Entry { party: self.0.clone(), shape: shape.clone(), seniority }
    }
}

/// What is known of one shape.
#[derive(Clone, Debug)]
pub struct Kind {
    pub shape: ShapeKey,
    /// Best first. None while all of its partitions are closed to it.
    pub places: Arc<[Place]>,
    merit: Arc<Merit>,
    members: OrdSet<(Arc<Party>, Seniority)>,
    /// How many heterogeneous jobs' components have it.
    components: u64,
}

impl Kind {
    fn new(shape: &ShapeKey, state: &State, scales: &Scales) -> Self {
        let places = places::find(&shape.0, state, scales);
        let merit = Merit {
            has_reservation: shape.0.demand().reservation != 0,
            places: places.iter().map(|place| (place.tier, place.points.to_bits())).collect(),
        };
        Self { shape: shape.clone(), places, merit: Arc::new(merit), members: OrdSet::new(), components: 0 }
    }

    pub fn has_components(&self) -> bool {
        self.components > 0
    }

    fn entry(&self, (party, seniority): &(Arc<Party>, Seniority)) -> Entry {
        Entry { party: party.clone(), shape: self.shape.clone(), seniority: *seniority }
    }

    /// The first entry of each lane.
    pub fn lanes(&self) -> impl Iterator<Item = Entry> + '_ {
        let next = |(party, _): &&(Arc<Party>, _)| self.members.get_next(&(party.clone(), Seniority::LAST));
        std::iter::successors(self.members.get_min(), next).map(|member| self.entry(member))
    }

    /// In that party's lane.
    pub fn after(&self, party: &Arc<Party>, seniority: Seniority) -> Option<Entry> {
        let rest = (Excluded((party.clone(), seniority)), Included((party.clone(), Seniority::LAST)));
        self.members.range(rest).next().map(|member| self.entry(member))
    }

    pub fn track(&self, party: &Arc<Party>) -> Track {
        Track(party.clone(), self.merit.clone())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Waiting {
    kinds: OrdMap<ShapeKey, Kind>,
    tracks: OrdMap<Track, Members>,
    count: usize,
}

/// Gives equal values one number.
struct Numbering<T>(BTreeMap<T, u32>);

impl<T: Ord> Numbering<T> {
    fn number(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn into_values(self) -> Vec<T> {
        self.0.into_iter().sorted_unstable_by_key(|(_, number)| *number).map(|(value, _)| value).collect()
    }
}

impl Waiting {
    /// As if each were inserted, but it fills one set at a time, which is several times quicker for a new leader.
    pub fn new(entries: impl Iterator<Item = Entry>, state: &State, scales: &Scales) -> Self {
        let (mut shapes, mut parties) = (Numbering(BTreeMap::new()), Numbering(BTreeMap::new()));
        let (mut plain, mut heterogeneous) = (Vec::new(), Vec::new());
        for entry in entries {
            match entry.party.others {
                Some(_) => heterogeneous.push(entry),
                None => plain.push((shapes.number(entry.shape), parties.number(entry.party), entry.seniority)),
            }
        }
        let parties = parties.into_values();
        let mut kinds = shapes.into_values().iter().map(|shape| Kind::new(shape, state, scales)).collect_vec();
        plain.sort_unstable_by_key(|&(kind, party, _)| (kind, party));
        for &(kind, party, seniority) in &plain {
            kinds[kind as usize].members.insert((parties[party as usize].clone(), seniority));
        }

        let mut merits = Numbering(BTreeMap::new());
        let merits = kinds.iter().map(|kind| merits.number(kind.merit.clone())).collect_vec();
        let track_of = |&(kind, party, _): &(u32, u32, Seniority)| (party, merits[kind as usize]);
        plain.sort_unstable_by_key(track_of);
        let tracks = plain.chunk_by(|a, b| track_of(a) == track_of(b)).map(|track| {
            let members = track.iter().map(|&(kind, _, seniority)| (seniority, kinds[kind as usize].shape.clone()));
            (kinds[track[0].0 as usize].track(&parties[track[0].1 as usize]), members.collect::<Members>())
        });
        let tracks = tracks.collect();
        let kinds = kinds.into_iter().map(|kind| (kind.shape.clone(), kind)).collect();
        let mut this = Self { kinds, tracks, count: plain.len() };
        heterogeneous.into_iter().for_each(|entry| this.insert(entry, state, scales));
        this
    }

    pub fn insert(&mut self, entry: Entry, state: &State, scales: &Scales) {
        let new = |shape| Kind::new(shape, state, scales);
        for Entry { shape, .. } in entry.with_others().filter(|_| entry.party.others.is_some()) {
            self.kinds.entry(shape.clone()).or_insert_with(|| new(shape)).components += 1;
        }
        if !self.kinds.contains_key(&entry.shape) {
            self.kinds.insert(entry.shape.clone(), new(&entry.shape));
        }
        let kind = self.kinds.get_mut(&entry.shape).expect("it was just added");
        let track = kind.track(&entry.party);
        // All of a track's jobs share one copy of the party.
        let party = match self.tracks.get_key_value_mut(&track) {
            Some((Track(party, _), members)) => {
                members.insert(entry.seniority, kind.shape.clone());
                party.clone()
            }
            None => {
                self.tracks.insert(track, Members::unit(entry.seniority, kind.shape.clone()));
                entry.party
            }
        };
        self.count += usize::from(kind.members.insert((party, entry.seniority)).is_none());
    }

    pub fn remove(&mut self, entry: Entry) {
        let Some(kind) = self.kinds.get_mut(&entry.shape) else { return };
        if kind.members.remove(&(entry.party.clone(), entry.seniority)).is_none() {
            return;
        }
        self.count -= 1;
        let track = kind.track(&entry.party);
        if self
            .tracks
            .get_mut(&track)
            .is_some_and(|members| members.remove(&entry.seniority).is_some() && members.is_empty())
        {
            self.tracks.remove(&track);
        }
        for Entry { shape, .. } in entry.with_others() {
            let Some(kind) = self.kinds.get_mut(shape) else { continue };
            kind.components -= u64::from(entry.party.others.is_some());
            if kind.members.is_empty() && kind.components == 0 {
                self.kinds.remove(shape);
            }
        }
    }

    /// After a change to the reservations, which alters the terms of places but never their merit.
    pub fn find_places_again(&mut self, state: &State, scales: &Scales) {
        let renewed = |kind: &Kind| Kind { places: places::find(&kind.shape.0, state, scales), ..kind.clone() };
        self.kinds = self.kinds.iter().map(|(shape, kind)| (shape.clone(), renewed(kind))).collect();
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn kinds(&self) -> impl ExactSizeIterator<Item = &Kind> {
        self.kinds.values()
    }

    pub fn kind(&self, shape: &ShapeKey) -> Option<&Kind> {
        self.kinds.get(shape)
    }

    pub fn track(&self, entry: &Entry) -> Option<Track> {
        Some(self.kind(&entry.shape)?.track(&entry.party))
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + '_ {
        self.tracks.iter().flat_map(|(track, members)| members.iter().map(|member| track.entry(member)))
    }

    /// The first entry of each track.
    pub fn heads(&self) -> impl Iterator<Item = Entry> + '_ {
        self.tracks.iter().filter_map(|(track, members)| Some(track.entry(members.get_min().map(|(a, b)| (a, b))?)))
    }

    pub fn owners(&self) -> impl Iterator<Item = u32> + '_ {
        self.tracks.keys().map(|track| track.0.uid).dedup()
    }

    /// The entries of each of that owner's tracks.
    pub fn tracks_of(&self, uid: u32) -> impl Iterator<Item = impl Iterator<Item = Entry> + '_> {
        let own = self.tracks.range(Track(Arc::new(Party::first_of(uid)), Arc::default())..);
        own.take_while(move |(track, _)| track.0.uid == uid)
            .map(|(track, members)| members.iter().map(|member| track.entry(member)))
    }

    pub fn next_in_track(&self, entry: &Entry) -> Option<Entry> {
        let (track, members) = self.tracks.get_key_value(&self.track(entry)?)?;
        members.range((Excluded(entry.seniority), Unbounded)).next().map(|member| track.entry(member))
    }

    pub fn first_in_lane(&self, entry: &Entry) -> Option<Entry> {
        self.kind(&entry.shape)?.after(&entry.party, Seniority::FIRST)
    }

    pub fn next_in_lane(&self, entry: &Entry) -> Option<Entry> {
        self.kind(&entry.shape)?.after(&entry.party, entry.seniority)
    }
}
