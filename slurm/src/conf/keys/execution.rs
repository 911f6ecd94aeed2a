//! cgroup.conf, and the words of the keys that say how jobs are run.

use super::Rule::Words;
use super::{Table, honoured, lacking, needless};

pub const CGROUP: Table = Table {
    name: "cgroup.conf",
    rows: &[
        honoured("ConstrainCores", "confines a job to its cores"),
        honoured("ConstrainRAMSpace ConstrainSwapSpace", "confines a job to its memory"),
        honoured("ConstrainDevices", "keeps a job from the GRES devices that are not its own"),
        honoured("AllowedRAMSpace AllowedSwapSpace", "scales a job's memory limit, in whole percent"),
        honoured("MaxRAMPercent MaxSwapPercent MinRAMSpace", "bounds a job's memory limit"),
        honoured("TaskAffinity", "binds tasks to CPUs, as task/affinity does"),
        honoured("CgroupMountpoint", "says where cgroups are mounted"),
        ("CgroupPlugin", Words(&CGROUP_PLUGIN)),
        needless(
            "IgnoreSystemd IgnoreSystemdOnFailure SystemdTimeout EnableControllers CgroupReleaseAgent \
             CgroupReleaseAgentDir CgroupSubsystems",
            "the agent makes and removes its cgroups itself",
        ),
        needless("CgroupAutomount", "the agent uses the cgroups that the system has mounted"),
        needless("AllowedDevicesFile", "only the devices of GRES are ever denied"),
        lacking(
            "ConstrainKmemSpace=no AllowedKmemSpace MaxKmemPercent MinKmemSpace",
            "kernel memory has no limit of its own",
        ),
        lacking("MemorySwappiness", "the system's swappiness applies"),
        lacking("MemoryLimitEnforcement=no MemoryLimitThreshold", "only the kernel enforces memory limits"),
        lacking("SignalChildrenProcesses", "it does not change which processes get a signal"),
        lacking(
            "CgroupSlice CgroupPrepend CgroupJobIdPaths EnableExtraControllers",
            "it does not change the cgroups that are made",
        ),
    ],
};

const CGROUP_PLUGIN: Table = Table {
    name: "CgroupPlugin",
    rows: &[
        honoured("autodetect v1 v2", "sets which version of cgroups is used"),
        honoured("disabled", "jobs get no cgroups"),
    ],
};

pub const PROCTRACK_TYPE: Table = Table {
    name: "ProctrackType",
    rows: &[
        honoured("cgroup", "a cgroup holds each job's processes, where the agent can make one"),
        honoured("linuxproc pgid", "a supervisor follows each job's processes, without a cgroup"),
        lacking("cray_aries cray sgi_job lua aix rms", "a supervisor follows each job's processes instead"),
    ],
};

pub const TASK_PLUGIN: Table = Table {
    name: "TaskPlugin",
    rows: &[
        honoured("affinity", "binds tasks to CPUs"),
        honoured("cgroup", "confines jobs as cgroup.conf asks"),
        honoured("none", "tasks are neither bound nor confined"),
        lacking("cray_aries cray", "the plugin is not run"),
    ],
};

pub const TASK_PARAMETERS: Table = Table {
    name: "TaskPluginParam",
    rows: &[
        honoured("None Threads Cores Sockets", "sets the binding of a step without --cpu-bind"),
        honoured("Verbose", "reports each task's binding"),
        honoured("Sched", "tasks are bound by their affinity"),
        needless("Cpusets", "ConstrainCores in cgroup.conf does its work"),
        honoured("Autobind", "sets the binding of a step whose count of tasks suggests none"),
        lacking("Boards", "it does not change how tasks are bound"),
        lacking("SlurmdOffSpec SlurmdSpecOverride", "no cores are set aside for the agent"),
        lacking("OOMKillStep", "it does not change what is killed when memory runs out"),
    ],
};

pub const PROLOG_FLAGS: Table = Table {
    name: "PrologFlags",
    rows: &[
        honoured("Serial", "a node runs one prolog or epilog at a time"),
        honoured("Contain", "a job has a cgroup on each of its nodes from its start, where the agent can make one"),
        honoured("Alloc DeferBatch", "prologs always run as a job starts, and its script waits for all of them"),
        lacking("NoHold", "salloc waits for the prologs all the same"),
        lacking("X11", "X11 is not forwarded; it implies Contain, as in Slurm"),
        lacking("RunInJob", "prologs and epilogs run outside the job's cgroup"),
        needless("ForceRequeueOnFail", "a batch job whose prolog fails is requeued even under --no-requeue"),
    ],
};

pub const HEALTH_CHECK_STATES: Table = Table {
    name: "HealthCheckNodeState",
    rows: &[
        honoured("ANY IDLE MIXED ALLOC", "sets on which nodes the health check runs"),
        honoured("START_ONLY", "the health check runs only when an agent starts"),
        needless("CYCLE", "each node keeps its own time for the health check"),
        lacking("NONDRAINED_IDLE", "the health check runs on idle nodes, drained or not"),
        lacking("REBOOT_ONLY", "the health check runs whenever an agent starts"),
    ],
};

pub const MPI_DEFAULT: Table = Table {
    name: "MpiDefault",
    rows: &[
        honoured("none pmi2 pmix", "sets the default of srun --mpi"),
        honoured("pmix_v1 pmix_v2 pmix_v3 pmix_v4 pmix_v5 pmix_v6", "is taken as pmix, with the node's libpmix"),
        lacking(
            "cray_shasta openmpi lam mpich1_p4 mpich1_shmem mpichgm mpichmx mvapich",
            "the default of srun --mpi is none",
        ),
    ],
};

pub const LAUNCH_PARAMETERS: Table = Table {
    name: "LaunchParameters",
    rows: &[
        honoured("use_interactive_step", "salloc starts its shell on the job's first node"),
        needless("disable_send_gids", "each node looks a user's groups up itself"),
        lacking("srun_exclusive_allocation", "srun --exclusive implies --exact all the same"),
        lacking("enable_nss_slurm send_gids", "each node must be able to look its users up"),
        lacking(
            "batch_step_set_cpu_freq interactive_step_set_cpu_freq cray_net_exclusive lustre_no_flush mem_sort \
             mpir_use_nodeaddr slurmstepd_memlock slurmstepd_memlock_all test_exec ulimit_pam_adopt",
            "Muster lacks the feature that it adjusts",
        ),
    ],
};
