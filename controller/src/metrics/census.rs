//! The metrics that take a walk over the queue or the nodes.

use std::collections::BTreeMap;

use itertools::Itertools;
use muster_proto::Timestamp;
use muster_proto::pb::{self, JobState};
use muster_scheduler::State;
use muster_slurm::output::job::state_names;
use muster_slurm::output::node::{CONDITIONS, Node};

use super::page::Page;

const LIVE: [JobState; 4] = [JobState::Pending, JobState::Running, JobState::Suspended, JobState::Completing];
const MIB: f64 = (1 << 20) as f64;

pub(super) fn take(state: &State, now: Timestamp) -> Page {
    let mut page = Page::new();
    queue(&mut page, state, now);
    nodes(&mut page, state);
    let licenses = state.license_views();
    let mut each = |name, help, count: fn(&pb::LicenseView) -> u64| {
        page.gauges(name, help, ["license"], licenses.iter().map(|it| ([it.name.clone()], count(it) as f64)));
    };
    each("licenses_configured", "Licenses that there are", |license| license.total);
    each("licenses_allocated", "Licenses that jobs hold", |license| license.used);
    each("licenses_reserved", "Licenses that reservations set aside now", |license| license.reserved);
    page
}

fn zeros<'a>(names: impl Iterator<Item = &'a String>) -> BTreeMap<&'a str, f64> {
    names.map(|name| (name.as_str(), 0.0)).collect()
}

fn named(values: BTreeMap<&str, f64>) -> impl Iterator<Item = ([String; 1], f64)> {
    values.into_iter().map(|(name, value)| ([name.into()], value))
}

fn queue(page: &mut Page, state: &State, now: Timestamp) {
    let (site, config) = (state.site(), state.site().config());
    let mut waits = zeros(config.partitions.iter().map(|partition| &partition.name));
    let mut jobs: BTreeMap<_, u64> = waits.keys().copied().cartesian_product(LIVE).map(|key| (key, 0)).collect();
    let (mut for_licenses, mut for_gres) =
        (zeros(config.licenses.iter().map(|it| &it.name)), zeros(config.gres_types.iter()));
    for job in state.jobs().filter(|job| !job.state().is_finished()) {
        let likely = || Some(site.partition(job.shape.as_ref()?.likely_route()?.terms.partition).name.as_str());
        let partition =
            job.placement().map(|placement| placement.partition.as_str()).or_else(likely).unwrap_or_default();
        *jobs.entry((partition, job.state())).or_default() += job.task_count();
        let is_eligible = job.state() == JobState::Pending && job.record.eligible != 0;
        let Some(demand) = job.shape.as_ref().filter(|_| is_eligible).map(|shape| shape.demand()) else { continue };
        waits.entry(partition).and_modify(|longest| *longest = longest.max((now - job.record.eligible) as f64));
        let tasks = job.task_count() as f64;
        demand.licenses.iter().for_each(|(name, _)| *for_licenses.entry(name).or_default() += tasks);
        demand.gres.iter().map(|need| &need.name).dedup().for_each(|name| *for_gres.entry(name).or_default() += tasks);
    }
    let jobs = jobs.into_iter().map(|((partition, state), count)| {
        ([partition.into(), state_names(state).0.to_ascii_lowercase()], count as f64)
    });
    page.gauges("jobs", "Jobs and array tasks that have not finished", ["partition", "state"], jobs);
    page.gauges(
        "queue_longest_wait_seconds",
        "How long the oldest eligible job has waited",
        ["partition"],
        named(waits),
    );
    page.gauges("license_waiting_jobs", "Eligible jobs that ask for the license", ["license"], named(for_licenses));
    page.gauges("gres_waiting_jobs", "Eligible jobs that ask for the GRES", ["gres"], named(for_gres));
}

fn nodes(page: &mut Page, state: &State) {
    let views: Vec<_> = state.nodes().filter_map(|node| state.node_view(&node.name)).collect();
    let conditions = CONDITIONS
        .map(|condition| (condition, 0.0))
        .into_iter()
        .chain(views.iter().map(|view| (Node::new(view).condition(), 1.0)));
    page.gauges("nodes", "Nodes", ["state"], conditions.map(|(condition, count)| ([condition.into()], count)));

    let nodes = || views.iter().map(Node::new).filter(|node| node.condition() != "future");
    let shares = |amounts: &dyn Fn(Node) -> (f64, f64)| {
        let mut sums = BTreeMap::from([("allocated", 0.0), ("idle", 0.0), ("unavailable", 0.0)]);
        for node in nodes() {
            let (all, allocated) = amounts(node);
            *sums.entry("allocated").or_default() += allocated;
            let rest = if state.is_available(&node.config.name) { "idle" } else { "unavailable" };
            *sums.entry(rest).or_default() += (all - allocated).max(0.0);
        }
        named(sums)
    };
    page.gauges("cpus", "CPUs", ["state"], shares(&|node| (node.config.cpus.into(), node.view.allocated_cpus.into())));
    let memory = shares(&|node| (node.config.memory as f64 * MIB, node.view.allocated_memory as f64 * MIB));
    page.gauges("memory_bytes", "The nodes' memory", ["state"], memory);

    let labelled = |name: &String, model: &String, count: u64| ([name.clone(), model.clone()], count as f64);
    let all = || nodes().flat_map(|node| &node.config.gres).map(|gres| labelled(&gres.name, &gres.model, gres.count));
    page.gauges("gres_configured", "GRES that the nodes have", ["gres", "type"], all());
    let held =
        nodes().flat_map(|node| &node.view.allocated_gres).map(|gres| labelled(&gres.name, &gres.model, gres.count));
    page.gauges(
        "gres_allocated",
        "GRES that jobs hold",
        ["gres", "type"],
        all().map(|(labels, _)| (labels, 0.0)).chain(held),
    );
}
