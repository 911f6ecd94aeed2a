//! A site's accounts, QOS and limits: what its `slurm.conf` says of them, and the records that it begins with.

use std::ops::RangeInclusive;

use muster_proto::pb::accounting_record::Kind;
use muster_proto::pb::{self, LimitKind, PreemptMode, QosFlag};
use muster_proto::{NORMAL_QOS, ROOT_ACCOUNT};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::flaw::Flaw;
use super::site::Partition;

/// Each with its first parent. No limit ever binds the last, which the clerks are in.
pub const ACCOUNTS: [(&str, &str); 5] = [
    ("science", ROOT_ACCOUNT),
    ("physics", "science"),
    ("biology", "science"),
    ("arts", ROOT_ACCOUNT),
    (OFFICE, ROOT_ACCOUNT),
];
pub const OFFICE: &str = "office";
/// Each user's accounts, the default first.
pub const MEMBERS: [(u32, [&str; 2]); 4] = [
    (1000, ["physics", "arts"]),
    (1001, ["physics", "biology"]),
    (1100, ["biology", "arts"]),
    (1101, ["arts", "physics"]),
];
/// This one has no right to [`HIGH`].
pub const NOVICE: u32 = 1101;
pub const HIGH: &str = "high";
/// Those that may be preempted, and how.
pub const LOW: [(&str, PreemptMode); 3] =
    [("low", PreemptMode::Requeue), ("pausable", PreemptMode::Suspend), ("scavenger", PreemptMode::Cancel)];
/// For a job of each of [`Partition::ALL`], the QOS that would give it the same place under `preempt/qos`.
pub const JOB_QOS: [&str; 5] = [NORMAL_QOS, HIGH, LOW[0].0, LOW[1].0, LOW[2].0];
pub const PARTITION_QOS: &str = "capped";
/// What a GPU and a fixed license count for, beside a CPU's 1, where there are weights.
pub const GPU_WEIGHT: f64 = 2.0;
pub const LICENSE_WEIGHT: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct Accounting {
    pub enforce: &'static str,
    pub preempts_by_qos: bool,
    /// In seconds. 0 is no decay.
    pub half_life: u32,
    pub fair_share_weight: u32,
    /// `PurgeJobAfter`, in seconds. 0 is for ever.
    pub keeps_jobs: u32,
}

impl Default for Accounting {
    fn default() -> Self {
        Self { enforce: "limits,qos", preempts_by_qos: true, half_life: 0, fair_share_weight: 0, keeps_jobs: 0 }
    }
}

pub fn user_name(uid: u32) -> String {
    format!("user{uid}")
}

impl Partition {
    pub fn qos(self) -> Option<&'static str> {
        matches!(self, Self::Urgent | Self::Requeued).then_some(PARTITION_QOS)
    }

    pub fn has_billing_weights(self) -> bool {
        matches!(self, Self::Urgent | Self::Suspended)
    }
}

impl Accounting {
    pub fn varied(random: &mut StdRng) -> Self {
        let enforce = [("none", 1), ("associations", 1), ("limits", 4), ("limits,qos", 4), ("safe", 2), ("all", 2)];
        Self {
            enforce: enforce.choose_weighted(random, |choice| choice.1).expect("there are choices").0,
            preempts_by_qos: random.random_bool(0.7),
            half_life: if random.random_bool(0.4) { random.random_range(3..30) } else { 0 },
            fair_share_weight: if random.random_bool(0.7) { 10_000 } else { 0 },
            keeps_jobs: if random.random_bool(0.4) { random.random_range(2..12) } else { 0 },
        }
    }

    pub fn enforces_limits(self) -> bool {
        self.enforce.contains("limits") || self.is_safe()
    }

    pub fn enforces_qos(self) -> bool {
        self.enforce.contains("qos") || self.enforce == "all"
    }

    pub fn is_safe(self) -> bool {
        matches!(self.enforce, "safe" | "all")
    }

    pub fn settings(self, flaw: Option<Flaw>) -> String {
        let Self { half_life, fair_share_weight, .. } = self;
        let is_lax = matches!(flaw, Some(Flaw::LimitsIgnored | Flaw::SubmitLimitsIgnored));
        let enforce = if is_lax { "associations" } else { self.enforce };
        let keeps_jobs = if flaw == Some(Flaw::EarlyExpiry) { self.keeps_jobs / 2 } else { self.keeps_jobs };
        let keeps_jobs = if keeps_jobs == 0 { "NONE".into() } else { format!("{keeps_jobs}seconds") };
        format!(
            "AccountingStorageEnforce={enforce}
PriorityType=priority/multifactor
PriorityDecayHalfLife=0:{half_life}
PriorityCalcPeriod=0:2
PriorityWeightFairshare={fair_share_weight}
PriorityWeightQOS=1000
PurgeJobAfter={keeps_jobs}
"
        )
    }

    /// For the end of its line.
    pub fn partition_settings(partition: Partition, flaw: Option<Flaw>) -> String {
        let qos = partition.qos().or((flaw == Some(Flaw::PhantomLimit)).then_some(PARTITION_QOS));
        let weights = format!(" TRESBillingWeights=CPU=1,GRES/gpu={GPU_WEIGHT},License/ansys={LICENSE_WEIGHT}");
        let weights = partition.has_billing_weights().then_some(weights);
        qos.map(|qos| format!(" QOS={qos}")).into_iter().chain(weights).collect()
    }

    /// One that the workload's jobs are likely to meet.
    pub fn limit(self, of_qos: bool, random: &mut StdRng) -> pb::Limit {
        use LimitKind::*;
        const GPU: &str = "gres/gpu";
        const LICENSE: &str = "license/ansys";
        // Under `safe` a budget must cover whole time limits. Otherwise only a tiny one runs out in time.
        let (wall, minutes) = if self.is_safe() { (900..=3000, 10_000..=60_000) } else { (2..=10, 20..=150) };
        let choices: [(LimitKind, &str, RangeInclusive<u64>); 26] = [
            (GrpJobs, "", 1..=3),
            (GrpSubmitJobs, "", 3..=10),
            (GrpWall, "", wall),
            (GrpTres, "cpu", 3..=8),
            (GrpTres, "mem", 1500..=4000),
            (GrpTres, "node", 1..=2),
            (GrpTres, "billing", 4..=10),
            (GrpTres, GPU, 1..=2),
            (GrpTres, LICENSE, 1..=1),
            (GrpTresMins, "mem", minutes),
            (GrpTresRunMins, "cpu", 20..=70),
            (MaxWall, "", 600..=900),
            (MaxTres, "cpu", 2..=6),
            (MaxTresPerNode, GPU, 1..=1),
            (MaxTresMins, "cpu", 20..=60),
            (MaxJobs, "", 1..=2),
            (MaxSubmitJobs, "", 2..=5),
            (MaxTresPerUser, "cpu", 3..=6),
            (MaxTresPerUser, GPU, 1..=2),
            (MaxTresPerUser, LICENSE, 1..=1),
            (MaxTresRunMinsPerUser, "cpu", 20..=70),
            (MaxJobsPerAccount, "", 1..=2),
            (MaxSubmitJobsPerAccount, "", 2..=5),
            (MaxTresPerAccount, "cpu", 3..=6),
            (MaxTresPerAccount, "node", 1..=2),
            (MaxTresRunMinsPerAccount, "cpu", 20..=70),
        ];
        let weight = |&(kind, ..): &(LimitKind, &str, _)| match kind {
            _ if kind.is_for_qos_only() && !of_qos => 0,
            GrpJobs | MaxJobs | GrpTresMins | GrpWall | GrpSubmitJobs | MaxSubmitJobs => 2,
            _ => 1,
        };
        let (kind, tres, values) = choices.choose_weighted(random, weight).expect("there are limits").clone();
        pb::Limit { kind: kind.into(), tres: tres.into(), value: random.random_range(values) }
    }
}

/// Replaces any of its kind and TRES.
pub fn set_limit(record: &mut Kind, limit: pb::Limit) {
    if let Some(limits) = limits_of(record) {
        limits.retain(|old| (old.kind, &old.tres) != (limit.kind, &limit.tres));
        limits.push(limit);
    }
}

/// None for a record that is to have none.
pub fn limits_of(record: &mut Kind) -> Option<&mut Vec<pb::Limit>> {
    match record {
        Kind::Association(it) if ![ROOT_ACCOUNT, OFFICE].contains(&it.account.as_str()) => Some(&mut it.limits),
        Kind::Qos(it) if it.name != NORMAL_QOS => Some(&mut it.limits),
        _ => None,
    }
}

/// They have no limits yet.
pub fn first_records(clerk: u32) -> Vec<Kind> {
    let qos = |name: &str, priority, flag: QosFlag| pb::Qos {
        name: name.into(),
        priority,
        flags: Vec::from_iter((flag != QosFlag::Unspecified).then_some(flag.into())),
        ..Default::default()
    };
    let preempts = LOW.map(|(name, _)| name.to_owned()).into();
    let mut records = vec![
        Kind::Qos(pb::Qos { preempts, ..qos(HIGH, 10, QosFlag::OverPartQos) }),
        Kind::Qos(qos(PARTITION_QOS, 0, QosFlag::NoDecay)),
    ];
    let flags = [QosFlag::Unspecified, QosFlag::UsageFactorSafe, QosFlag::DenyOnLimit];
    for (((name, mode), flag), priority) in LOW.into_iter().zip(flags).zip(0..) {
        let (preempt_mode, grace_time) = (Some(mode.into()), u32::from(mode == PreemptMode::Cancel));
        records.push(Kind::Qos(pb::Qos { preempt_mode, grace_time, ..qos(name, priority, flag) }));
    }
    let association = |account: &str| pb::Association { account: account.into(), shares: 1, ..Default::default() };
    for (name, parent) in ACCOUNTS {
        let qos = Some(pb::NameList { names: JOB_QOS.map(String::from).into() });
        records.push(Kind::Account(pb::Account { name: name.into(), ..Default::default() }));
        records.push(Kind::Association(pb::Association { parent: parent.into(), qos, ..association(name) }));
    }
    let members = MEMBERS.iter().map(|(uid, accounts)| (*uid, &accounts[..]));
    for (uid, accounts) in members.chain([(clerk, &[OFFICE][..])]) {
        let (name, default_account) = (user_name(uid), accounts[0].into());
        records.push(Kind::User(pb::AccountUser { name, default_account, ..Default::default() }));
        for account in accounts {
            let (user, removed_qos) = (user_name(uid), Vec::from_iter((uid == NOVICE).then(|| HIGH.into())));
            records.push(Kind::Association(pb::Association { user, removed_qos, ..association(account) }));
        }
    }
    records
}
