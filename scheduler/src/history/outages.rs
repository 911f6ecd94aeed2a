//! Goes through the times that nodes were out of service in a period: those that are over in order of their end, and
//! then the others in order of name.

use std::io;
use std::sync::Arc;

use muster_proto::{Timestamp, pb};
use prost::Message;

use super::{Records, Window};
use crate::keys;
use crate::state::State;

const PIECE_EVENTS: usize = 1024;
const PIECE_BYTES: usize = 1 << 20;

pub struct Outages {
    window: Window,
    /// The first key that has not been read, until all have.
    next: Option<Vec<u8>>,
    /// Those with a higher number ended after the snapshot.
    last_number: u64,
    lasting: std::vec::IntoIter<Arc<pb::NodeEvent>>,
}

impl Outages {
    pub fn new(state: &State, period: pb::Period) -> Self {
        let window = Window::from(period);
        let lasting = state.outages.values().filter(|event| window.touches(event.start, Timestamp::MAX));
        Self {
            window,
            next: Some(keys::outage(window.from, 0)),
            last_number: state.cluster.transactions,
            lasting: lasting.cloned().collect::<Vec<_>>().into_iter(),
        }
    }

    /// None at the end. A piece may be empty before that.
    pub fn next_piece(&mut self, records: &dyn Records) -> io::Result<Option<Vec<pb::NodeEvent>>> {
        let (mut piece, mut bytes) = (Vec::new(), 0);
        let Some(start) = self.next.take() else {
            while bytes < PIECE_BYTES
                && let Some(event) = self.lasting.next()
            {
                bytes += event.encoded_len();
                piece.push(Arc::unwrap_or_clone(event));
            }
            return Ok((!piece.is_empty()).then_some(piece));
        };
        for (read, pair) in records.range(&start, &keys::after(keys::OUTAGES)).enumerate() {
            let (key, value) = pair?;
            if read == PIECE_EVENTS || bytes >= PIECE_BYTES {
                self.next = Some(key.to_vec());
                break;
            }
            bytes += value.len();
            let event = pb::NodeEvent::decode(value)?;
            if keys::last_number(&key) <= self.last_number && self.window.touches(event.start, event.end) {
                piece.push(event);
            }
        }
        Ok(Some(piece))
    }
}
