//! Nodes, and taking them out of service and back.

use axum::http::StatusCode;
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use muster_proto::pb::{self, Cause, NodeAction, change_request::Change, query_request::Query};
use muster_slurm::output::node::{self as slurm, CONDITIONS};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::client::Client;
use super::input::{self, Content, Named, Parameters, items};
use super::problem::Problem;
use super::resources::Gres;
use super::{Answer, if_set, instant};

#[derive(Serialize, ToSchema)]
pub(super) struct Node {
    name: String,
    /// One of idle, mixed, allocated, draining, drained, down, silent, rebooting, powered_down, powering_up and future
    state: &'static str,
    /// As in `scontrol show node`, such as `drain` or `reserved`
    flags: Vec<&'static str>,
    reason: Option<String>,
    reason_by: Option<String>,
    reason_since: Option<i64>,
    partitions: Vec<String>,
    features: Vec<String>,
    cpus: u32,
    allocated_cpus: u32,
    memory: u64,
    allocated_memory: u64,
    gres: Vec<Gres>,
    /// How many jobs have a share of it
    jobs: u32,
    /// The one-minute load average
    load: Option<f64>,
    free_memory: Option<u64>,
    booted: Option<i64>,
    /// Of its agent
    version: Option<String>,
}

impl From<&pb::NodeView> for Node {
    fn from(view: &pb::NodeView) -> Self {
        let node = slurm::Node::new(view);
        let (config, record) = (node.config, node.record);
        Self {
            name: config.name.clone(),
            state: node.condition(),
            flags: node.flags().map(|flag| flag.0).collect(),
            reason: if_set(&record.reason),
            reason_by: node.reason_user().map(|user| user.name.clone()),
            reason_since: instant(record.reason_time),
            partitions: view.partitions.clone(),
            features: config.features.clone(),
            cpus: config.cpus,
            allocated_cpus: view.allocated_cpus,
            memory: config.memory,
            allocated_memory: view.allocated_memory,
            gres: Gres::of_node(node).collect(),
            jobs: view.runs,
            load: view.load.as_ref().map(|load| f64::from(load.cpu_load) / 100.0),
            free_memory: view.load.as_ref().map(|load| load.free_memory),
            booted: record.report.as_ref().map(|report| report.booted),
            version: record.report.as_ref().map(|report| report.version.clone()),
        }
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// A hostlist
    name: Option<String>,
    state: Vec<String>,
    partition: Vec<String>,
    /// The `next` of the page before
    after: Option<String>,
    #[param(default = 100, maximum = 5000)]
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Nodes {
    nodes: Vec<Node>,
    /// How many match, on all pages
    total: usize,
    /// The `after` of the next page
    next: Option<String>,
}

fn named(list: &str) -> Result<Vec<String>, Problem> {
    let names = input::nodes(&[list.to_owned()])?;
    if names.is_empty() { Err(Problem::invalid("no node is named")) } else { Ok(names) }
}

/// List nodes, in the configuration's order
#[utoipa::path(get, path = "/nodes", tag = "nodes", params(Filter), responses((status = OK, body = Nodes)))]
pub(super) async fn list_nodes(client: Extension<Client>, Parameters(asked): Parameters<Filter>) -> Answer<Nodes> {
    let (states, partitions, limit) =
        (items(&asked.state), items(&asked.partition), input::page_size(asked.limit)? as usize);
    if let Some(unknown) = states.iter().find(|state| !CONDITIONS.iter().any(|known| state.eq_ignore_ascii_case(known)))
    {
        return Err(Problem::new(
            StatusCode::BAD_REQUEST,
            format!("state: {unknown:?} is not one of {}", CONDITIONS.join(", ")),
        ));
    }
    let matches = |node: slurm::Node| {
        (states.is_empty() || states.iter().any(|state| state.eq_ignore_ascii_case(node.condition())))
            && (partitions.is_empty() || node.view.partitions.iter().any(|name| partitions.contains(name)))
    };
    let names = asked.name.as_deref().map(named).transpose()?.unwrap_or_default();
    let (mut page, mut awaited) = (Nodes { nodes: Vec::new(), total: 0, next: None }, asked.after);
    let mut pieces = client.ask(Query::Nodes(pb::NameList { names })).await?.1;
    while let Some(piece) = pieces.try_next().await? {
        for node in piece.nodes.iter().map(slurm::Node::new) {
            if matches(node) {
                page.total += 1;
                match awaited {
                    None if page.nodes.len() < limit => page.nodes.push(node.view.into()),
                    None if page.next.is_none() => page.next = page.nodes.last().map(|last| last.name.clone()),
                    _ => {}
                }
            }
            awaited.take_if(|name| *name == node.config.name);
        }
    }
    if awaited.is_some() { Err(input::bad_cursor()) } else { Ok(Json(page)) }
}

/// Show a node
#[utoipa::path(get, path = "/nodes/{name}", tag = "nodes", params(("name" = String, Path, example = "n1")), responses((status = OK, body = Node)))]
pub(super) async fn get_node(client: Extension<Client>, Named(name): Named) -> Answer<Node> {
    let (_, views) = client.list(Query::Nodes(pb::NameList { names: vec![name] }), |piece| piece.nodes).await?;
    let unknown = || Problem::from(Cause::InvalidNodeName).missing_if(Cause::InvalidNodeName);
    Ok(Json(views.first().ok_or_else(unknown)?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum NodeState {
    Drain,
    Undrain,
    Down,
    Resume,
    PowerDown,
    PowerUp,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeUpdate {
    /// Without it, only the reason changes
    state: Option<NodeState>,
    /// Needed to drain a node or to set it down
    #[serde(default)]
    reason: String,
}

/// Drain nodes, set them down or resume them
#[utoipa::path(
    patch, path = "/nodes/{name}", tag = "nodes", request_body = NodeUpdate,
    params(("name" = String, Path, description = "A node, or a hostlist", example = "n1")), responses((status = NO_CONTENT))
)]
pub(super) async fn update_node(
    client: Extension<Client>,
    Named(list): Named,
    Content(asked): Content<NodeUpdate>,
) -> Result<StatusCode, Problem> {
    let action = asked.state.map_or(NodeAction::SetReason, |state| match state {
        NodeState::Drain => NodeAction::Drain,
        NodeState::Undrain => NodeAction::Undrain,
        NodeState::Down => NodeAction::Down,
        NodeState::Resume => NodeAction::Resume,
        NodeState::PowerDown => NodeAction::PowerDown,
        NodeState::PowerUp => NodeAction::PowerUp,
    });
    let change = pb::NodeChange { nodes: named(&list)?, action: action.into(), reason: asked.reason, reboot: None };
    client.change_named(Change::Nodes(change), Cause::InvalidNodeName).await
}
