//! The accounts, users, associations and QOS. It keeps its indexes true, and leaves the rules to `apply`.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::pb::{self, accounting_record::Kind};
use muster_proto::{NORMAL_QOS, ROOT_ACCOUNT};

#[derive(Clone, Debug, PartialEq)]
pub struct Directory {
    pub(crate) accounts: OrdMap<String, Arc<pb::Account>>,
    pub(crate) users: OrdMap<String, Arc<pb::AccountUser>>,
    pub(crate) qos: OrdMap<String, Arc<pb::Qos>>,
    pub(crate) associations: OrdMap<u64, Arc<pb::Association>>,
    account_ids: OrdMap<String, u64>,
    user_ids: OrdMap<String, OrdSet<u64>>,
    /// By account, the associations right below its own.
    children: OrdMap<String, OrdSet<u64>>,
}

/// What every cluster has. These records are stored only once they have been changed.
impl Default for Directory {
    fn default() -> Self {
        let (accounts, users, qos, associations, account_ids, user_ids, children) = Default::default();
        let mut this = Self { accounts, users, qos, associations, account_ids, user_ids, children };
        let root = || ROOT_ACCOUNT.to_owned();
        let association = |id| pb::Association { id, account: root(), shares: 1, ..Default::default() };
        let description = "default root account".into();
        this.put(Kind::Account(pb::Account { name: root(), description, organization: root(), ..Default::default() }));
        this.put(Kind::User(pb::AccountUser {
            name: root(),
            default_account: root(),
            admin_level: pb::AdminLevel::Administrator.into(),
            ..Default::default()
        }));
        let qos = Some(pb::NameList { names: vec![NORMAL_QOS.into()] });
        this.put(Kind::Association(pb::Association { qos, ..association(Self::ROOT) }));
        this.put(Kind::Association(pb::Association { user: root(), ..association(Self::LAST_BUILT_IN) }));
        let description = "Normal QOS default".into();
        this.put(Kind::Qos(pb::Qos { name: NORMAL_QOS.into(), description, ..Default::default() }));
        this
    }
}

/// The account whose own association is right above this one. Empty for root's.
fn above(association: &pb::Association) -> &str {
    if association.user.is_empty() { &association.parent } else { &association.account }
}

fn list(index: &mut OrdMap<String, OrdSet<u64>>, name: &str, id: u64, present: bool) {
    let ids = index.entry(name.to_owned()).or_default();
    if present {
        ids.insert(id)
    } else {
        ids.remove(&id)
    };
    if ids.is_empty() {
        index.remove(name);
    }
}

impl Directory {
    /// The id of the root account's association.
    pub const ROOT: u64 = 1;
    pub(crate) const LAST_BUILT_IN: u64 = 2;
    /// Of associations from root's to a user's.
    pub const DEEPEST: usize = 32;

    /// Adds or replaces a record. An association replaces the one with its id.
    pub(crate) fn put(&mut self, record: Kind) {
        self.remove(&record);
        match record {
            Kind::Account(account) => drop(self.accounts.insert(account.name.clone(), Arc::new(account))),
            Kind::User(user) => drop(self.users.insert(user.name.clone(), Arc::new(user))),
            Kind::Qos(qos) => drop(self.qos.insert(qos.name.clone(), Arc::new(qos))),
            Kind::Association(association) => {
                self.index(&association, true);
                self.associations.insert(association.id, Arc::new(association));
            }
        }
    }

    pub(crate) fn remove(&mut self, record: &Kind) {
        match record {
            Kind::Account(account) => drop(self.accounts.remove(&account.name)),
            Kind::User(user) => drop(self.users.remove(&user.name)),
            Kind::Qos(qos) => drop(self.qos.remove(&qos.name)),
            Kind::Association(association) => {
                self.associations.remove(&association.id).inspect(|old| self.index(old, false));
            }
        }
    }

    fn index(&mut self, association: &pb::Association, present: bool) {
        list(&mut self.children, above(association), association.id, present);
        if !association.user.is_empty() {
            list(&mut self.user_ids, &association.user, association.id, present);
        } else if present {
            self.account_ids.insert(association.account.clone(), association.id);
        } else if self.account_ids.get(&association.account) == Some(&association.id) {
            self.account_ids.remove(&association.account);
        }
    }

    pub fn account(&self, name: &str) -> Option<&pb::Account> {
        self.accounts.get(name).map(Arc::as_ref)
    }

    pub fn user(&self, name: &str) -> Option<&pb::AccountUser> {
        self.users.get(name).map(Arc::as_ref)
    }

    pub fn qos(&self, name: &str) -> Option<&pb::Qos> {
        // Most partitions have none.
        (!name.is_empty()).then(|| self.qos.get(name))?.map(Arc::as_ref)
    }

    pub fn association(&self, id: u64) -> Option<&pb::Association> {
        self.associations.get(&id).map(Arc::as_ref)
    }

    /// In order of id.
    pub fn associations(&self) -> impl Iterator<Item = &pb::Association> {
        self.associations.values().map(Arc::as_ref)
    }

    fn among<'a>(&'a self, ids: Option<&'a OrdSet<u64>>) -> impl Iterator<Item = &'a pb::Association> {
        ids.into_iter().flatten().filter_map(|&id| self.association(id))
    }

    pub fn associations_of(&self, user: &str) -> impl Iterator<Item = &pb::Association> + use<'_> {
        self.among(self.user_ids.get(user))
    }

    /// The associations right below the account's own: its users', and its subaccounts'.
    pub fn children(&self, account: &str) -> impl Iterator<Item = &pb::Association> + use<'_> {
        self.among(self.children.get(account))
    }

    /// The one with exactly this key.
    pub fn find(&self, account: &str, user: &str, partition: &str) -> Option<&pb::Association> {
        if user.is_empty() {
            return self.association(*self.account_ids.get(account).filter(|_| partition.is_empty())?);
        }
        let is_there = |own: &str| if partition.is_empty() { own.is_empty() } else { own == partition };
        self.associations_of(user).find(|each| each.account == account && is_there(&each.partition))
    }

    /// The association, and those above it up to root's.
    pub fn chain(&self, id: u64) -> impl Iterator<Item = &pb::Association> + Clone {
        let parent = |each: &&pb::Association| match above(each) {
            "" => None,
            ROOT_ACCOUNT => self.association(Self::ROOT),
            account => self.find(account, "", ""),
        };
        std::iter::successors(self.association(id), parent).take(Self::DEEPEST)
    }

    pub fn priority_of(&self, id: u64) -> u32 {
        self.chain(id).find_map(|each| each.priority).unwrap_or(0)
    }

    /// The QOS that the association's jobs may have.
    pub fn qos_of(&self, id: u64) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for each in self.chain(id).collect::<Vec<_>>().into_iter().rev() {
            if let Some(own) = &each.qos {
                names = own.names.iter().map(String::as_str).collect();
            }
            names.extend(each.added_qos.iter().map(String::as_str));
            each.removed_qos.iter().for_each(|name| _ = names.remove(name.as_str()));
        }
        names
    }

    /// Whether [`qos_of`](Self::qos_of) has it.
    pub fn allows_qos(&self, id: u64, qos: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|name| name == qos);
        let verdict = |each: &pb::Association| match (has(&each.removed_qos), has(&each.added_qos)) {
            (true, _) => Some(false),
            (_, true) => Some(true),
            _ => each.qos.as_ref().map(|own| has(&own.names)),
        };
        self.chain(id).find_map(verdict).unwrap_or(false)
    }

    /// The QOS of its jobs that name none.
    pub fn default_qos_of(&self, id: u64) -> &str {
        let stated = self.chain(id).map(|each| each.default_qos.as_str()).find(|name| !name.is_empty());
        let only = || Some(self.qos_of(id)).filter(|names| names.len() == 1)?.pop_first();
        stated.or_else(only).unwrap_or(NORMAL_QOS)
    }

    /// Whether the user coordinates this account, or one above it.
    pub fn coordinates(&self, user: &str, account: &str) -> bool {
        let own = self.account_ids.get(account).copied().unwrap_or(0);
        let mut accounts = self.chain(own).filter_map(|each| self.account(&each.account));
        accounts.any(|account| account.coordinators.iter().any(|name| name == user))
    }
}
