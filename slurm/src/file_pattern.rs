//! Where the input and output of scripts and tasks go: the defaults, and patterns such as `%x-%j.out`.
//!
//! A script's functions take the short name of the host that runs it. Without one, `%N` stays.

use std::path::{Path, PathBuf};

use muster_proto::pb::{Empty, JobRequest, JobView, Stream, stream};
use muster_proto::step;

use crate::size::parse_digits;

/// What `%a` gives outside an array, and while one record stands for several tasks.
const NO_TASK: u32 = u32::MAX - 1;
const MAX_PADDING: usize = 10;
/// No longer path can be opened, so nothing is expanded past it.
const PATH_MAX: usize = 4096;

/// What srun's `--input`, `--output` or `--error` names.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    /// srun's own stream, for every task, one or none.
    Srun(Stream),
    /// One file for all tasks, which srun opens.
    SharedFile(String),
    /// A file for each task or node, which the nodes open.
    TaskFiles(String),
}

/// The task for which a pattern is expanded.
#[derive(Clone, Copy, Debug)]
pub struct StepPlace<'a> {
    pub step: u32,
    pub rank: u32,
    /// The node's place among the step's.
    pub node: u32,
    pub host: &'a str,
}

/// Who opens the file.
#[derive(Clone, Copy)]
enum Opener<'a> {
    Script { host: Option<&'a str> },
    Task(&'a StepPlace<'a>),
}

pub fn destination(option: Option<&str>) -> Destination {
    let text = option.filter(|text| !text.is_empty()).unwrap_or("all");
    let srun = |kind| Destination::Srun(Stream { kind });
    if text.eq_ignore_ascii_case("all") {
        srun(Some(stream::Kind::All(Empty {})))
    } else if text.eq_ignore_ascii_case("none") || text == "/dev/null" {
        srun(None)
    } else if let Some(rank) = parse_digits(text) {
        srun(Some(stream::Kind::Rank(rank)))
    } else if differs_between_tasks(text) {
        Destination::TaskFiles(text.into())
    } else {
        Destination::SharedFile(text.into())
    }
}

fn differs_between_tasks(pattern: &str) -> bool {
    let mut chars = pattern.chars();
    let mut symbols = std::iter::from_fn(|| {
        chars.find(|&c| c == '%')?;
        chars.find(|c| !c.is_ascii_digit())
    });
    !pattern.contains('\\') && symbols.any(|symbol| matches!(symbol, 't' | 'n' | 'N'))
}

/// A relative pattern gives a relative path.
pub fn step_path(pattern: &str, job: &JobView, place: &StepPlace) -> PathBuf {
    expand(pattern, job, Opener::Task(place)).into()
}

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
    Path::new(request(job).map_or("", JobRequest::work_dir)).join(expand(pattern, job, Opener::Script { host }))
}

fn expand(pattern: &str, job: &JobView, opener: Opener) -> String {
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
        match tail.chars().next().and_then(|symbol| value(symbol, width, job, opener)) {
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

fn value(symbol: char, width: usize, job: &JobView, opener: Opener) -> Option<String> {
    let record = job.record.as_ref()?;
    let task = record.tasks.as_ref().and_then(|tasks| tasks.only()).unwrap_or(NO_TASK);
    let padded = |number: u64| format!("{number:0width$}");
    Some(match (symbol, opener) {
        ('%', _) => "%".into(),
        ('A', _) if record.array_id != 0 => padded(record.array_id),
        ('J', Opener::Task(place)) => format!("{}.{}", padded(record.id), step::Name(place.step)),
        ('A' | 'j' | 'J', _) => padded(record.id),
        ('a', _) => padded(task.into()),
        ('b', _) => padded((task % 10).into()),
        ('n', Opener::Task(place)) => padded(place.node.into()),
        ('t', Opener::Task(place)) => padded(place.rank.into()),
        ('n' | 't', Opener::Script { .. }) => padded(0),
        ('s', Opener::Task(place)) => format!("{:0width$}", step::Name(place.step)),
        ('s', Opener::Script { .. }) => "batch".into(),
        ('N', Opener::Task(place)) => place.host.into(),
        ('N', Opener::Script { host }) => host?.into(),
        ('u', _) => job.spec.as_ref()?.owner.as_ref()?.name.clone(),
        ('x', _) => request(job)?.name().into(),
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
            assert_eq!(expand(pattern, &job("%j"), Opener::Script { host: Some("host") }), expected);
        }
    }

    #[test]
    fn a_task_has_symbols_of_its_own() {
        let place = StepPlace { step: 3, rank: 12, node: 1, host: "n2" };
        assert_eq!(step_path("d/%J-%2s-%3t-%n-%N", &job("x"), &place), Path::new("d/27.3-03-012-1-n2"));
    }

    #[test]
    fn only_a_symbol_that_varies_gives_each_task_a_file() {
        for pattern in ["%t", "o-%j-%3n", "%%%N"] {
            assert_eq!(destination(Some(pattern)), Destination::TaskFiles(pattern.into()));
        }
        for pattern in ["out", "%J.txt", "%%t", "%3%t", "\\%t", "+1"] {
            assert_eq!(destination(Some(pattern)), Destination::SharedFile(pattern.into()));
        }
        assert_eq!(destination(Some("None")), Destination::Srun(Stream { kind: None }));
        assert_eq!(destination(Some("2")), Destination::Srun(Stream { kind: Some(stream::Kind::Rank(2)) }));
        assert_eq!(destination(None), destination(Some("all")));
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
        let path = expand(&"%x".repeat(10_000), &job(&"n".repeat(10_000)), Opener::Script { host: None });
        assert!(path.len() < 40_000);
    }
}
