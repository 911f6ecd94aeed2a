//! The rows of accounts, fair share and history.

use itertools::Itertools;
use muster_proto::{UNLIMITED, pb};

use super::{Row, list, row, set_names};
use crate::output::text::{long_duration, or};
use crate::tres;

fn retention(key: &str, seconds: u32) -> Row {
    match seconds {
        0 => row(key, "NONE"),
        _ if seconds.is_multiple_of(86_400) => row(key, format!("{} days", seconds / 86_400)),
        _ if seconds.is_multiple_of(3600) => row(key, format!("{} hours", seconds / 3600)),
        _ => row(key, format!("{seconds} seconds")),
    }
}

fn words_or_none(words: &[(&str, bool)]) -> String {
    or(set_names(words).join(","), "none")
}

/// The value of `AccountingStorageEnforce`.
pub fn enforced(config: &pb::AccountingConfig) -> String {
    words_or_none(&[
        ("associations", config.enforce_associations),
        ("limits", config.enforce_limits),
        ("qos", config.enforce_qos),
        ("safe", config.enforce_safe),
    ])
}

/// The value of `PrivateData`.
pub fn private_data(config: &pb::AccountingConfig) -> String {
    let private = config.private_data.unwrap_or_default();
    words_or_none(&[
        ("accounts", private.accounts),
        ("events", private.events),
        ("jobs", private.jobs),
        ("nodes", private.nodes),
        ("partitions", private.partitions),
        ("reservations", private.reservations),
        ("usage", private.usage),
        ("users", private.users),
    ])
}

pub fn rows(site: &pb::SiteConfig) -> Vec<Row> {
    let (config, priority) = (site.accounting.clone().unwrap_or_default(), site.priority.clone().unwrap_or_default());
    let path = |key, path: &str| list(key, Some(path).filter(|path| !path.is_empty()));
    vec![
        row("AccountingStorageEnforce", enforced(&config)),
        list("AccountingStorageTRES", tres::tracked(site).into_iter().map(|(_, name)| name)),
        row("PrivateData", private_data(&config)),
        match config.reservation_over_run {
            UNLIMITED => row("ResvOverRun", "UNLIMITED"),
            seconds => row("ResvOverRun", format!("{} min", seconds / 60)),
        },
        retention("PurgeJobAfter", config.keep_jobs),
        retention("PurgeEventAfter", config.keep_events),
        retention("PurgeTXNAfter", config.keep_transactions),
        path("ArchiveDir", &config.archive_dir),
        row("JobCompType", if config.completion_log.is_empty() { "jobcomp/none" } else { "jobcomp/filetxt" }),
        path("JobCompLoc", &config.completion_log),
        row("PriorityWeightAssoc", priority.association_weight),
        row("PriorityWeightFairShare", priority.fair_share_weight),
        row("PriorityWeightQOS", priority.qos_weight),
        row("PriorityDecayHalfLife", long_duration(priority.half_life)),
        row("PriorityCalcPeriod", long_duration(priority.calc_period)),
        row("PriorityUsageResetPeriod", priority.usage_reset().as_str_name().trim_start_matches("USAGE_RESET_")),
    ]
}
