//! Manual pages, in roff.

use anyhow::Result;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use itertools::Itertools;
use muster_slurm::manual::{Effect, Manual};

const SOURCE: &str = concat!("Muster ", env!("CARGO_PKG_VERSION"));

/// The file name and the page of `muster`, and of each subcommand.
pub fn of_muster(muster: clap::Command) -> Result<Vec<(String, String)>> {
    let mut muster = muster.disable_help_subcommand(true);
    muster.build();
    let (mut commands, mut pages) = (vec![muster], Vec::new());
    while let Some(command) = commands.pop() {
        commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
        let (man, mut page) = (Man::new(command).source(SOURCE), Vec::new());
        man.render(&mut page)?;
        pages.push((man.get_filename(), String::from_utf8(page)?));
    }
    Ok(pages)
}

pub fn of_slurm(manual: &Manual) -> String {
    let mut page = Roff::new();
    // Without a date, so that the pages depend only on the release.
    page.control("TH", [manual.name.to_uppercase().as_str(), "1", "\"\"", SOURCE]);
    page.control("SH", ["NAME"]).text([roman(format!("{} - {}", manual.name, manual.summary))]);
    page.control("SH", ["SYNOPSIS"]).text([bold(manual.name), roman(format!(" {}", manual.usage()))]);
    let description = format!(
        "This is Muster's {}. It takes the options of Slurm {}, and prints Slurm's messages. \
         A long option may be cut to any prefix that is not ambiguous.",
        manual.name,
        muster_slurm::SLURM_VERSION
    );
    page.control("SH", ["DESCRIPTION"]).text([roman(description)]);

    let offered = manual.offered().map(|opt| match opt.action {
        Effect::Partly(exception) => (opt.synopsis(), format!("{}; {exception}", opt.help)),
        _ => (opt.synopsis(), opt.help.to_owned()),
    });
    list(&mut page, "OPTIONS", offered);
    for (title, lines) in &manual.sections {
        page.control("SH", [title.to_uppercase().as_str()]).control("nf", []);
        for line in lines.lines() {
            page.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
        }
        page.control("fi", []);
    }
    let with_reason = |reason: fn(Effect) -> Option<&'static str>| {
        manual.options.iter().filter_map(move |opt| Some((opt.synopsis(), reason(opt.action)?.to_owned())))
    };
    let ignored = with_reason(|effect| if let Effect::Ignored(reason) = effect { Some(reason) } else { None });
    list(&mut page, "OPTIONS WITHOUT EFFECT", ignored);
    let refused = with_reason(|effect| if let Effect::Refused(reason) = effect { Some(reason) } else { None });
    list(&mut page, "REFUSED OPTIONS", refused);

    let variables = manual.variables.iter().sorted().map(|(name, long)| (name.to_string(), format!("as --{long}")));
    let socket = ("MUSTER_SOCKET".to_owned(), "the socket of this host's agent".to_owned());
    list(&mut page, "ENVIRONMENT", [socket].into_iter().chain(variables));
    page.control("SH", ["SEE ALSO"]).text([bold("muster"), roman("(1)")]);
    page.render()
}

/// A section of terms with their descriptions, unless there are none.
fn list(page: &mut Roff, title: &str, entries: impl Iterator<Item = (String, String)>) {
    for (index, (term, description)) in entries.enumerate() {
        if index == 0 {
            page.control("SH", [title]);
        }
        page.control("TP", []).text([bold(term)]).text([roman(description)]);
    }
}
