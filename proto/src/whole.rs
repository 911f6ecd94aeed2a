//! Reading a message without passing over any of it.

use bytes::Buf;
use prost::Message;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Malformed(#[from] prost::DecodeError),
    #[error("it has a field that this release does not know")]
    Newer,
}

/// Fails on an unknown field at any depth. Every sender writes the shortest encoding, so the message
/// is shorter than its bytes exactly if something was dropped.
pub fn decode_whole<M: Message + Default>(bytes: impl Buf) -> Result<M, ReadError> {
    let length = bytes.remaining();
    let message = M::decode(bytes)?;
    if message.encoded_len() < length { Err(ReadError::Newer) } else { Ok(message) }
}
