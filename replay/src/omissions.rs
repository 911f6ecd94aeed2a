//! What was left out, counted by cause.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Omission {
    pub cause: &'static str,
    pub count: u64,
    /// Of the trace, counted from 1.
    pub first_line: u64,
    /// About the first.
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Omissions(Vec<Omission>);

impl Omissions {
    pub(crate) fn add(&mut self, cause: &'static str, line: u64, detail: &str) {
        const DETAIL_BYTES: usize = 300;
        match self.0.iter_mut().find(|known| known.cause == cause) {
            Some(known) => known.count += 1,
            None => {
                let detail = detail[..detail.floor_char_boundary(DETAIL_BYTES)].to_owned();
                self.0.push(Omission { cause, count: 1, first_line: line, detail });
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Omission> {
        self.0.iter()
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|each| each.count).sum()
    }
}

impl std::fmt::Display for Omission {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let detail = if self.detail.is_empty() { String::new() } else { format!(": {}", self.detail) };
        write!(out, "{} (first on line {}{detail})", self.cause, self.first_line)
    }
}
