//! Loads libpmix and wraps the calls that the server makes.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

use anyhow::{Context, ensure};
use libloading::os::unix::{Library as Handle, RTLD_GLOBAL, RTLD_NOW};
use nix::libc::{self, gid_t, uid_t};
use nix::unistd::{getegid, geteuid};

use super::attributes::Attributes;
use super::ffi::{self, DmodexCallback, Info, Module, OpCallback, Proc, Status};

/// Names another file than the loader would find, for a site that builds its own PMIx.
const PATH_VARIABLE: &str = "MUSTER_PMIX_LIBRARY";
const DEFAULT_NAME: &str = "libpmix.so.2";
/// The major versions whose interface is known to match `ffi`.
const SUPPORTED: RangeInclusive<u32> = 4..=5;

#[derive(Clone, Copy)]
pub struct Library {
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
    init: unsafe extern "C" fn(*const Module, *const Info, usize) -> Status,
    finalize: unsafe extern "C" fn() -> Status,
    register_nspace:
        unsafe extern "C" fn(*const u8, c_int, *const Info, usize, Option<OpCallback>, *mut c_void) -> Status,
    register_client:
        unsafe extern "C" fn(*const Proc, uid_t, gid_t, *mut c_void, Option<OpCallback>, *mut c_void) -> Status,
    setup_fork: unsafe extern "C" fn(*const Proc, *mut *mut *mut c_char) -> Status,
    dmodex_request: unsafe extern "C" fn(*const Proc, DmodexCallback, *mut c_void) -> Status,
}

impl Library {
    pub fn load() -> anyhow::Result<Library> {
        Library::load_from(&std::env::var_os(PATH_VARIABLE).unwrap_or_else(|| DEFAULT_NAME.into()))
    }

    pub(super) fn load_from(path: &OsStr) -> anyhow::Result<Library> {
        // SAFETY: the file is the administrator's libpmix. Its plugins need its symbols, hence RTLD_GLOBAL.
        let handle = unsafe { Handle::open(Some(path), RTLD_NOW | RTLD_GLOBAL) }
            .with_context(|| format!("--mpi=pmix needs {} on every node", path.display()))?;
        // Never unloaded, since the library leaves exit handlers and thread-local destructors behind.
        let handle = std::mem::ManuallyDrop::new(handle);
        // SAFETY: every version has this signature, and returns a static string.
        let version = unsafe {
            let get_version: unsafe extern "C" fn() -> *const c_char = symbol(&handle, "PMIx_Get_version")?;
            CStr::from_ptr(get_version())
        };
        check_version(&version.to_string_lossy())?;
        // SAFETY: the fields' types are these functions' signatures in every supported version.
        unsafe {
            Ok(Library {
                error_string: symbol(&handle, "PMIx_Error_string")?,
                init: symbol(&handle, "PMIx_server_init")?,
                finalize: symbol(&handle, "PMIx_server_finalize")?,
                register_nspace: symbol(&handle, "PMIx_server_register_nspace")?,
                register_client: symbol(&handle, "PMIx_server_register_client")?,
                setup_fork: symbol(&handle, "PMIx_server_setup_fork")?,
                dmodex_request: symbol(&handle, "PMIx_server_dmodex_request")?,
            })
        }
    }

    pub fn init(&self, module: &'static Module, attributes: &Attributes) -> anyhow::Result<()> {
        let infos = attributes.as_slice();
        // SAFETY: the library only reads both, and the attributes only during the call.
        self.check("start its server", unsafe { (self.init)(module, infos.as_ptr(), infos.len()) })
    }

    /// Stops the library's threads.
    ///
    /// # Safety
    /// `init` has succeeded. Afterwards the library is not called again, nor is any callback that it gave out.
    pub unsafe fn finalize(&self) {
        // SAFETY: as the caller promises.
        unsafe { (self.finalize)() };
    }

    pub fn register_step(&self, name: &str, local_ranks: usize, attributes: &Attributes) -> anyhow::Result<()> {
        let (name, infos) = (ffi::fixed::<256>(name), attributes.as_slice());
        // SAFETY: without a callback the call blocks until the library has copied its arguments.
        let status = unsafe {
            (self.register_nspace)(name.as_ptr(), local_ranks as c_int, infos.as_ptr(), infos.len(), None, null_mut())
        };
        self.check("register the step", status)
    }

    /// Lets a process of our own user connect as this rank.
    pub fn register_rank(&self, rank: &Proc) -> anyhow::Result<()> {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        // SAFETY: without a callback the call blocks until the library has copied its arguments.
        self.check("register a rank", unsafe { (self.register_client)(rank, uid, gid, null_mut(), None, null_mut()) })
    }

    /// The variables by which a rank finds the server.
    pub fn variables(&self, rank: &Proc) -> anyhow::Result<Vec<(OsString, OsString)>> {
        let mut list: *mut *mut c_char = null_mut();
        // SAFETY: a null list is an empty one, which the library grows.
        self.check("prepare a rank's environment", unsafe { (self.setup_fork)(rank, &mut list) })?;
        ensure!(!list.is_null(), "libpmix gave a rank no variables");
        let mut variables = Vec::new();
        // SAFETY: the list ends with a null. It and its strings are from malloc, and are now ours.
        unsafe {
            for entry in (0..).map(|index| *list.add(index)).take_while(|entry| !entry.is_null()) {
                let mut halves = CStr::from_ptr(entry).to_bytes().splitn(2, |&byte| byte == b'=');
                let mut half = || OsStr::from_bytes(halves.next().unwrap_or_default()).to_owned();
                variables.push((half(), half()));
                libc::free(entry.cast());
            }
            libc::free(list.cast());
        }
        Ok(variables)
    }

    /// Has `callback` called with `context` and a local rank's data, once the rank has committed it.
    ///
    /// # Safety
    /// `context` is what `callback` expects. On an error, `callback` is never called.
    pub unsafe fn request_data(
        &self,
        rank: &Proc,
        callback: DmodexCallback,
        context: *mut c_void,
    ) -> anyhow::Result<()> {
        // SAFETY: the library copies `rank`, and the rest is as the caller promises.
        self.check("find a rank's data", unsafe { (self.dmodex_request)(rank, callback, context) })
    }

    fn check(&self, action: &str, status: Status) -> anyhow::Result<()> {
        if matches!(status, ffi::SUCCESS | ffi::OPERATION_SUCCEEDED) {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let reason = unsafe { CStr::from_ptr((self.error_string)(status)) };
        anyhow::bail!("libpmix cannot {action}: {}", reason.to_string_lossy())
    }
}

/// # Safety
/// `T` is the function's type, and the library stays loaded.
unsafe fn symbol<T: Copy>(handle: &Handle, name: &str) -> anyhow::Result<T> {
    // SAFETY: as the caller promises.
    let symbol = unsafe { handle.get::<T>(name.as_bytes()) };
    Ok(*symbol.with_context(|| format!("libpmix has no {name}"))?)
}

/// Reads a version such as `OpenPMIx 4.2.2 (PMIx Standard: 4.2, ...)`.
pub(super) fn check_version(version: &str) -> anyhow::Result<()> {
    let major = version.split(|letter: char| !letter.is_ascii_digit()).find_map(|digits| digits.parse().ok());
    ensure!(
        major.is_some_and(|major| SUPPORTED.contains(&major)),
        "--mpi=pmix needs libpmix {} to {}, but found {version}",
        SUPPORTED.start(),
        SUPPORTED.end()
    );
    Ok(())
}
