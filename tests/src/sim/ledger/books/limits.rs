//! No start breaks a limit, and a budget stops runs exactly when it has run out.

use muster_proto::pb::{self, EndCause, JobState};

use super::directory::Directory;
use super::need::Need;
use super::rules::{Group, Rules};
use super::usage::Spent;
use super::{Queued, Step, in_no_order};
use crate::sim::ledger::{Check, Ledger};

impl Step {
    /// With the least time that it can have had left when a run started.
    fn least_need<'a>(&self, old: Option<&Queued>, job: &'a Queued) -> Need<'a> {
        let (now, need) = (self.after.time, job.need(self.after.time));
        let seconds = match old {
            Some(old) => need.seconds.min(old.need(now).seconds),
            // Its time limit may have followed its reservation's end since.
            None if job.binding.reservation != 0 && !self.keeps_reservation(job.binding.reservation) => 0,
            None => need.seconds,
        };
        Need { seconds, ..need }
    }
}

impl Ledger {
    pub(super) fn check_limits(&mut self, step: &Step, spent: &Spent) {
        let stayed: Vec<_> = step.stayed().map(|(old, job)| step.least_need(Some(old), job)).collect();
        let started: Vec<_> = step.started().into_iter().map(|job| step.least_need(None, job)).collect();
        let breach = in_no_order(started.clone(), |need, earlier| {
            step.always(|directory| {
                let rules = Rules::of(need.job, directory, step.accounting);
                let rule = *rules.broken(need, &[&stayed[..], earlier].concat(), &spent.least).first()?;
                Some(format!("job {} of {} starts against {rule}", need.job.record.id, need.job.name))
            })
        });
        breach.into_iter().for_each(|cause| self.fail(Check::Limits, cause));
        for need in &started {
            if !Rules::of(need.job, &step.after.directory, step.accounting).all.is_empty() {
                self.count("starts under limits");
            }
            if self.books.limited.remove(&need.job.record.id) {
                self.count("starts that a limit had held back");
            }
        }
        self.check_stops(step, spent);
        if step.after.time > step.before.time {
            self.count_limited(step, &[stayed, started].concat(), spent);
        }
    }

    fn check_stops(&mut self, step: &Step, spent: &Spent) {
        let exhausted = |job: &Queued, directory: &Directory, sums| {
            let rules = Rules::of(job, directory, step.accounting);
            rules.exhausted(job.need(step.after.time), sums).map(ToString::to_string)
        };
        for (_, job) in step.written() {
            let is_for_budget =
                |it: &pb::Ending| it.cause() == EndCause::TimeLimit && it.breach.is_some() && it.with_job == 0;
            let is_stopped = job.record.ending.as_deref().is_some_and(is_for_budget);
            let Some(run) = job.record.run.as_ref().and_then(|run| run.id).filter(|_| is_stopped) else { continue };
            if self.books.overspent.insert(run) {
                match step.directories.iter().find_map(|directory| exhausted(job, directory, &spent.most)) {
                    Some(rule) => self.note_count("runs stopped by a budget", format_args!("{run}, by {rule}")),
                    None => self.fail(Check::Limits, format!("run {run} is stopped, and no budget has run out")),
                }
            }
        }
        let is_period_over = step.after.decayed > step.before.decayed;
        for (_, job) in step.stayed().filter(|(_, job)| is_period_over && job.record.ending.is_none()) {
            if let Some(rule) = step.always(|directory| exhausted(job, directory, &spent.least)) {
                self.fail(Check::Limits, format!("job {} of {} runs on past {rule}", job.record.id, job.name));
            }
        }
    }

    fn count_limited(&mut self, step: &Step, runs: &[Need], spent: &Spent) {
        let is_eligible = |job: &Queued| job.record.state() == JobState::Pending && job.record.eligible != 0;
        for job in step.after.jobs.values().filter(|job| is_eligible(job)) {
            let rules = Rules::of(job, &step.after.directory, step.accounting);
            if let Some(rule) = rules.broken(job.need(step.after.time), runs, &spent.least).first()
                && self.books.limited.insert(job.record.id)
            {
                self.note_count(&format!("jobs held back by {:?}", rule.limit.kind()), &job.name);
            }
        }
    }

    /// The limits that would keep a waiting job from starting even on an empty cluster, each with the association or
    /// QOS that sets it. Any other job that never starts has been starved.
    pub fn insurmountable_limits(&self) -> Vec<(Group, pb::Limit)> {
        let (page, Some(accounting)) = (&self.books.page, self.site.accounting) else { return Vec::new() };
        let (spent, mut limits) = (self.books.usage.most(accounting), Vec::new());
        for job in page.jobs.values().filter(|job| job.record.state() == JobState::Pending) {
            let rules = Rules::of(job, &page.directory, accounting);
            let partner = self.partner(&job.name).and_then(|name| page.jobs.values().find(|other| other.name == name));
            let beside = Vec::from_iter(partner.map(|partner| partner.need(page.time)));
            let broken = job.options(page.time).into_iter().flat_map(|need| rules.broken(need, &beside, &spent));
            limits.extend(broken.map(|rule| (rule.source.clone(), rule.limit.clone())));
        }
        limits
    }

    /// Whether the job's association was deleted while it had finished, before a requeue.
    pub fn has_lost_association(&self, id: u64) -> bool {
        let page = &self.books.page;
        page.jobs.get(&id).is_some_and(|job| page.directory.association(job.binding.association).is_none())
    }
}
