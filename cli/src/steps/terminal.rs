//! The caller's terminal, while a task has one of its own.

use std::io;

use muster_proto::pb::WindowSize;
use nix::libc;
use nix::pty::Winsize;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// Of the terminal on standard input.
pub fn window_size() -> nix::Result<WindowSize> {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the kernel fills in `size`, which outlives the call.
    nix::Error::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCGWINSZ, &mut size) })?;
    Ok(WindowSize { rows: size.ws_row.into(), columns: size.ws_col.into() })
}

/// Passes every key on as it is typed, until it is dropped.
pub struct Terminal(Termios);

impl Terminal {
    pub fn raw() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}
