//! Array indices, in `--array` and in job ids such as `4_[1-5]`.

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::{ArrayRequest, Cause, JobTarget, Refusal, TaskRange, TaskSet};

use super::{Fault, items, quoted};
use crate::options::StepTarget;
use crate::size::parse_digits;

/// The most indices that are visited to merge ranges which overlap, for one array or one list of job ids.
const MERGE_WORK: u64 = 4 * limits::ARRAY_INDEX as u64;

pub(super) fn parse(text: &str) -> Result<ArrayRequest, Fault> {
    parse_within(text, &mut { MERGE_WORK })
}

fn parse_within(text: &str, work_left: &mut u64) -> Result<ArrayRequest, Fault> {
    let (indices, throttle) = text.split_once('%').unwrap_or((text, "0"));
    let throttle = parse_digits(throttle.trim_end_matches(']')).ok_or("the limit after % is not a number")?;
    let mut ranges = items(indices.trim_matches(['[', ']']), ',').map(range).collect::<Result<Vec<_>, _>>()?;
    ranges.sort_unstable_by_key(|range| (range.first, range.last, range.step));
    ranges.dedup();
    let tasks = TaskSet { ranges };
    match tasks.ranges.len() {
        0 => Err("it has no index".into()),
        1 => Ok(ArrayRequest { tasks: Some(tasks), throttle }),
        _ => Ok(ArrayRequest { tasks: Some(merge(tasks, work_left)?), throttle }),
    }
}

fn range(text: &str) -> Result<TaskRange, Fault> {
    let number =
        |digits: &str| parse_digits::<u64>(digits).ok_or_else(|| format!("{} is not a number", quoted(digits)));
    let (span, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = span.split_once('-').unwrap_or((span, span));
    let (first, last, step) = (number(first)?, number(last)?, number(step)?);
    if last < first {
        return Err(format!("the range {first}-{last} runs backwards"));
    }
    if step == 0 {
        return Err("a step must be at least 1".into());
    }
    if last > u64::from(limits::ARRAY_INDEX) {
        return Err(format!("index {last} is over the limit of {}", limits::ARRAY_INDEX));
    }
    let last = last - (last - first) % step;
    Ok(TaskRange { first: first as u32, last: last as u32, step: if first == last { 1 } else { step as u32 } })
}

/// Makes ranges that are sorted by their start disjoint. Only those that interleave are expanded.
fn merge(sorted: TaskSet, work_left: &mut u64) -> Result<TaskSet, Fault> {
    let mut tasks = TaskSet::default();
    for range in sorted.ranges {
        match tasks.ranges.last_mut() {
            Some(before) if before.step == 1 && range.step == 1 && range.first <= before.last + 1 => {
                before.last = before.last.max(range.last);
            }
            _ => tasks.ranges.push(range),
        }
    }
    if tasks.is_valid(limits::ARRAY_INDEX) {
        return Ok(tasks);
    }
    let lowest = tasks.first().unwrap_or(0);
    let span = tasks.ranges.iter().map(|range| range.last - lowest + 1).max().unwrap_or(0);
    let too_many = || format!("its ranges overlap, and name over {MERGE_WORK} indices in all");
    *work_left = work_left.checked_sub(tasks.len().max(span.into())).ok_or_else(too_many)?;
    let mut present = vec![false; span as usize];
    tasks.iter().for_each(|task| present[(task - lowest) as usize] = true);
    let indices = || (lowest..).zip(&present).filter_map(|(task, &is_present)| is_present.then_some(task));
    // A range takes in one step, and at most one other lies between it and the next.
    let mut steps = indices().tuple_windows().map(|(before, task): (u32, u32)| task - before).dedup();
    if steps.nth(2 * limits::ARRAY_RANGES).is_some() {
        return Err(format!("its ranges interleave, and merge into more than {}", limits::ARRAY_RANGES));
    }
    Ok(TaskSet::from_ascending(indices()))
}

/// Reads job ids such as `3,4_[1-5],6_2,7+1`, separated by commas or blanks.
pub fn parse_targets(text: &str) -> Result<Vec<JobTarget>, Refusal> {
    let mut bracketed = false;
    let words = text.split(|c: char| {
        bracketed = c == '[' || (bracketed && c != ']');
        !bracketed && (c == ',' || c.is_whitespace())
    });
    let invalid = |word: &str| Cause::InvalidJobId.because(format!("Invalid job id {}", word.escape_debug()));
    let mut work_left = MERGE_WORK;
    let targets =
        words.filter(|word| !word.is_empty()).map(|word| target(word, &mut work_left).ok_or_else(|| invalid(word)));
    let targets: Vec<_> = targets.collect::<Result<_, _>>()?;
    if targets.is_empty() { Err(invalid(text)) } else { Ok(targets) }
}

fn target(word: &str, work_left: &mut u64) -> Option<JobTarget> {
    if word.contains('+') {
        return StepTarget::parse(word).filter(|target| target.step.is_none()).map(Into::into);
    }
    let (id, tasks) = word.split_once('_').unwrap_or((word, "*"));
    let tasks = if tasks == "*" { None } else { parse_within(tasks, work_left).ok()?.tasks };
    Some(JobTarget { id: parse_digits(id).filter(|&id| id > 0)?, tasks, component: None })
}
