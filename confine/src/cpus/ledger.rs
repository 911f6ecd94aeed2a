//! Which of a node's CPUs each run holds.
//!
//! The replicas book counts, and count jobs that share CPUs as if they were packed tight. Here those spread out while
//! there is room, and are packed when somebody needs it. No request fails: on a node that is larger than its host,
//! or overbooked by a change of configuration, the least used CPUs are given out again.

use std::collections::BTreeMap;

use muster_proto::pb::RunId;

use super::choice::choose;
use super::{Cpu, CpuSet, threads_of};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Holding {
    /// One for each booked CPU, with siblings together.
    #[prost(message, repeated, tag = "1")]
    pub cpus: Vec<Cpu>,
    /// `Placement.cpu_ways`.
    #[prost(uint32, tag = "2")]
    pub ways: u32,
    /// For each of its devices that has nearby CPUs, or else for each socket that its tasks must spread over.
    #[prost(message, repeated, tag = "3")]
    pub near: Vec<CpuSet>,
}

impl Holding {
    fn shares(&self) -> bool {
        self.ways > 1
    }
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub cpus: Vec<Cpu>,
    running: BTreeMap<RunId, Holding>,
    suspended: BTreeMap<RunId, Holding>,
}

/// What some runs make of one CPU.
#[derive(Clone, Copy)]
struct Load {
    runs: u32,
    /// The fewest that any of them allows.
    ways: u32,
}

impl Load {
    fn excludes(self, ways: u32) -> bool {
        self.runs >= self.ways.min(ways).max(1)
    }
}

impl Ledger {
    pub fn holding(&self, run: RunId) -> Option<&Holding> {
        self.running.get(&run).or(self.suspended.get(&run))
    }

    /// Gives a run CPUs, which may move runs that share theirs.
    pub fn take(&mut self, run: RunId, count: u32, ways: u32, near: Vec<CpuSet>) {
        self.release(run);
        self.place(run, Holding { cpus: vec![Cpu::default(); count.max(1) as usize], ways, near });
    }

    /// The threads of each of so many sockets, those with the most CPUs free.
    pub fn emptiest_sockets(&self, count: usize) -> Vec<CpuSet> {
        let mut free = BTreeMap::<u32, usize>::new();
        for (cpu, load) in self.cpus.iter().zip(self.loads(self.running.values())) {
            *free.entry(cpu.socket).or_default() += usize::from(load.runs == 0);
        }
        let mut sockets = Vec::from_iter(free);
        sockets.sort_by_key(|&(_, free)| std::cmp::Reverse(free));
        let threads = |(socket, _)| threads_of(self.cpus.iter().filter(|cpu| cpu.socket == socket));
        sockets.into_iter().take(count).map(threads).collect()
    }

    pub fn restore(&mut self, run: RunId, holding: Holding) {
        self.release(run);
        self.running.insert(run, holding);
    }

    pub fn suspend(&mut self, run: RunId) {
        self.suspended.extend(self.running.remove_entry(&run));
    }

    /// The run keeps those of its CPUs that it can. This too may move runs that share.
    pub fn resume(&mut self, run: RunId) {
        if let Some(holding) = self.suspended.remove(&run) {
            self.place(run, holding);
        }
    }

    pub fn release(&mut self, run: RunId) {
        self.running.remove(&run);
        self.suspended.remove(&run);
    }

    fn place(&mut self, run: RunId, mut holding: Holding) {
        let (running, suspended) = (self.loads(self.running.values()), self.loads(self.suspended.values()));
        let own = threads_of(&holding.cpus);
        let is_own = |place: usize| own.contains(self.cpus[place].threads[0]);
        let places = self.choose(holding.cpus.len(), &holding.near, |place| {
            let load = running[place];
            let clashes = if load.excludes(holding.ways) { load.runs } else { 0 };
            (clashes, !is_own(place), suspended[place].runs > 0, load.runs)
        });
        let clashes = places.iter().any(|place| running[*place].excludes(holding.ways));
        holding.cpus = self.cpus_at(&places);
        self.running.insert(run, holding);
        if clashes && let Some(packed) = self.repack(run) {
            self.running = packed;
        }
    }

    /// Places the newcomer and all runs that share afresh, as the replicas counted them, if there is room for that.
    fn repack(&self, newcomer: RunId) -> Option<BTreeMap<RunId, Holding>> {
        let mut pools = BTreeMap::<u32, Vec<(RunId, &Holding)>>::new();
        let mut packed = BTreeMap::new();
        for (run, holding) in &self.running {
            if holding.shares() || *run == newcomer {
                pools.entry(holding.ways.max(1)).or_default().push((*run, holding));
            } else {
                packed.insert(*run, holding.clone());
            }
        }
        if pools.keys().all(|ways| *ways == 1) {
            return None;
        }
        let suspended = self.loads(self.suspended.values());
        while let Some((ways, pool)) = pools.pop_first() {
            let taken = self.loads(packed.values());
            let free = taken.iter().filter(|load| load.runs == 0).count();
            let sizes = || pool.iter().map(|(_, holding)| holding.cpus.len());
            let needed = sizes().sum::<usize>().div_ceil(ways as usize).max(sizes().max()?);
            if needed > free {
                return None;
            }
            let near = Vec::from_iter(pool.iter().flat_map(|(_, holding)| holding.near.iter().cloned()));
            let size = if pools.is_empty() { free } else { needed };
            let region = self.choose(size, &near, |place| (taken[place].runs, suspended[place].runs > 0));
            // Taking the least used each time keeps the loads within one of each other, and so within `ways`.
            for (run, holding) in pool {
                let (loads, own) = (self.loads(packed.values()), threads_of(&holding.cpus));
                let places = self.choose(holding.cpus.len(), &holding.near, |place| {
                    (
                        region.binary_search(&place).is_err(),
                        loads[place].runs,
                        !own.contains(self.cpus[place].threads[0]),
                    )
                });
                packed.insert(run, Holding { cpus: self.cpus_at(&places), ..holding.clone() });
            }
        }
        Some(packed)
    }

    /// Wraps around if the host has too few.
    fn choose<R: Ord>(&self, count: usize, near: &[CpuSet], rank: impl Fn(usize) -> R) -> Vec<usize> {
        let all = self.cpus.len();
        (0..all).cycle().take(count / all * all).chain(choose(&self.cpus, count % all, near, rank)).collect()
    }

    fn cpus_at(&self, places: &[usize]) -> Vec<Cpu> {
        places.iter().map(|place| self.cpus[*place].clone()).collect()
    }

    /// Goes by threads, since a holding may date from another declaration of the node.
    fn loads<'a>(&self, holdings: impl Iterator<Item = &'a Holding>) -> Vec<Load> {
        let places = self.cpus.iter().enumerate();
        let place_of = BTreeMap::from_iter(places.flat_map(|(place, cpu)| cpu.threads.iter().map(move |t| (t, place))));
        let mut loads = vec![Load { runs: 0, ways: u32::MAX }; self.cpus.len()];
        for holding in holdings {
            let threads = holding.cpus.iter().flat_map(|cpu| &cpu.threads);
            let mut places = Vec::from_iter(threads.filter_map(|thread| place_of.get(thread).copied()));
            places.dedup();
            for place in places {
                loads[place] = Load { runs: loads[place].runs + 1, ways: loads[place].ways.min(holding.ways) };
            }
        }
        loads
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cpus::{declared, uniform};

    fn run(job: u64) -> RunId {
        RunId { job, ..RunId::default() }
    }

    fn ledger(host_cpus: u32, declared_cpus: u32) -> Ledger {
        Ledger {
            cpus: uniform(1, host_cpus, 1).cpus_of(&declared(declared_cpus, 1, declared_cpus, 1)),
            ..Ledger::default()
        }
    }

    fn held(ledger: &Ledger, job: u64) -> Vec<u32> {
        ledger.holding(run(job)).unwrap().cpus.iter().map(|cpu| cpu.threads[0]).collect()
    }

    fn take(ledger: &mut Ledger, job: u64, count: u32, ways: u32) -> Vec<u32> {
        ledger.take(run(job), count, ways, Vec::new());
        held(ledger, job)
    }

    #[test]
    fn a_suspended_runs_cpus_are_taken_last_and_it_gets_others_for_them() {
        let mut ledger = ledger(4, 4);
        assert_eq!(take(&mut ledger, 1, 2, 1), [0, 1]);
        ledger.suspend(run(1));
        assert_eq!((take(&mut ledger, 2, 2, 1), take(&mut ledger, 3, 1, 1)), (vec![2, 3], vec![0]));
        ledger.release(run(2));
        ledger.resume(run(1));
        assert_eq!(held(&ledger, 1), [1, 2]);
    }

    #[test]
    fn a_run_that_must_spread_takes_equal_parts_of_the_emptiest_sockets() {
        let mut ledger = Ledger { cpus: uniform(3, 4, 1).cpus_of(&declared(12, 3, 4, 1)), ..Ledger::default() };
        assert_eq!(take(&mut ledger, 1, 1, 1), [0]);
        ledger.take(run(2), 4, 1, ledger.emptiest_sockets(2));
        assert_eq!(held(&ledger, 2), [4, 5, 8, 9]);
    }

    #[test]
    fn a_resumed_run_keeps_cpus_that_nobody_took() {
        let mut ledger = ledger(8, 8);
        take(&mut ledger, 1, 3, 1);
        let before = take(&mut ledger, 2, 2, 1);
        ledger.suspend(run(2));
        ledger.release(run(1));
        ledger.resume(run(2));
        assert_eq!(held(&ledger, 2), before);
    }

    #[test]
    fn runs_that_share_spread_out_until_the_room_is_needed() {
        let mut ledger = ledger(4, 4);
        assert_eq!((take(&mut ledger, 1, 2, 2), take(&mut ledger, 2, 2, 2)), (vec![0, 1], vec![2, 3]));
        assert_eq!(take(&mut ledger, 3, 2, 1), [0, 1]);
        assert_eq!((held(&ledger, 1), held(&ledger, 2)), (vec![2, 3], vec![2, 3]));
    }

    #[test]
    fn a_node_larger_than_its_host_wraps_around() {
        let mut ledger = ledger(2, 8);
        assert_eq!(take(&mut ledger, 1, 3, 1), [0, 1, 0]);
        assert_eq!(take(&mut ledger, 2, 1, 1), [1]);
    }

    #[test]
    fn a_restored_holding_counts_under_another_declaration() {
        let host = uniform(1, 2, 2);
        let mut before = Ledger { cpus: host.cpus_of(&declared(2, 1, 2, 2)), ..Ledger::default() };
        take(&mut before, 1, 1, 1);
        let mut after = Ledger { cpus: host.cpus_of(&declared(4, 1, 2, 2)), ..Ledger::default() };
        after.restore(run(1), before.holding(run(1)).unwrap().clone());
        assert_eq!(take(&mut after, 2, 2, 1), [1, 3]);
    }

    /// The replicas' count of the CPUs that these runs need.
    fn booked<'a>(holdings: impl Iterator<Item = &'a Holding>, count: usize, ways: u32) -> usize {
        let mut pools = BTreeMap::from([(ways, vec![count])]);
        holdings.for_each(|holding| pools.entry(holding.ways).or_default().push(holding.cpus.len()));
        let needs = |(ways, sizes): (u32, Vec<usize>)| {
            sizes.iter().sum::<usize>().div_ceil(ways as usize).max(*sizes.iter().max().unwrap())
        };
        pools.into_iter().map(needs).sum()
    }

    proptest! {
        #[test]
        fn what_the_replicas_allow_never_clashes(events in prop::collection::vec((0..8u64, 1..10u32, 1..4u32), 1..60)) {
            let mut ledger = Ledger { cpus: uniform(2, 4, 2).cpus_of(&declared(16, 2, 4, 2)), ..Ledger::default() };
            for (job, count, ways) in events {
                let fits = |count, ways| booked(ledger.running.values(), count, ways) <= 16;
                match (ledger.running.contains_key(&run(job)), ledger.suspended.get(&run(job))) {
                    (true, _) if count % 2 == 0 => ledger.suspend(run(job)),
                    (true, _) => ledger.release(run(job)),
                    (_, Some(holding)) if fits(holding.cpus.len(), holding.ways) => ledger.resume(run(job)),
                    (_, None) if fits(count as usize, ways) => {
                        ledger.take(run(job), count, ways, vec![(job as u32..8).collect(); job as usize % 3]);
                        prop_assert_eq!(held(&ledger, job).len(), count as usize);
                    }
                    _ => {}
                }
                for holding in ledger.running.values() {
                    prop_assert_eq!(threads_of(&holding.cpus).iter().count(), holding.cpus.len());
                    for cpu in &holding.cpus {
                        let holders = ledger.running.values().filter(|other| other.cpus.contains(cpu)).count();
                        prop_assert!(holders <= holding.ways as usize);
                    }
                }
            }
        }
    }
}
