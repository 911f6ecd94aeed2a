//! What a record must look like, whatever else the directory has.

use itertools::Itertools;
use muster_proto::limits::{ACCOUNTING_NAME_BYTES, DESCRIPTION_BYTES, LIST_ITEMS};
use muster_proto::pb::{self, LimitKind, accounting_record::Kind};
use muster_proto::{MILLION, ROOT_ACCOUNT};

use super::invalid;

type Verdict = Result<(), pb::Refusal>;

/// Keeps the products of usage within 128 bits.
const LARGEST_FACTOR: u64 = MILLION * MILLION;

fn require(holds: bool, rule: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(invalid(rule())) }
}

fn text(text: &str, most: usize) -> Verdict {
    require(text.len() <= most, || format!("a name or description has more than {most} bytes"))?;
    require(!text.contains(char::is_control), || format!("{text:?} has a control character"))
}

/// Lists part names with commas, and mark them with signs.
fn name(name: &str) -> Verdict {
    text(name, ACCOUNTING_NAME_BYTES)?;
    let is_plain = !name.is_empty() && name.trim() == name && !name.contains(',') && !name.starts_with(['+', '-']);
    require(is_plain, || format!("{name:?} is no name: it is empty, has a comma, or starts with a blank or a sign"))
}

fn lower_name(it: &str) -> Verdict {
    name(it)?;
    require(it.to_lowercase() == it, || format!("the name {it} must be in lower case"))
}

fn unless_empty(it: &str, check: fn(&str) -> Verdict) -> Verdict {
    if it.is_empty() { Ok(()) } else { check(it) }
}

fn each<T>(list: &[T], check: impl Fn(&T) -> Verdict) -> Verdict {
    require(list.len() <= LIST_ITEMS, || format!("a list has more than {LIST_ITEMS} items"))?;
    list.iter().try_for_each(check)
}

fn limits(list: &[pb::Limit], of_qos: bool) -> Verdict {
    each(list, |limit| {
        let (kind, keyword) = (limit.kind(), limit.kind().keyword(of_qos));
        require(kind != LimitKind::Unspecified, || "a limit is of no known kind".into())?;
        require(of_qos || !kind.is_for_qos_only(), || format!("only a QOS can have {keyword}"))?;
        require(kind.counts_tres() != limit.tres.is_empty(), || format!("{keyword} has a TRES too many or too few"))?;
        unless_empty(&limit.tres, name)
    })?;
    require(list.iter().map(|limit| (limit.kind, &limit.tres)).all_unique(), || "a limit is set twice".into())
}

pub(super) fn check(record: &Kind) -> Verdict {
    match record {
        Kind::Account(account) => {
            lower_name(&account.name)?;
            [&account.description, &account.organization].into_iter().try_for_each(|it| text(it, DESCRIPTION_BYTES))?;
            each(&account.coordinators, |it| name(it))
        }
        Kind::User(user) => {
            name(&user.name)?;
            unless_empty(&user.default_account, lower_name)?;
            text(&user.default_wckey, ACCOUNTING_NAME_BYTES)?;
            let is_demoted = user.name == ROOT_ACCOUNT && user.admin_level() != pb::AdminLevel::Administrator;
            require(!is_demoted, || "root is always an administrator".into())
        }
        Kind::Association(association) => check_association(association),
        Kind::Qos(qos) => {
            lower_name(&qos.name)?;
            text(&qos.description, DESCRIPTION_BYTES)?;
            each(&qos.preempts, |it| lower_name(it))?;
            each(&qos.flags, |&flag| require(pb::QosFlag::try_from(flag).is_ok(), || "a flag is not known".into()))?;
            let is_modest = qos.usage_factor.into_iter().chain(qos.limit_factor).all(|it| it <= LARGEST_FACTOR);
            require(is_modest, || format!("a factor may be at most {MILLION}"))?;
            limits(&qos.limits, true)
        }
    }
}

fn check_association(association: &pb::Association) -> Verdict {
    let pb::Association { account, user, partition, parent, .. } = association;
    lower_name(account)?;
    [user, partition].into_iter().try_for_each(|it| unless_empty(it, name))?;
    [parent, &association.default_qos].into_iter().try_for_each(|it| unless_empty(it, lower_name))?;
    require(partition.is_empty() || !user.is_empty(), || "only a user's association can have a partition".into())?;
    let needs_parent = user.is_empty() && account != ROOT_ACCOUNT;
    require(needs_parent != parent.is_empty(), || "each account but root has a parent, and no user has".into())?;
    let own = association.qos.iter().map(|list| &list.names);
    for list in own.chain([&association.added_qos, &association.removed_qos]) {
        each(list, |it| lower_name(it))?;
    }
    limits(&association.limits, false)
}
