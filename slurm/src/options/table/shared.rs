//! The options on which sbatch, salloc and srun agree.

use itertools::Itertools;
use muster_proto::pb::{MemoryScope, Sharing};

use super::{Action, CONTAINERS, ignored, keep, set};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::options::values::{Arg, is_mail_type};
use crate::options::{Error, JobOptions, update};

const FREQUENCY: &str = "Muster does not manage frequency or power";
const SAMPLING: &str = "Muster keeps each step's totals, and no series of samples";
const BURST_BUFFER: &str = "Muster has no burst buffers";
const SPECIALIZED: &str = "a job cannot set cores aside, as under AllowSpecResourcesUsage=NO";
const IDENTITY: &str = "a job runs as the user and group that submit it";

#[rustfmt::skip]
pub(super) fn options<T>() -> Vec<Opt<Action<T>>> {
    vec![
        Opt::value('A', "account", "NAME", set!(account, text), "charge this account"),
        Opt::value(__, "acctg-freq", "LIST", ignored("only the site's JobAcctGatherFrequency counts"), ""),
        Opt::value(__, "bb", "SPEC", Action::Refused(BURST_BUFFER), ""),
        Opt::value(__, "bbf", "FILE", Action::Refused(BURST_BUFFER), ""),
        Opt::value('b', "begin", "WHEN", set!(begin, instant), "start no earlier than this"),
        Opt::value('D', "chdir", "DIR", set!(work_dir, text), "run in this directory"),
        Opt::value(__, "cluster", "NAME", keep!(Job, clusters, |arg| Some(arg.text()?)), ""),
        Opt::value(__, "cluster-constraint", "LIST", Action::Refused("Muster has no federations"), ""),
        Opt::value('M', "clusters", "LIST", keep!(Job, clusters, |arg| Some(arg.text()?)), "submit only if this cluster is listed"),
        Opt::value(__, "comment", "TEXT", set!(comment, text), "attach a comment"),
        Opt::value('C', "constraint", "FEATURES", set!(constraint, text), "use nodes with these features"),
        Opt::value(__, "container", "PATH", Action::Refused(CONTAINERS), ""),
        Opt::value(__, "context", "CONTEXT", Action::Refused("Muster sets no SELinux contexts"), ""),
        Opt::flag(__, "contiguous", set!(contiguous = true), "use nodes that follow one another in the configuration"),
        Opt::value('S', "core-spec", "N", ignored(SPECIALIZED), ""),
        Opt::value(__, "cores-per-socket", "N", set!(cores_per_socket, positive), "use nodes with at least so many cores in a socket"),
        Opt::value(__, "cpu-freq", "SPEC", ignored(FREQUENCY), ""),
        Opt::value(__, "cpus-per-gpu", "N", set!(cpus_per_gpu, positive), "CPUs for each GPU"),
        Opt::value('c', "cpus-per-task", "N", set!(cpus_per_task, positive), "CPUs for each task"),
        Opt::value(__, "deadline", "WHEN", set!(deadline, instant), "give up if the job cannot end by then"),
        Opt::value(__, "delay-boot", "MINUTES", ignored("Muster does not reboot nodes to change their features"), ""),
        Opt::value('d', "dependency", "LIST", set!(dependency, text), "wait for other jobs, such as afterok:12"),
        Opt::value('m', "distribution", "METHOD", Action::Partly("Pack and the third part have no effect", distribution), "lay tasks out by block, cyclic, plane=N or arbitrary"),
        Opt::value('x', "exclude", "NODES", set!(excluded_nodes, text), "keep off these nodes"),
        Opt::optional(__, "exclusive", "user", Action::Partly("mcs and topo are refused", exclusive), "share nodes with no other job, or no other user"),
        Opt::value('B', "extra-node-info", "S[:C[:T]]", Action::Job(extra_node_info), "the fewest sockets, cores and threads; * for any"),
        Opt::value(__, "gid", "GROUP", Action::Refused(IDENTITY), ""),
        Opt::value(__, "gpu-bind", "TYPE", keep!(Job, gpu_binding, |arg| Some(arg.gpu_binding()?)), "each task's GPUs: closest, per_task:N, single:N, map_gpu:LIST"),
        Opt::value(__, "gpu-freq", "SPEC", ignored(FREQUENCY), ""),
        Opt::value('G', "gpus", "[TYPE:]N", set!(gres_per_job, gpus), "GPUs for the whole job"),
        Opt::value(__, "gpus-per-node", "[TYPE:]N", keep!(Job, gpus_per_node, |arg| Some(arg.gpus()?)), "GPUs on each node"),
        Opt::value(__, "gpus-per-socket", "[TYPE:]N", set!(gres_per_socket, gpus), "GPUs for each socket"),
        Opt::value(__, "gpus-per-task", "[TYPE:]N", set!(gres_per_task, gpus), "GPUs for each task"),
        Opt::value(__, "gres", "LIST", Action::Job(gres), "resources on each node: NAME[:TYPE][:N]"),
        Opt::value(__, "gres-flags", "FLAGS", Action::Partly("the other flags have no effect", gres_flags), "disable-binding: use CPUs far from the GRES too, as always"),
        Opt::flag('h', "help", keep!(Job, help), "print this help"),
        Opt::value(__, "hint", "HINT", Action::Job(hint), "nomultithread: one thread of each core"),
        Opt::flag('H', "hold", set!(hold = true), "submit the job held"),
        Opt::value('J', "job-name", "NAME", set!(name, text), "name the job"),
        Opt::value('L', "licenses", "LIST", set!(licenses, text), "licenses: a:2,b for both, a|b for either"),
        Opt::value(__, "mail-type", "LIST", Action::Job(mail_type), "send mail on BEGIN, END, FAIL, REQUEUE, TIME_LIMIT or ALL"),
        Opt::value(__, "mail-user", "ADDRESS", set!(mail_user, text), "send it there, and not to the job's owner"),
        Opt::value(__, "mcs-label", "LABEL", Action::Refused("Muster has no MCS labels"), ""),
        Opt::value(__, "mem", "SIZE", Action::Job(|o, arg| o.set_memory(MemoryScope::Node, arg)), "memory on each node; 0 is all of it"),
        Opt::value(__, "mem-bind", "TYPE", ignored("Muster leaves the placement of memory to the kernel"), ""),
        Opt::value(__, "mem-per-cpu", "SIZE", Action::Job(|o, arg| o.set_memory(MemoryScope::Cpu, arg)), "memory for each CPU"),
        Opt::value(__, "mem-per-gpu", "SIZE", Action::Job(|o, arg| o.set_memory(MemoryScope::Gpu, arg)), "memory for each GPU"),
        Opt::value(__, "mincpus", "N", set!(min_cpus_per_node, positive), "the fewest CPUs on each node"),
        Opt::value(__, "network", "TYPE", ignored("Muster does not configure networks"), ""),
        Opt::optional(__, "nice", "N", set!(nice, nice), "lower the priority by N, or by 100"),
        Opt::optional('k', "no-kill", "off", set!(survives_node_loss, switch), "go on when a node other than the first fails"),
        Opt::value('F', "nodefile", "FILE", Action::Job(node_file), "use the nodes named in this file"),
        Opt::value('w', "nodelist", "NODES", set!(required_nodes, text), "use these nodes"),
        Opt::value('N', "nodes", "MIN[-MAX]", Action::Job(|o, arg| update::nodes(&mut o.request, arg)), "number of nodes"),
        Opt::value('n', "ntasks", "N", set!(tasks, positive), "number of tasks"),
        Opt::value(__, "ntasks-per-core", "N", set!(tasks_per_core, positive), "the most tasks on a core"),
        Opt::value(__, "ntasks-per-gpu", "N", set!(tasks_per_gpu, positive), "tasks for each GPU"),
        Opt::value(__, "ntasks-per-node", "N", set!(tasks_per_node, positive), "tasks on each node"),
        Opt::value(__, "ntasks-per-socket", "N", set!(tasks_per_socket, positive), "the most tasks on a socket"),
        Opt::value(__, "ntasks-per-tres", "N", set!(tasks_per_gpu, positive), ""),
        Opt::flag('O', "overcommit", set!(overcommit = true), "allow several tasks on a CPU"),
        Opt::flag('s', "oversubscribe", set!(sharing = Sharing::Oversubscribe), "share CPUs where the partition allows it"),
        Opt::value('p', "partition", "LIST", set!(partitions, text), "run in whichever of these is first"),
        Opt::value(__, "power", "FLAGS", ignored(FREQUENCY), ""),
        Opt::value(__, "prefer", "FEATURES", set!(preferred, text), "use nodes with these features, if that is no later"),
        Opt::value(__, "priority", "N|TOP", set!(priority, priority), "fix the priority (administrators)"),
        Opt::value(__, "profile", "TYPES", ignored(SAMPLING), ""),
        Opt::value('q', "qos", "NAME", set!(qos, text), "run with this QOS"),
        Opt::flag('Q', "quiet", keep!(Job, quiet), "print only errors"),
        Opt::flag(__, "reboot", Action::Refused("only scontrol reboots nodes"), ""),
        Opt::value(__, "reservation", "NAME", set!(reservation, text), "run in this reservation"),
        Opt::value(__, "signal", "[B:]SIG[@SECONDS]", set!(warning_signal, warning_signal), "signal the steps, or the script, before the time limit"),
        Opt::value(__, "sockets-per-node", "N", set!(sockets_per_node, positive), "use nodes with at least so many sockets"),
        Opt::flag(__, "spread-job", set!(spread = true), "spread the tasks evenly over as many nodes as can be had"),
        Opt::value(__, "switches", "N[@TIME]", Action::Job(switches), "wait up to TIME to span at most N switches"),
        Opt::value(__, "tasks-per-node", "N", Action::Job(tasks_per_node), ""),
        Opt::value(__, "thread-spec", "N", ignored(SPECIALIZED), ""),
        Opt::value(__, "threads-per-core", "N", set!(threads_per_core, positive), "threads to use of each core"),
        Opt::value('t', "time", "TIME", set!(time_limit, limit), "time limit: MINUTES or [DAYS-]HH:MM:SS"),
        Opt::value(__, "time-min", "TIME", set!(time_min, limit), "accept a limit this short to start sooner"),
        Opt::value(__, "tmp", "SIZE", set!(tmp_disk, size), "temporary disk on each node"),
        Opt::value(__, "uid", "USER", Action::Refused(IDENTITY), ""),
        Opt::flag(__, "usage", keep!(Job, help), ""),
        Opt::flag(__, "use-min-nodes", set!(fewest_nodes = true), "take the fewest nodes of a range that will do"),
        Opt::flag('v', "verbose", keep!(Job, verbose), "print the options in force"),
        Opt::flag('V', "version", keep!(Job, version), "print the version"),
        Opt::value(__, "wait4switch", "TIME", set!(switches_wait, duration), "the TIME of --switches").later(),
        Opt::value(__, "wckey", "KEY", set!(wckey, text), "label the job with a workload key"),
    ]
}

fn distribution(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    options.distribution = Some(arg.distribution()?);
    Ok(())
}

fn exclusive(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    options.request.set_sharing(arg.exclusive()?);
    Ok(())
}

fn extra_node_info(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    let request = &mut options.request;
    [request.sockets_per_node, request.cores_per_socket, request.threads_per_core] = arg.sockets_cores_threads()?;
    Ok(())
}

fn gres(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    if ["help", "list"].contains(&arg.str()?) {
        return Err(Error::unsupported("gres=help", "`sinfo -o %G` lists the nodes' GRES"));
    }
    options.request.gres_per_node = Some(arg.text()?);
    Ok(())
}

fn gres_flags(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    for flag in arg.str()?.to_ascii_lowercase().split(',') {
        let reason = match flag.trim() {
            "disable-binding" => continue,
            "enforce-binding" => "a job gets CPUs near its GRES if they are free, and does not wait for them",
            "allow-task-sharing" | "multiple-tasks-per-sharing" | "one-task-per-sharing" => {
                "only --gpu-bind decides which devices a task has"
            }
            _ => return Err(arg.invalid()),
        };
        options.ignore(arg.option, reason);
    }
    Ok(())
}

/// Unlike other options it adds up, since scripts often give each type a line of its own.
fn mail_type(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    let all = format!("{},{}", options.request.mail_type(), arg.mail_type()?);
    let types = all.split(',').filter(|name| !["", "NONE"].contains(name)).unique().join(",");
    options.request.mail_type = Some(if types.is_empty() { "NONE".to_owned() } else { types });
    for name in arg.str()?.split(',').filter(|name| !name.is_empty() && !is_mail_type(name)) {
        options.warnings.push(format!("--mail-type has no type {name:?}, and sends no mail for it"));
    }
    Ok(())
}

/// Without a time of its own, it keeps the one that a variable gave.
fn switches(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    let wait = options.request.switches_wait;
    update::switches(&mut options.request, arg)?;
    options.request.switches_wait = options.request.switches_wait.or(wait);
    Ok(())
}

fn hint(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    match arg.str()? {
        "help" => options.help = true,
        _ => options.hint = Some(arg.hint()?),
    }
    Ok(())
}

/// A node list with a slash in it is the path of a file.
fn node_file(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    let path = arg.text()?;
    options.request.required_nodes = Some(if path.contains('/') { path } else { format!("./{path}") });
    Ok(())
}

/// Another spelling, which the checks must know by the usual one.
fn tasks_per_node(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    options.note(&Arg { option: "ntasks-per-node", ..*arg });
    options.request.tasks_per_node = Some(arg.positive()?);
    Ok(())
}
