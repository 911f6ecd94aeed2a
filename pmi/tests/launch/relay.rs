//! Stands in for srun: starts a process for each node and carries their servers' messages.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use muster_pmi::Flavour;

use crate::frame::{self, Launch, Traffic};
use crate::node;

const PATIENCE: Duration = Duration::from_secs(60);

/// Keeps MPI's traffic to loopback and shared memory, and lets a waiting rank give up its core.
const MPI_SETTINGS: [(&str, &str); 5] = [
    ("UCX_TLS", "self,sm"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader,tcp"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];

pub struct Outcome {
    /// What each rank printed.
    pub outputs: Vec<String>,
    /// The rank and code of the first abort.
    pub abort: Option<(u32, i32)>,
}

pub fn launch(flavour: Flavour, rank_nodes: &[u32], command: &[&str]) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let launch = Launch {
        pmix: flavour == Flavour::Pmix,
        this_node: 0,
        rank_nodes: rank_nodes.to_vec(),
        command: command.iter().map(ToString::to_string).collect(),
        directory: directory.path().to_str().unwrap().to_owned(),
    };
    let (sender, inbox) = mpsc::channel();
    let start = |this_node| start_node(&Launch { this_node, ..launch.clone() }, sender.clone());
    let (nodes, sockets): (Vec<Child>, Vec<UnixStream>) = (0..=*rank_nodes.iter().max().unwrap()).map(start).unzip();
    drop(sender);

    let deadline = Instant::now() + PATIENCE;
    let mut abort = None;
    let timed_out = loop {
        match inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok((_, Traffic { peers, aborted: Some(code), .. })) => {
                abort = Some((peers[0], code));
                break false;
            }
            Ok((from, Traffic { peers, body, .. })) => {
                assert!(!peers.contains(&from));
                let delivery = Traffic { peers: vec![from], body, aborted: None };
                peers.iter().for_each(|&node| frame::write(&sockets[node as usize], &delivery));
            }
            Err(error) => break error == RecvTimeoutError::Timeout,
        }
    };
    // A node that loses its relay kills its tasks.
    sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    let statuses: Vec<_> = nodes.into_iter().map(|mut node| node.wait().unwrap()).collect();
    assert!(!timed_out, "{command:?} did not end");
    assert!(statuses.iter().all(|status| status.success()), "nodes ended with {statuses:?}");
    let output = |rank: usize| std::fs::read_to_string(directory.path().join(rank.to_string())).unwrap();
    Outcome { outputs: (0..rank_nodes.len()).map(output).collect(), abort }
}

fn start_node(launch: &Launch, traffic: mpsc::Sender<(u32, Traffic)>) -> (Child, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "--nocapture", "node::run"])
        .env(node::MARKER, "1")
        .envs(MPI_SETTINGS)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    frame::write(&ours, launch);
    let (socket, node) = (ours.try_clone().unwrap(), launch.this_node);
    std::thread::spawn(move || {
        std::iter::from_fn(|| frame::read(&socket)).all(|frame| traffic.send((node, frame)).is_ok())
    });
    (child, ours)
}
