//! The words of a command: its verb, its entity, and its `KEY=VALUE` terms.

use itertools::Itertools;

use super::{Dump, Failure, Load, Result};
use crate::options::abbreviates;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Add,
    Modify,
    Delete,
    Show,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Entity {
    Account,
    Association,
    Cluster,
    Configuration,
    Coordinator,
    Event,
    Qos,
    Transaction,
    Tres,
    User,
}

/// Each with the fewest letters that stand for it.
const VERBS: &[(&str, usize, Verb)] = &[
    ("add", 3, Verb::Add),
    ("create", 3, Verb::Add),
    ("modify", 1, Verb::Modify),
    ("update", 1, Verb::Modify),
    ("delete", 3, Verb::Delete),
    ("remove", 3, Verb::Delete),
    ("list", 3, Verb::Show),
    ("show", 3, Verb::Show),
];

const ENTITIES: &[(&str, usize, Entity)] = &[
    ("accounts", 1, Entity::Account),
    ("acct", 4, Entity::Account),
    ("associations", 2, Entity::Association),
    ("clusters", 2, Entity::Cluster),
    ("configuration", 2, Entity::Configuration),
    ("coordinators", 2, Entity::Coordinator),
    ("events", 1, Entity::Event),
    ("qos", 1, Entity::Qos),
    ("transactions", 1, Entity::Transaction),
    ("txn", 2, Entity::Transaction),
    ("tres", 2, Entity::Tres),
    ("users", 1, Entity::User),
];

/// Slurm's other verbs and entities, and why there are none here.
const ABSENT: &[(&str, &str)] = &[
    ("archive", "set ArchiveDir and the Purge keys in slurm.conf"),
    ("federations", "Muster has no federations"),
    ("jobs", "history cannot be changed"),
    ("problems", "a change that would leave one is refused"),
    ("reconfigure", "use scontrol reconfigure"),
    ("reservations", "use scontrol show reservation"),
    ("resources", "set Licenses in slurm.conf"),
    ("rollup", "reports are summed when they are asked for"),
    ("runawayjobs", "history is written with the queue, so there are none"),
    ("shutdown", "there is no slurmdbd"),
    ("stats", "there is no slurmdbd"),
    ("wckeys", "Muster has no WCKeys"),
];

#[derive(Debug)]
pub enum Command {
    /// One that needs only the directory.
    Directory(Line),
    /// `show event` or `show transaction`.
    Log(Line),
    Dump(Dump),
    Load(Load),
    Help,
    Version,
    Quit,
}

#[derive(Debug)]
pub struct Line {
    pub(super) verb: Verb,
    pub(super) entity: Entity,
    /// Those before any `set`, or after `where`.
    pub(super) conditions: Vec<Term>,
    pub(super) settings: Vec<Term>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Set,
    Add,
    Remove,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Term {
    /// Empty for a bare word, which is then the value.
    pub key: String,
    pub sign: Sign,
    pub value: String,
}

fn find<T: Copy>(table: &[(&str, usize, T)], word: &str) -> Option<T> {
    table.iter().find(|(name, shortest, _)| abbreviates(word, name, *shortest)).map(|(.., found)| *found)
}

fn absent(word: &str) -> Option<Failure> {
    let (name, reason) = ABSENT.iter().find(|(name, _)| abbreviates(word, name, 3))?;
    Some(format!("sacctmgr: error: {name}: not supported: {reason}").into())
}

fn no_entity(verb: Verb) -> Failure {
    let (name, entities) = match verb {
        Verb::Add => ("add", r#""Account", "Coordinator", "QOS", or "User""#),
        Verb::Modify => ("modify", r#""Account", "Cluster", "QOS", or "User""#),
        Verb::Delete => ("delete", r#""Account", "Coordinator", "QOS", or "User""#),
        Verb::Show => (
            "list",
            "\"Account\", \"Association\", \"Cluster\", \"Configuration\",\n\
             \"Event\", \"Federation\", \"Problem\", \"QOS\", \"Resource\", \"Reservation\",\n\
             \"RunAwayJobs\", \"Stats\", \"Transaction\", \"TRES\", \"User\", or \"WCKey\"",
        ),
    };
    format!("No valid entity in {name} command\nInput line must include {entities}").into()
}

impl Command {
    pub fn parse(words: &[impl AsRef<str>]) -> Result<Self> {
        let mut words = words.iter().map(AsRef::as_ref);
        let first = words.next().unwrap_or_default();
        let is = |name, shortest| abbreviates(first, name, shortest);
        Ok(match find(VERBS, first) {
            Some(verb) => match Line::parse(verb, words)? {
                line if matches!(line.entity, Entity::Event | Entity::Transaction) => Self::Log(line),
                line => Self::Directory(line),
            },
            None if is("dump", 3) => Self::Dump(Dump::parse(words.map(Term::parse))?),
            None if is("load", 2) => Self::Load(Load::parse(words.map(Term::parse))?),
            None if is("help", 2) => Self::Help,
            None if is("version", 4) => Self::Version,
            None if is("quit", 4) || is("exit", 2) || first == "\\q" => Self::Quit,
            None => return Err(absent(first).unwrap_or_else(|| format!("invalid keyword: {first}").into())),
        })
    }

    pub fn changes(&self) -> bool {
        matches!(self, Self::Load(_)) || matches!(self, Self::Directory(line) if line.verb != Verb::Show)
    }
}

impl Line {
    fn parse<'a>(verb: Verb, mut words: impl Iterator<Item = &'a str>) -> Result<Self> {
        let word = words.next().unwrap_or_default();
        let entity = find(ENTITIES, word).filter(|entity| match entity {
            Entity::Account | Entity::Cluster | Entity::Qos | Entity::User => true,
            Entity::Coordinator => matches!(verb, Verb::Add | Verb::Delete),
            _ => verb == Verb::Show,
        });
        let entity = entity.ok_or_else(|| absent(word).unwrap_or_else(|| no_entity(verb)))?;
        let (mut line, mut is_setting) = (Self { verb, entity, conditions: Vec::new(), settings: Vec::new() }, false);
        for word in words {
            match word.to_ascii_lowercase().as_str() {
                "where" => is_setting = false,
                "set" => is_setting = true,
                _ if is_setting || verb == Verb::Add => line.settings.push(Term::parse(word)),
                _ => line.conditions.push(Term::parse(word)),
            }
        }
        match line.settings.first() {
            Some(term) if matches!(verb, Verb::Delete | Verb::Show) => Err(term.unknown()),
            _ => Ok(line),
        }
    }
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text).trim()
}

impl Term {
    pub fn parse(word: &str) -> Self {
        let (key, value) = word.split_once('=').unwrap_or(("", word));
        let (key, sign) = match (key.strip_suffix('+'), key.strip_suffix('-')) {
            (Some(key), _) => (key, Sign::Add),
            (_, Some(key)) => (key, Sign::Remove),
            _ => (key, Sign::Set),
        };
        Self { key: key.trim().into(), sign, value: unquoted(value).into() }
    }

    pub fn is(&self, keyword: &str, shortest: usize) -> bool {
        abbreviates(&self.key, keyword, shortest)
    }

    pub fn is_word(&self, keyword: &str, shortest: usize) -> bool {
        self.key.is_empty() && abbreviates(&self.value, keyword, shortest)
    }

    /// Whether it says which records are meant.
    pub fn is_name(&self) -> bool {
        self.key.is_empty() || self.is("Names", 1)
    }

    /// The value of a key that is no list.
    pub fn single(&self) -> Result<&str> {
        if self.sign == Sign::Set { Ok(&self.value) } else { Err(self.bad("= and not += or -=")) }
    }

    /// None for `-1` or nothing, which clear a setting.
    pub fn read<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        match self.single()? {
            "" | "-1" => Ok(None),
            text => parse(text).map(Some).ok_or_else(|| self.bad(expected)),
        }
    }

    /// In lower case, and with backquotes for quotes, which Slurm's dumps cannot hold.
    pub fn text(&self) -> Result<String> {
        Ok(self.single()?.to_lowercase().replace(['\'', '"'], "`"))
    }

    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(unquoted).filter(|item| !item.is_empty())
    }

    pub fn names(&self) -> Result<Vec<String>> {
        self.single()?;
        Ok(self.items().map(str::to_lowercase).collect())
    }

    /// Each item in lower case, with its own sign or else the term's. `-1` is no item.
    pub fn signed(&self) -> Vec<(Sign, String)> {
        let signed = |item: &str| match (item.strip_prefix('+'), item.strip_prefix('-')) {
            (Some(name), _) => (Sign::Add, name.to_lowercase()),
            (_, Some(name)) => (Sign::Remove, name.to_lowercase()),
            _ => (self.sign, item.to_lowercase()),
        };
        self.items().filter(|item| *item != "-1").map(signed).collect()
    }

    /// Whether it gives a whole list, and not just changes to one.
    pub fn replaces(&self) -> bool {
        let items = self.signed();
        self.sign == Sign::Set && (items.is_empty() || items.iter().any(|(sign, _)| *sign == Sign::Set))
    }

    pub fn bad(&self, expected: &str) -> Failure {
        format!(" Bad {} value: {}\n Expected {expected}", self.key, self.value).into()
    }

    pub fn unknown(&self) -> Failure {
        format!(" Unknown option: {self}").into()
    }
}

impl std::fmt::Display for Term {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let sign = match self.sign {
            _ if self.key.is_empty() => "",
            Sign::Set => "=",
            Sign::Add => "+=",
            Sign::Remove => "-=",
        };
        write!(out, "{}{sign}{}", self.key, self.value)
    }
}

/// The words of a line of standard input. Quotes hold a word together, and `#` begins a comment.
pub fn split(line: &str) -> Result<Vec<String>> {
    let (mut words, mut chars) = (Vec::new(), line.trim_start_matches('\u{feff}').chars().peekable());
    loop {
        chars.peeking_take_while(|c| c.is_whitespace()).for_each(drop);
        if chars.peek().is_none_or(|&c| c == '#') {
            return Ok(words);
        }
        let mut word = String::new();
        while let Some(next) = chars.next_if(|c| !c.is_whitespace()) {
            if next == '"' || next == '\'' {
                word.extend(chars.peeking_take_while(|&c| c != next));
                chars.next().ok_or_else(|| format!("sacctmgr: error: a quote is not closed: {line}"))?;
            } else {
                word.push(next);
            }
        }
        words.push(word);
    }
}
