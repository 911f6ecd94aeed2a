//! Calls to the local agent over its Unix socket. The agent vouches for the user and retries across
//! replicas; this side rides out a restart of the agent itself, and an overload.

use std::error::Error as _;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
use muster_proto::limits;
use muster_proto::net::admission::Pushback;
use muster_proto::pb::muster_client::MusterClient;
use muster_proto::pb::{self, change_request::Change, query_request::Query};
use muster_slurm::errors::NO_CONTROLLER;
use prost::Message;
use tokio::net::UnixStream;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

pub const DEFAULT_SOCKET: &str = "/run/muster/agent.sock";

/// How long an agent that has not yet been reached may take to come back.
const RESTART_WAIT: Duration = Duration::from_millis(1500);
const RETRY_WAIT: Duration = Duration::from_secs(limits::RETRY_SECONDS);
/// How soon after a call a query may share its connection. A change never does, since a connection
/// that had broken meanwhile would leave its outcome in doubt.
const REUSE_TIME: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

/// Why there is no answer. It prints as Slurm's text, then a line with the cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{NO_CONTROLLER}\nno Muster agent answers at {}: {cause}", socket.display())]
    NoAgent { socket: PathBuf, cause: io::Error },
    #[error("{NO_CONTROLLER}\n{0}")]
    Unavailable(String),
    #[error("{NO_CONTROLLER}\nthe outcome is unknown, so check before repeating the command: {0}")]
    OutcomeUnknown(String),
    #[error("{NO_CONTROLLER}\nthe controller stayed busy, and did not take the request; try again later")]
    Busy,
    /// Repeating the call would not help.
    #[error("{0}")]
    Failed(String),
}

pub struct Client {
    socket: PathBuf,
    runtime: Runtime,
    /// How long a call is repeated.
    patience: Duration,
    /// The connection of the last call, if that was answered, and when.
    recent: Mutex<Option<(MusterClient<Channel>, Instant)>>,
}

/// How one attempt at a call failed.
enum Failure {
    Connect(io::Error),
    /// The connection broke, so the agent may have acted.
    Broken(String),
    /// The agent gave up on the replicas, or said nothing in time.
    Unavailable(String),
    Busy(Pushback),
    Final(String),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let message = status.message().to_owned();
        match status.code() {
            // Only a status made on this side has a source.
            _ if status.source().is_some() => Self::Broken(format!("lost the connection to the agent: {message}")),
            _ if let Some(pushback) = Pushback::from_status(&status) => Self::Busy(pushback),
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => Self::Unavailable(message),
            _ => Self::Final(message),
        }
    }
}

impl Client {
    pub fn from_env() -> Self {
        Self::at(std::env::var_os("MUSTER_SOCKET").filter(|path| !path.is_empty()).unwrap_or(DEFAULT_SOCKET.into()))
    }

    pub fn at(socket: impl Into<PathBuf>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("a runtime needs only a few file descriptors");
        Self { socket: socket.into(), runtime, patience: RETRY_WAIT, recent: Mutex::default() }
    }

    /// Makes a change, at most once however often it has to be sent.
    pub fn change(&self, change: Change) -> Result<pb::Outcome, Error> {
        crate::own_job::outlast_requeue(&change);
        let request_id = rand::random::<[u8; limits::REQUEST_ID_BYTES]>().to_vec().into();
        let request = pb::ChangeRequest { request_id, change: Some(change), ..Default::default() };
        let started = Instant::now();
        let mut doubt = None;
        loop {
            // Checked last of all, since the process may have been stopped during any pause.
            let Some(left) = self.patience.checked_sub(started.elapsed()) else {
                return Err(doubt.map_or_else(|| Error::Unavailable(no_answer()), Error::OutcomeUnknown));
            };
            let call = async {
                let mut agent = self.connect().await?;
                let outcome = agent.change(request.clone()).await?.into_inner();
                self.keep(agent);
                Ok(outcome)
            };
            match self.within(left, call) {
                Ok(outcome) => return Ok(outcome),
                Err(Failure::Connect(cause)) if doubt.is_none() => self.allow_restart(started, cause)?,
                Err(Failure::Connect(_)) => {}
                Err(Failure::Broken(cause) | Failure::Unavailable(cause)) => doubt = Some(cause),
                Err(Failure::Busy(pushback)) => {
                    if pushback.in_doubt {
                        doubt = Some("the controller stayed busy".into());
                    }
                    if !self.back_off(started, pushback) {
                        return Err(doubt.map_or(Error::Busy, Error::OutcomeUnknown));
                    }
                    continue;
                }
                Err(Failure::Final(cause)) if doubt.is_none() => return Err(Error::Failed(cause)),
                Err(Failure::Final(cause)) => return Err(Error::OutcomeUnknown(cause)),
            }
            if let Some(cause) = doubt.take_if(|_| started.elapsed() + pause(started) >= self.patience) {
                return Err(Error::OutcomeUnknown(cause));
            }
            std::thread::sleep(pause(started));
        }
    }

    /// The whole answer.
    pub fn query(&self, query: Query, stale: bool) -> Result<pb::QueryReply, Error> {
        let request = pb::QueryRequest { caller: None, stale, query: Some(query) };
        self.repeat_query(|| {
            let mut whole: Option<pb::QueryReply> = None;
            self.read_pieces(&request, RETRY_WAIT, |mut piece| match &mut whole {
                None => whole = Some(piece),
                Some(whole) => {
                    // The long lists are moved, since merging copies.
                    whole.jobs.append(&mut piece.jobs);
                    whole.brief_jobs.append(&mut piece.brief_jobs);
                    whole.looks.append(&mut piece.looks);
                    whole.nodes.append(&mut piece.nodes);
                    whole.merge(&*piece.encode_to_vec()).expect("a message decodes its own encoding");
                }
            })?;
            Ok(whole.unwrap_or_default())
        })
    }

    /// Hands over each piece of the answer as it arrives, so that a long one need not be held whole.
    pub fn query_pieces(&self, query: Query, stale: bool, each: impl FnMut(pb::QueryReply)) -> Result<(), Error> {
        self.pass_on(query, stale, RETRY_WAIT, each)
    }

    /// Likewise for an answer without end, which has failed after `silence` between two pieces.
    pub fn follow(&self, query: Query, silence: Duration, each: impl FnMut(pb::QueryReply)) -> Result<(), Error> {
        self.pass_on(query, false, silence, each)
    }

    fn pass_on(
        &self,
        query: Query,
        stale: bool,
        silence: Duration,
        mut each: impl FnMut(pb::QueryReply),
    ) -> Result<(), Error> {
        let request = pb::QueryRequest { caller: None, stale, query: Some(query) };
        self.repeat_query(|| {
            let mut begun = false;
            let result = self.read_pieces(&request, silence, |piece| {
                begun = true;
                each(piece);
            });
            match result {
                // Starting again would repeat pieces.
                Err(Failure::Broken(cause)) if begun => Err(Failure::Unavailable(cause)),
                result => result,
            }
        })
    }

    fn repeat_query<T>(&self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Error> {
        let started = Instant::now();
        let mut reached = false;
        loop {
            let in_time = || started.elapsed() < self.patience;
            match attempt() {
                Ok(answer) => return Ok(answer),
                Err(Failure::Connect(_)) if reached && in_time() => {}
                Err(Failure::Connect(cause)) => self.allow_restart(started, cause)?,
                Err(Failure::Broken(_)) if in_time() => reached = true,
                Err(Failure::Broken(cause) | Failure::Unavailable(cause)) => {
                    return Err(Error::Unavailable(cause));
                }
                Err(Failure::Busy(pushback)) if self.back_off(started, pushback) => continue,
                Err(Failure::Busy(_)) => return Err(Error::Busy),
                Err(Failure::Final(cause)) => return Err(Error::Failed(cause)),
            }
            std::thread::sleep(pause(started));
        }
    }

    /// Waits out a pushback, for longer as the overload lasts. False if too little time would be left
    /// for an answer: to be cut short would leave a change's outcome unknown.
    fn back_off(&self, started: Instant, pushback: Pushback) -> bool {
        static NOTICE: Once = Once::new();
        let pause =
            pushback.pause.max(started.elapsed() / 4).min(LONGEST_BACKOFF).mul_f64(rand::random_range(1.0..1.5));
        if started.elapsed() + pause > self.patience - self.patience / 6 {
            return false;
        }
        NOTICE.call_once(|| {
            let called = std::env::args_os().next().unwrap_or_default();
            let program = Path::new(&called).file_name().unwrap_or("muster".as_ref());
            // In one write, since a flood's commands often share a standard error.
            let line = format!("{}: the controller is busy; retrying\n", program.display());
            eprint!("{line}");
        });
        std::thread::sleep(pause);
        true
    }

    fn read_pieces(
        &self,
        request: &pb::QueryRequest,
        silence: Duration,
        mut each: impl FnMut(pb::QueryReply),
    ) -> Result<(), Failure> {
        let recent = self
            .recent
            .lock()
            .ok()
            .and_then(|mut recent| recent.take())
            .filter(|(_, used)| used.elapsed() < REUSE_TIME);
        let call = async {
            let mut agent = match recent {
                Some((agent, _)) => agent,
                None => self.connect().await?,
            };
            Ok((agent.query(request.clone()).await?.into_inner(), agent))
        };
        let (mut pieces, agent) = self.within(RETRY_WAIT, call)?;
        while let Some(piece) = self.within(silence, async { Ok(pieces.message().await?) })? {
            each(piece);
        }
        self.keep(agent);
        Ok(())
    }

    fn keep(&self, agent: MusterClient<Channel>) {
        if let Ok(mut recent) = self.recent.lock() {
            *recent = Some((agent, Instant::now()));
        }
    }

    /// A query that is tried once and for a short while, for a caller that has another way to ask.
    pub fn query_briefly(&self, query: Query, stale: bool, limit: Duration) -> Option<pb::QueryReply> {
        let (mut agent, _) = self.recent.lock().ok()?.take()?;
        let request = pb::QueryRequest { caller: None, stale, query: Some(query) };
        let call = async { Ok(agent.query(request).await?.into_inner().message().await?) };
        self.within(limit, call).ok()?.inspect(|_| self.keep(agent))
    }

    fn allow_restart(&self, started: Instant, cause: io::Error) -> Result<(), Error> {
        use io::ErrorKind::{ConnectionRefused, NotFound, WouldBlock};
        let patience = match cause.kind() {
            NotFound | ConnectionRefused => RESTART_WAIT,
            // The agent is there, and its backlog is full.
            WouldBlock => RETRY_WAIT - RESTART_WAIT,
            _ => Duration::ZERO,
        };
        if started.elapsed() < patience { Ok(()) } else { Err(Error::NoAgent { socket: self.socket.clone(), cause }) }
    }

    fn within<T>(&self, limit: Duration, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let result = self.runtime.block_on(async { tokio::time::timeout(limit, call).await });
        result.unwrap_or_else(|_| Err(Failure::Unavailable(no_answer())))
    }

    async fn connect(&self) -> Result<MusterClient<Channel>, Failure> {
        let mut stream = Some(UnixStream::connect(&self.socket).await.map_err(Failure::Connect)?);
        let connector = tower::service_fn(move |_| {
            std::future::ready(stream.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::ConnectionReset)))
        });
        let channel = Endpoint::from_static("http://agent").connect_with_connector_lazy(connector);
        Ok(MusterClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES))
    }
}

fn no_answer() -> String {
    format!("no answer in {} s", limits::RETRY_SECONDS)
}

/// Before another try at the agent: a small share of the time so far, so that a crowd spares it.
fn pause(started: Instant) -> Duration {
    PAUSE.max(started.elapsed() / 20)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use muster_proto::pb::muster_server::{Muster, MusterServer};
    use tokio_stream::wrappers::UnixListenerStream;
    use tonic::{Request, Response};

    use super::*;

    /// Tells the test of each change, and answers it or hangs. It pushes back changes to nodes.
    struct Agent {
        seen: mpsc::Sender<bytes::Bytes>,
        answers: bool,
    }

    #[tonic::async_trait]
    impl Muster for Agent {
        type QueryStream = tokio_stream::Iter<std::vec::IntoIter<Result<pb::QueryReply, Status>>>;

        async fn change(&self, request: Request<pb::ChangeRequest>) -> Result<Response<pb::Outcome>, Status> {
            let request = request.into_inner();
            self.seen.send(request.request_id).unwrap();
            if let Some(Change::Nodes(change)) = request.change {
                return Err(Pushback { pause: PAUSE, in_doubt: change.reason == "doubt" }.into());
            }
            if !self.answers {
                std::future::pending::<()>().await;
            }
            Ok(Response::new(pb::Outcome { job_id: 7, ..Default::default() }))
        }

        async fn query(&self, request: Request<pb::QueryRequest>) -> Result<Response<Self::QueryStream>, Status> {
            if !request.get_ref().stale {
                return Err(Status::unavailable("no quorum"));
            }
            let piece = |note: &str| Ok(pb::QueryReply { notes: vec![note.into()], ..Default::default() });
            Ok(Response::new(tokio_stream::iter(vec![piece("a"), piece("b")])))
        }
    }

    /// Serves until the runtime is dropped.
    fn serve(socket: &Path, agent: Agent) -> Runtime {
        let runtime = Runtime::new().unwrap();
        let incoming =
            UnixListenerStream::new(runtime.block_on(async { tokio::net::UnixListener::bind(socket) }).unwrap());
        runtime.spawn(tonic::transport::Server::builder().serve_with_incoming(MusterServer::new(agent), incoming));
        runtime
    }

    #[test]
    fn a_change_is_repeated_under_its_id_when_the_agent_restarts() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("agent.sock");
        let (seen, ids) = mpsc::channel();
        let dying = serve(&socket, Agent { seen: seen.clone(), answers: false });
        let client = Client::at(&socket);
        let call = std::thread::spawn(move || client.change(Change::Submit(Default::default())));
        let first = ids.recv().unwrap();
        drop(dying);
        std::fs::remove_file(&socket).unwrap();
        let _restarted = serve(&socket, Agent { seen, answers: true });
        assert_eq!(call.join().unwrap().unwrap().job_id, 7);
        assert_eq!((first.len(), ids.recv().unwrap()), (limits::REQUEST_ID_BYTES, first));
    }

    #[test]
    fn a_change_that_is_pushed_back_keeps_its_id_and_fails_clearly_in_the_end() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("agent.sock");
        let (seen, ids) = mpsc::channel();
        let _agent = serve(&socket, Agent { seen, answers: true });
        let client = Client { patience: Duration::from_secs(3), ..Client::at(&socket) };
        for (reason, verdict) in [("", "did not take the request"), ("doubt", "the outcome is unknown")] {
            let error = client.change(Change::Nodes(pb::NodeChange { reason: reason.into(), ..Default::default() }));
            let error = error.unwrap_err().to_string();
            assert!(error.contains(verdict) && error.contains("stayed busy"), "{error}");
            let ids: Vec<_> = ids.try_iter().collect();
            assert!((2..20).contains(&ids.len()) && ids.iter().all(|id| *id == ids[0]), "{ids:?}");
        }
    }

    #[test]
    fn a_query_merges_its_pieces_or_says_why_there_are_none() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("agent.sock");
        let ask = |stale| Client::at(&socket).query(Query::Licenses(pb::Empty {}), stale);
        assert!(ask(true).unwrap_err().to_string().contains(socket.to_str().unwrap()));
        let _agent = serve(&socket, Agent { seen: mpsc::channel().0, answers: true });
        assert_eq!(ask(true).unwrap().notes, ["a", "b"]);
        assert_eq!(ask(false).unwrap_err().to_string(), format!("{NO_CONTROLLER}\nno quorum"));
    }
}
