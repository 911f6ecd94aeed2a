//! Accounts, their users and limits, and fair share. `sacctmgr` changes them.

use axum::{Extension, Json};
use muster_proto::pb::{self, accounting_record::Kind, query_request::Query};
use serde::Serialize;
use utoipa::ToSchema;

use super::client::Client;
use super::{Answer, if_set};

#[derive(Serialize, ToSchema)]
struct Account {
    name: String,
    description: String,
    organization: String,
    coordinators: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct User {
    name: String,
    default_account: Option<String>,
    /// NONE, OPERATOR or ADMINISTRATOR
    admin_level: &'static str,
}

/// An account's place in the tree, or a user's in an account
#[derive(Serialize, ToSchema)]
struct Association {
    account: String,
    user: Option<String>,
    partition: Option<String>,
    /// Only an account's own has one
    parent: Option<String>,
    /// None for `Fairshare=parent`
    shares: Option<u32>,
    default_qos: Option<String>,
    /// Those that are set here, and not inherited
    limits: Vec<Limit>,
}

#[derive(Serialize, ToSchema)]
struct Qos {
    name: String,
    description: String,
    priority: u32,
    preempts: Vec<String>,
    limits: Vec<Limit>,
}

#[derive(Serialize, ToSchema)]
struct Limit {
    /// As `sacctmgr` spells it, such as `GrpTRES`
    name: &'static str,
    tres: Option<String>,
    value: u64,
}

#[derive(Default, Serialize, ToSchema)]
pub(super) struct Accounts {
    accounts: Vec<Account>,
    users: Vec<User>,
    associations: Vec<Association>,
    qos: Vec<Qos>,
}

fn limits(limits: &[pb::Limit], of_qos: bool) -> Vec<Limit> {
    limits
        .iter()
        .map(|limit| Limit { name: limit.kind().keyword(of_qos), tres: if_set(&limit.tres), value: limit.value })
        .collect()
}

impl From<pb::Association> for Association {
    fn from(it: pb::Association) -> Self {
        Self {
            shares: (!it.shares_parent).then_some(it.shares),
            limits: limits(&it.limits, false),
            account: it.account,
            user: if_set(it.user),
            partition: if_set(it.partition),
            parent: if_set(it.parent),
            default_qos: if_set(it.default_qos),
        }
    }
}

/// List accounts, users, associations and QOS
#[utoipa::path(get, path = "/accounts", tag = "accounts", responses((status = OK, body = Accounts)))]
pub(super) async fn list_accounts(client: Extension<Client>) -> Answer<Accounts> {
    let (_, records) = client.list(Query::Accounting(pb::Empty {}), |piece| piece.accounting).await?;
    let mut all = Accounts::default();
    for record in records.into_iter().filter_map(|record| record.kind) {
        match record {
            Kind::Account(pb::Account { name, description, organization, coordinators }) => {
                all.accounts.push(Account { name, description, organization, coordinators });
            }
            Kind::User(user) => {
                let admin_level = user.admin_level().as_str_name().trim_start_matches("ADMIN_LEVEL_");
                all.users.push(User { name: user.name, default_account: if_set(user.default_account), admin_level });
            }
            Kind::Association(association) => all.associations.push(association.into()),
            Kind::Qos(pb::Qos { name, description, priority, preempts, limits: set, .. }) => {
                all.qos.push(Qos { name, description, priority, preempts, limits: limits(&set, true) });
            }
        }
    }
    Ok(Json(all))
}

/// One line of `sshare`
#[derive(Serialize, ToSchema)]
struct Share {
    association: Association,
    /// 0 for root
    depth: u32,
    /// Its part of the shares of its level
    normalized_shares: f64,
    /// Decayed billing seconds
    raw_usage: u64,
    /// Its part of the usage of its level
    effective_usage: f64,
    /// Only a user has one
    fair_share: Option<f64>,
    /// Shares over usage. None without usage
    level_fs: Option<f64>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Shares {
    /// Depth first
    shares: Vec<Share>,
}

/// Show the fair-share tree
#[utoipa::path(get, path = "/shares", tag = "accounts", responses((status = OK, body = Shares)))]
pub(super) async fn list_shares(client: Extension<Client>) -> Answer<Shares> {
    let (_, views) = client.list(Query::Shares(pb::Empty {}), |piece| piece.shares).await?;
    let share = |view: pb::ShareView| {
        let pb::ShareView { depth, normalized_shares, raw_usage, effective_usage, fair_share, level_fs, .. } = view;
        let (association, level_fs) =
            (view.association.unwrap_or_default().into(), level_fs.filter(|ratio| ratio.is_finite()));
        Share { association, depth, normalized_shares, raw_usage, effective_usage, fair_share, level_fs }
    };
    Ok(Json(Shares { shares: views.into_iter().map(share).collect() }))
}
