//! The values that say where tasks go: `--distribution`, `--hint`, `-B`, `--cpu-bind` and `--gpu-bind`.

use itertools::Itertools;
use muster_proto::pb::{self, CoreList, CpuBinding, CpuBindingKind, GpuBinding, GpuBindingKind};

use super::Error;
use super::values::Arg;
use crate::size::parse_digits;

/// The CPUs or GPUs that a map or mask list may name, once its repeats are written out.
const LISTED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Distribution {
    pub nodes: Option<pb::Distribution>,
    pub plane_size: u32,
    /// Unset leaves it to the site.
    pub fills_sockets: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hint {
    ComputeBound,
    MemoryBound,
    Multithread,
    NoMultithread,
}

impl Arg<'_> {
    /// `NODES[:SOCKETS[:CORES]][,Pack|NoPack]`.
    pub(super) fn distribution(&self) -> Result<Distribution, Error> {
        let text = self.str()?.trim().to_ascii_lowercase();
        let methods = text.split(',').filter(|part| !["pack", "nopack"].contains(part));
        let methods = methods.at_most_one().map_err(|_| self.invalid())?.unwrap_or("*");
        if let Some(size) = methods.strip_prefix("plane") {
            let size = size.strip_prefix('=').map(str::to_owned).or(self.context.variable("SLURM_DIST_PLANESIZE"));
            let plane_size = size.and_then(|size| parse_digits(&size)).filter(|&size| size > 0);
            let invalid = "Invalid plane size or size not specified\nInvalid --distribution specification";
            let plane_size = plane_size.ok_or_else(|| Error::Invalid(invalid.into()))?;
            return Ok(Distribution { nodes: Some(pb::Distribution::Plane), plane_size, fills_sockets: None });
        }
        let parts = methods.split(':').collect_vec();
        let nodes = match parts[0] {
            "*" | "" => None,
            "block" => Some(pb::Distribution::Block),
            "cyclic" => Some(pb::Distribution::Cyclic),
            "arbitrary" | "hostfile" => Some(pb::Distribution::Arbitrary),
            _ => return Err(self.invalid()),
        };
        if parts.len() > 3 || !parts[1..].iter().all(|part| ["", "*", "block", "cyclic", "fcyclic"].contains(part)) {
            return Err(self.invalid());
        }
        let fills_sockets = parts.get(1).filter(|part| !["", "*"].contains(part)).map(|&part| part == "block");
        Ok(Distribution { nodes, plane_size: 0, fills_sockets })
    }

    pub(super) fn hint(&self) -> Result<Hint, Error> {
        let hints = [
            ("compute_bound", Hint::ComputeBound),
            ("memory_bound", Hint::MemoryBound),
            ("multithread", Hint::Multithread),
            ("nomultithread", Hint::NoMultithread),
        ];
        let read = |word: &str| {
            let found = hints.iter().find(|(name, _)| word.trim().eq_ignore_ascii_case(name)).map(|&(_, hint)| hint);
            found.ok_or_else(|| Error::Failed(format!("unrecognized --hint argument \"{word}\", see --hint=help")))
        };
        // Of several, the last holds.
        self.str()?.split(',').try_fold(Hint::Multithread, |_, word| read(word))
    }

    /// `-B`. Each part is a least count, the low end of a range, or `*` for any.
    pub(super) fn sockets_cores_threads(&self) -> Result<[Option<u32>; 3], Error> {
        let mut counts = [None; 3];
        let places = counts.iter_mut().zip(["first", "second", "third"]);
        for ((count, place), part) in places.zip(self.str()?.trim().splitn(3, ':')) {
            if !["", "*"].contains(&part) {
                let least = parse_digits(part.split_once('-').map_or(part, |(least, _)| least));
                let invalid = || Error::Failed(format!("Invalid numeric value \"{part}\" for {place} arg of -B."));
                *count = Some(least.filter(|&least: &u32| least > 0).ok_or_else(invalid)?);
            }
        }
        Ok(counts)
    }

    pub(super) fn cpu_binding(&self) -> Result<CpuBinding, Error> {
        let text = self.str()?.trim().to_ascii_lowercase();
        let mut binding = CpuBinding::default();
        let mut words = text.split(',').filter(|word| !word.is_empty()).peekable();
        while let Some(word) = words.next() {
            let unrecognized = || {
                Error::FatalAfter(
                    format!("unrecognized --cpu-bind argument \"{word}\""),
                    "Failed to parse --cpu-bind= values.",
                )
            };
            let (name, first) = word.split_once([':', '=']).unwrap_or((word, ""));
            let (kind, read): (_, Option<ItemReader>) = match name {
                "q" | "quiet" | "v" | "verbose" => {
                    binding.verbose = name.starts_with('v');
                    continue;
                }
                "no" | "none" => (CpuBindingKind::None, None),
                "rank" => (CpuBindingKind::Rank, None),
                "thread" | "threads" => (CpuBindingKind::Threads, None),
                "core" | "cores" => (CpuBindingKind::Cores, None),
                "socket" | "sockets" => (CpuBindingKind::Sockets, None),
                "ldom" | "ldoms" | "rank_ldom" => (CpuBindingKind::Domains, None),
                "map_cpu" | "mapcpu" => (CpuBindingKind::Map, Some(map_item)),
                "mask_cpu" | "maskcpu" => (CpuBindingKind::Mask, Some(mask_item)),
                "map_ldom" => (CpuBindingKind::MapDomains, Some(map_item)),
                "mask_ldom" => (CpuBindingKind::MaskDomains, Some(mask_item)),
                _ => return Err(unrecognized()),
            };
            binding.set_kind(kind);
            binding.lists = match read {
                // Commas part both the words and a list's items.
                Some(read) => {
                    let is_item = |word: &&str| read(word.split('*').next().unwrap_or_default()).is_some();
                    let items = [first].into_iter().chain(words.peeking_take_while(is_item));
                    lists(items, read).ok_or_else(unrecognized)?
                }
                None => Vec::new(),
            };
        }
        Ok(binding)
    }

    /// `[verbose,]TYPE[:VALUE]`.
    pub(super) fn gpu_binding(&self) -> Result<GpuBinding, Error> {
        let given = self.str()?.trim();
        let text = given.to_ascii_lowercase();
        let (verbose, text) = text.strip_prefix("verbose").map_or((false, &*text), |rest| (true, rest));
        let text = text.trim_start_matches(',');
        let count = |text| parse_digits(text).filter(|&count: &u32| count > 0);
        let parts = match text.split_once(':').unwrap_or((text, "")) {
            ("" | "none", "") => Some((GpuBindingKind::None, 0, Vec::new())),
            ("closest", "") => Some((GpuBindingKind::Closest, 0, Vec::new())),
            ("per_task", gpus) => count(gpus).map(|gpus| (GpuBindingKind::PerTask, gpus, Vec::new())),
            ("single", tasks) => count(tasks).map(|tasks| (GpuBindingKind::Single, tasks, Vec::new())),
            ("map_gpu", list) => lists(list.split(','), map_item).map(|lists| (GpuBindingKind::Lists, 0, lists)),
            ("mask_gpu", list) => lists(list.split(','), mask_item).map(|lists| (GpuBindingKind::Lists, 0, lists)),
            _ => None,
        };
        let (kind, count, lists) =
            parts.ok_or_else(|| Error::Invalid(format!("Invalid --gpu-bind argument: gpu:{given}")))?;
        Ok(GpuBinding { kind: kind.into(), count, lists, verbose })
    }
}

/// Reads the numbers that one task gets.
type ItemReader = fn(&str) -> Option<Vec<u32>>;

/// Each item is `VALUE` or `VALUE*TIMES`.
fn lists<'a>(items: impl Iterator<Item = &'a str>, read: ItemReader) -> Option<Vec<CoreList>> {
    let (mut lists, mut room) = (Vec::new(), LISTED);
    for item in items {
        let (value, times) = item.split_once('*').unwrap_or((item, "1"));
        let (cores, times) = (read(value)?, parse_digits(times).filter(|&times: &usize| times > 0)?);
        room = room.checked_sub(cores.len().checked_mul(times)?)?;
        lists.extend(std::iter::repeat_n(CoreList { cores }, times));
    }
    Some(lists)
}

fn map_item(text: &str) -> Option<Vec<u32>> {
    let number = text.strip_prefix("0x").map_or(parse_digits(text), |hex| u32::from_str_radix(hex, 16).ok())?;
    Some(vec![number]).filter(|_| (number as usize) < LISTED)
}

/// The set bits of a hexadecimal number of any length. A task must get something.
fn mask_item(text: &str) -> Option<Vec<u32>> {
    let digits: Option<Vec<_>> =
        text.strip_prefix("0x").unwrap_or(text).chars().rev().map(|c| c.to_digit(16)).collect();
    let bits = digits?.into_iter().flat_map(|digit| (0..4).map(move |bit| digit >> bit & 1 == 1));
    Some((0..).zip(bits).filter_map(|(number, set)| set.then_some(number)).collect_vec()).filter(|set| !set.is_empty())
}
