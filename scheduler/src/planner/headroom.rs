//! The most that any one of a partition's nodes could give now. It rules out most shapes at a glance.

use muster_proto::{Timestamp, pb};

use super::board::Board;
use super::nodes::free_gpus;
use crate::fit::{Piece, Terms};
use crate::reserved::Access;
use crate::site::PartitionIndex;

/// Part of a node, from now until some time.
#[derive(Clone, Copy)]
struct Gap {
    piece: Piece,
    until: Timestamp,
}

impl Gap {
    fn holds(&self, other: &Self) -> bool {
        self.until >= other.until && self.piece.holds(&other.piece)
    }
}

/// The terms that a node's room depends on, and the CPUs and GPUs without which a node is passed over.
type Viewpoint = (PartitionIndex, Access, u32, u64, u64);

/// It stays true for as long as jobs are only added to the board.
#[derive(Default)]
pub struct Headroom(Vec<(Viewpoint, Vec<Gap>)>);

impl Headroom {
    pub fn could_hold(&mut self, board: &Board, terms: &Terms, piece: Piece, until: Timestamp) -> bool {
        // Most open nodes have only scraps. These coarse classes skip them, and are still shared by many shapes.
        let least = Piece { cpus: 1 << piece.cpus.max(1).ilog2(), gpus: piece.gpus.min(1), ..Piece::default() };
        let viewpoint = (terms.partition, terms.access, terms.ways, least.cpus, least.gpus);
        let at = self.0.iter().position(|(known, _)| *known == viewpoint).unwrap_or_else(|| {
            self.0.push((viewpoint, largest_gaps(board, terms, least)));
            self.0.len() - 1
        });
        self.0[at].1.iter().any(|gap| gap.holds(&Gap { piece, until }))
    }
}

/// None of them holds another.
fn largest_gaps(board: &Board, terms: &Terms, least: Piece) -> Vec<Gap> {
    let mut gaps = Vec::<Gap>::new();
    for index in board.nodes.open_to(terms, least) {
        let node: &pb::NodeConfig = board.site.node(index);
        let mut piece = Piece { cpus: node.cpus.into(), memory: u64::MAX, gpus: u64::MAX, is_whole: true };
        for (load, until) in board.nodes.timeline(index).loads_from(board.now) {
            let cpus = load.free_cpus(node, terms.partition, terms.max_cpus_per_node, terms.ways);
            piece.cpus = piece.cpus.min(cpus.min(load.unreserved_cpus(node, terms.ways, terms.access)).into());
            piece.memory = piece.memory.min(load.occupancy.free_memory(node));
            piece.gpus = piece.gpus.min(free_gpus(node, &load.occupancy));
            piece.is_whole = piece.cpus == u64::from(node.cpus);
            let gap = Gap { piece, until };
            if piece.cpus > 0 && !gaps.iter().any(|known| known.holds(&gap)) {
                gaps.retain(|known| !gap.holds(known));
                gaps.push(gap);
            }
        }
    }
    gaps
}
