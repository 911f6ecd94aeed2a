//! Where srun's options send the tasks' streams, and the files that srun itself opens for them.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use muster_proto::pb::stream::Kind;
use muster_proto::pb::{Empty, JobView, StepPlan, StepShare, Stream, WindowSize};
use muster_slurm::file_pattern::{Destination, StepPlace, destination, step_path};
use muster_slurm::options::Error;
use muster_slurm::options::srun::Srun;
use nix::libc::O_TRUNC;

use super::{PROGRAM, print_error};
use crate::steps::window_size;

pub struct Streams {
    /// Input, output and error, as the nodes are told.
    pub routes: [Option<Stream>; 3],
    pub terminal: Option<WindowSize>,
    /// None if srun is to read nothing.
    pub input_file: Option<File>,
    pub output_files: [Option<File>; 2],
}

fn route(kind: Kind) -> Option<Stream> {
    Some(Stream { kind: Some(kind) })
}

impl Streams {
    pub fn open(srun: &Srun, job: &JobView, plan: &StepPlan) -> Result<Self, Error> {
        let failed = |name: &str, error: io::Error| {
            let cause = error.raw_os_error().map_or(error.to_string(), |code| nix::Error::from_raw(code).desc().into());
            Error::Failed(format!("Could not open {name} file: {cause}"))
        };
        let stdin = || io::stdin().as_fd().try_clone_to_owned().map(File::from).map_err(|error| failed("stdin", error));
        let size = || if io::stdout().is_terminal() { window_size() } else { Err(nix::Error::ENOTTY) };
        match srun.pty.then(size) {
            Some(Ok(size)) => {
                let (routes, input_file) = ([route(Kind::Rank(0)), None, None], Some(stdin()?));
                return Ok(Self { routes, terminal: Some(size), input_file, output_files: [None, None] });
            }
            Some(Err(errno)) => {
                let cause = if errno == nix::Error::ENOTTY { "Inappropriate ioctl for device" } else { errno.desc() };
                print_error(
                    PROGRAM,
                    format!("ioctl(TIOCGWINSZ): {cause}\nNot using a pseudo-terminal, disregarding --pty option"),
                );
            }
            None => {}
        }

        let place = StepPlace { step: plan.id, rank: 0, node: 0, host: "" };
        let path = |pattern: &str| step_path(pattern, job, &place);
        let tasks = plan.tasks();
        // A number that is no task's is a file's name.
        let destination = |option: Option<&str>| match destination(option) {
            Destination::Srun(Stream { kind: Some(Kind::Rank(rank)) }) if rank >= tasks => {
                Destination::SharedFile(option.unwrap_or_default().into())
            }
            other => other,
        };
        let mut writing = OpenOptions::new();
        writing.append(true).create(true).custom_flags(if srun.launch.append_output { 0 } else { O_TRUNC });
        let open = |name: &str, option: Option<&str>, how: &OpenOptions| match destination(option) {
            Destination::Srun(stream) => Ok::<_, Error>((Some(stream), None)),
            Destination::TaskFiles(pattern) => Ok((route(Kind::File(pattern)), None)),
            Destination::SharedFile(pattern) => {
                Ok((route(Kind::All(Empty {})), Some(how.open(path(&pattern)).map_err(|error| failed(name, error))?)))
            }
        };
        let (input, input_file) = open("stdin", srun.input.as_deref(), OpenOptions::new().read(true))?;
        let (output, output_file) = open("stdout", srun.output.as_deref(), &writing)?;
        // As in Slurm, errors go where the output is sent, unless told otherwise.
        let (error, error_file) = open("stderr", srun.error.as_deref().or(srun.output.as_deref()), &writing)?;
        let mut streams = Self {
            routes: [input, output, error],
            terminal: None,
            input_file,
            output_files: [output_file, error_file],
        };
        if streams.input_file.is_none() && plan.shares.iter().any(|share| streams.has_input_for(share)) {
            streams.input_file = Some(stdin()?);
        }
        Ok(streams)
    }

    pub fn has_input_for(&self, share: &StepShare) -> bool {
        match self.routes[0].as_ref().and_then(|stream| stream.kind.as_ref()) {
            Some(Kind::All(_)) => true,
            Some(Kind::Rank(rank)) => share.ranks.contains(rank),
            _ => false,
        }
    }
}
