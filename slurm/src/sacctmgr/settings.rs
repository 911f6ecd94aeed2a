//! The settings of associations, accounts and users, which commands and files spell alike.

use itertools::Itertools;
use muster_proto::limits::{DESCRIPTION_BYTES, LIST_ITEMS};
use muster_proto::pb::{self, AdminLevel, Association};

use super::line::{Sign, Term};
use super::{Draft, Result, limits};
use crate::options::abbreviates;
use crate::size::parse_digits;

/// How Slurm's dumps write `Fairshare=parent`.
pub(super) const PARENT_SHARES: u32 = 0x7fff_ffff;

pub(super) fn is_share(term: &Term) -> bool {
    term.is("FairShare", 1) || term.is("Shares", 1)
}

pub(super) fn is_qos(term: &Term) -> bool {
    term.is("QosLevel", 1)
}

/// Each of these is false if the term is not for that kind of record.
pub(super) fn set_association(draft: &mut Draft, association: &mut Association, term: &Term) -> Result<bool> {
    if is_share(term) {
        let parse = |text: &str| if abbreviates(text, "parent", 6) { Some(PARENT_SHARES) } else { parse_digits(text) };
        let shares = term.read("a whole number, parent, or -1", parse)?.unwrap_or(1);
        association.shares_parent = shares == PARENT_SHARES;
        association.shares = if association.shares_parent { 1 } else { shares };
    } else if term.is("DefaultQOS", 8) || term.is("DefQOS", 4) {
        association.default_qos = term.read("", |name| Some(name.to_lowercase()))?.unwrap_or_default();
        if !association.default_qos.is_empty() {
            draft.require_qos(&association.default_qos)?;
        }
    } else if term.is("Priority", 2) {
        association.priority = term.read("a whole number, or -1", parse_digits)?;
    } else if is_qos(term) {
        set_qos_list(draft, association, term)?;
    } else {
        return limits::set(draft, &mut association.limits, false, term);
    }
    Ok(true)
}

/// The controller checks this too, but each change to a list costs as much as the list is long.
pub(super) fn check_length<T>(list: &[T]) -> Result<()> {
    match list.len() {
        ..=LIST_ITEMS => Ok(()),
        _ => Err(format!("sacctmgr: error: a list has more than {LIST_ITEMS} items").into()),
    }
}

/// Likewise for text, which may be copied to many records.
pub(super) fn short(text: String) -> Result<String> {
    match text.len() {
        ..=DESCRIPTION_BYTES => Ok(text),
        _ => Err(format!("sacctmgr: error: a name or description has more than {DESCRIPTION_BYTES} bytes").into()),
    }
}

pub(super) fn mark<T: Ord>(sorted: &mut Vec<T>, item: T, present: bool) -> Result<()> {
    sorted.retain(|each| *each != item);
    if present {
        sorted.insert(sorted.partition_point(|each| *each < item), item);
    }
    check_length(sorted)
}

/// As in Slurm, an empty list is no list, and so the one above counts.
pub(super) fn forget_qos(association: &mut Association, name: &str) {
    let own = association.qos.iter_mut().map(|list| &mut list.names);
    for list in own.chain([&mut association.added_qos, &mut association.removed_qos]) {
        list.retain(|each| each != name);
    }
    association.qos.take_if(|list| list.names.is_empty());
}

pub(super) fn inherit_qos(association: &mut Association) {
    (association.qos, association.added_qos, association.removed_qos) = Default::default();
}

fn set_qos_list(draft: &mut Draft, association: &mut Association, term: &Term) -> Result<()> {
    if term.replaces() {
        inherit_qos(association);
    }
    for (sign, name) in term.signed().into_iter().sorted_by_key(|(sign, _)| *sign != Sign::Set) {
        draft.require_qos(&name)?;
        let had_list = association.qos.is_some();
        forget_qos(association, &name);
        match sign {
            Sign::Remove if association.qos.is_some() => {}
            Sign::Remove => mark(&mut association.removed_qos, name, true)?,
            Sign::Add if !had_list => mark(&mut association.added_qos, name, true)?,
            Sign::Add | Sign::Set => mark(&mut association.qos.get_or_insert_default().names, name, true)?,
        }
    }
    Ok(())
}

pub(super) fn set_account(account: &mut pb::Account, term: &Term) -> Result<bool> {
    if term.is("Description", 1) {
        account.description = short(term.text()?)?;
    } else if term.is("Organization", 1) {
        account.organization = short(term.text()?)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

pub(super) fn admin_level(term: &Term) -> Result<AdminLevel> {
    let levels = [
        ("None", AdminLevel::None),
        ("Operator", AdminLevel::Operator),
        ("Administrator", AdminLevel::Administrator),
        ("SuperUser", AdminLevel::Administrator),
    ];
    let word = term.single()?;
    let found = levels.into_iter().find(|(name, _)| abbreviates(word, name, 1));
    found.map(|(_, level)| level).ok_or_else(|| term.bad("None, Operator or Administrator"))
}

pub(super) fn level_name(level: AdminLevel) -> &'static str {
    match level {
        AdminLevel::None => "None",
        AdminLevel::Operator => "Operator",
        AdminLevel::Administrator => "Administrator",
    }
}

pub(super) fn set_user(draft: &mut Draft, user: &mut pb::AccountUser, term: &Term) -> Result<bool> {
    if term.is("AdminLevel", 2) {
        user.set_admin_level(admin_level(term)?);
    } else if term.is("DefaultAccount", 8) {
        user.default_account = short(term.text()?)?;
    } else if term.is("DefaultWCKey", 8) {
        user.default_wckey = short(term.text()?)?;
        draft.warn("DefaultWCKey is kept, but has no effect");
    } else {
        return Ok(false);
    }
    Ok(true)
}

pub(super) fn shares(association: &Association) -> String {
    if association.shares_parent { "parent".into() } else { association.shares.to_string() }
}

/// Its own list, and its changes with their signs.
pub(super) fn qos_list(association: &Association) -> String {
    let own = association.qos.iter().flat_map(|list| &list.names).cloned();
    let signed = |sign: char, names: &[String]| names.iter().map(|name| format!("{sign}{name}")).collect_vec();
    own.chain(signed('+', &association.added_qos)).chain(signed('-', &association.removed_qos)).join(",")
}

/// All that is set on it but its shares.
pub(super) fn listed(association: &Association) -> Vec<(&'static str, String)> {
    let others = [
        ("Parent", association.parent.clone()),
        ("Priority", association.priority.iter().join("")),
        ("QOS", qos_list(association)),
        ("DefQOS", association.default_qos.clone()),
    ];
    limits::listed(&association.limits, false).chain(others).filter(|(_, value)| !value.is_empty()).collect()
}
