//! `muster check`: what Muster would make of a slurm.conf, without a cluster.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;
use mlua::Lua;
use muster_proto::pb;
use muster_slurm::conf::{self, Parsed, Support};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Args {
    /// The slurm.conf; the files beside it are read too
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Each with its heading and its name in JSON.
const CLASSES: [(Support, &str, &str); 3] = [
    (Support::Honoured, "Honoured", "honoured"),
    (Support::NotNeeded, "Not needed with Muster", "not_needed"),
    (Support::NotSupported, "Not supported", "not_supported"),
];

pub fn run(args: Args) -> Result<ExitCode> {
    let checked = conf::read_files(&args.file).and_then(|files| {
        let mut parsed = conf::check(&files)?;
        parsed.warnings.extend(conf::unread_files(&args.file));
        compile_policy(&files, &parsed.site)?;
        Ok(parsed)
    });
    match checked {
        Ok(parsed) if args.json => println!("{:#}", as_json(&parsed)),
        Ok(parsed) => print(&parsed, &args.file.to_string_lossy()),
        Err(error) => {
            if args.json {
                println!("{:#}", json!({"usable": false, "error": remark(&error)}));
            }
            return Err(error.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs none of it, so what only goes wrong as the script loads is found when it is committed.
fn compile_policy(files: &pb::ConfigFiles, site: &pb::SiteConfig) -> Result<(), conf::Error> {
    let path = site.submit_policy.as_ref().map(|policy| &policy.script);
    let Some(file) = files.files.iter().find(|file| Some(&file.path) == path) else { return Ok(()) };
    let (lua, source) = (Lua::new(), conf::lua_source(&file.content));
    let message = match lua.load(&source[..]).set_name("=").into_function() {
        Ok(_) => return Ok(()),
        Err(mlua::Error::SyntaxError { message, .. }) => message,
        Err(other) => other.to_string(),
    };
    let placed = message.trim_start_matches(':').split_once(": ");
    let (line, cause) = placed.and_then(|(line, cause)| Some((line.parse().ok()?, cause))).unwrap_or((0, &message));
    Err(conf::Error { file: file.path.clone(), line, cause: cause.to_owned() })
}

fn remark(conf::Error { file, line, cause }: &conf::Error) -> Value {
    json!({"file": file, "line": (*line > 0).then_some(line), "cause": cause})
}

fn as_json(parsed: &Parsed) -> Value {
    let key = |finding: &conf::Finding| {
        let support = CLASSES.iter().find(|class| class.0 == finding.support).map(|class| class.2);
        json!({"key": finding.key, "support": support, "note": finding.note, "file": finding.file, "line": finding.line})
    };
    json!({
        "usable": true,
        "cluster": parsed.site.cluster_name,
        "replicas": parsed.site.controllers.len(),
        "nodes": parsed.site.nodes.len(),
        "partitions": parsed.site.partitions.len(),
        "keys": parsed.findings.iter().map(key).collect_vec(),
        "warnings": parsed.warnings.iter().map(remark).collect_vec(),
    })
}

fn print(Parsed { site, warnings, findings }: &Parsed, file: &str) {
    for (support, heading, _) in CLASSES {
        let class = || findings.iter().filter(|finding| finding.support == support);
        if class().next().is_some() {
            println!("{heading}:");
            for note in class().map(|finding| finding.note).unique() {
                let keys = class().filter(|finding| finding.note == note).map(|finding| &finding.key);
                println!("  {}: {note}", keys.unique().format(", "));
            }
            println!();
        }
    }
    for warning in warnings {
        println!("warning: {warning}");
    }
    if site.submit_policy.as_ref().is_some_and(|policy| !policy.script.is_empty()) {
        println!("note: job_submit.lua compiles, but was not run; `muster config apply --dry-run` loads it");
    }
    let counts =
        [("replica", site.controllers.len()), ("node", site.nodes.len()), ("partition", site.partitions.len())];
    let counts = counts.map(|(noun, count)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    println!("{file} is usable: {}", counts.join(", "));
}
