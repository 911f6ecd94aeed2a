//! One line of gres.conf.

use std::collections::BTreeSet;

use muster_proto::pb;

use crate::conf::Error;
use crate::conf::lines::Place;
use crate::conf::report::Report;
use crate::conf::setting::{SHORT, Section, Setting};
use crate::size;

/// Slurm's GRES that are shares of a GPU, so that their `File` is not one for each unit.
const SHARES: [&str; 2] = ["mps", "shard"];

pub struct Entry {
    pub name: String,
    pub model: String,
    pub count: u64,
    pub count_only: bool,
    pub files: Vec<String>,
    /// Those close to its devices. Empty if the line does not say.
    pub cores: BTreeSet<u32>,
    pub place: Place,
}

impl Entry {
    pub fn read(line: &Section, report: &mut Report) -> Result<Self, Error> {
        let name = line.head("Name");
        let mut files =
            line.latest(&["File", "Files"]).map(|list| report.expand(list)).transpose()?.unwrap_or_default();
        let count = line.read("Count", |count| {
            size::parse_count(&count.value).ok_or_else(|| count.error("expected COUNT[K|M|G|T|P]"))
        })?;
        let count = count.unwrap_or(files.len().max(1) as u64);
        let count_only = line.has("Flags", "CountOnly");
        if SHARES.contains(&&*name.value) {
            let cause = format!("{} is not supported: its units are counted, but tied to no GPU", name.value);
            report.warn(Place::whole(&name.place.file).error(cause));
            files.clear();
        } else if count_only {
            files.clear();
        } else if !files.is_empty() && count != files.len() as u64 {
            return Err(name.place.error(format!("Count is {count}, but File names {} devices", files.len())));
        }
        let mut cores = BTreeSet::new();
        if let Some(list) = line.latest(&["Cores", "CPUs"]) {
            cores = core_numbers(list, report)?;
            if files.is_empty() {
                report.warn(list.error("it has no effect, since the line names no devices"));
            }
        }
        let model = line.text("Type").unwrap_or_default().to_owned();
        Ok(Self { name: name.value.to_string(), model, count, count_only, files, cores, place: name.place.clone() })
    }

    /// On a node with `node_cores` cores. A device that is tied to none is as close to one as to another.
    pub fn close_cores(&self, node_cores: u32) -> pb::CoreList {
        let listed: Vec<_> = self.cores.range(..node_cores).copied().collect();
        pb::CoreList { cores: if listed.is_empty() { (0..node_cores).collect() } else { listed } }
    }
}

/// A list such as `0-3,8`, perhaps in brackets.
fn core_numbers(list: &Setting, report: &mut Report) -> Result<BTreeSet<u32>, Error> {
    let mut cores = BTreeSet::new();
    for item in list.part(list.value.trim_matches(['[', ']'])).items() {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = size::parse_digits::<u32>(first).zip(size::parse_digits::<u32>(last));
        let range = range.filter(|&(first, last)| first <= last && last < SHORT);
        let (first, last) = range.ok_or_else(|| list.error("expected core numbers, as in 0-3,8"))?;
        report.spend(list, (last - first + 1) as usize)?;
        cores.extend(first..=last);
    }
    Ok(cores)
}
