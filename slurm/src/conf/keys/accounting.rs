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
