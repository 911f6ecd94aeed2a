//! The clock that leases run on. It cannot be set, every process of a host shares it, and unlike
//! `Instant` it counts the time for which the host was suspended.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::ClockId;

/// Milliseconds since the host booted.
pub fn now() -> u64 {
    let since_boot = ClockId::CLOCK_BOOTTIME.now().expect("Linux has a boot clock");
    Duration::from(since_boot).as_millis() as u64
}

/// Readable from the time that it is set to.
pub struct Alarm(TimerFd);

impl Alarm {
    pub fn new() -> nix::Result<Self> {
        TimerFd::new(timerfd::ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC).map(Self)
    }

    /// Replaces the earlier time, even one that has passed.
    pub fn set(&self, at: Option<u64>) {
        // Zero disarms it.
        let at = at.map_or(Duration::ZERO, |millis| Duration::from_millis(millis.max(1)));
        let set = self.0.set(Expiration::OneShot(at.into()), TimerSetTimeFlags::TFD_TIMER_ABSTIME);
        set.expect("the timer and the time are valid");
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
