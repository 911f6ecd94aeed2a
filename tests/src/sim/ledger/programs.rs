//! Each mail and each EpilogSlurmctld that is owed runs at least once, and none that is not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::{self, JobState, RunId};

use super::{Check, Ledger};
use crate::sim::standin::clock::now;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Began,
    Ended,
    Failed,
    Requeued,
}

impl Event {
    const ALL: [Self; 4] = [Self::Began, Self::Ended, Self::Failed, Self::Requeued];

    fn is_in(self, mail_type: &str) -> bool {
        mail_type.contains(match self {
            Self::Began => "BEGIN",
            Self::Ended => "END",
            Self::Failed => "FAIL",
            Self::Requeued => "REQUEUE",
        })
    }
}

/// Of a job that asks for mail.
#[derive(Default)]
struct Mailbox {
    job: String,
    /// As last stored.
    record: pb::JobRecord,
    /// When each event was committed.
    events: BTreeMap<Event, Vec<Duration>>,
    /// The numbers of the mails that were sent.
    mails: BTreeMap<Event, BTreeSet<u64>>,
}

#[derive(Default)]
pub struct Programs {
    mailboxes: BTreeMap<u64, Mailbox>,
    epilogs: BTreeSet<RunId>,
}

impl Programs {
    /// Each with its job, and since when it has been owed.
    pub fn unsent_mails(&self) -> impl Iterator<Item = (&str, Event, Duration)> {
        self.mailboxes.values().flat_map(|mailbox| {
            mailbox.events.iter().filter_map(|(event, times)| {
                Some((&*mailbox.job, *event, *times.get(mailbox.mails.get(event).map_or(0, BTreeSet::len))?))
            })
        })
    }
}

impl Ledger {
    /// `has_begun` says that its run has just stopped waiting for prologs.
    pub(super) fn owe_mail(&mut self, job: &str, record: &pb::JobRecord, has_begun: bool) {
        let Some(mail_type) = self.job(job).wish.mail_type else { return };
        let mailbox = self.programs.mailboxes.entry(record.id).or_default();
        let before = std::mem::replace(&mut mailbox.record, record.clone());
        let has_failed = !matches!(record.state(), JobState::Completed | JobState::Cancelled);
        let end = if has_failed && Event::Failed.is_in(mail_type) { Event::Failed } else { Event::Ended };
        let events = (before.restarts..record.restarts)
            .map(|_| Event::Requeued)
            .chain(has_begun.then_some(Event::Began))
            .chain((record.state().is_finished() && !before.state().is_finished()).then_some(end));
        for event in events.filter(|event| event.is_in(mail_type)) {
            mailbox.events.entry(event).or_default().push(now());
        }
        job.clone_into(&mut mailbox.job);
    }

    /// MailProg has finished.
    pub fn mailed(&mut self, number: u64, variables: &BTreeMap<&'static str, String>) {
        let [job, event] = ["SLURM_JOB_ID", "SLURM_JOB_MAIL_TYPE"].map(|name| variables[name].as_str());
        self.note_count(&format!("mails: {event}"), job);
        let known = job.parse().ok().zip(Event::ALL.into_iter().find(|known| format!("{known:?}") == event));
        let is_owed = known.is_some_and(|(id, event)| {
            let most = self.most_mails(id, event);
            let sent = self.programs.mailboxes.entry(id).or_default().mails.entry(event).or_default();
            sent.insert(number);
            sent.len() <= most
        });
        if !is_owed {
            self.fail(Check::Programs, format!("mail {number} says {event:?} of job {job}, which is not owed"));
        }
    }

    /// One entry may both begin a run and lose it, or both finish a job and requeue it, and no store shows that.
    fn most_mails(&self, id: u64, event: Event) -> usize {
        let Some(mailbox) = self.programs.mailboxes.get(&id) else { return 0 };
        let job = self.jobs.by_name.get(&mailbox.job);
        let Some(job) = job.filter(|job| job.wish.mail_type.is_some_and(|it| event.is_in(it))) else { return 0 };
        let seen = mailbox.events.get(&event).map_or(0, Vec::len);
        match event {
            Event::Began => {
                let runs = self.decided.placed.keys().filter(|run| run.job == id);
                mailbox.record.runs as usize - runs.filter_map(|&run| self.awaited_prolog(&mailbox.job, run)).count()
            }
            Event::Ended | Event::Failed => seen + job.requeues_sent as usize,
            Event::Requeued => seen,
        }
    }

    pub(super) fn check_mail_is_sent(&mut self) {
        let overdue = self.programs.unsent_mails().find(|&(_, _, since)| self.is_overdue(since));
        if let Some(cause) = overdue.map(|(job, event, _)| format!("no mail says {event:?} of {job}")) {
            self.fail(Check::Programs, cause);
        }
    }

    pub fn controller_epilog_started(&mut self, run: RunId) {
        if !self.decided.placed.contains_key(&run) || self.decided.is_open(run) {
            self.fail(Check::Programs, format!("EpilogSlurmctld starts for run {run}, which has not left its nodes"));
        }
    }

    /// To its end, or for as long as it may.
    pub fn controller_epilog_ran(&mut self, run: RunId) {
        self.note_count("controller epilogs", run);
        self.programs.epilogs.insert(run);
    }

    /// Once every job has finished.
    pub(super) fn check_epilogs_ran(&mut self) {
        let mut owed = self.decided.placed.keys().filter(|_| self.site.has_controller_prologs);
        if let Some(run) = owed.find(|run| !self.programs.epilogs.contains(run)) {
            self.fail(Check::Programs, format!("EpilogSlurmctld never ran for run {run}"));
        }
    }
}
