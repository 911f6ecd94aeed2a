//! Accounts, shares and reservations as commands see them, under `PrivateData`.

use std::collections::BTreeSet;

use itertools::Itertools;
use muster_proto::pb::{self, accounting_record::Kind};
use muster_proto::{MILLION, Timestamp};

use crate::accounts::{Directory, Holder, Ranking};
use crate::actor::Actor;
use crate::reserved::{cores_of, cpus_of};
use crate::state::State;

fn whole(millionths: u128, unit: u128) -> u64 {
    (millionths / u128::from(MILLION) / unit).try_into().unwrap_or(u64::MAX)
}

impl State {
    /// The accounts that the caller is in, and those above them.
    fn accounts_of(&self, actor: &Actor) -> BTreeSet<&str> {
        let own = self.directory.associations_of(&actor.user.name);
        own.flat_map(|own| self.directory.chain(own.id)).map(|each| each.account.as_str()).collect()
    }

    /// `own` is what [`Self::accounts_of`] gives.
    fn sees_association(&self, actor: &Actor, own: &BTreeSet<&str>, each: &pb::Association) -> bool {
        let private = self.site.private_data();
        let is_user_open = !private.users || each.user.is_empty() || each.user == actor.user.name;
        let is_account_open = !private.accounts || own.contains(each.account.as_str());
        (is_user_open && is_account_open) || actor.oversees(self, &each.account)
    }

    /// QOS, accounts, users and associations, each in order of name or id.
    pub fn accounting_records(&self, actor: &Actor) -> Vec<pb::AccountingRecord> {
        let (directory, private, own) = (&self.directory, self.site.private_data(), self.accounts_of(actor));
        let sees_account = |name: &str| !private.accounts || own.contains(name) || actor.oversees(self, name);
        let sees = |each: &&pb::Association| self.sees_association(actor, &own, each);
        let sees_user = |name: &str| {
            !private.users || actor.is_operator() || directory.associations_of(name).any(|each| sees(&each))
        };
        let qos = directory.qos.values().map(|qos| Kind::Qos(pb::Qos::clone(qos)));
        let accounts = directory.accounts.values().filter(|account| sees_account(&account.name));
        let users = directory.users.values().filter(|user| sees_user(&user.name));
        qos.chain(accounts.map(|account| Kind::Account(pb::Account::clone(account))))
            .chain(users.map(|user| Kind::User(pb::AccountUser::clone(user))))
            .chain(directory.associations().filter(sees).cloned().map(Kind::Association))
            .map(|kind| pb::AccountingRecord { kind: Some(kind) })
            .collect()
    }

    /// The usage is that at `now`, and the rest as of the latest `PriorityCalcPeriod`.
    pub fn share_views(&self, actor: &Actor, now: Timestamp) -> Vec<pb::ShareView> {
        let (ranking, own) = (Ranking::new(self), self.accounts_of(actor));
        let is_seen = |each: &pb::Association| {
            let is_own =
                if each.user.is_empty() { own.contains(each.account.as_str()) } else { each.user == actor.user.name };
            self.sees_association(actor, &own, each)
                && (!self.site.private_data().usage || is_own || actor.oversees(self, &each.account))
        };
        let mut views = Vec::new();
        let mut coming = self.directory.association(Directory::ROOT).map(|root| (root, 0)).into_iter().collect_vec();
        while let Some((each, depth)) = coming.pop() {
            views.extend(is_seen(each).then(|| pb::ShareView { depth, ..self.share_view(each, &ranking, now) }));
            let children = self.directory.children(&each.account).filter(|_| each.user.is_empty());
            let children =
                children.sorted_by_key(|child| (child.user.is_empty(), &child.user, &child.account, &child.partition));
            coming.extend(children.rev().map(|child| (child, depth + 1)));
        }
        views
    }

    fn share_view(&self, association: &pb::Association, ranking: &Ranking, now: Timestamp) -> pb::ShareView {
        let ranked = |id| self.meters.get(&Holder::Association(id)).map_or(0.0, |meter| meter.ranked as f64);
        let (holder, level) = (Holder::Association(association.id), ranking.level(association.id));
        let (used, tally) = (self.usage(&holder, now), self.tallies.of(&holder));
        let held = tally.iter().flat_map(|tally| tally.holdings()).flat_map(|holding| holding.tres.keys());
        let promised = |name: &String| (name.clone(), whole(tally.map_or(0, |tally| tally.promised(name, now)), 60));
        let is_root = association.id == Directory::ROOT;
        pb::ShareView {
            association: Some(association.clone()),
            depth: 0,
            normalized_shares: level.map_or(0.0, |level| level.shares),
            raw_usage: whole(used.raw, 1),
            normalized_usage: ranked(association.id) / ranked(Directory::ROOT).max(1.0),
            effective_usage: level.map_or(is_root.into(), |level| level.usage),
            fair_share: level.and_then(|level| level.fair_share),
            level_fs: level.map(|level| level.level_fs()),
            tres_minutes: used.tres.iter().map(|(name, &amount)| (name.clone(), whole(amount, 60))).collect(),
            tres_run_minutes: held.collect::<BTreeSet<_>>().into_iter().map(promised).collect(),
        }
    }

    pub(crate) fn sees_reservation(&self, actor: &Actor, reservation: &pb::Reservation) -> bool {
        let user = &actor.user.name;
        let mut associations = self.directory.associations_of(user).map(|each| each.id).chain([0]);
        !self.site.private_data().reservations
            || actor.is_operator()
            || associations.any(|id| self.is_invited(reservation, user, id, ""))
    }

    /// By start.
    pub fn reservation_views(&self, actor: &Actor) -> Vec<pb::ReservationView> {
        let view = |reservation: &pb::Reservation| {
            let parts = reservation.nodes.iter().filter_map(|own| Some((self.site.node_named(&own.name)?, own.cores)));
            pb::ReservationView {
                cores: parts
                    .clone()
                    .map(|(node, cores)| u64::from(if cores == 0 { cores_of(node) } else { cores }))
                    .sum(),
                cpus: parts.map(|(node, cores)| u64::from(cpus_of(node, cores))).sum(),
                reservation: Some(pb::Reservation { offsets: Vec::new(), ..reservation.clone() }),
            }
        };
        let seen = self.reservations.iter().filter(|each| self.sees_reservation(actor, each));
        seen.sorted_by_key(|each| each.start).map(|each| view(each)).collect()
    }
}
