//! Backups, and new clusters from a backup or from a survivor, with jobs running.

use std::time::Instant;

use muster_tests::cluster::Cluster;

use crate::membership::{do_as_logged, wait_for_exit};

const JOB: &str = "#!/bin/sh\necho $$ >>$1.started\nuntil [ -e $1.go ]; do sleep 0.05; done\n";
const FIRST: &str = "--name controller-1 --state c/state/controller-1";
/// The next job id after a restore in the very second of the founding.
const SKIPPED_TO: u64 = 1_000_001;

fn start_job(cluster: &Cluster, name: &str) -> u64 {
    cluster.write("job.sh", JOB);
    let job = cluster.submit(&format!("-o /dev/null job.sh {name}"));
    cluster.wait_for_lines(&format!("{name}.started"), 1);
    job
}

fn finish_job(cluster: &Cluster, name: &str, job: u64) {
    cluster.write(&format!("{name}.go"), "");
    cluster.wait_for_state(job, "COMPLETED");
    assert_eq!(cluster.read(&format!("{name}.started")).lines().count(), 1);
}

fn stop(cluster: &Cluster, replicas: &[&str]) {
    replicas.iter().for_each(|replica| cluster.kill(replica));
    replicas.iter().for_each(|replica| wait_for_exit(cluster, replica, ""));
}

fn epoch(cluster: &Cluster) -> u64 {
    cluster.leader();
    cluster.status()["epoch"].as_u64().unwrap()
}

#[test]
fn a_backup_is_private_whole_and_checked() {
    let cluster = Cluster::up("--replicas 1 --nodes 1");
    // More than fits one piece of the stream.
    cluster.ok(
        "for n in 1 2; do (echo '#!/bin/sh'; head -c 2500000 /dev/urandom | base64) >big.sh; sbatch -H big.sh; done",
    );
    let started = Instant::now();
    assert!(cluster.ok("umask 0; muster backup good").starts_with("Wrote and verified good: "));
    println!("measured: a backup of {} bytes: {:.2?}", cluster.ok("stat -c %s good"), started.elapsed());
    assert_eq!(cluster.ok("muster backup --verify good >/dev/null && stat -c %a good"), "600");
    cluster.fails("mkfifo pipe && muster backup pipe", "not a plain file");

    cluster.ok("head -c -1 good >short && cp good flipped && printf '!!' | dd of=flipped bs=1 seek=99999 conv=notrunc");
    let restore = |file: &str| format!("muster restore {file} --name controller-1 --state new");
    for (file, cause) in
        [("short", "damaged"), ("flipped", "damaged"), ("big.sh", "not a backup"), ("absent", "absent")]
    {
        cluster.fails(&format!("muster backup --verify {file}"), cause);
        cluster.fails(&restore(file), cause);
    }
    cluster.fails(&restore("good --first-job-id 2"), "has used the job ids below 3");
    cluster.ok("sed s/ClusterName=local/ClusterName=other/ $SLURM_CONF >other.conf");
    cluster.fails(&restore("good --conf other.conf"), "of the cluster local, but ClusterName is other");
    assert_eq!(cluster.ok("ls -A new"), "");
    assert!(cluster.ok(&restore("good --first-job-id 500")).contains("Job ids go on from 500."));

    stop(&cluster, &["controller-1"]);
    cluster.fails("cp good before && MUSTER_SOCKET=none muster backup good", "no Muster agent answers");
    assert_eq!(cluster.ok("cmp good before && find . -name '.muster-backup-*'"), "");
}

#[test]
fn a_restore_adopts_or_ends_what_runs_and_reuses_nothing() {
    let cluster = Cluster::up("");
    let (lasting, ended) = (start_job(&cluster, "lasting"), start_job(&cluster, "ended"));
    cluster.ok("muster cluster pause");
    let pending = cluster.submit("-o /dev/null --wrap 'echo >>pending.ran'");
    cluster.ok("muster backup state.bak && muster cluster resume");
    cluster.wait_for_state(pending, "COMPLETED");
    finish_job(&cluster, "ended", ended);
    start_job(&cluster, "unknown");
    let founded = epoch(&cluster);

    let restore = format!("muster restore state.bak {FIRST}");
    cluster.fails(&format!("{restore} --confirm"), "a replica is running");
    stop(&cluster, &["controller-1", "controller-2", "controller-3"]);
    cluster.fails(&restore, "--confirm");
    let said = cluster.ok(&format!("{restore} --confirm"));
    assert!(said.contains("Running then: 2.") && said.contains("Pending then: 1."), "{said}");
    cluster.start("controller-1");

    cluster.wait_for_state(ended, "NODE_FAIL");
    cluster.wait_for_output("test ! -e /proc/$(<unknown.started)", "");
    assert!(cluster.ok("muster status").contains("pending jobs may have run"));
    assert_eq!([lasting, pending].map(|job| cluster.fields(job, "%T")), ["RUNNING", "PENDING"]);
    cluster.ok(&format!("scancel {pending} && muster cluster resume"));
    let (first_epoch, first_job) = (epoch(&cluster), start_job(&cluster, "first"));
    assert!(first_epoch > founded && first_job >= SKIPPED_TO);

    stop(&cluster, &["controller-1"]);
    cluster.ok(&format!("{restore} --confirm"));
    cluster.start("controller-1");
    cluster.wait_for_output("test ! -e /proc/$(<first.started)", "");
    assert!(epoch(&cluster) > first_epoch && cluster.submit("-H --wrap true") > first_job);
    finish_job(&cluster, "lasting", lasting);
    cluster.wait_for_state(ended, "NODE_FAIL");
    assert_eq!(cluster.ok("cat ended.started pending.ran | wc -l"), "2");
    assert_eq!(cluster.ok("ls -d c/state/controller-1/store.before-* | wc -l"), "2");
}

#[test]
fn a_survivor_recovers_the_cluster_and_shuts_the_others_out() {
    let cluster = Cluster::up("");
    let lasting = start_job(&cluster, "lasting");
    let held = cluster.submit("-H -o /dev/null --wrap true");
    cluster.check_agreement();
    stop(&cluster, &["controller-2", "controller-3"]);
    cluster.ok("muster backup --stale last.bak");
    stop(&cluster, &["controller-1"]);

    cluster.fails(&format!("muster cluster recover {FIRST}"), "nothing was changed. The log of controller-1 ends at");
    cluster.fails("muster cluster recover --confirm --name controller-1 --state nowhere", "holds no store");
    let started = Instant::now();
    cluster.ok(&format!("muster cluster recover --confirm {FIRST} && ls c/state/controller-1/store.before-*/CURRENT"));
    cluster.start("controller-1");
    assert_eq!([lasting, held].map(|job| cluster.fields(job, "%T")), ["RUNNING", "PENDING"]);
    println!("measured: from the recovery to the first answer: {:.2?}", started.elapsed());

    cluster.start("controller-2");
    cluster.wait_for_output("grep -c 'ERROR.*controller-1 belongs to another cluster' c/log/controller-2.log", "1");
    let address = "127.0.0.1:$(sed -n 's/.*controller-2.*RaftPort=\\([0-9]*\\).*/\\1/p' $SLURM_CONF)";
    cluster.fails(&format!("muster cluster add controller-2 {address}"), "before a restore");
    stop(&cluster, &["controller-2"]);
    for replica in ["controller-2", "controller-3"] {
        cluster.ok(&format!("mv c/state/{replica} old-{replica} && muster dev start c {replica}"));
        do_as_logged(&cluster, replica, "add");
    }
    cluster.check_agreement();

    cluster.kill("controller-1");
    cluster.ok(&format!("muster cluster resume && scontrol release {held}"));
    cluster.wait_for_state(held, "COMPLETED");
    finish_job(&cluster, "lasting", lasting);
    assert!(cluster.submit("-H --wrap true") >= SKIPPED_TO);
}

#[test]
fn agents_keep_their_runs_from_a_cluster_that_began_anew_until_they_are_reset() {
    let cluster = Cluster::up("--replicas 1 --nodes 1");
    let (lasting, founded) = (start_job(&cluster, "lasting"), epoch(&cluster));
    cluster.ok("muster backup state.bak");
    let begin_anew = |after: u64| {
        stop(&cluster, &["controller-1"]);
        cluster.wait_for_output(&format!("test $(date +%s) -gt {after} && rm -r c/state/controller-1"), "");
        cluster.start("controller-1");
    };
    let refusal = "a new cluster that began with empty stores";
    begin_anew(founded);
    cluster.fails("sbatch --wrap true", refusal);
    stop(&cluster, &["agent-n1"]);
    cluster.ok(": >c/log/agent-n1.log");
    cluster.start("agent-n1");
    cluster.wait_for_output(&format!("grep -q '{refusal}' c/log/agent-n1.log"), "");

    stop(&cluster, &["controller-1"]);
    cluster.ok(&format!("muster restore state.bak {FIRST} --confirm"));
    cluster.start("controller-1");
    finish_job(&cluster, "lasting", lasting);

    begin_anew(epoch(&cluster));
    stop(&cluster, &["agent-n1", "agent-login"]);
    cluster.ok("rm -r c/spool/*");
    ["agent-n1", "agent-login"].iter().for_each(|agent| cluster.start(agent));
    assert_eq!(start_job(&cluster, "new"), lasting);
    finish_job(&cluster, "new", lasting);
}
