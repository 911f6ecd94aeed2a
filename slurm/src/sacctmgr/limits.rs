//! The names of limits, and their values as they are typed and shown.

use itertools::Itertools;
use muster_proto::UNLIMITED;
use muster_proto::pb::{self, Limit, LimitKind, LimitKind::*};
use muster_proto::tres::{CPU, MEMORY, NODE};

use super::line::Term;
use super::settings::check_length;
use super::{Draft, Result};
use crate::options::abbreviates;
use crate::output::text::long_duration;
use crate::size::{parse_count, parse_digits, parse_mebibytes};
use crate::time::parse_limit;
use crate::tres;

/// A kind of limit, and one TRES of it if the name is one of the older ones, such as `GrpCPUs`.
pub(super) type Named = (LimitKind, &'static str);

/// Heading, other spellings and width. An abbreviation means the first that it fits.
#[rustfmt::skip]
const NAMES: &[(&str, &[&str], i32, Named)] = &[
    ("GrpCPUs", &[], 8, (GrpTres, CPU)),
    ("GrpCPUMins", &[], 11, (GrpTresMins, CPU)),
    ("GrpCPURunMins", &[], 13, (GrpTresRunMins, CPU)),
    ("GrpJobs", &[], 7, (GrpJobs, "")),
    ("GrpJobsAccrue", &[], 13, (GrpJobsAccrue, "")),
    ("GrpMem", &["GrpMemory"], 7, (GrpTres, MEMORY)),
    ("GrpNodes", &[], 8, (GrpTres, NODE)),
    ("GrpSubmit", &["GrpSubmitJobs"], 9, (GrpSubmitJobs, "")),
    ("GrpTRES", &[], 13, (GrpTres, "")),
    ("GrpTRESMins", &[], 13, (GrpTresMins, "")),
    ("GrpTRESRunMins", &[], 13, (GrpTresRunMins, "")),
    ("GrpWall", &[], 11, (GrpWall, "")),
    ("MaxCPUs", &["MaxCPUsPerJob"], 8, (MaxTres, CPU)),
    ("MaxCPUsPU", &["MaxCPUsPerUser"], 9, (MaxTresPerUser, CPU)),
    ("MaxCPUMins", &["MaxCPUMinsPerJob"], 11, (MaxTresMins, CPU)),
    ("MaxJobs", &[], 7, (MaxJobs, "")),
    ("MaxJobsAccrue", &[], 13, (MaxJobsAccrue, "")),
    ("MaxJobsAccruePA", &["MaxJobsAccruePerAccount"], 15, (MaxJobsAccruePerAccount, "")),
    ("MaxJobsAccruePU", &["MaxJobsAccruePerUser"], 15, (MaxJobsAccrue, "")),
    ("MaxJobsPU", &["MaxJobsPerUser"], 9, (MaxJobs, "")),
    ("MaxJobsPA", &["MaxJobsPerAccount", "MaxJobsPerAcct"], 9, (MaxJobsPerAccount, "")),
    ("MaxNodes", &["MaxNodesPerJob"], 8, (MaxTres, NODE)),
    ("MaxNodesPU", &["MaxNodesPerUser"], 10, (MaxTresPerUser, NODE)),
    ("MaxSubmit", &["MaxSubmitJobs"], 9, (MaxSubmitJobs, "")),
    ("MaxSubmitPU", &["MaxSubmitJobsPerUser", "MaxSubmitJobsPU"], 11, (MaxSubmitJobs, "")),
    ("MaxSubmitPA", &["MaxSubmitJobsPerAccount", "MaxSubmitJobsPA"], 11, (MaxSubmitJobsPerAccount, "")),
    ("MaxTRES", &["MaxTRESPerJob", "MaxTRESPJ"], 13, (MaxTres, "")),
    ("MaxTRESPA", &["MaxTRESPerAccount", "MaxTRESPerAcct"], 13, (MaxTresPerAccount, "")),
    ("MaxTRESPerNode", &["MaxTRESPN"], 14, (MaxTresPerNode, "")),
    ("MaxTRESPU", &["MaxTRESPerUser"], 13, (MaxTresPerUser, "")),
    ("MaxTRESMins", &["MaxTRESMinsPerJob", "MaxTRESMinsPJ"], 13, (MaxTresMins, "")),
    ("MaxTRESRunMinsPA", &["MaxTRESRunMinsPerAccount"], 15, (MaxTresRunMinsPerAccount, "")),
    ("MaxTRESRunMinsPU", &["MaxTRESRunMinsPerUser"], 15, (MaxTresRunMinsPerUser, "")),
    ("MaxWall", &["MaxWallDurationPerJob"], 11, (MaxWall, "")),
    ("MinCPUs", &["MinCPUsPerJob"], 8, (MinTres, CPU)),
    ("MinPrioThres", &["MinPrioThreshold"], 12, (MinPrioThreshold, "")),
    ("MinTRES", &["MinTRESPerJob"], 13, (MinTres, "")),
];

/// The order in which settings are listed.
#[rustfmt::skip]
const LISTED: &[LimitKind] = &[
    GrpJobs, GrpJobsAccrue, GrpSubmitJobs, GrpTres, GrpTresMins, GrpTresRunMins, GrpWall, MaxJobsPerAccount, MaxJobs,
    MaxJobsAccruePerAccount, MaxJobsAccrue, MaxSubmitJobsPerAccount, MaxSubmitJobs, MaxTresPerAccount, MaxTres,
    MaxTresPerNode, MaxTresPerUser, MinTres, MaxTresMins, MaxTresRunMinsPerAccount, MaxTresRunMinsPerUser, MaxWall,
    MinPrioThreshold,
];

/// With its heading and width.
pub(super) fn named(word: &str) -> Option<(&'static str, i32, Named)> {
    let fits = |name: &&str| abbreviates(word, name, 4);
    let found = NAMES.iter().find(|(heading, others, ..)| fits(heading) || others.iter().any(fits));
    found.map(|&(heading, _, width, named)| (heading, width, named))
}

pub(super) fn is_time(kind: LimitKind) -> bool {
    matches!(kind, GrpWall | MaxWall)
}

/// Slurm writes one and a half as `1.50G`.
fn parse_amount(name: &str, text: &str) -> Option<u64> {
    let parse = if name == MEMORY { parse_mebibytes } else { parse_count };
    let Some((whole, rest)) = text.split_once('.') else { return parse(text) };
    let (digits, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    Some(parse(&format!("{whole}{digits}{unit}"))? / 10u64.checked_pow(digits.len().try_into().ok()?)?)
}

fn check_tres(draft: &mut Draft, name: &str) -> Result<()> {
    let site = draft.manager.site;
    let is_known = match name.split_once('/') {
        Some(("gres", gres)) => site.gres_types.iter().any(|each| Some(each.as_str()) == gres.split(':').next()),
        Some(("license", license)) => site.licenses.iter().any(|each| each.name == license),
        _ => true,
    };
    if !tres::is_measured(name) {
        draft.warn(format!("a limit on {name} is kept, but has no effect: it is not measured"));
    } else if !is_known && !tres::tracked(site).iter().any(|(_, each)| *each == name) {
        if !draft.is_loading {
            return Err(format!("sacctmgr: error: no TRES known by type {name}").into());
        }
        draft.warn(format!("a limit on {name} is kept, but the cluster has none"));
    }
    Ok(())
}

/// False if the term names no limit that such a record can have.
pub(super) fn set(draft: &mut Draft, limits: &mut Vec<Limit>, of_qos: bool, term: &Term) -> Result<bool> {
    let Some((.., (kind, only))) = named(&term.key).filter(|(.., (kind, _))| of_qos || !kind.is_for_qos_only()) else {
        return Ok(false);
    };
    let mut values = Vec::new();
    if is_time(kind) {
        let seconds = term.read("a time such as 90 or 1-12:00:00, or -1", parse_limit)?;
        values.push((String::new(), seconds.filter(|&seconds| seconds != UNLIMITED).map(u64::from)));
    } else if !kind.counts_tres() {
        values.push((String::new(), term.read("a whole number, or -1", parse_digits::<u32>)?.map(u64::from)));
    } else if !only.is_empty() {
        values.push((only.into(), term.read("a whole number, or -1", |text| parse_amount(only, text))?));
    } else if matches!(term.single()?, "" | "-1") {
        limits.retain(|limit| limit.kind() != kind);
    } else {
        let bad = || term.bad("TRES=COUNT,... such as cpu=8,mem=4G,gres/gpu=-1");
        for item in term.items() {
            let (name, amount) = item.split_once('=').ok_or_else(bad)?;
            let name = tres::canonical(name.trim()).ok_or_else(bad)?;
            let amount = Some(amount.trim()).filter(|amount| *amount != "-1");
            let amount = amount.map(|amount| parse_amount(&name, amount).ok_or_else(bad)).transpose()?;
            amount.map_or(Ok(()), |_| check_tres(draft, &name))?;
            values.push((name, amount));
        }
    }
    for (tres, value) in values {
        limits.retain(|limit| limit.kind() != kind || limit.tres != tres);
        if value.is_some() && kind >= GrpJobsAccrue {
            draft.warn(format!("{} is kept, but has no effect", kind.keyword(of_qos)));
        }
        limits.extend(value.map(|value| Limit { kind: kind.into(), tres, value }));
        check_length(limits)?;
    }
    limits.sort_by(|a, b| (a.kind, &a.tres).cmp(&(b.kind, &b.tres)));
    Ok(true)
}

/// Empty if there is no such limit.
pub(super) fn show(limits: &[Limit], (kind, only): Named) -> String {
    let chosen = limits.iter().filter(|limit| limit.kind() == kind && (only.is_empty() || limit.tres == only));
    let text = |pb::Limit { tres, value, .. }: &Limit| match () {
        () if is_time(kind) => long_duration((*value).try_into().unwrap_or(UNLIMITED)),
        () if tres.is_empty() || !only.is_empty() => value.to_string(),
        () => format!("{tres}={}", tres::amount(tres, *value)),
    };
    chosen.sorted_by_key(|limit| &limit.tres).map(text).join(",")
}

/// Each kind that is set, under its keyword.
pub(super) fn listed(limits: &[Limit], of_qos: bool) -> impl Iterator<Item = (&'static str, String)> {
    let all = LISTED.iter().map(move |&kind| (kind.keyword(of_qos), show(limits, (kind, ""))));
    all.filter(|(_, value)| !value.is_empty())
}
