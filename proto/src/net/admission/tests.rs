//! The fair queue on a clock that is a field, and gates on tokio's paused one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use proptest::prelude::*;
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::queue::{LONGEST_WAIT, PATIENCE, Queue, Ticket, Verdict};
use super::{Capacity, Gate};
use crate::pb;

const HEAVY: u32 = 1;
const LIGHT: u32 = 2;
const MIB: usize = 1 << 20;
const CAPACITY: Capacity = Capacity { requests: 8, bytes: 32 * MIB };

struct Bench {
    queue: Queue,
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        Self { queue: Queue::new(CAPACITY), now: Instant::now() }
    }

    fn send(&mut self, user: u32, count: usize, bytes: usize) -> Vec<Ticket> {
        (0..count).map(|_| self.queue.arrive(user, bytes, true, self.now)).collect()
    }

    /// Who has been admitted and who pushed back, since the last look.
    fn after(&mut self, time: Duration) -> (Vec<Ticket>, Vec<Ticket>) {
        self.now += time;
        self.queue.review(self.now);
        let verdicts = self.queue.take_verdicts();
        let those = |admitted| {
            let chosen = verdicts.iter().filter(|(_, verdict)| (*verdict == Verdict::Admitted) == admitted);
            chosen.map(|(ticket, _)| *ticket).collect()
        };
        (those(true), those(false))
    }

    fn finish(&mut self, ticket: Ticket) -> (Vec<Ticket>, Vec<Ticket>) {
        self.queue.leave(ticket, self.now);
        self.after(Duration::ZERO)
    }
}

#[test]
fn a_lone_user_is_never_pushed_back_while_the_queue_moves() {
    let mut bench = Bench::new();
    let burst = bench.send(HEAVY, 2000, 100);
    assert_eq!(bench.after(Duration::ZERO), (burst[..6].to_vec(), vec![]));
    for (&done, &next) in burst.iter().zip(&burst[6..]) {
        bench.now += Duration::from_micros(200);
        assert_eq!(bench.finish(done), (vec![next], vec![]));
    }
}

#[test]
fn a_light_user_passes_a_flood_and_only_the_flood_is_pushed_back() {
    let mut bench = Bench::new();
    let flood = bench.send(HEAVY, 20, 100);
    let light = bench.send(LIGHT, 2, 100);
    assert_eq!(bench.after(PATIENCE / 2), ([&flood[..6], &light[..1]].concat(), vec![]));
    assert_eq!(bench.after(PATIENCE / 2), (vec![], flood[6..].to_vec()));
    // The light user's second request is overdue, so the flood gets no further place in the queue.
    let more = bench.send(HEAVY, 1, 100);
    assert_eq!(bench.finish(light[0]), (vec![light[1]], more));
}

#[test]
fn bytes_weigh_as_requests_do() {
    let mut bench = Bench::new();
    let (large, small) = (bench.send(HEAVY, 4, 8 * MIB), bench.send(LIGHT, 5, 100));
    assert_eq!(bench.after(PATIENCE), ([&large[..3], &small[..1]].concat(), vec![large[3]]));
}

#[test]
fn a_light_user_is_told_in_the_end() {
    let mut bench = Bench::new();
    bench.send(HEAVY, 6, 100);
    let others = [3, 4, 5].map(|user| bench.send(user, 1, 100)[0]);
    assert!(bench.after(PATIENCE).1.is_empty());
    assert_eq!(bench.after(LONGEST_WAIT), (vec![], vec![others[2]]));
}

#[test]
fn a_full_waiting_room_sheds_the_heaviest_at_once() {
    let mut bench = Bench::new();
    bench.send(HEAVY, 6, 100);
    let light = bench.send(LIGHT, 3, 4 * MIB);
    bench.send(HEAVY, 1000, 4 * MIB);
    let (_, shed) = bench.after(Duration::ZERO);
    assert!(shed.len() > 1000 - 256 && !shed.iter().any(|ticket| light.contains(ticket)));
}

proptest! {
    #[test]
    fn the_capacity_holds_and_every_request_gets_one_verdict(
        steps in prop::collection::vec((0..4u32, 0..8 * MIB, any::<bool>(), 0..300u64, any::<bool>()), 1..200),
    ) {
        let mut bench = Bench::new();
        let (mut waiting, mut admitted) = (BTreeMap::new(), BTreeMap::new());
        let mut steps = steps.into_iter();
        while steps.len() + waiting.len() + admitted.len() > 0 {
            let step = steps.next();
            if let Some((user, bytes, refusable, ..)) = step {
                waiting.insert(bench.queue.arrive(user, bytes, refusable, bench.now), (bytes, refusable));
            }
            if step.is_none_or(|(.., finishes)| finishes) && let Some((ticket, _)) = admitted.pop_first() {
                bench.queue.leave(ticket, bench.now);
            }
            let (let_in, pushed_back) = bench.after(Duration::from_millis(step.map_or(0, |step| step.3)));
            admitted.extend(let_in.iter().map(|ticket| (*ticket, waiting.remove(ticket).unwrap().0)));
            prop_assert!(pushed_back.iter().all(|ticket| waiting.remove(ticket).unwrap().1));
            prop_assert!(admitted.len() <= CAPACITY.requests && admitted.values().sum::<usize>() <= CAPACITY.bytes);
            prop_assert!(waiting.is_empty() || !admitted.is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unread_answer_gives_up_its_place() {
    let gate = Gate::new(Capacity::of(1));
    let pass = Arc::new(gate.enter(HEAVY, 0).await.unwrap());
    let pieces = pass.keep_for(stream::repeat(Ok(pb::QueryReply::default())).boxed());
    assert!(gate.enter(LIGHT, 0).await.is_err());
    sleep(Duration::from_hours(1)).await;
    assert!(gate.enter(LIGHT, 0).await.is_ok());
    let codes: Vec<_> = pieces.map(|piece| piece.err().map(|status| status.code())).collect().await;
    assert_eq!(codes, [None, Some(Code::Aborted)]);
}
