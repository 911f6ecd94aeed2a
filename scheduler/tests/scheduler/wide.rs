//! Runs of many nodes: what each report costs the others, and the steps that the nodes leave.

use muster_proto::pb::{self, EndCause, run_report::Kind};
use muster_proto::{JobId, step};
use muster_scheduler::{Event, Steps, keys};
use prost::Message;

use crate::world::{World, submission};

const NODES: usize = 50;

/// With job 1 started on every node, and no report made yet.
fn started(extra: &str) -> (World, pb::RunId) {
    let conf = format!("{extra}\nNodeName=n[1-{NODES}] RealMemory=1000\nPartitionName=p Nodes=ALL Default=YES\n");
    let mut world = World::new(&[("slurm.conf", &conf)]);
    world.ask("alice", submission(&format!("-N{NODES}")));
    world.plan();
    let run = world.state().job(JobId(1)).unwrap().run_id().unwrap();
    (world, run)
}

/// How often nodes are woken while each makes this report twice.
fn wakings(world: &mut World, run: pb::RunId, kind: &Kind) -> usize {
    let report = |node| {
        world.report(&format!("n{node}"), run, kind.clone());
        world.events.iter().filter(|event| matches!(event, Event::Node(_))).count()
    };
    (1..=NODES).flat_map(|node| [node; 2]).map(report).sum()
}

#[test]
fn only_the_last_report_wakes_the_other_nodes() {
    let (mut world, run) = started("Prolog=/site/prolog");
    assert_eq!(wakings(&mut world, run, &Kind::Ready(pb::Empty {})), 2 * NODES);
    let action = Some(pb::job_change::Action::Suspend(pb::Empty {}));
    world.ask("root", pb::user_command::Kind::Jobs(pb::JobChange { targets: vec![JobId(1).into()], action }));
    let sequence = world.state().assignment("n1").unwrap().runs[0].suspension;
    assert_eq!(wakings(&mut world, run, &Kind::Suspended(sequence)), 2 * NODES);
    assert!(world.state().job(JobId(1)).unwrap().suspension().unwrap().confirmed);
}

fn stored_steps(world: &World, run: pb::RunId) -> Vec<pb::StepSummary> {
    let (mut steps, prefix) = (Steps::default(), keys::steps(run.job_id(), run.number));
    let records = world.store.iter().filter(|(key, _)| key.starts_with(&prefix));
    records.for_each(|(_, record)| steps.add(pb::NodeSteps::decode(record.clone()).unwrap()));
    steps.into_summaries()
}

#[test]
fn the_nodes_parts_of_a_step_are_merged_and_outlast_the_jobs_purge() {
    let (mut world, run) = started("MinJobAge=10");
    let part = |started, code, cause: EndCause, peak_task| pb::StepSummary {
        started,
        ended: started + 10,
        tasks: 2,
        cpus: u32::MAX,
        exit: Some(pb::Exit { code, signal: 0 }),
        cause: cause.into(),
        usage: Some(pb::Usage { user_cpu_ms: 5, system_cpu_ms: 1, peak_memory: peak_task as u64 * 100, peak_task }),
        nodes: vec!["made up".into()],
        ..Default::default()
    };
    for (node, step) in [("n10", part(7, 1, EndCause::OutOfMemory, 3)), ("n2", part(5, 2, EndCause::Cancelled, 1))] {
        world.report(node, run, Kind::Done(pb::RunDone { steps: vec![step.clone(), step], ..Default::default() }));
    }
    world.ask("alice", {
        let action = Some(pb::job_change::Action::Cancel(pb::Empty {}));
        pb::user_command::Kind::Jobs(pb::JobChange { targets: vec![JobId(1).into()], action })
    });
    world.advance(60);
    assert!(world.state().job(JobId(1)).is_none());
    let usage = Some(pb::Usage { user_cpu_ms: 10, system_cpu_ms: 2, peak_memory: 300, peak_task: 3 });
    let nodes = vec!["n2".into(), "n10".into()];
    let whole = pb::StepSummary { ended: 17, tasks: 4, usage, nodes, ..part(5, 2, EndCause::OutOfMemory, 0) };
    assert_eq!(stored_steps(&world, run), [whole]);
}

#[test]
fn a_node_stores_only_so_much_and_the_script_is_among_it() {
    let (mut world, run) = started("");
    let step = |id| pb::StepSummary {
        id,
        name: if id == 10_001 { "é".repeat(9999) } else { "x".into() },
        ..Default::default()
    };
    let steps = [step::BATCH].into_iter().chain(0..20_000).map(step).collect();
    world.report("n1", run, Kind::Done(pb::RunDone { steps, ..Default::default() }));
    let steps = stored_steps(&world, run);
    assert_eq!((steps.len(), steps[0].id, steps[0].name.len(), steps[9999].id), (10_000, 10_001, 1024, step::BATCH));
}

#[test]
fn mail_past_the_outboxs_room_is_dropped_and_stops_no_job() {
    let (mut world, _) = started("MailProg=/site/mail");
    let texts = ["job-name", "comment", "account", "wckey", "output", "error", "input"];
    let options = texts.map(|option| format!("--{option}={}", "x".repeat(1024))).join(" ");
    let job = submission(&format!("{options} --mail-type=END"));
    let action = Some(pb::job_change::Action::Cancel(pb::Empty {}));
    let mut cancel_another = || {
        let id = JobId(world.ask("alice", job.clone()).job_id);
        let change = pb::JobChange { targets: vec![id.into()], action: action.clone() };
        world.ask("alice", pb::user_command::Kind::Jobs(change));
        assert!(world.state().job(id).unwrap().state().is_finished());
        !world.events.contains(&Event::MailDropped(id))
    };
    let kept = (0..5000).take_while(|_| cancel_another()).count();
    assert!((4000..5000).contains(&kept), "{kept}");
    assert_eq!(world.restored().state().owed_mails().count(), kept);
}
