//! gRPC settings that both ends share, and what a failed call means.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Status};

use super::admission::UPLOAD_WINDOW;
use super::{Identity, Network, connect};
use crate::limits::MESSAGE_BYTES;
use crate::pb::muster_client::MusterClient;

/// Without pings, a connection to a host that lost power would look healthy for hours.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const STREAM_WINDOW: u32 = 1 << 20;
/// All of a host's users share one connection, so answers that nobody reads (`squeue | less`) and
/// requests that wait for their turn must not use up its window.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// A channel to one controller, which connects on first use and again after a failure.
/// Needs a tokio runtime.
pub fn channel(network: Arc<dyn Network>, identity: &Identity, address: &str, controller: &str) -> Channel {
    let target = Arc::new((network, identity.clone(), address.to_owned(), controller.to_owned()));
    let connector = tower::service_fn(move |_| {
        let target = target.clone();
        async move {
            let (network, identity, address, controller) = &*target;
            connect(&**network, identity, address, controller).await.map(TokioIo::new)
        }
    });
    // The connector does the dialling and the TLS, so this URI only fills in a header.
    Endpoint::from_static("http://muster")
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .connect_with_connector_lazy(connector)
}

/// A client of the commands' API that takes messages of [`MESSAGE_BYTES`].
pub fn client(channel: Channel) -> MusterClient<Channel> {
    MusterClient::new(channel).max_decoding_message_size(MESSAGE_BYTES)
}

/// Each service added to it must still raise its own decoding limit to [`MESSAGE_BYTES`].
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(UPLOAD_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // The rest of a request that was pushed back counts as an error, and must not cost the others
        // their connection.
        .http2_max_local_error_reset_streams(None)
        // Clients reset the losers of hedged requests, many at once after a stall.
        .http2_max_pending_accept_reset_streams(Some(4096))
}

/// Whether a call went unanswered, so that repeating it, perhaps elsewhere, may help.
pub fn is_transient(status: &Status) -> bool {
    // A status that the server sent has no source; one made from a broken connection has.
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown | Code::DeadlineExceeded)
}

/// The root cause of a failed call, for a log or a user.
pub fn describe(status: &Status) -> String {
    std::iter::successors(status.source(), |&error| error.source())
        .last()
        .map_or_else(|| status.message().to_owned(), ToString::to_string)
}
