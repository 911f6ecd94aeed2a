//! The accounts, users, associations and QOS, as the audit trail says they must be. It lacks the built-in ones.

use std::collections::BTreeMap;

use muster_proto::pb::{self, accounting_record::Kind};

#[derive(Clone, Default)]
pub struct Directory {
    pub records: BTreeMap<String, Kind>,
    associations: BTreeMap<u64, pb::Association>,
}

pub fn title(record: &Kind) -> String {
    match record {
        Kind::Account(account) => format!("account {}", account.name),
        Kind::User(user) => format!("user {}", user.name),
        Kind::Association(it) => association_title(&it.account, &it.user, &it.partition),
        Kind::Qos(qos) => format!("QOS {}", qos.name),
    }
}

fn association_title(account: &str, user: &str, partition: &str) -> String {
    format!("association {account}/{user}/{partition}")
}

impl Directory {
    pub fn replace(&mut self, before: Option<&Kind>, after: Option<&Kind>) {
        if let Some(Kind::Association(old)) = before.and_then(|before| self.records.remove(&title(before))) {
            self.associations.remove(&old.id);
        }
        if let Some(Kind::Association(new)) = after {
            self.associations.insert(new.id, new.clone());
        }
        self.records.extend(after.map(|after| (title(after), after.clone())));
    }

    pub fn qos(&self, name: &str) -> Option<&pb::Qos> {
        if let Kind::Qos(qos) = self.records.get(&format!("QOS {name}"))? { Some(qos) } else { None }
    }

    pub fn association(&self, id: u64) -> Option<&pb::Association> {
        self.associations.get(&id)
    }

    pub fn find(&self, account: &str, user: &str, partition: &str) -> Option<&pb::Association> {
        self.associations.values().find(|it| it.account == account && it.user == user && it.partition == partition)
    }

    /// The association, and those above it short of root's.
    pub fn lineage(&self, id: u64) -> impl Iterator<Item = &pb::Association> {
        std::iter::successors(self.association(id), |it| {
            self.find(if it.user.is_empty() { &it.parent } else { &it.account }, "", "")
        })
    }

    /// What each second of a job of this QOS counts for.
    pub fn usage_factor(&self, qos: &str) -> f64 {
        self.qos(qos).and_then(|qos| qos.usage_factor).map_or(1.0, |millionths| millionths as f64 / 1e6)
    }
}
