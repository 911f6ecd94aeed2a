//! The agent's side: turns what the replicas booked for each run into a `Confinement`.

use std::collections::BTreeMap;

use muster_proto::pb::{ConfinementConfig, NodeConfig, NodeSettings, RunId, Share};
use nix::unistd::Pid;

use crate::cgroup::{self, Cgroup, NODE_PREFIX};
use crate::cpus::{CpuSet, Ledger, Topology};
use crate::{Confinement, Survey};

pub struct Confiner {
    topology: Topology,
    spool_id: String,
    node: NodeConfig,
    config: ConfinementConfig,
    /// What `cgroup` was probed for.
    probed: Option<(String, ConfinementConfig)>,
    /// The parent of the runs' cgroups.
    cgroup: Option<Cgroup>,
    ledger: Ledger,
    runs: BTreeMap<RunId, Confinement>,
}

#[must_use]
pub struct Admission {
    pub confinement: Confinement,
    /// Runs that share CPUs and had to make room. Usually there are none.
    pub moved: Vec<Moved>,
}

/// A run that now has other CPUs. Its record is to be replaced, and [`Confinement::move_to`] called.
pub struct Moved {
    pub run: RunId,
    pub confinement: Confinement,
}

impl Confiner {
    /// `spool_id` tells this agent's cgroups from those of others on the host.
    pub fn new(topology: Topology, spool_id: &str) -> Self {
        let mut ledger = Ledger::default();
        let node = NodeConfig::default();
        ledger.cpus = topology.cpus_of(&node);
        let (spool_id, config) = (spool_id.to_owned(), ConfinementConfig::default());
        Self { topology, spool_id, node, config, probed: None, cgroup: None, ledger, runs: BTreeMap::new() }
    }

    /// Takes the settings for later runs. When those for confinement have changed it probes the host's cgroups, and
    /// returns a sentence for the log on each thing that cannot be enforced. Otherwise it is quick and returns none.
    ///
    /// Under cgroup v2 this may move the agent, the live `supervisors` and their descendants to another cgroup.
    #[must_use]
    pub fn configure(&mut self, settings: &NodeSettings, supervisors: &[Pid]) -> Vec<String> {
        self.node = settings.node.clone().unwrap_or_default();
        self.config =
            settings.execution.as_ref().and_then(|execution| execution.confinement.clone()).unwrap_or_default();
        self.ledger.cpus = self.topology.cpus_of(&self.node);
        let name = format!("{NODE_PREFIX}{}-{}-{}", settings.cluster_name, self.node.name, self.spool_id);
        let wanted = (name, self.config.clone());
        if self.probed.as_ref() == Some(&wanted) {
            return Vec::new();
        }
        let probe = cgroup::probe(&self.config, &wanted.0, supervisors);
        (self.cgroup, self.probed) = (probe.cgroup, Some(wanted));
        probe.unenforced
    }

    /// Chooses a new run's CPUs and notes its devices. Unless those have nearby CPUs, it spreads over at least so
    /// many `sockets`. It touches no file.
    pub fn admit(&mut self, run: RunId, share: &Share, cpu_ways: u32, sockets: u32, survey: &Survey) -> Admission {
        let mut devices = survey.devices.clone();
        for device in devices.iter_mut().filter(|device| !device.cores.is_empty()) {
            device.near = Some(self.topology.threads_of_cores(&self.node, &std::mem::take(&mut device.cores)));
        }
        let given = devices.iter().filter(|device| device.is_in(&share.gres));
        let mut near: Vec<CpuSet> = given.filter_map(|device| device.near.clone()).collect();
        if near.is_empty() && sockets > 1 {
            near = self.ledger.emptiest_sockets(sockets as usize);
        }
        self.runs.remove(&run);
        self.ledger.take(run, share.cpus, cpu_ways, near);
        let confinement = Confinement {
            config: Some(self.config.clone()),
            holding: self.ledger.holding(run).cloned(),
            mask_width: self.topology.threads().max().map_or(1, |last| last + 1),
            memory: share.memory,
            node_memory: self.node.memory,
            gres: share.gres.clone(),
            devices,
            cgroup: self
                .cgroup
                .as_ref()
                .map(|node| node.child(&format!("job_{}.{}.{}", run.job, run.number, run.epoch))),
        };
        self.runs.insert(run, confinement.clone());
        Admission { confinement, moved: self.moved() }
    }

    /// Takes over a run from before the agent's restart. It counts as running until `suspend` is called.
    pub fn restore(&mut self, run: RunId, confinement: &Confinement) {
        if let Some(holding) = &confinement.holding {
            self.ledger.restore(run, holding.clone());
            self.runs.insert(run, confinement.clone());
        }
    }

    /// Lets other runs have its CPUs, once no others are free.
    pub fn suspend(&mut self, run: RunId) {
        self.ledger.suspend(run);
    }

    /// The result lists the run itself if its CPUs were taken. Move it before it is thawed.
    #[must_use]
    pub fn resume(&mut self, run: RunId) -> Vec<Moved> {
        self.ledger.resume(run);
        self.moved()
    }

    /// Like `suspend` and `resume`, this does nothing if it is repeated or the run is unknown.
    pub fn release(&mut self, run: RunId) {
        self.ledger.release(run);
        self.runs.remove(&run);
    }

    fn moved(&mut self) -> Vec<Moved> {
        let stale = self.runs.iter_mut().filter(|(run, known)| known.holding.as_ref() != self.ledger.holding(**run));
        let update = |(run, known): (&RunId, &mut Confinement)| {
            known.holding = self.ledger.holding(*run).cloned();
            Moved { run: *run, confinement: known.clone() }
        };
        stale.map(update).collect()
    }
}
