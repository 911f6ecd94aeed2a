//! Whether a job's account and QOS let it start. `apply` and the planner ask the same questions, so that they cannot
//! disagree.

mod measure;
mod rules;

use std::borrow::Cow;
use std::ops::RangeInclusive;

use muster_proto::pb::{self, Reason};
use muster_proto::{Seconds, Timestamp};

pub use self::measure::Ask;
pub use self::rules::Rules;
use super::Tallies;
use crate::job::Job;
use crate::shape::Route;
use crate::state::State;

/// What keeps a job from starting in a partition, however empty that is.
#[derive(Clone, Debug)]
pub enum Hindrance {
    /// With a sentence.
    Barred(Reason, String),
    Limit(Box<pb::Breach>),
}

impl Hindrance {
    pub fn into_breach(self) -> Option<Box<pb::Breach>> {
        if let Self::Limit(breach) = self { Some(breach) } else { None }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Barred(reason, _) => *reason,
            Self::Limit(_) => Reason::Limit,
        }
    }
}

/// The last of these times if it is allowed, or else the longest in whole minutes that is, or else the first.
pub(crate) fn longest_allowed(times: RangeInclusive<Seconds>, mut is_allowed: impl FnMut(Seconds) -> bool) -> Seconds {
    let (least, most) = times.into_inner();
    if least >= most || is_allowed(most) {
        return most;
    }
    let (mut allowed, mut refused) = (least / 60, most.div_ceil(60));
    while allowed + 1 < refused {
        let middle = allowed.midpoint(refused);
        *(if is_allowed(middle * 60) { &mut allowed } else { &mut refused }) = middle;
    }
    least.max(allowed * 60)
}

/// `names` are all that the subject goes by.
fn is_shut_out<'a>(allow: &[String], deny: &[String], mut names: impl Iterator<Item = &'a str>) -> bool {
    let (list, if_listed) = if allow.is_empty() { (deny, true) } else { (allow, false) };
    names.any(|name| list.iter().any(|listed| listed == name)) == if_listed
}

impl State {
    /// What the partition's lists have against such a job, as the rest of a sentence about the partition. An account is
    /// listed if one above it is.
    pub(crate) fn shut_out(
        &self,
        partition: &pb::PartitionConfig,
        association: u64,
        account: &str,
        qos: &str,
    ) -> Option<(Reason, String)> {
        let accounts = self.directory.chain(association).map(|each| each.account.as_str()).chain([account]);
        if is_shut_out(&partition.allow_accounts, &partition.deny_accounts, accounts) {
            let who = if account.is_empty() { "without an account".into() } else { format!("of account {account}") };
            return Some((Reason::AccountNotAllowed, format!("takes no jobs {who}")));
        }
        is_shut_out(&partition.allow_qos, &partition.deny_qos, [qos].into_iter())
            .then(|| (Reason::QosNotAllowed, format!("takes no jobs of QOS {qos}")))
    }

    /// Admission has checked all this, but records and partitions change.
    fn bar(&self, job: &Job, partition: &pb::PartitionConfig) -> Option<Hindrance> {
        let (config, qos) = (&self.site.accounting, &job.patron.qos);
        let association = self.directory.association(job.patron.association);
        if association.is_none() && config.enforce_associations {
            return Some(Hindrance::Barred(Reason::InvalidAccount, "it has no association; update its account".into()));
        }
        if config.enforce_qos && self.directory.qos(qos).is_none() {
            return Some(Hindrance::Barred(Reason::InvalidQos, format!("there is no QOS {qos}")));
        }
        let has_leave = job.shape.as_ref().is_some_and(|shape| shape.demand().allowance.waives_qos_list);
        let lacks_qos = |own: &pb::Association| !self.directory.allows_qos(own.id, qos);
        if config.enforce_qos && !has_leave && association.is_some_and(lacks_qos) {
            return Some(Hindrance::Barred(Reason::InvalidQos, format!("its association does not have QOS {qos}")));
        }
        if job.reservation == 0 && self.directory.qos(qos).is_some_and(|qos| qos.has(pb::QosFlag::RequiresReservation))
        {
            return Some(Hindrance::Barred(Reason::InvalidQos, format!("QOS {qos} is only for jobs in a reservation")));
        }
        let account: Cow<str> = match association {
            Some(association) => association.account.as_str().into(),
            None if partition.allow_accounts.is_empty() && partition.deny_accounts.is_empty() => "".into(),
            None => job.spec().request.unwrap_or_default().account().to_lowercase().into(),
        };
        let (reason, why) = self.shut_out(partition, job.patron.association, &account, qos)?;
        Some(Hindrance::Barred(reason, format!("partition {} {why}", partition.name)))
    }

    /// Judges the least that the job could get on this route.
    pub(crate) fn hindrance(&self, tallies: &Tallies, job: &Job, route: &Route, now: Timestamp) -> Option<Hindrance> {
        let partition = self.site.partition(route.terms.partition);
        self.bar(job, partition).or_else(|| {
            let rules = Rules::new(self, job, partition)?;
            let demand = job.shape.as_ref()?.demand();
            let mut least = demand.time_min.unwrap_or(Seconds::MAX).min(route.terms.time_limit);
            self.keep_to_ends(job, &mut least, now);
            rules.breach(tallies, &Ask::least(&self.site, demand, route, least), now).map(Hindrance::Limit)
        })
    }

    /// Judges what the job would really get, which whole nodes, whole cores and types of GRES can make more.
    pub(crate) fn hindrance_at(
        &self,
        tallies: &Tallies,
        job: &Job,
        placement: &pb::Placement,
        now: Timestamp,
    ) -> Option<Hindrance> {
        let rules = Rules::new(self, job, self.site.partition_named(&placement.partition)?)?;
        let mut limit = placement.time_limit;
        self.keep_to_ends(job, &mut limit, now);
        rules.breach(tallies, &Ask::placed(&self.site, placement, limit), now).map(Hindrance::Limit)
    }

    /// How far towards `wanted` the limits let a run's time be raised.
    pub(crate) fn longest_extension(&self, job: &Job, placement: &pb::Placement, wanted: Seconds) -> Seconds {
        let rules = self.site.partition_named(&placement.partition).and_then(|own| Rules::new(self, job, own));
        let Some(rules) = rules else { return wanted };
        let others = self.tallies.without(job.id());
        longest_allowed(placement.time_limit..=wanted, |limit| {
            rules.breach(&others, &Ask::placed(&self.site, placement, limit), self.time()).is_none()
        })
    }

    /// The whole check of a start, or of a claim.
    pub(crate) fn within_limits(&self, job: &Job, placement: &pb::Placement, now: Timestamp) -> bool {
        let (tallies, partition) = (self.tallies.without(job.id()), self.site.partition_index(&placement.partition));
        let mut routes = job.shape.iter().flat_map(|shape| shape.routes());
        let route = routes.find(|route| Some(route.terms.partition) == partition);
        route.and_then(|route| self.hindrance(&tallies, job, route, now)).is_none()
            && self.hindrance_at(&tallies, job, placement, now).is_none()
    }

    /// What holds the job on the first of its routes, if something does on each.
    pub(crate) fn hindrance_everywhere(&self, job: &Job, now: Timestamp) -> Option<Hindrance> {
        let routes = job.shape.as_ref()?.routes().iter().filter(|route| route.obstacle.is_none());
        let all: Option<Vec<_>> = routes.map(|route| self.hindrance(&self.tallies, job, route, now)).collect();
        all?.into_iter().next()
    }
}
