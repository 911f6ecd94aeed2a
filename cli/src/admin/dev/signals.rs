//! Turns the signals that would end `muster dev` into a flag, so that it can clean up first.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use nix::libc::{SI_KERNEL, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static CAUGHT: AtomicI32 = AtomicI32::new(0);
static FROM_TERMINAL: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
#[error("interrupted by {signal}")]
pub struct Interrupted {
    pub signal: Signal,
    /// A terminal signals our children too.
    pub from_terminal: bool,
}

extern "C" fn note(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an SA_SIGINFO handler.
    FROM_TERMINAL.store(unsafe { (*info).si_code } == SI_KERNEL, Ordering::SeqCst);
    CAUGHT.store(signal, Ordering::SeqCst);
}

pub fn catch() -> nix::Result<()> {
    let action = SigAction::new(SigHandler::SigAction(note), SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
        // SAFETY: the handler only stores to atomics.
        let before = unsafe { sigaction(signal, &action) }?;
        if signal == Signal::SIGHUP && matches!(before.handler(), SigHandler::SigIgn) {
            // SAFETY: this puts back what `nohup` had set.
            unsafe { sigaction(signal, &before) }?;
        }
    }
    Ok(())
}

/// Fails once for each signal that has come.
pub fn check() -> Result<(), Interrupted> {
    match Signal::try_from(CAUGHT.swap(0, Ordering::SeqCst)) {
        Ok(signal) => Err(Interrupted { signal, from_terminal: FROM_TERMINAL.load(Ordering::SeqCst) }),
        Err(_) => Ok(()),
    }
}
