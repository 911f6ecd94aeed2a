//! Fair Tree: siblings are ordered by their share of the shares over their share of the usage, and users are ranked in a
//! walk of the tree in that order. It reads only replicated state, so every replica gets the same ranking.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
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

    /// None for root's.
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

    /// By name. An account with `Fairshare=parent` is no level: its children follow it, and count as its parent's.
    fn gather(&self, account: &str, children: &mut Vec<&'a pb::Association>) {
        for child in self.state.directory.children(account).sorted_by_key(|child| &child.account) {
            children.push(child);
            if is_skipped(child) {
                self.gather(&child.account, children);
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
        children.into_iter().map(measure).filter(|(_, child)| !is_skipped(child)).collect()
    }

    /// With `is_tied`, the first of them ties with the user who was ranked last.
    ///
    /// Slurm's manual says that tied accounts pool their children, but Slurm walks them one after the other, and this
    /// does as Slurm does.
    fn rank(&mut self, mut siblings: Vec<(Extended, &'a pb::Association)>, is_tied: bool) {
        siblings.sort_by_key(|(quotient, each)| (Reverse(*quotient), each.user.is_empty()));
        let mut previous = None;
        for (quotient, each) in siblings {
            let is_tied = previous.replace(quotient).map_or(is_tied, |previous| previous == quotient);
            if each.user.is_empty() {
                let children = self.measure_children(each);
                self.rank(children, is_tied);
                continue;
            }
            self.rank = if is_tied { self.rank } else { self.unranked };
            self.unranked -= 1;
            let factor = self.rank as f64 / self.users as f64;
            self.levels.entry(each.id).and_modify(|level| level.fair_share = Some(factor));
        }
    }
}

fn is_skipped(association: &pb::Association) -> bool {
    association.shares_parent && association.user.is_empty()
}
