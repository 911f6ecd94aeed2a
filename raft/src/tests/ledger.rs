//! A state machine for tests. `key=value` sets a key, `key` deletes it, and the outcome is the
//! value that the key had.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{BoxError, StateMachine, StateView};

pub const PANIC: &[u8] = b"panic";

#[derive(Default)]
pub struct Published {
    pub values: BTreeMap<Bytes, Bytes>,
    pub index: u64,
    pub loads: usize,
    /// Makes this replica apply commands differently from the others.
    pub skewed: bool,
}

#[derive(Default)]
pub struct Ledger {
    values: BTreeMap<Bytes, Bytes>,
    writes: Vec<(Vec<u8>, Option<Bytes>)>,
    pub published: Arc<Mutex<Published>>,
}

pub fn set(key: impl std::fmt::Display, value: &str) -> Bytes {
    format!("{key}={value}").into()
}

impl StateMachine for Ledger {
    fn load(&mut self, index: u64, state: &dyn StateView) -> Result<(), BoxError> {
        self.values = state.scan(b"").collect::<Result<_, _>>()?;
        self.published.lock().loads += 1;
        self.applied(index);
        Ok(())
    }

    fn apply(&mut self, _index: u64, command: &[u8]) -> Bytes {
        assert!(command != PANIC, "the test asked for a panic");
        let mut halves = command.splitn(2, |&byte| byte == b'=');
        let key = Bytes::copy_from_slice(halves.next().unwrap());
        let value = halves.next().map(Bytes::copy_from_slice).filter(|_| !self.published.lock().skewed);
        self.writes.push((key.to_vec(), value.clone()));
        let previous = match value {
            Some(value) => self.values.insert(key, value),
            None => self.values.remove(&key),
        };
        previous.unwrap_or_default()
    }

    fn take_writes(&mut self) -> Vec<(Vec<u8>, Option<Bytes>)> {
        std::mem::take(&mut self.writes)
    }

    fn applied(&mut self, index: u64) {
        let mut published = self.published.lock();
        published.values.clone_from(&self.values);
        published.index = index;
    }
}
