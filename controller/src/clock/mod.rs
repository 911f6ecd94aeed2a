//! The cluster's time, which the leader stamps on commands. Every replica samples its peers' wall
//! clocks all along, so that it has the time at hand when it comes to lead.

mod quorum;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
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
const MEMBERS_INTERVAL: Duration = Duration::from_millis(250);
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
    feed: Arc<Feed>,
    readings: Mutex<Readings>,
}

impl ClusterClock {
    pub fn new(own: Arc<dyn Clock>, replicas: usize, feed: Arc<Feed>) -> Self {
        Self { own, feed, readings: Mutex::new(Readings::of(replicas)) }
    }

    fn agreed_ms(&self) -> Option<i64> {
        self.readings.lock().agreed_ms(self.own.unix_ms(), Instant::now())
    }

    /// How far this host's clock is ahead of the cluster's, if that is worth an alarm.
    pub fn skew_ms(&self) -> Option<i64> {
        Some(self.own.unix_ms().saturating_sub(self.agreed_ms()?)).filter(|ms| ms.unsigned_abs() > SKEW_WARNING_MS)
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

/// Samples the clocks of those who vote.
pub(crate) async fn run(context: Arc<Context>) {
    loop {
        let voters = context.peers.voters();
        let names: Vec<_> = voters.iter().map(|voter| voter.name.as_str()).collect();
        context.clock.readings.lock().keep_only(&names);
        let peers = || names.iter().filter(|&&name| name != context.own.name);
        let sampling = async {
            join_all(peers().map(|peer| sample(&context, peer))).await;
            std::future::pending().await
        };
        let changed = async {
            while context.peers.voters() == voters {
                sleep(MEMBERS_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            () = sampling => {}
            () = changed => {}
        }
        let staying = context.peers.voters();
        voters.iter().filter(|voter| !staying.contains(voter)).for_each(|gone| context.peers.redial(&gone.name));
    }
}

/// Keeps the reading of one peer's clock fresh.
async fn sample(context: &Context, peer: &str) {
    let clock = &context.clock;
    let mut was_skewed = false;
    loop {
        match context.peers.probe(peer, SAMPLE_TIMEOUT).await {
            Some(reply) => {
                clock.readings.lock().record(peer, reply.wall_clock_ms, Instant::now());
                let ahead_ms = reply.wall_clock_ms.saturating_sub(clock.own.unix_ms());
                let is_skewed = ahead_ms.unsigned_abs() > SKEW_WARNING_MS;
                if is_skewed && !was_skewed {
                    tracing::error!(peer, ahead_ms, "a replica's clock differs from this one's");
                }
                was_skewed = is_skewed;
            }
            None => context.peers.redial(peer),
        }
        sleep(if clock.agreed_ms().is_some() { SAMPLE_INTERVAL } else { EAGER_INTERVAL }).await;
    }
}
