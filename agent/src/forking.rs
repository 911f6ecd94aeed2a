//! Forking without `exec`, and shedding what a process inherits. Only for a process with one thread.

use std::os::fd::RawFd;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;

use muster_proto::pb::{Exit, Usage};
use nix::libc;
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult, Pid};

/// Runs `work` in a child that has its own process group, and no descriptors but the standard three
/// and `kept`. The child must not use or drop the owner of any other.
pub fn fork(kept: &[RawFd], work: impl FnOnce()) -> nix::Result<i32> {
    // SAFETY: the caller has one thread, so its child may do anything.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return Ok(child.as_raw());
    }
    close_descriptors(kept);
    let _ = unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0));
    // A panic must not unwind into the parent's code.
    exit(catch_unwind(AssertUnwindSafe(work)).map_or(101, |()| 1))
}

pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` ends the process, and runs none of the clean-up that belongs to its parent.
    unsafe { libc::_exit(code) }
}

/// A supervisor blocks every signal, and so do its children until they call this.
pub fn unblock_signals() {
    let _ = SigSet::empty().thread_set_mask();
}

/// Closes the descriptors past standard error. The caller must never use or drop their owners again.
pub fn close_descriptors(kept: &[RawFd]) {
    // The crate closes whole ranges at once only if these are in order.
    let mut kept = kept.to_vec();
    kept.sort_unstable();
    // SAFETY: the caller has given the descriptors up.
    unsafe { close_fds::close_open_fds(libc::STDERR_FILENO + 1, &kept) };
}

/// An ignored signal stays ignored across `exec`. The system call is made directly since glibc's
/// `posix_spawn` ignores two signals that its `sigaction` refuses to touch.
pub fn default_dispositions() {
    // The kernel's `struct sigaction`, all zero: SIG_DFL, with no flags and an empty mask.
    let default = [0u64; 4];
    let (previous, mask_bytes) = (std::ptr::null_mut::<u64>(), size_of::<u64>());
    for number in 1..=libc::c_long::from(libc::SIGRTMAX()) {
        // SAFETY: the kernel only reads `default`, and the default disposition runs no code of ours.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, number, default.as_ptr(), previous, mask_bytes) };
    }
}

pub struct Reaped {
    pub pid: i32,
    pub exit: Exit,
    pub core_dumped: bool,
    /// With that of the descendants that it waited for.
    pub usage: Usage,
}

/// Collects the children that have ended, and says whether any is left.
pub fn reap() -> (Vec<Reaped>, bool) {
    let mut reaped = Vec::new();
    loop {
        // SAFETY: all zeros are a valid `rusage`.
        let (mut status, mut used) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
        // SAFETY: both outlive the call. nix has no `wait4`, and its `waitpid` loses a death by a real-time signal.
        let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut used) };
        if pid <= 0 {
            return (reaped, pid == 0);
        }
        let status = ExitStatus::from_raw(status);
        let millis = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
        reaped.push(Reaped {
            pid,
            exit: Exit { code: status.code().unwrap_or(0), signal: status.signal().unwrap_or(0) },
            core_dumped: status.core_dumped(),
            usage: Usage {
                user_cpu_ms: millis(used.ru_utime),
                system_cpu_ms: millis(used.ru_stime),
                peak_memory: used.ru_maxrss as u64 * 1024,
                peak_task: 0,
            },
        });
    }
}
