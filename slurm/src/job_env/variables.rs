//! An environment as it is being built.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;

use super::components::GROUP_SUFFIXES;

#[derive(Clone, Debug, Default)]
pub struct Variables(BTreeMap<Vec<u8>, Vec<u8>>);

impl Variables {
    /// Each is `NAME=VALUE`. Anything else is dropped.
    pub fn from_entries(entries: &[Bytes]) -> Self {
        let pairs = entries.iter().filter_map(|entry| {
            let equals = entry.iter().position(|&byte| byte == b'=')?;
            Some((entry[..equals].to_vec(), entry[equals + 1..].to_vec()))
        });
        Self(pairs.collect())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name.as_bytes()).map(Vec::as_slice)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.0.insert(name.into(), value.into());
    }

    /// Sets a variable unless it has a value.
    pub fn default_to(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.0.entry(name.into()).or_insert_with(|| value.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name.as_bytes());
    }

    pub fn into_entries(self) -> Vec<Bytes> {
        self.entries().map(Bytes::from).collect()
    }

    /// Each as `NAME=VALUE`.
    pub fn entries(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0.iter().map(|(name, value)| [name, &b"="[..], value].concat())
    }

    /// For `Command::envs`.
    pub fn pairs(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value)))
    }

    /// Takes those of `others` that have no value here.
    pub(super) fn fill_from(&mut self, mut others: Self) {
        others.0.append(&mut self.0);
        *self = others;
    }

    pub(super) fn show(&mut self, name: &str, value: impl Display) {
        self.set(name, value.to_string());
    }

    pub(super) fn show_some(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(text) = value.map(|value| value.to_string()).filter(|text| !text.is_empty()) {
            self.set(name, text);
        }
    }

    /// `list` has names without `SLURM_`, in which a final `*` stands for any ending. Each takes its components' with it.
    pub(super) fn remove_listed(&mut self, list: &str) {
        self.0.retain(|name, _| {
            !name.strip_prefix(b"SLURM_").is_some_and(|name| {
                let is_grouped = |rest: &[u8]| GROUP_SUFFIXES.iter().any(|suffix| rest.starts_with(suffix.as_bytes()));
                list.split(' ').any(|entry| match entry.strip_suffix('*') {
                    Some(start) => name.starts_with(start.as_bytes()),
                    None => name.strip_prefix(entry.as_bytes()).is_some_and(|rest| rest.is_empty() || is_grouped(rest)),
                })
            })
        });
    }
}
