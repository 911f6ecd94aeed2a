//! History: what is kept of runs and outages, how it is found and added up, and how it expires.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use itertools::Itertools;
use muster_proto::pb::{self, JobState, command};
use muster_proto::{JobId, Timestamp};
use muster_scheduler::history::{self, Course, Expired, Filter, Outages, Pairs, Records, Reporter, Search, Sweep};
use muster_scheduler::{State, keys};
use muster_slurm::output::completion;
use muster_slurm::output::text::{Style, task_set};
use muster_slurm::request::parse_targets;
use proptest::prelude::*;
use prost::Message;

use crate::scenario::Scenario;
use crate::world::{START, World, caller};

const DAY: i64 = 24 * 3600;

impl Records for World {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.store.get(key).cloned())
    }

    fn range(&self, start: &[u8], end: &[u8]) -> Pairs<'_> {
        let pairs = self.store.range(start.to_vec()..end.max(start).to_vec());
        Box::new(pairs.map(|(key, value)| Ok((key.clone().into(), value.clone()))))
    }
}

struct Site(Scenario);

impl Site {
    fn new(more: &str) -> Self {
        let mut site = Self(Scenario::default());
        site.write(&format!("NodeName=n[1-2] CPUs=2 RealMemory=1000\n{more}"));
        site.run("advance 0s");
        site
    }

    fn write(&mut self, lines: &str) {
        let conf = format!("MinJobAge=10\n{lines}\nPartitionName=p Nodes=ALL Default=YES\n");
        self.0.files.insert("slurm.conf".into(), conf);
    }

    /// Steps of a scenario, with `; ` between them.
    fn run(&mut self, steps: &str) {
        steps.split("; ").for_each(|step| assert_eq!(self.0.step(step), [""; 0], "{step}"));
    }

    fn world(&self) -> &World {
        self.0.world.as_ref().unwrap()
    }

    fn apply(&mut self, kind: command::Kind) {
        self.0.world.as_mut().unwrap().apply(kind);
    }

    fn shown(&self, filter: pb::HistoryFilter) -> String {
        search(self.world(), self.world().state(), filter).iter().map(describe).join(", ")
    }

    /// Ends a job of one node with a step that exited so.
    fn exit_after_step(&mut self, id: u64, code: i32) {
        let world = self.0.world.as_mut().unwrap();
        let job = world.state().job(JobId(id)).unwrap();
        let (run, node) = (job.run_id().unwrap(), job.shares()[0].node.clone());
        let step = pb::StepSummary { exit: Some(pb::Exit { code, signal: 0 }), ..Default::default() };
        let done = pb::RunDone { exit: Some(pb::Exit::default()), steps: vec![step], ..Default::default() };
        world.report(&node, run, pb::run_report::Kind::Done(done));
    }

    fn report(&self, who: &str, period: pb::Period) -> pb::Report {
        let (world, state) = (self.world(), self.world().state());
        let mut reporter = Reporter::new(state, state.authorize(&caller(who)).unwrap(), period, world.now).unwrap();
        std::iter::repeat_with(|| reporter.advance(world).unwrap()).flatten().next().unwrap()
    }

    /// Deletes and returns what has expired.
    fn sweep(&mut self) -> Vec<Expired> {
        let (mut sweep, mut gone) = (Sweep::new(&self.world().state().site().accounting, self.world().now), Vec::new());
        while let Some(batch) = sweep.next_batch(self.world()).unwrap() {
            gone.extend(batch.records);
            self.apply(command::Kind::History(pb::HistoryProgress { expired: batch.keys, ..Default::default() }));
        }
        gone
    }
}

fn search(world: &World, state: &State, filter: pb::HistoryFilter) -> Vec<pb::RunView> {
    let mut search = Search::new(state.clone(), Filter::new(filter, world.now).unwrap());
    std::iter::from_fn(|| search.next_piece(world).unwrap()).flatten().collect()
}

fn record(run: &pb::RunView) -> &pb::JobRecord {
    run.job.as_ref().unwrap().record.as_ref().unwrap()
}

fn describe(run: &pb::RunView) -> String {
    let record = record(run);
    let task = |tasks| format!("{}_{}", record.array_id, task_set(tasks));
    let state = Course::of(record, run.requeued).state.map_or("Requeued".into(), |state| format!("{state:?}"));
    format!("{} {state}", record.tasks.as_ref().map_or(record.id.to_string(), task))
}

fn period(from: i64, until: i64) -> pb::Period {
    pb::Period { from: START + from, until: START + until }
}

fn during(from: i64, until: i64) -> pb::HistoryFilter {
    pb::HistoryFilter { period: Some(period(from, until)), ..Default::default() }
}

fn ids(targets: &str) -> pb::HistoryFilter {
    pb::HistoryFilter { targets: parse_targets(targets).unwrap(), ..Default::default() }
}

fn every_run() -> pb::HistoryFilter {
    pb::HistoryFilter { every_run: true, ..Default::default() }
}

#[test]
fn each_run_of_a_requeued_job_is_kept_with_its_own_steps() {
    let mut site = Site::new("");
    site.run("sbatch -w n1; advance 5s; scontrol requeue 1");
    assert_eq!(site.shown(every_run()), "1 Requeued, 1 Pending");
    site.run("advance 200s; lose n1; reconnect n1; scontrol update NodeName=n1 State=RESUME; advance 200s");
    site.exit_after_step(1, 7);
    site.run("scontrol requeue 1; scancel 1");
    let check = |site: &Site| {
        let runs = search(site.world(), site.world().state(), pb::HistoryFilter { with_steps: true, ..every_run() });
        let shown = runs.iter().map(|run| format!("{} {}", describe(run), run.steps.len())).join(", ");
        assert_eq!(shown, "1 Requeued 0, 1 NodeFail 0, 1 Requeued 1, 1 Cancelled 0");
        assert_eq!(record(&runs[0]).run.as_ref().unwrap().stopped, START + 5);
        assert_eq!(runs[0].job.as_ref().unwrap().asked.as_ref().unwrap().total_memory, 100);
        assert_eq!(site.shown(ids("1")), "1 Cancelled");
        assert_eq!(site.shown(during(0, 4)), "1 Requeued");
        assert_eq!(site.shown(pb::HistoryFilter { requeued: true, ..every_run() }), "1 Requeued, 1 Requeued");
    };
    check(&site);
    site.run("advance 20s; failover");
    assert_eq!(site.world().state().jobs().count(), 0);
    check(&site);
}

#[test]
fn an_arrays_tasks_come_together_and_are_found_by_any_of_their_ids() {
    let mut site = Site::new("");
    site.run("sbatch -a 1-9%2; sbatch -H; exit 2; exit 3 1");
    assert_eq!(site.shown(ids("1_9")), "", "as in Slurm");
    site.run("advance 20s");
    let begun = "1_1 Completed, 1_2 Failed, 1_3 Running, 1_4 Running";
    assert_eq!(site.shown(every_run()), format!("{begun}, 1_5-9 Pending, 4 Pending"));
    site.run("scancel 1");
    for wait in ["advance 0s", "advance 20s"] {
        site.run(wait);
        assert_eq!(site.shown(ids("1")), format!("{}, 1_5-9 Cancelled", begun.replace("Running", "Cancelled")));
        assert_eq!(site.shown(ids("4,1_7,3,1_2,1_1,99")), "1_1 Completed, 1_2 Failed, 1_7 Cancelled, 4 Pending");
    }
}

#[test]
fn a_store_that_is_ahead_of_the_snapshot_adds_nothing() {
    let mut site = Site::new("");
    site.run("sbatch; exit 1; advance 20s; sbatch; sbatch; exit 3; sbatch -a 1-3%1");
    let (snapshot, before) = (site.world().state().clone(), site.shown(every_run()));
    assert_eq!(before, "1 Completed, 2 Running, 3 Completed, 4_1 Running, 4_2-3 Pending");
    site.run(
        "scontrol requeue 2; scontrol requeue 3; scancel 2,3; exit 5; exit 6; exit 4; sbatch; exit 7; advance 20s",
    );
    assert_eq!(site.world().state().jobs().count(), 0);
    for filter in [every_run(), pb::HistoryFilter { every_run: true, ..ids("1,2,3,4,6,7") }] {
        assert_eq!(search(site.world(), &snapshot, filter).iter().map(describe).join(", "), before);
    }
}

#[test]
fn periods_and_states_mean_what_they_do_in_slurm() {
    let mut site = Site::new("");
    site.run("alice$ sbatch -J first -N2 -n4; bob$ sbatch -w n2; sbatch -H; advance 100s; exit 1 1");
    site.run("advance 50s; scontrol suspend 2; advance 30s; scontrol resume 2; advance 20s; scancel 3");
    let was = |site: &Site, state: JobState, from, until| {
        site.shown(pb::HistoryFilter { states: vec![state.into()], ..during(from, until) })
    };
    for wait in ["advance 0s", "advance 20s"] {
        site.run(wait);
        assert_eq!(site.shown(during(0, 300)), "1 Failed, 2 Running", "the held job was never eligible");
        assert_eq!(site.shown(during(101, 300)), "2 Running");
        assert_eq!(site.shown(during(-9, -1)), "");
        assert_eq!(site.shown(pb::HistoryFilter { period: Some(period(0, 0)), ..ids("3") }), "3 Cancelled");
        assert_eq!(was(&site, JobState::Pending, 50, 60), "2 Running");
        assert_eq!(was(&site, JobState::Running, 50, 60), "1 Failed");
        assert_eq!(was(&site, JobState::Running, 100, 100), "2 Running");
        assert_eq!(
            (was(&site, JobState::Failed, 0, 99), was(&site, JobState::Failed, 0, 100)),
            ("".into(), "1 Failed".into())
        );
        assert_eq!(was(&site, JobState::Cancelled, 0, 300), "3 Cancelled");
        assert_eq!(
            (was(&site, JobState::Suspended, 0, 300), was(&site, JobState::Suspended, 200, 200)),
            ("2 Running".into(), "".into())
        );
        let (all, alice) = (pb::HistoryFilter::default(), caller("alice").user.unwrap());
        for filter in [
            pb::HistoryFilter { uids: vec![alice.uid], ..all.clone() },
            pb::HistoryFilter { gids: vec![alice.gid], ..all.clone() },
            pb::HistoryFilter { names: vec!["first".into()], qos: vec!["Normal".into()], ..all.clone() },
            pb::HistoryFilter { nodes: vec!["n1".into()], partitions: vec!["p".into()], ..all.clone() },
        ] {
            assert_eq!(site.shown(filter), "1 Failed");
        }
        assert_eq!(site.shown(pb::HistoryFilter { accounts: vec!["other".into()], ..all }), "");
    }
}

/// A site with these finished jobs: their owners, submissions and lengths.
fn filled(jobs: impl IntoIterator<Item = (u32, Timestamp, i64)>) -> Site {
    let mut site = Site::new("FirstJobId=1000000\nPurgeJobAfter=1second");
    for (id, (uid, submitted, length)) in (1..).zip(jobs) {
        let owner = Some(pb::User { uid, ..Default::default() });
        let spec = pb::JobSpec { owner, request: Some(Default::default()), ..Default::default() };
        let (state, ended) = (JobState::Cancelled.into(), submitted + length);
        let record = pb::JobRecord { id, state, submitted, eligible: submitted, ended, ..Default::default() };
        let stored = pb::StoredJob { record: Some(record), spec: spec.encode_to_vec().into(), asked: None };
        site.0.world.as_mut().unwrap().store.extend(history::writes(&stored, uid, false));
    }
    site
}

/// From a second to several years, and often near a bucket's length.
fn length() -> impl Strategy<Value = i64> {
    prop_oneof![
        (0..28, 0..1i64 << 27).prop_map(|(bits, any)| any >> bits),
        (4..7, -1..=1i64).prop_map(|(n, off)| (1i64 << (4 * n)) + off)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn the_indexes_find_what_a_look_at_every_job_finds(
        jobs in prop::collection::vec((0..3u32, length(), length()), 0..60),
        periods in prop::collection::vec((length(), length()), 8),
    ) {
        let site = filled(jobs.iter().map(|&(uid, after, length)| (uid, START + after, length)));
        for ((from, length), uids) in periods.into_iter().cartesian_product([vec![], vec![1], vec![2, 0]]) {
            let touches = |&(uid, after, lasted): &(u32, i64, i64)| {
                (uids.is_empty() || uids.contains(&uid)) && after <= from + length && from <= after + lasted
            };
            let expected = jobs.iter().positions(touches).map(|position| position as u64 + 1).collect_vec();
            let filter = pb::HistoryFilter { uids, ..during(from, from + length) };
            let found = search(site.world(), site.world().state(), filter);
            prop_assert_eq!(found.iter().map(|run| record(run).id).collect_vec(), expected);
        }
    }
}

/// Counts what is read.
struct Counting<'a>(&'a World, std::cell::Cell<usize>);

impl Records for Counting<'_> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.1.update(|reads| reads + 1);
        self.0.get(key)
    }

    fn range(&self, start: &[u8], end: &[u8]) -> Pairs<'_> {
        Box::new(self.0.range(start, end).inspect(|_| self.1.update(|reads| reads + 1)))
    }
}

#[test]
fn a_query_reads_little_more_than_it_shows_and_a_long_one_comes_in_pieces() {
    // A hundred a day, and the first lasts until the end.
    let first = START - 100 * DAY;
    let mut site =
        filled((0..10_000).map(|n| (n as u32 % 10, first + n * 864, if n == 0 { 100 * DAY - 9 } else { 60 })));
    let pieces = |filter| {
        let records = Counting(site.world(), 0.into());
        let mut search = Search::new(site.world().state().clone(), Filter::new(filter, START).unwrap());
        let sizes = std::iter::from_fn(|| search.next_piece(&records).unwrap()).map(|piece| piece.len()).collect_vec();
        (sizes, records.1.get())
    };
    let last_day = |uids| pb::HistoryFilter { uids, ..during(-DAY, 0) };
    for (filter, count) in
        [(ids("5000"), 1), (last_day(vec![0]), 11), (last_day(vec![]), 101), (during(-50 * DAY, -49 * DAY), 102)]
    {
        let (sizes, reads) = pieces(filter);
        assert_eq!(sizes.iter().sum::<usize>(), count);
        assert!(reads <= 5 * count, "{reads} reads for {count} jobs");
    }
    let (sizes, _) = pieces(every_run());
    assert_eq!((sizes.iter().sum::<usize>(), sizes.iter().max()), (10_000, Some(&1024)));

    let mut sweep = Sweep::new(&site.world().state().site().accounting, START);
    assert!(sweep.next_batch(site.world()).unwrap().is_some_and(|batch| (1000..2010).contains(&batch.keys.len())));
    assert_eq!((site.sweep().len(), site.shown(every_run())), (10_000, String::new()));
}

fn outages(world: &World, state: &State, period: pb::Period) -> Vec<String> {
    let mut outages = Outages::new(state, period);
    let describe = |pb::NodeEvent { node, start, end, down, drain, reason, .. }| {
        let until = if end == 0 { String::new() } else { (end - START).to_string() };
        format!("{node} {}-{until} down={down} drain={drain} {reason}", start - START)
    };
    std::iter::from_fn(|| outages.next_piece(world).unwrap()).flatten().map(describe).collect()
}

#[test]
fn an_outage_lasts_while_its_state_and_reason_do() {
    let mut site = Site::new("");
    let update = "scontrol update NodeName";
    site.run(&format!("{update}=n1 State=DRAIN Reason=a; {update}=n1 Reason=b; {update}=n1 Reason=c; advance 10s"));
    site.run(&format!("failover; lose n1; advance 10s; {update}=n2 State=DOWN Reason=d; advance 10s"));
    let snapshot = site.world().state().clone();
    let mut expected = [
        "n1 0-0 down=false drain=true a",
        "n1 0-0 down=false drain=true b",
        "n1 0-10 down=false drain=true c",
        "n1 10- down=true drain=true c",
        "n2 20- down=true drain=false d",
    ];
    site.run(&format!("reconnect n1; {update}=n1 State=RESUME; advance 10s"));
    site.write("NodeName=n1 CPUs=2 RealMemory=1000");
    site.run("reconfigure");
    assert_eq!(outages(site.world(), &snapshot, pb::Period::default()), expected);
    (expected[3], expected[4]) = ("n1 10-30 down=true drain=true c", "n2 20-40 down=true drain=false d");
    assert_eq!(outages(site.world(), site.world().state(), period(1, 19)), expected[2..4]);
    assert_eq!(outages(site.world(), site.world().state(), period(31, 99)), expected[4..]);
}

#[test]
fn a_report_counts_what_ran_within_its_period_against_the_capacity_of_its_time() {
    let mut site = Site::new("PrivateData=usage");
    site.run("alice$ sbatch -w n1 -n2; advance 100s; scontrol requeuehold 1; bob$ sbatch -w n1; advance 20s");
    site.run("scontrol suspend 2; scontrol update NodeName=n2 State=DRAIN Reason=x; advance 30s");
    let cpus = |report: pb::Report| {
        let lines = report.lines.iter().map(|line| format!("{} {} in {}", line.user, line.tres["cpu"], line.runs));
        format!("{} of {} less {}", lines.format(", "), report.capacity["cpu"], report.down.get("cpu").unwrap_or(&0))
    };
    assert_eq!(cpus(site.report("root", period(0, 999))), "alice 200 in 1, bob 20 in 1 of 600 less 60");
    site.write("NodeName=n[1-3] CPUs=2 RealMemory=1000\nPrivateData=usage");
    site.run("reconfigure; scontrol resume 2; advance 50s; exit 2; advance 100s");
    assert_eq!(cpus(site.report("root", period(0, 999))), "alice 200 in 1, bob 70 in 1 of 1500 less 360");
    assert_eq!(cpus(site.report("root", period(40, 50))), "alice 20 in 1 of 40 less 0");
    assert_eq!(cpus(site.report("bob", period(0, 200))), "bob 70 in 1 of 900 less 160");
    assert_eq!(site.report("bob", period(0, 200)).withheld["cpu"], 200);
    let whole = site.report("alice", period(0, 100));
    let expected = [("billing", 200), ("cpu", 200), ("mem", 20_000), ("node", 100)];
    assert_eq!(whole.lines[0].tres, BTreeMap::from(expected.map(|(name, amount)| (name.to_owned(), amount))));
}

#[test]
fn expiry_takes_all_of_what_is_old_and_nothing_else() {
    let mut site = Site::new("PurgeJobAfter=1hour\nPurgeEventAfter=2hours");
    site.run("sbatch -a 1-2; sbatch; scontrol requeue 3; exit 2");
    site.exit_after_step(1, 0);
    site.run("scontrol update NodeName=n2 State=DRAIN Reason=x; scontrol update NodeName=n2 State=RESUME; advance 1h");
    assert_eq!(site.sweep(), []);
    site.run("advance 1s");
    let describe = |gone: &Expired| match gone {
        Expired::Run(run) => format!("{} {}", describe(run), run.steps.len()),
        Expired::Outage(event) => event.node.clone(),
        Expired::Transaction(entry) => entry.actor.clone(),
    };
    assert_eq!(site.sweep().iter().map(describe).join(", "), "1_1 Completed 0, 1_2 Completed 1, 3 Requeued 0");
    assert_eq!(site.shown(every_run()), "3 Running");
    site.run("exit 3; advance 2h");
    assert_eq!(site.sweep().iter().map(describe).join(", "), "3 Completed 0, n2");
    let kinds: BTreeSet<u8> = site.world().store.keys().map(|key| key[0]).collect();
    assert_eq!(kinds, BTreeSet::from(*b"cl"));

    let (before, expired) =
        (site.world().store.clone(), vec![keys::CLUSTER.into(), keys::config(1).into(), Bytes::new()]);
    site.apply(command::Kind::History(pb::HistoryProgress { expired, ..Default::default() }));
    assert_eq!(site.world().store.keys().collect_vec(), before.keys().collect_vec());
}

#[test]
fn each_end_of_a_run_is_owed_to_the_completion_log_until_it_is_written() {
    let mut site = Site::new("JobCompType=jobcomp/filetxt");
    site.run("alice$ sbatch -J one -t 5 -a 4 -D /w; sbatch; sbatch -H; advance 3s; scontrol requeuehold 2; scancel 3");
    site.exit_after_step(1, 1);
    site.run("advance 20s; failover");
    let (mut owed, config) =
        (history::owed_completions(site.world(), 0).unwrap(), site.world().state().site().config());
    let line = |run: &pb::RunView| completion::line(run, config, &Style::new(0, jiff::tz::TimeZone::UTC));
    assert!(line(&owed[0].1).contains(" JobState=PENDING Partition=p TimeLimit=UNLIMITED "));
    assert!(
        line(&owed[1].1).contains(" NodeList=(null) NodeCnt=0 ProcCnt=0 ") && line(&owed[1].1).contains("=unknown ")
    );
    let expected = "JobId=1 UserId=alice(1097) GroupId=alice(1097) Name=one JobState=COMPLETED Partition=p TimeLimit=5 \
        StartTime=2030-01-01T00:00:00 EndTime=2030-01-01T00:00:03 NodeList=n1 NodeCnt=1 ProcCnt=1 WorkDir=/w \
        ReservationName= Tres=cpu=1,mem=100M,node=1,billing=1 Account= QOS=normal WcKey= Cluster=test \
        SubmitTime=2030-01-01T00:00:00 EligibleTime=2030-01-01T00:00:00 ArrayJobId=1 ArrayTaskId=4 \
        DerivedExitCode=1:0 ExitCode=0:0 \n";
    assert_eq!(line(&owed[2].1), expected);
    let request = owed[2].1.job.as_mut().unwrap().spec.as_mut().unwrap().request.as_mut().unwrap();
    request.name = Some("lr=1 JobState=FAILED\nJobId=9".into());
    assert_eq!(line(&owed[2].1), expected.replace("Name=one", "Name=lr=1 JobState?FAILED?JobId?9"));

    site.apply(command::Kind::History(pb::HistoryProgress { completions: vec![1, 3], ..Default::default() }));
    let left = history::owed_completions(site.world(), 0).unwrap();
    assert_eq!(left.iter().map(|(number, run)| (*number, record(run).id)).collect_vec(), [(2, 3)]);
}

#[test]
fn components_are_found_by_their_leader_and_offset_in_the_queue_and_after_it() {
    let mut site = Site::new("");
    site.run("sbatch -n1 : -n1; sbatch -H; scancel 2; exit 1");
    for _ in 0..2 {
        let shown = |targets, whole_jobs| site.shown(pb::HistoryFilter { whole_jobs, ..ids(targets) });
        let (both, first, second) = ("1 Completed, 2 Cancelled", "1 Completed", "2 Cancelled");
        assert_eq!(
            ["1", "1+0", "1+1", "2", "1+2,2+0,3+0"].map(|it| shown(it, None)),
            [both, first, second, second, ""]
        );
        assert_eq!([shown("1", Some(false)), shown("2", Some(true)), shown("1+1", Some(true))], [first, both, both]);
        site.run("advance 11s");
    }
    assert_eq!(site.world().state().jobs().count(), 1);
}
