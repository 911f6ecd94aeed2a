//! Whether a request may enter the queue. Submissions and updates pass the same checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::{self, Cause};

use super::LAST_TIME;
use crate::actor::Actor;
use crate::job::Job;
use crate::machine::Machine;
use crate::shape::Shape;
use crate::site::Site;
use crate::state::State;

/// Slurm's bound, which keeps a priority within 32 bits.
const NICEST: u32 = 2_147_483_645;

impl Machine {
    /// Binds so many jobs to their association, QOS and reservation, narrows their partitions to those that are open to
    /// them, and returns their shape. `prior` is the job that is being updated.
    pub(super) fn admit(
        &mut self,
        actor: &Actor,
        spec: &mut pb::JobSpec,
        jobs: u64,
        prior: Option<&Job>,
    ) -> Result<Arc<Shape>, pb::Refusal> {
        let (state, site) = (&self.state, &self.state.site);
        let reserved = spec.request.as_ref().and_then(|request| state.reservations.named(request.reservation()));
        let named = std::mem::take(&mut partition_names(spec).names);
        let default =
            reserved.and_then(|reservation| site.partition_named(&reservation.partition)).or(site.default_partition());
        let partitions: Vec<&pb::PartitionConfig> = if named.is_empty() {
            vec![default.ok_or(Cause::NoDefaultPartition)?]
        } else {
            let unknown = |name| Cause::InvalidPartition.because(format!("invalid partition specified: {name}"));
            named.iter().map(|name| site.partition_named(name).ok_or_else(|| unknown(name))).try_collect()?
        };
        partition_names(spec).names = partitions.iter().map(|partition| partition.name.clone()).collect();
        state.bind(actor, spec, prior)?;
        partition_names(spec).names = open_partitions(state, actor, spec, partitions)?;
        let waivers = state.waivers(actor, spec, prior);
        spec.allowance = Some(waivers).filter(|waivers| *waivers != pb::Allowance::default());
        let mut shape = self.shapes.of(spec, site)?;
        check_license_totals(
            state,
            &spec.parsed.as_ref().and_then(|parsed| parsed.licenses.clone()).unwrap_or_default(),
        )?;

        if site.accounting.enforce_limits && state.has_limits(spec, &shape) {
            let mut job = Job::new(pb::JobRecord::default(), spec, Some(shape.clone()));
            let is_flexible = shape.demand().time_limit.is_none() || shape.demand().time_min.is_some();
            let shortens = |cap: &u32| is_flexible && shape.routes().iter().any(|route| route.terms.time_limit > *cap);
            if let Some(cap) = state.time_cap(&job).filter(shortens) {
                spec.allowance = Some(pb::Allowance { time_cap: Some(cap), ..waivers });
                shape = self.shapes.of(spec, site)?;
                job.shape = Some(shape.clone());
            }
            state.check_limits(&job, jobs, prior)?;
        }
        shape.admit(site)?;
        state.check_reserved_nodes(&shape)?;
        Ok(shape)
    }
}

fn partition_names(spec: &mut pb::JobSpec) -> &mut pb::NameList {
    spec.parsed.get_or_insert_default().partitions.get_or_insert_default()
}

pub(super) fn check_size(what: &str, bytes: usize, limit: usize) -> Result<(), pb::Refusal> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Cause::InvalidRequest.because(format!("{what} has {bytes} bytes, over the limit of {} MiB", limit >> 20)))
}

/// Bounds what one change stores, where each of its `subjects` gets a copy of some of it.
pub(super) fn check_copies(what: &str, bytes: usize, copies: usize, subjects: &str) -> Result<(), pb::Refusal> {
    let what = format!("{what}, repeated for {copies} {subjects},");
    check_size(&what, bytes.saturating_mul(copies), limits::COPIED_BYTES)
}

/// Checks the fields that are set, for those that need no look at the cluster.
pub(super) fn check_request(actor: &Actor, request: &pb::JobRequest) -> Result<(), pb::Refusal> {
    check_size("the request", prost::Message::encoded_len(request), limits::REQUEST_BYTES)?;
    if request.nice().unsigned_abs() > NICEST {
        return Err(Cause::InvalidNice.because(format!("nice must be within {NICEST} of 0")));
    }
    if request.nice() < 0 && !actor.is_operator() {
        return Err(Cause::InvalidNice.because("only an administrator may give a negative nice value"));
    }
    if request.priority() != 0 {
        actor.require_operator("set a priority; use nice to lower yours")?;
    }
    if ![request.begin(), request.deadline()].iter().all(|time| (0..=LAST_TIME).contains(time)) {
        return Err(Cause::InvalidRequest.because("a begin time or deadline must lie between 1970 and 9999"));
    }
    Ok(())
}

fn open_partitions(
    state: &State,
    actor: &Actor,
    spec: &pb::JobSpec,
    partitions: Vec<&pb::PartitionConfig>,
) -> Result<Vec<String>, pb::Refusal> {
    let (site, owner) = (&state.site, spec.owner.as_ref().map_or(0, |owner| owner.uid));
    let mut open: Vec<String> = Vec::new();
    // By name, so that the order of the list never changes the answer.
    let mut closed = BTreeMap::new();
    for partition in partitions {
        match closure(site, actor, owner, partition).or_else(|| state.list_closure(spec, partition)) {
            Some(why) => drop(closed.insert(&partition.name, why)),
            None if open.contains(&partition.name) => {}
            None => open.push(partition.name.clone()),
        }
    }
    let needs_all = site.jobs.enforce_partition_limits() == pb::PartitionLimits::All;
    match closed.first_key_value() {
        Some((_, &(cause, _))) if needs_all || open.is_empty() => Err(pb::Refusal {
            details: closed.iter().map(|(name, (_, why))| format!("partition {name} {why}")).collect(),
            ..cause.into()
        }),
        _ => Ok(open),
    }
}

/// Why the partition takes no job of this owner from this actor.
fn closure(site: &Site, actor: &Actor, owner: u32, partition: &pb::PartitionConfig) -> Option<(Cause, String)> {
    let allowed = &partition.allow_groups;
    if owner == 0 && partition.disable_root_jobs.unwrap_or(site.jobs.disable_root_jobs) {
        Some((Cause::RootJobsDisabled, "takes no jobs from root (DisableRootJobs)".into()))
    } else if partition.root_only && !actor.is_admin() {
        Some((Cause::AccessDenied, "is for administrators only (RootOnly)".into()))
    } else if !actor.is_allowed_by(allowed) {
        Some((Cause::GroupNotAllowed, format!("is for the groups {} only", allowed.join(","))))
    } else {
        match partition.state() {
            pb::PartitionState::Drain => Some((Cause::PartitionClosed, "is draining".into())),
            pb::PartitionState::Inactive => Some((Cause::PartitionClosed, "is inactive".into())),
            pb::PartitionState::Up | pb::PartitionState::Down => None,
        }
    }
}

/// A count lowered at run time refuses nobody, since it may be raised again in a minute.
pub(super) fn check_license_totals(state: &State, request: &pb::LicenseRequest) -> Result<(), pb::Refusal> {
    let mut wanted: Vec<(&str, u64)> = request.licenses.iter().map(|l| (l.name.as_str(), l.count)).sorted().collect();
    if !request.any {
        let merge =
            |a: (_, u64), b: (_, u64)| if a.0 == b.0 { Ok((a.0, a.1.saturating_add(b.1))) } else { Err((a, b)) };
        wanted = wanted.into_iter().coalesce(merge).collect();
    }
    let too_many = |&(name, count): &(&str, u64)| {
        let most = state.license_total(name).max(state.site.configured_license(name)).unwrap_or(0);
        (count > most).then(|| format!("the job asks for {count} {name} licenses; the cluster has {most}"))
    };
    let details: Vec<String> = wanted.iter().filter_map(too_many).collect();
    if details.is_empty() || (request.any && details.len() < wanted.len()) {
        return Ok(());
    }
    Err(pb::Refusal { details, ..Cause::InvalidLicense.into() })
}
