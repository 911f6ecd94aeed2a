//! The settings of accounts, limits, billing and history.

use itertools::Itertools;
use muster_proto::{MILLION, Seconds, UNLIMITED, pb};

use super::Error;
use super::lines::excerpt;
use super::report::Report;
use super::setting::{Section, Setting};
use crate::{size, tres};

const ENFORCE: &str = "AccountingStorageEnforce";
const DAY: Seconds = 24 * 3600;

pub fn read(settings: &Section, state_dir: &str, report: &mut Report) -> Result<pb::AccountingConfig, Error> {
    let enforces = |words: &[&'static str]| words.iter().chain(&["all"]).any(|word| settings.has(ENFORCE, word));
    let is_private = |word| settings.has("PrivateData", word) || settings.has("PrivateData", "all");
    let keep = |key| Ok::<_, Error>(settings.read(key, retention)?.unwrap_or(0));
    let over_run = |minutes: &Setting| if minutes.is_unlimited() { Ok(UNLIMITED) } else { minutes.time_limit() };
    Ok(pb::AccountingConfig {
        enforce_associations: enforces(&["associations", "1", "limits", "2", "safe", "qos", "wckeys"]),
        enforce_limits: enforces(&["limits", "2", "safe"]),
        enforce_qos: enforces(&["qos"]),
        enforce_safe: enforces(&["safe"]),
        tres: settings.read("AccountingStorageTRES", |list| tracked(list, report))?.unwrap_or_default(),
        private_data: Some(pb::PrivateData {
            accounts: is_private("accounts") || is_private("account"),
            events: is_private("events") || is_private("event"),
            jobs: is_private("jobs") || is_private("job"),
            nodes: is_private("nodes") || is_private("node"),
            partitions: is_private("partitions") || is_private("partition"),
            reservations: is_private("reservations") || is_private("reservation"),
            usage: is_private("usage"),
            users: is_private("users") || is_private("user"),
        }),
        reservation_over_run: settings.read("ResvOverRun", over_run)?.unwrap_or(0),
        keep_jobs: keep("PurgeJobAfter")?,
        keep_events: keep("PurgeEventAfter")?,
        keep_transactions: keep("PurgeTXNAfter")?,
        archive_dir: settings.read("ArchiveDir", Setting::directory)?.unwrap_or_default(),
        completion_log: match settings.has("JobCompType", "filetxt") {
            true => settings
                .get("JobCompLoc")
                .map_or("/var/log/slurm_jobcomp.log".into(), |file| completion_log(file, state_dir, report)),
            false => String::new(),
        },
    })
}

/// Slurm starts a relative path at its controller's working directory, which may be that of its state.
fn completion_log(file: &Setting, state_dir: &str, report: &mut Report) -> String {
    if file.value.starts_with('/') {
        return file.value.to_string();
    }
    let path = format!("{state_dir}/{}", file.value.trim_start_matches("./"));
    report.warn(file.error(format!("this is not an absolute path, so the file is {}", excerpt(&path))));
    path
}

/// As in slurmdbd.conf, a bare number is months. A month is 31 days here, so that nothing goes early.
fn retention(setting: &Setting) -> Result<Seconds, Error> {
    if setting.is("NONE") || setting.is_unlimited() {
        return Ok(0);
    }
    let (count, unit) =
        setting.value.split_at(setting.value.find(|c: char| !c.is_ascii_digit()).unwrap_or(setting.value.len()));
    let units = [("", 31 * DAY), ("month", 31 * DAY), ("day", DAY), ("hour", 3600), ("second", 1)];
    let unit = unit.trim().to_ascii_lowercase();
    let length =
        units.iter().find(|(name, _)| *name == unit || unit.strip_suffix('s') == Some(name) && !name.is_empty());
    let seconds =
        size::parse_digits::<Seconds>(count).zip(length).and_then(|(count, (_, length))| count.checked_mul(*length));
    seconds
        .filter(|&seconds| seconds > 0)
        .ok_or_else(|| setting.error("expected a time such as 12months, 30days or 6hours, or NONE"))
}

/// The TRES of an item, or None with a warning if it is one that Muster does not measure.
fn measured(setting: &Setting, name: &str, report: &mut Report) -> Result<Option<String>, Error> {
    let name =
        tres::canonical(name).ok_or_else(|| setting.error("expected CPU, Mem, Node, GRES/NAME or License/NAME"))?;
    if !tres::is_measured(&name) {
        report.warn(setting.error("not supported: it is not measured"));
    }
    Ok(Some(name).filter(|name| tres::is_measured(name)))
}

fn tracked(list: &Setting, report: &mut Report) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for item in list.items() {
        let name = measured(&list.part(item), item, report)?;
        names.extend(name.filter(|name| name.contains('/')));
    }
    Ok(names.into_iter().unique().collect())
}

/// A weight of memory is for each MiB, unless a suffix says for which size.
pub fn billing_weights(list: &Setting) -> Result<Vec<pb::BillingWeight>, Error> {
    let mut weights: Vec<pb::BillingWeight> = Vec::new();
    for item in list.items() {
        let setting = list.part(item);
        let (name, weight) = item.split_once('=').ok_or_else(|| setting.error("expected TRES=WEIGHT"))?;
        let name = tres::canonical(name.trim())
            .ok_or_else(|| setting.error("expected CPU, Mem, Node, GRES/NAME or License/NAME"))?;
        let weight = weight.trim().to_ascii_uppercase();
        let weight = weight.strip_suffix('B').filter(|size| size.ends_with(char::is_alphabetic)).unwrap_or(&weight);
        let suffix = weight.chars().last().and_then(|last| "KMGTP".find(last));
        let number = weight[..weight.len() - usize::from(suffix.is_some())].parse::<f64>().ok();
        let number = number.filter(|number| (0.0..=1e9).contains(number));
        let number = number
            .ok_or_else(|| setting.error("expected a weight from 0 to 1000000000, and perhaps K, M, G, T or P"))?;
        let power =
            suffix.map_or(0, |position| position as i32 + 1 - if name == muster_proto::tres::MEMORY { 2 } else { 0 });
        // A thousand times as many units keep the digits of a weight such as 0.000244141.
        let per = 1000 << (10 * power.max(0));
        let millionths = (number * 1024f64.powi(-power.min(0)) * 1000.0 * MILLION as f64).round() as u64;
        weights.push(pb::BillingWeight { tres: name, millionths, per });
    }
    let mut last = weights.into_iter().rev().unique_by(|weight| weight.tres.clone()).collect_vec();
    last.reverse();
    Ok(last)
}
