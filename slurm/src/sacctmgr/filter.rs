//! The conditions of a command, and the records that meet them.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use muster_proto::pb::{self, Association};

use super::book::Book;
use super::line::{Entity, Line, Term, Verb};
use super::settings::{admin_level, level_name};
use super::{Result, qos};

/// What a condition is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum About {
    Account,
    Action,
    Actor,
    AdminLevel,
    Cluster,
    DefaultAccount,
    DefaultQos,
    Description,
    End,
    Event,
    Id,
    /// Of a QOS or a TRES.
    Name,
    Node,
    Organization,
    Parent,
    Partition,
    PreemptMode,
    Qos,
    Reason,
    Start,
    State,
    Type,
    User,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Switch {
    AllTime,
    OnlyDefaults,
    OwnLimits,
    Tree,
    WithAssociations,
    WithCoordinators,
    WithSubAccounts,
    /// It asks for records that are never there.
    Moot,
}

const TREES: &[Entity] = &[Entity::Account, Entity::Association, Entity::User];
const LOGS: &[Entity] = &[Entity::Event, Entity::Transaction];
const OWNED: &[Entity] = &[Entity::Account, Entity::Association, Entity::User, Entity::Transaction];
const ALL: &[Entity] = &[];

/// Each with the fewest letters that stand for it, and the entities that take it.
const KEYS: &[(&str, usize, About, &[Entity])] = &[
    ("Accounts", 2, About::Account, OWNED),
    ("Acct", 4, About::Account, OWNED),
    ("Actions", 4, About::Action, &[Entity::Transaction]),
    ("Actors", 4, About::Actor, &[Entity::Transaction]),
    ("AdminLevel", 2, About::AdminLevel, &[Entity::User]),
    ("Clusters", 1, About::Cluster, ALL),
    ("DefaultAccount", 8, About::DefaultAccount, &[Entity::User]),
    ("DefaultQOS", 8, About::DefaultQos, TREES),
    ("Descriptions", 1, About::Description, &[Entity::Account, Entity::Qos]),
    ("End", 1, About::End, LOGS),
    ("Events", 2, About::Event, &[Entity::Event]),
    ("Ids", 1, About::Id, &[Entity::Account, Entity::Association, Entity::User, Entity::Tres]),
    ("Nodes", 1, About::Node, &[Entity::Event]),
    ("Organizations", 1, About::Organization, &[Entity::Account]),
    ("Parents", 4, About::Parent, TREES),
    ("Partitions", 3, About::Partition, TREES),
    ("PreemptMode", 8, About::PreemptMode, &[Entity::Qos]),
    ("QosLevel", 1, About::Qos, TREES),
    ("QosLevel", 1, About::Name, &[Entity::Qos]),
    ("Reason", 1, About::Reason, &[Entity::Event]),
    ("Start", 4, About::Start, LOGS),
    ("States", 4, About::State, &[Entity::Event]),
    ("Type", 2, About::Type, &[Entity::Tres]),
    ("Users", 1, About::User, OWNED),
    ("Users", 1, About::User, &[Entity::Event]),
];

const SWITCHES: &[(&str, usize, Switch)] = &[
    ("All_Clusters", 5, Switch::Moot),
    ("All_Time", 5, Switch::AllTime),
    ("OnlyDefaults", 5, Switch::OnlyDefaults),
    ("Tree", 4, Switch::Tree),
    ("WithAssociations", 5, Switch::WithAssociations),
    ("WithCoordinators", 5, Switch::WithCoordinators),
    ("WithDeleted", 5, Switch::Moot),
    ("WithSubAccounts", 5, Switch::WithSubAccounts),
    ("WOPLimits", 4, Switch::OwnLimits),
];

#[derive(Debug, Default)]
pub(super) struct Filter {
    /// In lower case. An empty value stays a condition, so that an unset variable in a script never means all.
    values: BTreeMap<About, HashSet<String>>,
    switches: Vec<Switch>,
    pub format: Vec<String>,
}

fn about(entity: Entity, term: &Term) -> Option<About> {
    let named = match entity {
        Entity::Account => Some(About::Account),
        Entity::Association => Some(About::Id).filter(|_| term.key.is_empty()),
        Entity::Cluster => Some(About::Cluster),
        Entity::Event => Some(About::Node),
        Entity::Qos | Entity::Tres => Some(About::Name),
        Entity::User => Some(About::User),
        Entity::Configuration | Entity::Coordinator | Entity::Transaction => None,
    };
    let mut keys = KEYS.iter().filter(|(.., entities)| entities.is_empty() || entities.contains(&entity));
    named.filter(|_| term.is_name()).or_else(|| Some(keys.find(|(key, shortest, ..)| term.is(key, *shortest))?.2))
}

impl Filter {
    pub fn parse(line: &Line) -> Result<Self> {
        let (mut filter, shows) = (Self::default(), line.verb == Verb::Show);
        for term in &line.conditions {
            let switch = SWITCHES.iter().find(|(name, shortest, _)| term.is_word(name, *shortest));
            if let Some((.., switch)) = switch.filter(|(.., switch)| shows || *switch == Switch::WithSubAccounts) {
                filter.switches.push(*switch);
            } else if shows && term.is("Format", 1) {
                filter.format.extend(term.items().map(String::from));
            } else {
                let unknown = || format!(" Unknown condition: {term}\n Use keyword 'set' to modify value");
                let about = about(line.entity, term).ok_or_else(unknown)?;
                let values = match about {
                    About::AdminLevel => vec![level_name(admin_level(term)?).to_lowercase()],
                    About::Description | About::Node | About::Reason => vec![term.text()?],
                    _ if term.items().next().is_none() => vec![String::new()],
                    _ => term.names()?,
                };
                filter.values.entry(about).or_default().extend(values);
            }
        }
        Ok(filter)
    }

    pub fn is(&self, switch: Switch) -> bool {
        self.switches.contains(&switch)
    }

    pub fn has(&self, about: About) -> bool {
        self.values.contains_key(&about)
    }

    /// Whether it has a condition other than the cluster and these.
    pub fn has_other_than(&self, known: &[About]) -> bool {
        self.values.keys().any(|about| *about != About::Cluster && !known.contains(about))
    }

    pub fn values(&self, about: About) -> impl Iterator<Item = &str> {
        self.values.get(&about).into_iter().flatten().map(String::as_str).sorted()
    }

    pub fn takes(&self, about: About, value: &str) -> bool {
        self.values.get(&about).is_none_or(|values| values.contains(&value.to_lowercase()))
    }

    pub fn takes_account(&self, account: &pb::Account) -> bool {
        self.takes(About::Description, &account.description) && self.takes(About::Organization, &account.organization)
    }

    pub fn takes_user(&self, user: &pb::AccountUser) -> bool {
        self.takes(About::User, &user.name)
            && self.takes(About::AdminLevel, level_name(user.admin_level()))
            && self.takes(About::DefaultAccount, &user.default_account)
    }

    pub fn takes_qos(&self, qos: &pb::Qos) -> bool {
        self.takes(About::Name, &qos.name)
            && self.takes(About::Description, &qos.description)
            && self.takes(About::PreemptMode, qos::mode_name(qos))
    }

    /// Whether it picks among a user's associations, and not just among users.
    pub fn narrows_users(&self) -> bool {
        self.has_other_than(&[About::User, About::AdminLevel, About::DefaultAccount])
    }

    /// Depth first.
    pub fn associations<'a>(&self, book: &'a Book) -> Vec<&'a Association> {
        let takes = |each: &&'a Association| {
            let mut accounts = book.chain(each).take(if self.is(Switch::WithSubAccounts) { usize::MAX } else { 1 });
            let user = book.users.get(&each.user);
            let is_default = || user.is_some_and(|user| user.default_account == each.account);
            self.takes(About::User, &each.user)
                && accounts.any(|above| self.takes(About::Account, &above.account))
                && self.takes(About::Partition, &each.partition)
                && self.takes(About::Parent, &each.parent)
                && self.takes(About::Id, &each.id.to_string())
                && user.is_none_or(|user| self.takes_user(user))
                && book.accounts.get(&each.account).is_none_or(|account| self.takes_account(account))
                && (!self.is(Switch::OnlyDefaults) || is_default())
                && (!self.has(About::DefaultQos) || self.takes(About::DefaultQos, book.default_qos_of(each)))
                && (!self.has(About::Qos) || book.qos_of(each).iter().any(|name| self.takes(About::Qos, name)))
        };
        book.tree().into_iter().filter(takes).collect()
    }

    /// By name, each with those of their associations that meet the conditions.
    pub fn users<'a>(&self, book: &'a Book) -> Vec<(&'a pb::AccountUser, Vec<&'a Association>)> {
        let mut by_user = self.associations(book).into_iter().into_group_map_by(|each| each.user.as_str());
        let users = book.users.values().filter(|user| self.takes_user(user));
        let users = users.map(|user| (user, by_user.remove(user.name.as_str()).unwrap_or_default()));
        users.filter(|(_, own)| !own.is_empty() || !self.narrows_users()).collect()
    }
}
