//! A step of several parts: `srun a : b`, and `--het-group`.

use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::limits;

use super::Srun;
use crate::options::Error;
use crate::options::values::Arg;
use crate::size::parse_digits;

/// A colon at the very end is an argument.
pub(super) fn separator(operands: &[OsString]) -> Option<usize> {
    operands.split_last()?.1.iter().position(|word| word == ":")
}

/// Such as `1,3-5`.
pub(super) fn read_groups(srun: &mut Srun, arg: &Arg) -> Result<(), Error> {
    let text = arg.str()?;
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (u32, u32) = (parse_digits(first)?, parse_digits(last)?);
        (first <= last && (last as usize) < limits::COMPONENTS).then_some(first..=last)
    };
    let ranges: Option<Vec<_>> = text.trim_start_matches('[').trim_end_matches(']').split(',').map(range).collect();
    let ranges = ranges.ok_or_else(|| Error::Failed(format!("Invalid --het-group value: {text}")))?;
    srun.groups = ranges.into_iter().flatten().unique().collect();
    Ok(())
}

/// The first part, with the others in it.
pub(super) fn join(mut all: Vec<Srun>) -> Result<Srun, Error> {
    all.sort_by_key(|part| part.group);
    if all.iter().tuple_windows().any(|(a, b)| a.group == b.group) {
        return Err(Error::Fatal("Duplicate het groups in single srun not supported".into()));
    }
    if all.iter().any(|part| part.job_id.is_none() && !part.groups.is_empty()) {
        return Err(Error::unsupported("het-group", "it names components of a job that exists, and srun is in none"));
    }
    if all.len() > 1 {
        if all.iter().any(|part| part.multi_prog || part.step.interactive) {
            return Err(Error::Failed(
                "--multi-prog and --interactive cannot be used in a step of several parts".into(),
            ));
        }
        if !all.iter().map(|part| &part.input).all_equal() {
            return Err(Error::Failed("--input must be the same for all the parts of a step".into()));
        }
    }
    let mut first = all.remove(0);
    let warnings = all.iter_mut().flat_map(|part| std::mem::take(&mut part.job.warnings));
    first.job.warnings = std::mem::take(&mut first.job.warnings).into_iter().chain(warnings).unique().collect();
    Ok(Srun { others: all, ..first })
}
