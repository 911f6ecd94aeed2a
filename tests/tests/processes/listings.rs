//! `squeue` asks for a brief listing when its fields allow, and that must not show.

use muster_slurm::output::job_fields::BRIEF;
use muster_tests::cluster::Cluster;

const SITE: &str = "\
Licenses=sim:1
NodeName=n[1-3] CPUs=4 RealMemory=8000
PartitionName=a Nodes=n[1-2] Default=YES MaxTime=600
PartitionName=b Nodes=ALL MaxTime=60
";

#[test]
fn a_brief_listing_shows_what_a_whole_one_does() {
    let cluster = Cluster::with_conf(SITE);
    cluster.ok("scontrol update NodeName=n3 State=DRAIN Reason=test");
    let failed = cluster.submit("--wrap false");
    cluster.wait_for_state(failed, "FAILED");
    let running = ["-N2 -n3 -L sim", "-t 5 -J short", "-t 7 : -t 8"];
    let waiting = [
        "-L sim",
        "-H -N2",
        "-p b,a --exclusive",
        "-p b -w n3",
        "-a 1-9%2 --exclusive",
        "-b 2040-01-01",
        "-t 601",
        "-H",
    ];
    let ids: Vec<_> =
        running.iter().chain(&waiting).map(|job| cluster.submit(&format!("{job} --wrap 'sleep 600'"))).collect();
    cluster.wait_for_state(ids[1], "RUNNING");
    cluster.ok(&format!("scontrol suspend {} && scancel {}", ids[1], ids.last().unwrap()));

    let format: String = BRIEF.chars().map(|letter| format!("%{letter}|")).collect();
    for options in ["", "-r"] {
        let list = |more| format!("squeue -t all {options} -o '{format}{more}' | cut -d@ -f1");
        // The two may be read in different seconds.
        cluster.wait_for_output(&format!("diff <({}) <({})", list(""), list("@%Z")), "");
        assert!(cluster.ok(&list("")).lines().count() > ids.len() + 2);
    }
}
