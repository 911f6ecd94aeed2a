//! A replica's HTTP port: health, metrics, the REST API and the web console.
//!
//! It knows the replica only as a [`Backend`] that takes the commands' own changes and queries. So rights, privacy and
//! the submit policy are judged where they always are, and nothing here decides anything.

mod api;
mod certificate;
mod console;
mod port;
mod site;

use muster_proto::Timestamp;
use muster_proto::net::Pieces;
use muster_proto::pb::{self, query_request::Query};
use tonic::Status;

pub use certificate::{CERTIFICATE_FILE, KEY_FILE};
pub use port::Port;

/// Whom a token stands for.
#[derive(Clone)]
pub struct Session {
    pub caller: pb::Caller,
    /// 0 for never.
    pub expires: Timestamp,
    pub is_operator: bool,
    pub is_admin: bool,
    /// A quorum has confirmed that the token is still good. Otherwise it may only see the replicas' status.
    pub is_confirmed: bool,
}

#[tonic::async_trait]
pub trait Backend: Send + Sync {
    /// Whether the replica can serve, or why not.
    fn readiness(&self) -> Result<(), &'static str>;

    /// In Prometheus's text format.
    async fn metrics(&self) -> String;

    /// None for a token that is unknown, expired or revoked.
    async fn authenticate(&self, token: &str) -> Result<Option<Session>, Status>;

    /// The request's caller must be that of a session.
    async fn change(&self, request: pb::ChangeRequest) -> Result<pb::Outcome, Status>;

    async fn query(&self, caller: pb::Caller, query: Query) -> Result<Pieces, Status>;
}
