//! Looks for time that grows faster than the input. A fuzzer's inputs are too short to show that, so each piece of each
//! sample is repeated here until it is long.

use std::collections::HashSet;
use std::time::Duration;

use itertools::{Itertools, iproduct};

use crate::Target;
use crate::cost::measure;

const BYTES: usize = 32 << 10;
/// The most words and marks in a piece, unless it is a whole line.
const TOKENS: usize = 6;
/// Anything quicker is not tried at a greater length.
const NOTICEABLE: Duration = Duration::from_millis(15);
/// Four times the input takes 4 times as long if the work is linear, and 16 times if it is quadratic.
const MOST_GROWTH: u32 = 9;

/// A sample, cut around the piece that is repeated.
#[derive(Clone, Copy, Debug)]
pub struct Stretch<'a> {
    pub before: &'a str,
    pub piece: &'a str,
    pub after: &'a str,
    /// Whether the first word of each copy gets a number, so that the copies name different things.
    pub numbered: bool,
}

impl Stretch<'_> {
    fn to(self, bytes: usize) -> String {
        let start = self.piece.find(char::is_alphabetic).unwrap_or(0);
        let end = self.piece[start..].find(|c: char| !c.is_alphanumeric()).map_or(self.piece.len(), |at| start + at);
        let (word, rest) = self.piece.split_at(end);
        let mut text = [self.before, self.piece].concat();
        for copy in 0.. {
            if text.len() >= bytes {
                break;
            }
            text.extend([word, &if self.numbered { copy.to_string() } else { String::new() }, rest]);
        }
        text + self.after
    }

    /// The two times, if the second has grown too much.
    pub fn excess(self, run: fn(&[u8])) -> Option<(Duration, Duration)> {
        let time = |bytes| {
            let input = self.to(bytes);
            measure(|| run(input.as_bytes())).1.time
        };
        let short = Some(time(BYTES)).filter(|&time| time > NOTICEABLE)?;
        // The better of two tries, since caches make for noise.
        let too_long = || Some(time(4 * BYTES)).filter(|&long| long > short * MOST_GROWTH);
        Some((short, too_long()?.min(too_long()?)))
    }
}

fn stretches(sample: &str) -> impl Iterator<Item = Stretch<'_>> {
    let within_word =
        |at: usize| sample[..at].ends_with(char::is_alphanumeric) && sample[at..].starts_with(char::is_alphanumeric);
    let cuts = (0..=sample.len()).filter(|&at| sample.is_char_boundary(at) && !within_word(at)).collect_vec();
    let short = iproduct!(0..cuts.len(), 1..=TOKENS).filter_map(|(at, count)| Some((cuts[at], *cuts.get(at + count)?)));
    let lines = std::iter::once(0).chain(sample.match_indices('\n').map(|(at, _)| at + 1)).tuple_windows();
    iproduct!(short.chain(lines).collect_vec(), [false, true]).map(|((start, end), numbered)| Stretch {
        before: &sample[..start],
        piece: &sample[start..end],
        after: &sample[end..],
        numbered,
    })
}

/// Prints what it finds.
pub fn passes(target: &Target) -> bool {
    let (mut tried, mut failed) = (0, HashSet::new());
    for stretch in target.samples.iter().copied().flat_map(stretches) {
        // The pieces that start on one line mostly show the same fault, and each takes seconds.
        let line = (stretch.before.as_ptr(), stretch.before.rfind('\n'));
        if failed.contains(&line) {
            continue;
        }
        tried += 1;
        if let Some((short, long)) = stretch.excess(target.run) {
            let Stretch { before, piece, .. } = stretch;
            let before = before.lines().next_back().unwrap_or_default();
            println!(
                "{}: {piece:?} after {before:?} takes {short:.0?}, and at 4 times the length {long:.0?}",
                target.name
            );
            failed.insert(line);
        }
    }
    println!("{}: {tried} stretched inputs, {} too slow", target.name, failed.len());
    failed.is_empty()
}
