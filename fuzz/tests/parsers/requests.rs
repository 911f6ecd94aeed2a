//! Constraints, arrays, dependencies, GRES and licenses.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use muster_proto::limits::NESTING;
use muster_proto::pb::{self, ConstraintKind, DependencyKind};
use muster_slurm::output::text::task_set;
use muster_slurm::request::{self, parse_targets};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use crate::spelling::{Speller, speller};

macro_rules! parse {
    ($field:ident, $text:expr) => {
        request::parse(&pb::JobRequest { $field: Some($text.into()), ..Default::default() })
            .map(|parsed| parsed.$field.unwrap())
    };
}

/// Each term but the first is joined to all before it, by `&` if its flag is set.
#[derive(Clone, Debug)]
enum Formula {
    Feature(u8),
    Chain(Vec<(bool, Formula)>),
}

fn formula() -> impl Strategy<Value = Formula> {
    (0..4u8)
        .prop_map(Formula::Feature)
        .prop_recursive(3, 16, 4, |inner| vec((any::<bool>(), inner), 1..5).prop_map(Formula::Chain))
}

impl Formula {
    /// For a node that has the features whose bits are set.
    fn holds(&self, node: u8) -> bool {
        match self {
            Self::Feature(bit) => node >> bit & 1 == 1,
            Self::Chain(terms) => terms[1..].iter().fold(terms[0].1.holds(node), |so_far, (both, term)| {
                if *both { so_far && term.holds(node) } else { so_far || term.holds(node) }
            }),
        }
    }

    fn text(&self, speller: &mut Speller) -> String {
        let terms = match self {
            Self::Feature(bit) => return format!("{}f{bit}{}", speller.blanks(), speller.blanks()),
            Self::Chain(terms) => terms,
        };
        let term = |(both, term): &(bool, Self)| {
            format!("{}{}", if *both { speller.pick(&["&", ","]) } else { "|" }, term.text(speller))
        };
        format!("({})", &terms.iter().map(term).join("")[1..])
    }
}

fn holds(constraint: &pb::Constraint, node: u8) -> bool {
    match constraint.kind() {
        ConstraintKind::Feature => Formula::Feature(constraint.feature[1..].parse().unwrap()).holds(node),
        ConstraintKind::All => constraint.terms.iter().all(|term| holds(term, node)),
        ConstraintKind::Any | ConstraintKind::Same => constraint.terms.iter().any(|term| holds(term, node)),
    }
}

fn dependency() -> impl Strategy<Value = (&'static str, pb::Dependency)> {
    let kinds = vec![
        ("after", DependencyKind::After),
        ("afterany", DependencyKind::AfterAny),
        ("afterok", DependencyKind::AfterOk),
        ("afternotok", DependencyKind::AfterNotOk),
        ("aftercorr", DependencyKind::AfterCorresponding),
    ];
    (prop::sample::select(kinds), 1..5u64, prop::option::of(0..3u32), 0..3u32).prop_map(
        |((name, kind), job, task, minutes)| {
            let delay = if kind == DependencyKind::After { 60 * minutes } else { 0 };
            (name, pb::Dependency { kind: kind.into(), job, task, delay, ..Default::default() })
        },
    )
}

proptest! {
    #[test]
    fn a_constraint_picks_the_nodes_that_its_formula_does(formula in formula(), count in 0..3u32, mut speller in speller()) {
        let text = formula.text(&mut speller);
        let text = speller.pick(&[text.clone(), format!("[{text}]")]) + &if count > 0 { format!("*{count}") } else { String::new() };
        let constraint = parse!(constraint, &text).unwrap();
        prop_assert_eq!(constraint.node_count, count);
        prop_assert!((0..16).all(|node| holds(&constraint, node) == formula.holds(node)), "{}", text);
    }

    #[test]
    fn a_constraint_nests_just_to_the_limit(depth in 0..2 * NESTING) {
        let brackets = format!("{}a{}", "(".repeat(depth), ")".repeat(depth));
        let alternation = ["&a", "|a"].into_iter().cycle().take(depth).fold("a".to_owned(), |text, term| text + term);
        for text in [brackets, alternation] {
            prop_assert_eq!(parse!(constraint, text).is_ok(), depth <= NESTING);
        }
    }

    #[test]
    fn a_printed_array_reads_back(sparse in btree_set(0..60u32, 1..30), step in 1..5usize, throttle in 0..9u32) {
        let indices: BTreeSet<_> = sparse.into_iter().chain((70..130).step_by(step)).collect();
        let text = task_set(&pb::TaskSet::from_ascending(indices.clone()));
        let array = parse!(array, format!("{text}%{throttle}")).unwrap();
        prop_assert_eq!(array.throttle, throttle);
        prop_assert!(array.tasks.as_ref().unwrap().iter().eq(indices));
        prop_assert_eq!(parse_targets(&format!("7_[{text}%{throttle}]")), Ok(vec![pb::JobTarget { id: 7, tasks: array.tasks, component: None }]));
    }

    #[test]
    fn dependencies_keep_their_order_and_count_once(clauses in vec(dependency(), 2..8), any: bool, mut speller in speller()) {
        let mut text = String::new();
        for (at, (name, clause)) in clauses.iter().enumerate() {
            // A second job of one kind may share its word.
            if at == 0 || clauses[at - 1].0 != *name || speller.pick(&[true, false]) {
                text += &format!("{}{}{}", if any { '?' } else { ',' }, speller.blanks(), speller.case(name));
            }
            text += &format!(":{}", clause.job);
            text.extend(clause.task.map(|task| format!("_{task}")));
            text.extend((clause.delay > 0).then(|| format!("+{}", clause.delay / 60)));
        }
        let clauses = clauses.into_iter().map(|(_, clause)| clause).unique().collect();
        prop_assert_eq!(parse!(dependency, &text[1..]), Ok(pb::Dependencies { clauses, any: text[1..].contains('?') }));
    }

    #[test]
    fn the_last_count_of_a_gres_holds(items in vec(("gpu|nic", "|a100|2080ti", 0..4u64), 1..6), mut speller in speller()) {
        let spell = |(name, model, count): &(String, String, u64)| {
            let count = if *count == 1 { speller.pick(&["1", ""]).into() } else { count.to_string() };
            let parts = [name, model, &count].into_iter().filter(|part| !part.is_empty()).join(":");
            format!("{}{parts}{}", speller.pick(&["", "gres:", "gres/"]), speller.blanks())
        };
        let read = parse!(gres_per_node, items.iter().map(spell).join(",")).unwrap().gres;
        let last: BTreeMap<_, _> = items.into_iter().map(|(name, model, count)| ((name, model), count)).collect();
        let read = read.into_iter().map(|gres| ((gres.name, gres.model), gres.count)).sorted();
        prop_assert!(read.eq(last.into_iter().filter(|(_, count)| *count > 0)));
    }

    #[test]
    fn counts_of_a_license_add_up(items in vec(("a|b|c@db", 1..9u64), 1..6), mut speller in speller()) {
        let text = items.iter().map(|(name, count)| format!("{name}{}{count}", speller.pick(&[':', '*']))).join(",");
        let read = parse!(licenses, text).unwrap().licenses.into_iter().map(|license| (license.name, license.count));
        prop_assert!(read.sorted().eq(items.into_iter().into_grouping_map().sum().into_iter().sorted()));
    }
}
