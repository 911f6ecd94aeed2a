//! What the parts of one running replica share: its identity, its status and the means to stop it.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::failure::Failure;
use crate::hearsay::Hearsay;
use crate::identity::Identity;
use crate::settings::Settings;
use crate::status::Status;
use crate::wire::Marks;
use crate::witness::Witness;

pub(crate) struct Context {
    pub identity: Identity,
    pub settings: Settings,
    pub status: watch::Sender<Status>,
    /// When a leader with a quorum was last known to exist.
    pub contact: watch::Sender<Option<Instant>>,
    /// The log is too large until the entries before this index are purged.
    pub purge_before: watch::Sender<u64>,
    /// Since this replica started, it has purged the entries before this index.
    pub purged_before: AtomicU64,
    pub stopping: CancellationToken,
    /// Counts everything that may still write to the store.
    pub running: TaskTracker,
    pub failure: OnceLock<Failure>,
    pub witness: Witness,
    pub hearsay: Mutex<Hearsay>,
}

impl Context {
    pub(crate) fn new(identity: Identity, settings: Settings) -> Self {
        Self {
            identity,
            settings,
            status: watch::Sender::default(),
            contact: watch::Sender::default(),
            purge_before: watch::Sender::default(),
            purged_before: AtomicU64::default(),
            stopping: CancellationToken::new(),
            running: TaskTracker::new(),
            failure: OnceLock::new(),
            witness: Witness::default(),
            hearsay: Mutex::default(),
        }
    }

    /// Runs `task` until the replica stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.running.spawn(stopping.run_until_cancelled_owned(task));
    }

    /// Stops the replica. The first cause is the one reported.
    pub(crate) fn fail(&self, cause: impl Into<Failure>) {
        self.failure.get_or_init(|| {
            let cause = cause.into();
            tracing::error!(%cause, "this replica is stopping");
            cause
        });
        self.stopping.cancel();
    }

    /// Stops the replica if `result`, which comes from its store, is an error.
    pub(crate) fn guard<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.fail(error))
    }

    /// Stops the replica if another's marks credit it with more than it holds. An error means that
    /// the message which carried them must not be acted on.
    pub(crate) fn check_marks(&self, marks: Option<&Marks>) -> Result<(), Failure> {
        if marks.is_some_and(|marks| !self.witness.bears_out(self.identity.member, marks)) {
            self.fail(Failure::RolledBack);
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn note_contact(&self, at: Instant) {
        self.contact.send_modify(|last| *last = Some(at).max(*last));
    }

    /// Waits for `condition` to hold, and returns the status that met it.
    pub(crate) async fn until(&self, condition: impl FnMut(&Status) -> bool) -> Status {
        let mut status = self.status.subscribe();
        let met = status.wait_for(condition).await;
        met.expect("the context holds the sender").clone()
    }
}
