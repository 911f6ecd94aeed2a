//! A snapshot as a file.
//!
//! The file is `MUSTERBK`, the format version, the snapshot's parts, and last the BLAKE3 hash of all
//! before it, which a program can check without this crate. Each part comes after its length and
//! that length inverted. Numbers are four big-endian bytes.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use prost::Message;

use crate::codec::{Codec, required};
use crate::context::Context;
use crate::error::RestoreError;
use crate::machine::Digest;
use crate::settings::MAX_COMMAND_BYTES;
use crate::snapshot::{Parts, Tally};
use crate::state::{Applied, View};
use crate::store::FORMAT_VERSION;
use crate::wire::{Chunk, SnapshotHeader, SnapshotPart, snapshot_part::Part};

const MAGIC: &[u8; 8] = b"MUSTERBK";
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
/// A chunk ends with the record that fills it.
const MAX_PART_BYTES: usize = 2 * MAX_COMMAND_BYTES;

/// Which state a backup holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackupInfo {
    pub index: u64,
    pub digest: Digest,
}

impl BackupInfo {
    pub(crate) fn of(applied: &Applied) -> Self {
        Self { index: applied.index(), digest: applied.digest }
    }
}

/// The applied state at one index, as the pieces of a backup file: about 1 MiB each, or one larger
/// record. Each piece is read from the disk when it is asked for, so keep that off async threads.
///
/// If the state turns out to be damaged, the last item is an error, and the replica stops.
pub struct Backup {
    parts: Parts,
    /// None until the header is out.
    hash: Option<blake3::Hasher>,
    context: Arc<Context>,
}

impl Backup {
    pub(crate) fn new(view: View, context: Arc<Context>) -> Self {
        Self { parts: Parts::new(view, CHUNK_BYTES), hash: None, context }
    }

    pub fn info(&self) -> BackupInfo {
        BackupInfo::of(self.parts.applied())
    }

    /// Writes the whole file. Syncing it is the caller's.
    pub fn write_to(mut self, mut file: impl io::Write) -> io::Result<BackupInfo> {
        self.try_for_each(|piece| file.write_all(&piece?))?;
        file.flush()?;
        Ok(self.info())
    }

    fn piece(&mut self, part: Part) -> io::Result<Bytes> {
        let mut piece = Vec::new();
        if self.hash.is_none() {
            piece.put_slice(MAGIC);
            piece.put_u32(FORMAT_VERSION);
        }
        let is_last = matches!(part, Part::Checksum(_));
        let part = SnapshotPart { part: Some(part) };
        let length = part.encoded_len();
        if length > MAX_PART_BYTES {
            return Err(io::Error::other(format!("a record is over a backup's limit of {MAX_PART_BYTES} bytes")));
        }
        piece.reserve(length + 8 + blake3::OUT_LEN);
        piece.put_u32(length as u32);
        piece.put_u32(!(length as u32));
        part.encode(&mut piece)?;
        let hash = self.hash.get_or_insert_default().update(&piece);
        if is_last {
            piece.put_slice(hash.finalize().as_bytes());
        }
        Ok(piece.into())
    }
}

impl Iterator for Backup {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let part = match self.hash {
            None => Ok(Part::Header(SnapshotHeader { vote: None, applied: Some(self.parts.applied().to_wire()) })),
            Some(_) => self.context.guard(self.parts.next()?),
        };
        Some(part.and_then(|part| self.piece(part)))
    }
}

/// Reads a whole backup, one piece in memory at a time, and checks every byte.
pub fn verify_backup(file: impl Read) -> Result<BackupInfo, RestoreError> {
    let (mut reader, applied) = Reader::open(file)?;
    while reader.chunk()?.is_some() {}
    Ok(BackupInfo::of(&applied))
}

fn damaged(why: impl ToString) -> RestoreError {
    RestoreError::DamagedBackup(why.to_string())
}

/// Hashes what it reads.
struct Source<R> {
    file: R,
    hash: blake3::Hasher,
}

impl<R: Read> Source<R> {
    fn up_to(&mut self, length: usize) -> Result<Vec<u8>, RestoreError> {
        let mut bytes = Vec::new();
        self.file.by_ref().take(length as u64).read_to_end(&mut bytes).map_err(RestoreError::Read)?;
        self.hash.update(&bytes);
        Ok(bytes)
    }

    fn exactly(&mut self, length: usize) -> Result<Vec<u8>, RestoreError> {
        Some(self.up_to(length)?).filter(|bytes| bytes.len() == length).ok_or_else(|| damaged("it ends early"))
    }

    fn number(&mut self) -> Result<u32, RestoreError> {
        Ok(u32::from_be_bytes(self.exactly(4)?.try_into().expect("four bytes were read")))
    }

    fn part(&mut self) -> Result<Option<Part>, RestoreError> {
        let length = self.number()?;
        if self.number()? != !length || length as usize > MAX_PART_BYTES {
            return Err(damaged("a part has an impossible length"));
        }
        Ok(SnapshotPart::decode(Bytes::from(self.exactly(length as usize)?)).map_err(damaged)?.part)
    }
}

pub(crate) struct Reader<R> {
    source: Source<R>,
    tally: Tally,
}

impl<R: Read> Reader<R> {
    pub(crate) fn open(file: R) -> Result<(Self, Applied), RestoreError> {
        let mut source = Source { file, hash: blake3::Hasher::new() };
        if source.up_to(MAGIC.len())? != MAGIC {
            return Err(RestoreError::NotABackup);
        }
        let found = source.number()?;
        if found > FORMAT_VERSION {
            return Err(RestoreError::NewerFormat { found });
        }
        let Some(Part::Header(header)) = source.part()? else {
            return Err(damaged("it has no header"));
        };
        let applied = required(header.applied).map_err(damaged)?;
        Ok((Self { source, tally: Tally::new(&applied) }, applied))
    }

    /// None at the end of a file that has proved whole.
    pub(crate) fn chunk(&mut self) -> Result<Option<Chunk>, RestoreError> {
        match self.source.part()? {
            Some(Part::Chunk(chunk)) => {
                self.tally.count(&chunk);
                Ok(Some(chunk))
            }
            Some(Part::Checksum(checksum)) => {
                let hash = self.source.hash.finalize();
                if hash != self.source.exactly(blake3::OUT_LEN)?[..] {
                    return Err(damaged("it does not match its checksum"));
                }
                if !self.source.up_to(1)?.is_empty() {
                    return Err(damaged("something follows its end"));
                }
                self.tally.check(&checksum).map_err(damaged)?;
                Ok(None)
            }
            _ => Err(damaged("a part is out of place")),
        }
    }
}
