//! Changing many jobs at once, for `scancel` and `scontrol`.

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::{self, change_request::Change, job_change::Action, query_request::Query};
use muster_slurm::options::Error;
use muster_slurm::options::scancel::targets_of;

use super::refusal_text;
use crate::client::Client;

/// The jobs that match `filter` and that `wanted` agrees to.
pub fn find(
    client: &Client,
    filter: pb::JobFilter,
    mut wanted: impl FnMut(&pb::JobView) -> bool,
) -> Result<Vec<pb::JobTarget>, Error> {
    let asked = filter.targets.iter().cloned().into_group_map_by(|target| target.id);
    let (mut found, mut refusal) = (Vec::new(), None);
    let gather = |piece: pb::QueryReply| {
        refusal = piece.refusal.or(refusal.take());
        for record in piece.jobs.iter().filter(|job| wanted(job)).filter_map(|job| job.record.as_ref()) {
            found.extend(targets_of(record, asked.get(&record.array_id).into_iter().flatten()));
        }
    };
    let result = client.query_pieces(Query::Jobs(pb::JobFilter { skip_outlooks: true, ..filter }), false, gather);
    let fault = result.err().map(|error| error.to_string()).or(refusal.as_ref().map(refusal_text));
    fault.map_or(Ok(found), |fault| Err(Error::Plain(format!("slurm_load_jobs error: {fault}"))))
}

/// Sends the change in as many requests as it takes. A refusal of a request is reported for each of its targets.
pub fn change(
    client: &Client,
    targets: &[pb::JobTarget],
    action: &Action,
    mut report: impl FnMut(pb::Outcome),
) -> Result<(), Error> {
    for chunk in targets.chunks(limits::TARGETS_PER_CHANGE) {
        let change = Change::Jobs(pb::JobChange { targets: chunk.to_vec(), action: Some(action.clone()) });
        let mut outcome = client.change(change).map_err(|error| Error::Failed(error.to_string()))?;
        if let Some(refusal) = outcome.refusal.take() {
            let refused = |target: &pb::JobTarget| pb::JobRefusal {
                target: Some(target.clone()),
                refusal: Some(refusal.clone()),
            };
            outcome.job_refusals = chunk.iter().map(refused).collect();
        }
        report(outcome);
    }
    Ok(())
}

/// Each refused job's name, and why.
pub fn refusals(outcome: pb::Outcome) -> impl Iterator<Item = (String, pb::Refusal)> {
    outcome
        .job_refusals
        .into_iter()
        .map(|refused| (name(&refused.target.unwrap_or_default()), refused.refusal.unwrap_or_default()))
}

/// Such as `7`, `7+1`, `7_2` or `7_[1-5:2,8]`.
pub fn name(target: &pb::JobTarget) -> String {
    let range = |range: &pb::TaskRange| match (range.last - range.first, range.step) {
        (0, _) => range.first.to_string(),
        (_, 1) => format!("{}-{}", range.first, range.last),
        (_, step) => format!("{}-{}:{step}", range.first, range.last),
    };
    match target.tasks.as_ref().map(|tasks| (tasks.only(), tasks)) {
        None => target.component.map_or(target.id.to_string(), |offset| format!("{}+{offset}", target.id)),
        Some((Some(task), _)) => format!("{}_{task}", target.id),
        Some((None, tasks)) => format!("{}_[{}]", target.id, tasks.ranges.iter().map(range).join(",")),
    }
}
