//! `--constraint`, rewritten as alternatives that the choice of nodes can try one at a time.

use std::sync::Arc;

use muster_proto::limits::NESTING;
use muster_proto::pb::{self, Cause, ConstraintKind};

use crate::site::Site;

/// Brackets multiply, so their product needs a bound.
const MAX_ALTERNATIVES: usize = 1024;

/// A condition on one node's features.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Features {
    Has(String),
    All(Vec<Features>),
    Any(Vec<Features>),
}

impl Features {
    pub fn matches(&self, node: &pb::NodeConfig) -> bool {
        match self {
            Self::Has(feature) => node.features.contains(feature),
            Self::All(terms) => terms.iter().all(|term| term.matches(node)),
            Self::Any(terms) => terms.iter().any(|term| term.matches(node)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Alternative {
    /// What each of the job's nodes must have. Shared, since brackets repeat it in each alternative.
    pub every: Vec<Arc<Features>>,
    /// What at least so many of them must have.
    pub counted: Vec<(Arc<Features>, u32)>,
    /// It comes from `--prefer`.
    pub is_preferred: bool,
}

pub fn alternatives(constraint: Option<&pb::Constraint>, site: &Site) -> Result<Vec<Alternative>, pb::Refusal> {
    let Some(constraint) = constraint else { return Ok(vec![Alternative::default()]) };
    // This checks every name and the depth, so that `expand` need not.
    features(constraint, site, 0)?;
    expand(constraint, site)
}

fn features(term: &pb::Constraint, site: &Site, depth: usize) -> Result<Features, pb::Refusal> {
    // Each level of parentheses may hold both an AND and an OR.
    if depth > 2 * (NESTING + 1) {
        return Err(Cause::InvalidFeature.because(format!("the constraint nests more than {NESTING} deep")));
    }
    let terms = || term.terms.iter().map(|term| features(term, site, depth + 1)).collect::<Result<_, _>>();
    match term.kind() {
        ConstraintKind::Feature if site.has_feature(&term.feature) => Ok(Features::Has(term.feature.clone())),
        ConstraintKind::Feature => {
            Err(Cause::InvalidFeature.because(format!("no node has the feature {}", term.feature)))
        }
        ConstraintKind::All => terms().map(Features::All),
        ConstraintKind::Any | ConstraintKind::Same => terms().map(Features::Any),
    }
}

/// Whether each node can be judged without looking at the others.
fn is_per_node(term: &pb::Constraint) -> bool {
    term.node_count == 0 && term.kind() != ConstraintKind::Same && term.terms.iter().all(is_per_node)
}

fn expand(term: &pb::Constraint, site: &Site) -> Result<Vec<Alternative>, pb::Refusal> {
    if term.node_count > 0 {
        let counted = vec![(features(term, site, 0)?.into(), term.node_count)];
        return Ok(vec![Alternative { counted, ..Default::default() }]);
    }
    if is_per_node(term) || term.terms.is_empty() {
        return Ok(vec![Alternative { every: vec![features(term, site, 0)?.into()], ..Default::default() }]);
    }
    let too_many =
        || Cause::InvalidFeature.because(format!("the constraint has more than {MAX_ALTERNATIVES} alternatives"));
    if term.kind() != ConstraintKind::All {
        let mut all = Vec::new();
        for term in &term.terms {
            all.extend(expand(term, site)?);
            if all.len() > MAX_ALTERNATIVES {
                return Err(too_many());
            }
        }
        return Ok(all);
    }
    let (plain, others): (Vec<_>, Vec<_>) = term.terms.iter().partition(|term| is_per_node(term));
    if others.len() > NESTING {
        return Err(
            Cause::InvalidFeature.because(format!("the constraint has more than {NESTING} brackets and counts"))
        );
    }
    let plain = plain.into_iter().map(|term| features(term, site, 0)).collect::<Result<_, _>>()?;
    let mut product = vec![Alternative { every: vec![Features::All(plain).into()], ..Default::default() }];
    for term in others {
        let choices = expand(term, site)?;
        if product.len() * choices.len() > MAX_ALTERNATIVES {
            return Err(too_many());
        }
        product = itertools::iproduct!(&product, &choices)
            .map(|(a, b)| Alternative {
                is_preferred: false,
                every: [&a.every[..], &b.every[..]].concat(),
                counted: [&a.counted[..], &b.counted[..]].concat(),
            })
            .collect();
    }
    Ok(product)
}
