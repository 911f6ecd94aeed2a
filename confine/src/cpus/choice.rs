//! Picks some of a node's CPUs so that they lie well: near the run's devices, on whole cores and on few sockets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Cpu, CpuSet};

/// Returns `count` places in `cpus`, ascending, or all if there are fewer. A CPU is taken only when every one of a
/// lower rank is; the shape of the result decides among equals. `near` has a set for each device.
pub fn choose<R: Ord>(cpus: &[Cpu], count: usize, near: &[CpuSet], rank: impl Fn(usize) -> R) -> Vec<usize> {
    let mut choice = Choice { cpus, chosen: BTreeSet::new() };
    let mut ranks = BTreeMap::<R, Vec<usize>>::new();
    (0..cpus.len()).for_each(|place| ranks.entry(rank(place)).or_default().push(place));
    for equals in ranks.values() {
        choice.fill(equals, count, near);
    }
    choice.chosen.into_iter().collect()
}

struct Choice<'a> {
    cpus: &'a [Cpu],
    chosen: BTreeSet<usize>,
}

const LEVELS: [fn(&Cpu) -> u32; 3] = [|cpu| cpu.socket, |cpu| cpu.domain, |cpu| cpu.core];

impl Choice<'_> {
    /// Adds from `offered` until `count` are chosen.
    fn fill(&mut self, offered: &[usize], count: usize, near: &[CpuSet]) {
        let cpus = self.cpus;
        let is_in = |set: &CpuSet, place: usize| set.contains(cpus[place].threads[0]);
        let core_size = cpus.iter().map(|cpu| cpu.core_size as usize).max().unwrap_or(1);

        // The devices have equal claims, in whole cores, and those that lie together claim together.
        let cores = count.div_ceil(core_size);
        let mut claims = BTreeMap::<&CpuSet, usize>::new();
        for (device, set) in near.iter().enumerate() {
            *claims.entry(set).or_default() += (cores + near.len() - 1 - device) / near.len() * core_size;
        }
        for (set, claim) in claims {
            let met = self.chosen.iter().filter(|place| is_in(set, **place)).count();
            let wanted = claim.saturating_sub(met).min(count - self.chosen.len());
            self.take(offered.iter().copied().filter(|place| is_in(set, *place)), wanted, core_size);
        }
        let near_any = offered.iter().copied().filter(|place| near.iter().any(|set| is_in(set, *place)));
        self.take(near_any, count - self.chosen.len(), core_size);
        self.take(offered.iter().copied(), count - self.chosen.len(), core_size);
    }

    /// Takes whole cores first, and the odd threads where they break up least.
    fn take(&mut self, offered: impl Iterator<Item = usize>, count: usize, core_size: usize) {
        let (cpus, before) = (self.cpus, self.chosen.len());
        let mut offered = Vec::from_iter(offered.filter(|place| !self.chosen.contains(place)));
        let cores = offered.chunk_by(|a, b| cpus[*a].core == cpus[*b].core);
        let whole = cores.filter(|core| core.len() == cpus[core[0]].core_size as usize).flatten().copied().collect();
        self.pack(whole, count / core_size * core_size, &LEVELS);
        offered.retain(|place| !self.chosen.contains(place));
        self.pack(offered, count - (self.chosen.len() - before), &LEVELS);
    }

    /// Takes from as few of the first level's groups as it can, and leaves the large ones for later runs.
    fn pack(&mut self, offered: Vec<usize>, mut count: usize, levels: &[fn(&Cpu) -> u32]) {
        let Some((level, lower)) = levels.split_first() else {
            return self.chosen.extend(offered.into_iter().take(count));
        };
        let used = BTreeSet::from_iter(self.chosen.iter().map(|place| level(&self.cpus[*place])));
        let mut groups = BTreeMap::<u32, Vec<usize>>::new();
        offered.into_iter().for_each(|place| groups.entry(level(&self.cpus[place])).or_default().push(place));
        while count > 0 {
            let best = groups
                .iter()
                .min_by_key(|(id, group)| (!used.contains(id), Reverse(group.len().min(count)), group.len()));
            let Some(group) = best.map(|(id, _)| *id).and_then(|id| groups.remove(&id)) else { return };
            let taken = group.len().min(count);
            self.pack(group, taken, lower);
            count -= taken;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpus::{declared, threads_of, uniform};

    /// On two sockets of four cores, where threads N and N + 8 are siblings.
    fn chosen(count: usize, busy: &str, near: &[&str]) -> String {
        let cpus = uniform(2, 4, 2).cpus_of(&declared(16, 2, 4, 2));
        let busy = CpuSet::parse(busy).unwrap();
        let near = Vec::from_iter(near.iter().map(|list| CpuSet::parse(list).unwrap()));
        let places = choose(&cpus, count, &near, |place| busy.contains(cpus[place].threads[0]));
        threads_of(places.iter().map(|place| &cpus[*place])).to_string()
    }

    #[test]
    fn takes_whole_cores_on_the_fullest_socket_that_has_room() {
        assert_eq!(chosen(4, "", &[]), "0-1,8-9");
        assert_eq!(chosen(4, "4,12", &[]), "6-7,14-15");
        assert_eq!(chosen(6, "0-1,8-9", &[]), "4-6,12-14");
        assert_eq!(chosen(10, "0,8", &[]), "1,4-7,9,12-15");
    }

    #[test]
    fn an_odd_thread_goes_to_a_core_that_is_already_split() {
        assert_eq!(chosen(1, "5", &[]), "13");
        assert_eq!(chosen(2, "0-3", &[]), "4,12");
        assert_eq!(chosen(3, "0", &[]), "1,8-9");
    }

    #[test]
    fn stays_near_each_device() {
        let (first, second) = ("0-3,8-11", "4-7,12-15");
        assert_eq!(chosen(4, "", &[second]), "4-5,12-13");
        assert_eq!(chosen(4, "", &[first, second]), "0,4,8,12");
        assert_eq!(chosen(8, "", &[first, second, second, second]), "0,4-6,8,12-14");
        assert_eq!(chosen(4, "4-6,12-14", &[second]), "0,7-8,15", "a free CPU is better than a near one");
    }
}
