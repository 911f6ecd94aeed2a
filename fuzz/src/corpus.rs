//! Where fuzzing starts: inputs, and words to put into them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use itertools::Itertools;

use crate::targets::FILE_MARK;
use crate::{TARGETS, Target};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// libFuzzer's limit is 64, with the frame.
const WORD_BYTES: usize = 48;
/// Where arithmetic and limits go wrong.
const NUMBERS: &str = "0 1 -1 255 4096 65535 65536 4000000 2147483647 2147483648 4294967294 4294967295 4294967296 \
    9223372036854775807 9999999999999999999 18446744073709551615 18446744073709551616 1e308 NaN";

/// What a target can take from the real material beside the repository, if that is there.
#[derive(Clone, Copy)]
pub enum Shared {
    Nothing,
    Configurations,
    Scripts,
    /// The transcripts' command lines for these commands.
    Commands(&'static [&'static str]),
}

fn paths(pattern: &str) -> Vec<PathBuf> {
    glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(ROOT))).into_iter().flatten().flatten().collect()
}

fn text(path: &PathBuf) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

impl Shared {
    pub fn inputs(self) -> Vec<String> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Configurations => paths("../shared/corpus/slurm-conf/*/slurm.conf").iter().map(site).collect(),
            Self::Scripts => paths("../shared/corpus/sbatch-headers/*.sbatch").iter().map(text).collect(),
            Self::Commands(names) => {
                let transcripts = paths("../shared/slurm-transcripts/*.txt").iter().map(text).join("\n");
                let commands =
                    transcripts.lines().filter_map(|line| line.split_once("$ ")).flat_map(|(_, line)| line.split(';'));
                let words = commands.filter_map(|command| muster_slurm::sacctmgr::split(command).ok());
                let wanted = words.filter(|words| words.first().is_some_and(|first| names.contains(&first.as_str())));
                wanted.map(|words| words.iter().map(|word| word.replace(' ', "\t")).join(" ")).unique().collect()
            }
        }
    }
}

/// A slurm.conf with the files beside it. Comments would only draw the mutations away.
fn site(main: &PathBuf) -> String {
    let others = fs::read_dir(main.with_file_name("")).into_iter().flatten().flatten().map(|entry| entry.path());
    let others = others.filter(|path| path != main).sorted();
    let others =
        others.map(|path| format!("{FILE_MARK}{}\n{}", path.file_name().unwrap_or_default().display(), text(&path)));
    let whole = text(main) + &others.collect::<String>();
    whole.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).join("\n")
}

/// The keywords in the string literals of a target's parsers, so that a new key or option is fuzzed as soon as it exists.
pub fn keywords(target: &Target) -> BTreeSet<String> {
    let files = target.sources.iter().flat_map(|pattern| paths(&format!("slurm/src/{pattern}.rs")));
    let mut words = BTreeSet::new();
    for source in files.filter(|path| !path.iter().skip_while(|part| *part != "slurm").any(|part| part == "tests")) {
        let source = text(&source).replace(r"\\", "").replace(r#"\""#, "").replace(r#"'"'"#, "");
        let product = source.split("\nmod tests {").next().unwrap_or_default();
        for literal in product.split('"').skip(1).step_by(2) {
            // In a sentence or a list, only what has capitals is likely to be a keyword.
            let is_keyword = |word: &&str| !literal.contains(' ') || word.contains(char::is_uppercase);
            let all = literal.split(|c: char| !c.is_ascii_alphanumeric() && !"-_/".contains(c));
            words
                .extend(all.filter(|word| (2..=WORD_BYTES).contains(&word.len())).filter(is_keyword).map(String::from));
        }
    }
    words
}

/// Each keyword, bare and in its frame, and the numbers.
pub fn dictionary(target: &Target) -> Vec<String> {
    let (before, after) = target.frame;
    let words = keywords(target).into_iter().flat_map(|word| [format!("{before}{word}{after}"), word]);
    words.chain(NUMBERS.split_whitespace().map_into()).unique().collect()
}

/// Writes `NAME/dictionary` and `NAME/seeds/*` for each target.
pub fn write(directory: &Path) -> io::Result<()> {
    for target in TARGETS {
        let seeds = directory.join(target.name).join("seeds");
        fs::create_dir_all(&seeds)?;
        for (number, seed) in
            target.samples.iter().map(|&sample| sample.into()).chain(target.shared.inputs()).enumerate()
        {
            fs::write(seeds.join(number.to_string()), seed)?;
        }
        let entries = dictionary(target).iter().map(|word| format!("\"{}\"\n", word.replace('\n', r"\x0a"))).join("");
        fs::write(seeds.with_file_name("dictionary"), entries)?;
    }
    Ok(())
}
