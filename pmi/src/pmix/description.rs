//! What libpmix is told about this server and its step.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::attributes::{self as key, Attributes};
use crate::Layout;
use crate::layout::comma_list;

pub fn of_server(layout: &Layout, directory: &Path) -> Attributes {
    Attributes::default()
        .text(key::SERVER_TMPDIR, directory.as_os_str().as_bytes())
        .text(key::SYSTEM_TMPDIR, directory.as_os_str().as_bytes())
        .text(key::SERVER_NSPACE, format!("{}.servers", layout.name()))
        .rank(key::SERVER_RANK, layout.this_node)
        // The library finds its own ranks in the node map by this, and a NodeName need not be the host's name.
        .text(key::HOSTNAME, &layout.nodes[layout.this_node as usize])
        .number(key::NODEID, layout.this_node)
}

pub fn of_step(layout: &Layout, directory: &Path) -> Attributes {
    let mut node_ranks = vec![Vec::new(); layout.nodes.len()];
    for (rank, &node) in (0..).zip(&layout.rank_nodes) {
        node_ranks[node as usize].push(rank);
    }
    let rank_lists: Vec<String> = node_ranks.iter().map(|ranks| comma_list(ranks.iter().copied())).collect();
    let mut step = Attributes::default()
        .text(key::JOBID, format!("{}.{}", layout.job, layout.step))
        .number(key::UNIV_SIZE, layout.size())
        .number(key::JOB_SIZE, layout.size())
        .number(key::MAX_PROCS, layout.size())
        .number(key::JOB_NUM_APPS, layout.rank_programs.iter().max().map_or(1, |last| last.saturating_add(1)))
        .text(key::TMPDIR, directory.as_os_str().as_bytes())
        .text(key::NSDIR, directory.as_os_str().as_bytes())
        .flag(key::TDIR_RMCLEAN, true)
        // From these the library works out each node's size, peers and leader, and each rank's host.
        .text(key::NODE_MAP, format!("raw:{}", layout.nodes.join(",")))
        .text(key::PROC_MAP, format!("raw:{}", rank_lists.join(";")));
    for (node, ranks) in (0..).zip(node_ranks) {
        for (local_rank, rank) in (0..=u16::MAX).zip(ranks) {
            step = step.nested(key::PROC_INFO_ARRAY, of_rank(layout, rank, node, local_rank));
        }
    }
    step
}

fn of_rank(layout: &Layout, rank: u32, node: u32, local_rank: u16) -> Attributes {
    // The library requires the rank to come first.
    let place =
        Attributes::default().rank(key::RANK, rank).number(key::NODEID, node).short(key::LOCAL_RANK, local_rank);
    // An attribute takes over 500 bytes, so ranks elsewhere get only those that their peers ask for.
    if node != layout.this_node {
        return place;
    }
    place.short(key::NODE_RANK, local_rank).rank(key::GLOBAL_RANK, rank).number(key::APPNUM, layout.program_of(rank))
}
