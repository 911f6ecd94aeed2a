//! Signing and checking an agent's word on who holds a key.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use rustls::SignatureScheme;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use webpki::EndEntityCert;

use crate::net::certificate::now;
use crate::net::identity::{provider, roots};
use crate::net::tls::explain;
use crate::net::{Certificate, Identity, Peer};
use crate::pb::{Grant, RunId, User, Voucher};

/// For opening connections, which then last. It is also how far two hosts' clocks may differ.
pub const VOUCHER_LIFE: Duration = Duration::from_mins(5);
/// No signature in TLS begins with this, so neither kind can stand for the other.
const PURPOSE: &[u8] = b"muster voucher 1\0";

impl Identity {
    /// Says that `user`, or else this host itself, holds the key, and may use it for this run.
    pub fn vouch(&self, run: RunId, public_key: Bytes, user: Option<User>) -> Result<Voucher, rustls::Error> {
        let expires = now() + VOUCHER_LIFE.as_secs() as i64;
        self.sign(&Grant { run: Some(run), public_key, expires, user })
    }

    pub(super) fn sign(&self, grant: &Grant) -> Result<Voucher, rustls::Error> {
        let unusable = || rustls::Error::General("the key cannot sign".into());
        let schemes = provider().signature_verification_algorithms.supported_schemes();
        let own = self.current().client.client_auth_cert_resolver.resolve(&[], &schemes).ok_or_else(unusable)?;
        let signer = own.key.choose_scheme(&schemes).ok_or_else(unusable)?;
        let grant = grant.encode_to_vec();
        Ok(Voucher {
            signature: signer.sign(&[PURPOSE, &grant].concat())?.into(),
            scheme: u16::from(signer.scheme()).into(),
            certificate: own.end_entity_cert()?.to_vec().into(),
            grant: grant.into(),
        })
    }

    /// The cluster's CA, as PEM.
    pub fn authority(&self) -> String {
        self.current().credentials.ca.clone()
    }
}

/// A voucher that a holder of one of the cluster's certificates signed lately. Whether that holder
/// may say what it says, and whether it has been revoked, is for the reader to judge.
pub struct Vouched {
    pub by: Peer,
    pub certificate: Certificate,
    pub grant: Grant,
}

impl Vouched {
    pub fn check(voucher: &Voucher, authority: &str) -> Result<Self, String> {
        let der = CertificateDer::from(&*voucher.certificate);
        let roots = roots(authority).map_err(|error| error.to_string())?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build();
        (verifier.map_err(|error| error.to_string())?.verify_client_cert(&der, &[], UnixTime::now()))
            .map_err(|error| format!("its certificate is not valid: {}", explain(&error)))?;
        if !is_signed(voucher, &der) {
            return Err("its signature is wrong".into());
        }
        let certificate = Certificate::from_der(&der).ok_or("its certificate cannot be read")?;
        let by = certificate.peer.clone().ok_or("its certificate names no role")?;
        let grant = Grant::decode(voucher.grant.clone()).map_err(|error| error.to_string())?;
        if grant.expires < now() {
            return Err(format!("the word of {by} has expired; check the clocks"));
        }
        Ok(Self { by, certificate, grant })
    }
}

fn is_signed(voucher: &Voucher, certificate: &CertificateDer) -> bool {
    let (Ok(signer), Ok(scheme)) = (EndEntityCert::try_from(certificate), u16::try_from(voucher.scheme)) else {
        return false;
    };
    let message = [PURPOSE, &voucher.grant].concat();
    let known = provider().signature_verification_algorithms.mapping.iter();
    (known.filter(|(known, _)| *known == SignatureScheme::from(scheme)).flat_map(|(_, algorithms)| *algorithms))
        .any(|&algorithm| signer.verify_signature(algorithm, &message, &voucher.signature).is_ok())
}
