//! Putting a changed directory in force.

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use itertools::Itertools;
use muster_proto::pb::{self, accounting_record::Kind};

use crate::accounts::{Directory, Holder, Meter, limits_each};
use crate::event::Event;
use crate::keys;
use crate::machine::{Machine, put};

type Records<K, V> = OrdMap<K, Arc<V>>;

/// Each record that differs, as it was and as it is.
fn changes<K: Ord + Clone, V: Clone + PartialEq>(
    old: &Records<K, V>,
    new: &Records<K, V>,
    kind: fn(V) -> Kind,
) -> Vec<(Option<Kind>, Option<Kind>)> {
    let record = |value: &Arc<V>| Some(kind(V::clone(value)));
    let change = |item| match item {
        DiffItem::Add(_, new) => (None, record(new)),
        DiffItem::Update { old, new } => (record(old.1), record(new.1)),
        DiffItem::Remove(_, old) => (record(old), None),
    };
    old.diff(new).map(change).collect()
}

impl Machine {
    /// `next` must be sound: a tree, with nothing missing that it or an unfinished job refers to.
    pub(super) fn install_directory(&mut self, next: Directory) {
        let old = &self.state.directory;
        let all = [
            changes(&old.accounts, &next.accounts, Kind::Account),
            changes(&old.users, &next.users, Kind::User),
            changes(&old.qos, &next.qos, Kind::Qos),
            changes(&old.associations, &next.associations, Kind::Association),
        ]
        .concat();
        let moved = all.iter().filter_map(|change| match change {
            (Some(Kind::Association(old)), Some(Kind::Association(new))) if old.parent != new.parent => Some(new.id),
            _ => None,
        });
        let moved = moved.collect_vec();
        let is_qos_news = |change: &(Option<Kind>, Option<Kind>)| match change {
            (Some(Kind::Qos(old)), Some(Kind::Qos(new))) => {
                old.usage_factor != new.usage_factor || limits_each(old) != limits_each(new)
            }
            // Jobs may name a QOS that does not exist, unless that is enforced.
            (None, Some(Kind::Qos(qos))) => self.state.tallies.of(&Holder::Qos(qos.name.as_str().into())).is_some(),
            _ => false,
        };
        let recounts = !moved.is_empty() || all.iter().any(is_qos_news);
        let has_newcomers = all.iter().any(|change| matches!(change, (None, Some(Kind::Association(_)))));
        if recounts {
            self.settle_meters();
        }
        let taken = self.take_usage_along(&moved);
        self.state.directory = next;
        taken.iter().rev().for_each(|(id, meter)| self.change_usage_above(*id, meter, u128::saturating_add));
        for change in all {
            match change {
                (_, Some(record)) => {
                    put(&mut self.writes, keys::accounting(&record), &pb::AccountingRecord { kind: Some(record) });
                }
                (Some(record), None) => self.forget(&record),
                (None, None) => {}
            }
        }
        if recounts {
            self.recount();
        }
        if has_newcomers {
            self.adopt_strays();
        }
        if !moved.is_empty() {
            self.review_guests();
        }
        self.events.push(Event::Accounts);
    }

    /// Takes each moved account's usage from those above it, the deepest first, so that none is taken twice.
    fn take_usage_along(&mut self, moved: &[u64]) -> Vec<(u64, Meter)> {
        let by_depth = moved.iter().sorted_by_key(|&&id| self.state.directory.chain(id).count());
        let take = |&id: &u64| {
            let meter = Meter::clone(self.state.meters.get(&Holder::Association(id))?);
            self.change_usage_above(id, &meter, u128::saturating_sub);
            Some((id, meter))
        };
        by_depth.rev().filter_map(take).collect()
    }

    fn change_usage_above(&mut self, id: u64, by: &Meter, how: fn(u128, u128) -> u128) {
        for above in self.state.directory.chain(id).skip(1).map(|each| each.id).collect_vec() {
            self.edit_meter(&Holder::Association(above), |meter| {
                meter.used.combine(&by.used, how);
                meter.ranked = how(meter.ranked, by.ranked);
            });
        }
    }

    /// The accounts above keep its usage, or deleting a user would refill their budget.
    fn forget(&mut self, record: &Kind) {
        self.writes.insert(keys::accounting(record), None);
        match record {
            Kind::Association(association) => self.drop_meter(&Holder::Association(association.id)),
            Kind::Qos(qos) => self.drop_meter(&Holder::Qos(qos.name.as_str().into())),
            Kind::Account(_) | Kind::User(_) => {}
        }
    }
}
