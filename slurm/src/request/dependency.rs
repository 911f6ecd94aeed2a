//! `--dependency` lists.

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::{Dependencies, Dependency, DependencyKind as Kind};

use super::{Fault, items, quoted};
use crate::size::parse_digits;

const KINDS: [(&str, Kind); 6] = [
    ("after", Kind::After),
    ("afterany", Kind::AfterAny),
    ("afterok", Kind::AfterOk),
    ("afternotok", Kind::AfterNotOk),
    ("aftercorr", Kind::AfterCorresponding),
    // Without burst buffers there is nothing to wait for once the job has ended.
    ("afterburstbuffer", Kind::AfterAny),
];

pub(super) fn parse(text: &str) -> Result<Dependencies, Fault> {
    // `scontrol update Dependency=0` clears the list.
    if text == "0" {
        return Ok(Dependencies::default());
    }
    let any = text.contains('?');
    if any && text.contains(',') {
        return Err("it mixes , (all of them) with ? (any of them)".into());
    }
    let mut clauses = Vec::new();
    let mut add = |clause| {
        if clauses.len() == limits::DEPENDENCIES {
            return Err(format!("it names more than {} jobs", limits::DEPENDENCIES));
        }
        clauses.push(clause);
        Ok(())
    };
    for item in items(text, if any { '?' } else { ',' }) {
        if item.eq_ignore_ascii_case("singleton") {
            add(Dependency { kind: Kind::Singleton.into(), ..Default::default() })?;
            continue;
        }
        let (kind, jobs) = if item.starts_with(|c: char| c.is_ascii_digit()) {
            (Kind::AfterAny, item)
        } else {
            let (name, jobs) = item.split_once(':').unwrap_or((item, ""));
            let known = KINDS.iter().find(|(known, _)| name.eq_ignore_ascii_case(known));
            (known.ok_or_else(|| format!("{} is not a kind of dependency", quoted(name)))?.1, jobs)
        };
        for job in jobs.split(':') {
            add(clause(kind, job)?)?;
        }
    }
    Ok(Dependencies { clauses: clauses.into_iter().unique().collect(), any })
}

fn clause(kind: Kind, text: &str) -> Result<Dependency, Fault> {
    // What squeue prints can be given back.
    let (job, minutes) = text.split_once('+').unwrap_or((text, "0"));
    let [job, minutes] = [job, minutes].map(|part| part.trim_end_matches("(unfulfilled)"));
    let delay = parse_digits::<u32>(minutes).and_then(|minutes| minutes.checked_mul(60));
    let delay = delay.ok_or_else(|| format!("{} is not a number of minutes", quoted(minutes)))?;
    if delay > 0 && kind != Kind::After {
        return Err("only \"after\" takes +MINUTES".into());
    }
    let invalid = || {
        if job.is_empty() { "a job id is missing".into() } else { format!("{} is not a job id", quoted(job)) }
    };
    let (id, task) = job.split_once('_').unwrap_or((job, "*"));
    let task = match task {
        "*" => None,
        task => Some(parse_digits(task).filter(|&task| task <= limits::ARRAY_INDEX).ok_or_else(invalid)?),
    };
    let job = parse_digits(id).filter(|&id| id > 0).ok_or_else(invalid)?;
    Ok(Dependency { kind: kind.into(), job, task, delay, ..Default::default() })
}
