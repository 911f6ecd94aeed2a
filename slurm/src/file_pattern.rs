//! Where a batch job's input and output go: the defaults, and patterns such as `%x-%j.out`.
//!
//! Each function takes the short name of the host that runs the script. Without one, `%N` stays.

use std::path::{Path, PathBuf};

use muster_proto::pb::{JobRequest, JobView};

/// What `%a` gives outside an array, and while one record stands for several tasks.
const NO_TASK: u32 = u32::MAX - 1;
const MAX_PADDING: usize = 10;
/// No longer path can be opened, so nothing is expanded past it.
const PATH_MAX: usize = 4096;

pub fn stdin_path(job: &JobView, host: Option<&str>) -> PathBuf {
    let pattern = pattern(job, |request| &request.stdin);
    resolve(pattern.unwrap_or("/dev/null"), job, host)
}

pub fn stdout_path(job: &JobView, host: Option<&str>) -> PathBuf {
    let in_array = job.record.as_ref().is_some_and(|record| record.array_id != 0);
    let default = if in_array { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    resolve(pattern(job, |request| &request.stdout).unwrap_or(default), job, host)
}

pub fn stderr_path(job: &JobView, host: Option<&str>) -> PathBuf {
    match pattern(job, |request| &request.stderr) {
        Some(pattern) => resolve(pattern, job, host),
        None => stdout_path(job, host),
    }
}

fn request(job: &JobView) -> Option<&JobRequest> {
    job.spec.as_ref()?.request.as_ref()
}

fn pattern(job: &JobView, field: fn(&JobRequest) -> &Option<String>) -> Option<&str> {
    field(request(job)?).as_deref().filter(|text| !text.is_empty())
}

fn resolve(pattern: &str, job: &JobView, host: Option<&str>) -> PathBuf {
    Path::new(request(job).map_or("", JobRequest::work_dir)).join(expand(pattern, job, host))
}

fn expand(pattern: &str, job: &JobView, host: Option<&str>) -> String {
    // A backslash anywhere turns every symbol off.
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let mut path = String::new();
    let mut rest = pattern;
    while path.len() <= PATH_MAX
        && let Some((text, after)) = rest.split_once('%')
    {
        path.push_str(text);
        let (digits, tail) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        let width = match digits {
            "" => 0,
            _ => digits.parse().unwrap_or(MAX_PADDING).min(MAX_PADDING),
        };
        match tail.chars().next().and_then(|symbol| value(symbol, width, job, host)) {
            Some(value) => {
                path.push_str(&value);
                rest = &tail[1..];
            }
            None => {
                path.push('%');
                rest = after;
            }
        }
    }
    path + rest
}

fn value(symbol: char, width: usize, job: &JobView, host: Option<&str>) -> Option<String> {
    let record = job.record.as_ref()?;
    let task = record.tasks.as_ref().and_then(|tasks| tasks.only()).unwrap_or(NO_TASK);
    let padded = |number: u64| format!("{number:0width$}");
    Some(match symbol {
        '%' => "%".into(),
        'A' if record.array_id != 0 => padded(record.array_id),
        'A' | 'j' | 'J' => padded(record.id),
        'a' => padded(task.into()),
        'b' => padded((task % 10).into()),
        'n' | 't' => padded(0),
        's' => "batch".into(),
        'N' => host?.into(),
        'u' => job.spec.as_ref()?.owner.as_ref()?.name.clone(),
        'x' => request(job)?.name().into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use muster_proto::pb::{JobRecord, JobSpec, TaskSet, User};

    use super::*;

    fn job(name: &str) -> JobView {
        let request = JobRequest { name: Some(name.into()), work_dir: Some("/w".into()), ..Default::default() };
        let owner = User { name: "alice".into(), ..Default::default() };
        JobView {
            record: Some(JobRecord { id: 27, ..Default::default() }),
            spec: Some(JobSpec { owner: Some(owner), request: Some(request), ..Default::default() }),
            ..Default::default()
        }
    }

    #[test]
    fn symbols_expand_as_in_slurm() {
        for (pattern, expected) in [
            ("%j-%J-%A", "27-27-27"),
            ("%a", "4294967294"),
            ("%x.%u.%N", "%j.alice.host"),
            ("%n%2t%s", "000batch"),
            ("%6j %20j %4x", "000027 0000000027 %j"),
            ("%%j %q %3é %", "%j %q %3é %"),
            ("back\\-%j", "back-%j"),
        ] {
            assert_eq!(expand(pattern, &job("%j"), Some("host")), expected);
        }
    }

    #[test]
    fn defaults_lie_in_the_working_directory() {
        let mut job = job("x");
        assert_eq!(stdin_path(&job, None), Path::new("/dev/null"));
        assert_eq!(stderr_path(&job, None), Path::new("/w/slurm-27.out"));
        let record = job.record.as_mut().unwrap();
        (record.array_id, record.tasks) = (25, Some(TaskSet::single(2)));
        assert_eq!(stdout_path(&job, None), Path::new("/w/slurm-25_2.out"));
    }

    #[test]
    fn a_long_name_is_not_multiplied() {
        let path = expand(&"%x".repeat(10_000), &job(&"n".repeat(10_000)), None);
        assert!(path.len() < 40_000);
    }
}
