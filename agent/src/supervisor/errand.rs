//! Work that may hang, done in a child while the supervisor goes on hearing its agent.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::time::Instant;

use nix::libc::SIGKILL;
use nix::sys::memfd::{MFdFlags, memfd_create};
use prost::Message;

use super::agents::Agents;
use crate::{forking, processes};

/// Exit codes that say what the child's file holds.
const ANSWER: i32 = 0;
const FAILURE: i32 = 2;

pub struct Errand<T> {
    pid: i32,
    outcome: File,
    answer: PhantomData<T>,
}

impl<T: Message + Default> Errand<T> {
    pub fn start(work: impl FnOnce() -> Result<T, String>) -> Result<Self, String> {
        let cannot = |errno: nix::Error| format!("cannot fork: {}", errno.desc());
        let outcome = File::from(memfd_create("outcome", MFdFlags::MFD_CLOEXEC).map_err(cannot)?);
        let pid = forking::fork(&[outcome.as_raw_fd()], || {
            let (code, bytes) = work().map_or_else(|text| (FAILURE, text.into()), |it| (ANSWER, it.encode_to_vec()));
            if (&outcome).write_all(&bytes).is_ok() {
                forking::exit(code);
            }
        });
        Ok(Self { pid: pid.map_err(cannot)?, outcome, answer: PhantomData })
    }

    /// For work that cannot hang.
    pub fn wait(self) {
        let _ = nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(self.pid), None);
    }

    /// Kills it at the time that `deadline` gives, which is asked again whenever anything has happened.
    pub fn finish(
        mut self,
        agents: &mut Agents,
        mut deadline: impl FnMut(&Agents) -> Option<Instant>,
    ) -> Result<T, String> {
        let exit = loop {
            if let Some(child) = forking::reap().0.into_iter().find(|child| child.pid == self.pid) {
                break child.exit;
            }
            let until = deadline(agents);
            if until.is_some_and(|at| at <= Instant::now()) {
                processes::signal_all(&processes::Table::read().trees(&[self.pid]), SIGKILL);
                return Err("it took too long".into());
            }
            super::idle(agents, until);
        };
        let mut bytes = Vec::new();
        self.outcome.rewind().and_then(|()| self.outcome.read_to_end(&mut bytes)).map_err(|error| error.to_string())?;
        match exit.status() {
            ANSWER => T::decode(bytes.as_slice()).map_err(|error| error.to_string()),
            FAILURE => Err(String::from_utf8_lossy(&bytes).into()),
            status => Err(format!("its process ended with status {status}")),
        }
    }
}
