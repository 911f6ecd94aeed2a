//! Settles which kind of CPU binding a step has, and gives each task its threads under it.

use std::collections::BTreeMap;

use muster_proto::pb::{ConfinementConfig, CoreList, CpuBindingKind as Kind, TaskBinding};

use super::BindError;
use super::layout::Layout;
use crate::CpuSet;
use crate::cpus::{Cpu, threads_of};

pub struct Bound {
    /// `Auto` if nothing asked for a binding. With task/affinity, the tasks then share all of the step's CPUs.
    pub kind: Kind,
    pub verbose: bool,
    pub lists: Vec<CoreList>,
    pub tasks: Vec<Option<CpuSet>>,
}

pub fn bind(
    cpus: &[&Cpu],
    tasks: usize,
    binding: &TaskBinding,
    config: &ConfinementConfig,
    mask_width: u32,
) -> Result<Bound, BindError> {
    let asked = binding.cpus.clone().unwrap_or_default();
    let site = config.default_binding.clone().filter(|_| config.bind_tasks).unwrap_or_default();
    let verbose = asked.verbose || site.verbose;
    let threads_per_core = binding.threads_per_core.filter(|count| *count > 0);
    let per_task = binding.cpus_per_task.unwrap_or(1).max(1) as usize;
    let fills = binding.fills_sockets || config.fills_sockets && !binding.cycles_sockets;
    let mut layout = Layout { cpus: limit_threads(cpus, threads_per_core), tasks, per_task, fills };

    let (kind, lists) = match (asked.kind(), site.kind()) {
        _ if cpus.is_empty() => (Kind::Auto, Vec::new()),
        (Kind::Auto, _) if !config.bind_tasks => (Kind::Auto, Vec::new()),
        (Kind::Auto, _) if threads_per_core.is_some() => (Kind::Threads, Vec::new()),
        (Kind::Auto, Kind::Auto) => {
            let kind = automatic(cpus, tasks.saturating_mul(per_task));
            // With as many tasks as sockets, none is to stay empty.
            layout.fills &= kind != Kind::Sockets;
            (if kind == Kind::Auto { config.fallback_binding() } else { kind }, Vec::new())
        }
        (Kind::Auto, kind) => (kind, site.lists),
        (kind, _) => (kind, asked.lists),
    };

    let whole = threads_of(cpus.iter().copied());
    let outside = |asked, available| {
        let mask = format!("0x{}", whole.mask(mask_width).to_uppercase());
        BindError::OutsideStep { mask, asked, available }
    };
    let in_turn = |resolve: &dyn Fn(CpuSet) -> Result<CpuSet, BindError>| {
        let list = |task| lists.get(task % lists.len().max(1)).filter(|list: &&CoreList| !list.cores.is_empty());
        let resolve = |task| resolve(list(task).ok_or(BindError::NoCpus)?.cores.iter().copied().collect());
        (0..tasks).map(resolve).collect::<Result<Vec<_>, _>>()
    };
    let sets = match kind {
        Kind::Auto if config.bind_tasks && !cpus.is_empty() => vec![whole.clone(); tasks],
        Kind::Auto | Kind::None => return Ok(Bound { kind, verbose, lists, tasks: vec![None; tasks] }),
        Kind::Threads => layout.threads(),
        Kind::Cores => layout.cores(),
        Kind::Sockets => layout.spread_over(|cpu| cpu.socket),
        Kind::Domains => layout.spread_over(|cpu| cpu.domain),
        Kind::Rank => {
            let threads = Vec::from_iter(threads_of(&layout.cpus).iter());
            threads.into_iter().cycle().take(tasks).map(|thread| CpuSet::from_iter([thread])).collect()
        }
        Kind::Map | Kind::Mask => in_turn(&|set| match set.is_within(&whole) {
            true => Ok(set),
            false => Err(outside(format!("CPU {set}"), whole.to_string())),
        })?,
        Kind::MapDomains | Kind::MaskDomains => {
            let domains = CpuSet::from_iter(layout.cpus.iter().map(|cpu| cpu.domain));
            in_turn(&|set| match set.is_within(&domains) {
                true => Ok(threads_of(layout.cpus.iter().filter(|cpu| set.contains(cpu.domain)))),
                false => Err(outside(format!("NUMA domain {set}"), format!("CPUs in {domains}"))),
            })?
        }
    };
    Ok(Bound { kind, verbose, lists, tasks: sets.into_iter().map(Some).collect() })
}

/// Binds to whole sockets, whole cores or threads, if the step has just as many of them as its tasks want CPUs.
fn automatic(cpus: &[&Cpu], wanted: usize) -> Kind {
    let matches = |id_and_size: fn(&Cpu) -> (u32, u32)| {
        let mut counts = BTreeMap::<(u32, u32), u32>::new();
        cpus.iter().for_each(|cpu| *counts.entry(id_and_size(cpu)).or_default() += 1);
        counts.len() == wanted && counts.iter().all(|((_, size), count)| count >= size)
    };
    if matches(|cpu| (cpu.socket, cpu.socket_size)) {
        Kind::Sockets
    } else if matches(|cpu| (cpu.core, cpu.core_size)) {
        Kind::Cores
    } else if [cpus.len(), cpus.iter().map(|cpu| cpu.threads.len()).sum()].contains(&wanted) {
        Kind::Threads
    } else {
        Kind::Auto
    }
}

/// Keeps only the first threads of each core.
fn limit_threads(cpus: &[&Cpu], threads_per_core: Option<u32>) -> Vec<Cpu> {
    let mut kept = Vec::new();
    for core in cpus.chunk_by(|a, b| a.core == b.core) {
        let mut room = threads_per_core.map_or(usize::MAX, |count| count as usize);
        for cpu in core {
            let threads = Vec::from_iter(cpu.threads.iter().copied().take(room));
            room -= threads.len();
            kept.extend((!threads.is_empty()).then(|| Cpu { threads, ..Cpu::clone(cpu) }));
        }
    }
    kept
}
