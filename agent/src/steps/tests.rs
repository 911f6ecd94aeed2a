use muster_proto::pb::{Distribution, GresCount, GresList, GresShare, MemoryAmount, MemoryScope};

use super::*;

/// Nodes with so many CPUs, each with 400 MiB and two GPUs.
fn ledger(cpus: &[u32]) -> Ledger {
    let gpus = GresShare { name: "gpu".into(), model: "a100".into(), count: 2, devices: vec![1, 3] };
    let share = |(&cpus, number)| {
        let node = format!("n{number}");
        pb::Share { node, cpus, tasks: cpus, memory: 400, gres: vec![gpus.clone()], ..Default::default() }
    };
    let request = Some(pb::JobRequest { gres_per_node: Some("gpu:2".into()), ..Default::default() });
    Ledger::new(
        &pb::JobSpec { request, ..Default::default() },
        &cpus.iter().zip(1..).map(share).collect::<Vec<_>>(),
        &[],
        2,
        40,
    )
}

fn tasks(count: u32) -> StepRequest {
    StepRequest { tasks: Some(count), ..StepRequest::default() }
}

fn gpus(count: u64) -> Option<GresList> {
    Some(GresList { gres: vec![GresCount { name: "gpu".into(), model: String::new(), count }] })
}

fn exact(count: u32) -> StepRequest {
    StepRequest { exact: true, gres_per_node: Some(GresList::default()), ..tasks(count) }
}

fn names(text: &str) -> Vec<String> {
    text.split(' ').map(Into::into).collect()
}

/// Each rank's node, or the first line of the refusal.
fn layout(cpus: &[u32], request: StepRequest) -> String {
    match ledger(cpus).place(&request, 0) {
        Ok(plan) => {
            let nodes = plan.shares.iter().flat_map(|share| share.ranks.iter().map(|&rank| (rank, &*share.node)));
            let nodes: BTreeMap<u32, &str> = nodes.collect();
            assert!(nodes.keys().copied().eq(0..nodes.len() as u32));
            nodes.into_values().collect::<Vec<_>>().join(" ")
        }
        Err(Unplaced::Refused(cause)) => cause.lines().next().unwrap().into(),
        Err(Unplaced::Busy) => panic!("an empty allocation is busy"),
    }
}

#[test]
fn tasks_are_laid_out_as_slurm_lays_them_out() {
    let by = |kind: Distribution, request| StepRequest { distribution: Some(kind.into()), plane_size: 2, ..request };
    let on = |nodes, request| StepRequest { min_nodes: Some(nodes), ..request };
    let inherited = |request| StepRequest { nodes_are_inherited: true, ..on(3, request) };
    let memory = |mebibytes, per: MemoryScope| Some(MemoryAmount { mebibytes, per: per.into() });
    let any = StepRequest::default;
    let (too_many, no_node) =
        ("More processors requested than permitted", "Requested node configuration is not available");
    for (cpus, request, expected) in [
        (&[3, 1][..], tasks(4), "n1 n1 n1 n2"),
        (&[3, 1], by(Distribution::Cyclic, tasks(4)), "n1 n2 n1 n1"),
        (&[4, 4, 4], any(), "n1 n2 n3"),
        (&[4, 4, 4], tasks(5), "n1 n1 n2 n2 n3"),
        (&[4, 4, 4], on(2, tasks(5)), "n1 n1 n1 n2 n2"),
        (&[1, 4, 4], on(2, tasks(8)), "n2 n2 n2 n2 n3 n3 n3 n3"),
        (&[4, 4, 4], inherited(tasks(2)), "n1 n2"),
        (&[4, 4, 4], by(Distribution::Plane, tasks(7)), "n1 n1 n2 n2 n3 n3 n1"),
        (&[4, 4], StepRequest { tasks_per_node: Some(2), ..any() }, "n1 n1 n2 n2"),
        (&[4, 4, 4], inherited(StepRequest { required_nodes: names("n3 n2"), ..tasks(2) }), "n2 n3"),
        (&[4, 4, 4], inherited(StepRequest { excluded_nodes: names("n1"), ..any() }), "n2 n3"),
        (&[4, 4, 4], on(1, StepRequest { relative: Some(1), ..any() }), "n2"),
        (&[4, 4], by(Distribution::Arbitrary, StepRequest { required_nodes: names("n2 n1 n2"), ..any() }), "n2 n1 n2"),
        (&[1, 1], StepRequest { overcommit: true, ..tasks(5) }, "n1 n1 n1 n2 n2"),
        (&[4, 4], StepRequest { gres_per_task: gpus(2), ..tasks(2) }, "n1 n2"),
        (&[2], tasks(3), too_many),
        (&[2], StepRequest { overcommit: true, ..tasks(u32::MAX) }, too_many),
        (&[4, 4], StepRequest { cpus_per_task: Some(2), ..tasks(8) }, too_many),
        (&[4], StepRequest { threads_per_core: Some(1), ..tasks(3) }, too_many),
        (&[4], StepRequest { required_nodes: names("n3"), ..any() }, no_node),
        (&[4], on(2, any()), no_node),
        (
            &[4],
            StepRequest { memory: memory(401, MemoryScope::Node), ..any() },
            "Memory required by task is not available",
        ),
        (&[4], StepRequest { gres_per_step: gpus(3), ..any() }, "Invalid generic resource (gres) specification"),
    ] {
        assert_eq!(layout(cpus, request.clone()), expected, "{request:?}");
    }
}

#[test]
fn a_step_waits_for_its_share_unless_it_overlaps() {
    let mut ledger = ledger(&[4]);
    let first = ledger.place(&exact(3), 0).unwrap();
    assert_eq!(ledger.place(&exact(2), 0), Err(Unplaced::Busy));
    assert_eq!(ledger.place(&tasks(1), 0), Err(Unplaced::Busy));
    let overlapping = ledger.place(&StepRequest { overlap: true, ..tasks(4) }, 0).unwrap();
    assert_eq!(ledger.place(&exact(1), 0).unwrap().shares[0].cpus, [3]);
    ledger.release(overlapping.id);
    assert_eq!(ledger.place(&exact(1), 0), Err(Unplaced::Busy));
    ledger.release(first.id);
    let last = ledger.place(&exact(2), 0).unwrap();
    assert_eq!((last.id, &last.shares[0].cpus[..]), (3, &[0, 1][..]));
}

#[test]
fn no_two_steps_have_one_gpu_or_more_memory_than_the_job() {
    let mut ledger = ledger(&[8]);
    let mut place = |request: &StepRequest| ledger.place(request, 0).map(|plan| plan.shares[0].gres.clone());
    let one_gpu = StepRequest { gres_per_node: gpus(1), gres_per_task: gpus(1), ..exact(1) };
    assert_eq!(place(&one_gpu).unwrap()[0].devices, [1]);
    assert_eq!(place(&StepRequest { gres_per_node: None, ..exact(1) }), Err(Unplaced::Busy));
    assert_eq!(place(&one_gpu).unwrap()[0].devices, [3]);
    assert_eq!(place(&one_gpu), Err(Unplaced::Busy));
    let memory = |mebibytes| StepRequest { memory: Some(MemoryAmount { mebibytes, ..Default::default() }), ..exact(1) };
    assert_eq!(place(&memory(300)), Ok(Vec::new()));
    assert_eq!(place(&memory(200)), Err(Unplaced::Busy));
    assert_eq!(place(&memory(400)), Ok(Vec::new()));
}

#[test]
fn gpus_that_only_came_with_the_node_keep_no_steps_apart() {
    let mut ledger = Ledger { job: pb::JobRequest::default(), ..ledger(&[2]) };
    let small = StepRequest { exact: true, ..tasks(1) };
    (0..2).for_each(|_| assert_eq!(ledger.place(&small, 0).unwrap().shares[0].gres, []));
    assert_eq!(ledger.place(&StepRequest { overlap: true, ..tasks(1) }, 0).unwrap().shares[0].gres[0].count, 2);
}

#[test]
fn a_lost_node_gets_no_step_and_steps_are_counted() {
    let mut ledger = ledger(&[1, 1]);
    assert!(ledger.lose(&names("n2")) && !ledger.lose(&names("n2")));
    let overlapping = StepRequest { overlap: true, ..StepRequest::default() };
    (0..40).for_each(|_| assert_eq!(ledger.place(&overlapping, 0).unwrap().shares.len(), 1));
    assert_eq!(ledger.place(&overlapping, 0), Err(Unplaced::Refused(Unplaced::STEP_LIMIT.into())));
}
