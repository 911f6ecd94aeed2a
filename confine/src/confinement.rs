//! One run's CPUs, memory, devices and cgroup on one node, and what its supervisor and steps do with them.

use std::io;

use muster_proto::pb::{ConfinementConfig, GresShare, StepShare};
use nix::unistd::Pid;

use crate::cgroup::{Limits, MemoryLimit};
use crate::cpus::{Cpu, Holding, Move, threads_of};
use crate::devices::Special;
use crate::{BindError, Cgroup, CpuSet, Device, Leaf, LeafCgroup};

/// Made by a [`Confiner`](crate::Confiner). The default confines and binds nothing.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Confinement {
    #[prost(message, optional, tag = "1")]
    pub(crate) config: Option<ConfinementConfig>,
    #[prost(message, optional, tag = "2")]
    pub(crate) holding: Option<Holding>,
    /// Enough bits for any of the host's threads.
    #[prost(uint32, tag = "3")]
    pub(crate) mask_width: u32,
    /// In MiB, as is the next. 0 where memory is not booked.
    #[prost(uint64, tag = "4")]
    pub(crate) memory: u64,
    #[prost(uint64, tag = "5")]
    pub(crate) node_memory: u64,
    #[prost(message, repeated, tag = "6")]
    pub(crate) gres: Vec<GresShare>,
    /// All of the node's, whether the run has them or not.
    #[prost(message, repeated, tag = "7")]
    pub(crate) devices: Vec<Device>,
    #[prost(message, optional, tag = "8")]
    pub(crate) cgroup: Option<Cgroup>,
}

impl Confinement {
    /// All of the run's hardware threads.
    pub fn cpus(&self) -> CpuSet {
        threads_of(self.booked_cpus())
    }

    /// The run's cgroup, if it is to have one. It need not exist yet, or still.
    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref()
    }

    /// Makes the run's cgroup with its limits, if it is to have one. A failure leaves nothing behind.
    pub fn create_cgroup(&self) -> io::Result<()> {
        self.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.create_for_run(&self.limits(None)?))
    }

    /// Makes a leaf of the run's cgroup, or finds it made. With a step's share it has that step's CPUs, memory and
    /// devices; without, all of the run's. This needs root, and returns `None` if the run has no cgroup.
    pub fn create_leaf(&self, leaf: Leaf, share: Option<&StepShare>) -> io::Result<Option<LeafCgroup>> {
        self.cgroup.as_ref().map(|cgroup| cgroup.create_leaf(leaf, &self.limits(share)?)).transpose()
    }

    /// Moves the run to the CPUs in `new`, and becomes it. Cpusets and threads keep their positions among the run's
    /// CPUs. It finds the processes in the run's cgroup; a run without one has only those in `processes`.
    ///
    /// A thread that starts meanwhile may keep its old affinity, so this is best done while the run is stopped.
    pub fn move_to(&mut self, new: Self, processes: &[Pid]) -> io::Result<()> {
        let old = std::mem::replace(self, new);
        let change = Move { old: old.booked_cpus(), new: self.booked_cpus() };
        match &self.cgroup {
            _ if change.old == change.new => Ok(()),
            Some(cgroup) => change.apply(&cgroup.processes()?, || cgroup.move_cpusets(&change)),
            None => change.apply(processes, || Ok(())),
        }
    }

    fn booked_cpus(&self) -> &[Cpu] {
        self.holding.as_ref().map_or(&[], |holding| &holding.cpus)
    }

    /// A step's CPUs in the run's order. A share that lists none has all.
    pub(crate) fn cpus_of(&self, share: Option<&StepShare>) -> Result<Vec<&Cpu>, BindError> {
        let booked = self.booked_cpus();
        let Some(share) = share.filter(|share| !share.cpus.is_empty() && !booked.is_empty()) else {
            return Ok(booked.iter().collect());
        };
        let mut positions = share.cpus.clone();
        positions.sort_unstable();
        let cpu =
            |position| booked.get(position as usize).ok_or(BindError::NoSuchPosition { position, count: booked.len() });
        positions.into_iter().map(cpu).collect()
    }

    pub(crate) fn gres_of<'a>(&'a self, share: Option<&'a StepShare>) -> &'a [GresShare] {
        share.map_or(&self.gres, |share| &share.gres)
    }

    /// The devices that a device cgroup keeps from the holder of `gres`. Two entries may be one device, as a GPU and
    /// its shards are, and then either gives access.
    pub(crate) fn withheld(&self, gres: &[GresShare]) -> Vec<Special> {
        let (open, closed): (Vec<_>, Vec<_>) =
            self.devices.iter().partition(|device| device.open_to_all || device.is_in(gres));
        let closed = closed.into_iter().filter_map(|device| device.special);
        let mut withheld =
            Vec::from_iter(closed.filter(|special| open.iter().all(|open| open.special != Some(*special))));
        withheld.sort_unstable();
        withheld.dedup();
        withheld
    }

    fn limits(&self, share: Option<&StepShare>) -> io::Result<Limits> {
        let memory = share.map(|share| share.memory).filter(|memory| *memory > 0).unwrap_or(self.memory);
        Ok(Limits {
            cpus: threads_of(self.cpus_of(share).map_err(io::Error::other)?),
            memory: self.config.as_ref().and_then(|config| MemoryLimit::new(config, memory, self.node_memory)),
            withheld: self.withheld(self.gres_of(share)),
        })
    }
}
