//! The simulated site: its hosts, their hardware, and its `slurm.conf`.

use std::time::Duration;

use muster_proto::pb::{self, PreemptMode};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::accounting::{Accounting, LOW};
use super::flaw::Flaw;
use super::ledger::Wish;

/// These three are for each node.
pub const CPUS: u32 = 4;
pub const MEMORY: u64 = 4000;
pub const GPUS: u64 = 2;
/// The count of each license. Clients change that of [`VARIED_LICENSE`].
pub const LICENSES: u64 = 2;
pub const FIXED_LICENSE: &str = "ansys";
pub const VARIED_LICENSE: &str = "matlab";
pub const SLURMD_TIMEOUT: Duration = Duration::from_secs(10);
/// Ordinary faults last long enough to reach this one.
const SHORT_TIMEOUT: Duration = Duration::from_secs(4);
/// How long after the last fault a node may still be taken for lost.
pub const RECOVERY: Duration = SLURMD_TIMEOUT;
const MOST_REPLICAS: usize = 5;
pub const BRAKE_MIN_NODES: usize = 2;
/// In seconds, the time limit of a job whose owner has updated it.
pub const SHORTENED_LIMIT: u32 = 1;
pub const MIN_JOB_AGE: Duration = Duration::from_secs(4);
pub const PROLOG_TIMEOUT: Duration = Duration::from_secs(1);
pub const SUSPEND_TIMEOUT: Duration = Duration::from_secs(1);
pub const RESUME_TIMEOUT: Duration = Duration::from_secs(4);
pub const API_PORT: u32 = 7000;
pub const RAFT_PORT: u32 = 7001;
/// Where each agent says that it takes connections for steps.
pub const STEP_PORT: u32 = 7002;
pub const CLUSTER_NAME: &str = "simulated";
/// The name in the login certificate that gets revoked.
pub const GUEST: &str = "guest";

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

    fn preempt_mode(self) -> PreemptMode {
        match self {
            Self::Steady | Self::Urgent => PreemptMode::Off,
            Self::Requeued => PreemptMode::Requeue,
            Self::Suspended => PreemptMode::Suspend,
            Self::Cancelled => PreemptMode::Cancel,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeLoss {
    Requeue,
    Fence,
    /// Reconfigurations turn fencing on and off, so only what holds without it is promised.
    Switching,
}

/// One of a site's configurations. It is founded with the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Edition {
    pub number: u32,
    pub lacks_last_node: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PowerSaving {
    /// The nodes have `State=CLOUD`.
    pub begins_off: bool,
    pub keeps_one_on: bool,
    /// In seconds.
    pub suspend_time: u32,
}

impl PowerSaving {
    fn settings(self, flaw: Option<Flaw>) -> String {
        let (Self { suspend_time, .. }, suspend_timeout) = (self, SUSPEND_TIMEOUT.as_secs());
        let resume_timeout = match flaw {
            Some(Flaw::EndlessResume) => 3600,
            Some(Flaw::HastyResumeTimeout) => 1,
            _ => RESUME_TIMEOUT.as_secs(),
        };
        let spared = if self.keeps_one_on { "SuspendExcNodes=n1:1\n" } else { "" };
        let programs: String = PowerProgram::ALL.map(|it| format!("{it:?}Program={}\n", it.path())).concat();
        format!(
            "{programs}SuspendTime={suspend_time}
SuspendTimeout={suspend_timeout}
ResumeTimeout={resume_timeout}
{spared}"
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerProgram {
    Suspend,
    Resume,
    ResumeFail,
}

impl PowerProgram {
    pub const ALL: [Self; 3] = [Self::Suspend, Self::Resume, Self::ResumeFail];

    pub fn path(self) -> String {
        format!("/site/{self:?}")
    }
}

#[derive(Debug)]
pub struct Site {
    /// The founders.
    pub replicas: Vec<String>,
    /// Hosts that may become replicas.
    pub spares: Vec<String>,
    /// Someone changes the replicas, takes backups and revokes a certificate.
    pub has_operator: bool,
    pub nodes: Vec<String>,
    pub logins: Vec<String>,
    pub suspend_releases_licenses: bool,
    pub node_loss: NodeLoss,
    /// Some editions have a longer one.
    pub slurmd_timeout: Duration,
    pub has_brake: bool,
    /// Prolog and Epilog, and their Slurmctld forms.
    pub has_prologs: bool,
    pub has_controller_prologs: bool,
    pub accounting: Option<Accounting>,
    pub grace_time: u32,
    /// A few editions switch it off.
    pub power: Option<PowerSaving>,
    /// `slurm.conf` does not list the last node, which joins by itself.
    pub has_joiner: bool,
    /// Users have tokens, and watch the events.
    pub has_web: bool,
}

impl Site {
    pub fn new(random: &mut StdRng) -> Self {
        let names = |prefix: &str, count: u32| (1..=count).map(|number| format!("{prefix}{number}")).collect();
        Self {
            replicas: names("c", if random.random() { 3 } else { 5 }),
            spares: Vec::new(),
            has_operator: false,
            nodes: names("n", random.random_range(2..=4)),
            logins: names("login", 2),
            suspend_releases_licenses: random.random(),
            node_loss: NodeLoss::Requeue,
            slurmd_timeout: SLURMD_TIMEOUT,
            has_brake: false,
            has_prologs: false,
            has_controller_prologs: false,
            accounting: None,
            grace_time: random.random_range(0..=1),
            power: None,
            has_joiner: false,
            has_web: false,
        }
    }

    /// With its operator, its prologs and its policies on lost nodes left to chance too.
    pub fn varied(random: &mut StdRng) -> Self {
        let policies = [(NodeLoss::Requeue, 4), (NodeLoss::Fence, 5), (NodeLoss::Switching, 1)];
        let (site, has_operator) = (Self::new(random), random.random_bool(0.6));
        let spares = (site.replicas.len() + 1..=MOST_REPLICAS).filter(|_| has_operator);
        Self {
            spares: spares.map(|number| format!("c{number}")).collect(),
            has_operator,
            node_loss: policies.choose_weighted(random, |policy| policy.1).expect("there are policies").0,
            slurmd_timeout: if random.random_bool(0.8) { SHORT_TIMEOUT } else { SLURMD_TIMEOUT },
            has_brake: random.random(),
            has_prologs: random.random_bool(0.6),
            has_controller_prologs: random.random_bool(0.4),
            ..site
        }
    }

    /// With tokens and watchers, and mostly with nodes that come and go.
    pub fn extended(self, random: &mut StdRng) -> Self {
        let power = PowerSaving {
            begins_off: random.random_bool(0.3),
            keeps_one_on: random.random_bool(0.3),
            suspend_time: random.random_range(0..=1),
        };
        Self { power: random.random_bool(0.85).then_some(power), has_joiner: random.random(), has_web: true, ..self }
    }

    pub fn joiner(&self) -> Option<&String> {
        self.nodes.last().filter(|_| self.has_joiner)
    }

    pub fn hosts(&self) -> Vec<String> {
        [&self.replicas[..], &self.spares, &self.nodes, &self.logins].concat()
    }

    fn preempts_by_qos(&self) -> bool {
        self.accounting.is_some_and(|accounting| accounting.preempts_by_qos)
    }

    /// What preemption may do to such a job. A partition that forbids it protects any QOS.
    pub fn preempt_mode(&self, wish: &Wish) -> PreemptMode {
        match wish.partition.preempt_mode() {
            mode if mode == PreemptMode::Off || !self.preempts_by_qos() => mode,
            _ => LOW.iter().find(|(qos, _)| *qos == wish.qos()).map_or(PreemptMode::Off, |(_, mode)| *mode),
        }
    }

    pub fn files(&self, replicas: &[String], edition: Edition, flaw: Option<Flaw>) -> pb::ConfigFiles {
        let Edition { number: edition, lacks_last_node } = edition;
        let hosts: String = replicas.iter().map(|name| format!("SlurmctldHost={name}\n")).collect();
        let cpus = if flaw == Some(Flaw::ExtraCpus) { 2 * CPUS } else { CPUS };
        let nodes = self.nodes[..self.nodes.len() - usize::from(lacks_last_node || self.has_joiner)].join(",");
        let power = self.power.filter(|_| edition % 13 != 7).map(|power| power.settings(flaw)).unwrap_or_default();
        let state = if self.power.is_some_and(|power| power.begins_off) { " State=CLOUD" } else { "" };
        let timeout = self.slurmd_timeout.as_secs() + if edition % 5 == 1 { 3 } else { 0 };
        let fences = self.node_loss == NodeLoss::Fence || (self.node_loss == NodeLoss::Switching && edition % 3 > 0);
        let policy = if fences { "fence" } else { "requeue" };
        let brake = if self.has_brake && flaw != Some(Flaw::NoBrake) { "50%" } else { "off" };
        let (age, prolog_timeout) = (MIN_JOB_AGE.as_secs(), PROLOG_TIMEOUT.as_secs());
        let (kill_wait, reserve_depth, grace) = (10 + edition % 7, 1 + edition % 2 * 99, self.grace_time);
        let releases = if self.suspend_releases_licenses { ",suspend_releases_licenses" } else { "" };
        let prologs = if self.has_prologs { "Prolog=/site/prolog\nEpilog=/site/epilog\n" } else { "" };
        let controller_prologs = if self.has_controller_prologs {
            "PrologSlurmctld=/site/prolog\nEpilogSlurmctld=/site/epilog\n"
        } else {
            ""
        };
        let by_qos = self.preempts_by_qos() && flaw != Some(Flaw::PreemptionByTier);
        let preempt_type = if by_qos { "qos" } else { "partition_prio" };
        let accounting = self.accounting.map(|accounting| accounting.settings(flaw)).unwrap_or_default();
        let [steady, urgent, requeued, suspended, cancelled] = Partition::ALL
            .map(|it| self.accounting.map(|_| Accounting::partition_settings(it, flaw)).unwrap_or_default());
        let slurm = format!(
            "ClusterName={CLUSTER_NAME}
{hosts}SlurmctldPort={API_PORT}
RaftPort={RAFT_PORT}
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=requeue_delay=1,reserve_depth={reserve_depth}
DependencyParameters=kill_invalid_depend
PreemptType=preempt/{preempt_type}
PreemptMode=REQUEUE
PreemptParameters=reclaim_licenses{releases}
SlurmdTimeout={timeout}
NodeLossPolicy={policy}
NodeLossBrake={brake}
NodeLossBrakeMinNodes={BRAKE_MIN_NODES}
ReturnToService=2
KillWait={kill_wait}
MinJobAge={age}
MaxBatchRequeue=100
{prologs}{controller_prologs}PrologEpilogTimeout={prolog_timeout}
UnkillableStepTimeout=1
HealthCheckProgram=/site/health
RebootProgram=/site/reboot
MailProg=/site/mail
{power}{accounting}GresTypes=gpu
Licenses={FIXED_LICENSE}:{LICENSES},{VARIED_LICENSE}:{LICENSES}
NodeName={nodes} CPUs={cpus} RealMemory={MEMORY} Gres=gpu:{GPUS}{state}
PartitionName=steady Nodes=ALL PriorityTier=1 PreemptMode=OFF Default=YES{steady}
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF{urgent}
PartitionName=requeued Nodes=ALL PriorityTier=1 PreemptMode=REQUEUE GraceTime={grace}{requeued}
PartitionName=suspended Nodes=ALL PriorityTier=1 PreemptMode=SUSPEND{suspended}
PartitionName=cancelled Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime={grace}{cancelled}
"
        );
        let gres = format!("Name=gpu File=/dev/nvidia[0-{}]\n", GPUS - 1);
        let file =
            |name: &str, text: String| pb::ConfigFile { path: format!("/etc/muster/{name}"), content: text.into() };
        pb::ConfigFiles { files: vec![file("slurm.conf", slurm), file("gres.conf", gres)] }
    }
}
