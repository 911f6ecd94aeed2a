//! Messages over a byte stream, each after its length in four big-endian bytes.

use std::io;
use std::marker::PhantomData;

use futures_util::StreamExt;
use prost::Message;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::limits::MESSAGE_BYTES;
use crate::net::{BoxIo, Io};

/// Sends `Out` and receives `In`. The stream closes once both halves are dropped.
pub struct Line<Out, In> {
    pub sender: Sender<Out>,
    pub receiver: Receiver<In>,
}

impl<Out, In> Line<Out, In> {
    pub fn new(stream: impl Io) -> Self {
        let (reader, writer) = tokio::io::split(Box::new(stream) as BoxIo);
        let frames = LengthDelimitedCodec::builder().max_frame_length(MESSAGE_BYTES).new_read(reader);
        Self { sender: Sender(writer, PhantomData), receiver: Receiver(frames, PhantomData) }
    }
}

pub struct Sender<M>(WriteHalf<BoxIo>, PhantomData<M>);

impl<M: Message> Sender<M> {
    /// Not cancel safe.
    pub async fn send(&mut self, message: impl Into<M>) -> io::Result<()> {
        self.0.write_all(&frame(&message.into())).await?;
        self.0.flush().await
    }
}

pub struct Receiver<M>(FramedRead<ReadHalf<BoxIo>, LengthDelimitedCodec>, PhantomData<M>);

impl<M: Message + Default> Receiver<M> {
    /// The end of the stream is an error too. Cancel safe.
    pub async fn receive(&mut self) -> io::Result<M> {
        let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed");
        match self.0.next().await {
            Some(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Err(closed()),
            frame => Ok(M::decode(frame.ok_or_else(closed)??.freeze())?),
        }
    }
}

pub fn frame(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(4 + length);
    frame.extend((length as u32).to_be_bytes());
    message.encode(&mut frame).expect("a vector grows");
    frame
}
