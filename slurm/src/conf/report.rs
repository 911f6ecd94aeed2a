//! What reading a configuration has to say: what becomes of each key, and warnings.

use std::collections::{HashMap, HashSet};

use muster_proto::limits;

use super::execution::REPEATABLE;
use super::keys::{Key, Rule, Support, Table};
use super::lines::{Line, Place, excerpt};
use super::setting::{Section, Setting};
use super::{Error, Finding, Warning};
use crate::hostlist;

/// With every list expanded, a configuration must still fit in one message beside its files.
const EXPANDED_BYTES: usize = limits::MESSAGE_BYTES - limits::CONFIG_BYTES - (4 << 20);

#[derive(Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
    /// Whether a file that the configuration needs may be missing.
    lenient: bool,
    /// Whether an included file is missing, so that a name may be declared where we cannot see.
    partial: bool,
    keys: HashMap<&'static str, HashMap<String, Key>>,
    found: HashSet<(&'static str, &'static str, &'static str, Support)>,
    warned: HashSet<Warning>,
    lines: usize,
    expanded_bytes: usize,
}

impl Report {
    pub fn new(lenient: bool, partial: bool) -> Self {
        Self { lenient, partial, ..Self::default() }
    }

    pub fn warn(&mut self, warning: Warning) {
        if self.warned.insert(warning.clone()) {
            self.warnings.push(warning);
        }
    }

    /// An error where a configuration is committed, and a warning where it is only checked.
    pub fn missing(&mut self, error: Error) -> Result<(), Error> {
        if !self.lenient {
            return Err(error);
        }
        self.warn(Error { cause: format!("{}, so this cannot be committed yet", error.cause), ..error });
        Ok(())
    }

    /// An error, unless an included file that is missing might have declared the name.
    pub fn undeclared(&mut self, error: Error) -> Result<(), Error> {
        if !self.partial {
            return Err(error);
        }
        self.warn(error);
        Ok(())
    }

    /// Counts `bytes` that `setting` is about to add to the configuration.
    pub fn spend(&mut self, setting: &Setting, bytes: usize) -> Result<(), Error> {
        self.spend_at(&setting.place, bytes).map_err(|error| setting.error(error.cause))
    }

    pub fn spend_at(&mut self, place: &Place, bytes: usize) -> Result<(), Error> {
        self.expanded_bytes = self.expanded_bytes.saturating_add(bytes);
        if self.expanded_bytes > EXPANDED_BYTES {
            return Err(place.error(format!("the configuration expands to over {} MiB", EXPANDED_BYTES >> 20)));
        }
        Ok(())
    }

    pub fn expand(&mut self, setting: &Setting) -> Result<Vec<String>, Error> {
        let names = hostlist::expand(&setting.value).map_err(|error| setting.error(error))?;
        self.spend(setting, names.iter().map(|name| name.len() + 2).sum())?;
        Ok(names)
    }

    pub fn section(&mut self, table: &Table, line: Line) -> Result<Section, Error> {
        let mut section = Section::default();
        self.add(table, line, &mut section)?;
        Ok(section)
    }

    /// Adds a line to `section`, and records what becomes of each of its keys.
    pub fn add(&mut self, table: &Table, line: Line, section: &mut Section) -> Result<(), Error> {
        self.lines += 1;
        for pair in line {
            let Some(key) = self.find(table, &pair.key) else {
                return Err(pair.place.error(table.unknown("key", &pair.key)));
            };
            let setting = Setting { key: key.name, value: pair.value, place: pair.place, order: self.lines };
            self.classify(table, key, &setting)?;
            let replaced = section.set(setting.clone()).filter(|_| !REPEATABLE.contains(&key.name));
            if let Some(old) = replaced.filter(|old| old.value != setting.value) {
                let Place { file, line } = &old.place;
                self.warn(setting.error(format!("replaces the value at {file}:{line}")));
            }
        }
        Ok(())
    }

    fn find(&mut self, table: &Table, name: &str) -> Option<Key> {
        let index = || table.keys().map(|key| (key.name.to_ascii_lowercase(), key)).collect();
        self.keys.entry(table.name).or_insert_with(index).get(&name.to_ascii_lowercase()).copied()
    }

    fn classify(&mut self, table: &Table, key: Key, setting: &Setting) -> Result<(), Error> {
        let (words, open) = match key.rule {
            Rule::Whole(..) if key.idle_values().any(|value| setting.is(value)) => {
                self.record(table, setting, "", Support::NotNeeded, "Muster does as this value says anyway");
                return Ok(());
            }
            Rule::Whole(support, note) => {
                self.record(table, setting, "", support, note);
                return Ok(());
            }
            Rule::Words(words) => (words, false),
            Rule::Options(words) => (words, true),
        };
        for (word, _) in setting.words() {
            match self.find(words, word) {
                Some(Key { name, rule: Rule::Whole(support, note), .. }) => {
                    self.record(table, setting, name, support, note);
                }
                _ if open => {
                    let unknown = words.unknown("word", word);
                    self.warn(setting.place.error(format!("{} has no effect: {unknown}", excerpt(word))));
                }
                _ => return Err(setting.place.error(words.unknown("word", word))),
            }
        }
        Ok(())
    }

    fn record(&mut self, table: &Table, setting: &Setting, word: &'static str, support: Support, note: &'static str) {
        if self.found.insert((table.name, setting.key, word, support)) {
            self.findings.push(Finding {
                file: setting.place.file.to_string(),
                line: setting.place.line,
                key: if word.is_empty() { setting.key.into() } else { format!("{}={word}", setting.key) },
                support,
                note,
            });
        }
    }
}
