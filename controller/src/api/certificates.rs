//! Certificates as a replica sees them: renewing others' and its own, and shutting out revoked ones.

use std::sync::Arc;

use muster_proto::net::{self, Authority, Peer, ReplicaAddress, Revocations, Role};
use muster_proto::pb::{self, Cause, Refusal, certificates_server::Certificates};
use muster_scheduler::State;
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status};

use super::{certificate, peer};
use crate::context::Context;

pub(super) struct Renewals(pub Arc<Context>);

#[tonic::async_trait]
impl Certificates for Renewals {
    /// Needs no quorum: if a revocation is on its way, it covers the renewed certificate too.
    async fn renew(&self, request: Request<pb::Empty>) -> tonic::Result<Response<pb::Renewed>> {
        let (holder, old) = (peer(&request)?, certificate(&request)?.clone());
        let snapshot = self.0.feed.latest();
        let belongs = match holder.role {
            Role::Controller => is_replica(&self.0, &snapshot.state, &holder.name),
            Role::Node => snapshot.state.node(&holder.name).is_some(),
            Role::Login => snapshot.state.is_configured(),
        };
        if !belongs {
            return Err(Status::permission_denied(format!("{holder} is not part of the cluster")));
        }
        let no_key = |cause: String| Status::failed_precondition(format!("it has no key of the CA: {cause}"));
        let dir = self.0.peers.dialer.identity.dir().ok_or_else(|| no_key("it has no files".into()))?.to_owned();
        // Read for each request, so that the key can be put there or taken away at any time.
        let signed = spawn_blocking(move || Authority::load(&dir)?.renew(&old, old.lifetime())).await;
        let signed = signed.map_err(|error| Status::internal(error.to_string()))?;
        let certificate = signed.map_err(|error| no_key(error.to_string()))?;
        tracing::info!("renewed the certificate of {holder}");
        Ok(Response::new(pb::Renewed { certificate }))
    }
}

fn is_replica(context: &Context, state: &State, name: &str) -> bool {
    state.site().config().controllers.iter().any(|replica| replica.name == name)
        || context.replica.status().members.iter().any(|member| member.name == name)
}

/// Renews this replica's certificate as an agent would, from any replica, itself included.
pub(super) async fn keep_current(context: &Context) {
    let dialer = &context.peers.dialer;
    let replicas =
        || context.feed.latest().state.site().config().controllers.iter().map(ReplicaAddress::from).collect();
    net::keep_current(dialer.identity.clone(), dialer.network.clone(), replicas).await;
}

/// Hands the committed revocations to TLS, which enforces them on every port and open connection.
pub(super) async fn follow_revocations(context: &Context) {
    loop {
        let known = context.feed.latest().state.revocations().clone();
        let revoked = Revocations::of(known.iter().map(|((role, name), &until)| (&**role, &**name, until)));
        context.peers.dialer.identity.distrust(revoked);
        context.feed.until(|now| *now.state.revocations() != known).await;
    }
}

/// Refuses a revocation that names nobody, or that would lock the cluster or `agent`'s users out.
pub(super) fn check_revocation(
    context: &Context,
    state: &State,
    agent: &Peer,
    revocation: &pb::Revocation,
) -> Result<(), Refusal> {
    let invalid = |cause: String| Cause::InvalidRequest.because(cause);
    let holder = Peer { role: revocation.role.parse().map_err(invalid)?, name: revocation.name.clone() };
    net::check_name(&holder.name).map_err(|error| invalid(error.to_string()))?;
    let name = &holder.name;
    match holder.role {
        // Revocations are stored under the role's text.
        role if role.as_str() != revocation.role => Err(invalid(format!("the role must be written {role}"))),
        Role::Controller if is_replica(context, state, name) => {
            Err(invalid(format!("{name} is a replica of the cluster; remove it with `muster cluster remove` first")))
        }
        Role::Node if state.node(name).is_none() => {
            Err(Cause::InvalidNodeName.because(format!("the cluster's configuration has no NodeName={name}")))
        }
        _ if holder == *agent => Err(invalid(format!("this request comes from {holder}; revoke it from another host"))),
        _ => Ok(()),
    }
}
