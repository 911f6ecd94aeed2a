//! Which limits bind a job, by Slurm's precedence: the partition's QOS, the job's QOS, its association, and then those
//! above. The first that sets a limit hides the rest, except that every association's group limits hold.

use std::collections::BTreeSet;

use itertools::Itertools;
use muster_proto::pb::{self, LimitKind, QosFlag};
use muster_proto::{MILLION, tres};

use crate::accounts::Holder;
use crate::job::Job;
use crate::state::State;

pub(super) enum Source<'a> {
    Qos(&'a pb::Qos),
    Association(&'a pb::Association),
}

pub(super) struct Rule<'a> {
    pub kind: LimitKind,
    pub tres: &'a str,
    pub value: u64,
    pub holder: Holder,
    pub source: Source<'a>,
}

pub struct Rules<'a> {
    pub(super) state: &'a State,
    pub(super) rules: Vec<Rule<'a>>,
    pub(super) usage_factor: u64,
    /// `UsageFactorSafe`, or `AccountingStorageEnforce=safe`.
    pub(super) is_safe: bool,
    /// `DenyOnLimit`.
    pub denies: bool,
}

impl<'a> Rules<'a> {
    /// None if no limit binds the job there.
    pub fn new(state: &'a State, job: &Job, partition: &pb::PartitionConfig) -> Option<Self> {
        let directory = &state.directory;
        let own = directory.association(job.patron.association).filter(|_| state.site.accounting.enforce_limits)?;
        let job_qos = directory.qos(&job.patron.qos);
        let mut both = [directory.qos(&partition.qos), job_qos];
        if job_qos.is_some_and(|qos| qos.has(QosFlag::OverPartQos)) {
            both.reverse();
        }
        let (mut rules, mut hidden) = (Vec::new(), BTreeSet::new());
        for (qos, limit) in both.into_iter().flatten().flat_map(|qos| qos.limits.iter().map(move |l| (qos, l))) {
            let (kind, name) = (limit.kind(), qos.name.as_str().into());
            let holder = match kind {
                _ if !hidden.insert((kind, limit.tres.as_str())) => continue,
                _ if kind.is_group() => Holder::Qos(name),
                LimitKind::MaxJobsPerAccount
                | LimitKind::MaxSubmitJobsPerAccount
                | LimitKind::MaxTresPerAccount
                | LimitKind::MaxTresRunMinsPerAccount => Holder::QosAccount(name, own.account.as_str().into()),
                _ => Holder::QosUser(name, job.uid),
            };
            rules.push(Rule { kind, tres: &limit.tres, value: limit.value, holder, source: Source::Qos(qos) });
        }
        for (per_account, kind) in [
            (LimitKind::MaxJobsPerAccount, LimitKind::MaxJobs),
            (LimitKind::MaxSubmitJobsPerAccount, LimitKind::MaxSubmitJobs),
        ] {
            hidden.extend(hidden.contains(&(per_account, "")).then_some((kind, "")));
        }
        let factor = job_qos.and_then(|qos| qos.limit_factor).unwrap_or(MILLION);
        for (association, limit) in directory.chain(own.id).flat_map(|a| a.limits.iter().map(move |l| (a, l))) {
            let (kind, key) = (limit.kind(), (limit.kind(), limit.tres.as_str()));
            let holder = match kind.is_group() {
                true if !hidden.contains(&key) => Holder::Association(association.id),
                false if hidden.insert(key) => Holder::Association(own.id),
                _ => continue,
            };
            let scaled = u128::from(limit.value) * u128::from(factor) / u128::from(MILLION);
            let value = if limit.tres.is_empty() { limit.value } else { scaled.try_into().unwrap_or(u64::MAX) };
            rules.push(Rule { kind, tres: &limit.tres, value, holder, source: Source::Association(association) });
        }
        // As in Slurm, a count of jobs or a wall time is named before a TRES.
        rules.sort_by_key(|rule| !rule.tres.is_empty());
        let flagged = |flag| both.iter().flatten().any(|qos| qos.has(flag));
        (!rules.is_empty()).then(|| Self {
            state,
            rules,
            usage_factor: state.usage_factor(job),
            is_safe: state.site.accounting.enforce_safe || flagged(QosFlag::UsageFactorSafe),
            denies: flagged(QosFlag::DenyOnLimit),
        })
    }

    /// The groups whose distinct nodes are limited, each with its limit.
    pub fn node_limits(&self) -> Vec<(&Holder, u64)> {
        let counts_nodes = |rule: &&Rule| {
            let kinds = [LimitKind::GrpTres, LimitKind::MaxTresPerUser, LimitKind::MaxTresPerAccount];
            rule.tres == tres::NODE && kinds.contains(&rule.kind)
        };
        self.rules.iter().filter(counts_nodes).map(|rule| (&rule.holder, rule.value)).collect_vec()
    }

    /// `MaxTRES=node=`.
    pub fn most_nodes(&self) -> Option<u64> {
        self.rules.iter().find(|rule| rule.kind == LimitKind::MaxTres && rule.tres == tres::NODE).map(|rule| rule.value)
    }
}

impl Rule<'_> {
    pub fn breach(&self, used: u64, needed: u64) -> Box<pb::Breach> {
        let limit = Some(pb::Limit { kind: self.kind.into(), tres: self.tres.to_owned(), value: self.value });
        let breach = pb::Breach { limit, used, needed, ..Default::default() };
        Box::new(match self.source {
            Source::Qos(qos) => pb::Breach { qos: qos.name.clone(), ..breach },
            Source::Association(each) => {
                pb::Breach { account: each.account.clone(), user: each.user.clone(), ..breach }
            }
        })
    }
}
