//! The tokens that have not been revoked. Expired ones stay until their holder makes another.

use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet};
use muster_proto::{Timestamp, pb};

/// A uid, or None for the join tokens.
pub(crate) type Holder = Option<u32>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tokens {
    by_digest: OrdMap<Bytes, Arc<pb::Token>>,
    by_holder: OrdSet<(Holder, Timestamp, Bytes)>,
}

pub(crate) fn holder(token: &pb::Token) -> Holder {
    token.user().map(|user| user.uid)
}

fn holder_key(token: &pb::Token) -> (Holder, Timestamp, Bytes) {
    (holder(token), if token.expires == 0 { Timestamp::MAX } else { token.expires }, token.digest.clone())
}

impl Tokens {
    pub fn get(&self, digest: &[u8]) -> Option<&pb::Token> {
        self.by_digest.get(digest).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &pb::Token> {
        self.by_digest.values().map(Arc::as_ref)
    }

    /// In order of expiry.
    pub fn of(&self, holder: Holder) -> impl Iterator<Item = &pb::Token> {
        let onward = self.by_holder.range((holder, Timestamp::MIN, Bytes::new())..);
        onward.take_while(move |key| key.0 == holder).filter_map(|key| self.get(&key.2))
    }

    pub(crate) fn with_id<'a>(&'a self, id: &'a Bytes) -> impl Iterator<Item = &'a pb::Token> {
        let onward = self.by_digest.range(id.clone()..).map(|(_, token)| token.as_ref());
        onward.take_while(move |token| id.len() == pb::Token::ID_BYTES && token.digest.starts_with(id))
    }

    pub(crate) fn insert(&mut self, mut token: pb::Token) {
        // A copy, so that the log entry around it is freed.
        token.digest = Bytes::copy_from_slice(&token.digest);
        self.by_holder.insert(holder_key(&token));
        self.by_digest.insert(token.digest.clone(), Arc::new(token));
    }

    pub(crate) fn remove(&mut self, digest: &[u8]) {
        if let Some(token) = self.by_digest.remove(digest) {
            self.by_holder.remove(&holder_key(&token));
        }
    }
}
