use std::ffi::OsString;

use itertools::Itertools;
use muster_slurm::getopt::{self, Error, NO_SHORT, Opt, Order, Value};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::spelling::{Speller, speller};

/// Each action is the length of the shortest abbreviation.
const TABLE: &[Opt<usize>] = &[
    Opt::flag('H', "hold", 1, ""),
    Opt::optional('k', "no-kill", "off", 3, ""),
    Opt::value('N', "nodes", "N", 3, ""),
    Opt::value('t', "time", "TIME", 4, ""),
    Opt::value(NO_SHORT, "time-min", "TIME", 5, ""),
];

/// `value` is not empty.
pub fn spell(opt: &Opt<usize>, value: Option<&str>, speller: &mut Speller) -> Vec<String> {
    let is_long = opt.short == NO_SHORT || speller.pick(&[true, false]);
    let name =
        if is_long { format!("--{}", speller.abbreviation(opt.long, opt.action)) } else { format!("-{}", opt.short) };
    match (value, opt.value) {
        (None, _) => vec![name],
        (Some(value), Value::Required(_)) if speller.pick(&[false, true]) => vec![name, value.into()],
        (Some(value), _) => vec![format!("{name}{}{value}", if is_long { "=" } else { "" })],
    }
}

proptest! {
    #[test]
    fn every_spelling_gives_the_same_options(
        uses in vec((0..TABLE.len(), "[-=aHé ]{1,4}", any::<bool>(), prop::option::of("-|[a=][-a]?")), 0..6),
        last in vec("[-a]{0,3}", 0..3),
        mut speller in speller(),
    ) {
        let (mut words, mut options, mut operands) = (Vec::new(), Vec::new(), Vec::new());
        for (at, value, is_given, operand) in uses {
            let opt = &TABLE[at];
            let value = Some(value).filter(|_| matches!((opt.value, is_given), (Value::Required(_), _) | (Value::Optional(_), true)));
            let mut spelled = spell(opt, value.as_deref(), &mut speller);
            if !spelled[0].starts_with("--") && speller.pick(&[false, true]) {
                spelled[0].insert(1, 'H');
                options.push(("hold", None));
            }
            options.push((opt.long, value.map(OsString::from)));
            words.extend(spelled.into_iter().chain(operand.clone()));
            operands.extend(operand);
        }
        let words = words.into_iter().chain(["--".into()]).chain(last.clone()).map_into().collect_vec();
        let parsed = getopt::parse(TABLE, &words, Order::Anywhere)?;
        prop_assert_eq!(parsed.options.into_iter().map(|given| (given.opt.long, given.value)).collect_vec(), options);
        prop_assert_eq!(parsed.operands, operands.into_iter().chain(last).map(OsString::from).collect_vec());
    }
}

#[test]
fn a_prefix_that_is_too_short_is_ambiguous() {
    for opt in TABLE {
        for length in 1..opt.action {
            let parsed = getopt::parse(TABLE, &[format!("--{}=1", &opt.long[..length]).into()], Order::Anywhere);
            let is_time = &opt.long[..length] == "time";
            assert_eq!(matches!(parsed, Err(Error::Ambiguous { .. })), !is_time, "{}", &opt.long[..length]);
        }
    }
}
