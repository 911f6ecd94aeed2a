//! The cluster's certificate authority.
//!
//! A certificate carries its role as the subject's organizational unit and its name as the common
//! name. Keys are Ed25519, so certificates and handshakes have a fixed length, which keeps the
//! simulation deterministic.

use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ED25519, SanType,
};
use time::{Duration, OffsetDateTime};

use super::identity::{CA_FILE, PUBLIC, SECRET, read, write_new};
use super::tls::CONTROLLER_DOMAIN;
use super::{Credentials, Identity, IdentityError, Role};

const KEY_FILE: &str = "ca-key.pem";
const AUTHORITY_DAYS: u16 = 7305;
const NAME_BYTES: usize = 253;
/// How far a host's clock may be behind the issuer's.
const CLOCK_SKEW: Duration = Duration::DAY;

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
    /// How long a certificate lasts unless the administrator says otherwise.
    pub const DEFAULT_DAYS: u16 = 3653;

    /// Makes a new authority, in memory only.
    pub fn create(cluster: &str) -> Result<Self, IdentityError> {
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let mut params = params(&format!("Muster CA of {cluster}"), &key, AUTHORITY_DAYS);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), issuer: Issuer::new(params, key) })
    }

    /// Reads `ca.pem` and `ca-key.pem`.
    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        let (certificate, key) = (read(&dir.join(CA_FILE))?, read(&dir.join(KEY_FILE))?);
        let issuer = KeyPair::from_pem(&key)
            .and_then(|key| Issuer::from_ca_cert_pem(&certificate, key))
            .map_err(|error| IdentityError::from(error).within(dir))?;
        Ok(Self { certificate, issuer })
    }

    /// Writes nothing if either file exists.
    pub fn save(&self, dir: &Path) -> Result<(), IdentityError> {
        let key = self.issuer.key().serialize_pem();
        write_new(dir, &[(KEY_FILE, &key, SECRET), (CA_FILE, &self.certificate, PUBLIC)])
    }

    /// Makes an identity, in memory only.
    pub fn issue(&self, role: Role, name: &str) -> Result<Identity, IdentityError> {
        Identity::new(&self.credentials(role, name, Self::DEFAULT_DAYS)?)
    }

    /// Makes a key and its certificate.
    pub fn credentials(&self, role: Role, name: &str, days: u16) -> Result<Credentials, IdentityError> {
        check_name(name)?;
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let mut params = params(name, &key, days);
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.as_str());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if role == Role::Controller {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
            params.subject_alt_names = vec![SanType::DnsName(CONTROLLER_DOMAIN.try_into()?)];
        }
        Ok(Credentials {
            ca: self.certificate.clone(),
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

/// Names end up in logs and in paths.
fn check_name(name: &str) -> Result<(), IdentityError> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=NAME_BYTES).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('.') {
        return Ok(());
    }
    Err(IdentityError::Invalid(format!(
        "{name:?} is not a host name: use up to {NAME_BYTES} letters, digits, '.', '-' and '_'"
    )))
}

fn params(common_name: &str, key: &KeyPair, days: u16) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + Duration::days(days.into());
    // The leading byte keeps the number's encoding at one length.
    params.serial_number = Some([&[1], &key.public_key_raw()[..15]].concat().into());
    params
}
