//! Stands in for a step's process on one node: this test program again, with the relay on standard input.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use muster_pmi::{DESCRIPTOR, Event, Flavour, Layout, Server};
use nix::libc;

use crate::frame::{self, Launch, Traffic};

pub const MARKER: &str = "MUSTER_PMI_TEST_NODE";

#[test]
#[ignore = "the other tests run this, once for each node"]
fn run() {
    if std::env::var_os(MARKER).is_none() {
        return;
    }
    let relay = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    let launch: Launch = frame::read(&relay).unwrap();
    let layout = layout(&launch);
    let ranks: Vec<u32> = (0..).zip(&layout.rank_nodes).filter(|on| *on.1 == layout.this_node).map(|on| on.0).collect();
    let (flavour, socket_count) = if launch.pmix { (Flavour::Pmix, 0) } else { (Flavour::Pmi2, ranks.len()) };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..socket_count).map(|_| UnixStream::pair().unwrap()).unzip();

    let upstream = relay.try_clone().unwrap();
    let server = Server::start(flavour, layout.clone(), ours, move |event| {
        let traffic = match event {
            Event::Send { to, body } => Traffic { peers: to, body, aborted: None },
            Event::Abort { rank, code, .. } => Traffic { peers: vec![rank], body: Vec::new(), aborted: Some(code) },
        };
        frame::write(&upstream, &traffic);
    });
    let server = server.unwrap();
    let mut theirs = theirs.into_iter();
    let start = |&rank: &u32| start_task(&launch, &layout, &server, rank, theirs.next());
    let mut tasks: Vec<Child> = ranks.iter().map(start).collect();

    let (sender, inbox) = mpsc::channel::<Traffic>();
    std::thread::spawn(move || std::iter::from_fn(|| frame::read(&relay)).try_for_each(|frame| sender.send(frame)));
    while tasks.iter_mut().any(|task| task.try_wait().unwrap().is_none()) {
        match inbox.recv_timeout(Duration::from_millis(10)) {
            Ok(traffic) => server.deliver(traffic.peers[0], traffic.body),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => tasks.iter_mut().for_each(|task| task.kill().unwrap()),
        }
    }

    let directory = server.variables(ranks[0]).unwrap().into_iter().find(|(name, _)| name == "PMIX_SERVER_TMPDIR");
    assert_eq!(directory.is_some(), launch.pmix);
    drop(server);
    assert!(directory.is_none_or(|(_, path)| !Path::new(&path).exists()));
}

/// Every step has the same ids, as two clusters on one host may. Its last rank runs a second program.
fn layout(launch: &Launch) -> Layout {
    let last_rank = launch.rank_nodes.len() - 1;
    Layout {
        job: 7,
        step: 2,
        nodes: (0..=*launch.rank_nodes.iter().max().unwrap()).map(|node| format!("n{}", node + 1)).collect(),
        this_node: launch.this_node,
        rank_nodes: launch.rank_nodes.clone(),
        rank_programs: (0..=last_rank).map(|rank| u32::from(rank == last_rank)).collect(),
    }
}

fn start_task(launch: &Launch, layout: &Layout, server: &Server, rank: u32, socket: Option<UnixStream>) -> Child {
    let mut command = Command::new(&launch.command[0]);
    command
        .args(&launch.command[1..])
        // Open MPI 4 takes these as the sign that srun launched it.
        .env("SLURM_JOBID", layout.job.to_string())
        .env("SLURM_STEP_ID", layout.step.to_string())
        .env("SLURM_NODELIST", layout.nodes.join(","))
        .envs(server.variables(rank).unwrap())
        .stdin(Stdio::null())
        .stdout(File::create(Path::new(&launch.directory).join(rank.to_string())).unwrap());
    if let Some(descriptor) = socket.as_ref().map(AsRawFd::as_raw_fd) {
        // SAFETY: dup2 is safe after a fork. The relay holds `DESCRIPTOR` here, so the two differ.
        unsafe { command.pre_exec(move || Ok(nix::Error::result(libc::dup2(descriptor, DESCRIPTOR)).map(drop)?)) };
    }
    command.spawn().unwrap()
}
