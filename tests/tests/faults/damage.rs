//! The leader's disk fills up, or loses what it had.

use muster_tests::rig::{LOGINS, Plan, Rig};

#[test]
fn a_replica_stops_on_a_full_disk_and_returns_when_there_is_room() {
    let Some(rig) = Rig::up("a full disk", Plan { small_disks: true, ..Plan::default() }) else { return };
    rig.under_load(|| {
        let full = rig.leader();
        let filling = rig.entering(None, &format!("head -c 64M /dev/zero >>{full}/disk/filler"));
        let check_advice = || {
            let words = rig.last_words(full);
            assert!(words.contains("No space left") && words.contains("make room"), "{words}");
        };
        rig.fails(&filling, "No space left");
        check_advice();
        rig.wait_for_progress();
        // In stopping, it gave back the room that it had reserved.
        rig.fails(&filling, "No space left");
        rig.start(full);
        check_advice();

        rig.inside(&format!("rm {full}/disk/filler"));
        rig.start(full);
        rig.wait_for_replicas(20);
    });
    rig.check();
}

/// Kills the replica and runs `harm` in its store. Then does what the replica says.
fn damage_and_replace(rig: &Rig, replica: &str, harm: &str) {
    rig.kill(&[replica]);
    rig.inside(&format!("cd {replica}/disk/state/store; {harm}"));
    // A restart does not make it forget.
    let [_, words] = [(); 2].map(|()| {
        rig.start(replica);
        let words = rig.last_words(replica);
        assert!(words.contains("damaged") && words.contains("aside"), "{words}");
        words
    });
    rig.wait_for_progress();

    rig.inside(&format!("mv {replica}/disk/state $(mktemp -d {replica}/disk/aside.XXX)"));
    rig.start(replica);
    rig.wait_for_answer("muster status --json | sed -n /unreachable/p", "");
    let command = words.split('`').find(|part| part.starts_with("muster cluster replace")).expect("a command to run");
    let ran = rig.on(LOGINS[0], command);
    assert_eq!(ran.code, Some(0), "`{command}`: {ran:#?}");
    rig.wait_for_replicas(20);
}

#[test]
fn a_damaged_replica_stops_and_its_advice_brings_it_back() {
    let Some(rig) = Rig::up("a damaged store", Plan::default()) else { return };
    rig.under_load(|| {
        let truncate = "log=$(ls *.log | tail -n 1); truncate -s $(($(stat -c %s $log) * 3 / 4)) $log";
        let first = rig.leader();
        damage_and_replace(&rig, first, truncate);

        // From here on, the quorum needs the replacement. A restart turns the write-ahead log into tables.
        let second = rig.replicas.iter().find(|name| **name != first).unwrap();
        rig.kill(&[second]);
        rig.start(second);
        rig.wait_for_replicas(20);
        let corrupt = "for table in *.sst; do printf rotten | dd of=$table bs=1 seek=20 conv=notrunc,nocreat; done";
        damage_and_replace(&rig, second, corrupt);
    });
    rig.check();
}
