//! A key made for one occasion, and TLS settings that accept one other key and nothing else.

use std::sync::Arc;

use bytes::Bytes;
use rcgen::{KeyPair, PKCS_ED25519, PublicKeyData};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};

use crate::net::identity::provider;

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Key {
    /// A DER SubjectPublicKeyInfo.
    #[prost(bytes = "bytes", tag = 1)]
    pub public: Bytes,
    /// In PKCS #8.
    #[prost(bytes = "vec", tag = 2)]
    secret: Vec<u8>,
}

impl std::fmt::Debug for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}

impl Key {
    pub fn generate() -> Self {
        let pair = KeyPair::generate_for(&PKCS_ED25519).expect("the kernel gives random bytes");
        Self { public: pair.subject_public_key_info().into(), secret: pair.serialize_der() }
    }

    fn certified(&self) -> Result<Arc<CertifiedKey>, Error> {
        let signer = provider().key_provider.load_private_key(PrivatePkcs8KeyDer::from(self.secret.clone()).into())?;
        Ok(Arc::new(CertifiedKey::new(vec![self.public.to_vec().into()], signer)))
    }

    pub(super) fn client(&self, server: Bytes) -> Result<Arc<ClientConfig>, Error> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(server)))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.certified()?)));
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }

    pub(super) fn server(&self, client: Bytes) -> Result<Arc<ServerConfig>, Error> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(Arc::new(Pinned(client)))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.certified()?)));
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

/// The one public key that the other end may have.
#[derive(Debug)]
struct Pinned(Bytes);

type Signed = Result<HandshakeSignatureValid, Error>;

impl Pinned {
    fn check_key(&self, shown: &CertificateDer) -> Result<(), Error> {
        if **shown == *self.0 { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }

    fn check_signature(&self, message: &[u8], signature: &DigitallySignedStruct) -> Signed {
        let key = SubjectPublicKeyInfoDer::from(&*self.0);
        verify_tls13_signature_with_raw_key(message, &key, signature, &provider().signature_verification_algorithms)
    }
}

/// The methods that the two verifiers' traits have in common.
macro_rules! signatures {
    () => {
        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(&self, message: &[u8], _: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
            self.check_signature(message, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(shown).map(|()| ServerCertVerified::assertion())
    }

    signatures!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(shown).map(|()| ClientCertVerified::assertion())
    }

    signatures!();
}
