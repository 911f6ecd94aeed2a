//! The words of keys that take a plugin's name or a list of flags.

use super::{Rule, Table, honoured, lacking, needless};

pub const SELECT_TYPE: Table = Table {
    name: "SelectType",
    rows: &[
        honoured("cons_tres cons_res", "jobs share nodes"),
        honoured("linear", "jobs get whole nodes"),
        lacking("cray_aries cray serial", "jobs share nodes, as under cons_tres"),
    ],
};

pub const SELECT_PARAMETERS: Table = Table {
    name: "SelectTypeParameters",
    rows: &[
        honoured("CR_CPU CR_Core CR_Socket", "sets the unit of CPU; memory is not booked"),
        honoured("CR_CPU_Memory CR_Core_Memory CR_Socket_Memory", "sets the unit of CPU; memory is booked"),
        honoured("CR_Memory", "memory is booked"),
        honoured("CR_ONE_TASK_PER_CORE", "gives each task a core"),
        honoured("CR_LLN", "prefers the least loaded nodes"),
        honoured("CR_CORE_DEFAULT_DIST_BLOCK", "a step's tasks fill one socket before the next"),
        needless("CR_ALLOCATE_FULL_SOCKET", "CR_Socket always gives whole sockets"),
        needless("CR_NO_DIST_TOPO_BLOCK", "tasks are never dealt out by switch"),
        needless("OTHER_CONS_RES OTHER_CONS_TRES", "Muster has no plugins"),
        lacking(
            "CR_Pack_Nodes CR_NO_DIST_CYCLIC LL_SHARED_GRES MULTIPLE_SHARING_GRES_PJ ENFORCE_BINDING_GRES \
             ONE_TASK_PER_SHARING_GRES",
            "it does not change how tasks are laid out",
        ),
        lacking("CR_Board CR_Board_Memory NHC_No NHC_No_Steps NHC_Absolutely_No", "Slurm has dropped this feature too"),
    ],
};

pub const SCHEDULER_TYPE: Table = Table {
    name: "SchedulerType",
    rows: &[
        honoured("backfill", "jobs start early where they delay no reserved start"),
        honoured("builtin", "jobs start in order"),
        lacking("hold wiki wiki2", "Muster's planner starts jobs, with backfill"),
    ],
};

pub const SCHEDULER_PARAMETERS: Table = Table {
    name: "SchedulerParameters",
    rows: &[
        honoured("reserve_depth", "sets how many waiting jobs of a partition get a reservation"),
        honoured("requeue_delay", "sets how long a requeued job waits"),
        honoured("max_switch_wait", "bounds the wait for --switches"),
        honoured("kill_invalid_depend", "cancels jobs whose dependencies cannot be met"),
        honoured("preempt_youngest_first", "preempts the youngest jobs first"),
        honoured("max_script_size", "bounds a script, up to 4 MiB"),
        needless(
            "bf_allow_magnetic_slot bf_busy_nodes bf_continue bf_hetjob_immediate bf_hetjob_prio \
             bf_interval bf_job_part_count_reserve bf_licenses bf_max_job_array_resv \
             bf_max_job_assoc bf_max_job_part bf_max_job_start bf_max_job_test bf_max_job_user \
             bf_max_job_user_part bf_max_time bf_min_age_reserve bf_min_prio_reserve \
             bf_node_space_size bf_one_resv_per_job bf_resolution bf_running_job_reserve \
             bf_topopt_enable bf_topopt_iterations bf_window bf_window_linear bf_yield_interval \
             bf_yield_rpc_cnt bf_yield_sleep max_job_bf interval batch_sched_delay \
             build_queue_timeout correspond_after_task_cnt default_queue_depth defer defer_batch \
             max_rpc_cnt max_sched_time partition_job_depth reduce_completing_frag sched_interval \
             sched_max_job_start sched_min_interval max_depend_depth",
            "the planner considers every job whenever something changes",
        ),
        needless("preempt_reorder_count preempt_strict_order", "no victim is taken that could be spared"),
        needless("no_env_cache", "users' environments are never cached"),
        needless("nohold_on_prolog_fail", "a job whose prolog failed is requeued without a hold"),
        needless("no_backup_scheduling", "only the leader starts jobs"),
        needless("disable_job_shrink disable_user_top", "Muster does not offer what it turns off"),
        needless("enable_hetjob_steps", "a step may always span the components of a job"),
        lacking("disable_hetjob_steps", "a step may span the components of a job all the same"),
        lacking("max_array_tasks", "only MaxArraySize bounds an array"),
        lacking("max_submit_line_size", "Muster's fixed size limits apply"),
        lacking("enable_user_top", "only operators may use scontrol top; a user orders their own jobs with Nice"),
        lacking(
            "allow_zero_lic assoc_limit_stop assoc_limit_continue bb_array_stage_cnt delay_boot \
             enable_job_state_cache extra_constraints \
             Ignore_NUMA ignore_prefer_validation ignore_constraint_validation \
             pack_serial_at_end permit_job_expansion requeue_setup_env_fail requeue_on_resume_failure \
             salloc_wait_nodes sbatch_wait_nodes spec_cores_first step_retry_count step_retry_time \
             time_min_as_soft_limit whole_hetjob",
            "Muster lacks the feature that it adjusts",
        ),
    ],
};

pub const DEPENDENCY_PARAMETERS: Table = Table {
    name: "DependencyParameters",
    rows: &[
        honoured("kill_invalid_depend", "cancels jobs whose dependencies cannot be met"),
        needless("disable_remote_singleton", "clusters are not federated"),
        needless("max_depend_depth", "the search for cycles needs no tuning"),
    ],
};

pub const PRIORITY_TYPE: Table = Table {
    name: "PriorityType",
    rows: &[
        honoured("basic", "jobs rank in order of submission"),
        honoured("multifactor", "jobs rank by weighted factors"),
    ],
};

pub const PRIORITY_FLAGS: Table = Table {
    name: "PriorityFlags",
    rows: &[
        honoured("ACCRUE_ALWAYS", "jobs age while they are held or dependent"),
        honoured("SMALL_RELATIVE_TO_TIME", "divides the size factor by the time limit"),
        honoured("NO_NORMAL_ALL NO_NORMAL_PART NO_NORMAL_TRES", "takes factors as they are, not from 0 to 1"),
        honoured("NO_NORMAL_ASSOC NO_NORMAL_QOS", "takes factors as they are, not from 0 to 1"),
        honoured("FAIR_TREE", "fair share ranks users by Fair Tree"),
        honoured("MAX_TRES", "a job is billed for the dearest of its node resources"),
        lacking("NO_FAIR_TREE DEPTH_OBLIVIOUS TICKET_BASED", "fair share ranks users by Fair Tree all the same"),
        lacking("MAX_TRES_GRES", "a job is billed for the sum of its resources, or under MAX_TRES the dearest"),
        lacking("CALCULATE_RUNNING", "a running job keeps the priority that it started with"),
        lacking("INCR_ONLY", "a job's priority may fall"),
    ],
};

pub const PREEMPT_TYPE: Table = Table {
    name: "PreemptType",
    rows: &[
        honoured("none", "no job is preempted"),
        honoured("partition_prio", "jobs preempt those of a lower PriorityTier"),
        honoured("qos", "jobs preempt those of the QOS that theirs lists"),
        lacking("job_prio", "no job is preempted"),
    ],
};

pub const PREEMPT_MODE: Table = Table {
    name: "PreemptMode",
    rows: &[
        honoured("OFF CANCEL REQUEUE SUSPEND", "sets what happens to a preempted job"),
        honoured("ON", "is taken as SUSPEND"),
        honoured("CLUSTER", "a partition follows the cluster's mode"),
        lacking("CHECKPOINT", "Slurm has dropped this feature too"),
        lacking("GANG", "there is no time-slicing; SUSPEND works without it"),
        lacking("WITHIN PRIORITY", "only PriorityTier or the lists of the QOS decide who preempts whom"),
    ],
};

pub const PREEMPT_PARAMETERS: Table = Table {
    name: "PreemptParameters",
    rows: &[
        honoured("reclaim_licenses no_reclaim_licenses", "sets whether jobs are preempted for their licenses"),
        honoured("suspend_releases_licenses", "a suspended job gives its licenses up"),
        honoured("youngest_first", "preempts the youngest jobs first"),
        needless("reorder_count strict_order", "no victim is taken that could be spared"),
        honoured("send_user_signal", "a preempted job gets its --signal"),
        lacking("min_exempt_priority", "no priority protects a job"),
        lacking("suspend_grace_time", "jobs are suspended without a grace time"),
    ],
};

pub const SUBMIT_PLUGINS: Table = Table {
    name: "JobSubmitPlugins",
    rows: &[
        honoured("lua", "job_submit.lua judges each submission and update"),
        lacking(
            "all_partitions defaults logging partition pbs require_timelimit throttle cray_aries",
            "the plugin is not run; job_submit.lua can do its work",
        ),
    ],
};

pub const TOPOLOGY_PLUGIN: Table = Table {
    name: "TopologyPlugin",
    rows: &[
        honoured("tree", "jobs get nodes under few of the switches in topology.conf"),
        honoured("none default flat", "nodes are chosen without regard to switches"),
        lacking("3d_torus block hypercube node_rank ring", "nodes are chosen without regard to the network"),
    ],
};

pub const TOPOLOGY_PARAMETERS: Table = Table {
    name: "TopologyParam",
    rows: &[
        needless("RoutePart RouteTree", "each agent keeps one connection open to a replica"),
        needless("TopoOptional", "few switches are always a preference, and only --switches waits for them"),
        lacking(
            "Dragonfly BlockAsNodeRank SwitchAsNodeRank TopoMaxSizeUnroll",
            "nodes are chosen from a plain tree, and keep the order of slurm.conf",
        ),
        needless("NoCtldInAddrAny", "a replica listens only at the address of its SlurmctldHost line"),
        lacking("NoInAddrAny", "a node's agent listens at every address, unless it is started with --listen"),
    ],
};

pub const COMMUNICATION_PARAMETERS: Table = Table {
    name: "CommunicationParameters",
    rows: &[
        needless(
            "block_null_hash CheckGhalQuiesce disable_http DisableIPv4 EnableIPv6 getnameinfo_cache_timeout \
             host_unreach_retry_count keepalivetime keepaliveinterval keepaliveprobes NoAddrCache",
            "connections need no tuning",
        ),
        needless("NoCtldInAddrAny", "a replica listens only at the address of its SlurmctldHost line"),
        lacking("NoInAddrAny", "a node's agent listens at every address, unless it is started with --listen"),
    ],
};

const CONNECTION_TUNING: (&str, Rule) = needless(
    "conmgr_max_connections conmgr_threads conmgr_use_poll conmgr_connect_timeout conmgr_quiesce_timeout \
     conmgr_read_timeout conmgr_wait_write_delay conmgr_write_timeout",
    "connections need no tuning",
);

pub const SLURMD_PARAMETERS: Table = Table {
    name: "SlurmdParameters",
    rows: &[
        honoured("config_overrides", "nodes are taken as declared"),
        CONNECTION_TUNING,
        lacking(
            "l3cache_as_socket numa_node_as_socket allow_ecores",
            "processors are counted as the kernel lists them",
        ),
        lacking("shutdown_on_reboot", "an agent runs RebootProgram, and stays until the node stops it"),
        lacking("contain_spank", "SPANK plugins are not run"),
    ],
};

pub const SLURMCTLD_PARAMETERS: Table = Table {
    name: "SlurmctldParameters",
    rows: &[
        CONNECTION_TUNING,
        needless("enable_configless reconfig_on_restart", "agents always get their configuration from the replicas"),
        needless("max_dbd_msg_action", "the replicas keep job history themselves"),
        needless(
            "cloud_dns cloud_reg_addrs enable_async_reply enable_rpc_queue no_quick_restart",
            "each agent keeps one connection open to a replica",
        ),
        honoured("idle_on_node_suspend", "a node that is down or drained returns to service when it is powered down"),
        needless("power_save_interval power_save_min_interval", "the leader looks at nodes' power every second"),
        lacking("max_powered_nodes", "any number of nodes may be powered up"),
        lacking("reboot_from_controller", "RebootProgram runs on the node itself"),
        honoured("preempt_send_user_signal", "a preempted job gets its --signal"),
        lacking("node_reg_mem_percent", "a node short of its RealMemory is drained"),
        lacking(
            "rl_enable rl_bucket_size rl_log_freq rl_refill_period rl_refill_rate rl_table_size",
            "users' requests are not rate-limited",
        ),
        lacking(
            "allow_user_triggers disable_triggers user_resv_delete enable_stepmgr enable_expedited_requeue \
             validate_nodeaddr_threads",
            "Muster lacks the feature that it adjusts",
        ),
    ],
};

pub const FAST_SCHEDULE: Table = Table {
    name: "FastSchedule",
    rows: &[
        lacking("0", "jobs get what a node is declared to have, not what it has"),
        honoured("1", "a node short of its declaration is drained"),
        honoured("2", "nodes are taken as declared"),
    ],
};

pub const AUTO_DETECT: Table = Table {
    name: "AutoDetect",
    rows: &[
        honoured("nvml", "nodes find the devices of the GPUs that their Gres declares"),
        honoured("nvidia", "is taken as nvml"),
        honoured("off", "a GRES without File is taken as declared"),
        lacking("rsmi oneapi nrt full", "it has no effect: a GRES without File is taken as declared"),
    ],
};

pub const GRES_FLAGS: Table = Table {
    name: "Flags",
    rows: &[
        honoured("CountOnly", "the GRES is counted, without devices"),
        lacking(
            "nvidia_gpu_env amd_gpu_env intel_gpu_env opencl_env no_gpu_env env_uuid",
            "the GPU variables of a job do not depend on it",
        ),
        lacking("one_sharing all_sharing", "shares of a GPU are counted, but tied to no device"),
        lacking("explicit", "an exclusive job gets this GRES like any other"),
    ],
};

pub const EXCLUSIVE: Table = Table {
    name: "Exclusive",
    rows: &[
        honoured("NO NODE USER", "sets how jobs share nodes"),
        lacking("TOPO", "jobs get whole nodes, but share switches"),
    ],
};

pub const SUSPEND_EXC_STATES: Table = Table {
    name: "SuspendExcStates",
    rows: &[
        honoured(
            "CLOUD DOWN DRAIN DYNAMIC_NORM MAINTENANCE NOT_RESPONDING RESERVED",
            "such nodes are not powered down",
        ),
        needless("DYNAMIC_FUTURE FAIL INVALID_REG PERFCTRS", "no node is in that state"),
        lacking("PLANNED", "a node for which a start is planned may be powered down"),
    ],
};

pub const AUTH_ALT_PARAMETERS: Table = Table {
    name: "AuthAltParameters",
    rows: &[
        honoured("disable_token_creation", "only administrators may make tokens"),
        honoured("max_token_lifespan", "bounds the life of a token that a user makes"),
        lacking("jwt_key jwks userclaimfield", "only tokens from scontrol token are accepted"),
    ],
};
