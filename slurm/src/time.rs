//! Durations and instants as Slurm's options spell them. The caller supplies the clock and the zone.

use itertools::Itertools;
use jiff::civil::{Date, Time};
use jiff::{SignedDuration, ZonedDateTime};
use muster_proto::{Seconds, Timestamp, UNLIMITED};

use crate::size::parse_digits;

/// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S` to the second. `-1`, `infinite` and
/// `unlimited` give [`UNLIMITED`].
pub fn parse_duration(text: &str) -> Option<Seconds> {
    if ["-1", "infinite", "unlimited"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Some(UNLIMITED);
    }
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(parse_digits::<u32>(days)?), clock),
        None => (None, text),
    };
    let fields: Vec<u32> = clock.splitn(4, ':').map(parse_digits).collect::<Option<_>>()?;
    let units: &[u64] = match (days, fields.len()) {
        (None, 1 | 2) => &[60, 1],
        (_, 1..=3) => &[3600, 60, 1],
        _ => return None,
    };
    let clock: u64 = fields.iter().zip(units).map(|(&field, unit)| u64::from(field) * unit).sum();
    Seconds::try_from(u64::from(days.unwrap_or(0)) * 86_400 + clock).ok().filter(|&total| total != UNLIMITED)
}

/// A duration in seconds, rounded up to whole minutes. What 0 means is for the caller to say.
pub fn parse_limit(text: &str) -> Option<Seconds> {
    match parse_duration(text)? {
        UNLIMITED => Some(UNLIMITED),
        seconds => seconds.checked_next_multiple_of(60),
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("Invalid time specification (pos={position}): {text}")]
pub struct InvalidInstant {
    position: usize,
    text: String,
}

const NAMED_HOURS: [(&str, i8); 5] = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
const UNITS: [(&str, i64); 5] =
    [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];

/// Reads `now[+N[UNIT]]`, or a date, a time of day or both. Without a date or a year, it is the next
/// such moment.
pub fn parse_instant(text: &str, now: &ZonedDateTime) -> Result<Timestamp, InvalidInstant> {
    read_instant(text, now, true)
}

/// The same for a question about the past: without a date it is today, and without a year this year.
pub fn parse_past_instant(text: &str, now: &ZonedDateTime) -> Result<Timestamp, InvalidInstant> {
    read_instant(text, now, false)
}

fn read_instant(text: &str, now: &ZonedDateTime, ahead: bool) -> Result<Timestamp, InvalidInstant> {
    let invalid = |position| InvalidInstant { position, text: text.to_owned() };
    let lower = text.to_ascii_lowercase();
    if let Some(offset) = lower.trim().strip_prefix("now") {
        let instant = parse_offset(offset.trim_start()).and_then(|offset| now.timestamp().checked_add(offset).ok());
        return instant.map(|instant| instant.as_second()).ok_or_else(|| invalid("now".len()));
    }
    let (mut date, mut time) = (None, None);
    let mut rest = lower.trim_start();
    while !rest.is_empty() {
        let before = rest;
        if let Some(found) = take_time(&mut rest).filter(|_| time.is_none()) {
            time = Some(found);
        } else {
            rest = before;
            let found = take_date(&mut rest, now.date(), ahead).filter(|_| date.is_none());
            date = Some(found.ok_or_else(|| invalid(text.len() - before.len()))?);
        }
        rest = rest.trim_start_matches([' ', '-']);
        rest = rest.strip_prefix('t').filter(|after| after.starts_with(|c: char| c.is_ascii_digit())).unwrap_or(rest);
    }
    let date = match (date, time) {
        (Some(date), _) => Some(date),
        (None, Some(time)) if ahead && time < now.time() => now.date().tomorrow().ok(),
        (None, time) => time.map(|_| now.date()),
    };
    let zoned =
        date.and_then(|date| now.time_zone().to_zoned_datetime(date.to_datetime(time.unwrap_or_default())).ok());
    zoned.map(|zoned| zoned.timestamp().as_second()).ok_or_else(|| invalid(0))
}

fn parse_offset(text: &str) -> Option<SignedDuration> {
    if text.is_empty() {
        return Some(SignedDuration::ZERO);
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let mut rest = text.strip_prefix(['+', '-'])?.trim_start();
    let count: u32 = parse_digits(take_while(&mut rest, |c| c.is_ascii_digit()))?;
    let (_, seconds) = UNITS.iter().find(|(name, _)| name.starts_with(rest.trim_start()))?;
    Some(SignedDuration::from_secs(sign * i64::from(count) * seconds))
}

fn take_while<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    taken
}

fn take_word(rest: &mut &str, word: &str) -> bool {
    rest.strip_prefix(word).map(|after| *rest = after).is_some()
}

fn take_time(rest: &mut &str) -> Option<Time> {
    if let Some(&(_, hour)) = NAMED_HOURS.iter().find(|(name, _)| take_word(rest, name)) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let clock = take_while(rest, |c| c.is_ascii_digit() || c == ':');
    let (hour, minute, second) = match clock.splitn(4, ':').map(parse_digits).collect::<Option<Vec<i8>>>()?[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    *rest = rest.trim_start();
    let hour = match [("am", 0), ("pm", 12)].iter().find(|(half, _)| take_word(rest, half)) {
        Some((_, start)) if hour <= 12 => start + hour % 12,
        Some(_) => return None,
        None => hour,
    };
    Time::new(hour, minute, second, 0).ok()
}

fn take_date(rest: &mut &str, today: Date, ahead: bool) -> Option<Date> {
    if take_word(rest, "today") {
        return Some(today);
    }
    if take_word(rest, "tomorrow") {
        return today.tomorrow().ok();
    }
    if let Some(date) = rest.get(..10).and_then(|iso| Date::strptime("%Y-%m-%d", iso).ok()) {
        *rest = &rest[10..];
        return Some(date);
    }
    let word = take_while(rest, |c| c.is_ascii_digit() || c == '/' || c == '.');
    let fields = match word.len() {
        4 | 6 if !word.contains(['/', '.']) => (0..word.len()).step_by(2).map(|at| &word[at..at + 2]).collect_vec(),
        _ => word.splitn(4, ['/', '.']).collect_vec(),
    };
    let (month, day) = (parse_digits(fields.first()?)?, parse_digits(fields.get(1)?)?);
    let year = match fields[2..] {
        [] => today.year() + i16::from(ahead && (month, day) < (today.month(), today.day())),
        [year] if year.len() == 2 => 2000 + parse_digits::<i16>(year)?,
        [year] if year.len() == 4 => parse_digits(year)?,
        _ => return None,
    };
    Date::new(year, month, day).ok()
}

#[cfg(test)]
mod tests {
    use jiff::tz::{self, TimeZone};
    use proptest::prelude::*;

    use super::*;

    fn now() -> ZonedDateTime {
        jiff::civil::date(2030, 6, 15).at(13, 30, 0, 0).to_zoned_datetime(TimeZone::fixed(tz::offset(2))).unwrap()
    }

    #[test]
    fn limits_round_up_to_minutes() {
        let cases =
            [("5", 5), ("0:01", 1), ("1:30", 2), ("1:00:01", 61), ("1-2", 1560), ("1-2:3:4", 1564), ("90:90", 92)];
        for (text, minutes) in cases {
            assert_eq!(parse_limit(text), Some(minutes * 60), "{text}");
        }
        assert_eq!(parse_limit("Infinite"), Some(UNLIMITED));
        for text in ["", "soon", "1:2:3:4", "1-", "-5", "1-2-3", "+5", "99999-0"] {
            assert_eq!(parse_limit(text), None, "{text}");
        }
    }

    #[test]
    fn reads_instants() {
        for (text, expected) in [
            ("now", "2030-06-15T13:30:00"),
            ("now+90", "2030-06-15T13:31:30"),
            ("NOW+1hour", "2030-06-15T14:30:00"),
            ("now-2days", "2030-06-13T13:30:00"),
            ("tomorrow", "2030-06-16T00:00:00"),
            ("16:00", "2030-06-15T16:00:00"),
            ("9:15:30", "2030-06-16T09:15:30"),
            ("12:05 AM", "2030-06-16T00:05:00"),
            ("4:00pm", "2030-06-15T16:00:00"),
            ("noon", "2030-06-16T12:00:00"),
            ("teatime tomorrow", "2030-06-16T16:00:00"),
            ("2031-01-02", "2031-01-02T00:00:00"),
            ("2031-01-02T03:04", "2031-01-02T03:04:00"),
            ("07/04-10:00", "2030-07-04T10:00:00"),
            ("0102", "2031-01-02T00:00:00"),
            ("01.02.32", "2032-01-02T00:00:00"),
        ] {
            let instant = jiff::Timestamp::from_second(parse_instant(text, &now()).unwrap()).unwrap();
            assert_eq!(now().time_zone().to_datetime(instant).to_string(), expected, "{text}");
        }
        for text in ["", "whenever", "now+", "now+1year", "25:00", "2031-02-30", "noon noon", "13:00pm"] {
            assert!(parse_instant(text, &now()).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn never_panics(text in "([0-9]{1,11}|[-:/.T+ é]|now|noon|pm|weeks|9999-12-31){0,7}") {
            parse_limit(&text);
            let _ = parse_instant(&text, &now());
        }
    }
}
