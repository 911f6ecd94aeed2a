//! The tables of `sstat`, `sacct` and `sreport`: a heading ruled with dashes, or fields between bars.

use std::borrow::Cow;
use std::iter::repeat_n;

use itertools::Itertools;
use muster_proto::limits::LIST_ITEMS;

use super::text::clean;
use crate::options::Error;

const MAX_WIDTH: u32 = 4096;

/// A name, the usual width, and whatever tells the command what to show.
pub(crate) type Field<C> = (&'static str, i32, C);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Parting {
    /// Fixed widths, with a blank after each field.
    #[default]
    Padded,
    BarAfter,
    BarBetween,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Column<C> {
    pub name: &'static str,
    /// Negative to align left, and 0 for as wide as it takes.
    pub width: i32,
    pub cell: C,
}

/// Its kind says what happens when it is too long for its column.
pub(crate) enum Value<'a> {
    /// Ends in `+`.
    Text(Cow<'a, str>),
    /// The same, for what a user wrote, which must not pass for two fields.
    Written(Cow<'a, str>),
    /// Loses its end, so that a width of 10 gives a date.
    Instant(String),
    /// Stays whole.
    Figure(String),
}

impl<'a> Value<'a> {
    pub const EMPTY: Self = Self::Text(Cow::Borrowed(""));

    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn written(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Written(text.into())
    }

    pub fn figure(figure: impl ToString) -> Self {
        Self::Figure(figure.to_string())
    }
}

#[derive(Debug)]
pub(crate) struct Ruled<C> {
    pub columns: Vec<Column<C>>,
    pub parting: Parting,
    pub bar: String,
}

impl<C> Default for Ruled<C> {
    fn default() -> Self {
        Self { columns: Vec::new(), parting: Parting::default(), bar: "|".into() }
    }
}

/// Reads `NAME[%WIDTH],...`, where a name may be cut short and in any case, and means the first field that it fits.
/// A width holds for every column of that field.
pub(crate) fn columns<C: Copy>(fields: &[Field<C>], list: &str) -> Result<Vec<Column<C>>, Error> {
    let mut widths = fields.iter().map(|&(_, usual, _)| usual).collect_vec();
    let mut find = |item: &str| {
        let (name, width) = item.split_once('%').map_or((item, None), |(name, width)| (name, Some(width)));
        let starts = |known: &str| known.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        let at = fields.iter().position(|(known, ..)| !name.is_empty() && starts(known))?;
        if let Some(width) = width {
            widths[at] = width.parse().ok().filter(|width: &i32| width.unsigned_abs() <= MAX_WIDTH)?;
        }
        Some(at)
    };
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    if items.clone().nth(LIST_ITEMS).is_some() {
        return Err(Error::Failed(format!("A format may have at most {LIST_ITEMS} fields")));
    }
    let chosen: Vec<usize> = items
        .map(|item| find(item).ok_or_else(|| Error::Failed(format!("Invalid field requested: \"{item}\""))))
        .try_collect()?;
    Ok(chosen.into_iter().map(|at| Column { name: fields[at].0, width: widths[at], cell: fields[at].2 }).collect())
}

/// What `--helpformat` prints.
pub(crate) fn field_names<C>(fields: &[Field<C>], width: usize) -> String {
    fields.chunks(4).map(|line| line.iter().map(|(name, ..)| format!("{name:<width$}")).join(" ") + "\n").collect()
}

impl<C> Ruled<C> {
    pub fn header(&self) -> String {
        let mut header = String::new();
        let Parting::Padded = self.parting else {
            self.push_row(&mut header, |column| Value::text(column.name));
            return header;
        };
        let room = |column: &Column<C>| match column.width {
            0 => column.name.len(),
            width => width.unsigned_abs() as usize,
        };
        self.push_row(&mut header, |column| Value::text(start(column.name, room(column))));
        self.push_row(&mut header, |column| Value::text("-".repeat(room(column))));
        header
    }

    pub fn push_row<'v>(&self, out: &mut String, value: impl Fn(&Column<C>) -> Value<'v>) {
        for (position, column) in self.columns.iter().enumerate() {
            match self.parting {
                Parting::Padded => push_padded(out, &value(column), column.width),
                Parting::BarBetween if position + 1 == self.columns.len() => self.push_bare(out, &value(column)),
                Parting::BarAfter | Parting::BarBetween => {
                    self.push_bare(out, &value(column));
                    out.push_str(&self.bar);
                }
            }
        }
        out.push('\n');
    }

    fn push_bare(&self, out: &mut String, value: &Value) {
        match value {
            Value::Written(text) if !self.bar.is_empty() => {
                let stand_in = if self.bar.contains('?') { "_" } else { "?" };
                out.push_str(&clean(text).replace(&self.bar, stand_in));
            }
            Value::Text(text) | Value::Written(text) => out.push_str(&clean(text)),
            Value::Instant(text) | Value::Figure(text) => out.push_str(text),
        }
    }
}

fn push_padded(out: &mut String, value: &Value, width: i32) {
    let room = width.unsigned_abs() as usize;
    let text: Cow<str> = match value {
        Value::Text(text) | Value::Written(text) => match clean(text) {
            text if room > 0 && start(&text, room).len() < text.len() => format!("{}+", start(&text, room - 1)).into(),
            text => text,
        },
        Value::Instant(text) if room > 0 => start(text, room).into(),
        Value::Instant(text) | Value::Figure(text) => text.as_str().into(),
    };
    let blanks = room.saturating_sub(text.chars().count());
    let (before, after) = if width < 0 { (0, blanks) } else { (blanks, 0) };
    out.extend(repeat_n(' ', before));
    out.push_str(&text);
    out.extend(repeat_n(' ', after + 1));
}

fn start(text: &str, chars: usize) -> &str {
    if text.len() <= chars { text } else { text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end]) }
}
