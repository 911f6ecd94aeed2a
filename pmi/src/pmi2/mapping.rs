//! Writes `PMI_process_mapping`, from which MPICH learns which ranks share a node.
//!
//! It is a list of blocks `(first node, nodes, ranks on each)`, dealt out in rank order. A reader that reaches
//! the end with ranks left starts over.

use super::table::MAX_VALUE;

/// `None` if the layout is too irregular to fit in a value. MPICH then compares host names.
pub fn process_mapping(rank_nodes: &[u32]) -> Option<String> {
    // The list is spelt out where it fits, so as not to depend on the reader starting over.
    [rank_nodes, shortest_period(rank_nodes)].into_iter().map(describe).find(|mapping| mapping.len() < MAX_VALUE)
}

fn describe(rank_nodes: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in rank_nodes.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, nodes, each)) if *first + *nodes == run[0] && *each == run.len() => *nodes += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks: String = blocks.iter().map(|(first, nodes, each)| format!(",({first},{nodes},{each})")).collect();
    format!("(vector{blocks})")
}

/// The shortest prefix whose repetition gives the list, by Knuth, Morris and Pratt's failure function.
fn shortest_period(list: &[u32]) -> &[u32] {
    let mut borders = vec![0; list.len()];
    for index in 1..list.len() {
        let mut border = borders[index - 1];
        while border > 0 && list[index] != list[border] {
            border = borders[border - 1];
        }
        borders[index] = border + usize::from(list[index] == list[border]);
    }
    &list[..list.len() - borders.last().unwrap_or(&0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_become_blocks() {
        for (rank_nodes, expected) in [
            (vec![0], "(vector,(0,1,1))"),
            (vec![0, 0, 1, 1, 2], "(vector,(0,2,2),(2,1,1))"),
            (vec![0, 1, 0, 1, 0], "(vector,(0,2,1),(0,2,1),(0,1,1))"),
            (vec![1, 1, 0], "(vector,(1,1,2),(0,1,1))"),
            ((0..100_001).map(|rank| rank % 500).collect(), "(vector,(0,500,1))"),
        ] {
            assert_eq!(process_mapping(&rank_nodes).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_layout_too_irregular_to_fit_has_no_mapping() {
        assert_eq!(process_mapping(&(0..500).rev().collect::<Vec<_>>()), None);
    }
}
