//! sbatch's three sources of options. The command line overrides variables, and they the script.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use itertools::Itertools;

use super::table::{Action, OPTIONS};
use super::{Context, Error, JobOptions, script};
use crate::getopt::{self, Order, Parsed};

/// Each variable, and the option that it stands for.
pub const VARIABLES: &[(&str, &str)] = &[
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
    parsed: Parsed<'static, Action>,
    context: Context<'a>,
    /// Its own options alone, which say whether there is a script to read.
    pub options: JobOptions,
}

impl<'a> CommandLine<'a> {
    pub fn parse(args: &[OsString], context: Context<'a>) -> Result<Self, Error> {
        let parsed = getopt::parse(OPTIONS, args, Order::BeforeOperands)?;
        let mut options = JobOptions::default();
        options.apply(&parsed.options, false, context)?;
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
        let directives = getopt::parse(OPTIONS, &header.words, Order::BeforeOperands)?;
        if let Some(word) = directives.operands.first() {
            return Err(match ["hetjob", "packjob"].iter().any(|separator| word.eq_ignore_ascii_case(separator)) {
                true => heterogeneous(),
                false => Error::Invalid(format!("Invalid directive found in batch script: {}", word.display())),
            });
        }
        options.apply(&directives.options, false, self.context)?;
        if options.wrap.is_some() {
            options.warnings.push("--wrap has no effect in a script".into());
        }
        options.apply(&self.context.options(OPTIONS, VARIABLES), true, self.context)?;
        options.apply(&self.parsed.options, false, self.context)?;
        options.finish()?;
        if header.has_old_prefix {
            options.warnings.push("#SLURM is an old spelling of #SBATCH".into());
        }
        if header.has_foreign_lines && !options.ignore_pbs {
            options.warnings.push("#PBS and #BSUB lines are not read".into());
        }

        let file_name = self.script_path().and_then(Path::file_name).map(|name| name.to_string_lossy());
        options.request.name.get_or_insert(file_name.unwrap_or(if wrapped { "wrap" } else { "sbatch" }.into()).into());
        options.request.arguments =
            self.parsed.operands.iter().skip(1).map(|arg| arg.as_bytes().to_vec().into()).collect();
        Ok(options)
    }
}

fn heterogeneous() -> Error {
    Error::Failed("Heterogeneous jobs are not supported".into())
}

/// The node list that a file of names stands for. `#` starts a comment.
pub fn nodes_in_file(content: &str) -> String {
    let lines = content.trim_start_matches('\u{feff}').lines();
    lines.flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace()).join(",")
}

pub fn help() -> String {
    let names = |wanted: fn(&Action) -> bool| {
        let names = OPTIONS.iter().filter(|opt| wanted(&opt.action)).map(|opt| format!("--{}", opt.long));
        names.chunks(5).into_iter().map(|mut line| format!("  {}\n", line.join(" "))).collect::<String>()
    };
    format!(
        "Usage: sbatch [OPTION...] [SCRIPT [ARGUMENT...]]\n\
         Submits a script, which is read from standard input if none is named.\n\n{}\n\
         Accepted with a warning, and without effect:\n{}\nNot supported:\n{}",
        getopt::help(OPTIONS),
        names(|action| matches!(action, Action::Ignored(..))),
        names(|action| matches!(action, Action::Refused(_))),
    )
}
