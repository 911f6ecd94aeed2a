//! Starting supervisors. One is started ahead of need, so that a run does not wait for an `exec`.
//!
//! A spare knows of no run and sleeps on a socket whose other end only its agent holds, so it exits
//! when that agent does, and no later agent ever meets it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Stdio;

use parking_lot::Mutex;
use tokio::process::{Child, Command};

use crate::run::Charge;
use crate::spool::RunDir;
use crate::wire::send_with_descriptor;

pub struct Supervisors {
    program: PathBuf,
    spare: Mutex<Option<Spare>>,
}

struct Spare {
    process: Child,
    socket: UnixStream,
}

impl Supervisors {
    pub fn new(program: PathBuf) -> Self {
        Self { program, spare: Mutex::default() }
    }

    /// The run's socket exists before its supervisor hears of it, so there is no moment at which an
    /// agent could take a supervisor that is starting for one that has gone.
    pub fn start(&self, dir: &RunDir) -> io::Result<Child> {
        let listener = dir.listen()?;
        let spare = self.spare.lock().take();
        // One that has died has been sent nothing.
        spare
            .and_then(|spare| spare.charge(dir, &listener).ok())
            .map_or_else(|| self.spawn()?.charge(dir, &listener), Ok)
    }

    /// If that fails, the next run tries for itself, and reports why.
    pub fn replenish(&self) {
        if self.spare.lock().is_none()
            && let Ok(spare) = self.spawn()
        {
            self.spare.lock().get_or_insert(spare);
        }
    }

    fn spawn(&self) -> io::Result<Spare> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&self.program);
        command.arg0("muster-agent").arg("supervise").current_dir("/");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Spare { process: command.spawn()?, socket })
    }
}

impl Spare {
    fn charge(self, dir: &RunDir, listener: &UnixListener) -> io::Result<Child> {
        let charge = Charge { dir: dir.0.as_os_str().as_bytes().into() };
        send_with_descriptor(&self.socket, &charge, listener.as_fd()).map(|()| self.process)
    }
}
