//! Muster's calls under the numbers and names of the Slurm RPCs that they stand for, which is how `sdiag`'s readers
//! know them.

use muster_proto::pb::{self, change_request::Change, job_change, query_request::Query, reservation_change};

const NAMES: &[(u32, &str)] = &[
    (1003, "REQUEST_RECONFIGURE"),
    (1008, "REQUEST_PING"),
    (1021, "REQUEST_LICENSE_INFO"),
    (2001, "REQUEST_BUILD_INFO"),
    (2003, "REQUEST_JOB_INFO"),
    (2005, "REQUEST_JOB_STEP_INFO"),
    (2007, "REQUEST_NODE_INFO"),
    (2009, "REQUEST_PARTITION_INFO"),
    (2021, "REQUEST_JOB_INFO_SINGLE"),
    (2022, "REQUEST_SHARE_INFO"),
    (2024, "REQUEST_RESERVATION_INFO"),
    (2035, "REQUEST_STATS_INFO"),
    (2039, "REQUEST_JOB_USER_INFO"),
    (2043, "REQUEST_ASSOC_MGR_INFO"),
    (2051, "REQUEST_BATCH_SCRIPT"),
    (3001, "REQUEST_UPDATE_JOB"),
    (3002, "REQUEST_UPDATE_NODE"),
    (3005, "REQUEST_UPDATE_PARTITION"),
    (3006, "REQUEST_CREATE_RESERVATION"),
    (3008, "REQUEST_DELETE_RESERVATION"),
    (3009, "REQUEST_UPDATE_RESERVATION"),
    (4001, "REQUEST_RESOURCE_ALLOCATION"),
    (4003, "REQUEST_SUBMIT_BATCH_JOB"),
    (4012, "REQUEST_JOB_WILL_RUN"),
    (4019, "REQUEST_JOB_READY"),
    (5014, "REQUEST_SUSPEND"),
    (5023, "REQUEST_JOB_REQUEUE"),
    (5032, "REQUEST_KILL_JOB"),
    (5039, "REQUEST_AUTH_TOKEN"),
    (10001, "ACCOUNTING_UPDATE_MSG"),
    // Slurm's controller has none of these.
    (20001, "REQUEST_HISTORY"),
    (20002, "REQUEST_WHY"),
    (20003, "REQUEST_JOB_END"),
    (20004, "REQUEST_OTHER_INFO"),
    (20005, "REQUEST_OTHER_UPDATE"),
];

pub fn name(kind: u32) -> &'static str {
    NAMES.iter().find(|(number, _)| *number == kind).map_or("UNKNOWN", |(_, name)| name)
}

pub fn kind_of_query(query: Option<&Query>) -> u32 {
    match query {
        Some(Query::Status(_)) => 1008,
        Some(Query::Licenses(_)) => 1021,
        Some(Query::Config(_)) => 2001,
        Some(Query::Jobs(filter)) if filter.targets.len() == 1 => 2021,
        Some(Query::Jobs(filter)) if filter.uids.len() == 1 => 2039,
        Some(Query::Jobs(_)) => 2003,
        Some(Query::Steps(_)) => 2005,
        Some(Query::Nodes(_)) => 2007,
        Some(Query::Partitions(_)) => 2009,
        Some(Query::Shares(_)) => 2022,
        Some(Query::Reservations(_)) => 2024,
        Some(Query::Statistics(_)) => 2035,
        Some(Query::Accounting(_)) => 2043,
        Some(Query::Script(_)) => 2051,
        Some(Query::Trial(_)) => 4012,
        Some(Query::Allocation(_)) => 4019,
        Some(Query::History(_) | Query::NodeEvents(_) | Query::Report(_) | Query::Transactions(_)) => 20001,
        Some(Query::Why(_)) => 20002,
        Some(Query::End(_)) => 20003,
        _ => 20004,
    }
}

pub fn kind_of_change(change: Option<&Change>) -> u32 {
    let is_batch = |request: &pb::JobRequest| request.kind() == pb::JobKind::Batch;
    match change {
        Some(Change::Config(_)) => 1003,
        Some(Change::Jobs(jobs)) => match jobs.action {
            Some(job_change::Action::Suspend(_) | job_change::Action::Resume(_)) => 5014,
            Some(job_change::Action::Requeue(_)) => 5023,
            Some(job_change::Action::Cancel(_) | job_change::Action::Signal(_)) => 5032,
            _ => 3001,
        },
        Some(Change::Nodes(_)) => 3002,
        Some(Change::Partition(_)) => 3005,
        Some(Change::Reservation(change)) => match change.action {
            Some(reservation_change::Action::Create(_)) => 3006,
            Some(reservation_change::Action::Delete(_)) => 3008,
            _ => 3009,
        },
        Some(Change::Submit(submission)) if submission.request.as_ref().is_some_and(is_batch) => 4003,
        Some(Change::Submit(_)) => 4001,
        Some(Change::Token(_)) => 5039,
        Some(Change::Accounts(_)) => 10001,
        _ => 20005,
    }
}
