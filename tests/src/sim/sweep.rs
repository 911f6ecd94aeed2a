//! Runs many trials, each in a process of its own, and writes their results for people and for CI.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::num::NonZero;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, io};

use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::process::Command;

use super::{Check, Report, Trial};

/// A run that spins never advances its own clock, so only this can end it.
const WALL_LIMIT: Duration = Duration::from_secs(600);

/// Runs `program`, which is `simulate`, on every core. `each` gets the reports as they come.
pub fn sweep(program: &Path, trials: impl IntoIterator<Item = Trial>, mut each: impl FnMut(&Report)) -> Summary {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let reports = stream::iter(trials).map(|trial| run(program, trial)).buffer_unordered(cores);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let mut reports: Vec<_> = runtime.block_on(reports.inspect(|report| each(report)).collect());
    reports.sort_by_key(|report| report.trial.seed);
    Summary::new(reports)
}

async fn run(program: &Path, trial: Trial) -> Report {
    let began = Instant::now();
    let mut command = Command::new(program);
    command.args(["run", "--json"]).args(trial.arguments()).stdin(Stdio::null());
    command.env_remove("MUSTER_LOG").env_remove("RUST_BACKTRACE");
    let report = match tokio::time::timeout(WALL_LIMIT, command.kill_on_drop(true).output()).await {
        Ok(Ok(output)) => serde_json::from_slice(&output.stdout)
            .map_err(|_| format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim())),
        Ok(Err(error)) => Err(format!("cannot run {}: {error}", program.display())),
        Err(_) => Err(format!("it was still running after {WALL_LIMIT:?}")),
    };
    let report =
        report.unwrap_or_else(|cause| Report { trial, failures: [(Check::Alive, cause)].into(), ..Report::default() });
    Report { wall_seconds: began.elapsed().as_secs_f64(), ..report }
}

#[derive(Serialize)]
pub struct Summary {
    pub passed: usize,
    /// A command for each trial that failed.
    pub replays: Vec<String>,
    pub simulated_seconds: f64,
    pub counts: BTreeMap<String, u64>,
    pub reports: Vec<Report>,
}

impl Summary {
    fn new(reports: Vec<Report>) -> Self {
        let mut counts = BTreeMap::new();
        for (what, count) in reports.iter().flat_map(|report| &report.counts) {
            *counts.entry(what.clone()).or_default() += count;
        }
        let replays: Vec<_> = reports.iter().filter(|it| !it.passed()).map(|report| report.trial.replay()).collect();
        let simulated_seconds = reports.iter().map(|report| report.simulated_seconds).sum();
        Self { passed: reports.len() - replays.len(), replays, simulated_seconds, counts, reports }
    }

    pub fn failed(&self) -> impl Iterator<Item = &Report> {
        self.reports.iter().filter(|report| !report.passed())
    }

    /// Writes `results.json`, `junit.xml`, and `seed-N.txt` with the timeline of each failure.
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        for report in &self.reports {
            let timeline = folder.join(format!("seed-{}.txt", report.trial.seed));
            if !report.passed() {
                fs::write(timeline, story(report))?;
            } else if timeline.exists() {
                fs::remove_file(timeline)?;
            }
        }
        fs::write(folder.join("results.json"), serde_json::to_string_pretty(self)?)?;
        fs::write(folder.join("junit.xml"), self.junit())
    }

    fn junit(&self) -> String {
        let mut cases = String::new();
        for report in &self.reports {
            let (name, time) = (report.trial.arguments().join(" "), report.wall_seconds);
            let failure = report.failures.first_key_value().map_or_else(String::new, |(check, cause)| {
                format!(r#"<failure type="{check:?}" message="{}">{}</failure>"#, escape(cause), escape(&story(report)))
            });
            writeln!(cases, r#"<testcase classname="chaos" name="seed {name}" time="{time:.3}">{failure}</testcase>"#)
                .ok();
        }
        let suite =
            format!(r#"<testsuite name="chaos" tests="{}" failures="{}">"#, self.reports.len(), self.replays.len());
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n{suite}\n{cases}</testsuite>\n</testsuites>\n"
        )
    }
}

fn story(report: &Report) -> String {
    format!("{}\n{}\n", report.verdict(), report.timeline.join("\n"))
}

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    // XML has no way to write the others.
    text.replace(
        |character: char| character.is_control() && !character.is_ascii_whitespace() || character == '\x0c',
        "?",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_stays_text_in_xml() {
        assert_eq!(escape("<a b=\"c\">&\x1b[0m\n"), "&lt;a b=&quot;c&quot;&gt;&amp;?[0m\n");
    }
}
