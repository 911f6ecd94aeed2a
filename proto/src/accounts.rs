//! Reading accounting records.

use crate::pb::{self, LimitKind};
use crate::tres;

/// The top of the account tree, which always exists.
pub const ROOT_ACCOUNT: &str = "root";
/// The QOS that always exists.
pub const NORMAL_QOS: &str = "normal";
/// Fractions are kept in millionths, since `apply` uses integers only.
pub const MILLION: u64 = 1_000_000;

impl pb::Qos {
    pub fn has(&self, flag: pb::QosFlag) -> bool {
        self.flags.contains(&flag.into())
    }
}

impl pb::Reservation {
    pub fn has(&self, flag: pb::ReservationFlag) -> bool {
        self.flags.contains(&flag.into())
    }
}

impl From<u128> for pb::Quantity {
    fn from(millionths: u128) -> Self {
        Self { high: (millionths >> 64) as u64, low: millionths as u64 }
    }
}

impl From<pb::Quantity> for u128 {
    fn from(quantity: pb::Quantity) -> Self {
        Self::from(quantity.high) << 64 | Self::from(quantity.low)
    }
}

impl pb::Breach {
    /// Slurm's pending reason, such as `AssocGrpCpuLimit`. Slurm's names follow no rule.
    pub fn reason(&self) -> String {
        let limit = self.limit.clone().unwrap_or_default();
        let is_qos = !self.qos.is_empty();
        // The name of the TRES, its name before "Minutes", and whether most of its reasons end in "Limit".
        let (tres, timed, is_old) = match limit.tres.split('/').next().unwrap_or_default() {
            tres::CPU => ("Cpu", "CPU", true),
            tres::NODE => ("Node", "Node", true),
            tres::MEMORY => ("Mem", "Mem", false),
            tres::BILLING => ("Billing", "Billing", false),
            "gres" => ("GRES", "GRES", false),
            "license" => ("License", "License", false),
            _ => ("Unknown", "Unknown", false),
        };
        let (is_cpu, is_memory) = (limit.tres == tres::CPU, limit.tres == tres::MEMORY);
        let (suffix, cpu_suffix) = (if is_old { "Limit" } else { "" }, if is_cpu { "Limit" } else { "" });
        let long = if is_memory && is_qos { "Memory" } else { tres };
        let rest = match limit.kind() {
            LimitKind::GrpJobs => "GrpJobsLimit".into(),
            LimitKind::GrpSubmitJobs => "GrpSubmitJobsLimit".into(),
            LimitKind::GrpWall => "GrpWallLimit".into(),
            LimitKind::GrpTres => format!("Grp{tres}{}", if is_memory { "Limit" } else { suffix }),
            LimitKind::GrpTresMins => format!("Grp{}Minutes{cpu_suffix}", if is_memory { long } else { timed }),
            LimitKind::GrpTresRunMins => format!("Grp{}RunMinutes{cpu_suffix}", if is_memory { long } else { timed }),
            LimitKind::MaxWall => "MaxWallDurationPerJobLimit".into(),
            LimitKind::MaxTres => format!("Max{long}PerJob{suffix}"),
            LimitKind::MaxTresPerNode => format!("Max{long}PerNode"),
            LimitKind::MaxTresMins => format!("Max{long}MinutesPerJob{cpu_suffix}"),
            LimitKind::MaxJobs if is_qos => "MaxJobsPerUserLimit".into(),
            LimitKind::MaxJobs => "MaxJobsLimit".into(),
            LimitKind::MaxSubmitJobs if is_qos => "MaxSubmitJobPerUserLimit".into(),
            LimitKind::MaxSubmitJobs => "MaxSubmitJobLimit".into(),
            LimitKind::MinTres => format!("Min{long}{}", if is_cpu { "NotSatisfied" } else { "" }),
            LimitKind::MaxTresPerUser => format!("Max{long}PerUser{suffix}"),
            LimitKind::MaxTresRunMinsPerUser => format!("Max{long}RunMinsPerUser"),
            LimitKind::MaxJobsPerAccount => return "MaxJobsPerAccount".into(),
            LimitKind::MaxSubmitJobsPerAccount => return "MaxSubmitJobsPerAccount".into(),
            LimitKind::MaxTresPerAccount => return format!("Max{long}PerAccount"),
            LimitKind::MaxTresRunMinsPerAccount => return format!("Max{long}RunMinsPerAccount"),
            _ => "ResourceLimit".into(),
        };
        format!("{}{rest}", if is_qos { "QOS" } else { "Assoc" })
    }
}

impl pb::LimitKind {
    pub fn counts_tres(self) -> bool {
        self.keyword(false).contains("TRES")
    }

    pub fn is_for_qos_only(self) -> bool {
        (Self::MinTres..=Self::MaxTresRunMinsPerAccount).contains(&self) || self == Self::MaxJobsAccruePerAccount
    }

    /// Each of an association's own holds for all that are below it together.
    pub fn is_group(self) -> bool {
        (Self::GrpJobs..=Self::GrpTresRunMins).contains(&self)
    }

    /// As `sacctmgr` calls it.
    pub fn keyword(self, of_qos: bool) -> &'static str {
        match self {
            Self::Unspecified => "",
            Self::GrpJobs => "GrpJobs",
            Self::GrpSubmitJobs => "GrpSubmitJobs",
            Self::GrpWall => "GrpWall",
            Self::GrpTres => "GrpTRES",
            Self::GrpTresMins => "GrpTRESMins",
            Self::GrpTresRunMins => "GrpTRESRunMins",
            Self::MaxWall => "MaxWall",
            Self::MaxTres => "MaxTRES",
            Self::MaxTresPerNode => "MaxTRESPerNode",
            Self::MaxTresMins => "MaxTRESMins",
            Self::MaxJobs if of_qos => "MaxJobsPerUser",
            Self::MaxJobs => "MaxJobs",
            Self::MaxSubmitJobs if of_qos => "MaxSubmitJobsPerUser",
            Self::MaxSubmitJobs => "MaxSubmitJobs",
            Self::MinTres => "MinTRES",
            Self::MaxTresPerUser => "MaxTRESPerUser",
            Self::MaxTresRunMinsPerUser => "MaxTRESRunMinsPerUser",
            Self::MaxJobsPerAccount => "MaxJobsPerAccount",
            Self::MaxSubmitJobsPerAccount => "MaxSubmitJobsPerAccount",
            Self::MaxTresPerAccount => "MaxTRESPerAccount",
            Self::MaxTresRunMinsPerAccount => "MaxTRESRunMinsPerAccount",
            Self::GrpJobsAccrue => "GrpJobsAccrue",
            Self::MaxJobsAccrue if of_qos => "MaxJobsAccruePerUser",
            Self::MaxJobsAccrue => "MaxJobsAccrue",
            Self::MaxJobsAccruePerAccount => "MaxJobsAccruePerAccount",
            Self::MinPrioThreshold => "MinPrioThreshold",
        }
    }
}

impl pb::Breach {
    /// A sentence with the limit, who has it, and the numbers.
    pub fn describe(&self) -> String {
        let limit = self.limit.clone().unwrap_or_default();
        let whose = match (self.qos.as_str(), self.user.as_str()) {
            ("", "") => format!("account {}", self.account),
            ("", user) => format!("user {user} in account {}", self.account),
            (qos, _) => format!("QOS {qos}"),
        };
        let is_time = matches!(limit.kind(), LimitKind::GrpWall | LimitKind::MaxWall);
        let show = |amount: u64| match amount {
            _ if is_time && amount == u64::from(crate::UNLIMITED) => "unlimited time".into(),
            _ if is_time => format!("{} minutes", amount.div_ceil(60)),
            _ if limit.tres == tres::MEMORY => format!("{amount}M"),
            _ => amount.to_string(),
        };
        let tres = if limit.tres.is_empty() { String::new() } else { format!("{}=", limit.tres) };
        let taken = if self.used > 0 { format!(", of which {} is taken", show(self.used)) } else { String::new() };
        let (keyword, value, needed) =
            (limit.kind().keyword(!self.qos.is_empty()), show(limit.value), show(self.needed));
        format!("{whose} has {keyword}={tres}{value}{taken}, and the job counts for {needed}")
    }
}
