//! Who gets a connection, and what the others are told.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use futures_util::StreamExt;
use rustls::ClientConfig;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Memory;
use crate::net::identity::{Checked, provider, roots};
use crate::net::{
    Authority, Certificate, CertificateProblem, Credentials, Identity, IdentityError, Network, Peer, Revocations, Role,
    accept, connect,
};

/// A listener at `head:1`, and the peers that it has let in.
struct Listening {
    network: Arc<Memory>,
    admitted: mpsc::UnboundedReceiver<Peer>,
}

impl Listening {
    async fn new(identity: &Identity) -> Self {
        let network = Memory::new();
        let (sender, admitted) = mpsc::unbounded_channel();
        let mut connections = accept(network.listen("head:1").await.unwrap(), identity);
        tokio::spawn(async move {
            while let Some(connection) = connections.next().await {
                sender.send(connection.peer().clone()).unwrap();
            }
        });
        Self { network, admitted }
    }

    /// Why the client gets no connection.
    async fn refusal(&mut self, client: &Identity) -> String {
        let error = connect(&*self.network, client, "head:1", "head").await.err().expect("connected");
        CertificateProblem::find(&error).unwrap_or_else(|| panic!("{error}")).to_string()
    }
}

fn authority() -> Authority {
    Authority::create("test").unwrap()
}

fn credentials(authority: &Authority) -> Credentials {
    authority.credentials(Role::Node, "n1", 1).unwrap()
}

#[tokio::test(start_paused = true)]
async fn both_ends_learn_the_peer_despite_silent_and_broken_callers() {
    let ca = authority();
    let (head, node) = (ca.issue(Role::Controller, "head").unwrap(), ca.issue(Role::Node, "n_1").unwrap());
    let mut server = Listening::new(&head).await;
    let _silent = server.network.connect("head:1").await.unwrap();
    let mut plain = server.network.connect("head:1").await.unwrap();
    tokio::io::copy(&mut &b"GET / HTTP/1.1\r\n\r\n"[..], &mut plain).await.unwrap();

    let started = Instant::now();
    let connection = connect(&*server.network, &node, "head:1", "head").await.unwrap();
    assert_eq!(connection.peer(), head.peer());
    assert_eq!(server.admitted.recv().await, Some(Peer { role: Role::Node, name: "n_1".into() }));
    assert!(started.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_client_accepts_only_the_controller_it_meant() {
    let ca = authority();
    let client = ca.issue(Role::Login, "login").unwrap();
    for (server, cause) in [
        (authority().issue(Role::Controller, "head"), "another CA signed it"),
        (ca.issue(Role::Node, "head"), "it is not a controller's"),
        (ca.issue(Role::Login, "head"), "it is not a controller's"),
        (ca.issue(Role::Controller, "other"), "for controller other, not for controller head"),
    ] {
        let refusal = Listening::new(&server.unwrap()).await.refusal(&client).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_refuses_a_foreign_or_missing_certificate() {
    let ca = authority();
    let mut server = Listening::new(&ca.issue(Role::Controller, "head").unwrap()).await;

    let mut foreign = credentials(&Authority::create("other").unwrap());
    foreign.ca += &credentials(&ca).ca;
    let client = Identity::new(&foreign).unwrap();
    assert_eq!(server.refusal(&client).await, "it refused our certificate as signed by another CA");

    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots(&foreign.ca).unwrap());
    client.adopt(Checked { client: Arc::new(config.with_no_client_auth()), ..client.check(&foreign).unwrap() });
    assert_eq!(server.refusal(&client).await, "it refused our certificate (CertificateRequired)");
    assert!(server.admitted.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_revocation_covers_renewals_and_nothing_issued_later() {
    let ca = authority();
    let (head, first) = (ca.issue(Role::Controller, "head").unwrap(), credentials(&ca));
    let node = Identity::new(&first).unwrap();
    let old = Certificate { issued: 1_000_000_000, ..node.current().certificate.clone() };
    let renewed = Credentials { certificate: ca.renew(&old, old.lifetime()).unwrap(), ..first };
    let renewed = Identity::new(&renewed).unwrap();
    assert_eq!(renewed.current().certificate.lifetime(), Authority::DAY);
    let mut server = Listening::new(&head).await;

    let revoke = |until| head.distrust(Revocations([(node.peer().clone(), until)].into()));
    revoke(old.issued - 1);
    connect(&*server.network, &renewed, "head:1", "head").await.unwrap();
    revoke(old.issued);
    assert_eq!(server.refusal(&renewed).await, "it refused our certificate as revoked");
    connect(&*server.network, &node, "head:1", "head").await.unwrap();

    // Backdating does not count as an earlier issue.
    revoke(node.current().certificate.issued - 1);
    connect(&*server.network, &node, "head:1", "head").await.unwrap();
    node.distrust(Revocations([(head.peer().clone(), i64::MAX)].into()));
    assert_eq!(server.refusal(&node).await, "the certificate of controller head is revoked");
}

#[test]
fn mismatched_files_are_refused_with_the_cause() {
    let ca = authority();
    let (good, other) = (credentials(&ca), credentials(&authority()));
    for (bad, cause) in [
        (Credentials { ca: other.ca, ..good.clone() }, "another CA signed it"),
        (Credentials { key: other.key, ..good.clone() }, "the key belongs to another certificate"),
        (Credentials { key: String::new(), ..good.clone() }, "key.pem cannot be read"),
        (Credentials { certificate: good.ca.clone(), ..good.clone() }, "it names no role"),
    ] {
        let error = Identity::new(&bad).err().expect("accepted").to_string();
        assert!(error.contains(cause), "{error}");
    }
    for name in ["", "..", "a/b", "a b", "a\n"] {
        assert!(ca.issue(Role::Node, name).is_err(), "{name:?}");
    }
}

#[test]
fn files_round_trip_with_private_keys_and_are_never_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let (ca_dir, node_dir) = (dir.path().join("ca"), dir.path().join("n1"));
    authority().save(&ca_dir).unwrap();
    let issued = credentials(&Authority::load(&ca_dir).unwrap());
    issued.save(&node_dir).unwrap();
    for key in [ca_dir.join("ca-key.pem"), node_dir.join("key.pem")] {
        assert_eq!(fs::metadata(key).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(matches!(authority().save(&ca_dir), Err(IdentityError::Exists(_))));
    assert!(matches!(issued.save(&node_dir), Err(IdentityError::Exists(_))));

    let edited = format!("\u{feff}{}", issued.certificate.replace('\n', "\r\n"));
    fs::write(node_dir.join("cert.pem"), edited).unwrap();
    assert_eq!(Identity::load(&node_dir).unwrap().peer().to_string(), "node n1");
}

#[test]
fn certificates_have_one_length() {
    let ca = authority();
    let lengths: BTreeSet<_> = (0..1000)
        .map(|_| credentials(&ca).certificate)
        .map(|pem| pem.trim_end_matches("\n-----END CERTIFICATE-----\n").trim_end_matches('=').len())
        .collect();
    assert_eq!(lengths.len(), 1);
}
