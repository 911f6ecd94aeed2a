//! The runs that have ended, and that the leader has yet to write to `JobCompLoc`.

use std::io;

use muster_proto::pb;
use prost::Message;

use super::{Records, add_steps, record_of, stored_run};
use crate::keys;
use crate::state::State;

const BATCH_RUNS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

impl State {
    /// The number of the latest, whether or not it is still owed.
    pub fn last_completion(&self) -> u64 {
        self.cluster.completions
    }
}

/// The first few with a number above `after`, each with that number and its steps.
pub fn owed_completions(records: &dyn Records, after: u64) -> io::Result<Vec<(u64, pb::RunView)>> {
    let (mut owed, mut bytes) = (Vec::new(), 0);
    for pair in records.range(&keys::completion(after + 1), &keys::after(keys::COMPLETIONS)).take(BATCH_RUNS) {
        let (key, value) = pair?;
        let mut run = stored_run(value, false)?;
        run.requeued = record_of(&run).and_then(|record| record.ending.as_ref()).is_some_and(|ending| ending.requeue);
        add_steps(records, &mut run)?;
        bytes += run.encoded_len();
        owed.push((keys::last_number(&key), run));
        if bytes >= BATCH_BYTES {
            break;
        }
    }
    Ok(owed)
}
