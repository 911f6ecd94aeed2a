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
/// Of an array whose ranges interleave, once they have been merged.
pub const ARRAY_RANGES: usize = 100_000;
/// A job's options with their lists expanded.
pub const PARSED_BYTES: usize = 2 << 20;
pub const HOSTLIST_NAMES: usize = 1_000_000;
/// A hostlist's names together. A job's may have only [`REQUEST_BYTES`].
pub const HOSTLIST_BYTES: usize = 16 << 20;
/// Of a job's partitions, GRES, licenses or features.
pub const LIST_ITEMS: usize = 1_000;
/// Of a heterogeneous job.
pub const COMPONENTS: usize = 128;
pub const DEPENDENCIES: usize = 20_000;
/// Of `Include` lines and of constraints.
pub const NESTING: usize = 32;
pub const TARGETS_PER_CHANGE: usize = 10_000;
/// The array tasks that one request may have to go through, to find or part those that it names.
pub const TASKS_VISITED: u64 = 10_000_000;
/// The size of a change, times the jobs or nodes that each get a copy.
pub const COPIED_BYTES: usize = 16 << 20;
/// The steps whose summaries are kept, for one run on one node. Earlier ones are dropped, not refused.
pub const STEPS_KEPT: usize = 10_000;
/// Of an account, a user or a QOS.
pub const ACCOUNTING_NAME_BYTES: usize = 256;
pub const DESCRIPTION_BYTES: usize = 4096;
/// What is kept of the command line that submitted a job. The rest is dropped, not refused.
pub const SUBMIT_LINE_BYTES: usize = 1024;
pub const REQUEST_ID_BYTES: usize = 16;
/// How long a command repeats a change before it calls the outcome unknown.
pub const RETRY_SECONDS: u64 = 60;
/// Of one user, and of join tokens. One more replaces that which would expire first.
pub const TOKENS: usize = 1_000;
