//! The site's own programs: prologs and epilogs, mail, the health check and reboots. All are stand-ins.

use muster_tests::cluster::Cluster;

use super::{expect, latest, read_through, site, wait_for_death};

const SITE: &str = "\
Prolog=@/site/hook
Epilog=@/site/hook
PrologSlurmctld=@/site/hook
EpilogSlurmctld=@/site/hook
TaskProlog=@/site/task
TaskEpilog=@/site/hook
SrunProlog=@/site/srun
PrologTimeout=2
PrologFlags=Alloc,Serial
MailProg=@/site/mail
HealthCheckProgram=@/site/health
HealthCheckInterval=1
RebootProgram=@/site/reboot
SchedulerParameters=requeue_delay=0
";

/// It first runs a file of its own name, such as `prolog_slurmd.n1`, once.
const HOOK: &str = "#!/bin/sh
name=$SLURM_SCRIPT_CONTEXT${SLURMD_NODENAME:+.$SLURMD_NODENAME}
cd @/.; [ -e $name ] && mv $name $name.ran && . ./$name.ran
echo $name >>log-$SLURM_JOB_ID
";

const HEALTH: &str = "#!/bin/sh
while [ -e @/slow.$SLURMD_NODENAME ]; do echo >@/checking; sleep 0.05; done
[ ! -e @/sick.$SLURMD_NODENAME ] || { echo disk full; exit 1; }
";

fn cluster() -> Cluster {
    site(&[
        ("slurm.conf", SITE),
        ("hook", HOOK),
        (
            "task",
            "#!/bin/sh\necho export FROM_PROLOG=$SLURM_PROCID; echo unset DOOMED >/dev/stdout; [ ! -e @/bad-task ] || exit 1\n",
        ),
        ("srun", "#!/bin/sh\necho \"$@\" >@/srun-ran\n"),
        ("mail", "#!/bin/sh\necho \"$3: $2\" >>@/mailbox\n"),
        ("health", HEALTH),
        ("reboot", "#!/bin/sh\necho $SLURMD_NODENAME >>@/reboots\n"),
    ])
}

#[test]
fn prologs_and_epilogs_surround_a_job() {
    read_through(&cluster(), &[order, tasks, failures]);
}

#[test]
fn nodes_are_checked_and_rebooted_and_users_get_mail() {
    read_through(&cluster(), &[mail, health, reboot]);
}

fn node(cluster: &Cluster, name: &str, expected: &str) {
    cluster.wait_for_output(&format!("sinfo -h -n {name} -o '%T %E' | sed 's|/tmp/.*/||'"), expected);
}

fn order(cluster: &Cluster) {
    // The slowest prolog holds the script back, and what a prolog leaves running is not the job's.
    cluster.write("prolog_slurmd.n2", "sleep 0.5; (until [ -e over ]; do sleep 0.05; done; echo >outlived) &");
    let job = cluster.submit("-N2 -o /dev/null --wrap 'echo script >>log-$SLURM_JOB_ID'");
    cluster.wait_for_lines(&format!("log-{job}"), 8);
    let part = |lines: &str| cluster.ok(&format!("sed -n {lines}p log-{job} | sort | xargs"));
    assert_eq!(part("1,3"), "prolog_slurmctld prolog_slurmd.n1 prolog_slurmd.n2");
    assert_eq!([part("4"), part("5")], ["script", "epilog_task.n1"]);
    assert_eq!(part("6,8"), "epilog_slurmctld epilog_slurmd.n1 epilog_slurmd.n2");
    cluster.wait_for_state(job, "COMPLETED");
    cluster.ok("touch over");
    cluster.wait_for_lines("outlived", 1);

    cluster.write("epilog_slurmd.n1", "until [ -e clean ]; do sleep 0.05; done");
    let job = cluster.submit("-N2 -o /dev/null --wrap 'exit 4'");
    cluster.wait_for_state(job, "COMPLETING");
    cluster.ok("touch clean");
    cluster.wait_for_state(job, "FAILED");

    // A script's TaskEpilog is part of the job, and ends with it.
    cluster.write("epilog_task.n1", "echo $$ >lingering; sleep 600");
    let job = cluster.submit("-w n1 -o /dev/null --wrap true");
    cluster.wait_for_lines("lingering", 1);
    cluster.ok(&format!("scancel {job}"));
    wait_for_death(cluster, "lingering");
}

fn tasks(cluster: &Cluster) {
    cluster.write("own", "#!/bin/sh\necho print own $FROM_PROLOG\n");
    cluster.write("after", "#!/bin/sh\necho after $SLURM_PROCID >>afterwards\n");
    let line = "chmod +x own after; DOOMED=1 srun -Q -N2 --task-prolog=./own --task-epilog=./after sh -c 'echo $FROM_PROLOG$DOOMED'";
    expect(cluster, line, 0, &["own 0", "own 1", "0", "1"], &[]);
    expect(cluster, "cat afterwards srun-ran", 0, &["after 0", "after 1", "sh -c echo *"], &[]);
    assert_eq!(cluster.ok(&format!("grep -c epilog_task log-{}", latest(cluster))), "2");
    let errors = ["slurmstepd-*: error: TaskProlog * failed (exit status: 1)*", "*task 0: Exited with exit code 1"];
    expect(cluster, "touch bad-task; srun -Q echo ran; status=$?; rm bad-task; exit $status", 1, &[], &errors);
}

fn failures(cluster: &Cluster) {
    let resume = || cluster.ok("scontrol update NodeName=n1 State=RESUME");
    for (fault, reason) in
        [("echo no scratch; exit 3", "failed (exit status: 3): no scratch"), ("sleep 600", "did not end within 2 s")]
    {
        cluster.write("prolog_slurmd.n1", fault);
        let job = cluster.submit("-w n1 -o %j.out --wrap 'echo ran'");
        node(cluster, "n1", &format!("drained Prolog error: hook {reason}"));
        cluster.wait_for_state(job, "PENDING");
        assert!(cluster.ok(&format!("muster why {job}")).contains(reason));
        resume();
        cluster.wait_for_state(job, "COMPLETED");
        assert_eq!(cluster.ok(&format!("cat {job}.out")), "ran");
    }
    cluster.write("prolog_slurmd.n1", "exit 1");
    cluster.fails("srun -w n1 true", "hook failed (exit status: 1)");
    node(cluster, "n1", "drained Prolog error: hook failed (exit status: 1)");
    resume();

    cluster.write("prolog_slurmctld", "exit 1");
    cluster.write("epilog_slurmd.n1", "");
    let job = cluster.submit("-w n2 -o /dev/null --wrap true");
    cluster.wait_for_state(job, "COMPLETED");
    assert_eq!(cluster.ok("ls prolog_slurmctld.ran; sinfo -h -o %E"), "prolog_slurmctld.ran\nnone");
    cluster.write("epilog_slurmd.n1", "exit 2");
    cluster.ok("sbatch -W -w n1 -o /dev/null --wrap true");
    node(cluster, "n1", "drained Epilog error: hook failed (exit status: 2)");
}

fn mail(cluster: &Cluster) {
    cluster.run("sbatch -W -J '$(boom)' --mail-type=BEGIN,FAIL --mail-user=me@example.org -o /dev/null --wrap false");
    cluster
        .ok("sbatch -W --mail-type=FAIL -o /dev/null --wrap true; srun -J shell --mail-type=END --mail-user=me true");
    cluster.wait_for_lines("mailbox", 3);
    let mails = [
        "me@example.org: Slurm Job_id=1 Name=$(boom) Began, *",
        "me@example.org: Slurm Job_id=1 Name=$(boom) Failed, *",
        "me: Slurm Job_id=3 Name=shell Ended, *",
    ];
    expect(cluster, "cat mailbox", 0, &mails, &[]);
}

fn health(cluster: &Cluster) {
    cluster.ok("touch sick.n2");
    node(cluster, "n2", "drained Health check failed: health failed (exit status: 1): disk full");
    // A new agent stands by the failure until its own first check is over.
    cluster.kill("agent-n2");
    cluster.ok("touch slow.n2");
    cluster.start("agent-n2");
    cluster.wait_for_lines("checking", 1);
    expect(cluster, "sinfo -h -n n2 -o %T", 0, &["drained"], &[]);
    cluster.ok("rm sick.n2 slow.n2");
    node(cluster, "n2", "idle none");
}

fn reboot(cluster: &Cluster) {
    let job = cluster.submit("-w n1 -o /dev/null --wrap 'sleep 600'");
    cluster.wait_for_state(job, "RUNNING");
    cluster.ok("scontrol reboot ASAP nextstate=RESUME n1; scontrol reboot nextstate=DOWN reason=firmware n2");
    cluster.wait_for_output("cat reboots", "n2");
    let behind = cluster.submit("-w n1 -o /dev/null --wrap true");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_output("cat reboots", "n2\nn1");
    assert_eq!(cluster.fields(behind, "%T"), "PENDING");
    // Agents' start times are in whole seconds.
    cluster.ok("sleep 1.1");
    for agent in ["agent-n1", "agent-n2"] {
        cluster.kill(agent);
        cluster.start(agent);
    }
    cluster.wait_for_state(behind, "COMPLETED");
    cluster.wait_for_output("sinfo -h -N -o %T | xargs; cat reboots", "idle down\nn2\nn1");
}
