//! The configurations in `deploy/examples` do what they are there to show, and their scripts run.

use std::time::Instant;

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, is_root, repository};

const SLEEP: &str = "-o /dev/null --wrap 'exec sleep 600'";
const BACKLOG: usize = 2100;

#[test]
fn an_urgent_job_preempts_for_a_license_alone() {
    let cluster = Cluster::of_example("licenses");
    let holder = "-o /dev/null -t 60 -L sim --wrap \
        'trap \"echo released >>log; exit\" TERM; echo held >>log; sleep 600 & wait'";
    let (spared, victim) = (cluster.submit(&format!("-c 2 {holder}")), cluster.submit(holder));
    cluster.wait_for_lines("log", 2);

    let either = cluster.submit(&format!("-p urgent -L 'sim|cad' {SLEEP}"));
    cluster.wait_for_state(either, "RUNNING");
    let hopeless = cluster.submit(&format!("-p urgent -L sim,cad {SLEEP}"));
    assert_eq!(cluster.fields(hopeless, "%T %r"), "PENDING Licenses");
    assert_eq!(cluster.ok("squeue -h -p normal -o %T"), "RUNNING\nRUNNING");
    cluster.ok(&format!("scancel {hopeless}"));

    let submitted = Instant::now();
    let urgent = cluster.submit("-p urgent -L sim -o /dev/null --wrap 'echo taken >>log; exec sleep 600'");
    cluster.wait_for_lines("log", 4);
    println!("measured: from sbatch to the script of a license preemptor: {:.2?}", submitted.elapsed());
    assert_eq!(cluster.read("log"), "held\nheld\nreleased\ntaken\n");
    assert_eq!([spared, victim].map(|job| cluster.fields(job, "%T")), ["RUNNING", "PENDING"]);
    assert!(cluster.ok(&format!("muster why {victim}")).contains(&format!("job {urgent}")));

    cluster.ok("scontrol update LicenseName=sim Total=1 && echo MinJobAge=99 >>$SLURM_CONF && scontrol reconfigure");
    assert!(cluster.ok("scontrol show lic sim").contains("Total=1 Used=2"));
    assert_eq!([spared, urgent].map(|job| cluster.fields(job, "%T")), ["RUNNING"; 2]);
}

#[test]
fn a_job_queues_if_any_of_its_partitions_could_run_it() {
    let cluster = Cluster::of_example("several-partitions");
    let busy = cluster.submit(&format!("-p old -c 4 -t 60 {SLEEP}"));
    cluster.wait_for_state(busy, "RUNNING");
    let lists = ["-p old,new", "-p new,old", ""];
    let waiting = lists.map(|list| cluster.submit(&format!("{list} --gres=cpu_type:v1 -t 60 {SLEEP}")));
    assert_eq!(waiting.map(|job| cluster.fields(job, "%T %Y")), ["PENDING old1"; 3]);

    let elsewhere = cluster.submit(&format!("-p old,new -c 4 -t 600 {SLEEP}"));
    cluster.wait_for_state(elsewhere, "RUNNING");
    assert_eq!(cluster.fields(elsewhere, "%P %N"), "new new1");
    for (list, partition) in lists.iter().flat_map(|list| [(list, "old"), (list, "new")]) {
        cluster.fails(&format!("sbatch {list} --gres=cpu_type:v3 --wrap true"), &format!("partition {partition}"));
    }

    cluster.ok(&format!("scancel {busy}"));
    cluster.wait_for_output("squeue -h -t R -p old -o %N | uniq -c | xargs", "3 old1");
}

#[test]
fn a_damped_user_who_is_alone_fills_the_machine() {
    let cluster = Cluster::of_example("damping");
    let filler = cluster.submit(&format!("-c 4 -t 10 {SLEEP}"));
    cluster.wait_for_state(filler, "RUNNING");
    cluster.ok(&format!("for job in 1 2 3 4; do sbatch -t 60 {SLEEP}; done"));
    // The filler is the user's first job.
    assert_eq!(cluster.ok("sprio -h -o %Y | sort -rn | xargs"), "550 500 500 500");
    cluster.ok(&format!("scancel {filler}"));
    cluster.wait_for_output("squeue -h -o %t | xargs", "R R R R");
}

#[test]
fn damping_interleaves_three_users_bursts() {
    if !is_root("damping between users") {
        return;
    }
    let cluster = Cluster::of_example("damping");
    let filler = cluster.submit(&format!("-c 4 -t 10 {SLEEP}"));
    cluster.wait_for_state(filler, "RUNNING");
    for (user, letter, nice) in [("daemon", 'X', 500), ("bin", 'Z', 600), ("nobody", 'A', 700)] {
        for number in 1..=3 {
            cluster.submit_as(user, &format!("-J {letter}{number} --nice={nice} -t 60 {SLEEP}"));
        }
    }
    assert_eq!(
        cluster.ok("squeue -h -t PD -o %Q:%j | sort -rn | xargs"),
        "500:X1 400:Z1 300:A1 275:X2 250:X3 220:Z2 200:Z3 165:A2 150:A3"
    );
    cluster.ok(&format!("scancel {filler}"));
    cluster.wait_for_output("squeue -h -t R -o %j | sort | xargs", "A1 X1 X2 Z1");
}

#[test]
fn a_long_backlog_in_a_subset_idles_no_node() {
    let cluster = Cluster::of_example("overlapping-partitions");
    for _ in 0..2 {
        cluster.submit(&format!("-J holder -p largemem --mem=40G -t 60 {SLEEP}"));
    }
    let wide = format!("-p largemem -N 2 -n 8 {SLEEP}");
    let first = cluster.submit(&format!("{wide} -t 100"));
    // In parts, each well within the patience for one line.
    for from in (1000..1000 + BACKLOG).step_by(300) {
        cluster.ok(&format!("seq {from} {} | xargs -P 4 -I@ sbatch -Q {wide} --mem=@ -t @", from + 299));
    }
    assert_eq!(cluster.ok("squeue -h -t PD -o '%m %l' | sort -u | wc -l"), (BACKLOG + 1).to_string());
    let reserved = cluster.fields(first, "%S %Y");
    assert!(reserved.ends_with(" big[1-2]"), "{reserved}");

    let note_node = "-o /dev/null --wrap 'echo $SLURMD_NODENAME >>$SLURM_JOB_NAME; exec sleep 600'";
    let submitted = Instant::now();
    cluster.submit(&format!("-J long -a 1-20 -t 120 {note_node}"));
    cluster.wait_for_lines("long", 16);
    println!("measured: from sbatch to 16 scripts on idle nodes behind {BACKLOG} jobs: {:.2?}", submitted.elapsed());
    cluster.submit(&format!("-J short -a 1-10 -t 30 {note_node}"));
    cluster.wait_for_lines("short", 6);
    assert_eq!(cluster.ok("sort long | uniq -c | xargs"), "4 n1 4 n2 4 n3 4 n4");
    assert_eq!(cluster.ok("sort short | uniq -c | xargs"), "3 big1 3 big2");
    assert_eq!(cluster.fields(first, "%S %Y"), reserved);

    cluster.ok("scancel -n short && scancel -n holder");
    cluster.wait_for_state(first, "RUNNING");
}

#[test]
fn the_policy_refuses_or_steers_exclusive_jobs() {
    let cluster = Cluster::of_example("submit-policy");
    let message = "--exclusive is not allowed in partition gpu";
    cluster.fails("sbatch -p gpu --exclusive --wrap true", message);
    cluster.fails("sbatch -p main,gpu --exclusive --wrap true", "Requested operation not supported on this system");

    let [first, second] = [(); 2].map(|()| cluster.submit(&format!("--exclusive -t 60 {SLEEP}")));
    let shared = cluster.submit(&format!("--gpus=1 -t 60 {SLEEP}"));
    cluster.wait_for_state(shared, "RUNNING");
    assert_eq!([first, second, shared].map(|job| cluster.fields(job, "%R")), ["n1", "(Resources)", "gpu1"]);
    cluster.fails(&format!("scontrol update JobId={second} Partition=gpu"), message);
    cluster.ok(&format!("scontrol update JobId={second} ExcNodeList="));
    assert_eq!(cluster.fields(second, "%R"), "(Resources)");

    cluster.write("c/etc/job_submit.lua", "\nfunction (");
    cluster.fails("scontrol reconfigure", "job_submit.lua:2");
    cluster.fails("sbatch -p gpu --exclusive --wrap true", message);
    cluster.write("c/etc/job_submit.lua", "function slurm_job_submit() error('out of order') end");
    cluster.ok("scontrol reconfigure");
    cluster.fails("sbatch --wrap true", "out of order");
    cluster.ok("echo JobSubmitOnError=accept >>$SLURM_CONF && scontrol reconfigure");
    assert_eq!(cluster.submit("--hold --wrap true"), shared + 1);
}

#[test]
fn every_examples_script_runs_and_cleans_up() {
    let shell = Shell::default();
    let examples = shell.ok(&format!("ls -d '{}'/deploy/examples/*/", repository().display()));
    assert_eq!(examples.lines().count(), 5);
    for example in examples.lines() {
        // The argument shortens a backlog.
        shell.ok(&format!("TMPDIR=$PWD '{example}run' 20"));
        assert_eq!(shell.ok("ls"), "");
    }
}
