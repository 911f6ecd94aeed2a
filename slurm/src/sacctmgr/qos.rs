//! The settings of a QOS.

use itertools::Itertools;
use muster_proto::pb::{PreemptMode, Qos, QosFlag};
use muster_proto::{MILLION, UNLIMITED};

use super::line::{Sign, Term};
use super::settings::{mark, short};
use super::{Draft, Result, limits};
use crate::options::abbreviates;
use crate::output::text::long_duration;
use crate::size::parse_digits;
use crate::time::parse_duration;

/// In the order in which Slurm shows them.
const FLAGS: [(&str, QosFlag); 10] = [
    ("DenyOnLimit", QosFlag::DenyOnLimit),
    ("NoReserve", QosFlag::NoReserve),
    ("PartitionMaxNodes", QosFlag::PartitionMaxNodes),
    ("PartitionMinNodes", QosFlag::PartitionMinNodes),
    ("OverPartQOS", QosFlag::OverPartQos),
    ("PartitionTimeLimit", QosFlag::PartitionTimeLimit),
    ("RequiresReservation", QosFlag::RequiresReservation),
    ("NoDecay", QosFlag::NoDecay),
    ("UsageFactorSafe", QosFlag::UsageFactorSafe),
    ("NoDamping", QosFlag::NoDamping),
];

const MODES: [(&str, Option<PreemptMode>); 5] = [
    ("cluster", None),
    ("off", Some(PreemptMode::Off)),
    ("cancel", Some(PreemptMode::Cancel)),
    ("requeue", Some(PreemptMode::Requeue)),
    ("suspend", Some(PreemptMode::Suspend)),
];

fn unsupported<T>(what: &str) -> Result<T> {
    Err(format!("sacctmgr: error: {what} is not supported").into())
}

fn set_flags(qos: &mut Qos, term: &Term) -> Result<()> {
    if term.replaces() {
        qos.flags.clear();
    }
    for (sign, word) in term.signed() {
        if let Some(name) = ["EnforceUsageThreshold", "Relative"].iter().find(|name| abbreviates(&word, name, 3)) {
            return unsupported(&format!("the flag {name}"));
        }
        let flag = FLAGS.iter().filter(|(name, _)| abbreviates(&word, name, 3)).exactly_one().ok();
        let (_, flag) = flag.ok_or_else(|| term.bad(&FLAGS.iter().map(|(name, _)| name).join(", ")))?;
        mark(&mut qos.flags, (*flag).into(), sign != Sign::Remove)?;
    }
    Ok(())
}

fn mode(term: &Term) -> Result<Option<PreemptMode>> {
    let mut words = term.names()?;
    if words.iter().any(|word| word == "within") {
        return unsupported("PreemptMode=WITHIN");
    }
    // Slurm needs GANG beside SUSPEND.
    if words.iter().any(|word| word == "suspend") {
        words.retain(|word| word != "gang");
    }
    let found = MODES.iter().find(|(name, _)| words == [*name]);
    found.map(|(_, mode)| *mode).ok_or_else(|| term.bad("cluster, off, cancel, requeue or suspend"))
}

fn factor(term: &Term) -> Result<Option<u64>> {
    let parse = |text: &str| text.parse().ok().filter(|number| (0.0..=MILLION as f64).contains(number));
    let number: Option<f64> = term.read("a number from 0 to 1000000, or -1", parse)?;
    Ok(number.map(|number| (number * MILLION as f64).round() as u64))
}

/// False if the term is no setting of a QOS.
pub(super) fn set(draft: &mut Draft, qos: &mut Qos, term: &Term) -> Result<bool> {
    if term.is("Description", 1) {
        // That of `normal` has capitals, which a dump must bring back.
        qos.description = short(if draft.is_loading { term.single()?.into() } else { term.text()? })?;
    } else if term.is("Flags", 2) {
        set_flags(qos, term)?;
    } else if term.is("GraceTime", 3) {
        let parse = |text: &str| parse_digits(text).or_else(|| parse_duration(text)).filter(|&it| it != UNLIMITED);
        qos.grace_time = term.read("seconds, HH:MM:SS, or -1", parse)?.unwrap_or(0);
    } else if term.is("LimitFactor", 6) {
        qos.limit_factor = factor(term)?;
    } else if term.is("Preempt", 7) {
        if term.replaces() {
            qos.preempts.clear();
        }
        for (sign, name) in term.signed() {
            draft.require_qos(&name)?;
            mark(&mut qos.preempts, name, sign != Sign::Remove)?;
        }
    } else if term.is("PreemptMode", 8) {
        qos.preempt_mode = mode(term)?.map(Into::into);
    } else if term.is("PreemptExemptTime", 8) {
        qos.preempt_exempt_time = term.read("a time, or -1", parse_duration)?.filter(|&time| time != UNLIMITED);
    } else if term.is("Priority", 3) {
        qos.priority = term.read("a whole number, or -1", parse_digits)?.unwrap_or(0);
    } else if term.is("UsageFactor", 6) {
        qos.usage_factor = factor(term)?;
    } else if term.is("UsageThreshold", 6) {
        factor(term)?.map_or(Ok(()), |_| unsupported("UsageThreshold"))?;
    } else {
        return limits::set(draft, &mut qos.limits, true, term);
    }
    Ok(true)
}

pub(super) fn flags(qos: &Qos) -> String {
    FLAGS.iter().filter(|(_, flag)| qos.has(*flag)).map(|(name, _)| name).join(",")
}

pub(super) fn mode_name(qos: &Qos) -> &'static str {
    MODES.iter().find(|(_, mode)| mode.map(i32::from) == qos.preempt_mode).map_or("", |(name, _)| name)
}

/// Empty if it is unset.
pub(super) fn show_factor(millionths: Option<u64>) -> String {
    millionths.map(|it| format!("{}.{:06}", it / MILLION, it % MILLION)).unwrap_or_default()
}

/// All that is set on it but its description, in a form that [`set`] reads.
pub(super) fn listed(qos: &Qos) -> Vec<(&'static str, String)> {
    let unless_zero = |number: u32| if number == 0 { String::new() } else { number.to_string() };
    let first = [("Flags", flags(qos)), ("GraceTime", unless_zero(qos.grace_time))];
    let last = [
        ("Preempt", qos.preempts.join(",")),
        ("PreemptMode", qos.preempt_mode.map(|_| mode_name(qos).to_uppercase()).unwrap_or_default()),
        ("PreemptExemptTime", qos.preempt_exempt_time.map(long_duration).unwrap_or_default()),
        ("Priority", unless_zero(qos.priority)),
        ("UsageFactor", show_factor(qos.usage_factor)),
        ("LimitFactor", show_factor(qos.limit_factor)),
    ];
    let all = first.into_iter().chain(limits::listed(&qos.limits, true)).chain(last);
    all.filter(|(_, value)| !value.is_empty()).collect()
}
