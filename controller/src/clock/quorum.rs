//! The latest time that a quorum of the replicas' clocks has reached.
//!
//! Log time never goes back, so a single stamp from a clock that is a year ahead would stay for a
//! year. This time is ahead only if a quorum of clocks is.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// A reading is carried forward on the monotonic clock for this long.
const READING_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Readings {
    /// How many vote, this one included.
    replicas: usize,
    peers: BTreeMap<String, Reading>,
}

struct Reading {
    wall_ms: i64,
    /// When it arrived, which is after it was taken: so it errs toward the past.
    received: Instant,
}

impl Readings {
    pub fn of(replicas: usize) -> Self {
        Self { replicas, peers: BTreeMap::new() }
    }

    pub fn keep_only(&mut self, voters: &[&str]) {
        self.replicas = voters.len();
        self.peers.retain(|name, _| voters.contains(&name.as_str()));
    }

    pub fn record(&mut self, replica: &str, wall_ms: i64, received: Instant) {
        self.peers.insert(replica.to_owned(), Reading { wall_ms, received });
    }

    /// None while fewer than a quorum of the clocks, ours included, are known.
    pub fn agreed_ms(&self, own_ms: i64, now: Instant) -> Option<i64> {
        let peers = self.peers.values().filter_map(|reading| {
            let age = now.saturating_duration_since(reading.received);
            (age < READING_LIFETIME).then(|| reading.wall_ms.saturating_add(age.as_millis() as i64))
        });
        let mut clocks: Vec<i64> = peers.chain([own_ms]).collect();
        clocks.sort_unstable_by(|a, b| b.cmp(a));
        clocks.get(self.replicas / 2).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: i64 = 365 * 86_400_000;

    fn agreed(own_ms: i64, peers: &[i64], replicas: usize) -> Option<i64> {
        let (mut readings, now) = (Readings::of(replicas), Instant::now());
        for (number, &wall_ms) in peers.iter().enumerate() {
            readings.record(&number.to_string(), wall_ms, now);
        }
        readings.agreed_ms(own_ms, now)
    }

    #[test]
    fn a_minority_of_wrong_clocks_moves_nothing() {
        assert_eq!(agreed(YEAR, &[1000, 1002], 3), Some(1002));
        assert_eq!(agreed(1000, &[YEAR, 1002], 3), Some(1002));
        assert_eq!(agreed(-YEAR, &[1000, 1002], 3), Some(1000));
        assert_eq!(agreed(YEAR, &[i64::MAX, 1000, 1001, 1002], 5), Some(1002));
    }

    #[test]
    fn an_unknown_clock_counts_as_behind() {
        assert_eq!(agreed(YEAR, &[1000], 3), Some(1000));
        assert_eq!(agreed(YEAR, &[], 3), None);
        assert_eq!(agreed(YEAR, &[YEAR], 5), None);
        assert_eq!(agreed(1000, &[], 1), Some(1000));
    }

    #[test]
    fn the_quorum_follows_the_voters() {
        let (mut readings, now) = (Readings::of(3), Instant::now());
        readings.record("sound", 1000, now);
        readings.record("wrong", YEAR, now);
        readings.keep_only(&["own", "sound", "new"]);
        assert_eq!(readings.agreed_ms(YEAR, now), Some(1000));
        readings.keep_only(&["own", "sound", "new", "newer"]);
        assert_eq!(readings.agreed_ms(YEAR, now), None);
    }

    #[test]
    fn a_reading_runs_on_until_it_expires() {
        let (mut readings, start) = (Readings::of(3), Instant::now());
        readings.record("peer", 1000, start);
        assert_eq!(readings.agreed_ms(YEAR, start + Duration::from_secs(5)), Some(6000));
        assert_eq!(readings.agreed_ms(YEAR, start + READING_LIFETIME), None);
    }
}
