//! Slurm's hostlists, such as `login,r[1-2]n[01-16,20]`, to and from lists of names.

use std::cmp::Ordering;
use std::fmt::Write;

use itertools::Itertools;
use muster_proto::limits::{HOSTLIST_BYTES, HOSTLIST_NAMES};

/// Of one expanded name: the longest that DNS allows.
const NAME_BYTES: usize = 255;
/// What a message spends on each name besides its text.
const NAME_OVERHEAD: u64 = 2;
/// The most that always fit a `u64`.
const DIGITS: usize = 19;
/// The characters of a faulty range that a message repeats.
const SHOWN: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("its brackets do not match")]
    Brackets,
    #[error("`{}` is not a number or a rising range of numbers", .0.escape_debug().take(SHOWN).collect::<String>())]
    Range(String),
    #[error("it has more than {HOSTLIST_NAMES} names")]
    TooMany,
    #[error("it has a name of more than {NAME_BYTES} bytes")]
    TooLong,
    #[error("its names come to more than {} MiB", .0 >> 20)]
    TooLarge(usize),
}

/// Consecutive numbers, padded with zeros to `width`.
#[derive(Clone, Copy)]
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

/// One entry of a list: bracket groups, each with the text before it, and the text after them.
struct Pattern<'a> {
    groups: Vec<(&'a str, Vec<Range>)>,
    suffix: &'a str,
    /// The length of its longest name.
    longest: usize,
}

/// The names in `list`, in order and with repeats. Commas and blanks separate entries.
pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    expand_within(list, HOSTLIST_BYTES)
}

/// As [`expand`], but refuses a list whose names would take more than `bytes`, before making any.
pub fn expand_within(list: &str, bytes: usize) -> Result<Vec<String>, Error> {
    let mut names = Vec::with_capacity(count_within(list, bytes)?);
    for entry in entries(list) {
        let pattern = Pattern::parse(entry)?;
        write_names(&mut String::new(), &pattern.groups, pattern.suffix, &mut names);
    }
    Ok(names)
}

/// How many names [`expand_within`] would give. Each counts as long as the longest of its entry.
pub fn count_within(list: &str, bytes: usize) -> Result<usize, Error> {
    let (mut count, mut size) = (0_u64, 0);
    for entry in entries(list) {
        let pattern = Pattern::parse(entry)?;
        count = count.saturating_add(pattern.count());
        if count > HOSTLIST_NAMES as u64 {
            return Err(Error::TooMany);
        }
        size += pattern.count() * (pattern.longest as u64 + NAME_OVERHEAD);
    }
    if size > bytes as u64 { Err(Error::TooLarge(bytes)) } else { Ok(count as usize) }
}

/// The name that [`expand`] would give first, without making the others.
pub fn first(list: &str) -> Option<String> {
    let Pattern { groups, suffix, .. } = Pattern::parse(entries(list).next()?).ok()?;
    let lowest = |(text, ranges): &(&str, Vec<Range>)| format!("{text}{:01$}", ranges[0].first, ranges[0].width);
    Some(groups.iter().map(lowest).collect::<String>() + suffix)
}

/// The entries of `list`, unexpanded: it is split at commas and blanks outside brackets.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    })
    .filter(|entry| !entry.is_empty())
}

/// A hostlist that expands to `names`, in the same order.
pub fn compress(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut entries: Vec<(String, Vec<Range>)> = Vec::new();
    for name in names {
        let (prefix, digits) = split_number(name.as_ref());
        let Some(next) = Range::parse(digits) else {
            entries.push((name.as_ref().to_owned(), Vec::new()));
            continue;
        };
        match entries.last_mut() {
            Some((open, ranges)) if open == prefix && !ranges.is_empty() => match ranges.last_mut() {
                Some(range) if range.leads_to(next) => range.last = next.last,
                _ => ranges.push(next),
            },
            _ => entries.push((prefix.to_owned(), vec![next])),
        }
    }
    let entry = |(prefix, ranges): &(String, Vec<Range>)| match ranges[..] {
        [] => prefix.clone(),
        [only] if only.first == only.last => format!("{prefix}{only}"),
        _ => format!("{prefix}[{}]", ranges.iter().format(",")),
    };
    entries.iter().map(entry).join(",")
}

/// Puts names in the order of [`compare`], keeping repeats.
pub fn sort(names: &mut [impl AsRef<str>]) {
    names.sort_by(|a, b| compare(a.as_ref(), b.as_ref()));
}

/// Slurm's order of names, in which `n9` comes before `n10` and `n3` before `n01`.
pub fn compare(a: &str, b: &str) -> Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        name.as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
            .map(|piece| (if piece[0].is_ascii_digit() { piece.len() } else { usize::MAX }, piece))
    }
    let ((a_prefix, a_digits), (b_prefix, b_digits)) = (split_number(a), split_number(b));
    pieces(a_prefix).cmp(pieces(b_prefix)).then_with(|| pieces(a_digits).cmp(pieces(b_digits)))
}

fn split_number(name: &str) -> (&str, &str) {
    name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len())
}

fn write_names(start: &mut String, groups: &[(&str, Vec<Range>)], suffix: &str, names: &mut Vec<String>) {
    let Some(((text, ranges), rest)) = groups.split_first() else {
        return names.push([start.as_str(), suffix].concat());
    };
    start.push_str(text);
    let shared = start.len();
    for &Range { first, last, width } in ranges {
        for number in first..=last {
            start.truncate(shared);
            _ = write!(start, "{number:0width$}");
            write_names(start, rest, suffix, names);
        }
    }
}

impl<'a> Pattern<'a> {
    fn parse(entry: &'a str) -> Result<Self, Error> {
        let mut groups = Vec::new();
        let mut longest = 0;
        let mut rest = entry;
        while let Some((text, after)) = rest.split_once('[') {
            let (inside, after) = after.split_once(']').ok_or(Error::Brackets)?;
            if text.contains(']') || inside.contains('[') {
                return Err(Error::Brackets);
            }
            let range = |text: &str| Range::parse(text.trim()).ok_or_else(|| Error::Range(text.into()));
            let ranges: Vec<_> = inside.split(',').map(range).try_collect()?;
            longest += text.len() + ranges.iter().map(|range| range.widest()).max().unwrap_or(0);
            groups.push((text, ranges));
            rest = after;
        }
        if rest.contains(']') {
            return Err(Error::Brackets);
        }
        longest += rest.len();
        if longest > NAME_BYTES {
            return Err(Error::TooLong);
        }
        Ok(Self { groups, suffix: rest, longest })
    }

    fn count(&self) -> u64 {
        let size =
            |ranges: &[Range]| ranges.iter().map(|range| range.last - range.first + 1).fold(0, u64::saturating_add);
        self.groups.iter().map(|(_, ranges)| size(ranges)).fold(1, u64::saturating_mul)
    }
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let number = |digits: &str| {
            let plain = digits.len() <= DIGITS && digits.bytes().all(|b| b.is_ascii_digit());
            digits.parse().ok().filter(|_| plain)
        };
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let range = Self { first: number(low)?, last: number(high)?, width: low.len() };
        (range.first <= range.last).then_some(range)
    }

    fn widest(self) -> usize {
        self.width.max(self.last.checked_ilog10().unwrap_or(0) as usize + 1)
    }

    /// Whether this range, made one longer, would spell `next` as it is spelled.
    fn leads_to(self, next: Self) -> bool {
        self.last + 1 == next.first && Self { last: next.first, ..self }.widest() == next.width
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { first, last, width } = *self;
        write!(f, "{first:0width$}")?;
        if last > first { write!(f, "-{last:0width$}") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn expanded(list: &str) -> String {
        expand(list).unwrap().join(" ")
    }

    #[test]
    fn expands_groups_and_padding() {
        assert_eq!(expanded("n[1-2,08-09],gpu5"), "n1 n2 n08 n09 gpu5");
        assert_eq!(expanded("r[1-2]n[01-02]"), "r1n01 r1n02 r2n01 r2n02");
        assert_eq!(expanded("n[9-10], n[099-100]\tn1,,n1"), "n9 n10 n099 n100 n1 n1");
        assert_eq!(expanded("n[1-2]-ib,10.0.0.[7]"), "n1-ib n2-ib 10.0.0.7");
        assert_eq!(expanded(""), "");
    }

    #[test]
    fn the_first_name_needs_no_others() {
        assert_eq!(first("r[3,1-2]n[008-999999999]-ib,login").as_deref(), Some("r3n008-ib"));
        assert_eq!(first(""), None);
    }

    #[test]
    fn names_what_is_wrong() {
        assert_eq!(expand("n[3-1]"), Err(Error::Range("3-1".into())));
        assert_eq!(expand("n[]"), Err(Error::Range(String::new())));
        let message = expand(&format!("n[\x1b\n{}]", "x".repeat(100_000))).unwrap_err().to_string();
        assert!(message.starts_with(r"`\u{1b}\nxx") && message.len() < 120, "{message}");
        for list in ["n[1-", "n]", "n[[1]]", "n]x[1]"] {
            assert_eq!(expand(list), Err(Error::Brackets), "{list}");
        }
        for list in ["n[0-1000000]", "a[1-9999999999]b[1-9999999999]c[1-99]", "a[1-999999],b,c"] {
            assert_eq!(expand(list), Err(Error::TooMany), "{list}");
        }
        assert_eq!(expand(&"[1]".repeat(100_000)), Err(Error::TooLong));
        assert_eq!(expand(&("n".repeat(249) + "[0-999999]")), Err(Error::TooLarge(16 << 20)));
        assert_eq!(count_within("node[0-999999]", HOSTLIST_BYTES), Ok(1_000_000));
    }

    #[test]
    fn compresses_in_order_or_sorted() {
        let mut names = ["n3", "n1", "n2", "n2", "n10", "n09", "login"];
        assert_eq!(compress(names), "n[3,1-2,2,10,09],login");
        sort(&mut names);
        assert_eq!(compress(names), "login,n[1-2,2-3,09-10]");
        let mut names = ["r10n1", "r2n10", "r2n9", "r2n"];
        sort(&mut names);
        assert_eq!(compress(names), "r2n,r2n[9-10],r10n1");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn compression_loses_nothing(names in prop::collection::vec("(n|r[12]n)0?[019]{0,2}", 0..40)) {
            prop_assert_eq!(expand(&compress(&names)), Ok(names));
        }

        #[test]
        fn any_text_is_refused_or_survives_a_round_trip(list in "[né0-9\\[\\], -]{0,12}") {
            if let Ok(names) = expand(&list) {
                prop_assert_eq!(first(&list), names.first().cloned());
                prop_assert_eq!(expand(&compress(&names)), Ok(names));
            }
        }
    }
}
