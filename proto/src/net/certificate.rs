//! What a certificate says, and which certificates have been revoked.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::oid_registry::OID_X509_DN_QUALIFIER;
use x509_parser::x509::AttributeTypeAndValue;

use super::files::read;
use super::{IdentityError, Peer};
use crate::Timestamp;

/// How far a host's clock may be behind the issuer's. Certificates are backdated by this much.
pub(super) const CLOCK_SKEW: Timestamp = 86_400;

/// The clock by which TLS judges certificates.
pub(super) fn now() -> Timestamp {
    UnixTime::now().as_secs() as Timestamp
}

/// Reading one does not verify it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// `None` for a CA.
    pub peer: Option<Peer>,
    pub issuer: String,
    pub serial: String,
    /// When its key was first certified. A renewal keeps this, so it cannot escape a revocation.
    pub issued: Timestamp,
    /// When this very certificate was made.
    pub signed: Timestamp,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// A DER SubjectPublicKeyInfo.
    pub(super) public_key: Vec<u8>,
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
        // Another tool's certificate has none, and is not backdated.
        let issued = text(parsed.subject().iter_by_oid(&OID_X509_DN_QUALIFIER).next());
        let issued = issued.and_then(|seconds| seconds.parse().ok());
        let not_before = parsed.validity().not_before.timestamp();
        Some(Self {
            peer: role.and_then(|role| Some(Peer { role: role.parse().ok()?, name: name? })),
            issuer: text(parsed.issuer().iter_common_name().next()).unwrap_or_default(),
            serial: parsed.raw_serial_as_string(),
            issued: issued.unwrap_or(not_before),
            signed: not_before + issued.map_or(0, |_| CLOCK_SKEW),
            not_before,
            not_after: parsed.validity().not_after.timestamp(),
            public_key: parsed.public_key().raw.to_vec(),
        })
    }

    pub fn lifetime(&self) -> Duration {
        Duration::from_secs((self.not_after - self.signed).max(0) as u64)
    }

    /// Zero once it has expired. It is valid throughout its last second.
    pub(super) fn remaining(&self) -> Duration {
        Duration::from_secs((self.not_after + 1 - now()).max(0) as u64)
    }
}

/// For each holder, the time up to which its certificates are void.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revocations(pub BTreeMap<Peer, Timestamp>);

impl Revocations {
    /// From roles, names and times, as the log has them. A role that this release does not know has no certificates.
    pub fn of<'a>(all: impl Iterator<Item = (&'a str, &'a str, Timestamp)>) -> Self {
        Self(
            all.filter_map(|(role, name, until)| Some((Peer { role: role.parse().ok()?, name: name.into() }, until)))
                .collect(),
        )
    }

    pub fn cover(&self, certificate: &Certificate) -> bool {
        let until = certificate.peer.as_ref().and_then(|peer| self.0.get(peer));
        until.is_some_and(|&until| certificate.issued <= until)
    }
}
