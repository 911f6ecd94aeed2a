//! What one node's server says to another's, encoded as protobuf.

#[derive(Clone, PartialEq, prost::Message)]
pub struct Envelope {
    #[prost(oneof = "Message", tags = "1, 2, 3, 4, 5, 6")]
    pub message: Option<Message>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Message {
    /// All of the sender's members of a fence have entered it.
    #[prost(message, tag = "1")]
    Entered(Fence),
    /// All members have entered, and `data` is every node's data end to end.
    #[prost(message, tag = "2")]
    Released(Fence),
    #[prost(message, tag = "3")]
    Fetch(Fetch),
    #[prost(message, tag = "4")]
    Fetched(Answer),
    #[prost(message, tag = "5")]
    NameRequest(NameRequest),
    #[prost(message, tag = "6")]
    NameAnswer(Answer),
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Fence {
    /// The members, ascending. Empty means every rank.
    #[prost(uint32, repeated, tag = "1")]
    pub ranks: Vec<u32>,
    #[prost(bytes = "vec", tag = "2")]
    pub data: Vec<u8>,
    /// Why the fence fails, if it does.
    #[prost(string, optional, tag = "3")]
    pub failure: Option<String>,
}

/// Asks a rank's node for what the rank has committed: PMIx's direct modex.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Fetch {
    #[prost(uint64, tag = "1")]
    pub ticket: u64,
    #[prost(uint32, tag = "2")]
    pub rank: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct NameRequest {
    #[prost(uint64, tag = "1")]
    pub ticket: u64,
    #[prost(enumeration = "NameVerb", tag = "2")]
    pub verb: i32,
    #[prost(bytes = "vec", tag = "3")]
    pub name: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub port: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum NameVerb {
    Lookup = 0,
    Publish = 1,
    Unpublish = 2,
}

/// Answers the request that had the same ticket.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Answer {
    #[prost(uint64, tag = "1")]
    pub ticket: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub data: Vec<u8>,
    #[prost(string, optional, tag = "3")]
    pub failure: Option<String>,
}

impl Answer {
    pub fn new(ticket: u64, outcome: Result<Vec<u8>, String>) -> Answer {
        match outcome {
            Ok(data) => Answer { ticket, data, failure: None },
            Err(failure) => Answer { ticket, data: Vec::new(), failure: Some(failure) },
        }
    }
}
