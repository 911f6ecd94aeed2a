//! Fair Tree: siblings are ordered by their share of the shares over their share of the usage, and users are ranked in a
//! walk of the tree in that order. It reads only replicated state, so every replica gets the same ranking.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use muster_proto::pb;

use super::extended::Extended;
use super::{Directory, Holder};
use crate::state::State;

/// Where an association stands among its siblings.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub shares: f64,
    pub usage: f64,
    quotient: Extended,
    /// A user's factor.
    pub fair_share: Option<f64>,
}

impl Level {
    pub fn level_fs(&self) -> f64 {
        self.quotient.into()
    }
}

#[derive(Debug, Default)]
pub struct Ranking {
    levels: BTreeMap<u64, Level>,
}

struct Walk<'a> {
    state: &'a State,
    levels: BTreeMap<u64, Level>,
    users: usize,
    unranked: usize,
    rank: usize,
}

impl Ranking {
    pub fn new(state: &State) -> Self {
        let users = state.directory.associations().filter(|each| !each.user.is_empty()).count();
        let mut walk = Walk { state, levels: BTreeMap::new(), users, unranked: users, rank: users };
        let top = state.directory.association(Directory::ROOT).map(|root| walk.measure_children(root));
        walk.rank(top.unwrap_or_default(), false);
        Self { levels: walk.levels }
    }

    /// None for root's, and for an account that has its parent's share.
    pub fn level(&self, association: u64) -> Option<&Level> {
        self.levels.get(&association)
    }

    pub fn factor(&self, association: u64) -> f64 {
        self.level(association).and_then(|level| level.fair_share).unwrap_or(0.0)
    }
}

impl<'a> Walk<'a> {
    fn usage(&self, association: &pb::Association) -> Extended {
        Extended::whole(self.state.meters.get(&Holder::Association(association.id)).map_or(0, |meter| meter.ranked))
    }

    /// An account with `Fairshare=parent` is no level: its children count as its parent's.
    fn gather(&self, account: &str, children: &mut Vec<&'a pb::Association>) {
        for child in self.state.directory.children(account) {
            if child.shares_parent && child.user.is_empty() {
                self.gather(&child.account, children);
            } else {
                children.push(child);
            }
        }
    }

    fn measure_children(&mut self, account: &pb::Association) -> Vec<(Extended, &'a pb::Association)> {
        let mut children = Vec::new();
        self.gather(&account.account, &mut children);
        let all_shares: u64 = children.iter().filter(|each| !each.shares_parent).map(|c| u64::from(c.shares)).sum();
        let (all_usage, own_shares) = (self.usage(account), self.levels.get(&account.id).map_or(0.0, |own| own.shares));
        let measure = |child: &'a pb::Association| {
            let usage = if all_usage == Extended::ZERO { all_usage } else { self.usage(child).over(all_usage) };
            let shares = f64::from(child.shares) / all_shares.max(1) as f64;
            let (shares, quotient) = match child.shares_parent {
                true => (own_shares, Extended::INFINITY),
                false => (shares, Extended::fraction(shares).over(usage)),
            };
            self.levels.insert(child.id, Level { shares, usage: usage.into(), quotient, fair_share: None });
            (quotient, child)
        };
        children.into_iter().map(measure).collect()
    }

    /// With `is_tied`, the first of them ties with the user who was ranked last.
    fn rank(&mut self, mut siblings: Vec<(Extended, &'a pb::Association)>, mut is_tied: bool) {
        siblings.sort_by_key(|(quotient, _)| Reverse(*quotient));
        for equals in siblings.chunk_by(|a, b| a.0 == b.0) {
            let (accounts, users): (Vec<_>, Vec<_>) =
                equals.iter().map(|(_, each)| *each).partition(|each| each.user.is_empty());
            for user in users {
                self.rank = if is_tied { self.rank } else { self.unranked };
                let factor = self.rank as f64 / self.users as f64;
                self.levels.entry(user.id).and_modify(|level| level.fair_share = Some(factor));
                (self.unranked, is_tied) = (self.unranked - 1, true);
            }
            // Tied accounts pool their children.
            let pooled = accounts.into_iter().flat_map(|account| self.measure_children(account)).collect();
            self.rank(pooled, is_tied);
            is_tied = false;
        }
    }
}
