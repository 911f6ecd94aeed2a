//! Slurm's error numbers and texts, which scripts match and submit policies return.

use muster_proto::pb::{Cause, Refusal};

/// What every command says when it gets no answer.
pub const NO_CONTROLLER: &str = "Unable to contact slurm controller (connect failure)";

pub const ALREADY_DONE: i32 = 2021;

/// Name, number and text.
pub const CODES: &[(&str, i32, &str)] = &[
    ("ESLURM_INVALID_PARTITION_NAME", 2000, "Invalid partition name specified"),
    ("ESLURM_DEFAULT_PARTITION_NOT_SET", 2001, "No partition specified or system default partition"),
    ("ESLURM_ACCESS_DENIED", 2002, "Access/permission denied"),
    ("ESLURM_JOB_MISSING_REQUIRED_PARTITION_GROUP", 2003, "User's group not permitted to use this partition"),
    ("ESLURM_REQUESTED_NODES_NOT_IN_PARTITION", 2004, "Requested nodes not in this partition"),
    ("ESLURM_TOO_MANY_REQUESTED_CPUS", 2005, "More processors requested than permitted"),
    ("ESLURM_INVALID_NODE_COUNT", 2006, "Node count specification invalid"),
    ("ESLURM_ERROR_ON_DESC_TO_RECORD_COPY", 2007, "Unable to create job record, try again"),
    ("ESLURM_JOB_MISSING_SIZE_SPECIFICATION", 2008, "Job size specification needs to be provided"),
    ("ESLURM_JOB_SCRIPT_MISSING", 2009, "Job script not specified"),
    ("ESLURM_USER_ID_MISSING", 2010, "Invalid user id"),
    ("ESLURM_DUPLICATE_JOB_ID", 2011, "Duplicate job id"),
    ("ESLURM_PATHNAME_TOO_LONG", 2012, "Pathname of a file, directory or other parameter too long"),
    ("ESLURM_REQUESTED_NODE_CONFIG_UNAVAILABLE", 2014, "Requested node configuration is not available"),
    ("ESLURM_REQUESTED_PART_CONFIG_UNAVAILABLE", 2015, "Requested partition configuration not available now"),
    ("ESLURM_NODES_BUSY", 2016, "Requested nodes are busy"),
    ("ESLURM_INVALID_JOB_ID", 2017, "Invalid job id specified"),
    ("ESLURM_INVALID_NODE_NAME", 2018, "Invalid node name specified"),
    ("ESLURM_TRANSITION_STATE_NO_UPDATE", 2020, "Job can not be altered now, try again later"),
    ("ESLURM_ALREADY_DONE", 2021, "Job/step already completing or completed"),
    ("ESLURM_BAD_DIST", 2023, "Task distribution specification invalid"),
    ("ESLURM_JOB_PENDING", 2024, "Job is pending execution"),
    ("ESLURM_BAD_TASK_COUNT", 2025, "Task count specification invalid"),
    ("ESLURM_INVALID_NODE_STATE", 2028, "Invalid node state specified"),
    ("ESLURM_INVALID_FEATURE", 2029, "Invalid feature specification"),
    ("ESLURM_NOT_SUPPORTED", 2036, "Requested operation not supported on this system"),
    ("ESLURM_DISABLED", 2037, "Requested operation is presently disabled"),
    ("ESLURM_DEPENDENCY", 2038, "Job dependency problem"),
    ("ESLURM_BATCH_ONLY", 2039, "Only batch jobs are accepted or processed"),
    ("ESLURM_INVALID_TASK_MEMORY", 2044, "Memory required by task is not available"),
    ("ESLURM_INVALID_ACCOUNT", 2045, "Invalid account or account/partition combination specified"),
    ("ESLURM_INVALID_LICENSES", 2048, "Invalid license specification"),
    (
        "ESLURM_ACCOUNTING_POLICY",
        2050,
        "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
    ),
    ("ESLURM_INVALID_TIME_LIMIT", 2051, "Requested time limit is invalid (missing or exceeds some limit)"),
    ("ESLURM_RESERVATION_ACCESS", 2052, "Access denied to requested reservation"),
    ("ESLURM_RESERVATION_INVALID", 2053, "Requested reservation is invalid"),
    ("ESLURM_INVALID_TIME_VALUE", 2054, "Invalid time specified"),
    ("ESLURM_RESERVATION_BUSY", 2055, "Requested reservation is in use"),
    ("ESLURM_RESERVATION_NOT_USABLE", 2056, "Requested reservation not usable now"),
    ("ESLURM_INVALID_WCKEY", 2057, "Invalid wckey specification"),
    ("ESLURM_RESERVATION_OVERLAP", 2058, "Requested reservation overlaps with another reservation"),
    ("ESLURM_INVALID_QOS", 2066, "Invalid qos specification"),
    ("ESLURM_NODE_NOT_AVAIL", 2068, "Required node not available (down, drained or reserved)"),
    ("ESLURM_INVALID_CPU_COUNT", 2069, "CPU count specification invalid"),
    ("ESLURM_PARTITION_NOT_AVAIL", 2070, "Required partition not available (inactive or drain)"),
    ("ESLURM_CIRCULAR_DEPENDENCY", 2071, "Circular job dependency"),
    ("ESLURM_INVALID_GRES", 2072, "Invalid generic resource (gres) specification"),
    ("ESLURM_JOB_NOT_PENDING", 2073, "Job is no longer pending execution"),
    ("ESLURM_CAN_NOT_START_IMMEDIATELY", 2078, "Job can not start immediately"),
    ("ESLURM_INVALID_ARRAY", 2081, "Invalid job array specification"),
    ("ESLURM_RESERVATION_NAME_DUP", 2082, "Duplicate reservation name"),
    ("ESLURM_JOB_STARTED", 2083, "Job has already started"),
    ("ESLURM_JOB_FINISHED", 2084, "Job has already finished"),
    ("ESLURM_JOB_NOT_RUNNING", 2085, "Job is not running"),
    ("ESLURM_JOB_NOT_SUSPENDED", 2087, "Job is not suspended"),
    ("ESLURM_INTERNAL", 2090, "Slurm internal error, contact system administrator"),
    ("ESLURM_INVALID_MCS_LABEL", 2099, "Invalid mcs_label specified"),
    ("ESLURM_PARTITION_DOWN", 2101, "Partition in DOWN state"),
    ("ESLURM_DUPLICATE_GRES", 2102, "Duplicate generic resource (gres) specification"),
    ("ESLURM_SUBMISSIONS_DISABLED", 2105, "System submissions disabled"),
    ("ESLURM_NOT_WHOLE_HET_JOB", 2108, "Operation not permitted on individual component of heterogeneous job"),
    ("ESLURM_GROUP_ID_MISSING", 2113, "Invalid group id"),
    ("ESLURM_INVALID_TRES", 2115, "Invalid Trackable RESource (TRES) specification"),
    ("ESLURM_INVALID_GRES_TYPE", 2119, "Invalid GRES specification (with and without type identification)"),
    ("ESLURM_UNSUPPORTED_GRES", 2122, "Requested GRES option unsupported by configured SelectType plugin"),
    ("ESLURM_INVALID_NICE", 2123, "Invalid --nice value"),
    ("ESLURM_INVALID_TIME_MIN_LIMIT", 2124, "Invalid time-min specification (exceeds job's time or other limits)"),
];

/// The number that Slurm gives this refusal, or -1 where it has none.
pub fn code(refusal: &Refusal) -> i32 {
    match refusal.cause() {
        Cause::Policy => refusal.policy_code,
        Cause::Unspecified | Cause::InvalidRequest | Cause::PolicyFailed | Cause::InvalidConfig | Cause::NeedsForce => {
            -1
        }
        Cause::InvalidPartition => 2000,
        Cause::NoDefaultPartition => 2001,
        Cause::AccessDenied => 2002,
        Cause::GroupNotAllowed => 2003,
        Cause::InvalidNodeCount => 2006,
        Cause::TooManyJobs => 2007,
        Cause::NotOwner | Cause::RootJobsDisabled => 2010,
        Cause::NodeConfigUnavailable | Cause::MemoryUnavailable | Cause::CpusUnavailable => 2014,
        Cause::InvalidJobId => 2017,
        Cause::InvalidNodeName => 2018,
        Cause::Conflict => 2020,
        Cause::JobPending => 2024,
        Cause::InvalidTaskCount => 2025,
        Cause::InvalidNodeState => 2028,
        Cause::InvalidFeature => 2029,
        Cause::NotSupported => 2036,
        Cause::RequeueDisabled => 2037,
        Cause::InvalidDependency => 2038,
        Cause::MemoryLimit => 2044,
        Cause::InvalidLicense => 2048,
        Cause::InvalidTimeLimit => 2051,
        Cause::PartitionClosed => 2070,
        Cause::CircularDependency => 2071,
        Cause::InvalidGres => 2072,
        Cause::JobNotPending => 2073,
        Cause::InvalidArray => 2081,
        Cause::JobFinished => 2084,
        Cause::JobNotSuspended => 2087,
        Cause::NotWholeJob => 2108,
        Cause::InvalidNice => 2123,
        Cause::NodesBusy => 2016,
        Cause::AccountsChanged => 2020,
        Cause::InvalidAccount | Cause::AccountInUse => 2045,
        Cause::AccountingPolicy => 2050,
        Cause::ReservationAccessDenied => 2052,
        Cause::InvalidReservation => 2053,
        Cause::InvalidTime => 2054,
        Cause::ReservationInUse => 2055,
        Cause::ReservationOverlap => 2058,
        Cause::InvalidQos => 2066,
        Cause::ReservationNameTaken => 2082,
    }
}

pub fn text_of_code(code: i32) -> &'static str {
    CODES.iter().find(|(_, known, _)| *known == code).map_or("Unspecified error", |(_, _, text)| text)
}

/// Slurm's line for a refusal. Commands print its `details` after it.
pub fn text(refusal: &Refusal) -> &'static str {
    match refusal.cause() {
        Cause::InvalidRequest => "Invalid request",
        Cause::PolicyFailed => "The site's submit policy failed",
        Cause::InvalidConfig => "Invalid configuration",
        Cause::AccountsChanged => "The accounts changed meanwhile",
        Cause::AccountInUse => "Job(s) active, cancel job(s) before remove",
        Cause::NeedsForce => "The configuration would end jobs",
        _ => text_of_code(code(refusal)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_has_a_text() {
        let causes = (0..200).filter_map(|number| Cause::try_from(number).ok());
        let vague: Vec<_> = causes.filter(|&cause| text(&cause.into()) == "Unspecified error").collect();
        assert_eq!(vague, [Cause::Unspecified, Cause::Policy]);
    }

    #[test]
    fn a_policy_code_picks_the_text() {
        let refusal = Refusal { policy_code: 2036, ..Cause::Policy.into() };
        assert_eq!(text(&refusal), "Requested operation not supported on this system");
    }
}
