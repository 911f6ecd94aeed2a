//! The mail that the leader owes. Each waits here, with what it will say of its job, until the leader has
//! run `MailProg` for it, so neither a failover nor the job's purge loses it.

use bytes::Bytes;
use imbl::OrdMap;
use muster_proto::JobId;
use muster_proto::pb::{self, EndCause, JobState, MailKind};
use prost::Message;

use super::text::clip;
use crate::event::Event;
use crate::job::Job;
use crate::keys;
use crate::machine::Machine;
use crate::mail_types::bit;
use crate::state::State;

/// Room for some 200,000 ordinary mails. Past it they are dropped, rather than hold up the jobs.
const OUTBOX_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outbox {
    /// By number, and encoded.
    mails: OrdMap<u64, (JobId, Bytes)>,
    bytes: usize,
}

impl Outbox {
    pub fn add(&mut self, number: u64, mail: &pb::Mail) -> Bytes {
        let job = mail.job.as_ref().and_then(|job| job.record.as_ref()).map_or(0, |record| record.id);
        let encoded = Bytes::from(mail.encode_to_vec());
        self.bytes += encoded.len();
        self.mails.insert(number, (JobId(job), encoded.clone()));
        encoded
    }
}

impl State {
    /// The number and job of each, oldest first.
    pub fn owed_mails(&self) -> impl Iterator<Item = (u64, JobId)> {
        self.outbox.mails.iter().map(|(&number, &(job, _))| (number, job))
    }

    pub fn owed_mail(&self, number: u64) -> Option<pb::Mail> {
        pb::Mail::decode(self.outbox.mails.get(&number)?.1.clone()).ok()
    }

    /// The array, if its tasks get no mail of their own.
    fn mailed_as_a_whole(&self, job: &Job) -> Option<pb::ArrayRecord> {
        let array = job.array_id().filter(|_| !job.mail.is_empty() && !job.mail.is_for_each_task())?;
        self.arrays.get(&array).copied()
    }
}

impl Machine {
    /// Mails if the job asks for it. For an array as a whole, only the first event of each kind counts.
    pub(super) fn mail(&mut self, id: JobId, kind: MailKind) {
        let Some(job) = self.job(id) else { return };
        let Some(mut array) = self.state.mailed_as_a_whole(&job) else {
            return self.post(&job, kind, job.state());
        };
        let record = array.mail.get_or_insert_default();
        if record.sent & u32::from(bit(kind)) == 0 {
            record.sent |= u32::from(bit(kind));
            record.requeued |= kind == MailKind::Requeue;
            self.put_array(array);
            self.post(&job, kind, job.state());
        }
    }

    /// For a job that has just finished.
    pub(super) fn mail_end(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| !job.mail.is_empty()) else { return };
        if job.record.ending.as_ref().is_some_and(|ending| ending.cause() == EndCause::TimeLimit) {
            self.mail(id, MailKind::TimeLimit);
        }
        let mut state = job.state();
        if let Some(mut array) = self.state.mailed_as_a_whole(&job) {
            let exit = job.record.run.as_ref().and_then(|run| run.exit).unwrap_or_default();
            let record = array.mail.get_or_insert_default();
            record.lowest_code = Some(record.lowest_code.unwrap_or(exit.code).min(exit.code));
            record.highest_code = record.highest_code.max(exit.code);
            record.highest_signal = record.highest_signal.max(exit.signal);
            // No mail of this kind is sent before the end, so until then its bit can say that one is due.
            record.sent |= if is_failure(state) { bit(MailKind::Fail).into() } else { 0 };
            let any_failed = record.sent & u32::from(bit(MailKind::Fail)) != 0;
            self.put_array(array);
            let tally = self.state.index.arrays.get(&JobId(array.id)).copied().unwrap_or_default();
            if tally.unfinished > 0 {
                return;
            }
            state = match (any_failed, tally.failed > 0 || array.purged_failure) {
                (true, _) => JobState::Failed,
                (false, true) => JobState::Cancelled,
                (false, false) => JobState::Completed,
            };
        }
        let kind = if is_failure(state) && job.mail.has(MailKind::Fail) { MailKind::Fail } else { MailKind::End };
        self.post(&job, kind, state);
    }

    fn post(&mut self, job: &Job, kind: MailKind, state: JobState) {
        if !job.mail.has(kind) || self.state.site.execution.mail_program.is_empty() {
            return;
        }
        let view = pb::JobView {
            record: Some(record_for_mail(&job.record, state)),
            spec: Some(spec_for_mail(job.spec())),
            array: job.array_id().and_then(|id| self.state.arrays.get(&id)).copied(),
            ..Default::default()
        };
        let whole_array = self.state.mailed_as_a_whole(job).is_some();
        let mail = pb::Mail { kind: kind.into(), time: self.now(), job: Some(view), whole_array };
        if self.state.outbox.bytes + mail.encoded_len() > OUTBOX_BYTES {
            return self.events.push(Event::MailDropped(job.id()));
        }
        self.state.cluster.mails += 1;
        let number = self.state.cluster.mails;
        let encoded = self.state.outbox.add(number, &mail);
        self.writes.insert(keys::numbered(keys::MAILS, number), Some(encoded));
    }

    pub(super) fn forget_mail(&mut self, number: u64) {
        if let Some((_, encoded)) = self.state.outbox.mails.remove(&number) {
            self.state.outbox.bytes -= encoded.len();
            self.writes.insert(keys::numbered(keys::MAILS, number), None);
        }
    }
}

/// As in Slurm, a job that was cancelled has ended but not failed.
fn is_failure(state: JobState) -> bool {
    !matches!(state, JobState::Completed | JobState::Cancelled)
}

fn record_for_mail(record: &pb::JobRecord, state: JobState) -> pb::JobRecord {
    let share = |share: &pb::Share| pb::Share { node: share.node.clone(), ..Default::default() };
    let placement = |placement: &pb::Placement| pb::Placement {
        partition: placement.partition.clone(),
        shares: placement.shares.iter().map(share).collect(),
        ..Default::default()
    };
    let run = |run: &pb::Run| pb::Run { placement: run.placement.as_ref().map(placement), signals: Vec::new(), ..*run };
    pb::JobRecord {
        state: state.into(),
        run: record.run.as_deref().map(run).map(Box::new),
        ending: record.ending.as_ref().map(|ending| Box::new(pb::Ending { at: ending.at, ..Default::default() })),
        tasks: record.tasks.as_ref().and_then(pb::TaskSet::first).map(pb::TaskSet::single),
        previous_ending: None,
        claim: None,
        dependencies: None,
        ..*record
    }
}

fn spec_for_mail(spec: pb::JobSpec) -> pb::JobSpec {
    let (request, clipped) = (spec.request.unwrap_or_default(), |text: Option<String>| text.as_deref().map(clip));
    let request = pb::JobRequest {
        name: clipped(request.name),
        account: clipped(request.account),
        qos: clipped(request.qos),
        wckey: clipped(request.wckey),
        comment: clipped(request.comment),
        constraint: clipped(request.constraint),
        licenses: clipped(request.licenses),
        work_dir: clipped(request.work_dir),
        stdin: clipped(request.stdin),
        stdout: clipped(request.stdout),
        stderr: clipped(request.stderr),
        mail_user: clipped(request.mail_user),
        kind: request.kind,
        ..Default::default()
    };
    pb::JobSpec { owner: spec.owner, request: Some(request), ..Default::default() }
}
