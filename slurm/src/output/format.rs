//! The engine behind `-o`, `-O` and `-S`. A command brings a table of fields over its own kind of row.

use std::cmp::Ordering;
use std::io::{self, Write};

use itertools::Itertools;

use super::text::clean;
use crate::hostlist;

/// A wider column is an invalid specification.
pub const MAX_WIDTH: usize = 4096;
/// The letter of a field that only `-O` can name.
pub const NO_LETTER: char = '\0';
static BLANKS: [u8; MAX_WIDTH] = [b' '; MAX_WIDTH];
const LONG_WIDTH: usize = 20;
const LEAST_FITTED_WIDTH: usize = 9;

pub struct Field<R> {
    pub letter: char,
    /// For `-O`; empty if it has no name.
    pub name: &'static str,
    pub header: &'static str,
    pub text: fn(&R) -> String,
    pub role: Role,
    order: Order<R>,
    /// What Slurm lets overflow a column that is aligned right.
    uncut_values: bool,
    uncut_header: bool,
    /// A blank follows it under `%all`.
    spaced: bool,
}

/// What a command must know of a field to gather its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Needs the leader's view of waiting jobs.
    Outlook,
    /// Needs `JobFilter::details`.
    Details,
    /// Adds up a row's nodes, and so never splits a row.
    Total,
    /// Shows a range over a row's nodes, and splits it only under `--exact`.
    Range,
}

enum Order<R> {
    Text,
    Hosts,
    Number(fn(&R) -> i128),
}

impl<R> Field<R> {
    pub fn new(letter: char, name: &'static str, header: &'static str, text: fn(&R) -> String) -> Self {
        Self {
            letter,
            name,
            header,
            text,
            role: Role::Plain,
            order: Order::Text,
            uncut_values: false,
            uncut_header: false,
            spaced: false,
        }
    }

    pub fn by(self, number: fn(&R) -> i128) -> Self {
        Self { order: Order::Number(number), ..self }
    }

    /// Sorts as host names do, by a trailing number's value. That suits plain numbers too.
    pub fn natural(self) -> Self {
        Self { order: Order::Hosts, ..self }
    }

    pub fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn uncut(self) -> Self {
        Self { uncut_values: true, ..self }
    }

    pub fn uncut_header(self) -> Self {
        Self { uncut_header: true, ..self }
    }

    pub fn spaced(self) -> Self {
        Self { spaced: true, ..self }
    }
}

fn by_letter<R>(table: &[Field<R>], letter: char) -> Option<&Field<R>> {
    table.iter().find(|field| field.letter == letter && letter != NO_LETTER)
}

fn by_name<'t, R>(table: &'t [Field<R>], name: &str) -> Option<&'t Field<R>> {
    table.iter().find(|field| !name.is_empty() && field.name.eq_ignore_ascii_case(name))
}

/// A format as the user gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// `-o`.
    Letters(String),
    /// `-O`.
    Names(String),
}

#[derive(Clone, Copy)]
enum Width {
    /// 0 is as wide as each value.
    Fixed(usize),
    /// `#`: as wide as the widest value.
    Fitted,
}

struct Column<'t, R> {
    field: &'t Field<R>,
    width: Width,
    right: bool,
    suffix: String,
}

pub struct Layout<'t, R> {
    prefix: String,
    columns: Vec<Column<'t, R>>,
    /// Specifications that name no field. As in Slurm, the rest is still printed.
    pub invalid: Vec<String>,
}

/// Reads `[.][WIDTH]`, and returns what follows. The width is `None` if it is too large.
fn geometry(text: &str) -> (bool, Option<usize>, &str) {
    let (right, text) = text.strip_prefix('.').map_or((false, text), |rest| (true, rest));
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &text[..text.len() - rest.len()];
    let width = if digits.is_empty() { Some(0) } else { digits.parse().ok().filter(|&width| width <= MAX_WIDTH) };
    (right, width, rest)
}

impl<'t, R> Layout<'t, R> {
    pub fn parse(table: &'t [Field<R>], format: &Format) -> Self {
        let mut layout = Self { prefix: String::new(), columns: Vec::new(), invalid: Vec::new() };
        match format {
            Format::Letters(text) if text.eq_ignore_ascii_case("%all") => layout.add_all(table),
            Format::Names(text) if text.eq_ignore_ascii_case("all") => layout.add_all(table),
            Format::Letters(text) => {
                let mut tokens = text.split('%');
                layout.prefix = tokens.next().unwrap_or_default().to_owned();
                tokens.filter(|token| !token.is_empty()).for_each(|token| layout.add_letter(table, token));
            }
            Format::Names(text) => {
                text.split(',').filter(|token| !token.is_empty()).for_each(|token| layout.add_name(table, token));
            }
        }
        layout
    }

    fn add_all(&mut self, table: &'t [Field<R>]) {
        for field in ('a'..='z').chain('A'..='Z').filter_map(|letter| by_letter(table, letter)) {
            // As in Slurm, only the last letter of the alphabet goes without a bar.
            let suffix = [(field.spaced, " "), (field.letter != 'Z', "|")]
                .iter()
                .filter(|part| part.0)
                .map(|part| part.1)
                .collect();
            self.columns.push(Column { field, width: Width::Fixed(0), right: false, suffix });
        }
    }

    fn add_literal(&mut self, text: &str) {
        self.columns.last_mut().map_or(&mut self.prefix, |column| &mut column.suffix).push_str(text);
    }

    fn add_letter(&mut self, table: &'t [Field<R>], token: &str) {
        let (right, width, rest) = geometry(token);
        let (width, rest) =
            rest.strip_prefix('#').map_or((width.map(Width::Fixed), rest), |rest| (Some(Width::Fitted), rest));
        let mut rest = rest.chars();
        let letter = rest.next();
        match (letter.and_then(|letter| by_letter(table, letter)), width) {
            (Some(field), Some(width)) => self.columns.push(Column { field, width, right, suffix: rest.collect() }),
            (field, _) => {
                self.add_literal(&format!("%{token}"));
                self.invalid.push(if field.is_some() { token.to_owned() } else { letter.into_iter().collect() });
            }
        }
    }

    fn add_name(&mut self, table: &'t [Field<R>], token: &str) {
        let (name, (right, width, suffix)) = match token.split_once(':') {
            Some((name, rest)) => (name, geometry(rest)),
            None => (token, (false, Some(LONG_WIDTH), "")),
        };
        match (by_name(table, name.trim()), width) {
            (Some(field), Some(width)) => {
                self.columns.push(Column { field, width: Width::Fixed(width), right, suffix: suffix.to_owned() });
            }
            (field, _) => self.invalid.push(if field.is_some() { token } else { name }.to_owned()),
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'t Field<R>> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn write(&self, out: &mut impl Write, header: bool, rows: &[R]) -> io::Result<()> {
        let width = |column: &Column<R>| match column.width {
            Width::Fixed(width) => width,
            Width::Fitted => {
                rows.iter().map(|row| (column.field.text)(row).chars().count()).fold(LEAST_FITTED_WIDTH, usize::max)
            }
        };
        let widths = self.columns.iter().map(width).collect_vec();
        for row in header.then_some(None).into_iter().chain(rows.iter().map(Some)) {
            out.write_all(self.prefix.as_bytes())?;
            for (column, &width) in self.columns.iter().zip(&widths) {
                let text = row.map_or_else(|| column.field.header.to_owned(), column.field.text);
                let uncut = if row.is_some() { column.field.uncut_values } else { column.field.uncut_header };
                let whole = width == 0 || (uncut && column.right);
                write_cell(out, &clean(&text), width, whole, column.right)?;
                out.write_all(column.suffix.as_bytes())?;
            }
            out.write_all(b"\n")?;
        }
        Ok(())
    }
}

fn write_cell(out: &mut impl Write, text: &str, width: usize, whole: bool, right: bool) -> io::Result<()> {
    let end = if whole { None } else { text.char_indices().nth(width) };
    let text = end.map_or(text, |(end, _)| &text[..end]);
    if width == 0 {
        return out.write_all(text.as_bytes());
    }
    let padding = &BLANKS[..width.saturating_sub(text.chars().count()).min(MAX_WIDTH)];
    let parts = if right { [padding, text.as_bytes()] } else { [text.as_bytes(), padding] };
    parts.iter().try_for_each(|part| out.write_all(part))
}

/// The keys of `-S`, most significant first, each with whether it descends.
pub struct Sort<'t, R> {
    keys: Vec<(&'t Field<R>, bool)>,
    /// Keys that name no field.
    pub invalid: Vec<String>,
}

impl<'t, R> Sort<'t, R> {
    /// A key is a field's name or its letter, and letters need no comma between them.
    pub fn parse(table: &'t [Field<R>], text: &str) -> Self {
        let mut sort = Self { keys: Vec::new(), invalid: Vec::new() };
        for token in text.split(',').map(str::trim) {
            if let Some(field) = by_name(table, token.trim_start_matches(['+', '-'])) {
                sort.add(field, token.starts_with('-'));
                continue;
            }
            let mut descending = false;
            for letter in token.chars() {
                match by_letter(table, letter) {
                    Some(field) => sort.add(field, descending),
                    None if "+-".contains(letter) => {}
                    None => sort.invalid.push(letter.to_string()),
                }
                descending = letter == '-';
            }
        }
        sort
    }

    /// A repeated key can change nothing, so the table's size bounds the work.
    fn add(&mut self, field: &'t Field<R>, descending: bool) {
        if !self.fields().any(|known| std::ptr::eq(known, field)) {
            self.keys.push((field, descending));
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'t Field<R>> {
        self.keys.iter().map(|key| key.0)
    }

    /// Rows that tie keep their order. Each key is worked out once for each row.
    pub fn apply(&self, rows: Vec<R>) -> Vec<R> {
        let mut order = (0..rows.len()).collect_vec();
        for &(field, descending) in self.keys.iter().rev() {
            let direct = |ordering: Ordering| if descending { ordering.reverse() } else { ordering };
            if let Order::Number(number) = field.order {
                let keys = rows.iter().map(number).collect_vec();
                order.sort_by(|&a, &b| direct(keys[a].cmp(&keys[b])));
            } else {
                let compare = if matches!(field.order, Order::Hosts) { hostlist::compare } else { str::cmp };
                let keys = rows.iter().map(field.text).collect_vec();
                order.sort_by(|&a, &b| direct(compare(&keys[a], &keys[b])));
            }
        }
        let mut rows = rows.into_iter().map(Some).collect_vec();
        order.into_iter().filter_map(|at| rows[at].take()).collect()
    }
}
