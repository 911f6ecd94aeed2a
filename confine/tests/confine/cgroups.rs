//! Real processes in real cgroups.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use muster_confine::{BoundTask, Confinement, CpuSet, Leaf, LeafCgroup};
use muster_proto::pb::{ConfinementConfig, Share, StepShare};
use muster_proto::step::BATCH;

use crate::node::*;

fn tracking() -> ConfinementConfig {
    ConfinementConfig { track: true, ..Default::default() }
}

fn leaf(run: &Confinement, id: u32, share: Option<StepShare>) -> LeafCgroup {
    run.create_leaf(Leaf::Step(id), share.as_ref()).unwrap().unwrap()
}

/// The node's directories. Those of other tests come and go meanwhile.
fn dirs_of(node: &Node) -> Vec<PathBuf> {
    fn search(dir: &Path, name: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path());
        dirs.flat_map(|dir| if dir.ends_with(name) { vec![dir] } else { search(&dir, name) }).collect()
    }
    search("/sys/fs/cgroup".as_ref(), &format!("muster-test-n1-{}", node.spool))
}

#[test]
fn a_kill_reaches_daemons_forkers_and_the_frozen() {
    // Each generation starts the next and exits, so a list of processes is out of date at once.
    let script = "setsid sleep 60 & hop() { [ $1 -gt 0 ] && hop $(($1 - 1)) & }; hop 900; echo started; read line";
    for mut node in Node::under_each_version("killing", tracking()) {
        for (job, is_frozen) in [(1, false), (2, true)] {
            let run = node.start(job, cpus(1));
            let cgroup = run.cgroup().unwrap();
            let mut shell = spawn(&BoundTask::default(), Some(&leaf(&run, BATCH, None)), script);
            assert_eq!(first_line(&mut shell), "started");
            assert!(cgroup.processes().unwrap().len() >= 2);
            if is_frozen {
                cgroup.freeze().unwrap();
                wait_until(|| cgroup.is_frozen().unwrap());
            }
            cgroup.kill().unwrap();
            wait_until(|| cgroup.processes().unwrap().is_empty());
            assert_eq!(shell.wait().unwrap().signal(), Some(9));
        }
    }
}

#[test]
fn killing_a_step_spares_the_others_and_an_adopted_login() {
    for mut node in Node::under_each_version("killing a step", tracking()) {
        let run = node.start(1, cpus(1));
        let mut steps = [0, 1].map(|id| spawn(&BoundTask::default(), Some(&leaf(&run, id, None)), "read line"));
        let mut login = spawn(&BoundTask::default(), None, "read line");
        for _ in 0..2 {
            run.create_leaf(Leaf::Extern, None).unwrap().unwrap().adopt(pid(&login)).unwrap();
        }
        let cgroup = run.cgroup().unwrap();
        wait_until(|| cgroup.leaf(Leaf::Step(0)).remove().is_ok());
        let mut spared = [pid(&steps[1]), pid(&login)];
        spared.sort();
        assert_eq!(cgroup.processes().unwrap(), spared);
        let signals = steps.iter_mut().chain([&mut login]).map(|child| child.wait().unwrap().signal());
        assert_eq!(Vec::from_iter(signals), [Some(9), None, None]);
    }
}

#[test]
fn a_frozen_run_does_nothing_until_it_is_thawed() {
    for mut node in Node::under_each_version("freezing", tracking()) {
        let run = node.start(1, cpus(1));
        let cgroup = run.cgroup().unwrap();
        let mut shell = spawn(&BoundTask::default(), Some(&leaf(&run, 0, None)), "read line; exit 7");
        assert!(!cgroup.is_frozen().unwrap());
        cgroup.freeze().unwrap();
        wait_until(|| cgroup.is_frozen().unwrap());
        drop(shell.stdin.take());
        thread::sleep(std::time::Duration::from_millis(100));
        assert_eq!(shell.try_wait().unwrap(), None);
        cgroup.thaw().unwrap();
        assert_eq!(shell.wait().unwrap().code(), Some(7));
    }
}

#[test]
fn the_record_alone_clears_a_run_away_and_the_last_takes_the_nodes_directory() {
    for mut node in Node::under_each_version("removal", ConfinementConfig { devices: true, ..tracking() }) {
        assert_eq!(dirs_of(&node), [""; 0].map(PathBuf::from), "probing leaves nothing");
        let runs = [1, 2].map(|job| node.start(job, cpus(1)));
        let mut shell = spawn(&BoundTask::default(), Some(&leaf(&runs[0], 0, None)), "read line");
        runs[0].cgroup().unwrap().freeze().unwrap();
        wait_until(|| runs[0].cgroup().unwrap().remove().is_ok());
        assert_eq!(shell.wait().unwrap().signal(), Some(9));
        assert!(!dirs_of(&node).is_empty());
        for cgroup in runs.iter().filter_map(Confinement::cgroup) {
            cgroup.remove().unwrap();
            cgroup.kill().unwrap();
        }
        assert_eq!(dirs_of(&node), [""; 0].map(PathBuf::from));
    }
}

#[test]
fn runs_start_while_others_remove_the_nodes_directory() {
    let all = ConfinementConfig { cores: true, memory: true, ..tracking() };
    for mut node in [tracking(), all].into_iter().flat_map(|config| Node::under_each_version("racing", config)) {
        let runs = [1, 2, 3].map(|job| node.admit(job, cpus(1)));
        let churn = |run: &Confinement| {
            for _ in 0..100 {
                run.create_cgroup().unwrap();
                leaf(run, 0, None);
                run.cgroup().unwrap().remove().unwrap();
            }
        };
        thread::scope(|scope| runs.iter().for_each(|run| _ = scope.spawn(|| churn(run))));
        assert_eq!(dirs_of(&node), [""; 0].map(PathBuf::from));
    }
}

#[test]
fn a_step_over_its_own_limit_or_the_runs_is_killed_and_counted() {
    let config = ConfinementConfig { memory: true, swap: true, ..Default::default() };
    for mut node in Node::under_each_version("memory limits", config) {
        let run = node.start(1, Share { memory: 64, ..cpus(1) });
        for (id, (limit, used, survives)) in (0..).zip([(0, 40, true), (0, 90, false), (20, 40, false)]) {
            let leaf = leaf(&run, id, Some(StepShare { memory: limit, ..Default::default() }));
            let script = format!("exec dd if=/dev/zero of=/dev/null bs={used}M count=1");
            let status = spawn(&BoundTask::default(), Some(&leaf), &script).wait().unwrap();
            assert_eq!((status.success(), leaf.oom_kills() == 0), (survives, survives), "{used} MiB of {limit}");
            assert!(leaf.usage().peak_memory.is_none_or(|peak| (15..70).contains(&(peak >> 20))));
        }
        let counters = dirs_of(&node).into_iter().map(|dir| dir.join("job_1.0.0/step_1"));
        let counters = counters.flat_map(|dir| ["memory.events", "memory.oom_control"].map(|file| dir.join(file)));
        let read = Command::new("cat").args(counters.filter(|file| file.exists())).uid(65534).output().unwrap();
        assert!(String::from_utf8_lossy(&read.stdout).contains("oom_kill "), "a step reads it after dropping root");
    }
}

#[test]
fn only_the_gpus_that_were_given_can_be_opened() {
    let script = format!("for file in {} /dev/null; do (: <$file) && printf y || printf n; done", GPUS.join(" "));
    for mut node in Node::under_each_version("device limits", ConfinementConfig { devices: true, ..Default::default() })
    {
        let run = node.start(1, Share { gres: gpus(&[1, 2]), ..cpus(1) });
        let opens = |id, devices: Option<&[u32]>| {
            let share = devices.map(|devices| StepShare { gres: gpus(devices), ..Default::default() });
            output(&BoundTask::default(), Some(&leaf(&run, id, share)), &script)
        };
        assert_eq!([opens(BATCH, None), opens(0, Some(&[2])), opens(1, Some(&[]))], ["nyyy", "nnyy", "nnny"]);
        assert_eq!(opens(2, Some(&[0, 1])), "nyny", "no leaf is wider than its run");
        assert_eq!(run.bind_whole().visible_gpus, [0, 1]);
    }
}

#[test]
fn cpusets_hold_steps_and_move_with_the_run() {
    if !has_two_cpus("cpusets") {
        return;
    }
    let allowed = |child: &std::process::Child| CpuSet::affinity_of(pid(child)).unwrap();
    for mut node in Node::under_each_version("cpusets", ConfinementConfig { cores: true, ..Default::default() }) {
        let whole = node.start(9, cpus(2));
        let second = CpuSet::from_iter(whole.cpus().iter().skip(1));
        let step = leaf(&whole, 0, Some(StepShare { cpus: vec![1], ..Default::default() }));
        // A task cannot bind itself out of its cpuset.
        let mut greedy = BoundTask::default();
        greedy.cpus = Some(whole.cpus());
        assert!(
            output(&greedy, Some(&step), "grep Cpus_allowed_list /proc/self/status").ends_with(&format!("\t{second}"))
        );
        node.confiner.release(run(9));

        let mut first = node.start(1, cpus(1));
        let mut script = spawn(&first.bind_whole(), Some(&leaf(&first, BATCH, None)), "read line");
        assert_eq!(allowed(&script), first.cpus());
        first.cgroup().unwrap().freeze().unwrap();
        node.confiner.suspend(run(1));
        _ = [2, 3].map(|job| node.admit(job, cpus(1)));
        node.confiner.release(run(2));
        first.move_to(node.confiner.resume(run(1)).remove(0).confinement, &[]).unwrap();
        first.cgroup().unwrap().thaw().unwrap();
        let mut later = spawn(&greedy, Some(&leaf(&first, 0, None)), "read line");
        assert_eq!([allowed(&script), allowed(&later)], [second.clone(), second]);
        _ = [script.wait().unwrap(), later.wait().unwrap()];
    }
}
