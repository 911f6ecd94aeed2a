//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, with -1 for what is unknown.

use itertools::Itertools;
use muster_proto::{Timestamp, pb};

use super::{Job, Names, Unusable};

const FIELDS: usize = 18;
/// Statuses.
const PARTIAL: [u32; 3] = [2, 3, 4];
const CANCELLED: u32 = 5;

/// 2000-01-01, for a trace that does not say when it begins.
pub const UNKNOWN_ORIGIN: Timestamp = 946_684_800;

/// From the header's comment.
pub fn origin(comment: &str) -> Option<Timestamp> {
    let (key, value) = comment.trim_start_matches(';').split_once(':')?;
    let seconds: u32 = value.trim().parse().ok()?;
    (key.trim().eq_ignore_ascii_case("UnixStartTime") && seconds > 0).then_some(seconds.into())
}

pub fn could_be_row(line: &str) -> bool {
    line.split_whitespace().take(2).filter(|field| field.parse::<f64>().is_ok()).count() == 2
}

pub fn job(line: &str, origin: Timestamp, names: &mut Names) -> Result<Job, Unusable> {
    let fields = line.split_whitespace().collect_vec();
    if fields.len() != FIELDS {
        return Err(Unusable::width(fields.len(), FIELDS));
    }
    // Counted from 1, as the format's description does. Some converters write fractions.
    let known = |field: usize| match fields[field - 1].parse::<f64>() {
        Ok(value) if value < 0.0 => Ok(None),
        Ok(value) if value < f64::from(i32::MAX) => Ok(Some(value.round() as u32)),
        _ => Err(Unusable::value(&format!("field {field}"), fields[field - 1])),
    };
    let positive = |field| known(field).map(|value| value.filter(|&value| value > 0));
    let mut name = |prefix: &str, field| {
        known(field).map(|id| names.share(&id.map(|id| format!("{prefix}{id}")).unwrap_or_default()))
    };
    let status = known(11)?;
    if status.is_some_and(|status| PARTIAL.contains(&status)) {
        return Err("the row is part of a job that another row sums up".into());
    }
    let was_cancelled = status == Some(CANCELLED);
    let per_cpu = |kibibytes: u32| pb::MemoryAmount {
        mebibytes: kibibytes.div_ceil(1024).into(),
        per: pb::MemoryScope::Cpu.into(),
    };
    Ok(Job {
        number: known(1)?.unwrap_or(0).into(),
        arrival: origin + i64::from(known(2)?.ok_or("the job has no submit time")?),
        run_time: known(4)?.filter(|&seconds| seconds > 0 || !was_cancelled).ok_or("the job never ran")?,
        cpus: positive(8)?.or(positive(5)?).ok_or("the job has no count of processors")?,
        limit: positive(9)?,
        memory: positive(10)?.map(per_cpu),
        user: name("u", 12)?,
        account: name("g", 13)?,
        partition: name("", 16)?,
        ..Job::default()
    })
}
