//! `#SBATCH` lines, with variables and the command line beside them.

use std::ffi::OsString;

use itertools::Itertools;
use muster_fuzz::targets::commands::batch;
use muster_slurm::getopt::{NO_SHORT, Opt};
use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::getopt::spell;
use crate::spelling::{Speller, speller};

/// Each with the length of an abbreviation that is enough, and a value in place of its help.
const OPTIONS: &[Opt<usize>] = &[
    Opt::value('a', "array", "", 3, "1-9%2"),
    Opt::value('C', "constraint", "", 6, "a&(b|c)"),
    Opt::value('c', "cpus-per-task", "", 10, "4"),
    Opt::flag('H', "hold", 3, ""),
    Opt::value('J', "job-name", "", 5, "it's #1"),
    Opt::value(NO_SHORT, "mem", "", 3, "4GB"),
    Opt::value('N', "nodes", "", 5, "1-2"),
    Opt::value('o', "output", "", 3, "a \"b\"/%j.out"),
    Opt::value('t', "time", "", 4, "1-12"),
];

fn quote(word: &str, speller: &mut Speller) -> String {
    let escape =
        |special: &str| word.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).join("");
    match speller.below(3) {
        0 if !word.contains([' ', '\t']) => escape("'\"#\\"),
        1 => format!("'{}'", escape("'\\")),
        _ => format!("\"{}\"", escape("\"\\")),
    }
}

fn args(words: impl IntoIterator<Item = String>) -> Vec<OsString> {
    words.into_iter().map_into().collect()
}

proptest! {
    #[test]
    fn a_header_asks_for_what_a_command_line_would(
        chosen in subsequence(OPTIONS.iter().collect_vec(), 0..=OPTIONS.len()).prop_shuffle(),
        mut speller in speller(),
    ) {
        let mut script = format!("{}#!/bin/sh\n#SBATCH", speller.byte_order_mark());
        for opt in &chosen {
            for word in spell(opt, Some(opt.help).filter(|value| !value.is_empty()), &mut speller) {
                script += &format!(" {}{}", speller.blanks(), quote(&word, &mut speller));
            }
            script += speller.pick(&["\n#SBATCH", "", " # it's -N9\n#SBATCH", "\n\n  # x\n##SBATCH -N9\n# SBATCH -N9\n#SBATCH"]);
        }
        script += "\ntrue\n#SBATCH -N9\n";
        let plain = chosen.iter().map(|opt| format!("--{}={}", opt.long, opt.help).trim_end_matches('=').into());
        prop_assert_eq!(batch(&[], &[], script.as_bytes()).unwrap(), batch(&args(plain), &[], b"#!/bin/sh\n").unwrap(), "{}", script);

        let (end, cause) = speller.pick(&[("\r\n", "DOS line breaks"), ("\r", "Mac line breaks")]);
        prop_assert!(batch(&[], &[], script.replace('\n', end).as_bytes()).unwrap_err().report("sbatch").contains(cause));
    }

    #[test]
    fn any_text_survives_quoting(comment in "[a \t'\"#\\\\$é-]{1,10}", mut speller in speller()) {
        let script = format!("#!/bin/sh\n#SBATCH --comment={}\n", quote(&comment, &mut speller));
        prop_assert_eq!(batch(&[], &[], script.as_bytes()).unwrap().comment, Some(comment));
    }

    #[test]
    fn the_command_line_beats_variables_and_they_the_script(minutes in prop::array::uniform3(prop::option::of(1..99u32))) {
        let [given, exported, written] = minutes;
        let variables = Vec::from_iter(exported.map(|minutes| ("SBATCH_TIMELIMIT".into(), minutes.to_string().into())));
        let script = format!("#!/bin/sh\n{}", written.map(|minutes| format!("#SBATCH -t 100 -t {minutes}")).unwrap_or_default());
        let request = batch(&args(given.map(|minutes| format!("-t{minutes}"))), &variables, script.as_bytes()).unwrap();
        prop_assert_eq!(request.time_limit, given.or(exported).or(written).map(|minutes| 60 * minutes));
    }
}
