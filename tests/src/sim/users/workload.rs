//! What ordinary users do, at random.

use std::time::Duration;

use futures_util::FutureExt;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, JobKind, JobState};
use rand::RngExt;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use super::client::Client;
use super::srun::Fate;
use super::{Deed, keep_busy};
use crate::sim::accounting::{JOB_QOS, MEMBERS, user_name};
use crate::sim::ledger::{Check, Wish, follower_of};
use crate::sim::site::{self, Partition};

pub(super) const DEEDS: &[Deed<User>] = &[
    ("submit", 16, |user| user.submit_script().boxed()),
    ("submit components", 3, |user| user.submit_components().boxed()),
    ("srun", 4, |user| user.srun().boxed()),
    ("salloc --no-shell", 1, |user| user.allocate_detached().boxed()),
    ("cancel", 2, |user| user.cancel().boxed()),
    ("requeue", 3, |user| user.act(Action::Requeue(pb::Requeue::default())).boxed()),
    ("requeue and hold", 1, |user| user.act(Action::Requeue(pb::Requeue { hold: true })).boxed()),
    ("hold", 1, |user| user.act(Action::Hold(pb::Hold::User.into())).boxed()),
    ("release", 2, |user| user.act(Action::Release(pb::Empty {})).boxed()),
    ("shorten a time limit", 1, |user| user.shorten().boxed()),
    ("try a job", 1, |user| user.try_out().boxed()),
];

const MAIL_TYPES: [&str; 4] = ["BEGIN,END,FAIL,REQUEUE", "BEGIN", "END", "FAIL,REQUEUE"];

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
        let wish = self.bare_wish();
        let wish = self.with_account(wish);
        self.with_reservation(wish)
    }

    fn with_account(&mut self, wish: Wish) -> Wish {
        if self.client.ledger.lock().site.accounting.is_none() {
            return wish;
        }
        let (uid, random) = (self.client.uid, &mut self.client.random);
        let accounts = MEMBERS.iter().find(|member| member.0 == uid).expect("every user has accounts").1;
        let usual = if random.random_bool(0.7) { Some(&JOB_QOS[wish.partition as usize]) } else { None };
        let qos = usual.or_else(|| JOB_QOS.choose(random)).copied();
        Wish { account: accounts.choose(random).copied(), qos, ..wish }
    }

    /// Often one that is for this user or for some accounts, and then mostly with a job that it can hold.
    fn with_reservation(&mut self, wish: Wish) -> Wish {
        let (ledger, user, random) = (self.client.ledger.lock(), user_name(self.client.uid), &mut self.client.random);
        let open: Vec<_> =
            ledger.books.reservations().filter(|it| it.users.is_empty() || it.users.contains(&user)).collect();
        let Some(chosen) = open.choose(random).filter(|_| random.random_bool(0.6)) else { return wish };
        let cores = chosen.nodes.first().map(|node| node.cores).filter(|&cores| cores > 0 && random.random_bool(0.9));
        Wish {
            reservation: Some(chosen.name.clone()),
            nodes: 1,
            cpus: wish.cpus.min(cores.unwrap_or(site::CPUS)),
            ..wish
        }
    }

    fn bare_wish(&mut self) -> Wish {
        let site = self.client.ledger.lock().site.clone();
        let after = self.jobs.last().map(|(name, _)| name.clone());
        let is_plain = |wish: &Wish| wish.array.is_none() && wish.exit_code == 0;
        let after = after.filter(|name| is_plain(&self.client.ledger.lock().job(name).wish));
        let longest = if self.client.random.random_bool(0.15) { 4000 } else { 900 };
        let (work, lingers) = (self.client.millis(10..longest), self.client.millis(0..800));
        let random = &mut self.client.random;
        let license = if random.random() { site::FIXED_LICENSE } else { site::VARIED_LICENSE };
        let array = random.random_bool(0.1).then(|| (random.random_range(2..5), random.random_range(1..=3)));
        Wish {
            partition: *Partition::ALL.choose(random).expect("there are partitions"),
            nodes: if random.random_bool(0.2) { random.random_range(2..=site.nodes.len() as u32) } else { 1 },
            is_contiguous: random.random_bool(0.3),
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
            array,
            after: after.filter(|_| random.random_bool(0.15)),
            may_requeue: random.random_bool(0.85),
            survives_node_loss: random.random_bool(0.4),
            mail_type: MAIL_TYPES.choose(random).copied().filter(|_| array.is_none() && random.random()),
            held: random.random_bool(0.08),
            work,
            lingers,
            is_hog: random.random_bool(0.05),
            ..Wish::default()
        }
    }

    fn next_name(&mut self) -> String {
        self.submissions += 1;
        format!("u{}-{}", self.client.uid, self.submissions)
    }

    async fn submit_script(&mut self) -> Option<()> {
        let (name, mut wish) = (self.next_name(), self.wish());
        // Some outlast the faults, and are small enough to leave room for the rest.
        if self.submissions == 1 && self.client.random.random_bool(0.7) {
            let license = wish.license.map(|(name, _)| (name, 1));
            let work = self.client.millis(8000..60_000);
            let Wish { partition, lingers, survives_node_loss, mail_type, .. } = wish;
            let nodes = if self.client.random.random_bool(0.4) { 2 } else { 1 };
            let plain = Wish { account: wish.account, qos: wish.qos, ..Wish::default() };
            wish = Wish { partition, nodes, license, work, lingers, survives_node_loss, mail_type, ..plain };
        }
        self.submit(&name, wish).await?;
        if self.client.look_up(&name).await.is_some_and(|records| records.is_empty())
            && !self.client.ledger.lock().history.has_lost_job(&name)
        {
            self.client
                .ledger
                .lock()
                .fail(Check::Visible, format!("{name} was acknowledged, and the next read lacks it"));
        }
        Some(())
    }

    /// Two, which fit the site together. Later deeds may be done to either.
    async fn submit_components(&mut self) -> Option<()> {
        let (name, leader, follower) = (self.next_name(), self.bare_wish(), self.bare_wish());
        let leader = self.with_account(leader);
        let fitted = |wish: Wish| Wish {
            array: None,
            is_contiguous: false,
            license: wish.license.map(|_| (site::FIXED_LICENSE, 1)),
            takes_either_license: false,
            account: leader.account,
            qos: leader.qos,
            may_requeue: leader.may_requeue,
            ..wish
        };
        let nodes = (follower.nodes - 1).max(1);
        let follower = Wish { nodes, after: None, held: false, mail_type: None, ..fitted(follower) };
        let wish = Wish { nodes: 1, follower: Some(Box::new(follower)), ..fitted(leader.clone()) };
        let id = self.client.submit(&name, wish).await?;
        self.jobs.extend([(follower_of(&name), id + 1), (name, id)]);
        Some(())
    }

    async fn submit(&mut self, name: &str, wish: Wish) -> Option<u64> {
        let id = self.client.submit(name, wish).await?;
        self.jobs.push((name.to_owned(), id));
        Some(id)
    }

    fn allocation(&mut self, kind: JobKind) -> Wish {
        Wish { kind, array: None, held: false, ..self.wish() }
    }

    async fn srun(&mut self) -> Option<()> {
        let (name, mut wish) = (self.next_name(), self.allocation(JobKind::Interactive));
        wish.exit_code = if self.client.random.random_bool(0.3) { 3 } else { 0 };
        let Some(id) = self.submit(&name, wish).await else {
            self.client.ledger.lock().holder_died(&name, "without a job id");
            return None;
        };
        let dies_waiting = Fate::DiesWaiting(self.client.millis(0..500));
        let fate =
            *[Fate::Releases, Fate::Releases, dies_waiting, Fate::DiesHolding].choose(&mut self.client.random)?;
        tokio::spawn(self.client.as_user(self.client.uid).see_allocation_through(name, id, fate));
        Some(())
    }

    /// One that its owner forgets, or fails to cancel, is left for the administrator.
    async fn allocate_detached(&mut self) -> Option<()> {
        let (name, wish) = (self.next_name(), self.allocation(JobKind::Detached));
        let (wanted, id) = (2 * wish.work, self.submit(&name, wish).await?);
        let mut client = self.client.as_user(self.client.uid);
        tokio::spawn(async move {
            sleep(wanted).await;
            client.act(&name, id, Action::Cancel(pb::Empty {})).await
        });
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
