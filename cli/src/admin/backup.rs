//! `muster backup`: copies the replicated state to a file while the cluster runs.
//!
//! The replica checks the records as it reads them, and ends the file with the BLAKE3 hash of all
//! before it. So the hash is all that there is to check here.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use muster_proto::pb::{self, query_request::Query};
use serde_json::json;

use super::config::accepted;
use crate::client::Client;

const MAGIC: &[u8; 8] = b"MUSTERBK";

#[derive(clap::Args)]
pub struct Args {
    /// Replaced only by a whole backup. It holds users' scripts and environments
    file: PathBuf,
    /// Check an existing file, and take no backup
    #[arg(long)]
    verify: bool,
    /// Copy some replica's state even without a quorum; it may lack the latest changes
    #[arg(long, conflicts_with = "verify")]
    stale: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let name = args.file.display();
    let (index, bytes) = if args.verify {
        (None, verify(&mut File::open(&args.file).context(name.to_string())?).context(name.to_string())?)
    } else {
        let (index, bytes) = take(&args.file, args.stale).with_context(|| format!("cannot back up to {name}"))?;
        (Some(index), bytes)
    };
    match index {
        _ if args.json => println!("{:#}", json!({"file": name.to_string(), "bytes": bytes, "index": index})),
        Some(index) => println!("Wrote and verified {name}: {bytes} bytes, up to log entry {index}."),
        None => println!("{name} is a whole backup of {bytes} bytes."),
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the backup's log index and size.
fn take(path: &Path, stale: bool) -> Result<(u64, u64)> {
    ensure!(path.symlink_metadata().ok().is_none_or(|found| found.is_file()), "it exists and is not a plain file");
    let path = std::path::absolute(path)?;
    let dir = path.parent().context("it names no file")?;
    // Its mode is 0600.
    let mut file = tempfile::Builder::new().prefix(".muster-backup-").tempfile_in(dir)?;
    let (mut index, mut refusal, mut written) = (0, None, Ok(()));
    Client::from_env().query_pieces(Query::Backup(pb::Empty {}), stale, |piece| {
        index = index.max(piece.backup_index);
        refusal = refusal.take().or(piece.refusal);
        if written.is_ok() {
            written = file.write_all(&piece.backup);
        }
    })?;
    accepted(refusal)?;
    written?;
    file.as_file().sync_all()?;
    let bytes = verify(file.as_file_mut())?;
    file.persist(&path)?;
    File::open(dir)?.sync_all()?;
    Ok((index, bytes))
}

/// Returns the file's size.
fn verify(file: &mut File) -> Result<u64> {
    let bytes = file.metadata()?.len();
    let (mut magic, mut hash) = (Vec::new(), Vec::new());
    file.rewind()?;
    file.take(MAGIC.len() as u64).read_to_end(&mut magic)?;
    ensure!(magic == MAGIC, "this is not a backup of a Muster cluster");
    file.rewind()?;
    let found =
        blake3::Hasher::new().update_reader(file.take(bytes.saturating_sub(blake3::OUT_LEN as u64)))?.finalize();
    file.read_to_end(&mut hash)?;
    ensure!(found == hash[..], "the backup is damaged or cut short: it does not match its checksum");
    Ok(bytes)
}
