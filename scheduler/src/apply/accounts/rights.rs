//! Who may edit what. Nobody can hand out more than they have.

use muster_proto::pb::{self, AdminLevel, Cause, accounting_record::Kind};

use super::{Edit, title};
use crate::accounts::Directory;
use crate::actor::Actor;
use crate::state::State;

pub(super) fn check(state: &State, next: &Directory, actor: &Actor, edit: &Edit) -> Result<(), pb::Refusal> {
    let Some(record) = edit.sides().next() else { return Ok(()) };
    let has_level = |level| edit.sides().any(|side| matches!(side, Kind::User(user) if user.admin_level() == level));
    if matches!(record, Kind::Qos(_)) || has_level(AdminLevel::Administrator) && !keeps_level(edit) {
        return actor.require_admin(&format!("change {}", title(record)));
    }
    let judge = Judge { state, next, actor };
    if actor.is_operator() || (!has_level(AdminLevel::Operator) || keeps_level(edit)) && judge.allows(edit)? {
        return Ok(());
    }
    let what = title(record);
    Err(Cause::AccessDenied.because(format!("only an operator, or a coordinator above it, may change {what}")))
}

fn keeps_level(edit: &Edit) -> bool {
    matches!((&edit.before, &edit.after), (Some(Kind::User(a)), Some(Kind::User(b))) if a.admin_level == b.admin_level)
}

/// For a caller who is no operator.
struct Judge<'a> {
    state: &'a State,
    next: &'a Directory,
    actor: &'a Actor,
}

impl Judge<'_> {
    /// By the coordinators and the tree from before the change. A new account goes by the first old one above it.
    fn oversees(&self, account: &str) -> bool {
        let own = self.next.find(account, "", "").map_or(0, |own| own.id);
        let mut upwards = [account].into_iter().chain(self.next.chain(own).map(|each| each.account.as_str()));
        let old = upwards.find(|name| self.state.directory.account(name).is_some());
        old.is_some_and(|name| self.actor.oversees(self.state, name))
    }

    fn allows(&self, edit: &Edit) -> Result<bool, pb::Refusal> {
        let may_touch = |side: &Kind| match side {
            Kind::Account(account) => self.oversees(&account.name),
            // An account's own limits and shares are for those above it to set.
            Kind::Association(it) => self.oversees(if it.user.is_empty() { &it.parent } else { &it.account }),
            Kind::User(user) => {
                self.oversees(&user.default_account) || (keeps_level(edit) && self.actor.is_user(&user.name))
            }
            Kind::Qos(_) => false,
        };
        if !edit.sides().all(may_touch) {
            return Ok(false);
        }
        if let Some(Kind::Association(new)) = &edit.after {
            let old = self.state.directory.association(new.id);
            if let Some(excess) = self.excess(old, new) {
                return Err(Cause::AccessDenied.because(format!("a coordinator cannot give {excess}")));
            }
        }
        Ok(true)
    }

    /// What the association gains over both its old self and the account above it.
    fn excess(&self, old: Option<&pb::Association>, new: &pb::Association) -> Option<String> {
        let (was, next) = (&self.state.directory, self.next);
        let above = next.chain(new.id).nth(1)?.id;
        let (had, inherited) = (was.qos_of(new.id), next.qos_of(above));
        if let Some(qos) = next.qos_of(new.id).into_iter().find(|it| !had.contains(it) && !inherited.contains(it)) {
            return Some(format!("QOS {qos}, which the account above lacks"));
        }
        if next.priority_of(new.id) > next.priority_of(above).max(was.priority_of(new.id)) {
            return Some("a higher priority than the account above has".into());
        }
        let is_raised = |limit: &&pb::Limit| {
            let same = |other: &&pb::Limit| other.kind == limit.kind && other.tres == limit.tres;
            let inherited = next.chain(above).find_map(|each| each.limits.iter().find(same));
            let had = old.and_then(|old| old.limits.iter().find(same));
            inherited.is_some() && inherited.into_iter().chain(had).all(|bound| limit.value > bound.value)
        };
        let raised = new.limits.iter().find(is_raised)?;
        Some(format!("a higher {} than the account above has", raised.kind().keyword(false)))
    }
}
