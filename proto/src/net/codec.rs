//! Protobuf for gRPC, except that a request is taken whole or not at all. Protobuf passes over the
//! fields that it does not know, which would make a newer sender's options vanish without a word.
//! Answers may have such fields.

use std::any::TypeId;
use std::marker::PhantomData;

use prost::Message;
use tonic::Status;
use tonic::codec::{self, DecodeBuf};
use tonic_prost::ProstEncoder;

use crate::{ReadError, decode_whole, pb};

pub struct Codec<Out, In>(PhantomData<(Out, In)>);
pub struct Decoder<In>(PhantomData<In>);

fn is_request<In: 'static>() -> bool {
    let requests = [
        TypeId::of::<pb::ChangeRequest>(),
        TypeId::of::<pb::QueryRequest>(),
        TypeId::of::<pb::AgentMessage>(),
        TypeId::of::<pb::Proposals>(),
        TypeId::of::<pb::LeaderQuestion>(),
    ];
    requests.contains(&TypeId::of::<In>())
}

impl<Out, In> Default for Codec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Default + 'static> codec::Codec for Codec<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = Decoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self::Decoder {
        Decoder(PhantomData)
    }
}

impl<In: Message + Default + 'static> codec::Decoder for Decoder<In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let decoded = if is_request::<In>() { decode_whole(bytes) } else { In::decode(bytes).map_err(Into::into) };
        Ok(Some(decoded?))
    }
}

impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Malformed(cause) => Status::internal(cause.to_string()),
            ReadError::Newer => Status::failed_precondition(format!(
                "the request uses something that Muster {} does not know; upgrade the replicas first, then the \
                 agents, then the commands",
                env!("CARGO_PKG_VERSION")
            )),
        }
    }
}
