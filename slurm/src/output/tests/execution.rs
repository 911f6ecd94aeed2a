//! Prologs, failures to launch, ended steps and reboots.

use muster_proto::pb::EndCause;

use super::*;
use crate::output::node::Node;

fn ended(state: JobState, cause: EndCause, node: &str, detail: &str) -> pb::JobView {
    let mut job = running(1, "a");
    let record = job.record.as_mut().unwrap();
    let (cause, node, detail) = (cause.into(), node.into(), detail.into());
    record.ending = Some(Box::new(pb::Ending { cause, at: NOW, node, detail, ..Default::default() }));
    record.set_state(state);
    job
}

fn shown(job: &pb::JobView) -> String {
    show::job(&Job::new(job, &style()), false).text(true)
}

fn told(job: pb::JobView, steps: &[pb::StepSummary]) -> Vec<String> {
    why::sentences(&pb::Explanation { job: Some(job), ..Default::default() }, steps, &why::Names::new(), &style())
}

#[test]
fn a_job_out_of_memory_has_a_state_of_its_own() {
    let job = ended(JobState::OutOfMemory, EndCause::OutOfMemory, "", "");
    assert_eq!(list_jobs("-h -t oom -o %T/%t/%R", &[job]), "OUT_OF_MEMORY/OOM/(OutOfMemory)\n");
    assert_eq!(queue::parse_states("out_of_memory"), Ok(vec![JobState::OutOfMemory]));
}

#[test]
fn a_job_without_a_script_has_no_files() {
    let mut job = running(1, "a");
    assert!(shown(&job).contains("BatchFlag=1") && shown(&job).contains("StdOut="));
    job.spec.as_mut().unwrap().request.as_mut().unwrap().set_kind(pb::JobKind::Interactive);
    assert!(shown(&job).contains("BatchFlag=0") && !shown(&job).contains("Std"));
    assert_eq!(list_jobs("-h -O batchflag:", &[job]), "0\n");
}

#[test]
fn a_run_says_which_prologs_it_waits_for() {
    let mut job = running(1, "a");
    let run = job.record.as_mut().unwrap().run.as_mut().unwrap();
    (run.in_controller_prolog, run.nodes_in_prolog) = (true, 1);
    run.placement.as_mut().unwrap().shares[1].in_prolog = true;
    assert!(shown(&job).contains("JobState=RUNNING Reason=Prolog "));
    assert_eq!(told(job, &[])[1], "nothing of it starts before PrologSlurmctld and the prolog on n2 have passed");
}

#[test]
fn what_a_node_reported_is_shown_and_told() {
    for (state, cause, detail) in [
        (JobState::Failed, EndCause::PrologFailed, "/etc/prolog exited with 3"),
        (JobState::Failed, EndCause::LaunchFailed, "cannot open /out: Permission denied"),
        (JobState::Completed, EndCause::Exited, "/work does not exist, so it ran in /tmp"),
    ] {
        let job = ended(state, cause, "n2", detail);
        assert!(shown(&job).contains(&format!(" SystemComment=n2: {detail} ")), "{}", shown(&job));
        assert!(told(job, &[])[0].ends_with(&format!("({detail})")));
    }

    let mut held = ended(JobState::Pending, EndCause::UnknownUser, "n1", "");
    let record = held.record.as_mut().unwrap();
    record.previous_ending = record.ending.take();
    record.set_hold(pb::Hold::UnknownUser);
    assert!(shown(&held).contains("SystemComment=previous run: n1: the job's owner could not be looked up"));
    assert!(told(held, &[])[0].contains("could not look its owner up; `scontrol release 1`"));
}

#[test]
fn an_ended_job_is_told_with_its_steps() {
    let usage = pb::Usage { user_cpu_ms: 1200, system_cpu_ms: 50, peak_memory: 3 << 19, peak_task: 2 };
    let step = pb::StepSummary {
        name: "solve".into(),
        started: NOW - 70,
        ended: NOW,
        tasks: 4,
        exit: Some(pb::Exit { code: 3, signal: 0 }),
        usage: Some(usage),
        ..Default::default()
    };
    let sentences = told(ended(JobState::Failed, EndCause::Exited, "", ""), &vec![step; 23]);
    assert_eq!(
        sentences[2],
        "step 0 (solve, 4 tasks) failed with exit code 3 after 1:10, with 1.25 s of CPU time and a peak of 1.5M of \
         memory in task 2"
    );
    assert_eq!(sentences.last().unwrap(), "it had 3 more steps, which --json lists");
}

#[test]
fn a_reboot_shows_in_a_nodes_state() {
    for (cpus, asap, issued, expected) in [
        (4, false, 0, "alloc@ allocated@ allocated+reboot_requested"),
        (1, true, 0, "drng@ draining@ mixed+drain+reboot_requested"),
        (0, false, 0, "boot reboot idle+reboot_requested"),
        (0, true, NOW, "boot^ reboot^ down+drain+reboot_issued"),
    ] {
        let reboot =
            Some(pb::Reboot { asap, issued, next_state: pb::AfterReboot::Resume.into(), ..Default::default() });
        let view = pb::NodeView {
            config: Some(pb::NodeConfig { cpus: 4, ..Default::default() }),
            record: Some(pb::NodeRecord {
                report: Some(Default::default()),
                reboot,
                drain: asap,
                ..Default::default()
            }),
            allocated_cpus: cpus,
            ..Default::default()
        };
        let node = Node::new(&view);
        assert_eq!(format!("{} {} {}", node.state(false), node.state(true), node.full_state()), expected);
        assert!(show::node(node, None, &style()).text(false).contains("\n   NextState=RESUME\n"));
    }
}
