//! `--json`, in the shapes of Slurm's `v0.0.38` API. A document is written an item at a time, so a long
//! one is never held whole.

mod job;
mod site;

use std::io::{self, Write};

use itertools::Itertools;
use muster_proto::{Seconds, UNLIMITED};
use serde_json::{Value, json};

pub use self::job::{job, step};
pub use self::site::{config, license, node, partition, reservation, switch};
use crate::SLURM_VERSION;

/// Which of Slurm's two APIs a document imitates.
#[derive(Clone, Copy)]
pub enum Api {
    Controller,
    Database,
}

/// A document whose one list is being written.
pub struct List {
    is_empty: bool,
}

impl List {
    pub fn begin(out: &mut impl Write, api: Api, key: &str) -> io::Result<Self> {
        open(out, api, key)?;
        out.write_all(b"[").map(|()| Self { is_empty: true })
    }

    pub fn add(&mut self, out: &mut impl Write, item: &Value) -> io::Result<()> {
        let comma = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        write!(out, "{comma}\n    {}", indented(item, "\n    "))
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn finish(self, out: &mut impl Write, errors: &[Value]) -> io::Result<()> {
        out.write_all(b"\n  ]")?;
        close(out, errors)
    }
}

pub fn write_list(out: &mut impl Write, key: &str, items: impl IntoIterator<Item = Value>) -> io::Result<()> {
    let mut list = List::begin(out, Api::Controller, key)?;
    items.into_iter().try_for_each(|item| list.add(out, &item))?;
    list.finish(out, &[])
}

pub fn write_object(out: &mut impl Write, key: &str, object: &Value) -> io::Result<()> {
    open(out, Api::Controller, key)?;
    out.write_all(indented(object, "\n  ").as_bytes())?;
    close(out, &[])
}

fn open(out: &mut impl Write, api: Api, key: &str) -> io::Result<()> {
    let plugin = match api {
        Api::Controller => json!({ "type": "openapi/v0.0.38", "name": "Slurm OpenAPI v0.0.38" }),
        Api::Database => json!({ "type": "openapi/dbv0.0.38", "name": "Slurm OpenAPI DB v0.0.38" }),
    };
    let numbers = SLURM_VERSION.split('.').map(|number| number.parse::<u32>().ok()).collect_vec();
    let version = json!({ "major": numbers.first(), "minor": numbers.get(1), "micro": numbers.get(2) });
    let meta = json!({ "plugin": plugin, "Slurm": { "version": version, "release": SLURM_VERSION } });
    write!(out, "{{\n  \"meta\": {},\n  \"{key}\": ", indented(&meta, "\n  "))
}

fn close(out: &mut impl Write, errors: &[Value]) -> io::Result<()> {
    writeln!(out, ",\n  \"errors\": {}\n}}", indented(&errors.into(), "\n  "))
}

/// Within a string, a line's end is escaped.
fn indented(value: &Value, line_start: &str) -> String {
    format!("{value:#}").replace('\n', line_start)
}

/// Slurm counts limits in minutes. No limit is `None`.
pub(crate) fn minutes(limit: Seconds) -> Option<u32> {
    (limit != UNLIMITED).then(|| limit.div_ceil(60))
}

/// What the text shows as `(null)` is an empty string here.
fn bare(text: String) -> String {
    if text == "(null)" { String::new() } else { text }
}

/// The names whose conditions hold.
fn flags<const N: usize>(candidates: [(bool, &str); N]) -> Value {
    candidates.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect()
}

/// Like `json!` for an object, with any number of keys.
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        serde_json::Value::from_iter([$(($key, serde_json::json!($value))),*])
    };
}
pub(crate) use object;
