//! The agents attached to this replica: whom to wake for an event, and what the leader has yet to
//! be told about them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use muster_proto::pb;
use muster_scheduler::Event;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(crate) struct Hub(Mutex<Agents>);

#[derive(Default)]
struct Agents {
    attached: BTreeMap<Arc<str>, Agent>,
    /// Heard, or detached, since the last batch.
    untold: BTreeSet<Arc<str>>,
}

struct Agent {
    signals: Arc<Signals>,
    heartbeat: Option<(Instant, pb::NodeLoad)>,
    /// The `sent_ms` of this stream's heartbeat in the latest batch that had one.
    batched_ms: u64,
}

#[derive(Default)]
pub(super) struct Signals {
    /// The node's assignment may have changed. Any number of wake-ups make one.
    pub changed: Notify,
    /// The stream is to end: the agent was shed, or has attached again.
    pub dismissed: CancellationToken,
    /// The `sent_ms` of the stream's latest heartbeat that a leader with a quorum has heard.
    pub confirmed_ms: AtomicU64,
}

/// One stream's place in the hub, until it is dropped.
pub(super) struct Seat {
    hub: Arc<Hub>,
    pub node: Arc<str>,
    pub signals: Arc<Signals>,
}

impl Hub {
    pub(super) fn seat(self: &Arc<Self>, node: Arc<str>) -> Seat {
        let signals = Arc::new(Signals::default());
        let agent = Agent { signals: signals.clone(), heartbeat: None, batched_ms: 0 };
        if let Some(earlier) = self.0.lock().attached.insert(node.clone(), agent) {
            earlier.signals.dismissed.cancel();
        }
        Seat { hub: self.clone(), node, signals }
    }

    pub fn wake(&self, events: &[Event]) {
        // Either may change the nodes' settings.
        if events.iter().any(|event| matches!(event, Event::Site | Event::Cluster)) {
            return self.wake_all();
        }
        let agents = self.0.lock();
        for event in events {
            if let Event::Node(node) = event
                && let Some(agent) = agents.attached.get(node)
            {
                agent.signals.changed.notify_one();
            }
        }
    }

    pub fn attached(&self) -> usize {
        self.0.lock().attached.len()
    }

    pub fn wake_all(&self) {
        self.0.lock().attached.values().for_each(|agent| agent.signals.changed.notify_one());
    }

    /// Ends every stream, and returns how many there were. That says nothing against the nodes, so
    /// the leader is not told.
    pub fn shed(&self) -> usize {
        let agents = std::mem::take(&mut *self.0.lock());
        agents.attached.values().for_each(|agent| agent.signals.dismissed.cancel());
        agents.attached.len()
    }

    /// Puts every attached node in the next batch, for a leader that knows of none.
    pub(super) fn retell_all(&self) {
        let Agents { attached, untold } = &mut *self.0.lock();
        untold.extend(attached.keys().cloned());
    }

    /// Puts a batch that did not arrive in the next one.
    pub(super) fn retell(&self, batch: pb::HeardNodes) {
        let nodes = batch.heard.into_iter().map(|load| load.node).chain(batch.detached);
        self.0.lock().untold.extend(nodes.map(Arc::from));
    }

    /// An open stream is no sign of life without a heartbeat in the last `fresh`.
    pub(super) fn take_batch(&self, fresh: Duration) -> pb::HeardNodes {
        let mut agents = self.0.lock();
        let mut batch = pb::HeardNodes::default();
        for node in std::mem::take(&mut agents.untold) {
            match agents.attached.get_mut(&node) {
                Some(Agent { heartbeat: Some((at, load)), batched_ms, .. }) if at.elapsed() < fresh => {
                    *batched_ms = load.sent_ms;
                    batch.heard.push(load.clone());
                }
                Some(_) => {}
                None => batch.detached.push(node.to_string()),
            }
        }
        batch
    }

    /// Tells the nodes of the latest batch that their heartbeats were heard. A stream that began since
    /// gets nothing, for its node may have rebooted and so have another clock.
    pub(super) fn confirm(&self, batch: &pb::HeardNodes) {
        let agents = self.0.lock();
        for agent in batch.heard.iter().filter_map(|load| agents.attached.get(load.node.as_str())) {
            agent.signals.confirmed_ms.store(agent.batched_ms, Ordering::SeqCst);
            agent.signals.changed.notify_one();
        }
    }
}

impl Seat {
    pub fn heartbeat(&self, load: pb::NodeLoad) {
        let Agents { attached, untold } = &mut *self.hub.0.lock();
        if let Some(agent) = attached.get_mut(&self.node).filter(|agent| self.is_of(agent)) {
            // A node speaks for itself alone.
            agent.heartbeat = Some((Instant::now(), pb::NodeLoad { node: self.node.to_string(), ..load }));
            untold.insert(self.node.clone());
        }
    }

    fn is_of(&self, agent: &Agent) -> bool {
        Arc::ptr_eq(&agent.signals, &self.signals)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut agents = self.hub.0.lock();
        if agents.attached.get(&self.node).is_some_and(|agent| self.is_of(agent)) {
            agents.attached.remove(&self.node);
            agents.untold.insert(self.node.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const FRESH: Duration = Duration::from_secs(60);

    fn is_woken(seat: &Seat) -> bool {
        seat.signals.changed.notified().now_or_never().is_some()
    }

    #[test]
    fn an_event_wakes_only_its_node() {
        let hub = Arc::new(Hub::default());
        let (one, two) = (hub.seat("n1".into()), hub.seat("n2".into()));
        hub.wake(&[Event::Node("n1".into()), Event::Node("n1".into()), Event::Licenses]);
        assert_eq!([is_woken(&one), is_woken(&one), is_woken(&two)], [true, false, false]);
        hub.wake(&[Event::Site]);
        assert!(is_woken(&one) && is_woken(&two));
    }

    #[test]
    fn only_the_end_of_a_nodes_latest_stream_is_told() {
        let hub = Arc::new(Hub::default());
        let (old, new) = (hub.seat("n1".into()), hub.seat("n1".into()));
        assert!(old.signals.dismissed.is_cancelled());
        drop(old);
        assert_eq!(hub.take_batch(FRESH), pb::HeardNodes::default());
        new.heartbeat(pb::NodeLoad::default());
        drop(new);
        assert_eq!(hub.take_batch(FRESH), pb::HeardNodes { heard: vec![], detached: vec!["n1".into()] });
    }

    #[test]
    fn only_the_heartbeat_that_was_passed_on_is_confirmed_and_only_on_its_stream() {
        let hub = Arc::new(Hub::default());
        let beat = |seat: &Seat, sent_ms| seat.heartbeat(pb::NodeLoad { sent_ms, ..Default::default() });
        let (steady, old) = (hub.seat("n1".into()), hub.seat("n2".into()));
        [&steady, &old].into_iter().for_each(|seat| beat(seat, 5));
        let batch = hub.take_batch(FRESH);
        let new = hub.seat("n2".into());
        [&steady, &new].into_iter().for_each(|seat| beat(seat, 6));
        hub.confirm(&batch);
        assert_eq!([&steady, &new].map(|seat| seat.signals.confirmed_ms.load(Ordering::SeqCst)), [5, 0]);
        assert!(is_woken(&steady));
    }

    #[test]
    fn a_heartbeat_counts_for_its_sender_and_only_while_fresh() {
        let hub = Arc::new(Hub::default());
        let seat = hub.seat("n1".into());
        seat.heartbeat(pb::NodeLoad { node: "n2".into(), ..Default::default() });
        assert_eq!(hub.take_batch(FRESH).heard[0].node, "n1");
        hub.retell_all();
        assert_eq!(hub.take_batch(Duration::ZERO), pb::HeardNodes::default());
    }
}
