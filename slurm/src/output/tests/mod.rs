mod documents;
mod execution;
mod fields;
mod reservations;
mod steps;

use std::ffi::OsString;

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::pb::{self, JobState, Reason, TaskSet};
use proptest::prelude::*;

use super::format::{Field, Format, Layout, Sort};
use super::job::Job;
use super::text::Style;
use super::*;
use crate::options::{Context, sinfo, sprio, squeue};

/// 2027-01-15T08:00:00 in UTC.
const NOW: i64 = 1_800_000_000;

fn style() -> Style {
    Style::new(NOW, TimeZone::UTC)
}

fn words(line: &str) -> Vec<OsString> {
    line.split_whitespace().map_into().collect()
}

fn context(variables: &[(OsString, OsString)]) -> Context<'_> {
    Context { variables, now: jiff::ZonedDateTime::now }
}

fn uid_of(name: Option<&str>) -> Option<u32> {
    name.is_none_or(|name| name == "ann").then_some(1000)
}

fn waiting(id: u64, name: &str, priority: u32) -> pb::JobView {
    let owner = pb::User { uid: 1000, gid: 100, name: "ann".into(), group: "lab".into() };
    let request = pb::JobRequest { name: Some(name.into()), work_dir: Some("/work".into()), ..Default::default() };
    let parsed =
        pb::ParsedRequest { partitions: Some(pb::NameList { names: vec!["cpu".into()] }), ..Default::default() };
    let spec = pb::JobSpec { owner: Some(owner), request: Some(request), parsed: Some(parsed), ..Default::default() };
    pb::JobView {
        asked: None,
        record: Some(pb::JobRecord { id, submitted: NOW - 600, eligible: NOW - 600, ..Default::default() }),
        spec: Some(spec),
        footprint: Some(pb::Footprint { nodes: 1, cpus: 2, tasks: 1, time_limit: 5400, ..Default::default() }),
        outlook: Some(pb::Outlook { reason: Reason::Priority.into(), priority, ..Default::default() }),
        array: None,
    }
}

fn running(id: u64, name: &str) -> pb::JobView {
    let shares = ["n1", "n2"].map(|node| pb::Share { node: node.into(), cpus: 1, ..Default::default() }).to_vec();
    let placement = pb::Placement { partition: "cpu".into(), time_limit: 5400, shares, ..Default::default() };
    let mut job = pb::JobView { outlook: None, ..waiting(id, name, 0) };
    let record = job.record.as_mut().unwrap();
    record.set_state(JobState::Running);
    record.run = Some(Box::new(pb::Run { placement: Some(placement), started: NOW - 75, ..Default::default() }));
    job
}

fn in_array(mut job: pb::JobView, id: u64, tasks: impl IntoIterator<Item = u32>) -> pb::JobView {
    let record = job.record.as_mut().unwrap();
    (record.array_id, record.tasks) = (id, Some(TaskSet::from_ascending(tasks)));
    pb::JobView { array: Some(pb::ArrayRecord { id, throttle: 2, ..Default::default() }), ..job }
}

fn table<R>(fields: &[Field<R>], format: &Format, sort: &str, header: bool, rows: Vec<R>) -> String {
    let mut out = Vec::new();
    Layout::parse(fields, format).write(&mut out, header, &Sort::parse(fields, sort).apply(rows)).unwrap();
    String::from_utf8(out).unwrap()
}

fn list_jobs(line: &str, jobs: &[pb::JobView]) -> String {
    let (options, style) = (squeue::parse(&words(line), context(&[]), uid_of).unwrap(), style());
    let reply = pb::QueryReply { jobs: jobs.to_vec(), ..Default::default() };
    let mut rows = queue::rows(&reply, &options.filter().unwrap(), options.own.expansion, &style);
    queue::settle_ties(&mut rows, &options.filter().unwrap());
    table(&job_fields::fields(), &options.format(), options.sort(), !options.no_header, rows)
}

#[test]
fn the_queue_lists_waiting_jobs_first_and_by_priority() {
    let jobs = [running(1, "a-long-name"), waiting(2, "low", 10), waiting(3, "high", 20)];
    let expected = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)
                 3       cpu     high      ann PD       0:00      1 (Priority)
                 2       cpu      low      ann PD       0:00      1 (Priority)
                 1       cpu a-long-n      ann  R       1:15      1 n[1-2]
";
    assert_eq!(list_jobs("", &jobs), expected);
    assert_eq!(list_jobs("-h -S t,-j -o %i", &jobs), "2\n3\n1\n");
}

#[test]
fn columns_are_cut_and_padded_as_in_slurm() {
    let jobs = [running(1, "héllo")];
    for (format, expected) in [
        ("-o [%3j][%.7j][%7j][%.2M][%2M]", "[hél][  héllo][héllo  ][1:15][1:]\n"),
        ("-o %S,%e,%L", "2027-01-15T07:58:45,2027-01-15T09:28:45,1:28:45\n"),
        ("-O jobid:|,State:.9,stdout:", "1|  RUNNING/work/slurm-1.out\n"),
        ("-o %i%99999j%!", "1%99999j%!\n"),
    ] {
        assert_eq!(list_jobs(&format!("-h {format}"), &jobs), expected, "{format}");
    }
}

#[test]
fn arrays_fold_and_unfold() {
    let jobs = [in_array(waiting(5, "a", 1), 5, [3, 4, 5, 9]), in_array(running(6, "a"), 5, [1])];
    assert_eq!(list_jobs("-h -o %i", &jobs), "5_[3-5,9%2]\n5_1\n");
    assert_eq!(list_jobs("-h -o %i -r -S i", &jobs), "5_1\n5_3\n5_4\n5_5\n5_9\n");
    assert_eq!(list_jobs("-h -o %i -j 5_4,5_9", &jobs[..1]), "5_[4,9]\n");
    assert_eq!(list_jobs("-h -O jobarrayid:=,stdout: -j 5_4", &jobs[..1]), "5_4=/work/slurm-5_4.out\n");
    assert_eq!(list_jobs("-h -o %i", &[in_array(waiting(5, "a", 1), 5, [9])]), "5_[9%2]\n");
}

#[test]
fn a_name_cannot_forge_a_line() {
    let (job, style) = (waiting(1, "x\n2 \u{1b}[2J\u{202e}", 1), style());
    assert_eq!(list_jobs("-h -o %j", std::slice::from_ref(&job)), "x?2 ?[2J?\n");
    assert!(show::job(&Job::new(&job, &style), false).text(false).starts_with("JobId=1 JobName=x?2 ?[2J?\n   UserId="));
}

#[test]
fn a_filter_that_can_match_nothing_asks_for_nothing() {
    let filter = |line| squeue::parse(&words(line), context(&[]), uid_of).unwrap().filter();
    assert_eq!((filter("-u nobody"), filter("-t bf")), (None, None));
    assert_eq!(filter("-u nobody,ann").unwrap().uids, [1000]);
}

#[test]
fn a_format_in_a_variable_yields_to_options() {
    let variables = [("SQUEUE_FORMAT".into(), "%j".into())];
    let format = |line| squeue::parse(&words(line), context(&variables), uid_of).unwrap().format();
    let expected = ["%j", queue::LONG_FORMAT, "%i"].map(|text| Format::Letters(text.into()));
    assert_eq!(["", "-l", "-o %i --start"].map(format), expected);
}

fn list_nodes(line: &str) -> String {
    let node = |name: &str, memory, allocated_cpus, drain: bool| pb::NodeView {
        config: Some(pb::NodeConfig { name: name.into(), cpus: 4, memory, ..Default::default() }),
        record: Some(pb::NodeRecord { report: Some(Default::default()), drain, ..Default::default() }),
        allocated_cpus,
        ..Default::default()
    };
    let nodes = [node("n1", 8, 0, false), node("n2", 16, 0, false), node("n9", 8, 1, true), node("n10", 8, 4, false)];
    let partition = |name: &str, nodes: &str, hidden: bool| pb::PartitionConfig {
        name: name.into(),
        nodes: nodes.split(' ').map_into().collect(),
        is_default: !hidden,
        hidden,
        max_time: muster_proto::UNLIMITED,
        ..Default::default()
    };
    let partitions = vec![partition("main", "n1 n2 n9 n10", false), partition("back", "n1", true)];
    let (site, style) = (pb::SiteConfig { partitions, ..Default::default() }, style());
    let (options, fields) = (sinfo::parse(&words(line), context(&[])).unwrap(), node_fields::fields());
    let layout = Layout::parse(&fields, &options.format());
    let groups = summary::groups(&site, &nodes, &options.own.selection, &layout, &style);
    table(&fields, &options.format(), options.sort(), !options.no_header, groups)
}

#[test]
fn nodes_that_read_the_same_share_a_line() {
    let expected = "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
main*        up   infinite      1   drng n9
main*        up   infinite      1  alloc n10
main*        up   infinite      2   idle n[1-2]
";
    assert_eq!(list_nodes(""), expected);
    for (line, expected) in [
        ("-aho %F/%C", "2/2/0/4/5/8/3/16\n"),
        ("-n n1 -o %.3N|%3N", "NODELIST|NOD\n n1|n1 \n"),
        ("-h -o %m:%N", "8+:n[1-2,9-10]\n"),
        ("-h -e -S m -o %m:%N", "8:n[1,9-10]\n16:n2\n"),
        ("-h -N -a -o %N:%R", "n1:main\nn1:back\nn2:main\nn9:main\nn10:main\n"),
        ("-h -t alloc&drain -o %N:%T", "n9:draining\n"),
        ("-h -p back -t down -o %P:%D:%t", "back:0:n/a\n"),
    ] {
        assert_eq!(list_nodes(line), expected, "{line}");
    }
}

fn damped_job() -> pb::JobView {
    let term = |points| Some(pb::PriorityTerm { factor: points / 1000.0, points, tres: String::new() });
    let parts = pb::PriorityParts {
        partition: "cpu".into(),
        tier: 1,
        priority: 275,
        undamped: 500,
        age: term(110.0),
        size: term(400.0),
        nice: 10,
        user_rank: 2,
        damping: 0.55,
        ..Default::default()
    };
    let mut job = waiting(42, "x", 275);
    job.outlook.as_mut().unwrap().priorities = vec![parts];
    job
}

#[test]
fn sprio_shows_the_weighted_factors_and_damping_when_it_is_on() {
    let (jobs, style) = ([damped_job()], style());
    let show = |user_damping| {
        let config = pb::PriorityConfig { size_weight: 1000, user_damping, ..Default::default() };
        let options = sprio::parse(&[], context(&[]), uid_of).unwrap();
        let rows = priority::rows(&jobs, &[], &style);
        table(&priority::fields(), &options.format(&config), options.sort(), true, rows).split_whitespace().join(" ")
    };
    assert_eq!(show(vec![]), "JOBID PARTITION PRIORITY SITE JOBSIZE 42 cpu 275 0 400");
    let damped = "JOBID PARTITION PRIORITY SITE JOBSIZE USER_RANK DAMPING 42 cpu 275 0 400 2 0.550";
    assert_eq!(show(vec![Default::default()]), damped);
}

#[test]
fn sprio_lists_only_the_tres_that_a_job_asks_for() {
    let (mut job, style) = (damped_job(), style());
    let term = |tres: &str, factor| pb::PriorityTerm { tres: tres.into(), factor, points: factor * 10.0 };
    job.outlook.as_mut().unwrap().priorities[0].tres = vec![term("gres/gpu", 0.0), term("license/sim", 0.5)];
    let jobs = [job];
    let shown = table(
        &priority::fields(),
        &sprio::parse(&["-o%T".into()], context(&[]), uid_of).unwrap().format(&Default::default()),
        "",
        false,
        priority::rows(&jobs, &[], &style),
    );
    assert_eq!(shown.trim(), "license/sim=5");
}

#[test]
fn sprio_leaves_out_tasks_that_their_array_holds_back() {
    let mut job = damped_job();
    job.outlook.as_mut().unwrap().set_reason(Reason::ArrayTaskLimit);
    assert!(priority::rows(&[job], &[], &style()).is_empty());
}

#[test]
fn why_says_what_is_short_who_has_it_and_when_the_job_should_start() {
    let mut job = damped_job();
    let outlook = job.outlook.as_mut().unwrap();
    outlook.set_reason(Reason::Licenses);
    outlook.shortages = vec![pb::Shortage { tres: "license/ansys".into(), needed: 4, free: 1, total: 8 }];
    (outlook.expected_start, outlook.planned_partition) = (NOW + 3900, "cpu".into());
    outlook.planned_nodes = vec!["n3".into()];
    let other = |id, time| pb::OtherJob { id, time, user: "bo".into(), partition: "cpu".into(), ..Default::default() };
    let explanation = pb::Explanation {
        job: Some(job),
        holders: vec![pb::OtherJob { tres: "license/ansys".into(), amount: 6, ..other(7, NOW + 60) }],
        holder_count: 2,
        ahead: vec![pb::OtherJob { priority: 900, ..other(40, 0) }],
        ahead_count: 1,
    };
    let expected = [
        "job 42 needs 4 ansys licenses; 1 of 8 is free",
        "job 7 of bo in cpu holds 6 ansys licenses until 2027-01-15T08:01:00 (in 1 minute) at the latest",
        "the rest is held by 1 more job",
        "job 40 of bo in cpu is ahead of it with priority 900",
        "its priority in cpu (tier 1) is 275: 110 for age + 400 for size - 10 for nice; \
         as number 2 among its owner's jobs, its 500 is multiplied by 0.55",
        "it should start by 2027-01-15T09:05:00 (in 1 hour 5 minutes) on n3 in cpu",
    ];
    assert_eq!(why::sentences(&explanation, &[], &why::Names::new(), &style()), expected);
}

#[test]
fn why_names_the_preemptor() {
    let mut job = running(3, "victim");
    let record = job.record.as_mut().unwrap();
    record.set_state(JobState::Preempted);
    let ending = pb::Ending { cause: pb::EndCause::Preempted.into(), at: NOW - 15, by_job: 9, ..Default::default() };
    (record.ending, record.ended) = (Some(Box::new(ending)), NOW - 14);
    let explanation = pb::Explanation { job: Some(job), ..Default::default() };
    let sentences = why::sentences(&explanation, &[], &why::Names::new(), &style());
    assert_eq!(sentences, ["job 3 was preempted by job 9 at 2027-01-15T07:59:45", "it ran for 1:00 on n[1-2] in cpu"]);
    let sentences = why::sentences(&explanation, &[], &[(9, "8_1".into())].into(), &style());
    assert_eq!(sentences[0], "job 3 was preempted by job 8_1 at 2027-01-15T07:59:45");
}

#[test]
fn sizes_and_times_are_spelled_as_in_slurm() {
    assert_eq!([0, 800, 1536, 2048, 16000].map(text::memory), ["0", "800M", "1.50G", "2G", "16000M"]);
    assert_eq!([5, 3600, 129_600].map(text::short_duration), ["0:05", "1:00:00", "1-12:00:00"]);
    let at = |format: &str| Style { time_format: format.into(), ..style() }.instant(NOW + 86_400, "");
    assert_eq!(["standard", "relative", "%s"].map(at), ["2027-01-16T08:00:00", "Tomorr 08:00", "1800086400"]);
}

proptest! {
    #[test]
    fn any_format_gives_one_line_a_job(format in "[%.#:,0-9a-zA-Zé-]{1,24}", option in "-[oOS]") {
        let jobs = [running(1, "a"), pb::JobView::default()];
        prop_assert_eq!(list_jobs(&format!("-h {option}{format}"), &jobs).lines().count(), 2);
    }
}
