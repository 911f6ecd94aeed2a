//! How jobs are run and confined, and where their devices are.

use super::*;

fn execution(main: &str) -> pb::ExecutionConfig {
    site(main).execution.unwrap()
}

fn confinement(main: &str, cgroup: &str) -> pb::ConfinementConfig {
    parse(&files(main, &[("cgroup.conf", cgroup)])).unwrap().site.execution.unwrap().confinement.unwrap()
}

#[test]
fn nothing_runs_by_default_but_mail() {
    let plain = execution("");
    assert_eq!((&*plain.mail_program, &*plain.reboot_program, plain.prolog.len()), ("/bin/mail", "", 0));
    assert_eq!((plain.prolog_timeout, plain.epilog_timeout), (UNLIMITED, UNLIMITED));
    assert_eq!((plain.reboot_timeout, plain.unkillable_timeout, plain.login_timeout), (60, 60, 2));
    assert_eq!(plain.steps.unwrap().max_steps, 40_000);
    assert_eq!(execution("MailProg=\"\"").mail_program, "");
}

#[test]
fn prologs_add_up_and_have_timeouts() {
    let text = "Prolog=/a\nProlog=/b.d/*\nPrologEpilogTimeout=45\nEpilogTimeout=65534\nPrologFlags=alloc,serial";
    let read = execution(text);
    assert_eq!(read.prolog, ["/a", "/b.d/*"]);
    assert_eq!((read.prolog_timeout, read.epilog_timeout, read.serial_prologs), (45, UNLIMITED, true));
    assert!(!warnings(text, &[]).contains("Prolog"));
    assert!(warnings("Epilog=clean.sh", &[]).contains("not an absolute path"));
}

#[test]
fn limits_are_propagated_by_list_or_by_exception() {
    let limits = |text| execution(text).propagated_limits.join(" ");
    assert_eq!(limits(""), "AS CORE CPU DATA FSIZE MEMLOCK NOFILE NPROC RSS STACK");
    assert_eq!(limits("PropagateResourceLimits=none"), "");
    assert_eq!(limits("PropagateResourceLimits=stack,RLIMIT_CORE"), "CORE STACK");
    assert_eq!(limits("PropagateResourceLimitsExcept=CPU,AS,MEMLOCK"), "CORE DATA FSIZE NOFILE NPROC RSS STACK");
    refused("PropagateResourceLimits=NOFILES", &[], "slurm.conf:2: ", "expected one of AS");
}

#[test]
fn the_warning_of_preempted_jobs_has_two_spellings() {
    assert!(!execution("").warn_preempted);
    assert!(execution("PreemptParameters=send_user_signal").warn_preempted);
    assert!(execution("SlurmctldParameters=preempt_send_user_signal").warn_preempted);
}

#[test]
fn a_health_check_runs_in_any_state_unless_some_are_named() {
    let states = |text| execution(text).health_check.map(|h| (h.when_idle, h.when_mixed, h.when_allocated)).unwrap();
    assert_eq!(states("HealthCheckNodeState=CYCLE"), (true, true, true));
    assert_eq!(states("HealthCheckNodeState=IDLE,MIXED,CYCLE"), (true, true, false));
}

#[test]
fn steps_have_the_sites_defaults() {
    let steps = execution("MpiDefault=mpi/pmix_v4\nSrunPortRange=60001-63000\nKillOnBadExit=1").steps.unwrap();
    assert_eq!((steps.default_mpi(), steps.kill_on_bad_exit), (pb::Mpi::Pmix, true));
    assert_eq!(steps.ports, Some(pb::PortRange { first: 60001, last: 63000 }));
    refused("SrunPortRange=9-8", &[], "slurm.conf:2: ", "must rise");
    refused("MpiDefault=pmi3", &[], "slurm.conf:2: ", "did you mean pmi2?");
}

#[test]
fn over_time_is_in_minutes_and_a_partition_may_have_its_own() {
    let site = site("OverTimeLimit=2\nPartitionName=a\nPartitionName=b OverTimeLimit=UNLIMITED");
    assert_eq!(site.jobs.unwrap().over_time_limit, 120);
    assert_eq!(site.partitions.iter().map(|p| p.over_time_limit).collect_vec(), [None, Some(UNLIMITED)]);
    for (value, expected) in [("0", Some(0)), ("3", Some(180)), ("none", None)] {
        let change = pb::PartitionChange { name: "b".into(), settings: vec![format!("overtimelimit={value}")] };
        assert_eq!(update_partition(&site, &change).unwrap().over_time_limit, expected);
    }
}

#[test]
fn each_node_has_a_port() {
    let ports = |text| site(text).nodes.iter().map(|node| node.port).collect_vec();
    assert_eq!(ports("NodeName=a\nNodeName=b[1-2] Port=9"), [7819, 9, 9]);
    assert_eq!(ports("NodeName=a\nSlurmdPort=5\nNodeName=b[1-2] Port=8-9\nNodeName=c,d Port=[1,3]"), [5, 8, 9, 1, 3]);
    refused("NodeName=b[1-3] Port=8-9", &[], "slurm.conf:2: ", "for 3 nodes");
    refused("NodeName=b Port=70000", &[], "slurm.conf:2: ", "from 1 to 65535");
}

#[test]
fn cgroup_conf_takes_effect_through_task_cgroup() {
    let cgroup = "ConstrainCores=yes\nConstrainRAMSpace=yes\nAllowedRAMSpace=98.6\nCgroupPlugin=cgroup/v2\n\
                  MinRAMSpace=1G\nCgroupAutomount=yes\nConstrainKmemSpace=no";
    let read = confinement("TaskPlugin=affinity,task/cgroup", cgroup);
    assert_eq!((read.bind_tasks, read.cores, read.memory, read.swap, read.devices), (true, true, true, false, false));
    assert_eq!((read.allowed_memory_percent, read.min_memory, read.cgroup_version), (99, 1024, 2));
    assert!(!warnings("TaskPlugin=cgroup", &[("cgroup.conf", cgroup)]).contains("cgroup"));

    assert!(!confinement("TaskPlugin=task/affinity", cgroup).cores);
    assert!(warnings("", &[("cgroup.conf", cgroup)]).contains("cgroup.conf:1: ConstrainCores=yes: it has no effect"));
    assert!(warnings("TaskPlugin=cgroup", &[]).contains("confines nothing"));

    let swap_only = confinement("TaskPlugin=cgroup", "ConstrainSwapSpace=yes AllowedRAMSpace=50");
    assert_eq!((swap_only.memory, swap_only.allowed_memory_percent), (true, 100));
    refused("", &[("cgroup.conf", "\nConstrainRAM=yes")], "cgroup.conf:2: ", "did you mean");
    refused("", &[("cgroup.conf", "AllowedRAMSpace=98,5")], "cgroup.conf:1: ", "expected a percentage");
    refused("ConstrainCores=yes", &[], "slurm.conf:2: ", "it belongs in cgroup.conf");
}

#[test]
fn a_cgroup_tracks_jobs_unless_the_site_chooses_otherwise() {
    assert!(confinement("", "").track);
    assert!(!confinement("ProctrackType=proctrack/linuxproc", "").track);
    assert!(confinement("ProctrackType=proctrack/linuxproc PrologFlags=contain", "").track);
    let disabled = confinement("TaskPlugin=cgroup", "CgroupPlugin=disabled\nConstrainCores=yes");
    assert_eq!((disabled.track, disabled.cores), (false, false));
}

#[test]
fn gpus_without_files_are_detected_where_nvml_is_asked_for() {
    let main = "GresTypes=gpu,fpga\nNodeName=n[1-4] Gres=gpu:2,fpga:1";
    let detected = |devices| {
        let nodes = parse(&files(main, &[("gres.conf", devices)])).unwrap().site.nodes;
        assert!(nodes.iter().all(|node| !node.gres[1].detected));
        nodes.into_iter().filter(|node| node.gres[0].detected).map(|node| node.name).join(" ")
    };
    let general = "NodeName=n2 AutoDetect=off\nNodeName=n3 Name=gpu File=/dev/g[0-1]\nAutoDetect=NVML";
    assert_eq!(detected(general), "n1 n4");
    assert_eq!(detected("NodeName=n[1-2] AutoDetect=nvml Name=gpu"), "n1 n2");
    assert_eq!(detected("AutoDetect=rsmi"), "");
    assert!(warnings(main, &[("gres.conf", "AutoDetect=rsmi")]).contains("AutoDetect=rsmi is not supported"));
    let torn = "NodeName=n1 AutoDetect=nvml\nNodeName=n1 AutoDetect=off";
    refused(main, &[("gres.conf", torn)], "gres.conf:2: ", "another value");
}

#[test]
fn each_device_has_its_cores_or_none_has() {
    let main = "GresTypes=gpu\nNodeName=n Sockets=2 CoresPerSocket=2 Gres=gpu:3";
    let cores = |devices| {
        let gres = parse(&files(main, &[("gres.conf", devices)])).unwrap().site.nodes.remove(0).gres.remove(0);
        gres.device_cores.iter().map(|list| list.cores.iter().join(",")).join(" ")
    };
    assert_eq!(cores("Name=gpu File=/g[0-2]"), "");
    assert_eq!(cores("Name=gpu File=/g[0-1] Cores=0-1\nName=gpu File=/g2 CPUs=[3,2]"), "0,1 0,1 2,3");
    assert_eq!(cores("Name=gpu File=/g[0-1] Cores=3-9\nName=gpu File=/g2"), "3 3 0,1,2,3");
    assert!(warnings(main, &[("gres.conf", "Name=gpu File=/g[0-2] Cores=0-4")]).contains("only 4 cores"));
    refused(main, &[("gres.conf", "Name=gpu File=/g[0-2] Cores=3-1")], "gres.conf:1: ", "expected core numbers");
}

#[test]
fn show_has_the_programs_and_the_cgroup_settings() {
    let files = files("Prolog=/p\nTaskPlugin=cgroup\nOverTimeLimit=5", &[("cgroup.conf", "ConstrainDevices=yes")]);
    let text = show(&pb::ConfigVersion { site: Some(parse(&files).unwrap().site), ..Default::default() });
    let lines = text.lines().map(|line| line.split_whitespace().join(" ")).collect_vec();
    for line in [
        "Prolog = /p",
        "RebootProgram = (null)",
        "OverTimeLimit = 5 min",
        "TaskPlugin = task/cgroup",
        "PropagateResourceLimits = ALL",
        "Cgroup Support Configuration:",
        "ConstrainDevices = yes",
    ] {
        assert!(lines.contains(&line.to_owned()), "{line} in {text}");
    }
}

#[test]
fn power_saving_needs_both_programs_and_counts_spared_nodes_back_to_the_last_count() {
    let power = |lines: &str| site(&format!("NodeName=n[1-9]\n{lines}")).power;
    assert_eq!(power("SuspendProgram=/off SuspendTime=60"), None);
    let config = power("suspendprogram=/off ResumeProgram=/on SuspendExcNodes=n[1,2],n3:2,n[4-5]:1,n9").unwrap();
    let spared: Vec<_> = config.spared_nodes.iter().map(|it| (it.nodes.join(" "), it.count)).collect();
    assert_eq!(spared, [("n1 n2 n3".into(), Some(2)), ("n4 n5".into(), Some(1)), ("n9".into(), None)]);
    assert_eq!((config.suspend_time, config.suspend_rate, config.resume_rate), (muster_proto::UNLIMITED, 60, 300));
}
