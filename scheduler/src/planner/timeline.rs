//! How much of something is taken, and when. A node and a license each have one.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;
use muster_proto::{JobId, Timestamp};

use crate::reserved::Hold;

pub type Window = Range<Timestamp>;

/// The start of a stay that has already begun.
pub const ALREADY: Timestamp = Timestamp::MIN;

/// A sum of parts.
pub trait Load: Clone + Default {
    type Part: Clone;

    fn add(&mut self, part: &Self::Part);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Running,
    /// Told to end.
    Leaving,
    /// Held for a preemptor, in place of what is leaving.
    Claimed,
    /// A start or a reservation of this pass.
    Planned,
    /// No job's: an administrator has set it aside.
    SetAside,
}

impl Kind {
    pub fn is_preemptable(self) -> bool {
        matches!(self, Self::Running | Self::Claimed)
    }
}

#[derive(Clone, Debug)]
pub struct Stay<P> {
    pub job: JobId,
    pub kind: Kind,
    pub window: Window,
    pub part: P,
}

/// The stays of those of an administrator's reservations that are not over.
pub fn set_aside<P: From<Hold>>(
    holds: impl Iterator<Item = (Window, Hold)>,
    now: Timestamp,
) -> impl Iterator<Item = Stay<P>> {
    holds.filter(move |(on, _)| now < on.end).map(move |(on, hold)| {
        let start = if on.start <= now { ALREADY } else { on.start };
        Stay { job: JobId::MIN, kind: Kind::SetAside, window: start..on.end, part: hold.into() }
    })
}

/// Each load lasts from its time to the next one's. The first is at [`ALREADY`].
#[derive(Clone)]
struct Steps<L>(Vec<(Timestamp, L)>);

impl<L: Load> Steps<L> {
    fn new(stays: &[Stay<L::Part>], without: Kind) -> Self {
        let (mut begun, later): (Vec<_>, Vec<_>) =
            stays.iter().filter(|stay| stay.kind != without).partition(|stay| stay.window.start == ALREADY);
        // Loads cannot be subtracted, so sum from the last to end.
        begun.sort_by_key(|stay| Reverse(stay.window.end));
        let (mut steps, mut load) = (Vec::new(), L::default());
        for together in begun.chunk_by(|a, b| a.window.end == b.window.end) {
            steps.push((together[0].window.end, load.clone()));
            together.iter().for_each(|stay| load.add(&stay.part));
        }
        steps.push((ALREADY, load));
        steps.reverse();
        let mut steps = Self(steps);
        later.into_iter().for_each(|stay| steps.add(stay));
        steps
    }

    fn position(&self, time: Timestamp) -> usize {
        self.0.partition_point(|(from, _)| *from <= time) - 1
    }

    fn split(&mut self, time: Timestamp) -> usize {
        let at = self.position(time);
        if self.0[at].0 == time {
            return at;
        }
        self.0.insert(at + 1, (time, self.0[at].1.clone()));
        at + 1
    }

    fn add(&mut self, stay: &Stay<L::Part>) {
        let (first, end) = (self.split(stay.window.start), self.split(stay.window.end));
        self.0[first..end].iter_mut().for_each(|(_, load)| load.add(&stay.part));
    }

    fn during(&self, window: &Window) -> impl Iterator<Item = &(Timestamp, L)> + use<'_, L> {
        let end = window.end;
        self.0[self.position(window.start)..].iter().take_while(move |(from, _)| *from < end)
    }
}

/// A claim and the runs that make way for it never count together: whatever else is planned must fit
/// beside the one, and beside the other.
#[derive(Clone)]
pub struct Timeline<L: Load> {
    stays: Vec<Stay<L::Part>>,
    without_claims: Steps<L>,
    /// None while there is no claim.
    without_leavers: Option<Steps<L>>,
    /// After this, the load only falls.
    last_arrival: Timestamp,
}

impl<L: Load> Timeline<L> {
    pub fn new(stays: Vec<Stay<L::Part>>) -> Self {
        let claimed = stays.iter().any(|stay| stay.kind == Kind::Claimed);
        Self {
            without_claims: Steps::new(&stays, Kind::Claimed),
            without_leavers: claimed.then(|| Steps::new(&stays, Kind::Leaving)),
            last_arrival: stays.iter().map(|stay| stay.window.start).max().unwrap_or(ALREADY),
            stays,
        }
    }

    pub fn stays(&self) -> &[Stay<L::Part>] {
        &self.stays
    }

    pub fn add(&mut self, stay: Stay<L::Part>) {
        if stay.kind != Kind::Planned {
            return self.edit(|stays| stays.push(stay));
        }
        self.without_claims.add(&stay);
        self.without_leavers.iter_mut().for_each(|steps| steps.add(&stay));
        self.last_arrival = self.last_arrival.max(stay.window.start);
        self.stays.push(stay);
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Vec<Stay<L::Part>>)) {
        edit(&mut self.stays);
        *self = Self::new(std::mem::take(&mut self.stays));
    }

    fn views(&self) -> impl Iterator<Item = &Steps<L>> {
        std::iter::once(&self.without_claims).chain(&self.without_leavers)
    }

    /// What is really there at that time, claims aside.
    pub fn at(&self, time: Timestamp) -> &L {
        &self.without_claims.0[self.without_claims.position(time)].1
    }

    /// The loads that a newcomer must fit beside, each with the time that it begins.
    pub fn peaks(&self, window: &Window) -> impl Iterator<Item = &(Timestamp, L)> + use<'_, L> {
        let rising = window.start..window.end.min(self.last_arrival.max(window.start) + 1);
        self.views().flat_map(move |steps| steps.during(&rising))
    }

    /// Up to the last that may be a rise, which is taken to last for ever; each with its end. Claims are left out.
    pub fn loads_from(&self, time: Timestamp) -> impl Iterator<Item = (&L, Timestamp)> {
        let steps = &self.without_claims;
        let rising = &steps.0[steps.position(time)..=steps.position(time.max(self.last_arrival))];
        rising.iter().map(|(_, load)| load).zip(rising[1..].iter().map(|(from, _)| *from).chain([Timestamp::MAX]))
    }

    /// The moments of the window at which the load may be at its highest.
    pub fn arrivals(&self, window: &Window) -> impl Iterator<Item = Timestamp> + use<L> {
        let starts = self.stays.iter().map(|stay| stay.window.start).filter(|start| window.contains(start));
        starts.chain([window.start]).sorted_unstable().dedup()
    }

    /// The stays at that time that are not leaving.
    pub fn staying_at(&self, time: Timestamp) -> impl Iterator<Item = &Stay<L::Part>> {
        self.stays.iter().filter(move |stay| stay.kind != Kind::Leaving && stay.window.contains(&time))
    }

    /// The load at that time once the leavers have gone.
    pub fn settled_at(&self, time: Timestamp) -> L {
        let mut load = L::default();
        self.staying_at(time).for_each(|stay| load.add(&stay.part));
        load
    }

    pub fn next_change(&self, after: Timestamp) -> Option<Timestamp> {
        self.views().filter_map(|steps| Some(steps.0.get(steps.position(after) + 1)?.0)).min()
    }

    /// When, from the window's start, a load that `fits` first is there no longer.
    pub fn fits_until(&self, window: &Window, fits: impl Fn(&L) -> bool) -> Timestamp {
        let clashes = self.peaks(window).filter(|(_, load)| !fits(load));
        clashes.map(|(from, _)| window.start.max(*from)).min().unwrap_or(window.end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    impl Load for u64 {
        type Part = u64;

        fn add(&mut self, part: &u64) {
            *self += part;
        }
    }

    proptest! {
        #[test]
        fn agrees_with_adding_up_every_second(
            stays in vec((select(&[Kind::Running, Kind::Leaving, Kind::Claimed, Kind::Planned][..]), 0..20i64, 1..20i64, 1..9u64), 0..12),
            (start, length) in (0..40i64, 1..20i64),
        ) {
            let mut timeline = Timeline::<u64>::new(Vec::new());
            for (kind, from, length, part) in stays {
                let start = if kind == Kind::Planned { from } else { ALREADY };
                timeline.add(Stay { job: JobId(1), kind, window: start..from + length, part });
            }
            let without = |kind, time| {
                let present = timeline.stays().iter().filter(|stay| stay.kind != kind && stay.window.contains(&time));
                present.map(|stay| stay.part).sum::<u64>()
            };
            let load = |time| without(Kind::Claimed, time).max(without(Kind::Leaving, time));
            let window = start..start + length;
            prop_assert_eq!(timeline.peaks(&window).map(|peak| peak.1).max(), window.clone().map(load).max());
            let clash = window.clone().find(|&time| load(time) > 10).unwrap_or(window.end);
            prop_assert_eq!(timeline.fits_until(&window, |&load| load <= 10), clash);
            let quiet = start..timeline.next_change(start).unwrap_or(100);
            prop_assert!(quiet.map(load).all_equal());
        }
    }
}
