//! Answers that are read from history, a piece at a time as the caller takes them.
//!
//! Each piece has a new view of the store, so that a caller who stops reading keeps nothing on the disk from being
//! compacted. An empty piece stands for work that found nothing, and lets other listings have their turn.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::{self, QueryReply, Refusal};
use muster_scheduler::history::{self, Filter, Outages, Reporter, Search};
use muster_scheduler::{Actor, State};

use super::Pieces;
use super::listing::pieces_of;
use super::privacy::Privacy;
use crate::archive::{Archive, unreadable};
use crate::blocking::{off_thread, stream_of};
use crate::context::Context;

fn read(
    context: &Arc<Context>,
    mut next: impl FnMut(&Archive) -> io::Result<Option<QueryReply>> + Send + 'static,
) -> Pieces {
    let context = context.clone();
    stream_of(move || next(&context.archive())).map_err(unreadable).boxed()
}

pub(super) fn runs(
    context: &Arc<Context>,
    state: &State,
    actor: Actor,
    filter: pb::HistoryFilter,
) -> Result<Pieces, Refusal> {
    let mut search = Search::new(state.clone(), Filter::new(filter, context.clock.now())?);
    Ok(read(context, move |archive| {
        let Some(mut runs) = search.next_piece(archive)? else { return Ok(None) };
        let privacy = Privacy { state: search.state(), actor: &actor };
        let is_seen = |job: &pb::JobView| {
            job.record.as_ref().is_some_and(|record| privacy.sees(record.id)) || privacy.sees_historic(job)
        };
        runs.retain(|run| run.job.as_ref().is_some_and(is_seen));
        Ok(Some(QueryReply { runs, ..Default::default() }))
    }))
}

pub(super) fn node_events(context: &Arc<Context>, privacy: &Privacy, period: pb::Period) -> Result<Pieces, Refusal> {
    privacy.check_events()?;
    let mut outages = Outages::new(privacy.state, period);
    Ok(read(context, move |archive| {
        Ok(outages.next_piece(archive)?.map(|node_events| QueryReply { node_events, ..Default::default() }))
    }))
}

pub(super) fn report(
    context: &Arc<Context>,
    state: &State,
    actor: Actor,
    period: pb::Period,
) -> Result<Pieces, Refusal> {
    let mut reporter = Some(Reporter::new(state, actor, period, context.clock.now())?);
    let progress = read(context, move |archive| {
        let Some(report) = reporter.as_mut().map(|it| it.advance(archive)).transpose()? else { return Ok(None) };
        reporter.take_if(|_| report.is_some());
        Ok(Some(QueryReply { report, ..Default::default() }))
    });
    let in_pieces = |mut reply: QueryReply| {
        let lines = reply.report.as_mut().map(|report| std::mem::take(&mut report.lines)).unwrap_or_default();
        stream::iter([Ok(reply)]).chain(pieces_of(lines, |lines| QueryReply {
            report: Some(pb::Report { lines, ..Default::default() }),
            ..Default::default()
        }))
    };
    Ok(progress.map_ok(in_pieces).try_flatten().boxed())
}

/// The first of an array's tasks that `target` names, each of which may have an id of its own.
pub(super) async fn task(
    context: &Context,
    state: &State,
    target: pb::JobTarget,
) -> tonic::Result<Option<pb::JobView>> {
    let filter = pb::HistoryFilter { targets: vec![target], ..Default::default() };
    let Ok(filter) = Filter::new(filter, context.clock.now()) else { return Ok(None) };
    let (mut search, archive) = (Search::new(state.clone(), filter), context.archive());
    let first = move || std::iter::from_fn(|| search.next_piece(&archive).transpose()).flatten_ok().next().transpose();
    Ok(off_thread(first).await.map_err(unreadable)?.and_then(|run| run.job))
}

pub(super) async fn steps(context: &Context, id: JobId, run: u32) -> tonic::Result<Pieces> {
    let archive = context.archive();
    let steps = off_thread(move || history::steps(&archive, id, run)).await.map_err(unreadable)?;
    Ok(pieces_of(steps, |steps| QueryReply { steps, ..Default::default() }))
}
