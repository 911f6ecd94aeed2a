//! In place of the replicas' HTTP ports and of enrolment, a way to have a call made within a replica's process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_controller::Controller;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

/// Longer than a replica waits for a leader, twice over.
const PATIENCE: Duration = Duration::from_secs(5);

type Errand = Box<dyn FnOnce(&Controller) -> BoxFuture<'static, ()> + Send>;

/// Clones are the same ports.
#[derive(Clone, Default)]
pub struct Ports(Arc<Mutex<BTreeMap<String, mpsc::UnboundedSender<Errand>>>>);

impl Ports {
    pub fn open(&self, replica: &str) -> mpsc::UnboundedReceiver<Errand> {
        let (port, errands) = mpsc::unbounded_channel();
        self.0.lock().insert(replica.to_owned(), port);
        errands
    }

    /// None if the replica is down, dies or takes too long.
    pub async fn call<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        replica: &str,
        call: impl FnOnce(&Controller) -> F + Send + 'static,
    ) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        let errand: Errand = Box::new(|controller| call(controller).map(|answer| drop(reply.send(answer))).boxed());
        self.0.lock().get(replica)?.send(errand).ok()?;
        timeout(PATIENCE, replied).await.ok()?.ok()
    }
}
