use muster_proto::pb::Signal;

use super::Step::*;
use super::*;

fn control(order: RunOrder) -> Control {
    Control { order, kill_wait: 30, ..Control::default() }
}

#[test]
fn suspended_time_does_not_count_and_the_limit_can_change() {
    let start = Instant::now();
    let at = |offset| start + seconds(offset);
    let order = |time_limit, suspension| control(RunOrder { time_limit, suspension, ..Default::default() });
    let mut run = Lifecycle::new(start, None);
    assert_eq!(run.obey(&order(60, 1), at(10)), [SignalAll(SIGTSTP)]);
    assert_eq!(run.advance(at(11)), [Freeze { force: true }]);
    run.stopped();
    assert_eq!((run.suspended(), run.wake_at()), (Some(1), None));
    assert_eq!(run.obey(&order(60, 0), at(110)), [SignalAll(SIGCONT)]);
    assert_eq!(run.wake_at(), Some(at(160)));
    run.obey(&order(120, 0), at(111));
    assert_eq!(run.advance(at(219)), []);
    assert_eq!(run.advance(at(220)), [Announce(EndCause::TimeLimit)]);
    assert_eq!(run.advance(at(221)), [SignalAll(SIGCONT), SignalAll(SIGTERM)]);
    assert_eq!(run.advance(at(250)), []);
    assert_eq!(run.advance(at(251)), [SignalAll(SIGKILL)]);
    assert_eq!(run.cause(), EndCause::TimeLimit);
}

#[test]
fn the_warning_goes_by_the_limit_and_the_end_by_the_time_allowed_over_it() {
    let start = Instant::now();
    for (over_time, end) in [(30, Some(start + seconds(90))), (UNLIMITED, None)] {
        let mut run = Lifecycle::new(start, Some(WarningSignal { number: 12, seconds: 20, batch: false }));
        run.obey(&control(RunOrder { time_limit: 60, over_time, ..Default::default() }), start);
        assert_eq!(run.advance(start + seconds(39)), []);
        assert_eq!(run.advance(start + seconds(40)), [SignalSteps(12)]);
        assert_eq!(run.wake_at(), end);
    }
}

#[test]
fn a_grace_time_warns_once_and_only_shortens() {
    let start = Instant::now();
    let stop = |cause: EndCause, grace| {
        let ending = Ending { cause: cause.into(), grace, ..Default::default() };
        control(RunOrder { stop: Some(ending), ..Default::default() })
    };
    let mut run = Lifecycle::new(start, None);
    assert_eq!(run.obey(&stop(EndCause::Preempted, 60), start), [SignalAll(SIGCONT), SignalSteps(SIGTERM)]);
    assert_eq!(run.obey(&stop(EndCause::Preempted, 60), start + seconds(5)), []);
    assert_eq!(run.wake_at(), Some(start + seconds(60)));
    run.obey(&stop(EndCause::Cancelled, 0), start + seconds(6));
    assert_eq!(run.advance(start + seconds(6)), [Announce(EndCause::Cancelled)]);
    assert_eq!(run.cause(), EndCause::Exited);
}

#[test]
fn a_site_can_have_a_preempted_run_sent_its_own_warning() {
    let now = Instant::now();
    let stop = |warns, batch, cause: EndCause, grace| {
        let mut run =
            Lifecycle::new(now, Some(WarningSignal { number: 12, seconds: 20, batch })).warn_if_preempted(warns);
        let ending = Ending { cause: cause.into(), grace, ..Default::default() };
        run.obey(&control(RunOrder { stop: Some(ending), ..Default::default() }), now)
    };
    assert_eq!(stop(true, false, EndCause::Preempted, 60), [SignalAll(SIGCONT), SignalSteps(12)]);
    assert_eq!(stop(true, true, EndCause::Preempted, 0), [SignalScript(12)]);
    assert_eq!(stop(true, false, EndCause::Cancelled, 0), []);
    assert_eq!(stop(false, false, EndCause::Preempted, 60), [SignalAll(SIGCONT), SignalSteps(SIGTERM)]);
}

#[test]
fn a_suspended_run_is_killed_without_being_continued() {
    let now = Instant::now();
    let suspended = RunOrder { suspension: 1, ..Default::default() };
    let ending = Ending { cause: EndCause::Cancelled.into(), grace: 60, ..Default::default() };
    let signals = vec![Signal { sequence: 1, number: SIGCONT, scope: SignalScope::Full.into() }];
    for cause in [EndCause::Cancelled, EndCause::NodeFailure] {
        let mut run = Lifecycle::new(now, None);
        run.obey(&control(suspended.clone()), now);
        assert_eq!(run.obey(&control(RunOrder { signals: signals.clone(), ..suspended.clone() }), now), []);
        if cause == EndCause::Cancelled {
            assert_eq!(run.obey(&control(RunOrder { stop: Some(ending.clone()), ..suspended.clone() }), now), []);
        } else {
            run.abandon(now);
        }
        assert_eq!(run.advance(now), [Announce(cause)]);
        run.announced(now);
        assert_eq!(run.advance(now), [SignalAll(SIGKILL)]);
    }
}

#[test]
fn a_run_that_is_suspended_after_its_time_limit_gets_no_more_time() {
    let start = Instant::now();
    let order = |suspension| control(RunOrder { time_limit: 60, suspension, ..Default::default() });
    let mut run = Lifecycle::new(start, None);
    run.obey(&order(0), start);
    run.advance(start + seconds(60));
    assert_eq!(run.advance(start + seconds(61)), [SignalAll(SIGCONT), SignalAll(SIGTERM)]);
    run.obey(&order(1), start + seconds(62));
    assert_eq!(run.advance(start + seconds(62)), [SignalAll(SIGKILL)]);
    assert_eq!(run.cause(), EndCause::TimeLimit);
}

#[test]
fn a_lease_only_grows_and_its_end_kills_even_a_suspended_run() {
    let now = Instant::now();
    let until = |lease_ends| Control { lease_ends, ..control(RunOrder { suspension: 1, ..Default::default() }) };
    let mut run = Lifecycle::new(now, None);
    for (given, in_force) in [(Some(5), Some(5)), (None, None), (Some(9), Some(9)), (Some(0), Some(9))] {
        run.obey(&until(given), now);
        assert_eq!(run.lease_ends(), in_force);
    }
    assert_eq!(run.check_lease(8, now), []);
    assert_eq!(run.check_lease(9, now), [SignalAll(SIGKILL), Announce(EndCause::NodeFailure)]);
    assert_eq!(run.obey(&until(Some(99)), now), []);
    assert_eq!(run.advance(now + RECHECK), [KillJob]);
    assert_eq!(run.advance(now + NOTICE_WAIT), [SignalAll(SIGKILL)]);
    assert_eq!((run.cause(), run.detail(), run.lease_ends()), (EndCause::NodeFailure, LEASE_OVER, None));
}

#[test]
fn each_signal_is_delivered_once() {
    let now = Instant::now();
    let signals = [(1, SignalScope::Batch), (2, SignalScope::Steps), (3, SignalScope::Full)]
        .map(|(sequence, scope)| Signal { sequence, number: 10, scope: scope.into() });
    let first = |count| control(RunOrder { signals: signals[..count].into(), ..Default::default() });
    let mut run = Lifecycle::new(now, None);
    assert_eq!(run.obey(&first(1), now), [SignalScript(10)]);
    assert_eq!(run.obey(&first(3), now), [SignalSteps(10), SignalAll(10)]);
    assert_eq!(run.obey(&first(3), now), []);
}
