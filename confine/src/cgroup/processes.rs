//! Lists, freezes and kills all that is in a cgroup and below it, and removes the cgroup afterwards.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Cgroup, NODE_PREFIX, subtree};
use crate::kernel_files::{explain, if_present, read, read_field, write};

/// How long one call waits for processes to freeze or die. One in uninterruptible sleep may do neither.
const PATIENCE: Duration = Duration::from_millis(250);

impl Cgroup {
    /// The live processes in it and below it.
    pub fn processes(&self) -> io::Result<Vec<Pid>> {
        let mut processes = BTreeSet::new();
        for dir in self.dirs().first().map_or(Ok(Vec::new()), |dir| subtree(dir))? {
            processes.extend(members(&dir)?);
        }
        Ok(processes.into_iter().collect())
    }

    /// Starts to freeze it. An error means that the host has no freezer, and signals must do.
    pub fn freeze(&self) -> io::Result<()> {
        self.set_frozen(self.freezer_dir()?, true)
    }

    /// Whether every process has stopped by now.
    pub fn is_frozen(&self) -> io::Result<bool> {
        let dir = self.freezer_dir()?;
        if self.is_v2 {
            Ok(read_field(&dir.join("cgroup.events"), "frozen") == Some(1))
        } else {
            Ok(if_present(read(&dir.join("freezer.state")))?.is_some_and(|state| state == "FROZEN"))
        }
    }

    /// A leaf stays frozen while its run is.
    pub fn thaw(&self) -> io::Result<()> {
        self.freezer_dir().map_or(Ok(()), |dir| self.set_frozen(dir, false))
    }

    /// Sends SIGKILL to every process, however fast they fork, and thaws the cgroup. They may take a moment to die.
    /// Under v1, those of a leaf whose run is frozen die only when the run is thawed or killed.
    pub fn kill(&self) -> io::Result<()> {
        let Some(top) = self.dirs().first().copied() else { return Ok(()) };
        let killed = match self.is_v2 && if_present(write(&top.join("cgroup.kill"), "1"))?.is_some() {
            true => Ok(()),
            false => self.kill_one_by_one(),
        };
        for dir in self.freezer_dir().map_or(Ok(Vec::new()), subtree)? {
            self.set_frozen(&dir, false)?;
        }
        killed
    }

    fn kill_one_by_one(&self) -> io::Result<()> {
        if self.processes()?.is_empty() {
            return Ok(());
        }
        // A frozen process can neither fork nor give its id up to another.
        if self.freeze().is_ok() {
            patiently(|| self.is_frozen())?;
        }
        // Nor can one fork with SIGKILL pending, so even without a freezer this runs out of new ones.
        let mut killed = BTreeSet::new();
        patiently(|| {
            let new = Vec::from_iter(self.processes()?.into_iter().filter(|process| killed.insert(*process)));
            new.iter().for_each(|process| _ = kill(*process, Signal::SIGKILL));
            Ok(new.is_empty())
        })
        .map(drop)
    }

    /// Removes it and all below it, killing whatever is left there. If that has not died within a fraction of a
    /// second, it fails with `ResourceBusy` and may be called again.
    pub fn remove(&self) -> io::Result<()> {
        let is_busy =
            |outcome: &io::Result<()>| matches!(outcome, Err(error) if error.kind() == ErrorKind::ResourceBusy);
        let mut outcome = self.remove_if_empty();
        if is_busy(&outcome) {
            self.kill()?;
            patiently(|| {
                outcome = self.remove_if_empty();
                Ok(!is_busy(&outcome))
            })?;
        }
        outcome
    }

    pub(super) fn remove_if_empty(&self) -> io::Result<()> {
        // The one that lists the processes goes last.
        for top in self.dirs().into_iter().rev() {
            for dir in subtree(top)?.iter().rev() {
                if_present(fs::remove_dir(dir).map_err(|error| explain(error, "remove", dir)))?;
            }
            let is_nodes =
                |dir: &&Path| dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(NODE_PREFIX));
            if let Some(node) = top.parent().filter(is_nodes) {
                // This fails while the node has another run.
                _ = fs::remove_dir(node);
            }
        }
        Ok(())
    }

    fn freezer_dir(&self) -> io::Result<&Path> {
        self.freezer
            .as_deref()
            .map(Path::new)
            .ok_or_else(|| io::Error::new(ErrorKind::Unsupported, "no cgroup freezer"))
    }

    fn set_frozen(&self, dir: &Path, frozen: bool) -> io::Result<()> {
        let (file, value): (PathBuf, _) = match self.is_v2 {
            true => (dir.join("cgroup.freeze"), if frozen { "1" } else { "0" }),
            false => (dir.join("freezer.state"), if frozen { "FROZEN" } else { "THAWED" }),
        };
        if frozen { write(&file, value) } else { if_present(write(&file, value)).map(drop) }
    }
}

/// The processes of this one directory.
pub fn members(dir: &Path) -> io::Result<Vec<Pid>> {
    let list = match read(&dir.join("cgroup.procs")) {
        // A threaded v2 cgroup lists none; its processes appear further up.
        Err(error) if error.kind() == ErrorKind::Unsupported => None,
        list => if_present(list)?,
    };
    // One that is outside our PID namespace shows as 0, which `kill` would take for our own process group.
    let ids = list.iter().flat_map(|list| list.lines()).filter_map(|line| line.parse().ok()).filter(|id| *id > 0);
    Ok(ids.map(Pid::from_raw).collect())
}

/// Returns whether `done` came true in time.
fn patiently(mut done: impl FnMut() -> io::Result<bool>) -> io::Result<bool> {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
    while !done()? {
        if start.elapsed() > PATIENCE {
            return Ok(false);
        }
        thread::sleep(pause);
        pause = (pause * 2).min(PATIENCE / 25);
    }
    Ok(true)
}
