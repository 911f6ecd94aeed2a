//! `muster config`: committing, showing and rolling back the cluster's configuration.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::pb::{self, change_request::Change, query_request::Query};
use muster_slurm::output::text::Style;
use muster_slurm::{conf, errors, hostlist};
use serde_json::{Value, json};
use similar::TextDiff;

use crate::client::Client;

/// Past this, a difference is still right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_secs(2);
const JOBS_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Commit a slurm.conf with the files beside it, showing what changes
    Apply {
        file: PathBuf,
        #[command(flatten)]
        how: How,
    },
    /// Print the files of a version, by default the one in force
    Show {
        #[arg(value_name = "VERSION", value_parser = clap::value_parser!(u64).range(1..))]
        number: Option<u64>,
    },
    /// List the versions
    History,
    /// Commit an earlier version again, by default the one before the last
    Rollback {
        #[arg(value_name = "VERSION", value_parser = clap::value_parser!(u64).range(1..))]
        number: Option<u64>,
        #[command(flatten)]
        how: How,
    },
}

#[derive(clap::Args)]
struct How {
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// End the jobs of nodes and partitions that go
    #[arg(long)]
    force: bool,
}

pub fn run(Args { action, json }: Args) -> Result<ExitCode> {
    let client = Client::from_env();
    match action {
        Action::Apply { file, how } => {
            let files = conf::read_files(&file)?;
            conf::parse(&files)?;
            apply(&client, &fetch(&client, None)?, files, how, json)?;
        }
        Action::Show { number } => show(&fetch(&client, number)?, json)?,
        Action::History => history(&client, json)?,
        Action::Rollback { number, how } => {
            let current = fetch(&client, None)?;
            ensure!(number.is_some() || current.version > 1, "there is no earlier version");
            let earlier = fetch(&client, Some(number.unwrap_or_else(|| current.version - 1)))?;
            apply(&client, &current, earlier.files.unwrap_or_default(), how, json)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Commits the caller's slurm.conf, for `scontrol reconfigure`. The outcome may be a refusal.
pub fn reconfigure(client: &Client, force: bool) -> Result<pb::Outcome> {
    Ok(match conf::read_files(&conf::default_path()) {
        Ok(files) => client.change(Change::Config(pb::ConfigChange { files: Some(files), force }))?,
        Err(error) => pb::Refusal::from(error).into(),
    })
}

pub(super) fn accepted(refusal: Option<pb::Refusal>) -> Result<()> {
    match refusal {
        None => Ok(()),
        Some(refusal) if refusal.details.is_empty() => bail!("{}", errors::text(&refusal)),
        Some(refusal) => bail!("{}", refusal.details.join("\n")),
    }
}

fn ask(client: &Client, query: Query) -> Result<pb::QueryReply> {
    let mut reply = client.query(query, false)?;
    accepted(reply.refusal.take())?;
    Ok(reply)
}

fn fetch(client: &Client, version: Option<u64>) -> Result<pb::ConfigVersion> {
    let mut reply = ask(client, Query::Config(version.unwrap_or(0)))?;
    reply.configs.pop().context("there is no such version; `muster config history` lists them")
}

fn apply(client: &Client, current: &pb::ConfigVersion, files: pb::ConfigFiles, how: How, json: bool) -> Result<()> {
    let difference = difference(current, &files);
    let change = pb::ConfigChange { files: Some(files), force: how.force };
    let reply = ask(client, Query::ConfigEffect(change.clone()))?;
    let effect = reply.config_effect.unwrap_or_default();
    if !json {
        print!("{}", if difference.is_empty() { "The files are the same as those in force.\n" } else { &difference });
        print_effect(&effect, how.force);
    }
    let (mut version, mut warnings) = (None, reply.notes);
    if !how.dry_run {
        let outcome = client.change(Change::Config(change))?;
        accepted(outcome.refusal)?;
        (version, warnings) = (Some(outcome.config_version), outcome.notes);
    }
    if json {
        let report = json!({
            "version": version,
            "previous_version": current.version,
            "difference": difference,
            "removed_nodes": effect.removed_nodes,
            "removed_partitions": effect.removed_partitions,
            "ended_jobs": effect.ended_jobs,
            "stranded_jobs": effect.stranded_jobs,
            "warnings": warnings,
        });
        println!("{report:#}");
        return Ok(());
    }
    for warning in warnings {
        eprintln!("muster: warning: {warning}");
    }
    match version {
        Some(version) => println!("Committed version {version}."),
        None => println!("Nothing was committed."),
    }
    Ok(())
}

fn print_effect(effect: &pb::ConfigEffect, force: bool) {
    let jobs = |ids: &[u64]| {
        let more = (ids.len() > JOBS_LISTED).then(|| format!(" and {} more", ids.len() - JOBS_LISTED));
        ids.iter().take(JOBS_LISTED).join(", ") + &more.unwrap_or_default()
    };
    let ended = if force { "Jobs that this ends" } else { "Jobs that this would end (needs --force)" };
    for (heading, list) in [
        ("Nodes removed", hostlist::compress(&effect.removed_nodes)),
        ("Partitions removed", effect.removed_partitions.join(", ")),
        (ended, jobs(&effect.ended_jobs)),
        ("Waiting jobs that could no longer run", jobs(&effect.stranded_jobs)),
    ] {
        if !list.is_empty() {
            println!("{heading}: {list}");
        }
    }
}

/// Each file's text, under a name that does not depend on where slurm.conf was or what it was called.
fn by_name(files: &[pb::ConfigFile]) -> BTreeMap<String, String> {
    let directory = files.first().and_then(|main| Path::new(&main.path).parent()).unwrap_or(Path::new(""));
    let named = files.iter().enumerate().map(|(position, file)| {
        let path = Path::new(if position == 0 { "slurm.conf" } else { &file.path });
        let name = path.strip_prefix(directory).unwrap_or(path).display().to_string();
        (name, String::from_utf8_lossy(&file.content).into_owned())
    });
    named.collect()
}

fn difference(current: &pb::ConfigVersion, files: &pb::ConfigFiles) -> String {
    let old = by_name(current.files.as_ref().map_or(&[], |all| &all.files));
    let new = by_name(&files.files);
    let one_file = |name: &String| {
        let [before, after] = [&old, &new].map(|texts| texts.get(name).map_or("", String::as_str));
        let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(before, after);
        let old_name = format!("{name} (version {})", current.version);
        lines.unified_diff().context_radius(1).header(&old_name, name).to_string()
    };
    old.keys().merge(new.keys()).dedup().map(one_file).collect()
}

fn summary(config: &pb::ConfigVersion) -> Value {
    json!({"version": config.version, "committed": config.committed, "author": config.author})
}

fn committed(config: &pb::ConfigVersion) -> String {
    Style::new(config.committed, TimeZone::system()).instant(config.committed, "Unknown")
}

fn show(config: &pb::ConfigVersion, json: bool) -> Result<()> {
    let files = config.files.iter().flat_map(|all| &all.files);
    let mut out = std::io::stdout().lock();
    if json {
        let file =
            |file: &pb::ConfigFile| json!({"path": file.path, "content": String::from_utf8_lossy(&file.content)});
        let mut report = summary(config);
        report["files"] = files.map(file).collect();
        return Ok(writeln!(out, "{report:#}")?);
    }
    writeln!(out, "# Version {}, committed {} by {}", config.version, committed(config), config.author)?;
    for file in files {
        writeln!(out, "\n# ==> {} <==", file.path)?;
        out.write_all(file.content.trim_ascii_end())?;
        writeln!(out)?;
    }
    Ok(())
}

fn history(client: &Client, json: bool) -> Result<()> {
    let configs = ask(client, Query::ConfigHistory(pb::Empty {}))?.configs;
    if json {
        println!("{:#}", configs.iter().map(summary).collect::<Value>());
        return Ok(());
    }
    println!("{:<8} {:<20} AUTHOR", "VERSION", "COMMITTED");
    for config in &configs {
        println!("{:<8} {:<20} {}", config.version, committed(config), config.author);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(named: &[(&str, &'static str)]) -> pb::ConfigFiles {
        let file = |&(path, text): &(&str, &'static str)| pb::ConfigFile { path: path.into(), content: text.into() };
        pb::ConfigFiles { files: named.iter().map(file).collect() }
    }

    #[test]
    fn files_are_compared_by_role_rather_than_by_path() {
        let old = files(&[("/etc/slurm.conf", "KillWait=1\n"), ("/etc/gres.conf", "Name=gpu\n")]);
        let current = pb::ConfigVersion { version: 4, files: Some(old), ..Default::default() };
        let new = files(&[("/home/new.conf", "KillWait=2\n"), ("/home/gres.conf", "Name=gpu\n")]);
        assert_eq!(
            difference(&current, &new),
            "--- slurm.conf (version 4)\n+++ slurm.conf\n@@ -1 +1 @@\n-KillWait=1\n+KillWait=2\n"
        );
    }
}
