//! Whose usage gets a line in a report, and in what order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use muster_proto::ROOT_ACCOUNT as ROOT;
use muster_proto::pb::{self, accounting_record::Kind as Record};
use muster_proto::tres::{self, Tres};

use crate::options::sreport::{Kind, Sreport};

#[derive(Debug, Default)]
pub(super) struct Line {
    pub account: String,
    /// Empty for the sum of an account, or of the cluster.
    pub user: String,
    pub used: Tres,
}

/// `ranked_by` is the TRES that decides the order of users.
pub(super) fn lines(
    sreport: &Sreport,
    usage: &[pb::UsageLine],
    records: &[pb::AccountingRecord],
    ranked_by: &str,
) -> Vec<Line> {
    match sreport.kind {
        Kind::Utilization => vec![Line { used: sum(usage), ..Line::default() }],
        Kind::AccountsByUser => tree(sreport, usage, records),
        Kind::UsersByAccount => ranking(sreport, usage, ranked_by),
        Kind::TopUsers => ranking(sreport, usage, ranked_by).into_iter().take(sreport.top_count).collect(),
    }
}

fn add(sum: &mut Tres, amounts: &Tres) {
    amounts.iter().for_each(|(name, &amount)| tres::add(sum, name, amount));
}

fn sum<'a>(usage: impl IntoIterator<Item = &'a pb::UsageLine>) -> Tres {
    let mut sum = Tres::new();
    usage.into_iter().for_each(|line| add(&mut sum, &line.tres));
    sum
}

fn is_listed(list: &[String], name: &str) -> bool {
    list.is_empty() || list.iter().any(|listed| listed == name)
}

fn ranking(sreport: &Sreport, usage: &[pb::UsageLine], ranked_by: &str) -> Vec<Line> {
    let wanted = usage
        .iter()
        .filter(|line| is_listed(&sreport.users, &line.user) && is_listed(&sreport.accounts, &line.account));
    let groups = wanted.into_group_map_by(|line| (&line.user, (!sreport.group).then_some(&line.account)));
    let lines = groups.into_iter().map(|((user, _), parts)| Line {
        account: parts.iter().map(|part| &part.account).sorted().dedup().join(", "),
        user: user.clone(),
        used: sum(parts),
    });
    let rank = |line: &Line| (Reverse(line.used.get(ranked_by).copied()), line.user.clone(), line.account.clone());
    lines.filter(|line| !line.used.is_empty()).sorted_by_cached_key(rank).collect()
}

#[derive(Default)]
struct Branch<'a> {
    /// With all below it.
    used: Tres,
    users: BTreeMap<&'a str, Tres>,
}

/// Each account, then its users, then the accounts below it. One that has since been deleted stands under root, and
/// jobs without an account count as root's.
fn tree(sreport: &Sreport, usage: &[pb::UsageLine], records: &[pb::AccountingRecord]) -> Vec<Line> {
    let parents: HashMap<&str, &str> = records
        .iter()
        .filter_map(|record| match &record.kind {
            Some(Record::Association(each)) if !each.parent.is_empty() => Some((&*each.account, &*each.parent)),
            _ => None,
        })
        .collect();
    let parent = |account: &str| (account != ROOT).then(|| parents.get(account).copied().unwrap_or(ROOT));
    let mut branches = BTreeMap::<&str, Branch>::new();
    for line in usage.iter().filter(|line| !line.tres.is_empty()) {
        let account = if line.account.is_empty() { ROOT } else { &line.account };
        add(branches.entry(account).or_default().users.entry(&line.user).or_default(), &line.tres);
        for above in std::iter::successors(Some(account), |account| parent(account)) {
            add(&mut branches.entry(above).or_default().used, &line.tres);
        }
    }
    let children = branches.keys().filter_map(|&account| Some((parent(account)?, account))).into_group_map();
    let mut lines = Vec::new();
    // With its depth, once it or an account above it has been asked for.
    let mut coming = vec![(ROOT, None)];
    while let Some((account, depth)) = coming.pop() {
        let Some(branch) = branches.remove(account) else { continue };
        let depth: Option<usize> = depth.or(is_listed(&sreport.accounts, account).then_some(0));
        let below = children.get(account).into_iter().flatten().rev();
        coming.extend(below.map(|&child| (child, depth.map(|depth| depth + 1))));
        let Some(depth) = depth else { continue };
        let line = |depth: usize, user: &str, used| Line {
            account: " ".repeat(if sreport.tree { depth } else { 0 }) + account,
            user: user.into(),
            used,
        };
        if sreport.users.is_empty() {
            lines.push(line(depth, "", branch.used));
        }
        let users = branch.users.into_iter().filter(|(user, _)| is_listed(&sreport.users, user));
        lines.extend(users.map(|(user, used)| line(depth + 1, user, used)));
    }
    lines
}
