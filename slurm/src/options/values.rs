//! The values of single options.

use std::ffi::OsStr;
use std::str::FromStr;

use itertools::Itertools;
use muster_proto::pb::Sharing;
use muster_proto::{Seconds, Timestamp, UNLIMITED};
use nix::sys::signal::Signal;

use super::{Context, Error, abbreviates};
use crate::size::{parse_count, parse_digits, parse_mebibytes};
use crate::time::{parse_duration, parse_instant, parse_limit};

/// The furthest from 0 that a nice value may be.
const NICE_LIMIT: i32 = i32::MAX - 2;
const HIGHEST_SIGNAL: i32 = 64;
const MAIL_TYPES: &str = "NONE BEGIN END FAIL REQUEUE ALL INVALID_DEPEND STAGE_OUT ARRAY_TASKS \
    TIME_LIMIT TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50";

/// A signal's number, from that or from its name with or without `SIG`.
pub(super) fn parse_signal(text: &str) -> Option<i32> {
    let name = text.to_ascii_uppercase();
    let named = || Signal::from_str(&format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name))).ok();
    parse_digits(text)
        .filter(|number| (1..=HIGHEST_SIGNAL).contains(number))
        .or_else(|| named().map(|signal| signal as i32))
}

/// What an option was given.
pub struct Arg<'a> {
    pub(super) option: &'static str,
    pub(super) value: Option<&'a OsStr>,
    pub(super) from_variable: bool,
    pub(super) context: Context<'a>,
}

impl Arg<'_> {
    pub(super) fn invalid(&self) -> Error {
        Error::Invalid(format!("Invalid --{} specification", self.option))
    }

    pub(super) fn str(&self) -> Result<&str, Error> {
        let text = self.value.unwrap_or_default().to_str();
        text.ok_or_else(|| Error::Invalid(format!("The value of --{} is not UTF-8", self.option)))
    }

    pub(super) fn text(&self) -> Result<String, Error> {
        self.str().map(str::to_owned)
    }

    pub(super) fn read<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Error> {
        parse(self.str()?.trim()).ok_or_else(|| self.invalid())
    }

    /// What the word that the value abbreviates stands for.
    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        self.read(|text| choices.iter().find(|(word, _)| abbreviates(text, word, 1)).map(|&(_, meaning)| meaning))
    }

    pub(super) fn positive(&self) -> Result<u32, Error> {
        let text = self.str()?;
        let count = parse_count(text.trim()).and_then(|count| i32::try_from(count).ok()).filter(|&count| count > 0);
        let invalid = || Error::Failed(format!("Invalid numeric value \"{text}\" for --{}.", self.option));
        count.map(i32::unsigned_abs).ok_or_else(invalid)
    }

    pub(super) fn size(&self) -> Result<u64, Error> {
        self.read(parse_mebibytes)
    }

    pub(super) fn limit(&self) -> Result<Seconds, Error> {
        self.read(parse_limit).map(|limit| if limit == 0 { UNLIMITED } else { limit })
    }

    pub(super) fn instant(&self) -> Result<Timestamp, Error> {
        parse_instant(self.str()?, &(self.context.now)()).map_err(|error| Error::Instant(self.option, error))
    }

    /// 0, which is no time, for an empty value.
    pub(super) fn instant_or_none(&self) -> Result<Timestamp, Error> {
        if self.str()?.is_empty() { Ok(0) } else { self.instant() }
    }

    pub(super) fn stream(&self) -> Result<String, Error> {
        self.str().map(|path| if path.eq_ignore_ascii_case("none") { "/dev/null" } else { path }.to_owned())
    }

    /// `[TYPE:]N,...` as GRES.
    pub(super) fn gpus(&self) -> Result<String, Error> {
        Ok(self.str()?.split(',').map(|item| format!("gpu:{}", item.trim())).join(","))
    }

    pub(super) fn node_range(&self) -> Result<(u32, u32), Error> {
        let text = self.str()?.trim();
        let count = |part: &str| {
            let count = parse_count(part).and_then(|count| u32::try_from(count).ok()).filter(|&count| count > 0);
            count.ok_or_else(|| Error::Invalid(format!("\"{part}\" is not a valid node count")))
        };
        let (min, max) = text.split_once('-').unwrap_or((text, text));
        match (count(min)?, count(max)?) {
            (min, max) if max < min => {
                Err(Error::Invalid(format!("Maximum node count {max} is less than minimum node count {min}")))
            }
            range => Ok(range),
        }
    }

    pub(super) fn nice(&self) -> Result<i32, Error> {
        let parse = |text: &str| text.parse().ok().filter(|nice| (-NICE_LIMIT..=NICE_LIMIT).contains(nice));
        if self.value.is_none() { Ok(100) } else { self.read(parse) }
    }

    pub(super) fn priority(&self) -> Result<u32, Error> {
        self.read(|text| if text.eq_ignore_ascii_case("top") { Some(u32::MAX - 2) } else { parse_digits(text) })
    }

    pub(super) fn exclusive(&self) -> Result<Sharing, Error> {
        match self.str()?.to_ascii_lowercase().as_str() {
            "" | "exclusive" => Ok(Sharing::Exclusive),
            "user" => Ok(Sharing::ExclusiveUser),
            "oversubscribe" => Ok(Sharing::Oversubscribe),
            "mcs" => Err(Error::Failed("--exclusive=mcs is not supported: Muster has no MCS labels".into())),
            _ => Err(self.invalid()),
        }
    }

    /// `COUNT[@TIME]`.
    pub(super) fn switches(&self) -> Result<(u32, Option<Seconds>), Error> {
        let count = |text: &str| parse_digits(text).filter(|&count| count > 0);
        self.read(|text| match text.split_once('@') {
            Some((most, wait)) => Some((count(most)?, Some(parse_duration(wait)?))),
            None => Some((count(text)?, None)),
        })
    }

    /// As in Slurm, one known type in the list is enough.
    pub(super) fn mail_type(&self) -> Result<String, Error> {
        self.read(|text| {
            let text = text.to_ascii_uppercase();
            let known = text.split(',').filter(|name| MAIL_TYPES.split(' ').any(|known| known == *name)).join(",");
            Some(known).filter(|known| !known.is_empty())
        })
    }

    /// `[{R|B}:]SIGNAL[@SECONDS]`.
    pub(super) fn warning_signal(&self) -> Result<(i32, u16), Error> {
        self.read(|text| {
            let (scope, text) = text.split_once(':').unwrap_or(("", text));
            let (signal, lead) = text.split_once('@').unwrap_or((text, "60"));
            scope.chars().all(|c| "RBrb".contains(c)).then_some((parse_signal(signal)?, parse_digits(lead)?))
        })
    }
}

/// The nodes of a filter, which must name some.
pub(super) fn node_names(text: &str) -> Result<Vec<String>, Error> {
    match crate::hostlist::expand(text) {
        Ok(names) if names.is_empty() => Err(Error::Failed("Invalid node list: it is empty".into())),
        names => names.map_err(|error| Error::Failed(format!("Invalid node list: {error}"))),
    }
}

pub(super) fn job_ids(text: &str) -> Result<Vec<muster_proto::pb::JobTarget>, Error> {
    crate::request::parse_targets(text).map_err(|_| Error::Failed(format!("Invalid job id: {text}")))
}
