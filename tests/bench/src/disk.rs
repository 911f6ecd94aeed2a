//! The latency of the disk under the clusters, which every commit waits for.

use std::io::Write;
use std::time::Instant;

use super::figures::Figures;

const APPENDS: usize = 100;

pub fn sync_times() -> Figures {
    let mut file = tempfile::tempfile().unwrap();
    let append = |_| {
        file.write_all(&[1; 4096]).unwrap();
        let started = Instant::now();
        file.sync_data().unwrap();
        started.elapsed()
    };
    (0..APPENDS).map(append).collect()
}
