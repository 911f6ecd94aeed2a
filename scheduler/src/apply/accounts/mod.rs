//! `sacctmgr`'s changes. The edits are made on a copy of the directory, which is put in force only if all of it is sound
//! and within the caller's rights.

mod form;
mod rights;
mod soundness;

use muster_proto::pb::{self, Cause, accounting_record::Kind, transaction};

use crate::accounts::{Directory, Holder};
use crate::actor::Actor;
use crate::keys;
use crate::machine::{Machine, put};

/// One record, as it was and as it is to be. It has at least one of the two.
struct Edit {
    before: Option<Kind>,
    after: Option<Kind>,
}

impl Edit {
    fn sides(&self) -> impl Iterator<Item = &Kind> {
        self.before.iter().chain(&self.after)
    }

    fn deleted(&self) -> Option<&Kind> {
        self.before.as_ref().filter(|_| self.after.is_none())
    }
}

impl From<Edit> for pb::AccountEdit {
    fn from(Edit { before, after }: Edit) -> Self {
        let record = |kind| pb::AccountingRecord { kind: Some(kind) };
        Self { before: before.map(record), after: after.map(record) }
    }
}

fn invalid(why: impl Into<String>) -> pb::Refusal {
    Cause::InvalidRequest.because(why)
}

/// For messages. It differs between any two records that can exist side by side.
fn title(record: &Kind) -> String {
    match record {
        Kind::Account(account) => format!("account {}", account.name),
        Kind::User(user) => format!("user {}", user.name),
        Kind::Qos(qos) => format!("QOS {}", qos.name),
        Kind::Association(pb::Association { account, user, partition, .. }) => match (&**user, &**partition) {
            ("", "") => format!("the association of account {account}"),
            (_, "") => format!("user {user} in account {account}"),
            _ => format!("user {user} in account {account}, partition {partition}"),
        },
    }
}

/// The directory's record under the same name.
fn namesake(directory: &Directory, record: &Kind) -> Option<Kind> {
    match record {
        Kind::Account(account) => directory.account(&account.name).cloned().map(Kind::Account),
        Kind::User(user) => directory.user(&user.name).cloned().map(Kind::User),
        Kind::Qos(qos) => directory.qos(&qos.name).cloned().map(Kind::Qos),
        Kind::Association(it) => directory.find(&it.account, &it.user, &it.partition).cloned().map(Kind::Association),
    }
}

/// `made` counts the associations that have ever been added.
fn make(next: &mut Directory, edit: pb::AccountEdit, made: &mut u64) -> Result<Edit, pb::Refusal> {
    let (before, mut after) = (edit.before.and_then(|it| it.kind), edit.after.and_then(|it| it.kind));
    before.iter().chain(&after).try_for_each(form::check)?;
    let named = after.as_ref().or(before.as_ref()).ok_or_else(|| invalid("an edit names no record"))?;
    if namesake(next, named) != before {
        return Err(Cause::AccountsChanged.because(format!("{} is no longer as it was read", title(named))));
    }
    match (&before, &mut after) {
        (Some(Kind::Association(old)), Some(Kind::Association(new))) => new.id = old.id,
        (None, Some(Kind::Association(new))) => {
            *made += 1;
            new.id = Directory::LAST_BUILT_IN + *made;
        }
        (_, Some(Kind::Account(account))) => {
            account.coordinators.sort();
            account.coordinators.dedup();
        }
        _ => {}
    }
    before.iter().for_each(|old| next.remove(old));
    after.iter().for_each(|new| next.put(new.clone()));
    Ok(Edit { before, after })
}

fn holder_of(directory: &Directory, setting: &pb::UsageSetting) -> Result<Holder, pb::Refusal> {
    let pb::UsageSetting { qos, account, user, partition, raw } = setting;
    if !qos.is_empty() {
        let known = directory.qos(qos).map(|_| Holder::Qos(qos.as_str().into()));
        return known.ok_or_else(|| Cause::InvalidQos.because(format!("there is no QOS {qos}")));
    }
    let unknown = || Cause::InvalidAccount.because(format!("no association of {account} {user} can have usage {raw}"));
    directory.find(account, user, partition).map(|own| Holder::Association(own.id)).ok_or_else(unknown)
}

impl Machine {
    pub(super) fn change_accounts(&mut self, actor: &Actor, change: pb::AccountsChange) -> Result<(), pb::Refusal> {
        let (mut next, mut made) = (self.state.directory.clone(), self.state.cluster.associations);
        let edits: Vec<Edit> =
            change.edits.into_iter().map(|edit| make(&mut next, edit, &mut made)).collect::<Result<_, _>>()?;
        edits.iter().try_for_each(|edit| rights::check(&self.state, &next, actor, edit))?;
        if !change.usage.is_empty() {
            actor.require_operator("set usage")?;
        }
        soundness::check(&self.state, &next, &edits)?;
        let holders: Vec<Holder> = change.usage.iter().map(|it| holder_of(&next, it)).collect::<Result<_, _>>()?;

        self.state.cluster.associations = made;
        self.install_directory(next);
        for edit in edits.into_iter().filter(|edit| edit.before != edit.after) {
            self.audit(actor, transaction::Kind::Edit(edit.into()));
        }
        for (holder, setting) in holders.iter().zip(change.usage) {
            self.set_usage(holder, setting.raw);
            self.audit(actor, transaction::Kind::Usage(setting));
        }
        Ok(())
    }

    fn audit(&mut self, actor: &Actor, kind: transaction::Kind) {
        self.state.cluster.transactions += 1;
        let entry = pb::Transaction { time: self.now(), actor: actor.user.name.clone(), kind: Some(kind) };
        put(&mut self.writes, keys::transaction(entry.time, self.state.cluster.transactions), &entry);
    }
}
