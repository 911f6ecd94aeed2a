//! `srun`: finds or makes a job, has its first node place a step, starts the tasks and follows them.

mod launch;
mod streams;

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Duration;

use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, Empty, JobOutline, StepPlan, StepRequest};
use muster_slurm::options::srun::{Srun, help, parse};
use muster_slurm::options::{Context, Error};
use tokio::time::{Instant, timeout_at};

use self::launch::Launch;
use self::streams::Streams;
use super::allocation::{Granted, Shepherd, Wish};
use super::submission::{prepare, tell, try_out};
use super::{check_cluster, print_error, run_with_status, version};
use crate::client::Client;
use crate::steps::{self, Access, Conduct, Following, NodeLine, PATIENCE, Printer, Progress, Signals, Terminal};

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
    let (request, environment) = prepare(&mut srun.job, None, context)?;
    let client = Client::from_env();
    srun.job.clusters.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    let command = srun.command.first().map(|program| program.to_string_lossy().into());
    // The submit policy may read the variables.
    let submission = || pb::Submission {
        request: Some(pb::JobRequest { command, ..request }),
        environment: Some(environment.clone()),
        ..Default::default()
    };
    if srun.job.test_only {
        return try_out(PROGRAM, &client, &srun.job, submission());
    }
    let programs_file = launch::read_programs_file(&srun)?;
    let entered = match srun.job_id {
        Some(id) => Some(join(&client, id)?),
        None => allocate(&client, &srun, submission())?,
    };
    let Some((access, mut first, outline)) = entered else { return Ok(ExitCode::FAILURE) };
    if !srun.job.given.contains_key("open-mode") {
        srun.launch.append_output = outline.steps.as_ref().is_some_and(|steps| steps.append_output);
    }

    let mut step = Step { srun: &srun, access, outline };
    let prepared = step.place(&mut first).and_then(|plan| {
        let streams = Streams::open(&srun, &step.job(), &plan)?;
        let launch =
            Launch::new(&srun, &step.outline, &plan, &streams, first.local, &environment, programs_file.as_deref())?;
        let others =
            plan.shares.iter().filter(|share| share.node != first.node).map(|share| (&share.node, &share.address));
        let others =
            step.access.nodes(others).map_err(|error| failed(format!("Application launch failed: {error}")))?;
        Ok((plan, streams, launch, others))
    });
    let (plan, streams, launch, others) = prepared.inspect_err(|_| {
        let release = pb::Release { exit: Some(pb::Exit { code: 1, signal: 0 }), out_of_memory: false };
        step.access.runtime.block_on(first.send(Call::Release(release))).ok();
    })?;
    let config = step.outline.steps.clone().unwrap_or_default();
    run_beside(srun.prolog.as_deref().unwrap_or(&config.prolog), &srun, &launch);
    let status = step.follow(&plan, streams, &launch, first, others).map_err(failed)?;
    run_beside(srun.epilog.as_deref().unwrap_or(&config.epilog), &srun, &launch);
    Ok(status.into())
}

type Entered<'a> = (Access<'a>, NodeLine, JobOutline);

fn enter(mut access: Access, call: Call) -> Result<Entered, steps::Error> {
    let mut first = access.first_node()?;
    match access.runtime.block_on(first.ask(call))? {
        Notice::Job(outline) => Ok((access, first, outline)),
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
fn run_beside(program: &str, srun: &Srun, launch: &Launch) {
    if !["", "none"].contains(&program)
        && let Err(error) = Command::new(program).args(&srun.command).envs(launch.variables().pairs()).status()
    {
        print_error(PROGRAM, format!("cannot run {program}: {error}"));
    }
}

struct Step<'a> {
    srun: &'a Srun,
    access: Access<'a>,
    outline: JobOutline,
}

impl Step<'_> {
    fn job(&self) -> pb::JobView {
        self.outline.job.clone().unwrap_or_default()
    }

    fn shares(&self) -> &[pb::Share] {
        let run = self.outline.job.as_ref().and_then(|job| job.record.as_ref()?.run.as_ref()?.placement.as_ref());
        run.map_or(&[], |placement| &placement.shares)
    }

    fn job_request(&self) -> pb::JobRequest {
        self.outline.job.as_ref().and_then(|job| job.spec.as_ref()?.request.clone()).unwrap_or_default()
    }

    /// A step that made its job takes all of it, as the submit policy may have changed it.
    fn request(&self) -> StepRequest {
        let step = self.srun.step.clone();
        if self.srun.job_id.is_some() {
            return step;
        }
        let job = self.job_request();
        let is_counted =
            job.tasks.or(job.tasks_per_node).or(job.tasks_per_gpu).is_some() || job.gres_per_task.is_some();
        let tasks = self.shares().iter().map(|share| if is_counted { share.tasks } else { 1 }).sum();
        StepRequest {
            tasks: Some(job.tasks.unwrap_or(tasks)),
            tasks_per_node: None,
            cpus_per_task: job.cpus_per_task,
            ..step
        }
    }

    fn place(&self, first: &mut NodeLine) -> Result<StepPlan, Error> {
        let (id, request, nodes) = (self.access.contact.run.job, self.request(), self.shares().len());
        if let Some(asked) = request.min_nodes.filter(|&asked| asked as usize > nodes && !request.nodes_are_inherited) {
            return Err(failed(format!("Only allocated {nodes} nodes asked for {asked}")));
        }
        let placing = async {
            let mut answer = first.ask(Call::Place(request)).await?;
            if let Notice::Busy(_) = answer {
                let busy = || steps::Error::Refused("Requested nodes are busy".into());
                answer = match self.srun.immediate {
                    Some(seconds) => timeout_at(Instant::now() + Duration::from_secs(seconds.into()), first.receive())
                        .await
                        .map_err(|_| busy())??,
                    None => {
                        tell(
                            PROGRAM,
                            &self.srun.job,
                            [format!("Job {id} step creation temporarily disabled, retrying ({})", busy())],
                        );
                        let answer = first.receive().await?;
                        tell(PROGRAM, &self.srun.job, [format!("Step created for job {id}")]);
                        answer
                    }
                };
            }
            if let Notice::Plan(plan) = answer { Ok(plan) } else { Err(first.unexpected()) }
        };
        self.access
            .runtime
            .block_on(placing)
            .map_err(|error| failed(format!("Unable to create step for job {id}: {error}")))
    }

    fn conduct(&self, has_terminal: bool) -> Conduct {
        let (srun, config) = (self.srun, self.outline.steps.clone().unwrap_or_default());
        Conduct {
            program: PROGRAM,
            quiet: srun.job.quiet,
            has_terminal,
            kill_on_bad_exit: srun.kill_on_bad_exit.unwrap_or(config.kill_on_bad_exit),
            survives_node_loss: srun.job.request.survives_node_loss(),
            quit_on_interrupt: srun.quit_on_interrupt,
            disable_status: srun.disable_status,
            wait: srun.wait.unwrap_or(config.wait_time),
            kill_wait: self.outline.kill_wait,
            ..Conduct::default()
        }
    }

    fn follow(
        &mut self,
        plan: &StepPlan,
        streams: Streams,
        launch: &Launch,
        first: NodeLine,
        mut lines: Vec<NodeLine>,
    ) -> Result<u8, steps::Error> {
        let first_place = plan.shares.iter().position(|share| share.node == first.node).unwrap_or(lines.len());
        lines.insert(first_place, first);
        let signals = Signals::catch(Following::SIGNALS)?;
        let terminal = streams.terminal.map(|_| Terminal::raw()).transpose()?;
        let takers: Vec<bool> = plan.shares.iter().map(|share| streams.has_input_for(share)).collect();
        let labels = self.srun.launch.label.then_some(launch.tasks());
        let printer = Printer::start(streams.output_files, labels, terminal.is_some())?;
        let (progress, conduct) = (Progress::new(self.access.contact.run.job, plan), self.conduct(terminal.is_some()));
        self.access.runtime.block_on(async {
            let mut following = Following::new(lines, progress, conduct, printer);
            for (place, share) in plan.shares.iter().enumerate() {
                following.send(place, Call::Launch(launch.for_node(place, share)));
            }
            // The launches leave first, so that the nodes work while the input's thread starts.
            tokio::task::yield_now().await;
            if let Some(input) = streams.input_file {
                following.feed(input, takers.into_iter())?;
            }
            let status = following.run(&signals).await;
            drop(terminal);
            if self.srun.job_id.is_none() || following.progress.is_out_of_memory {
                following.release(first_place, *status.as_ref().unwrap_or(&1)).await;
            }
            status
        })
    }
}
