//! What history keeps of a job, and under which keys.

use bytes::Bytes;
use muster_proto::{JobId, pb};
use prost::Message;

use super::index;
use crate::job::Job;
use crate::keys;
use crate::state::State;

/// Each task of an array has its own copy of a text.
const TEXT_BYTES: usize = 4096;

impl State {
    /// The job without what only running it needs.
    pub(crate) fn for_history(&self, job: &Job, mut record: pb::JobRecord) -> pb::StoredJob {
        if let Some(run) = record.run.as_deref_mut() {
            run.signals.clear();
            run.placement.iter_mut().flat_map(|placement| &mut placement.shares).for_each(|s| s.incarnation.clear());
        }
        let array = job.array_id().filter(|_| job.task_count() > 1).and_then(|id| self.arrays.get(&id));
        let array = array.map(|array| pb::ArrayRequest { tasks: None, throttle: array.throttle });
        let spec = job.spec();
        let pb::ParsedRequest { partitions, licenses, .. } = spec.parsed.unwrap_or_default();
        let spec = pb::JobSpec {
            owner: spec.owner,
            request: spec.request.map(abridged),
            parsed: Some(pb::ParsedRequest { partitions, licenses, array, ..Default::default() }),
            association: spec.association,
            reservation: spec.reservation,
            ..Default::default()
        };
        pb::StoredJob { record: Some(record), spec: spec.encode_to_vec().into(), asked: self.asked(job) }
    }

    pub(super) fn asked(&self, job: &Job) -> Option<pb::Footprint> {
        let footprint = job.shape.as_ref()?.footprint(&self.site);
        Some(pb::Footprint { requeue: self.may_requeue(job), ..footprint })
    }
}

fn abridged(request: pb::JobRequest) -> pb::JobRequest {
    let mut request = pb::JobRequest {
        arguments: Vec::new(),
        submit_dir: None,
        submit_session: None,
        umask: None,
        mail_user: None,
        mail_type: None,
        warning_signal: None,
        ..request
    };
    let texts = [
        &mut request.name,
        &mut request.wckey,
        &mut request.comment,
        &mut request.admin_comment,
        &mut request.required_nodes,
        &mut request.excluded_nodes,
        &mut request.constraint,
        &mut request.dependency,
        &mut request.array,
        &mut request.work_dir,
        &mut request.stdin,
        &mut request.stdout,
        &mut request.stderr,
        &mut request.command,
        &mut request.submit_line,
    ];
    texts.into_iter().flatten().for_each(|text| text.truncate(text.floor_char_boundary(TEXT_BYTES)));
    request
}

/// `run` is that of [`index::run_number`].
pub(super) fn key(id: JobId, run: u32) -> Vec<u8> {
    if run == index::LAST { keys::history(id) } else { keys::requeued(id, run) }
}

/// Puts a job of this owner in history and in its indexes, or one of its runs if it was `requeued` after that.
pub fn writes(stored: &pb::StoredJob, uid: u32, requeued: bool) -> Vec<(Vec<u8>, Bytes)> {
    let Some(record) = &stored.record else { return Vec::new() };
    let run = index::run_number(record, requeued);
    let mut writes = index::entries(record, uid, run);
    writes.push((key(JobId(record.id), run), stored.encode_to_vec().into()));
    writes
}
