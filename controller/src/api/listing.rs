//! Long answers, built piece by piece from one snapshot as the caller reads them, so that a queue of
//! a million jobs is never copied whole.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use muster_proto::{JobId, pb};
use prost::Message;

use super::Pieces;
use crate::context::Context;
use crate::feed::Snapshot;

const PIECE_ITEMS: usize = 2000;
const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Listing {
    context: Arc<Context>,
    snapshot: Arc<Snapshot>,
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

/// The id of a job that waits to start or to resume.
fn waiting(job: &pb::JobView) -> Option<u64> {
    let record = job.record.as_ref()?;
    matches!(record.state(), pb::JobState::Pending | pb::JobState::Suspended).then_some(record.id)
}

impl Listing {
    pub fn new(context: Arc<Context>, snapshot: Arc<Snapshot>, asks_leader: bool) -> Self {
        Self { context, awaited: snapshot.index, snapshot, asks_leader }
    }

    pub fn jobs(self, ids: Vec<JobId>) -> Pieces {
        let pieces = stream::unfold((self, ids.into_iter()), |(mut this, mut ids)| async move {
            let mut jobs = next_piece(ids.by_ref().filter_map(|id| this.snapshot.state.job_view(id)));
            let question =
                pb::LeaderQuestion { outlooks: jobs.iter().filter_map(waiting).collect(), ..Default::default() };
            let outlooks = this.ask(question).await.outlooks;
            for (job, outlook) in jobs.iter_mut().filter(|job| waiting(job).is_some()).zip(outlooks) {
                job.outlook = Some(outlook);
            }
            (!jobs.is_empty()).then(|| (Ok(pb::QueryReply { jobs, ..Default::default() }), (this, ids)))
        });
        pieces.boxed()
    }

    pub fn explanations(self, ids: Vec<JobId>) -> Pieces {
        let pieces = stream::unfold((self, ids.into_iter()), |(mut this, mut ids)| async move {
            let jobs = next_piece(ids.by_ref().filter_map(|id| this.snapshot.state.job_view(id)));
            let asked: Vec<u64> = jobs.iter().filter_map(waiting).collect();
            let question = pb::LeaderQuestion { outlooks: asked.clone(), explanations: asked, ..Default::default() };
            let answer = this.ask(question).await;
            let mut answers = answer.outlooks.into_iter().zip(answer.explanations);
            let explain = |job: pb::JobView| {
                let (outlook, explanation) = waiting(&job).and_then(|_| answers.next()).unzip();
                pb::Explanation { job: Some(pb::JobView { outlook, ..job }), ..explanation.unwrap_or_default() }
            };
            let explanations: Vec<_> = jobs.into_iter().map(explain).collect();
            (!explanations.is_empty()).then(|| (Ok(pb::QueryReply { explanations, ..Default::default() }), (this, ids)))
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
