//! A process's resource limits, as values that another can take on.

use nix::sys::resource::Resource::{self, *};
use nix::sys::resource::{getrlimit, setrlimit};

const RESOURCES: [Resource; 16] = [
    RLIMIT_AS,
    RLIMIT_CORE,
    RLIMIT_CPU,
    RLIMIT_DATA,
    RLIMIT_FSIZE,
    RLIMIT_LOCKS,
    RLIMIT_MEMLOCK,
    RLIMIT_MSGQUEUE,
    RLIMIT_NICE,
    RLIMIT_NOFILE,
    RLIMIT_NPROC,
    RLIMIT_RSS,
    RLIMIT_RTPRIO,
    RLIMIT_RTTIME,
    RLIMIT_SIGPENDING,
    RLIMIT_STACK,
];

#[derive(Clone, PartialEq, prost::Message)]
pub struct Limit {
    /// Its place in `RESOURCES`.
    #[prost(uint32, tag = 1)]
    resource: u32,
    #[prost(uint64, tag = 2)]
    soft: u64,
    #[prost(uint64, tag = 3)]
    hard: u64,
}

impl Limit {
    /// This process's.
    pub fn all() -> Vec<Self> {
        let limit = |(resource, kind)| getrlimit(kind).ok().map(|(soft, hard)| Self { resource, soft, hard });
        (0..).zip(RESOURCES).filter_map(limit).collect()
    }

    /// Only root can raise a hard limit, so this comes first if `take` is to work for anyone.
    pub fn make_room(&self) {
        if let Ok((soft, hard)) = getrlimit(self.kind()) {
            let _ = setrlimit(self.kind(), soft, hard.max(self.hard));
        }
    }

    pub fn take(&self) {
        let _ = setrlimit(self.kind(), self.soft, self.hard);
    }

    fn kind(&self) -> Resource {
        RESOURCES[self.resource as usize]
    }
}
