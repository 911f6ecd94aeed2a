use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use muster_proto::net::{Authority, Role};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::cluster::eventually;

/// Writes the files of one replica, and returns its HTTP port.
fn prepare(dir: &Path, role: Role, name: &str) -> u16 {
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [api, raft, http] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let conf = format!(
        "ClusterName=test\nSlurmctldHost=c0(127.0.0.1)\nSlurmctldPort={api}\nRaftPort={raft}\nHttpPort={http}\n\
         NodeName=n1\nPartitionName=main Nodes=n1\n"
    );
    fs::write(dir.join("slurm.conf"), conf).unwrap();
    let credentials = Authority::create("test").unwrap().credentials(role, name, 1).unwrap();
    credentials.save(&dir.join("identity")).unwrap();
    http
}

fn command(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster-controller"));
    command.current_dir(dir).args(["--conf", "slurm.conf", "--identity", "identity", "--state", "state"]);
    command.stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn is_ok(port: u16, path: &str) -> Option<()> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await.ok()?;
    response.starts_with("HTTP/1.0 200").then_some(())
}

#[tokio::test]
async fn the_daemon_becomes_ready_and_stops_cleanly_twice_over() {
    let dir = tempfile::tempdir().unwrap();
    let http = prepare(dir.path(), Role::Controller, "c0");
    for is_first in [true, false] {
        let daemon = command(dir.path()).spawn().unwrap();
        eventually("it is ready", async || is_ok(http, "/readyz").await).await;
        assert!(is_ok(http, "/healthz").await.is_some());
        kill(Pid::from_raw(daemon.id().unwrap() as i32), Signal::SIGTERM).unwrap();
        let output = daemon.wait_with_output().await.unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{}\n{log}", output.status);
        assert_eq!(log.contains("the configuration changed"), is_first, "{log}");
    }
    assert_eq!(fs::metadata(dir.path().join("state/store")).unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn the_daemon_names_what_is_wrong_with_its_certificate() {
    let cases = [(Role::Node, "c0", "not of a controller"), (Role::Controller, "c9", "no SlurmctldHost line names c9")];
    for (role, name, expected) in cases {
        let dir = tempfile::tempdir().unwrap();
        prepare(dir.path(), role, name);
        let output = command(dir.path()).output().await.unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(expected), "{message}");
        assert!(!dir.path().join("state").exists());
    }
}
