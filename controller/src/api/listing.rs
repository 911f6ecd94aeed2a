//! Long answers, built piece by piece from one snapshot as the caller reads them, so that a queue of
//! a million jobs is never copied whole.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use muster_proto::{JobId, pb};
use muster_scheduler::{Actor, Looks, State, history};
use muster_slurm::sacct::derived_exit;
use prost::Message;

use super::Pieces;
use super::privacy::Privacy;
use crate::archive::unreadable;
use crate::blocking::{in_bulk, off_thread};
use crate::context::Context;
use crate::feed::Snapshot;

const PIECE_ITEMS: usize = 2000;
const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Listing {
    context: Arc<Context>,
    snapshot: Arc<Snapshot>,
    actor: Actor,
    asks_leader: bool,
    /// The index that the planner should have seen. Only the first piece waits for it.
    awaited: u64,
}

/// The next piece's worth of `items`.
fn next_piece<T: Message>(items: impl Iterator<Item = T>) -> Vec<T> {
    let (mut piece, mut bytes) = (Vec::new(), 0);
    for item in items.take(PIECE_ITEMS) {
        bytes += item.encoded_len();
        piece.push(item);
        if bytes >= PIECE_BYTES {
            break;
        }
    }
    piece
}

fn brief_piece(state: &State, ids: impl Iterator<Item = JobId>, looks: &mut Looks) -> pb::QueryReply {
    let (mut piece, mut bytes) = (pb::QueryReply::default(), 0);
    for job in ids.take(PIECE_ITEMS).filter_map(|id| state.job(id)) {
        match looks.brief(state, job) {
            Some(brief) => {
                bytes += brief.encoded_len();
                piece.brief_jobs.push(brief);
            }
            None => piece.jobs.extend(state.listed_job(job.id(), false).inspect(|view| bytes += view.encoded_len())),
        }
        if bytes >= PIECE_BYTES {
            break;
        }
    }
    pb::QueryReply { looks: looks.take_new(), ..piece }
}

/// `items`, in the field that `reply` puts them in.
pub(super) fn pieces_of<T: Message + 'static>(items: Vec<T>, reply: fn(Vec<T>) -> pb::QueryReply) -> Pieces {
    let mut left = items.into_iter();
    stream::iter(std::iter::from_fn(move || {
        Some(next_piece(left.by_ref())).filter(|piece| !piece.is_empty()).map(reply).map(Ok)
    }))
    .boxed()
}

/// The id of a job that waits to start or to resume.
fn waiting(job: &pb::JobView) -> Option<u64> {
    waiting_record(job.record.as_ref()?)
}

fn waiting_record(record: &pb::JobRecord) -> Option<u64> {
    matches!(record.state(), pb::JobState::Pending | pb::JobState::Suspended).then_some(record.id)
}

/// Just enough of the array parts that `explanations` mention to call them as `squeue` does.
fn array_parts_named(state: &State, explanations: &[pb::Explanation]) -> Vec<pb::JobView> {
    let mut ids = BTreeSet::new();
    for explanation in explanations {
        ids.extend(explanation.holders.iter().chain(&explanation.ahead).map(|other| other.id));
        if let Some(record) = explanation.job.as_ref().and_then(|job| job.record.as_ref()) {
            ids.extend(record.ending.iter().chain(&record.previous_ending).map(|ending| ending.by_job));
            ids.extend(record.run.as_ref().and_then(|run| Some(run.suspension?.by_job)));
        }
    }
    let part = |id| {
        let job = state.job(JobId(id))?;
        let (array_id, tasks) = (job.array_id()?.0, job.record.tasks.clone());
        let record = pb::JobRecord { id, array_id, tasks, ..Default::default() };
        Some(pb::JobView { record: Some(record), ..Default::default() })
    };
    next_piece(ids.into_iter().filter_map(part))
}

impl Listing {
    pub fn new(context: Arc<Context>, snapshot: Arc<Snapshot>, actor: Actor, asks_leader: bool) -> Self {
        Self { context, awaited: snapshot.index, snapshot, actor, asks_leader }
    }

    fn privacy(&self) -> Privacy<'_> {
        Privacy { state: &self.snapshot.state, actor: &self.actor }
    }

    pub fn jobs(self, ids: Vec<JobId>, details: bool) -> Pieces {
        let pieces = stream::unfold((self, ids.into_iter()), move |(mut this, mut ids)| async move {
            let state = &this.snapshot.state;
            let mut jobs =
                in_bulk(ids.len(), || next_piece(ids.by_ref().filter_map(|id| state.listed_job(id, details)))).await;
            let all = jobs.iter_mut().map(|job| (&job.record, &mut job.outlook)).collect();
            this.add_outlooks(all, false).await;
            if jobs.is_empty() {
                return None;
            }
            let piece = pb::QueryReply { jobs, ..Default::default() };
            Some((if details { this.add_derived_exits(piece).await } else { Ok(piece) }, (this, ids)))
        });
        pieces.boxed()
    }

    pub fn brief_jobs(self, ids: Vec<JobId>) -> Pieces {
        let pieces =
            stream::unfold((self, ids.into_iter(), Looks::default()), |(mut this, mut ids, mut looks)| async move {
                if ids.len() == 0 {
                    return None;
                }
                let mut piece = in_bulk(ids.len(), || brief_piece(&this.snapshot.state, &mut ids, &mut looks)).await;
                let whole = piece.jobs.iter_mut().map(|job| (&job.record, &mut job.outlook));
                let brief = piece.brief_jobs.iter_mut().map(|job| (&job.record, &mut job.outlook));
                let all: Vec<_> = whole.chain(brief).collect();
                this.add_outlooks(all, true).await;
                Some((Ok(piece), (this, ids, looks)))
            });
        pieces.boxed()
    }

    /// For those of the records that wait.
    async fn add_outlooks(&mut self, jobs: Vec<(&Option<pb::JobRecord>, &mut Option<pb::Outlook>)>, brief: bool) {
        let waiting = jobs.into_iter().filter_map(|(record, place)| Some((waiting_record(record.as_ref()?)?, place)));
        let (outlooks, places): (_, Vec<_>) = waiting.unzip();
        if places.is_empty() {
            return;
        }
        let answer = self.ask(pb::LeaderQuestion { outlooks, brief, ..Default::default() }).await;
        for (place, outlook) in places.into_iter().zip(answer.outlooks) {
            self.privacy().redact_outlook(place.insert(outlook));
        }
    }

    async fn add_derived_exits(&self, mut piece: pb::QueryReply) -> tonic::Result<pb::QueryReply> {
        let records = piece.jobs.iter().flat_map(|job| &job.record);
        let ended = records.filter(|record| record.run.is_some() && record.ending.is_some());
        let ended: Vec<_> = ended.map(|record| (JobId(record.id), record.runs)).collect();
        let archive = self.context.archive();
        let derive = move |(id, run): (JobId, u32)| Ok((id.0, derived_exit(&history::steps(&archive, id, run)?)));
        piece.derived_exits = off_thread(move || ended.into_iter().map(derive).collect()).await.map_err(unreadable)?;
        piece.derived_exits.retain(|_, exit| *exit != pb::Exit::default());
        Ok(piece)
    }

    pub fn explanations(self, ids: Vec<JobId>) -> Pieces {
        let pieces = stream::unfold((self, ids.into_iter()), |(mut this, mut ids)| async move {
            let jobs = next_piece(ids.by_ref().filter_map(|id| this.snapshot.state.job_view(id)));
            let question =
                pb::LeaderQuestion { explanations: jobs.iter().filter_map(waiting).collect(), ..Default::default() };
            let mut answers = this.ask(question).await.explanations.into_iter();
            let explain = |job: pb::JobView| {
                let mut explanation = waiting(&job).and_then(|_| answers.next());
                // Unlike a listing's, this outlook has what the nodes are short of.
                let outlook = explanation.as_mut().map(|told| told.job.take().and_then(|job| job.outlook));
                let outlook = outlook.map(Option::unwrap_or_default);
                pb::Explanation { job: Some(pb::JobView { outlook, ..job }), ..explanation.unwrap_or_default() }
            };
            let mut explanations: Vec<_> = jobs.into_iter().map(explain).collect();
            explanations.iter_mut().for_each(|each| this.privacy().redact_explanation(each));
            if explanations.is_empty() {
                return None;
            }
            let jobs = array_parts_named(&this.snapshot.state, &explanations);
            Some((Ok(pb::QueryReply { explanations, jobs, ..Default::default() }), (this, ids)))
        });
        pieces.boxed()
    }

    pub fn nodes(self, names: Vec<String>) -> Pieces {
        let pieces = stream::unfold((self, names.into_iter()), |(mut this, mut names)| async move {
            let mut nodes = next_piece(names.by_ref().filter_map(|name| this.snapshot.state.node_view(&name)));
            let name = |node: &pb::NodeView| node.config.as_ref().map(|config| config.name.clone()).unwrap_or_default();
            let question = pb::LeaderQuestion { loads: nodes.iter().map(name).collect(), ..Default::default() };
            for (node, load) in nodes.iter_mut().zip(this.ask(question).await.loads) {
                node.load = Some(load).filter(|load| !load.node.is_empty());
            }
            nodes.iter_mut().for_each(|node| this.privacy().redact_node(node));
            (!nodes.is_empty()).then(|| (Ok(pb::QueryReply { nodes, ..Default::default() }), (this, names)))
        });
        pieces.boxed()
    }

    pub fn partitions(self) -> Pieces {
        let mut sent = 0;
        let pieces = std::iter::from_fn(move || {
            let partitions = next_piece(self.snapshot.state.site().config().partitions[sent..].iter().cloned());
            sent += partitions.len();
            (!partitions.is_empty()).then(|| Ok(pb::QueryReply { partitions, ..Default::default() }))
        });
        stream::iter(pieces).boxed()
    }

    /// The snapshot is current whatever becomes of the leader, so without one the listing goes on
    /// and leaves out only what the leader would add.
    async fn ask(&mut self, question: pb::LeaderQuestion) -> pb::LeaderAnswer {
        if !self.asks_leader || question == pb::LeaderQuestion::default() {
            return pb::LeaderAnswer::default();
        }
        let index = std::mem::take(&mut self.awaited);
        let answer = self.context.ask(pb::LeaderQuestion { index, ..question }).await;
        self.asks_leader = answer.is_ok();
        answer.unwrap_or_default()
    }
}
