//! The part of libpmix's C interface that the server uses. A test compares it with the installed headers.

use std::ffi::{c_char, c_int, c_void};

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const ERROR: Status = -1;
pub const ERR_UNREACH: Status = -25;
pub const ERR_BAD_PARAM: Status = -27;
pub const ERR_NOT_FOUND: Status = -46;
/// Success of a call that finished without needing its callback.
pub const OPERATION_SUCCEEDED: Status = -157;

pub const RANK_WILDCARD: u32 = u32::MAX - 1;

pub type DataType = u16;
pub const BOOL: DataType = 1;
pub const STRING: DataType = 3;
pub const UINT16: DataType = 13;
pub const UINT32: DataType = 14;
pub const STATUS: DataType = 20;
pub const INFO: DataType = 24;
pub const DATA_ARRAY: DataType = 39;
pub const PROC_RANK: DataType = 40;

#[repr(C)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

#[repr(C)]
pub struct Value {
    pub kind: DataType,
    pub data: Data,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint16: u16,
    pub uint32: u32,
    pub status: Status,
    pub string: *const c_char,
    pub array: *const DataArray,
    /// As large as the largest member in C, `pmix_envar_t`.
    pub whole: [usize; 3],
}

#[repr(C)]
pub struct DataArray {
    pub kind: DataType,
    pub size: usize,
    pub array: *const Info,
}

pub type OpCallback = unsafe extern "C" fn(Status, *mut c_void);
pub type ReleaseCallback = unsafe extern "C" fn(*mut c_void);
pub type ModexCallback =
    unsafe extern "C" fn(Status, *const u8, usize, *mut c_void, Option<ReleaseCallback>, *mut c_void);
pub type DmodexCallback = unsafe extern "C" fn(Status, *const u8, usize, *mut c_void);

pub type ClientUpcall = unsafe extern "C" fn(*const Proc, *mut c_void, Option<OpCallback>, *mut c_void) -> Status;
pub type AbortUpcall = unsafe extern "C" fn(
    *const Proc,
    *mut c_void,
    c_int,
    *const c_char,
    *const Proc,
    usize,
    Option<OpCallback>,
    *mut c_void,
) -> Status;
pub type FenceUpcall =
    unsafe extern "C" fn(*const Proc, usize, *const Info, usize, *mut u8, usize, ModexCallback, *mut c_void) -> Status;
pub type DirectModexUpcall =
    unsafe extern "C" fn(*const Proc, *const Info, usize, ModexCallback, *mut c_void) -> Status;

/// `pmix_server_module_t`. The library refuses a client's request when its upcall is null.
#[repr(C)]
pub struct Module {
    pub client_connected: Option<ClientUpcall>,
    pub client_finalized: Option<ClientUpcall>,
    pub abort: Option<AbortUpcall>,
    pub fence_nb: Option<FenceUpcall>,
    pub direct_modex: Option<DirectModexUpcall>,
    /// Spawn, publish and the rest. Each release adds some, so this is longer than any needs.
    pub unsupported: [usize; 59],
}

/// A name in a C array, cut to leave the closing NUL.
pub fn fixed<const N: usize>(name: &str) -> [u8; N] {
    let mut array = [0; N];
    array[..N - 1].iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte);
    array
}

/// Whether a C array holds this name.
pub fn holds(array: &[u8], name: &str) -> bool {
    array.split(|&byte| byte == 0).next() == Some(name.as_bytes())
}
