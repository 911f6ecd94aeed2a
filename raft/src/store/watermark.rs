//! Tells a torn write from a lost one.
//!
//! A write-ahead log that ends early or in garbage looks the same whether the power failed in the
//! middle of a write, or the disk lost what it had synced. So after each sync, a file beside it
//! records the sequence number that was reached. That file is never synced itself: it may lag after
//! a power loss, but is never ahead of a sound log.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(super) struct Watermark(File);

impl Watermark {
    pub(super) fn open(dir: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).create(true).truncate(false).open(dir.join("SYNCED")).map(Self)
    }

    /// 0 if the file is new or torn.
    pub(super) fn read(&self) -> io::Result<u64> {
        let mut halves = [[0; 8]; 2];
        self.0.read_at(halves.as_flattened_mut(), 0)?;
        let [sequence, inverse] = halves.map(u64::from_be_bytes);
        Ok(if sequence == !inverse { sequence } else { 0 })
    }

    pub(super) fn write(&self, sequence: u64) -> io::Result<()> {
        self.0.write_all_at([sequence, !sequence].map(u64::to_be_bytes).as_flattened(), 0)
    }
}
