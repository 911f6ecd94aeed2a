//! What one request can cost, however it repeats itself.

use muster_proto::pb::job_change::Action;
use muster_proto::pb::user_command::Kind;
use muster_proto::pb::{self, Cause};
use muster_proto::{JobId, limits};
use muster_slurm::request::parse_targets;

use crate::world::{World, caller, submission};

/// Alice's jobs, all held.
fn world(jobs: &[&str]) -> World {
    let conf = "MaxArraySize=4000001\nNodeName=n[1-20] RealMemory=1000\nPartitionName=p Nodes=ALL Default=YES\n";
    let mut world = World::new(&[("slurm.conf", conf)]);
    for options in jobs {
        assert_eq!(world.ask("alice", submission(&format!("-H {options}"))).refusal, None);
    }
    world
}

fn change(targets: &str, action: Action) -> Kind {
    Kind::Jobs(pb::JobChange { targets: parse_targets(targets).unwrap(), action: Some(action) })
}

fn cancel(targets: &str) -> Kind {
    change(targets, Action::Cancel(pb::Empty {}))
}

fn comment(bytes: usize) -> Action {
    let request = Some(pb::JobRequest { comment: Some("x".repeat(bytes)), ..Default::default() });
    Action::Update(pb::JobUpdate { request, ..Default::default() })
}

fn causes(outcome: &pb::Outcome) -> Vec<Cause> {
    outcome.job_refusals.iter().flat_map(|job| &job.refusal).map(pb::Refusal::cause).collect()
}

/// Distinct targets, each of which names nearly all of job 1's 100,000 tasks.
fn overlapping() -> String {
    (0..200).map(|first| format!("1_[{first}-99998] ")).collect()
}

#[test]
fn a_job_is_changed_once_however_it_is_named() {
    let mut world = world(&["-t 10 -a 1-9"]);
    let longer = Action::Update(pb::JobUpdate { time_limit_change: Some(60), ..Default::default() });
    let outcome = world.ask("alice", change("1_[1-3] 1_[1-3] 1_[2-4] 1_4 1_77 1_77", longer));
    assert_eq!(causes(&outcome), [Cause::InvalidJobId]);
    let limit = |id| world.state().job_view(JobId(id)).unwrap().footprint.unwrap().time_limit;
    let records: Vec<_> = world.state().jobs().map(|job| (job.task_count(), limit(job.record.id))).collect();
    assert_eq!(records, [(5, 600), (4, 660)]);
}

#[test]
fn a_change_that_would_go_through_too_many_tasks_changes_nothing() {
    let mut world = world(&["-a 0-99999", "-a 0-4000000", "-a 0-4000000", "-a 0-4000000"]);
    for targets in [&*overlapping(), "2_[1-2] 3_[1-2] 4_[1-2]"] {
        let refusal = world.ask("alice", cancel(targets)).refusal.unwrap();
        assert!(refusal.details[0].contains("more than 10000000 array tasks"), "{refusal:?}");
        assert_eq!(world.state().jobs().count(), 4);
    }
    // This is how `scancel --me` names them.
    let all = cancel("1_[0-99999] 2_[0-4000000] 3_[0-4000000] 4_[0-4000000]");
    assert_eq!(world.ask("alice", all), pb::Outcome::default());
    assert!(world.state().jobs().all(|job| job.state().is_finished()));
}

#[test]
fn ownership_is_checked_before_any_task_is_looked_at() {
    let mut world = world(&["-a 0-99999"]);
    let outcome = world.ask("bob", cancel(&overlapping()));
    assert_eq!((causes(&outcome), outcome.refusal), (vec![Cause::NotOwner; 200], None));
}

#[test]
fn what_a_change_copies_is_bounded() {
    let mut world = world(&["-J a"; 20]);
    let all: String = (1..=20).map(|id| format!("{id} ")).collect();
    let refusal = world.ask("alice", change(&all, comment(1_000_000))).refusal.unwrap();
    assert!(refusal.details[0].starts_with("the update, repeated for 20 jobs, has"), "{refusal:?}");
    assert_eq!(world.ask("alice", change("1 2", comment(1_000_000))), pb::Outcome::default());

    let request = Some(pb::JobRequest { wckey: Some("x".repeat(100_000)), ..Default::default() });
    let more = Action::Update(pb::JobUpdate { request, ..Default::default() });
    assert_eq!(causes(&world.ask("alice", change("1 3", more))), [Cause::InvalidRequest]);

    let drain = |nodes| {
        let reason = "x".repeat(limits::REQUEST_BYTES);
        Kind::Nodes(pb::NodeChange { nodes, action: pb::NodeAction::Drain.into(), reason, ..Default::default() })
    };
    let refusal = world.ask("root", drain((1..=20).map(|n| format!("n{n}")).collect())).refusal.unwrap();
    assert!(refusal.details[0].starts_with("the reason, repeated for 20 nodes, has"), "{refusal:?}");
    assert_eq!(world.ask("root@n1", drain(vec!["n1".into(); 100_000])).refusal, None);
}

#[test]
fn a_listing_finds_each_job_once_however_its_filter_repeats() {
    let world = world(&["-J a -a 0-99999"; 200]);
    let (uid, times) = (caller("alice").user.unwrap().uid, 200_000);
    let others = |last: &str| [vec!["other".to_owned(); times], vec![last.to_owned()]].concat();
    for filter in [
        pb::JobFilter { uids: vec![uid; times], ..Default::default() },
        pb::JobFilter { names: vec!["a".into(); times], ..Default::default() },
        pb::JobFilter { partitions: others("p"), states: vec![0; times], ..Default::default() },
        pb::JobFilter { targets: (0..times as u64).map(|n| JobId(1 + n % 200).into()).collect(), ..Default::default() },
    ] {
        let found = world.state().select(&filter).unwrap().jobs;
        assert!(found.capacity() < times, "room was made for {} jobs", found.capacity());
        assert!(found.into_iter().eq((1..=200).map(JobId)));
    }
    let filter = pb::JobFilter { targets: parse_targets(&overlapping()).unwrap(), ..Default::default() };
    assert_eq!(world.state().select(&filter).unwrap_err().cause(), Cause::InvalidRequest);
}
