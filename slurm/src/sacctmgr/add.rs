//! `sacctmgr add`.

use itertools::{Itertools, iproduct};
use muster_proto::ROOT_ACCOUNT;
use muster_proto::pb::{self, Association};

use super::book::key;
use super::draft::{check_size, new_account, new_association, new_qos};
use super::line::{Entity, Line, Term};
use super::settings::{self, is_share, level_name, mark, set_account, set_association, set_user};
use super::{Draft, Failure, Result, qos};
use crate::output::text::or;

const NOTHING: &str = "Nothing new added.";
const ASK: &str = "        Contact your admin to add this account.";
/// Of one command, which makes one for each of its users in each account and partition.
const MOST_ASSOCIATIONS: usize = 100_000;

pub(super) fn run(draft: &mut Draft, line: &Line) -> Result<()> {
    let (clusters, terms): (Vec<_>, Vec<_>) = line.settings.iter().partition(|term| term.is("Clusters", 1));
    let mut named = clusters.iter().flat_map(|term| term.items());
    if let Some(other) = named.find(|name| !name.eq_ignore_ascii_case(draft.cluster())) {
        return Err(format!(" This cluster '{other}' doesn't exist.").into());
    }
    match line.entity {
        Entity::Account => accounts(draft, &terms),
        Entity::User => users(draft, &terms),
        Entity::Qos => qualities(draft, &terms),
        Entity::Coordinator => coordinators(draft, &terms),
        _ if terms.iter().any(|term| term.is_name() && term.value.eq_ignore_ascii_case(draft.cluster())) => {
            Err(Failure::idle(&format!("This cluster {} already exists.  Not adding.", draft.cluster())))
        }
        _ => Err(format!("sacctmgr: error: the only cluster here is {}, by ClusterName", draft.cluster()).into()),
    }
}

pub(super) fn is_account(term: &Term) -> bool {
    term.is("Accounts", 2) || term.is("Acct", 4)
}

fn echo(template: &Association, terms: &[&Term]) -> Vec<String> {
    let shares = terms.iter().any(|term| is_share(term)).then(|| ("Fairshare", settings::shares(template)));
    shares.into_iter().chain(settings::listed(template)).map(|(key, value)| format!("{key:<14}= {value}")).collect()
}

/// Those of the names that are not taken, once each.
fn fresh(names: Vec<String>, what: &str, is_taken: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    if names.is_empty() {
        return Err(format!(" Need name of {what} to add.").into());
    }
    let names = names.into_iter().unique().filter(|name| !is_taken(name)).collect_vec();
    if names.is_empty() { Err(Failure::idle(NOTHING)) } else { Ok(names) }
}

fn accounts(draft: &mut Draft, terms: &[&Term]) -> Result<()> {
    let (mut names, mut own, mut given) = (Vec::new(), Vec::new(), pb::Account::default());
    let mut template = Association { parent: ROOT_ACCOUNT.into(), ..new_association(Default::default()) };
    for term in terms {
        if term.is_name() || is_account(term) {
            names.extend(term.names()?);
            continue;
        }
        own.push(*term);
        if term.is("Parent", 1) {
            template.parent = term.text()?;
        } else if !(set_account(&mut given, term)? || set_association(draft, &mut template, term)?) {
            return Err(term.unknown());
        }
    }
    let is_of_account = |term: &Term| term.is("Description", 1) || term.is("Organization", 1);
    let has_settings = terms.iter().any(|term| !(term.is_name() || is_account(term) || is_of_account(term)));
    let (parent, cluster) = (&template.parent, draft.cluster());
    let names = fresh(names, "account", |name| draft.old.accounts.contains_key(name))?;
    if !draft.old.accounts.contains_key(parent) {
        let error = format!(" Parent account '{parent}' doesn't exist on cluster {cluster}\n{ASK}");
        return Err(format!("{error}\n No associations created.").into());
    }
    check_size(names.len(), &own, 0)?;
    for name in &names {
        let mut account = new_account(name, parent);
        account.description = or(&given.description, &account.description);
        account.organization = or(&given.organization, &account.organization);
        draft.book.accounts.insert(name.clone(), account);
        draft.book.put(Association { account: name.clone(), ..template.clone() });
    }
    draft.list("Adding Account(s)", &names);
    let description = format!("Description     = {}", or(given.description, "Account Name"));
    draft.list(
        "Settings",
        [description, format!("Organization    = {}", or(given.organization, "Parent/Account Name"))],
    );
    draft.list("Associations", names.iter().map(|name| format!("A = {name:<10.10} C = {cluster:<10.10}")));
    if has_settings {
        draft.list("Settings", echo(&template, terms));
    }
    Ok(())
}

/// A user who is there already keeps their spelling.
fn logins(draft: &Draft, term: &Term) -> Vec<String> {
    let is_exact = |name| draft.old.users.contains_key(name) || (draft.manager.is_login)(name);
    term.items().map(|name| if is_exact(name) { name.into() } else { name.to_lowercase() }).collect()
}

fn users(draft: &mut Draft, terms: &[&Term]) -> Result<()> {
    let (mut names, mut accounts, mut partitions) = (Vec::new(), Vec::new(), Vec::new());
    let mut own = Vec::new();
    let (mut given, mut template) = (pb::AccountUser::default(), new_association(Default::default()));
    for term in terms {
        if term.is_name() || term.is("Users", 1) {
            names.extend(logins(draft, term));
        } else if is_account(term) {
            accounts.extend(term.names()?);
        } else if term.is("Partitions", 1) {
            partitions.extend(term.items().map(String::from));
        } else if set_user(draft, &mut given, term)? || set_association(draft, &mut template, term)? {
            own.push(*term);
        } else {
            return Err(term.unknown());
        }
    }
    let names = fresh(names, "user", |_| false)?;
    accounts.extend(Some(given.default_account.clone()).filter(|name| !name.is_empty()));
    let first = accounts.iter().min().ok_or(" Need name of account to add user to.")?;
    if let Some(name) = accounts.iter().find(|name| !draft.old.accounts.contains_key(*name)) {
        return Err(Failure {
            error: format!(" This account '{name}' doesn't exist.\n{ASK}"),
            ..Failure::idle(NOTHING)
        });
    }
    if partitions.is_empty() {
        partitions.push(String::new());
    }
    let lists = [&names, &accounts, &partitions];
    let count = lists.iter().map(|list| list.len()).fold(1, usize::saturating_mul);
    if count > MOST_ASSOCIATIONS {
        return Err(format!("sacctmgr: error: one command may add at most {MOST_ASSOCIATIONS} associations").into());
    }
    check_size(count, &own, lists.iter().filter_map(|list| list.iter().map(String::len).max()).sum())?;
    let mut added = Vec::new();
    for (user, account, partition) in iproduct!(names.clone(), accounts.clone(), partitions) {
        let association = Association { account, user, partition, ..template.clone() };
        if !draft.book.associations.contains_key(&key(&association)) {
            added.push(membership(&association, draft.cluster()));
            draft.book.put(association);
        }
    }
    if added.is_empty() {
        return Err(Failure::idle(NOTHING));
    }
    for name in &names {
        let user = draft.book.users.entry(name.clone()).or_default();
        (user.name, user.default_account) = (name.clone(), or(&user.default_account, first));
        let mut user = user.clone();
        own.iter().try_for_each(|term| set_user(draft, &mut user, term).map(drop))?;
        draft.book.users.insert(name.clone(), user);
    }
    let old = draft.old;
    draft.list("Adding User(s)", names.iter().filter(|name| !old.users.contains_key(*name)));
    let level = terms.iter().any(|term| term.is("AdminLevel", 2)).then(|| level_name(given.admin_level()));
    let own = [
        ("Default Account", given.default_account.as_str()),
        ("Default WCKey", &given.default_wckey),
        ("Admin Level", level.unwrap_or_default()),
    ];
    let own = own.iter().filter(|(_, value)| !value.is_empty());
    draft.list("Settings =", own.map(|(key, value)| format!("{key:<16}= {value}")));
    draft.list("Associations =", added);
    let limits = echo(&template, terms);
    if !limits.is_empty() || terms.iter().any(|term| is_account(term)) {
        draft.say("Non Default Settings");
    }
    limits.iter().for_each(|line| draft.say(format_args!(" {line}")));
    Ok(())
}

fn membership(Association { account, user, partition, .. }: &Association, cluster: &str) -> String {
    let partition = if partition.is_empty() { String::new() } else { format!(" P = {partition:<10.10}") };
    format!("U = {user:<9.9} A = {account:<10.10} C = {cluster:<10.10}{partition}")
}

fn qualities(draft: &mut Draft, terms: &[&Term]) -> Result<()> {
    let (mut names, mut own, mut template) = (Vec::new(), Vec::new(), pb::Qos::default());
    for term in terms {
        if term.is_name() {
            names.extend(term.names()?);
        } else if qos::set(draft, &mut template, term)? {
            own.push(*term);
        } else {
            return Err(term.unknown());
        }
    }
    let names = fresh(names, "qos", |name| draft.old.qos.contains_key(name))?;
    check_size(names.len(), &own, 0)?;
    for name in &names {
        let description = or(&template.description, &new_qos(name).description);
        draft.book.qos.insert(name.clone(), pb::Qos { name: name.clone(), description, ..template.clone() });
    }
    draft.list("Adding QOS(s)", &names);
    let description = format!("Description    = {}", or(&template.description, &names.join(",")));
    let others = qos::listed(&template).into_iter().map(|(key, value)| format!("{key:<25}= {value}"));
    draft.list("Settings", [description].into_iter().chain(others));
    Ok(())
}

/// The users and the accounts that a line about coordinators names. All of them exist.
pub(super) fn coordination(draft: &Draft, terms: &[&Term]) -> Result<(Vec<String>, Vec<String>)> {
    let (mut users, mut accounts) = (Vec::new(), Vec::new());
    for term in terms {
        match () {
            () if term.is_name() || term.is("Users", 1) => users.extend(logins(draft, term)),
            () if is_account(term) => accounts.extend(term.names()?),
            () => return Err(term.unknown()),
        }
        if term.items().next().is_none() {
            return Err(term.bad("a name"));
        }
    }
    if let Some(name) = accounts.iter().find(|name| !draft.old.accounts.contains_key(*name)) {
        return Err(format!(" You specified a non-existent account '{name}'.").into());
    }
    match users.iter().find(|name| !draft.old.users.contains_key(*name)) {
        Some(name) => Err(format!(" You specified a non-existent user '{name}'.").into()),
        None => Ok((users.into_iter().unique().collect(), accounts.into_iter().unique().collect())),
    }
}

fn coordinators(draft: &mut Draft, terms: &[&Term]) -> Result<()> {
    let (users, accounts) = coordination(draft, terms)?;
    if users.is_empty() || accounts.is_empty() {
        let missing = if accounts.is_empty() { "an account" } else { "a user" };
        return Err(format!(" You need to specify {missing} list here.").into());
    }
    for (name, user) in iproduct!(&accounts, &users) {
        if let Some(account) = draft.book.accounts.get_mut(name) {
            mark(&mut account.coordinators, user.clone(), true)?;
        }
    }
    draft.list("Adding Coordinator User(s)", users);
    draft.list("To Account(s) and all sub-accounts", accounts);
    Ok(())
}
