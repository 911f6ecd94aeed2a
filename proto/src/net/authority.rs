//! The cluster's certificate authority.
//!
//! A certificate carries its role as the subject's organizational unit and its name as the common
//! name. The subject's qualifier is the time of the first issue, in Unix seconds. Keys are Ed25519,
//! so certificates and handshakes have a fixed length, which keeps the simulation deterministic.

use std::path::Path;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PKCS_ED25519, PublicKeyData, SanType, SubjectPublicKeyInfo,
};
use time::OffsetDateTime;

use super::certificate::{CLOCK_SKEW, now};
use super::files::{CA_FILE, PUBLIC, SECRET, read, write_new};
use super::tls::CONTROLLER_DOMAIN;
use super::{Certificate, Credentials, Identity, IdentityError, Peer, Role};
use crate::Timestamp;

const AUTHORITY_DAYS: u32 = 7305;
const NAME_BYTES: usize = 253;
const DN_QUALIFIER: [u64; 4] = [2, 5, 4, 46];

impl From<rcgen::Error> for IdentityError {
    fn from(error: rcgen::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub const KEY_FILE: &str = "ca-key.pem";
    /// How long a certificate lasts unless the administrator says otherwise.
    pub const DEFAULT_DAYS: u16 = 3653;
    pub const DAY: Duration = Duration::from_hours(24);

    /// Makes a new authority, in memory only.
    pub fn create(cluster: &str) -> Result<Self, IdentityError> {
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let mut params = params(&format!("Muster CA of {cluster}"), &key, Self::DAY * AUTHORITY_DAYS);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), issuer: Issuer::new(params, key) })
    }

    /// Reads `ca.pem` and `ca-key.pem`.
    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        let (certificate, key) = (read(&dir.join(CA_FILE))?, read(&dir.join(Self::KEY_FILE))?);
        let issuer = KeyPair::from_pem(&key)
            .and_then(|key| Issuer::from_ca_cert_pem(&certificate, key))
            .map_err(|error| IdentityError::from(error).within(dir))?;
        Ok(Self { certificate, issuer })
    }

    /// Writes nothing if either file exists.
    pub fn save(&self, dir: &Path) -> Result<(), IdentityError> {
        write_new(dir, &[(Self::KEY_FILE, &self.key(), SECRET), (CA_FILE, &self.certificate, PUBLIC)])
    }

    /// Makes an identity, in memory only.
    pub fn issue(&self, role: Role, name: &str) -> Result<Identity, IdentityError> {
        Identity::new(&self.credentials(role, name, Self::DEFAULT_DAYS)?)
    }

    /// Makes a key and its certificate.
    pub fn credentials(&self, role: Role, name: &str, days: u16) -> Result<Credentials, IdentityError> {
        self.credentials_lasting(role, name, Self::DAY * days.into())
    }

    pub fn credentials_lasting(&self, role: Role, name: &str, life: Duration) -> Result<Credentials, IdentityError> {
        self.credentials_as_of(&Peer { role, name: name.into() }, now(), life)
    }

    /// Revocations take it to have been issued at `issued`. Its life begins now.
    pub fn credentials_as_of(
        &self,
        peer: &Peer,
        issued: Timestamp,
        life: Duration,
    ) -> Result<Credentials, IdentityError> {
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        Ok(Credentials {
            ca: self.certificate.clone(),
            certificate: self.sign(peer, &key, issued, life)?,
            key: key.serialize_pem(),
        })
    }

    /// Its own, as PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// Its private key, as PEM.
    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A certificate, as PEM, for a DER public key that a host has made for itself.
    pub fn certify(&self, peer: &Peer, public_key: &[u8], issued: Timestamp) -> Result<String, IdentityError> {
        let key = SubjectPublicKeyInfo::from_der(public_key)?;
        if key.algorithm() != &PKCS_ED25519 {
            return Err(IdentityError::Invalid("the key is not Ed25519".into()));
        }
        self.sign(peer, &key, issued, Self::DAY * Self::DEFAULT_DAYS.into())
    }

    /// The successor of a certificate, as PEM. The caller answers for `old` being genuine.
    pub fn renew(&self, old: &Certificate, life: Duration) -> Result<String, IdentityError> {
        let peer = old.peer.as_ref().ok_or_else(|| IdentityError::Invalid("the certificate names no role".into()))?;
        self.sign(peer, &SubjectPublicKeyInfo::from_der(&old.public_key)?, old.issued, life)
    }

    fn sign(
        &self,
        peer: &Peer,
        key: &impl PublicKeyData,
        issued: Timestamp,
        life: Duration,
    ) -> Result<String, IdentityError> {
        check_name(&peer.name)?;
        let mut params = params(&peer.name, key, life);
        params.distinguished_name.push(DnType::OrganizationalUnitName, peer.role.as_str());
        let issued = DnValue::PrintableString(issued.to_string().try_into()?);
        params.distinguished_name.push(DnType::from_oid(&DN_QUALIFIER), issued);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if peer.role == Role::Controller {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
            params.subject_alt_names = vec![SanType::DnsName(CONTROLLER_DOMAIN.try_into()?)];
        }
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// Names end up in logs and in paths.
pub fn check_name(name: &str) -> Result<(), IdentityError> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=NAME_BYTES).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('.') {
        return Ok(());
    }
    Err(IdentityError::Invalid(format!(
        "{name:?} is not a host name: use up to {NAME_BYTES} letters, digits, '.', '-' and '_'"
    )))
}

fn params(common_name: &str, key: &impl PublicKeyData, life: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = now - time::Duration::seconds(CLOCK_SKEW);
    params.not_after = now + life;
    // The leading byte keeps the number's encoding at one length, and the time tells renewals apart.
    let nanoseconds = (now.unix_timestamp_nanos() as u64).to_be_bytes();
    params.serial_number = Some([&[1], &key.der_bytes()[..7], &nanoseconds].concat().into());
    params
}
