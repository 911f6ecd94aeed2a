//! Submitting and updating a job. Both go through the parsers of `sbatch` and `scontrol`, and so mean the same.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use itertools::Itertools;
use muster_proto::pb::{self, change_request::Change, query_request::Query};
use muster_slurm::options::sbatch::CommandLine;
use muster_slurm::options::scontrol::Command;
use muster_slurm::options::{JobOptions, export, script};
use muster_slurm::output::text::long_duration;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::client::Client;
use super::input::{Content, Named, scontrol, slurm_context};
use super::jobs::{JobPath, act};
use super::problem::Problem;
use super::{Answer, PREFIX};

/// What `sbatch` is told that the script is called, which also names a job that has no name.
const SCRIPT_NAME: &str = "api";
const MOST_OPTIONS: usize = 1_000;

/// Each field wins over `options`, and those over the script's `#SBATCH` lines
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"script": "#!/bin/sh\nhostname", "working_directory": "/tmp", "output": "/dev/null"}))]
pub(super) struct Submission {
    script: String,
    /// An absolute path. `--chdir` starts from it
    working_directory: String,
    #[serde(default)]
    arguments: Vec<String>,
    /// Added to the owner's HOME, USER, LOGNAME and SHELL, and a plain PATH
    #[serde(default)]
    environment: BTreeMap<String, String>,
    /// Any of sbatch's, one word each, as in `["--exclusive", "-C", "fast"]`
    #[serde(default)]
    options: Vec<String>,
    name: Option<String>,
    comment: Option<String>,
    partition: Option<String>,
    account: Option<String>,
    qos: Option<String>,
    /// Seconds, which are rounded up to minutes
    time_limit: Option<u32>,
    node_count: Option<u32>,
    tasks: Option<u32>,
    cpus_per_task: Option<u32>,
    memory_per_node: Option<u64>,
    /// For each node, as in `gpu:2`
    gres: Option<String>,
    /// As in `ansys:4,matlab`
    licenses: Option<String>,
    /// As in `afterok:12`
    dependency: Option<String>,
    /// As in `0-99%10`
    array: Option<String>,
    /// As in `out-%j.txt`
    output: Option<String>,
    #[serde(default)]
    hold: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Submitted {
    id: u64,
    /// Warnings, and the submit policy's messages
    notes: Vec<String>,
}

fn text(number: Option<impl ToString>) -> Option<String> {
    number.map(|number| number.to_string())
}

/// Submit a batch job
#[utoipa::path(
    post, path = "/jobs", tag = "jobs", request_body = Submission,
    params(("Idempotency-Key" = Option<String>, Header, min_length = 1, max_length = 255,
        description = "A repeat under the same key gets the first answer, from any replica. Every change takes one")),
    responses((status = CREATED, body = Submitted))
)]
pub(super) async fn submit_job(
    client: Extension<Client>,
    Content(asked): Content<Submission>,
) -> Result<impl IntoResponse, Problem> {
    let (submission, options) = asked.prepare()?;
    if let Some(names) = &options.clusters {
        let own = client.ask(Query::Partitions(pb::Empty {})).await?.0.cluster.unwrap_or_default().cluster_name;
        if !names.split(',').any(|name| name.eq_ignore_ascii_case(&own) || name.eq_ignore_ascii_case("all")) {
            return Err(Problem::invalid(format!("--clusters does not name this cluster, which is {own}")));
        }
    }
    let outcome = client.change(Change::Submit(submission)).await?;
    let location = [(header::LOCATION, format!("{PREFIX}/jobs/{}", outcome.job_id))];
    let notes = options.warnings.into_iter().chain(outcome.notes).collect();
    Ok((StatusCode::CREATED, location, Json(Submitted { id: outcome.job_id, notes })))
}

impl Submission {
    fn command_line(&self) -> Vec<OsString> {
        let fields = [
            ("job-name", self.name.clone()),
            ("comment", self.comment.clone()),
            ("partition", self.partition.clone()),
            ("account", self.account.clone()),
            ("qos", self.qos.clone()),
            ("time", self.time_limit.map(long_duration)),
            ("nodes", text(self.node_count)),
            ("ntasks", text(self.tasks)),
            ("cpus-per-task", text(self.cpus_per_task)),
            ("mem", text(self.memory_per_node)),
            ("gres", self.gres.clone()),
            ("licenses", self.licenses.clone()),
            ("dependency", self.dependency.clone()),
            ("array", self.array.clone()),
            ("output", self.output.clone()),
        ];
        let fields = fields.into_iter().filter_map(|(option, value)| Some(format!("--{option}={}", value?)));
        let words = self.options.iter().cloned().chain(fields).chain(self.hold.then(|| "--hold".into()));
        words.chain([SCRIPT_NAME.into()]).map(Into::into).collect()
    }

    fn prepare(self) -> Result<(pb::Submission, JobOptions), Problem> {
        self.check()?;
        let variables = self.environment.iter().map(|(name, value)| (name.into(), value.into())).collect_vec();
        let (words, script) = (self.command_line(), script::check(self.script.as_bytes())?);
        let line = CommandLine::parse(&words, slurm_context(&variables))?;
        let mut options = line.with_script(script)?;
        // An option that lacks its value would take the next field's word, or here the script's name.
        let alone = self.options.iter().map(OsString::from).chain([SCRIPT_NAME.into()]).collect_vec();
        let alone = CommandLine::parse(&alone, slurm_context(&variables))?;
        if alone.script_path() != Some(Path::new(SCRIPT_NAME)) || !options.request.arguments.is_empty() {
            return Err(Problem::invalid("`options` has a word that is no option, or an option without its value"));
        }
        check_options(&options)?;
        let complete = |request: &mut pb::JobRequest| {
            let work_dir = Path::new(&self.working_directory)
                .join(request.work_dir())
                .components()
                .collect::<std::path::PathBuf>();
            (request.work_dir, request.submit_dir) =
                (Some(work_dir.to_string_lossy().into()), Some(self.working_directory.clone()));
        };
        complete(&mut options.request);
        options.request.components.iter_mut().for_each(complete);
        options.request.arguments = self.arguments.into_iter().map(Into::into).collect();
        let environment = export::select(&mut options, None, &variables)?;
        options.request.login_environment = Some(true);
        let request = Some(std::mem::take(&mut options.request));
        Ok((pb::Submission { request, script: script.to_vec().into(), environment: Some(environment) }, options))
    }

    /// For what no command line or environment could hold.
    fn check(&self) -> Result<(), Problem> {
        if !self.working_directory.starts_with('/') {
            return Err(Problem::invalid("`working_directory` must be an absolute path"));
        }
        if self.options.len() > MOST_OPTIONS {
            return Err(Problem::invalid(format!("`options` may have at most {MOST_OPTIONS} words")));
        }
        // The other fields would be for its last component alone.
        if self.options.iter().any(|word| word == ":") {
            return Err(Problem::invalid("give a heterogeneous job's components in the script, with `#SBATCH hetjob`"));
        }
        if self.environment.keys().any(|name| name.is_empty() || name.contains('=')) {
            return Err(Problem::invalid("a variable's name must not be empty, or have `=` in it"));
        }
        let others = self
            .arguments
            .iter()
            .chain([&self.working_directory])
            .chain(self.environment.keys())
            .chain(self.environment.values());
        refuse_nul(others.map(String::as_bytes).chain(self.command_line().iter().map(|word| word.as_encoded_bytes())))
    }
}

fn refuse_nul<'a>(mut texts: impl Iterator<Item = &'a [u8]>) -> Result<(), Problem> {
    if texts.any(|text| text.contains(&0)) {
        Err(Problem::invalid("no text of a job may have a NUL in it"))
    } else {
        Ok(())
    }
}

/// A replica reads no file for a caller, and waits for no job.
fn check_options(options: &JobOptions) -> Result<(), Problem> {
    let mut requests = [&options.request].into_iter().chain(&options.request.components);
    let names_a_file =
        requests.any(|request| request.required_nodes().contains('/') || request.excluded_nodes().contains('/'));
    let refused = [
        (names_a_file, "a file of nodes"),
        (options.export_file.is_some(), "--export-file"),
        (options.wait, "--wait"),
        (options.test_only, "--test-only"),
        (options.help || options.version, "--help or --version"),
    ];
    match refused.into_iter().find(|(is_given, _)| *is_given) {
        Some((_, what)) => Err(Problem::invalid(format!("{what} cannot be used through the API"))),
        None => Ok(()),
    }
}

/// Only what is given changes, and an empty text clears
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"comment": "second try"}))]
pub(super) struct Update {
    name: Option<String>,
    comment: Option<String>,
    partition: Option<String>,
    account: Option<String>,
    qos: Option<String>,
    /// Seconds, which are rounded up to minutes
    time_limit: Option<u32>,
    nice: Option<i32>,
    dependency: Option<String>,
    /// Any others of `scontrol update JobId=`, as in `["NumNodes=2"]`
    #[serde(default)]
    settings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Updated {
    /// The submit policy's messages
    notes: Vec<String>,
}

/// Change a job
#[utoipa::path(patch, path = "/jobs/{id}", tag = "jobs", params(JobPath), request_body = Update, responses((status = OK, body = Updated)))]
pub(super) async fn update_job(
    client: Extension<Client>,
    Named(id): Named,
    Content(asked): Content<Update>,
) -> Answer<Updated> {
    let fields = [
        ("Name", asked.name),
        ("Comment", asked.comment),
        ("Partition", asked.partition),
        ("Account", asked.account),
        ("QOS", asked.qos),
        ("TimeLimit", asked.time_limit.map(long_duration)),
        ("Nice", text(asked.nice)),
        ("Dependency", asked.dependency),
    ];
    refuse_nul(fields.iter().flat_map(|field| &field.1).chain(&asked.settings).map(String::as_bytes))?;
    if asked.settings.len() > MOST_OPTIONS {
        return Err(Problem::invalid(format!("there may be at most {MOST_OPTIONS} settings")));
    }
    // The id is the path's, whatever stands here.
    let words = ["update", "JobId=1", "--"].into_iter().chain(asked.settings.iter().map(String::as_str)).collect_vec();
    let Command::Jobs(_, action) = scontrol(&words, fields)? else {
        return Err(Problem::invalid("a setting is not one of a job"));
    };
    Ok(Json(Updated { notes: act(&client, &id, *action).await?.notes }))
}
