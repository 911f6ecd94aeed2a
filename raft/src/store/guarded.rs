//! Stops the replica at the first error from its store, whoever meets it.

use std::io;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;

use super::{Order, Pairs, ReadView, Space, Store, Synced, WriteBatch};
use crate::context::Context;

pub(crate) struct Guarded<T>(pub T, pub Arc<Context>);

impl<T: Deref<Target: ReadView> + Send + Sync> ReadView for Guarded<T> {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.1.guard(self.0.get(space, key))
    }

    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_> {
        Box::new(self.0.scan(space, start, end, order).map(|pair| self.1.guard(pair)))
    }
}

impl Store for Guarded<Arc<dyn Store>> {
    fn write(&self, batch: WriteBatch) -> io::Result<()> {
        // Consensus takes a moment to stop, and must not vote or acknowledge in it.
        if self.1.failure.get().is_some() {
            return Err(io::Error::other("this replica has failed"));
        }
        self.1.guard(self.0.write(batch))
    }

    fn view(&self) -> Box<dyn ReadView> {
        Box::new(Guarded(self.0.view(), self.1.clone()))
    }

    fn sync(&self, done: Synced) {
        let context = self.1.clone();
        self.0.sync(Box::new(move |result| done(context.guard(result))));
    }
}
