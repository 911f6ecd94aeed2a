mod corpus;
mod reservations;
mod submitting;

use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, Cause, JobRequest, JobTarget, TaskSet};
use proptest::prelude::*;

use super::scontrol::{Command, Jobs};
use super::*;

pub(crate) fn words(line: &str) -> Vec<OsString> {
    line.split_whitespace().map(Into::into).collect()
}

pub(crate) fn variables(line: &str) -> Vec<(OsString, OsString)> {
    line.split_whitespace().filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
}

pub(crate) fn context(variables: &[(OsString, OsString)]) -> Context<'_> {
    Context { variables, now: || jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC) }
}

fn cancel(line: &str) -> Result<scancel::Cancel, Error> {
    scancel::parse(&words(line), context(&[]), |name| name.map_or(Some(7), |name| name.parse().ok()))
}

fn control(line: &str) -> Result<Command, Error> {
    scontrol::parse(&words(line), context(&[])).map(|(_, command)| command)
}

fn target(id: u64, tasks: &[u32]) -> JobTarget {
    JobTarget {
        id,
        component: None,
        tasks: (!tasks.is_empty()).then(|| TaskSet::from_ascending(tasks.iter().copied())),
    }
}

#[test]
fn scancel_queries_only_with_a_filter() {
    let plain = cancel("3 4_2 -s kill").unwrap();
    assert_eq!((plain.query(), plain.signal, plain.targets), (None, None, vec![target(3, &[]), target(4, &[2])]));
    let signal = cancel("--me -b --signal SIGusr1").unwrap();
    assert_eq!(signal.signal, Some(pb::Signal { sequence: 0, number: 10, scope: pb::SignalScope::Batch.into() }));
    let filter = signal.query().unwrap();
    assert_eq!(
        (&filter.uids, filter.states().collect_vec()),
        (&vec![7], vec![pb::JobState::Running, pb::JobState::Suspended])
    );
    assert_eq!(cancel("--partition=").unwrap().query().unwrap().partitions, [""]);
    for line in ["", "-v", "0", "3.x", "3.batch", "-u nobody", "-t done", "-s NOPE 1", "--nodelist= --me"] {
        assert!(cancel(line).is_err(), "{line}");
    }
}

#[test]
fn scancel_keeps_steps_apart_from_jobs() {
    let mixed = cancel("-s KILL 3.0,4 5_2.1").unwrap();
    assert_eq!(mixed.steps.iter().join(" "), "3.0 5_2.1");
    assert_eq!((mixed.step_signal, mixed.is_for_steps_alone(), mixed.targets), (Some(9), false, vec![target(4, &[])]));
    assert!(cancel("--me 3.0").unwrap().is_for_steps_alone());
}

#[test]
fn scancel_forgives_jobs_that_are_over() {
    for (line, cause, expected) in [
        ("1", Cause::InvalidJobId, (None, 0)),
        ("-v 1", Cause::JobFinished, (Some("Job/step already completing or completed"), 0)),
        ("-s USR1 1", Cause::JobFinished, (Some("Invalid job id specified"), 1)),
        ("1", Cause::NotOwner, (Some("Access/permission denied"), 210)),
    ] {
        assert_eq!(cancel(line).unwrap().verdict(&cause.into()), expected, "{line}");
    }
}

#[test]
fn only_the_tasks_asked_for_are_named() {
    let job = pb::JobRecord { id: 5, array_id: 5, tasks: target(5, &[3, 4, 5]).tasks, ..Default::default() };
    assert_eq!(scancel::targets_of(&job, []), [target(5, &[3, 4, 5])]);
    assert_eq!(scancel::targets_of(&job, &[target(5, &[1, 4]), target(5, &[9])]), [target(5, &[4])]);
    assert_eq!(scancel::targets_of(&pb::JobRecord { id: 6, ..Default::default() }, []), [target(6, &[])]);
}

#[test]
fn scontrol_reads_abbreviated_commands() {
    let jobs = |action| Command::Jobs(Jobs::Ids(vec![target(7, &[])]), Box::new(action));
    let update = |change| Command::Update(Box::new(change));
    let request =
        JobRequest { partitions: Some("a".into()), nice: Some(-5), dependency: Some("".into()), ..Default::default() };
    let job_update = pb::JobUpdate { request: Some(request), time_limit_change: Some(-900), ..Default::default() };
    let nodes = vec!["n1".into(), "n2".into()];
    for (line, expected) in [
        ("SHO job -o 3", Command::Show(scontrol::Entity::Jobs, Some("3".into()))),
        ("requeueh JobId=7", jobs(Action::Requeue(pb::Requeue { hold: true }))),
        ("req 7", jobs(Action::Requeue(pb::Requeue { hold: false }))),
        ("update part=a job 7 nice=-5 dep= TimeLimit-=15", jobs(Action::Update(job_update))),
        (
            "up node=n[1-2] state=dra reason=x",
            update(Change::Nodes(pb::NodeChange {
                nodes,
                action: pb::NodeAction::Drain.into(),
                reason: "x".into(),
                ..Default::default()
            })),
        ),
        (
            "update PartitionName=p Nodes=n1",
            update(Change::Partition(pb::PartitionChange { name: "p".into(), settings: vec!["Nodes=n1".into()] })),
        ),
        ("update LicenseName=a Count=3", update(Change::License(pb::LicenseCount { name: "a".into(), count: 3 }))),
        ("top 7,8", Command::Top(vec![target(7, &[]), target(8, &[])])),
        ("wait_job 7", Command::WaitForJob(target(7, &[]))),
        ("errnumstr 2017", Command::ErrorText(2017)),
        ("completing", Command::Completing),
        ("-o", Command::FromInput),
        ("write batch_script 7 -", Command::WriteScript(target(7, &[]), Some("-".into()))),
    ] {
        assert_eq!(control(line), Ok(expected), "{line}");
    }
    for (line, start) in [
        ("nosuch", "invalid keyword: nosuch"),
        ("takeover", "scontrol: error: takeover is not supported"),
        ("ping now", "too many arguments for keyword:ping"),
        ("errnumstr x", "numeric arguments required"),
        ("wait_job 1,2", "too many arguments for keyword:wait_job"),
        ("update", "too few arguments for update keyword"),
        ("update JobId=7 StartTime=soon", "Invalid time specification (pos=0): soon"),
        ("update JobId=7 MailType=soon", "Invalid MailType: soon"),
        ("hold", "too few arguments for keyword:hold"),
        ("update JobId=7", "No changes specified"),
        ("update JobId=7 Bogus=1", "Update of this parameter is not supported: Bogus=1\nRequest aborted"),
        ("update JobId=7 TimeLimit=soon", "scontrol: error: Invalid TimeLimit value"),
        ("update NodeName=n1 State=DOWN", "You must specify a reason"),
    ] {
        assert!(control(line).unwrap_err().report("scontrol").starts_with(start), "{line}");
    }
}

proptest! {
    #[test]
    fn no_command_panics(line in "(update |hold |write |create |delete |res|u|fl|job=1 |node|lic|TimeL|State|-s|-t|[-+=_é1. ]){0,8}") {
        let _ = (control(&line), cancel(&line));
    }
}
