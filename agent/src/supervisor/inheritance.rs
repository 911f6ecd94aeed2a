//! Shedding what a process inherits from whoever started the agent.

use std::fs::{self, FileType};

use nix::libc;

/// Closes the descriptors past standard error that `unwanted` picks. The caller must never use or
/// drop their owners again.
pub fn close_descriptors(unwanted: fn(FileType) -> bool) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    // Collected first, so that the listing's own descriptor has gone.
    let paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    for path in paths {
        if let Some(fd) = path.file_name().and_then(|name| name.to_str()?.parse().ok())
            && fd > libc::STDERR_FILENO
            && path.metadata().is_ok_and(|file| unwanted(file.file_type()))
        {
            // SAFETY: the caller has given the descriptor up.
            unsafe { libc::close(fd) };
        }
    }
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
