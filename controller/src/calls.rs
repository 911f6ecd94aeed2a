//! Counts and times the commands' calls that this replica serves, for `sdiag`.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::{self, CallTally};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A compute node may claim any user before it is refused, so both are bounded.
const MOST_USERS: usize = 16_384;
const LONGEST_NAME: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Calls(Arc<Mutex<pb::Statistics>>);

/// A call in progress. It is counted when it is dropped.
pub(crate) struct Call {
    calls: Calls,
    kind: u32,
    uid: u32,
    name: String,
    began: Instant,
    took: Duration,
}

impl Calls {
    pub fn begin(&self, kind: u32, caller: &pb::Caller) -> Call {
        self.0.lock().calls_in_progress += 1;
        let (uid, name) = caller.user.as_ref().map_or((u32::MAX, ""), |user| (user.uid, &user.name));
        let name = name.chars().take(LONGEST_NAME).collect();
        Call { calls: self.clone(), kind, uid, name, began: Instant::now(), took: Duration::ZERO }
    }

    pub fn read(&self, reset: bool) -> pb::Statistics {
        let mut statistics = self.0.lock();
        if reset {
            statistics.calls_by_kind.clear();
            statistics.calls_by_uid.clear();
        }
        statistics.clone()
    }
}

impl Call {
    /// Its time runs until the last call of this.
    pub fn answered(&mut self) {
        self.took = self.began.elapsed();
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let one = CallTally { count: 1, microseconds: self.took.as_micros() as u64, name: String::new() };
        let mut statistics = self.calls.0.lock();
        statistics.calls_in_progress -= 1;
        add(statistics.calls_by_kind.entry(self.kind).or_default(), one.clone());
        let users = &mut statistics.calls_by_uid;
        if users.len() < MOST_USERS || users.contains_key(&self.uid) {
            add(users.entry(self.uid).or_default(), CallTally { name: std::mem::take(&mut self.name), ..one });
        }
    }
}

/// The first name stays.
pub(crate) fn add(sum: &mut CallTally, more: CallTally) {
    sum.count += more.count;
    sum.microseconds += more.microseconds;
    if sum.name.is_empty() {
        sum.name = more.name;
    }
}
