//! Fair-share usage, imported from what `sshare -P` printed.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::pb::Association;

use super::book::{Book, key};
use super::flat_file::{at_line, lines};
use super::{Draft, Result};
use crate::size::parse_digits;

const ADVICE: &str = "make the file with: sshare -a -m -P";

/// Where the columns are.
struct Heading {
    count: usize,
    account: usize,
    user: usize,
    partition: Option<usize>,
    usage: usize,
}

impl Heading {
    fn parse(line: &str) -> Option<Self> {
        let names = line.split('|').map(str::trim).collect_vec();
        let find = |name: &str| names.iter().position(|each| each.eq_ignore_ascii_case(name));
        let (account, user, usage) = (find("Account")?, find("User")?, find("RawUsage")?);
        Some(Self { count: names.len(), account, user, partition: find("Partition"), usage })
    }

    /// The association is None if there is no such one.
    fn row<'a>(&self, book: &'a Book, line: &str) -> Result<(Option<&'a Association>, u64)> {
        let cells = line.split('|').map(str::trim).collect_vec();
        if cells.len() != self.count {
            return Err(format!("expected {} fields, as in the heading", self.count).into());
        }
        let (account, user, usage) = (cells[self.account].to_lowercase(), cells[self.user], cells[self.usage]);
        let user = if book.users.contains_key(user) { user.to_owned() } else { user.to_lowercase() };
        let usage = parse_digits(usage).ok_or_else(|| format!("RawUsage is {usage:?}, and not a whole number"))?;
        let mut found = book
            .memberships(&account, &user)
            .filter(|each| self.partition.is_none_or(|at| each.partition == cells[at]));
        match (found.next(), found.next()) {
            (_, Some(_)) => Err(format!("{user} has several partitions in {account}; {ADVICE}").into()),
            (only, None) => Ok((only, usage)),
        }
    }
}

/// Each association that is listed ends with just the usage that is listed, which for an account may be more than
/// its children's. Setting one changes those above it, so the deepest go first.
pub(super) fn import(draft: &mut Draft, text: &str) -> Result<()> {
    let mut lines =
        lines(text).filter(|(_, line)| !line.starts_with("CLUSTER:") && line.contains(char::is_alphanumeric));
    let (number, first) = lines.next().unwrap_or((1, ""));
    let headless = || at_line(number, format!("expected a heading with Account, User and RawUsage; {ADVICE}"));
    let heading = Heading::parse(first).ok_or_else(headless)?;
    let (book, mut rows, mut strangers) = (draft.book.clone(), HashMap::new(), Vec::new());
    for (number, line) in lines {
        match heading.row(&book, line).map_err(|failure| at_line(number, failure))? {
            (Some(each), usage) if rows.insert(key(each), (each, usage)).is_some_and(|first| first.1 != usage) => {
                return Err(at_line(number, "an earlier line gives this association another usage"));
            }
            (Some(_), _) => {}
            (None, _) => strangers.push(number),
        }
    }
    if rows.is_empty() {
        return Err("sacctmgr: error: the usage is of no association that exists; load the accounts first".into());
    }
    if let Some(first) = strangers.first() {
        let count = strangers.len();
        draft.warn(format!("lines of usage that name no association are left out: {count}, from line {first} on"));
    }
    draft.say(format_args!("Setting the usage of {} associations", rows.len()));
    for (_, (each, usage)) in
        rows.into_iter().sorted_by_cached_key(|(key, row)| (Reverse(book.chain(row.0).count()), key.clone()))
    {
        draft.set_usage(each, usage);
    }
    Ok(())
}
