//! The port on which commands reach a node's runs. The agent checks a caller's voucher, and hands the
//! connection to the run's supervisor. From then on it needs the agent no more.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::net::direct::{self, Key, Vouched};
use muster_proto::net::{Identity, Revocations, Role};
use muster_proto::pb::{self, RunId, greeting};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::blocking;
use crate::run::{Visit, Word};
use crate::spool::Spool;
use crate::wire::send_with_descriptor;

/// A command may hear of a run before the run's node does.
const RUN_WAIT: Duration = Duration::from_secs(1);
/// Well within the usual limit on open files. Further callers wait in the backlog.
const CALLERS: usize = 256;
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Standing {
    /// Those that have a supervisor.
    runs: BTreeSet<RunId>,
    revocations: Revocations,
}

struct Porter {
    identity: Identity,
    spool: Spool,
    standing: watch::Sender<Standing>,
}

pub struct Door {
    porter: Arc<Porter>,
    /// From `--listen`, which overrides the configuration.
    fixed: Option<SocketAddr>,
    /// The port that was asked for, and the one that is open.
    ports: Option<(u32, u16)>,
    last_failure: String,
    serving: JoinSet<()>,
}

impl Door {
    pub fn new(identity: Identity, spool: Spool, fixed: Option<SocketAddr>) -> Self {
        let porter = Arc::new(Porter { identity, spool, standing: watch::Sender::default() });
        Self { porter, fixed, ports: None, last_failure: String::new(), serving: JoinSet::new() }
    }

    /// Opens the node's port unless it is open, or 0. Returns the port in use, which is 0 for none.
    pub fn open(&mut self, configured: u32) -> Result<u16, String> {
        let wanted = if self.fixed.is_some() { 0 } else { configured };
        match self.ports {
            Some((asked, port)) if asked == wanted || wanted == 0 => return Ok(port),
            None if wanted == 0 && self.fixed.is_none() => return Ok(0),
            _ => {}
        }
        let everywhere = || {
            listen((Ipv6Addr::UNSPECIFIED, wanted as u16).into())
                .or_else(|_| listen((Ipv4Addr::UNSPECIFIED, wanted as u16).into()))
        };
        let (listener, port) = self.fixed.map_or_else(everywhere, listen).map_err(|error| {
            let place = self.fixed.map_or(format!("port {wanted}"), |address| address.to_string());
            let failure = format!("cannot listen on {place}: {error}");
            if std::mem::replace(&mut self.last_failure, failure.clone()) != failure {
                tracing::error!("{failure}");
            }
            failure
        })?;
        self.ports = Some((wanted, port));
        self.serving = JoinSet::new();
        self.serving.spawn(serve(listener, self.porter.clone()));
        Ok(port)
    }

    pub fn distrust(&self, revoked: &[pb::Revocation]) {
        let revoked = Revocations::of(revoked.iter().map(|it| (&*it.role, &*it.name, it.issued_until)));
        self.porter.standing.send_modify(|standing| standing.revocations = revoked);
    }

    /// Returns what to call once the run has a supervisor.
    pub fn opener(&self, run: RunId) -> impl FnOnce() + use<> {
        let porter = self.porter.clone();
        move || porter.standing.send_modify(|standing| _ = standing.runs.insert(run))
    }

    pub fn forget(&self, run: RunId) {
        self.porter.standing.send_modify(|standing| _ = standing.runs.remove(&run));
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, u16)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let port = socket.local_addr()?.port();
    Ok((socket.listen(BACKLOG)?, port))
}

async fn serve(listener: TcpListener, porter: Arc<Porter>) {
    let room = Arc::new(Semaphore::new(CALLERS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, from)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let porter = porter.clone();
        tokio::spawn(async move {
            if let Err(error) = porter.receive(stream).await {
                tracing::debug!(%from, %error, "a call to a run failed");
            }
            drop(place);
        });
    }
}

impl Porter {
    async fn receive(&self, mut stream: TcpStream) -> io::Result<()> {
        let Vouched { by, grant, .. } = match self.check(&direct::hear_voucher(&mut stream).await?) {
            Ok(vouched) => vouched,
            Err(cause) => {
                tracing::warn!("refused a call to a run: {cause}");
                let refusal = format!("the node does not accept this host's word: {cause}");
                return direct::refuse(stream, greeting::Kind::Refusal(refusal)).await;
            }
        };
        let run = grant.run.unwrap_or_default();
        let mut standing = self.standing.subscribe();
        timeout(RUN_WAIT, standing.wait_for(|standing| standing.runs.contains(&run))).await.ok();
        let Some(supervisor) = blocking(&self.spool.run(run), |dir| dir.connect()).await? else {
            return direct::refuse(stream, greeting::Kind::NoRun(pb::Empty {})).await;
        };
        let key = Key::generate();
        let voucher = self.identity.vouch(run, key.public.clone(), None).map_err(io::Error::other)?;
        let visit = Visit { grant, via_node: (by.role != Role::Login).then_some(by.name), key, voucher };
        send_with_descriptor(&supervisor, &Word { visit: Some(visit), ..Word::default() }, stream.as_fd())
    }

    fn check(&self, voucher: &pb::Voucher) -> Result<Vouched, String> {
        match Vouched::check(voucher, &self.identity.authority())? {
            it if it.by.role == Role::Controller || it.grant.user.is_none() => Err(format!("{} names no user", it.by)),
            it if self.standing.borrow().revocations.cover(&it.certificate) => {
                Err(format!("the certificate of {} is revoked", it.by))
            }
            it => Ok(it),
        }
    }
}
