//! What the replicas did among themselves: votes, terms, digests and verdicts on nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::{self, command::Kind, decision};
use muster_raft::Digest;

use super::{Check, Ledger};
use crate::sim::site::SLURMD_TIMEOUT;
use crate::sim::standin::clock::now;

#[derive(Default)]
pub struct Replicas {
    /// Who led each term, and from when.
    terms: BTreeMap<u64, (String, Duration)>,
    /// When a leader was last seen at work.
    pub last_led: Duration,
    votes: BTreeMap<(String, u64), u64>,
    /// How far each has purged its log.
    purges: BTreeMap<String, u64>,
    digests: BTreeMap<u64, Digest>,
    /// The term and index of every entry that any replica has logged.
    entries: BTreeSet<(u64, u64)>,
    /// The jobs whose starts were logged in this tick, and so are not yet committed.
    pub fresh_starts: Vec<(u64, pb::Placement)>,
    /// When a leader last proposed to declare each node down.
    pub(super) verdicts: BTreeMap<String, Duration>,
}

impl Ledger {
    /// The latest, which may have lost its place since.
    pub fn leader(&self) -> Option<String> {
        self.replicas.terms.last_key_value().map(|(_, (name, _))| name.clone())
    }

    pub fn purged(&mut self, replica: &str, index: u64) {
        self.count("log purges");
        self.replicas.purges.insert(replica.to_owned(), index);
    }

    pub fn have_all_purged(&self, index: u64) -> bool {
        self.site.replicas.iter().all(|replica| self.replicas.purges.get(replica) >= Some(&index))
    }

    pub fn voted(&mut self, replica: &str, term: u64, member: u64) {
        self.count("votes");
        let first = *self.replicas.votes.entry((replica.to_owned(), term)).or_insert(member);
        if first != member {
            self.fail(Check::Votes, format!("{replica} voted for members {first} and {member} in term {term}"));
        }
    }

    pub fn replica_at(&mut self, name: &str, leads: Option<u64>, (index, digest): (u64, Digest)) {
        if let Some(term) = leads {
            self.replicas.last_led = now();
            match self.replicas.terms.get(&term) {
                Some((first, _)) if first != name => {
                    self.fail(Check::Votes, format!("{first} and {name} led term {term}"))
                }
                Some(_) => {}
                None => {
                    self.replicas.terms.insert(term, (name.to_owned(), now()));
                    self.note_count("elections", format_args!("{name} leads in term {term}"));
                }
            }
        }
        self.trace.update(&digest.0);
        // A new store is at 0 both before and after the entry that founds the cluster.
        match self.replicas.digests.insert(index, digest).filter(|_| index > 0) {
            Some(other) if other != digest => self.fail(Check::Agreement, format!("{name} differs at index {index}")),
            Some(_) => self.count("digests compared"),
            None => {}
        }
    }

    /// The first replica to log an entry is the leader that proposes it.
    pub fn logged(&mut self, term: u64, index: u64, commands: impl Iterator<Item = pb::Command>) {
        if !self.replicas.entries.insert((term, index)) {
            return;
        }
        self.count("log entries");
        for command in commands {
            self.check_time(command.time);
            match command.kind {
                Some(Kind::Liveness(verdict)) => {
                    verdict.down.into_iter().for_each(|node| self.declared_down(node, term))
                }
                Some(Kind::Decisions(plan)) => {
                    for decision in plan.decisions {
                        if let Some(decision::Kind::Start(placement)) = decision.kind {
                            self.replicas.fresh_starts.push((decision.job, placement));
                        }
                    }
                }
                Some(Kind::News(news)) => {
                    news.runs.iter().filter_map(|report| report.run).for_each(|run| self.reported(run))
                }
                _ => {}
            }
        }
    }

    fn declared_down(&mut self, node: String, term: u64) {
        self.note_count("nodes declared down", &node);
        let led = self.replicas.terms.get(&term).map_or(Duration::ZERO, |(_, since)| now() - *since);
        let calm = now() - self.last_harm;
        if led < SLURMD_TIMEOUT {
            self.fail(Check::Patience, format!("{node} is declared down {led:?} after an election"));
        } else if calm > SLURMD_TIMEOUT {
            self.fail(Check::Patience, format!("{node} is declared down {calm:?} after the last fault"));
        }
        self.replicas.verdicts.insert(node, now());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rand::SeedableRng;

    use super::*;
    use crate::sim::site::Site;

    fn ledger() -> Ledger {
        Ledger::new(Arc::new(Site::new(&mut SeedableRng::seed_from_u64(0))), false)
    }

    #[test]
    fn a_second_vote_in_a_term_fails_only_if_it_differs() {
        let mut ledger = ledger();
        for (replica, term, member) in [("c1", 1, 1), ("c1", 1, 1), ("c2", 1, 2), ("c1", 2, 2)] {
            ledger.voted(replica, term, member);
        }
        assert!(ledger.failures.is_empty());
        ledger.voted("c1", 1, 2);
        assert_eq!(ledger.failures[&Check::Votes], "c1 voted for members 1 and 2 in term 1");
    }

    #[test]
    fn an_index_has_one_digest() {
        let mut ledger = ledger();
        for (replica, index, byte) in [("c1", 1, 1), ("c1", 2, 2), ("c2", 1, 1)] {
            ledger.replica_at(replica, None, (index, Digest([byte; 32])));
        }
        assert!(ledger.failures.is_empty());
        ledger.replica_at("c2", None, (2, Digest([3; 32])));
        assert_eq!(ledger.failures[&Check::Agreement], "c2 differs at index 2");
    }

    #[test]
    fn a_term_has_one_leader() {
        let mut ledger = ledger();
        for (replica, term) in [("c1", 1), ("c2", 2), ("c1", 1)] {
            ledger.replica_at(replica, Some(term), Default::default());
        }
        assert!(ledger.failures.is_empty());
        ledger.replica_at("c3", Some(2), Default::default());
        assert_eq!(ledger.failures[&Check::Votes], "c2 and c3 led term 2");
    }
}
