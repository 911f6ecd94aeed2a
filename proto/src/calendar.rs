//! When a reservation is on. One that repeats keeps its times on the local clock.

use std::ops::Range;

use crate::Timestamp;
use crate::pb::{self, Repetition};

const DAY: i64 = 24 * 3600;
/// 1970-01-01 was a Thursday. Monday is 0.
const FIRST_WEEKDAY: i64 = 3;

impl pb::Reservation {
    fn offset_at(&self, time: Timestamp) -> i64 {
        let changes = self.offsets.partition_point(|offset| offset.from <= time);
        self.offsets.get(changes.saturating_sub(1)).map_or(0, |offset| offset.seconds.into())
    }

    /// Of a time that the clock shows twice, the first. One that it skips comes that much later.
    fn instant(&self, local: i64) -> Timestamp {
        let (before, after) = (self.offset_at(local - DAY), self.offset_at(local + DAY));
        let holds = |offset: &i64| self.offset_at(local - offset) == *offset;
        local - [before, after].into_iter().find(holds).unwrap_or(before)
    }

    /// What its zone's clock shows at that time.
    pub fn local(&self, time: Timestamp) -> i64 {
        time + self.offset_at(time)
    }

    /// The later occurrences, each with how far it is from this one on the local clock.
    fn repeats(&self) -> impl Iterator<Item = (i64, Range<Timestamp>)> + '_ {
        let repetition = self.repetition();
        let recurs = move |days: &i64| {
            let is_weekend = (self.local_start.div_euclid(DAY) + days + FIRST_WEEKDAY).rem_euclid(7) >= 5;
            match repetition {
                Repetition::None | Repetition::Daily => true,
                Repetition::Weekly => days % 7 == 0,
                Repetition::Weekday => !is_weekend,
                Repetition::Weekend => is_weekend,
            }
        };
        let last = if repetition == Repetition::None { 0 } else { i64::from(i32::MAX) };
        (1..=last).filter(recurs).map(|days| {
            let (start, end) = (self.instant(self.local_start + days * DAY), self.instant(self.local_end + days * DAY));
            // The clock's leap may swallow a short one.
            (days * DAY, start..if end > start { end } else { start + (self.end - self.start) })
        })
    }

    /// From the one on record, in order.
    pub fn occurrences(&self) -> impl Iterator<Item = Range<Timestamp>> + '_ {
        std::iter::once(self.start..self.end).chain(self.repeats().map(|(_, occurrence)| occurrence))
    }

    /// The occurrence that is on at that time, or next.
    pub fn occurrence_at(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        self.occurrences().find(|occurrence| time < occurrence.end)
    }

    pub fn is_on(&self, time: Timestamp) -> bool {
        self.occurrence_at(time).is_some_and(|occurrence| occurrence.start <= time)
    }

    /// Moves on to the first later occurrence that is not over by then. False if there is none.
    pub fn advance(&mut self, time: Timestamp) -> bool {
        let Some((shift, next)) = self.repeats().find(|(_, occurrence)| time < occurrence.end) else { return false };
        (self.start, self.end) = (next.start, next.end);
        (self.local_start, self.local_end) = (self.local_start + shift, self.local_end + shift);
        true
    }
}
