//! The simulated site: its hosts, their hardware, and its `slurm.conf`.

use std::time::Duration;

use muster_proto::pb;
use rand::RngExt;
use rand::rngs::StdRng;

use super::flaw::Flaw;

/// These three are for each node.
pub const CPUS: u32 = 4;
pub const MEMORY: u64 = 4000;
pub const GPUS: u64 = 2;
/// The count of each license. Clients change that of [`VARIED_LICENSE`].
pub const LICENSES: u64 = 2;
pub const FIXED_LICENSE: &str = "ansys";
pub const VARIED_LICENSE: &str = "matlab";
pub const SLURMD_TIMEOUT: Duration = Duration::from_secs(10);
pub const MIN_JOB_AGE: Duration = Duration::from_secs(4);
pub const API_PORT: u32 = 7000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Partition {
    /// Neither preempts nor is preempted.
    #[default]
    Steady,
    /// Preempts the next three.
    Urgent,
    Requeued,
    Suspended,
    Cancelled,
}

impl Partition {
    pub const ALL: [Self; 5] = [Self::Steady, Self::Urgent, Self::Requeued, Self::Suspended, Self::Cancelled];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_preemptible(self) -> bool {
        !matches!(self, Self::Steady | Self::Urgent)
    }
}

#[derive(Debug)]
pub struct Site {
    pub replicas: Vec<String>,
    pub nodes: Vec<String>,
    pub logins: Vec<String>,
    pub suspend_releases_licenses: bool,
    grace_time: u32,
}

impl Site {
    pub fn new(random: &mut StdRng) -> Self {
        let names = |prefix: &str, count: u32| (1..=count).map(|number| format!("{prefix}{number}")).collect();
        Self {
            replicas: names("c", if random.random() { 3 } else { 5 }),
            nodes: names("n", random.random_range(2..=4)),
            logins: names("login", 2),
            suspend_releases_licenses: random.random(),
            grace_time: random.random_range(0..=1),
        }
    }

    pub fn hosts(&self) -> Vec<String> {
        [&self.replicas[..], &self.nodes, &self.logins].concat()
    }

    /// `edition` changes what is harmless to change, so that a reconfiguration has something to commit.
    pub fn files(&self, edition: u32, flaw: Option<Flaw>) -> pb::ConfigFiles {
        let hosts: String = self.replicas.iter().map(|name| format!("SlurmctldHost={name}\n")).collect();
        let cpus = if flaw == Some(Flaw::ExtraCpus) { 2 * CPUS } else { CPUS };
        let (nodes, timeout, age) = (self.nodes.join(","), SLURMD_TIMEOUT.as_secs(), MIN_JOB_AGE.as_secs());
        let (kill_wait, reserve_depth, grace) = (10 + edition % 7, 1 + edition % 2 * 99, self.grace_time);
        let releases = if self.suspend_releases_licenses { ",suspend_releases_licenses" } else { "" };
        let slurm = format!(
            "ClusterName=simulated
{hosts}SlurmctldPort={API_PORT}
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=requeue_delay=1,reserve_depth={reserve_depth}
DependencyParameters=kill_invalid_depend
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PreemptParameters=reclaim_licenses{releases}
SlurmdTimeout={timeout}
ReturnToService=2
KillWait={kill_wait}
MinJobAge={age}
MaxBatchRequeue=100
GresTypes=gpu
Licenses={FIXED_LICENSE}:{LICENSES},{VARIED_LICENSE}:{LICENSES}
NodeName={nodes} CPUs={cpus} RealMemory={MEMORY} Gres=gpu:{GPUS}
PartitionName=steady Nodes=ALL PriorityTier=1 PreemptMode=OFF Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
PartitionName=requeued Nodes=ALL PriorityTier=1 PreemptMode=REQUEUE GraceTime={grace}
PartitionName=suspended Nodes=ALL PriorityTier=1 PreemptMode=SUSPEND
PartitionName=cancelled Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime={grace}
"
        );
        let gres = format!("Name=gpu File=/dev/nvidia[0-{}]\n", GPUS - 1);
        let file =
            |name: &str, text: String| pb::ConfigFile { path: format!("/etc/muster/{name}"), content: text.into() };
        pb::ConfigFiles { files: vec![file("slurm.conf", slurm), file("gres.conf", gres)] }
    }
}
