//! Gives a certificate to a host that shows a join token, and registers it if it is a node that slurm.conf does not list.

use std::fs;
use std::path::{Component, Path};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use muster_proto::net::enrolment::{FOUNDING_TOKEN_FILE, Registrar};
use muster_proto::net::{self, Authority, Peer, Role, describe};
use muster_proto::pb::{self, Cause, Refusal, command::Kind, token::Grant};
use muster_scheduler::State;
use muster_slurm::conf::{self, joined};
use muster_slurm::hostlist;
use prost::Message;

use crate::blocking::off_thread;
use crate::context::Context;

const MOST_CPUS: u32 = 65_533;
const MOST_MEMORY: u64 = 1 << 40;

/// `founding` is the configuration of a cluster that has none yet.
pub(crate) fn registrar(context: Arc<Context>, founding: Option<pb::Configure>) -> Registrar {
    let founding = Arc::new(founding);
    Arc::new(move |request| {
        let (context, founding) = (context.clone(), founding.clone());
        async move {
            if net::check_name(&request.name).is_err() {
                return pb::EnrolReply { refusal: Some(invalid("that is not a host name")), ..Default::default() };
            }
            let name = request.name.clone();
            let reply = match &*founding {
                Some(first) if !context.feed.latest().state.is_configured() => found(&context, first, request).await,
                _ => enrol(&context, request).await,
            };
            match &reply {
                Ok(reply) => tracing::info!(name, role = reply.role, "a host has joined"),
                Err(refusal) => tracing::warn!(name, cause = refusal.details.join("; "), "a host was not let in"),
            }
            reply.unwrap_or_else(|refusal| pb::EnrolReply { refusal: Some(refusal), ..Default::default() })
        }
        .boxed()
    })
}

fn denied(cause: impl Into<String>) -> Refusal {
    Cause::AccessDenied.because(cause)
}

fn invalid(cause: impl ToString) -> Refusal {
    Cause::InvalidRequest.because(cause.to_string())
}

/// Another replica may do better, or this one later.
fn not_now(cause: impl ToString) -> Refusal {
    Cause::Conflict.because(cause.to_string())
}

/// Reads from this replica's identity directory, each time, so that files can be put there or taken away.
async fn read<T: Send + 'static>(
    context: &Context,
    read: impl FnOnce(&Path) -> Result<T, String> + Send + 'static,
) -> Result<T, Refusal> {
    let dir = context.peers.dialer.identity.dir().ok_or_else(|| not_now("it has no files"))?.to_owned();
    off_thread(move || Ok(read(&dir))).await.map_err(not_now)?.map_err(not_now)
}

async fn authority(context: &Context) -> Result<Authority, Refusal> {
    read(context, |dir| Authority::load(dir).map_err(|error| format!("it has no key of the CA: {error}"))).await
}

async fn enrol(context: &Context, request: pb::EnrolRequest) -> Result<pb::EnrolReply, Refusal> {
    let snapshot = context.current().await.map_err(|status| not_now(describe(&status)))?;
    let (state, digest) = (&snapshot.state, pb::Token::digest_of(&request.secret));
    let token = state.tokens().get(&digest).filter(|token| !token.has_expired(context.clock.now()));
    let Some(pb::Token { grant: Some(Grant::Enrolment(allowed)), created, .. }) = token else {
        return Err(denied("the token has expired or been revoked; `muster token create` makes another"));
    };
    let holder = Peer { role: allowed.role.parse().map_err(invalid)?, name: request.name };
    if !hostlist::expand(&allowed.hosts).map_err(invalid)?.contains(&holder.name) {
        return Err(denied(format!("the token is for {}, and not for {:?}; give --name", allowed.hosts, holder.name)));
    }
    if state.revocations().get(&(allowed.role.clone(), holder.name.clone())).is_some_and(|until| created <= until) {
        return Err(denied(format!("{holder} was revoked after this token was made")));
    }
    let authority = authority(context).await?;
    // As of the token's making, so that a revocation which is on its way covers it.
    let agent_certificate = authority.certify(&holder, &request.agent_key, *created).map_err(invalid)?;
    let mut notes = Vec::new();
    let registered =
        holder.role == Role::Node && state.site().node_named(&holder.name).is_none_or(|known| known.dynamic);
    if registered {
        let node = as_node(state, &holder.name, request.found.unwrap_or_default(), &mut notes)?;
        register(context, state, digest, node).await?;
    }
    let file = pb::ConfigFile { path: joined::NAME.into(), content: joined::text(state.site().config()).into() };
    let (authority, role) = (authority.certificate().into(), holder.role.to_string());
    Ok(pb::EnrolReply {
        authority,
        agent_certificate,
        role,
        notes,
        registered,
        files: vec![file],
        ..Default::default()
    })
}

/// Takes only what a host can find out about itself.
fn as_node(
    state: &State,
    name: &str,
    found: pb::NodeConfig,
    notes: &mut Vec<String>,
) -> Result<pb::NodeConfig, Refusal> {
    let pb::NodeConfig { cpus, sockets, cores_per_socket, threads_per_core, memory, features, address, gres, .. } =
        found;
    let threads = sockets.checked_mul(cores_per_socket).and_then(|cores| cores.checked_mul(threads_per_core));
    if threads != Some(cpus) || !(1..=MOST_CPUS).contains(&cpus) || !(1..=MOST_MEMORY).contains(&memory) {
        return Err(invalid("its CPUs or its memory make no sense; list it in slurm.conf"));
    }
    if name.eq_ignore_ascii_case("ALL")
        || (address.parse::<std::net::IpAddr>().is_err() && net::check_name(&address).is_err())
    {
        return Err(invalid(format!("no node can be called {name} at the address {address:?}")));
    }
    let models = gres.iter().map(|gres| &gres.model).filter(|model| !model.is_empty());
    features
        .iter()
        .chain(models)
        .try_for_each(|word| net::check_name(word))
        .map_err(|_| invalid("a feature or a GPU's type may have only letters, digits, '.', '-' and '_'"))?;
    let detected = |gres: pb::GresConfig| pb::GresConfig {
        name: gres.name,
        model: gres.model,
        count: gres.count,
        detected: true,
        ..Default::default()
    };
    let (gres, undeclared): (Vec<_>, Vec<_>) =
        gres.into_iter().map(detected).partition(|gres| state.site().config().gres_types.contains(&gres.name));
    if !undeclared.is_empty() {
        notes.push("its GPUs are left out, since GresTypes in slurm.conf has no gpu".into());
    }
    let takes_it = |partition: &pb::PartitionConfig| partition.takes_dynamic(&features);
    let partitions: Vec<_> =
        state.site().config().partitions.iter().filter(|it| takes_it(it)).map(|it| it.name.as_str()).collect();
    let place = if partitions.is_empty() {
        "no partition, since none has Nodes=ALL or a NodeSet of its features".into()
    } else {
        partitions.join(",")
    };
    let gpus: u64 = gres.iter().map(|gres| gres.count).fold(0, u64::saturating_add);
    notes.push(format!("slurm.conf does not list {name}, so it is registered with {cpus} CPUs, {memory} MiB and {gpus} GPUs, in {place}"));
    let (name, hostname, port) = (name.into(), name.into(), conf::DEFAULT_NODE_PORT);
    let counted =
        pb::NodeConfig { cpus, sockets, cores_per_socket, threads_per_core, memory, gres, ..Default::default() };
    Ok(pb::NodeConfig { name, hostname, address, port, features, weight: 1, dynamic: true, ..counted })
}

async fn register(context: &Context, state: &State, token: Bytes, node: pb::NodeConfig) -> Result<(), Refusal> {
    if state.site().node_named(&node.name) == Some(&node) {
        return Ok(());
    }
    let committed = context.commit(Kind::Registration(pb::Registration { token, node: Some(node) })).await;
    committed
        .map_err(|status| not_now(describe(&status)))?
        .outcome
        .and_then(|outcome| outcome.refusal)
        .map_or(Ok(()), Err)
}

/// Lets in one of the replicas that the first start waits for. It gets all that this one was given.
async fn found(context: &Context, first: &pb::Configure, request: pb::EnrolRequest) -> Result<pb::EnrolReply, Refusal> {
    let stored = read(context, |dir| Ok(fs::read(dir.join(FOUNDING_TOKEN_FILE)).ok())).await?;
    let token = stored.and_then(|bytes| pb::Token::decode(&bytes[..]).ok());
    let Some(token) = token.filter(|token| token.digest == pb::Token::digest_of(&request.secret)) else {
        return Err(not_now("it is waiting for the other replicas, and does not know this token"));
    };
    if token.has_expired(context.clock.own.unix_ms() / 1000) {
        return Err(denied("the token has expired; move the files of `muster init` away, and run it again"));
    }
    let others: Vec<_> = first
        .site
        .iter()
        .flat_map(|site| &site.controllers)
        .map(|it| &it.name)
        .filter(|name| **name != context.own.name)
        .collect();
    if !others.contains(&&request.name) {
        return Err(denied(format!(
            "the token is for {}, and not for {:?}; give --name",
            hostlist::compress(others),
            request.name
        )));
    }
    let authority = authority(context).await?;
    let certify =
        |role, key| authority.certify(&Peer { role, name: request.name.clone() }, key, token.created).map_err(invalid);
    let secrets = read(context, |dir| {
        let names = [Authority::KEY_FILE, muster_web::CERTIFICATE_FILE, muster_web::KEY_FILE].into_iter();
        let read = |name: &str| Ok(pb::ConfigFile { path: name.into(), content: fs::read(dir.join(name))?.into() });
        names
            .filter(|name| dir.join(name).exists())
            .map(read)
            .collect::<std::io::Result<_>>()
            .map_err(|error| error.to_string())
    });
    let (files, notes) = beside_main(first.files.clone().unwrap_or_default().files);
    Ok(pb::EnrolReply {
        authority: authority.certificate().into(),
        agent_certificate: certify(Role::Login, &request.agent_key)?,
        replica_certificate: certify(Role::Controller, &request.replica_key)?,
        replica_secrets: secrets.await?,
        role: Role::Login.to_string(),
        files,
        notes,
        ..Default::default()
    })
}

/// Those in the directory of slurm.conf, by their paths within it, and a note on each of the others.
fn beside_main(files: Vec<pb::ConfigFile>) -> (Vec<pb::ConfigFile>, Vec<String>) {
    let home = files.first().and_then(|main| Some(Path::new(&main.path).parent()?.to_owned())).unwrap_or_default();
    let (mut inside, mut notes) = (Vec::new(), Vec::new());
    for file in files {
        match Path::new(&file.path).strip_prefix(&home) {
            Ok(path) if path.components().all(|part| matches!(part, Component::Normal(_))) => {
                inside.push(pb::ConfigFile { path: path.to_string_lossy().into(), content: file.content });
            }
            _ => notes.push(format!("slurm.conf includes {}, which this host needs too", file.path)),
        }
    }
    (inside, notes)
}
