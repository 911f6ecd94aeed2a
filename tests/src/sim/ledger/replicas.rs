//! What the replicas did among themselves: votes, terms, digests and verdicts on nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::NodeAction::{Down, PowerDownForce, Reboot, Resume, Undrain};
use muster_proto::pb::{self, command::Kind, decision, user_command};
use muster_raft::{BackupInfo, Digest, RestoreError};

use super::books::Heading;
use super::power::CLOCK_SLACK;
use super::{Check, Cue, Ledger};
use crate::sim::site::{RECOVERY, RESUME_TIMEOUT};
use crate::sim::standin::clock::now;

#[derive(Default)]
pub struct Replicas {
    /// Those that the cluster should have once the operator's changes are made.
    pub wanted: Vec<String>,
    /// The time of the first configuration.
    pub first_epoch: u32,
    /// Who led each term, and from when.
    terms: BTreeMap<u64, (String, Duration)>,
    /// When a leader was last seen at work.
    pub last_led: Duration,
    /// The member id on each replica's disk.
    ids: BTreeMap<String, u64>,
    /// Those that any membership has listed, and those whose disks were wiped.
    seated: BTreeSet<u64>,
    wiped: BTreeSet<u64>,
    /// It is restoring a cluster, so its next id has a seat that is in no log.
    restorer: Option<String>,
    /// By voter and term.
    votes: BTreeMap<(u64, u64), u64>,
    /// How far each has purged its log.
    purges: BTreeMap<String, u64>,
    digests: BTreeMap<u64, Digest>,
    /// Every entry that any replica has logged, by term and index.
    entries: BTreeMap<(u64, u64), Entry>,
    /// The jobs whose starts were logged in this tick, and so are not yet committed.
    pub fresh_starts: Vec<(u64, pb::Placement)>,
    /// When an entry that may give it up was last committed, for each node.
    pub(super) verdicts: BTreeMap<String, Duration>,
    /// Nodes where one entry may have both placed a run and lost it, so that no store ever showed the run.
    pub(super) fleeting: BTreeSet<String>,
}

/// The nodes that an entry names, and what the books need of it.
#[derive(Default)]
struct Entry {
    given_up: Vec<String>,
    registered: Vec<String>,
    /// Undrained or resumed.
    returned: Vec<String>,
    to_reboot: Vec<String>,
    started_on: Vec<String>,
    /// Besides those given up: runs that wait for these to power up will wait no longer.
    unbootable: Vec<String>,
    heading: Heading,
}

impl Replicas {
    pub(super) fn heading(&self, term: u64, index: u64) -> Heading {
        self.entries.get(&(term, index)).map(|entry| entry.heading.clone()).unwrap_or_default()
    }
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

    pub fn identified(&mut self, replica: &str, id: u64) {
        self.replicas.ids.insert(replica.to_owned(), id);
        self.replicas.seated.extend(self.replicas.restorer.take_if(|name| name == replica).map(|_| id));
    }

    pub fn seated(&mut self, replica: &str, ids: impl Iterator<Item = u64>) {
        self.cue(Cue::Membership, replica);
        self.replicas.seated.extend(ids);
    }

    pub fn wiped(&mut self, replica: &str) {
        self.note_count("disks wiped", replica);
        self.replicas.wiped.extend(self.replicas.ids.remove(replica));
    }

    /// Terms and indexes will be used again, by a new cluster.
    pub fn all_replicas_lost(&mut self) {
        let Replicas { wanted, ids, wiped, .. } = std::mem::take(&mut self.replicas);
        self.replicas = Replicas { wanted, ids, wiped, ..Replicas::default() };
        self.decided.index = 0;
        self.runs_lose_their_cluster();
    }

    pub fn restoring(&mut self, replica: &str) {
        self.note_count("clusters restored", replica);
        self.replicas.restorer = Some(replica.to_owned());
    }

    /// A backup must hold all that was committed when it was asked for, and be a state that the replicas had.
    pub fn backed_up(&mut self, committed: u64, backup: Result<BackupInfo, RestoreError>) {
        match backup {
            Ok(BackupInfo { index, .. }) if index < committed => {
                self.fail(Check::Visible, format!("a backup ends at {index}, though {committed} was committed"));
            }
            Ok(BackupInfo { index, digest, .. }) => self.replica_at("a backup", None, (index, digest)),
            Err(error) => self.fail(Check::Kept, format!("a backup cannot be read: {error}")),
        }
    }

    pub fn voted(&mut self, replica: &str, term: u64, member: u64) {
        self.count("votes");
        let Replicas { ids, seated, wiped, votes, .. } = &mut self.replicas;
        let Some(&voter) = ids.get(replica).filter(|id| seated.contains(id) && !wiped.contains(id)) else {
            return self.fail(Check::Votes, format!("{replica} voted in term {term} with a disk that is no member's"));
        };
        let first = *votes.entry((voter, term)).or_insert(member);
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
                    self.cue(Cue::Election, name);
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
        if self.replicas.entries.contains_key(&(term, index)) {
            return;
        }
        let mut entry = Entry::default();
        self.count("log entries");
        for command in commands {
            self.check_time(command.time);
            entry.heading.time = entry.heading.time.into_iter().chain([command.time]).min();
            match command.kind {
                Some(Kind::Bootstrap(_)) => self.replicas.first_epoch = command.time as u32,
                Some(Kind::Liveness(verdict)) => {
                    verdict.down.iter().for_each(|node| self.declared_down(node, term));
                    for run in verdict.expired {
                        self.cue(Cue::Verdict, "");
                        self.note_count("leases waited out", run);
                    }
                    entry.given_up.extend(verdict.down);
                }
                Some(Kind::User(pb::UserCommand { kind: Some(kind), .. })) => match kind {
                    user_command::Kind::Nodes(change) => match change.action() {
                        Down | PowerDownForce => entry.given_up.extend(change.nodes),
                        Undrain | Resume => entry.returned.extend(change.nodes),
                        Reboot => entry.to_reboot.extend(change.nodes),
                        _ => {}
                    },
                    user_command::Kind::Submit(submit) => {
                        let request = submit.submission.and_then(|it| it.request).unwrap_or_default();
                        let others = request.components.into_iter().filter_map(|it| it.name);
                        entry.heading.submissions.extend(request.name.into_iter().chain(others));
                    }
                    user_command::Kind::Configure(pb::Configure { site: Some(site), .. }) => {
                        let unlisted = self.site.nodes[site.nodes.len()..].iter();
                        entry.given_up.extend(unlisted.filter(|_| !self.site.has_joiner).cloned());
                        entry.unbootable.extend(self.site.nodes.iter().filter(|_| site.power.is_none()).cloned());
                    }
                    _ => {}
                },
                Some(Kind::Decisions(plan)) => {
                    for decision in plan.decisions {
                        if matches!(decision.kind, Some(decision::Kind::Preempt(_))) {
                            self.count("preemptions proposed");
                        }
                        if let Some(decision::Kind::Start(placement)) = decision.kind {
                            self.cue(Cue::Start, "");
                            entry.started_on.extend(placement.shares.iter().map(|share| share.node.clone()));
                            self.replicas.fresh_starts.push((decision.job, placement));
                        }
                    }
                }
                Some(Kind::News(news)) => {
                    news.runs.iter().filter_map(|report| report.run).for_each(|run| self.reported(run));
                    let is_unfit = news.report.as_ref().is_some_and(|report| !report.unhealthy.is_empty());
                    entry.unbootable.extend(is_unfit.then(|| news.node.clone()));
                    entry.registered.extend(news.report.map(|_| news.node));
                }
                Some(Kind::Power(orders)) => {
                    if !orders.power_down.is_empty() || !orders.power_up.is_empty() {
                        self.cue(Cue::PowerOrder, "");
                    }
                    let led = self.led_for(term);
                    if let Some(node) = orders.failed.first().filter(|_| led + CLOCK_SLACK < RESUME_TIMEOUT) {
                        self.fail(Check::Patience, format!("{node} is given up on {led:?} after an election"));
                    }
                    entry.unbootable.extend(orders.failed);
                }
                _ => {}
            }
        }
        self.replicas.entries.insert((term, index), entry);
    }

    /// Gives the nodes that the entry may put back in service on an administrator's word.
    pub(super) fn committed(&mut self, term: u64, index: u64) -> Vec<String> {
        let Replicas { entries, verdicts, fleeting, .. } = &mut self.replicas;
        let Some(Entry { given_up, registered, returned, to_reboot, started_on, unbootable, .. }) =
            entries.get(&(term, index))
        else {
            return Vec::new();
        };
        verdicts.extend(given_up.iter().map(|node| (node.clone(), now())));
        self.power.unbootable.extend(given_up.iter().chain(unbootable).map(|node| (node.clone(), now())));
        fleeting.extend(given_up.iter().chain(registered).filter(|node| started_on.contains(node)).cloned());
        let has_next_state = |node: &&String| {
            let reboot = self.decided.nodes.get(*node).and_then(|node| node.reboot);
            reboot.is_some_and(|reboot| reboot.next_state() != pb::AfterReboot::Unchanged) || to_reboot.contains(node)
        };
        registered.iter().filter(has_next_state).chain(returned).cloned().collect()
    }

    fn led_for(&self, term: u64) -> Duration {
        self.replicas.terms.get(&term).map_or(Duration::ZERO, |(_, since)| now() - *since)
    }

    fn declared_down(&mut self, node: &str, term: u64) {
        self.cue(Cue::Verdict, node);
        self.note_count("nodes declared down", node);
        let led = self.led_for(term);
        let calm = now() - self.last_harm;
        if led < self.site.slurmd_timeout {
            self.fail(Check::Patience, format!("{node} is declared down {led:?} after an election"));
        } else if calm > RECOVERY {
            self.fail(Check::Patience, format!("{node} is declared down {calm:?} after the last fault"));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rand::SeedableRng;

    use super::*;
    use crate::sim::site::Site;

    fn ledger() -> Ledger {
        let mut ledger = Ledger::new(Arc::new(Site::new(&mut SeedableRng::seed_from_u64(0))), false);
        ledger.identified("c1", 1);
        ledger.identified("c2", 2);
        ledger.seated("c1", [1, 2].into_iter());
        ledger
    }

    #[test]
    fn a_wiped_replica_votes_only_as_a_new_member() {
        for (id, is_seated, may_vote) in [(1, true, false), (7, false, false), (7, true, true)] {
            let mut ledger = ledger();
            ledger.voted("c1", 1, 1);
            ledger.wiped("c1");
            ledger.identified("c1", id);
            ledger.seated("c2", is_seated.then_some(id).into_iter());
            ledger.voted("c1", 2, 2);
            assert_eq!(ledger.failures.is_empty(), may_vote, "{id} {is_seated}");
        }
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
