//! Tokens as the replicas know them.

use crate::Timestamp;
use crate::pb::{self, token::Grant};

impl pb::Token {
    pub const DIGEST_BYTES: usize = 32;
    pub const ID_BYTES: usize = 6;

    pub fn id(&self) -> String {
        self.digest.iter().take(Self::ID_BYTES).map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires != 0 && self.expires <= now
    }

    /// Whom it stands for. None for a join token.
    pub fn user(&self) -> Option<&pb::User> {
        match &self.grant {
            Some(Grant::User(caller)) => caller.user.as_ref(),
            _ => None,
        }
    }

    #[cfg(feature = "net")]
    pub fn digest_of(secret: &[u8]) -> bytes::Bytes {
        blake3::hash(secret).as_bytes().to_vec().into()
    }
}
