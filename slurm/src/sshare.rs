//! What `sshare` prints: a row for each association, in the order of the tree.

use std::collections::BTreeMap;

use itertools::Itertools;
use muster_proto::pb::{self, Association, LimitKind, ShareView};

use crate::options::Error;
use crate::options::sshare::Sshare;
use crate::output::ruled::{self, Field, Parting, Ruled, Value};
use crate::sacctmgr::indents;
use crate::tres;

#[derive(Clone, Copy, Debug)]
enum Cell {
    Account,
    Cluster,
    EffectiveUsage,
    FairShare,
    Budget,
    Minutes,
    Id,
    Level,
    NormalizedShares,
    NormalizedUsage,
    Partition,
    Shares,
    Usage,
    RunMinutes,
    User,
}

const FIELDS: &[Field<Cell>] = &[
    ("Account", -20, Cell::Account),
    ("Cluster", 10, Cell::Cluster),
    ("EffectvUsage", 13, Cell::EffectiveUsage),
    ("FairShare", 10, Cell::FairShare),
    ("GrpTRESMins", 30, Cell::Budget),
    ("GrpTRESRaw", 30, Cell::Minutes),
    ("ID", 6, Cell::Id),
    ("LevelFS", 10, Cell::Level),
    ("NormShares", 11, Cell::NormalizedShares),
    ("NormUsage", 11, Cell::NormalizedUsage),
    ("Partition", 12, Cell::Partition),
    ("RawShares", 10, Cell::Shares),
    ("RawUsage", 11, Cell::Usage),
    ("TRESRunMins", 30, Cell::RunMinutes),
    ("User", 10, Cell::User),
];

/// What `--helpformat` prints.
pub fn field_names() -> String {
    ruled::field_names(FIELDS, 17)
}

fn format(options: &Sshare) -> String {
    let partition = if options.partitions { "Partition," } else { "" };
    let rest = match options.long {
        true => "NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins",
        false => "EffectvUsage,FairShare",
    };
    match options.format.as_slice() {
        [] => format!("Account,User,{partition}RawShares,NormShares,RawUsage,{rest}"),
        lists => lists.join(","),
    }
}

/// With an exponent, if it would not fit otherwise.
fn fraction(number: Option<f64>, room: usize) -> Value<'static> {
    let Some(number) = number else { return Value::EMPTY };
    let plain = format!("{number:.6}");
    let short = format!("{number:.*e}", room.saturating_sub("0.e+00".len()));
    match short.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if room > 0 && plain.len() > room => Value::Figure(format!("{digits}e{power:+03}")),
        _ => Value::Figure(plain),
    }
}

pub fn table(options: &Sshare, views: &[ShareView], site: &pb::SiteConfig) -> Result<String, Error> {
    let columns = ruled::columns(FIELDS, &format(options))?;
    let table = Ruled { columns, parting: options.parting, ..Ruled::default() };
    let is_chosen = |Association { account, user, .. }: &Association| {
        let is_wanted = match user.as_str() {
            "" => !options.only_users,
            _ => options.all_users || options.users.iter().any(|name| name.eq_ignore_ascii_case(user)),
        };
        is_wanted && (options.accounts.is_empty() || options.accounts.contains(account))
    };
    let rows = views.iter().filter_map(|view| Some((view, view.association.as_ref().filter(|it| is_chosen(it))?)));
    let tracked = tres::tracked(site);
    let minutes = |amounts: &BTreeMap<String, u64>| {
        Value::text(tracked.iter().map(|(_, name)| format!("{name}={}", amounts.get(*name).unwrap_or(&0))).join(","))
    };
    let mut out = if options.no_header { String::new() } else { table.header() };
    for ((view, association), indent) in rows.clone().zip(indents(rows.map(|row| row.1))) {
        let is_root = association.user.is_empty() && association.parent.is_empty();
        table.push_row(&mut out, |column| {
            let room = if matches!(table.parting, Parting::Padded) { column.width.unsigned_abs() as usize } else { 0 };
            match column.cell {
                Cell::Account => Value::written(format!("{}{}", " ".repeat(indent), association.account)),
                Cell::Cluster => Value::text(&site.cluster_name),
                Cell::EffectiveUsage => fraction(Some(view.effective_usage), room),
                Cell::FairShare => fraction(view.fair_share, room),
                Cell::Budget => Value::written(budget(association, &tracked)),
                Cell::Minutes => minutes(&view.tres_minutes),
                Cell::Id => Value::figure(association.id),
                Cell::Level => fraction(view.level_fs.filter(|_| !association.shares_parent), room),
                Cell::NormalizedShares => fraction(Some(view.normalized_shares), room),
                Cell::NormalizedUsage => fraction(Some(view.normalized_usage).filter(|_| !is_root), room),
                Cell::Partition => Value::written(&association.partition),
                Cell::Shares if is_root => Value::EMPTY,
                Cell::Shares if association.shares_parent => Value::text("parent"),
                Cell::Shares => Value::figure(association.shares),
                Cell::Usage => Value::figure(view.raw_usage),
                Cell::RunMinutes => minutes(&view.tres_run_minutes),
                Cell::User => Value::written(&association.user),
            }
        });
    }
    Ok(out)
}

/// `GrpTRESMins`, in the order of the TRES' ids.
fn budget(association: &Association, tracked: &[(u32, &str)]) -> String {
    let limits = association.limits.iter().filter(|limit| limit.kind() == LimitKind::GrpTresMins);
    let limits = limits.sorted_by_key(|limit| tracked.iter().position(|(_, name)| *name == limit.tres));
    limits.map(|limit| format!("{}={}", limit.tres, limit.value)).join(",")
}
