//! An acknowledged change to the accounts is in the audit trail once, and the trail adds up to the directory.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_proto::pb::{self, accounting_record, transaction::Kind};
use prost::Message;

use super::Step;
use super::directory::title;
use crate::sim::ledger::{Check, Ledger};

/// The root account, its user, their two associations, and the QOS `normal`.
const BUILT_IN: usize = 5;

/// How often one and the same edit was made.
#[derive(Debug, Default)]
struct Tally {
    /// Without those that were refused.
    asked: u32,
    acknowledged: u32,
    audited: u32,
}

#[derive(Default)]
pub struct Trail {
    tallies: BTreeMap<Vec<u8>, Tally>,
    transactions: Vec<pb::Transaction>,
}

fn parts(change: &pb::AccountsChange) -> impl Iterator<Item = Kind> {
    change.edits.iter().cloned().map(Kind::Edit).chain(change.usage.iter().cloned().map(Kind::Usage))
}

impl Ledger {
    pub fn asking_for_accounts(&mut self, change: &pb::AccountsChange) {
        parts(change).for_each(|part| _ = self.tally(part, |tally| tally.asked += 1));
    }

    pub fn accounts_answered(&mut self, change: &pb::AccountsChange, is_done: bool) {
        for part in parts(change) {
            self.tally(part, |tally| if is_done { tally.acknowledged += 1 } else { tally.asked -= 1 });
        }
        self.count(if is_done { "account changes acknowledged" } else { "account changes refused" });
    }

    /// Says whether it still adds up.
    fn tally(&mut self, mut part: Kind, count: impl FnOnce(&mut Tally)) -> bool {
        // The cluster gives a new association its id.
        if let Kind::Edit(pb::AccountEdit { before: None, after: Some(after) }) = &mut part
            && let Some(accounting_record::Kind::Association(new)) = &mut after.kind
        {
            new.id = 0;
        }
        let part = pb::Transaction { kind: Some(part), ..Default::default() };
        let tally = self.books.trail.tallies.entry(part.encode_to_vec()).or_default();
        count(tally);
        let adds_up = (tally.acknowledged..=tally.asked).contains(&tally.audited);
        if !adds_up {
            let cause = format!("{tally:?} of {:?}", part.kind);
            self.fail(Check::Audit, cause);
        }
        adds_up
    }

    pub(super) fn audited(&mut self, transaction: &pb::Transaction, step: &mut Step) {
        self.books.trail.transactions.push(transaction.clone());
        let Some(kind) = &transaction.kind else { return };
        let was_asked = self.tally(kind.clone(), |tally| tally.audited += 1);
        match kind {
            Kind::Usage(setting) => step.resets.extend(was_asked.then(|| setting.clone())),
            Kind::Edit(edit) => {
                let [before, after] = [&edit.before, &edit.after].map(|side| side.as_ref()?.kind.as_ref());
                let name = before.or(after).map(title).unwrap_or_default();
                if step.after.directory.records.get(&name) != before {
                    self.fail(Check::Audit, format!("{name} is changed from what the trail never made it: {before:?}"));
                }
                Arc::make_mut(&mut step.after.directory).replace(before, after);
                step.directories.push(step.after.directory.clone());
            }
        }
    }

    /// How many transactions there have been.
    pub fn audit_length(&self) -> usize {
        self.books.trail.transactions.len()
    }

    /// What a replica shows, while nothing changes the accounts.
    pub fn check_directory(&mut self, shown: &[accounting_record::Kind]) {
        let records = &self.books.page.directory.records;
        let lost = records.iter().find(|(_, record)| !shown.contains(record)).map(|(name, _)| name.clone());
        if lost.is_some() || shown.len() != records.len() + BUILT_IN {
            self.fail(Check::Audit, format!("the directory differs from its trail, in {lost:?}: {shown:?}"));
        }
    }

    /// Likewise.
    pub fn check_trail(&mut self, shown: &[pb::Transaction]) {
        if shown != self.books.trail.transactions {
            let cause = format!("the {} transactions shown are not the {} made", shown.len(), self.audit_length());
            self.fail(Check::Audit, cause);
        }
    }
}
