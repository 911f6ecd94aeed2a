//! `muster check` and `muster config`.

use muster_tests::cluster::Cluster;
use muster_tests::shell::Shell;

use super::{SITE, read_through};

#[test]
fn check_sorts_the_keys_and_names_a_mistake() {
    let shell = Shell::default();
    shell.write("good.conf", &format!("{SITE}AuthType=auth/munge\n"));
    let report = shell.ok("muster check good.conf");
    assert!(
        report.contains("Not needed with Muster:\n  AuthType") && report.contains("2 nodes, 2 partitions"),
        "{report}"
    );
    shell.write("bad.conf", &format!("KillWait=soon\n{SITE}"));
    shell.fails("muster check bad.conf", "bad.conf:1: ");

    shell.write("lua.conf", &format!("{SITE}JobSubmitPlugins=lua\n"));
    shell.write("job_submit.lua", "#!/usr/bin/lua\r\nos.exit(1)\r\nfunction slurm_job_submit() end\r\n");
    shell.ok("muster check lua.conf");
    shell.write("job_submit.lua", "x = 1\nif then\n");
    shell.fails("muster check lua.conf", "job_submit.lua:2: unexpected symbol near 'then'");
}

#[test]
fn check_reads_cgroup_conf_too() {
    let shell = Shell::default();
    shell.write("slurm.conf", &format!("{SITE}TaskPlugin=task/cgroup\nPrologFlags=Alloc,X11\n"));
    shell.write("cgroup.conf", "ConstrainCores=yes\nMemorySwappiness=0\n");
    let report = shell.ok("muster check slurm.conf");
    let (usable, lacking) = report.split_once("Not supported:").unwrap();
    assert!(usable.contains("ConstrainCores") && usable.contains("PrologFlags=Alloc"), "{report}");
    assert!(lacking.contains("MemorySwappiness") && lacking.contains("PrologFlags=X11"), "{report}");
    shell.write("cgroup.conf", "\nConstrainCores=all\n");
    shell.fails("muster check slurm.conf", "cgroup.conf:2: ConstrainCores=all: expected YES or NO");
}

#[test]
fn configurations_are_committed_whole_and_rolled_back() {
    read_through(&[over_time, versions]);
}

fn over_time(cluster: &Cluster) {
    let shown = || cluster.ok("scontrol show partition short | grep -o 'OverTimeLimit=[^ ]*'");
    assert_eq!(shown(), "OverTimeLimit=NONE");
    cluster.ok("scontrol update PartitionName=short OverTimeLimit=3");
    assert_eq!(shown(), "OverTimeLimit=3");
}

fn versions(cluster: &Cluster) {
    let partitions = || cluster.ok("sinfo -h -o %R");
    let job = cluster.submit("-H -p short --wrap true");
    cluster.ok("grep -v short $SLURM_CONF >new.conf; (cat new.conf; echo Bogus=1) >bad.conf");
    cluster.fails("muster config apply bad.conf", "Bogus");
    cluster.fails("muster config apply new.conf", "--force");
    cluster.ok("(cat new.conf; echo ResvProlog=/x) >warned.conf");
    cluster.ok("! SLURM_CONF=warned.conf scontrol reconfigure 2>told && grep '^scontrol: warning: .*Prolog' told");
    let trial = cluster.ok("muster config apply --dry-run new.conf");
    assert!(trial.contains("\n-PartitionName=short") && trial.contains(&format!("(needs --force): {job}")), "{trial}");
    assert_eq!(partitions(), "main\nshort");

    assert!(cluster.ok("muster config apply --force new.conf").ends_with("Committed version 2."));
    assert_eq!(partitions(), "main");
    cluster.wait_for_state(job, "CANCELLED");
    assert!(
        !cluster.ok("muster config show").contains("short") && cluster.ok("muster config show 1").contains("short")
    );

    cluster.ok("muster config rollback");
    assert_eq!(partitions(), "main\nshort");
    assert_eq!(cluster.ok("muster config history | cut -d' ' -f1"), "VERSION\n1\n2\n3");
}
