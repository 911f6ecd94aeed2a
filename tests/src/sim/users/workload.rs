//! What ordinary users do, at random.

use std::time::Duration;

use futures_util::FutureExt;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, JobState};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::client::Client;
use super::{Deed, keep_busy};
use crate::sim::ledger::{Check, Wish};
use crate::sim::site::{self, Partition};

pub(super) const DEEDS: &[Deed<User>] = &[
    ("submit", 18, |user| user.submit().boxed()),
    ("cancel", 2, |user| user.cancel().boxed()),
    ("requeue", 3, |user| user.act(Action::Requeue(pb::Requeue::default())).boxed()),
    ("requeue and hold", 1, |user| user.act(Action::Requeue(pb::Requeue { hold: true })).boxed()),
    ("hold", 1, |user| user.act(Action::Hold(pb::Hold::User.into())).boxed()),
    ("release", 2, |user| user.act(Action::Release(pb::Empty {})).boxed()),
    ("shorten a time limit", 1, |user| user.shorten().boxed()),
    ("try a job", 1, |user| user.try_out().boxed()),
];

pub(super) struct User {
    client: Client,
    submissions: u32,
    /// The names and ids of those that were acknowledged.
    jobs: Vec<(String, u64)>,
}

impl AsMut<Client> for User {
    fn as_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

pub async fn work(client: Client, end: Duration) {
    // A little more than the nodes can keep up with.
    let longest_pause_ms = 3600 / client.ledger.lock().site.nodes.len() as u64;
    keep_busy(User { client, submissions: 0, jobs: Vec::new() }, DEEDS, longest_pause_ms, end).await;
}

impl User {
    fn recent_job(&mut self) -> Option<(String, u64)> {
        self.jobs[self.jobs.len().saturating_sub(2)..].choose(&mut self.client.random).cloned()
    }

    fn wish(&mut self) -> Wish {
        let site = self.client.ledger.lock().site.clone();
        let after = self.jobs.last().map(|(name, _)| name.clone());
        let after = after.filter(|name| self.client.ledger.lock().job(name).wish.array.is_none());
        let longest = if self.client.random.random_bool(0.15) { 4000 } else { 900 };
        let (work, lingers) = (self.client.millis(10..longest), self.client.millis(0..800));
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
            takes_either_license: random.random_bool(0.3),
            // Unequal, so that there is backfilling.
            time_limit: if random.random_bool(0.2) {
                random.random_range(1..=2)
            } else {
                random.random_range(300..999)
            },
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
            let work = self.client.millis(8000..60_000);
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

    async fn shorten(&mut self) -> Option<()> {
        let request = Some(pb::JobRequest { time_limit: Some(site::SHORTENED_LIMIT), ..Default::default() });
        self.act(Action::Update(pb::JobUpdate { request, ..Default::default() })).await
    }

    /// As `sbatch --test-only`, which takes the leader's planner.
    async fn try_out(&mut self) -> Option<()> {
        let wish = self.wish();
        let Change::Submit(submission) = self.client.submission("trial", &wish) else { return None };
        self.client.query(Query::Trial(submission)).await?.trial.map(drop)
    }
}
