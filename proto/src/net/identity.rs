//! One daemon's certificate and key, the TLS settings made from them, and whom it no longer trusts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::sync::watch;

use super::files::{CA_FILE, CERTIFICATE_FILE, KEY_FILE};
use super::tls::explain;
use super::{Certificate, Credentials, IdentityError, Peer, Revocations, enrolment};

impl From<rustls::Error> for IdentityError {
    fn from(error: rustls::Error) -> Self {
        Self::Invalid(format!("{CERTIFICATE_FILE} cannot be used: {}", explain(&error)))
    }
}

fn invalid(file: &str, error: impl std::fmt::Display) -> IdentityError {
    IdentityError::Invalid(format!("{file} cannot be read: {error}"))
}

/// Credentials whose certificate has been checked against their CA and their key.
pub(super) struct Checked {
    pub credentials: Credentials,
    pub certificate: Certificate,
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
    /// For a host that is joining, which has no certificate yet.
    pub enrolling: Arc<ServerConfig>,
}

impl Checked {
    fn new(credentials: &Credentials) -> Result<Self, IdentityError> {
        let roots = roots(&credentials.ca)?;
        let certificate = CertificateDer::from_pem_slice(credentials.certificate.as_bytes())
            .map_err(|error| invalid(CERTIFICATE_FILE, error))?;
        let key =
            PrivateKeyDer::from_pem_slice(credentials.key.as_bytes()).map_err(|error| invalid(KEY_FILE, error))?;
        let described = Certificate::from_der(&certificate)
            .filter(|described| described.peer.is_some())
            .ok_or_else(|| invalid(CERTIFICATE_FILE, "it names no role"))?;

        let provider = provider();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|error| invalid(CA_FILE, error))?;
        // Peers would refuse it anyway, and the cause is easier to see here.
        verifier.verify_client_cert(&certificate, &[], UnixTime::now())?;

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![certificate.clone()], key.clone_key())?;
        let mut enrolling = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.clone()], key.clone_key())?;
        (enrolling.alpn_protocols, enrolling.send_tls13_tickets) = (vec![enrolment::PROTOCOL.into()], 0);
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], key)?;
        // A resumed session would skip the check of the certificates.
        server.send_tls13_tickets = 0;
        client.resumption = Resumption::disabled();
        let (client, server) = (Arc::new(client), Arc::new(server));
        Ok(Self {
            credentials: credentials.clone(),
            certificate: described,
            client,
            server,
            enrolling: Arc::new(enrolling),
        })
    }
}

/// Clones share the certificate, which may be replaced by another of the same role and name.
#[derive(Clone)]
pub struct Identity(Arc<Shared>);

struct Shared {
    peer: Peer,
    dir: Option<PathBuf>,
    checked: Mutex<Arc<Checked>>,
    revocations: watch::Sender<Revocations>,
}

impl Identity {
    /// Reads `ca.pem`, `cert.pem` and `key.pem`.
    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        let checked = Checked::new(&Credentials::load(dir)?).map_err(|error| error.within(dir))?;
        Ok(Self::of(checked, Some(dir.to_owned())))
    }

    pub fn new(credentials: &Credentials) -> Result<Self, IdentityError> {
        Ok(Self::of(Checked::new(credentials)?, None))
    }

    fn of(checked: Checked, dir: Option<PathBuf>) -> Self {
        let peer = checked.certificate.peer.clone().expect("a checked certificate names its holder");
        Self(Arc::new(Shared { peer, dir, checked: Mutex::new(Arc::new(checked)), revocations: Default::default() }))
    }

    /// Who this identity is.
    pub fn peer(&self) -> &Peer {
        &self.0.peer
    }

    /// When the certificate in use expires.
    pub fn not_after(&self) -> crate::Timestamp {
        self.current().certificate.not_after
    }

    /// Where it was loaded from.
    pub fn dir(&self) -> Option<&Path> {
        self.0.dir.as_deref()
    }

    /// Refuses these certificates from now on, and cuts the connections that were made with them.
    pub fn distrust(&self, revocations: Revocations) {
        self.0.revocations.send_replace(revocations);
    }

    pub(super) fn revocations(&self) -> watch::Receiver<Revocations> {
        self.0.revocations.subscribe()
    }

    pub(super) fn current(&self) -> Arc<Checked> {
        self.0.checked.lock().clone()
    }

    /// Checks that `credentials` are usable, and are this same holder's.
    pub(super) fn check(&self, credentials: &Credentials) -> Result<Checked, IdentityError> {
        let checked = Checked::new(credentials)?;
        match &checked.certificate.peer {
            Some(other) if other != self.peer() => {
                Err(IdentityError::Invalid(format!("{CERTIFICATE_FILE} is for {other}, not for {}", self.peer())))
            }
            _ => Ok(checked),
        }
    }

    /// New connections use it. Open ones go on.
    pub(super) fn adopt(&self, checked: Checked) {
        *self.0.checked.lock() = Arc::new(checked);
    }
}

/// X25519 takes a third of the time of the other key exchanges, which counts when every agent
/// reconnects at once.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, and none is wanted here")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..ring::default_provider() })
}

pub(super) fn roots(pem: &str) -> Result<Arc<RootCertStore>, IdentityError> {
    let mut roots = RootCertStore::empty();
    for der in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        let der = der.map_err(|error| invalid(CA_FILE, error))?;
        roots.add(der).map_err(|error| invalid(CA_FILE, error))?;
    }
    Ok(Arc::new(roots))
}
