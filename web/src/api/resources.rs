//! Partitions, licenses and GRES.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use muster_proto::pb::{self, Cause, change_request::Change, query_request::Query};
use muster_slurm::hostlist;
use muster_slurm::output::node::Node;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::client::Client;
use super::input::{Content, Named};
use super::problem::Problem;
use super::{Answer, if_limited, if_set};

#[derive(Serialize, ToSchema)]
struct Partition {
    name: String,
    /// UP, DOWN, DRAIN or INACTIVE
    state: &'static str,
    default: bool,
    /// `sinfo` would leave it out for this caller
    hidden: bool,
    /// A hostlist
    nodes: String,
    node_count: usize,
    default_time: Option<u32>,
    max_time: Option<u32>,
    max_nodes: Option<u32>,
    priority_tier: u32,
    qos: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Partitions {
    partitions: Vec<Partition>,
}

/// List partitions
#[utoipa::path(get, path = "/partitions", tag = "partitions", responses((status = OK, body = Partitions)))]
pub(super) async fn list_partitions(client: Extension<Client>) -> Answer<Partitions> {
    let (first, configs) = client.list(Query::Partitions(pb::Empty {}), |piece| piece.partitions).await?;
    let partition = |config: pb::PartitionConfig| Partition {
        state: config.state().as_str_name().trim_start_matches("PARTITION_STATE_"),
        default: config.is_default,
        hidden: first.hidden_partitions.contains(&config.name),
        nodes: hostlist::compress(&config.nodes),
        node_count: config.nodes.len(),
        default_time: config.default_time.and_then(if_limited),
        max_time: if_limited(config.max_time),
        max_nodes: config.max_nodes,
        priority_tier: config.priority_tier,
        qos: if_set(config.qos),
        name: config.name,
    };
    Ok(Json(Partitions { partitions: configs.into_iter().map(partition).collect() }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PartitionUpdate {
    /// As on a PartitionName line
    #[schema(example = json!(["State=UP"]), min_items = 1)]
    settings: Vec<String>,
}

/// Change a partition, until the next configuration
#[utoipa::path(
    patch, path = "/partitions/{name}", tag = "partitions", request_body = PartitionUpdate,
    params(("name" = String, Path, example = "debug")), responses((status = NO_CONTENT))
)]
pub(super) async fn update_partition(
    client: Extension<Client>,
    Named(name): Named,
    Content(asked): Content<PartitionUpdate>,
) -> Result<StatusCode, Problem> {
    if asked.settings.is_empty() {
        return Err(Problem::invalid("`settings` is empty"));
    }
    let change = Change::Partition(pb::PartitionChange { name, settings: asked.settings });
    client.change_named(change, Cause::InvalidPartition).await
}

#[derive(Serialize, ToSchema)]
struct License {
    name: String,
    total: u64,
    allocated: u64,
    /// Set aside by reservations that are on
    reserved: u64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Licenses {
    licenses: Vec<License>,
}

/// List licenses. `/jobs?license=` gives their holders and waiters
#[utoipa::path(get, path = "/licenses", tag = "licenses", responses((status = OK, body = Licenses)))]
pub(super) async fn list_licenses(client: Extension<Client>) -> Answer<Licenses> {
    let views = client.ask(Query::Licenses(pb::Empty {})).await?.0.licenses.into_iter();
    let license =
        |pb::LicenseView { name, total, used, reserved, .. }| License { name, total, allocated: used, reserved };
    Ok(Json(Licenses { licenses: views.map(license).collect() }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LicenseUpdate {
    total: u32,
}

/// Set how many there are of a license. Lowering it evicts nobody
#[utoipa::path(
    patch, path = "/licenses/{name}", tag = "licenses", request_body = LicenseUpdate,
    params(("name" = String, Path, example = "ansys")), responses((status = NO_CONTENT))
)]
pub(super) async fn update_license(
    client: Extension<Client>,
    Named(name): Named,
    Content(asked): Content<LicenseUpdate>,
) -> Result<StatusCode, Problem> {
    let change = Change::License(pb::LicenseCount { name, count: asked.total.into() });
    client.change_named(change, Cause::InvalidLicense).await
}

#[derive(Default, Serialize, ToSchema)]
pub(super) struct Gres {
    name: String,
    /// Such as `a100`
    r#type: Option<String>,
    total: u64,
    allocated: u64,
    /// Not allocated, and on a node that takes no jobs
    unavailable: u64,
}

impl Gres {
    pub fn of_node(node: Node) -> impl Iterator<Item = Self> {
        node.config.gres.iter().map(move |gres| {
            let held =
                node.view.allocated_gres.iter().filter(|held| held.name == gres.name && held.model == gres.model);
            let allocated = held.map(|held| held.count).sum();
            let unavailable =
                if node.takes_jobs() && !node.is_silent() { 0 } else { gres.count.saturating_sub(allocated) };
            Self { name: gres.name.clone(), r#type: if_set(&gres.model), total: gres.count, allocated, unavailable }
        })
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct GresTotals {
    gres: Vec<Gres>,
}

/// Add up the nodes' GPUs and other GRES. `/jobs?gres=` gives their holders and waiters
#[utoipa::path(get, path = "/gres", tag = "nodes", responses((status = OK, body = GresTotals)))]
pub(super) async fn list_gres(client: Extension<Client>) -> Answer<GresTotals> {
    let (mut pieces, mut sums) =
        (client.ask(Query::Nodes(pb::NameList::default())).await?.1, BTreeMap::<_, Gres>::new());
    while let Some(piece) = pieces.try_next().await? {
        for more in piece.nodes.iter().map(Node::new).flat_map(Gres::of_node) {
            let sum = sums.entry((more.name.clone(), more.r#type.clone())).or_default();
            let add = |amount: fn(&Gres) -> u64| amount(sum).saturating_add(amount(&more));
            let (total, allocated, unavailable) =
                (add(|it| it.total), add(|it| it.allocated), add(|it| it.unavailable));
            *sum = Gres { total, allocated, unavailable, ..more };
        }
    }
    Ok(Json(GresTotals { gres: sums.into_values().collect() }))
}
