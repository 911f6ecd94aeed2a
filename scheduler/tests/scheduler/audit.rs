//! What must hold after every step, worked out from the records alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb::{self, decision};
use muster_scheduler::{Event, Job, State};

use crate::trespass;
use crate::world::World;

pub fn check(world: &World) {
    assert!(world.restored().state().agrees_with(world.state()), "a restart would change the state");
    no_node_is_overbooked(world.state());
    licenses_in_use_are_those_held(world.state());
    runs_agree_with_their_shares(world.state());
    components_keep_together(world.state());
    nodes_agree_with_their_runs(world.state());
    trespass::by_no_run(world.state(), world.now);
}

fn runs_agree_with_their_shares(state: &State) {
    for job in state.jobs() {
        let (Some(run), id) = (job.run(), job.id()) else {
            let has_ended_once = job.state().is_finished() || job.record.previous_ending.is_none();
            let kind = state.leader(job).spec().request.unwrap().kind();
            assert!(has_ended_once || kind == pb::JobKind::Batch, "{job:?} was requeued");
            continue;
        };
        let left = || job.shares().iter().filter(|share| !share.done);
        assert_eq!(run.nodes_in_prolog as usize, job.shares().iter().filter(|share| share.in_prolog).count());
        let is_busy = |each: &Arc<Job>| each.is_owed_epilog() || each.shares().iter().any(|share| !share.done);
        assert!(state.components(job).any(is_busy), "job {id} waits for nothing");
        assert!(left().count() == 0 || !run.in_controller_epilog, "the epilog of job {id} is early");
        assert!(job.is_ending() || job.shares().iter().all(|share| share.lost || !share.done), "job {id} lacks a node");
        assert!(!job.shares()[0].lost, "job {id} goes on without its first node");
        if let Some(suspension) = run.suspension.filter(|_| left().count() > 0) {
            assert_eq!(suspension.confirmed, left().all(|share| share.suspended == suspension.sequence), "job {id}");
        }
    }
}

fn components_keep_together(state: &State) {
    for job in state.jobs().filter(|job| job.is_component()) {
        let (leader, id) = (state.leader(job), job.id());
        assert_eq!(state.components(job).count(), job.record.component_ids().count(), "job {id} lacks a component");
        let stage = |job: &Job| {
            let is_waiting = job.record.run.as_ref().map(|run| run.is_waiting());
            (job.state() == pb::JobState::Pending, job.record.runs, job.record.restarts, is_waiting)
        };
        assert_eq!(stage(job), stage(leader), "job {id} is apart from its leader");
        assert!(leader.record.ending.is_none() || job.record.ending.is_some(), "job {id} goes on without its leader");
        assert!(!leader.state().is_finished() || job.state().is_finished(), "job {id} outlasts its leader");
        let mut nodes = state.components(job).flat_map(|each| each.shares()).map(|share| &share.node);
        assert!(nodes.all_unique(), "job {id} shares a node with another component");
    }
}

fn nodes_agree_with_their_runs(state: &State) {
    for node in state.nodes() {
        let runs: Vec<_> = state.runs_on(&node.name).map(|(job, _)| job.run_id().unwrap()).collect();
        assert!(
            node.written_off.iter().chain(&node.unleased).all(|run| runs.contains(run)),
            "{node:?} has a stale run"
        );
        assert!(node.drain || !(node.short_of_config || node.reboot.is_some_and(|reboot| reboot.drained)), "{node:?}");
        for (job, share) in state.runs_on(&node.name) {
            assert_eq!(job.shares()[share].booting, !node.is_on(), "job {} on {node:?}", job.id());
            assert!(node.is_on() || !job.is_ending(), "job {} waits for {} only to end", job.id(), node.name);
        }
        assert!(node.power_state() != pb::PowerState::PoweringDown || runs.is_empty(), "{node:?} has a run");
        if !node.is_on() {
            assert!(state.assignment(&node.name).unwrap().runs.is_empty(), "{} is off, and has orders", node.name);
            assert!(state.site().config().power.is_some(), "nothing would power {} up", node.name);
            assert!(!node.silent && node.reboot.is_none(), "{node:?}");
        }
        if let Some(reboot) = node.reboot {
            assert!(reboot.issued == 0 || runs.is_empty(), "{} reboots under a job", node.name);
            assert!(reboot.issued != 0 || !runs.is_empty() || node.silent, "{} is idle and not rebooted", node.name);
        }
    }
}

fn no_node_is_overbooked(state: &State) {
    let mut cpus = BTreeMap::<&str, f64>::new();
    let mut memory = BTreeMap::<&str, u64>::new();
    let mut gres = BTreeMap::<(&str, &str, &str), u64>::new();
    let mut devices = BTreeSet::new();
    for job in state.jobs() {
        let Some(placement) = job.placement() else { continue };
        for share in placement.shares.iter().filter(|share| !share.done) {
            if job.suspension().is_none() {
                *cpus.entry(&share.node).or_default() += f64::from(share.cpus) / f64::from(placement.cpu_ways.max(1));
            }
            *memory.entry(&share.node).or_default() += share.memory;
            for held in &share.gres {
                *gres.entry((&share.node, &held.name, &held.model)).or_default() += held.count;
                let fresh = held.devices.iter().all(|device| devices.insert((&share.node, &held.name, device)));
                assert!(fresh, "a device of {} is given out twice", share.node);
            }
        }
    }
    let node = |name| state.site().node_named(name).unwrap();
    for (name, cpus) in cpus {
        assert!(cpus <= f64::from(node(name).cpus) + 1e-9, "{name} has {cpus} CPUs booked");
    }
    for (name, memory) in memory {
        assert!(memory <= node(name).memory - node(name).reserved_memory, "{name} has {memory} MiB booked");
    }
    for ((name, kind, model), count) in gres {
        let has = node(name).gres.iter().find(|gres| gres.name == kind && gres.model == model).unwrap();
        assert!(count <= has.count, "{name} has {count} {kind}:{model} booked");
    }
}

fn licenses_in_use_are_those_held(state: &State) {
    for license in state.license_views() {
        let held = state.jobs().flat_map(|job| job.held_licenses()).filter(|held| held.name == license.name);
        assert_eq!(held.map(|held| held.count).sum::<u64>(), license.used);
        assert!(license.used <= license.total.max(license.configured), "{license:?} is overbooked");
    }
}

/// An agent hears of a run only if an event names its node.
pub fn new_orders_wake_their_nodes(before: &State, after: &State, events: &[Event]) {
    for node in after.nodes().map(|node| node.name.as_str()) {
        let runs = |state: &State| state.assignment(node).into_iter().flat_map(|it| it.runs).map(|order| order.id);
        let is_woken = events.contains(&Event::Site) || events.contains(&Event::Node(node.into()));
        assert!(is_woken || runs(after).all(|run| runs(before).contains(&run)), "{node} is not told of a run");
    }
}

/// The planner and `apply` must agree on what is possible, or the leader would plan in circles.
pub fn all_were_taken(decisions: &pb::Decisions, before: &State, after: &State) {
    let asked = |wanted: fn(&decision::Kind) -> bool| {
        decisions.decisions.iter().flat_map(|d| &d.kind).filter(|k| wanted(k)).count()
    };
    let started =
        after.jobs().filter(|job| job.run().is_some()).filter(|job| before.job_of_run(job.run_id().unwrap()).is_none());
    assert_eq!(
        started.count(),
        asked(|kind| matches!(kind, decision::Kind::Start(_))),
        "apply refused a start: {decisions:#?}"
    );
    for decision in &decisions.decisions {
        match decision.kind.as_ref().unwrap() {
            decision::Kind::Preempt(preemption) => {
                let evicted = |victim: &pb::Victim| {
                    let run = victim.run.unwrap();
                    // One that has only nodes which are powering up is gone at once.
                    let was_booting =
                        || before.job_of_run(run).unwrap().shares().iter().all(|it| it.booting || it.done);
                    after.job_of_run(run).map_or_else(was_booting, |job| job.is_ending() || job.suspension().is_some())
                };
                assert!(preemption.victims.iter().all(evicted), "apply refused {decision:#?}");
            }
            decision::Kind::Resume(_) => {
                let job = after.job(muster_proto::JobId(decision.job)).unwrap();
                assert_eq!(job.state(), pb::JobState::Running, "apply refused {decision:#?}");
            }
            decision::Kind::Start(_) | decision::Kind::DropClaim(_) => {}
        }
    }
    trespass::by_no_newcomer(before, after);
    for license in after.license_views() {
        let rose = license.used > before.licenses_used(&license.name);
        assert!(!rose || license.used <= license.total, "{license:?} is overbooked");
    }
}
