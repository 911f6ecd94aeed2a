//! A replica's state directory: a lock, the store, and any stores that a restore has set aside.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use muster_raft::{Failure, RocksStore};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::unistd::geteuid;

/// No other process uses the directory while this lives.
pub(crate) struct StateDir {
    pub path: PathBuf,
    lock: File,
}

impl StateDir {
    pub fn lock(path: PathBuf) -> anyhow::Result<Self> {
        let opened = DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| File::open(&path));
        let lock = opened.with_context(|| format!("cannot open the state in {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::WouldBlock) => bail!("a replica is running on {}; stop it first", path.display()),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn store(&self) -> PathBuf {
        self.path.join("store")
    }

    /// The replica could not open a store that another user had made.
    pub fn require_own(&self) -> anyhow::Result<()> {
        let owner = self.store().metadata().or_else(|_| self.lock.metadata())?.uid();
        ensure!(owner == geteuid().as_raw(), "{} belongs to uid {owner}; run this as that user", self.path.display());
        Ok(())
    }

    /// Makes `new` the store, and moves any other to `aside`. At no moment is there none, for a
    /// replica would then start with an empty one.
    pub fn install(&self, new: &Path, aside: &Path) -> io::Result<()> {
        if self.store().try_exists()? {
            renameat2(AT_FDCWD, new, AT_FDCWD, &self.store(), RenameFlags::RENAME_EXCHANGE)?;
            fs::rename(new, aside)?;
        } else {
            fs::rename(new, self.store())?;
        }
        self.lock.sync_all()
    }
}

/// A store holds users' scripts and environments, so only its owner may enter.
pub(crate) fn open_store(dir: &Path) -> anyhow::Result<RocksStore> {
    let open = || -> anyhow::Result<_> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o700))?;
        Ok(RocksStore::open(dir).map_err(|error| Failure::from(&error))?)
    };
    open().with_context(|| format!("cannot open the state in {}", dir.display()))
}
