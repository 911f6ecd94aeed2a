//! `muster replay` as a command. What it works out is tested in `replay/`.

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, repository};
use serde_json::Value;

fn easy(nodes: &str) -> String {
    let shared = "SlurmctldHost=c1\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n";
    format!("{shared}SchedulerParameters=reserve_depth=1\n{nodes}\nPartitionName=all Nodes=ALL Default=YES\n")
}

fn figures(shell: &Shell, line: &str) -> Value {
    serde_json::from_str(&shell.ok(&format!("{line} --json --quiet"))).unwrap()
}

#[test]
fn a_trace_is_read_packed_or_piped_and_configurations_are_compared() {
    let shell = Shell::alone();
    shell.write("jobs.swf", &"1 0 -1 100 2 -1 -1 2 200 -1 1 1 1 -1 -1 -1 -1 -1\n".repeat(2));
    shell.write("small.conf", &easy("NodeName=n1 CPUs=2"));
    shell.write("large.conf", &easy("NodeName=n[1-4] CPUs=1"));
    shell.ok("gzip -k jobs.swf");
    for trace in ["jobs.swf", "jobs.swf.gz", "- <jobs.swf"] {
        let both = figures(&shell, &format!("muster replay {trace} --conf small.conf --conf large.conf --html page"));
        assert_eq!([&both["mean_bounded_slowdown"], &both["alternatives"][0]["mean_bounded_slowdown"]], [1.5, 1.0]);
        assert!(shell.read("page").contains("large.conf"));
    }
    shell.fails("muster replay jobs.swf --conf small.conf --since 2001-01-01", "2 left out: the job arrived outside");
    shell.ok("head -c 30 jobs.swf.gz >cut.swf.gz");
    shell.fails("muster replay cut.swf.gz --conf small.conf", "cut.swf.gz: ");
    shell.fails("muster replay small.conf --conf small.conf", "small.conf: line 1: this is neither");
    shell.fails("muster replay jobs.swf --conf small.conf --html nosuch/page", "nosuch/page: No such file");
}

#[test]
fn a_clusters_own_history_is_replayed() {
    let cluster = Cluster::up("");
    cluster.submit("--wait -N2 --wrap 'sleep 1'");
    cluster.submit("--wait -c3 --mem=1G --wrap true");
    cluster.submit("--hold --wrap true");
    cluster.write("one.conf", &easy("NodeName=n1 CPUs=4"));
    let both = figures(&cluster, "muster replay --history --since now-1hour --conf c/etc/slurm.conf --conf one.conf");
    assert_eq!([&both["jobs"], &both["by_partition"][0]["jobs"], &both["alternatives"][0]["jobs"]], [2, 2, 1]);
    assert_eq!(both["alternatives"][0]["never_started"][0]["count"], 1);
    assert_eq!(figures(&cluster, "sacct -aP -o ALL | muster replay - --conf c/etc/slurm.conf")["jobs"], 2);
}

/// The figure is from the pyss simulator, as published in the repository jad-darrous/predictsim.
#[test]
fn the_slowdown_of_a_real_machines_year_is_that_published_for_easy_backfilling() {
    let trace = repository().join("../shared/corpus/swf/KTH-SP2.easy.swf.gz");
    if !trace.exists() {
        return println!("skipped: the replay of a published trace (needs ../shared/corpus/swf)");
    }
    let shell = Shell::alone();
    shell.write("kth.conf", &easy("NodeName=n1 CPUs=100"));
    let found = figures(&shell, &format!("muster replay '{}' --conf kth.conf", trace.display()));
    let slowdown = found["mean_bounded_slowdown"].as_f64().unwrap();
    assert!(found["jobs"] == 28_481 && (slowdown / 92.58 - 1.0).abs() < 0.03, "{slowdown}");
}
