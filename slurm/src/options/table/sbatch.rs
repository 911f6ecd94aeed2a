//! The options that only sbatch has, and the variables that stand for its options.

use std::sync::LazyLock;

use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::options::table::{self, Action, NO_PORTS, keep, set};
use crate::options::values::Arg;
use crate::options::{Error, JobOptions};
use crate::size::parse_digits;

#[rustfmt::skip]
pub(in crate::options) static OPTIONS: LazyLock<Vec<Opt<Action<JobOptions>>>> = LazyLock::new(|| table::with(vec![
    Opt::value('a', "array", "INDICES", set!(array, text), "submit an array, such as 1-100:2%10"),
    Opt::value(__, "batch", "FEATURES", Action::Refused("the script runs on the job's first node"), ""),
    Opt::value('e', "error", "PATTERN", set!(stderr, stream), "file for standard error"),
    Opt::value(__, "export", "LIST", keep!(Job, export, |arg| arg.value.map(Into::into)), "variables to pass: ALL, NONE, NIL, NAME[=VALUE]"),
    Opt::value(__, "export-file", "FILE|FD", keep!(Job, export_file, |arg| Some(arg.text()?)), "pass these NUL-separated variables"),
    Opt::optional(__, "get-user-env", "SECONDS", Action::Job(get_user_env), "start from the variables of a login shell"),
    Opt::flag(__, "ignore-pbs", keep!(Job, ignore_pbs), "do not read #PBS and #BSUB lines"),
    Opt::value('i', "input", "PATTERN", set!(stdin, stream), "file for standard input"),
    Opt::value(__, "kill-on-invalid-dep", "yes|no", set!(kill_on_invalid_dependency, yes_or_no), "cancel if a dependency fails"),
    Opt::flag(__, "no-requeue", set!(requeue = false), "never run the job again"),
    Opt::value(__, "open-mode", "append|truncate", set!(append_output, appends), "append to output files, or truncate them"),
    Opt::value('o', "output", "PATTERN", set!(stdout, stream), "file for standard output"),
    Opt::flag(__, "parsable", keep!(Job, parsable), "print only the job id"),
    Opt::optional(__, "propagate", "LIMITS", keep!(Job, propagate, |arg| Some(arg.limit_names()?)), "pass on these resource limits, ALL or NONE"),
    Opt::flag(__, "requeue", set!(requeue = true), "run the job again after a failure or preemption"),
    Opt::flag(__, "test-only", keep!(Job, test_only), "say when the job would start, and submit nothing"),
    Opt::flag('W', "wait", keep!(Job, wait), "wait for the job, and exit with its status"),
    Opt::optional(__, "resv-ports", "N", Action::Refused(NO_PORTS), "").later(),
    table::wait_all_nodes(),
    Opt::value(__, "wrap", "COMMAND", keep!(Job, wrap, |arg| arg.value.map(Into::into)), "run a shell command in place of a script"),
]));

/// Each variable, and the option that it stands for.
pub(in crate::options) const VARIABLES: &[(&str, &str)] = &[
    ("SLURM_CLUSTERS", "clusters"),
    ("SLURM_HINT", "hint"),
    ("SBATCH_ACCOUNT", "account"),
    ("SBATCH_ACCTG_FREQ", "acctg-freq"),
    ("SBATCH_ARRAY_INX", "array"),
    ("SBATCH_BATCH", "batch"),
    ("SBATCH_BURST_BUFFER", "bb"),
    ("SBATCH_CLUSTERS", "clusters"),
    ("SBATCH_CLUSTER_CONSTRAINT", "cluster-constraint"),
    ("SBATCH_CONSTRAINT", "constraint"),
    ("SBATCH_CONTAINER", "container"),
    ("SBATCH_CONTAINER_ID", "container-id"),
    ("SBATCH_CORE_SPEC", "core-spec"),
    ("SBATCH_CPUS_PER_GPU", "cpus-per-gpu"),
    ("SBATCH_CPU_FREQ_REQ", "cpu-freq"),
    ("SBATCH_DEBUG", "verbose"),
    ("SBATCH_DELAY_BOOT", "delay-boot"),
    ("SBATCH_DISTRIBUTION", "distribution"),
    ("SBATCH_ERROR", "error"),
    ("SBATCH_EXCLUSIVE", "exclusive"),
    ("SBATCH_EXPORT", "export"),
    ("SBATCH_GET_USER_ENV", "get-user-env"),
    ("SBATCH_GPUS", "gpus"),
    ("SBATCH_GPUS_PER_NODE", "gpus-per-node"),
    ("SBATCH_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SBATCH_GPUS_PER_TASK", "gpus-per-task"),
    ("SBATCH_GPU_BIND", "gpu-bind"),
    ("SBATCH_GPU_FREQ", "gpu-freq"),
    ("SBATCH_GRES", "gres"),
    ("SBATCH_GRES_FLAGS", "gres-flags"),
    ("SBATCH_HINT", "hint"),
    ("SBATCH_IGNORE_PBS", "ignore-pbs"),
    ("SBATCH_INPUT", "input"),
    ("SBATCH_JOB_NAME", "job-name"),
    ("SBATCH_MEM_BIND", "mem-bind"),
    ("SBATCH_MEM_PER_CPU", "mem-per-cpu"),
    ("SBATCH_MEM_PER_GPU", "mem-per-gpu"),
    ("SBATCH_MEM_PER_NODE", "mem"),
    ("SBATCH_NETWORK", "network"),
    ("SBATCH_NO_KILL", "no-kill"),
    ("SBATCH_NO_REQUEUE", "no-requeue"),
    ("SBATCH_OPEN_MODE", "open-mode"),
    ("SBATCH_OUTPUT", "output"),
    ("SBATCH_OVERCOMMIT", "overcommit"),
    ("SBATCH_PARTITION", "partition"),
    ("SBATCH_POWER", "power"),
    ("SBATCH_PROFILE", "profile"),
    ("SBATCH_QOS", "qos"),
    ("SBATCH_REQUEUE", "requeue"),
    ("SBATCH_REQ_SWITCH", "switches"),
    ("SBATCH_RESERVATION", "reservation"),
    ("SBATCH_SEGMENT_SIZE", "segment"),
    ("SBATCH_SIGNAL", "signal"),
    ("SBATCH_SPREAD_JOB", "spread-job"),
    ("SBATCH_THREADS_PER_CORE", "threads-per-core"),
    ("SBATCH_THREAD_SPEC", "thread-spec"),
    ("SBATCH_TIMELIMIT", "time"),
    ("SBATCH_TRES_BIND", "tres-bind"),
    ("SBATCH_TRES_PER_TASK", "tres-per-task"),
    ("SBATCH_USE_MIN_NODES", "use-min-nodes"),
    ("SBATCH_WAIT", "wait"),
    ("SBATCH_WAIT4SWITCH", "wait4switch"),
    ("SBATCH_WAIT_ALL_NODES", "wait-all-nodes"),
    ("SBATCH_WCKEY", "wckey"),
];

/// `[SECONDS][S|L]`. Either letter gives a login shell.
fn get_user_env(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    let timeout = arg.read(|text| match text.strip_suffix(['S', 's', 'L', 'l']).unwrap_or(text) {
        "" => Some(0),
        seconds => parse_digits(seconds),
    })?;
    options.request.runs_login_shell = Some(true);
    options.request.login_timeout = Some(timeout).filter(|&seconds| seconds > 0);
    Ok(())
}

pub fn manual() -> Manual {
    let summary = "Submits a script, which is read from standard input if none is named.";
    Manual::new("sbatch", "[SCRIPT [ARGUMENT...]]", summary, &OPTIONS).with_variables(VARIABLES)
}

pub fn help() -> String {
    manual().help()
}
