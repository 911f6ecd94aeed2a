//! Writes `docs/slurm-compatibility.md` from the tables of options and keys, and checks that it is up to date.

use std::fs;
use std::path::Path;

use itertools::Itertools;

use super::{Effect, Manual};
use crate::conf::keys::{Key, Rule, Support, TABLES, Table};

const INTRODUCTION: &str = "\
# Slurm compatibility

What Muster does with each of Slurm's options and configuration keys. [Differences from Slurm](slurm-differences.md) says
where behaviour differs on purpose. `make docs` writes this page from the tables that the commands parse with.

## Options

A command's `--help` and manual page say what its options do. A long option may be cut to any prefix that is not
ambiguous. An option that is not on this page, such as one of a site's SPANK plugins, is refused as unrecognized.
";

const LACKING: &str = "\
### Options that fall short

`salloc`, `sbatch` and `srun` warn of an option that has no effect. A refused option ends the command with an error that
names it.

| Options | Commands | In Muster | Note |
| --- | --- | --- | --- |";

const KEYS: &str = "\
## Configuration keys

`muster check` sorts the keys of a file in the same way. A key is *not needed* where Muster reaches the same end without
it, and *not supported* where something that the site asked for will not happen. `KEY=VALUE` names the values that ask
for nothing beyond what Muster does anyway.
";

/// Fills lines of up to 120 columns.
fn paragraph(text: &str) -> String {
    let mut lines = vec![String::new()];
    for word in text.split(' ') {
        match lines.last_mut().unwrap() {
            line if line.is_empty() => *line += word,
            line if line.len() + word.len() < 120 => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines.join("\n") + "\n"
}

fn row<const N: usize>(cells: [&str; N]) -> String {
    format!("| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn command(manual: &Manual) -> String {
    let working = manual.options.iter().filter(|opt| opt.action == Effect::Works);
    let mut parts = vec![
        format!("### {}\n", manual.name),
        paragraph(&format!("Implemented: {}", working.map(|opt| format!("`--{}`", opt.long)).join(" "))),
    ];
    if !manual.variables.is_empty() {
        let names = manual.variables.iter().map(|(name, _)| format!("`{name}`")).sorted().join(" ");
        parts.push(paragraph(&format!("Variables that stand for options: {names}")));
    }
    parts.join("\n")
}

/// A row for the options that fare alike in the same commands.
fn lacking(manuals: &[Manual]) -> String {
    let uses = manuals.iter().flat_map(|manual| manual.options.iter().map(move |opt| (manual.name, opt)));
    let verdicts = uses.filter_map(|(command, opt)| match opt.action {
        Effect::Works => None,
        Effect::Partly(note) => Some(((opt.long, "in part", note), command)),
        Effect::Ignored(note) => Some(((opt.long, "no effect", note), command)),
        Effect::Refused(note) => Some(((opt.long, "refused", note), command)),
    });
    let alike = verdicts.into_group_map().into_iter().sorted();
    let alike = alike.map(|((long, verdict, note), commands)| ((commands, verdict, note), format!("`--{long}`")));
    let rows = alike.into_group_map().into_iter().map(|(fate, options)| (options, fate)).sorted();
    let rows =
        rows.map(|(options, (commands, verdict, note))| row([&options.join(" "), &commands.join(", "), verdict, note]));
    format!("{LACKING}\n{}\n", rows.format("\n"))
}

fn words_of(key: Key) -> Option<&'static Table> {
    match key.rule {
        Rule::Whole(..) => None,
        Rule::Words(words) | Rule::Options(words) => Some(words),
    }
}

fn verdict(key: &Key) -> (&'static str, String) {
    match key.rule {
        Rule::Whole(Support::Honoured, note) => ("honoured", note.into()),
        Rule::Whole(Support::NotNeeded, note) => ("not needed", note.into()),
        Rule::Whole(Support::NotSupported, note) => ("**not supported**", note.into()),
        Rule::Words(words) | Rule::Options(words) => ("by value", format!("see Values of {}", words.name)),
    }
}

fn keys(title: &str, column: &str, table: &Table) -> String {
    let spelled = |key: Key| match key.idle_values().join("|") {
        idle if idle.is_empty() => format!("`{}`", key.name),
        idle => format!("`{}={idle}`", key.name),
    };
    let groups = table.keys().chunk_by(verdict);
    let mut rows =
        groups.into_iter().map(|((support, note), keys)| row([&keys.map(spelled).join(" "), support, &note]));
    format!("### {title} {}\n\n| {column} | In Muster | Note |\n| --- | --- | --- |\n{}\n", table.name, rows.join("\n"))
}

fn page() -> String {
    let manuals = super::all();
    let mut parts = vec![INTRODUCTION.to_owned(), lacking(&manuals)];
    parts.extend(manuals.iter().map(command));
    parts.push(KEYS.into());
    parts.extend(TABLES.iter().map(|table| keys("Keys in", "Keys", table)));
    let words = TABLES.iter().flat_map(|table| table.keys()).filter_map(words_of).unique_by(|words| words.name);
    parts.extend(words.sorted_by_key(|words| words.name).map(|words| keys("Values of", "Values", words)));
    parts.join("\n")
}

#[test]
fn the_compatibility_page_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/slurm-compatibility.md");
    let page = page();
    if std::env::var_os("MUSTER_WRITE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    let written = fs::read_to_string(&path).unwrap();
    let first = page.lines().zip_longest(written.lines()).find(|pair| pair.clone().both().is_none_or(|(a, b)| a != b));
    assert_eq!(first, None, "the tables (left) have changed since the page (right) was written; run `make docs`");
}
