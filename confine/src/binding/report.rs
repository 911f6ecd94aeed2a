//! Tells a task of its binding in Slurm's forms: the `SLURM_CPU_BIND` variables and the lines of `verbose`.

use muster_proto::pb::CpuBindingKind as Kind;
use nix::unistd::Pid;

use super::cpus::Bound;
use super::gpus::Gpu;
use crate::CpuSet;

/// Well under the 128 KiB beyond which one variable makes `execve` fail.
const LONGEST_LIST: usize = 64 << 10;

pub fn variables(bound: &Bound, mask_width: u32) -> Vec<(&'static str, String)> {
    let lists = || bound.lists.iter().map(|list| CpuSet::from_iter(list.cores.iter().copied()));
    let maps = || comma_separated(lists().map(|list| list.to_string()));
    let masks = || comma_separated(lists().map(|list| list.mask(0)));
    let generated = |tasks| {
        let sets = bound.tasks.iter().flatten().take(tasks);
        comma_separated(sets.map(|set| format!("0x{}", set.mask(mask_width).to_uppercase())))
    };
    let (kind, list) = match bound.kind {
        Kind::Auto if bound.tasks.iter().all(Option::is_none) => return Vec::new(),
        Kind::Auto => ("mask_cpu:", generated(1)),
        Kind::Threads | Kind::Cores | Kind::Sockets | Kind::Domains => ("mask_cpu:", generated(usize::MAX)),
        Kind::None => ("none", String::new()),
        Kind::Rank => ("rank", String::new()),
        Kind::Map => ("map_cpu:", maps()),
        Kind::Mask => ("mask_cpu:", masks()),
        Kind::MapDomains => ("map_ldom:", maps()),
        Kind::MaskDomains => ("mask_ldom:", masks()),
    };
    if list.len() > LONGEST_LIST {
        return Vec::new();
    }
    let verbosity = if bound.verbose { "verbose" } else { "quiet" };
    vec![
        ("SLURM_CPU_BIND", format!("{verbosity},{kind}{list}")),
        ("SLURM_CPU_BIND_LIST", list),
        ("SLURM_CPU_BIND_TYPE", kind.into()),
        ("SLURM_CPU_BIND_VERBOSE", verbosity.into()),
    ]
}

#[derive(Clone, Debug, PartialEq)]
pub struct CpuReport {
    pub kind: Kind,
    pub rank: u32,
    /// Its place among the node's tasks.
    pub local: usize,
}

impl CpuReport {
    pub fn line(&self, node: &str, cpus: Option<&CpuSet>, pid: Pid) -> String {
        let Self { kind, rank, local } = self;
        let kind = match kind {
            _ if cpus.is_none() => "NONE",
            Kind::Rank => "RANK",
            Kind::Map => "MAP ",
            Kind::MapDomains => "LDMAP ",
            Kind::MaskDomains => "LDMASK",
            _ => "MASK",
        };
        let mask = cpus.map_or("0".into(), |cpus| cpus.mask(0) + " set");
        format!("cpu-bind={kind} - {node}, task {rank:2} {local:2} [{pid}]: mask 0x{mask}\n")
    }
}

pub fn gpu_line(gpus: &[Gpu], places: &[usize]) -> String {
    let own = || places.iter().map(|place| &gpus[*place]);
    format!(
        "gpu-bind: usable_gres=0x{}; bit_alloc=0x{}; local_inx={}; global_list={}; local_list={}\n",
        CpuSet::from_iter(own().map(|gpu| gpu.visible)).mask(0).to_uppercase(),
        CpuSet::from_iter(gpus.iter().map(|gpu| gpu.number)).mask(0).to_uppercase(),
        gpus.len(),
        comma_separated(own().map(|gpu| gpu.number.to_string())),
        comma_separated(own().map(|gpu| gpu.visible.to_string())),
    )
}

fn comma_separated(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(",")
}
