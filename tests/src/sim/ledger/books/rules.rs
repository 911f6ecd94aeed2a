//! The limits that bind a job, by the precedence in Slurm's manual, and whether it would break one.

use std::collections::BTreeSet;
use std::fmt;

use muster_proto::pb::LimitKind::{self, *};
use muster_proto::pb::{self, QosFlag};

use super::Queued;
use super::directory::Directory;
use super::need::Need;
use super::usage::Sums;
use crate::sim::accounting::Accounting;

/// Jobs that are counted together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    /// With all below it.
    Association(u64),
    Qos(String),
    /// These two are within a QOS.
    User(String, u32),
    Account(String, String),
}

impl Group {
    pub(super) fn has(&self, job: &Queued, directory: &Directory) -> bool {
        let is_in = |qos: &str| job.wish.qos() == qos || job.wish.partition.qos() == Some(qos);
        let mut lineage = directory.lineage(job.binding.association);
        match self {
            Self::Association(id) => lineage.any(|it| it.id == *id),
            Self::Qos(qos) => is_in(qos),
            Self::User(qos, uid) => is_in(qos) && job.binding.uid == *uid,
            Self::Account(qos, account) => is_in(qos) && lineage.next().is_some_and(|own| own.account == *account),
        }
    }
}

pub struct Rule {
    /// The association or QOS that sets it.
    pub source: Group,
    pub limit: pb::Limit,
    /// With any `LimitFactor`, and in seconds where the limit is in minutes.
    pub most: f64,
    pub group: Group,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, limit, group, .. } = self;
        write!(f, "{:?} {}={} of {source:?}, for {group:?}", limit.kind(), limit.tres, limit.value)
    }
}

impl Rule {
    fn new(source: Group, limit: &pb::Limit, factor: f64, group: Group) -> Self {
        let unit = if limit.kind().keyword(false).contains("Mins") { 60.0 } else { 1.0 };
        Self { source, limit: limit.clone(), most: (limit.value as f64 * factor).floor() * unit, group }
    }

    pub fn is_on_submissions(&self) -> bool {
        matches!(self.limit.kind(), GrpSubmitJobs | MaxSubmitJobs | MaxSubmitJobsPerAccount)
    }
}

pub struct Rules<'a> {
    directory: &'a Directory,
    pub all: Vec<Rule>,
    is_safe: bool,
    pub denies: bool,
}

/// A QOS's limit on an account's jobs overrides an association's on its own as well.
fn overrides(of_qos: &pb::Limit, other: &pb::Limit) -> bool {
    let pairs: [(LimitKind, LimitKind); 2] = [(MaxJobsPerAccount, MaxJobs), (MaxSubmitJobsPerAccount, MaxSubmitJobs)];
    is_same(of_qos, other) || pairs.contains(&(of_qos.kind(), other.kind()))
}

fn is_same(one: &pb::Limit, other: &pb::Limit) -> bool {
    (one.kind, &one.tres) == (other.kind, &other.tres)
}

impl<'a> Rules<'a> {
    pub(super) fn of(job: &Queued, directory: &'a Directory, accounting: Accounting) -> Self {
        let own_qos = directory.qos(job.wish.qos());
        let mut both: Vec<_> = job.wish.partition.qos().and_then(|it| directory.qos(it)).into_iter().collect();
        let goes_first = own_qos.is_some_and(|qos| qos.has(QosFlag::OverPartQos));
        own_qos.into_iter().for_each(|qos| both.insert(if goes_first { 0 } else { both.len() }, qos));
        let is_flagged = |flag| both.iter().any(|qos| qos.has(flag));
        let is_safe = accounting.is_safe() || is_flagged(QosFlag::UsageFactorSafe);
        let mut this = Self { directory, all: Vec::new(), is_safe, denies: is_flagged(QosFlag::DenyOnLimit) };
        let Some(own) = directory.association(job.binding.association).filter(|_| accounting.enforces_limits()) else {
            return this;
        };
        for qos in both {
            for limit in &qos.limits {
                let group = match limit.kind() {
                    _ if this.all.iter().any(|rule| is_same(&rule.limit, limit)) => continue,
                    kind if kind.is_group() => Group::Qos(qos.name.clone()),
                    kind if kind.keyword(true).ends_with("PerAccount") => {
                        Group::Account(qos.name.clone(), own.account.clone())
                    }
                    _ => Group::User(qos.name.clone(), job.binding.uid),
                };
                this.all.push(Rule::new(Group::Qos(qos.name.clone()), limit, 1.0, group));
            }
        }
        let of_qos = this.all.len();
        let factor = own_qos.and_then(|qos| qos.limit_factor).map_or(1.0, |millionths| millionths as f64 / 1e6);
        for association in directory.lineage(own.id) {
            for limit in &association.limits {
                let group = match limit.kind().is_group() {
                    _ if this.all[..of_qos].iter().any(|rule| overrides(&rule.limit, limit)) => continue,
                    true => association.id,
                    false if this.all.iter().any(|rule| is_same(&rule.limit, limit)) => continue,
                    false => own.id,
                };
                let factor = if limit.tres.is_empty() { 1.0 } else { factor };
                this.all.push(Rule::new(Group::Association(association.id), limit, factor, Group::Association(group)));
            }
        }
        this
    }

    /// Those that it would break by starting beside `others`.
    pub(super) fn broken(&self, need: Need, others: &[Need], spent: &Sums) -> Vec<&Rule> {
        let is_broken = |rule: &&Rule| {
            let others: Vec<_> = others.iter().filter(|other| rule.group.has(other.job, self.directory)).collect();
            let (taken, added) = self.measure(rule, need, &others, spent);
            added > 0.0 && taken + added > rule.most
        };
        self.all.iter().filter(is_broken).collect()
    }

    /// A budget that has run out, and so stops its run.
    pub(super) fn exhausted(&self, need: Need, spent: &Sums) -> Option<&Rule> {
        let broken = self.broken(Need { seconds: 1, ..need }, &[], spent);
        broken.into_iter().find(|rule| matches!(rule.limit.kind(), GrpWall | GrpTresMins) && !self.is_safe)
    }

    /// How much of the limit is taken, and how much the job adds.
    fn measure(&self, rule: &Rule, need: Need, others: &[&Need], spent: &Sums) -> (f64, f64) {
        let tres = rule.limit.tres.as_str();
        let cost = |need: &Need| need.of(tres) * self.directory.usage_factor(need.job.wish.qos()) * need.seconds as f64;
        let promised = || others.iter().copied().map(cost).sum::<f64>();
        let spent = || spent.of(&rule.group, tres, self.directory);
        match rule.limit.kind() {
            GrpJobs | MaxJobs | MaxJobsPerAccount => (others.len() as f64, 1.0),
            GrpTres | MaxTresPerUser | MaxTresPerAccount if tres == "node" => {
                let used: BTreeSet<_> = others.iter().flat_map(|it| it.job.shares()).map(|it| &it.node).collect();
                let added = match need.job.shares() {
                    [] => (need.job.wish.nodes as usize).saturating_sub(used.len()),
                    shares => shares.iter().filter(|share| !used.contains(&share.node)).count(),
                };
                // Only the other component of a waiting job has no nodes yet, and it will have its own.
                let planned = others.iter().filter(|it| it.job.shares().is_empty()).map(|it| it.of(tres)).sum::<f64>();
                (used.len() as f64 + planned, added as f64)
            }
            GrpTres | MaxTresPerUser | MaxTresPerAccount => (others.iter().map(|it| it.of(tres)).sum(), need.of(tres)),
            GrpWall | GrpTresMins if self.is_safe => (spent() + promised(), cost(&need)),
            // Anything that is left will do.
            GrpWall | GrpTresMins => (spent(), cost(&need).min(1e-6)),
            GrpTresRunMins | MaxTresRunMinsPerUser | MaxTresRunMinsPerAccount => (promised(), cost(&need)),
            MaxWall => (0.0, need.seconds as f64),
            MaxTres => (0.0, need.of(tres)),
            MaxTresPerNode => (0.0, need.of(tres) / need.of("node")),
            MaxTresMins => (0.0, cost(&need)),
            _ => (0.0, 0.0),
        }
    }
}
