//! What the parts of one running replica share: its identity, its status and the means to stop it.

use std::fmt::Display;
use std::sync::OnceLock;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::settings::Settings;
use crate::status::Status;
use crate::wire::Identity;

pub(crate) struct Context {
    pub identity: Identity,
    pub settings: Settings,
    pub status: watch::Sender<Status>,
    /// When a leader with a quorum was last known to exist.
    pub contact: watch::Sender<Option<Instant>>,
    pub stopping: CancellationToken,
    /// Counts everything that may still write to the store.
    pub running: TaskTracker,
    pub failure: OnceLock<String>,
}

impl Context {
    pub(crate) fn new(identity: Identity, settings: Settings) -> Self {
        Self {
            identity,
            settings,
            status: watch::Sender::default(),
            contact: watch::Sender::default(),
            stopping: CancellationToken::new(),
            running: TaskTracker::new(),
            failure: OnceLock::new(),
        }
    }

    /// Runs `task` until the replica stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.running.spawn(stopping.run_until_cancelled_owned(task));
    }

    /// Stops the replica. The first cause is the one reported.
    pub(crate) fn fail(&self, cause: impl Display) {
        if self.failure.set(cause.to_string()).is_ok() {
            tracing::error!(%cause, "this replica is stopping");
        }
        self.stopping.cancel();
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
