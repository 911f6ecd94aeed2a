//! cgroups, binding and SSH logins. The agents make their cgroups below the test's own.

use std::thread::available_parallelism;

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, is_root};

use super::{Background, expect, latest, read_through, site, wait_for_death};

const SITE: &str = "\
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup,task/affinity
KillWait=1
UnkillableStepTimeout=1
UnkillableStepProgram=@/site/unkillable
NodeName=n1 CPUs=2 Sockets=1 CoresPerSocket=2 RealMemory=1000
";

fn confined(version: &str) -> Cluster {
    let limits = format!("CgroupPlugin={version}\nConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n");
    site(&[
        ("slurm.conf", SITE),
        ("cgroup.conf", &limits),
        ("unkillable", "#!/bin/sh\necho $SLURM_JOB_ID >@/unkillable\n"),
    ])
}

/// Says that `what` was skipped if not.
fn enforces(cluster: &Cluster, key: &str, what: &str) -> bool {
    let log = cluster.read("c/log/agent-n1.log");
    let excuse = log.lines().find_map(|line| line.split_once("not enforcing ").filter(|(_, rest)| rest.contains(key)));
    excuse.inspect(|(_, cause)| println!("skipped: {what} (not enforcing {cause})")).is_none()
}

fn under(version: &str) {
    if is_root(&format!("jobs under {version}")) {
        read_through(&confined(version), &[cores, memory, freezing, dying_while_frozen, other_users_process, login]);
    }
}

#[test]
fn jobs_are_confined_under_cgroup_v1() {
    under("cgroup/v1");
}

#[test]
fn jobs_are_confined_under_cgroup_v2() {
    under("cgroup/v2");
}

const ALLOWED: &str = "awk '/Cpus_allowed_list/ { print \\$2 }' /proc/self/status";

fn cores(cluster: &Cluster) {
    if available_parallelism().unwrap().get() < 2 {
        return println!("skipped: binding to cores (needs two)");
    }
    let allowed = |options: &str| cluster.ok(&format!("srun -Q {options} sh -c \"{ALLOWED}\" | sort -u"));
    assert_eq!(allowed("-n2 --cpu-bind=cores").lines().count(), 2);
    assert_eq!(allowed("-n2 --cpu-bind=none").lines().count(), 1);
    assert_eq!(allowed("-n2 --hint=nomultithread").lines().count(), 2);
    expect(
        cluster,
        "srun -Q --cpu-bind=verbose,threads true",
        0,
        &[],
        &["cpu-bind=* - n1, task  0  0 [*]: mask 0x* set"],
    );
    if enforces(cluster, "ConstrainCores", "cpusets") {
        let escape = format!("taskset -p -c 0-1023 \\$\\$ >/dev/null; {ALLOWED}");
        cluster.submit(&format!("-o first --wrap \"{escape}; sleep 600\""));
        cluster.wait_for_lines("first", 1);
        assert_ne!(cluster.ok(&format!("srun -Q sh -c \"{escape}\"")), cluster.ok("cat first"));
    }
}

fn memory(cluster: &Cluster) {
    if !enforces(cluster, "ConstrainRAMSpace", "memory limits") {
        return;
    }
    let use_up = |mebibytes: u32| format!("dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1 status=none");
    cluster.ok(&format!("srun --mem=100 {}", use_up(60)));
    let notice = "slurmstepd-n1: error: Detected 1 oom-kill event(s) in StepId=*";
    expect(
        cluster,
        &format!("srun -Q --mem=50 {}", use_up(100)),
        1,
        &[],
        &[notice, "srun: error: n1: task 0: Out Of Memory"],
    );
    cluster.wait_for_state(latest(cluster), "OUT_OF_MEMORY");
    for line in [use_up(300), format!("srun --mem=50 {}", use_up(100))] {
        let job = cluster.submit(&format!("--mem=200 -o hungry --wrap '{line}'"));
        cluster.wait_for_state(job, "OUT_OF_MEMORY");
        assert!(cluster.read("hungry").contains("oom-kill event"), "{line}");
    }
}

/// The daemon ignores SIGTSTP, and the shell keeps waking it.
fn freezing(cluster: &Cluster) {
    if !enforces(cluster, "proctrack", "freezing") {
        return;
    }
    cluster.write("daemon.sh", "trap '' TSTP TERM; echo $$ >daemon; while :; do echo >>ticks; sleep 0.02; done");
    let job = cluster.submit("-o /dev/null --wrap 'srun sh -c \"(setsid env -i sh daemon.sh &); sleep 600\"'");
    cluster.wait_for_lines("daemon", 1);
    let is_ticking = "before=$(wc -l <ticks); kill -CONT $(<daemon); sleep 0.3; [ $before = $(wc -l <ticks) ] && echo no || echo yes";
    cluster.ok(&format!("scontrol suspend {job}"));
    cluster.wait_for_output(is_ticking, "no");
    cluster.ok(&format!("scontrol resume {job}"));
    cluster.wait_for_output(is_ticking, "yes");
    // Not even the loss of the supervisor lets it go.
    cluster.ok("kill -9 $(cat /proc/$(<c/pid/agent-n1)/task/*/children)");
    wait_for_death(cluster, "daemon");
}

fn dying_while_frozen(cluster: &Cluster) {
    let srun = Background::start(cluster, "srun sh -c 'trap \"\" TSTP; echo $$ >sleeper; exec sleep 600'");
    cluster.wait_for_lines("sleeper", 1);
    let job = latest(cluster);
    cluster.ok(&format!("scontrol suspend {job}; sleep 1.2"));
    srun.signal(cluster, "KILL");
    srun.status();
    cluster.wait_for_state(job, "CANCELLED");
    wait_for_death(cluster, "sleeper");
}

/// As after `sudo`, the owner cannot kill what the task leaves. That is no fault of the node's.
fn other_users_process(cluster: &Cluster) {
    cluster.ok("install -o nobody -g daemon -m 4750 $(command -v setpriv) switch");
    let leave =
        "./switch --reuid=nobody sleep 600 & echo $! >left; until grep -q sleep /proc/$!/comm; do sleep 0.02; done";
    let works = cluster.run_as("daemon", "./switch --reuid=nobody true").code == Some(0);
    let ran = works.then(|| cluster.run_as("daemon", &format!("srun -Q sh -c '{leave}'")));
    cluster.ok("rm switch");
    let Some(ran) = ran else { return println!("skipped: a process of another user (needs setuid programs)") };
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
    wait_for_death(cluster, "left");
    assert_eq!(cluster.ok("sinfo -h -o %E"), "none");
}

/// Authenticates through a PAM directory of the test's own, and then runs its other arguments.
const SSHD: &str = r#"
#include <security/pam_appl.h>
#include <unistd.h>

static int ignore(int count, const struct pam_message **messages, struct pam_response **answers, void *data) {
    *answers = 0;
    return PAM_SUCCESS;
}

int main(int argc, char **argv) {
    struct pam_conv conversation = {ignore, 0};
    pam_handle_t *pam;
    if (pam_start_confdir("sshd", argv[1], &conversation, "pam.d", &pam) != PAM_SUCCESS) return 2;
    return pam_acct_mgmt(pam, 0) == PAM_SUCCESS ? execvp(argv[2], argv + 2) : 1;
}
"#;

fn login(cluster: &Cluster) {
    cluster.write("sshd.c", SSHD);
    if cluster.run("cc -o sshd sshd.c -lpam").code != Some(0) {
        return println!("skipped: SSH logins (needs libpam's headers)");
    }
    cluster.ok("mkdir pam.d; echo account required pam_exec.so quiet $(command -v muster-agent) admit-login --spool $PWD/c/spool/n1 >pam.d/sshd");
    let admits = |user: &str| cluster.run(&format!("./sshd {user} true")).code;
    assert_eq!(["root", "daemon"].map(admits), [Some(0), Some(1)]);
    let job = cluster.submit_as("daemon", "-o started --wrap 'echo; sleep 600'");
    cluster.wait_for_lines("started", 1);
    assert_eq!(["daemon", "nobody"].map(admits), [Some(0), Some(1)]);
    if enforces(cluster, "proctrack", "adopting SSH logins") {
        let session = Background::start(
            cluster,
            "./sshd daemon sh -c 'grep -m1 -o job_.* /proc/self/cgroup >inside; exec sleep 600'",
        );
        cluster.wait_for_lines("inside", 1);
        expect(cluster, "cat inside", 0, &[&format!("job_{job}.*/step_extern")], &[]);
        cluster.ok(&format!("scancel {job}"));
        assert_eq!(session.status(), 143);
        cluster.wait_for_state(job, "CANCELLED");
        assert_eq!(admits("daemon"), Some(1));
    }
}

/// A v1 freezer of the test's own, in which not even SIGKILL takes effect.
struct Freezer<'a>(&'a Shell, String);

impl Drop for Freezer<'_> {
    fn drop(&mut self) {
        let dir = &self.1;
        self.0.run(&format!(
            "echo THAWED >{dir}/freezer.state; for i in $(seq 50); do rmdir {dir} && break; sleep 0.1; done"
        ));
    }
}

#[test]
fn a_process_that_will_not_die_drains_its_node() {
    if !is_root("unkillable processes") {
        return;
    }
    let cluster = confined("autodetect");
    let own = "/sys/fs/cgroup/freezer$(sed -n 's/.*:freezer://p' /proc/self/cgroup)";
    let made = cluster.run(&format!("[ -e {own}/tasks ] && mktemp -d {own}/muster-test-XXXXXX"));
    if made.code != Some(0) {
        return println!("skipped: unkillable processes (needs a v1 freezer)");
    }
    let freezer = Freezer(&cluster, made.stdout.trim().into());
    let job = cluster.submit("-o /dev/null --wrap 'echo $$ >victim; exec sleep 600'");
    cluster.wait_for_lines("victim", 1);
    cluster.ok(&format!("cat victim >{0}/tasks; echo FROZEN >{0}/freezer.state; scancel {job}", freezer.1));
    let reason = format!("Kill task failed: process {} of job {job} outlived SIGKILL", cluster.ok("cat victim"));
    cluster.wait_for_output("sinfo -h -o %E; cat unkillable", &format!("{reason}\n{job}"));
    assert_eq!(cluster.fields(job, "%T"), "COMPLETING");
    drop(freezer);
    cluster.wait_for_state(job, "CANCELLED");
    assert_eq!(cluster.ok("sinfo -h -o %T"), "drained");
}

#[test]
fn an_agent_without_root_says_once_what_it_does_not_enforce() {
    let shell = Shell::default();
    shell.write("site/slurm.conf", "TaskPlugin=task/cgroup");
    shell.write("site/cgroup.conf", "ConstrainRAMSpace=yes");
    let line = "muster dev run --replicas 1 --nodes 1 --conf site/slurm.conf -- \
        sh -c 'srun -Q echo ran; srun -Q echo ran; grep -h \"not enforcing\" ${SLURM_CONF%/*/*}/log/agent-n1.log'";
    // It may still read anything, since the build may lie in root's home.
    let demoted = "setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups \
        --inh-caps=+dac_read_search --ambient-caps=+dac_read_search";
    let ran = shell.run(&format!("{} {line}", if nix::unistd::geteuid().is_root() { demoted } else { "" }));
    assert!(super::has_lines(&ran.stdout, &["ran", "ran", "*not enforcing *ConstrainRAMSpace*root*"]), "{ran:#?}");
}
