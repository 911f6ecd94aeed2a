//! `srun --multi-prog`: a file in which each line has some ranks, a program and its arguments.
//!
//! In a parsed program's arguments `%%` stands for a `%` that is not to be expanded.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::{Program, TaskRange, TaskSet};

use crate::options::Error;
use crate::size::parse_digits;

pub const FILE_BYTES: usize = 1 << 20;

/// `extra_arguments` follow those of every line. Each of the `tasks` must have exactly one program.
pub fn parse(content: &[u8], extra_arguments: &[OsString], tasks: u32) -> Result<Vec<Program>, Error> {
    let mut programs = read(content)?;
    let mut next = 0;
    let mut gap = None;
    for range in programs
        .iter()
        .filter_map(|program| program.ranks.as_ref())
        .flat_map(|set| &set.ranges)
        .sorted_by_key(|range| range.first)
    {
        if range.first < next {
            return Err(invalid(format!("task id {} has more than one record", range.first)));
        } else if range.last >= tasks {
            return Err(invalid(format!("it names task id {}, but the step has {tasks} tasks", range.last)));
        }
        gap = gap.or((range.first > next).then_some(next));
        next = range.last + 1;
    }
    if let Some(rank) = gap.or((next < tasks).then_some(next))
        && programs.iter().all(|program| program.ranks.is_some())
    {
        return Err(invalid(format!("no record for task id {rank}")));
    }
    // `*` is for the ranks that no other line names, wherever it stands.
    programs.sort_by_key(|program| program.ranks.is_none());
    programs.dedup_by(|later, earlier| later.ranks.is_none() && earlier.ranks.is_none());
    let extra_bytes: usize = extra_arguments.iter().map(|argument| argument.len() + size_of::<bytes::Bytes>()).sum();
    if extra_bytes.saturating_mul(programs.len()) > limits::COPIED_BYTES {
        let limit = limits::COPIED_BYTES >> 20;
        return Err(invalid(format!("the command line's arguments, once for each line, come to over {limit} MiB")));
    }
    let extra = extra_arguments.iter().map(|argument| literal(argument.as_bytes()).into()).collect_vec();
    programs.iter_mut().for_each(|program| program.arguments.extend_from_slice(&extra));
    Ok(programs)
}

/// One more than the highest rank that a file names.
pub fn task_count(content: &[u8]) -> Option<u32> {
    read(content).ok()?.iter().filter_map(|program| program.ranks.as_ref()?.last()).max()?.checked_add(1)
}

/// Which of `programs` a rank runs, and its arguments, of which the first is the program's name.
pub fn arguments(programs: &[Program], rank: u32) -> Option<(usize, Vec<Vec<u8>>)> {
    let (at, program) =
        programs.iter().find_position(|program| program.ranks.as_ref().is_none_or(|set| set.contains(rank)))?;
    if !program.expands {
        return Some((at, program.arguments.iter().map(|argument| argument.to_vec()).collect()));
    }
    let below = |range: &TaskRange| {
        range.last.saturating_add(1).min(rank).saturating_sub(range.first).div_ceil(range.step.max(1)) as usize
    };
    let offset = program.ranks.as_ref().map_or(rank as usize, |set| set.ranges.iter().map(below).sum());
    Some((at, program.arguments.iter().map(|argument| expand(argument, rank, offset)).collect()))
}

/// The first part of [`arguments`] for every rank at once. It is 0 for one that has no program.
pub fn positions(programs: &[Program], tasks: u32) -> Vec<u32> {
    let mut positions = vec![None; tasks as usize];
    let mut others = 0;
    for (at, program) in (0..).zip(programs) {
        let Some(ranks) = &program.ranks else {
            others = at;
            break;
        };
        for rank in ranks.iter().take_while(|&rank| rank < tasks) {
            positions[rank as usize].get_or_insert(at);
        }
    }
    positions.into_iter().map(|at| at.unwrap_or(others)).collect()
}

fn expand(mut argument: &[u8], rank: u32, offset: usize) -> Vec<u8> {
    let mut expanded = Vec::new();
    loop {
        let (text, rest) = match argument {
            [b'%', b't', rest @ ..] => (rank.to_string().into_bytes(), rest),
            [b'%', b'o', rest @ ..] => (offset.to_string().into_bytes(), rest),
            [byte @ b'%', b'%', rest @ ..] | [byte, rest @ ..] => (vec![*byte], rest),
            [] => return expanded,
        };
        expanded.extend(text);
        argument = rest;
    }
}

fn invalid(fault: String) -> Error {
    Error::Failed(format!("Invalid multi_prog config file: {fault}"))
}

fn literal(text: &[u8]) -> Vec<u8> {
    text.iter().flat_map(|&byte| std::iter::repeat_n(byte, if byte == b'%' { 2 } else { 1 })).collect()
}

fn read(content: &[u8]) -> Result<Vec<Program>, Error> {
    if content.len() > FILE_BYTES {
        return Err(invalid(format!("it is over the limit of {} MiB", FILE_BYTES >> 20)));
    } else if content.contains(&0) {
        return Err(invalid("it has NUL bytes, as UTF-16 and programs do".into()));
    }
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    let separator = if content.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut lines =
        (1..).zip(content.split(|&byte| byte == separator).map(|line| line.strip_suffix(b"\r").unwrap_or(line)));
    let mut programs = Vec::new();
    while let Some((number, first)) = lines.next() {
        if first.trim_ascii_start().first().is_none_or(|&byte| byte == b'#') {
            continue;
        }
        let (mut line, mut part) = (first.to_vec(), first);
        while part.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1 {
            line.pop();
            part = lines.next().map_or(&[][..], |(_, next)| next);
            line.extend(part);
        }
        programs.push(program(&line).map_err(|fault| invalid(format!("line {number}: {fault}")))?);
    }
    Ok(programs)
}

fn program(line: &[u8]) -> Result<Program, String> {
    let mut words = words(line)?.into_iter();
    let list = String::from_utf8_lossy(&words.next().unwrap_or_default()).into_owned();
    let not_ranks =
        || format!("{:?} is not a list of task ids, such as 0,2-5 or *", list.chars().take(40).collect::<String>());
    let ranks = if list == "*" { None } else { Some(ranks(&list).ok_or_else(not_ranks)?) };
    let arguments = words.map(Into::into).collect_vec();
    if arguments.is_empty() {
        Err("it names no program".into())
    } else {
        Ok(Program { ranks, arguments, expands: true })
    }
}

fn ranks(list: &str) -> Option<TaskSet> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(TaskRange { first: parse_digits(first)?, last: parse_digits(last)?, step: 1 })
            .filter(|range| range.first <= range.last)
    };
    let mut ranges: Vec<_> = list.split(',').map(range).collect::<Option<_>>()?;
    ranges.sort_by_key(|range| range.first);
    Some(TaskSet { ranges })
}

/// Quotes group. Single ones and a backslash also keep `%t` and `%o` as they are.
fn words(line: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = line.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (_, None) if byte.is_ascii_whitespace() => words.extend(word.take()),
            (b'\'' | b'"', None) => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            (_, Some(open)) if byte == open => quote = None,
            (b'\\', None) => word.get_or_insert_default().extend(literal(bytes.next().as_slice())),
            (b'\\', Some(b'"')) if matches!(bytes.peek(), Some(b'"' | b'\\')) => {
                word.get_or_insert_default().extend(bytes.next())
            }
            (b'%', None | Some(b'"')) if matches!(bytes.peek(), Some(b't' | b'o')) => {
                word.get_or_insert_default().push(byte)
            }
            _ => word.get_or_insert_default().extend(literal(&[byte])),
        }
    }
    words.extend(word);
    quote.map_or(Ok(words), |open| Err(format!("unmatched {}", char::from(open))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each rank's arguments, joined with `|`.
    fn commands(content: &str, tasks: u32) -> Result<Vec<String>, Error> {
        let programs = parse(content.as_bytes(), &["%t".into()], tasks)?;
        Ok((0..tasks)
            .map(|rank| String::from_utf8(arguments(&programs, rank).unwrap().1.join(&b'|')).unwrap())
            .collect())
    }

    #[test]
    fn each_rank_gets_its_line() {
        let content = "\u{feff}# ranks\r\n* rest %o\r\n\r\n 3-4,1\ta %t:%o \\\r\n  '%t b' \"%t c\" 5% \\%o ''\r\n";
        let line = |rank, offset| format!("a|{rank}:{offset}|%t b|{rank} c|5%|%o||%t");
        let expected = ["rest|0|%t".into(), line(1, 0), "rest|2|%t".into(), line(3, 1), line(4, 2)];
        assert_eq!(commands(content, 5).unwrap(), expected);
        assert_eq!(task_count(content.as_bytes()), Some(5));
    }

    #[test]
    fn faults_are_named() {
        for (content, fault) in [
            ("0 a\n2 b", "no record for task id 1"),
            ("", "no record for task id 0"),
            ("0-1 a\n1-2 b", "task id 1 has more than one record"),
            ("0-4294967295 a", "it names task id 4294967295, but the step has 3 tasks"),
            ("#\n2-0 a", "line 2: \"2-0\" is not a list"),
            ("*", "line 1: it names no program"),
            ("* a 'b", "line 1: unmatched '"),
        ] {
            assert!(commands(content, 3).unwrap_err().report("srun").contains(fault), "{content}");
        }
    }

    proptest! {
        #[test]
        fn an_accepted_file_covers_every_rank(content in "([0-3]|[-,*#%'\"\\\\ \n]|t|é){0,16}") {
            prop_assert!(commands(&content, 3).is_ok_and(|commands| commands.len() == 3) || parse(content.as_bytes(), &[], 3).is_err());
        }
    }
}
