//! Answers queries from this replica's own snapshot and store, once a read barrier has shown that
//! they are current.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use muster_proto::JobId;
use muster_proto::limits::REQUEST_ID_BYTES;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, Cause, QueryReply, Refusal};
use muster_scheduler::{Actor, State, historic_end};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

use super::commands::uid;
use super::listing::{Listing, pieces_of};
use super::prepare::Preparation;
use super::privacy::Privacy;
use super::{Pieces, allocation, history, statistics, status, transactions, watch};
use crate::archive::unreadable;
use crate::blocking::{FEW_JOBS, in_bulk, stream_of};
use crate::context::Context;
use crate::feed::Snapshot;

const END_WAIT: Duration = Duration::from_secs(10);
/// Between looks at an awaited job, so that many waiters do not all wake for every log entry.
const END_PAUSE: Duration = Duration::from_millis(50);
const BACKUP_PIECE_BYTES: usize = 2 << 20;

/// Why a query has no answer.
pub(super) enum Failure {
    Refused(Refusal),
    Unanswered(Status),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self::Refused(cause.into())
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Unanswered(status)
    }
}

pub(super) async fn answer(
    context: Arc<Context>,
    caller: pb::Caller,
    stale: bool,
    query: Option<Query>,
) -> tonic::Result<Pieces> {
    // The first piece goes out before any long listing is begun.
    let (first, rest) = match pieces(&context, caller, stale, query).await {
        Ok(answer) => answer,
        Err(Failure::Refused(refusal)) => (refusal.into(), None),
        Err(Failure::Unanswered(status)) => return Err(status),
    };
    let first = QueryReply { now: context.clock.now(), ..first };
    Ok(stream::iter([Ok(first)]).chain(stream::iter(rest).flatten()).boxed())
}

async fn pieces(
    context: &Arc<Context>,
    caller: pb::Caller,
    stale: bool,
    query: Option<Query>,
) -> Result<(QueryReply, Option<Pieces>), Failure> {
    let query = query.ok_or_else(|| Cause::NotSupported.because("the controller does not know this kind of query"))?;
    let mut first = QueryReply::default();
    if let Query::Status(_) = query {
        first.status = Some(status::cluster(context).await?);
        return Ok((first, None));
    }
    let snapshot = if stale { context.feed.latest() } else { context.current().await? };
    let state = &snapshot.state;
    if !state.is_configured() {
        return Err(Status::unavailable("this replica has no configuration yet").into());
    }
    let actor = state.authorize(&caller)?;
    let listing =
        |asks_leader: bool| Listing::new(context.clone(), snapshot.clone(), actor.clone(), asks_leader && !stale);
    let privacy = Privacy { state, actor: &actor };
    if let Query::Steps(job) | Query::End(job) | Query::Allocation(pb::AllocationQuery { job, .. }) = query {
        check_sight(context, &privacy, JobId(job))?;
    }
    let mut rest = None;
    match query {
        Query::Steps(id) => {
            let run = match state.job(JobId(id)) {
                Some(job) => job.record.runs,
                None => purged(context, &JobId(id).into())?.record.unwrap_or_default().runs,
            };
            rest = Some(history::steps(context, JobId(id), run).await?);
        }
        Query::History(filter) => {
            first.cluster = Some(outline(state.site().config()));
            rest = Some(history::runs(context, state, actor.clone(), filter)?);
        }
        Query::NodeEvents(period) => {
            rest = Some(history::node_events(context, &privacy, period)?);
            first.cluster = Some(outline(state.site().config()));
        }
        Query::Report(period) => {
            first.cluster = Some(outline(state.site().config()));
            rest = Some(history::report(context, state, actor.clone(), period)?);
        }
        Query::Credential(_) => return Err(Cause::NotSupported.because("only an agent gives out credentials").into()),
        Query::Allocation(query) => {
            drop(snapshot);
            first.allocation = Some(match allocation::find(context, query, stale).await {
                Some(mut allocation) => {
                    let outlook = allocation.job.as_mut().and_then(|job| job.outlook.as_mut());
                    let privacy = Privacy { state: &context.feed.latest().state, actor: &actor };
                    outlook.into_iter().for_each(|outlook| privacy.redact_outlook(outlook));
                    allocation
                }
                None => pb::Allocation { job: Some(purged(context, &JobId(query.job).into())?), ..Default::default() },
            });
        }
        Query::Jobs(filter) => {
            let size = state.candidates(&filter, FEW_JOBS + 1);
            let mut selection = in_bulk(size, || state.select_for(&actor, &filter)).await?;
            if filter.planned {
                let question = pb::LeaderQuestion { index: snapshot.index, planned: true, ..Default::default() };
                let planned = context.ask(question).await?.planned;
                let waits = |id| state.job(id).is_some_and(|job| job.state() == pb::JobState::Pending);
                selection.jobs.retain(|&id| planned.binary_search(&id.0).is_ok() && waits(id));
            }
            if let Some(page) = filter.page {
                (first.matched, first.next_page) = (selection.jobs.len() as u64, selection.turn_to(page));
            }
            first.unknown_jobs = selection.unknown;
            first.cluster_name = state.site().config().cluster_name.clone();
            let listing = listing(!filter.skip_outlooks);
            rest = Some(match filter.brief && !filter.details {
                true => listing.brief_jobs(selection.jobs),
                false => listing.jobs(selection.jobs, filter.details),
            });
        }
        Query::Nodes(named) => {
            privacy.check_nodes(&named.names)?;
            rest = Some(listing(true).nodes(node_names(state, named.names)));
        }
        Query::Partitions(_) => {
            first.cluster = Some(outline(state.site().config()));
            first.hidden_partitions = hidden_partitions(&privacy);
            rest = (!privacy.hides_partitions()).then(|| listing(false).partitions());
        }
        Query::Licenses(_) => first.licenses = state.license_views(),
        Query::Config(version) => {
            first.configs = vec![config(context, state, &actor, version)?];
            first.configs.iter_mut().for_each(|config| privacy.redact_config(config));
            first.hidden_partitions = hidden_partitions(&privacy);
        }
        Query::ConfigHistory(_) => first.configs = context.archive().config_history()?,
        Query::ConfigEffect(change) => {
            let mut preparation = Preparation::new(context, state, &caller);
            let configure = preparation.configure(change).await;
            match configure.and_then(|configure| state.config_effect(&configure.site.unwrap_or_default())) {
                Ok(effect) => first.config_effect = Some(effect),
                Err(refusal) => first.refusal = Some(refusal),
            }
            first.notes = preparation.notes;
        }
        Query::Script(target) => {
            let id = *select(&privacy, target)?.first().ok_or(Cause::InvalidJobId)?;
            let payload = context.archive().payload(&state.payload(&actor, id)?)?;
            let (script, environment) = payload.ok_or(Cause::InvalidJobId)?;
            (first.script, first.environment) = (script, Some(environment));
        }
        Query::Why(target) => match select(&privacy, target.clone())? {
            ids if ids.is_empty() => {
                let job = match target.tasks {
                    Some(_) => history::task(context, state, target).await?,
                    None => Some(purged(context, &target)?),
                };
                let job = job.filter(|job| privacy.sees_historic(job)).ok_or(Cause::InvalidJobId)?;
                first.explanations = vec![pb::Explanation { job: Some(job), ..Default::default() }];
            }
            ids => rest = Some(listing(true).explanations(ids)),
        },
        Query::Trial(submission) => {
            first = trial(context, &snapshot, &caller, submission).await?;
            first.trial.iter_mut().for_each(|trial| trial.victims.retain(|&victim| privacy.sees(victim)));
        }
        Query::Accounting(_) => {
            first.cluster = Some(outline(state.site().config()));
            rest = Some(pieces_of(state.accounting_records(&actor), |accounting| QueryReply {
                accounting,
                ..Default::default()
            }));
        }
        Query::Shares(_) => {
            first.cluster = Some(outline(state.site().config()));
            let shares = state.share_views(&actor, context.clock.now());
            rest = Some(pieces_of(shares, |shares| QueryReply { shares, ..Default::default() }));
        }
        Query::Reservations(_) => {
            rest = Some(pieces_of(state.reservation_views(&actor), |reservations| QueryReply {
                reservations,
                ..Default::default()
            }));
        }
        Query::Transactions(period) => {
            first.cluster = Some(outline(state.site().config()));
            rest = Some(transactions::within(context, state.clone(), actor.clone(), period));
        }
        Query::End(id) => {
            // An old snapshot keeps old jobs in memory.
            drop(snapshot);
            first.end = Some(end(context, JobId(id)).await?);
        }
        Query::Backup(_) if !actor.is_admin() => {
            return Err(Cause::AccessDenied.because("only an administrator may take a backup").into());
        }
        Query::Backup(_) => {
            let mut backup = context.replica.backup();
            first.backup_index = backup.info().index;
            rest = Some(stream_of(move || backup.next().transpose()).flat_map(backup_pieces).boxed());
        }
        Query::Statistics(query) if query.reset && !actor.is_operator() => return Err(Cause::AccessDenied.into()),
        Query::Statistics(query) => {
            let figures = first.statistics.insert(statistics::gather(context, &snapshot, query.reset).await?);
            let private = state.site().private_data();
            if (private.jobs || private.users || private.usage) && !actor.is_operator() {
                figures.calls_by_uid.retain(|&other, _| other == uid(&caller));
            }
        }
        Query::Watch(filter) => {
            let (beginning, pieces) = watch::begin(context, caller, filter)?;
            (first.events, rest) = (Some(beginning), Some(pieces));
        }
        Query::Tokens(_) => {
            actor.require_login_host("list tokens")?;
            let (all, now) = (state.tokens(), context.clock.now());
            let seen: Vec<_> =
                if actor.is_admin() { all.iter().collect() } else { all.of(Some(uid(&caller))).collect() };
            let tokens = seen.into_iter().filter(|token| !token.has_expired(now)).cloned().collect();
            rest = Some(pieces_of(tokens, |tokens| QueryReply { tokens, ..Default::default() }));
        }
        Query::Status(_) => {}
    }
    Ok((first, rest))
}

/// One record may be larger than a message.
fn backup_pieces(read: io::Result<Bytes>) -> Pieces {
    let piece = |backup| Ok(QueryReply { backup, ..Default::default() });
    let pieces: Vec<_> = match read {
        Ok(bytes) => bytes.chunks(BACKUP_PIECE_BYTES).map(|part| piece(bytes.slice_ref(part))).collect(),
        Err(error) => vec![Err(unreadable(error))],
    };
    stream::iter(pieces).boxed()
}

fn select(Privacy { state, actor }: &Privacy, target: pb::JobTarget) -> Result<Vec<JobId>, Refusal> {
    Ok(state.select_for(actor, &pb::JobFilter { targets: vec![target], ..Default::default() })?.jobs)
}

fn hidden_partitions(privacy: &Privacy) -> Vec<String> {
    let hidden = privacy.state.partitions_hidden_from(privacy.actor).into_iter();
    hidden.filter(|_| !privacy.hides_partitions()).map(str::to_owned).collect()
}

/// Those of `named` that exist, or all, in the configuration's order.
fn node_names(state: &State, named: Vec<String>) -> Vec<String> {
    let site = state.site();
    if named.is_empty() {
        return site.nodes().map(|(_, node)| node.name.clone()).collect();
    }
    let indexes: BTreeSet<_> = named.iter().filter_map(|name| site.node_index(name)).collect();
    indexes.into_iter().map(|index| site.node(index).name.clone()).collect()
}

/// A configuration without its long lists, which are not even copied.
fn outline(site: &pb::SiteConfig) -> pb::SiteConfig {
    pb::SiteConfig {
        nodes: Vec::new(),
        partitions: Vec::new(),
        switches: Vec::new(),
        cluster_name: site.cluster_name.clone(),
        slurm_user: site.slurm_user.clone(),
        controllers: site.controllers.clone(),
        licenses: site.licenses.clone(),
        execution: site.execution.clone(),
        accounting: site.accounting.clone(),
        gres_types: site.gres_types.clone(),
        priority: site.priority.clone(),
        submit_policy: site.submit_policy.clone(),
        daemons: site.daemons.clone(),
        power: None,
        ..*site
    }
}

fn config(context: &Context, state: &State, actor: &Actor, version: u64) -> Result<pb::ConfigVersion, Failure> {
    let mut config = match version {
        0 => state.site().version().clone(),
        _ => context
            .archive()
            .config(version)?
            .ok_or_else(|| Cause::InvalidRequest.because(format!("there is no configuration version {version}")))?,
    };
    // A policy may hold secrets.
    if !actor.is_admin() {
        config.files.get_or_insert_default().files.retain(|file| !file.path.ends_with(".lua"));
    }
    Ok(config)
}

/// A job that the caller may not know of is as good as unknown.
fn check_sight(context: &Context, privacy: &Privacy, id: JobId) -> Result<(), Failure> {
    // An array outlasts the record that has its id.
    let is_seen = privacy.sees(id.0)
        || !select(privacy, id.into())?.is_empty()
        || privacy.sees_historic(&purged(context, &id.into())?);
    if is_seen { Ok(()) } else { Err(Cause::InvalidJobId.into()) }
}

/// A job that has left the queue for history.
fn purged(context: &Context, target: &pb::JobTarget) -> Result<pb::JobView, Failure> {
    let is_target = |job: &pb::JobView| {
        let is_component = |offset| job.record.as_ref().is_some_and(|record| record.is_component(target.id, offset));
        target.component.is_none_or(is_component)
    };
    Ok(context.archive().job(target.record_id())?.filter(is_target).ok_or(Cause::InvalidJobId)?)
}

async fn trial(
    context: &Context,
    snapshot: &Snapshot,
    caller: &pb::Caller,
    submission: pb::Submission,
) -> tonic::Result<QueryReply> {
    let preparation = Preparation::new(context, &snapshot.state, caller);
    let mut command = preparation.command(vec![0; REQUEST_ID_BYTES].into(), Change::Submit(submission)).await;
    let notes = std::mem::take(&mut command.notes);
    if let Some(pb::user_command::Kind::Refused(refusal)) = command.kind {
        return Ok(QueryReply { notes, ..refusal.into() });
    }
    let question = pb::LeaderQuestion { index: snapshot.index, trial: Some(command), ..Default::default() };
    let answer = context.ask(question).await?;
    Ok(QueryReply { notes, trial: answer.trial, refusal: answer.refusal, ..Default::default() })
}

async fn end(context: &Context, id: JobId) -> Result<pb::JobEnd, Failure> {
    let deadline = Instant::now() + END_WAIT;
    loop {
        let (index, end) = {
            let snapshot = context.feed.latest();
            (snapshot.index, snapshot.state.job_end(id))
        };
        let Some(end) = end else {
            return Ok(historic_end(&purged(context, &id.into())?.record.unwrap_or_default()));
        };
        let changed = async {
            sleep(END_PAUSE).await;
            context.feed.until(|now| now.index != index).await;
        };
        if end.finished || timeout_at(deadline, changed).await.is_err() {
            return Ok(end);
        }
    }
}
