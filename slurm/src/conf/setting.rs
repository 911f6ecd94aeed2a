//! Settings whose keys are known, and the types that their values take.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::rc::Rc;

use itertools::Itertools;
use muster_proto::{Seconds, pb};

use super::Error;
use super::lines::{Place, excerpt};
use crate::time;

/// The largest value that Slurm keeps in 16 bits.
pub const SHORT: u32 = 65_533;
/// The largest that it keeps in 32.
pub const LONG: u32 = u32::MAX - 2;
/// An exbibyte, in MiB: past any machine, and small enough that sums do not overflow.
pub const MEBIBYTES: u64 = 1 << 40;

const EXPECTED_DURATION: &str = "expected MINUTES, [DAYS-]HOURS:MINUTES:SECONDS, DAYS-HOURS or UNLIMITED";

#[derive(Clone)]
pub struct Setting {
    /// As the key tables spell it.
    pub key: &'static str,
    pub value: Rc<str>,
    pub place: Place,
    /// Rises with each line.
    pub order: usize,
}

/// The settings of the cluster, or of one line and its defaults.
#[derive(Clone, Default)]
pub struct Section {
    /// Each key is there once.
    current: Vec<Setting>,
    /// As in Slurm, a number or a flag must be well formed even if a later one replaces it.
    replaced: Vec<Setting>,
}

impl From<Setting> for Section {
    fn from(setting: Setting) -> Self {
        Self { current: vec![setting], replaced: Vec::new() }
    }
}

impl Section {
    /// Returns the setting that this one replaces.
    pub fn set(&mut self, setting: Setting) -> Option<Setting> {
        let old = self.overwrite(setting);
        self.replaced.extend(old.clone());
        old
    }

    fn overwrite(&mut self, setting: Setting) -> Option<Setting> {
        match self.current.iter_mut().find(|old| old.key == setting.key) {
            Some(old) => Some(std::mem::replace(old, setting)),
            None => {
                self.current.push(setting);
                None
            }
        }
    }

    pub fn overlaid(&self, line: Self) -> Self {
        let mut section = Self { current: self.current.clone(), replaced: line.replaced };
        for setting in line.current {
            section.overwrite(setting);
        }
        section
    }

    /// Of all the values in force.
    pub fn bytes(&self) -> usize {
        self.current.iter().map(|setting| setting.value.len()).sum()
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.current.iter().find(|setting| setting.key == key)
    }

    /// Of keys that exclude each other: the one on the latest line, and there the first listed.
    pub fn latest(&self, keys: &[&str]) -> Option<&Setting> {
        keys.iter().rev().filter_map(|key| self.get(key)).max_by_key(|setting| setting.order)
    }

    /// The setting that starts the line, which every section made from such a line has.
    pub fn head(&self, key: &str) -> &Setting {
        self.get(key).expect("lines are sorted by their first keys")
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&Setting) -> Result<T, Error>) -> Result<Option<T>, Error> {
        self.get(key).map(read).transpose()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(|setting| &*setting.value)
    }

    pub fn number<T: Number>(&self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>, Error> {
        // The range may follow from other keys, so it binds only the value in force.
        if let Some(old) = self.replaced(key).find(|old| old.whole_number().is_none() && !old.is_unlimited()) {
            old.number(range.clone())?;
        }
        self.read(key, |setting| setting.number(range))
    }

    /// A time or a count. Slurm takes `UNLIMITED` for any, and the two values past its largest.
    pub fn amount(&self, key: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, Error> {
        let most = *range.end();
        let is_endless = |setting: &Setting| {
            let excess = setting.whole_number().and_then(|number| number.checked_sub(most.into()));
            setting.is_unlimited() || matches!(excess, Some(1 | 2))
        };
        if self.get(key).is_some_and(is_endless) { Ok(Some(most)) } else { self.number(key, range) }
    }

    /// The inner `None` lifts the limit.
    pub fn limit<T: Number>(&self, key: &str, most: T) -> Result<Option<Option<T>>, Error> {
        self.replaced(key).try_for_each(|old| old.limit(most).map(drop))?;
        self.read(key, |setting| setting.limit(most))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        self.replaced(key).try_for_each(|old| old.flag().map(drop))?;
        self.read(key, Setting::flag)
    }

    fn replaced(&self, key: &str) -> impl Iterator<Item = &Setting> {
        self.replaced.iter().filter(move |setting| setting.key == key)
    }

    /// Each setting of a key that may be repeated, in order.
    pub fn every(&self, key: &str) -> impl Iterator<Item = &Setting> {
        self.replaced(key).chain(self.get(key))
    }

    /// The last `word` or `word=VALUE` in the list that `key` holds.
    pub fn word(&self, key: &str, word: &'static str) -> Option<Setting> {
        let list = self.get(key)?;
        let (_, value) = list.words().filter(|(name, _)| name.eq_ignore_ascii_case(word)).last()?;
        Some(Setting { key: word, value: value.into(), ..list.clone() })
    }

    pub fn has(&self, key: &str, word: &'static str) -> bool {
        self.word(key, word).is_some()
    }

    /// Which of `choices` the list that `key` holds names. It may name only one.
    pub fn one_of<T: Copy>(&self, key: &str, choices: &[(&'static str, T)]) -> Result<Option<T>, Error> {
        let Some(list) = self.get(key) else {
            return Ok(None);
        };
        let mut named = choices.iter().filter(|(word, _)| self.has(key, word));
        match (named.next(), named.next()) {
            (Some((a, _)), Some((b, _))) => Err(list.error(format!("{a} and {b} exclude each other"))),
            (only, _) => Ok(only.map(|&(_, choice)| choice)),
        }
    }

    /// `PREFIXPerCPU` or `PREFIXPerNode`. The inner `None` is an amount that lifts the limit.
    pub fn memory(&self, prefix: &str) -> Result<Option<Option<pb::MemoryAmount>>, Error> {
        let (per_cpu, per_node) = (format!("{prefix}PerCPU"), format!("{prefix}PerNode"));
        let Some(setting) = self.latest(&[&per_cpu, &per_node]) else {
            return Ok(None);
        };
        let per = if setting.key == per_cpu { pb::MemoryScope::Cpu } else { pb::MemoryScope::Node };
        let amount = |mebibytes| pb::MemoryAmount { mebibytes, per: per.into() };
        Ok(self.limit(setting.key, MEBIBYTES)?.map(|limit| limit.map(amount)))
    }
}

pub trait Number: Copy + Display + PartialOrd + TryFrom<u64> + From<u8> {}
impl Number for u32 {}
impl Number for u64 {}

impl Setting {
    pub fn error(&self, cause: impl Display) -> Error {
        self.place.error(format!("{}={}: {cause}", self.key, excerpt(&self.value)))
    }

    /// This setting, with a part of its value in place of the whole.
    pub fn part(&self, value: &str) -> Self {
        Self { value: value.into(), ..self.clone() }
    }

    pub fn is(&self, value: &str) -> bool {
        self.value.eq_ignore_ascii_case(value)
    }

    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    /// Each `NAME` or `NAME=VALUE` of a list. A plugin's name loses its kind: `select/linear` is `linear`.
    pub fn words(&self) -> impl Iterator<Item = (&str, &str)> {
        self.items().map(|item| {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            (name.split_once('/').map_or(name, |(_, plugin)| plugin), value)
        })
    }

    fn whole_number(&self) -> Option<u64> {
        match self.value.strip_suffix(['k', 'K']) {
            Some(digits) => digits.parse::<u64>().ok().and_then(|number| number.checked_mul(1024)),
            None => self.value.parse().ok(),
        }
    }

    pub fn number<T: Number>(&self, range: RangeInclusive<T>) -> Result<T, Error> {
        self.whole_number()
            .and_then(|number| T::try_from(number).ok())
            .filter(|n| range.contains(n))
            .ok_or_else(|| self.error(format!("expected a whole number from {} to {}", range.start(), range.end())))
    }

    pub fn port(&self) -> Result<u32, Error> {
        self.number(1..=u32::from(u16::MAX))
    }

    /// An absolute path, without a final slash.
    pub fn directory(&self) -> Result<String, Error> {
        if !self.value.starts_with('/') {
            return Err(self.error("expected an absolute path"));
        }
        Ok(self.value.trim_end_matches('/').to_owned())
    }

    pub fn is_unlimited(&self) -> bool {
        self.is("UNLIMITED") || self.is("INFINITE") || self.is("-1")
    }

    /// A number, where 0 and `UNLIMITED` both mean none.
    pub fn limit<T: Number>(&self, most: T) -> Result<Option<T>, Error> {
        if self.is_unlimited() {
            return Ok(None);
        }
        Ok(Some(self.number(T::from(0)..=most)?).filter(|&number| number > T::from(0)))
    }

    pub fn flag(&self) -> Result<bool, Error> {
        match self.value.to_ascii_lowercase().as_str() {
            "yes" | "true" | "up" | "1" => Ok(true),
            "no" | "false" | "down" | "0" => Ok(false),
            _ => Err(self.error("expected YES or NO")),
        }
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        let found = choices.iter().find(|(name, _)| self.is(name));
        found
            .map(|&(_, choice)| choice)
            .ok_or_else(|| self.error(format!("expected one of {}", choices.iter().map(|(name, _)| name).join(", "))))
    }

    /// A duration as `--time` takes it, to the second.
    pub fn duration(&self) -> Result<Seconds, Error> {
        time::parse_duration(&self.value).ok_or_else(|| self.error(EXPECTED_DURATION))
    }

    /// A duration rounded up to whole minutes.
    pub fn time_limit(&self) -> Result<Seconds, Error> {
        time::parse_limit(&self.value).ok_or_else(|| self.error(EXPECTED_DURATION))
    }

    /// A name that is safe in a list, a hostlist and a path.
    pub fn name<'a>(&self, name: &'a str) -> Result<&'a str, Error> {
        let allowed = |c: char| !c.is_whitespace() && !c.is_control() && !",[]/=\"".contains(c);
        if name.chars().all(allowed) && !name.trim_matches('.').is_empty() {
            Ok(name)
        } else {
            Err(self.error(format!("`{}` cannot be a name", excerpt(name))))
        }
    }
}
