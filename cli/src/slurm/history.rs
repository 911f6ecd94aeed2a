//! What `sacct`, `seff` and `sreport` have in common. Other commands that take `-M` connect through it too.

use std::io::Write;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::Error;

use super::{check_cluster, listing, refusal_text};
use crate::client::Client;

/// `all` needs no question, and workflow tools send it with every poll.
pub fn connect(clusters: Option<&str>) -> Result<Client, Error> {
    let client = Client::from_env();
    if let Some(names) = clusters.filter(|names| !names.eq_ignore_ascii_case("all") && *names != "-1") {
        check_cluster(&client, names)?;
    }
    Ok(client)
}

pub fn ask(client: &Client, query: Query, stale: bool) -> Result<pb::QueryReply, Error> {
    accepted(client.query(query, stale).map_err(|error| Error::Failed(error.to_string()))?)
}

/// Hands over each piece, until the first failure. Only the first piece has the cluster and its clock.
pub fn read_runs(
    client: &Client,
    filter: pb::HistoryFilter,
    stale: bool,
    mut each: impl FnMut(pb::QueryReply) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut result = Ok(());
    let asked = client.query_pieces(Query::History(filter), stale, |piece| {
        if result.is_ok() {
            result = accepted(piece).and_then(&mut each);
        }
    });
    result.and(asked.map_err(|error| Error::Failed(error.to_string())))
}

fn accepted(reply: pb::QueryReply) -> Result<pb::QueryReply, Error> {
    reply.refusal.as_ref().map(refusal_text).map_or(Ok(reply), |text| Err(Error::Failed(text)))
}

pub fn print(text: &str) -> Result<ExitCode, Error> {
    listing::print(|out| out.write_all(text.as_bytes())).map(|()| ExitCode::SUCCESS)
}
