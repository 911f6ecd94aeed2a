//! Advance reservations.

use axum::http::StatusCode;
use axum::{Extension, Json};
use muster_proto::pb::{self, Cause, change_request::Change, query_request::Query, reservation_change::Action};
use muster_slurm::hostlist;
use muster_slurm::options::scontrol::Command;
use muster_slurm::output::reservation::flags;
use muster_slurm::output::text::long_duration;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::client::Client;
use super::input::{Content, Named, scontrol};
use super::job::Amount;
use super::problem::Problem;
use super::{Answer, if_set};

#[derive(Serialize, ToSchema)]
struct Reservation {
    name: String,
    /// Of the occurrence that is on, or next
    start: i64,
    end: i64,
    /// A hostlist
    nodes: Option<String>,
    node_count: usize,
    cpus: u64,
    partition: Option<String>,
    licenses: Vec<Amount>,
    /// A name after `-` is denied
    users: Vec<String>,
    accounts: Vec<String>,
    /// Such as `MAINT` or `DAILY`
    flags: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Reservations {
    reservations: Vec<Reservation>,
}

/// List reservations, by their start
#[utoipa::path(get, path = "/reservations", tag = "reservations", responses((status = OK, body = Reservations)))]
pub(super) async fn list_reservations(client: Extension<Client>) -> Answer<Reservations> {
    let (_, views) = client.list(Query::Reservations(pb::Empty {}), |piece| piece.reservations).await?;
    let reservation = |view: pb::ReservationView| {
        let it = view.reservation?;
        Some(Reservation {
            flags: flags(&it).split_terminator(',').map(str::to_owned).collect(),
            start: it.start,
            end: it.end,
            nodes: if_set(hostlist::compress(it.nodes.iter().map(|node| &node.name))),
            node_count: it.nodes.len(),
            cpus: view.cpus,
            licenses: it.licenses.iter().map(Amount::from).collect(),
            partition: if_set(it.partition),
            users: it.users,
            accounts: it.accounts,
            name: it.name,
        })
    };
    Ok(Json(Reservations { reservations: views.into_iter().filter_map(reservation).collect() }))
}

/// It needs users or accounts, and something to set aside
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"duration": 3600, "nodes": "n1", "users": ["root"]}))]
pub(super) struct NewReservation {
    name: Option<String>,
    /// Without it, now
    start: Option<u32>,
    /// Seconds, which are rounded up to minutes
    duration: u32,
    /// A hostlist, or `ALL`
    nodes: Option<String>,
    node_count: Option<u32>,
    cores: Option<u32>,
    partition: Option<String>,
    /// As in `ansys:4`
    licenses: Option<String>,
    #[serde(default)]
    users: Vec<String>,
    #[serde(default)]
    accounts: Vec<String>,
    #[serde(default)]
    flags: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Reserved {
    name: String,
}

/// Set nodes, cores or licenses aside
#[utoipa::path(post, path = "/reservations", tag = "reservations", request_body = NewReservation, responses((status = CREATED, body = Reserved)))]
pub(super) async fn create_reservation(
    client: Extension<Client>,
    Content(asked): Content<NewReservation>,
) -> Result<(StatusCode, Json<Reserved>), Problem> {
    let settings = [
        ("ReservationName", asked.name),
        ("StartTime", Some("now".into())),
        ("Duration", Some(long_duration(asked.duration))),
        ("Nodes", asked.nodes),
        ("NodeCnt", asked.node_count.map(|count| count.to_string())),
        ("CoreCnt", asked.cores.map(|count| count.to_string())),
        ("PartitionName", asked.partition),
        ("Licenses", asked.licenses),
        ("Users", if_set(asked.users.join(","))),
        ("Accounts", if_set(asked.accounts.join(","))),
        ("Flags", if_set(asked.flags.join(","))),
    ];
    let Command::Update(mut change) = scontrol(&["create", "reservation"], settings)? else {
        return Err(Problem::invalid("this is no reservation"));
    };
    // As text it would be a local time, which can be ambiguous.
    if let Change::Reservation(pb::ReservationChange { action: Some(Action::Create(request)), .. }) = &mut *change {
        request.start = asked.start.map(i64::from).or(request.start);
    }
    Ok((StatusCode::CREATED, Json(Reserved { name: client.change(*change).await?.reservation })))
}

/// Delete a reservation
#[utoipa::path(delete, path = "/reservations/{name}", tag = "reservations", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn delete_reservation(client: Extension<Client>, Named(name): Named) -> Result<StatusCode, Problem> {
    let change = Change::Reservation(pb::ReservationChange { name, action: Some(Action::Delete(pb::Empty {})) });
    client.change_named(change, Cause::InvalidReservation).await
}
