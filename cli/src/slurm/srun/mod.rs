//! `srun`: finds or makes a job, has its first node place a step, starts the tasks and follows them.

mod launch;
mod part;
mod step;
mod streams;

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, Empty, JobOutline};
use muster_slurm::options::srun::{Srun, help, parse};
use muster_slurm::options::{Context, Error};

use self::launch::Launch;
use self::part::Part;
use self::step::Step;
use super::allocation::{Granted, Shepherd, Wish};
use super::submission::{prepare, tell, try_out};
use super::{check_cluster, print_error, run_with_status, version};
use crate::client::Client;
use crate::steps::{self, Access, NodeLine, PATIENCE};

const PROGRAM: &str = "srun";

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_status(PROGRAM, Error::exit_code, |context| run(&args, context))
}

fn failed(error: impl ToString) -> Error {
    Error::Failed(error.to_string())
}

fn run(args: &[OsString], context: Context) -> Result<ExitCode, Error> {
    let mut srun = parse(args, context)?;
    if srun.job.help || srun.job.version {
        print!("{}", if srun.job.help { help() } else { version() });
        return Ok(ExitCode::SUCCESS);
    } else if srun.lists_mpi {
        println!("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix");
        return Ok(ExitCode::SUCCESS);
    }
    tell(PROGRAM, &srun.job, srun.job.warnings.iter().map(|warning| format!("Warning: {warning}")));
    let (mut parts, mut requests) = (Vec::new(), Vec::new());
    let others = std::mem::take(&mut srun.others);
    for mut srun in [srun].into_iter().chain(others) {
        let variables = srun.variables.take();
        let context = Context { variables: variables.as_deref().unwrap_or(context.variables), ..context };
        let (request, exported) = prepare(&mut srun.job, None, context)?;
        let command = srun.command.first().map(|program| program.to_string_lossy().into());
        requests.push(pb::JobRequest { command, ..request });
        parts.push(Part { srun, exported, outline: JobOutline::default() });
    }
    let (client, Part { srun, exported, .. }) = (Client::from_env(), &parts[0]);
    srun.job.clusters.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    // The submit policy may read the variables.
    let submission = || {
        let request = requests.remove(0);
        let request = Some(pb::JobRequest { components: requests, ..request });
        pb::Submission { request, environment: Some(exported.clone()), ..Default::default() }
    };
    if srun.job.test_only {
        return try_out(PROGRAM, &client, &srun.job, submission());
    }
    let programs_file = launch::read_programs_file(srun)?;
    let entered = match srun.job_id {
        Some(id) => Some(join(&client, id)?),
        None => allocate(&client, srun, submission())?,
    };
    let Some((mut access, first, outline)) = entered else { return Ok(ExitCode::FAILURE) };

    let mut step = Step::default();
    let placed = place(&mut step, &mut access, parts, first, outline);
    let prepared =
        placed.and_then(|()| step.prepare(programs_file.as_deref())).inspect_err(|_| step.abandon(&access))?;
    let Part { srun, outline, .. } = &step.parts[0];
    let config = outline.steps.clone().unwrap_or_default();
    let (epilog, command) = (srun.epilog.clone().unwrap_or(config.epilog), srun.command.clone());
    let launch = prepared[0].1.clone();
    run_beside(srun.prolog.as_deref().unwrap_or(&config.prolog), &command, &launch);
    let status = step.follow(&access, prepared).map_err(failed)?;
    run_beside(&epilog, &command, &launch);
    Ok(status.into())
}

/// `first` leads to the job that srun is in, and `outline` describes it.
fn place(
    step: &mut Step,
    access: &mut Access,
    parts: Vec<Part>,
    first: NodeLine,
    outline: JobOutline,
) -> Result<(), Error> {
    let record = outline.job.as_ref().and_then(|job| job.record.as_ref()).ok_or_else(|| failed(first.unexpected()))?;
    let (own, is_alone) = (record.id, parts.len() == 1);
    let ids = parts.iter().map(|part| job_of(record, &part.srun, is_alone)).collect::<Result<Vec<_>, _>>()?;
    let mut entered = Some((first, outline));
    for (mut part, id) in parts.into_iter().zip(ids) {
        let (first, outline) = match entered.take().filter(|_| id == own) {
            Some(entered) => entered,
            None => (access.turn_to(id).and_then(|()| call_first(access, Call::Describe(Empty {}))))
                .map_err(|error| failed(format!("Unable to create step for job {id}: {error}")))?,
        };
        if !part.srun.job.given.contains_key("open-mode") {
            part.srun.launch.append_output = outline.steps.as_ref().is_some_and(|steps| steps.append_output);
        }
        step.add(access, Part { outline, ..part }, first)?;
    }
    Ok(())
}

/// The job or component that a part runs in, given the job that srun is in.
fn job_of(record: &pb::JobRecord, part: &Srun, is_alone: bool) -> Result<u64, Error> {
    let (group, is_named) = (part.group, !part.groups.is_empty());
    match record.component.map(|component| component.count.saturating_sub(1)) {
        None if is_named => Err(failed(format!(
            "No directives to start application on any available hetjob components\njob {} is not heterogeneous",
            record.id
        ))),
        None => Ok(record.id),
        Some(_) if is_alone && !is_named => Ok(record.id),
        Some(last) if group <= last => Ok(record.leader().0 + u64::from(group)),
        Some(last) if is_named => {
            Err(failed(format!("Requested het-group offset exceeds highest hetjob index ({group} > {last})")))
        }
        Some(last) => Err(failed(format!(
            "Attempt to run a job step with het group value of {group}, but the job allocation has maximum value of {last}"
        ))),
    }
}

type Entered<'a> = (Access<'a>, NodeLine, JobOutline);

fn enter(mut access: Access, call: Call) -> Result<Entered, steps::Error> {
    let (first, outline) = call_first(&mut access, call)?;
    Ok((access, first, outline))
}

fn call_first(access: &mut Access, call: Call) -> Result<(NodeLine, JobOutline), steps::Error> {
    let mut first = access.first_node()?;
    match access.runtime.block_on(first.ask(call))? {
        Notice::Job(outline) => Ok((first, outline)),
        _ => Err(first.unexpected()),
    }
}

fn join(client: &Client, id: u64) -> Result<Entered<'_>, Error> {
    let hint = format!("srun: Check SLURM_JOB_ID environment variable. Expired or invalid job {id}");
    let entered = Access::to_job(client, id, PATIENCE).and_then(|access| enter(access, Call::Describe(Empty {})));
    entered.map_err(|error| match error {
        steps::Error::Ended(_) => Error::Plain(format!("srun: error: Slurm job {id} has expired\n{hint}")),
        steps::Error::NoSuchJob => {
            Error::Plain(format!("srun: error: Unable to confirm allocation for job {id}: {error}\n{hint}"))
        }
        steps::Error::Pending => failed(format!("Unable to confirm allocation for job {id}: {error}")),
        error => failed(format!("Unable to create step for job {id}: {error}")),
    })
}

fn allocate<'a>(client: &'a Client, srun: &Srun, submission: pb::Submission) -> Result<Option<Entered<'a>>, Error> {
    let wish = Wish {
        program: PROGRAM,
        failure: "Unable to allocate resources",
        options: &srun.job,
        immediate: srun.immediate,
    };
    let Some(Granted { allocation, shepherd, .. }) = wish.acquire(client, submission)? else { return Ok(None) };
    let access = steps::contact(&allocation).and_then(|contact| Access::new(client, contact, PATIENCE));
    let entered = access.and_then(|access| enter(access, Call::Hold(Empty {}))).map_err(|error| wish.failed(error))?;
    shepherd.into_iter().for_each(Shepherd::dismiss);
    Ok(Some(entered))
}

/// SrunProlog or SrunEpilog, which gets the step's command as its arguments. As in Slurm, it cannot stop the step.
fn run_beside(program: &str, command: &[OsString], launch: &Launch) {
    if !["", "none"].contains(&program)
        && let Err(error) = Command::new(program).args(command).envs(launch.variables().pairs()).status()
    {
        print_error(PROGRAM, format!("cannot run {program}: {error}"));
    }
}
