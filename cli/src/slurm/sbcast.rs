//! `sbcast`: copies a file to each node of a job.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path;
use std::process::ExitCode;

use muster_proto::pb::FileHeader;
use muster_slurm::options::sbcast::{Sbcast, help, parse};
use muster_slurm::options::{Context, Error};
use nix::errno::Errno;

use super::{array_task, print_error, run_with_options, version};
use crate::steps;

/// Slurm's exit status when nothing was sent.
const NOT_SENT: u8 = 255;

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sbcast", |context| run(&args, context))
}

fn run(args: &[OsString], context: Context) -> Result<ExitCode, Error> {
    let sbcast = parse(args, context)?;
    if sbcast.help || sbcast.version {
        print!("{}", if sbcast.help { help() } else { version() });
        return Ok(ExitCode::SUCCESS);
    }
    let (source, target) = (sbcast.source.display(), sbcast.target);
    let path = destination(&sbcast).map_err(|error| Error::Failed(format!("Invalid destination: {error}")))?;
    let (file, header) = match open(&sbcast, path) {
        Ok(opened) => opened,
        Err(error) => {
            let cause = error.raw_os_error().map_or(error.to_string(), |code| Errno::from_raw(code).desc().into());
            print_error("sbcast", format!("Can't open `{source}`: {cause}"));
            return Ok(NOT_SENT.into());
        }
    };
    let client = super::history::connect(sbcast.clusters.as_deref())?;
    let broadcast = |job| steps::broadcast(&client, job, target.step, target.component.is_none(), &header, file);
    match array_task::job_id(&client, target).and_then(broadcast) {
        Ok(()) if sbcast.verbose => eprintln!("sbcast: copied {source} to {} on each node of {target}", header.path),
        Ok(()) => {}
        Err(error @ (steps::Error::Refused(_) | steps::Error::Unreachable { .. } | steps::Error::Local(_))) => {
            return Err(Error::Failed(error.to_string()));
        }
        Err(error) => {
            print_error("sbcast", format!("Slurm job {target} lookup error: {error}"));
            return Ok(NOT_SENT.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A destination that ends in a slash is a directory, in which the copy has the source's name.
fn destination(sbcast: &Sbcast) -> io::Result<String> {
    let mut path = path::absolute(&sbcast.destination)?;
    if sbcast.destination.as_os_str().as_encoded_bytes().ends_with(b"/") {
        path.extend(sbcast.source.file_name());
    }
    path.into_os_string().into_string().map_err(|path| io::Error::other(format!("{} is not UTF-8", path.display())))
}

fn open(sbcast: &Sbcast, path: String) -> io::Result<(File, FileHeader)> {
    let file = File::open(&sbcast.source)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(Errno::EISDIR.into());
    }
    let (modified, accessed) = sbcast.preserve.then(|| (metadata.mtime(), metadata.atime())).unzip();
    Ok((file, FileHeader { path, mode: metadata.mode() & 0o777, replace: sbcast.force, modified, accessed }))
}
