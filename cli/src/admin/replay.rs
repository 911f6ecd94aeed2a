//! `muster replay`: what a configuration would have made of a workload.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use jiff::tz::TimeZone;
use muster_replay::{Figures, Policy, Report, Trace, replay};
use muster_slurm::conf;
use muster_slurm::time::parse_past_instant;

use crate::slurm::sacct;

#[derive(clap::Args)]
pub struct Args {
    /// A Standard Workload Format trace or the output of `sacct --parsable2`, perhaps as .gz; - for standard input
    #[arg(required_unless_present = "history", conflicts_with = "history")]
    trace: Option<PathBuf>,
    /// Replay this cluster's own history
    #[arg(long, requires = "since")]
    history: bool,
    /// Only the jobs that arrived from then on, such as 2027-01-31 or now-30days
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only those that arrived before then
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// A slurm.conf to try; any further ones are compared with the first
    #[arg(long, value_name = "FILE", required = true)]
    conf: Vec<PathBuf>,
    /// Accounts, QOS and limits as `sacctmgr dump` writes them: one file for all, or one for each --conf
    #[arg(long, value_name = "FILE")]
    accounts: Vec<PathBuf>,
    /// Also write the report as a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show neither progress nor warnings about the configurations
    #[arg(long, short)]
    quiet: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let policies = policies(&args)?;
    let now = jiff::ZonedDateTime::now();
    let instant = |text: &Option<String>| text.as_deref().map(|text| parse_past_instant(text, &now)).transpose();
    let period = instant(&args.since)?.unwrap_or(i64::MIN)..instant(&args.until)?.unwrap_or(i64::MAX);
    let (name, trace) = match &args.trace {
        Some(path) => (path.display().to_string(), read_trace(path)),
        None => ("history".into(), read_history(args.since.as_deref(), args.until.as_deref())),
    };
    let trace = trace.and_then(|trace| Ok(trace.within(period)?)).context(name.clone())?;
    let run = |policy: &Policy| -> Result<Figures> {
        let mut progress = (!args.quiet).then(|| Progress::new(&policy.name, trace.job_count()));
        replay(&trace, policy, |over| progress.iter_mut().for_each(|it| it.show(over))).context(policy.name.clone())
    };
    let mut alternatives = policies.iter().map(run).collect::<Result<Vec<_>>>()?;
    let baseline = alternatives.remove(0);
    let report =
        Report { trace: name, usable_rows: trace.job_count(), unused_rows: trace.unused_rows, baseline, alternatives };
    let shown = if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.text() };
    // The page comes first, since a closed pipe ends the command. But the figures are not lost for want of it.
    let page = args.html.map(|path| fs::write(&path, report.page()).with_context(|| path.display().to_string()));
    io::stdout().write_all(shown.as_bytes())?;
    page.transpose().map(|_| ExitCode::SUCCESS)
}

fn policies(args: &Args) -> Result<Vec<Policy>> {
    if args.accounts.len() > 1 && args.accounts.len() != args.conf.len() {
        bail!("give --accounts once, or once for each --conf");
    }
    let policy = |(position, path): (usize, &PathBuf)| {
        let accounts = args.accounts.get(position).or(args.accounts.first());
        let name = match accounts.filter(|_| args.accounts.len() > 1) {
            Some(accounts) => format!("{}+{}", path.display(), accounts.display()),
            None => path.display().to_string(),
        };
        let accounts = accounts.map(|path| fs::read_to_string(path).with_context(|| path.display().to_string()));
        let conf::Parsed { site, warnings, .. } = conf::check(&conf::read_files(path)?)?;
        warnings.iter().filter(|_| !args.quiet).for_each(|warning| eprintln!("muster: warning: {warning}"));
        Ok(Policy { name, site, accounts: accounts.transpose()? })
    };
    args.conf.iter().enumerate().map(policy).collect()
}

fn read_trace(path: &Path) -> Result<Trace> {
    let input: Box<dyn BufRead> = match path.extension() {
        _ if path == "-" => Box::new(io::stdin().lock()),
        Some(ending) if ending.eq_ignore_ascii_case("gz") => {
            Box::new(BufReader::new(MultiGzDecoder::new(File::open(path)?)))
        }
        _ => Box::new(BufReader::new(File::open(path)?)),
    };
    Ok(Trace::read(input, &TimeZone::system())?)
}

fn read_history(since: Option<&str>, until: Option<&str>) -> Result<Trace> {
    let (since, until) = (since.unwrap_or_default(), until.unwrap_or("now"));
    let listing = sacct::in_utc(&["-aXP", "--starttime", since, "--endtime", until, "--format", Trace::SACCT_FIELDS])?;
    Ok(Trace::read(&listing[..], &TimeZone::UTC)?)
}

/// One line that is rewritten on a terminal, and a line now and then elsewhere.
struct Progress<'a> {
    name: &'a str,
    jobs: usize,
    shown: Instant,
    on_terminal: bool,
}

impl<'a> Progress<'a> {
    fn new(name: &'a str, jobs: usize) -> Self {
        Self { name, jobs, shown: Instant::now(), on_terminal: io::stderr().is_terminal() }
    }

    fn show(&mut self, over: usize) {
        let (pause, end) =
            if self.on_terminal { (Duration::from_millis(100), '\r') } else { (Duration::from_secs(2), '\n') };
        if self.shown.elapsed() >= pause {
            self.shown = Instant::now();
            eprint!("{}: {over} of {} jobs ({}%){end}", self.name, self.jobs, 100 * over / self.jobs);
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if self.on_terminal {
            eprint!("\x1b[K");
        }
    }
}
