//! The agent's files. A run is on record while its directory exists.
//!
//! ```text
//! lock                   held by the agent
//! turn                   held by a prolog or epilog under PrologFlags=Serial
//! settings               the last that the replicas sent, for a start without them
//! rebooted               the last request to reboot that was acted on
//! runs/id                half of the incarnation
//! runs/EPOCH.JOB.RUN/
//!     spec               the launch, environment included; for the agent's user alone
//!     control            the socket that the supervisor listens on
//!     step-N             the socket of a step's process, for sattach and scancel
//!     confinement        its CPUs and its cgroup, which outlast the spec
//!     session            how to find the run's processes without their supervisor
//!     slurm_script       for the job's owner alone
//!     result             how the run ended
//! ```

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use muster_confine::Confinement;
use muster_proto::pb::{NodeSettings, RunDone, RunId};
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::geteuid;
use prost::Message;

use crate::processes::Session;
use crate::run::RunSpec;

/// Owners reach their scripts through these directories, but list nothing.
const PASSABLE: u32 = 0o711;

#[derive(Clone)]
pub struct Spool(PathBuf);

impl Spool {
    pub fn at(path: &Path) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    /// Creates the spool if need be, and keeps other agents off it until the lock is dropped.
    pub fn lock(&self) -> anyhow::Result<Flock<File>> {
        create_passable(&self.0)?;
        let owner = fs::metadata(&self.0)?.uid();
        ensure!(owner == geteuid().as_raw(), "it belongs to another user (uid {owner})");
        create_passable(&self.0.join("runs"))?;
        let lock = create(&self.0.join("lock"), 0o600)?;
        match Flock::lock(lock, FlockArg::LockExclusiveNonblock) {
            Err((_, Errno::EWOULDBLOCK)) => bail!("another agent is using it"),
            locked => locked.map_err(|(_, errno)| errno).context("cannot lock it"),
        }
    }

    /// Stays the same for as long as the records do, since it lies among them.
    pub fn id(&self) -> io::Result<String> {
        let path = self.0.join("runs/id");
        if !path.try_exists()? {
            replace(&path, format!("{:016x}", rand::random::<u64>()).as_bytes())?;
            sync(&self.0.join("runs"))?;
            sync(&self.0)?;
        }
        fs::read_to_string(path)
    }

    pub fn settings(&self) -> io::Result<NodeSettings> {
        read(&self.0.join("settings"))
    }

    pub fn write_settings(&self, settings: &NodeSettings) -> io::Result<()> {
        replace_for_this_boot(&self.0.join("settings"), &settings.encode_to_vec())
    }

    /// Says whether this request to reboot is a new one, and from then on that it is not.
    pub fn note_reboot(&self, issued: i64) -> io::Result<bool> {
        let (path, text) = (self.0.join("rebooted"), issued.to_string());
        if fs::read_to_string(&path).is_ok_and(|last| last == text) {
            return Ok(false);
        }
        replace(&path, text.as_bytes()).and_then(|()| sync(&self.0)).map(|()| true)
    }

    pub fn runs(&self) -> io::Result<Vec<RunId>> {
        let mut runs = Vec::new();
        for entry in fs::read_dir(self.0.join("runs"))? {
            runs.extend(entry?.file_name().to_str().and_then(parse_run_id));
        }
        Ok(runs)
    }

    pub fn run(&self, id: RunId) -> RunDir {
        RunDir(self.0.join("runs").join(id.to_string()))
    }

    /// Returns once the record is on disk. Fails if the run is on record already.
    pub fn record(&self, spec: &RunSpec) -> io::Result<()> {
        let dir = self.run(spec.id);
        DirBuilder::new().mode(0o700).create(&dir.0)?;
        dir.write_confinement(spec.confinement())?;
        // Only the directory need be synced: a record found after a crash is never started.
        create(&dir.0.join("spec"), 0o600)?.write_all(&spec.encode_to_vec())?;
        sync(&self.0.join("runs"))
    }
}

fn parse_run_id(name: &str) -> Option<RunId> {
    let (epoch, rest) = name.split_once('.')?;
    let (job, number) = rest.split_once('.')?;
    Some(RunId { epoch: epoch.parse().ok()?, job: job.parse().ok()?, number: number.parse().ok()? })
}

#[derive(Clone)]
pub struct RunDir(pub PathBuf);

impl RunDir {
    pub fn spec(&self) -> io::Result<RunSpec> {
        self.read("spec")
    }

    pub fn script(&self) -> PathBuf {
        self.0.join("slurm_script")
    }

    /// Also lets other users into the directory, whose other files are private by now.
    pub fn write_script(&self, script: &[u8], owner: u32) -> io::Result<()> {
        let mut file = create(&self.script(), 0o500)?;
        file.write_all(script)?;
        fchown(&file, Some(owner), None)?;
        fs::set_permissions(&self.0, Permissions::from_mode(PASSABLE))
    }

    pub fn session(&self) -> io::Result<Session> {
        self.read("session")
    }

    pub fn write_session(&self, session: &Session) -> io::Result<()> {
        create(&self.0.join("session"), 0o600)?.write_all(&session.encode_to_vec())
    }

    pub fn confinement(&self) -> io::Result<Confinement> {
        self.read("confinement")
    }

    pub fn write_confinement(&self, confinement: &Confinement) -> io::Result<()> {
        replace_for_this_boot(&self.0.join("confinement"), &confinement.encode_to_vec())
    }

    /// Waits until no other run of the node has the turn.
    pub fn take_turn(&self) -> io::Result<File> {
        let turn = create(&self.0.join("../../turn"), 0o600)?;
        turn.lock().map(|()| turn)
    }

    pub fn result(&self) -> io::Result<RunDone> {
        self.read("result")
    }

    pub fn write_result(&self, done: &RunDone) -> io::Result<()> {
        // Makes room on a full disk. Whatever stays goes with the directory.
        let _ = fs::remove_file(self.0.join("spec"));
        let _ = fs::remove_file(self.script());
        replace(&self.0.join("result"), &done.encode_to_vec())
    }

    /// The socket lives exactly as long as whoever holds it, which no process id can promise.
    pub fn listen(&self) -> io::Result<UnixListener> {
        self.bind("control")
    }

    /// None if the run has no supervisor.
    pub fn connect(&self) -> io::Result<Option<UnixStream>> {
        self.dial("control")
    }

    pub fn listen_as_step(&self, id: u32) -> io::Result<UnixListener> {
        self.bind(&format!("step-{id}"))
    }

    /// None if the step has no tasks here.
    pub fn connect_to_step(&self, id: u32) -> io::Result<Option<UnixStream>> {
        self.dial(&format!("step-{id}"))
    }

    pub fn forget_step(&self, id: u32) {
        let _ = fs::remove_file(self.0.join(format!("step-{id}")));
    }

    fn bind(&self, name: &str) -> io::Result<UnixListener> {
        let listener = self.at_socket(name, UnixListener::bind)?;
        fs::set_permissions(self.0.join(name), Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    fn dial(&self, name: &str) -> io::Result<Option<UnixStream>> {
        use io::ErrorKind::{ConnectionRefused, NotFound};
        match self.at_socket(name, UnixStream::connect) {
            Err(error) if matches!(error.kind(), ConnectionRefused | NotFound) => Ok(None),
            connected => connected.map(Some),
        }
    }

    /// A socket's address holds 107 bytes, so it is named through an open directory.
    fn at_socket<T>(&self, name: &str, open: fn(String) -> io::Result<T>) -> io::Result<T> {
        let dir = File::open(&self.0)?;
        open(format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()))
    }

    fn read<M: Message + Default>(&self, name: &str) -> io::Result<M> {
        read(&self.0.join(name))
    }
}

fn read<M: Message + Default>(path: &Path) -> io::Result<M> {
    Ok(M::decode(bytes::Bytes::from(fs::read(path)?))?)
}

/// Creates a directory and its missing parents so that all users can pass, whatever the umask.
pub fn create_passable(dir: &Path) -> io::Result<()> {
    let missing: Vec<_> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
    fs::create_dir_all(dir)?;
    missing.into_iter().try_for_each(|dir| fs::set_permissions(dir, Permissions::from_mode(PASSABLE)))
}

fn create(path: &Path, mode: u32) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(path)
}

fn write_synced(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = create(path, 0o600)?;
    file.write_all(content)?;
    file.sync_all()
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    write_synced(&draft, content)?;
    fs::rename(draft, path)
}

/// Without a sync, for what matters only while a run's processes may be alive.
fn replace_for_this_boot(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    create(&draft, 0o600)?.write_all(content)?;
    fs::rename(draft, path)
}

fn sync(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}
