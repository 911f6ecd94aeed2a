//! The functions that libpmix calls, on its own thread. Each copies its arguments into a [`Work`] and returns.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{OnceLock, mpsc};

use anyhow::anyhow;

use super::attributes::LOCAL_COLLECTIVE_STATUS;
use super::ffi::{self, Info, ModexCallback, Module, OpCallback, Proc, Status};
use super::library::Library;

pub enum Work {
    /// This node's members have all entered a fence. No `ranks` means all of the step's.
    Fence {
        ranks: Vec<u32>,
        data: Vec<u8>,
        failed: bool,
        reply: DataReply,
    },
    /// A rank here wants the data of a rank elsewhere.
    Fetch {
        rank: u32,
        reply: DataReply,
    },
    /// The library has answered [`fetch_for`].
    Found {
        node: u32,
        ticket: u64,
        data: Result<Vec<u8>, String>,
    },
    Abort {
        rank: u32,
        code: i32,
        message: String,
        reply: Reply<Option<OpCallback>>,
    },
    Deliver {
        from: u32,
        body: Vec<u8>,
    },
    Stop,
}

/// The upcalls carry no pointer of ours, and the library's own state is global too.
static HOST: OnceLock<Host> = OnceLock::new();

struct Host {
    namespace: String,
    work: mpsc::Sender<Work>,
}

static MODULE: Module = Module {
    client_connected: Some(acknowledge),
    client_finalized: Some(acknowledge),
    abort: Some(abort),
    fence_nb: Some(fence),
    direct_modex: Some(direct_modex),
    unsupported: [0; _],
};

/// Directs the upcalls to `work`, for the life of the process.
pub fn install(namespace: String, work: mpsc::Sender<Work>) -> anyhow::Result<&'static Module> {
    HOST.set(Host { namespace, work }).map_err(|_| anyhow!("a process can run only one PMIx server"))?;
    Ok(&MODULE)
}

/// The library's continuation of an upcall. It must not be used after the library is finalised.
pub struct Reply<Callback> {
    callback: Callback,
    context: *mut c_void,
}

pub type DataReply = Reply<ModexCallback>;

// SAFETY: the library lets any thread call these callbacks, and moves the work to its own.
unsafe impl<Callback: Send> Send for Reply<Callback> {}

impl Reply<Option<OpCallback>> {
    pub fn succeed(self) {
        if let Some(callback) = self.callback {
            // SAFETY: the pair came from one upcall, and is used once.
            unsafe { callback(ffi::SUCCESS, self.context) }
        }
    }
}

impl DataReply {
    pub fn finish(self, status: Status, data: Vec<u8>) {
        unsafe extern "C" fn release(data: *mut c_void) {
            // SAFETY: this is the box made below, which the library releases once.
            drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
        }
        let (start, size) = (if data.is_empty() { std::ptr::null() } else { data.as_ptr() }, data.len());
        let owner = Box::into_raw(Box::new(data));
        // SAFETY: the pair came from one upcall, and is used once. The data lives until `release`.
        unsafe { (self.callback)(status, start, size, self.context, Some(release), owner.cast()) }
    }
}

/// Asks the library for a local rank's data on behalf of another node. [`Work::Found`] follows.
pub fn fetch_for(library: &Library, node: u32, ticket: u64, rank: &Proc) {
    unsafe extern "C" fn found(status: Status, data: *const u8, size: usize, context: *mut c_void) {
        // SAFETY: `context` is the box made below, and the data is valid during this call.
        let ((node, ticket), data) = unsafe { (*Box::from_raw(context.cast::<(u32, u64)>()), slice(data, size)) };
        let data = if status == ffi::SUCCESS { Ok(data.to_vec()) } else { Err(format!("PMIx status {status}")) };
        submit(Work::Found { node, ticket, data });
    }
    let context = Box::into_raw(Box::new((node, ticket)));
    // SAFETY: `found` expects this box.
    if let Err(error) = unsafe { library.request_data(rank, found, context.cast()) } {
        // SAFETY: `found` will not run, so the box is still ours.
        drop(unsafe { Box::from_raw(context) });
        submit(Work::Found { node, ticket, data: Err(error.to_string()) });
    }
}

extern "C" fn acknowledge(_: *const Proc, _: *mut c_void, _: Option<OpCallback>, _: *mut c_void) -> Status {
    ffi::OPERATION_SUCCEEDED
}

/// Ends the whole step, whichever ranks the caller named, as MPI allows.
unsafe extern "C" fn abort(
    caller: *const Proc,
    _: *mut c_void,
    code: c_int,
    message: *const c_char,
    _: *const Proc,
    _: usize,
    callback: Option<OpCallback>,
    context: *mut c_void,
) -> Status {
    // SAFETY: the library passes the caller, and a string or null.
    let (rank, message) = unsafe { ((*caller).rank, message.as_ref().map(|_| CStr::from_ptr(message))) };
    let message = message.unwrap_or_default().to_string_lossy().into_owned();
    submit(Work::Abort { rank, code, message, reply: Reply { callback, context } })
}

/// The library passes data only if the members asked to collect it, so both kinds of fence take one path.
unsafe extern "C" fn fence(
    members: *const Proc,
    member_count: usize,
    infos: *const Info,
    info_count: usize,
    data: *mut u8,
    size: usize,
    callback: ModexCallback,
    context: *mut c_void,
) -> Status {
    // SAFETY: the library passes arrays of these lengths, valid during this call.
    let (members, infos) = unsafe { (slice(members, member_count), slice(infos, info_count)) };
    // SAFETY: the data is null or from malloc, and the call makes it ours.
    let data = unsafe {
        let copy = slice(data, size).to_vec();
        nix::libc::free(data.cast());
        copy
    };
    if !members.iter().all(is_ours) {
        return ffi::ERR_BAD_PARAM;
    }
    let mut ranks: Vec<u32> = members.iter().map(|member| member.rank).collect();
    if ranks.contains(&ffi::RANK_WILDCARD) {
        ranks.clear();
    }
    let failed = infos.iter().filter(|info| ffi::holds(&info.key, LOCAL_COLLECTIVE_STATUS)).any(|info| {
        // SAFETY: the kind says which member of the union is set.
        info.value.kind == ffi::STATUS && unsafe { info.value.data.status } != ffi::SUCCESS
    });
    submit(Work::Fence { ranks, data, failed, reply: Reply { callback, context } })
}

unsafe extern "C" fn direct_modex(
    owner: *const Proc,
    _: *const Info,
    _: usize,
    callback: ModexCallback,
    context: *mut c_void,
) -> Status {
    // SAFETY: the library passes a process, valid during this call.
    let owner = unsafe { &*owner };
    if !is_ours(owner) {
        return ffi::ERR_NOT_FOUND;
    }
    submit(Work::Fetch { rank: owner.rank, reply: Reply { callback, context } })
}

fn is_ours(process: &Proc) -> bool {
    HOST.get().is_some_and(|host| ffi::holds(&process.nspace, &host.namespace))
}

fn submit(work: Work) -> Status {
    match HOST.get().map(|host| host.work.send(work)) {
        Some(Ok(())) => ffi::SUCCESS,
        _ => ffi::ERR_UNREACH,
    }
}

/// # Safety
/// `start` is null, or points to `length` items that outlive the result.
unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}
