//! Fences among several exchanges, with the test as their relay.

use super::*;

fn exchanges(rank_nodes: &[u32]) -> Vec<Exchange> {
    let count = Layout::example(rank_nodes, 0).nodes.len() as u32;
    (0..count).map(|node| Exchange::new(Arc::new(Layout::example(rank_nodes, node)))).collect()
}

/// Carries bodies until none is left, and counts them.
fn relay(nodes: &mut [Exchange]) -> usize {
    let mut sends = 0;
    while let Some(from) = nodes.iter().position(|node| !node.events.is_empty()) {
        for event in nodes[from].take_events() {
            let Event::Send { to, body } = event else { panic!("unexpected {event:?}") };
            assert!(body.len() <= 8 << 20 && !to.contains(&(from as u32)));
            to.iter().for_each(|&node| nodes[node as usize].deliver(from as u32, &body));
            sends += 1;
        }
    }
    sends
}

fn fence(ranks: &[u32], data: &[u8]) -> Fence {
    Fence { ranks: ranks.to_vec(), data: data.to_vec(), failure: None }
}

fn released(node: &mut Exchange) -> Vec<Fence> {
    let fences = std::iter::from_fn(|| node.next_arrival()).map(|(_, message)| match message {
        Message::Released(fence) => fence,
        other => panic!("unexpected {other:?}"),
    });
    fences.collect()
}

#[test]
fn a_fence_costs_one_send_for_each_node() {
    let mut nodes = exchanges(&(0..50).collect::<Vec<_>>());
    for (index, node) in nodes.iter_mut().enumerate() {
        node.enter(fence(&[], &[index as u8]));
    }
    assert_eq!(relay(&mut nodes), 50);
    let whole = fence(&[], &(0..50).collect::<Vec<u8>>());
    assert!(nodes.iter_mut().all(|node| released(node) == [whole.clone()]));
}

#[test]
fn fences_of_different_members_overlap_and_a_node_may_run_ahead() {
    let mut nodes = exchanges(&[0, 1, 2]);
    nodes[2].enter(fence(&[], b"z"));
    nodes[2].enter(fence(&[1, 2], b"B"));
    nodes[2].enter(fence(&[1, 2], b"D"));
    relay(&mut nodes);
    assert_eq!(released(&mut nodes[2]), []);

    nodes[1].enter(fence(&[1, 2], b"A"));
    nodes[1].enter(fence(&[1, 2], b"C"));
    relay(&mut nodes);
    assert_eq!(released(&mut nodes[2]), [fence(&[1, 2], b"AB"), fence(&[1, 2], b"CD")]);
    assert_eq!(released(&mut nodes[0]), []);

    nodes[1].enter(fence(&[], b"y"));
    nodes[0].enter(fence(&[], b"x"));
    relay(&mut nodes);
    assert_eq!(released(&mut nodes[0]), [fence(&[], b"xyz")]);
    assert!(nodes.iter().all(|node| node.gatherings.is_empty()));
}

#[test]
fn large_data_travels_in_pieces() {
    let mut nodes = exchanges(&[0, 1]);
    let large = (0..=250).collect::<Vec<u8>>().repeat(40_000);
    nodes[0].enter(fence(&[], b""));
    nodes[1].enter(fence(&[], &large));
    assert!(relay(&mut nodes) > 2);
    assert!(released(&mut nodes[1]) == [fence(&[], &large)]);
}

#[test]
fn too_much_data_on_one_node_fails_the_fence_on_all() {
    let mut nodes = exchanges(&[0, 1]);
    nodes[0].enter(fence(&[], b"small"));
    nodes[1].enter(Fence { data: vec![0; MAX_DATA + 1], ..Fence::default() });
    relay(&mut nodes);
    let failed = Fence { failure: Some("a fence collects at most 256 MiB".into()), ..Fence::default() };
    assert!(nodes.iter_mut().all(|node| released(node) == [failed.clone()]));
}

#[test]
fn a_bad_body_ends_the_step() {
    for (from, body) in [(0, &[][..]), (0, &[LAST_PIECE, 0xff]), (0, &[LAST_PIECE]), (9, &[LAST_PIECE, 10, 0])] {
        let node = &mut exchanges(&[0, 1])[1];
        node.deliver(from, body);
        assert!(matches!(node.take_events()[..], [Event::Abort { rank: 1, code: 1, .. }]), "{body:?}");
    }
}
