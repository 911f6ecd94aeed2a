//! The directory's records by name, with what an association inherits.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::{EitherOrBoth, Itertools};
use muster_proto::pb::{self, Association, accounting_record::Kind};

/// An association's account, user and partition.
pub(super) type Key = (String, String, String);

pub(super) fn key(association: &Association) -> Key {
    (association.account.clone(), association.user.clone(), association.partition.clone())
}

pub(super) fn account_key(account: &str) -> Key {
    (account.into(), String::new(), String::new())
}

/// The account whose own association is right above this one. Empty for root's.
pub(super) fn above(association: &Association) -> &str {
    if association.user.is_empty() { &association.parent } else { &association.account }
}

/// How far each is indented in a tree of just these, which come depth first.
pub(crate) fn indents<'a>(associations: impl IntoIterator<Item = &'a Association>) -> Vec<usize> {
    let mut depths: HashMap<&str, usize> = HashMap::new();
    let indent = |each: &'a Association| {
        let depth = depths.get(above(each)).map_or(0, |depth| depth + 1);
        if each.user.is_empty() {
            depths.insert(&each.account, depth);
        }
        depth
    };
    associations.into_iter().map(indent).collect()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Book {
    pub accounts: BTreeMap<String, pb::Account>,
    pub users: BTreeMap<String, pb::AccountUser>,
    pub qos: BTreeMap<String, pb::Qos>,
    pub associations: BTreeMap<Key, Association>,
}

fn edits<K: Ord, V: Clone + PartialEq>(
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
    kind: fn(V) -> Kind,
) -> Vec<pb::AccountEdit> {
    let record = |(_, value): (&K, &V)| pb::AccountingRecord { kind: Some(kind(value.clone())) };
    let pairs = old.iter().merge_join_by(new, |old, new| old.0.cmp(new.0));
    let changed = pairs.filter(|pair| !matches!(pair, EitherOrBoth::Both(old, new) if old.1 == new.1));
    let sides = changed.map(|pair| pair.map_any(record, record).left_and_right());
    sides.map(|(before, after)| pb::AccountEdit { before, after }).collect()
}

impl Book {
    /// No chain is longer, and one that a draft has put in a loop ends here.
    const LONGEST_CHAIN: usize = 64;

    pub fn new(records: impl IntoIterator<Item = pb::AccountingRecord>) -> Self {
        let mut book = Self::default();
        for record in records.into_iter().filter_map(|record| record.kind) {
            match record {
                Kind::Account(account) => drop(book.accounts.insert(account.name.clone(), account)),
                Kind::User(user) => drop(book.users.insert(user.name.clone(), user)),
                Kind::Qos(qos) => drop(book.qos.insert(qos.name.clone(), qos)),
                Kind::Association(association) => book.put(association),
            }
        }
        book
    }

    pub fn put(&mut self, association: Association) {
        self.associations.insert(key(&association), association);
    }

    /// The edits that turn it into `next`.
    pub fn edits(&self, next: &Self) -> Vec<pb::AccountEdit> {
        [
            edits(&self.qos, &next.qos, Kind::Qos),
            edits(&self.accounts, &next.accounts, Kind::Account),
            edits(&self.users, &next.users, Kind::User),
            edits(&self.associations, &next.associations, Kind::Association),
        ]
        .into_iter()
        .concat()
    }

    /// The account's own association.
    pub fn place(&self, account: &str) -> Option<&Association> {
        self.associations.get(&account_key(account))
    }

    /// A user's associations in an account.
    pub fn memberships<'a>(&'a self, account: &str, user: &str) -> impl Iterator<Item = &'a Association> {
        let from = self.associations.range((account.to_owned(), user.to_owned(), String::new())..);
        from.map(|(_, each)| each).take_while(move |each| each.account == account && each.user == user)
    }

    /// The association, and those above it.
    pub fn chain<'a>(&'a self, from: &'a Association) -> impl Iterator<Item = &'a Association> {
        std::iter::successors(Some(from), |each| self.place(above(each))).take(Self::LONGEST_CHAIN)
    }

    /// By account, what is right below it: users by name, and then accounts.
    pub fn children(&self) -> HashMap<&str, Vec<&Association>> {
        let users_first = self.associations.values().sorted_by_key(|each| each.user.is_empty());
        users_first.into_group_map_by(|each| above(each))
    }

    /// Depth first. Under `PrivateData` there may be several tops.
    pub fn tree(&self) -> Vec<&Association> {
        let children = self.children();
        let tops = self.associations.values().filter(|each| self.place(above(each)).is_none());
        let (mut coming, mut all) = (tops.rev().collect_vec(), Vec::new());
        while let Some(each) = coming.pop() {
            all.push(each);
            let below = children.get(each.account.as_str()).filter(|_| each.user.is_empty());
            coming.extend(below.into_iter().flatten().rev());
        }
        all
    }

    /// The QOS that its jobs may have.
    pub fn qos_of<'a>(&'a self, association: &'a Association) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::new();
        for each in self.chain(association).collect_vec().into_iter().rev() {
            if let Some(own) = &each.qos {
                names = own.names.iter().map(String::as_str).collect();
            }
            names.extend(each.added_qos.iter().map(String::as_str));
            each.removed_qos.iter().for_each(|name| _ = names.remove(name.as_str()));
        }
        names
    }

    pub fn default_qos_of<'a>(&'a self, association: &'a Association) -> &'a str {
        self.chain(association).map(|each| each.default_qos.as_str()).find(|name| !name.is_empty()).unwrap_or("")
    }

    /// With all that it inherits filled in.
    pub fn effective(&self, own: &Association) -> Association {
        let inherited = self.chain(own).skip(1).flat_map(|each| &each.limits);
        let inherited =
            inherited.filter(|limit| !limit.kind().is_group() && limit.kind() != pb::LimitKind::GrpJobsAccrue);
        Association {
            priority: self.chain(own).find_map(|each| each.priority),
            limits: own.limits.iter().chain(inherited).unique_by(|limit| (limit.kind, &limit.tres)).cloned().collect(),
            qos: Some(pb::NameList { names: self.qos_of(own).into_iter().map(Into::into).collect() }),
            added_qos: Vec::new(),
            removed_qos: Vec::new(),
            default_qos: self.default_qos_of(own).into(),
            ..own.clone()
        }
    }

    /// Those of the account, and of the accounts above it.
    pub fn coordinators_of(&self, account: &str) -> BTreeSet<&str> {
        let upwards = self.place(account).into_iter().flat_map(|own| self.chain(own));
        let accounts = upwards.filter_map(|each| self.accounts.get(&each.account));
        accounts.flat_map(|account| &account.coordinators).map(String::as_str).collect()
    }
}
