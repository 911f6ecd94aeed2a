//! What an administrator does to the accounts, as `sacctmgr` would: read them all, and send each edited record with
//! what it was.

use std::time::Duration;

use futures_util::FutureExt;
use muster_proto::pb::accounting_record::Kind;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, Cause};
use muster_proto::{MILLION, ROOT_ACCOUNT};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::client::Client;
use super::{Deed, clerk, keep_busy};
use crate::sim::accounting::{self, Accounting, HIGH, JOB_QOS, LOW, MEMBERS, NOVICE, limits_of, set_limit, user_name};
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Check, Group};
use crate::sim::site::Partition;

const LONGEST_PAUSE_MS: u64 = 900;

pub(super) const DEEDS: &[Deed<Accountant>] = &[
    ("set a limit", 5, |it| it.set_limit().boxed()),
    ("lift a limit", 3, |it| it.edit(lift_limit).boxed()),
    ("move an account", 3, |it| it.edit(move_account).boxed()),
    ("change shares", 1, |it| it.edit(change_shares).boxed()),
    ("change a QOS's factors", 2, |it| it.edit(change_factors).boxed()),
    ("change whom a QOS preempts", 2, |it| it.edit(change_prey).boxed()),
    ("add or delete an association", 3, |it| it.toggle_association().boxed()),
    ("set usage", 3, |it| it.set_usage().boxed()),
];

pub(super) struct Accountant {
    root: Client,
    accounting: Accounting,
}

impl AsMut<Client> for Accountant {
    fn as_mut(&mut self) -> &mut Client {
        &mut self.root
    }
}

pub async fn work(root: Client, accounting: Accounting, end: Duration) {
    keep_busy(Accountant { root, accounting }, DEEDS, LONGEST_PAUSE_MS, end).await;
}

fn edit(before: Option<Kind>, after: Option<Kind>) -> pb::AccountEdit {
    let record = |kind| pb::AccountingRecord { kind: Some(kind) };
    pb::AccountEdit { before: before.map(record), after: after.map(record) }
}

impl Client {
    pub async fn directory(&mut self) -> Option<Vec<Kind>> {
        let records = self.query(Query::Accounting(pb::Empty {})).await?.accounting;
        Some(records.into_iter().filter_map(|record| record.kind).collect())
    }

    /// Gives `Some` if it is known to have been made.
    pub async fn change_accounts(&mut self, change: pb::AccountsChange) -> Option<()> {
        self.ledger.lock().note(format_args!("asking for {change:?}"));
        self.ledger.lock().asking_for_accounts(&change);
        let is_edit = change.edits.iter().any(|edit| edit.before.is_some());
        if self.flaw == Some(Flaw::AccountChangeRepeated) && !change.usage.is_empty() {
            self.change(Change::Accounts(change.clone())).await;
        }
        let refusal = match self.flaw {
            Some(Flaw::AccountChangeLost) if is_edit => None,
            _ => self.change(Change::Accounts(change.clone())).await?.refusal,
        };
        let mut ledger = self.ledger.lock();
        ledger.accounts_answered(&change, refusal.is_none());
        let Some(refusal) = refusal else { return Some(()) };
        // A change that was given up on may have come in between.
        if !matches!(refusal.cause(), Cause::AccountsChanged | Cause::AccountInUse) {
            ledger.fail(Check::Accepted, format!("{change:?} was refused: {refusal:?}"));
        }
        None
    }

    pub async fn send_edits(&mut self, edits: Vec<pb::AccountEdit>) -> Option<()> {
        (!edits.is_empty()).then_some(())?;
        self.change_accounts(pb::AccountsChange { edits, usage: Vec::new() }).await
    }

    /// Shows `change` each record, and gives the edits that it has made.
    pub async fn draft_edits(
        &mut self,
        mut change: impl FnMut(&mut Kind, &mut StdRng),
    ) -> Option<Vec<pb::AccountEdit>> {
        let edits = self.directory().await?.into_iter().filter_map(|before| {
            let mut after = before.clone();
            change(&mut after, &mut self.random);
            (before != after).then(|| edit(Some(before), Some(after)))
        });
        Some(edits.collect())
    }

    pub async fn edit_accounts(&mut self, change: impl Fn(&mut Kind)) -> Option<()> {
        let edits = self.draft_edits(move |record, _| change(record)).await?;
        self.send_edits(edits).await
    }

    /// With `limited`, many of the records get a limit or two.
    pub async fn found_accounts(mut self, limited: Option<Accounting>) -> Option<()> {
        let mut records = accounting::first_records(clerk::UID);
        for (record, accounting) in records.iter_mut().filter_map(|record| Some((record, limited?))) {
            let is_user = matches!(record, Kind::Association(it) if !it.user.is_empty());
            for _ in 0..self.random.random_range(0..=if is_user { 1 } else { 2 }) {
                let limit = accounting.limit(matches!(record, Kind::Qos(_)), &mut self.random);
                set_limit(record, limit);
            }
        }
        self.send_edits(records.into_iter().map(|record| edit(None, Some(record))).collect()).await
    }

    /// Only those that no waiting would get a job past, so that the queue must drain under all the others.
    pub async fn lift_insurmountable_limits(&mut self) {
        let limits = self.ledger.lock().insurmountable_limits();
        if limits.is_empty() {
            return;
        }
        let lift = |record: &mut Kind| {
            let (source, own) = match record {
                Kind::Association(it) => (Group::Association(it.id), &mut it.limits),
                Kind::Qos(it) => (Group::Qos(it.name.clone()), &mut it.limits),
                _ => return,
            };
            own.retain(|limit| !limits.contains(&(source.clone(), limit.clone())));
        };
        if self.edit_accounts(lift).await.is_some() {
            self.ledger.lock().count("limits lifted that held jobs for good");
        }
    }
}

fn lift_limit(record: &mut Kind, random: &mut StdRng) {
    if let Some(limits) = limits_of(record).filter(|limits| !limits.is_empty()) {
        limits.remove(random.random_range(0..limits.len()));
    }
}

/// Nothing is ever put below physics or biology, nor science below anything, so there is no loop.
fn move_account(record: &mut Kind, random: &mut StdRng) {
    let Kind::Association(it) = record else { return };
    let parents: &[&str] = match it.account.as_str() {
        "physics" | "biology" if it.user.is_empty() => &[ROOT_ACCOUNT, "science", "arts"],
        "arts" if it.user.is_empty() => &[ROOT_ACCOUNT, "science"],
        _ => &[],
    };
    if let Some(parent) = parents.iter().filter(|parent| **parent != it.parent).choose(random) {
        it.parent = (*parent).to_owned();
    }
}

fn change_shares(record: &mut Kind, random: &mut StdRng) {
    match record {
        Kind::Association(it) if it.account != ROOT_ACCOUNT => it.shares = random.random_range(0..10),
        _ => {}
    }
}

fn change_factors(record: &mut Kind, random: &mut StdRng) {
    match record {
        Kind::Qos(it) if JOB_QOS[1..].contains(&it.name.as_str()) => {
            it.usage_factor = [0, MILLION / 2, MILLION, 2 * MILLION].choose(random).copied();
            it.limit_factor = [MILLION / 2, 2 * MILLION].choose(random).copied().filter(|_| random.random_bool(0.3));
        }
        _ => {}
    }
}

fn change_prey(record: &mut Kind, random: &mut StdRng) {
    let Kind::Qos(it) = record else { return };
    let lower = match it.name.as_str() {
        HIGH => &LOW[..],
        name if name == LOW[0].0 => &LOW[1..],
        _ => return,
    };
    it.preempts = lower.iter().filter(|_| random.random_bool(0.7)).map(|(name, _)| (*name).to_owned()).collect();
}

impl Accountant {
    /// Of the records that `change` changes, it sends one or two.
    async fn edit(&mut self, change: impl Fn(&mut Kind, &mut StdRng)) -> Option<()> {
        let (edits, random) = (self.root.draft_edits(change).await?, &mut self.root.random);
        let count = random.random_range(1..=2);
        let edits = edits.sample(random, count).cloned().collect();
        self.root.send_edits(edits).await
    }

    async fn set_limit(&mut self) -> Option<()> {
        let accounting = self.accounting;
        self.edit(|record, random| {
            let limit = accounting.limit(matches!(record, Kind::Qos(_)), random);
            set_limit(record, limit);
        })
        .await
    }

    /// A user's for one partition, beside the general one.
    async fn toggle_association(&mut self) -> Option<()> {
        let (records, random) = (self.root.directory().await?, &mut self.root.random);
        let added = records.iter().filter(|it| matches!(it, Kind::Association(it) if !it.partition.is_empty()));
        if let Some(old) = added.choose(random).filter(|_| random.random_bool(0.6)) {
            return self.root.send_edits(vec![edit(Some(old.clone()), None)]).await;
        }
        let (uid, [account, _]) = MEMBERS.into_iter().filter(|(uid, _)| *uid != NOVICE).choose(random)?;
        let new = pb::Association {
            account: account.into(),
            user: user_name(uid),
            partition: Partition::ALL.choose(random)?.name(),
            limits: vec![self.accounting.limit(false, random)],
            ..Default::default()
        };
        self.root.send_edits(vec![edit(None, Some(Kind::Association(new)))]).await
    }

    async fn set_usage(&mut self) -> Option<()> {
        let random = &mut self.root.random;
        let raw = if random.random_bool(0.7) { 0 } else { random.random_range(1..100) };
        let (uid, accounts) = MEMBERS.choose(random)?;
        let setting = match random.random_bool(0.7) {
            true => {
                let account = (*accounts.choose(random)?).to_owned();
                pb::UsageSetting { account, user: user_name(*uid), raw, ..Default::default() }
            }
            false => pb::UsageSetting { qos: (*JOB_QOS.choose(random)?).to_owned(), raw, ..Default::default() },
        };
        self.root.change_accounts(pb::AccountsChange { edits: Vec::new(), usage: vec![setting] }).await
    }
}
