//! `--constraint` expressions. As in Slurm, `&` and `|` bind equally and group from the left.

use muster_proto::limits;
use muster_proto::pb::{Constraint, ConstraintKind as Kind};

use super::{Fault, quoted};
use crate::size::parse_digits;

pub(super) fn parse(text: &str) -> Result<Constraint, Fault> {
    // Slurm overlooks an operator at the very end, which lists that a loop has joined often have.
    let text = text.strip_suffix(['&', '|', ',']).unwrap_or(text);
    let mut parser = Parser { rest: text, bracketed: false, features: 0 };
    let (constraint, _) = parser.expression(0)?;
    if parser.rest.is_empty() { Ok(constraint) } else { Err(format!("unexpected {}", quoted(parser.rest))) }
}

struct Parser<'a> {
    rest: &'a str,
    bracketed: bool,
    features: usize,
}

/// A constraint, and how many levels it has below its top.
type Tree = (Constraint, usize);

fn check_nesting(levels: usize) -> Result<(), Fault> {
    if levels > limits::NESTING {
        Err(format!("it nests deeper than the limit of {}", limits::NESTING))
    } else {
        Ok(())
    }
}

fn group(kind: Kind, terms: Vec<Constraint>) -> Constraint {
    Constraint { kind: kind.into(), terms, ..Default::default() }
}

impl<'a> Parser<'a> {
    fn take(&mut self, wanted: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| "&,|()[]*".contains(c) || c.is_whitespace());
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        word
    }

    fn expression(&mut self, depth: usize) -> Result<Tree, Fault> {
        check_nesting(depth)?;
        let (mut tree, mut height) = self.term(depth)?;
        let mut joined_by = None;
        loop {
            let kind = if self.take('&') || self.take(',') {
                Kind::All
            } else if self.take('|') {
                Kind::Any
            } else {
                return Ok((tree, height));
            };
            if joined_by.replace(kind) != Some(kind) {
                (tree, height) = (group(kind, vec![tree]), height + 1);
            }
            let (term, below) = self.term(depth)?;
            tree.terms.push(term);
            height = height.max(below + 1);
            check_nesting(height)?;
        }
    }

    fn term(&mut self, depth: usize) -> Result<Tree, Fault> {
        let (mut term, height) = if self.take('(') {
            self.enclosed(depth, ')')?
        } else if self.take('[') {
            self.brackets(depth)?
        } else {
            self.features += 1;
            if self.features > limits::LIST_ITEMS {
                return Err(format!("it names more than {} features", limits::LIST_ITEMS));
            }
            match self.word() {
                "" => return Err("a feature's name is missing".into()),
                name => (Constraint { feature: name.into(), ..group(Kind::Feature, Vec::new()) }, 0),
            }
        };
        if self.take('*') {
            if term.node_count > 0 {
                return Err("a term has two counts".into());
            }
            term.node_count =
                parse_digits(self.word()).filter(|&count| count > 0).ok_or("* needs a count of 1 or more")?;
        }
        Ok((term, height))
    }

    fn enclosed(&mut self, depth: usize, closing: char) -> Result<Tree, Fault> {
        let tree = self.expression(depth + 1)?;
        if self.take(closing) { Ok(tree) } else { Err(format!("a {closing} is missing")) }
    }

    fn brackets(&mut self, depth: usize) -> Result<Tree, Fault> {
        if std::mem::replace(&mut self.bracketed, true) {
            return Err("it may have only one pair of square brackets".into());
        }
        let (mut tree, height) = self.enclosed(depth, ']')?;
        if tree.kind() == Kind::Any {
            tree.set_kind(Kind::Same);
        }
        Ok((tree, height))
    }
}
