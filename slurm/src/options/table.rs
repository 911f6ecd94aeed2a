//! Every option of a job, and what Muster does with it.

use muster_proto::pb::{MemoryScope, Sharing};

use super::values::Arg;
use super::{Error, JobOptions, update};
use crate::getopt::{NO_SHORT as __, Opt};

type Setter = fn(&mut JobOptions, &Arg) -> Result<(), Error>;

#[derive(Clone, Copy)]
pub enum Action {
    Set(Setter),
    /// Accepted with a warning that gives this reason. The setter checks or records the value.
    Ignored(&'static str, Setter),
    Refused(&'static str),
}

/// Sets a field of the request to a constant, or to what a method of [`Arg`] reads.
macro_rules! set {
    ($field:ident = $value:expr) => {
        |options, _| {
            options.request.$field = Some($value.into());
            Ok(())
        }
    };
    ($field:ident, $read:ident) => {
        Action::Set(|options, arg| {
            options.request.$field = Some(arg.$read()?.into());
            Ok(())
        })
    };
}

/// Sets something that is not part of the request.
macro_rules! keep {
    ($field:ident) => {
        keep!($field, |_arg| true)
    };
    ($field:ident, |$arg:ident| $value:expr) => {
        Action::Set(|options, $arg| {
            options.$field = $value;
            Ok(())
        })
    };
}

const fn ignored(reason: &'static str) -> Action {
    Action::Ignored(reason, |_, _| Ok(()))
}

const MAIL: &str = "Muster sends no mail";
const LAYOUT_REASON: &str = "Muster counts a node's CPUs without regard to their layout";
const LAYOUT_COUNT: Action = Action::Ignored(LAYOUT_REASON, |_, arg| arg.positive().map(drop));
const BINDING: Action = ignored("Muster does not bind tasks");
const NODE_CHOICE: Action = ignored("Muster chooses nodes by weight and best fit");
const FREQUENCY: Action = ignored("Muster does not manage frequency or power");
const SAMPLING: Action = ignored("Muster does not sample what jobs use");
const BURST_BUFFER: Action = Action::Refused("Muster has no burst buffers");
const SPECIALIZED: Action = Action::Refused("Muster sets no cores aside for the system");
const IDENTITY: Action = Action::Refused("a job runs as the user and group that submit it");

/// In the order of `--help`, and of the candidates for an ambiguous prefix.
#[rustfmt::skip]
pub static OPTIONS: &[Opt<Action>] = &[
    Opt::value('A', "account", "NAME", set!(account, text), "label the job with an account"),
    Opt::value(__, "acctg-freq", "LIST", SAMPLING, ""),
    Opt::value('a', "array", "INDICES", set!(array, text), "submit an array, such as 1-100:2%10"),
    Opt::value(__, "batch", "FEATURES", Action::Refused("the script runs on the job's first node"), ""),
    Opt::value(__, "bb", "SPEC", BURST_BUFFER, ""),
    Opt::value(__, "bbf", "FILE", BURST_BUFFER, ""),
    Opt::value('b', "begin", "WHEN", set!(begin, instant), "start no earlier than this"),
    Opt::value('D', "chdir", "DIR", set!(work_dir, text), "run the script in this directory"),
    Opt::value(__, "cluster", "NAME", keep!(clusters, |arg| Some(arg.text()?)), ""),
    Opt::value(__, "cluster-constraint", "LIST", Action::Refused("Muster has no federations"), ""),
    Opt::value('M', "clusters", "LIST", keep!(clusters, |arg| Some(arg.text()?)), "submit only if this cluster is listed"),
    Opt::value(__, "comment", "TEXT", set!(comment, text), "attach a comment"),
    Opt::value('C', "constraint", "FEATURES", set!(constraint, text), "use nodes with these features"),
    Opt::value(__, "container", "PATH", Action::Refused("Muster does not start containers"), ""),
    Opt::flag(__, "contiguous", NODE_CHOICE, ""),
    Opt::value('S', "core-spec", "N", SPECIALIZED, ""),
    Opt::value(__, "cores-per-socket", "N", LAYOUT_COUNT, ""),
    Opt::value(__, "cpu-freq", "SPEC", FREQUENCY, ""),
    Opt::value(__, "cpus-per-gpu", "N", set!(cpus_per_gpu, positive), "CPUs for each GPU"),
    Opt::value('c', "cpus-per-task", "N", set!(cpus_per_task, positive), "CPUs for each task"),
    Opt::value(__, "deadline", "WHEN", set!(deadline, instant), "give up if the job cannot end by then"),
    Opt::value(__, "delay-boot", "MINUTES", ignored("Muster does not reboot nodes"), ""),
    Opt::value('d', "dependency", "LIST", set!(dependency, text), "wait for other jobs, such as afterok:12"),
    Opt::value('m', "distribution", "METHOD", BINDING, ""),
    Opt::value('e', "error", "PATTERN", set!(stderr, stream), "file for standard error"),
    Opt::value('x', "exclude", "NODES", set!(excluded_nodes, text), "keep off these nodes"),
    Opt::optional(__, "exclusive", "user", set!(sharing, exclusive), "share nodes with no other job, or no other user"),
    Opt::value(__, "export", "LIST", keep!(export, |arg| arg.value.map(Into::into)), "variables to pass: ALL, NONE, NAME[=VALUE]"),
    Opt::value(__, "export-file", "FILE|FD", keep!(export_file, |arg| Some(arg.text()?)), "pass these NUL-separated variables"),
    Opt::value('B', "extra-node-info", "S:C:T", ignored(LAYOUT_REASON), ""),
    Opt::optional(__, "get-user-env", "MODE", ignored("Muster does not run login scripts"), ""),
    Opt::value(__, "gid", "GROUP", IDENTITY, ""),
    Opt::value(__, "gpu-bind", "TYPE", BINDING, ""),
    Opt::value(__, "gpu-freq", "SPEC", FREQUENCY, ""),
    Opt::value('G', "gpus", "[TYPE:]N", set!(gres_per_job, gpus), "GPUs for the whole job"),
    Opt::value(__, "gpus-per-node", "[TYPE:]N", keep!(gpus_per_node, |arg| Some(arg.gpus()?)), "GPUs on each node"),
    Opt::value(__, "gpus-per-socket", "[TYPE:]N", set!(gres_per_socket, gpus), "GPUs for each socket"),
    Opt::value(__, "gpus-per-task", "[TYPE:]N", set!(gres_per_task, gpus), "GPUs for each task"),
    Opt::value(__, "gres", "LIST", set!(gres_per_node, text), "resources on each node: NAME[:TYPE][:N]"),
    Opt::value(__, "gres-flags", "FLAGS", BINDING, ""),
    Opt::flag('h', "help", keep!(help), "print this help"),
    Opt::value(__, "hint", "HINT", keep!(one_thread_hint, |arg| arg.choice(HINTS)?), "nomultithread: one thread of each core"),
    Opt::flag('H', "hold", Action::Set(set!(hold = true)), "submit the job held"),
    Opt::flag(__, "ignore-pbs", keep!(ignore_pbs), "do not warn of #PBS and #BSUB lines"),
    Opt::value('i', "input", "PATTERN", set!(stdin, stream), "file for standard input"),
    Opt::value('J', "job-name", "NAME", set!(name, text), "name the job"),
    Opt::value(__, "kill-on-invalid-dep", "yes|no", Action::Set(kill_on_invalid_dep), "cancel if a dependency fails"),
    Opt::value('L', "licenses", "LIST", set!(licenses, text), "licenses: a:2,b for both, a|b for either"),
    Opt::value(__, "mail-type", "LIST", Action::Ignored(MAIL, mail_type), ""),
    Opt::value(__, "mail-user", "ADDRESS", Action::Ignored(MAIL, mail_user), ""),
    Opt::value(__, "mcs-label", "LABEL", Action::Refused("Muster has no MCS labels"), ""),
    Opt::value(__, "mem", "SIZE", Action::Set(|o, arg| o.set_memory(MemoryScope::Node, arg)), "memory on each node; 0 is all of it"),
    Opt::value(__, "mem-bind", "TYPE", BINDING, ""),
    Opt::value(__, "mem-per-cpu", "SIZE", Action::Set(|o, arg| o.set_memory(MemoryScope::Cpu, arg)), "memory for each CPU"),
    Opt::value(__, "mem-per-gpu", "SIZE", Action::Set(|o, arg| o.set_memory(MemoryScope::Gpu, arg)), "memory for each GPU"),
    Opt::value(__, "mincpus", "N", set!(min_cpus_per_node, positive), "the fewest CPUs on each node"),
    Opt::value(__, "network", "TYPE", ignored("Muster does not configure networks"), ""),
    Opt::optional(__, "nice", "N", set!(nice, nice), "lower the priority by N, or by 100"),
    Opt::optional('k', "no-kill", "off", ignored("a run ends when any of its nodes fails"), ""),
    Opt::flag(__, "no-requeue", Action::Set(set!(requeue = false)), "never run the job again"),
    Opt::value('F', "nodefile", "FILE", Action::Set(node_file), "use the nodes named in this file"),
    Opt::value('w', "nodelist", "NODES", set!(required_nodes, text), "use these nodes"),
    Opt::value('N', "nodes", "MIN[-MAX]", Action::Set(|o, arg| update::nodes(&mut o.request, arg)), "number of nodes"),
    Opt::value('n', "ntasks", "N", set!(tasks, positive), "number of tasks"),
    Opt::value(__, "ntasks-per-core", "N", LAYOUT_COUNT, ""),
    Opt::value(__, "ntasks-per-gpu", "N", set!(tasks_per_gpu, positive), "tasks for each GPU"),
    Opt::value(__, "ntasks-per-node", "N", set!(tasks_per_node, positive), "tasks on each node"),
    Opt::value(__, "ntasks-per-socket", "N", LAYOUT_COUNT, ""),
    Opt::value(__, "open-mode", "MODE", Action::Set(open_mode), "append to output files, or truncate them"),
    Opt::value('o', "output", "PATTERN", set!(stdout, stream), "file for standard output"),
    Opt::flag('O', "overcommit", Action::Set(set!(overcommit = true)), "allow several tasks on a CPU"),
    Opt::flag('s', "oversubscribe", Action::Set(set!(sharing = Sharing::Oversubscribe)), "share CPUs where the partition allows it"),
    Opt::flag(__, "parsable", keep!(parsable), "print only the job id"),
    Opt::value('p', "partition", "LIST", set!(partitions, text), "run in whichever of these is first"),
    Opt::value(__, "power", "FLAGS", FREQUENCY, ""),
    Opt::value(__, "prefer", "FEATURES", NODE_CHOICE, ""),
    Opt::value(__, "priority", "N|TOP", set!(priority, priority), "fix the priority (administrators)"),
    Opt::value(__, "profile", "TYPES", SAMPLING, ""),
    Opt::optional(__, "propagate", "LIMITS", ignored("a job has the resource limits of its node's agent"), ""),
    Opt::value('q', "qos", "NAME", set!(qos, text), "label the job with a QOS"),
    Opt::flag('Q', "quiet", keep!(quiet), "print only errors"),
    Opt::flag(__, "reboot", Action::Refused("Muster does not reboot nodes"), ""),
    Opt::flag(__, "requeue", Action::Set(set!(requeue = true)), "run the job again after a failure or preemption"),
    Opt::value(__, "reservation", "NAME", Action::Refused("Muster has no advance reservations"), ""),
    Opt::value(__, "signal", "SIG[@TIME]", Action::Ignored("Muster sends no signal before the time limit", |_, arg| arg.warning_signal().map(drop)), ""),
    Opt::value(__, "sockets-per-node", "N", LAYOUT_COUNT, ""),
    Opt::flag(__, "spread-job", NODE_CHOICE, ""),
    Opt::value(__, "switches", "N[@TIME]", Action::Set(|o, arg| update::switches(&mut o.request, arg)), "wait up to TIME to span at most N switches"),
    Opt::value(__, "tasks-per-node", "N", set!(tasks_per_node, positive), ""),
    Opt::flag(__, "test-only", keep!(test_only), "say when the job would start, and submit nothing"),
    Opt::value(__, "thread-spec", "N", SPECIALIZED, ""),
    Opt::value(__, "threads-per-core", "N", set!(threads_per_core, positive), "threads to use of each core"),
    Opt::value('t', "time", "TIME", set!(time_limit, limit), "time limit: MINUTES or [DAYS-]HH:MM:SS"),
    Opt::value(__, "time-min", "TIME", set!(time_min, limit), "accept a limit this short to start sooner"),
    Opt::value(__, "tmp", "SIZE", set!(tmp_disk, size), "temporary disk on each node"),
    Opt::value(__, "uid", "USER", IDENTITY, ""),
    Opt::flag(__, "usage", keep!(help), ""),
    Opt::flag(__, "use-min-nodes", NODE_CHOICE, ""),
    Opt::flag('v', "verbose", keep!(verbose), "print the options in force"),
    Opt::flag('V', "version", keep!(version), "print the version"),
    Opt::flag('W', "wait", keep!(wait), "wait for the job, and exit with its status"),
    Opt::value(__, "wait-all-nodes", "0|1", ignored("a job gets only nodes that are ready"), ""),
    Opt::value(__, "wckey", "KEY", set!(wckey, text), "label the job with a workload key"),
    Opt::value(__, "wrap", "COMMAND", keep!(wrap, |arg| arg.value.map(Into::into)), "run a shell command in place of a script"),
];

/// Whether each hint means one thread of each core.
const HINTS: &[(&str, bool)] =
    &[("nomultithread", true), ("multithread", false), ("compute_bound", true), ("memory_bound", true)];

fn kill_on_invalid_dep(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    options.request.kill_on_invalid_dependency = Some(arg.choice(&[("yes", true), ("no", false)])?);
    Ok(())
}

fn open_mode(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    options.request.append_output = Some(arg.choice(&[("append", true), ("truncate", false)])?);
    Ok(())
}

fn mail_type(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    options.request.mail_type = Some(arg.mail_type()?);
    Ok(())
}

fn mail_user(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    options.request.mail_user = Some(arg.text()?);
    Ok(())
}

/// A node list with a slash in it is the path of a file.
fn node_file(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    let path = arg.text()?;
    options.request.required_nodes = Some(if path.contains('/') { path } else { format!("./{path}") });
    Ok(())
}
