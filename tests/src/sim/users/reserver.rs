//! An administrator who makes, changes and deletes reservations, at random.

use std::time::Duration;

use futures_util::FutureExt;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::reservation_change::Action;
use muster_proto::pb::{self, Cause, Repetition, ReservationFlag};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::client::Client;
use super::{Deed, keep_busy};
use crate::sim::accounting::{ACCOUNTS, MEMBERS, user_name};
use crate::sim::ledger::Check;
use crate::sim::site::{CPUS, FIXED_LICENSE, LICENSES};
use crate::sim::standin::clock::{now, unix_seconds};

const LONGEST_PAUSE_MS: u64 = 1800;
/// More would leave no room for the other jobs.
const MOST_AT_ONCE: usize = 2;

pub(super) const DEEDS: &[Deed<Reserver>] = &[
    ("reserve a node", 2, |it| it.create(true, false).boxed()),
    ("reserve cores", 2, |it| it.create(false, false).boxed()),
    ("reserve licenses", 2, |it| it.create(false, true).boxed()),
    ("change a reservation", 4, |it| it.update().boxed()),
    ("delete a reservation", 1, |it| it.delete().boxed()),
];

pub(super) struct Reserver {
    root: Client,
    made: u32,
}

impl AsMut<Client> for Reserver {
    fn as_mut(&mut self) -> &mut Client {
        &mut self.root
    }
}

pub async fn work(root: Client, end: Duration) {
    keep_busy(Reserver { root, made: 0 }, DEEDS, LONGEST_PAUSE_MS, end).await;
}

pub fn only(names: impl IntoIterator<Item = String>) -> Option<pb::NamesChange> {
    Some(pb::NamesChange { replace: Some(pb::NameList { names: names.into_iter().collect() }), ..Default::default() })
}

/// Some users, or an account.
fn guests(random: &mut StdRng) -> pb::ReservationRequest {
    let users = MEMBERS.sample(random, 3).map(|(uid, _)| user_name(*uid)).collect();
    let accounts = ACCOUNTS[..ACCOUNTS.len() - 1].sample(random, 2).map(|(name, _)| (*name).to_owned()).collect();
    let (users, accounts) = if random.random() { (users, Vec::new()) } else { (Vec::new(), accounts) };
    pb::ReservationRequest { users: only(users), accounts: only(accounts), ..Default::default() }
}

impl Client {
    pub async fn reservations(&mut self) -> Option<Vec<pb::Reservation>> {
        let views = self.query(Query::Reservations(pb::Empty {})).await?.reservations;
        Some(views.into_iter().filter_map(|view| view.reservation).collect())
    }

    /// Gives `Some` if it is known to have been done.
    pub async fn change_reservation(&mut self, name: &str, action: Action) -> Option<()> {
        use Cause::*;
        let change = pb::ReservationChange { name: name.to_owned(), action: Some(action) };
        self.ledger.lock().note(format_args!("asking for {change:?}"));
        let Some(refusal) = self.change(Change::Reservation(change)).await?.refusal else { return Some(()) };
        let mut ledger = self.ledger.lock();
        match refusal.cause() {
            NodesBusy | ReservationOverlap | ReservationInUse | InvalidLicense | InvalidReservation | InvalidTime => {}
            InvalidNodeName if ledger.may_lack_a_node => {}
            _ => ledger.fail(Check::Accepted, format!("a change to reservation {name} was refused: {refusal:?}")),
        }
        ledger.note(format_args!("that of {name} is refused: {refusal:?}"));
        None
    }
}

impl Reserver {
    async fn create(&mut self, is_whole: bool, has_licenses: bool) -> Option<()> {
        (self.root.reservations().await?.len() < MOST_AT_ONCE).then_some(())?;
        let (site, random) = (self.root.ledger.lock().site.clone(), &mut self.root.random);
        let has_node = !has_licenses || random.random();
        let node = site.nodes.choose(random).cloned().filter(|_| has_node);
        let is_named = random.random_bool(0.8);
        let chances = [
            (ReservationFlag::IgnoreJobs, 0.8),
            (ReservationFlag::Flex, 0.2),
            (ReservationFlag::Overlap, 0.15),
            (ReservationFlag::Maint, 0.1),
        ];
        let flags = chances.into_iter().filter(|&(_, chance)| random.random_bool(chance)).map(|(flag, _)| flag.into());
        let set_flags = flags.collect();
        let license = pb::LicenseCount { name: FIXED_LICENSE.into(), count: random.random_range(1..=LICENSES) };
        let request = pb::ReservationRequest {
            start: Some(unix_seconds(now()) + random.random_range(-2..4)),
            duration: Some(random.random_range(3..9)),
            repetition: random.random_bool(0.1).then_some(Repetition::Daily.into()),
            offsets: vec![pb::UtcOffset::default()],
            nodes: node.filter(|_| is_named).map(|node| pb::NameList { names: vec![node] }),
            node_count: (has_node && !is_named).then_some(1),
            core_counts: Vec::from_iter((has_node && !is_whole).then(|| random.random_range(1..CPUS))),
            licenses: has_licenses.then(|| pb::LicenseList { licenses: vec![license] }),
            set_flags,
            ..guests(random)
        };
        self.made += 1;
        self.root.change_reservation(&format!("r{}", self.made), Action::Create(request)).await
    }

    async fn any(&mut self) -> Option<String> {
        Some(self.root.reservations().await?.choose(&mut self.root.random)?.name.clone())
    }

    async fn update(&mut self) -> Option<()> {
        let name = self.any().await?;
        let (site, random) = (self.root.ledger.lock().site.clone(), &mut self.root.random);
        let nodes = Some(pb::NameList { names: vec![site.nodes.choose(random)?.clone()] });
        let request = match random.random_range(0..6) {
            0..2 => pb::ReservationRequest { duration_change: Some(random.random_range(-3..4)), ..Default::default() },
            2 => pb::ReservationRequest { start: Some(unix_seconds(now()) + 1), ..Default::default() },
            3 => pb::ReservationRequest { nodes, ..Default::default() },
            _ => guests(random),
        };
        self.root.change_reservation(&name, Action::Update(request)).await
    }

    async fn delete(&mut self) -> Option<()> {
        let name = self.any().await?;
        self.root.change_reservation(&name, Action::Delete(pb::Empty {})).await
    }
}
