//! The settings of job priority, per-user damping among them.

use muster_proto::{UNLIMITED, pb};

use super::Error;
use super::report::Report;
use super::setting::{LONG, Section, Setting};
use crate::size;

const WEEK: u32 = 7 * 24 * 3600;

const USAGE_RESETS: [(&str, pb::UsageReset); 7] = [
    ("NONE", pb::UsageReset::None),
    ("NOW", pb::UsageReset::Now),
    ("DAILY", pb::UsageReset::Daily),
    ("WEEKLY", pb::UsageReset::Weekly),
    ("MONTHLY", pb::UsageReset::Monthly),
    ("QUARTERLY", pb::UsageReset::Quarterly),
    ("YEARLY", pb::UsageReset::Yearly),
];

pub fn read(settings: &Section, report: &mut Report) -> Result<pb::PriorityConfig, Error> {
    let weight = |key| Ok::<_, Error>(settings.number(key, 0..=u32::MAX)?.unwrap_or(0));
    let flag = |word| settings.has("PriorityFlags", word);
    // Under 0, every job has the full factor at once.
    let max_age = |setting: &Setting| setting.time_limit().map(|age| age.max(1));
    let calc_period = |setting: &Setting| match setting.duration()? {
        0 | UNLIMITED => Err(setting.error("it must be a second or more, and limited")),
        period => Ok(period),
    };
    let mut priority = pb::PriorityConfig {
        multifactor: false,
        age_weight: weight("PriorityWeightAge")?,
        size_weight: weight("PriorityWeightJobSize")?,
        partition_weight: weight("PriorityWeightPartition")?,
        tres_weights: settings.read("PriorityWeightTRES", |list| tres_weights(list, report))?.unwrap_or_default(),
        max_age: settings.read("PriorityMaxAge", max_age)?.unwrap_or(WEEK),
        favor_small: settings.flag("PriorityFavorSmall")?.unwrap_or(false),
        small_relative_to_time: flag("SMALL_RELATIVE_TO_TIME"),
        accrue_always: flag("ACCRUE_ALWAYS"),
        raw_partition_factor: flag("NO_NORMAL_PART") || flag("NO_NORMAL_ALL"),
        raw_tres_factor: flag("NO_NORMAL_TRES") || flag("NO_NORMAL_ALL"),
        user_damping: settings.read("PriorityUserDamping", damping)?.unwrap_or_default(),
        fair_share_weight: weight("PriorityWeightFairshare")?,
        qos_weight: weight("PriorityWeightQOS")?,
        association_weight: weight("PriorityWeightAssoc")?,
        raw_qos_factor: flag("NO_NORMAL_QOS") || flag("NO_NORMAL_ALL"),
        raw_association_factor: flag("NO_NORMAL_ASSOC") || flag("NO_NORMAL_ALL"),
        half_life: settings
            .read("PriorityDecayHalfLife", Setting::duration)?
            .map_or(WEEK, |time| if time == UNLIMITED { 0 } else { time }),
        calc_period: settings.read("PriorityCalcPeriod", calc_period)?.unwrap_or(300),
        usage_reset: settings
            .read("PriorityUsageResetPeriod", |period| period.choice(&USAGE_RESETS))?
            .unwrap_or_default()
            .into(),
        bills_largest: flag("MAX_TRES"),
    };
    // Slurm's default changed from basic to multifactor in 23.11. This serves files of both ages.
    let weighted = priority.age_weight > 0
        || priority.fair_share_weight > 0
        || priority.qos_weight > 0
        || priority.association_weight > 0
        || priority.size_weight > 0
        || priority.partition_weight > 0
        || !priority.tres_weights.is_empty();
    priority.multifactor =
        settings.one_of("PriorityType", &[("basic", false), ("multifactor", true)])?.unwrap_or(weighted);
    if let Some(kind) = settings.get("PriorityType").filter(|_| weighted && !priority.multifactor) {
        report.warn(kind.error("the PriorityWeight settings have no effect"));
    }
    Ok(priority)
}

fn tres_weights(list: &Setting, report: &mut Report) -> Result<Vec<pb::TresWeight>, Error> {
    let mut weights = Vec::new();
    for item in list.items() {
        let setting = list.part(item);
        let (tres, weight) = item.split_once('=').unwrap_or((item, ""));
        let weight = weight.parse::<f64>().ok().filter(|weight| weight.abs() <= f64::from(LONG));
        let weight = weight.ok_or_else(|| setting.error("expected TRES=NUMBER"))?;
        let (kind, name) = tres.split_once('/').unwrap_or((tres, ""));
        let tres = match (kind.to_ascii_lowercase().as_str(), name) {
            (kind @ ("cpu" | "mem" | "node"), "") => kind.to_owned(),
            (kind @ ("gres" | "license"), name) if !name.is_empty() => format!("{kind}/{name}"),
            ("billing" | "energy" | "vmem" | "pages" | "bb" | "fs" | "ic", _) => {
                report.warn(setting.error("not supported: it adds nothing to priority"));
                continue;
            }
            _ => return Err(setting.error("expected CPU, Mem, Node, GRES/NAME or License/NAME")),
        };
        weights.push(pb::TresWeight::new(tres, weight));
    }
    Ok(weights)
}

fn damping(list: &Setting) -> Result<Vec<pb::DampingStep>, Error> {
    let mut steps: Vec<pb::DampingStep> = Vec::new();
    for item in list.items().filter(|_| !list.is("off")) {
        let (factor, jobs) = item.split_once(['x', 'X']).unwrap_or((item, "1"));
        let factor = factor.parse::<f64>().ok().filter(|factor| (1e-6..=1.0).contains(factor));
        let (Some(factor), Some(jobs @ 1..)) = (factor, size::parse_digits(jobs)) else {
            return Err(list.error("each step is FACTOR or FACTORxJOBS, with a factor above 0 and at most 1"));
        };
        let millionths = (factor * 1e6).round() as u32;
        if steps.last().is_some_and(|last| last.millionths < millionths) {
            return Err(list.error("a factor may not be above the one before it"));
        }
        steps.push(pb::DampingStep { millionths, jobs });
    }
    Ok(steps)
}
