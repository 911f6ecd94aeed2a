//! The options that only salloc has, and the variables that stand for its options.

use std::sync::LazyLock;

use muster_proto::pb::JobKind;
use nix::sys::signal::Signal::SIGTERM;

use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::options::Error;
use crate::options::salloc::Salloc;
use crate::options::table::{self, Action, NO_PORTS, NO_X11, ignored, keep, set};
use crate::options::values::{Arg, parse_signal};

#[rustfmt::skip]
pub(in crate::options) static OPTIONS: LazyLock<Vec<Opt<Action<Salloc>>>> = LazyLock::new(|| table::with(vec![
    Opt::flag(__, "bell", keep!(Own, bell), "ring the terminal's bell when the job starts"),
    Opt::optional(__, "get-user-env", "SECONDS", ignored("the command has salloc's own variables"), ""),
    Opt::optional('I', "immediate", "SECONDS", keep!(Own, immediate, |arg| Some(arg.number_or(1)?)), "give up unless the job starts at once, or in this time"),
    Opt::optional('K', "kill-command", "SIGNAL", Action::Own(kill_command), "signal the command when the job ends"),
    Opt::flag(__, "no-bell", keep!(Own, bell, |_arg| false), "never ring the bell"),
    Opt::flag(__, "no-shell", set!(kind = JobKind::Detached), "run no command, and leave the job for srun --jobid"),
    Opt::optional(__, "resv-ports", "N", Action::Refused(NO_PORTS), "").later(),
    table::wait_all_nodes(),
    Opt::optional(__, "x11", "NODES", Action::Refused(NO_X11), ""),
]));

/// Each variable, and the option that it stands for.
pub(in crate::options) const VARIABLES: &[(&str, &str)] = &[
    ("SLURM_CLUSTERS", "clusters"),
    ("SLURM_HINT", "hint"),
    ("SALLOC_ACCOUNT", "account"),
    ("SALLOC_ACCTG_FREQ", "acctg-freq"),
    ("SALLOC_BELL", "bell"),
    ("SALLOC_BURST_BUFFER", "bb"),
    ("SALLOC_CLUSTERS", "clusters"),
    ("SALLOC_CLUSTER_CONSTRAINT", "cluster-constraint"),
    ("SALLOC_CONSTRAINT", "constraint"),
    ("SALLOC_CONTAINER", "container"),
    ("SALLOC_CONTAINER_ID", "container-id"),
    ("SALLOC_CORE_SPEC", "core-spec"),
    ("SALLOC_CPUS_PER_GPU", "cpus-per-gpu"),
    ("SALLOC_CPU_FREQ_REQ", "cpu-freq"),
    ("SALLOC_DEBUG", "verbose"),
    ("SALLOC_DELAY_BOOT", "delay-boot"),
    ("SALLOC_EXCLUSIVE", "exclusive"),
    ("SALLOC_GPUS", "gpus"),
    ("SALLOC_GPUS_PER_NODE", "gpus-per-node"),
    ("SALLOC_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SALLOC_GPUS_PER_TASK", "gpus-per-task"),
    ("SALLOC_GPU_BIND", "gpu-bind"),
    ("SALLOC_GPU_FREQ", "gpu-freq"),
    ("SALLOC_GRES", "gres"),
    ("SALLOC_GRES_FLAGS", "gres-flags"),
    ("SALLOC_HINT", "hint"),
    ("SALLOC_IMMEDIATE", "immediate"),
    ("SALLOC_KILL_CMD", "kill-command"),
    ("SALLOC_MEM_BIND", "mem-bind"),
    ("SALLOC_MEM_PER_CPU", "mem-per-cpu"),
    ("SALLOC_MEM_PER_GPU", "mem-per-gpu"),
    ("SALLOC_MEM_PER_NODE", "mem"),
    ("SALLOC_NETWORK", "network"),
    ("SALLOC_NO_BELL", "no-bell"),
    ("SALLOC_NO_KILL", "no-kill"),
    ("SALLOC_OVERCOMMIT", "overcommit"),
    ("SALLOC_PARTITION", "partition"),
    ("SALLOC_POWER", "power"),
    ("SALLOC_PROFILE", "profile"),
    ("SALLOC_QOS", "qos"),
    ("SALLOC_REQ_SWITCH", "switches"),
    ("SALLOC_RESERVATION", "reservation"),
    ("SALLOC_SEGMENT_SIZE", "segment"),
    ("SALLOC_SIGNAL", "signal"),
    ("SALLOC_SPREAD_JOB", "spread-job"),
    ("SALLOC_THREADS_PER_CORE", "threads-per-core"),
    ("SALLOC_THREAD_SPEC", "thread-spec"),
    ("SALLOC_TIMELIMIT", "time"),
    ("SALLOC_TRES_BIND", "tres-bind"),
    ("SALLOC_TRES_PER_TASK", "tres-per-task"),
    ("SALLOC_USE_MIN_NODES", "use-min-nodes"),
    ("SALLOC_WAIT4SWITCH", "wait4switch"),
    ("SALLOC_WAIT_ALL_NODES", "wait-all-nodes"),
    ("SALLOC_WCKEY", "wckey"),
];

fn kill_command(salloc: &mut Salloc, arg: &Arg) -> Result<(), Error> {
    salloc.kill_command = Some(if arg.value.is_none() { SIGTERM as i32 } else { arg.read(parse_signal)? });
    Ok(())
}

pub fn manual() -> Manual {
    let summary = "Gets an allocation, runs a command or a shell here, and gives the allocation back.";
    Manual::new("salloc", "[COMMAND [ARGUMENT...]]", summary, &OPTIONS).with_variables(VARIABLES)
}

pub fn help() -> String {
    manual().help()
}
