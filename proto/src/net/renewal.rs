//! Keeps a daemon's certificate current: takes up replaced files, and asks the replicas for a
//! successor well before it expires. The key stays the same, and never leaves the host.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rand::seq::SliceRandom;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::{Credentials, Identity, IdentityError, Network, ReplicaAddress, channel, describe};
use crate::pb::{self, certificates_client::CertificatesClient};

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_hours(1);

/// Runs until it is dropped. An identity that has no directory is left alone.
pub async fn keep_current(
    identity: Identity,
    network: Arc<dyn Network>,
    replicas: impl Fn() -> Vec<ReplicaAddress>,
) -> Infallible {
    let Some(dir) = identity.dir() else { return std::future::pending().await };
    // At random, since a site's certificates are all issued in the same minute.
    let share_left = rand::random_range(0.4..0.5);
    let (mut complaint, mut warned_with, mut next_attempt) = (None, Duration::MAX, Instant::now());
    loop {
        let problem = reload(&identity, dir).await.err().map(|error| error.to_string());
        if let Some(problem) = problem.as_ref().filter(|_| problem != complaint) {
            tracing::warn!("keeping the certificate in use, since its files are no good: {problem}");
        }
        complaint = problem;

        let certificate = identity.current().certificate.clone();
        let left = certificate.remaining();
        if left > certificate.lifetime().mul_f64(share_left) {
            warned_with = Duration::MAX;
        } else if Instant::now() >= next_attempt {
            if let Err(cause) = renew(&identity, dir, &network, replicas()).await
                && left < warned_with - warned_with / 10
            {
                // So the warnings come closer together as the end nears.
                warned_with = left;
                tracing::warn!("the certificate in {} {}, and cannot be renewed: {cause}", dir.display(), ends(left));
            }
            next_attempt = Instant::now() + LONGEST_RETRY.min(left / 20);
        }
        sleep(LOOK_INTERVAL).await;
    }
}

fn ends(left: Duration) -> String {
    match left.as_secs() {
        0 => "has expired".into(),
        seconds @ ..7200 => format!("expires in {seconds} s"),
        seconds @ ..172_800 => format!("expires in {} hours", seconds / 3600),
        seconds => format!("expires in {} days", seconds / 86_400),
    }
}

/// On a thread of its own, since the directory may be on a file system that hangs.
async fn with_files<T: Send + 'static>(
    dir: &Path,
    work: impl FnOnce(&Path) -> Result<T, IdentityError> + Send + 'static,
) -> Result<T, IdentityError> {
    let dir = dir.to_owned();
    spawn_blocking(move || work(&dir)).await.map_err(|error| IdentityError::Invalid(error.to_string()))?
}

async fn reload(identity: &Identity, dir: &Path) -> Result<(), IdentityError> {
    let found = with_files(dir, Credentials::load).await?;
    if found != identity.current().credentials {
        identity.adopt(identity.check(&found).map_err(|error| error.within(dir))?);
        let left = identity.current().certificate.remaining();
        tracing::info!("took up the new certificate in {}, which {}", dir.display(), ends(left));
    }
    Ok(())
}

async fn renew(
    identity: &Identity,
    dir: &Path,
    network: &Arc<dyn Network>,
    mut replicas: Vec<ReplicaAddress>,
) -> Result<(), String> {
    replicas.shuffle(&mut rand::rng());
    let mut causes = Vec::new();
    for ReplicaAddress { name, address } in replicas {
        // A new connection, since an open one may have been made with an earlier certificate.
        let mut client = CertificatesClient::new(channel(network.clone(), identity, &address, &name));
        let cause = match timeout(ANSWER_PATIENCE, client.renew(pb::Empty {})).await {
            Ok(Ok(renewed)) => match install(identity, dir, renewed.into_inner().certificate).await {
                Ok(()) => return Ok(()),
                Err(error) => error.to_string(),
            },
            Ok(Err(status)) => describe(&status),
            Err(_) => "no answer".into(),
        };
        causes.push(format!("{name}: {cause}"));
    }
    causes.sort();
    Err(if causes.is_empty() { "no replica is known".into() } else { causes.join("; ") })
}

async fn install(identity: &Identity, dir: &Path, certificate: String) -> Result<(), IdentityError> {
    // Checked against the files as they are now, which an administrator may be replacing.
    let renewed = Credentials { certificate, ..with_files(dir, Credentials::load).await? };
    let checked = identity.check(&renewed)?;
    with_files(dir, move |dir| renewed.save_certificate(dir)).await?;
    tracing::info!("renewed the certificate in {}, which now {}", dir.display(), ends(checked.certificate.remaining()));
    identity.adopt(checked);
    Ok(())
}
