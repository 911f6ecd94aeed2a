//! A configuration has the effect in a replay that it has in a cluster.

use muster_replay::{Policy, Preemptions, Summary};

use crate::{causes, one_node, policy, run, swf, wait_of};

const HEADER: &str = "User|Partition|Submit|ElapsedRaw|Timelimit|AllocTRES\n";

#[test]
fn the_figures_of_three_jobs() {
    let figures = run(&swf(&[(0, 3600, 2, 4000), (0, 3595, 4, 4000), (3600, 5, 1, 9000)]), &one_node(4, ""));
    let cpu_hours = 2.0 + 4.0 * 3595.0 / 3600.0 + 5.0 / 3600.0;
    let expected = Summary {
        jobs: 3,
        cpu_hours,
        utilisation: cpu_hours / 8.0,
        mean_wait_seconds: (3600.0 + 3595.0) / 3.0,
        median_wait_seconds: 3595,
        p95_wait_seconds: 3600,
        longest_wait_seconds: 3600,
        mean_bounded_slowdown: (1.0 + 7195.0 / 3595.0 + 360.0) / 3.0,
    };
    assert_eq!((figures.overall, figures.span_seconds), (expected, 7200));
    let sizes: Vec<_> = figures.by_size.iter().map(|group| (group.name.as_str(), group.summary.jobs)).collect();
    assert_eq!(sizes, [("1", 1), ("2-4", 2)]);
}

#[test]
fn a_short_job_goes_ahead_only_with_backfilling_and_limits_count_to_the_second() {
    let jobs = swf(&[(0, 100, 3, 100), (1, 10, 4, 10), (2, 5, 1, 99), (2, 5, 1, 98)]);
    let waits = |more| ["u2", "u3", "u4"].map(|user| wait_of(&run(&jobs, &one_node(4, more)), user));
    assert_eq!(waits(""), [99, 108, 0]);
    assert_eq!(waits("SchedulerType=sched/builtin"), [99, 108, 108]);
}

#[test]
fn a_job_ends_at_its_limit_and_the_time_allowed_over_it() {
    let jobs = swf(&[(0, 500, 1, 100)]);
    let outcomes = ["", "OverTimeLimit=1", "OverTimeLimit=UNLIMITED"].map(|more| run(&jobs, &one_node(1, more)));
    assert_eq!(outcomes.map(|it| (it.span_seconds, it.reached_a_limit)), [(100, 1), (160, 1), (500, 0)]);
}

#[test]
fn preemption_loses_the_work_of_those_that_do_not_resume() {
    let jobs = format!("{HEADER}low|low|1000|7200|180|cpu=2\nhigh|high|2800|600|10|cpu=2\n");
    let under = |mode: &str, grace: u32| {
        let partitions =
            format!("PartitionName=low Nodes=n1 GraceTime={grace}\nPartitionName=high Nodes=n1 PriorityTier=2");
        let lines =
            format!("PreemptType=preempt/partition_prio\nPreemptMode={mode}\nSchedulerParameters=requeue_delay=0");
        run(&jobs, &one_node(2, &format!("{lines}\n{partitions}")))
    };
    let requeued = under("REQUEUE", 0);
    assert_eq!(requeued.preemptions, Preemptions { requeued: 1, lost_cpu_hours: 1.0, ..Default::default() });
    assert_eq!((wait_of(&requeued, "high"), wait_of(&requeued, "low")), (0, 2400));
    let cancelled = under("CANCEL", 900);
    assert_eq!(cancelled.preemptions, Preemptions { cancelled: 1, lost_cpu_hours: 1.5, ..Default::default() });
    assert_eq!((wait_of(&cancelled, "high"), cancelled.overall.jobs), (900, 1));
    let suspended = under("SUSPEND,GANG", 0);
    assert_eq!(suspended.preemptions, Preemptions { suspended: 1, ..Default::default() });
    assert_eq!((wait_of(&suspended, "high"), wait_of(&suspended, "low")), (0, 600));
}

#[test]
fn gpus_licenses_and_memory_are_waited_for() {
    let site = "GresTypes=gpu\nLicenses=cad:1\nNodeName=n1 CPUs=8 RealMemory=8000 Gres=gpu:a100:2\n\
                PartitionName=p Nodes=n1 Default=YES";
    for tres in ["gres/gpu=2", "gres/gpu:a100=2,gres/gpu=2,gres/gpumem=9G", "license/cad=1", "mem=3.91G,node=1"] {
        let jobs = format!("{HEADER}a|p|1000|60|5|cpu=1,{tres}\nb|p|1001|60|5|cpu=1,{tres}\n");
        assert_eq!(wait_of(&run(&jobs, &policy(site)), "b"), 59, "{tres}");
    }
}

#[test]
fn fair_share_lets_a_newcomer_past_a_heavy_user() {
    let jobs = format!("{HEADER}heavy|p|1000|900|20|cpu=1\nheavy|p|1001|900|20|cpu=1\nnew|p|1002|900|20|cpu=1\n");
    let fair = one_node(1, "PriorityType=priority/multifactor\nPriorityWeightFairshare=1000");
    assert_eq!([one_node(1, ""), fair].map(|policy| wait_of(&run(&jobs, &policy), "new")), [1798, 898]);
}

#[test]
fn the_limits_of_a_dump_hold_and_whoever_they_stop_is_counted() {
    let rows = "a|p|1000|60|5|cpu=1\na|p|1000|60|5|cpu=1\nstranger|p|1000|60|5|cpu=1\nb|p|1000|60|5|cpu=3\n";
    let dump = "Cluster - 'muster'\nParent - 'root'\nAccount - 'lab'\nParent - 'lab'\n\
                User - 'a':DefaultAccount='lab':MaxJobs=1\nUser - 'b':DefaultAccount='lab':GrpTRES=cpu=2\n";
    let policy = Policy { accounts: Some(dump.into()), ..one_node(4, "AccountingStorageEnforce=limits") };
    let figures = run(&format!("{HEADER}{rows}"), &policy);
    assert_eq!(wait_of(&figures, "a"), 60);
    assert_eq!(causes(&figures.refused), [("Invalid account or account/partition combination specified", 1, 4)]);
    let unserved: Vec<_> = figures.never_started.iter().map(|it| (it.first_line, it.detail.as_str())).collect();
    assert_eq!(unserved, [(5, "AssocGrpCpuLimit")]);
}

#[test]
fn a_job_too_large_never_starts_and_one_of_another_partition_goes_to_the_default() {
    let figures = run(&format!("{HEADER}a|p|1000|60|5|cpu=5\nb|gone|1000|60|5|cpu=1\n"), &one_node(4, ""));
    assert_eq!((figures.never_started.total(), figures.by_partition[0].name.as_str()), (1, "p"));
    assert_eq!(figures.notes, ["1 of the jobs named no partition of this configuration, and went to the default one"]);
}

#[test]
fn a_partitions_utilisation_is_of_its_own_nodes() {
    let site = one_node(6, "NodeName=g1 CPUs=2 RealMemory=8000\nPartitionName=gpu Nodes=g1");
    let figures = run(&format!("{HEADER}a|gpu|1000|60|5|cpu=2\n"), &site);
    assert_eq!([figures.overall.utilisation, figures.by_partition[0].summary.utilisation], [0.25, 1.0]);
}
