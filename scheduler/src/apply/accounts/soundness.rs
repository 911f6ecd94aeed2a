//! What must hold between the records. Only what an edit can have broken is looked at.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use muster_proto::pb::{self, Cause, accounting_record::Kind};

use super::{Edit, invalid, namesake, title};
use crate::accounts::{Directory, Holder};
use crate::state::State;

type Verdict = Result<(), pb::Refusal>;

pub(super) fn check(state: &State, next: &Directory, edits: &[Edit]) -> Verdict {
    let built_in = Directory::default();
    for record in edits.iter().filter_map(Edit::deleted) {
        if namesake(&built_in, record).is_some() {
            return Err(invalid(format!("{} cannot be deleted", title(record))));
        }
        check_unused(state, record)?;
    }
    // Anything may refer to what is deleted, or lie too deep below what is moved.
    let reaches_far = |edit: &Edit| match (&edit.before, &edit.after) {
        (Some(Kind::Association(old)), Some(Kind::Association(new))) => old.parent != new.parent,
        (Some(Kind::Association(old)), None) => old.user.is_empty(),
        (before, after) => before.is_some() && after.is_none(),
    };
    if edits.iter().any(reaches_far) {
        next.accounts.values().try_for_each(|account| check_account(next, account))?;
        next.associations().try_for_each(|association| check_association(next, association))?;
    }
    for record in edits.iter().flat_map(Edit::sides) {
        match namesake(next, record) {
            Some(Kind::Account(account)) => check_account(next, &account)?,
            Some(Kind::Association(association)) => {
                check_association(next, &association)?;
                check_default_qos(next, &association)?;
            }
            _ => {}
        }
    }
    let users = edits.iter().flat_map(Edit::sides).filter_map(|record| match record {
        Kind::User(pb::AccountUser { name, .. }) | Kind::Association(pb::Association { user: name, .. }) => Some(name),
        Kind::Account(_) | Kind::Qos(_) => None,
    });
    let users: BTreeSet<_> = users.collect();
    users.into_iter().filter_map(|name| next.user(name)).try_for_each(|user| check_user(next, user))?;
    if edits.iter().flat_map(Edit::sides).any(|record| matches!(record, Kind::Qos(_))) {
        check_preemption(next)?;
    }
    Ok(())
}

fn check_unused(state: &State, record: &Kind) -> Verdict {
    let holder = match record {
        Kind::Association(association) => Holder::Association(association.id),
        Kind::Qos(qos) => {
            if let Some(partition) = state.site.config().partitions.iter().find(|each| each.qos == qos.name) {
                return Err(invalid(format!("partition {} has QOS {}", partition.name, qos.name)));
            }
            Holder::Qos(qos.name.as_str().into())
        }
        Kind::Account(_) | Kind::User(_) => return Ok(()),
    };
    state.tallies.of(&holder).map_or(Ok(()), |tally| {
        let (what, count) = (title(record), tally.submitted);
        Err(Cause::AccountInUse.because(format!("{what} has unfinished jobs ({count}); cancel them or wait")))
    })
}

fn check_account(next: &Directory, account: &pb::Account) -> Verdict {
    let name = &account.name;
    if next.find(name, "", "").is_none() {
        return Err(invalid(format!("account {name} would have no place in the tree")));
    }
    let stranger = account.coordinators.iter().find(|user| next.user(user).is_none());
    stranger.map_or(Ok(()), |user| Err(invalid(format!("there would be no user {user} to coordinate {name}"))))
}

fn check_user(next: &Directory, user: &pb::AccountUser) -> Verdict {
    let pb::AccountUser { name, default_account, .. } = user;
    let accounts = next.associations_of(name).map(|own| &own.account).collect_vec();
    if accounts.contains(&default_account) || (accounts.is_empty() && default_account.is_empty()) {
        return Ok(());
    }
    Err(invalid(format!("user {name} would not be in their default account {default_account:?}; set another first")))
}

fn check_association(next: &Directory, association: &pb::Association) -> Verdict {
    let pb::Association { id, account, user, parent, .. } = association;
    let what = || title(&Kind::Association(association.clone()));
    let lacking = |cause: Cause, kind, name: &str| Err(cause.because(format!("{} needs {kind} {name}", what())));
    if let Some(name) = [account, parent].into_iter().find(|name| !name.is_empty() && next.account(name).is_none()) {
        return lacking(Cause::InvalidAccount, "account", name);
    }
    if !user.is_empty() && next.user(user).is_none() {
        return lacking(Cause::InvalidRequest, "user", user);
    }
    let listed = association.qos.iter().flat_map(|list| &list.names).chain(&association.added_qos);
    let mut named = listed.chain(&association.removed_qos).chain([&association.default_qos]);
    if let Some(name) = named.find(|name| !name.is_empty() && next.qos(name).is_none()) {
        return lacking(Cause::InvalidQos, "QOS", name);
    }
    if next.chain(*id).last().is_none_or(|top| top.id != Directory::ROOT) {
        return Err(invalid(format!("{} would be below itself, or over {} deep", what(), Directory::DEEPEST)));
    }
    Ok(())
}

fn check_default_qos(next: &Directory, association: &pb::Association) -> Verdict {
    let qos = association.default_qos.as_str();
    if qos.is_empty() || next.qos_of(association.id).contains(qos) {
        return Ok(());
    }
    let what = title(&Kind::Association(association.clone()));
    Err(Cause::InvalidQos.because(format!("{what} could not use its default QOS {qos}")))
}

/// Takes away, again and again, each QOS that none preempts. What is left has a loop.
fn check_preemption(next: &Directory) -> Verdict {
    let prey_of = |qos: &pb::Qos| qos.preempts.iter().cloned().collect::<BTreeSet<_>>();
    let mut hunters: BTreeMap<String, usize> = next.qos.keys().map(|name| (name.clone(), 0)).collect();
    for (qos, prey) in next.qos.values().flat_map(|qos| prey_of(qos).into_iter().map(move |prey| (qos, prey))) {
        let unknown = || Cause::InvalidQos.because(format!("there would be no QOS {prey} for {} to preempt", qos.name));
        *hunters.get_mut(&prey).ok_or_else(unknown)? += 1;
    }
    let mut free = hunters.extract_if(.., |_, count| *count == 0).map(|(name, _)| name).collect_vec();
    while let Some(name) = free.pop() {
        for prey in next.qos(&name).map(prey_of).unwrap_or_default() {
            hunters.entry(prey.clone()).and_modify(|count| *count -= 1);
            free.extend(hunters.extract_if(prey.clone()..=prey, |_, count| *count == 0).map(|(name, _)| name));
        }
    }
    if hunters.is_empty() {
        return Ok(());
    }
    Err(Cause::InvalidQos.because(format!("preemption would go in a loop, among {}", hunters.keys().join(","))))
}
