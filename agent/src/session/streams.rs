//! Where each task's three standard streams lead.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::PathBuf;

use muster_proto::pb::stream::Kind;
use muster_proto::pb::{StepLaunch, Stream, WindowSize};
use muster_slurm::file_pattern::{StepPlace, step_path};
use nix::libc;
use nix::pty::{Winsize, openpty};
use nix::unistd;

use crate::job::Job;

#[derive(Clone, PartialEq)]
pub enum Route {
    Nowhere,
    Caller,
    File(PathBuf),
}

/// Of one task: input, output and error.
pub struct Routes(pub [Route; 3]);

impl Routes {
    pub fn of(job: &Job, launch: &StepLaunch, rank: u32) -> Self {
        let place = StepPlace { step: launch.id, rank, node: launch.position, host: &job.host };
        let route = |stream: &Option<Stream>| match stream.as_ref().and_then(|stream| stream.kind.as_ref()) {
            Some(Kind::All(_)) => Route::Caller,
            Some(Kind::Rank(only)) if *only == rank => Route::Caller,
            Some(Kind::File(pattern)) => Route::File(step_path(pattern, &job.view, &place)),
            _ => Route::Nowhere,
        };
        Self([&launch.stdin, &launch.stdout, &launch.stderr].map(route))
    }
}

/// The step's ends of one task's streams.
#[derive(Default)]
pub struct Ends {
    pub input: Option<OwnedFd>,
    /// Output, then error.
    pub outputs: [Option<OwnedFd>; 2],
    pub is_terminal: bool,
}

/// The task's ends. It opens for itself those that are None.
pub struct TaskEnds {
    streams: [Option<OwnedFd>; 3],
    is_terminal: bool,
}

pub fn connect(job: &Job, launch: &StepLaunch, rank: u32, routes: &Routes) -> io::Result<(Ends, TaskEnds)> {
    if let Some(size) = launch.terminal.filter(|_| rank == 0) {
        let pair = openpty(&window(size), None)?;
        fchown(&pair.slave, Some(job.user.uid), None)?;
        let streams = [Some(pair.slave.try_clone()?), Some(pair.slave.try_clone()?), Some(pair.slave)];
        let ends =
            Ends { input: Some(pair.master.try_clone()?), outputs: [Some(pair.master), None], is_terminal: true };
        return Ok((ends, TaskEnds { streams, is_terminal: true }));
    }
    let (mut ends, mut streams) = (Ends::default(), [None, None, None]);
    if routes.0[0] == Route::Caller {
        let (reader, writer) = pipe(job)?;
        (streams[0], ends.input) = (Some(reader), Some(writer));
    }
    for (place, route) in routes.0.iter().enumerate().skip(1) {
        if *route == Route::Caller || launch.label && *route != Route::Nowhere {
            let (reader, writer) = pipe(job)?;
            (ends.outputs[place - 1], streams[place]) = (Some(reader), Some(writer));
        }
    }
    Ok((ends, TaskEnds { streams, is_terminal: false }))
}

/// It is the owner's, or a task could not open `/dev/stdout`.
fn pipe(job: &Job) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    fchown(&reader, Some(job.user.uid), None)?;
    Ok((reader.into(), writer.into()))
}

fn window(size: WindowSize) -> Winsize {
    Winsize { ws_row: size.rows as u16, ws_col: size.columns as u16, ws_xpixel: 0, ws_ypixel: 0 }
}

pub fn resize(terminal: &OwnedFd, size: WindowSize) {
    // SAFETY: the kernel only reads the size, which outlives the call.
    unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &window(size)) };
}

/// Always appending lets tasks, and the job's script, share a file.
pub fn open_output(path: &PathBuf, truncate: bool) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).custom_flags(if truncate { libc::O_TRUNC } else { 0 }).open(path)
}

impl TaskEnds {
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.streams.iter().flatten().map(AsRawFd::as_raw_fd)
    }

    /// Makes them the standard streams of this process, which has `/dev/null` for all three so far.
    pub fn install(self) -> io::Result<()> {
        let installers = [unistd::dup2_stdin, unistd::dup2_stdout, unistd::dup2_stderr];
        for (stream, install) in self.streams.into_iter().zip(installers) {
            stream.map_or(Ok(()), install)?;
        }
        if self.is_terminal {
            // Only a process that leads no group can start a session.
            unistd::setpgid(unistd::getpid(), unistd::getpgid(Some(unistd::getppid()))?)?;
            unistd::setsid()?;
            // SAFETY: this request takes no pointer.
            nix::Error::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) })?;
        }
        Ok(())
    }
}

/// As the owner, in the working directory. The step's process has made and emptied the output files.
pub fn open_files(routes: &Routes, labelled: bool) -> io::Result<()> {
    let [input, output, error] = &routes.0;
    if let Route::File(path) = input {
        unistd::dup2_stdin(File::open(path)?)?;
    }
    for (route, install) in [(output, unistd::dup2_stdout as fn(File) -> _), (error, unistd::dup2_stderr)] {
        if let (Route::File(path), false) = (route, labelled) {
            install(open_output(path, false)?)?;
        }
    }
    Ok(())
}
