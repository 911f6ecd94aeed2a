//! Decides when a written-off run cannot be running any more, under `NodeLossPolicy=fence`. It is
//! handed the time, and does no I/O.
//!
//! A heartbeat says when it was sent, on the node's clock. A replica passes it to the leader, which
//! notes when it heard it; passes a read barrier; checks that the term is still the same; and only then
//! confirms it to the node, with a set of runs no older than the barrier. Each run of that set that is
//! not written off may go on for one lease from the sending, and then its supervisor kills it.
//!
//! So when this leader first sees a run written off on a node, the last heartbeat that can ever extend its
//! lease there was sent no later than [`Liveness::last_heard`] says at that moment:
//!
//! - One that this leader has heard was sent before it was heard.
//! - One that it hears later has its barrier after the write-off, and extends nothing. That holds under
//!   later leaders too. A verdict that is still in flight needs no care, since the wait has not begun.
//! - One that an earlier leader heard was followed by a quorum that had not yet elected this one, so it
//!   was sent before this leader began to listen.
//!
//! The wait from then is the longest lease that any configuration may have given, and a margin. A
//! shorter lease replaces a longer one in that reckoning only when the longer has been waited out.
//!
//! [`Liveness::last_heard`]: super::liveness::Liveness::last_heard

use std::collections::BTreeMap;
use std::time::Duration;

use muster_proto::pb::{self, DownCause};
use tokio::time::Instant;

/// For a supervisor to wake, and its SIGKILL to take effect.
const KILL_MARGIN: Duration = Duration::from_secs(2);

/// Adds a tenth for clocks that run at different rates, as one that is being slewed does.
fn wait_for(lease: u32) -> Duration {
    Duration::from_secs(lease.into()) * 11 / 10 + KILL_MARGIN
}

/// What the replicated state says of leases, in seconds.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// What nodes are given now; 0 without fencing.
    pub lease: u32,
    /// The longest of an earlier configuration that may be out, and the number of the latest change.
    pub earlier: Option<(u32, u32)>,
}

#[derive(Default)]
pub(super) struct Leases {
    /// The latest that each written-off run's lease can have begun, on each of its nodes.
    begun: BTreeMap<(pb::RunId, String), Instant>,
    /// The number of the latest change to the lease, and when this leader first saw it.
    change: Option<(u32, Instant)>,
}

impl Leases {
    /// Adds to `verdict` the leases that are over. `last_heard` must be no older than `records`.
    pub fn judge<'a>(
        &mut self,
        records: impl Iterator<Item = &'a pb::NodeRecord>,
        terms: Terms,
        last_heard: impl Fn(&str) -> Option<Instant>,
        now: Instant,
        verdict: &mut pb::Liveness,
    ) {
        let mut longest = terms.lease;
        if let Some((earlier, change)) = terms.earlier {
            longest = longest.max(earlier);
            self.change.take_if(|(seen, _)| *seen != change);
            let (_, since) = *self.change.get_or_insert((change, now));
            verdict.earlier_leases_over = (now - since > wait_for(earlier)).then_some(change);
        }
        let before = std::mem::take(&mut self.begun);
        for record in records {
            for run in &record.written_off {
                let lease = (*run, record.name.clone());
                let begun = before.get(&lease).copied().or_else(|| last_heard(&record.name)).unwrap_or(now);
                self.begun.insert(lease, begun);
                // Time says nothing of a run without a lease, so it takes an administrator's word.
                let unbounded =
                    terms.lease > 0 && record.unleased.contains(run) && record.down() != DownCause::Administrator;
                if !unbounded && now - begun > wait_for(longest) {
                    verdict.expired.push(*run);
                    verdict.expired_on.push(record.name.clone());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: pb::RunId = pb::RunId { epoch: 0, job: 1, number: 1 };

    /// A node with one written-off run, last heard at the start. Leases last 100 s, and are waited for 112.
    struct Watch {
        leases: Leases,
        record: pb::NodeRecord,
        terms: Terms,
        start: Instant,
        heard: u64,
    }

    impl Watch {
        fn new() -> Self {
            let record = pb::NodeRecord { written_off: vec![RUN], ..Default::default() };
            let terms = Terms { lease: 100, earlier: None };
            Self { leases: Leases::default(), record, terms, start: Instant::now(), heard: 0 }
        }

        fn at(&mut self, second: u64) -> pb::Liveness {
            let [heard, now] = [self.heard, second].map(|offset| self.start + Duration::from_secs(offset));
            let mut verdict = pb::Liveness::default();
            self.leases.judge([&self.record].into_iter(), self.terms, |_| Some(heard), now, &mut verdict);
            verdict
        }

        fn expired_at<const N: usize>(&mut self, seconds: [u64; N]) -> [bool; N] {
            seconds.map(|second| self.at(second).expired == [RUN])
        }
    }

    #[test]
    fn the_wait_counts_from_the_last_heartbeat_before_the_write_off() {
        let mut watch = Watch::new();
        watch.heard = 10;
        assert_eq!(watch.expired_at([50]), [false]);
        watch.heard = 120;
        assert_eq!(watch.expired_at([122, 123]), [false, true]);
    }

    #[test]
    fn each_node_of_a_run_has_a_lease_of_its_own() {
        let Watch { mut leases, record, terms, start, .. } = Watch::new();
        let records = ["early", "late"].map(|name| pb::NodeRecord { name: name.into(), ..record.clone() });
        let at = |second| start + Duration::from_secs(second);
        let mut verdict = pb::Liveness::default();
        let last_heard = |node: &str| Some(at(if node == "early" { 0 } else { 50 }));
        leases.judge(records.iter(), terms, last_heard, at(113), &mut verdict);
        assert_eq!((verdict.expired, verdict.expired_on), (vec![RUN], vec!["early".to_owned()]));
    }

    #[test]
    fn neither_a_shorter_lease_nor_the_end_of_fencing_shortens_the_wait() {
        for lease in [5, 0] {
            let mut watch = Watch::new();
            watch.terms = Terms { lease, earlier: Some((100, 1)) };
            assert_eq!(watch.expired_at([1, 112, 113]), [false, false, true]);
        }
    }

    #[test]
    fn earlier_leases_are_over_a_full_wait_after_the_latest_change() {
        let mut watch = Watch::new();
        watch.terms = Terms { lease: 5, earlier: Some((100, 1)) };
        watch.at(0);
        watch.terms.earlier = Some((100, 3));
        assert_eq!([50, 162, 163].map(|second| watch.at(second).earlier_leases_over), [None, None, Some(3)]);
    }

    #[test]
    fn a_run_without_a_lease_waits_for_an_administrator() {
        let mut watch = Watch::new();
        watch.record.unleased.push(RUN);
        watch.record.set_down(DownCause::NotResponding);
        assert_eq!(watch.expired_at([1, 9999]), [false, false]);
        watch.record.set_down(DownCause::Administrator);
        assert_eq!(watch.expired_at([9999]), [true]);
    }
}
