//! The options that only srun has, and the variables that stand for its options.

use std::sync::LazyLock;

use muster_proto::pb::Mpi;

use super::Srun;
use super::parts::read_groups;
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::options::Error;
use crate::options::table::{self, Action, NO_PORTS, NO_X11, ignored, keep};
use crate::options::values::Arg;

const BROADCAST: &str = "srun copies no files, as sbcast does";
const MESSAGES: &str = "srun keeps a connection to each node";

#[rustfmt::skip]
pub(in crate::options) static OPTIONS: LazyLock<Vec<Opt<Action<Srun>>>> = LazyLock::new(|| table::with(vec![
    Opt::value(__, "accel-bind", "FLAGS", ignored("only --gpu-bind binds tasks to devices"), ""),
    Opt::optional(__, "bcast", "PATH", Action::Refused(BROADCAST), ""),
    Opt::value(__, "bcast-exclude", "PATHS", ignored(BROADCAST), ""),
    Opt::optional(__, "compress", "LIBRARY", ignored(BROADCAST), ""),
    Opt::value(__, "cpu-bind", "TYPE", Action::Own(cpu_bind), "[verbose,]none|threads|cores|sockets|ldoms|map_cpu:LIST|mask_cpu:LIST"),
    Opt::value(__, "cpu_bind", "TYPE", Action::Own(cpu_bind), ""),
    Opt::flag(__, "debugger-test", Action::Refused("srun has no interface for parallel debuggers"), ""),
    Opt::flag('X', "disable-status", keep!(Own, disable_status), "pass Ctrl-C on to the tasks at once"),
    Opt::value(__, "epilog", "PROGRAM", keep!(Own, epilog, |arg| Some(arg.text()?)), "run this here after the step"),
    Opt::value('e', "error", "PATTERN", keep!(Own, error, |arg| Some(arg.text()?)), "standard error: a file, a rank, all or none"),
    Opt::flag(__, "exact", keep!(Own, step.exact), "take only the CPUs that the tasks need"),
    Opt::value(__, "export", "LIST", keep!(Job, export, |arg| arg.value.map(Into::into)), "variables to pass: ALL, NONE, NAME[=VALUE]"),
    Opt::later(Opt::flag(__, "external-launcher", keep!(Own, step.overlap), "start an MPI launcher's daemons, booking nothing")),
    Opt::value(__, "het-group", "LIST", Action::Own(read_groups), "run in these components of a heterogeneous job, such as 0,2-3"),
    Opt::optional('I', "immediate", "SECONDS", keep!(Own, immediate, |arg| Some(arg.number_or(1)?)), "give up unless it starts at once, or in this time"),
    Opt::value('i', "input", "PATTERN", keep!(Own, input, |arg| Some(arg.text()?)), "standard input: a file, a rank, all or none"),
    Opt::flag(__, "interactive", keep!(Own, step.interactive), "be the job's shell, booking nothing"),
    Opt::value(__, "jobid", "JOB", keep!(Own, job_id, |arg| Some(arg.number()?)), "run in this job"),
    Opt::optional('K', "kill-on-bad-exit", "0|1", keep!(Own, kill_on_bad_exit, |arg| Some(arg.number_or(1)? != 0)), "end the step when a task fails"),
    Opt::flag('l', "label", keep!(Own, launch.label), "put the rank before each line of output"),
    Opt::value(__, "mpi", "none|pmi2|pmix|list", Action::Own(mpi), "the interface to serve to an MPI library"),
    Opt::value(__, "msg-timeout", "SECONDS", ignored(MESSAGES), ""),
    Opt::flag(__, "multi-prog", keep!(Own, multi_prog), "COMMAND is a file that gives each rank's program"),
    Opt::flag('Z', "no-allocate", Action::Refused("every step belongs to a job"), ""),
    Opt::value(__, "open-mode", "append|truncate", keep!(Own, launch.append_output, |arg| arg.appends()?), "append to output files, or truncate them"),
    Opt::value('o', "output", "PATTERN", keep!(Own, output, |arg| Some(arg.text()?)), "standard output: a file, a rank, all or none"),
    Opt::flag(__, "overlap", keep!(Own, step.overlap), "share CPUs, memory and GRES with other steps"),
    Opt::value(__, "pack-group", "LIST", Action::Own(read_groups), ""),
    Opt::flag('E', "preserve-env", keep!(Own, preserve_env), "leave SLURM_NNODES and SLURM_NTASKS as the job's"),
    Opt::value(__, "prolog", "PROGRAM", keep!(Own, prolog, |arg| Some(arg.text()?)), "run this here before the step"),
    Opt::optional(__, "propagate", "LIMITS", keep!(Job, propagate, |arg| Some(arg.limit_names()?)), "pass on these resource limits, ALL or NONE"),
    Opt::flag(__, "pty", keep!(Own, pty), "give the first task a terminal"),
    Opt::flag(__, "quit-on-interrupt", keep!(Own, quit_on_interrupt), "end the step at the first Ctrl-C"),
    Opt::value('r', "relative", "N", keep!(Own, step.relative, |arg| Some(arg.number()?)), "skip the job's first N nodes"),
    Opt::optional(__, "resv-ports", "N", Action::Refused(NO_PORTS), ""),
    Opt::optional(__, "send-libs", "yes|no", ignored(BROADCAST), ""),
    Opt::value(__, "slurmd-debug", "LEVEL", ignored("an agent writes only to its own log"), ""),
    Opt::value(__, "task-epilog", "PROGRAM", keep!(Own, launch.task_epilog, |arg| arg.text()?), "run this after each task"),
    Opt::value(__, "task-prolog", "PROGRAM", keep!(Own, launch.task_prolog, |arg| arg.text()?), "run this before each task"),
    Opt::flag(__, "test-only", keep!(Job, test_only), "say when the job would start, and run nothing"),
    Opt::value('T', "threads", "N", ignored(MESSAGES), ""),
    Opt::flag('u', "unbuffered", keep!(Own, launch.unbuffered), "pass output on without waiting for whole lines"),
    Opt::value('W', "wait", "SECONDS", keep!(Own, wait, |arg| Some(arg.number()?)), "end the step this long after its first task"),
    Opt::flag(__, "wait-for-children", Action::Refused("a task has ended when its first process has"), "").later(),
    Opt::flag(__, "whole", keep!(Own, whole), "take all that the job has on the step's nodes"),
    Opt::optional(__, "x11", "NODES", Action::Refused(NO_X11), ""),
]));

/// Read only when srun makes an allocation of its own.
pub(in crate::options) const FOR_JOB: &[(&str, &str)] = &[
    ("SLURM_ACCOUNT", "account"),
    ("SLURM_ACCTG_FREQ", "acctg-freq"),
    ("SLURM_BURST_BUFFER", "bb"),
    ("SLURM_CLUSTER_CONSTRAINT", "cluster-constraint"),
    ("SLURM_CLUSTERS", "clusters"),
    ("SLURM_CONSTRAINT", "constraint"),
    ("SLURM_CORE_SPEC", "core-spec"),
    ("SLURM_CPU_FREQ_REQ", "cpu-freq"),
    ("SLURM_CPUS_PER_GPU", "cpus-per-gpu"),
    ("SLURM_DELAY_BOOT", "delay-boot"),
    ("SLURM_DEPENDENCY", "dependency"),
    ("SLURM_GPU_FREQ", "gpu-freq"),
    ("SLURM_GPUS", "gpus"),
    ("SLURM_GPUS_PER_NODE", "gpus-per-node"),
    ("SLURM_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SLURM_GRES_FLAGS", "gres-flags"),
    ("SLURM_JOB_NAME", "job-name"),
    ("SLURM_MEM_BIND", "mem-bind"),
    ("SLURM_MEM_PER_GPU", "mem-per-gpu"),
    ("SLURM_NETWORK", "network"),
    ("SLURM_NO_KILL", "no-kill"),
    ("SLURM_NTASKS_PER_CORE", "ntasks-per-core"),
    ("SLURM_NTASKS_PER_SOCKET", "ntasks-per-socket"),
    ("SLURM_PARTITION", "partition"),
    ("SLURM_POWER", "power"),
    ("SLURM_PROFILE", "profile"),
    ("SLURM_QOS", "qos"),
    ("SLURM_REQ_SWITCH", "switches"),
    ("SLURM_RESERVATION", "reservation"),
    ("SLURM_SPREAD_JOB", "spread-job"),
    ("SLURM_THREAD_SPEC", "thread-spec"),
    ("SLURM_USE_MIN_NODES", "use-min-nodes"),
    ("SLURM_WAIT4SWITCH", "wait4switch"),
    ("SLURM_WCKEY", "wckey"),
];

/// A job sets these for its steps, so they are not read for a step in another job.
pub(in crate::options) const FOR_SIZE: &[(&str, &str)] = &[
    ("SLURM_JOB_NUM_NODES", "nodes"),
    ("SLURM_NNODES", "nodes"),
    ("SLURM_NPROCS", "ntasks"),
    ("SLURM_NTASKS", "ntasks"),
    ("SLURM_NTASKS_PER_GPU", "ntasks-per-gpu"),
    ("SLURM_NTASKS_PER_NODE", "ntasks-per-node"),
    ("SLURM_GPUS_PER_TASK", "gpus-per-task"),
    ("SLURM_MEM_PER_CPU", "mem-per-cpu"),
    ("SLURM_MEM_PER_NODE", "mem"),
    ("SLURM_THREADS_PER_CORE", "threads-per-core"),
    ("SLURM_TRES_PER_TASK", "tres-per-task"),
];

pub(in crate::options) const FOR_STEP: &[(&str, &str)] = &[
    ("SLURM_BCAST", "bcast"),
    ("SLURM_CPU_BIND", "cpu-bind"),
    ("SLURM_DEBUG", "verbose"),
    ("SLURM_DISABLE_STATUS", "disable-status"),
    ("SLURM_DISTRIBUTION", "distribution"),
    ("SLURM_EPILOG", "epilog"),
    ("SLURM_EXACT", "exact"),
    ("SLURM_EXCLUSIVE", "exclusive"),
    ("SLURM_EXPORT_ENV", "export"),
    ("SLURM_EXTERNAL_LAUNCHER", "external-launcher"),
    ("SLURM_GPU_BIND", "gpu-bind"),
    ("SLURM_GRES", "gres"),
    ("SLURM_HINT", "hint"),
    ("SLURM_IMMEDIATE", "immediate"),
    ("SLURM_KILL_BAD_EXIT", "kill-on-bad-exit"),
    ("SLURM_LABELIO", "label"),
    ("SLURM_MPI_TYPE", "mpi"),
    ("SLURM_OPEN_MODE", "open-mode"),
    ("SLURM_OVERCOMMIT", "overcommit"),
    ("SLURM_OVERLAP", "overlap"),
    ("SLURM_PROLOG", "prolog"),
    ("SLURM_REMOTE_CWD", "chdir"),
    ("SLURM_RESV_PORTS", "resv-ports"),
    ("SLURM_SIGNAL", "signal"),
    ("SLURM_STDERRMODE", "error"),
    ("SLURM_STDINMODE", "input"),
    ("SLURM_STDOUTMODE", "output"),
    ("SLURM_TASK_EPILOG", "task-epilog"),
    ("SLURM_TASK_PROLOG", "task-prolog"),
    ("SLURM_TIMELIMIT", "time"),
    ("SLURM_TRES_BIND", "tres-bind"),
    ("SLURM_UNBUFFEREDIO", "unbuffered"),
    ("SLURM_WAIT", "wait"),
    ("SLURM_WHOLE", "whole"),
    ("SLURM_WORKING_DIR", "chdir"),
    ("SRUN_CONTAINER", "container"),
    ("SRUN_CPUS_PER_TASK", "cpus-per-task"),
    ("SRUN_ERROR", "error"),
    ("SRUN_EXPORT_ENV", "export"),
    ("SRUN_INPUT", "input"),
    ("SRUN_OUTPUT", "output"),
];

/// The options that mean nothing to a step in a job that exists.
pub(super) const JOB_ONLY: &str = "account begin comment constraint contiguous cores-per-socket deadline \
    dependency extra-node-info gpus-per-socket hold licenses mail-type mail-user mincpus nice no-kill ntasks-per-core \
    ntasks-per-socket oversubscribe partition prefer priority qos reservation sockets-per-node spread-job switches \
    time-min tmp use-min-nodes wckey";

fn cpu_bind(srun: &mut Srun, arg: &Arg) -> Result<(), Error> {
    match arg.str()? {
        "help" => srun.job.help = true,
        _ => srun.launch.binding.get_or_insert_default().cpus = Some(arg.cpu_binding()?),
    }
    Ok(())
}

fn mpi(srun: &mut Srun, arg: &Arg) -> Result<(), Error> {
    match arg.str()? {
        "list" => srun.lists_mpi = true,
        "none" | "openmpi" => srun.mpi = Some(Mpi::None),
        "pmi2" => srun.mpi = Some(Mpi::Pmi2),
        name if name == "pmix" || name.starts_with("pmix_v") => srun.mpi = Some(Mpi::Pmix),
        name => return Err(Error::Failed(format!("Invalid MPI type '{name}', --mpi=list for acceptable types"))),
    }
    Ok(())
}

pub fn manual() -> Manual {
    let summary = "Runs a command as the tasks of a step, in the surrounding job or in a new one.";
    Manual::new("srun", "COMMAND [ARGUMENT...]", summary, &OPTIONS)
        .with_variables(&[FOR_JOB, FOR_SIZE, FOR_STEP].concat())
}

pub fn help() -> String {
    manual().help()
}
