//! What the commands that read have in common: asking, the clock and the time zone, and buffered output.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;
use std::time::Duration;

use jiff::tz::TimeZone;
use muster_proto::pb::{self, query_request::Query};
use muster_proto::{JobId, Timestamp};
use muster_slurm::options::{Error, Listing};
use muster_slurm::output::json;
use muster_slurm::output::text::Style;
use serde_json::Value;

use super::{check_cluster, print_error, refusal_text, version};
use crate::client::Client;

/// Slurm's default for `SLURM_BITSTR_LEN`.
const TASK_LIST_LIMIT: usize = 64;

pub type Output = BufWriter<StdoutLock<'static>>;

/// Asks questions as one command's options say.
pub struct Reader<'a> {
    pub client: &'a Client,
    pub stale: bool,
}

impl Reader<'_> {
    pub fn ask(&self, query: Query) -> Result<pb::QueryReply, Error> {
        self.ask_despite(None, query)
    }

    /// A refusal for the `tolerated` cause is left in the reply.
    fn ask_despite(&self, tolerated: Option<pb::Cause>, query: Query) -> Result<pb::QueryReply, Error> {
        // Scripts match Slurm's name for the call that failed.
        let call = match query {
            Query::Jobs(_) => "slurm_load_jobs error",
            Query::Nodes(_) => "slurm_load_node error",
            Query::Partitions(_) => "slurm_load_partitions",
            Query::Licenses(_) => "slurm_load_licenses error",
            Query::Reservations(_) => "slurm_load_reservations error",
            Query::Statistics(pb::StatisticsQuery { reset: true }) => "slurm_reset_statistics",
            Query::Statistics(_) => "slurm_get_statistics",
            _ => "slurm_load_ctl_conf error",
        };
        let failed = |text: String| Error::Plain(format!("{call}: {text}"));
        let reply = self.client.query(query, self.stale).map_err(|error| failed(error.to_string()))?;
        let refusal = reply.refusal.as_ref().filter(|refusal| Some(refusal.cause()) != tolerated);
        refusal.map(refusal_text).map_or(Ok(reply), |text| Err(failed(text)))
    }

    /// The configuration with its partitions, but without its nodes and switches. A partition that is closed to the
    /// caller's groups counts as hidden.
    pub fn site(&self) -> Result<pb::SiteConfig, Error> {
        let mut reply = self.ask(Query::Partitions(pb::Empty {}))?;
        reply.partitions.iter_mut().for_each(|each| each.hidden = reply.hidden_partitions.contains(&each.name));
        Ok(pb::SiteConfig { partitions: reply.partitions, ..reply.cluster.unwrap_or_default() })
    }

    /// Fails for a target that was not found, unless it names tasks of an array that is there.
    pub fn require_array_of(&self, unknown: &pb::JobTarget) -> Result<(), Error> {
        let filter =
            pb::JobFilter { targets: vec![JobId(unknown.id).into()], skip_outlooks: true, ..Default::default() };
        if unknown.tasks.is_some() && self.ask(Query::Jobs(filter))?.unknown_jobs.is_empty() {
            return Ok(());
        }
        Err(Error::Plain(format!("slurm_load_jobs error: {}", refusal_text(&pb::Cause::InvalidJobId.into()))))
    }

    /// Those of `names` that exist, or all if there is none.
    pub fn nodes(&self, names: impl IntoIterator<Item = String>) -> Result<pb::QueryReply, Error> {
        self.ask(Query::Nodes(pb::NameList { names: names.into_iter().collect() }))
    }

    pub fn nodes_unless_private(&self, names: Vec<String>) -> Result<Option<pb::QueryReply>, Error> {
        let reply = self.ask_despite(Some(pb::Cause::AccessDenied), Query::Nodes(pb::NameList { names }))?;
        Ok(reply.refusal.is_none().then_some(reply))
    }
}

/// `now` is the cluster's clock, so that a wrong one on this host skews no run time.
pub fn style(now: Timestamp) -> Style {
    Style { time_format: std::env::var("SLURM_TIME_FORMAT").unwrap_or_default(), ..Style::new(now, TimeZone::system()) }
}

/// For the jobs of `reply`. JSON has every list of tasks whole.
pub fn queue_style(reply: &pb::QueryReply, json: bool) -> Style {
    let limit = std::env::var("SLURM_BITSTR_LEN").ok().and_then(|limit| limit.parse().ok());
    let task_list_limit = if json { 0 } else { limit.unwrap_or(TASK_LIST_LIMIT) };
    Style { task_list_limit, cluster: reply.cluster_name.clone(), ..style(reply.now) }
}

pub fn print_json(key: &str, items: impl IntoIterator<Item = Value>) -> Result<(), Error> {
    print(|out| json::write_list(out, key, items))
}

pub fn print(write: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<(), Error> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(|error| Error::Failed(format!("Unable to write: {error}")))
}

/// Format and sort specifications that name no field. As in Slurm, the listing goes on without them.
pub fn report_invalid(program: &str, what: &str, specifications: &[String]) {
    specifications.iter().for_each(|text| print_error(program, format!("Invalid {what} specification: {text}")));
}

/// Calls `show` once, or for ever under `--iterate`. With `titled`, a long listing starts with the time, and
/// one under `-M` with the cluster's name.
pub fn run<T>(
    listing: &Listing<T>,
    titled: bool,
    show: impl Fn(&Reader) -> Result<(), Error>,
) -> Result<ExitCode, Error> {
    if let Some(text) = listing.help.clone().or(listing.version.then(version)) {
        return print(|out| out.write_all(text.as_bytes())).map(|()| ExitCode::SUCCESS);
    }
    let client = Client::from_env();
    let cluster = listing.clusters.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    loop {
        if !listing.no_header && !listing.json {
            let is_dated = listing.verbose || (titled && (listing.long || listing.interval.is_some()));
            let banner = is_dated.then(|| style(jiff::Timestamp::now().as_second()).banner());
            let name = cluster.as_ref().filter(|_| titled).map(|name| format!("CLUSTER: {name}"));
            let mut lines = banner.into_iter().chain(name);
            print(|out| lines.try_for_each(|line| writeln!(out, "{line}")))?;
        }
        show(&Reader { client: &client, stale: listing.stale })?;
        let Some(seconds) = listing.interval else { return Ok(ExitCode::SUCCESS) };
        print(|out| writeln!(out))?;
        std::thread::sleep(Duration::from_secs(seconds));
    }
}
