//! Writes completions to `JobCompLoc`, and archives and deletes what is older than the site keeps.
//!
//! The file is synced first and the progress committed after, so a failure between the two repeats lines and never
//! loses one.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use jiff::tz::{Offset, TimeZone};
use muster_proto::Timestamp;
use muster_proto::pb::{self, command::Kind};
use muster_scheduler::Site;
use muster_scheduler::history::{Batch, Sweep, owed_completions};
use muster_slurm::output::completion;
use muster_slurm::output::text::Style;
use tokio::time::{sleep, timeout};

use super::term::Term;
use super::{COMMAND_PAUSE, FAILURE_PAUSE};
use crate::blocking::{off_thread, stream_of};
use crate::context::Context;
use crate::export::json;

const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
const SLOW_WRITE: Duration = Duration::from_secs(60);
/// A record outlasts its time by up to a tenth of the shortest that is set, or by this.
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_secs(3600);

/// Begins again whenever the settings change, so that a longer retention or a mended path counts at once.
pub(super) async fn run(context: &Arc<Context>, term: &Term) {
    loop {
        let site = context.feed.until(|now| now.state.is_configured()).await.state.site().clone();
        tokio::select! {
            biased;
            _ = context.feed.until(|now| now.state.site().accounting != site.accounting) => {}
            _ = async { tokio::join!(log_completions(context, term, &site), expire(context, term, &site)) } => {}
        }
    }
}

/// Without a `JobCompLoc`, it drops what an earlier configuration left owed.
async fn log_completions(context: &Arc<Context>, term: &Term, site: &Arc<Site>) {
    let mut done = 0;
    loop {
        let last = context.feed.until(|now| now.state.last_completion() > done).await.state.last_completion();
        let (archive, config) = (context.archive(), site.clone());
        let read = off_thread(move || {
            let (owed, style) = (owed_completions(&archive, done)?, Style::new(0, TimeZone::system()));
            let line = |(number, run)| (number, completion::line(&run, config.config(), &style));
            Ok(owed.into_iter().map(line).unzip())
        });
        let (completions, lines): (Vec<u64>, String) = match read.await {
            Ok(owed) => owed,
            Err(error) => {
                tracing::error!("cannot read history: {error}");
                sleep(LONGEST_RETRY_PAUSE).await;
                continue;
            }
        };
        done = completions.last().copied().unwrap_or(last);
        if !completions.is_empty() {
            if !site.accounting.completion_log.is_empty() {
                append(context, site.accounting.completion_log.clone().into(), lines.into()).await;
            }
            commit(context, term, pb::HistoryProgress { completions, ..Default::default() }).await;
        }
    }
}

async fn expire(context: &Arc<Context>, term: &Term, site: &Site) {
    let config = &site.accounting;
    let kept = [config.keep_jobs, config.keep_events, config.keep_transactions];
    let Some(shortest) = kept.into_iter().filter(|&seconds| seconds > 0).min() else { return };
    let is_archived = !config.archive_dir.is_empty();
    loop {
        let (mut sweep, reader) = (Sweep::new(config, context.clock.now()), context.clone());
        let mut batches = pin!(stream_of(move || {
            Ok(sweep.next_batch(&reader.archive())?.map(|Batch { records, keys, .. }| {
                let kind = records.first().filter(|_| is_archived).map(json::kind);
                (keys, kind.map(|kind| (kind, records.iter().map(json::line).collect::<String>())))
            }))
        }));
        while let Some(batch) = batches.next().await {
            let Ok((expired, archived)) = batch.inspect_err(|error| tracing::error!("cannot read history: {error}"))
            else {
                break;
            };
            if let Some((kind, lines)) = archived {
                append(context, archive_file(site, kind, context.clock.now()), lines.into()).await;
            }
            if !expired.is_empty() {
                commit(context, term, pb::HistoryProgress { expired, ..Default::default() }).await;
            }
        }
        sleep(Duration::from_secs((shortest / 10).max(1).into()).min(LONGEST_SWEEP_PAUSE)).await;
    }
}

fn archive_file(site: &Site, kind: &str, now: Timestamp) -> PathBuf {
    let date = Offset::UTC.to_datetime(jiff::Timestamp::from_second(now).unwrap_or_default()).date();
    Path::new(&site.accounting.archive_dir).join(format!("{}_{kind}_{date}.jsonl", site.config().cluster_name))
}

/// Tries until it has worked.
async fn append(context: &Context, path: PathBuf, lines: Bytes) {
    let (shown, mut pause) = (path.display(), FAILURE_PAUSE);
    loop {
        let mut writing = context.files.append(path.clone(), lines.clone());
        let written = loop {
            match timeout(SLOW_WRITE, &mut writing).await {
                Ok(written) => break written,
                Err(_) => tracing::error!("a write to {shown} hangs; its records stay in the store meanwhile"),
            }
        };
        let Err(error) = written else { break };
        tracing::error!("cannot write to {shown}: {error}; its records stay in the store until that works");
        sleep(pause).await;
        pause = (2 * pause).min(LONGEST_RETRY_PAUSE);
    }
    if pause > FAILURE_PAUSE {
        tracing::info!("{shown} can be written again");
    }
}

async fn commit(context: &Context, term: &Term, progress: pb::HistoryProgress) {
    while term.commit(context, Kind::History(progress.clone())).await.is_err() {
        sleep(FAILURE_PAUSE).await;
    }
    sleep(COMMAND_PAUSE).await;
}
