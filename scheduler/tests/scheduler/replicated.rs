//! What `apply` promises on its own: retries, rechecked decisions, the store, and identity.

use muster_proto::pb::{self, Cause, command, decision, user_command};
use muster_proto::{JobId, UNLIMITED, limits};
use muster_scheduler::{historic_view, keys};
use prost::Message;

use crate::world::{World, caller, submission};

fn world(extra: &str) -> World {
    let conf = format!(
        "{extra}\nLicenses=sim:1\nNodeName=n[1-2] CPUs=2 RealMemory=1000\nPartitionName=p Nodes=ALL Default=YES\n"
    );
    World::new(&[("slurm.conf", &conf)])
}

fn cause(outcome: &pb::Outcome) -> Option<Cause> {
    outcome.refusal.as_ref().map(pb::Refusal::cause)
}

#[test]
fn a_retry_gets_the_first_outcome_from_any_leader_whatever_the_clock_did() {
    let mut world = world("");
    let accepted = world.new_request("alice", submission(""));
    assert_eq!(world.apply(command::Kind::User(accepted.clone())).job_id, 1);
    let refused = world.new_request("alice", submission("-p nosuch"));
    let refusal = world.apply(command::Kind::User(refused.clone()));
    assert_eq!(cause(&refusal), Some(Cause::InvalidPartition));

    world.fail_over();
    world.now += 365 * 86_400;
    assert_eq!(world.apply(command::Kind::User(accepted.clone())).job_id, 1);
    let now_valid = pb::UserCommand { kind: Some(submission("")), ..refused };
    assert_eq!(world.apply(command::Kind::User(now_valid)), refusal);
    let by_another = pb::UserCommand { caller: Some(caller("bob")), ..accepted };
    assert_eq!(world.apply(command::Kind::User(by_another)).job_id, 2);
}

#[test]
fn request_ids_expire() {
    let mut world = world("");
    let records = world.store.len();
    world.ask("alice", submission("-p nosuch"));
    assert_eq!(world.store.len(), records + 1);
    for _ in 0..300 {
        world.now += 1;
        world.apply(command::Kind::Tick(pb::Empty {}));
    }
    assert_eq!(world.store.len(), records);
}

#[test]
fn the_outcome_of_a_request_with_a_fingerprint_is_kept_for_a_day() {
    let mut world = world("");
    let request = pb::UserCommand { fingerprint: Some(7), ..world.new_request("alice", submission("-H")) };
    let repeat = |world: &mut World| {
        let outcome = world.apply(command::Kind::User(pb::UserCommand { fingerprint: Some(8), ..request.clone() }));
        (outcome.job_id, outcome.fingerprint)
    };
    world.apply(command::Kind::User(request.clone()));
    for _ in 1..86_400 / 5 {
        world.now += 5;
        world.apply(command::Kind::Tick(pb::Empty {}));
    }
    world.fail_over();
    assert_eq!(repeat(&mut world), (1, Some(7)));
    world.now += 5;
    assert_eq!(repeat(&mut world), (2, Some(8)));
}

#[test]
fn no_copy_of_a_request_is_applied_twice_however_late_it_comes() {
    let mut world = world("");
    let request = world.new_request("alice", submission("-H"));
    // The last that a command and then its agent can send.
    let stamps = [0, 2 * limits::RETRY_SECONDS as i64].map(|later| world.state().request_clock() + later);
    let mut answers = Vec::new();
    for _ in 0..600 {
        let due: Vec<_> = stamps.into_iter().filter(|&stamp| stamp <= world.state().request_clock()).collect();
        for stamp in due {
            let copy = pb::UserCommand { sent_at: Some(stamp), ..request.clone() };
            let outcome = world.apply(command::Kind::User(copy));
            answers.push((outcome.job_id, cause(&outcome)));
        }
        world.now += 1;
    }
    answers.dedup();
    assert_eq!(answers, [(1, None), (0, Some(Cause::Conflict))]);
}

#[test]
fn long_outcomes_share_a_budget_and_past_it_a_repeat_still_gets_the_verdict() {
    let mut world = world("");
    let twice = |world: &mut World, kind| {
        let request = world.new_request("alice", kind);
        [request.clone(), request].map(|request| world.apply(command::Kind::User(request)))
    };
    let quoting = |length| user_command::Kind::Refused(Cause::Policy.because("€".repeat(length)));
    let cancel = || {
        let targets = (1..=10_000).map(|id| JobId(id).into()).collect();
        user_command::Kind::Jobs(pb::JobChange { targets, action: Some(pb::job_change::Action::Cancel(pb::Empty {})) })
    };
    let [first, repeat] = twice(&mut world, quoting(1 << 20));
    assert!(first.encoded_len() > 3 << 20 && repeat.encoded_len() <= 256);
    assert_eq!(cause(&repeat), Some(Cause::Policy));

    for length in [300_000; 100].into_iter().chain([10_000; 40]) {
        world.ask("alice", quoting(length));
    }
    assert!(world.store.values().map(|value| value.len()).sum::<usize>() < 33 << 20);
    world.fail_over();
    let [first, repeat] = twice(&mut world, cancel());
    assert_eq!(first.job_refusals.len(), 10_000);
    assert!(repeat.refusal.unwrap().details[0].starts_with("10000 of the jobs named were not changed"));
    let [first, repeat] = twice(&mut world, submission("-p nosuch"));
    assert_eq!(first, repeat);

    for _ in 0..60 {
        world.now += 5;
        world.apply(command::Kind::Tick(pb::Empty {}));
    }
    let [first, repeat] = twice(&mut world, cancel());
    assert_eq!(first, repeat);
}

#[test]
fn a_purged_job_is_in_history_frees_its_script_and_keeps_its_id() {
    let mut world = world("MinJobAge=10\nFirstJobId=100");
    let blobs = |world: &World| world.store.keys().filter(|key| key.starts_with(&keys::blob(b""))).count();
    for id in [100, 101] {
        assert_eq!(world.ask("alice", submission("-J twin")).job_id, id);
    }
    assert_eq!(blobs(&world), 2, "one script and one environment");
    world.settle();
    world.exit(JobId(100), 3);
    world.advance(10);
    assert!(world.state().job(JobId(100)).is_none());
    assert_eq!(blobs(&world), 2);
    let view = historic_view(pb::StoredJob::decode(world.store[&keys::history(JobId(100))].clone()).unwrap());
    assert_eq!(view.record.unwrap().state(), pb::JobState::Failed);
    assert_eq!(view.spec.unwrap().request.unwrap().name(), "twin");

    world.exit(JobId(101), 0);
    world.advance(10);
    assert_eq!((world.state().jobs().count(), blobs(&world)), (0, 0));
    world.fail_over();
    assert_eq!(world.ask("alice", submission("")).job_id, 102);
}

#[test]
fn a_decision_is_taken_whole_or_not_at_all() {
    let share = |node: &str, cpus| pb::Share { node: node.into(), tasks: 1, cpus, ..Default::default() };
    let license = |count| vec![pb::LicenseCount { name: "sim".into(), count }];
    let good = pb::Placement {
        partition: "p".into(),
        shares: vec![share("n1", 2), share("n2", 2)],
        licenses: license(1),
        ..Default::default()
    };
    let gpu = pb::GresShare { name: "gpu".into(), count: 1, ..Default::default() };
    let started = |placement: &pb::Placement, assumed_revision, assumed_site_revision| {
        let mut world = world("");
        world.ask("alice", submission("-N2"));
        let start = pb::Decision { job: 1, assumed_revision, kind: Some(decision::Kind::Start(placement.clone())) };
        world.apply(command::Kind::Decisions(pb::Decisions {
            assumed_site_revision,
            decisions: vec![start.clone(), start],
        }));
        let job = world.state().job(JobId(1)).unwrap();
        let booked = world.state().node_view("n1").unwrap().allocated_cpus;
        (job.record.runs, booked, world.state().licenses_used("sim"))
    };
    assert_eq!(started(&good, 0, 1), (1, 2, 1));
    assert_eq!(started(&good, 1, 1), (0, 0, 0), "another revision of the job");
    assert_eq!(started(&good, 0, 2), (0, 0, 0), "another configuration");
    for bad in [
        pb::Placement { shares: vec![share("n1", 2), share("n2", 3)], ..good.clone() },
        pb::Placement { shares: vec![share("n1", 2), share("n1", 2)], ..good.clone() },
        pb::Placement { shares: vec![share("n1", 2), share("n9", 1)], ..good.clone() },
        pb::Placement { shares: vec![pb::Share { memory: 1001, ..share("n1", 2) }], ..good.clone() },
        pb::Placement { shares: vec![pb::Share { gres: vec![gpu], ..share("n1", 2) }], ..good.clone() },
        pb::Placement { shares: Vec::new(), ..good.clone() },
        pb::Placement { licenses: license(2), ..good.clone() },
        pb::Placement { licenses: [license(1), license(1)].concat(), ..good.clone() },
        pb::Placement { partition: "other".into(), ..good.clone() },
    ] {
        assert_eq!(started(&bad, 0, 1), (0, 0, 0), "{bad:?}");
    }
}

#[test]
fn log_time_never_goes_back() {
    let mut world = world("");
    let before = world.state().time();
    world.now -= 1000;
    world.ask("alice", submission(""));
    assert_eq!(world.state().job(JobId(1)).unwrap().record.submitted, before);
}

#[test]
fn a_node_cannot_lend_a_user_another_name_or_group() {
    let mut world = world("SlurmUser=slurm");
    world.ask("alice", submission("-w n1"));
    world.settle();
    let mut forged = world.new_request("alice@n1", submission(""));
    let user = forged.caller.as_mut().unwrap().user.as_mut().unwrap();
    (user.gid, user.name) = (0, "bob".into());
    let id = JobId(world.apply(command::Kind::User(forged)).job_id);
    assert_eq!(world.state().job(id).unwrap().spec().owner, caller("alice").user);
    assert!(world.state().authorize(&caller("slurm")).unwrap().is_admin());
    assert!(!world.state().authorize(&caller("slurm@n1")).unwrap().is_admin());
}

#[test]
fn only_the_owner_and_administrators_read_a_script() {
    let mut world = world("");
    world.ask("alice", submission("-H"));
    let reads = |who| world.state().payload(&world.state().authorize(&caller(who)).unwrap(), JobId(1)).is_ok();
    assert_eq!(["alice", "root", "bob", "root@n1"].map(reads), [true, true, false, false]);
    assert!(world.state().job_view(JobId(1)).unwrap().spec.unwrap().environment_hash.is_empty());
}

#[test]
fn a_time_limit_of_zero_is_no_limit_and_so_not_the_owners_to_set() {
    let mut world = world("");
    world.ask("alice", submission("-t 10"));
    world.settle();
    for (who, refusals, limit) in [("alice", 1, 600), ("root", 0, UNLIMITED)] {
        let request = Some(pb::JobRequest { time_limit: Some(0), ..Default::default() });
        let action = Some(pb::job_change::Action::Update(pb::JobUpdate { request, ..Default::default() }));
        let change = pb::JobChange { targets: vec![JobId(1).into()], action };
        assert_eq!(world.ask(who, user_command::Kind::Jobs(change)).job_refusals.len(), refusals);
        assert_eq!(world.state().assignment("n1").unwrap().runs[0].time_limit, limit);
    }
}

#[test]
fn oversized_input_is_refused_with_the_limit() {
    let mut world = world("");
    let user_command::Kind::Submit(mut submit) = submission("") else { unreachable!() };
    submit.submission.as_mut().unwrap().script = [b"#!/bin/sh\n".to_vec(), vec![b'#'; 4 << 20]].concat().into();
    let refusal = world.ask("alice", user_command::Kind::Submit(submit)).refusal.unwrap();
    assert_eq!(refusal.details, ["the script has 4194314 bytes, over the limit of 4 MiB"]);
    assert_eq!(world.state().jobs().count(), 0);
}

#[test]
fn a_node_with_less_than_its_configuration_is_drained_until_it_has_enough() {
    let conf = "GresTypes=gpu\nNodeName=n1 Gres=gpu:2\nPartitionName=p Nodes=ALL Default=YES\n";
    let mut world = World::new(&[("slurm.conf", conf), ("gres.conf", "Name=gpu File=/dev/gpu[0-1]\n")]);
    world.register("n1", |report| report.missing_devices = vec!["/dev/gpu1".into()]);
    assert_eq!(
        world.state().node("n1").unwrap().reason,
        "gres/gpu count reported lower than configured (1 < 2): no /dev/gpu1"
    );
    let resume = pb::NodeChange {
        nodes: vec!["n1".into()],
        action: pb::NodeAction::Resume.into(),
        reason: String::new(),
        ..Default::default()
    };
    assert_eq!(cause(&world.ask("root", user_command::Kind::Nodes(resume))), Some(Cause::InvalidNodeState));
    assert!(!world.state().is_available("n1"));
    world.register("n1", |report| report.missing_devices.clear());
    assert!(world.state().is_available("n1"));
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { failure_persistence: None, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// A panic in `apply` would stop every replica, and again on each restart.
    #[test]
    fn no_request_makes_apply_or_the_planner_panic(
        numbers in proptest::collection::vec((0..27usize, proptest::sample::select(vec![0, 1, 2, 3, u64::from(u32::MAX) - 1, u64::MAX / 2, u64::MAX])), 1..6),
    ) {
        let conf = "GresTypes=gpu\nLicenses=sim:2\nNodeName=n[1-2] CPUs=4 RealMemory=1000 Gres=gpu:2\nPartitionName=p Nodes=ALL Default=YES\n";
        let mut world = World::new(&[("slurm.conf", conf)]);
        let user_command::Kind::Submit(mut submit) = submission("") else { unreachable!() };
        let request = submit.submission.as_mut().unwrap().request.as_mut().unwrap();
        let parsed = submit.parsed.as_mut().unwrap();
        for (field, count) in numbers {
            let small = Some(count as u32);
            let gpus = Some(pb::GresList { gres: vec![pb::GresCount { name: "gpu".into(), model: String::new(), count }] });
            match field {
                0 => request.min_nodes = small,
                1 => request.max_nodes = small,
                2 => request.tasks = small,
                3 => request.tasks_per_node = small,
                4 => request.cpus_per_task = small,
                5 => request.min_cpus_per_node = small,
                6 => request.threads_per_core = small,
                7 => request.cpus_per_gpu = small,
                8 => request.tasks_per_gpu = small,
                9 => request.time_limit = small,
                10 => request.time_min = small,
                11 => request.switches = small,
                12 => request.begin = Some(count as i64),
                13 => request.deadline = Some(count as i64),
                14 => request.memory = Some(pb::MemoryAmount { mebibytes: count, per: (count % 3) as i32 }),
                15 => parsed.gres_per_node = gpus,
                16 => parsed.gres_per_job = gpus,
                17 => parsed.gres_per_task = gpus,
                18 => parsed.gres_per_socket = gpus,
                19 => request.sockets_per_node = small,
                20 => request.cores_per_socket = small,
                21 => request.tasks_per_socket = small,
                22 => request.tasks_per_core = small,
                23 => request.contiguous = Some(true),
                24 => request.spread = Some(true),
                25 => request.fewest_nodes = Some(true),
                _ => request.overcommit = Some(true),
            }
        }
        let outcome = world.ask("root", user_command::Kind::Submit(submit));
        world.settle();
        proptest::prop_assert_eq!(outcome.refusal.is_none(), world.state().job_view(JobId(1)).is_some());
    }
}
