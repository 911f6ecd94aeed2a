//! The words of the keys of accounting.

use super::{Table, honoured, lacking, needless};

pub const ENFORCE: Table = Table {
    name: "AccountingStorageEnforce",
    rows: &[
        honoured("associations 1", "only users with an association may submit jobs"),
        honoured("limits 2", "the limits of associations and QOS hold"),
        honoured("qos", "a job may have only a QOS that its association has"),
        honoured("safe", "a job starts only if its budgets cover its time limit"),
        honoured("all", "associations, limits, qos and safe"),
        honoured("none 0", "nothing is enforced"),
        lacking("wckeys", "associations are enforced, and a job may have any wckey"),
        lacking("nojobs nosteps", "jobs and steps are recorded all the same"),
    ],
};

pub const PRIVATE_DATA: Table = Table {
    name: "PrivateData",
    rows: &[
        honoured(
            "accounts account events event jobs job nodes node partitions partition reservations reservation usage \
             users user all",
            "users see only their own",
        ),
        honoured("none", "every user sees everything"),
        needless("cloud", "no node is hidden for being powered down"),
    ],
};

pub const COMPLETION_TYPE: Table = Table {
    name: "JobCompType",
    rows: &[
        honoured("filetxt", "the leader adds a line to JobCompLoc for each run that ends"),
        honoured("none", "ended jobs are only in Muster's history"),
        lacking("elasticsearch kafka lua mysql script pgsql slurmdbd", "ended jobs are only in Muster's history"),
    ],
};

pub const GATHER_TYPE: Table = Table {
    name: "JobAcctGatherType",
    rows: &[
        honoured("linux", "a step's processes are sampled for their memory and CPU time"),
        honoured("cgroup", "is taken as linux"),
        honoured("none", "nothing is sampled; the kernel's figures for tasks that have ended are still kept"),
    ],
};

pub const GATHER_PARAMETERS: Table = Table {
    name: "JobAcctGatherParams",
    rows: &[
        needless("NoOverMemoryKill", "no job is killed for what a sample shows"),
        needless("DisableGPUAcct no_file_cache", "neither GPUs nor the page cache are sampled"),
        lacking("OverMemoryKill", "only ConstrainRAMSpace in cgroup.conf limits memory"),
        lacking("UsePss NoShared NoShare", "memory that processes share counts for each of them"),
    ],
};

pub const STORE_FLAGS: Table = Table {
    name: "AccountingStoreFlags",
    rows: &[
        honoured("job_comment", "history keeps each job's comment"),
        lacking("job_script job_env job_extra", "history does not keep it"),
        lacking("no_stdio", "history keeps the names of a job's files all the same"),
    ],
};
