//! Decides which nodes are silent, down or back, from when each was last heard. It is handed the
//! time, and does no I/O.
//!
//! Silence counts only while this leader was listening. After an election, a pause of its own or a
//! change of the timeout, every node has a full timeout again, and so it has when the brake lifts.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_proto::pb::{self, DownCause};
use muster_scheduler::reboot_issued;
use tokio::time::Instant;

/// How often to call [`Liveness::judge`].
pub(super) const ROUND: Duration = Duration::from_millis(250);
/// A longer gap between rounds means that this leader was not listening.
const PAUSE: Duration = Duration::from_secs(2);
/// For an agent whose stream closed to attach to any replica.
const REATTACH: Duration = Duration::from_secs(2);

pub(super) struct Liveness {
    contacts: BTreeMap<String, Contact>,
    last_round: Instant,
    timeout: Option<Duration>,
    /// The last round in which the brake held.
    braked: Option<Instant>,
}

struct Contact {
    /// When it was last heard or, without `via`, when this leader began to listen for it.
    since: Instant,
    /// The replica that heard it last.
    via: Option<String>,
    detached: Option<Instant>,
    /// Its return is in the log. Under ReturnToService=0 it stays down all the same.
    welcomed: bool,
    load: pb::NodeLoad,
}

impl Contact {
    fn new(now: Instant) -> Self {
        Self { since: now, via: None, detached: None, welcomed: false, load: pb::NodeLoad::default() }
    }
}

impl Liveness {
    pub fn new(now: Instant) -> Self {
        Self { contacts: BTreeMap::new(), last_round: now, timeout: None, braked: None }
    }

    fn contact(&mut self, node: &str, now: Instant) -> &mut Contact {
        // Most calls find the node, and should not copy its name.
        if !self.contacts.contains_key(node) {
            self.contacts.insert(node.to_owned(), Contact::new(now));
        }
        self.contacts.get_mut(node).expect("it was just inserted")
    }

    pub fn attached(&mut self, replica: &str, node: &str, now: Instant) {
        let contact = self.contact(node, now);
        (contact.since, contact.via, contact.detached) = (now, Some(replica.to_owned()), None);
    }

    pub fn hear(&mut self, replica: &str, nodes: pb::HeardNodes, now: Instant) {
        for load in nodes.heard {
            self.attached(replica, &load.node, now);
            let contact = self.contact(&load.node, now);
            contact.load = load;
        }
        for node in nodes.detached {
            let contact = self.contact(&node, now);
            // Word of the old stream's end may come after word of the new one.
            if contact.via.as_ref().is_none_or(|via| via == replica) {
                contact.detached.get_or_insert(now);
            }
        }
    }

    /// Its `node` is empty if there has been no heartbeat.
    pub fn load(&self, node: &str) -> pb::NodeLoad {
        self.contacts.get(node).map(|contact| contact.load.clone()).unwrap_or_default()
    }

    /// No earlier than the last heartbeat of the node's that this or any earlier leader heard.
    pub fn last_heard(&self, node: &str) -> Option<Instant> {
        self.contacts.get(node).map(|contact| contact.since)
    }

    /// What should change in `records`. A `timeout` of zero declares no node down, nor does a `brake`.
    pub fn judge<'a>(
        &mut self,
        records: impl Iterator<Item = &'a pb::NodeRecord>,
        timeout: Duration,
        brake: bool,
        now: Instant,
    ) -> pb::Liveness {
        let paused = now - std::mem::replace(&mut self.last_round, now) > PAUSE;
        let retimed = self.timeout.replace(timeout).is_some_and(|before| before != timeout);
        self.braked = brake.then_some(now).or(self.braked);
        let spare = self.braked.is_some_and(|at| now - at <= timeout);
        let mut verdict = pb::Liveness::default();
        // Rebuilt, so that a node which leaves the configuration and returns starts afresh.
        let mut before = std::mem::take(&mut self.contacts);
        let judged = records.map(|record| {
            let known = before.remove_entry(&record.name);
            let (name, mut contact) = known.unwrap_or_else(|| (record.name.clone(), Contact::new(now)));
            if paused || retimed {
                contact = Contact { load: contact.load, detached: contact.detached.map(|_| now), ..Contact::new(now) };
            }
            contact.judge(record, timeout, spare, now, &mut verdict);
            (name, contact)
        });
        self.contacts = judged.collect();
        verdict
    }
}

impl Contact {
    fn judge(
        &mut self,
        record: &pb::NodeRecord,
        timeout: Duration,
        spare: bool,
        now: Instant,
        verdict: &mut pb::Liveness,
    ) {
        let overdue = |limit| !timeout.is_zero() && now - self.since > limit;
        let gone = self.detached.is_some_and(|at| now - at >= REATTACH);
        // A reboot has a time-out of its own.
        let spare = spare || reboot_issued(record).is_some();
        if overdue(timeout) && !spare && record.down() == DownCause::NotDown {
            self.welcomed = false;
            verdict.down.push(record.name.clone());
        } else if gone || overdue(timeout / 2) {
            self.welcomed = false;
            if !record.silent {
                verdict.silent.push(record.name.clone());
            }
        } else if self.via.is_some()
            && self.detached.is_none()
            && (record.silent || (record.down() == DownCause::NotResponding && !self.welcomed))
        {
            self.welcomed = true;
            verdict.heard.push(record.name.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One node under a leader that judges every round, and whose verdicts take effect.
    struct Watch {
        liveness: Liveness,
        record: pb::NodeRecord,
        timeout: Duration,
        brake: bool,
        start: Instant,
        now: Instant,
    }

    impl Watch {
        fn new(timeout: u64) -> Self {
            let now = Instant::now();
            let record = pb::NodeRecord { name: "n1".into(), ..Default::default() };
            let timeout = Duration::from_secs(timeout);
            let mut watch = Self { liveness: Liveness::new(now), record, timeout, brake: false, start: now, now };
            watch.round();
            watch
        }

        fn beat(&mut self, replica: &str) {
            let heard = vec![pb::NodeLoad { node: "n1".into(), cpu_load: 150, ..Default::default() }];
            self.liveness.hear(replica, pb::HeardNodes { heard, detached: vec![] }, self.now);
        }

        fn detach(&mut self, replica: &str) {
            self.liveness.hear(replica, pb::HeardNodes { heard: vec![], detached: vec!["n1".into()] }, self.now);
        }

        fn round(&mut self) -> Option<&'static str> {
            let verdict = self.liveness.judge([&self.record].into_iter(), self.timeout, self.brake, self.now);
            if !verdict.down.is_empty() {
                self.record.set_down(DownCause::NotResponding);
                self.record.silent = true;
                Some("down")
            } else if !verdict.silent.is_empty() {
                self.record.silent = true;
                Some("silent")
            } else if !verdict.heard.is_empty() {
                self.record.silent = false;
                Some("heard")
            } else {
                None
            }
        }

        /// The verdicts of the next `seconds`, each with its whole second since the start.
        fn run(&mut self, seconds: u64) -> Vec<(u64, &'static str)> {
            let end = self.now + Duration::from_secs(seconds);
            let mut verdicts = Vec::new();
            while self.now < end {
                self.now += ROUND;
                let second = (self.now - self.start).as_secs();
                verdicts.extend(self.round().map(|verdict| (second, verdict)));
            }
            verdicts
        }
    }

    #[test]
    fn missing_heartbeats_make_a_node_silent_and_then_down() {
        let mut watch = Watch::new(40);
        assert_eq!(watch.run(10), []);
        watch.beat("a");
        assert_eq!(watch.run(100), [(30, "silent"), (50, "down")]);
        assert_eq!(watch.liveness.load("n1").cpu_load, 150);
    }

    #[test]
    fn a_closed_stream_makes_it_silent_soon_but_down_no_sooner() {
        let mut watch = Watch::new(40);
        watch.beat("a");
        watch.detach("a");
        assert_eq!(watch.run(100), [(2, "silent"), (40, "down")]);
    }

    #[test]
    fn moving_to_another_replica_is_no_silence_in_either_order() {
        let mut watch = Watch::new(40);
        watch.beat("a");
        watch.detach("a");
        assert_eq!(watch.run(1), []);
        watch.beat("b");
        assert_eq!(watch.run(5), []);
        watch.beat("c");
        watch.detach("b");
        assert_eq!(watch.run(5), []);
    }

    #[test]
    fn a_return_is_reported_once_even_if_the_node_stays_down() {
        let mut watch = Watch::new(40);
        assert_eq!(watch.run(50), [(20, "silent"), (40, "down")]);
        watch.beat("a");
        assert_eq!(watch.run(10), [(50, "heard")]);
    }

    #[test]
    fn a_new_leader_neither_revives_nor_hurries_a_silent_node() {
        let mut watch = Watch::new(40);
        watch.record.silent = true;
        assert_eq!(watch.run(50), [(40, "down")]);
    }

    #[test]
    fn a_paused_leader_gives_a_full_timeout() {
        let mut watch = Watch::new(40);
        watch.beat("a");
        watch.now += Duration::from_secs(1000);
        assert_eq!(watch.run(50), [(1020, "silent"), (1040, "down")]);
    }

    #[test]
    fn a_shorter_timeout_counts_from_when_it_is_set() {
        let mut watch = Watch::new(300);
        watch.beat("a");
        assert_eq!(watch.run(9), []);
        watch.timeout = Duration::from_secs(8);
        assert_eq!(watch.run(20), [(13, "silent"), (17, "down")]);
    }

    #[test]
    fn the_brake_spares_a_silent_node_until_a_full_timeout_after_it_lifts() {
        let mut watch = Watch::new(40);
        watch.brake = true;
        assert_eq!(watch.run(100), [(20, "silent")]);
        watch.brake = false;
        assert_eq!(watch.run(100), [(140, "down")]);
    }

    #[test]
    fn a_rebooting_node_is_only_silent() {
        let mut watch = Watch::new(40);
        watch.record.reboot = Some(pb::Reboot { issued: 1, ..Default::default() });
        assert_eq!(watch.run(100), [(20, "silent")]);
    }

    #[test]
    fn without_a_timeout_no_node_goes_down() {
        let mut watch = Watch::new(0);
        assert_eq!(watch.run(1000), []);
        watch.detach("a");
        assert_eq!(watch.run(1000), [(1002, "silent")]);
    }
}
