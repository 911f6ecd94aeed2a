//! A fair queue by user in front of a bounded capacity. It reads no clock and does no I/O.
//!
//! A request costs its size, and at least an equal share of the capacity, so one number bounds both
//! the count and the bytes in flight. The user with the least in flight goes next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::UPLOAD_WINDOW;

/// A wait this long is overload. It is less than the time after which clients ask another replica.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);
/// After this even a light user is pushed back, which is better than no answer.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The memory that waiting requests may hold, each its window's worth and some state.
const WAITING_BYTES: usize = 64 << 20;
const STREAM_BYTES: usize = 16 << 10;
/// For a user whose requests would fill the capacity once.
const PAUSE: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub requests: usize,
    pub bytes: usize,
}

impl Capacity {
    /// For work whose size does not matter.
    pub const fn of(requests: usize) -> Self {
        Self { requests, bytes: requests }
    }

    /// Kept for users with nothing in flight, so that nobody can hold it all by being slow.
    fn reserve(self) -> usize {
        self.bytes / 4
    }
}

/// Numbered in order of arrival.
pub(super) type Ticket = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Admitted,
    PushedBack(Duration),
}

struct Entry {
    user: u32,
    cost: usize,
    buffered: usize,
    since: Instant,
}

#[derive(Default)]
struct Load {
    admitted: usize,
    /// Admitted or waiting.
    total: usize,
    waiting: BTreeSet<Ticket>,
}

pub(super) struct Queue {
    capacity: Capacity,
    next: Ticket,
    entries: BTreeMap<Ticket, Entry>,
    users: BTreeMap<u32, Load>,
    /// The waiting requests that may be pushed back.
    refusable: BTreeSet<Ticket>,
    admitted: usize,
    buffered: usize,
    verdicts: Vec<(Ticket, Verdict)>,
}

impl Queue {
    pub fn new(capacity: Capacity) -> Self {
        let (entries, users, refusable, verdicts) = Default::default();
        Self { capacity, next: 0, entries, users, refusable, admitted: 0, buffered: 0, verdicts }
    }

    /// Work that has begun, such as the next piece of an answer, is not `refusable`.
    pub fn arrive(&mut self, user: u32, bytes: usize, refusable: bool, now: Instant) -> Ticket {
        let ticket = self.next;
        self.next += 1;
        let cost = bytes.min(self.capacity.reserve()).max(self.capacity.bytes / self.capacity.requests);
        let buffered = bytes.min(UPLOAD_WINDOW as usize) + STREAM_BYTES;
        self.entries.insert(ticket, Entry { user, cost, buffered, since: now });
        let load = self.users.entry(user).or_default();
        load.total += cost;
        load.waiting.insert(ticket);
        self.buffered += buffered;
        if refusable {
            self.refusable.insert(ticket);
        }
        self.review(now);
        ticket
    }

    /// The request is done, or its caller has gone.
    pub fn leave(&mut self, ticket: Ticket, now: Instant) {
        self.remove(ticket);
        self.review(now);
    }

    /// To be called while requests wait, at least as often as [`PATIENCE`].
    pub fn review(&mut self, now: Instant) {
        loop {
            if let Some(ticket) = self.next_in() {
                self.admit(ticket);
            } else if let Some(ticket) = self.next_out(now) {
                let total = self.users[&self.entries[&ticket].user].total;
                let pause = PAUSE.mul_f64(total as f64 / self.capacity.bytes as f64);
                self.remove(ticket);
                self.verdicts.push((ticket, Verdict::PushedBack(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))));
            } else {
                return;
            }
        }
    }

    pub fn take_verdicts(&mut self) -> Vec<(Ticket, Verdict)> {
        std::mem::take(&mut self.verdicts)
    }

    /// Nothing overtakes the request whose turn it is, or small ones would starve a large one.
    fn next_in(&self) -> Option<Ticket> {
        let heads = self.users.values().filter_map(|load| Some((load.admitted, *load.waiting.first()?)));
        let (held, ticket) = heads.min()?;
        let room = self.capacity.bytes - if held > 0 { self.capacity.reserve() } else { 0 };
        (self.admitted + self.entries[&ticket].cost <= room).then_some(ticket)
    }

    fn next_out(&self, now: Instant) -> Option<Ticket> {
        let oldest = *self.refusable.first()?;
        let waited = now.saturating_duration_since(self.entries[&oldest].since);
        let is_full = self.buffered > WAITING_BYTES;
        if waited < PATIENCE && !is_full {
            return None;
        }
        let first_refusable = |load: &Load| load.waiting.iter().copied().find(|ticket| self.refusable.contains(ticket));
        let candidates = self.users.values().filter_map(|load| Some((load.total, first_refusable(load)?)));
        let (total, ticket) = candidates.max_by_key(|&(total, ticket)| (total, std::cmp::Reverse(ticket)))?;
        // A light user goes on waiting for the place that a heavier one will free.
        if is_full || self.users.values().all(|load| load.total <= total) {
            return Some(ticket);
        }
        (waited >= LONGEST_WAIT).then_some(oldest)
    }

    fn admit(&mut self, ticket: Ticket) {
        let entry = &self.entries[&ticket];
        let load = self.users.get_mut(&entry.user).expect("an entry's user has a load");
        load.waiting.remove(&ticket);
        load.admitted += entry.cost;
        self.admitted += entry.cost;
        self.buffered -= entry.buffered;
        self.refusable.remove(&ticket);
        self.verdicts.push((ticket, Verdict::Admitted));
    }

    fn remove(&mut self, ticket: Ticket) {
        let Some(entry) = self.entries.remove(&ticket) else { return };
        let load = self.users.get_mut(&entry.user).expect("an entry's user has a load");
        load.total -= entry.cost;
        if load.waiting.remove(&ticket) {
            self.buffered -= entry.buffered;
            self.refusable.remove(&ticket);
        } else {
            load.admitted -= entry.cost;
            self.admitted -= entry.cost;
        }
        if load.total == 0 {
            self.users.remove(&entry.user);
        }
    }
}
