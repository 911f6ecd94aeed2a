//! TRES as Slurm writes them.

use itertools::Itertools;
use muster_proto::tres::{BILLING, CPU, MEMORY, NODE, Tres};
use muster_proto::{MILLION, pb};

use crate::output::text::memory;

/// What every site has, in the order of Slurm's ids, which count from 1.
pub const BUILT_IN: [&str; 8] = [CPU, MEMORY, "energy", NODE, BILLING, "fs/disk", "vmem", "pages"];

/// Its kind in lower case, and its name as it is. None if Slurm has no such kind.
pub fn canonical(text: &str) -> Option<String> {
    let (kind, name) = text.split_once('/').unwrap_or((text, ""));
    match (kind.to_ascii_lowercase().as_str(), name) {
        (kind @ (CPU | MEMORY | NODE | BILLING | "energy" | "vmem" | "pages"), "") => Some(kind.to_owned()),
        (kind @ ("gres" | "license" | "bb" | "fs" | "ic"), name) if !name.is_empty() => Some(format!("{kind}/{name}")),
        _ => None,
    }
}

pub fn is_measured(name: &str) -> bool {
    matches!(name.split('/').next(), Some(CPU | MEMORY | NODE | BILLING | "gres" | "license"))
}

/// The built-in ones, and those of `AccountingStorageTRES`, each with Slurm's id. A type of GRES brings its name along.
pub fn tracked(site: &pb::SiteConfig) -> Vec<(u32, &str)> {
    let added = site.accounting.iter().flat_map(|config| &config.tres);
    let added = added.flat_map(|name| {
        [name.split_once(':').filter(|_| name.starts_with("gres/")).map_or(name.as_str(), |(untyped, _)| untyped), name]
    });
    (1..).zip(BUILT_IN).chain((1001..).zip(added.unique())).collect()
}

/// Such as `4`, or for memory `2G`.
pub fn amount(name: &str, amount: u64) -> String {
    if name == MEMORY { memory(amount) } else { amount.to_string() }
}

/// Such as `billing=2,cpu=2,mem=200M,node=1`: those that the site tracks, by name.
pub fn show(amounts: &Tres, site: &pb::SiteConfig) -> String {
    let tracked = tracked(site);
    let shown = amounts.iter().filter(|(name, _)| tracked.iter().any(|(_, each)| each == name));
    shown.map(|(name, &count)| format!("{name}={}", amount(name, count))).join(",")
}

/// As `TRESBillingWeights` takes them.
pub fn show_weights(weights: &[pb::BillingWeight]) -> String {
    let show = |weight: &pb::BillingWeight| {
        let power = (weight.per / 1000).max(1).ilog2() as usize / 10;
        let suffixes = ["", "K", "M", "G", "T", "P"];
        let suffix = suffixes.get(if weight.tres == MEMORY && power > 0 { power + 2 } else { power }).unwrap_or(&"");
        format!("{}={}{suffix}", weight.tres, weight.millionths as f64 / (1000 * MILLION) as f64)
    };
    weights.iter().map(show).join(",")
}
