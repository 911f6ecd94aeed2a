//! Times, sizes and sets as Slurm spells them, and users' text made safe for a terminal.

use std::borrow::Cow;

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::{MILLION, Seconds, Timestamp, UNLIMITED, pb};

const STANDARD_TIME: &str = "%Y-%m-%dT%H:%M:%S";

/// All that rendering knows of the world outside the messages.
#[derive(Clone, Debug)]
pub struct Style {
    pub now: Timestamp,
    pub zone: TimeZone,
    /// `SLURM_TIME_FORMAT`: `standard`, `relative` or a strftime format.
    pub time_format: String,
    /// `--noconvert`: memory stays in MiB.
    pub keep_units: bool,
    /// `SLURM_BITSTR_LEN`: a list of array tasks is cut to stay below this length. 0 is no limit.
    pub task_list_limit: usize,
    pub cluster: String,
}

impl Style {
    pub fn new(now: Timestamp, zone: TimeZone) -> Self {
        Self { now, zone, time_format: String::new(), keep_units: false, task_list_limit: 0, cluster: String::new() }
    }

    /// An instant, or `unset` if there is none.
    pub fn instant(&self, at: Timestamp, unset: &str) -> String {
        let format = match self.time_format.as_str() {
            _ if at == 0 => return unset.to_owned(),
            "relative" => self.relative_format(at).unwrap_or(STANDARD_TIME),
            custom if custom.contains('%') => custom,
            _ => STANDARD_TIME,
        };
        self.strftime(at, format).or_else(|| self.strftime(at, STANDARD_TIME)).unwrap_or_else(|| unset.to_owned())
    }

    /// The line above a long or repeated listing.
    pub fn banner(&self) -> String {
        self.date(self.now)
    }

    /// Such as `Fri Jan 15 08:00:00 2027`.
    pub fn date(&self, at: Timestamp) -> String {
        self.strftime(at, "%a %b %d %H:%M:%S %Y").unwrap_or_default()
    }

    /// `list` is ASCII.
    pub fn abridge(&self, list: String) -> String {
        match self.task_list_limit {
            limit if limit == 0 || list.len() < limit => list,
            limit => format!("{}...", &list[..limit.saturating_sub("...".len() + 1)]),
        }
    }

    pub fn memory(&self, mebibytes: u64) -> String {
        if self.keep_units && mebibytes > 0 { format!("{mebibytes}M") } else { memory(mebibytes) }
    }

    fn local(&self, at: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(jiff::Timestamp::from_second(at).ok()?.to_zoned_datetime(self.zone.clone()))
    }

    fn strftime(&self, at: Timestamp, format: &str) -> Option<String> {
        jiff::fmt::strtime::format(format, &self.local(at)?).ok()
    }

    fn relative_format(&self, at: Timestamp) -> Option<&'static str> {
        let days = self.local(at)?.date().duration_since(self.local(self.now)?.date()).as_hours() / 24;
        Some(match days {
            -1 => "Ystday %H:%M",
            0 => "%H:%M:%S",
            1 => "Tomorr %H:%M",
            2..=6 => "%a %H:%M",
            -365..=365 => "%-d %b %H:%M",
            _ => "%-d %b %Y",
        })
    }
}

fn split(seconds: Seconds) -> (u32, u32, u32, u32) {
    (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// `0:16`, `1:30:00` or `1-12:00:00`, as in listings.
pub fn short_duration(seconds: Seconds) -> String {
    match split(seconds) {
        _ if seconds == UNLIMITED => "UNLIMITED".to_owned(),
        (0, 0, m, s) => format!("{m}:{s:02}"),
        (0, h, m, s) => format!("{h}:{m:02}:{s:02}"),
        _ => long_duration(seconds),
    }
}

/// `00:00:16` or `1-12:00:00`, as in `scontrol show`.
pub fn long_duration(seconds: Seconds) -> String {
    match split(seconds) {
        _ if seconds == UNLIMITED => "UNLIMITED".to_owned(),
        (0, h, m, s) => format!("{h:02}:{m:02}:{s:02}"),
        (d, h, m, s) => format!("{d}-{h:02}:{m:02}:{s:02}"),
    }
}

/// The seconds from one instant to a later one.
pub fn elapsed(from: Timestamp, to: Timestamp) -> Seconds {
    to.saturating_sub(from).clamp(0, i64::from(UNLIMITED - 1)) as Seconds
}

/// In the largest unit that loses nothing: `800M`, `1.50G`, `16000M`.
pub fn memory(mebibytes: u64) -> String {
    scaled(mebibytes, &["M", "G", "T", "P"])
}

/// A GRES count, such as `2` or `4T`.
pub fn count(count: u64) -> String {
    scaled(count, &["", "K", "M", "G", "T", "P"])
}

fn scaled(mut amount: u64, units: &[&str]) -> String {
    let mut unit = 0;
    while amount >= 1024 && amount.is_multiple_of(512) && unit + 1 < units.len() {
        unit += 1;
        if !amount.is_multiple_of(1024) {
            return format!("{}.50{}", amount / 1024, units[unit]);
        }
        amount /= 1024;
    }
    if amount == 0 { "0".to_owned() } else { format!("{amount}{}", units[unit]) }
}

/// `1,3,5-7`. A long run with a step stays `0-400:4`, so the text grows with the ranges only.
pub fn task_set(tasks: &pb::TaskSet) -> String {
    let pieces = tasks.ranges.iter().flat_map(|&pb::TaskRange { first, last, step }| {
        if step > 1 && last.saturating_sub(first) / step < 10 {
            (first..=last).step_by(step as usize).map(|task| (task, task, 1)).collect()
        } else {
            vec![(first, last, step)]
        }
    });
    let adjacent = |a: (u32, u32, u32), b: (u32, u32, u32)| a.2 <= 1 && b.2 <= 1 && a.1.checked_add(1) == Some(b.0);
    let mut pieces =
        pieces.coalesce(|a, b| if adjacent(a, b) { Ok((a.0, b.1, 1)) } else { Err((a, b)) }).map(|piece| match piece {
            (first, last, _) if first == last => first.to_string(),
            (first, last, 0 | 1) => format!("{first}-{last}"),
            (first, last, step) => format!("{first}-{last}:{step}"),
        });
    pieces.join(",")
}

/// `gpu:a100:2`, or `gpu:2` without a model.
pub fn gres(name: &str, model: &str, amount: u64) -> String {
    if model.is_empty() { format!("{name}:{}", count(amount)) } else { format!("{name}:{model}:{}", count(amount)) }
}

/// Device numbers as `(IDX:0-1)`.
pub fn devices(numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers = pb::TaskSet::from_ascending(numbers.into_iter().sorted().dedup());
    format!("(IDX:{})", or(task_set(&numbers), "N/A"))
}

/// What a job has on one node, such as `gpu:a100:1(IDX:0)`.
pub fn held_gres(shares: &[pb::GresShare]) -> String {
    let item = |held: &pb::GresShare| {
        let numbers = if held.devices.is_empty() { String::new() } else { devices(held.devices.clone()) };
        gres(&held.name, &held.model, held.count) + &numbers
    };
    shares.iter().map(item).join(",")
}

/// `,gres/gpu=2` for each name, with its models added up.
pub fn gres_tres<'a>(amounts: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let totals = amounts.into_iter().into_grouping_map().fold(0, |sum: u64, _, amount| sum.saturating_add(amount));
    totals.into_iter().sorted().filter(|total| total.1 > 0).map(|(name, sum)| format!(",gres/{name}={sum}")).collect()
}

/// `,billing=2` for so many millionths, or nothing for less than 1.
pub fn billing_tres(millionths: u64) -> String {
    if millionths < MILLION { String::new() } else { format!(",billing={}", millionths / MILLION) }
}

pub fn or(text: impl Into<String>, unset: &str) -> String {
    let text = text.into();
    if text.is_empty() { unset.to_owned() } else { text }
}

pub fn or_else(count: Option<u32>, unset: &str) -> String {
    count.map_or_else(|| unset.to_owned(), |count| count.to_string())
}

pub fn or_null(text: impl Into<String>) -> String {
    or(text, "(null)")
}

/// Replaces with `?` whatever could move the cursor, break the line or reorder it.
pub fn clean(text: &str) -> Cow<'_, str> {
    let harmful = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(harmful) { text.replace(harmful, "?").into() } else { text.into() }
}
