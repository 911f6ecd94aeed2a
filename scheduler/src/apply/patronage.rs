//! The part of admission that finds a job's association, QOS and reservation, and checks what they allow.

use itertools::Itertools;
use muster_proto::pb::{self, Cause, QosFlag, Reason};
use muster_proto::{NORMAL_QOS, Seconds};

use crate::accounts::limits::{Ask, Rules};
use crate::actor::Actor;
use crate::fit::Room;
use crate::job::Job;
use crate::reserved::cpus_of;
use crate::shape::Shape;
use crate::state::State;

fn owner_name(spec: &pb::JobSpec) -> &str {
    spec.owner.as_ref().map_or("", |owner| &owner.name)
}

fn policy_refusal(breach: &pb::Breach) -> pb::Refusal {
    pb::Refusal { details: vec![breach.reason(), breach.describe()], ..Cause::AccountingPolicy.into() }
}

impl State {
    /// Until a site adds an account or enforces them, not even root's jobs have one.
    pub(super) fn uses_accounts(&self) -> bool {
        self.cluster.associations > 0 || self.site.accounting.enforce_associations
    }

    /// The association for the job's account and partitions. One for a partition goes before a general one.
    fn association_for(&self, spec: &pb::JobSpec) -> Result<Option<&pb::Association>, pb::Refusal> {
        let (directory, user) = (&self.directory, owner_name(spec));
        if !self.uses_accounts() || user.is_empty() {
            return self.unassociated(|| "the user has no name".into());
        }
        let partitions =
            spec.parsed.as_ref().and_then(|parsed| parsed.partitions.as_ref()).map_or(&[][..], |list| &list.names);
        let find = |account: &str| {
            let each =
                |partition: &String| directory.find(account, user, partition).or(directory.find(account, user, ""));
            partitions.iter().map(each).dedup().at_most_one().map(Option::flatten).map_err(|_| {
                Cause::InvalidAccount.because(format!(
                    "{user}'s associations in {account} differ between these partitions; name one partition"
                ))
            })
        };
        let default = directory.user(user).map(|user| user.default_account.as_str());
        let asked = spec.request.as_ref().map(|request| request.account().to_lowercase()).filter(|a| !a.is_empty());
        let Some(account) = asked.as_deref().or(default) else {
            return self.unassociated(|| format!("{user} has no account; an administrator adds one with sacctmgr"));
        };
        match find(account)? {
            Some(association) => Ok(Some(association)),
            None => {
                self.unassociated(|| format!("{user} has no association with account {account} in that partition"))?;
                // As in Slurm, which would otherwise let a made-up account escape fair share.
                default.map_or(Ok(None), find)
            }
        }
    }

    fn unassociated(&self, why: impl FnOnce() -> String) -> Result<Option<&pb::Association>, pb::Refusal> {
        if self.site.accounting.enforce_associations { Err(Cause::InvalidAccount.because(why())) } else { Ok(None) }
    }

    /// Fills in the job's account, QOS and reservation. `prior` is the job that it updates.
    pub(super) fn bind(&self, actor: &Actor, spec: &mut pb::JobSpec, prior: Option<&Job>) -> Result<(), pb::Refusal> {
        let association = self.association_for(spec)?;
        spec.association = association.map_or(0, |association| association.id);
        let request = spec.request.get_or_insert_default();
        if let Some(association) = association {
            request.account = Some(association.account.clone());
        }
        let default = association.map_or(NORMAL_QOS, |association| self.directory.default_qos_of(association.id));
        let qos = request.qos.as_deref().filter(|name| !name.is_empty()).unwrap_or(default).to_lowercase();
        // An operator may have given it one that its owner could not.
        let is_kept = prior.is_some_and(|job| *job.patron.qos == qos && job.patron.association == spec.association);
        self.check_qos(&qos, association.filter(|_| !is_kept && !actor.is_operator()))?;
        request.qos = Some(qos);
        let bound = self.reservation_for(spec)?;
        spec.reservation = bound.map_or(0, |reservation| reservation.id);
        Ok(())
    }

    /// Gives a job from before its owner had an account the association that it would get now.
    pub(super) fn adopt(&self, spec: &mut pb::JobSpec) {
        if let Ok(Some(association)) = self.association_for(spec) {
            spec.association = association.id;
            spec.request.get_or_insert_default().account = Some(association.account.clone());
        }
    }

    fn check_qos(&self, qos: &str, association: Option<&pb::Association>) -> Result<(), pb::Refusal> {
        if !self.site.accounting.enforce_qos {
            return Ok(());
        }
        if self.directory.qos(qos).is_none() {
            return Err(Cause::InvalidQos.because(format!("there is no QOS {qos}")));
        }
        match association {
            Some(pb::Association { id, user, account, .. }) if !self.directory.allows_qos(*id, qos) => {
                let allowed = self.directory.qos_of(*id);
                let allowed = if allowed.is_empty() { "none".into() } else { allowed.iter().join(",") };
                Err(Cause::InvalidQos
                    .because(format!("{user} may not use QOS {qos} in account {account}, only {allowed}")))
            }
            _ => Ok(()),
        }
    }

    fn reservation_for(&self, spec: &pb::JobSpec) -> Result<Option<&pb::Reservation>, pb::Refusal> {
        let Some(request) = &spec.request else { return Ok(None) };
        let name = request.reservation();
        if name.is_empty() {
            let qos = self.directory.qos(request.qos()).filter(|qos| qos.has(QosFlag::RequiresReservation));
            return qos.map_or(Ok(None), |qos| {
                Err(Cause::InvalidQos.because(format!("QOS {} is only for jobs in a reservation", qos.name)))
            });
        }
        let unknown = || Cause::InvalidReservation.because(format!("there is no reservation {name}"));
        let reservation = self.reservations.named(name).ok_or_else(unknown)?;
        if !self.is_invited(reservation, owner_name(spec), spec.association, request.account()) {
            return Err(Cause::ReservationAccessDenied.into());
        }
        Ok(Some(reservation))
    }

    /// Refuses a job that its reservation could never hold.
    pub(crate) fn check_reserved_nodes(&self, shape: &Shape) -> Result<(), pb::Refusal> {
        let (site, demand) = (&self.site, shape.demand());
        let Some(own) = self.reservations.confining(demand.reservation) else { return Ok(()) };
        let is_over =
            |(name, count): &(String, u64)| own.licenses.iter().any(|has| has.name == *name && has.count < *count);
        if demand.license_options().all(|option| option.iter().any(is_over)) {
            return Err(Cause::InvalidLicense
                .because(format!("reservation {} has fewer licenses than the job needs", own.name)));
        }
        if self.reservations.enclosure(own.id) == 0 {
            return Ok(());
        }
        let room = |node: &pb::NodeConfig| {
            let (_, cores) = self.reservations.on_node(&node.name).find(|(each, _)| each.id == own.id)?;
            Some(Room { cpus: cpus_of(node, cores), ..Room::whole(node) })
        };
        if shape.routes().iter().any(|route| route.obstacle.is_some() || shape.could_fit(site, &route.terms, room)) {
            return Ok(());
        }
        Err(Cause::NodeConfigUnavailable
            .because(format!("reservation {} has too little of what the job needs in its partition", own.name)))
    }

    /// What the partition's lists have against the job.
    pub(super) fn list_closure(&self, spec: &pb::JobSpec, partition: &pb::PartitionConfig) -> Option<(Cause, String)> {
        let request = spec.request.as_ref()?;
        let (reason, why) =
            self.shut_out(partition, spec.association, &request.account().to_lowercase(), request.qos())?;
        Some((if reason == Reason::QosNotAllowed { Cause::InvalidQos } else { Cause::InvalidAccount }, why))
    }

    /// The partitions' limits that the job's QOS lifts, and whether it has that QOS by an operator's leave.
    pub(super) fn waivers(&self, actor: &Actor, spec: &pb::JobSpec, prior: Option<&Job>) -> pb::Allowance {
        let qos = spec.request.as_ref().and_then(|request| self.directory.qos(request.qos()));
        let has = |flag| qos.is_some_and(|qos| qos.has(flag));
        let is_foreign =
            spec.association != 0 && qos.is_some_and(|qos| !self.directory.allows_qos(spec.association, &qos.name));
        let had_leave = prior.is_some_and(|job| job.spec().allowance.is_some_and(|old| old.waives_qos_list));
        pb::Allowance {
            waives_qos_list: is_foreign && (actor.is_operator() || had_leave),
            time_cap: None,
            waives_max_time: has(QosFlag::PartitionTimeLimit),
            waives_max_nodes: has(QosFlag::PartitionMaxNodes),
            waives_min_nodes: has(QosFlag::PartitionMinNodes),
        }
    }

    /// Whether its associations or any of its QOS set a limit.
    pub(super) fn has_limits(&self, spec: &pb::JobSpec, shape: &Shape) -> bool {
        let of_partitions = shape.routes().iter().map(|route| self.site.partition(route.terms.partition).qos.as_str());
        let mut qos = of_partitions.chain(spec.request.as_ref().map(pb::JobRequest::qos));
        qos.any(|name| self.directory.qos(name).is_some_and(|qos| !qos.limits.is_empty()))
            || self.directory.chain(spec.association).any(|each| !each.limits.is_empty())
    }

    /// The longest that its limits would let it run, in the most generous of its partitions.
    pub(super) fn time_cap(&self, job: &Job) -> Option<Seconds> {
        let shape = job.shape.as_ref()?;
        let caps = shape.routes().iter().map(|route| {
            let rules = Rules::new(self, job, self.site.partition(route.terms.partition))?;
            rules.longest_time(&Ask::least(&self.site, shape.demand(), route, 0))
        });
        caps.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// Refuses `jobs` more like this one if the queue may not have them, or if under `DenyOnLimit` they could never run.
    pub(super) fn check_limits(&self, job: &Job, jobs: u64, prior: Option<&Job>) -> Result<(), pb::Refusal> {
        let Some(shape) = &job.shape else { return Ok(()) };
        let counted = prior.and_then(|prior| self.counted_stake(prior));
        let mut denials = Vec::new();
        for route in shape.routes() {
            let Some(rules) = Rules::new(self, job, self.site.partition(route.terms.partition)) else { continue };
            if let Some(breach) = rules.queue_breach(jobs, counted.as_deref()) {
                return Err(policy_refusal(&breach));
            }
            let least = shape.demand().time_min.unwrap_or(Seconds::MAX).min(route.terms.time_limit);
            denials.extend(
                rules
                    .denies
                    .then(|| rules.breach_alone(&Ask::least(&self.site, shape.demand(), route, least)))
                    .flatten(),
            );
        }
        denials.first().filter(|_| denials.len() == shape.routes().len()).map_or(Ok(()), |b| Err(policy_refusal(b)))
    }
}
