//! The keys of lines that each describe one thing: a replica, nodes, a partition, a GRES, a switch.
//! The first key of each table starts its line.

use super::Rule::Words;
use super::{Table, honoured, lacking, needless, words};

pub const REPLICA: Table = Table {
    name: "a SlurmctldHost line",
    rows: &[
        honoured("SlurmctldHost", "declares a replica"),
        honoured("Port RaftPort HttpPort", "sets a port of this replica"),
    ],
};

pub const NODE: Table = Table {
    name: "a NodeName line",
    rows: &[
        honoured("NodeName", "declares nodes"),
        honoured("NodeHostname NodeAddr", "says where the node is"),
        honoured(
            "CPUs Procs Boards Sockets SocketsPerBoard CoresPerSocket ThreadsPerCore",
            "describes the node's processors",
        ),
        honoured("RealMemory TmpDisk", "gives the node's capacity"),
        honoured("MemSpecLimit", "keeps memory from jobs"),
        honoured("Gres", "gives the node's GRES"),
        honoured("Feature Features", "gives what --constraint can ask for"),
        honoured("Weight", "has lighter nodes used first"),
        honoured(
            "State Reason",
            "sets the node's state when it first appears; FUTURE holds for as long as it is written",
        ),
        honoured("Port", "sets where the node's agent takes connections for steps"),
        lacking("BcastAddr", "sbcast uses NodeAddr"),
        lacking("CoreSpecCount=0 CpuSpecList RestrictedCoresPerGPU=0", "any job may be given any of the node's cores"),
        lacking("CpuBind=none", "only --cpu-bind and TaskPluginParam set a binding"),
        lacking("Topology", "only topology.conf places a node under a switch"),
        lacking("Parameters", "only the cluster's SlurmdParameters count"),
        honoured("SuspendTime", "sets how long the node is idle before it is powered down"),
        lacking("GresConf", "only gres.conf describes a node's devices"),
        needless("TRESWeights", "Slurm does not use it either"),
    ],
};

pub const NODE_SET: Table = Table {
    name: "a NodeSet line",
    rows: &[honoured("NodeSet Nodes Feature", "names a set of nodes for partitions to use")],
};

pub const DOWN_NODES: Table = Table {
    name: "a DownNodes line",
    rows: &[honoured(
        "DownNodes State Reason",
        "sets the nodes' state when they first appear; FUTURE holds for as long as it is written",
    )],
};

pub const FRONTEND: Table = Table {
    name: "a FrontendName line",
    rows: &[lacking(
        "FrontendName FrontendAddr AllowGroups AllowUsers DenyGroups DenyUsers Port Reason State",
        "there are no front ends: each node runs its own agent",
    )],
};

pub const POWER_ACTION: Table = Table {
    name: "a PowerAction line",
    rows: &[lacking("PowerAction Location Program", "the program is not run; RebootProgram must be a path")],
};

pub const PARTITION: Table = Table {
    name: "a PartitionName line",
    rows: &[
        honoured("PartitionName Nodes", "declares a partition"),
        honoured("Default", "takes the jobs that name no partition"),
        honoured("State", "sets whether the partition takes and starts jobs"),
        honoured("Hidden", "hides the partition from listings"),
        honoured(
            "DefaultTime DefMemPerCPU DefMemPerNode DefMemPerGPU DefCpuPerGPU",
            "sets a default for the partition's jobs",
        ),
        honoured("MaxTime MinNodes MaxNodes MaxCPUsPerNode MaxMemPerCPU MaxMemPerNode", "limits the partition's jobs"),
        honoured("PriorityTier", "orders partitions, for starting and for preemption"),
        honoured("PriorityJobFactor", "sets the partition factor of priority"),
        honoured("Priority", "sets both PriorityTier and PriorityJobFactor"),
        ("PreemptMode", Words(&words::PREEMPT_MODE)),
        honoured("GraceTime", "gives preempted jobs time to end"),
        honoured("OverTimeLimit", "lets jobs run past their time limits"),
        honoured("OverSubscribe Shared ExclusiveUser", "sets how jobs share nodes and CPUs"),
        ("Exclusive", Words(&words::EXCLUSIVE)),
        honoured("AllowGroups RootOnly DisableRootJobs", "limits who may submit"),
        honoured("LLN", "prefers the least loaded nodes"),
        honoured("AllowAccounts DenyAccounts AllowQos DenyQos", "sets which accounts and QOS may use the partition"),
        honoured("QOS", "the limits of that QOS bind the partition's jobs"),
        honoured("TRESBillingWeights", "sets what its jobs are charged"),
        lacking("AllocNodes=ALL", "jobs may be submitted from any host"),
        lacking("Alternate", "a closed partition refuses jobs rather than pass them on"),
        lacking("ReqResv=no", "jobs need no reservation"),
        lacking("MaxCPUsPerSocket=unlimited|infinite", "jobs may use all of a socket"),
        lacking("SelectTypeParameters=NONE", "the cluster's SelectTypeParameters apply"),
        lacking("CpuBind=none", "only --cpu-bind and TaskPluginParam set a binding"),
        lacking("ExclusiveTopo=no Topology", "all partitions share one tree of switches"),
        honoured(
            "SuspendTime SuspendTimeout ResumeTimeout",
            "replaces the cluster's, for the power saving of its nodes",
        ),
        lacking("PowerDownOnIdle=no", "a node is powered down only after its SuspendTime"),
    ],
};

pub const GRES: Table = Table {
    name: "gres.conf",
    rows: &[
        honoured("Name Type NodeName", "says which GRES the line describes"),
        honoured("File Files", "names the devices, which a node must have"),
        honoured("Count", "is compared with the node's Gres"),
        ("Flags", Words(&words::GRES_FLAGS)),
        ("AutoDetect", Words(&words::AUTO_DETECT)),
        honoured("Cores CPUs", "names the cores that are close to the devices"),
        lacking("Links Link", "devices are chosen without regard to the links between them"),
        lacking("MultipleFiles", "the GRES is counted, without devices"),
    ],
};

pub const SWITCH: Table = Table {
    name: "topology.conf",
    rows: &[
        honoured("SwitchName Nodes Switches", "describes the tree of switches"),
        needless("LinkSpeed", "Slurm does not use it either"),
    ],
};

pub const BLOCK: Table = Table {
    name: "a block or ring of topology.conf",
    rows: &[lacking("BlockName BlockSizes RingName Nodes", "nodes are chosen without regard to blocks and rings")],
};
