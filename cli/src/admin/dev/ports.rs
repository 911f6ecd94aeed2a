//! Picks the ports of replicas and nodes. They lie below the range that the kernel hands to outgoing
//! connections, so a restarted daemon finds its own free again.

use std::net::TcpListener;

use anyhow::{Context, Result};
use muster_proto::pb;
use rand::seq::SliceRandom;

use super::layout::Layout;

pub const LOOPBACK: &str = "127.0.0.1";

/// One port to claim the block, and three for each of five replicas.
const BLOCK: u16 = 16;
const LOWEST: u16 = 10_000;
const USUAL_EPHEMERAL: u16 = 32_768;

/// A block of ports that no other `up` takes while this lives.
pub struct Ports {
    first: u16,
    _claim: TcpListener,
}

impl Ports {
    /// `idle` are ports that look free, but belong to daemons that may start again.
    pub fn claim(idle: &[u16]) -> Result<Self> {
        let end = first_ephemeral().filter(|&port| port > LOWEST + 100 * BLOCK).unwrap_or(USUAL_EPHEMERAL);
        let mut blocks: Vec<_> = (LOWEST..end - BLOCK).step_by(BLOCK.into()).collect();
        blocks.shuffle(&mut rand::rng());
        let claim = |first| {
            let _claim = TcpListener::bind((LOOPBACK, first)).ok()?;
            let is_free = |port| !idle.contains(&port) && TcpListener::bind((LOOPBACK, port)).is_ok();
            (first + 1..first + BLOCK).all(is_free).then_some(Self { first, _claim })
        };
        blocks.into_iter().find_map(claim).with_context(|| format!("no block of ports is free on {LOOPBACK}"))
    }

    pub fn controllers(&self, count: u16) -> Vec<pb::ControllerConfig> {
        let controller = |index| {
            let port = u32::from(self.first + 1 + 3 * index);
            pb::ControllerConfig {
                name: format!("controller-{}", index + 1),
                host: LOOPBACK.into(),
                port,
                raft_port: port + 1,
                http_port: port + 2,
            }
        };
        (0..count).map(controller).collect()
    }
}

/// Records a port for each of `nodes`. The caller keeps the blocks until their agents listen.
pub fn assign_to_nodes(layout: &Layout, nodes: &[String]) -> Result<Vec<Ports>> {
    let taken = layout.ports()?;
    let assign = |nodes: &[String]| {
        let block = Ports::claim(&taken)?;
        layout.record_node_ports(nodes.iter().zip(block.first + 1..))?;
        Ok(block)
    };
    nodes.chunks((BLOCK - 1).into()).map(assign).collect()
}

fn first_ephemeral() -> Option<u16> {
    let range = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    range.split_whitespace().next()?.parse().ok()
}
