//! sbatch's three sources of options. The command line overrides variables, and they the script.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use super::table::{self, Action, READY_NODES, apply, base_name, heterogeneous, ignored, keep, set};
use super::values::Arg;
use super::{Context, Error, JobOptions, script};
use crate::getopt::{self, NO_SHORT as __, Opt, Order, Parsed};
use crate::size::parse_digits;

#[rustfmt::skip]
pub(super) static OPTIONS: LazyLock<Vec<Opt<Action<JobOptions>>>> = LazyLock::new(|| table::with(vec![
    Opt::value('a', "array", "INDICES", set!(array, text), "submit an array, such as 1-100:2%10"),
    Opt::value(__, "batch", "FEATURES", Action::Refused("the script runs on the job's first node"), ""),
    Opt::value('e', "error", "PATTERN", set!(stderr, stream), "file for standard error"),
    Opt::value(__, "export", "LIST", keep!(Job, export, |arg| arg.value.map(Into::into)), "variables to pass: ALL, NONE, NIL, NAME[=VALUE]"),
    Opt::value(__, "export-file", "FILE|FD", keep!(Job, export_file, |arg| Some(arg.text()?)), "pass these NUL-separated variables"),
    Opt::optional(__, "get-user-env", "SECONDS", Action::Job(get_user_env), "start from the variables of a login shell"),
    Opt::flag(__, "ignore-pbs", keep!(Job, ignore_pbs), "do not warn of #PBS and #BSUB lines"),
    Opt::value('i', "input", "PATTERN", set!(stdin, stream), "file for standard input"),
    Opt::value(__, "kill-on-invalid-dep", "yes|no", set!(kill_on_invalid_dependency, yes_or_no), "cancel if a dependency fails"),
    Opt::flag(__, "no-requeue", set!(requeue = false), "never run the job again"),
    Opt::value(__, "open-mode", "MODE", set!(append_output, appends), "append to output files, or truncate them"),
    Opt::value('o', "output", "PATTERN", set!(stdout, stream), "file for standard output"),
    Opt::flag(__, "parsable", keep!(Job, parsable), "print only the job id"),
    Opt::optional(__, "propagate", "LIMITS", keep!(Job, propagate, |arg| Some(arg.limit_names()?)), "pass on these resource limits, ALL or NONE"),
    Opt::flag(__, "requeue", set!(requeue = true), "run the job again after a failure or preemption"),
    Opt::flag(__, "test-only", keep!(Job, test_only), "say when the job would start, and submit nothing"),
    Opt::flag('W', "wait", keep!(Job, wait), "wait for the job, and exit with its status"),
    Opt::value(__, "wait-all-nodes", "0|1", ignored(READY_NODES), ""),
    Opt::value(__, "wrap", "COMMAND", keep!(Job, wrap, |arg| arg.value.map(Into::into)), "run a shell command in place of a script"),
]));

/// Each variable, and the option that it stands for.
pub(super) const VARIABLES: &[(&str, &str)] = &[
    ("SLURM_CLUSTERS", "clusters"),
    ("SLURM_HINT", "hint"),
    ("SBATCH_ACCOUNT", "account"),
    ("SBATCH_ACCTG_FREQ", "acctg-freq"),
    ("SBATCH_ARRAY_INX", "array"),
    ("SBATCH_BATCH", "batch"),
    ("SBATCH_BURST_BUFFER", "bb"),
    ("SBATCH_CLUSTERS", "clusters"),
    ("SBATCH_CONSTRAINT", "constraint"),
    ("SBATCH_CONTAINER", "container"),
    ("SBATCH_CORE_SPEC", "core-spec"),
    ("SBATCH_CPUS_PER_GPU", "cpus-per-gpu"),
    ("SBATCH_DEBUG", "verbose"),
    ("SBATCH_DELAY_BOOT", "delay-boot"),
    ("SBATCH_DISTRIBUTION", "distribution"),
    ("SBATCH_ERROR", "error"),
    ("SBATCH_EXCLUSIVE", "exclusive"),
    ("SBATCH_EXPORT", "export"),
    ("SBATCH_GET_USER_ENV", "get-user-env"),
    ("SBATCH_GPU_BIND", "gpu-bind"),
    ("SBATCH_GPU_FREQ", "gpu-freq"),
    ("SBATCH_GPUS", "gpus"),
    ("SBATCH_GPUS_PER_NODE", "gpus-per-node"),
    ("SBATCH_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SBATCH_GPUS_PER_TASK", "gpus-per-task"),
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
    ("SBATCH_REQ_SWITCH", "switches"),
    ("SBATCH_REQUEUE", "requeue"),
    ("SBATCH_RESERVATION", "reservation"),
    ("SBATCH_SIGNAL", "signal"),
    ("SBATCH_SPREAD_JOB", "spread-job"),
    ("SBATCH_THREAD_SPEC", "thread-spec"),
    ("SBATCH_THREADS_PER_CORE", "threads-per-core"),
    ("SBATCH_TIMELIMIT", "time"),
    ("SBATCH_USE_MIN_NODES", "use-min-nodes"),
    ("SBATCH_WAIT", "wait"),
    ("SBATCH_WAIT_ALL_NODES", "wait-all-nodes"),
    ("SBATCH_WCKEY", "wckey"),
];

pub struct CommandLine<'a> {
    parsed: Parsed<'static, Action<JobOptions>>,
    context: Context<'a>,
    /// Its own options alone, which say whether there is a script to read.
    pub options: JobOptions,
}

impl<'a> CommandLine<'a> {
    pub fn parse(args: &[OsString], context: Context<'a>) -> Result<Self, Error> {
        let parsed = getopt::parse(&OPTIONS, args, Order::BeforeOperands)?;
        let mut options = JobOptions::default();
        apply(&mut options, &parsed.options, false, context)?;
        match parsed.operands.first() {
            Some(first) if first == ":" => Err(heterogeneous()),
            Some(_) if options.wrap.is_some() => {
                Err(Error::Failed("Script arguments not permitted with --wrap option".into()))
            }
            _ => Ok(Self { parsed, context, options }),
        }
    }

    pub fn script_path(&self) -> Option<&Path> {
        self.parsed.operands.first().map(Path::new)
    }

    /// The options from all three sources, with the job's name and arguments.
    pub fn with_script(&self, script: &[u8]) -> Result<JobOptions, Error> {
        let mut options = JobOptions::default();
        let name = self.script_path().map_or("stdin".into(), Path::to_string_lossy);
        let wrapped = self.options.wrap.is_some();
        let header = script::header(if wrapped { b"" } else { script }, &name)?;
        let directives = getopt::parse(&OPTIONS, &header.words, Order::BeforeOperands)?;
        if let Some(word) = directives.operands.first() {
            return Err(match ["hetjob", "packjob"].iter().any(|separator| word.eq_ignore_ascii_case(separator)) {
                true => heterogeneous(),
                false => Error::Invalid(format!("Invalid directive found in batch script: {}", word.display())),
            });
        }
        apply(&mut options, &directives.options, false, self.context)?;
        if options.wrap.is_some() {
            options.warnings.push("--wrap has no effect in a script".into());
        }
        apply(&mut options, &self.context.options(&OPTIONS, VARIABLES), true, self.context)?;
        apply(&mut options, &self.parsed.options, false, self.context)?;
        options.finish()?;
        options.pass_to_steps(self.context);
        if header.has_old_prefix {
            options.warnings.push("#SLURM is an old spelling of #SBATCH".into());
        }
        if header.has_foreign_lines && !options.ignore_pbs {
            options.warnings.push("#PBS and #BSUB lines are not read".into());
        }

        let unnamed = || if wrapped { "wrap" } else { "sbatch" }.to_owned();
        options.request.name.get_or_insert_with(|| self.script_path().map_or_else(unnamed, base_name));
        options.request.arguments =
            self.parsed.operands.iter().skip(1).map(|arg| arg.as_bytes().to_vec().into()).collect();
        Ok(options)
    }
}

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

pub fn help() -> String {
    let usage = "sbatch [OPTION...] [SCRIPT [ARGUMENT...]]\n\
        Submits a script, which is read from standard input if none is named.";
    table::help(usage, &OPTIONS)
}
