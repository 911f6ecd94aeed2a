//! How Muster's parts reach each other: mutual TLS under one cluster CA, gRPC over it, and a client
//! that rides out a failover. Only a host that is joining has no certificate, and it shows a token.
//!
//! Everything here runs under the simulation too, so it uses only tokio's clock, no threads, and
//! seeded randomness. The exception is the care of certificates' files, of which a simulation has none.

pub mod admission;
mod authority;
mod certificate;
pub(crate) mod codec;
mod connection;
pub mod direct;
pub mod enrolment;
mod files;
mod grpc;
mod identity;
mod network;
mod peer;
mod renewal;
mod replicas;
mod seen;
#[cfg(test)]
mod tests;
mod tls;

pub use authority::{Authority, check_name};
pub use certificate::{Certificate, Revocations};
pub use connection::Connection;
pub use files::{Credentials, IdentityError};
pub use grpc::{channel, client, describe, is_transient, server};
pub use identity::Identity;
pub use network::{BoxIo, Io, Listener, Network, Tcp, host_port};
pub use peer::{Peer, Role};
pub use renewal::keep_current;
pub use replicas::{Pieces, ReplicaAddress, Replicas};
pub use seen::Seen;
pub use tls::{CertificateProblem, accept, accept_with_newcomers, connect};
