//! The Unix socket that commands call. The kernel says who is calling, and the agent vouches for that.

mod crowd;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::future::ready;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use muster_proto::net::Pieces;
use muster_proto::net::admission::{Capacity, Gate, Intake, Pass};
use muster_proto::pb::change_request::Change;
use muster_proto::pb::muster_server::Muster;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{
    self, Caller, Cause, ChangeRequest, Credential, CredentialRequest, Outcome, QueryReply, QueryRequest,
};
use nix::unistd::geteuid;
use parking_lot::Mutex;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Extensions, Request, Response, Status};

use self::crowd::Crowd;
use crate::agent::Agent;
use crate::spool::create_passable;
use crate::users;

/// How long a change to a user's groups may go unseen.
const CACHE_LIFE: Duration = Duration::from_secs(10);
/// After a failed accept, which most likely ran out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// More than a replica takes, so that it is the replica that judges who is heaviest in the cluster.
const CHANGES: Capacity = Capacity { requests: 1024, bytes: 48 << 20 };
const QUERIES: Capacity = Capacity { requests: 512, bytes: 32 << 20 };
/// How much of a request is taken in before its turn. A command makes one call on a connection.
const WINDOW: u32 = 64 << 10;
const PUBLIC_KEY_BYTES: usize = 128;
const STREAMS_PER_CONNECTION: u32 = 16;

/// Replaces a dead agent's socket, and nothing else.
pub async fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    create_passable(path.parent().context("it names no file")?)?;
    if let Ok(existing) = path.symlink_metadata() {
        ensure!(existing.file_type().is_socket(), "it exists and is not a socket");
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            connected => ensure!(connected.is_err(), "another agent is serving it"),
        }
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(if geteuid().is_root() { 0o666 } else { 0o600 }))?;
    Ok(listener)
}

pub async fn serve(listener: UnixListener, agent: Agent) -> anyhow::Result<()> {
    let socket = Socket { agent, callers: Mutex::default() };
    let service = Intake::new(Arc::new(socket), Gate::new(CHANGES), Gate::new(QUERIES), |request| {
        request.extensions.get().map(UCred::uid)
    });
    let mut crowd = Crowd::new()?;
    let accepted = UnixListenerStream::new(listener).filter_map(async |accepted| {
        if let Err(error) = &accepted {
            tracing::warn!(%error, "cannot accept a command's connection");
            sleep(ACCEPT_PAUSE).await;
        }
        accepted.ok()
    });
    let incoming = accepted.filter_map(|stream| ready(crowd.let_in(stream).map(io::Result::Ok)));
    let server = Server::builder().initial_stream_window_size(WINDOW).max_concurrent_streams(STREAMS_PER_CONNECTION);
    Ok(server.serve_with_incoming(service, incoming).await?)
}

/// Calls that come together share one look-up.
struct Cached {
    since: Instant,
    caller: Arc<OnceCell<Caller>>,
}

struct Socket {
    agent: Agent,
    /// By uid and gid.
    callers: Mutex<BTreeMap<(u32, u32), Cached>>,
}

impl Socket {
    async fn identify(&self, connection: &Extensions) -> Result<Caller, Status> {
        let peer = connection.get::<UCred>();
        let peer = peer.ok_or_else(|| Status::unauthenticated("the kernel did not name the caller"))?;
        let (uid, gid, own) = (peer.uid(), peer.gid(), geteuid());
        if !own.is_root() && uid != own.as_raw() {
            return Err(Status::permission_denied(format!("this agent serves only uid {own}")));
        }
        let cached = self.cached(uid, gid);
        let caller =
            cached.get_or_try_init(|| async { anyhow::Ok(spawn_blocking(move || users::caller(uid, gid)).await??) });
        caller.await.cloned().map_err(|error| Status::internal(format!("cannot look up uid {uid}: {error}")))
    }

    /// It needs no replica, and says only who asked. The run's nodes judge what that user may do.
    fn credential(&self, caller: Caller, wanted: &CredentialRequest) -> Result<Credential, Status> {
        if wanted.public_key.len() > PUBLIC_KEY_BYTES {
            return Err(Status::invalid_argument("that is no public key"));
        }
        let (identity, user) = (self.agent.identity(), caller.user);
        let voucher = identity.vouch(wanted.run.unwrap_or_default(), wanted.public_key.clone(), user);
        let voucher = voucher.map_err(|error| Status::internal(format!("cannot sign a credential: {error}")))?;
        Ok(Credential { voucher: Some(voucher), authority: identity.authority() })
    }

    fn cached(&self, uid: u32, gid: u32) -> Arc<OnceCell<Caller>> {
        let (now, mut callers) = (Instant::now(), self.callers.lock());
        callers.retain(|_, cached| now < cached.since + CACHE_LIFE);
        callers.entry((uid, gid)).or_insert_with(|| Cached { since: now, caller: Arc::default() }).caller.clone()
    }
}

/// The user for whom a token is asked by name.
fn token_subject(request: &mut ChangeRequest) -> Option<&mut Caller> {
    let Some(Change::Token(pb::TokenChange { action: Some(pb::token_change::Action::Create(new)) })) =
        &mut request.change
    else {
        return None;
    };
    match new.token.as_mut()?.grant.as_mut()? {
        pb::token::Grant::User(subject) if subject.user.is_some() => Some(subject),
        _ => None,
    }
}

#[tonic::async_trait]
impl Muster for Socket {
    type QueryStream = Pieces;

    async fn change(&self, mut request: Request<ChangeRequest>) -> Result<Response<Outcome>, Status> {
        let _pass = Pass::of(&mut request)?;
        let caller = self.identify(request.extensions()).await?;
        let mut request = request.into_inner();
        if let Some(subject) = token_subject(&mut request) {
            let name = subject.user.take().unwrap_or_default().name;
            let unknown = Cause::InvalidRequest.because(format!("this host knows no user {name:?}"));
            let found = spawn_blocking(move || users::caller_named(&name)).await.map_err(io::Error::other)?;
            let Some(found) = found.map_err(io::Error::from)? else { return Ok(Response::new(unknown.into())) };
            *subject = found;
        }
        self.agent.change(caller, request).await.map(Response::new)
    }

    async fn query(&self, mut request: Request<QueryRequest>) -> Result<Response<Pieces>, Status> {
        // Waiting for a job to start or end is no work, and any number of commands may do it.
        let pass = Some(Pass::of(&mut request)?).filter(|_| {
            !matches!(request.get_ref().query, Some(Query::End(_) | Query::Allocation(_) | Query::Watch(_)))
        });
        let caller = self.identify(request.extensions()).await?;
        if let Some(Query::Credential(wanted)) = &request.get_ref().query {
            let reply = QueryReply { credential: Some(self.credential(caller, wanted)?), ..QueryReply::default() };
            return Ok(Response::new(stream::iter([Ok(reply)]).boxed()));
        }
        let pieces = self.agent.query(caller, request.into_inner()).await?;
        Ok(Response::new(match pass {
            Some(pass) => pass.keep_for(pieces),
            None => pieces,
        }))
    }
}
