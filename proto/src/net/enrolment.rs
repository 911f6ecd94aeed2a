//! How a host without a certificate gets one: one request and one reply on a replica's API port.
//!
//! The join token holds the CA's public key, so the host knows that it speaks to a replica before it
//! shows the token's secret. Its private keys never leave it.

use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use rcgen::{KeyPair, PKCS_ED25519, PublicKeyData};
use rustls::pki_types::{ServerName, TrustAnchor};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::identity::{provider, roots};
use super::tls::{CONTROLLER_DOMAIN, name_cause};
use super::{IdentityError, Io};
use crate::limits::MESSAGE_BYTES;
use crate::pb;

/// In a replica's identity directory: the `Token` with which the others join until the cluster is founded.
pub const FOUNDING_TOKEN_FILE: &str = "founding-token";
/// Its name in ALPN.
pub(super) const PROTOCOL: &[u8] = b"muster-enrol/1";
const REQUEST_BYTES: usize = 16 << 10;
const TICKET_PREFIX: &str = "mjoin1.";

pub type Registrar = Arc<dyn Fn(pb::EnrolRequest) -> BoxFuture<'static, pb::EnrolReply> + Send + Sync>;

impl pb::Ticket {
    /// With a new secret. `authority` is the CA's certificate, as PEM.
    pub fn new(authority: &str, addresses: Vec<String>) -> Result<Self, IdentityError> {
        let roots = roots(authority)?;
        let anchor = roots.roots.first().ok_or_else(|| IdentityError::Invalid("the CA has no certificate".into()))?;
        Ok(Self {
            authority_subject: anchor.subject.to_vec().into(),
            authority_key: anchor.subject_public_key_info.to_vec().into(),
            secret: rand::random::<[u8; 20]>().to_vec().into(),
            addresses,
        })
    }

    pub fn to_text(&self) -> String {
        format!("{TICKET_PREFIX}{}", URL_SAFE_NO_PAD.encode(self.encode_to_vec()))
    }

    /// Blanks and line ends may have come in on its way, as they do in a mail.
    pub fn from_text(text: &str) -> Option<Self> {
        let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let ticket = Self::decode(&URL_SAFE_NO_PAD.decode(text.strip_prefix(TICKET_PREFIX)?).ok()?[..]).ok()?;
        (!ticket.addresses.is_empty()).then_some(ticket)
    }
}

/// A new key: its private half as PEM, and its public half as a request has it.
pub fn new_key() -> Result<(String, Bytes), IdentityError> {
    let key = KeyPair::generate_for(&PKCS_ED25519)?;
    Ok((key.serialize_pem(), key.subject_public_key_info().into()))
}

/// Sends the request only if a replica of the ticket's CA is at the other end of `io`.
pub async fn ask(io: impl Io, ticket: &pb::Ticket, request: &pb::EnrolRequest) -> io::Result<pb::EnrolReply> {
    let anchor = TrustAnchor {
        subject: ticket.authority_subject.to_vec().into(),
        subject_public_key_info: ticket.authority_key.to_vec().into(),
        name_constraints: None,
    };
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
    let trusted = RootCertStore { roots: vec![anchor] };
    let mut config = builder.map_err(io::Error::other)?.with_root_certificates(trusted).with_no_client_auth();
    config.alpn_protocols = vec![PROTOCOL.into()];
    let domain = ServerName::try_from(CONTROLLER_DOMAIN).map_err(io::Error::other)?;
    let stream = TlsConnector::from(Arc::new(config)).connect(domain, io).await.map_err(name_cause)?;
    let mut frames = framed(stream, MESSAGE_BYTES);
    frames.send(Bytes::from(request.encode_to_vec())).await?;
    receive(&mut frames).await
}

pub(super) async fn answer(stream: impl Io, registrar: Registrar) -> io::Result<()> {
    let mut frames = framed(stream, REQUEST_BYTES);
    let reply = registrar(receive(&mut frames).await?).await;
    frames.codec_mut().set_max_frame_length(MESSAGE_BYTES);
    frames.send(Bytes::from(reply.encode_to_vec())).await
}

fn framed<T: Io>(stream: T, most: usize) -> Framed<T, LengthDelimitedCodec> {
    LengthDelimitedCodec::builder().max_frame_length(most).new_framed(stream)
}

async fn receive<M: Message + Default>(frames: &mut Framed<impl Io, LengthDelimitedCodec>) -> io::Result<M> {
    Ok(M::decode(frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)?)
}
