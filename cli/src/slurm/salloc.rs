//! `salloc`: gets a job, runs a command on this host while it holds the job, and gives it back.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};

use muster_proto::net::direct::Contact;
use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, EndCause, JobKind};
use muster_slurm::job_env::{self, Variables};
use muster_slurm::options::salloc::{Salloc, help, parse};
use muster_slurm::options::{Context, Error};
use nix::libc;
use nix::sys::signal::Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::allocation::{Granted, Shepherd, Wish};
use super::submission::{prepare, tell};
use super::{check_cluster, print_error, run_with_status, version};
use crate::client::Client;
use crate::steps::{self, Access, NodeLine, PATIENCE, Signals};

const PROGRAM: &str = "salloc";

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_status(PROGRAM, Error::exit_code, |context| run(&args, context))
}

fn run(args: &[OsString], context: Context) -> Result<ExitCode, Error> {
    let mut salloc = parse(args, context)?;
    if salloc.job.help || salloc.job.version {
        print!("{}", if salloc.job.help { help() } else { version() });
        return Ok(ExitCode::SUCCESS);
    }
    tell(PROGRAM, &salloc.job, salloc.job.warnings.iter().map(|warning| format!("Warning: {warning}")));
    let (request, environment) = prepare(&mut salloc.job, None, context)?;
    let client = Client::from_env();
    salloc.job.clusters.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    let wish = Wish {
        program: PROGRAM,
        failure: "Job submit/allocate failed",
        options: &salloc.job,
        immediate: salloc.immediate,
    };
    let submission = pb::Submission { request: Some(request), ..Default::default() };
    let Some(Granted { id, allocation, shepherd }) = wish.acquire(&client, submission)? else {
        return Ok(ExitCode::FAILURE);
    };
    if salloc.bell && io::stderr().is_terminal() {
        eprint!("\x07");
    }
    if salloc.job.request.kind() == JobKind::Detached {
        shepherd.into_iter().for_each(Shepherd::dismiss);
        tell(PROGRAM, &salloc.job, [format!("Granted job allocation {id}")]);
        return Ok(ExitCode::SUCCESS);
    }
    let held = || {
        let mut access = Access::new(&client, steps::contact(&allocation)?, PATIENCE)?;
        let mut first = access.first_node()?;
        access.runtime.block_on(first.ask(Call::Hold(pb::Empty {}))).map(|_| (access, first))
    };
    let (access, mut first) = held().map_err(|error| wish.failed(error))?;
    shepherd.into_iter().for_each(Shepherd::dismiss);
    tell(PROGRAM, &salloc.job, [format!("Granted job allocation {id}")]);

    let mut env = job_env::allocation(
        &allocation.job.clone().unwrap_or_default(),
        &allocation.cluster_name,
        &environment.variables,
    );
    env.set(Contact::VARIABLE, access.contact.to_string());
    let components = access.components(&allocation).map_err(|error| wish.failed(error))?;
    for (offset, contact) in components.iter().map(steps::contact).enumerate() {
        contact.iter().for_each(|contact| env.set(&Contact::variable_of_component(offset), contact.to_string()));
    }
    job_env::components(&mut env, &components.into_iter().filter_map(|each| each.job).collect::<Vec<_>>());
    let command = command(&salloc, &allocation.steps.unwrap_or_default(), &env);
    let status = access.runtime.block_on(Holding { salloc: &salloc, wish: &wish, id }.run(command, &mut first));
    status.map(ExitCode::from).map_err(|error| Error::Failed(error.to_string()))
}

fn command(salloc: &Salloc, config: &pb::StepConfig, env: &Variables) -> Command {
    let shell = std::env::var_os("SHELL").unwrap_or("/bin/sh".into());
    let mut command;
    if let Some((program, arguments)) = salloc.command.split_first() {
        command = Command::new(program);
        command.args(arguments);
    } else if config.interactive_step {
        // The options are the administrator's, and may name variables such as $SHELL.
        command = Command::new("/bin/sh");
        command.arg("-c").arg(format!("exec \"$0\" srun {}", config.interactive_step_options));
        command.arg(std::env::current_exe().unwrap_or("muster".into()));
    } else {
        command = Command::new(&shell);
    }
    command.env_clear().env("SHELL", shell).envs(env.pairs());
    if salloc.job.given.contains_key("chdir") {
        command.current_dir(salloc.job.request.work_dir());
    }
    command
}

struct Holding<'a> {
    salloc: &'a Salloc,
    wish: &'a Wish<'a>,
    id: u64,
}

impl Holding<'_> {
    async fn run(&self, mut command: Command, first: &mut NodeLine) -> io::Result<u8> {
        let signals = Signals::catch(&[SIGCHLD, SIGINT, SIGQUIT, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2])?;
        let mask = signals.before;
        // SAFETY: setting the signal mask is async-signal-safe.
        unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
        let (exit, is_held) = match command.spawn() {
            Ok(child) => self.attend(child, &signals, first).await?,
            Err(error) => {
                let name = command.get_program().display();
                let cause = match command.get_current_dir().filter(|dir| !dir.is_dir()) {
                    Some(dir) => format!("\ncannot enter {}", dir.display()),
                    None if error.kind() == io::ErrorKind::NotFound => String::new(),
                    None => format!("\n{error}"),
                };
                print_error(PROGRAM, format!("_fork_command: Unable to find command \"{name}\"{cause}"));
                (pb::Exit { code: 1, signal: 0 }, true)
            }
        };
        if is_held {
            tell(PROGRAM, &self.salloc.job, [format!("Relinquishing job allocation {}", self.id)]);
            let release = first.ask(Call::Release(pb::Release { exit: Some(exit), out_of_memory: false }));
            // Closing the connection releases it too, only without the exit status.
            tokio::time::timeout(PATIENCE, release).await.ok();
        }
        Ok(if exit.signal == 0 { exit.code as u8 } else { 1 })
    }

    /// How the command ended, and whether the job still ran then.
    async fn attend(&self, mut child: Child, signals: &Signals, first: &mut NodeLine) -> io::Result<(pb::Exit, bool)> {
        let (signals, mut is_held) = (signals.listen()?, true);
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok((
                    pb::Exit { code: status.code().unwrap_or(0), signal: status.signal().unwrap_or(0) },
                    is_held,
                ));
            }
            let number = tokio::select! {
                caught = signals.next() => match caught?.signal {
                    // The terminal sends these two to the command as well.
                    SIGCHLD | SIGINT | SIGQUIT => None,
                    signal => Some(signal as i32),
                },
                notice = first.line.receiver.receive(), if is_held => {
                    match notice.map(|notice| notice.kind) {
                        Ok(Some(Notice::JobEnding(cause))) if cause == i32::from(EndCause::TimeLimit) => {
                            let line = format!("Job {} has exceeded its time limit and its allocation has been revoked.", self.id);
                            tell(PROGRAM, &self.salloc.job, [line]);
                        }
                        Ok(Some(Notice::JobEnding(_))) | Err(_) => self.wish.tell_revoked(self.id),
                        Ok(_) => continue,
                    }
                    is_held = false;
                    self.salloc.kill_command
                }
            };
            if let Some(number) = number {
                // SAFETY: `kill` touches no memory, and the child has not been waited for.
                unsafe { libc::kill(child.id() as i32, number) };
                // A command that ignores these must not keep the job.
                if is_held && matches!(number, libc::SIGHUP | libc::SIGTERM) {
                    return Ok((pb::Exit { code: 0, signal: number }, true));
                }
            }
        }
    }
}
