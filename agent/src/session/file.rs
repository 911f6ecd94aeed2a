//! Storing a file from `sbcast`, as the job's owner. It appears whole or not at all.

use std::fs::{FileTimes, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use muster_proto::pb::{Empty, FileHeader};
use tempfile::NamedTempFile;

use super::{Call, Caller, Notice};
use crate::job::Job;

pub async fn store(job: &Job, header: &FileHeader, caller: &mut Caller) -> io::Result<()> {
    job.become_owner()?;
    let path = Path::new(&header.path);
    let mut draft = begin(path, header);
    // After a failure the rest is still read, so that the answer is not lost in a reset.
    loop {
        match caller.receiver.receive().await?.kind {
            Some(Call::Input(bytes)) if !bytes.is_empty() => {
                draft = draft.and_then(|mut file| file.write_all(&bytes).map(|()| file))
            }
            Some(Call::Input(_)) => break,
            _ => return Ok(()),
        }
    }
    let notice = match draft.and_then(|draft| finish(draft, path, header)) {
        Ok(()) => Notice::Finished(Empty {}),
        Err(error) => Notice::Refusal(format!("cannot write {path:?}: {error}")),
    };
    caller.sender.send(notice).await
}

fn begin(path: &Path, header: &FileHeader) -> io::Result<NamedTempFile> {
    if !header.replace && path.symlink_metadata().is_ok() {
        return Err(nix::Error::EEXIST.into());
    }
    let dir = path.parent().filter(|_| path.is_absolute()).ok_or(io::ErrorKind::InvalidFilename)?;
    tempfile::Builder::new().prefix(".sbcast").tempfile_in(dir)
}

fn finish(draft: NamedTempFile, path: &Path, header: &FileHeader) -> io::Result<()> {
    draft.as_file().set_permissions(Permissions::from_mode(header.mode & 0o7777))?;
    let instant =
        |seconds: Option<i64>| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds?.try_into().ok()?));
    if let Some((modified, accessed)) = instant(header.modified).zip(instant(header.accessed)) {
        draft.as_file().set_times(FileTimes::new().set_modified(modified).set_accessed(accessed))?;
    }
    if header.replace { draft.persist(path) } else { draft.persist_noclobber(path) }?;
    Ok(())
}
