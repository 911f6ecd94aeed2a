//! Where a step's ranks run.

use std::collections::BTreeSet;

use anyhow::ensure;

/// The same on every node of a step, but for `this_node`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub job: u64,
    pub step: u32,
    /// The `NodeName` of each node. Each runs at least one rank.
    pub nodes: Vec<String>,
    pub this_node: u32,
    /// Each rank's index in `nodes`.
    pub rank_nodes: Vec<u32>,
    /// Each rank's `MPI_APPNUM`. Empty means 0 for all.
    pub rank_programs: Vec<u32>,
}

impl Layout {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let count = self.nodes.len() as u32;
        ensure!(self.this_node < count, "a step of {count} nodes has no node {}", self.this_node);
        let used: BTreeSet<u32> = self.rank_nodes.iter().copied().collect();
        ensure!(used.into_iter().eq(0..count), "every rank needs a node of the step, and every node a rank");
        ensure!(
            self.rank_programs.is_empty() || self.rank_programs.len() == self.rank_nodes.len(),
            "{} program numbers do not fit {} ranks",
            self.rank_programs.len(),
            self.size()
        );
        Ok(())
    }

    /// The step's PMI job id and PMIx namespace.
    pub(crate) fn name(&self) -> String {
        format!("muster.{}.{}", self.job, self.step)
    }

    pub(crate) fn size(&self) -> u32 {
        self.rank_nodes.len() as u32
    }

    pub(crate) fn node_of(&self, rank: u32) -> Option<u32> {
        self.rank_nodes.get(rank as usize).copied()
    }

    pub(crate) fn program_of(&self, rank: u32) -> u32 {
        self.rank_programs.get(rank as usize).copied().unwrap_or(0)
    }

    pub(crate) fn is_local(&self, rank: u32) -> bool {
        self.node_of(rank) == Some(self.this_node)
    }

    pub(crate) fn local_ranks(&self) -> impl Iterator<Item = u32> {
        (0..self.size()).filter(|&rank| self.is_local(rank))
    }

    #[cfg(test)]
    pub(crate) fn example(rank_nodes: &[u32], this_node: u32) -> Layout {
        let last = rank_nodes.iter().copied().max().unwrap_or(0);
        let nodes = (0..=last).map(|node| format!("n{}", node + 1)).collect();
        Layout { job: 7, step: 2, nodes, this_node, rank_nodes: rank_nodes.to_vec(), rank_programs: Vec::new() }
    }
}

/// Numbers with commas between them, as both protocols list ranks.
pub(crate) fn comma_list(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inconsistent_layout_is_refused() {
        let good = Layout::example(&[0, 1, 0], 1);
        assert!(good.check().is_ok());
        for bad in [
            Layout { this_node: 2, ..good.clone() },
            Layout { rank_nodes: vec![0, 0], ..good.clone() },
            Layout { rank_nodes: vec![0, 1, 2], ..good.clone() },
            Layout { rank_programs: vec![0], ..good.clone() },
        ] {
            assert!(bad.check().is_err(), "{bad:?}");
        }
    }
}
