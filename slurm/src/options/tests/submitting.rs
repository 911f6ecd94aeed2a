//! sbatch's options, its script and its environment.

use muster_proto::pb::{MemoryAmount, MemoryScope, Sharing};
use muster_proto::{UNLIMITED, limits};

use super::*;

fn submit(header: &str, environment: &str, line: &str) -> Result<JobOptions, Error> {
    let variables = variables(environment);
    let script = format!("#!/bin/sh\n{header}\ntrue\n");
    sbatch::CommandLine::parse(&words(line), context(&variables))?.with_script(script.as_bytes())
}

#[test]
fn each_table_has_what_its_variables_name_and_nothing_twice() {
    fn check<T>(table: &[Opt<T>], variables: &[(&str, &str)]) {
        assert!(table.iter().map(|opt| opt.long).all_unique());
        assert!(table.iter().map(|opt| opt.short).filter(|&short| short != getopt::NO_SHORT).all_unique());
        for (variable, long) in variables {
            assert!(table.iter().any(|opt| opt.long == *long), "{variable}");
        }
    }
    check(&sbatch::OPTIONS, sbatch::VARIABLES);
    check(&salloc::OPTIONS, salloc::VARIABLES);
    check(&srun::table::OPTIONS, &[srun::table::FOR_JOB, srun::table::FOR_SIZE, srun::table::FOR_STEP].concat());
}

#[test]
fn options_fill_the_request() {
    let line = "-N2-3 -n4 -t0 --time-min 1:30 --mem-per-gpu=2GB --gres=fpga --gpus-per-node=a100:2 -G4 --exclusive=user \
        --nice --begin=now+1hour --switches=1@2 --hint=nomultithread --open-mode=append -o none -F hosts dir/job.sh -H";
    let expected = JobRequest {
        name: Some("job.sh".into()),
        min_nodes: Some(2),
        max_nodes: Some(3),
        tasks: Some(4),
        time_limit: Some(UNLIMITED),
        time_min: Some(120),
        memory: Some(MemoryAmount { mebibytes: 2048, per: MemoryScope::Gpu.into() }),
        gres_per_node: Some("fpga,gpu:a100:2".into()),
        gres_per_job: Some("gpu:4".into()),
        sharing: Some(Sharing::ExclusiveUser.into()),
        nice: Some(100),
        begin: Some(3600),
        switches: Some(1),
        switches_wait: Some(120),
        threads_per_core: Some(1),
        append_output: Some(true),
        stdout: Some("/dev/null".into()),
        required_nodes: Some("./hosts".into()),
        arguments: vec!["-H".into()],
        ..Default::default()
    };
    assert_eq!(submit("", "", line).unwrap().request, expected);
}

#[test]
fn directives_are_split_as_in_slurm() {
    for (header, name) in [
        ("#SBATCH -J one\n#SBATCH -J two", "two"),
        ("\n  # note\n#SBATCH\t--job\tlate", "late"),
        ("echo\n#SBATCH -J x", "sbatch"),
        (" #SBATCH -J x\n# SBATCH -J x\n##SBATCH -J x\n#sbatch -J x", "sbatch"),
        ("#SBATCH-J one#two 'three", "one"),
        ("#SBATCH -J one\\#two", "one#two"),
        ("#SBATCH -J \"a # b\"'c'", "a # bc"),
        ("#SBATCH -J\n#SBATCH $next", "$next"),
        ("#SBATCH -J ''", ""),
    ] {
        assert_eq!(submit(header, "", "").unwrap().request.name(), name, "{header}");
    }
}

#[test]
fn the_command_line_overrides_variables_and_they_the_script() {
    let options =
        submit("#SBATCH -J s -p s -A s", "SBATCH_JOB_NAME=v SBATCH_PARTITION=v SBATCH_WAIT=0", "-J c").unwrap();
    let request = &options.request;
    assert_eq!((request.name(), request.partitions(), request.account(), options.wait), ("c", "v", "s", false));
    let memory = submit("", "SBATCH_MEM_PER_NODE=5", "--mem-per-cpu=9").unwrap().request.memory;
    assert_eq!(memory, Some(MemoryAmount { mebibytes: 9, per: MemoryScope::Cpu.into() }));
}

#[test]
fn faults_have_slurms_text_and_status() {
    for (header, line, text, status) in [
        ("", "-t soon", "error: Invalid --time specification", 255),
        ("", "-n 0", "error: Invalid numeric value \"0\" for --ntasks.", 1),
        ("", "-N 3-2", "error: Maximum node count 2 is less than minimum node count 3", 255),
        ("", "-n 1k", "error: Invalid numeric value \"1k\" for --ntasks.", 1),
        ("", "-B 2:x", "error: Invalid numeric value \"x\" for second arg of -B.", 1),
        ("", "--hint=no", "error: unrecognized --hint argument \"no\", see --hint=help", 1),
        ("", "--gres-flags=enforce", "error: Invalid --gres-flags specification", 255),
        ("", "--wait-all-nodes=2", "error: Invalid --wait-all-nodes specification", 255),
        ("", "--segment=4", "error: --segment is not supported: Muster has no block topology", 1),
        ("", "--exclusive=topo", "error: --exclusive=topo is not supported: Muster has no block topology", 1),
        ("", "--signal=NOPE", "error: Invalid --signal specification", 255),
        ("", "--mail-type=NOPE", "error: Invalid --mail-type specification", 255),
        ("", "--wrap x job", "error: Script arguments not permitted with --wrap option", 1),
        ("", "--reboot", "error: --reboot is not supported: only scontrol reboots nodes", 1),
        ("#SBATCH -J a\\ b", "", "error: Invalid directive found in batch script: b", 255),
        ("#SBATCH -J \"open", "", "fatal: stdin: line 2: Unmatched `\"` in [ \"open]", 1),
        (
            "#SBATCH --mem=1",
            "--mem-per-cpu=2",
            "fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.",
            1,
        ),
    ] {
        let error = submit(header, "", line).unwrap_err();
        assert_eq!((error.report("sbatch"), error.exit_code()), (format!("sbatch: {text}"), status));
    }
}

#[test]
fn what_has_no_effect_says_so_once() {
    let options =
        submit("#SBATCH --cpu-freq=low --power=a\n#PBS -j oe", "", "--power=b -N2 -n1 --mail-type=END,TIME_OUT")
            .unwrap();
    let expected = [
        "--mail-type has no type \"TIME_OUT\", and sends no mail for it",
        "can't run 1 processes on 2 nodes, setting nnodes to 1",
        "--cpu-freq and --power have no effect: Muster does not manage frequency or power",
        "these #PBS options have no effect: -j oe",
    ];
    assert_eq!(options.warnings, expected);
}

#[test]
fn pbs_and_lsf_lines_rank_between_the_scripts_own_and_variables() {
    for (header, environment, line, name) in [
        ("#PBS -N pbs\n#SBATCH -J own", "", "", "pbs"),
        ("#PBS -N pbs\n#BSUB -J lsf", "", "", "lsf"),
        ("#PBS -N pbs", "SBATCH_JOB_NAME=variable", "", "variable"),
        ("#PBS -P unknown\n#SBATCH -J own --ignore-pbs", "", "", "own"),
        ("#PBS -N pbs", "", "--ignore-pbs", "sbatch"),
        ("true\n#PBS -N late", "", "", "sbatch"),
    ] {
        assert_eq!(submit(header, environment, line).unwrap().request.name(), name, "{header}");
    }
}

#[test]
fn values_are_spelled_as_slurm_lets_them_be() {
    for (line, plain) in [
        ("--mem=+4g -n+2 -N+1", "--mem=4096 -n2 -N1"),
        ("-N-2", "-N1-2"),
        ("--mail-type=all,none", "--mail-type=NONE"),
        ("--mail-type=end --mail-type=NONE --mail-type=FAIL,END", "--mail-type=END,FAIL"),
        ("--signal=USR1@", "--signal=10@0"),
        ("--open-mode=Trunc8", "--open-mode=t"),
        ("--switches=1@", "--switches=1"),
        ("-m block: --hint=multithread,NoMultithread", "--threads-per-core=1"),
        ("-n2 -B 1-2:2-4:*", "-n2 --sockets-per-node=1 --cores-per-socket=2"),
        ("--res=r --cons=c --ext=2 -n1", "--reservation=r -C c -B2 -n1"),
        ("--ntasks-per-tres=2", "--ntasks-per-gpu=2"),
        ("--tres-per-task=cpu=4,gres/gpu:a100=2", "-c4 --gpus-per-task=a100:2"),
        ("--tres-per-task=cpu:4,gres:gpu:2", "-c4 --gpus-per-task=2"),
        ("--stepmgr --wait-all-nodes=1 --gres-flags=disable-binding --oom-kill-step=0", ""),
    ] {
        let (given, expected) = (submit("", "", line).unwrap(), submit("", "", plain).unwrap());
        assert_eq!((given.request, given.warnings), (expected.request, Vec::new()), "{line}");
    }
    let mut bound = submit("", "", "--tres-bind=gres/gpu:verbose,map:1,0").unwrap();
    assert_eq!(exported(&mut bound, None, ""), "SLURM_GPU_BIND=verbose,map_gpu:1,0");
}

/// The counts are those of Slurm 22.05's `SLURM_NTASKS`.
#[test]
fn sockets_cores_and_threads_imply_tasks_on_a_fixed_number_of_nodes() {
    for (line, tasks) in [
        ("--sockets-per-node=2", None),
        ("-N1 --ntasks-per-socket=2 --ntasks-per-core=1", None),
        ("-N1-2 --sockets-per-node=2", None),
        ("-N1 --ntasks-per-node=2 --cores-per-socket=3", None),
        ("-N1 -n1 --cores-per-socket=3", Some(1)),
        ("-N2 --cores-per-socket=3", Some(6)),
        ("-N1 -c2 --sockets-per-node=2 --cores-per-socket=3 --threads-per-core=2", Some(12)),
        ("-N2 --hint=nomultithread", Some(2)),
        ("-B 2:2:1 --threads-per-core=2", Some(8)),
    ] {
        assert_eq!(submit("", "", line).unwrap().request.tasks, tasks, "{line}");
    }
}

#[test]
fn a_hint_gives_way_and_says_so_if_that_matters() {
    for (environment, line, threads, warnings) in [
        ("", "--hint=nomultithread --ntasks-per-core=1", None, 1),
        ("", "--hint=nomultithread --threads-per-core=2", Some(2), 1),
        ("", "--hint=nomultithread --threads-per-core=1", Some(1), 0),
        ("SBATCH_HINT=nomultithread", "-B 2:2", None, 0),
    ] {
        let options = submit("", environment, line).unwrap();
        assert_eq!((options.request.threads_per_core, options.warnings.len()), (threads, warnings), "{line}");
    }
}

#[test]
fn a_variable_gives_a_flag_only_as_slurm_reads_it() {
    for (values, requeue) in [(["", "YES", "2", "-1"], Some(true)), (["0", "no", "true", "x"], None)] {
        for value in values {
            assert_eq!(submit("", &format!("SBATCH_REQUEUE={value}"), "").unwrap().request.requeue, requeue, "{value}");
        }
    }
    let waits = |line| submit("#SBATCH --wait", "SBATCH_WAIT=0", line).unwrap().wait;
    assert_eq!(["", "--wait"].map(waits), [false, true]);
    let wait = |line| submit("#SBATCH --switches=1@9", "SBATCH_WAIT4SWITCH=5", line).unwrap().request.switches_wait;
    assert_eq!([wait(""), wait("--switches=2"), wait("--switches=2@1")], [Some(300), Some(300), Some(60)]);
}

#[test]
fn scripts_are_checked() {
    let long = "#!".repeat(limits::SCRIPT_BYTES);
    let cases = [("", "empty"), (" \n", "whitespace"), ("\n#!", "does not look"), ("#!\0", "NULL"), ("#!\r\n", "DOS")];
    for (script, part) in cases.into_iter().chain([("#!/bin/sh\r#SBATCH -n2\rtrue\r", "Mac"), (&*long, "4 MiB")]) {
        assert!(script::check(script.as_bytes()).unwrap_err().report("").contains(part), "{part}");
    }
    assert_eq!(script::check("\u{feff}#!/bin/sh".as_bytes()), Ok(&b"#!/bin/sh"[..]));
    assert_eq!(node_file::nodes_in("\u{feff}a b # c\r\n\r\nn[1,2]\r\n"), "a,b,n[1,2]");
}

fn exporting(list: Option<&str>) -> JobOptions {
    let mut options = JobOptions::default();
    options.export = list.map(Into::into);
    options
}

fn exported(options: &mut JobOptions, file: Option<&str>, own: &str) -> String {
    let environment = export::select(options, file.map(str::as_bytes), &variables(own)).unwrap();
    environment.variables.iter().map(|variable| String::from_utf8_lossy(variable)).join(" ")
}

#[test]
fn export_picks_variables() {
    for (list, file, expected, login) in [
        (None, None, "A=1 B=2 SLURM_X=3", (false, false)),
        (Some("all"), None, "A=1 B=2 SLURM_X=3", (false, false)),
        (Some("NONE"), None, "SLURM_EXPORT_ENV=NONE SLURM_X=3", (true, true)),
        (Some("NIL"), None, "SLURM_EXPORT_ENV=NIL SLURM_X=3", (false, false)),
        (Some("A,Z,C='x,y'"), None, "A=1 C='x,y' SLURM_EXPORT_ENV=A,Z,C='x,y' SLURM_X=3", (true, true)),
        (Some("A=9,ALL"), None, "A=9 B=2 SLURM_EXPORT_ENV=A=9,ALL SLURM_X=3", (false, false)),
        (None, Some("F=a,b\0"), "F=a,b SLURM_X=3", (true, false)),
    ] {
        let mut options = exporting(list);
        assert_eq!(exported(&mut options, file, "A=1 B=2 SLURM_X=3"), expected);
        assert_eq!((options.request.login_environment(), options.request.runs_login_shell()), login, "{list:?}");
    }
    let huge = format!("A={}", "x".repeat(limits::ENVIRONMENT_BYTES));
    assert!(export::select(&mut exporting(None), Some(huge.as_bytes()), &[]).is_err());
}

#[test]
fn a_job_passes_its_own_options_to_its_steps_and_not_its_submitters() {
    let own = "SLURM_JOB_ID=1 SLURM_DISTRIBUTION=block SLURM_GPU_BIND=closest";
    let mut options = submit("#SBATCH -m plane=2 --open-mode=append", own, "").unwrap();
    let expected = "SLURM_DISTRIBUTION=plane=2 SLURM_DIST_PLANESIZE=2 SLURM_JOB_ID=1 SLURM_OPEN_MODE=a";
    assert_eq!(exported(&mut options, None, own), expected);
}

#[test]
fn options_for_the_life_of_a_job() {
    let options = submit("", "", "--signal B:USR2@30 -k --get-user-env=5L --propagate=nofile,CORE").unwrap();
    let request = &options.request;
    assert_eq!(request.warning_signal, Some(pb::WarningSignal { number: 12, seconds: 30, batch: true }));
    assert_eq!(
        (request.survives_node_loss(), request.runs_login_shell(), request.login_timeout),
        (true, true, Some(5))
    );
    assert_eq!(options.propagate.unwrap(), ["NOFILE", "CORE"]);
    assert!(!submit("", "SBATCH_NO_KILL=", "--no-kill=off").unwrap().request.survives_node_loss());
}

proptest! {
    #[test]
    fn no_option_value_panics(opt in 0..sbatch::OPTIONS.len(), value in "([0-9]{1,11}|[-+:,@=%KGé\"'\\\\# ]|now){0,6}") {
        let word = format!("--{}={value}", sbatch::OPTIONS[opt].long);
        let _ = submit(&format!("#SBATCH {word}"), "", "");
        let _ = submit("", "", &word);
        let _ = export::select(&mut exporting(Some(&value)), None, &[]);
    }
}
