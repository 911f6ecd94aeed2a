//! Adding, removing and replacing replicas, moving the leader, and pausing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use muster_tests::cluster::Cluster;
use muster_tests::shell::is_root;

const ROLES: &str = "muster status | awk '/^controller/ { sub(/leader|follower/, \"voter\"); print $1, $2 }' | xargs";

/// Does `work` in a stream of submissions, and checks that each of those ran once and that no other did.
pub fn under_load(cluster: &Cluster, what: &str, work: impl FnOnce()) {
    struct Raise<'a>(&'a AtomicBool);
    impl Drop for Raise<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let (done, mut jobs, mut longest) = (AtomicBool::new(false), Vec::new(), Duration::ZERO);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::SeqCst) {
                let started = Instant::now();
                jobs.push(cluster.submit("-o /dev/null --wrap 'echo $SLURM_JOB_ID >>ran'").to_string());
                longest = longest.max(started.elapsed());
            }
        });
        let _done = Raise(&done);
        cluster.wait_for_output("test -s ran", "");
        work();
    });
    println!("measured: longest of {} sbatch calls during {what}: {longest:.2?}", jobs.len());
    cluster.wait_for_output("squeue -h", "");
    assert_eq!(cluster.ok("sort -n ran"), jobs.join("\n"));
    cluster.check_agreement();
}

/// Waits until the daemon has exited, and checks its last words.
pub fn wait_for_exit(cluster: &Cluster, daemon: &str, words: &str) {
    // A zombie holds its locks until its other threads have gone too.
    let state = format!("$(grep -s -c -E '^State:.Z|^Threads:.1$' /proc/$(<c/pid/{daemon})/status)");
    cluster.wait_for_output(&format!("case {state} in 0 | 1) echo alive; esac"), "");
    let last = cluster.ok(&format!("tail -1 c/log/{daemon}.log"));
    assert!(last.contains(words), "{last}");
}

/// Runs the command that a waiting replica has logged.
pub fn do_as_logged(cluster: &Cluster, replica: &str, verb: &str) {
    let logged = format!("grep -o 'muster cluster {verb} {replica} [0-9.:]*' c/log/{replica}.log");
    cluster.wait_for_output(&format!("{logged} >/dev/null"), "");
    assert!(cluster.ok(&format!("$({logged} | tail -1)")).contains("a voting replica"));
}

#[test]
fn three_replicas_become_five_and_three_others_under_load() {
    let cluster = Cluster::up("");
    under_load(&cluster, "3 -> 5 -> 3 replicas", || {
        let started = Instant::now();
        cluster.ok("$(muster dev start c controller-4)");
        println!("measured: starting and adding a replica: {:.2?}", started.elapsed());
        cluster.start("controller-5");
        do_as_logged(&cluster, "controller-5", "add");
        assert_eq!(cluster.ok(ROLES).matches("voter").count(), 5);

        assert_eq!(cluster.ok("muster cluster transfer-leader controller-1"), "controller-1 is the leader.");
        for leaver in ["controller-1", "controller-2"] {
            cluster.ok(&format!("muster cluster remove {leaver}"));
            wait_for_exit(&cluster, leaver, "was removed from the cluster");
        }
    });
    assert_eq!(cluster.ok(ROLES), "controller-3 voter controller-4 voter controller-5 voter");
    cluster.fails("muster dev start c controller-1", "was removed from the cluster");
    assert!(cluster.run("scontrol reconfigure").stderr.contains("change no replica"));
    cluster.ok("muster config rollback");

    // Now only replicas are left that no agent was started with.
    cluster.kill("controller-3");
    cluster.ok("sbatch --wait -N2 -o /dev/null --wrap true");
}

#[test]
fn changes_complete_although_the_leader_dies() {
    let cluster = Cluster::up("--nodes 1");
    let add = cluster.ok("muster dev start c controller-4");
    for (line, voters) in [(&add[..], 4), ("muster cluster remove controller-4", 3)] {
        cluster.wait_for_output("muster cluster transfer-leader controller-1 >/dev/null", "");
        // The request reaches a leader that will never answer.
        cluster.signal("controller-1", "STOP");
        cluster.ok(&format!("{line} & sleep 0.1; kill -9 $(<c/pid/controller-1); wait $!"));
        cluster.start("controller-1");
        cluster.wait_for_output(&format!("{ROLES} | grep -o voter | wc -l"), &voters.to_string());
    }
    cluster.check_agreement();
}

#[test]
fn unsafe_and_mistaken_changes_are_refused_with_their_cause() {
    let cluster = Cluster::up("--nodes 1");
    cluster.ok("muster cluster transfer-leader controller-1");
    let addresses = cluster.status()["replicas"].clone();
    let address = |index: usize| addresses[index]["raft_address"].as_str().unwrap();
    cluster.fails("muster cluster remove controller-9", "no replica is called controller-9; they are controller-1, ");
    cluster.fails("muster cluster add other 127.0.0.1", "not the HOST:PORT");
    cluster.fails("muster cluster add $'a\\nb' 127.0.0.1:1", "without spaces");
    cluster.fails(&format!("muster cluster add other {}", address(1)), "controller-2 already has the address");
    cluster.fails(&format!("muster cluster add controller-2 {}", address(2)), "already called controller-2");
    if is_root("a user's attempts at the cluster") {
        for line in ["cluster remove controller-3", "cluster transfer-leader", "cluster pause", "backup stolen"] {
            cluster.fails_as("nobody", &format!("muster {line}"), "only an administrator");
        }
    }

    cluster.kill("controller-3");
    cluster.fails("muster cluster remove controller-2", "without a live majority; down or lagging: controller-3");
    cluster.fails("muster cluster transfer-leader controller-3", "cannot lead now");
    cluster.fails("muster cluster replace controller-3", "cannot reach controller-3");
    assert_eq!(cluster.ok("muster status --check >/dev/null; echo $?"), "3");
    cluster.ok("muster cluster transfer-leader controller-1");
    assert_eq!(cluster.ok("muster cluster transfer-leader"), "controller-2 is the leader.");
    cluster.ok("muster cluster remove controller-3 && muster cluster remove controller-2 && muster status --check");
    cluster.fails("muster cluster remove controller-1", "the last voting replica");
    cluster.fails(&format!("muster cluster replace controller-1 {} --by other", address(1)), "the only replica");
}

#[test]
fn a_wiped_replica_cannot_vote_and_is_replaced() {
    let cluster = Cluster::up("--nodes 1");
    let held = cluster.submit("--hold --wrap true");
    cluster.kill("controller-2");
    wait_for_exit(&cluster, "controller-2", "");
    cluster.ok("rm -r c/state/controller-2");
    cluster.start("controller-2");
    cluster.wait_for_output(ROLES, "controller-1 voter controller-2 waiting controller-3 voter");
    let alarm = cluster.status()["alarms"][0].clone();
    assert_eq!(alarm["kind"], "waiting");
    assert!(alarm["message"].as_str().unwrap().contains("muster cluster replace controller-2 127.0.0.1:"));

    // Two of three are running, and yet there is no majority.
    cluster.kill("controller-3");
    cluster.wait_for_output("muster status >/dev/null; echo $?", "1");
    cluster.fails("squeue", "Unable to contact slurm controller");
    cluster.start("controller-3");

    do_as_logged(&cluster, "controller-2", "replace");
    cluster.check_agreement();
    cluster.wait_for_output("muster status --check >/dev/null", "");
    cluster.kill("controller-1");
    cluster.ok(&format!("scontrol release {held}"));
    cluster.wait_for_state(held, "COMPLETED");
}

#[test]
fn a_damaged_replica_says_how_to_replace_it() {
    let cluster = Cluster::up("--nodes 1");
    cluster.ok("sbatch --wait -o /dev/null --wrap true");
    cluster.check_agreement();
    cluster.kill("controller-3");
    wait_for_exit(&cluster, "controller-3", "");
    cluster.ok("truncate -s 100 c/state/controller-3/store/*.log");
    cluster.fails(
        "muster dev start c controller-3",
        "aside, start it again and run `muster cluster replace controller-3`",
    );
    cluster.ok("mv c/state/controller-3 damaged && muster dev start c controller-3");
    assert_eq!(cluster.ok("muster cluster replace controller-3"), "controller-3 is now a voting replica.");
    cluster.check_agreement();
}

#[test]
fn a_pause_starts_nothing_and_is_an_alarm_until_it_ends() {
    let cluster = Cluster::up("--nodes 1");
    cluster.ok("muster cluster pause --reason $'new\\nswitch'");
    let last = cluster.ok("muster status | tail -1");
    assert!(last.starts_with("ALARM paused: ") && last.ends_with(r#""new\nswitch""#), "{last}");
    let job = cluster.submit("-o /dev/null --wrap true");
    cluster.ok("muster cluster transfer-leader");
    cluster.wait_for_output("grep -l 'ERROR.*scheduling is paused' c/log/controller-* | wc -l", "3");
    assert_eq!(cluster.fields(job, "%T"), "PENDING");
    cluster.ok("muster cluster resume && muster status --check");
    cluster.wait_for_state(job, "COMPLETED");
}
