//! The keys of slurm.conf that concern the whole cluster.

use super::Rule::{Options, Words};
use super::{Table, execution, honoured, lacking, needless, words};

pub const CLUSTER: Table = Table {
    name: "the cluster's settings",
    rows: &[
        honoured("ClusterName", "names the cluster"),
        honoured("SlurmUser", "names an administrator besides root"),
        honoured("ControlMachine BackupController", "names a replica, as SlurmctldHost does"),
        honoured("ControlAddr BackupAddr", "gives that replica's address"),
        honoured("SlurmctldPort RaftPort HttpPort", "sets a port of every replica"),
        honoured("RaftHeartbeat RaftElectionTimeout", "sets how soon a lost leader is replaced"),
        honoured("StateSaveLocation SlurmdSpoolDir", "Muster's files go in `muster` under it"),
        honoured("Licenses", "declares licenses and their counts"),
        honoured("GresTypes", "declares the names of GRES"),
        honoured("FirstJobId", "sets the lowest job id"),
        honoured("MaxArraySize", "bounds array indices"),
        honoured("MaxJobCount", "bounds the number of unfinished jobs"),
        honoured("MinJobAge", "sets how long ended jobs stay in the queue"),
        honoured("JobRequeue MaxBatchRequeue", "sets whether and how often jobs are requeued"),
        honoured("KillWait", "sets the time from SIGTERM to SIGKILL"),
        honoured("DisableRootJobs", "refuses root's jobs"),
        honoured("EnforcePartLimits", "refuses jobs over their partitions' limits"),
        honoured("DefMemPerCPU DefMemPerNode DefMemPerGPU", "sets a job's default memory"),
        honoured("MaxMemPerCPU MaxMemPerNode", "bounds a job's memory"),
        honoured("DefCpuPerGPU", "sets a job's default CPUs for each GPU"),
        honoured("SlurmdTimeout", "sets when a silent node is declared down"),
        honoured("NodeLossPolicy", "sets whether a lost node's jobs must have ended before they are requeued"),
        honoured("NodeLossBrake NodeLossBrakeMinNodes", "declares no node down while many are silent at once"),
        honoured("ReturnToService", "sets whether a down node returns by itself"),
        honoured(
            "PriorityWeightAge PriorityWeightJobSize PriorityWeightPartition PriorityWeightTRES",
            "weighs a factor of priority",
        ),
        honoured("PriorityMaxAge", "sets when the age factor is full"),
        honoured("PriorityFavorSmall", "turns the size factor round"),
        honoured("PriorityUserDamping", "lowers the priority of each user's further jobs"),
        honoured("PreemptExemptTime", "protects jobs that have just started"),
        honoured("JobSubmitOnError", "sets what happens to a job when the submit policy fails"),
        honoured("JobSubmitTimeout JobSubmitMemory", "sets a budget of the submit policy"),
        honoured("SlurmdPort", "sets where agents take connections for steps"),
        honoured("OverTimeLimit", "lets jobs run past their time limits"),
        honoured("Prolog Epilog", "runs on each of a job's nodes, before or after it"),
        honoured("PrologSlurmctld EpilogSlurmctld", "runs on the leader, before or after a job"),
        honoured("TaskProlog TaskEpilog", "runs as the job's owner, before or after each task"),
        honoured("SrunProlog SrunEpilog", "srun runs it before or after its step"),
        honoured("PrologEpilogTimeout PrologTimeout EpilogTimeout", "bounds how long prologs or epilogs may take"),
        honoured("HealthCheckProgram HealthCheckInterval", "checks each node's health"),
        honoured("RebootProgram", "carries out scontrol reboot"),
        honoured("ResumeTimeout", "bounds how long a reboot may take"),
        honoured("MailProg MailDomain", "sets how the mail of --mail-type is sent"),
        honoured("UnkillableStepTimeout UnkillableStepProgram", "deals with a process that will not die"),
        honoured(
            "PropagateResourceLimits PropagateResourceLimitsExcept",
            "sets which resource limits a job takes from its submitter",
        ),
        honoured("GetEnvTimeout", "bounds the login shell of --get-user-env"),
        honoured("KillOnBadExit WaitTime", "sets a default of srun"),
        honoured("MaxStepCount", "bounds the steps of a job"),
        honoured("SrunPortRange", "srun connects to nodes from these ports"),
        honoured("InteractiveStepOptions", "sets how salloc starts its shell under use_interactive_step"),
        ("PrologFlags", Words(&execution::PROLOG_FLAGS)),
        ("HealthCheckNodeState", Words(&execution::HEALTH_CHECK_STATES)),
        ("MpiDefault", Words(&execution::MPI_DEFAULT)),
        ("LaunchParameters", Options(&execution::LAUNCH_PARAMETERS)),
        ("ProctrackType", Words(&execution::PROCTRACK_TYPE)),
        ("TaskPlugin", Words(&execution::TASK_PLUGIN)),
        ("TaskPluginParam", Options(&execution::TASK_PARAMETERS)),
        ("SelectType", Words(&words::SELECT_TYPE)),
        ("SelectTypeParameters", Words(&words::SELECT_PARAMETERS)),
        ("SchedulerType", Words(&words::SCHEDULER_TYPE)),
        ("SchedulerParameters", Options(&words::SCHEDULER_PARAMETERS)),
        ("DependencyParameters", Options(&words::DEPENDENCY_PARAMETERS)),
        ("PriorityType", Words(&words::PRIORITY_TYPE)),
        ("PriorityFlags", Words(&words::PRIORITY_FLAGS)),
        ("PreemptType", Words(&words::PREEMPT_TYPE)),
        ("PreemptMode", Words(&words::PREEMPT_MODE)),
        ("PreemptParameters", Options(&words::PREEMPT_PARAMETERS)),
        ("JobSubmitPlugins", Options(&words::SUBMIT_PLUGINS)),
        ("TopologyPlugin", Words(&words::TOPOLOGY_PLUGIN)),
        ("SlurmdParameters", Options(&words::SLURMD_PARAMETERS)),
        ("SlurmctldParameters", Options(&words::SLURMCTLD_PARAMETERS)),
        ("FastSchedule", Words(&words::FAST_SCHEDULE)),
        needless(
            "AuthType AuthInfo CredType CryptoType JobCredentialPrivateKey \
             JobCredentialPublicCertificate TLSType TLSParameters CertgenType CertgenParameters \
             CertmgrType CertmgrParameters HashPlugin",
            "all connections use mutual TLS under the cluster's own CA",
        ),
        needless("SlurmctldTimeout SlurmctldAddr", "replicas elect a leader, and agents find it through any of them"),
        needless(
            "SchedulerPort SchedulerAuth TreeWidth RoutePlugin CommunicationParameters \
             MessageTimeout TCPTimeout KeepAliveTime EpilogMsgTime BatchStartTimeout",
            "each agent keeps one connection open to a replica",
        ),
        needless(
            "SlurmctldLogFile SlurmdLogFile SlurmSchedLogFile SlurmSchedLogLevel SlurmctldDebug \
             SlurmdDebug SlurmctldSyslogDebug SlurmdSyslogDebug DebugFlags LogTimeFormat",
            "the daemons log to standard error",
        ),
        needless(
            "SlurmctldPidFile SlurmdPidFile SlurmdUser SlurmGroup",
            "the daemons stay in the foreground, as the user who starts them",
        ),
        needless(
            "PluginDir LaunchType PrEpPlugins PrEpParameters DataParserParameters HttpParserType \
             UrlParserType",
            "Muster has no plugins",
        ),
        needless(
            "JobAcctGatherType JobAcctGatherFrequency",
            "each step's CPU time and peak memory are always recorded",
        ),
        needless("InactiveLimit", "an allocation ends when its srun or salloc has died"),
        needless("EioTimeout", "srun stays until it has passed on all output"),
        needless("GroupUpdateForce GroupUpdateTime CacheGroups", "groups are looked up when they are used"),
        needless("MaxJobId", "job ids have 64 bits and are never reused"),
        needless("MaxNodeCount", "nodes can be added while the cluster runs"),
        needless("PriorityCalcPeriod SchedulerRootFilter", "the planner keeps itself up to date"),
        needless("CompleteWait", "the planner counts on what ending jobs will free"),
        needless(
            "AccountingStorageHost AccountingStorageBackupHost AccountingStoragePort \
             AccountingStorageUser AccountingStoragePass AccountingStorageLoc \
             AccountingStorageParameters DefaultStorageHost DefaultStorageLoc DefaultStoragePass \
             DefaultStoragePort DefaultStorageType DefaultStorageUser MaxDBDMsgs",
            "the replicas keep job history themselves",
        ),
        lacking(
            "AccountingStorageType=accounting_storage/none AccountingStorageExternalHost \
             AccountingStorageTRES AccountingStoreFlags AccountingStoreJobComment TrackWCKey=no",
            "nothing is sent to an accounting database",
        ),
        lacking("AccountingStorageEnforce=0|none", "accounts, QOS and their limits are not enforced"),
        lacking(
            "PriorityWeightFairshare=0 PriorityWeightAssoc=0 PriorityWeightQOS=0 \
             PriorityDecayHalfLife PriorityUsageResetPeriod=none FairShareDampeningFactor",
            "fair share, associations and QOS add nothing to priority",
        ),
        lacking(
            "PrioritySiteFactorPlugin=site_factor/none PrioritySiteFactorParameters PriorityParameters",
            "there is no site factor in priority",
        ),
        lacking(
            "AcctGatherProfileType=acct_gather_profile/none \
             AcctGatherFilesystemType=acct_gather_filesystem/none \
             AcctGatherInterconnectType=acct_gather_interconnect/none \
             AcctGatherInfinibandType=acct_gather_infiniband/none",
            "jobs are not profiled, and their traffic is not measured",
        ),
        lacking(
            "AcctGatherEnergyType=acct_gather_energy/none AcctGatherNodeFreq=0 \
             ExtSensorsType=ext_sensors/none ExtSensorsFreq=0",
            "energy is not measured",
        ),
        lacking(
            "JobCompType=jobcomp/none JobCompHost JobCompLoc JobCompParams JobCompPass JobCompPort \
             JobCompUser",
            "no record of ended jobs is written outside Muster",
        ),
        lacking(
            "ResvProlog ResvEpilog SlurmctldPrimaryOnProg SlurmctldPrimaryOffProg SlurmEventHandler",
            "the program is not run",
        ),
        lacking("CoreSpecPlugin=core_spec/none AllowSpecResourcesUsage=0|no", "no cores are set aside"),
        lacking(
            "JobAcctGatherParams MemLimitEnforce=no VSizeFactor=0",
            "memory is counted in one way, and limited only by ConstrainRAMSpace in cgroup.conf",
        ),
        lacking("PropagatePrioProcess=0", "jobs get the agent's niceness, not the submitter's"),
        lacking("UsePAM=0|no", "PAM is not called for jobs"),
        lacking("MpiParams", "no ports are reserved for MPI"),
        lacking("SallocDefaultCommand", "it is not run; LaunchParameters=use_interactive_step does its usual work"),
        lacking("MaxTasksPerNode", "a job's tasks on a node are not limited"),
        lacking("ResvOverRun=0", "there are no advance reservations"),
        lacking("RequeueExit RequeueExitHold", "no exit code requeues a job"),
        lacking("JobFileAppend=0", "output files are truncated unless a job asks to append"),
        lacking("TmpFS=/tmp", "temporary disk space is not measured there"),
        lacking("PrivateData=none", "every user sees all jobs, nodes and partitions"),
        lacking("ReconfigFlags", "a new configuration undoes changes made to partitions at run time"),
        lacking(
            "SuspendProgram SuspendTime=-1|infinite|none SuspendTimeout SuspendRate SuspendExcNodes \
             SuspendExcParts SuspendExcStates ResumeProgram ResumeFailProgram ResumeRate \
             PowerPlugin=power/none PowerParameters",
            "nodes are not powered down, powered up or capped",
        ),
        lacking("CpuFreqDef CpuFreqGovernors GpuFreqDef", "clock frequencies are left alone"),
        lacking("SchedulerTimeSlice", "jobs do not take turns on a CPU"),
        lacking("AuthAltTypes AuthAltParameters", "tokens are not accepted"),
        lacking("MetricsType MetricsParameters MetricsAuthUsers", "Slurm's metrics are not served"),
        lacking("PlugStackConfig SlurmctldPlugstack CliFilterPlugins CliFilterParameters", "these plugins are not run"),
        lacking("X11Parameters", "X11 is not forwarded"),
        lacking("ScronParameters", "there is no scrontab"),
        lacking("BcastExclude BcastParameters SbcastParameters", "sbcast takes no defaults from the site"),
        lacking("BurstBufferType=burst_buffer/none BurstBufferParameters", "burst buffer directives have no effect"),
        lacking(
            "JobContainerType=job_container/none NamespaceType=namespace/none ChosLoc",
            "jobs get no private /tmp or namespaces",
        ),
        lacking("SwitchType=switch/none SwitchParameters", "the interconnect is not set up for jobs"),
        lacking("TopologyParam", "switches are always a preference, in a tree"),
        lacking("NodeFeaturesPlugins", "a node's features are those of its NodeName line"),
        lacking("MCSPlugin=mcs/none MCSParameters", "jobs have no security labels"),
        lacking("FederationParameters", "clusters are not federated"),
        lacking("LicenseParameters", "there are no remote licenses"),
        lacking(
            "CheckpointType=checkpoint/none JobCheckpointDir Layouts MsgAggregationParams \
             DynAllocPort",
            "Slurm has dropped this feature too",
        ),
    ],
};
