//! `sacct`, `seff` and `sreport` on jobs of many outcomes, while they are in the queue and after they have left it.

use muster_tests::cluster::Cluster;
use serde_json::Value;

const CONF: &str = "ClusterName=demo\nLicenses=sim:2,other:1\nAccountingStorageTRES=license/sim\nMinJobAge=2\n";

const JOBS: [&str; 7] = [
    "-J ok -N2 -n2 --wrap 'srun sleep 1; srun -n1 -N1 -J second false; true'",
    "-J failed-with-long-name -L sim:1,other:1 --wrap 'exit 3'",
    "-J killed --wrap 'kill -9 $$'",
    "-J cancelled --wrap 'touch $SLURM_JOB_NAME; exec sleep 600'",
    "-J requeued --wrap 'touch $SLURM_JOB_NAME; exec sleep 600'",
    "-J pending -a 1-4%2 -b now+1hour --wrap true",
    "-J arr -a 1-2 --wrap true",
];

const LISTING: &str = concat!(
    "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode \n",
    "------------ ---------- ---------- ---------- ---------- ---------- -------- \n",
    "1                    ok      debug    physics          2  COMPLETED      0:0 \n",
    "1.batch           batch               physics          1  COMPLETED      0:0 \n",
    "1.0               sleep               physics          2  COMPLETED      0:0 \n",
    "1.1              second               physics          1     FAILED      1:0 \n",
    "2            failed-wi+      debug    physics          1     FAILED      3:0 \n",
    "2.batch           batch               physics          1     FAILED      3:0 \n",
    "3                killed      debug    physics          1     FAILED      0:9 \n",
    "3.batch           batch               physics          1  CANCELLED      0:9 \n",
    "4             cancelled      debug    physics          1 CANCELLED+      0:0 \n",
    "4.batch           batch               physics          1  CANCELLED     0:15 \n",
    "5              requeued      debug    physics          1   REQUEUED      0:0 \n",
    "5.batch           batch               physics          1  CANCELLED     0:15 \n",
    "7_1                 arr      debug    physics          1  COMPLETED      0:0 \n",
    "7_1.batch         batch               physics          1  COMPLETED      0:0 \n",
    "7_2                 arr      debug    physics          1  COMPLETED      0:0 \n",
    "7_2.batch         batch               physics          1  COMPLETED      0:0 ",
);

#[test]
fn jobs_are_accounted_for_from_submission_to_history() {
    let cluster = Cluster::with_conf(CONF);
    for arguments in JOBS {
        let job = cluster.submit(&format!("-A physics {arguments}"));
        assert_ne!(cluster.ok(&format!("sacct -nX -j {job}")), "");
    }
    cluster.wait_for_output("ls cancelled requeued", "cancelled\nrequeued");
    assert_eq!(cluster.ok("sacct -nP -s R --name cancelled -o JobID,State"), "4|RUNNING\n4.batch|RUNNING");
    cluster.ok("scancel 4 && scontrol requeuehold 5");
    cluster.wait_for_output("sacct -S now-1hour", LISTING);
    cluster.wait_for_output("squeue -h -t all -o %j | sort", "pending\nrequeued");
    assert_eq!(cluster.ok("sacct -S now-1hour"), LISTING);
    selecting(&cluster);
    summing(&cluster);
}

fn selecting(cluster: &Cluster) {
    let cancelled = format!("CANCELLED by {}", cluster.ok("id -u"));
    let tres = "billing=1,cpu=1,license/sim=1,mem=100M,node=1";
    for (options, expected) in [
        ("-X -j 1 -o DerivedExitCode,NodeList,ReqMem,QOS", "1:0|n[1-2]|200M|normal"),
        ("-j 1.0 -j 1.1 -o NTasks,AllocTRES", "2|cpu=2,mem=200M,node=2 1|cpu=1,mem=100M,node=1"),
        ("-X -j 2 -o ReqTRES,AllocTRES", &format!("{tres}|{tres}")),
        ("-X -j 4 -o State", &cancelled),
        ("-j 5 -o JobID,State", "5|PENDING"),
        ("-j 5 -D -o JobID,State", "5|REQUEUED 5.batch|CANCELLED 5|PENDING"),
        ("-j 6 -o JobID,State,Start,Elapsed,NodeList", "6_[1-4%2]|PENDING|Unknown|00:00:00|None assigned"),
        ("-j 6_2,9999", ""),
        ("-j 6 -s PD", ""),
        ("-X -j 7_2 -o JobID", "7_2"),
        ("-X -s F,TO", ""),
        ("-X -s F,TO -S now-1hour -E now -o JobID", "2 3"),
        ("-X --clusters all --starttime now-1hour --endtime now --name killed -o JobIdRaw,State", "3|FAILED"),
    ] {
        assert_eq!(cluster.ok(&format!("sacct -nP {options}")).replace('\n', " "), expected, "{options}");
    }
    let resident: u64 = cluster.ok("sacct -nP --noconvert -j 1.0 -o MaxRSS").parse().unwrap();
    assert!((100 << 10..100 << 20).contains(&resident), "sleep had {resident} bytes resident");
    let json: Value = serde_json::from_str(&cluster.ok("sacct --json -j 1,2")).unwrap();
    assert_eq!(json["jobs"][0]["steps"][2]["step"]["name"], "second");
    assert_eq!(json["jobs"][1]["exit_code"]["return_code"], 3);
    cluster.fails("sacct -M elsewhere", "this cluster is 'demo'");
}

fn summing(cluster: &Cluster) {
    let seff = cluster.ok("seff 1");
    assert!(seff.contains("State: COMPLETED (exit code 0)\nNodes: 2\n") && seff.contains("% of 200.00 MB"), "{seff}");
    cluster.fails("seff 9999", "Job not found.");

    let runs = cluster.ok("sacct -nPXD -S now-1hour -o CPUTimeRAW");
    let used: u64 = runs.lines().map(|seconds| seconds.parse::<u64>().unwrap()).sum();
    assert!(used >= 2, "job 1 alone slept on two CPUs for a second: {runs}");
    let report = |words: &str| cluster.ok(&format!("sreport -nP -t seconds {words} start=now-1hour end=now+1hour"));
    assert_eq!(report("cluster utilization format=cluster,allocated,down"), format!("demo|{used}|0"));
    assert_eq!(report("user top format=account,used"), format!("physics|{used}"));
    let tree = report("cluster AccountUtilizationByUser tree format=account,used");
    assert_eq!(tree, format!("root|{used}\n physics|{used}\n  physics|{used}"));
}
