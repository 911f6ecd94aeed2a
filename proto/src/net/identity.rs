//! One daemon's certificate and key: their files, and the TLS settings made from them.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use x509_parser::x509::AttributeTypeAndValue;

use super::peer::Peer;
use super::tls::explain;
use crate::Timestamp;

pub(super) const CA_FILE: &str = "ca.pem";
const CERTIFICATE_FILE: &str = "cert.pem";
const KEY_FILE: &str = "key.pem";
pub(super) const PUBLIC: u32 = 0o644;
pub(super) const SECRET: u32 = 0o600;

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} already exists", .0.display())]
    Exists(PathBuf),
    #[error("{0}")]
    Invalid(String),
}

impl IdentityError {
    pub(super) fn within(self, dir: &Path) -> Self {
        Self::Invalid(format!("{}: {self}", dir.display()))
    }
}

impl From<rustls::Error> for IdentityError {
    fn from(error: rustls::Error) -> Self {
        Self::Invalid(format!("{CERTIFICATE_FILE} cannot be used: {}", explain(&error)))
    }
}

fn invalid(file: &str, error: impl std::fmt::Display) -> IdentityError {
    IdentityError::Invalid(format!("{file} cannot be read: {error}"))
}

/// What a certificate says. Reading one does not verify it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// `None` for a CA.
    pub peer: Option<Peer>,
    pub issuer: String,
    pub serial: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn load(path: &Path) -> Result<Self, IdentityError> {
        CertificateDer::from_pem_slice(read(path)?.as_bytes())
            .ok()
            .and_then(|der| Self::from_der(&der))
            .ok_or_else(|| IdentityError::Invalid("not a PEM certificate".into()).within(path))
    }

    pub(super) fn from_der(der: &[u8]) -> Option<Self> {
        fn text(attribute: Option<&AttributeTypeAndValue<'_>>) -> Option<String> {
            Some(attribute?.as_str().ok()?.to_owned())
        }
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let role = text(parsed.subject().iter_organizational_unit().next());
        let name = text(parsed.subject().iter_common_name().next());
        Some(Self {
            peer: role.and_then(|role| Some(Peer { role: role.parse().ok()?, name: name? })),
            issuer: text(parsed.issuer().iter_common_name().next()).unwrap_or_default(),
            serial: parsed.raw_serial_as_string(),
            not_before: parsed.validity().not_before.timestamp(),
            not_after: parsed.validity().not_after.timestamp(),
        })
    }
}

/// The PEM text of an identity directory's three files.
#[derive(Clone)]
pub struct Credentials {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Credentials {
    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        Ok(Self {
            ca: read(&dir.join(CA_FILE))?,
            certificate: read(&dir.join(CERTIFICATE_FILE))?,
            key: read(&dir.join(KEY_FILE))?,
        })
    }

    /// Writes nothing if any of the files exists.
    pub fn save(&self, dir: &Path) -> Result<(), IdentityError> {
        write_new(
            dir,
            &[
                (KEY_FILE, &self.key, SECRET),
                (CERTIFICATE_FILE, &self.certificate, PUBLIC),
                (CA_FILE, &self.ca, PUBLIC),
            ],
        )
    }
}

/// A certificate that has been checked against its CA and its key. Cheap to clone.
#[derive(Clone)]
pub struct Identity {
    peer: Peer,
    pub(super) client: Arc<ClientConfig>,
    pub(super) server: Arc<ServerConfig>,
}

impl Identity {
    /// Reads `ca.pem`, `cert.pem` and `key.pem`.
    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        Self::new(&Credentials::load(dir)?).map_err(|error| error.within(dir))
    }

    pub fn new(credentials: &Credentials) -> Result<Self, IdentityError> {
        let roots = roots(&credentials.ca)?;
        let certificate = CertificateDer::from_pem_slice(credentials.certificate.as_bytes())
            .map_err(|error| invalid(CERTIFICATE_FILE, error))?;
        let key =
            PrivateKeyDer::from_pem_slice(credentials.key.as_bytes()).map_err(|error| invalid(KEY_FILE, error))?;
        let peer = Certificate::from_der(&certificate)
            .and_then(|certificate| certificate.peer)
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
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], key)?;
        // A resumed session would skip the check of the certificates.
        server.send_tls13_tickets = 0;
        client.resumption = Resumption::disabled();
        Ok(Self { peer, client: Arc::new(client), server: Arc::new(server) })
    }

    /// Who this identity is.
    pub fn peer(&self) -> &Peer {
        &self.peer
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

pub(super) fn read(path: &Path) -> Result<String, IdentityError> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(cause) => Err(IdentityError::File { path: path.to_owned(), cause }),
    }
}

/// Creates files, given by name, text and mode, in a directory that has none of them.
pub(super) fn write_new(dir: &Path, files: &[(&str, &str, u32)]) -> Result<(), IdentityError> {
    if let Some(path) = files.iter().map(|(name, ..)| dir.join(name)).find(|path| path.exists()) {
        return Err(IdentityError::Exists(path));
    }
    fs::create_dir_all(dir).map_err(|cause| IdentityError::File { path: dir.to_owned(), cause })?;
    files.iter().try_for_each(|&(name, text, mode)| {
        let path = dir.join(name);
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|cause| IdentityError::File { path, cause })
    })
}
