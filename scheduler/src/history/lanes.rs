//! Merges ranges of the indexes, each in order of place, reading a little of each at a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;

use muster_proto::pb;
use prost::Message;

use super::index::{self, Place};
use super::{Records, Window};
use crate::keys;

const READ_AHEAD: usize = 512;

struct Lane {
    read: VecDeque<Place>,
    /// The keys that have not been read, if any.
    rest: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct Lanes {
    window: Window,
    after: Option<Place>,
    lanes: Vec<Lane>,
    heads: BinaryHeap<Reverse<(Place, usize)>>,
}

pub(super) fn damaged(key: &[u8]) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{} is no key of an index", key.escape_ascii()))
}

impl Lanes {
    /// Runs outside the window are passed over, and so are places up to `after`.
    pub fn new(window: Window, after: Option<Place>) -> Self {
        Self { window, after, lanes: Vec::new(), heads: BinaryHeap::new() }
    }

    pub fn add_places(&mut self, mut places: Vec<Place>) {
        places.retain(|&place| Some(place) > self.after);
        places.sort_unstable();
        let mut read = VecDeque::from(places);
        self.heads.extend(read.pop_front().map(|head| Reverse((head, self.lanes.len()))));
        self.lanes.push(Lane { read, rest: None });
    }

    /// Reads only its head, since most lanes of a long listing wait for most of it.
    pub fn add_range(&mut self, records: &dyn Records, start: Vec<u8>, end: Vec<u8>) -> io::Result<()> {
        self.lanes.push(Lane { read: VecDeque::new(), rest: Some((start, end)) });
        self.advance(records, self.lanes.len() - 1, 1)
    }

    /// A lane for each bucket of the user's, or of everybody's, that has any run and is near the window.
    pub fn add_buckets(&mut self, records: &dyn Records, uid: Option<u32>) -> io::Result<()> {
        for level in 0..index::LEVELS {
            let (mut start, end) = index::buckets(&index::scope(uid), level, self.window);
            while let Some((key, _)) = records.range(&start, &end).next().transpose()? {
                let bucket = Place::parse(&key).ok_or_else(|| damaged(&key))?.0;
                start = keys::after(bucket);
                self.add_range(
                    records,
                    self.after.map_or(key.to_vec(), |after| after.key(bucket, u32::MAX)),
                    start.clone(),
                )?;
            }
        }
        Ok(())
    }

    /// Each place once, ascending.
    pub fn next(&mut self, records: &dyn Records) -> io::Result<Option<Place>> {
        let Some(&Reverse((next, _))) = self.heads.peek() else { return Ok(None) };
        while let Some(&Reverse((_, lane))) = self.heads.peek().filter(|Reverse((head, _))| *head == next) {
            self.heads.pop();
            self.advance(records, lane, READ_AHEAD)?;
        }
        Ok(Some(next))
    }

    fn advance(&mut self, records: &dyn Records, position: usize, ahead: usize) -> io::Result<()> {
        let lane = &mut self.lanes[position];
        if let Some((start, end)) = lane.rest.take_if(|_| lane.read.is_empty()) {
            for pair in records.range(&start, &end) {
                let (key, value) = pair?;
                if lane.read.len() == ahead {
                    lane.rest = Some((key.to_vec(), end));
                    break;
                }
                let span = pb::Period::decode(value)?;
                let place = Place::parse(&key).ok_or_else(|| damaged(&key))?.1;
                if self.window.touches(span.from, span.until) && Some(place) > self.after {
                    lane.read.push_back(place);
                }
            }
        }
        match lane.read.pop_front() {
            Some(head) => self.heads.push(Reverse((head, position))),
            None => lane.read.shrink_to_fit(),
        }
        Ok(())
    }
}
