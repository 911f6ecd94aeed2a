//! A worker process, from both sides. Questions and answers travel on a socket that the script
//! and its children cannot reach, so nothing that they read or print disturbs them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::mpsc;

use muster_proto::{limits, pb};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, dup2_stdin};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::script::Judge;

fn frame(message: &impl Message) -> Vec<u8> {
    let body = message.encode_to_vec();
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

fn buffer_for(length: u32) -> io::Result<Vec<u8>> {
    if length as usize > limits::MESSAGE_BYTES {
        return Err(io::Error::other(format!("a message is over {} MiB", limits::MESSAGE_BYTES >> 20)));
    }
    Ok(vec![0; length as usize])
}

/// The replica's side. Dropping it kills the worker and whatever the script has started.
pub struct Worker {
    /// Never waited for, so that its id names its process group for as long as we hold it.
    child: tokio::process::Child,
    socket: tokio::net::UnixStream,
}

impl Worker {
    pub async fn start(program: &OsString, arguments: &[&str]) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(ours)?;
        let child = tokio::process::Command::new(program)
            .args(arguments)
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .process_group(0)
            .spawn()?;
        let mut worker = Self { child, socket };
        worker.receive().await?;
        Ok(worker)
    }

    pub async fn send(&mut self, question: &pb::PolicyQuestion) -> io::Result<()> {
        self.socket.write_all(&frame(question)).await
    }

    pub async fn receive(&mut self) -> io::Result<pb::PolicyAnswer> {
        let mut body = buffer_for(self.socket.read_u32().await?)?;
        self.socket.read_exact(&mut body).await?;
        Ok(pb::PolicyAnswer::decode(&body[..])?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(id) = self.child.id() {
            // It fails only if they are all gone already.
            let _ = killpg(Pid::from_raw(id as i32), Signal::SIGKILL);
        }
    }
}

/// The worker's side. It lasts as long as the replica keeps the socket open.
pub fn worker_main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}: {error}", super::WORKER_ARGUMENT);
            ExitCode::FAILURE
        }
    }
}

fn serve() -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr().map_err(|_| io::Error::other("only a replica can start this"))?;
    dup2_stdin(File::open("/dev/null")?)?;
    let (sender, questions) = mpsc::channel();
    let mut incoming = socket.try_clone()?;
    // On a thread of its own, it sees the replica die even while the script is stuck.
    std::thread::spawn(move || {
        while read_question(&mut incoming).is_ok_and(|question| sender.send(question).is_ok()) {}
        killpg(Pid::this(), Signal::SIGKILL)
    });
    socket.write_all(&frame(&pb::PolicyAnswer::default()))?;
    let mut judge = Judge::default();
    questions.into_iter().try_for_each(|question| socket.write_all(&frame(&judge.answer(question))))
}

fn read_question(socket: &mut UnixStream) -> io::Result<pb::PolicyQuestion> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = buffer_for(u32::from_be_bytes(length))?;
    socket.read_exact(&mut body)?;
    Ok(pb::PolicyQuestion::decode(&body[..])?)
}
