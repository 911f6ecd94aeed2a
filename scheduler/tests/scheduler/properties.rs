//! The planner against the brute-force reference, on seeded clusters and workloads.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen the search.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::{self, decision};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;

use crate::reference::{Cluster, LICENSES, Partition, Request, Stay};
use crate::world::{World, submission};

const NODES: usize = 4;
const PARTITIONS: usize = 3;
const PREEMPTION: &str = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\n";

fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    ProptestConfig { rng_seed, ..config }
}

fn clusters() -> impl Strategy<Value = Cluster> {
    let partition = (subsequence((0..NODES).collect_vec(), 1..=NODES), 1..=3u32);
    let partition = partition.prop_map(|(nodes, tier)| Partition { nodes, tier });
    (
        vec([2..=4u32, 2..=4, 0..=2], NODES),
        vec(partition, PARTITIONS),
        [1..=3u32, 1..=3],
        prop_oneof![Just(1), Just(2), Just(100)],
    )
        .prop_map(|(nodes, partitions, licenses, reserve_depth)| Cluster {
            nodes,
            partitions,
            licenses,
            reserve_depth,
        })
}

fn requests() -> impl Strategy<Value = Request> {
    let seldom = || prop_oneof![3 => Just(0u32), 2 => 1..=2u32].boxed();
    let partitions = prop_oneof![
        3 => subsequence((0..PARTITIONS).collect_vec(), 1),
        1 => subsequence((0..PARTITIONS).collect_vec(), 2..=PARTITIONS),
    ];
    let nodes = prop_oneof![3 => Just(1usize), 1 => 2..=3usize];
    (partitions, nodes, (1..=3u32, 1..=2u32, seldom()), [seldom(), seldom()], any::<bool>(), 1..=9u32, 0..3u32)
        .prop_map(|(partitions, nodes, (cpus, memory, gpus), licenses, either, minutes, nice)| Request {
            partitions,
            nodes,
            per_node: [cpus, memory, gpus],
            licenses,
            either,
            minutes,
            nice: nice * 100,
        })
}

/// The real scheduler, set up as a reference cluster.
struct Bench {
    cluster: Cluster,
    world: World,
    requests: BTreeMap<JobId, Request>,
}

fn node_number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

impl Bench {
    fn new(cluster: &Cluster, extra: &str) -> Self {
        let [a, b] = cluster.licenses;
        let depth = cluster.reserve_depth;
        let mut conf =
            format!("{extra}GresTypes=gpu\nLicenses=a:{a},b:{b}\nSchedulerParameters=reserve_depth={depth}\n");
        for (n, [cpus, memory, gpus]) in cluster.nodes.iter().enumerate() {
            let gres = if *gpus > 0 { format!("Gres=gpu:{gpus}") } else { String::new() };
            conf += &format!("NodeName=n{n} CPUs={cpus} RealMemory={} {gres}\n", memory * 1024);
        }
        for (p, Partition { nodes, tier }) in cluster.partitions.iter().enumerate() {
            let nodes = nodes.iter().map(|n| format!("n{n}")).join(",");
            conf += &format!("PartitionName=p{p} Nodes={nodes} PriorityTier={tier}\n");
        }
        Self { cluster: cluster.clone(), world: World::new(&[("slurm.conf", &conf)]), requests: BTreeMap::new() }
    }

    /// Submits the job if it could ever run, which must then be accepted.
    fn submit(&mut self, request: &Request) -> Option<JobId> {
        if !self.cluster.fits(request, &[], 0) {
            return None;
        }
        let Request { nodes, per_node: [cpus, memory, gpus], minutes, nice, .. } = request;
        let partitions = request.partitions.iter().map(|p| format!("p{p}")).join(",");
        let mut options =
            format!("-p {partitions} -N{nodes} -n{nodes} -c{cpus} --mem={memory}G -t{minutes} --nice={nice}");
        if *gpus > 0 {
            options += &format!(" --gres=gpu:{gpus}");
        }
        let mut licenses =
            LICENSES.iter().zip(request.licenses).filter(|(_, n)| *n > 0).map(|(l, n)| format!("{l}:{n}"));
        if request.licenses != [0, 0] {
            options += &format!(" -L {}", licenses.join(if request.either { "|" } else { "," }));
        }
        let outcome = self.world.ask("alice", submission(&options));
        assert_eq!(outcome.refusal, None, "{options}");
        self.requests.insert(JobId(outcome.job_id), request.clone());
        Some(JobId(outcome.job_id))
    }

    /// Submits the jobs some seconds apart.
    fn trickle(&mut self, requests: &[Request]) {
        for request in requests {
            self.submit(request);
            self.world.settle();
            self.world.advance(20);
        }
    }

    fn pending(&self) -> Vec<JobId> {
        self.world.state().jobs().filter(|job| job.state() == pb::JobState::Pending).map(|job| job.id()).collect()
    }

    /// Checks on the way that each run has what it asked for, in a partition that it named.
    fn runs(&self) -> Vec<Stay> {
        let stay = |job: &std::sync::Arc<muster_scheduler::Job>| {
            let (request, placement) = (&self.requests[&job.id()], job.placement()?);
            let nodes = placement.shares.iter().map(|share| node_number(&share.node)).collect_vec();
            let partition = node_number(&placement.partition);
            assert!(request.partitions.contains(&partition) && nodes.len() == request.nodes);
            assert!(nodes.iter().all(|node| self.cluster.partitions[partition].nodes.contains(node)));
            for share in &placement.shares {
                let gpus = share.gres.iter().map(|gres| gres.count).sum::<u64>();
                assert_eq!([share.cpus, (share.memory / 1024) as u32, gpus as u32], request.per_node);
            }
            let licenses =
                LICENSES.map(|name| placement.licenses.iter().find(|l| l.name == name).map_or(0, |l| l.count as u32));
            assert!(request.license_choices().contains(&licenses));
            Some(request.stay(job.id().0, nodes, licenses, job.run()?.started))
        };
        self.world.state().jobs().filter_map(stay).collect()
    }

    /// The runs and the last pass's reservations. An outlook does not say which of two licenses is
    /// reserved, so there is one timetable for each way of choosing that overbooks nothing.
    fn timetables(&self) -> Vec<Vec<Stay>> {
        let mut timetables = vec![self.runs()];
        for id in self.pending() {
            let (request, outlook) = (&self.requests[&id], self.world.forecast.as_ref().unwrap().outlook(id));
            if !outlook.planned_nodes.is_empty() {
                let nodes = outlook.planned_nodes.iter().map(|name| node_number(name)).collect_vec();
                let choices = request.license_choices().into_iter();
                let stays = choices.map(|licenses| request.stay(id.0, nodes.clone(), licenses, outlook.expected_start));
                let longer =
                    timetables.into_iter().cartesian_product(stays).map(|(others, stay)| [others, vec![stay]].concat());
                timetables = longer.filter(|stays| self.cluster.holds(stays)).collect();
            }
        }
        timetables
    }

    /// Of the partitions that could ever run it.
    fn tiers(&self, id: JobId) -> impl Iterator<Item = u32> {
        let request = &self.requests[&id];
        let could_run = |&&p: &&usize| self.cluster.fits(&Request { partitions: vec![p], ..request.clone() }, &[], 0);
        request.partitions.iter().filter(could_run).map(|&p| self.cluster.partitions[p].tier)
    }

    /// Sorts the queue: first come, first served, within a tier and a nice value.
    fn rank(&self, id: JobId) -> impl Ord + use<> {
        (Reverse(self.tiers(id).max()), self.requests[&id].nice, id)
    }

    /// A job in several tiers has a place in each. This is the one where it runs or is to run.
    fn rank_taken(&self, id: JobId) -> (Reverse<u32>, u32, JobId) {
        let running = self.world.state().job(id).unwrap().placement().map(|placement| placement.partition.clone());
        let partition = running.unwrap_or_else(|| self.world.forecast.as_ref().unwrap().outlook(id).planned_partition);
        (Reverse(self.cluster.partitions[node_number(&partition)].tier), self.requests[&id].nice, id)
    }

    /// Runs everything to its end, and returns where and when each job ran.
    fn drain(&mut self) -> Vec<Option<Box<pb::Run>>> {
        for _ in 0..200 {
            if self.world.state().jobs().all(|job| job.state().is_finished()) {
                return self.world.state().jobs().map(|job| job.record.run.clone()).collect();
            }
            self.world.advance(60);
            assert!(self.cluster.holds(&self.runs()));
        }
        panic!("jobs {:?} never ran", self.pending());
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn backfill_delays_no_reserved_start(cluster in clusters(), earlier in vec(requests(), 0..8), burst in vec(requests(), 1..10)) {
        let mut bench = Bench::new(&cluster, "");
        bench.trickle(&earlier);
        let running = bench.runs().iter().map(|stay| stay.job).collect_vec();
        burst.iter().for_each(|request| { bench.submit(request); });
        let queue = bench.pending();
        // A pass that decides something may leave the reservations to the next.
        while !bench.world.plan().decisions.is_empty() {}

        // Each job starts as early as the runs and the jobs ahead of it allow, whatever came behind.
        let as_early_as_possible = |timetable: &Vec<Stay>| {
            timetable.iter().filter(|stay| !running.contains(&stay.job)).all(|stay| {
                let id = JobId(stay.job);
                let ahead = |other: &&Stay| running.contains(&other.job) || bench.rank_taken(JobId(other.job)) < bench.rank_taken(id);
                let others = timetable.iter().filter(ahead).cloned().collect_vec();
                let mut request = bench.requests[&id].clone();
                request.partitions.retain(|&p| cluster.partitions[p].tier == bench.rank_taken(id).0.0);
                Some(stay.from) <= cluster.earliest_start(&request, &others, bench.world.now)
            })
        };
        let timetables = bench.timetables();
        prop_assert!(!timetables.is_empty() && cluster.holds(&bench.runs()), "the plan overbooks");
        prop_assert!(timetables.iter().any(as_early_as_possible), "{timetables:?}");
        let first = queue.iter().min_by_key(|&&id| bench.rank(id));
        prop_assert!(first.is_none_or(|id| timetables[0].iter().any(|stay| stay.job == id.0)), "the first job has no start");
    }

    #[test]
    fn later_jobs_never_put_off_a_promised_start(cluster in clusters(), jobs in vec(requests(), 1..16)) {
        let mut cluster = cluster;
        cluster.partitions.iter_mut().for_each(|partition| partition.tier = 1);
        // Beyond a partition's depth, a job ahead may get its reservation only later.
        cluster.reserve_depth = 100;
        let mut bench = Bench::new(&cluster, "MinJobAge=0\n");
        let mut promises = BTreeMap::new();
        for request in jobs {
            let id = bench.submit(&Request { nice: 0, ..request });
            bench.world.settle();
            let forecast = bench.world.forecast.as_ref().unwrap();
            promises.extend(id.map(|id| (id, forecast.outlook(id).expected_start.max(bench.world.now))));
            bench.world.advance(20);
        }
        for run in bench.drain().into_iter().flatten() {
            let promised = promises[&run.id.unwrap().job_id()];
            prop_assert!(run.started <= promised, "{run:?} was promised {promised}");
        }
    }

    #[test]
    fn no_job_waits_that_could_start_harmlessly(cluster in clusters(), jobs in vec(requests(), 1..16)) {
        let mut bench = Bench::new(&cluster, "");
        for request in &jobs {
            bench.trickle(std::slice::from_ref(request));
            let timetables = bench.timetables();
            prop_assert!(!timetables.is_empty(), "the plan overbooks");
            for id in bench.pending() {
                let harmless = |timetable: &Vec<Stay>| {
                    let others = timetable.iter().filter(|stay| stay.job != id.0).cloned().collect_vec();
                    cluster.fits(&bench.requests[&id], &others, bench.world.now)
                };
                prop_assert!(!timetables.iter().all(harmless), "job {id} waits beside {timetables:?}");
            }
        }
        bench.drain();
    }

    #[test]
    fn preemption_takes_no_needless_victim(cluster in clusters(), fill in vec(requests(), 6..16), urgent in requests()) {
        let mut cluster = cluster;
        cluster.partitions[urgent.partitions[0]].tier += 2;
        let mut bench = Bench::new(&cluster, PREEMPTION);
        for request in &fill {
            if cluster.fits(request, &bench.runs(), bench.world.now) {
                bench.submit(request);
                bench.world.settle();
                prop_assert!(bench.pending().is_empty(), "a job that fits waits, or has preempted");
            }
        }
        let (runs, now) = (bench.runs(), bench.world.now);
        let without = |victims: &[u64]| runs.iter().filter(|stay| !victims.contains(&stay.job)).cloned().collect_vec();
        let within = |p: usize| Request { partitions: vec![p], ..urgent.clone() };
        let below = |p: usize| {
            let tier_of = |job: u64| cluster.partitions[node_number(&bench.world.state().job(JobId(job)).unwrap().placement().unwrap().partition)].tier;
            runs.iter().map(|stay| stay.job).filter(|&job| tier_of(job) < cluster.partitions[p].tier).collect_vec()
        };
        let fair_game: BTreeMap<usize, Vec<u64>> = urgent.partitions.iter().map(|&p| (p, below(p))).collect();
        let could_start = fair_game.iter().any(|(&p, victims)| cluster.fits(&within(p), &without(victims), now));
        let Some(id) = bench.submit(&urgent) else { return Ok(()) };

        for decision in bench.world.plan().decisions {
            let Some(decision::Kind::Preempt(preemption)) = decision.kind else { continue };
            let partition = node_number(&preemption.placement.unwrap().partition);
            let victims = preemption.victims.iter().map(|victim| victim.run.unwrap().job).collect_vec();
            prop_assert!(!cluster.fits(&urgent, &runs, now), "it fits without victims");
            for victim in &victims {
                prop_assert!(fair_game[&partition].contains(victim), "job {victim} is not of a lower tier");
                let others = victims.iter().copied().filter(|other| other != victim).collect_vec();
                prop_assert!(!cluster.fits(&within(partition), &without(&others), now), "job {victim} could have been spared");
            }
        }
        bench.world.settle();
        prop_assert_eq!(!bench.pending().contains(&id), could_start);
        prop_assert!(could_start || bench.pending() == [id], "victims were taken for a job that cannot start");
    }

    #[test]
    fn neither_partition_order_nor_rebuilt_indexes_change_a_schedule(
        cluster in clusters(),
        jobs in vec(requests(), 1..12),
        extra in prop_oneof![Just(""), Just(PREEMPTION), Just("PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG\n")],
    ) {
        let extra = format!("{extra}MinJobAge=0\n");
        let (mut straight, mut reversed) = (Bench::new(&cluster, &extra), Bench::new(&cluster, &extra));
        for request in &jobs {
            straight.trickle(std::slice::from_ref(request));
            reversed.trickle(&[Request { partitions: request.partitions.iter().rev().copied().collect(), ..request.clone() }]);
            reversed.world.rebuild();
        }
        for bench in [&mut straight, &mut reversed] {
            bench.world.settle();
            bench.world.advance(3 * 3600);
            prop_assert!(bench.world.state().jobs().all(|job| job.state().is_finished()), "{:?} never ran", bench.pending());
        }
        prop_assert_eq!(straight.drain(), reversed.drain());
    }
}
