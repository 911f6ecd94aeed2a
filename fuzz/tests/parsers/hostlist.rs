use itertools::Itertools;
use muster_slurm::hostlist::{compress, count_within, expand, sort};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::spelling::speller;

/// An entry's text, and the names that it stands for.
fn entry() -> impl Strategy<Value = (String, Vec<String>)> {
    let range = (0..110u32, 0..4u32, 0..4usize).prop_map(|(first, more, width)| {
        let numbers = (first..=first + more).map(|number| format!("{number:0width$}")).collect_vec();
        (if more == 0 { numbers[0].clone() } else { format!("{}-{}", numbers[0], first + more) }, numbers)
    });
    (vec(("[a-c.-]{1,2}", vec(range, 1..3)), 0..3), "[a-c]{1,2}[0-9]?").prop_map(|(groups, suffix)| {
        let (mut text, mut names) = (String::new(), vec![String::new()]);
        for (before, ranges) in groups {
            text += &format!("{before}[{}]", ranges.iter().map(|range| &range.0).join(","));
            let numbers = ranges.iter().flat_map(|range| &range.1);
            names = names
                .iter()
                .cartesian_product(numbers)
                .map(|(name, number)| format!("{name}{before}{number}"))
                .collect();
        }
        (text + &suffix, names.into_iter().map(|name| name + &suffix).collect())
    })
}

proptest! {
    #[test]
    fn a_list_is_the_product_of_its_groups(entries in vec(entry(), 0..4), mut speller in speller()) {
        let list = entries.iter().map(|entry| entry.0.clone() + speller.pick(&[",", " ", ", ", "\r\n", ",,"])).join("");
        let names = entries.into_iter().flat_map(|entry| entry.1).collect_vec();
        prop_assert_eq!(count_within(&list, usize::MAX), Ok(names.len()));
        prop_assert_eq!(expand(&list), Ok(names));
    }

    #[test]
    fn consecutive_names_in_any_order_sort_into_one_range(
        numbers in (0..1010u32, 1..30u32).prop_flat_map(|(first, more)| Just((first..=first + more).collect_vec()).prop_shuffle()),
        width in 0..5usize,
    ) {
        let mut names = numbers.iter().map(|number| format!("r1n{number:0width$}")).collect_vec();
        sort(&mut names);
        let (first, last) = numbers.iter().minmax().into_option().unwrap();
        prop_assert_eq!(compress(names), format!("r1n[{first:0width$}-{last:0width$}]"));
    }

    #[test]
    fn the_sorted_order_does_not_depend_on_the_given_one(mut names in vec("[ab019]{1,4}", 0..20)) {
        let mut reversed = names.iter().rev().cloned().collect_vec();
        sort(&mut names);
        sort(&mut reversed);
        prop_assert_eq!(names, reversed);
    }
}
