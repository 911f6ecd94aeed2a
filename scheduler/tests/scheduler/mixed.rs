//! Seeded workloads with every feature mixed. Nothing may panic, `apply` must take every decision, and
//! every job must end. A failure prints its steps as a scenario file. `SEEDS=FROM..TO` widens the search.

use std::panic::{AssertUnwindSafe, catch_unwind};

use muster_proto::pb::JobState;

use crate::scenario::Scenario;

pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    /// One of the choices between semicolons.
    pub fn pick(&mut self, choices: &str) -> String {
        let choices: Vec<_> = choices.split(';').collect();
        choices[self.below(choices.len())].to_owned()
    }

    pub fn each(&mut self, lists: &[&str], separator: &str) -> String {
        lists.iter().map(|list| self.pick(list)).filter(|s| !s.is_empty()).collect::<Vec<_>>().join(separator)
    }
}

fn conf(dice: &mut Dice) -> String {
    let mut conf = dice.each(
        &[
            "GresTypes=gpu\nLicenses=a:3,b:2\nTopologyPlugin=topology/tree\nPreemptType=preempt/partition_prio",
            "PreemptMode=REQUEUE;PreemptMode=CANCEL;PreemptMode=SUSPEND,GANG",
            ";PreemptParameters=suspend_releases_licenses;PreemptParameters=youngest_first",
            ";;PreemptExemptTime=2",
            ";PriorityUserDamping=1,0.55,0.5",
            ";PriorityType=priority/multifactor\nPriorityWeightAge=1000\nPriorityMaxAge=30\nPriorityWeightJobSize=500",
            ";SchedulerParameters=reserve_depth=1;SchedulerParameters=reserve_depth=3",
            ";;;;SchedulerType=sched/builtin",
            ";;SelectTypeParameters=CR_CPU",
            "RebootProgram=/site/reboot\nMailProg=/site/mail",
            ";Prolog=/site/prolog",
            ";;PrologSlurmctld=/site/prolog\nEpilogSlurmctld=/site/epilog",
            ";;OverTimeLimit=2",
            ";;NodeLossPolicy=fence",
            "NodeName=n[1-2] CPUs=4 RealMemory=4000 Gres=gpu:2 Feature=x\nNodeName=n[3-4] CPUs=4 RealMemory=8000 Feature=y",
        ],
        "\n",
    );
    for name in ["p", "q", "r"] {
        let options = [
            "Nodes=ALL;Nodes=ALL;Nodes=n[1-3];Nodes=n[2-4]",
            "PriorityTier=1;PriorityTier=2;PriorityTier=3",
            ";;PreemptMode=SUSPEND;PreemptMode=REQUEUE;PreemptMode=OFF",
            ";GraceTime=45",
            ";;;OverSubscribe=FORCE:2;OverSubscribe=YES:3",
            ";;;;MaxCPUsPerNode=3",
        ];
        conf += &format!("\nPartitionName={name} {}", dice.each(&options, " "));
    }
    conf + "\n"
}

fn step(dice: &mut Dice, jobs: usize) -> String {
    let (job, node) = (1 + dice.below(jobs + 1), 1 + dice.below(4));
    let options = [
        "alice$ sbatch;bob$ sbatch;alice$ sbatch;bob$ sbatch;bob$ srun",
        ";;--no-kill",
        ";;--mail-type=ALL,TIME_LIMIT_50",
        "-p p;-p q;-p r;-p p,q;-p q,r;-p p,q,r",
        ";-c 2;-c 4;-N 2 -c 2;-N 1-3;-n 6;-N 3 -c 3;-N 2 -c 2 --switches=1@2",
        "-t 1;-t 5;-t 20;-t 30 --time-min=2",
        ";;--mem=3000",
        ";;;--gres=gpu:1;--gpus=3",
        ";;-L a;-L a:2,b;-L a|b:2",
        ";;;;;--exclusive;--exclusive=user;--oversubscribe",
        ";;;;-a 1-4;-a 1-5%2",
        ";;;;;;;-d afterany:JOB;-d after:JOB+1;-d singleton;-d aftercorr:JOB --kill-on-invalid-dep=yes",
        ";;;;;;;--deadline=now+40minutes;--begin=now+5minutes;-C x|y;--nice=50",
        ";;;;;;;;;: -p p;: -p q,r -c 4 -t 3 -L a;: -p r -N 1-2 --gres=gpu:1;: -p q -C y : -p q --no-kill -N 1-2",
    ];
    let other = "scancel JOB;scontrol requeue JOB;scontrol suspend JOB;scontrol resume JOB;scontrol hold JOB;\
        scontrol release JOB;scontrol update JobId=JOB TimeLimit=9;scontrol update JobId=JOB Partition=r;failover;\
        scontrol update LicenseName=a Total=1;scontrol update LicenseName=a Total=3;isolate HOST;lose HOST;\
        reconnect HOST;reconnect HOST;scontrol update NodeName=HOST State=RESUME;stubborn;hold planner;\
        release planner;scontrol update PartitionName=p PriorityTier=4;scontrol update PartitionName=p PriorityTier=1;\
        scontrol update PartitionName=q State=DOWN;scontrol update PartitionName=q State=UP;reconfigure";
    let around_runs = "hush HOST;stall;unstall;unstall;fail-prolog JOB;ready SHARE;stuck SHARE wedged;\
        done SHARE PROLOG_FAILED;done SHARE UNKNOWN_USER;done SHARE TIME_LIMIT;done SHARE NODE_FAILURE;\
        done SHARE OUT_OF_MEMORY;done SHARE PREEMPTED;dirty SHARE unclean;unhealthy HOST ill;unhealthy HOST;\
        scontrol reboot HOST;scontrol reboot ASAP nextstate=DOWN HOST;scontrol cancel_reboot HOST;restart HOST;\
        reboot HOST;leases over;leases over on HOST";
    let step = match dice.below(12) {
        0..5 => dice.each(&options, " "),
        5..8 => dice.pick("advance 5s;advance 31s;advance 70s;advance 4m"),
        8..10 => dice.pick(other),
        _ => dice.pick(around_runs),
    };
    step.replace("JOB", &job.to_string()).replace("HOST", &format!("n{node}"))
}

fn power_conf(dice: &mut Dice) -> String {
    let settings = [
        "SuspendProgram=/site/suspend\nResumeProgram=/site/resume",
        "SuspendTime=0;SuspendTime=20;SuspendTime=100",
        "ResumeTimeout=60;ResumeTimeout=300",
        ";SuspendRate=1\nResumeRate=1",
        ";;SuspendExcNodes=n[1-3]:1",
        ";;SlurmctldParameters=idle_on_node_suspend",
    ];
    dice.each(&settings, "\n") + "\n"
}

fn elastic_step(dice: &mut Dice) -> String {
    let steps = "boot;boot;boot;boot;POWER=POWER_DOWN;POWER=POWER_DOWN_ASAP;POWER=POWER_DOWN_FORCE;POWER=POWER_UP;\
        POWER=DOWN Reason=repairs;late power_down HOST;late power_up HOST;late off HOST;late failed HOST;\
        join pass d1 4 x;join pass d2 6;join pass d2 6 z;scontrol delete NodeName=d1;scontrol delete NodeName=d2;\
        reconfigure --without-power;reconfigure";
    let step = dice.pick(steps).replace("POWER=", "scontrol update NodeName=HOST State=");
    step.replace("HOST", &format!("n{}", 1 + dice.below(4)))
}

/// A node and a job that it has, or had.
fn share(dice: &mut Dice, scenario: &Scenario) -> String {
    let jobs = scenario.world.as_ref().unwrap().state().jobs();
    let shares = jobs.flat_map(|job| job.shares().iter().map(|share| format!(";{} {}", share.node, job.id())));
    dice.pick(&format!("n1 1{}", shares.collect::<String>()))
}

/// An elastic site saves power, and nodes join and leave it.
fn run(seed: u64, is_elastic: bool, log: &mut Vec<String>) {
    let (mut dice, mut scenario) = (Dice(seed), Scenario::default());
    let topology = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=t Switches=a,b\n";
    let power = if is_elastic { power_conf(&mut dice) } else { String::new() };
    for (name, text) in [("slurm.conf", power + &conf(&mut dice)), ("topology.conf", topology.into())] {
        log.push(format!("{name}\n  {}", text.trim().replace('\n', "\n  ")));
        scenario.files.insert(name.into(), text);
    }
    let mut take = |scenario: &mut Scenario, step: String| {
        log.push(step.clone());
        scenario.step(&step);
        let world = scenario.world.as_ref().unwrap();
        let explain =
            |job: &std::sync::Arc<muster_scheduler::Job>| drop(world.forecast.as_ref().unwrap().explain(job.id()));
        let left = || world.state().jobs().filter(|job| !job.state().is_finished());
        left().for_each(explain);
        left().map(|job| (job.id().0, job.state())).collect::<Vec<_>>()
    };
    let mut left = take(&mut scenario, "advance 1s".into());
    take(&mut scenario, "token pass join".into());
    for _ in 0..60 {
        if is_elastic && dice.below(2) == 0 {
            left = take(&mut scenario, elastic_step(&mut dice));
        }
        let step = step(&mut dice, left.last().map_or(0, |job| job.0 as usize));
        let step = step.replace("SHARE", &share(&mut dice, &scenario));
        left = take(&mut scenario, step);
    }
    let mut mend =
        vec!["release planner".to_owned(), "reconfigure".into(), "scontrol update LicenseName=a Total=3".into()];
    mend.extend(["unstall".into(), "leases over".into()]);
    if is_elastic {
        mend.extend(["boot always".into(), "advance 10m".into(), "leases over".into()]);
    }
    mend.extend(
        (1..=4).flat_map(|n| [format!("unhealthy n{n}"), format!("scontrol update NodeName=n{n} State=RESUME")]),
    );
    mend.into_iter().for_each(|step| left = take(&mut scenario, step));
    for (id, state) in left.clone() {
        take(&mut scenario, format!("scontrol release {id}"));
        if state == JobState::Suspended {
            take(&mut scenario, format!("scontrol resume {id}"));
        }
    }
    for _ in 0..40 {
        left = take(&mut scenario, "advance 1h".into());
        let world = scenario.world.as_ref().unwrap();
        left.retain(|&(id, _)| {
            let job = world.state().job(muster_proto::JobId(id)).unwrap();
            let could_run = |job: &std::sync::Arc<muster_scheduler::Job>| {
                let obstacles = world.forecast.as_ref().unwrap().outlook(job.id()).obstacles;
                job.shape.as_ref().is_some_and(|shape| shape.can_ever_run())
                    && job.record.dependencies.is_none()
                    && !obstacles.iter().any(|obstacle| obstacle.contains("all of its components"))
            };
            world.state().components(job).all(could_run)
        });
        if left.is_empty() {
            return;
        }
    }
    panic!("these never end: {left:?}");
}

#[test]
fn every_feature_at_once() {
    sweep(false);
}

#[test]
fn every_feature_while_nodes_come_and_go() {
    sweep(true);
}

fn sweep(is_elastic: bool) {
    let seeds = std::env::var("SEEDS").unwrap_or("0..15".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let fails = |&seed: &u64| {
        let mut log = Vec::new();
        let failed = catch_unwind(AssertUnwindSafe(|| run(seed, is_elastic, &mut log))).is_err();
        if failed {
            println!("# seed {seed}\n{}\n# end", log.join("\n"));
        }
        failed
    };
    let failed: Vec<u64> = (from.parse().unwrap()..to.parse().unwrap()).filter(fails).collect();
    assert!(failed.is_empty(), "seeds {failed:?}");
}
