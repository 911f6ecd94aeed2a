//! `scontrol` without a command, which reads one from each line of standard input.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use muster_slurm::options::scontrol::{Command, parse};
use muster_slurm::options::{Context, Error};
use muster_slurm::sacctmgr::split;

/// These set the option of that name for the commands that follow.
const SETTINGS: [&str; 6] = ["all", "details", "hide", "oneliner", "quiet", "verbose"];

/// Goes on after a command that fails, and then fails in the end.
pub fn run_each(args: &[OsString], context: Context) -> Result<ExitCode, Error> {
    let (mut options, mut status) = (args.to_vec(), ExitCode::SUCCESS);
    while let Some(line) = next_line().map_err(|error| Error::Failed(format!("Unable to read a command: {error}")))? {
        let words = split(&line).map_err(|failure| Error::Plain(failure.to_string()));
        let outcome = match words.as_deref() {
            Ok([word]) if ["exit", "quit"].iter().any(|end| word.eq_ignore_ascii_case(end)) => break,
            Ok([word]) if SETTINGS.iter().any(|setting| word.eq_ignore_ascii_case(setting)) => {
                options.push(format!("--{}", word.to_ascii_lowercase()).into());
                continue;
            }
            _ => words.and_then(|words| run_one(&options, words, context)),
        };
        match outcome {
            Ok(outcome) if outcome == ExitCode::SUCCESS => {}
            Ok(outcome) => status = outcome,
            Err(error) => {
                eprintln!("{}", error.report("scontrol"));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

fn run_one(options: &[OsString], words: Vec<String>, context: Context) -> Result<ExitCode, Error> {
    let args: Vec<OsString> = options.iter().cloned().chain(words.into_iter().map(Into::into)).collect();
    match parse(&args, context)? {
        (_, Command::FromInput) => Ok(ExitCode::SUCCESS),
        _ => super::run(&args, context),
    }
}

fn next_line() -> io::Result<Option<String>> {
    if io::stdin().is_terminal() {
        print!("scontrol: ");
        io::stdout().flush()?;
    }
    io::stdin().lines().next().transpose()
}
