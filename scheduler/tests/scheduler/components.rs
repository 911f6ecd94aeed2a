//! What `apply` promises of a heterogeneous job, whatever the planner decides.

use muster_proto::JobId;
use muster_proto::pb::{self, command, decision};

use crate::world::{World, submission};

const CONF: &str = "Licenses=sim:2\nNodeName=n[1-3] CPUs=2 RealMemory=1000\nPartitionName=p Nodes=ALL Default=YES\n";

fn placement(node: &str, cpus: u32, count: u64) -> pb::Placement {
    pb::Placement {
        partition: "p".into(),
        shares: vec![pb::Share { node: node.into(), tasks: 1, cpus, ..Default::default() }],
        licenses: vec![pb::LicenseCount { name: "sim".into(), count }],
        ..Default::default()
    }
}

fn start(job: u64, node: &str, cpus: u32, licenses: u64) -> pb::Decision {
    pb::Decision { job, assumed_revision: 0, kind: Some(decision::Kind::Start(placement(node, cpus, licenses))) }
}

/// How many of the two components run, or have a claim, after these.
fn started(decisions: &[pb::Decision]) -> usize {
    let mut world = World::new(&[("slurm.conf", CONF)]);
    assert_eq!(world.ask("alice", submission("-n1 : -n1")).job_id, 1);
    let store = world.store.clone();
    world.apply(command::Kind::Decisions(pb::Decisions { assumed_site_revision: 1, decisions: decisions.into() }));
    let jobs = [1, 2].map(|id| world.state().job(JobId(id)).unwrap());
    let count = jobs.iter().filter(|job| job.run().is_some() || job.claimed().is_some()).count();
    assert!(count > 0 || world.store == store, "a start that was refused has left a trace");
    count
}

#[test]
fn components_start_together_or_not_at_all() {
    let (first, second) = (start(1, "n1", 1, 1), start(2, "n2", 1, 1));
    assert_eq!(started(&[first.clone(), second.clone()]), 2);
    assert_eq!((started(std::slice::from_ref(&first)), started(std::slice::from_ref(&second))), (0, 0));
    let preemption = pb::Preemption { placement: Some(placement("n2", 1, 1)), victims: Vec::new() };
    for (bad, why) in [
        (start(2, "n2", 3, 1), "too many CPUs"),
        (start(2, "n2", 1, 2), "too many licenses for both"),
        (start(2, "n1", 1, 1), "the same node"),
        (start(1, "n2", 1, 1), "the same component"),
        (pb::Decision { assumed_revision: 1, ..second.clone() }, "another revision"),
        (pb::Decision { kind: Some(decision::Kind::Preempt(preemption)), ..second }, "a claim"),
    ] {
        assert_eq!(started(&[first.clone(), bad]), 0, "{why}");
    }
}

#[test]
fn a_refused_component_leaves_nothing_of_the_others() {
    let mut world = World::new(&[("slurm.conf", CONF)]);
    assert_eq!(world.ask("alice", submission("-n1 : -p none")).refusal.unwrap().cause(), pb::Cause::InvalidPartition);
    assert_eq!((world.state().jobs().count(), world.state().next_job_id(), world.events.len()), (0, 1, 0));
}
