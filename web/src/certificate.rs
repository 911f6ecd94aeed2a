//! The certificate for HTTPS. It is not the cluster CA's, whose kind of key browsers do not take.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Both are in the replica's identity directory.
pub const CERTIFICATE_FILE: &str = "https-cert.pem";
pub const KEY_FILE: &str = "https-key.pem";
pub(crate) const HTTP2: &[u8] = b"h2";

pub(crate) struct Files {
    dir: PathBuf,
    /// As last read.
    content: [Vec<u8>; 2],
    pub config: Arc<ServerConfig>,
}

impl Files {
    /// Where the site has put none, it makes a self-signed one for these host names and addresses.
    pub fn open(dir: &Path, names: Vec<String>) -> io::Result<Self> {
        let open = || {
            if !dir.join(CERTIFICATE_FILE).exists() {
                create(dir, names)?;
            }
            let content = read(dir)?;
            Ok(Self { dir: dir.to_owned(), config: configure(&content)?, content })
        };
        open().map_err(|error: io::Error| {
            io::Error::other(format!("cannot use {CERTIFICATE_FILE} and {KEY_FILE} in {}: {error}", dir.display()))
        })
    }

    /// Takes up files that have been replaced. An error is given once.
    pub fn refresh(&mut self) -> io::Result<()> {
        let content = read(&self.dir).unwrap_or_default();
        if content != self.content {
            self.content = content;
            self.config = configure(&self.content)?;
            tracing::info!("took up the new {CERTIFICATE_FILE}");
        }
        Ok(())
    }
}

fn read(dir: &Path) -> io::Result<[Vec<u8>; 2]> {
    Ok([fs::read(dir.join(CERTIFICATE_FILE))?, fs::read(dir.join(KEY_FILE))?])
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn configure([certificates, key]: &[Vec<u8>; 2]) -> io::Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_slice_iter(certificates).try_collect().map_err(io::Error::other)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(io::Error::other)?;
    let builder =
        ServerConfig::builder_with_provider(Arc::new(ring::default_provider())).with_safe_default_protocol_versions();
    let mut config = builder
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(io::Error::other)?;
    config.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}

fn create(dir: &Path, names: Vec<String>) -> io::Result<()> {
    let key = KeyPair::generate().map_err(io::Error::other)?;
    let names = names.into_iter().chain(["localhost".into(), "127.0.0.1".into()]).unique().collect_vec();
    let mut params = CertificateParams::new(names).map_err(io::Error::other)?;
    // Those of several replicas may be trusted together, and are found by their subjects.
    params.distinguished_name.push(DnType::CommonName, format!("Muster {:08x}", rand::random::<u32>()));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let certificate = params.self_signed(&key).map_err(io::Error::other)?;
    for (name, text, mode) in [(KEY_FILE, key.serialize_pem(), 0o600), (CERTIFICATE_FILE, certificate.pem(), 0o644)] {
        // A key that is there already may be the site's.
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(dir.join(name))?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())?;
    }
    Ok(())
}
