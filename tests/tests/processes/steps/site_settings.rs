//! Keys of slurm.conf that take the commands and the nodes together.

use muster_tests::cluster::Cluster;

use super::{Background, latest, read_through, site, wait_for_death};

#[test]
fn files_scripts_and_silent_commands_follow_the_sites_keys() {
    read_through(
        &site(&[(
            "slurm.conf",
            "JobFileAppend=1\nInactiveLimit=2\nKillWait=1\nSchedulerParameters=max_script_size=200\n",
        )]),
        &[appending, long_scripts, stopped],
    );
}

fn appending(cluster: &Cluster) {
    cluster.ok("echo old | tee script step task0 >cut; sbatch -W -o script --wrap 'echo new'");
    cluster.ok("srun -o step echo new; srun -o task%t echo new; srun -o cut --open-mode=truncate echo new");
    assert_eq!(cluster.ok("cat script step task0 cut | xargs"), "old new old new old new new");
}

fn long_scripts(cluster: &Cluster) {
    cluster.fails("sbatch --wrap \"true $(printf %0200d 0)\"", "other parameter too long");
}

fn stopped(cluster: &Cluster) {
    let running = cluster.command("salloc -Q sh -c 'echo >up; until [ -e go ]; do sleep 0.05; done'").spawn();
    cluster.wait_for_lines("up", 1);
    let kept = latest(cluster);
    let srun = Background::start(cluster, "srun sh -c 'echo $$ >task; exec sleep 600'");
    cluster.wait_for_lines("task", 1);
    // Its pulses have begun once the node serves a second connection for it.
    cluster.wait_for_output("pgrep -c -x muster-step -P $(ps -o ppid= $(ps -o ppid= $(<task)))", "2");
    srun.signal(cluster, "STOP");
    let job = latest(cluster);
    cluster.wait_for_output(&format!("muster why {job} | grep -c 'silent for InactiveLimit'"), "1");
    srun.signal(cluster, "CONT");
    assert_ne!(srun.status(), 0);
    wait_for_death(cluster, "task");
    cluster.wait_for_state(job, "TIMEOUT");

    cluster.ok("touch go");
    assert!(running.unwrap().wait().unwrap().success());
    cluster.wait_for_state(kept, "COMPLETED");
}
