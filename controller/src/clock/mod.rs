//! The cluster's time, which the leader stamps on commands. Every replica samples its peers' wall
//! clocks all along, so that it has the time at hand when it comes to lead.

mod quorum;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use muster_proto::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::quorum::Readings;
use crate::context::Context;
use crate::feed::Feed;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// While the time is unknown, as at a start.
const EAGER_INTERVAL: Duration = Duration::from_millis(50);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);
const SKEW_WARNING_MS: u64 = 5000;

/// The host's wall clock, which may be wrong and may jump.
pub trait Clock: Send + Sync + 'static {
    fn unix_ms(&self) -> i64;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn unix_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }
}

pub(crate) struct ClusterClock {
    pub own: Arc<dyn Clock>,
    replicas: usize,
    feed: Arc<Feed>,
    readings: Mutex<Readings>,
}

impl ClusterClock {
    pub fn new(own: Arc<dyn Clock>, replicas: usize, feed: Arc<Feed>) -> Self {
        Self { own, replicas, feed, readings: Mutex::default() }
    }

    fn agreed_ms(&self) -> Option<i64> {
        self.readings.lock().agreed_ms(self.own.unix_ms(), self.replicas, Instant::now())
    }

    /// Waits until a quorum of clocks has been read.
    pub async fn known(&self) {
        while self.agreed_ms().is_none() {
            sleep(EAGER_INTERVAL / 5).await;
        }
    }

    /// Never behind the log, and no further than it while too few clocks are known.
    fn now_ms(&self) -> i64 {
        self.agreed_ms().unwrap_or(0).max(self.feed.latest().state.time().saturating_mul(1000))
    }

    pub fn now(&self) -> Timestamp {
        self.now_ms() / 1000
    }

    /// Waits until `time`, or for ever without one.
    pub async fn reached(&self, time: Option<Timestamp>) {
        let Some(time) = time else { return std::future::pending().await };
        while let left @ 1.. = time.saturating_mul(1000).saturating_sub(self.now_ms()) {
            // In steps, since the clocks may be set meanwhile.
            sleep(Duration::from_millis(left as u64).min(SAMPLE_INTERVAL)).await;
        }
    }
}

/// Keeps the reading of one peer's clock fresh.
pub(crate) async fn sample(context: Arc<Context>, peer: String) {
    let clock = &context.clock;
    let mut was_skewed = false;
    loop {
        match context.peers.probe(&peer, SAMPLE_TIMEOUT).await {
            Some(reply) => {
                clock.readings.lock().record(&peer, reply.wall_clock_ms, Instant::now());
                let ahead_ms = reply.wall_clock_ms.saturating_sub(clock.own.unix_ms());
                let is_skewed = ahead_ms.unsigned_abs() > SKEW_WARNING_MS;
                if is_skewed && !was_skewed {
                    tracing::warn!(peer, ahead_ms, "a replica's clock differs from this one's");
                }
                was_skewed = is_skewed;
            }
            None => context.peers.redial(&peer),
        }
        sleep(if clock.agreed_ms().is_some() { SAMPLE_INTERVAL } else { EAGER_INTERVAL }).await;
    }
}
