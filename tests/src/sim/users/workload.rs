//! What ordinary users and administrators do, at random.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, JobState, NodeAction};
use rand::RngExt;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use super::client::{Client, ROOT};
use crate::sim::ledger::{Access, Check, Wish};
use crate::sim::site::{self, Partition};
use crate::sim::standin::clock::now;

/// A name, a weight, and a deed that gives `Some` if it is known to have had its effect.
type Deed = (&'static str, u32, fn(&mut User) -> BoxFuture<'_, Option<()>>);

const DEEDS: &[Deed] = &[
    ("submit", 16, |user| user.submit().boxed()),
    ("cancel", 2, |user| user.cancel().boxed()),
    ("requeue", 3, |user| user.act(Action::Requeue(pb::Requeue::default())).boxed()),
    ("hold", 1, |user| user.act(Action::Hold(pb::Hold::User.into())).boxed()),
    ("release", 2, |user| user.act(Action::Release(pb::Empty {})).boxed()),
    ("set a license count", 1, |user| user.set_licenses().boxed()),
    ("drain and resume", 1, |user| user.drain().boxed()),
    ("reconfigure", 1, |user| user.reconfigure().boxed()),
];

fn counter(name: &str) -> String {
    format!("action: {name}")
}

/// The names under which a report counts the users' actions.
pub fn action_names() -> impl Iterator<Item = String> {
    DEEDS.iter().map(|(name, ..)| counter(name))
}

struct User {
    client: Client,
    submissions: u32,
    /// The names and ids of those that were acknowledged.
    jobs: Vec<(String, u64)>,
}

pub async fn work(client: Client, end: Duration) {
    let mut user = User { client, submissions: 0, jobs: Vec::new() };
    user.client.is_impatient = true;
    // A little more than the nodes can keep up with.
    let longest_pause = 3200 / user.client.ledger.lock().site.nodes.len() as u64;
    while now() < end {
        let (name, _, deed) = DEEDS.choose_weighted(&mut user.client.random, |deed| deed.1).expect("there are deeds");
        if deed(&mut user).await.is_some() {
            user.client.ledger.lock().count(&counter(name));
        }
        sleep(user.millis(0..longest_pause)).await;
    }
}

impl User {
    fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.client.random.random_range(range))
    }

    fn recent_job(&mut self) -> Option<(String, u64)> {
        self.jobs[self.jobs.len().saturating_sub(2)..].choose(&mut self.client.random).cloned()
    }

    fn wish(&mut self) -> Wish {
        let site = self.client.ledger.lock().site.clone();
        let after = self.jobs.last().map(|(name, _)| name.clone());
        let after = after.filter(|name| self.client.ledger.lock().job(name).wish.array.is_none());
        let longest = if self.client.random.random_bool(0.1) { 4000 } else { 900 };
        let (work, lingers) = (self.millis(10..longest), self.millis(0..800));
        let random = &mut self.client.random;
        let license = if random.random() { site::FIXED_LICENSE } else { site::VARIED_LICENSE };
        Wish {
            partition: *Partition::ALL.choose(random).expect("there are partitions"),
            nodes: if random.random_bool(0.15) { random.random_range(2..=site.nodes.len() as u32) } else { 1 },
            on_node: None,
            cpus: random.random_range(1..=site::CPUS),
            memory: random.random_range(100..site::MEMORY / 2),
            gpus: if random.random_bool(0.25) { random.random_range(1..=site::GPUS) } else { 0 },
            license: random.random_bool(0.4).then(|| (license, random.random_range(1..=site::LICENSES))),
            array: random.random_bool(0.1).then(|| (random.random_range(2..5), random.random_range(1..=3))),
            after: after.filter(|_| random.random_bool(0.15)),
            may_requeue: random.random_bool(0.85),
            held: random.random_bool(0.08),
            work,
            lingers,
        }
    }

    async fn submit(&mut self) -> Option<()> {
        self.submissions += 1;
        let (name, mut wish) = (format!("u{}-{}", self.client.uid, self.submissions), self.wish());
        // Some outlast the faults, and are small enough to leave room for the rest.
        if self.submissions == 1 && self.client.random.random_bool(0.7) {
            let license = wish.license.map(|(name, _)| (name, 1));
            let work = self.millis(8000..60_000);
            wish = Wish { partition: wish.partition, license, work, lingers: wish.lingers, ..Wish::default() };
        }
        let id = self.client.submit(&name, wish).await?;
        self.jobs.push((name.clone(), id));
        if self.client.look_up(&name).await.is_some_and(|records| records.is_empty()) {
            self.client
                .ledger
                .lock()
                .fail(Check::Visible, format!("{name} was acknowledged, and the next read lacks it"));
        }
        Some(())
    }

    async fn act(&mut self, action: Action) -> Option<()> {
        let (name, id) = self.recent_job()?;
        self.client.act(&name, id, action).await?.then_some(())
    }

    async fn cancel(&mut self) -> Option<()> {
        let (name, id) = self.recent_job()?;
        self.client.act(&name, id, Action::Cancel(pb::Empty {})).await?.then_some(())?;
        let records = self.client.look_up(&name).await.unwrap_or_default();
        let mut ledger = self.client.ledger.lock();
        // A requeue that was given up on may yet arrive.
        if ledger.job(&name).requeues_sent == 0 && records.iter().any(|record| record.state() == JobState::Pending) {
            ledger.fail(Check::Visible, format!("{name} still waits after it was cancelled"));
        }
        Some(())
    }

    async fn set_licenses(&mut self) -> Option<()> {
        let count = self.client.random.random_range(1..=4);
        self.client.license_count(Access::Write(count)).await.map(drop)
    }

    async fn drain(&mut self) -> Option<()> {
        let node = self.client.ledger.lock().site.nodes.choose(&mut self.client.random)?.clone();
        self.client.change_node(&node, NodeAction::Drain).await;
        sleep(self.millis(0..1500)).await;
        self.client.change_node(&node, NodeAction::Undrain).await?.then_some(())
    }

    async fn reconfigure(&mut self) -> Option<()> {
        let mut root = self.client.as_user(ROOT);
        let files = Some(root.ledger.lock().site.files(root.random.random(), root.flaw));
        let outcome = root.change(Change::Config(pb::ConfigChange { files, force: false })).await?;
        let shown = root.query(Query::Config(0)).await.and_then(|reply| Some(reply.configs.first()?.version));
        let (version, mut ledger) = (outcome.config_version, root.ledger.lock());
        ledger.note(format_args!("configuration {version} is committed"));
        if let Some(refusal) = outcome.refusal {
            ledger.fail(Check::Accepted, format!("a configuration was refused: {refusal:?}"));
        } else if shown.is_some_and(|shown| shown < version) {
            ledger.fail(Check::Visible, format!("configuration {version} is not shown"));
        }
        Some(())
    }
}
