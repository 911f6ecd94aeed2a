//! `sacctmgr modify`.

use std::collections::HashSet;

use itertools::Itertools;
use muster_proto::ROOT_ACCOUNT;
use muster_proto::pb::{self, Association};

use super::book::key;
use super::draft::check_size;
use super::filter::{About, Filter};
use super::line::{Entity, Line, Term};
use super::settings::{set_account, set_association, set_user};
use super::{Draft, Failure, Result, qos};
use crate::size::parse_digits;

fn nothing() -> Failure {
    Failure::idle("Nothing modified")
}

fn unknown(term: &Term) -> Failure {
    format!("{}\n Use keyword 'where' to modify condition", term.unknown()).into()
}

pub(super) fn run(draft: &mut Draft, line: &Line) -> Result<()> {
    let filter = Filter::parse(line)?;
    if line.settings.is_empty() {
        return Err(" You didn't give me anything to set".into());
    }
    if line.settings.iter().any(|term| term.is("NewName", 3)) {
        return Err("sacctmgr: error: NewName is not supported: add the new name, and delete the old".into());
    }
    if !filter.takes(About::Cluster, draft.cluster()) {
        return Err(nothing());
    }
    let (usage, terms): (Vec<_>, Vec<_>) = line.settings.iter().partition(|term| term.is("RawUsage", 4));
    let usage = usage.last().map(|term| parse_digits(term.single()?).ok_or_else(|| term.bad("seconds"))).transpose()?;
    match line.entity {
        Entity::Qos => qualities(draft, &filter, &terms, usage),
        Entity::User => users(draft, &filter, &terms, usage),
        Entity::Account => {
            let mut places = filter.associations(draft.old);
            places.retain(|each| each.user.is_empty());
            accounts(draft, &places, &terms, usage)
        }
        _ => accounts(draft, draft.old.place(ROOT_ACCOUNT).as_slice(), &terms, usage),
    }
}

/// Applies each term that `set` takes, and returns the others.
fn apply<'t>(terms: &[&'t Term], mut set: impl FnMut(&Term) -> Result<bool>) -> Result<Vec<&'t Term>> {
    terms.iter().filter_map(|&term| set(term).map(|is_taken| (!is_taken).then_some(term)).transpose()).collect()
}

fn associations(draft: &mut Draft, heading: &str, chosen: &[&Association], terms: &[&Term]) -> Result<()> {
    if terms.is_empty() {
        return Ok(());
    }
    check_size(chosen.len(), terms, 0)?;
    let mut titles = Vec::new();
    for &old in chosen {
        let mut new = old.clone();
        for term in terms {
            if new.user.is_empty() && term.is("Parent", 1) {
                new.parent = term.text()?;
                check_parent(draft, &new)?;
            } else if !set_association(draft, &mut new, term)? {
                return Err(unknown(term));
            }
        }
        titles.push(draft.title(old, 20));
        draft.book.put(new);
    }
    if titles.is_empty() {
        return Err(nothing());
    }
    draft.list(heading, titles);
    Ok(())
}

fn check_parent(draft: &Draft, Association { account, parent, .. }: &Association) -> Result<()> {
    let place = draft.book.place(parent).ok_or_else(|| format!(" Parent Account {parent} doesn't exist."))?;
    if draft.book.chain(place).any(|above| above.account == *account) {
        return Err(format!(" Account {account} cannot go below itself.").into());
    }
    Ok(())
}

/// Setting one changes those above it, so the deepest go first. A reset of an account takes in all below it.
fn set_usage(draft: &mut Draft, chosen: &[&Association], raw: u64) {
    let (old, keys) = (draft.old, chosen.iter().map(|each| key(each)).collect::<HashSet<_>>());
    let reach = if raw == 0 { usize::MAX } else { 1 };
    let mut reached = old.tree();
    reached.retain(|each| old.chain(each).take(reach).any(|above| keys.contains(&key(above))));
    reached.iter().rev().for_each(|each| draft.set_usage(each, raw));
    let titles = chosen.iter().map(|each| draft.title(each, 20)).collect_vec();
    draft.list(&format!("Set RawUsage to {raw} for..."), titles);
}

fn accounts(draft: &mut Draft, places: &[&Association], terms: &[&Term], usage: Option<u64>) -> Result<()> {
    let (old, mut rest) = (draft.old, Vec::new());
    check_size(places.len(), terms, 0)?;
    for account in places.iter().filter_map(|place| old.accounts.get(&place.account)) {
        let mut account = account.clone();
        rest = apply(terms, |term| set_account(&mut account, term))?;
        draft.book.accounts.insert(account.name.clone(), account);
    }
    if places.is_empty() {
        return Err(nothing());
    }
    if rest.len() < terms.len() {
        draft.list("Modified accounts...", places.iter().map(|place| &place.account));
    }
    associations(draft, "Modified account associations...", places, &rest)?;
    usage.into_iter().for_each(|raw| set_usage(draft, places, raw));
    Ok(())
}

fn users(draft: &mut Draft, filter: &Filter, terms: &[&Term], usage: Option<u64>) -> Result<()> {
    let (users, mut rest) = (filter.users(draft.old), Vec::new());
    check_size(users.len(), terms, 0)?;
    for &(old, _) in &users {
        let mut user = old.clone();
        rest = apply(terms, |term| set_user(draft, &mut user, term))?;
        let pb::AccountUser { name, default_account: account, .. } = &user;
        if *account != old.default_account && draft.old.memberships(account, name).next().is_none() {
            let why =
                format!(" Can't modify because these users aren't associated with new default account '{account}'");
            return Err(format!("{why}...\n  U = {name} C = {}", draft.cluster()).into());
        }
        draft.book.users.insert(name.clone(), user);
    }
    let chosen = users.iter().flat_map(|(_, own)| own.iter().copied()).collect_vec();
    if users.is_empty() || (chosen.is_empty() && usage.is_some()) {
        return Err(nothing());
    }
    if rest.len() < terms.len() {
        draft.list("Modified users...", users.iter().map(|(user, _)| &user.name));
    }
    associations(draft, "Modified user associations...", &chosen, &rest)?;
    usage.into_iter().for_each(|raw| set_usage(draft, &chosen, raw));
    Ok(())
}

fn qualities(draft: &mut Draft, filter: &Filter, terms: &[&Term], usage: Option<u64>) -> Result<()> {
    let chosen = draft.old.qos.values().filter(|qos| filter.takes_qos(qos)).collect_vec();
    check_size(chosen.len(), terms, 0)?;
    for &old in &chosen {
        let mut new = old.clone();
        if let Some(term) = apply(terms, |term| qos::set(draft, &mut new, term))?.first() {
            return Err(unknown(term));
        }
        draft.usage.extend(usage.map(|raw| pb::UsageSetting { qos: old.name.clone(), raw, ..Default::default() }));
        draft.book.qos.insert(old.name.clone(), new);
    }
    if chosen.is_empty() {
        return Err(nothing());
    }
    draft.list("Modified qos...", chosen.iter().map(|qos| &qos.name));
    Ok(())
}
