//! Command lines as glibc's `getopt_long` reads them, with its messages, driven by a table that also
//! gives the `--help` text.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use itertools::Itertools;

/// The short name of an option that has none.
pub const NO_SHORT: char = '\0';

/// Whether an option takes a value, and the value's name in `--help`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    None,
    Required(&'static str),
    /// Only when glued on: `-k0` or `--nice=5`.
    Optional(&'static str),
}

/// A row of a command's table. `action` is whatever tells the command what to do.
#[derive(Debug)]
pub struct Opt<T> {
    pub short: char,
    pub long: &'static str,
    pub value: Value,
    pub action: T,
    /// Empty keeps it out of `--help`.
    pub help: &'static str,
    /// See [`Opt::later`].
    pub is_later: bool,
}

impl<T> Opt<T> {
    pub const fn flag(short: char, long: &'static str, action: T, help: &'static str) -> Self {
        Self { short, long, value: Value::None, action, help, is_later: false }
    }

    pub const fn value(short: char, long: &'static str, name: &'static str, action: T, help: &'static str) -> Self {
        Self { short, long, value: Value::Required(name), action, help, is_later: false }
    }

    pub const fn optional(short: char, long: &'static str, name: &'static str, action: T, help: &'static str) -> Self {
        Self { short, long, value: Value::Optional(name), action, help, is_later: false }
    }

    /// Marks an option that Slurm 22.05 lacks. It takes no abbreviation away from the others, as `--resv-ports` would
    /// take `--res` from scripts that mean `--reservation`.
    pub const fn later(mut self) -> Self {
        self.is_later = true;
        self
    }

    /// The same row, for another purpose.
    pub fn with_action<U>(&self, action: U) -> Opt<U> {
        Opt { short: self.short, long: self.long, value: self.value, action, help: self.help, is_later: self.is_later }
    }

    /// Such as `-t, --time=TIME`.
    pub fn synopsis(&self) -> String {
        let short = if self.short == NO_SHORT { String::new() } else { format!("-{}, ", self.short) };
        match self.value {
            Value::None => format!("{short}--{}", self.long),
            Value::Required(name) => format!("{short}--{}={name}", self.long),
            Value::Optional(name) => format!("{short}--{}[={name}]", self.long),
        }
    }
}

/// One use of an option.
#[derive(Debug)]
pub struct Given<'t, T> {
    pub opt: &'t Opt<T>,
    pub value: Option<OsString>,
}

impl<T> Given<'_, T> {
    /// The value, or "" without one.
    pub fn text(&self) -> Cow<'_, str> {
        self.value.as_deref().unwrap_or_default().to_string_lossy()
    }
}

#[derive(Debug)]
pub struct Parsed<'t, T> {
    pub options: Vec<Given<'t, T>>,
    pub operands: Vec<OsString>,
}

/// Where options may stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Anywhere,
    /// The first operand ends them, as a script's name does.
    BeforeOperands,
}

/// glibc prints these after `PROGRAM: `.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("unrecognized option '{0}'")]
    UnknownLong(String),
    #[error("invalid option -- '{0}'")]
    UnknownShort(char),
    #[error("option '{given}' is ambiguous; possibilities: {possibilities}")]
    Ambiguous { given: String, possibilities: String },
    #[error("option '--{0}' requires an argument")]
    LongNeedsValue(&'static str),
    #[error("option requires an argument -- '{0}'")]
    ShortNeedsValue(char),
    #[error("option '--{0}' doesn't allow an argument")]
    UnwantedValue(&'static str),
}

impl Error {
    /// The two lines that Slurm's commands print.
    pub fn report(&self, program: &str) -> String {
        format!("{program}: {self}\nTry \"{program} --help\" for more information")
    }
}

/// Reads `args`, which do not include the program's name.
pub fn parse<'t, T>(table: &'t [Opt<T>], args: &[OsString], order: Order) -> Result<Parsed<'t, T>, Error> {
    let mut parsed = Parsed { options: Vec::new(), operands: Vec::new() };
    let mut rest = args.iter();
    while let Some(arg) = rest.next() {
        match arg.as_bytes() {
            b"--" => break,
            [b'-', b'-', word @ ..] => parsed.options.push(long(table, word, &mut rest)?),
            [b'-', letters @ ..] if !letters.is_empty() => shorts(table, letters, &mut rest, &mut parsed.options)?,
            _ => {
                parsed.operands.push(arg.clone());
                if order == Order::BeforeOperands {
                    break;
                }
            }
        }
    }
    parsed.operands.extend(rest.cloned());
    Ok(parsed)
}

fn long<'t, T>(table: &'t [Opt<T>], word: &[u8], rest: &mut std::slice::Iter<OsString>) -> Result<Given<'t, T>, Error> {
    let mut parts = word.splitn(2, |&byte| byte == b'=');
    let name = parts.next().unwrap_or_default();
    let glued = parts.next().map(|value| OsStr::from_bytes(value).to_owned());
    let given = || format!("--{}", String::from_utf8_lossy(word));
    let mut matches = table.iter().filter(|opt| opt.long.as_bytes().starts_with(name)).collect_vec();
    if matches.iter().any(|opt| !opt.is_later) {
        matches.retain(|opt| !opt.is_later || opt.long.len() == name.len());
    }
    let opt = match (matches.iter().find(|opt| opt.long.len() == name.len()), &matches[..]) {
        (Some(&opt), _) | (None, &[opt]) => opt,
        (None, []) => return Err(Error::UnknownLong(given())),
        (None, _) => {
            let possibilities = matches.iter().map(|opt| format!("'--{}'", opt.long)).join(" ");
            return Err(Error::Ambiguous { given: given(), possibilities });
        }
    };
    let value = match (opt.value, glued) {
        (Value::None, Some(_)) => return Err(Error::UnwantedValue(opt.long)),
        (Value::Required(_), None) => Some(rest.next().ok_or(Error::LongNeedsValue(opt.long))?.clone()),
        (_, glued) => glued,
    };
    Ok(Given { opt, value })
}

fn shorts<'t, T>(
    table: &'t [Opt<T>],
    mut letters: &[u8],
    rest: &mut std::slice::Iter<OsString>,
    options: &mut Vec<Given<'t, T>>,
) -> Result<(), Error> {
    while let [letter, after @ ..] = letters {
        let letter = char::from(*letter);
        let opt = table.iter().find(|opt| opt.short == letter && letter != NO_SHORT);
        let opt = opt.ok_or(Error::UnknownShort(letter))?;
        letters = after;
        let value = match opt.value {
            Value::Required(_) if after.is_empty() => Some(rest.next().ok_or(Error::ShortNeedsValue(letter))?.clone()),
            Value::Required(_) | Value::Optional(_) if !after.is_empty() => {
                Some(OsStr::from_bytes(std::mem::take(&mut letters)).to_owned())
            }
            _ => None,
        };
        options.push(Given { opt, value });
    }
    Ok(())
}

/// The lines of `--help` for these options.
pub fn help<'t, T: 't>(options: impl IntoIterator<Item = &'t Opt<T>>) -> String {
    let line = |opt: &Opt<T>| {
        let indent = if opt.short == NO_SHORT { "    " } else { "" };
        format!("  {:<33} {}\n", format!("{indent}{}", opt.synopsis()), opt.help)
    };
    options.into_iter().filter(|opt| !opt.help.is_empty()).map(line).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TABLE: &[Opt<()>] = &[
        Opt::flag('H', "hold", (), "hold it"),
        Opt::optional('k', "no-kill", "off", (), ""),
        Opt::value('t', "time", "TIME", (), "limit"),
        Opt::value(NO_SHORT, "time-min", "TIME", (), ""),
        Opt::flag(NO_SHORT, "hole", (), "").later(),
        Opt::flag(NO_SHORT, "no", (), "").later(),
        Opt::flag(NO_SHORT, "timer", (), "").later(),
        Opt::flag(NO_SHORT, "zone", (), "").later(),
    ];

    fn read(line: &str, order: Order) -> String {
        match parse(TABLE, &line.split(' ').map(OsString::from).collect_vec(), order) {
            Ok(Parsed { options, operands }) => {
                let options = options.iter().map(|given| format!("{}={}", given.opt.long, given.text()));
                options.chain(operands.iter().map(|operand| operand.display().to_string())).join(" ")
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn reads_as_glibc_does() {
        for (line, expected) in [
            ("-Ht5 a -t -H", "hold= time=5 time=-H a"),
            ("--ho --time 5 --time-m=a=b", "hold= time=5 time-min=a=b"),
            ("-k off -koff --no-kill off", "no-kill= no-kill=off no-kill= off off"),
            ("--hol --hole --no --no- --z", "hold= hole= no= no-kill= zone="),
            ("- -- -H", "- -H"),
            ("--tim=5", "option '--tim=5' is ambiguous; possibilities: '--time' '--time-min'"),
            ("--bogus=1", "unrecognized option '--bogus=1'"),
            ("-HZ", "invalid option -- 'Z'"),
            ("-t", "option requires an argument -- 't'"),
            ("--time-", "option '--time-min' requires an argument"),
            ("--hold=1", "option '--hold' doesn't allow an argument"),
        ] {
            assert_eq!(read(line, Order::Anywhere), expected, "{line}");
        }
        assert_eq!(read("-H job -t 5", Order::BeforeOperands), "hold= job -t 5");
    }

    proptest! {
        #[test]
        fn never_panics(line in "(-|--|=| |time|H|k|t|é|\0){0,12}") {
            read(&line, Order::Anywhere);
        }
    }
}
