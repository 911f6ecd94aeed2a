//! `muster watch`: prints events as they happen, and goes on from the last across any outage.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use muster_proto::pb::{self, query_request::Query};
use muster_slurm::output::event;

use crate::client::{self, Client};
use crate::slurm::{listing, refusal_text, uid_of};

/// Three of a replica's heartbeats.
const SILENCE: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only these jobs, arrays or heterogeneous jobs
    #[arg(value_name = "JOB", value_delimiter = ',')]
    jobs: Vec<u64>,
    /// Only the jobs of these users
    #[arg(long, short, value_name = "LIST", value_delimiter = ',')]
    user: Vec<String>,
    /// Only events of these kinds, such as job_finished or node_changed
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    kind: Vec<pb::EventKind>,
    /// Begin after the event that has this cursor, and not now
    #[arg(long, value_name = "CURSOR")]
    after: Option<pb::Cursor>,
    /// Begin so many events ago, counted before the filters
    #[arg(long, value_name = "COUNT", default_value_t = 0, conflicts_with = "after")]
    recent: u32,
    /// Print a JSON object, with its cursor, on each line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let uids = args.user.iter().map(|name| uid_of(Some(name)).with_context(|| format!("there is no user {name:?}")));
    let kinds = args.kind.into_iter().map(Into::into).collect();
    let mut filter = pb::WatchFilter {
        after: args.after,
        recent: args.recent,
        kinds,
        jobs: args.jobs,
        uids: uids.collect::<Result<_>>()?,
    };
    let (client, style) = (Client::from_env(), listing::style(jiff::Timestamp::now().as_second()));
    let (mut has_begun, mut has_complained) = (false, false);
    loop {
        let (mut refusal, mut was_answered) = (None, false);
        let ended = client.follow(Query::Watch(filter.clone()), SILENCE, |piece| {
            refusal = refusal.take().or(piece.refusal);
            let Some(pb::Events { events, cursor }) = piece.events else { return };
            if !std::mem::replace(&mut has_begun, true) {
                eprintln!("muster: watching after {}", cursor.unwrap_or_default());
            }
            for one in &events {
                println!("{}", if args.json { event::json(one).to_string() } else { event::line(one, &style) });
            }
            (filter.after, was_answered, has_complained) = (cursor, true, false);
        });
        if let Some(refusal) = refusal {
            bail!(refusal_text(&refusal));
        }
        match ended {
            Err(error) if !has_begun || matches!(error, client::Error::Failed(_)) => return Err(error.into()),
            Err(_) if !was_answered && !std::mem::replace(&mut has_complained, true) => {
                eprintln!("muster: the cluster does not answer; still watching");
            }
            _ => {}
        }
        std::thread::sleep(PAUSE);
    }
}
