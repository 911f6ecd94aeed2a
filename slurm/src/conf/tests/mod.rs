mod accounting;
mod corpus;
mod execution;

use std::fs;

use itertools::Itertools;
use muster_proto::{UNLIMITED, pb};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::keys::{Rule, TABLES, Table};
use super::*;

const HOST: &str = "SlurmctldHost=head\n";

/// `main` follows a `SlurmctldHost` line, so its first line is line 2.
fn files(main: &str, others: &[(&str, &str)]) -> pb::ConfigFiles {
    let main = format!("{HOST}{main}");
    let all = [("slurm.conf", main.as_str())].into_iter().chain(others.iter().copied());
    let file = |(path, text): (&str, &str)| pb::ConfigFile { path: path.into(), content: text.to_owned().into() };
    pb::ConfigFiles { files: all.map(file).collect() }
}

fn site(main: &str) -> pb::SiteConfig {
    parse(&files(main, &[])).unwrap().site
}

fn warnings(main: &str, others: &[(&str, &str)]) -> String {
    parse(&files(main, others)).unwrap().warnings.iter().join("\n")
}

#[track_caller]
fn refused(main: &str, others: &[(&str, &str)], start: &str, cause: &str) {
    let error = parse(&files(main, others)).unwrap_err().to_string();
    assert!(error.starts_with(start) && error.contains(cause), "{error}");
}

#[test]
fn defaults_are_filled_in() {
    let site = site("NodeName=n1\nPartitionName=p Nodes=ALL");
    let replica = &site.controllers[0];
    assert_eq!((&*replica.host, replica.port, replica.raft_port, replica.http_port), ("head", 7817, 7818, 7820));
    let jobs = site.jobs.unwrap();
    assert_eq!((jobs.max_job_count, jobs.max_array_size, jobs.requeue_delay, jobs.kill_wait), (None, 1001, 120, 30));
    assert_eq!(site.planner.unwrap().reserve_depth, 100);
    assert!(site.preemption.unwrap().reclaim_licenses);
    assert_eq!((site.partitions[0].max_time, site.partitions[0].priority_tier), (UNLIMITED, 1));
    assert_eq!((site.nodes[0].cpus, site.nodes[0].memory, &*site.nodes[0].address), (1, 1, "n1"));
}

#[test]
fn node_loss_has_a_policy_and_a_brake() {
    let read = |text| site(text).node_policy.map(|nodes| (nodes.fence, nodes.brake_percent, nodes.brake_min_nodes));
    assert_eq!(read("SlurmdTimeout=0"), Some((false, 50, 5)));
    assert_eq!(read("NodeLossPolicy=Fence\nNodeLossBrake=OFF"), Some((true, 0, 5)));
    assert_eq!(read("NodeLossBrake=20%\nNodeLossBrakeMinNodes=2"), Some((false, 20, 2)));
    assert_eq!(read("NodeLossBrake=20"), Some((false, 20, 5)));
}

#[test]
fn a_file_as_people_type_it_reads_like_a_clean_one() {
    let clean = site(
        "KillWait=9\nNodeName=n[1-2] CPUs=2 Reason=\"a #1\"\nPartitionName=p Nodes= State=DOWN"
            .replace('#', "\\#")
            .as_str(),
    );
    let typed = "\u{feff}slurmctldhost = head # the only one\r\n\r\n\tKILLWAIT\t=9\r\nnodename=n[1-2] \\  # more\r\n  \
                 cpus = \"2\" reason = \"a \\#1\"\r\nPartitionName=p state=down nodes=\"\" \\";
    let file = pb::ConfigFile { path: "slurm.conf".into(), content: typed.into() };
    assert_eq!(parse(&pb::ConfigFiles { files: vec![file] }).unwrap().site, clean);
    assert_eq!(clean.nodes[1].initial_reason, "a #1");
}

#[test]
fn mistakes_have_a_file_a_line_and_a_cause() {
    for (text, line, cause) in [
        ("KilWait=3", 2, "did you mean KillWait?"),
        ("RealMemory=3", 2, "it belongs in a NodeName line"),
        ("NodeName=n1 \\\n CPUs=many", 3, "CPUs=many: expected a whole number"),
        ("NodeName=n[1-2]\nNodeName=n2", 3, "node n2 is declared twice"),
        ("NodeName=n[1-2000000]", 2, "more than 1000000 names"),
        ("NodeName=n[1-3] NodeAddr=a,b", 2, "2 names for 3 nodes"),
        ("NodeName=n1 RealMemory=10 MemSpecLimit=10", 2, "from 0 to 9"),
        ("NodeName=n1 Gres=gpu:1", 2, "GresTypes does not list gpu"),
        ("GresTypes=gpu\nNodeName=n1 Gres=gpu:1,gpu:a:1", 3, "with and without a type"),
        ("NodeName=../x", 2, "cannot be a name"),
        ("PartitionName=p Nodes=n1", 2, "declares n1"),
        ("PartitionName=p\nPartitionName=p", 3, "declared twice"),
        ("PartitionName=p MaxTime=soon", 2, "expected MINUTES"),
        ("SelectTypeParameters=CR_Core,CR_CPU", 2, "exclude each other"),
        ("SelectType=select/cons_trs", 2, "did you mean cons_tres?"),
        ("PriorityUserDamping=0.5,0.6", 2, "above the one before"),
        ("PriorityUserDamping=1,0", 2, "above 0 and at most 1"),
        ("JobSubmitPlugins=lua", 2, "no job_submit.lua"),
        ("SlurmctldHost=b(head)", 2, "port 7817 of head is used twice"),
        ("RaftHeartbeat=150", 2, "at least twice the heartbeat"),
        ("NodeLossPolicy=kill", 2, "expected one of requeue, fence"),
        ("SlurmdTimeout=0\nNodeLossPolicy=fence", 3, "which cannot then be 0"),
        ("NodeLossBrake=0%", 2, "from 1% to 99%, or off"),
        ("NodeLossBrake=100", 2, "from 1% to 99%, or off"),
        ("NodeLossBrakeMinNodes=0", 2, "expected a whole number from 1"),
        ("KillWait=soon\nKillWait=4\nKillWait=5", 2, "KillWait=soon: expected a whole number"),
        ("DefMemPerCPU=x\nDefMemPerCPU=1", 2, "expected a whole number"),
        ("JobRequeue=maybe\nJobRequeue=1", 2, "expected YES or NO"),
        ("KillWait=65536", 2, "from 0 to 65533"),
        ("JobAcctGatherFrequency=tasks=5", 2, "expected one of task, energy"),
        ("ClusterName=\"a", 2, "not closed"),
        ("NodeName=n Reason=“bad fan”", 2, "found `fan”`; a value with blanks needs straight double quotes"),
        ("just words", 2, "expected KEY=VALUE"),
        ("Include slurm.conf", 2, "cycle"),
        ("Include %c.conf", 2, "before ClusterName"),
    ] {
        refused(text, &[], &format!("slurm.conf:{line}: "), cause);
    }
}

#[test]
fn what_has_no_effect_says_so() {
    for (text, expected) in [
        ("ResvProlog=/bin/true", "slurm.conf:2: ResvProlog is not supported"),
        ("PreemptMode=suspend,gang", "no time-slicing"),
        ("SchedulerParameters=reserve_dept=3", "did you mean reserve_depth?"),
        ("KillWait=1\nKillWait=2", "slurm.conf:3: KillWait=2: replaces the value at slurm.conf:2"),
        ("SlurmctldHost=b\rStateSaveLocation=/nfs", "slurm.conf:3: StateSaveLocation=/nfs: each replica"),
        ("SlurmdTimeout=2", "slurm.conf:2: SlurmdTimeout=2: an agent can take over a second"),
        ("PriorityWeightTRES=CPU=1,License/sim=5", "no Licenses or Gres declares license/sim"),
        (
            "GresTypes=g\nNodeName=n Gres=g:a:1\nPriorityWeightTRES=GRES/g=1,GRES/g:a=1,GRES/g:b=5",
            "declares gres/g:b, so",
        ),
        ("PriorityFlags=NO_NORMAL_TRESS", "did you mean NO_NORMAL_TRES?"),
        ("PowerAction=off Location=slurmd Program=\"/sbin/poweroff -f\"", "PowerAction is not supported"),
        ("NodeName=n[1-2] NodeAddr=a[1-3]", "3 names for 2 nodes"),
        ("PartitionName=p AllowQos=a DenyQos=b", "DenyQos=b: it has no effect"),
        ("PartitionName=p QOS=small", "hold only under AccountingStorageEnforce=limits"),
        ("JobRequeue=0\nPartitionName=p PreemptMode=requeue", "lacks --requeue is cancelled"),
        ("DefMemPerCPU=9\nPartitionName=p MaxMemPerCPU=8", "default memory of partition p is above"),
        ("SchedulerParameters=max_script_size=9999999", "no script may have over 4 MiB"),
        ("JobAcctGatherFrequency=10,energy=5", "energy=5: not supported"),
        ("JobCompType=filetxt JobCompLoc=./jobs", "the file is /var/lib/muster/controller/jobs"),
        ("SlurmctldHost=second", "2 replicas add no safety"),
        ("PriorityType=priority/basic\nPriorityWeightAge=1", "have no effect"),
        ("EnforcePartLimits=ALL\nGresTypes=g\nNodeName=n Gres=g:a:1\nPartitionName=a\nPartitionName=b", "typed GRES"),
    ] {
        let warnings = warnings(text, &[]);
        assert!(warnings.contains(expected), "{text}: {warnings}");
    }
    let quiet = "PriorityUserDamping=off\nVSizeFactor=0\nSchedulerParameters=bf_continue\nDefMemPerCPU=1\nNodeName=n RealMemory=9\nPartitionName=p Default=YES";
    assert_eq!(warnings(quiet, &[]), "");
}

#[test]
fn confinement_that_confines_nothing_is_a_trap() {
    let main = "TaskPlugin=cgroup SelectTypeParameters=CR_Core GresTypes=gpu\nNodeName=n Gres=gpu:1";
    let told = warnings(main, &[("cgroup.conf", "ConstrainRAMSpace=yes ConstrainDevices=yes")]);
    assert!(told.contains("lets each job use all") && told.contains("no File for the GPUs of n,"), "{told}");
}

#[test]
fn slurms_other_files_are_named_as_unread() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("plugstack.conf"), "required spank_pyxis.so").unwrap();
    let told = unread_files(&directory.path().join("slurm.conf")).iter().join("\n");
    assert!(told.ends_with("/plugstack.conf: it is not read: SPANK plugins are not run, so their options are unknown"));
    assert!(warnings("", &[("topology.conf", "BlockName=b Nodes=n[1-4]")]).contains("BlockName is not supported"));
    refused("", &[("gres.conf", "N\0a\0m\0e\0")], "gres.conf:1: ", "UTF-16");
}

#[test]
fn other_spellings_that_slurm_takes_mean_the_same() {
    for (odd, plain) in [
        ("KillWait=INFINITE SlurmdTimeout=65535", "KillWait=65533 SlurmdTimeout=65533"),
        ("EnforcePartLimits=UP", "EnforcePartLimits=ANY"),
        ("SrunPortRange=0-0", ""),
        ("\u{feff}KillWait=1", "KillWait=1"),
        ("PreemptMode=on,gang", "PreemptMode=SUSPEND"),
        ("PartitionName=DEFAULT PreemptMode=OFF\nPartitionName=p PreemptMode=cluster", "PartitionName=p"),
        ("PartitionName=p Exclusive=NODE", "PartitionName=p OverSubscribe=EXCLUSIVE"),
        ("PartitionName=p Exclusive=user", "PartitionName=p ExclusiveUser=YES"),
        ("PartitionName=p TRESBillingWeights=Mem=1GB", "PartitionName=p TRESBillingWeights=Mem=1G"),
        ("NodeName=n[1-2] NodeAddr=a[1-3]", "NodeName=n[1-2] NodeAddr=a[1-2]"),
        ("JobAcctGatherFrequency=energy=0,task=5", "JobAcctGatherFrequency=5"),
        ("JobAcctGatherType=jobacct_gather/none JobAcctGatherFrequency=5", "JobAcctGatherFrequency=0"),
    ] {
        assert_eq!(site(odd), site(plain), "{odd}");
    }
    assert_eq!(site("PartitionName=p PriorityTier=65535").partitions[0].priority_tier, 65535);
}

#[test]
fn processors_are_derived_as_in_slurm() {
    for (line, expected) in [
        ("CPUs=4", (4, 4, 1, 1)),
        ("Procs=8 ThreadsPerCore=2", (8, 4, 1, 2)),
        ("CPUs=8 CoresPerSocket=4", (8, 2, 4, 1)),
        ("CPUs=8 Sockets=2", (2, 2, 1, 1)),
        ("CPUs=4 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2", (4, 2, 2, 2)),
        ("CPUs=8 Procs=4 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2", (8, 2, 2, 2)),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=2", (8, 4, 2, 1)),
        ("Boards=2 Sockets=4 CoresPerSocket=2", (8, 4, 2, 1)),
    ] {
        let node = &site(&format!("NodeName=n {line}")).nodes[0];
        assert_eq!((node.cpus, node.sockets, node.cores_per_socket, node.threads_per_core), expected, "{line}");
    }
}

#[test]
fn defaults_sets_and_down_nodes_apply_to_their_lines() {
    let site = site(
        "PartitionName=DEFAULT MaxTime=1:30 DefMemPerCPU=5 Shared=FORCE
         PartitionName=a Nodes=fast,n1,n3 Priority=7 DefMemPerNode=9
         NodeName=DEFAULT CPUs=2 Feature=x
         NodeName=n[1-2] NodeHostname=h[1-2]
         NodeName=default Weight=3
         NodeName=n[3-4] Procs=4 Features=y NodeAddr=10.0.0.[3-4]
         NodeSet=fast Feature=y
         DownNodes=n2 State=DRAIN Reason=fan",
    );
    let nodes = site.nodes.iter().map(|node| (&*node.address, node.cpus, node.weight)).collect_vec();
    assert_eq!(nodes, [("h1", 2, 1), ("h2", 2, 1), ("10.0.0.3", 4, 3), ("10.0.0.4", 4, 3)]);
    assert_eq!(site.nodes[1].initial_state(), pb::InitialNodeState::Drain);
    let partition = &site.partitions[0];
    assert_eq!(partition.nodes, ["n1", "n3", "n4"]);
    assert_eq!((partition.max_time, partition.share_count), (120, 4));
    assert_eq!((partition.priority_tier, partition.priority_job_factor), (7, 7));
    assert_eq!(partition.default_memory, Some(pb::MemoryAmount { mebibytes: 9, per: pb::MemoryScope::Node.into() }));
}

#[test]
fn gres_get_their_devices_from_gres_conf() {
    let main = "GresTypes=gpu,kind\nNodeName=a Gres=gpu:3,kind:v1:no_consume:4T\nNodeName=b Gres=gpu:big:2,kind:v2:1";
    let devices = "NodeName=a Name=gpu Type=big File=/dev/g[0-1]\nNodeName=a Name=gpu Type=small File=/dev/g2\n\
                   NodeName=a Name=kind Type=v1 Count=4T Flags=CountOnly";
    let site = parse(&files(main, &[("gres.conf", devices)])).unwrap().site;
    let all = site.nodes.iter().flat_map(|node| &node.gres);
    assert_eq!(
        all.map(|gres| (&*gres.model, gres.count, gres.no_consume, gres.device_files.join(" "))).collect_vec(),
        [
            ("big", 2, false, "/dev/g0 /dev/g1".into()),
            ("small", 1, false, "/dev/g2".into()),
            ("v1", 4 << 40, true, String::new()),
            ("big", 2, false, String::new()),
            ("v2", 1, true, String::new()),
        ]
    );
    refused(main, &[("gres.conf", "Name=gpu File=/dev/g[0-1]")], "slurm.conf:3: ", "node a only 2 devices");
    refused(main, &[("gres.conf", "\nName=gpu Count=3 File=/dev/g0")], "gres.conf:2: ", "Count is 3");
    refused(main, &[("gres.conf", "Name=gpu File=/dev/g[0-2,2]")], "gres.conf:1: ", "listed twice");
}

#[test]
fn switches_form_a_tree_of_declared_nodes() {
    let main = "TopologyPlugin=topology/tree\nNodeName=n[1-2]";
    let tree = [("topology.conf", "SwitchName=top Switches=leaf\nSwitchName=leaf Nodes=n[1-4]")];
    assert_eq!(parse(&files(main, &tree)).unwrap().site.switches[1].nodes, ["n1", "n2"]);
    assert!(warnings(main, &tree).contains("topology.conf:2: Nodes=n[3-4]: not declared"));
    assert!(parse(&files("", &tree)).unwrap().site.switches.is_empty());
    refused(
        main,
        &[("topology.conf", "SwitchName=a Switches=b\nSwitchName=b Switches=a")],
        "topology.conf:1: ",
        "cycle",
    );
}

#[test]
fn weights_of_tres_keep_their_fractions() {
    let weights = site("PriorityWeightTRES=CPU=1000,Mem=.03,Node=-2.5").priority.unwrap().tres_weights;
    assert_eq!(weights.iter().map(pb::TresWeight::value).collect_vec(), [1000.0, 0.03, -2.5]);
}

#[test]
fn damping_has_a_shorthand() {
    let steps = site("PriorityUserDamping=1x4,0.8x10,.55").priority.unwrap().user_damping;
    let steps = steps.iter().map(|step| (step.millionths, step.jobs)).collect_vec();
    assert_eq!(steps, [(1_000_000, 4), (800_000, 10), (550_000, 1)]);
}

#[test]
fn files_are_gathered_once_and_read_without_the_disk() {
    let directory = tempfile::Builder::new().prefix("a[1]").tempdir().unwrap();
    fs::create_dir(directory.path().join("rack.d")).unwrap();
    for (name, text) in [
        ("slurm.conf", "SlurmctldHost=h\nClusterName=Rack\nJobSubmitPlugins=lua\ninclude ./%c.d/*.conf"),
        ("rack.d/2.conf", "NodeName=b"),
        ("rack.d/1.conf", "NodeName=a"),
        ("rack.d/.1.conf", "an editor's copy"),
        ("job_submit.lua", ""),
        ("notes.txt", ""),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let gathered = read_files(&directory.path().join("slurm.conf")).unwrap();
    directory.close().unwrap();
    assert_eq!(gathered.files.len(), 4);
    let site = parse(&gathered).unwrap().site;
    assert_eq!(site.nodes.iter().map(|node| &node.name).collect_vec(), ["a", "b"]);
    assert_eq!(site.submit_policy.unwrap().script, gathered.files[3].path);
}

#[test]
fn an_absent_include_can_be_checked_but_not_committed() {
    let main = "Include nodes.conf\nPartitionName=p Nodes=n1";
    refused(main, &[], "slurm.conf:2: ", "nodes.conf does not exist");
    assert!(check(&files(main, &[])).unwrap().warnings[0].cause.contains("nodes.conf does not exist"));
}

#[test]
fn includes_and_expansion_are_bounded() {
    for (depth, copies, cause) in [(40, 1, "nests over 32"), (30, 2, "exceed 16 MiB")] {
        let text = |level: usize| format!("Include {}\n", level + 1).repeat(if level < depth { copies } else { 0 });
        let chain = (0..=depth).map(|level| (level.to_string(), text(level))).collect_vec();
        let chain = chain.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect_vec();
        refused("Include 0", &chain, "", cause);
    }
    refused(&format!("NodeName=n[1-9999] Reason={}", "x".repeat(9999)), &[], "slurm.conf:2: ", "expands to over");
}

#[test]
fn an_update_changes_only_what_it_names() {
    let site = site("NodeName=n[1-2]\nPartitionName=p Nodes=n1 MaxTime=10 MaxNodes=1");
    let update = |name: &str, settings: &str| {
        let change = pb::PartitionChange { name: name.into(), settings: settings.split(' ').map(Into::into).collect() };
        update_partition(&site, &change).map_err(|refusal| refusal.cause())
    };
    let expected = pb::PartitionConfig {
        state: pb::PartitionState::Down.into(),
        max_nodes: None,
        nodes: vec!["n1".into(), "n2".into()],
        takes_all_nodes: true,
        ..site.partitions[0].clone()
    };
    assert_eq!(update("p", "state=down MaxNodes=UNLIMITED Nodes=ALL"), Ok(expected));
    for (settings, nodes) in [
        ("Nodes=n2 nodes+=n1", "n1 n2"),
        ("Nodes=n2 Nodes=+n1", "n1 n2"),
        ("Nodes=ALL Nodes-=n1", "n2"),
        ("Nodes=", ""),
    ] {
        assert_eq!(update("p", settings).unwrap().nodes.join(" "), nodes, "{settings}");
    }
    assert_eq!(update("p", "Nodes-=n3"), Err(pb::Cause::InvalidNodeName));
    assert_eq!(update("q", "State=UP"), Err(pb::Cause::InvalidPartition));
    assert_eq!(update("p", "Nodes=n3"), Err(pb::Cause::InvalidNodeName));
    assert_eq!(update("p", "MinNodes=2"), Err(pb::Cause::InvalidRequest));
    assert_eq!(update("p", "AllowQos=High").unwrap().allow_qos, ["high"]);
}

#[test]
fn show_has_the_lines_that_clients_read() {
    let text = show(&pb::ConfigVersion { site: Some(site("DefMemPerCPU=100")), ..Default::default() });
    for line in ["MinJobAge               = 300 sec", "MaxArraySize            = 1001", "DefMemPerCPU            = 100"]
    {
        assert!(text.lines().any(|shown| shown == line), "{text}");
    }
}

fn honoured(table: &Table) -> impl Iterator<Item = &'static str> {
    table.keys().filter(|key| matches!(key.rule, Rule::Whole(Support::Honoured, _))).map(|key| key.name)
}

/// A key or word is honoured only if the site can differ because of it.
#[test]
fn every_honoured_key_reaches_the_site() {
    const VALUES: [&str; 14] =
        ["1", "0", "7", "700", "1-7", "/dir", "DOWN", "CORE", "cpu=1", "accept", "FORCE", "fence", "DAILY", "gres/gpu"];
    let read = |text: &str| {
        let mut files = files(
            "",
            &[("job_submit.lua", ""), ("topology.conf", "SwitchName=s Nodes=n"), ("cgroup.conf", "ConstrainCores=yes")],
        );
        files.files[0].content = text.to_owned().into();
        check(&files).ok().map(|parsed| parsed.site)
    };
    let differs = |start: &str, ends: Vec<String>| {
        let sites = ends.iter().map(|end| read(&format!("{start} {end}"))).chain([read(start)]);
        !sites.flatten().all_equal()
    };
    for (table, start) in [
        (
            &keys::CLUSTER,
            "NodeName=n,1\nPartitionName=1\nSuspendProgram=/s ResumeProgram=/r JobCompType=filetxt ControlMachine=a BackupController=b",
        ),
        (&keys::REPLICA, "SlurmctldHost=a"),
        (&keys::NODE, "GresTypes=1\nNodeName=n RealMemory=9"),
        (&keys::PARTITION, "NodeName=1\nPartitionName=p"),
    ] {
        for key in honoured(table) {
            assert!(differs(start, VALUES.map(|value| format!("{key}={value}")).into()), "{key}");
        }
    }
    for key in keys::CLUSTER.keys() {
        let (Rule::Words(words) | Rule::Options(words)) = key.rule else {
            continue;
        };
        let setting = |word| format!("{}={word}={}", key.name, if word == "Autobind" { "cores" } else { "7" });
        for word in honoured(words) {
            // A word that names the default shows only against another word.
            let alone = differs(
                "NodeName=n\nProctrackType=pgid HealthCheckInterval=1 SuspendProgram=/s ResumeProgram=/r",
                vec![setting(word)],
            );
            let is_default = [
                "Alloc",
                "Sched",
                "DeferBatch",
                "job_comment",
                "CLUSTER",
                "cons_tres",
                "cons_res",
                "CR_Core_Memory",
                "backfill",
                "basic",
                "none",
                "default",
                "flat",
                "OFF",
                "reclaim_licenses",
                "ANY",
                "linuxproc",
                "pgid",
                "FAIR_TREE",
                "0",
            ];
            let is_default = match key.name {
                "JobAcctGatherType" => word != "none",
                "FastSchedule" => word == "1",
                _ => is_default.contains(&word),
            };
            assert_eq!(alone, !is_default, "{}", setting(word));
        }
    }
}

#[test]
fn no_table_has_a_key_twice() {
    let words = TABLES.iter().flat_map(|table| table.keys()).filter_map(|key| match key.rule {
        Rule::Words(words) | Rule::Options(words) => Some(words),
        Rule::Whole(..) => None,
    });
    for table in words.chain(TABLES) {
        assert_eq!(table.keys().map(|key| key.name.to_lowercase()).duplicates().collect_vec(), [""; 0]);
    }
}

fn any_line() -> impl Strategy<Value = String> {
    let value = "(n\\[1-3\\]|ALL|DEFAULT|gpu|gpu:a:2|-1|0|1|65533|4294967295|18446744073709551615|[a1é:,=()x\"\\\\#%*\\[ .-]{0,5})";
    prop::sample::select(vec![0, 0, 1, 2, 3, 4, 6, 7, 8, 9]).prop_flat_map(move |table| {
        let keys = honoured(TABLES[table]).collect_vec();
        let first = keys[0];
        (value, prop::collection::vec((prop::sample::select(keys), value), 0..3)).prop_map(move |(head, pairs)| {
            format!("{first}={head} {}\n", pairs.iter().map(|(key, value)| format!("{key}={value}")).join(" "))
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 600, ..Default::default() })]

    #[test]
    fn any_line_is_read_or_refused_with_its_place(line in any_line()) {
        let main = "GresTypes=gpu\nTopologyPlugin=tree\nNodeName=n[1-3] Gres=gpu:2\n";
        for files in [
            files(&format!("{main}{line}"), &[]),
            files(main, &[("gres.conf", &line)]),
            files(main, &[("topology.conf", &line)]),
            files(main, &[("cgroup.conf", &line)]),
        ] {
            match parse(&files) {
                Ok(parsed) => prop_assert!(parsed.site.nodes.iter().all(|node| node.cpus > 0)),
                Err(error) => prop_assert!(error.line > 0, "{}", error),
            }
        }
    }
}
