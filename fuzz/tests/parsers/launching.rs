//! File patterns and `--multi-prog`.

use itertools::Itertools;
use muster_fuzz::world;
use muster_slurm::file_pattern::{Destination, StepPlace, destination, step_path};
use muster_slurm::multi_prog;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::spelling::speller;

proptest! {
    #[test]
    fn a_pattern_is_its_pieces_in_turn(pieces in vec(("[a-z./]{0,2}", prop::option::of(0..14usize), "[jAtnsNux%]"), 1..6)) {
        let (mut pattern, mut expected) = ("/".to_owned(), "/".to_owned());
        for (text, width, symbol) in &pieces {
            let padded = |number: u32| format!("{number:00$}", width.unwrap_or(0).min(10));
            pattern += &format!("{text}%{}{symbol}", width.iter().join(""));
            expected += text;
            expected += &match symbol.as_str() {
                "j" | "A" => padded(27),
                "t" => padded(12),
                "n" => padded(1),
                "s" => padded(3),
                "N" => "host".into(),
                "u" => "alice".into(),
                "x" => "naïve".into(),
                _ => "%".into(),
            };
        }
        let place = StepPlace { step: 3, rank: 12, node: 1, host: "host" };
        prop_assert_eq!(step_path(&pattern, &world::jobs()[0], &place).into_os_string(), expected.as_str());
        let differs = pieces.iter().any(|(.., symbol)| "tnN".contains(symbol));
        prop_assert_eq!(matches!(destination(Some(&pattern)), Destination::TaskFiles(_)), differs);
    }

    #[test]
    fn each_rank_runs_the_line_that_names_it(owners in vec(0..4usize, 1..16), word in "[a %to\"#\\\\]{0,6}", mut speller in speller()) {
        // The ranks of program 0 are left to `*`.
        let mut content = speller.byte_order_mark().to_owned();
        for program in owners.iter().unique() {
            let runs = owners.iter().positions(|owner| owner == program).map(|rank| (rank, rank));
            let runs = runs.coalesce(|a, b| if a.1 + 1 == b.0 { Ok((a.0, b.1)) } else { Err((a, b)) });
            let ranks = if *program == 0 { "*".into() } else { runs.map(|(first, last)| format!("{first}-{last}")).join(",") };
            let gap = speller.pick(&[" ", "\t", " \\\n"]);
            content += &format!("{}{ranks} p{program}{gap}%t.%o '{word}'\n{}", speller.blanks(), speller.pick(&["", "\n", "# x\n"]));
        }
        let (content, tasks) = (content.replace('\n', speller.line_end()), owners.len() as u32);
        let programs = multi_prog::parse(content.as_bytes(), &["%t".into()], tasks).unwrap();
        let positions = multi_prog::positions(&programs, tasks);
        for (rank, &program) in owners.iter().enumerate() {
            let offset = owners[..rank].iter().filter(|&&owner| program == 0 || owner == program).count();
            let words = [format!("p{program}"), format!("{rank}.{offset}"), word.clone(), "%t".into()].map(String::into_bytes);
            prop_assert_eq!(multi_prog::arguments(&programs, rank as u32), Some((positions[rank] as usize, words.to_vec())));
        }
    }
}
