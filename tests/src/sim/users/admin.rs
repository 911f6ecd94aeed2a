//! What administrators do to jobs, nodes and the configuration, at random.

use std::time::Duration;

use futures_util::FutureExt;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, AfterReboot, Cause, NodeAction, cluster_change};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use tokio::time::sleep;

use super::client::{Client, ROOT};
use super::{Deed, keep_busy};
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Access, Check};
use crate::sim::site::{Edition, NodeLoss, Partition};

const LONGEST_PAUSE_MS: u64 = 1500;

pub(super) const DEEDS: &[Deed<Admin>] = &[
    ("set a license count", 3, |admin| admin.set_licenses().boxed()),
    ("drain and undrain", 2, |admin| admin.take_out(NodeAction::Drain, NodeAction::Undrain).boxed()),
    ("set a node down and resume it", 1, |admin| admin.take_out(NodeAction::Down, NodeAction::Resume).boxed()),
    ("return the drained nodes", 5, |admin| admin.return_drained().boxed()),
    ("reboot a node", 1, |admin| admin.reboot().boxed()),
    ("ask for a reboot and cancel it", 1, |admin| admin.cancel_reboot().boxed()),
    ("reconfigure", 3, |admin| admin.reconfigure(false).boxed()),
    ("remove a node and put it back", 1, |admin| admin.remove_node().boxed()),
    ("close and open a partition", 2, |admin| admin.close_partition().boxed()),
    ("pause and resume", 3, |admin| admin.pause().boxed()),
    ("suspend and resume a job", 4, |admin| admin.suspend().boxed()),
];

pub(super) struct Admin {
    root: Client,
    /// Only one pauses, so that it knows for how long the pause must hold.
    may_pause: bool,
}

impl AsMut<Client> for Admin {
    fn as_mut(&mut self) -> &mut Client {
        &mut self.root
    }
}

pub async fn work(root: Client, login: usize, end: Duration) {
    keep_busy(Admin { root, may_pause: login == 0 }, DEEDS, LONGEST_PAUSE_MS, end).await;
}

impl Admin {
    async fn linger(&mut self) {
        sleep(self.root.millis(0..LONGEST_PAUSE_MS)).await;
    }

    /// Makes a change that there is no reason to refuse.
    async fn decree(root: &mut Client, change: Change) -> Option<()> {
        root.ledger.lock().note(format_args!("asking for {change:?}"));
        if let Some(refusal) = root.change(change.clone()).await?.refusal {
            root.ledger.lock().fail(Check::Accepted, format!("{change:?} was refused: {refusal:?}"));
        }
        Some(())
    }

    async fn set_licenses(&mut self) -> Option<()> {
        let count = self.root.random.random_range(1..=4);
        self.root.license_count(Access::Write(count)).await.map(drop)
    }

    async fn take_out(&mut self, out: NodeAction, back: NodeAction) -> Option<()> {
        let node = self.root.ledger.lock().site.nodes.choose(&mut self.root.random)?.clone();
        self.root.change_node(&node, out).await;
        self.linger().await;
        self.root.change_node(&node, back).await?.then_some(())
    }

    async fn return_drained(&mut self) -> Option<()> {
        let nodes = self.root.query(Query::Nodes(pb::NameList::default())).await?.nodes;
        let mut any = None;
        for node in nodes.into_iter().filter_map(|node| node.record).filter(|node| node.drain) {
            any = self.root.change_node(&node.name, NodeAction::Undrain).await.map(drop).or(any);
        }
        any
    }

    async fn ask_for_reboot(&mut self) -> Option<String> {
        let random = &mut self.root.random;
        let node = self.root.ledger.lock().site.nodes.choose(random)?.clone();
        let next_state = *[AfterReboot::Unchanged, AfterReboot::Resume, AfterReboot::Down].choose(random)?;
        let reboot = pb::Reboot { asap: random.random_bool(0.7), next_state: next_state.into(), ..Default::default() };
        self.root.reboot(&node, reboot).await?.then_some(node)
    }

    async fn reboot(&mut self) -> Option<()> {
        self.ask_for_reboot().await.map(drop)
    }

    async fn cancel_reboot(&mut self) -> Option<()> {
        let node = self.ask_for_reboot().await?;
        sleep(self.root.millis(0..300)).await;
        self.root.change_node(&node, NodeAction::CancelReboot).await?.then_some(())
    }

    async fn reconfigure(&mut self, lacks_last_node: bool) -> Option<()> {
        let root = &mut self.root;
        let edition = Edition { number: root.random.random_range(0..1000), lacks_last_node };
        let outcome = root.configure(edition).await?;
        let shown = root.query(Query::Config(0)).await.and_then(|reply| Some(reply.configs.first()?.version));
        let (version, mut ledger) = (outcome.config_version, root.ledger.lock());
        let may_be_leased = lacks_last_node && ledger.site.node_loss != NodeLoss::Requeue;
        match outcome.refusal {
            Some(refusal) if may_be_leased && refusal.cause() == Cause::InvalidConfig => return None,
            Some(refusal) => ledger.fail(Check::Accepted, format!("a configuration was refused: {refusal:?}")),
            None if shown.is_some_and(|shown| shown < version) => {
                ledger.fail(Check::Visible, format!("configuration {version} is not shown"));
            }
            None => ledger.note(format_args!("configuration {version} is committed")),
        }
        Some(())
    }

    async fn remove_node(&mut self) -> Option<()> {
        self.reconfigure(true).await?;
        self.linger().await;
        self.reconfigure(false).await
    }

    async fn close_partition(&mut self) -> Option<()> {
        let name = Partition::ALL.choose(&mut self.root.random)?.name();
        let set =
            |state: &str| Change::Partition(pb::PartitionChange { name: name.clone(), settings: vec![state.into()] });
        Self::decree(&mut self.root, set("State=DOWN")).await;
        self.linger().await;
        Self::decree(&mut self.root, set("State=UP")).await
    }

    async fn pause(&mut self) -> Option<()> {
        self.may_pause.then_some(())?;
        let mut root = self.root.as_user(ROOT);
        root.is_impatient = false;
        let change = |action| Change::Cluster(pb::ClusterChange { action: Some(action) });
        let is_paused = root.flaw == Some(Flaw::IgnoredPause)
            || Self::decree(&mut root, change(cluster_change::Action::Pause("repairs".into()))).await.is_some();
        root.ledger.lock().decided.pause_is_promised = is_paused;
        self.linger().await;
        root.ledger.lock().decided.pause_is_promised = false;
        while Self::decree(&mut root, change(cluster_change::Action::Resume(pb::Empty {}))).await.is_none() {}
        Some(())
    }

    async fn suspend(&mut self) -> Option<()> {
        let (name, id) = {
            let ledger = self.root.ledger.lock();
            ledger.parts.at_work().map(|(id, part)| (part.job.clone(), id.run.job)).choose(&mut self.root.random)?
        };
        self.root.act(&name, id, Action::Suspend(pb::Empty {})).await;
        self.linger().await;
        self.root.act(&name, id, Action::Resume(pb::Empty {})).await?.then_some(())
    }
}
