//! `sacctmgr delete`, which also takes away whatever refers to what goes.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use muster_proto::ROOT_ACCOUNT;
use muster_proto::pb::Association;

use super::add::coordination;
use super::book::key;
use super::filter::{About, Filter};
use super::line::{Entity, Line};
use super::settings::forget_qos;
use super::{Draft, Failure, Result};

pub(super) fn run(draft: &mut Draft, line: &Line) -> Result<()> {
    let unconditional = || Err(" No conditions given to remove, not executing.".into());
    match line.entity {
        Entity::Coordinator if line.conditions.is_empty() => return unconditional(),
        Entity::Coordinator => coordinators(draft, line)?,
        Entity::Cluster => return Err("sacctmgr: error: the cluster cannot be deleted; see load clean".into()),
        entity => match Filter::parse(line)? {
            filter if !filter.has_other_than(&[]) => return unconditional(),
            filter if !filter.takes(About::Cluster, draft.cluster()) => {}
            filter if entity == Entity::Account => accounts(draft, &filter)?,
            filter if entity == Entity::User => users(draft, &filter)?,
            filter => qualities(draft, &filter)?,
        },
    }
    if draft.book == *draft.old { Err(Failure::idle("Nothing deleted")) } else { Ok(()) }
}

fn remove_users(draft: &mut Draft, heading: &str, names: &BTreeSet<&str>) {
    draft.book.users.retain(|name, _| !names.contains(name.as_str()));
    for account in draft.book.accounts.values_mut() {
        account.coordinators.retain(|name| !names.contains(name.as_str()));
    }
    draft.list(heading, names);
}

/// Returns the users who are left with none.
fn remove_associations<'a>(draft: &mut Draft, gone: &[&'a Association]) -> Result<BTreeSet<&'a str>> {
    gone.iter().for_each(|each| drop(draft.book.associations.remove(&key(each))));
    let book = &draft.book;
    let remaining: HashSet<&str> = book.associations.values().map(|each| each.user.as_str()).collect();
    // Under PrivateData, a default account that the caller cannot see is a sign of associations that remain.
    let has_hidden_default = |user: &str| {
        let default = book.users.get(user).map(|user| user.default_account.as_str());
        default.is_some_and(|default| !default.is_empty() && draft.old.memberships(default, user).next().is_none())
    };
    let stays = |each: &&Association| remaining.contains(each.user.as_str()) || has_hidden_default(&each.user);
    let (kept, orphaned): (Vec<&Association>, Vec<&Association>) =
        gone.iter().copied().filter(|each| !each.user.is_empty()).partition(stays);
    let loses_default = |each: &&Association| {
        book.users.get(&each.user).is_some_and(|user| user.default_account == each.account)
            && book.memberships(&each.account, &each.user).next().is_none()
    };
    let stranded = kept.into_iter().filter(loses_default).map(|each| draft.title(each, 10)).join("\n  ");
    if !stranded.is_empty() {
        let error = " Error with request: You can not remove the default account of a user";
        return Err(format!("{error}\n  {stranded}\n Give them another default account first.").into());
    }
    Ok(orphaned.into_iter().map(|each| each.user.as_str()).collect())
}

const ORPHANS: &str = "Deleting users (No Associations)...";

fn accounts(draft: &mut Draft, filter: &Filter) -> Result<()> {
    let old = draft.old;
    let places = filter.associations(old).into_iter().filter(|each| each.user.is_empty());
    let named: HashSet<&str> = places.map(|each| each.account.as_str()).collect();
    if named.contains(ROOT_ACCOUNT) {
        return Err(" You are not allowed to remove the root account.".into());
    }
    let mut gone = old.tree();
    gone.retain(|each| old.chain(each).any(|above| named.contains(above.account.as_str())));
    let orphans = remove_associations(draft, &gone)?;
    let places = gone.iter().filter(|each| each.user.is_empty()).collect_vec();
    places.iter().for_each(|place| drop(draft.book.accounts.remove(&place.account)));
    draft.list("Deleting accounts...", places.iter().map(|place| &place.account));
    remove_users(draft, ORPHANS, &orphans);
    Ok(())
}

fn users(draft: &mut Draft, filter: &Filter) -> Result<()> {
    let users = filter.users(draft.old);
    let gone = users.iter().flat_map(|(_, own)| own.iter().copied()).collect_vec();
    let orphans = remove_associations(draft, &gone)?;
    if filter.narrows_users() {
        let titles = gone.iter().map(|each| draft.title(each, 10)).collect_vec();
        draft.list("Deleting user associations...", titles);
        remove_users(draft, ORPHANS, &orphans);
    } else {
        remove_users(draft, "Deleting users...", &users.iter().map(|(user, _)| user.name.as_str()).collect());
    }
    Ok(())
}

fn qualities(draft: &mut Draft, filter: &Filter) -> Result<()> {
    let old = draft.old;
    let names = old.qos.values().filter(|qos| filter.takes_qos(qos)).map(|qos| &qos.name).collect_vec();
    let dependants = old.associations.values().filter(|each| names.contains(&&each.default_qos));
    let lines = dependants.map(|each| format!("  DefQOS = {:<10} {}", each.default_qos, draft.title(each, 20)));
    let lines = lines.collect_vec().join("\n");
    if !lines.is_empty() {
        return Err(format!(" Associations listed below have these as their Default QOS.\n{lines}").into());
    }
    for &name in &names {
        draft.book.qos.remove(name);
        draft.book.qos.values_mut().for_each(|qos| qos.preempts.retain(|prey| prey != name));
        draft.book.associations.values_mut().for_each(|each| forget_qos(each, name));
    }
    draft.list("Deleting QOS(s)...", names);
    Ok(())
}

/// Without users it means all of the accounts' coordinators, and without accounts all that the users coordinate.
fn coordinators(draft: &mut Draft, line: &Line) -> Result<()> {
    let (users, accounts) = coordination(draft, &line.conditions.iter().collect_vec())?;
    let mut removed = Vec::new();
    for account in draft.book.accounts.values_mut().filter(|it| accounts.is_empty() || accounts.contains(&it.name)) {
        let gone = account.coordinators.extract_if(.., |user| users.is_empty() || users.contains(user));
        removed.extend(gone.map(|user| format!("U = {user:<9} A = {:<10}", account.name)));
    }
    draft.list("Removing Coordinators with user name", users);
    draft.list("From Account(s)", accounts);
    draft.list("Removed Coordinators (sub accounts not listed)...", removed);
    Ok(())
}
