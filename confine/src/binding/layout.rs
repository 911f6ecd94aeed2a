//! Deals a step's CPUs out to its tasks, for the bindings that are generated rather than listed.

use std::collections::{BTreeMap, VecDeque};

use crate::CpuSet;
use crate::cpus::{Cpu, threads_of};

pub struct Layout {
    /// Not empty, once a method is called.
    pub cpus: Vec<Cpu>,
    pub tasks: usize,
    pub per_task: usize,
    /// Use up a socket before the next, rather than take them in turn.
    pub fills: bool,
}

impl Layout {
    /// Where a CPU is a core, a task gets its first thread, and the others are used only when the cores run out.
    pub fn threads(mut self) -> Vec<CpuSet> {
        let each = if self.tasks.saturating_mul(self.per_task) > self.cpus.len() { usize::MAX } else { 1 };
        let split = |cpu: &Cpu| {
            Vec::from_iter(cpu.threads.iter().take(each).map(|thread| Cpu { threads: vec![*thread], ..cpu.clone() }))
        };
        self.cpus = self.cpus.iter().flat_map(split).collect();
        self.deal(|cpu| cpu.socket, false).into_iter().map(threads_of).collect()
    }

    /// Each task starts on a core of its own, while there are any.
    pub fn cores(&self) -> Vec<CpuSet> {
        self.widen(self.deal(|cpu| cpu.socket, true), |cpu| cpu.core)
    }

    /// Each task gets all of the step's CPUs in the sockets or domains that it was dealt any of.
    pub fn spread_over(&self, group: fn(&Cpu) -> u32) -> Vec<CpuSet> {
        self.widen(self.deal(group, false), group)
    }

    fn widen(&self, hands: Vec<Vec<&Cpu>>, group: fn(&Cpu) -> u32) -> Vec<CpuSet> {
        let widen = |hand: Vec<&Cpu>| {
            let groups = CpuSet::from_iter(hand.into_iter().map(group));
            threads_of(self.cpus.iter().filter(|cpu| groups.contains(group(cpu))))
        };
        hands.into_iter().map(widen).collect()
    }

    /// Gives each task CPUs from one pile if it can. When all piles are used up, it starts again.
    fn deal(&self, pile_of: fn(&Cpu) -> u32, to_end_of_core: bool) -> Vec<Vec<&Cpu>> {
        let mut full = BTreeMap::<u32, VecDeque<&Cpu>>::new();
        self.cpus.iter().for_each(|cpu| full.entry(pile_of(cpu)).or_default().push_back(cpu));
        let full = Vec::from_iter(full.into_values());
        let per_task = self.per_task.min(self.cpus.len());
        let (mut piles, mut turn, mut hands) = (full.clone(), 0, Vec::new());
        for _ in 0..self.tasks {
            let mut hand = Vec::<&Cpu>::new();
            while hand.len() < per_task {
                let wanted = per_task - hand.len();
                let with =
                    |least| (turn..turn + full.len()).map(|at| at % full.len()).find(|at| piles[*at].len() >= least);
                let Some(at) = with(if self.fills { 1 } else { wanted }).or_else(|| with(1)) else {
                    (piles, turn) = (full.clone(), 0);
                    continue;
                };
                let pile = &mut piles[at];
                hand.extend(pile.drain(..wanted.min(pile.len())));
                while to_end_of_core
                    && pile.front().is_some_and(|next| Some(next.core) == hand.last().map(|cpu| cpu.core))
                {
                    pile.pop_front();
                }
                turn = if self.fills { at } else { at + 1 };
            }
            hands.push(hand);
        }
        hands
    }
}
