//! The host's CPUs, and which of them each run has.

mod choice;
mod ledger;
mod moving;
mod set;
mod topology;

pub(crate) use ledger::{Holding, Ledger};
pub(crate) use moving::Move;
pub use set::CpuSet;
pub(crate) use set::MASK_WORDS;
pub use topology::Topology;
#[cfg(test)]
pub(crate) use topology::tests::{declared, uniform};

/// One CPU as the replicas count them: a hardware thread, or a core.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub(crate) struct Cpu {
    /// The kernel's numbers.
    #[prost(uint32, repeated, tag = "1")]
    pub threads: Vec<u32>,
    /// Unique on the host.
    #[prost(uint32, tag = "2")]
    pub core: u32,
    #[prost(uint32, tag = "3")]
    pub socket: u32,
    /// The NUMA node, or the socket on a host without any.
    #[prost(uint32, tag = "4")]
    pub domain: u32,
    /// How many of the node's CPUs its core and its socket have.
    #[prost(uint32, tag = "5")]
    pub core_size: u32,
    #[prost(uint32, tag = "6")]
    pub socket_size: u32,
}

pub(crate) fn threads_of<'a>(cpus: impl IntoIterator<Item = &'a Cpu>) -> CpuSet {
    cpus.into_iter().flat_map(|cpu| cpu.threads.iter().copied()).collect()
}
