//! The values of single options.

use std::ffi::OsStr;
use std::str::FromStr;

use itertools::Itertools;
use muster_proto::pb::{Sharing, WarningSignal};
use muster_proto::{Seconds, Timestamp, UNLIMITED};
use nix::sys::signal::Signal;

use super::export::RESOURCE_LIMITS;
use super::{Context, Error, abbreviates};
use crate::size::{parse_count, parse_digits, parse_mebibytes};
use crate::time::{parse_duration, parse_instant, parse_limit};

/// The furthest from 0 that a nice value may be.
const NICE_LIMIT: i32 = i32::MAX - 2;
const HIGHEST_SIGNAL: i32 = 64;
const MAIL_TYPES: &str = "NONE BEGIN END FAIL REQUEUE ALL INVALID_DEPEND STAGE_OUT ARRAY_TASKS \
    TIME_LIMIT TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50";

/// A signal's number, from that or from its name with or without `SIG`.
pub fn parse_signal(text: &str) -> Option<i32> {
    let name = text.to_ascii_uppercase();
    let named = || Signal::from_str(&format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name))).ok();
    parse_digits(text)
        .filter(|number| (1..=HIGHEST_SIGNAL).contains(number))
        .or_else(|| named().map(|signal| signal as i32))
}

pub(super) fn is_mail_type(name: &str) -> bool {
    MAIL_TYPES.split(' ').any(|known| name.trim().eq_ignore_ascii_case(known))
}

/// Slurm reads numbers with `strtol`, which allows a plus sign.
fn unsigned(text: &str) -> &str {
    text.trim().strip_prefix('+').unwrap_or(text.trim())
}

/// What an option was given.
#[derive(Clone, Copy)]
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
        let count = parse_digits::<i32>(unsigned(text)).filter(|&count| count > 0);
        count.map(i32::unsigned_abs).ok_or_else(|| self.not_a_number(text))
    }

    pub(super) fn size(&self) -> Result<u64, Error> {
        self.read(|text| parse_mebibytes(unsigned(text)))
    }

    pub(super) fn limit(&self) -> Result<Seconds, Error> {
        self.read(parse_limit).map(|limit| if limit == 0 { UNLIMITED } else { limit })
    }

    pub(super) fn duration(&self) -> Result<Seconds, Error> {
        self.read(parse_duration)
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
        Ok(self.str()?.split_terminator(',').map(|item| format!("gpu:{}", item.trim())).join(","))
    }

    pub(super) fn node_range(&self) -> Result<(u32, u32), Error> {
        let text = self.str()?.trim();
        let count = |part: &str| {
            let count =
                parse_count(unsigned(part)).and_then(|count| u32::try_from(count).ok()).filter(|&count| count > 0);
            count.ok_or_else(|| Error::Invalid(format!("\"{part}\" is not a valid node count")))
        };
        let (min, max) = text.split_once('-').unwrap_or((text, text));
        match (if min.is_empty() && !max.is_empty() { 1 } else { count(min)? }, count(max)?) {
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
            "mcs" => Err(Error::unsupported("exclusive=mcs", "Muster has no MCS labels")),
            "topo" => Err(Error::unsupported("exclusive=topo", "Muster has no block topology")),
            _ => Err(self.invalid()),
        }
    }

    /// `COUNT[@TIME]`.
    pub(super) fn switches(&self) -> Result<(u32, Option<Seconds>), Error> {
        let text = self.str()?;
        let (most, wait) = text.split_once('@').unwrap_or((text, ""));
        let [most, wait] = [most, wait].map(|part| Arg { value: Some(OsStr::new(part)), ..*self });
        Ok((most.positive()?, if wait.str()?.is_empty() { None } else { Some(wait.duration()?) }))
    }

    /// As in Slurm, one known type in the list is enough, and `NONE` undoes the others.
    pub(super) fn mail_type(&self) -> Result<String, Error> {
        self.read(|text| {
            let text = text.to_ascii_uppercase();
            let known = text.split(',').map(str::trim).filter(|name| is_mail_type(name)).collect_vec();
            (!known.is_empty()).then(|| if known.contains(&"NONE") { "NONE".into() } else { known.join(",") })
        })
    }

    /// `[{R|B}:]SIGNAL[@SECONDS]`.
    pub(super) fn warning_signal(&self) -> Result<WarningSignal, Error> {
        self.read(|text| {
            let (scope, text) = text.split_once(':').unwrap_or(("", text));
            let (signal, lead) = text.split_once('@').unwrap_or((text, "60"));
            let lead = if lead.is_empty() { 0 } else { parse_digits::<u16>(lead)? };
            let (number, seconds) = (parse_signal(signal)?, lead.into());
            let batch = scope.contains(['B', 'b']);
            scope.chars().all(|c| "RBrb".contains(c)).then_some(WarningSignal { number, seconds, batch })
        })
    }

    /// A count that may be 0.
    pub(super) fn number<N: FromStr>(&self) -> Result<N, Error> {
        let text = self.str()?;
        parse_digits(text.trim()).ok_or_else(|| self.not_a_number(text))
    }

    /// For an option whose value may be left out.
    pub(super) fn number_or<N: FromStr>(&self, default: N) -> Result<N, Error> {
        if self.value.is_none() { Ok(default) } else { self.number() }
    }

    fn not_a_number(&self, text: &str) -> Error {
        Error::Failed(format!("Invalid numeric value \"{text}\" for --{}.", self.option))
    }

    pub(super) fn yes_or_no(&self) -> Result<bool, Error> {
        self.choice(&[("yes", true), ("no", false)])
    }

    /// On, unless its value says otherwise.
    pub(super) fn switch(&self) -> Result<bool, Error> {
        let words = [("off", false), ("no", false), ("0", false), ("set", true), ("yes", true)];
        if self.value.is_none() { Ok(true) } else { self.choice(&words) }
    }

    pub(super) fn appends(&self) -> Result<bool, Error> {
        // Slurm reads only the first letter.
        self.read(|text| match text.chars().next()?.to_ascii_lowercase() {
            'a' => Some(true),
            't' => Some(false),
            _ => None,
        })
    }

    /// The resource limits of `--propagate`.
    pub(super) fn limit_names(&self) -> Result<Vec<String>, Error> {
        let text = self.str()?;
        let all = RESOURCE_LIMITS.iter().map(|&(name, _)| name.to_owned());
        let known = |name: &str| {
            let found = all.clone().find(|known| known == name.strip_prefix("RLIMIT_").unwrap_or(name));
            found.ok_or_else(|| Error::Failed(format!("Bad rlimit name: {name}\n--propagate={text} is not valid.")))
        };
        match text.to_ascii_uppercase().as_str() {
            "" | "ALL" => Ok(all.collect()),
            "NONE" => Ok(Vec::new()),
            list => list.split(',').map(|name| known(name.trim())).collect(),
        }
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
