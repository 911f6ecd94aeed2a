//! What `sdiag` prints. One planner both starts and backfills, so Slurm's two blocks describe the same passes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use muster_proto::pb::{self, CallTally, PassEffort};
use serde_json::Value;

use super::json::object;
use super::text::{Style, clean, elapsed};
use crate::calls;

/// Of the lists of calls.
#[derive(Clone, Copy, Debug, Default)]
pub enum Order {
    #[default]
    Count,
    Id,
    TotalTime,
    MeanTime,
}

pub struct Report<'a> {
    statistics: &'a pb::Statistics,
    counts: pb::Scheduling,
    last: PassEffort,
    mean: PassEffort,
    order: Order,
    style: &'a Style,
}

fn mean_time(tally: &CallTally) -> u64 {
    tally.microseconds / tally.count.max(1)
}

impl<'a> Report<'a> {
    pub fn new(statistics: &'a pb::Statistics, order: Order, style: &'a Style) -> Self {
        let counts = statistics.scheduling.unwrap_or_default();
        let (all, passes) = (counts.all_passes.unwrap_or_default(), counts.passes.max(1));
        let mean = PassEffort {
            microseconds: all.microseconds / passes,
            queued: all.queued / passes,
            placed: all.placed / passes,
            reserved: all.reserved / passes,
        };
        Self { statistics, counts, last: counts.last_pass.unwrap_or_default(), mean, order, style }
    }

    fn passes_a_minute(&self) -> u64 {
        self.counts.passes / u64::from(elapsed(self.counts.since, self.style.now) / 60).max(1)
    }

    fn sorted(&self, tallies: &'a BTreeMap<u32, CallTally>) -> impl Iterator<Item = (&'a u32, &'a CallTally)> {
        tallies.iter().sorted_by_key(|(_, tally)| {
            Reverse(match self.order {
                Order::Count => tally.count,
                Order::Id => 0,
                Order::TotalTime => tally.microseconds,
                Order::MeanTime => mean_time(tally),
            })
        })
    }

    /// Muster has no queues of messages for nodes or for a database, so those are always empty.
    pub fn text(&self) -> String {
        let Self { statistics, counts, last, mean, style, .. } = self;
        let time = |at| format!("{} ({at})", style.date(at));
        let figures = |tally: &CallTally| {
            format!("count:{:<6} ave_time:{:<6} total_time:{}\n", tally.count, mean_time(tally), tally.microseconds)
        };
        let by_kind = self.sorted(&statistics.calls_by_kind);
        let by_kind = by_kind.map(|(&kind, tally)| format!("\t{:<40}({kind:5}) {}", calls::name(kind), figures(tally)));
        let by_user = self.sorted(&statistics.calls_by_uid);
        let by_user = by_user.map(|(uid, tally)| format!("\t{:<16}({uid:8}) {}", clean(&tally.name), figures(tally)));
        let (rule, now, since) = ("*".repeat(55), time(style.now), time(counts.since));
        let pb::Statistics { calls_in_progress, jobs_pending, jobs_running, .. } = statistics;
        let pb::Scheduling { submitted, started, completed, cancelled, failed, passes, .. } = counts;
        let pb::Scheduling { backfilled, backfilled_in_term, backfilled_components, clock_microseconds, .. } = counts;
        format!(
            "{rule}
sdiag output at {now}
Data since      {since}
{rule}
Server thread count:  {calls_in_progress}
Agent queue size:     0
Agent count:          0
Agent thread count:   0
DBD Agent queue size: 0

Jobs submitted: {submitted}
Jobs started:   {started}
Jobs completed: {completed}
Jobs canceled:  {cancelled}
Jobs failed:    {failed}

Job states ts:  {now}
Jobs pending:   {jobs_pending}
Jobs running:   {jobs_running}

Main schedule statistics (microseconds):
\tLast cycle:   {last_time}
\tMax cycle:    {longest}
\tTotal cycles: {passes}
\tMean cycle:   {mean_time}
\tMean depth cycle:  {mean_placed}
\tCycles per minute: {passes_a_minute}
\tLast queue length: {last_queued}

Backfilling stats
\tTotal backfilled jobs (since last slurm start): {backfilled_in_term}
\tTotal backfilled jobs (since last stats cycle start): {backfilled}
\tTotal backfilled heterogeneous job components: {backfilled_components}
\tTotal cycles: {passes}
\tLast cycle when: {last_pass}
\tLast cycle: {last_time}
\tMax cycle:  {longest}
\tMean cycle: {mean_time}
\tLast depth cycle: {last_queued}
\tLast depth cycle (try sched): {last_placed}
\tDepth Mean: {mean_queued}
\tDepth Mean (try depth): {mean_placed}
\tLast queue length: {last_queued}
\tQueue length mean: {mean_queued}
\tLast table size: {last_reserved}
\tMean table size: {mean_reserved}

Latency for 1000 calls to gettimeofday(): {clock_microseconds} microseconds

Remote Procedure Call statistics by message type
{by_kind}
Remote Procedure Call statistics by user
{by_user}
Pending RPC statistics
\tNo pending RPCs
",
            last_pass = time(counts.last_pass_time),
            longest = counts.longest_pass_microseconds,
            passes_a_minute = self.passes_a_minute(),
            last_time = last.microseconds,
            last_queued = last.queued,
            last_placed = last.placed,
            last_reserved = last.reserved,
            mean_time = mean.microseconds,
            mean_queued = mean.queued,
            mean_placed = mean.placed,
            mean_reserved = mean.reserved,
            by_kind = by_kind.format(""),
            by_user = by_user.format(""),
        )
    }

    pub fn json(&self) -> Value {
        let Self { statistics, counts, last, mean, style, .. } = self;
        let call = |tally: &CallTally, names: [(&str, Value); 2]| {
            let figures =
                [("count", tally.count), ("average_time", mean_time(tally)), ("total_time", tally.microseconds)];
            names.into_iter().chain(figures.map(|(key, figure)| (key, figure.into()))).collect::<Value>()
        };
        let by_kind = self.sorted(&statistics.calls_by_kind);
        let by_kind = by_kind
            .map(|(&kind, tally)| call(tally, [("message_type", calls::name(kind).into()), ("type_id", kind.into())]));
        let by_user = self.sorted(&statistics.calls_by_uid);
        let by_user =
            by_user.map(|(&uid, tally)| call(tally, [("user", tally.name.as_str().into()), ("user_id", uid.into())]));
        object! {
            "agent_count": 0,
            "agent_queue_size": 0,
            "agent_thread_count": 0,
            "bf_active": false,
            "bf_backfilled_het_jobs": counts.backfilled_components,
            "bf_backfilled_jobs": counts.backfilled_in_term,
            "bf_cycle_counter": counts.passes,
            "bf_cycle_last": last.microseconds,
            "bf_cycle_max": counts.longest_pass_microseconds,
            "bf_cycle_mean": mean.microseconds,
            "bf_depth_mean": mean.queued,
            "bf_depth_mean_try": mean.placed,
            "bf_last_backfilled_jobs": counts.backfilled,
            "bf_last_depth": last.queued,
            "bf_last_depth_try": last.placed,
            "bf_queue_len": last.queued,
            "bf_queue_len_mean": mean.queued,
            "bf_table_size": last.reserved,
            "bf_table_size_mean": mean.reserved,
            "bf_when_last_cycle": counts.last_pass_time,
            "dbd_agent_queue_size": 0,
            "gettimeofday_latency": counts.clock_microseconds,
            "job_states_ts": style.now,
            "jobs_canceled": counts.cancelled,
            "jobs_completed": counts.completed,
            "jobs_failed": counts.failed,
            "jobs_pending": statistics.jobs_pending,
            "jobs_running": statistics.jobs_running,
            "jobs_started": counts.started,
            "jobs_submitted": counts.submitted,
            "parts_packed": 1,
            "req_time": style.now,
            "req_time_start": counts.since,
            "rpcs_by_message_type": by_kind.collect::<Value>(),
            "rpcs_by_user": by_user.collect::<Value>(),
            "schedule_cycle_last": last.microseconds,
            "schedule_cycle_max": counts.longest_pass_microseconds,
            "schedule_cycle_mean": mean.microseconds,
            "schedule_cycle_mean_depth": mean.placed,
            "schedule_cycle_per_minute": self.passes_a_minute(),
            "schedule_cycle_total": counts.passes,
            "schedule_queue_length": last.queued,
            "server_thread_count": statistics.calls_in_progress,
        }
    }
}
