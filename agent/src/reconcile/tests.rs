use muster_proto::pb::{EndCause, Ending};

use super::*;
use crate::run::done;

fn id(job: u64) -> RunId {
    RunId { epoch: 1, job, number: 1 }
}

/// A run that the stream has listed before.
fn known(job: u64) -> RunOrder {
    RunOrder { id: Some(id(job)), batch: true, ..Default::default() }
}

fn new(job: u64) -> RunOrder {
    RunOrder { launch: Some(Launch::default()), ..known(job) }
}

fn stopped(order: RunOrder) -> RunOrder {
    RunOrder { stop: Some(Ending::default()), ..order }
}

fn set(version: u64, runs: impl Into<Vec<RunOrder>>) -> Assignment {
    Assignment { epoch: 1, version, incarnation: "me".into(), runs: runs.into(), ..Default::default() }
}

fn agent(adopted: &[u64]) -> Reconciler {
    Reconciler::new("me".into(), adopted.iter().copied().map(id))
}

fn ended(job: u64, cause: EndCause) -> HostEvent {
    HostEvent::Done(id(job), done(cause, ""))
}

#[track_caller]
fn expect(actions: Vec<Action>, expected: &str) {
    let show_report = |report: &RunReport| match report.kind.as_ref().unwrap() {
        Kind::Done(done) => format!("report {} {:?}", report.run.unwrap().job, done.cause()),
        Kind::Ready(_) => format!("report {} ready", report.run.unwrap().job),
        Kind::Ending(done) => format!("report {} ending {:?}", report.run.unwrap().job, done.cause()),
        Kind::Stuck(_) => format!("report {} stuck", report.run.unwrap().job),
        Kind::Suspended(sequence) => {
            format!("report {} suspension {sequence}", report.run.unwrap().job)
        }
    };
    let show = |action: &Action| match action {
        Action::Record(spec) => format!("record {}", spec.id.job),
        Action::Spawn(run) => format!("spawn {}", run.job),
        Action::Control(run, control) if control.kill => format!("kill {}", run.job),
        Action::Control(run, control) => match control.lease_ends {
            Some(end) => format!("control {} until {end}", run.job),
            None => format!("control {}", run.job),
        },
        Action::Forget(run) => format!("forget {}", run.job),
        Action::Report(reports) => reports.iter().map(show_report).collect::<Vec<_>>().join(", "),
        Action::Register(other) => format!("replace {other}"),
        Action::Reboot(issued) => format!("reboot {issued}"),
    };
    assert_eq!(actions.iter().map(show).collect::<Vec<_>>().join(", "), expected);
}

#[test]
fn a_recorded_run_waits_for_a_current_set_after_a_loss_of_touch() {
    let mut agent = agent(&[]);
    expect(agent.assigned(set(1, [new(7), new(8)])), "record 7, record 8");
    agent.lost_touch();
    expect(agent.observed(HostEvent::Recorded(id(7))), "");
    expect(agent.observed(HostEvent::Recorded(id(8))), "");
    expect(agent.assigned(set(2, [new(8)])), "forget 7, spawn 8, control 8");
}

#[test]
fn a_run_is_recorded_then_spawned_and_remembered_until_omitted() {
    let mut agent = agent(&[]);
    expect(agent.assigned(set(1, [new(7)])), "record 7");
    expect(agent.assigned(set(1, [new(7)])), "");
    expect(agent.observed(HostEvent::Recorded(id(7))), "spawn 7, control 7");
    expect(agent.assigned(set(2, [known(7)])), "");
    expect(agent.assigned(set(3, [RunOrder { time_limit: 60, ..known(7) }])), "control 7");
    expect(agent.observed(ended(7, EndCause::Exited)), "report 7 Exited");
    expect(agent.assigned(set(4, [new(7)])), "");
    expect(agent.resend(), "report 7 Exited");
    expect(agent.assigned(set(5, [])), "forget 7");
    expect(agent.assigned(set(4, [new(7)])), "");
    expect(agent.resend(), "");
}

#[test]
fn an_ignored_set_still_supplies_its_launches() {
    let mut agent = agent(&[]);
    expect(agent.assigned(set(5, [])), "");
    expect(agent.assigned(set(4, [new(7)])), "");
    expect(agent.assigned(set(6, [known(7)])), "record 7");
}

#[test]
fn a_launch_may_follow_its_order() {
    let mut agent = agent(&[]);
    expect(agent.assigned(set(1, [known(7)])), "");
    expect(agent.assigned(set(1, [new(7)])), "record 7");
}

#[test]
fn a_new_epoch_outranks_any_version() {
    let mut agent = agent(&[]);
    expect(agent.assigned(set(50, [])), "");
    let order = RunOrder { id: Some(RunId { epoch: 2, ..id(7) }), ..new(7) };
    expect(agent.assigned(Assignment { epoch: 2, ..set(1, [order]) }), "record 7");
    expect(agent.assigned(set(51, [new(8)])), "");
}

#[test]
fn a_run_of_an_earlier_epoch_is_adopted_or_lost_but_never_started() {
    let mut agent = agent(&[6]);
    expect(agent.assigned(Assignment { epoch: 0, ..set(99, []) }), "");
    expect(agent.assigned(Assignment { epoch: 2, ..set(1, [new(6), new(7)]) }), "control 6, report 7 NodeFailure");
}

#[test]
fn another_incarnations_set_starts_and_kills_nothing() {
    let mut agent = agent(&[3]);
    expect(agent.assigned(Assignment { incarnation: "other".into(), ..set(1, [new(7)]) }), "replace other");
    expect(agent.assigned(Assignment { incarnation: "third".into(), ..set(2, []) }), "");
    expect(agent.resend(), "replace third");
    expect(agent.assigned(set(2, [])), "kill 3");
    expect(agent.resend(), "");
}

#[test]
fn a_record_found_at_startup_is_never_spawned() {
    let mut agent = agent(&[7, 8]);
    expect(agent.observed(ended(7, EndCause::NodeFailure)), "");
    expect(agent.resend(), "");
    expect(agent.assigned(set(1, [new(7), new(8)])), "control 8, report 7 NodeFailure");
}

#[test]
fn a_run_stopped_or_omitted_before_its_spawn_never_starts() {
    let mut agent = agent(&[]);
    expect(agent.assigned(set(1, [stopped(new(6)), new(7), new(8)])), "record 7, record 8, report 6 Exited");
    expect(agent.assigned(set(2, [stopped(known(7))])), "report 7 Exited");
    expect(agent.observed(HostEvent::Recorded(id(7))), "");
    expect(agent.observed(HostEvent::Recorded(id(8))), "forget 8");
}

#[test]
fn launches_wait_until_strays_have_gone() {
    let mut agent = agent(&[3]);
    expect(agent.assigned(set(1, [new(7)])), "kill 3");
    expect(agent.assigned(set(2, [known(7)])), "");
    expect(agent.observed(ended(3, EndCause::NodeFailure)), "forget 3, record 7");
}

#[test]
fn a_later_node_of_a_run_has_a_supervisor_too() {
    let later = |order| RunOrder { batch: false, ..order };
    let mut agent = agent(&[]);
    expect(agent.assigned(set(1, [later(new(7)), later(known(8))])), "record 7");
    expect(agent.observed(HostEvent::Recorded(id(7))), "spawn 7, control 7");
    let suspended = |job| RunOrder { suspension: 1, ..later(known(job)) };
    expect(agent.assigned(set(2, [suspended(7), suspended(8)])), "control 7, report 8 suspension 1");
    expect(agent.observed(HostEvent::Suspended(id(7), 1)), "report 7 suspension 1");
    expect(agent.assigned(set(3, [7, 8].map(|job| stopped(later(known(job)))))), "control 7, report 8 Exited");
    expect(agent.observed(ended(7, EndCause::Exited)), "report 7 Exited");
}

#[test]
fn a_waiting_run_is_spawned_and_its_prolog_reported_until_heard() {
    let waiting = |prolog| RunOrder { prolog, waiting: true, ..new(7) };
    let mut agent = agent(&[]);
    expect(agent.assigned(set(1, [waiting(true)])), "record 7");
    expect(agent.observed(HostEvent::Recorded(id(7))), "spawn 7, control 7");
    expect(agent.observed(HostEvent::Ready(id(7))), "report 7 ready");
    expect(agent.assigned(set(2, [RunOrder { suspension: 1, ..waiting(true) }])), "control 7");
    expect(agent.observed(HostEvent::Suspended(id(7), 1)), "report 7 suspension 1");
    expect(agent.resend(), "report 7 ready, report 7 suspension 1");
    expect(agent.assigned(set(3, [waiting(false)])), "control 7");
    expect(agent.resend(), "");
    expect(agent.assigned(set(4, [known(7)])), "control 7");
}

#[test]
fn a_stuck_run_is_reported_once_on_each_stream_even_if_it_is_a_stray() {
    let stuck = || HostEvent::Stuck(id(7), "Kill task failed".into());
    let mut agent = agent(&[7]);
    expect(agent.observed(stuck()), "");
    expect(agent.assigned(set(1, [stopped(known(7))])), "control 7, report 7 stuck");
    expect(agent.observed(stuck()), "");
    expect(agent.resend(), "");
    agent.lost_touch();
    expect(agent.resend(), "");
    expect(agent.assigned(set(2, [])), "kill 7, report 7 stuck");
}

#[test]
fn an_end_that_waits_for_an_epilog_is_reported_until_the_run_is_stopped() {
    let ending = |cause| HostEvent::Ending(id(7), done(cause, ""));
    let mut agent = agent(&[7]);
    expect(agent.assigned(set(1, [known(7)])), "control 7");
    expect(agent.observed(ending(EndCause::NodeFailure)), "");
    expect(agent.observed(ending(EndCause::Exited)), "report 7 ending Exited");
    expect(agent.resend(), "report 7 ending Exited");
    expect(agent.assigned(set(2, [stopped(known(7))])), "control 7");
    expect(agent.resend(), "");
}

#[test]
fn a_reboot_needs_an_idle_node_and_a_current_set_and_happens_once() {
    let asking = |version, reboot| Assignment { reboot, ..set(version, []) };
    let mut agent = agent(&[7]);
    expect(agent.assigned(asking(2, 100)), "kill 7");
    agent.lost_touch();
    expect(agent.observed(ended(7, EndCause::Exited)), "forget 7");
    expect(agent.assigned(asking(1, 50)), "");
    expect(agent.assigned(Assignment { incarnation: "other".into(), ..asking(2, 100) }), "replace other");
    expect(agent.assigned(asking(2, 100)), "reboot 100");
    expect(agent.assigned(asking(3, 100)), "");
    expect(agent.assigned(asking(4, 200)), "reboot 200");
}

#[test]
fn a_suspension_is_reported_once_in_effect_and_until_confirmed() {
    let held = |suspension, suspension_confirmed| RunOrder { suspension, suspension_confirmed, ..known(7) };
    let mut agent = agent(&[7]);
    expect(agent.assigned(set(1, [held(2, false)])), "control 7");
    expect(agent.observed(HostEvent::Suspended(id(7), 1)), "");
    expect(agent.observed(HostEvent::Suspended(id(7), 2)), "report 7 suspension 2");
    expect(agent.resend(), "report 7 suspension 2");
    agent.assigned(set(2, [held(2, true)]));
    expect(agent.resend(), "");
}

#[test]
fn a_run_suspended_before_it_starts_waits_for_its_resumption() {
    let mut agent = agent(&[]);
    expect(agent.assigned(set(1, [RunOrder { suspension: 1, ..new(7) }])), "report 7 suspension 1");
    expect(agent.assigned(set(2, [known(7)])), "record 7");
}

#[test]
fn a_node_that_left_the_configuration_kills_its_runs() {
    let mut agent = agent(&[7]);
    expect(agent.removed(), "kill 7");
    expect(agent.observed(ended(7, EndCause::Exited)), "forget 7");
    expect(agent.assigned(set(9, [new(8)])), "record 8");
}

/// A set whose one run needs a lease of 40 s.
fn leased(version: u64, confirmed_ms: u64, order: RunOrder) -> Assignment {
    Assignment { confirmed_ms, ..set(version, [RunOrder { lease: 40, ..order }]) }
}

#[test]
fn a_run_starts_only_under_a_lease_that_counts_from_the_heartbeats_sending() {
    let mut agent = agent(&[]);
    expect(agent.at(1_000).assigned(leased(1, 0, new(7))), "");
    expect(agent.at(35_000).assigned(leased(1, 1_000, known(7))), "");
    expect(agent.at(36_000).assigned(leased(1, 35_000, known(7))), "record 7");
    expect(agent.at(80_000).observed(HostEvent::Recorded(id(7))), "");
    expect(agent.at(81_000).assigned(leased(1, 80_000, known(7))), "spawn 7, control 7 until 120000");
}

#[test]
fn only_a_current_set_that_wants_the_run_renews_its_lease() {
    let mut agent = agent(&[7]);
    expect(agent.assigned(leased(5, 0, known(7))), "control 7 until 0");
    expect(agent.assigned(leased(5, 1_000, known(7))), "control 7 until 41000");
    expect(agent.assigned(leased(6, 0, known(7))), "");
    expect(agent.assigned(leased(4, 2_000, known(7))), "");
    expect(agent.assigned(set(7, [known(7)])), "control 7");
    expect(agent.assigned(leased(8, 3_000, RunOrder { written_off: true, ..stopped(known(7)) })), "kill 7");
    expect(agent.observed(ended(7, EndCause::NodeFailure)), "report 7 NodeFailure");
}
