//! A stand-in replica on loopback, whose side of each stream the test plays.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use muster_proto::net::{self, Authority, BoxIo, Pieces, Role};
use muster_proto::pb::agent_message::Kind;
use muster_proto::pb::link_server::{Link, LinkServer};
use muster_proto::pb::muster_server::{Muster, MusterServer};
use muster_proto::pb::{self, AgentMessage, Assignment, ControllerConfig};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::{TcpListenerStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use crate::support::soon;

pub struct Stream {
    incoming: Streaming<AgentMessage>,
    pub assignments: mpsc::UnboundedSender<Assignment>,
}

impl Stream {
    /// The next message that is not a heartbeat.
    async fn next(&mut self) -> Kind {
        loop {
            match self.incoming.message().await.unwrap().unwrap().kind.unwrap() {
                Kind::Heartbeat(_) => {}
                kind => return kind,
            }
        }
    }

    pub async fn report(&mut self) -> pb::NodeReport {
        match soon(self.next()).await {
            Kind::Report(report) => report,
            other => panic!("unexpected {other:?}"),
        }
    }

    pub async fn done(&mut self) -> pb::RunDone {
        match soon(self.next()).await {
            Kind::Runs(mut runs) => match runs.reports.remove(0).kind {
                Some(pb::run_report::Kind::Done(done)) => done,
                other => panic!("unexpected {other:?}"),
            },
            other => panic!("unexpected {other:?}"),
        }
    }
}

pub struct Replica {
    pub config: ControllerConfig,
    streams: mpsc::UnboundedReceiver<Stream>,
    frozen: watch::Sender<bool>,
}

impl Replica {
    pub async fn start(authority: &Authority, name: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port().into();
        let (frozen, freezing) = watch::channel(false);
        let relayed = TcpListenerStream::new(listener).map(move |accepted| {
            let (mut tcp, (mut near, far), mut freezing) =
                (accepted.unwrap(), tokio::io::duplex(1 << 16), freezing.clone());
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut tcp, &mut near) => return,
                    _ = freezing.wait_for(|&frozen| frozen) => {}
                }
                std::future::pending().await
            });
            Box::new(far) as BoxIo
        });
        let incoming = net::accept(relayed.boxed(), &authority.issue(Role::Controller, name).unwrap());
        let (sender, streams) = mpsc::unbounded_channel();
        let server = net::server()
            .add_service(LinkServer::new(Service(sender.clone())))
            .add_service(MusterServer::new(Service(sender)));
        tokio::spawn(server.serve_with_incoming(incoming.map(Ok::<_, std::io::Error>)));
        let config = ControllerConfig { name: name.into(), host: "127.0.0.1".into(), port, ..Default::default() };
        Self { config, streams, frozen }
    }

    pub async fn accept(&mut self) -> Stream {
        soon(self.streams.recv()).await.unwrap()
    }

    /// Its connections stay open, and nothing passes.
    pub fn freeze(&self) {
        self.frozen.send_replace(true);
    }
}

struct Service(mpsc::UnboundedSender<Stream>);

#[tonic::async_trait]
impl Link for Service {
    type AttachStream = BoxStream<'static, Result<Assignment, Status>>;

    async fn attach(&self, request: Request<Streaming<AgentMessage>>) -> Result<Response<Self::AttachStream>, Status> {
        let (assignments, outgoing) = mpsc::unbounded_channel();
        let _ = self.0.send(Stream { incoming: request.into_inner(), assignments });
        Ok(Response::new(UnboundedReceiverStream::new(outgoing).map(Ok).boxed()))
    }
}

/// Answers with the caller's uid and name.
fn describe(caller: Option<pb::Caller>) -> Vec<String> {
    let user = caller.unwrap().user.unwrap();
    vec![user.uid.to_string(), user.name]
}

#[tonic::async_trait]
impl Muster for Service {
    type QueryStream = Pieces;

    async fn change(&self, request: Request<pb::ChangeRequest>) -> Result<Response<pb::Outcome>, Status> {
        Ok(Response::new(pb::Outcome { notes: describe(request.into_inner().caller), ..Default::default() }))
    }

    async fn query(&self, request: Request<pb::QueryRequest>) -> Result<Response<Pieces>, Status> {
        let reply = pb::QueryReply { notes: describe(request.into_inner().caller), ..Default::default() };
        Ok(Response::new(stream::iter([Ok(reply)]).boxed()))
    }
}
