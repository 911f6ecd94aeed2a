//! What passes between the stand-in relay and its nodes.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use prost::Message;

/// The relay's first frame to a node.
#[derive(Clone, Message)]
pub struct Launch {
    #[prost(bool, tag = "1")]
    pub pmix: bool,
    #[prost(uint32, tag = "2")]
    pub this_node: u32,
    #[prost(uint32, repeated, tag = "3")]
    pub rank_nodes: Vec<u32>,
    #[prost(string, repeated, tag = "4")]
    pub command: Vec<String>,
    /// Where each rank's output goes, in a file named by the rank.
    #[prost(string, tag = "5")]
    pub directory: String,
}

/// A body and its recipients, or from the relay its one sender. With `aborted`, the code of rank `peers[0]`.
#[derive(Message)]
pub struct Traffic {
    #[prost(uint32, repeated, tag = "1")]
    pub peers: Vec<u32>,
    #[prost(bytes = "vec", tag = "2")]
    pub body: Vec<u8>,
    #[prost(int32, optional, tag = "3")]
    pub aborted: Option<i32>,
}

/// A peer that has gone needs no more frames, so errors are dropped.
pub fn write(mut socket: &UnixStream, frame: &impl Message) {
    let bytes = frame.encode_to_vec();
    let _ = socket.write_all(&[&bytes.len().to_le_bytes()[..], &bytes].concat());
}

pub fn read<T: Message + Default>(mut socket: &UnixStream) -> Option<T> {
    let mut length = 0usize.to_le_bytes();
    socket.read_exact(&mut length).ok()?;
    let mut bytes = vec![0; usize::from_le_bytes(length)];
    socket.read_exact(&mut bytes).ok()?;
    Some(T::decode(bytes.as_slice()).unwrap())
}
