//! Stopping, suspending and signalling real processes, with and without their agent.

use std::process::Command;

use muster_agent::{Control, Host, HostEvent, RunSpec};
use muster_proto::pb::EndCause::{Cancelled, Exited, NodeFailure, Preempted, TimeLimit};
use muster_proto::pb::{self, RunOrder, SignalScope};
use nix::sys::signal::Signal::{SIGKILL, SIGUSR1};
use nix::sys::stat::Mode;

use crate::support::{AGENT, Node, RUN, Site, outcome, signal, state, stop, until};

const WAIT: &str = "echo $$ > script; while :; do sleep 100 & wait $!; done";
/// Leaves the session, loses its parent and ignores SIGTERM.
const DAEMON: &str = "(setsid sh -c 'trap \"\" TERM; echo $$ > daemon; exec sleep 100' &)
    until [ -s daemon ]; do sleep 0.01; done";

fn limit(time_limit: u32) -> RunOrder {
    RunOrder { time_limit, ..Default::default() }
}

#[tokio::test]
async fn a_daemon_does_not_outlive_its_script() {
    let site = Site::new();
    assert_eq!(outcome(&site.start(DAEMON).await.done().await), (Exited, 0, 0));
    assert_eq!(state(site.pid("daemon").await), None);
}

#[tokio::test]
async fn a_cancelled_job_is_told_why_then_terminated_then_killed() {
    let site = Site::new();
    let mut node = site.start(&format!("trap 'echo got TERM' TERM; {DAEMON}; {WAIT}")).await;
    site.pid("script").await;
    node.order(stop(Cancelled, 0), 2);
    assert_eq!(outcome(&node.done().await), (Exited, 0, 9));
    let output = site.output();
    assert!(output.starts_with("slurmstepd-n1: error: *** JOB 7 ON n1 CANCELLED AT 2"), "{output}");
    assert!(output.contains("got TERM") && !output.contains("DUE TO"), "{output}");
    assert_eq!(state(site.pid("daemon").await), None);
}

#[tokio::test]
async fn a_script_is_spared_until_its_grace_time_ends() {
    let site = Site::new();
    let mut node = site.start(&format!("trap 'echo continued' CONT; {WAIT}")).await;
    site.pid("script").await;
    node.order(stop(Preempted, 100), 100);
    until(|| site.output().contains("continued")).await;
    assert!(!site.output().contains("CANCELLED"));
    node.order(stop(Preempted, 1), 100);
    assert_eq!(outcome(&node.done().await), (Exited, 0, 15));
    assert!(site.output().contains("DUE TO PREEMPTION ***"));
}

#[tokio::test]
async fn the_time_limit_holds_without_an_agent() {
    let site = Site::new();
    let mut node = site.host();
    let control = Control { order: limit(2), kill_wait: 100, ..Default::default() };
    let launch = site.launch(WAIT, |_, _| {});
    node.0.record(RunSpec { id: RUN, launch, control, ..Default::default() });
    node.event().await;
    node.0.spawn(RUN);
    let script = site.pid("script").await;
    drop(node);
    until(|| state(script).is_none()).await;
    assert!(site.output().contains("DUE TO TIME LIMIT ***"));
    let mut node = site.host();
    assert_eq!(node.0.adopt(), [RUN]);
    assert_eq!(outcome(&node.done().await), (TimeLimit, 0, 15));
}

#[tokio::test]
async fn a_job_may_run_over_its_limit_by_the_time_allowed() {
    let site = Site::new();
    let mut node = site.start("sleep 1.5; echo over; sleep 100").await;
    node.order(RunOrder { over_time: 3, ..limit(1) }, 100);
    assert_eq!(outcome(&node.done().await), (TimeLimit, 0, 15));
    assert!(site.output().starts_with("over\n"));
}

#[tokio::test]
async fn an_output_that_hangs_does_not_hold_up_the_end() {
    for (order, cause) in [(stop(Cancelled, 0), Exited), (limit(1), TimeLimit)] {
        let site = Site::new();
        nix::unistd::mkfifo(&site.path("slurm-7.out"), Mode::S_IRWXU).unwrap();
        let mut node = site.start("true").await;
        until(|| site.spool().join(format!("runs/{RUN}/slurm_script")).exists()).await;
        node.order(order, 100);
        assert_eq!(outcome(&node.done().await), (cause, 0, 15));
    }
}

#[tokio::test]
async fn suspension_stops_every_process_until_it_is_lifted() {
    let site = Site::new();
    let mut node = site.start(&format!("{DAEMON}; trap 'exit 3' TERM; {WAIT}")).await;
    let pids = [site.pid("script").await, site.pid("daemon").await];
    let suspension = |suspension| RunOrder { suspension, ..Default::default() };
    node.order(suspension(1), 100);
    assert_eq!(node.event().await, HostEvent::Suspended(RUN, 1));
    assert_eq!(pids.map(state), [Some('T'); 2]);
    node.order(suspension(0), 100);
    until(|| pids.map(state) == [Some('S'); 2]).await;
    node.order(suspension(2), 100);
    assert_eq!(node.event().await, HostEvent::Suspended(RUN, 2));
    node.order(RunOrder { suspension: 2, ..stop(Cancelled, 0) }, 100);
    assert_eq!(outcome(&node.done().await), (Exited, 0, 9));
}

#[tokio::test]
async fn an_adopted_run_gets_each_signal_once() {
    let site = Site::new();
    let mut node = site.start(&format!("trap 'echo USR1' USR1; trap 'exit 4' TERM; {WAIT}")).await;
    site.pid("script").await;
    let signals = vec![pb::Signal { sequence: 1, number: SIGUSR1 as i32, scope: SignalScope::Batch.into() }];
    node.order(RunOrder { signals: signals.clone(), ..Default::default() }, 100);
    until(|| site.output() == "USR1\n").await;
    drop(node);
    let mut node = site.host();
    assert_eq!(node.0.adopt(), [RUN]);
    node.order(RunOrder { signals, ..stop(Cancelled, 0) }, 100);
    assert_eq!(outcome(&node.done().await), (Exited, 4, 0));
    assert_eq!(site.output().matches("USR1").count(), 1);
}

#[tokio::test]
async fn a_record_without_a_supervisor_is_lost_and_not_started() {
    let site = Site::new();
    site.host().record(site.launch("true", |_, _| {})).await;
    let mut node = site.host();
    assert_eq!(node.0.adopt(), [RUN]);
    assert_eq!(node.done().await.cause(), NodeFailure);
    assert!(!site.path("slurm-7.out").exists());
}

#[tokio::test]
async fn a_killed_supervisors_processes_are_ended_before_the_run_is_lost() {
    let site = Site::new();
    let body = format!("{DAEMON}; echo $PPID > supervisor; exec env -i /bin/bash -c '{WAIT}'");
    let mut node = site.start(&body).await;
    let pids = [site.pid("script").await, site.pid("daemon").await];
    signal(site.pid("supervisor").await, SIGKILL);
    assert_eq!(node.done().await.cause(), NodeFailure);
    assert_eq!(pids.map(state), [None; 2]);
}

#[tokio::test]
async fn end_runs_waits_for_the_processes() {
    let site = Site::new();
    let mut node = site.start(&format!("{DAEMON}; {WAIT}")).await;
    let pids = [site.pid("script").await, site.pid("daemon").await];
    assert!(Command::new(AGENT).args(["end-runs", "--spool"]).arg(site.spool()).status().unwrap().success());
    assert_eq!(pids.map(state), [None; 2]);
    assert_eq!(node.done().await.cause(), NodeFailure);
}

async fn spawn_with_lease(site: &Site, node: &mut Node, body: &str, lease_ends: u64) {
    let control = Control { lease_ends: Some(lease_ends), kill_wait: 100, ..Default::default() };
    node.0.record(RunSpec { id: RUN, launch: site.launch(body, |_, _| {}), control, ..Default::default() });
    node.event().await;
    node.0.spawn(RUN);
}

#[tokio::test]
async fn a_lease_ends_a_suspended_run_and_its_daemon_without_an_agent() {
    let site = Site::new();
    let mut node = site.host();
    let lease_ends = node.0.clock() + 4000;
    spawn_with_lease(&site, &mut node, &format!("trap '' TERM; {DAEMON}; {WAIT}"), lease_ends).await;
    let pids = [site.pid("script").await, site.pid("daemon").await];
    let order = RunOrder { suspension: 1, ..Default::default() };
    node.0.control(RUN, Control { order, lease_ends: Some(0), ..Default::default() });
    assert_eq!(node.event().await, HostEvent::Suspended(RUN, 1));
    drop(node);
    until(|| pids.map(state) == [None; 2]).await;
    let mut node = site.host();
    assert!(node.0.clock() >= lease_ends);
    node.0.adopt();
    assert_eq!(outcome(&node.done().await), (NodeFailure, 0, 9));
    assert!(site.output().contains("DUE TO NODE FAILURE: THE NODE'S LEASE RAN OUT ***"), "{}", site.output());
}

#[tokio::test]
async fn a_script_does_not_start_past_its_lease_unless_that_is_renewed() {
    for (renewal, cause) in [(None, NodeFailure), (Some(60_000), Exited)] {
        let site = Site::new();
        let mut node = site.host();
        let now = node.0.clock();
        spawn_with_lease(&site, &mut node, "touch ran", now).await;
        node.0.control(RUN, Control { lease_ends: Some(now + renewal.unwrap_or(0)), ..Default::default() });
        assert_eq!((node.done().await.cause(), site.path("ran").exists()), (cause, renewal.is_some()));
    }
}
