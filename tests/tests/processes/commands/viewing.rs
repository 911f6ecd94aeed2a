//! `squeue`, `sinfo`, `sprio`, `scontrol show` and `muster why`.

use muster_tests::cluster::Cluster;
use serde_json::{Value, json};

use super::{occupy, read_through};

#[test]
fn the_cluster_is_shown_and_explained() {
    read_through(&[
        queue,
        sharing,
        nodes,
        records,
        steps,
        endings,
        explanations,
        shortages,
        documents,
        every_command,
        closed_pipe,
    ]);
}

fn queue(cluster: &Cluster) {
    let first = occupy(cluster, "-J first -w n2 -t 10");
    let wide = cluster.submit("-J wide -N2 --exclusive --wrap true");
    cluster.submit("-J held -H -p short --wrap true");
    let all = "wide PD (Resources)\nfirst R n2\nheld PD (JobHeldUser)";
    cluster.wait_for_output("squeue -h -o '%j %t %R'", all);
    for (filter, names) in [("-p short", "held"), ("-w n2", "first"), ("--me -t r", "first"), ("-n wide,x", "wide")] {
        assert_eq!(cluster.ok(&format!("squeue -h -o %j {filter}")), names, "{filter}");
    }
    assert_eq!(cluster.ok("squeue --stale -h -S i -O name:"), "first\nwide\nheld");
    for (partitions, limit) in [("short,main", "30:00"), ("main,short", "1:00:00")] {
        assert_eq!(
            cluster.ok(&format!("squeue -h -o %l -j $(sbatch --parsable -H -p {partitions} --wrap true)")),
            limit
        );
    }
    assert_eq!(cluster.ok("squeue -h -u no-such-user"), "");
    cluster.fails("squeue -j 9999", "slurm_load_jobs error: Invalid job id specified");
    cluster.fails("squeue -w n3", "Invalid node name n3");

    let time = |line: String| cluster.ok(&format!("SLURM_TIME_FORMAT=%s squeue -h {line}")).parse::<i64>().unwrap();
    let slack = time(format!("--start -j {wide} -o %S")) - time(format!("-j {first} -o %e"));
    assert!((0..=60).contains(&slack), "expected {slack} s after the running job's end");
}

fn sharing(cluster: &Cluster) {
    cluster.submit("-H -p short --wrap true");
    cluster.submit("-H -p short --exclusive=user --wrap true");
    occupy(cluster, "-p short");
    for (setting, shown) in [("FORCE:2", "YES"), ("EXCLUSIVE", "NO"), ("NO", "OK")] {
        cluster.ok(&format!("scontrol update PartitionName=short OverSubscribe={setting}"));
        assert_eq!(cluster.ok("squeue -h -S i -o %h"), format!("{shown}\nUSER\n{shown}"), "{setting}");
    }
}

fn nodes(cluster: &Cluster) {
    occupy(cluster, "-w n1 -c3");
    assert_eq!(cluster.ok("sinfo -h -o '%P %t %N'"), "main* mix n1\nmain* idle n2\nshort mix n1");
    assert_eq!(cluster.ok("sinfo -aho %F/%C"), "1/1/0/2/3/5/0/8");
    assert_eq!(cluster.ok("sinfo -hN -p main -t idle -O nodelist:=,allocmem:"), "n2=0");
}

fn records(cluster: &Cluster) {
    let job = occupy(cluster, "-w n2 -L sim --mem=2G");
    for (entity, part) in [
        (&*format!("job {job}"), "\n   TRES=cpu=1,mem=2G,node=1,billing=1,license/sim=1\n"),
        ("node n2", "\n   AllocTRES=cpu=1,mem=2G\n"),
        ("part short -o", " MaxTime=00:30:00 "),
        ("lic", "LicenseName=sim\n    Total=2 Used=1 Free=1 "),
        ("config", "\nMinJobAge               = 300 sec\n"),
        ("config", "\nMailProg                = (null)\n"),
        ("hostlistsorted n3,n1,n2", "n[1-3]"),
    ] {
        let shown = cluster.ok(&format!("scontrol show {entity}"));
        assert!(shown.contains(part), "{entity}: {shown}");
    }
    cluster.fails("scontrol show job 9999", "Invalid job id specified");
    cluster.fails("scontrol show node n3 >&2", "Node n3 not found");
    assert_eq!(cluster.ok("scontrol ping"), "Slurmctld(primary) at controller-1 is UP");
}

fn steps(cluster: &Cluster) {
    assert_eq!(cluster.ok("scontrol show steps"), "No job steps in the system");
    let job = cluster.submit("-N2 --wrap 'srun -J both -t 20 sleep 600'");
    cluster.wait_for_output("squeue -s -h -o '%i %j %A %N'", &format!("{job}.0 both 2 n[1-2]\n{job}.batch batch 1 n1"));
    assert_eq!(cluster.ok("squeue -s -h -w n2 --me -o %i"), format!("{job}.0"));
    let shown = cluster.ok(&format!("scontrol -o show step {job}.0"));
    assert!(shown.contains(" NodeList=n[1-2] Nodes=2 CPUs=2 Tasks=2 Name=both "), "{shown}");
    assert!(shown.contains(" TimeLimit=00:20:00 ") && !shown.contains("SrunHost:Pid=(null)"), "{shown}");
    cluster.fails(&format!("scontrol show step {job}.7 >&2"), &format!("Job step {job}.7 not found"));
}

fn endings(cluster: &Cluster) {
    let job = cluster.submit("--wrap 'srun -J bad sh -c \"exit 3\"'");
    cluster.wait_for_state(job, "FAILED");
    let told = cluster.ok(&format!("muster why {job}"));
    assert!(
        told.contains("step 0 (bad, 1 task) failed with exit code 3 after ") && told.contains("CPU time"),
        "{told}"
    );
    assert_eq!(cluster.ok(&format!("squeue -h -t all -j {job} -O DerivedEC:")), "768");
    cluster.ok(&format!("scontrol -d show job {job} | grep -x '   DerivedExitCode=3:0'"));
    let why: Value = serde_json::from_str(&cluster.ok(&format!("muster why --json {job}"))).unwrap();
    assert_eq!((&why[0]["steps"][0]["exit_code"], &why[0]["steps"][1]["id"]), (&json!(3), &json!("batch")));

    for (options, state) in [("-o /no/such/place", "FAILED"), ("-o /dev/null -D /no/such/place", "COMPLETED")] {
        let job = cluster.submit(&format!("{options} --wrap true"));
        cluster.wait_for_state(job, state);
        cluster.ok(&format!("scontrol show job {job} | grep 'SystemComment=.*/no/such/place'"));
        cluster.ok(&format!("muster why {job} | grep /no/such/place"));
    }
}

fn explanations(cluster: &Cluster) {
    let holder = occupy(cluster, "-L sim:2");
    let job = cluster.submit("-L sim --wrap true");
    cluster.wait_for_output(
        &format!("muster why {job} | head -1"),
        &format!("job {job} needs 1 sim license; 0 of 2 are free"),
    );
    let why: Value = serde_json::from_str(&cluster.ok(&format!("muster why --json {job}"))).unwrap();
    assert_eq!(why[0]["shortages"], json!([{"tres": "license/sim", "needed": 1, "free": 0, "total": 2}]));
    assert_eq!(why[0]["holders"][0]["id"], holder);
    assert_eq!(cluster.ok("sprio -h -o '%i %P %k %d'"), format!("{job} 1000 2 0.500"));
    cluster.fails("muster why 9999", "there is no job 9999");
}

fn shortages(cluster: &Cluster) {
    let array = cluster.submit("-a 1-2 -N2 -n8 --wrap 'sleep 600'");
    let job = cluster.submit("-c3 --wrap true");
    let why = |id: String| format!("muster why {id} | sed 's/ of [a-z_][^ ]* in / in /'");
    cluster.wait_for_output(
        &format!("{} | head -2 | sed 's/ until .*//'", why(format!("{array}_2"))),
        &format!("job {array}_2 needs 8 CPUs; 0 of 8 are free\n  job {array}_1 in main holds 8 CPUs"),
    );
    let told = cluster.ok(&why(job.to_string()));
    let ahead = format!("job {array}_2 in main is ahead of it");
    assert!(told.contains("it needs 3 CPUs; 0 of 8 are free") && told.contains(&ahead), "{told}");
}

fn documents(cluster: &Cluster) {
    cluster.ok("sdiag -r");
    let job = occupy(cluster, "-w n2 --exclusive");
    for (command, pointer, expected) in [
        ("squeue -t r", "/jobs/0/job_id", json!(job)),
        ("squeue -t r", "/jobs/0/tres_req_str", json!("cpu=1,mem=100M,node=1,billing=1")),
        ("sinfo -t alloc", "/nodes/0/name", json!("n2")),
        (&format!("scontrol show job {job}"), "/jobs/0/cpus", json!(4)),
        ("scontrol show node n2", "/nodes/0/state", json!("allocated")),
        ("scontrol show partition short", "/partitions/0/max_time_limit", json!(30)),
        ("scontrol show licenses", "/licenses/0/Total", json!(2)),
        ("scontrol show reservations", "/reservations", json!([])),
        ("scontrol show config", "/config/MinJobAge", json!("300 sec")),
        ("scontrol ping", "/pings/0/mode", json!("primary")),
        ("sdiag", "/statistics/jobs_started", json!(1)),
    ] {
        let document: Value = serde_json::from_str(&cluster.ok(&format!("{command} --json -M all"))).unwrap();
        assert_eq!(document.pointer(pointer), Some(&expected), "{command}");
    }
}

fn every_command(cluster: &Cluster) {
    let name = cluster.ok("sinfo -h -M all -o %V");
    assert_eq!(cluster.ok(&format!("squeue -o %i -M {name}")), format!("CLUSTER: {name}\nJOBID"));
    for command in
        ["squeue", "sinfo", "sprio", "sdiag", "sshare", "sacct", "sacctmgr show qos", "scontrol show node n1"]
    {
        cluster.ok(&format!("{command} -M {name}"));
        cluster.fails(&format!("{command} -M elsewhere"), "error: No cluster 'elsewhere' known by database.");
    }
    let commands = cluster.ok("cd \"$(dirname \"$(command -v squeue)\")\" && echo s*");
    assert!(commands.contains(" sdiag "), "{commands}");
    for command in ["sstat 1", "sattach 1.0", "seff 1", "sbcast -j 1 /etc/passwd copy"] {
        cluster.fails(&format!("{command} -M elsewhere"), "error: No cluster 'elsewhere' known by database.");
    }
    for command in commands.split(' ') {
        assert!(cluster.ok(&format!("{command} --version")).starts_with("slurm 22.05."), "{command}");
        // The reader has gone before the command starts.
        let ran = cluster.run(&format!("exec > >(true); wait $!; {command} --help"));
        assert_eq!((ran.code, &*ran.stderr), (Some(141), ""), "{command}");
    }
}

fn closed_pipe(cluster: &Cluster) {
    cluster.submit("-H -a 1-1000 --wrap true");
    let ran = cluster.run("squeue -r -o '%i %1000j' | head -1; exit ${PIPESTATUS[0]}");
    assert_eq!((ran.code, ran.stdout.trim_end(), &*ran.stderr), (Some(141), "JOBID NAME", ""));
}

#[test]
fn a_busy_node_shows_the_reboot_that_it_waits_for() {
    let cluster = Cluster::with_conf("RebootProgram=/bin/true");
    occupy(&cluster, "-w n1");
    occupy(&cluster, "-w n2");
    cluster.ok("scontrol reboot n1 && scontrol reboot asap nextstate=resume reason=kernel n2");
    assert_eq!(cluster.ok("sinfo -hN -t reboot -o '%N %t %E'"), "n1 mix@ reboot requested\nn2 drng@ kernel");
    let shown = cluster.ok("scontrol show node n2");
    assert!(shown.contains("State=MIXED+DRAIN+REBOOT_REQUESTED ") && shown.contains("NextState=RESUME"), "{shown}");
    cluster.fails("scontrol reboot n3", "scontrol_reboot_nodes error: Invalid node name specified");
    cluster.ok("scontrol cancel_reboot ALL");
    assert_eq!(cluster.ok("sinfo -h -o '%N %t %E'"), "n[1-2] mix none");
}
