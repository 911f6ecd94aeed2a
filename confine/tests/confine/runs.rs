//! Choosing, binding and moving, none of which needs root.

use muster_confine::{Confiner, CpuSet, Surveyor, Topology};
use muster_proto::pb::{ConfinementConfig, Share};

use crate::node::*;

fn binding_node() -> Node {
    Node::new(ConfinementConfig { bind_tasks: true, ..Default::default() }).unwrap()
}

#[test]
fn a_run_gets_the_core_beside_its_gpu() {
    if has_two_cpus("core affinity") {
        let first = binding_node().admit(1, cpus(1)).cpus();
        assert_eq!(binding_node().admit(1, Share { gres: gpus(&[0]), ..cpus(1) }).cpus(), first);
        assert_ne!(binding_node().admit(1, Share { gres: gpus(&[2]), ..cpus(1) }).cpus(), first);
    }
}

#[test]
fn a_restarted_agent_knows_what_its_runs_hold() {
    if has_two_cpus("restoring") {
        let mut node = binding_node();
        let first = node.admit(1, cpus(1));
        node.confiner = Confiner::new(Topology::of_host().unwrap(), &node.spool);
        node.confiner.restore(run(1), &first);
        assert!(node.confiner.configure(&node.settings, &[]).is_empty());
        assert_ne!(node.admit(2, cpus(1)).cpus(), first.cpus());
    }
}

#[test]
fn runs_that_share_are_moved_to_make_room() {
    if has_two_cpus("making room") {
        let (mut node, survey) = (binding_node(), Default::default());
        let sharers = [1, 2].map(|job| node.confiner.admit(run(job), &cpus(1), 2, 1, &survey).confinement.cpus());
        let third = node.confiner.admit(run(3), &cpus(1), 1, 1, &survey);
        assert_eq!(third.confinement.cpus(), sharers[0]);
        let moved = Vec::from_iter(third.moved.iter().map(|moved| (moved.run, moved.confinement.cpus())));
        assert_eq!(moved, [(run(1), sharers[1].clone())]);
    }
}

#[test]
fn a_resumed_runs_processes_follow_it_to_other_cpus() {
    if !has_two_cpus("moving") {
        return;
    }
    let mut node = binding_node();
    let mut first = node.start(1, cpus(1));
    let mut script = spawn(&first.bind_whole(), None, "read line");
    let before = CpuSet::affinity_of(pid(&script)).unwrap();
    assert_eq!(before, first.cpus());

    node.confiner.suspend(run(1));
    let [second, third] = [2, 3].map(|job| node.admit(job, cpus(1)).cpus());
    assert_eq!(third, before);
    node.confiner.release(run(2));
    first.move_to(node.confiner.resume(run(1)).remove(0).confinement, &[pid(&script)]).unwrap();
    assert_eq!((CpuSet::affinity_of(pid(&script)).unwrap(), first.cpus()), (second.clone(), second));
    assert!(node.confiner.resume(run(1)).is_empty());
    script.wait().unwrap();
}

#[test]
fn a_survey_explains_a_gpu_that_it_does_not_find() {
    let mut node = binding_node().settings.node.clone().unwrap();
    node.gres[0].device_files[1] = "/dev/no-such-gpu".into();
    node.gres.push(muster_proto::pb::GresConfig {
        name: "gpu".into(),
        model: "no_such_model".into(),
        count: 1,
        detected: true,
        ..Default::default()
    });
    let surveyor = Surveyor::default();
    wait_until(|| !surveyor.survey(&node).pending);
    let survey = surveyor.survey(&node);
    assert_eq!((&survey.missing_files[..], survey.detected[0].count), (&["/dev/no-such-gpu".to_owned()][..], 0));
    assert!(survey.problems.last().unwrap().starts_with("found 0 of the 1 configured for gpu:no_such_model"));
}

#[test]
fn probing_names_each_key_that_it_cannot_enforce() {
    let config =
        ConfinementConfig { cores: true, swap: true, cgroup_mount: "/no/such/mount".into(), ..Default::default() };
    let said = Node::new(config).err().unwrap().join("\n");
    assert!(said.contains("ConstrainCores") && said.contains("ConstrainSwapSpace"), "{said}");
    assert!(said.contains("mounted under /no/such/mount") || said.contains("does not run as root"), "{said}");
}
