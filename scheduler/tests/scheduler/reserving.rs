//! Scenario steps for reservations, and seeded workloads with them. To `scontrol`, `now` is when the cluster began.
//!
//! | Step | Does |
//! | --- | --- |
//! | `reservations`, `reserved` | Show them, and the nodes and licenses of those that are on. |
//! | `berlin COMMAND`, `calendar` | `scontrol` under central European time; the next occurrences on that clock. |
//! | `skip-to INSTANT` | The cluster has been off until then. |
//! | `limits`, `explain ID` | Show the runs' time limits, and what `muster why` says but for the priorities. |

use std::panic::{AssertUnwindSafe, catch_unwind};

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::JobId;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::{self, user_command::Kind};
use muster_slurm::hostlist;
use muster_slurm::options::{Context, scontrol};
use muster_slurm::output::text::{Style, short_duration};
use muster_slurm::output::{reservation, why};

use crate::mixed::Dice;
use crate::scenario::{Scenario, clock};
use crate::trespass;
use crate::world::{START, World, words};

fn berlin(time: i64) -> jiff::ZonedDateTime {
    jiff::Timestamp::from_second(time)
        .unwrap()
        .to_zoned_datetime(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap())
}

pub fn step(world: &mut World, verb: &str, rest: &str) -> Option<Vec<String>> {
    let kind = match verb {
        "berlin" => match scontrol::parse(&words(rest), Context { variables: &[], now: || berlin(START) }).unwrap().1 {
            scontrol::Command::Update(ref update) if let Change::Reservation(change) = &**update => {
                Kind::Reservation(change.clone())
            }
            other => panic!("{other:?} is not about a reservation"),
        },
        "skip-to" => {
            world.now = rest.parse::<jiff::Timestamp>().unwrap().as_second();
            return Some(Vec::new());
        }
        _ => return show(world, verb, rest),
    };
    Some(world.ask("root", kind).refusal.iter().map(|refusal| format!("{refusal:?}")).collect())
}

fn show(world: &World, verb: &str, rest: &str) -> Option<Vec<String>> {
    let state = world.state();
    Some(match verb {
        "reservations" => state.reservations().iter().map(|each| line(each)).collect(),
        "reserved" => {
            let views = state.site().nodes().map(|(_, node)| (&node.name, state.node_view(&node.name).unwrap()));
            let nodes = views.filter(|(_, view)| !view.reservations.is_empty()).map(|(name, view)| {
                format!("{name} {}{}", view.reservations.join(","), if view.maintenance { " maint" } else { "" })
            });
            let licenses = state.license_views().into_iter().filter(|license| license.reserved > 0);
            nodes.chain(licenses.map(|license| format!("{}:{}", license.name, license.reserved))).collect()
        }
        "calendar" => {
            let local = |time, format| jiff::fmt::strtime::format(format, &berlin(time)).unwrap();
            let next = state.reservations().iter().flat_map(|each| each.occurrences().take(3));
            next.map(|on| format!("{} to {}", local(on.start, "%a %F %H:%M %Z"), local(on.end, "%H:%M %Z"))).collect()
        }
        "limits" => (state.jobs().filter_map(|job| Some((job.id(), job.placement()?.time_limit))))
            .map(|(id, limit)| format!("{id} {}", short_duration(limit)))
            .collect(),
        "explain" => {
            let explanation = world.forecast.as_ref().unwrap().explain(JobId(rest.parse().unwrap()));
            let style = Style { time_format: "%H:%M".into(), ..Style::new(world.now, TimeZone::UTC) };
            let sentences = why::sentences(&explanation, &[], &why::Names::new(), &style);
            sentences.into_iter().filter(|sentence| !sentence.starts_with("its priority")).collect()
        }
        _ => return None,
    })
}

fn line(each: &pb::Reservation) -> String {
    let whole = hostlist::compress(each.nodes.iter().filter(|node| node.cores == 0).map(|node| &node.name));
    let parts = each.nodes.iter().filter(|node| node.cores > 0).map(|node| format!("{}:{}", node.name, node.cores));
    let licenses = each.licenses.iter().map(|license| format!("{}:{}", license.name, license.count));
    let times = format!("{} {} to {}", each.name, clock(each.start), clock(each.end).trim_start_matches("at "));
    let rest = [each.users.join(","), each.accounts.join(","), reservation::flags(each)];
    [times, whole].into_iter().chain(parts).chain(licenses).chain(rest).filter(|word| !word.is_empty()).join(" ")
}

fn cluster(conf: &str) -> Scenario {
    let mut scenario = Scenario::default();
    scenario.files.insert("slurm.conf".into(), conf.into());
    scenario
}

/// The audit is shown a start from a cluster without the reservation, as a planner that forgot it would make.
#[test]
fn the_audit_finds_a_run_that_would_break_in() {
    for (reserved, job) in
        [("Nodes=n1", "-t 61"), ("Nodes=n1 CoreCnt=2", "-t 61 -c 3"), ("Licenses=a:2", "-t 61 -L a:2")]
    {
        let conf = "Licenses=a:3\nNodeName=n1 CPUs=4 RealMemory=4000\nPartitionName=p Nodes=ALL Default=YES\n";
        let mut scenario = cluster(conf);
        scenario.step("advance 1s");
        let before = scenario.world.as_ref().unwrap().state().clone();
        scenario.step(&format!("sbatch {job}"));
        let create =
            format!("scontrol create res=r Start=now+1hour Duration=10 Users=ann Flags=IGNORE_JOBS {reserved}");
        assert_eq!(scenario.step(&create), [""; 0]);
        let after = scenario.world.as_ref().unwrap().state();
        assert!(catch_unwind(AssertUnwindSafe(|| trespass::by_no_newcomer(&before, after))).is_err(), "{reserved}");
    }
}

fn conf(dice: &mut Dice) -> String {
    let lines = [
        "Licenses=a:4\nPreemptType=preempt/partition_prio",
        "PreemptMode=REQUEUE;PreemptMode=CANCEL;PreemptMode=SUSPEND,GANG",
        ";PreemptParameters=suspend_releases_licenses",
        ";;ResvOverRun=3;ResvOverRun=UNLIMITED",
        ";;;SchedulerType=sched/builtin;SchedulerParameters=reserve_depth=1",
        "NodeName=n[1-2] CPUs=4 RealMemory=4000\nNodeName=n3 CPUs=8 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=8000",
        "PartitionName=DEFAULT Nodes=ALL",
        "PartitionName=p Default=YES;PartitionName=p Default=YES GraceTime=45;PartitionName=p Default=YES OverSubscribe=FORCE:2",
        "PartitionName=q PriorityTier=2",
    ];
    dice.each(&lines, "\n") + "\n"
}

fn random_step(dice: &mut Dice, minute: i64) -> String {
    let job = [
        "ann$ sbatch;ann$ sbatch --reservation=NAME;ann$ sbatch --reservation=NAME",
        "-p p;-p p;-p q;-p p,q",
        ";;-c 2;-c 4;-N 2 -c 2;-n 6;--exclusive",
        "-t 2;-t 10;-t 30;-t 60 --time-min=3",
        ";;-L a;-L a:2",
        ";;;--mem=3000;-a 1-3",
    ];
    let reservation = [
        "scontrol create res=NAME Users=ann StartTime=SOON",
        "Duration=5;Duration=20;Duration=45",
        "Nodes=n1;Nodes=n[2-3];NodeCnt=1;CoreCnt=2;CoreCnt=5;Nodes=n[1,3] CoreCnt=1,2;Licenses=a:2;NodeCnt=1 Licenses=a:1",
        ";;;Flags=MAINT;Flags=OVERLAP;Flags=FLEX;Flags=ANY_NODES",
        ";;Flags=IGNORE_JOBS",
        ";;;Flags=DAILY",
    ];
    let other = "scontrol update res=NAME Duration+=20;scontrol update res=NAME Duration-=4;scontrol delete res=NAME;\
        scontrol update res=NAME StartTime=SOON;scontrol update res=NAME Nodes=n2;scontrol update res=NAME NodeCnt=2;\
        scontrol suspend JOB;scontrol resume JOB;scontrol requeue JOB;scancel JOB;failover;stubborn";
    let step = match dice.below(10) {
        0..4 => dice.each(&job, " "),
        4..6 => dice.each(&reservation, " "),
        6..8 => dice.pick("advance 20s;advance 2m;advance 7m"),
        _ => dice.pick(other),
    };
    let soon = format!("now+{}minutes", minute + [0, 0, 4, 15][dice.below(4)]);
    step.replace("NAME", &dice.pick("r;s;t"))
        .replace("SOON", &soon)
        .replace(" JOB", &format!(" {}", 1 + dice.below(20)))
}

/// `apply` must take every decision, the audit must pass, and no job may wait for ever.
fn run(seed: u64, log: &mut Vec<String>) {
    let mut dice = Dice(seed);
    let conf = conf(&mut dice);
    log.push(format!("slurm.conf\n  {}", conf.trim().replace('\n', "\n  ")));
    let (mut scenario, mut minute) = (cluster(&conf), 0);
    let mut take = |step: String| {
        log.push(step.clone());
        scenario.step(&step);
        let world = scenario.world.as_ref().unwrap();
        let left = world.state().jobs().filter(|job| !job.state().is_finished()).map(|job| job.id()).collect_vec();
        left.iter().for_each(|&id| drop(world.forecast.as_ref().unwrap().explain(id)));
        ((world.now - START) / 60, left)
    };
    for _ in 0..70 {
        (minute, _) = take(random_step(&mut dice, minute));
    }
    let mut left = Vec::new();
    for _ in 0..12 {
        for name in ["r", "s", "t"] {
            (_, left) = take(format!("scontrol delete res={name}"));
        }
        if left.is_empty() {
            return;
        }
        for verb in ["release", "resume"] {
            take(format!("scontrol {verb} {}", left.iter().join(",")));
        }
        take("advance 2h".into());
    }
    panic!("these never end: {left:?}");
}

/// A failure prints its steps as a scenario file. `SEEDS=FROM..TO` widens the search.
#[test]
fn reservations_among_other_work() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..15".into());
    let (from, to) = seeds.split_once("..").unwrap();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let mut log = Vec::new();
        let passed = catch_unwind(AssertUnwindSafe(|| run(seed, &mut log))).is_ok();
        assert!(passed, "# seed {seed}\n{}", log.join("\n"));
    }
}
