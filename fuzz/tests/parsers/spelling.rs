//! The ways in which one thing can be typed.

use proptest::prelude::*;

/// A stream of free choices. It shrinks towards the first of each, which is the plainest.
#[derive(Clone, Debug)]
pub struct Speller(std::vec::IntoIter<u8>);

pub fn speller() -> impl Strategy<Value = Speller> {
    prop::collection::vec(any::<u8>(), 200).prop_map(|choices| Speller(choices.into_iter()))
}

impl Speller {
    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.0.next().unwrap_or(0)) % count
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn blanks(&mut self) -> &'static str {
        self.pick(&["", " ", "\t", "  "])
    }

    pub fn line_end(&mut self) -> &'static str {
        self.pick(&["\n", "\r\n", "\r"])
    }

    pub fn byte_order_mark(&mut self) -> &'static str {
        self.pick(&["", "\u{feff}"])
    }

    pub fn case(&mut self, word: &str) -> String {
        self.pick(&[word.to_owned(), word.to_ascii_lowercase(), word.to_ascii_uppercase()])
    }

    /// With at least `shortest` of its letters.
    pub fn abbreviation<'a>(&mut self, word: &'a str, shortest: usize) -> &'a str {
        &word[..word.len() - self.below(word.len() - shortest + 1)]
    }
}
