//! `UsePAM`: a session of the service `slurm` for as long as a job runs on this node.
//!
//! Modules may hang, start threads or lower limits that a supervisor needs. So a process of its own
//! (`muster-pam` in `ps`) keeps the session, and reports the limits that it was left with.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use muster_proto::net::direct::frame;
use muster_proto::pb;
use nix::sys::prctl;
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, alarm};

use super::agents::Agents;
use crate::forking;
use crate::job::Job;
use crate::limits::Limit;
use crate::wire::Wire;

const SERVICE: &CStr = c"slurm";
/// For the modules to open a session, and to close it.
const PATIENCE_SECONDS: u32 = 60;

const SUCCESS: c_int = 0;
const CONVERSATION_ERROR: c_int = 19;
const REMOTE_HOST: c_int = 4;
const REMOTE_USER: c_int = 8;
const SILENT: c_int = 0x8000;
const ESTABLISH_CREDENTIALS: c_int = 2;
const DELETE_CREDENTIALS: c_int = 4;

/// From the keeper. An empty failure is success.
#[derive(Clone, PartialEq, prost::Message)]
struct Opening {
    #[prost(message, repeated, tag = 1)]
    limits: Vec<Limit>,
    #[prost(string, tag = 2)]
    failure: String,
}

/// The keeper closes the session when this is dropped, or the supervisor dies.
pub struct Session(Wire);

impl Session {
    /// Call it before becoming a subreaper, so that the keeper does not count as the job's.
    pub fn open(job: &mut Job, agents: &mut Agents) -> anyhow::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let (kept, shared) = ([theirs.as_raw_fd()], &*job);
        let parent = forking::fork(&kept, move || {
            let _ = forking::fork(&kept, move || keep(shared, theirs));
        })?;
        waitpid(Pid::from_raw(parent), None)?;
        let mut session = Self(Wire::new(ours)?);
        let opening = session.hear(agents).context("its modules died, or took too long")?;
        ensure!(opening.failure.is_empty(), opening.failure);
        job.adopt_limits(opening.limits);
        Ok(session)
    }

    pub fn close(mut self, agents: &mut Agents) {
        self.0.send(&pb::Empty {});
        self.hear(agents);
    }

    /// None once the keeper has gone.
    fn hear(&mut self, agents: &mut Agents) -> Option<Opening> {
        let deadline = Instant::now() + Duration::from_secs(PATIENCE_SECONDS.into());
        loop {
            let heard = self.0.receive().pop();
            if heard.is_some() || !self.0.is_open || Instant::now() >= deadline {
                return heard;
            }
            agents.listen([&self.0], Some(deadline));
        }
    }
}

fn keep(job: &Job, mut supervisor: UnixStream) {
    let _ = prctl::set_name(c"muster-pam");
    forking::unblock_signals();
    alarm::set(PATIENCE_SECONDS);
    // What no module sets stays as a job would have it without PAM.
    job.take_limits(&pb::Environment::default());
    let session = Transaction::open(&job.user.name, &job.host);
    alarm::cancel();
    let failure = session.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
    if supervisor.write_all(&frame(&Opening { limits: Limit::all(), failure })).is_ok() {
        let _ = supervisor.read(&mut [0]);
    }
    alarm::set(PATIENCE_SECONDS);
    session.into_iter().for_each(Transaction::close);
}

#[repr(C)]
struct Conversation {
    answer: extern "C" fn(c_int, *mut c_void, *mut c_void, *mut c_void) -> c_int,
    data: usize,
}

/// Nobody is there to answer a module.
extern "C" fn refuse(_: c_int, _: *mut c_void, _: *mut c_void, _: *mut c_void) -> c_int {
    CONVERSATION_ERROR
}

static CONVERSATION: Conversation = Conversation { answer: refuse, data: 0 };

struct Transaction {
    /// Loaded here, since only the nodes of sites that use PAM need to have it.
    library: Library,
    handle: *mut c_void,
}

impl Transaction {
    fn open(user: &str, host: &str) -> anyhow::Result<Self> {
        type Start = unsafe extern "C" fn(*const c_char, *const c_char, &Conversation, &mut *mut c_void) -> c_int;
        type SetItem = unsafe extern "C" fn(*mut c_void, c_int, *const c_char) -> c_int;
        let (user, host) = (CString::new(user)?, CString::new(host)?);
        // SAFETY: it is the system's libpam. Its modules need its symbols, hence RTLD_GLOBAL.
        let library = unsafe { Library::open(Some("libpam.so.0"), RTLD_NOW | RTLD_GLOBAL) }?;
        // SAFETY: the types are those of libpam's header, and it copies the strings.
        let transaction = unsafe {
            let (start, set_item) = (library.get::<Start>(b"pam_start")?, library.get::<SetItem>(b"pam_set_item")?);
            let mut handle = null_mut();
            let status = start(SERVICE.as_ptr(), user.as_ptr(), &CONVERSATION, &mut handle);
            ensure!(status == SUCCESS, "pam_start failed with status {status}");
            set_item(handle, REMOTE_USER, user.as_ptr());
            set_item(handle, REMOTE_HOST, host.as_ptr());
            Self { library, handle }
        };
        transaction.call(c"pam_setcred", SILENT | ESTABLISH_CREDENTIALS)?;
        transaction.call(c"pam_open_session", SILENT).inspect_err(|_| transaction.end())?;
        Ok(transaction)
    }

    fn close(self) {
        let _ = self.call(c"pam_close_session", SILENT);
        self.end();
    }

    fn end(&self) {
        let _ = self.call(c"pam_setcred", SILENT | DELETE_CREDENTIALS);
        let _ = self.call(c"pam_end", SUCCESS);
    }

    /// For the functions that take a handle and a number, and return a status.
    fn call(&self, name: &CStr, number: c_int) -> anyhow::Result<()> {
        type Function<T> = unsafe extern "C" fn(*mut c_void, c_int) -> T;
        // SAFETY: the types are those of libpam's header. `pam_strerror` ignores its handle, and returns a
        // static string.
        unsafe {
            let status = self.library.get::<Function<c_int>>(name.to_bytes())?(self.handle, number);
            if status == SUCCESS {
                return Ok(());
            }
            let text = self.library.get::<Function<*const c_char>>(b"pam_strerror")?(null_mut(), status);
            Err(anyhow!("{}: {}", name.to_string_lossy(), CStr::from_ptr(text).to_string_lossy()))
        }
    }
}
