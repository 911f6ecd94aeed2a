//! Starts and stops one replica. Everything that differs between production and the simulation comes
//! in through [`Seams`].

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::ready;
use muster_proto::net::{self, Identity, Network, Role, host_port};
use muster_proto::pb;
use muster_raft::{BoxIo, Replica, Settings, StartError, Store};
use muster_scheduler::FEATURE_LEVEL;
use muster_slurm::conf;
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::chronicle::Chronicle;
use crate::clock::{self, Clock, ClusterClock};
use crate::context::Context;
use crate::export::Files;
use crate::feed::Feed;
use crate::link::{self, Hub};
use crate::machine::{Readers, Replicated};
use crate::metrics::Meters;
use crate::peers::{Dialer, Peers, member};
use crate::policy::Policy;
use crate::programs::Programs;
use crate::{alarms, api, leader, membership};

pub struct Seams {
    pub store: Arc<dyn Store>,
    pub network: Arc<dyn Network>,
    /// A controller's. It gives the replica its name.
    pub identity: Identity,
    pub clock: Arc<dyn Clock>,
    /// Should have no other work, or a flood of requests could cause an election.
    pub raft_runtime: Handle,
    /// A long planning pass holds up everything else on it.
    pub planner_runtime: Handle,
    pub policy: Policy,
    pub programs: Arc<dyn Programs>,
    pub files: Arc<dyn Files>,
}

/// What a replica's own files say. They give it its addresses and its Raft timing at every start;
/// the rest counts only for a cluster that has no configuration yet.
pub struct Setup {
    pub files: pb::ConfigFiles,
    pub site: pb::SiteConfig,
    /// Where to listen, if not on the host of the replica's SlurmctldHost line.
    pub listen_host: Option<String>,
    pub raft: Settings,
    /// What the status says of the replicas' HTTP ports.
    pub http_scheme: &'static str,
}

impl Setup {
    /// Parses `files`, and logs their warnings.
    pub fn new(files: pb::ConfigFiles) -> Result<Self, conf::Error> {
        let conf::Parsed { site, warnings, .. } = conf::parse(&files)?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let daemons = site.daemons.clone().unwrap_or_default();
        let millis = |millis: u32| Duration::from_millis(millis.into());
        let raft = Settings {
            heartbeat_interval: millis(daemons.raft_heartbeat_ms),
            election_timeout_min: millis(daemons.raft_election_min_ms),
            election_timeout_max: millis(daemons.raft_election_max_ms),
            feature_level: FEATURE_LEVEL,
            ..Settings::default()
        };
        Ok(Self { files, site, listen_host: None, raft, http_scheme: "http" })
    }

    /// The SlurmctldHost line of the replica that holds `identity`.
    pub fn replica(&self, identity: &Identity) -> Result<&pb::ControllerConfig, Error> {
        let peer = identity.peer();
        if peer.role != Role::Controller {
            return Err(Error::NotAController(peer.clone()));
        }
        self.named(&peer.name)
    }

    pub fn named(&self, name: &str) -> Result<&pb::ControllerConfig, Error> {
        let own = self.site.controllers.iter().find(|replica| replica.name == name);
        own.ok_or_else(|| Error::NotListed(name.to_owned()))
    }

    pub fn listen_address(&self, replica: &pb::ControllerConfig, port: u32) -> String {
        host_port(self.listen_host.as_ref().unwrap_or(&replica.host), port)
    }
}

/// Why a replica could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the certificate is that of {0}, not of a controller")]
    NotAController(net::Peer),
    #[error("no SlurmctldHost line names {0}")]
    NotListed(String),
    #[error("the submit policy cannot be used: {}", .0.details.join("; "))]
    Policy(pb::Refusal),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Raft(#[from] StartError),
}

/// A running replica. Dropping it stops it without a handover.
pub struct Controller {
    context: Arc<Context>,
    commands: Arc<api::Commands>,
    failure: Arc<OnceLock<String>>,
    _tasks: JoinSet<()>,
}

/// Starts a replica that serves its API on the current runtime. Does not wait for a leader.
pub async fn start(setup: Setup, seams: Seams) -> Result<Controller, Error> {
    let own = setup.replica(&seams.identity)?.clone();
    let (feed, hub, failure) = (Arc::<Feed>::default(), Arc::<Hub>::default(), Arc::<OnceLock<_>>::default());
    let dialer = Dialer { network: seams.network, identity: seams.identity };
    let (chronicle, meters) = (Arc::<Chronicle>::default(), Arc::<Meters>::default());
    let readers =
        Readers { feed: feed.clone(), hub: hub.clone(), chronicle: chronicle.clone(), meters: meters.clone() };
    let machine = Replicated::new(readers, failure.clone(), setup.raft.feature_level);
    let raft = start_raft(&setup, &own, seams.store, machine, dialer.clone());
    let raft = AbortOnDropHandle::new(seams.raft_runtime.spawn(raft)).await;
    let replica = raft.map_err(io::Error::other)??;
    // Only now, so that agents go elsewhere while a large state is loading.
    let listener = dialer.network.listen(&setup.listen_address(&own, own.port)).await?;

    let listed = setup.site.controllers.clone();
    let first = if feed.latest().state.is_configured() {
        None
    } else {
        seams.policy.check(&setup.files, &setup.site).await.map_err(Error::Policy)?;
        Some(pb::Configure { files: Some(setup.files), site: Some(setup.site), force: false })
    };
    let peers = Peers::new(dialer, replica.clone(), listed);
    let context = Arc::new(Context {
        clock: ClusterClock::new(seams.clock, peers.voters().len(), feed.clone()),
        feature_level: setup.raft.feature_level,
        underway: Default::default(),
        launches: Default::default(),
        calls: Default::default(),
        watches: Default::default(),
        http_scheme: setup.http_scheme,
        chronicle,
        meters,
        peers,
        policy: seams.policy,
        programs: seams.programs,
        files: seams.files,
        term: watch::Sender::default(),
        own,
        replica,
        feed,
        hub,
    });

    let registrar = api::enrolment::registrar(context.clone(), first.clone());
    let connections = net::accept_with_newcomers(listener, &context.peers.dialer.identity, registrar);
    let commands = Arc::new(api::Commands::new(context.clone()));
    let mut tasks = JoinSet::new();
    tasks.spawn(api::serve(commands.clone(), connections));
    tasks.spawn(link::relay::run(context.clone()));
    tasks.spawn(leader::run(context.clone(), seams.planner_runtime, first));
    tasks.spawn(clock::run(context.clone()));
    tasks.spawn(membership::run(context.clone()));
    tasks.spawn(alarms::log(context.clone()));
    Ok(Controller { context, commands, failure, _tasks: tasks })
}

/// To be run on Raft's runtime, which then owns its sockets too.
fn start_raft(
    setup: &Setup,
    own: &pb::ControllerConfig,
    store: Arc<dyn Store>,
    machine: Replicated,
    dialer: Dialer,
) -> impl Future<Output = Result<Replica, Error>> + use<> {
    let members: Vec<_> = setup.site.controllers.iter().map(member).collect();
    let (name, address) = (own.name.clone(), setup.listen_address(own, own.raft_port));
    let settings = Settings { member_data: own.encode_to_vec().into(), ..setup.raft.clone() };
    async move {
        let connections = net::accept(dialer.network.listen(&address).await?, &dialer.identity);
        let replicas = connections.filter_map(|connection| {
            let is_replica = connection.peer().role == Role::Controller;
            if !is_replica {
                tracing::warn!("refused {} on the Raft port", connection.peer());
            }
            ready(is_replica.then(|| Ok(Box::new(connection) as BoxIo)))
        });
        Ok(Replica::start(&name, &members, settings, store, machine, dialer, replicas).await?)
    }
}

impl Controller {
    /// Whether this replica can serve requests, or why not.
    pub fn readiness(&self) -> Result<(), &'static str> {
        self.context.readiness()
    }

    /// What the HTTP port serves.
    pub fn backend(&self) -> Arc<dyn muster_web::Backend> {
        self.commands.clone()
    }

    pub fn replica(&self) -> &Replica {
        &self.context.replica
    }

    /// Resolves once Raft has stopped: with the cause, if that was a failure.
    pub async fn stopped(&self) -> Result<(), String> {
        let stopped = self.context.replica.stopped().await;
        stopped.map_err(|cause| self.failure.get().cloned().unwrap_or(cause))
    }

    /// Hands the leadership over, if this replica has it, and stops writing to the store.
    pub async fn shutdown(&self) {
        if self.context.peers.voters().len() > 1
            && let Err(error) = self.context.replica.transfer_leadership().await
        {
            tracing::warn!("cannot hand over the leadership: {error}");
        }
        self.context.hub.shed();
        self.context.replica.shutdown().await;
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.context.hub.shed();
    }
}
