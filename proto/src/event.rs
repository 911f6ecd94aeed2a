//! Cursors and the kinds of events, as text.

use std::fmt;
use std::str::FromStr;

use crate::pb::{Cursor, EventKind};

impl Cursor {
    /// Orders the places of one epoch.
    pub fn place(self) -> (u64, u32) {
        (self.index, self.seen.unwrap_or(u32::MAX))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.index)?;
        self.seen.map_or(Ok(()), |seen| write!(f, "-{seen}"))
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.trim().splitn(3, '-');
        let mut read = || {
            let (epoch, index) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Self { epoch, index, seen: parts.next().map(str::parse).transpose().ok()? })
        };
        read().ok_or("this is not the cursor of an event")
    }
}

impl EventKind {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(|number| Self::try_from(number).ok())
    }

    /// Such as `job_started`.
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("EVENT_KIND_").to_ascii_lowercase()
    }
}

impl FromStr for EventKind {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let known = || Self::all().map(Self::word).collect::<Vec<_>>().join(", ");
        Self::all()
            .find(|kind| kind.word().eq_ignore_ascii_case(word))
            .ok_or_else(|| format!("the kinds of events are {}", known()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_its_text() {
        for text in ["7-12", "7-12-3"] {
            assert_eq!(text.parse::<Cursor>().unwrap().to_string(), text);
        }
        assert!(["", "7", "7-", "7-1-2-3", "a-1"].iter().all(|text| text.parse::<Cursor>().is_err()));
    }
}
