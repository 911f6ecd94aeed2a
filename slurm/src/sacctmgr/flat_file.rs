//! The lines of Slurm's flat-file format: `TITLE - NAME:KEY=VALUE:...`.

use muster_proto::limits::ACCOUNTING_NAME_BYTES;

use super::line::Term;
use super::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Title {
    Cluster,
    Parent,
    Account,
    User,
    /// Later releases of Slurm write these.
    Qos,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub number: usize,
    pub title: Title,
    /// In lower case, but for a user's.
    pub name: String,
    pub terms: Vec<Term>,
}

/// With their numbers, whichever way they end.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let all = (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')));
    all.map(|(number, line)| (number, line.trim())).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

pub(super) fn at_line(number: usize, failure: impl Into<Failure>) -> Failure {
    let cause = failure.into().error;
    let cause = cause.trim_start().trim_start_matches("sacctmgr: error: ");
    format!("sacctmgr: error: line {number}: {cause}\n Nothing was loaded.").into()
}

pub(super) fn parse(text: &str) -> Result<Vec<Entry>> {
    lines(text).map(|(number, line)| entry(number, line).map_err(|failure| at_line(number, failure))).collect()
}

fn entry(number: usize, line: &str) -> Result<Entry> {
    let malformed = "expected Cluster, Parent, Account, User or QOS, then a dash and a name";
    let (title, rest) = line.split_once('-').ok_or(malformed)?;
    let title = match title.trim().to_ascii_lowercase().as_str() {
        "cluster" | "machine" => Title::Cluster,
        "parent" => Title::Parent,
        "account" | "project" => Title::Account,
        "user" => Title::User,
        "qos" => Title::Qos,
        _ => return Err(malformed.into()),
    };
    let mut terms = pieces(rest)?.into_iter().map(|piece| Term::parse(&piece.replace("\\#", "#")));
    let name = terms.next().filter(|name| name.key.is_empty() && !name.value.is_empty()).ok_or(malformed)?;
    let name = if title == Title::User { name.value } else { name.text()? };
    if name.len() > ACCOUNTING_NAME_BYTES {
        return Err(format!("a name has more than {ACCOUNTING_NAME_BYTES} bytes").into());
    }
    Ok(Entry {
        number,
        title,
        name,
        terms: terms.filter(|term| !(term.key.is_empty() && term.value.is_empty())).collect(),
    })
}

/// Parts a line at its colons, up to any comment. Those within quotes, a time or the name of a GRES do not count.
fn pieces(line: &str) -> Result<Vec<&str>> {
    let (mut pieces, mut start, mut at) = (Vec::new(), 0, 0);
    // Where the latest key, value or item of a list begins, past any blanks.
    let mut item = 0;
    while let Some(next) = line[at..].chars().next() {
        let after = at + next.len_utf8();
        match next {
            '#' if !line[..at].ends_with('\\') => break,
            '\'' | '"' if item == at => {
                let ends = |end: &usize| line[end + 1..].trim_start().chars().next().is_none_or(|c| ":#,".contains(c));
                let mut quotes = line[after..].match_indices(next).map(|(offset, _)| after + offset);
                at = quotes.find(ends).ok_or("a quote is not closed")? + 1;
                continue;
            }
            '=' | ',' => item = after,
            ':' if line[item..at].get(..5).is_some_and(|it| it.eq_ignore_ascii_case("gres/")) => {}
            ':' if start > 0 && line[after..].starts_with(|c: char| c.is_ascii_digit()) => {}
            ':' => {
                pieces.push(&line[start..at]);
                (start, item) = (after, after);
            }
            blank if item == at && blank.is_whitespace() => item = after,
            _ => {}
        }
        at = after;
    }
    pieces.push(&line[start..at]);
    Ok(pieces)
}
