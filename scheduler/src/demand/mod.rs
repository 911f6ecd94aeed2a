//! A job's resource request, checked against the site and reduced to what decides its placement.
//!
//! Jobs with equal demands are planned together, so nothing else about a job belongs here.

mod constraint;
mod counts;
mod gres;
mod layout;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use muster_proto::pb::{self, Cause};
use muster_proto::{Seconds, Timestamp, UNLIMITED};

pub use constraint::Alternative;
pub use counts::Counts;
pub use gres::{GPU, GresNeed};
pub use layout::Layout;

use crate::site::{NodeIndex, PartitionIndex, Site};

/// How many totals a job may ask of its nodes together: its tasks, each GRES that it counts per job,
/// and each feature that it counts.
pub const MAX_TOTALS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Demand {
    pub time_limit: Option<Seconds>,
    pub time_min: Option<Seconds>,
    pub deadline: Option<Timestamp>,
    pub memory: Option<Memory>,
    pub counts: Counts,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub min_cpus_per_node: u32,
    pub threads_per_core: Option<u32>,
    pub layout: Layout,
    pub overcommit: bool,
    /// Its nodes get equal numbers of tasks, as far as they have room.
    pub even: bool,
    pub contiguous: bool,
    pub tmp_disk: u64,
    pub sharing: pb::Sharing,
    /// The most leaf switches that it wants, and how long it will wait for that.
    pub switches: Option<(u32, Seconds)>,
    /// These three ascend, whatever order the user wrote them in.
    pub partitions: Vec<PartitionIndex>,
    pub required: Vec<NodeIndex>,
    pub excluded: Vec<NodeIndex>,
    /// The ways to meet its preference, and then its constraint; at least one.
    pub alternatives: Vec<Alternative>,
    pub gres: Vec<GresNeed>,
    /// No count is 0.
    pub licenses: Vec<(String, u64)>,
    /// One of `licenses` is enough.
    pub any_license: bool,
    /// 0 for none.
    pub reservation: u64,
    pub allowance: pb::Allowance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Memory {
    /// 0 is all of each node's.
    pub mebibytes: u64,
    pub per: pb::MemoryScope,
}

impl From<pb::MemoryAmount> for Memory {
    fn from(amount: pb::MemoryAmount) -> Self {
        Self { mebibytes: amount.mebibytes, per: amount.per() }
    }
}

impl From<Memory> for pb::MemoryAmount {
    fn from(memory: Memory) -> Self {
        Self { mebibytes: memory.mebibytes, per: memory.per.into() }
    }
}

impl Demand {
    pub fn new(spec: &pb::JobSpec, site: &Site) -> Result<Self, pb::Refusal> {
        let (no_request, nothing_parsed) = Default::default();
        let request = spec.request.as_ref().unwrap_or(&no_request);
        let parsed = spec.parsed.as_ref().unwrap_or(&nothing_parsed);

        let partitions = indexes(&parsed.partitions, |name| site.partition_index(name))
            .map_err(|name| Cause::InvalidPartition.because(format!("invalid partition specified: {name}")))?;
        if partitions.is_empty() {
            return Err(Cause::NoDefaultPartition.into());
        }
        let nodes = |list| {
            indexes(list, |name| site.node_index(name))
                .map_err(|name| Cause::InvalidNodeName.because(format!("there is no node named {name}")))
        };
        let (required, excluded) = (nodes(&parsed.required_nodes)?, nodes(&parsed.excluded_nodes)?);
        if let Some(&node) = required.iter().find(|node| excluded.binary_search(node).is_ok()) {
            let name = &site.node(node).name;
            return Err(Cause::InvalidNodeName.because(format!("node {name} is both required and excluded")));
        }

        let mut alternatives = constraint::alternatives(parsed.constraint.as_ref(), site)?;
        if let Some(preferred) = parsed.preferred.as_ref().filter(|_| !request.preferred().trim().is_empty()) {
            let preferred = constraint::alternatives(Some(preferred), site)?.into_iter();
            alternatives.splice(0..0, preferred.map(|each| Alternative { is_preferred: true, ..each }));
        }
        let layout = Layout::new(request);
        let mut gres = gres::needs(parsed, site)?;
        for need in gres.iter_mut().filter(|_| layout.sockets > 0) {
            let on_its_sockets = std::mem::take(&mut need.per_socket).saturating_mul(layout.sockets.into());
            need.per_node = need.per_node.max(on_its_sockets);
        }
        let counts = Counts::new(request, required.len(), &mut gres, site)?;
        let counted = alternatives.iter().map(|alternative| alternative.counted.len()).max().unwrap_or(0);
        if 1 + counted + gres.iter().filter(|need| need.per_job > 0).count() > MAX_TOTALS {
            let limit = MAX_TOTALS - 1;
            return Err(Cause::InvalidRequest
                .because(format!("a job may count at most {limit} features and per-job GRES together")));
        }
        let (licenses, any_license) = licenses(parsed.licenses.as_ref(), site)?;

        let time_limit = request.time_limit.map(|limit| if limit == 0 { UNLIMITED } else { limit });
        let time_min = positive(request.time_min).filter(|&least| least != UNLIMITED);
        if time_min.zip(time_limit).is_some_and(|(least, limit)| least > limit) {
            return Err(Cause::InvalidTimeLimit.because("the minimum time is longer than the time limit"));
        }
        let longest_wait = site.planner.max_switch_wait;
        let demand = Self {
            time_limit,
            time_min,
            deadline: request.deadline.filter(|&deadline| deadline != 0),
            memory: request.memory.map(Memory::from),
            counts,
            cpus_per_task: positive(request.cpus_per_task),
            cpus_per_gpu: positive(request.cpus_per_gpu),
            min_cpus_per_node: request.min_cpus_per_node(),
            threads_per_core: positive(request.threads_per_core),
            layout,
            overcommit: request.overcommit(),
            // Overcommitted tasks cost no CPUs, so without this the first node would get them all.
            even: request.overcommit() || request.spread(),
            contiguous: request.contiguous(),
            tmp_disk: request.tmp_disk(),
            sharing: request.sharing(),
            switches: positive(request.switches)
                .map(|most| (most, request.switches_wait.map_or(longest_wait, |wait| wait.min(longest_wait)))),
            partitions,
            required,
            excluded,
            alternatives,
            gres,
            licenses,
            any_license,
            reservation: spec.reservation,
            allowance: spec.allowance.unwrap_or_default(),
        };
        if !demand.wants_gpus() && demand.memory.is_some_and(|memory| memory.per == pb::MemoryScope::Gpu) {
            return Err(Cause::InvalidGres.because("memory per GPU needs a request for GPUs"));
        }
        Ok(demand)
    }

    /// Tells most demands apart sooner than comparing them does. It may differ between builds, so no outcome may depend
    /// on its order.
    pub fn fingerprint(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self)
    }

    pub fn wants_gpus(&self) -> bool {
        self.gres.iter().any(|need| need.name == GPU)
    }

    /// The sets of licenses that would each do, in order of preference; at least one.
    pub fn license_options(&self) -> impl Iterator<Item = &[(String, u64)]> {
        let size = if self.any_license { 1 } else { usize::MAX };
        self.licenses.chunks(size).chain(self.licenses.is_empty().then_some(&[][..]))
    }
}

fn positive(count: Option<u32>) -> Option<u32> {
    count.filter(|&count| count > 0)
}

/// Sorted and without repeats, or the first name that is unknown.
fn indexes<I: Ord>(list: &Option<pb::NameList>, find: impl Fn(&str) -> Option<I>) -> Result<Vec<I>, &String> {
    let names = list.iter().flat_map(|list| &list.names);
    let mut found = names.map(|name| find(name).ok_or(name)).collect::<Result<Vec<_>, _>>()?;
    found.sort_unstable();
    found.dedup();
    Ok(found)
}

fn licenses(request: Option<&pb::LicenseRequest>, site: &Site) -> Result<(Vec<(String, u64)>, bool), pb::Refusal> {
    let Some(request) = request else { return Ok((Vec::new(), false)) };
    let mut sums = BTreeMap::<&str, u64>::new();
    for license in &request.licenses {
        if site.configured_license(&license.name).is_none() {
            return Err(Cause::InvalidLicense.because(format!("there is no license named {}", license.name)));
        }
        let sum = sums.entry(&license.name).or_default();
        *sum = sum.saturating_add(license.count);
    }
    if !request.any {
        return Ok((sums.into_iter().filter(|sum| sum.1 > 0).map(|(name, n)| (name.into(), n)).collect(), false));
    }
    if request.licenses.iter().any(|license| license.count == 0) {
        return Ok((Vec::new(), false));
    }
    Ok((request.licenses.iter().map(|license| (license.name.clone(), license.count)).collect(), true))
}
