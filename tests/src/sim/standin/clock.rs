//! The true time, and the replicas' wall clocks.

use std::cell::Cell;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use muster_controller::Clock;
use rand::RngExt;
use rand::rngs::StdRng;

/// Hosts take turns for this long, so a message takes at least this long too.
pub const TICK: Duration = Duration::from_millis(5);
/// The Unix time at which every simulation begins.
pub const EPOCH: Duration = Duration::from_secs(1_800_000_000);

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The time since the simulation began.
pub fn now() -> Duration {
    NOW.get()
}

pub fn unix_seconds(time: Duration) -> i64 {
    (EPOCH + time).as_secs() as i64
}

/// For replaying a record of real processes.
pub fn set_now(time: Duration) {
    NOW.set(time);
}

pub fn tick() {
    set_now(now() + TICK);
}

/// Counts a tick down, and says whether the time is up.
pub fn elapse(left: &mut Duration) -> bool {
    *left = left.saturating_sub(TICK);
    left.is_zero()
}

/// Up to 50 ms, or by this chance up to `longest_ms`.
pub fn mostly_brief(random: &mut StdRng, chance: f64, longest_ms: u64) -> Duration {
    let slowest = if random.random_bool(chance) { longest_ms } else { 50 };
    Duration::from_millis(random.random_range(0..slowest))
}

pub struct WallClock {
    ahead_ms: AtomicI64,
}

impl WallClock {
    pub fn new(ahead_ms: i64) -> Self {
        Self { ahead_ms: ahead_ms.into() }
    }

    pub fn jump(&self, millis: i64) {
        self.ahead_ms.fetch_add(millis, Ordering::Relaxed);
    }
}

impl Clock for WallClock {
    fn unix_ms(&self) -> i64 {
        (EPOCH + now()).as_millis() as i64 + self.ahead_ms.load(Ordering::Relaxed)
    }
}
