use muster_proto::pb::{CpuBindingKind, Distribution, GpuBindingKind, MemoryScope};
use proptest::prelude::*;

use super::*;
use crate::options::salloc;
use crate::options::tests::{context, variables, words};

const JOB: &str = "SLURM_JOB_ID=7 SLURM_NNODES=2 SLURM_NTASKS=4 SLURM_NTASKS_PER_NODE=2 SLURM_CPUS_PER_TASK=2 \
    SLURM_JOB_NAME=outer SLURM_MEM_PER_CPU=100 SLURM_GPUS=4 SLURM_NTASKS_PER_CORE=1";

fn read(environment: &str, line: &str) -> Result<Srun, Error> {
    parse(&words(line), context(&variables(environment)))
}

/// Nodes, tasks and tasks per node, with `~` before a count of nodes that is inherited.
fn size(environment: &str, line: &str) -> String {
    let step = read(environment, &format!("{line} true")).unwrap().step;
    let show = |count: Option<u32>, inherited| match count {
        Some(count) => format!("{}{count}", if inherited { "~" } else { "" }),
        None => "-".into(),
    };
    let (nodes, tasks) = (show(step.min_nodes, step.nodes_are_inherited), show(step.tasks, false));
    format!("{nodes} {tasks} {} {}", show(step.tasks_per_node, false), step.required_nodes.join(",")).trim().into()
}

#[test]
fn inherited_sizes_give_way_to_options() {
    for (line, expected) in [
        ("", "~2 4 2"),
        ("-n1", "~1 1 -"),
        ("-n4", "~2 4 2"),
        ("-N1", "1 - 2"),
        ("--tasks-per-node=1", "~2 - 1"),
        ("-N 2 -n 2 --input none", "2 2 -"),
        ("--ntasks-per-node=1 --kill-on-bad-exit --mpi=none --nodes=1 --nodelist=n2 --ntasks=1", "1 1 1 n2"),
        ("-N1 -n1 -w n[2,1]", "1 1 - n2"),
        ("-m arbitrary -w n2,n1*2", "2 3 - n2,n1,n1"),
        ("--jobid=8", "- - -"),
        ("--jobid=8 -w n1,n2", "2 - - n1,n2"),
    ] {
        assert_eq!(size(JOB, line), expected, "{line}");
    }
}

#[test]
fn a_step_takes_from_its_job_only_what_slurm_does() {
    let srun = read(JOB, "/bin/echo -n1").unwrap();
    assert_eq!((srun.job_id, &*srun.step.name, &srun.job.warnings[..]), (Some(7), "echo", &[][..]));
    assert_eq!((srun.step.cpus_per_task, srun.step.exact, srun.step.gres_per_step), (None, false, None));
    let srun = read(JOB, "--mem=5 -c2 -t1 --gres=none -p other true").unwrap();
    assert_eq!(srun.step.memory.map(|memory| (memory.mebibytes, memory.per())), Some((5, MemoryScope::Node)));
    assert_eq!((srun.step.exact, srun.launch.time_limit), (true, 60));
    assert_eq!(srun.step.gres_per_node, Some(Default::default()));
    assert_eq!(srun.job.warnings, ["--partition has no effect: the step runs in a job that already exists"]);
    assert!(read(JOB, "--exclusive true").unwrap().step.exact);
    assert!(!read(JOB, "-c2 --whole true").unwrap().step.exact);
}

#[test]
fn an_allocation_of_its_own_is_used_whole() {
    let srun = read("SLURM_PARTITION=p", "-N2-3 --mem=5 --gres=gpu:1 -t5 --exclusive -o out sh").unwrap();
    let request = &srun.job.request;
    assert_eq!((request.kind(), request.name(), request.partitions()), (JobKind::Interactive, "sh", "p"));
    assert_eq!((request.stdout.as_ref(), srun.launch.time_limit), (None, 0));
    assert_eq!(srun.step, StepRequest { name: "sh".into(), ..Default::default() });
}

#[test]
fn bindings() {
    let binding = |environment, line| read(environment, &format!("{line} true")).unwrap().launch.binding.unwrap();
    let cpus = binding("", "--cpu-bind=mask_cpu:0x3*2,c,v").cpus.unwrap();
    let lists: Vec<_> = cpus.lists.iter().map(|list| &list.cores[..]).collect();
    assert_eq!((cpus.kind(), cpus.verbose, lists), (CpuBindingKind::Mask, true, vec![&[0, 1][..], &[0, 1], &[2, 3]]));
    let hinted = binding("SLURM_HINT=nomultithread", "--cpu-bind=q -m *:block");
    assert_eq!((hinted.threads_per_core, hinted.fills_sockets), (Some(1), true));
    assert_eq!(hinted.cpus.unwrap().kind(), CpuBindingKind::Threads);
    assert_eq!(binding("SLURM_CPU_BIND=quiet,mask_cpu:0x1 SLURM_CPU_BIND_LIST=0x1", "").cpus, None);
    for (environment, line, kind, count) in [
        ("SLURM_JOB_ID=1 SLURM_GPUS_PER_TASK=a100:2", "", GpuBindingKind::PerTask, 2),
        ("SLURM_JOB_ID=1 SLURM_GPUS_PER_TASK=2", "--ntasks-per-gpu=3", GpuBindingKind::Single, 3),
        ("", "--gpus-per-task=1 --gpu-bind=verbose,closest", GpuBindingKind::Closest, 0),
    ] {
        assert_eq!(binding(environment, line).gpus.map(|gpus| (gpus.kind(), gpus.count)), Some((kind, count)));
    }
    let step = read("SLURM_DIST_PLANESIZE=2", "-m plane true").unwrap().step;
    assert_eq!((step.distribution(), step.plane_size), (Distribution::Plane, 2));
}

#[test]
fn faults_have_slurms_text_and_status() {
    for (line, text, status) in [
        ("", "fatal: No command given to execute.", 1),
        ("-r1 true", "fatal: --relative option invalid for job allocation request", 1),
        ("--exact --whole true", "error: --exact and --whole are mutually exclusive.", 1),
        ("--mpi=foo true", "error: Invalid MPI type 'foo', --mpi=list for acceptable types", 1),
        ("-m foo true", "error: Invalid --distribution specification", 255),
        ("-W x true", "error: Invalid numeric value \"x\" for --wait.", 1),
        ("--gpu-bind=map_gpu:0*99999999999 true", "error: Invalid --gpu-bind argument: gpu:map_gpu:0*99999999999", 255),
        ("-w n*99999999999 true", "error: Invalid node list: it expands to over 1 MiB", 1),
        ("a : --multi-prog b", "error: --multi-prog and --interactive cannot be used in a step of several parts", 1),
    ] {
        let error = read("", line).unwrap_err();
        assert_eq!((error.report("srun"), error.exit_code()), (format!("srun: {text}"), status));
    }
}

#[test]
fn salloc_has_letters_and_variables_of_its_own() {
    let own = variables("SALLOC_PARTITION=p SLURM_NTASKS=4");
    let salloc = salloc::parse(&words("-K -I5 sh -c true"), context(&own)).unwrap();
    assert_eq!((salloc.kill_command, salloc.immediate, salloc.command.len()), (Some(15), Some(5), 3));
    let request = salloc.job.request;
    assert_eq!((request.name(), request.partitions(), request.tasks), ("interactive", "p", None));
    assert_eq!(salloc::parse(&words("--no-shell"), context(&[])).unwrap().job.request.kind(), JobKind::Detached);
}

proptest! {
    #[test]
    fn no_option_value_panics(
        opt in 0..OPTIONS.len(),
        value in "([0-9]{1,11}|[-:,*=é]|0x|map_cpu:|mask_gpu:|plane|verbose|gpu){0,6}",
        other in "(-N2|-n3|-G2|--cpus-per-gpu=2|--ntasks-per-gpu=2|-marbitrary|-wn1,n2)",
    ) {
        let line = format!("{other} --{}={value} true", OPTIONS[opt].long);
        let _ = (read("", &line), read(JOB, &line));
    }
}
