//! With `reserve_depth=1` the planner is EASY backfilling.

use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::{one_node, policy, run, swf, wait_of};

const EASY: &str = "SchedulerParameters=reserve_depth=1";
const CPUS: u32 = 8;

/// The waits under EASY as textbooks give it, with one decision at each moment.
fn textbook(jobs: &[(u32, u32, u32, u32)]) -> Vec<u64> {
    let (mut waits, mut queue, mut next) = (vec![0; jobs.len()], VecDeque::<usize>::new(), 0);
    // When each ends, when it is expected to, and its processors.
    let mut running = Vec::<(u32, u32, u32)>::new();
    while let Some(now) = jobs.get(next).map(|job| job.0).into_iter().chain(running.iter().map(|run| run.0)).min() {
        running.retain(|run| run.0 > now);
        while jobs.get(next).is_some_and(|job| job.0 == now) {
            queue.push_back(next);
            next += 1;
        }
        // The first waiting job's start, and the processors that it will leave.
        let mut shadow: Option<(u32, u32)> = None;
        queue.retain(|&job| {
            let (submit, run_time, cpus, limit) = jobs[job];
            let free_at = |time| CPUS - running.iter().filter(|run| run.1 > time).map(|run| run.2).sum::<u32>();
            let fits = cpus <= free_at(now);
            match &mut shadow {
                None if !fits => {
                    let start = running.iter().map(|run| run.1).filter(|&end| cpus <= free_at(end)).min().unwrap();
                    shadow = Some((start, free_at(start) - cpus));
                    return true;
                }
                None => {}
                Some((start, _)) if fits && now + limit <= *start => {}
                Some((_, spare)) if fits && cpus <= *spare => *spare -= cpus,
                Some(_) => return true,
            }
            running.push((now + run_time, now + limit, cpus));
            waits[job] = u64::from(now - submit);
            false
        });
    }
    waits
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_job_waits_as_the_textbook_says(drawn in vec((0..40u32, 1..200u32, 1..=CPUS, 0..200u32), 1..40)) {
        let arriving = |now: &mut u32, (gap, run_time, cpus, margin)| {
            *now += gap;
            Some((*now, run_time, cpus, run_time + margin))
        };
        let jobs: Vec<_> = drawn.into_iter().scan(0, arriving).collect();
        let small_nodes = format!("NodeName=n[1-{CPUS}] CPUs=1\nPartitionName=p Nodes=ALL Default=YES\n{EASY}");
        for policy in [one_node(CPUS, EASY), policy(&small_nodes)] {
            let figures = run(&swf(&jobs), &policy);
            let waits: Vec<_> = (1..=jobs.len()).map(|user| wait_of(&figures, &format!("u{user}"))).collect();
            prop_assert_eq!(waits, textbook(&jobs), "on {} nodes", policy.site.nodes.len());
        }
    }
}
