//! The administrator who powers nodes down and up, and lets the unlisted one join and deletes it.

use std::time::Duration;

use futures_util::FutureExt;
use muster_proto::UNLIMITED;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::token::Grant;
use muster_proto::pb::{self, NodeAction, command::Kind};
use prost::Message;
use rand::seq::IndexedRandom;

use super::client::Client;
use super::{Deed, keep_busy};
use crate::sim::ledger::Check;
use crate::sim::site::Edition;

const LONGEST_PAUSE_MS: u64 = 1200;

pub(super) const DEEDS: &[Deed<Steward>] = &[
    ("power a node down", 1, |steward| steward.wish(NodeAction::PowerDown).boxed()),
    ("power a node down as soon as possible", 2, |steward| steward.wish(NodeAction::PowerDownAsap).boxed()),
    ("power a node down by force", 2, |steward| steward.wish(NodeAction::PowerDownForce).boxed()),
    ("power a node up", 3, |steward| steward.power_up().boxed()),
    ("let a node join", 3, |steward| steward.0.join().boxed()),
    ("delete a node and let it join again", 2, |steward| steward.rejoin().boxed()),
];

pub(super) struct Steward(Client);

impl AsMut<Client> for Steward {
    fn as_mut(&mut self) -> &mut Client {
        &mut self.0
    }
}

pub async fn work(mut root: Client, end: Duration) {
    root.join().await;
    keep_busy(Steward(root), DEEDS, LONGEST_PAUSE_MS, end).await;
}

impl Steward {
    async fn wish(&mut self, action: NodeAction) -> Option<()> {
        let node = self.0.ledger.lock().site.nodes.choose(&mut self.0.random)?.clone();
        self.0.change_node(&node, action).await?.then_some(())
    }

    /// Any that never came up are given another chance too.
    async fn power_up(&mut self) -> Option<()> {
        let nodes = self.0.query(Query::Nodes(pb::NameList::default())).await?.nodes;
        let has_failed = |node: &pb::NodeRecord| !node.is_on() && node.down() == pb::DownCause::NotResponding;
        for node in nodes.into_iter().filter_map(|node| node.record).filter(has_failed) {
            self.0.change_node(&node.name, NodeAction::Resume).await;
        }
        self.wish(NodeAction::PowerUp).await
    }

    /// Its jobs would mostly keep it.
    async fn rejoin(&mut self) -> Option<()> {
        let joiner = self.0.ledger.lock().site.joiner()?.clone();
        if !self.0.delete(&joiner).await? {
            self.0.change_node(&joiner, NodeAction::Down).await;
            if self.0.delete(&joiner).await != Some(true) {
                self.0.change_node(&joiner, NodeAction::Resume).await;
                return None;
            }
        }
        self.0.join().await
    }
}

impl Client {
    pub async fn delete(&mut self, joiner: &str) -> Option<bool> {
        self.ledger.lock().deletions += 1;
        let is_deleted = self.change_node(joiner, NodeAction::Delete).await?;
        self.ledger.lock().deletions -= u32::from(!is_deleted);
        Some(is_deleted)
    }

    /// Makes a join token, and has the leader commit what enrolment would for a node like the others.
    pub async fn join(&mut self) -> Option<()> {
        let site = self.ledger.lock().site.clone();
        let name = site.joiner()?.clone();
        let grant = Grant::Enrolment(pb::Enrolment { role: "node".into(), hosts: name.clone() });
        let token = pb::Token::digest_of(self.ask_for_token(Some(grant), UNLIMITED).await?.as_bytes());
        let listed = muster_slurm::conf::parse(&site.files(&site.replicas, Edition::default(), self.flaw));
        let first = listed.expect("the site's files are sound").site.nodes.swap_remove(0);
        let (hostname, address) = (name.clone(), name.clone());
        let node = Some(pb::NodeConfig { name: name.clone(), hostname, address, initial_state: 0, ..first });
        let command = pb::Command { time: 0, kind: Some(Kind::Registration(pb::Registration { token, node })) };
        let leader = self.ledger.lock().leader()?;
        let committed = self.ports.call(&leader, move |controller| {
            let replica = controller.replica().clone();
            async move { replica.propose(command.encode_to_vec().into()).await.ok() }
        });
        match pb::Outcome::decode(committed.await??.outcome).expect("an outcome").refusal {
            Some(refusal) => self.ledger.lock().fail(Check::Accepted, format!("{name} may not join: {refusal:?}")),
            None => self.ledger.lock().note(format_args!("{name} has joined")),
        }
        self.look_for(&name).await
    }

    /// A read must show a node that is on record both before and after it.
    pub async fn look_for(&mut self, joiner: &str) -> Option<()> {
        let ledger = self.ledger.clone();
        let standing = || {
            let ledger = ledger.lock();
            ledger.decided.nodes.contains_key(joiner).then(|| ledger.counted("joined nodes deleted"))
        };
        let before = standing()?;
        let nodes = self.query(Query::Nodes(pb::NameList::default())).await?.nodes;
        let is_shown = nodes.iter().flat_map(|node| &node.config).any(|node| node.name == joiner && node.dynamic);
        if !is_shown && standing() == Some(before) {
            ledger.lock().fail(Check::Joined, format!("{joiner} has joined, and a read lacks it"));
        }
        Some(())
    }
}
