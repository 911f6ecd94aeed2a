//! The files of an identity directory and of the CA's.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub(super) const CA_FILE: &str = "ca.pem";
pub(super) const CERTIFICATE_FILE: &str = "cert.pem";
pub(super) const KEY_FILE: &str = "key.pem";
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

/// The PEM text of an identity directory's three files.
#[derive(Clone, PartialEq, Eq)]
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

    /// Replaces `cert.pem` alone, so that neither a reader nor a crash sees half of it.
    pub fn save_certificate(&self, dir: &Path) -> Result<(), IdentityError> {
        let (path, draft) = (dir.join(CERTIFICATE_FILE), dir.join(".cert.pem.new"));
        let replace = || {
            let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(PUBLIC).open(&draft)?;
            file.write_all(self.certificate.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        replace().map_err(|cause| IdentityError::File { path, cause })
    }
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
