//! Sizes past which input is refused.

pub const SCRIPT_BYTES: usize = 4 << 20;
pub const ENVIRONMENT_BYTES: usize = 2 << 20;
/// A job's options and arguments together.
pub const REQUEST_BYTES: usize = 1 << 20;
/// All the files of a configuration together.
pub const CONFIG_BYTES: usize = 16 << 20;
/// Any one request of a command.
pub const CALL_BYTES: usize = 20 << 20;
/// Any one gRPC message.
pub const MESSAGE_BYTES: usize = 60 << 20;
pub const ARRAY_INDEX: u32 = 4_000_000;
pub const HOSTLIST_NAMES: usize = 1_000_000;
/// Of `Include` lines and of constraints.
pub const NESTING: usize = 32;
pub const TARGETS_PER_CHANGE: usize = 10_000;
pub const REQUEST_ID_BYTES: usize = 16;
/// How long a command repeats a change before it calls the outcome unknown.
pub const RETRY_SECONDS: u64 = 60;
