//! Files that name nodes, for `--nodelist`, `--exclude`, `--nodefile` and `SLURM_HOSTFILE`.

use std::fs::File;
use std::io::Read;

use itertools::Itertools;
use muster_proto::limits;

use super::Error;

/// The node list that a file of names stands for. `#` starts a comment.
pub fn nodes_in(content: &str) -> String {
    let lines = content.trim_start_matches('\u{feff}').lines();
    lines.flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace()).join(",")
}

/// A list of nodes with a slash in it is the path of a file that names them.
pub fn expand(list: &mut String) -> Result<(), Error> {
    if !list.contains('/') {
        return Ok(());
    }
    let mut content = Vec::new();
    let read =
        File::open(&*list).and_then(|file| file.take(limits::REQUEST_BYTES as u64 + 1).read_to_end(&mut content));
    if read.map_err(|error| Error::Failed(format!("Unable to open file {list}\n{error}")))? > limits::REQUEST_BYTES {
        return Err(Error::Failed(format!("{list} is over the limit of {} MiB", limits::REQUEST_BYTES >> 20)));
    }
    *list = nodes_in(&String::from_utf8_lossy(&content));
    Ok(())
}
