use jiff::tz::TimeZone;
use muster_proto::pb::{EndCause, Exit, JobState, Period, TaskSet};
use muster_proto::{MILLION, step};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::options::tests::{variables, words};
use crate::options::{Context, Error, StepTarget, sacct};

/// 2027-01-15T08:00:00 in UTC.
pub(crate) const NOW: i64 = 1_800_000_000;
const MIDNIGHT: i64 = NOW - 8 * 3600;

pub(crate) fn clock() -> jiff::ZonedDateTime {
    jiff::Timestamp::from_second(NOW).unwrap().to_zoned_datetime(TimeZone::UTC)
}

pub(crate) fn site() -> pb::SiteConfig {
    let accounting = pb::AccountingConfig { tres: vec!["gres/gpu".into()], ..Default::default() };
    pb::SiteConfig { cluster_name: "demo".into(), accounting: Some(accounting), ..Default::default() }
}

fn parse(line: &str) -> Result<Sacct, Error> {
    let uid_of = |name: Option<&str>| name.map_or(Some(1000), |name| name.parse().ok());
    sacct::parse(&words(line), Context { variables: &variables(line), now: clock }, uid_of, |name| name.parse().ok())
}

fn filter(line: &str) -> pb::HistoryFilter {
    parse(line).unwrap().filter.unwrap()
}

fn printed(line: &str, runs: &[pb::RunView]) -> String {
    let (sacct, mut out) = (parse(line).unwrap(), Vec::new());
    let mut printer = Printer::begin(&sacct, Style::new(NOW, TimeZone::UTC), &site(), &mut out).unwrap();
    runs.chunks(1).for_each(|piece| printer.add(piece, &mut out).unwrap());
    printer.finish(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// The rows, with blanks between them.
fn rows(line: &str, runs: &[pb::RunView]) -> String {
    printed(&format!("-nP {line}"), runs).lines().join(" ")
}

fn record(run: &mut pb::RunView) -> &mut pb::JobRecord {
    run.job.as_mut().unwrap().record.as_mut().unwrap()
}

fn request(run: &mut pb::RunView) -> &mut pb::JobRequest {
    run.job.as_mut().unwrap().spec.as_mut().unwrap().request.as_mut().unwrap()
}

fn pending(id: u64) -> pb::RunView {
    let owner = pb::User { uid: 1000, gid: 100, name: "ann".into(), group: "lab".into() };
    let request =
        pb::JobRequest { name: Some("a-long-job-name".into()), account: Some("physics".into()), ..Default::default() };
    let memory = Some(pb::MemoryAmount { mebibytes: 384, per: pb::MemoryScope::Cpu.into() });
    let footprint =
        pb::Footprint { nodes: 2, cpus: 4, total_memory: 1536, memory, time_limit: 600, ..Default::default() };
    let job = pb::JobView {
        record: Some(pb::JobRecord { id, submitted: NOW - 600, eligible: NOW - 600, ..Default::default() }),
        spec: Some(pb::JobSpec { owner: Some(owner), request: Some(request), ..Default::default() }),
        footprint: Some(footprint),
        ..Default::default()
    };
    pb::RunView { job: Some(job), ..Default::default() }
}

fn running(id: u64) -> pb::RunView {
    let gres = vec![pb::GresShare { name: "gpu".into(), model: "a100".into(), count: 1, ..Default::default() }];
    let share =
        |node: &str| pb::Share { node: node.into(), cpus: 2, memory: 768, gres: gres.clone(), ..Default::default() };
    let shares = vec![share("n1"), share("n2")];
    let placement = Some(pb::Placement { partition: "cpu".into(), time_limit: 600, shares, ..Default::default() });
    let mut run = pending(id);
    record(&mut run).set_state(JobState::Running);
    record(&mut run).run =
        Some(Box::new(pb::Run { placement, started: NOW - 300, billing: 4 * MILLION, ..Default::default() }));
    run
}

fn ended(id: u64, state: JobState, cause: EndCause, exit: Option<(i32, i32)>) -> pb::RunView {
    let mut view = running(id);
    let record = record(&mut view);
    let run = record.run.as_mut().unwrap();
    (run.stopped, run.exit) = (NOW - 200, exit.map(|(code, signal)| Exit { code, signal }));
    let by_user = (cause == EndCause::Cancelled).then(|| pb::User { uid: 7, ..Default::default() });
    record.ending = Some(Box::new(pb::Ending { cause: cause.into(), by_user, ..Default::default() }));
    record.ended = if state == JobState::Completing { 0 } else { NOW - 190 };
    record.set_state(state);
    view
}

/// A script that ran a step on both nodes, one that failed and one that crashed.
fn with_steps(id: u64) -> pb::RunView {
    let step = |id, name: &str, nodes: &[&str], cpus, (code, signal), (started, ended): (i64, i64)| pb::StepSummary {
        id,
        name: name.into(),
        nodes: nodes.iter().map(|node| node.to_string()).collect(),
        tasks: nodes.len() as u32,
        cpus,
        exit: Some(Exit { code, signal }),
        started: NOW - started,
        ended: NOW - ended,
        usage: Some(pb::Usage { user_cpu_ms: 20_000, system_cpu_ms: 25, peak_memory: 100_100 << 10, peak_task: 0 }),
        ..Default::default()
    };
    let steps = vec![
        step(0, "solve", &["n1", "n2"], 4, (0, 0), (299, 250)),
        step(1, "check", &["n2"], 1, (2, 0), (250, 210)),
        step(2, "plot", &["n1"], 1, (0, 11), (210, 201)),
        step(step::BATCH, "batch", &["n1"], 2, (0, 0), (300, 200)),
    ];
    pb::RunView { steps, ..ended(id, JobState::Completed, EndCause::Exited, Some((0, 0))) }
}

fn in_array(mut run: pb::RunView, id: u64, tasks: impl IntoIterator<Item = u32>) -> pb::RunView {
    (record(&mut run).array_id, record(&mut run).tasks) = (id, Some(TaskSet::from_ascending(tasks)));
    run.job.as_mut().unwrap().array = Some(pb::ArrayRecord { id, throttle: 2, ..Default::default() });
    run
}

#[test]
fn the_usual_listing_has_each_run_and_then_its_steps() {
    let runs = [with_steps(6), ended(7, JobState::Cancelled, EndCause::Cancelled, Some((0, 15))), running(8)];
    let expected = concat!(
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode \n",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- \n",
        "6            a-long-jo+        cpu    physics          4  COMPLETED      0:0 \n",
        "6.batch           batch               physics          2  COMPLETED      0:0 \n",
        "6.0               solve               physics          4  COMPLETED      0:0 \n",
        "6.1               check               physics          1     FAILED      2:0 \n",
        "6.2                plot               physics          1  CANCELLED     0:11 \n",
        "7            a-long-jo+        cpu    physics          4 CANCELLED+      0:0 \n",
        "7.batch           batch               physics          2  CANCELLED     0:15 \n",
        "8            a-long-jo+        cpu    physics          4    RUNNING      0:0 \n",
        "8.batch           batch               physics          2    RUNNING      0:0 \n",
    );
    assert_eq!(printed("", &runs), expected);
}

#[test]
fn every_outcome_has_slurms_state_and_exit() {
    use {EndCause as C, JobState as S};
    for (state, cause, exit, requeue, expected) in [
        (S::Failed, C::Exited, Some((3, 0)), false, "FAILED|3:0 FAILED|3:0"),
        (S::Timeout, C::TimeLimit, Some((0, 15)), false, "TIMEOUT|0:0 CANCELLED|0:15"),
        (S::NodeFail, C::NodeFailure, None, false, "NODE_FAIL|0:0 CANCELLED|"),
        (S::Failed, C::PrologFailed, None, false, "FAILED|0:0"),
        (S::Completing, C::Exited, Some((0, 0)), false, "COMPLETED|0:0 COMPLETED|0:0"),
        (S::Completing, C::Cancelled, None, false, "CANCELLED by 7|0:0 CANCELLED|"),
        (S::Completing, C::NodeFailure, None, true, "REQUEUED|0:0 CANCELLED|"),
        (S::Cancelled, C::Requeued, Some((0, 15)), true, "REQUEUED|0:0 CANCELLED|0:15"),
        (S::Preempted, C::Preempted, Some((0, 15)), true, "PREEMPTED|0:0 CANCELLED|0:15"),
    ] {
        let mut run = pb::RunView { requeued: requeue && state != S::Completing, ..ended(1, state, cause, exit) };
        record(&mut run).ending.as_mut().unwrap().requeue = requeue;
        assert_eq!(rows("-o State,ExitCode", &[run]), expected);
    }
    let mut starved = ended(1, S::OutOfMemory, C::OutOfMemory, Some((0, 9)));
    starved.steps = vec![pb::StepSummary { id: step::BATCH, cause: C::OutOfMemory.into(), ..Default::default() }];
    assert_eq!(rows("-o State,ExitCode", &[starved]), "OUT_OF_MEMORY|0:125 OUT_OF_MEMORY|0:125");
}

#[test]
fn jobs_without_a_run_have_no_start_and_no_nodes() {
    let (mut held, mut dropped) = (pending(1), pending(2));
    record(&mut held).set_hold(pb::Hold::User);
    record(&mut held).eligible = 0;
    record(&mut dropped).set_state(JobState::Cancelled);
    record(&mut dropped).ended = NOW - 540;
    let runs = [held, dropped, in_array(pending(3), 3, 1..=4)];
    assert_eq!(
        rows("-o JobID,Start,End,Reserved,NodeList,Reason,AllocTRES", &runs),
        "1|Unknown|Unknown|00:00:00|None assigned|JobHeldUser| \
         2|None|2027-01-15T07:51:00|00:01:00|None assigned|None| \
         3_[1-4%2]|Unknown|Unknown|00:10:00|None assigned|None|"
    );
}

#[test]
fn usage_is_shown_as_far_as_it_is_known() {
    let runs = [with_steps(6)];
    assert_eq!(
        rows("-o Elapsed,CPUTime,TotalCPU,AveCPU,MaxRSS,MaxRSSNode,AveRSS,MaxVMSize,DerivedExitCode", &runs[..]),
        "00:01:40|00:06:40|01:20.100||||||2:0 \
         00:01:40|00:03:20|00:20.025|00:00:20|100100K|n1|100100K|| \
         00:00:49|00:03:16|00:20.025|00:00:10|100100K|||| \
         00:00:40|00:00:40|00:20.025|00:00:20|100100K|n2|100100K|| \
         00:00:09|00:00:09|00:20.025|00:00:20|100100K|n1|100100K||"
    );
    assert_eq!(rows("-j 6.0 -o TRESUsageInMax,TRESUsageInTot", &runs), "mem=100100K|cpu=00:00:20");
    assert_eq!(rows("-X -o AllocTRES", &runs), "billing=4,cpu=4,gres/gpu=2,mem=1.50G,node=2");
    assert_eq!(rows("-j 6.batch,6.1 -o AllocTRES", &runs), "cpu=2,gres/gpu=1,mem=768M,node=1 cpu=1,mem=384M,node=1");
    for (option, expected) in
        [("--units=k", "1572864K|100100K"), ("--units G", "1.50G|0.10G"), ("--noconvert", "1536M|102502400")]
    {
        let sizes =
            rows(&format!("-X -o ReqMem {option}"), &runs) + "|" + &rows(&format!("-j 6.0 -o MaxRSS {option}"), &runs);
        assert_eq!(sizes, expected);
    }
    assert!(filter("-X -o DerivedExitCode").with_steps && !filter("-X").with_steps);
}

#[test]
fn suspensions_and_truncation_shorten_the_elapsed_time() {
    let mut suspended = running(1);
    record(&mut suspended).set_state(JobState::Suspended);
    let run = record(&mut suspended).run.as_mut().unwrap();
    (run.time_suspended, run.suspension) = (10, Some(pb::Suspension { since: NOW - 50, ..Default::default() }));
    assert_eq!(rows("-o State,ElapsedRaw,Suspended", &[suspended]), "SUSPENDED|240|00:01:00 SUSPENDED|240|00:01:00");
    assert_eq!(
        rows("-T -S 07:55:55 -E 07:56:10 -o JobID,ElapsedRaw", &[with_steps(6), running(8)]),
        "6|15 6.batch|15 6.1|15 8|15 8.batch|15"
    );
}

#[test]
fn columns_take_widths_and_abbreviations() {
    let expected = concat!(
        "    State     State JobName   Start Ela \n",
        "--------- --------- ------- ------- --- \n",
        "  RUNNING   RUNNING a-long+ 2027-01 00:05:00 \n",
    );
    assert_eq!(printed("-X -o state,STATE%9 --fields jobn%-7,s%7,e%3", &[running(1)]), expected);
    assert_eq!(printed("-p --delimiter=:: -o user -b", &[]), "User::JobID::State::ExitCode::\n");
    let all = printed("-P -o all", &[with_steps(1)]);
    assert!(all.lines().all(|line| line.split('|').count() == 109), "{all}");
    assert_eq!(field_names().split_whitespace().join("|"), all.lines().next().unwrap());
    assert_eq!(parse("-l").unwrap().table.columns.len(), 54);
    let variables = variables("SACCT_FORMAT=user,uid");
    let columns = |line| {
        let sacct = sacct::parse(&words(line), Context { variables: &variables, now: clock }, |_| None, |_| None);
        sacct.unwrap().table.columns.len()
    };
    assert_eq!((columns(""), columns("-b")), (2, 3));
}

#[test]
fn users_text_forges_no_line_and_no_field() {
    let mut run = running(1);
    request(&mut run).name = Some("x|COMPLETED\n2,é".into());
    let runs = [run];
    assert_eq!(rows("-X -o JobName,State", &runs), "x?COMPLETED?2,é|RUNNING");
    assert_eq!(rows("-X --delimiter=, -o JobName,State", &runs), "x|COMPLETED?2?é,RUNNING");
}

#[test]
fn the_window_depends_on_whether_jobs_and_states_are_named() {
    let soon = NOW + 10;
    for (line, expected) in [
        ("", Some((MIDNIGHT, soon))),
        ("-j 1", None),
        ("-j 1 -s R", Some((0, soon))),
        ("-s R", Some((NOW, soon))),
        ("-s R -S 07:00", Some((NOW - 3600, NOW - 3600))),
        ("-j 1 -E 07:00", Some((0, NOW - 3600))),
        ("-S 01/14 -E tomorrow", Some((MIDNIGHT - 86_400, MIDNIGHT + 86_400))),
        ("--starttime 2027-01-15T06:00 --endtime now", Some((NOW - 7200, soon))),
    ] {
        assert_eq!(filter(line).period, expected.map(|(from, until)| Period { from, until }), "{line}");
    }
}

#[test]
fn options_become_a_filter() {
    for (line, uids) in [("", &[1000][..]), ("-j 1", &[]), ("-a -u 5,6", &[5, 6]), ("-u 5 -a", &[]), ("-u -1", &[])] {
        assert_eq!(filter(line).uids, uids, "{line}");
    }
    let targets = filter("-j 9_3 -j 9_1.batch,4_2,4,").targets;
    let tasks = Some(TaskSet::from_ascending([1, 3]));
    assert_eq!(targets, [muster_proto::JobId(4).into(), pb::JobTarget { id: 9, tasks, component: None }]);
    let wanted = filter("-s f,RQ,bf -A Physics -N n[1-2] -D");
    assert_eq!((wanted.states().collect_vec(), wanted.requeued), (vec![JobState::Failed], true));
    assert_eq!((wanted.accounts, wanted.nodes.len(), wanted.every_run), (vec!["physics".to_owned()], 2, true));
    assert_eq!(parse("-s BOOT_FAIL").unwrap().filter, None);
}

#[test]
fn the_command_itself_picks_steps_and_sizes() {
    let mut other = pending(2);
    (request(&mut other).constraint, request(&mut other).wckey) = (Some("big&fast".into()), Some("w".into()));
    let runs = [in_array(with_steps(6), 5, [1]), other];
    for (line, expected) in [
        ("-j 5_1.batch,6.1,2.extern", "5_1.batch 5_1.1"),
        ("-X -j 5.0", "5_1"),
        ("-j 5 -N n2", "5_1 5_1.0 5_1.1"),
        ("-X -i 2", "5_1"),
        ("-X -I 5-1k", ""),
        ("-X -k 10", "5_1 2"),
        ("-X -k 1 -K 9", ""),
        ("-X -C fast,big -W w", "2"),
        ("-X -C bi", ""),
        ("-X -F SchedMain", "5_1"),
        ("-X -s PD", "2"),
    ] {
        assert_eq!(rows(&format!("-o JobID {line}"), &runs), expected, "{line}");
    }
}

#[test]
fn faults_name_their_cause() {
    for (line, text) in [
        ("-j abc", "sacct: fatal: Bad job/step specified: abc"),
        ("-o nosuch", "sacct: error: Invalid field requested: \"nosuch\""),
        ("-s nope", "sacct: fatal: unrecognized job state value 'nope'"),
        ("-s CG", "sacct: fatal: job state CG is not supported"),
        ("-u nosuch", "sacct: error: Invalid user id: nosuch"),
        ("-S never", "Invalid time specification (pos=0): never"),
        ("-S 09:00", "sacct: error: Start time (2027-01-15T09:00:00) requested is after end time"),
        ("-nu 5 -o Account%256 | tail -1", "sacct: invalid option -- '1'"),
        ("12", "sacct: error: Unknown arguments:\nsacct: error:  12"),
        ("--units=x", "sacct: error: Invalid unit type 'x'"),
        ("-i 3-2", "sacct: error: Invalid numeric value \"3-2\""),
        ("-l -o user", "sacct: fatal: Options -o(--format) and -l(--long)"),
        ("--yaml", "sacct: error: --yaml is not supported"),
    ] {
        let report = parse(line).unwrap_err().report("sacct");
        assert!(report.starts_with(text), "{line}: {report}");
    }
}

#[test]
fn json_is_one_document_however_the_runs_arrive() {
    let read = |runs: &[_]| serde_json::from_str::<Value>(&printed("--json", runs)).unwrap();
    let whole = read(&[with_steps(6), in_array(pending(7), 7, 1..=4)]);
    for (path, expected) in [
        ("/meta/Slurm/version/minor", json!(5)),
        ("/errors", json!([])),
        ("/jobs/0/state/current", json!("COMPLETED")),
        ("/jobs/0/time/elapsed", json!(100)),
        ("/jobs/0/tres/allocated/4", json!({ "type": "gres", "name": "gpu", "id": 1001, "count": 2 })),
        ("/jobs/0/steps/0/step/id", json!("batch")),
        ("/jobs/0/steps/1/tres/requested/max/0/count", json!(102_502_400)),
        ("/jobs/0/steps/2/exit_code", json!({ "status": "ERROR", "return_code": 2 })),
        ("/jobs/0/steps/3/exit_code/signal/signal_id", json!(11)),
        ("/jobs/1/array/task", json!("1-4")),
    ] {
        assert_eq!(whole.pointer(path), Some(&expected), "{path}");
    }
    assert_eq!((&read(&[])["jobs"], &read(&[])["errors"][0]["error_number"]), (&json!([]), &json!(9003)));
}

#[test]
fn seff_sets_usage_against_the_allocation() {
    let report = |run| crate::seff::report(&run, Style::new(NOW, TimeZone::UTC), &site()).unwrap();
    let expected = "Job ID: 6\nArray Job ID: 5_1\nCluster: demo\nUser/Group: ann/lab\nState: COMPLETED (exit code 0)\n\
        Nodes: 2\nCores per node: 2\nCPU Utilized: 00:01:20\nCPU Efficiency: 20.02% of 00:06:40 core-walltime\n\
        Job Wall-clock time: 00:01:40\nMemory Utilized: 195.51 MB (estimated maximum)\n\
        Memory Efficiency: 12.73% of 1.50 GB (384.00 MB/core)\n";
    let task = in_array(with_steps(6), 5, [1]);
    assert!(!crate::seff::is_meant(StepTarget::parse("5").unwrap(), &task));
    assert_eq!(report(task), expected);
    assert!(report(pending(1)).ends_with("node: 2\nEfficiency not available for jobs in the PENDING state.\n"));
    assert!(report(running(1)).ends_with("misleading for RUNNING jobs.\n"));
}

proptest! {
    #[test]
    fn no_option_makes_it_panic(line in "(-[jsSEoiIkKT] |--units=|[0-9]{1,20}|[-_.,% é]|now|all|st|P){0,9}") {
        if parse(&line).is_ok() {
            printed(&line, &[with_steps(1), pb::RunView::default()]);
        }
    }
}
