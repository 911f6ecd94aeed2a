//! A node that has joined stays, in its partitions, until it is deleted.

use super::{Check, Ledger, Record};

impl Ledger {
    /// Call it before the record is taken in.
    pub(super) fn follow_joiner(&mut self, record: &Record) {
        let Some(joiner) = self.site.joiner().cloned() else { return };
        match record {
            Record::Node(name, None) if *name == joiner => {
                self.note_count("joined nodes deleted", name);
                if let Some(id) = self.known_run_on(name) {
                    self.fail(Check::Joined, format!("{name} is deleted under run {id}"));
                }
                match self.deletions.checked_sub(1) {
                    Some(left) => self.deletions = left,
                    None => self.fail(Check::Joined, format!("{name} is gone, and nobody deleted it")),
                }
            }
            // The nodes' records come first.
            Record::Site(site) => {
                let expected = usize::from(self.decided.nodes.contains_key(&joiner));
                let listed = site.nodes.iter().filter(|node| node.name == joiner).count();
                let in_partitions = site.partitions.iter().map(|it| it.nodes.iter().filter(|n| **n == joiner).count());
                if let Some(count) = in_partitions.chain([listed]).find(|&count| count != expected) {
                    self.fail(Check::Joined, format!("a list of nodes has {joiner} {count} times, and not {expected}"));
                }
            }
            _ => {}
        }
    }
}
