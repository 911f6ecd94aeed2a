//! How Muster's parts reach each other: mutual TLS under one cluster CA, gRPC over it, and a client
//! that rides out a failover. There is no unauthenticated mode.
//!
//! Everything here runs under the simulation too, so it uses only tokio's clock, no threads, and
//! seeded randomness.

mod authority;
mod grpc;
mod identity;
mod network;
mod peer;
mod replicas;
#[cfg(test)]
mod tests;
mod tls;

pub use authority::Authority;
pub use grpc::{channel, client, describe, is_transient, server};
pub use identity::{Certificate, Credentials, Identity, IdentityError};
pub use network::{BoxIo, Io, Listener, Network, Tcp, host_port};
pub use peer::{Peer, Role};
pub use replicas::{Pieces, ReplicaAddress, Replicas};
pub use tls::{CertificateProblem, Connection, accept, connect};
