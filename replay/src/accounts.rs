//! The accounts, users and QOS that a replay begins with.

use std::collections::BTreeSet;

use itertools::Itertools;
use muster_proto::pb::{self, accounting_record::Kind};
use muster_proto::{NORMAL_QOS, ROOT_ACCOUNT};
use muster_scheduler::{Site, State};
use muster_slurm::sacctmgr::{Load, Manager};

use crate::cluster::root;
use crate::trace::{Job, Trace};

/// For a trace that names none.
const NOBODY: &str = "unknown";

pub fn user_of(job: &Job) -> &str {
    if job.user.is_empty() { NOBODY } else { &job.user }
}

fn account_of(job: &Job) -> &str {
    if job.account.is_empty() { ROOT_ACCOUNT } else { &job.account }
}

pub fn matter_to(site: &Site) -> bool {
    (site.priority.multifactor && site.priority.fair_share_weight > 0)
        || site.accounting.enforce_associations
        || site.accounting.enforce_qos
}

/// From the output of `sacctmgr dump`, with its warnings.
pub fn from_dump(state: &State, dump: &str) -> Result<(pb::AccountsChange, Vec<String>), String> {
    let root = state.authorize(&root()).map_err(|refusal| refusal.details.join("; "))?;
    let manager = Manager::new(state.accounting_records(&root), state.site().config());
    let plan = Load::default().plan(&manager, Some(dump), None).map_err(|failure| failure.to_string())?;
    Ok((plan.change, plan.warnings))
}

/// One share for each account and for each user in it, every QOS for everyone, and no limits.
pub fn from_trace(state: &State, trace: &Trace) -> pb::AccountsChange {
    let directory = state.directory();
    let members: BTreeSet<_> = trace.jobs.iter().map(|job| (account_of(job), user_of(job))).collect();
    let qos: BTreeSet<_> =
        trace.jobs.iter().map(|job| &*job.qos).chain([NORMAL_QOS]).filter(|q| !q.is_empty()).collect();
    let association = |account: &str| pb::Association { account: account.into(), shares: 1, ..Default::default() };

    let mut records = Vec::new();
    for &name in qos.iter().filter(|name| directory.qos(name).is_none()) {
        records.push(Kind::Qos(pb::Qos { name: name.into(), ..Default::default() }));
    }
    for name in members.iter().map(|(account, _)| *account).dedup().filter(|name| *name != ROOT_ACCOUNT) {
        records.push(Kind::Account(pb::Account { name: name.into(), ..Default::default() }));
        records.push(Kind::Association(pb::Association { parent: ROOT_ACCOUNT.into(), ..association(name) }));
    }
    for &(account, name) in
        members.iter().unique_by(|(_, user)| user).filter(|(_, user)| directory.user(user).is_none())
    {
        records.push(Kind::User(pb::AccountUser {
            name: name.into(),
            default_account: account.into(),
            ..Default::default()
        }));
    }
    for &(account, user) in members.iter().filter(|(account, user)| directory.find(account, user, "").is_none()) {
        let qos = Some(pb::NameList { names: qos.iter().map(|&name| name.into()).collect() });
        records.push(Kind::Association(pb::Association { user: user.into(), qos, ..association(account) }));
    }
    let added = |kind| pb::AccountEdit { before: None, after: Some(pb::AccountingRecord { kind: Some(kind) }) };
    pb::AccountsChange { edits: records.into_iter().map(added).collect(), usage: Vec::new() }
}
