use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use muster_agent::{Control, Host, HostEvent, HostPaths, LocalHost, RunSpec};
use muster_proto::pb::{self, EndCause, RunDone, RunId, RunOrder};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getegid, geteuid};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

pub const AGENT: &str = env!("CARGO_BIN_EXE_muster-agent");
pub const RUN: RunId = RunId { epoch: 1, job: 7, number: 1 };
pub const NOBODY: u32 = 65534;

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), work).await.expect("it never happened")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub fn lacks_root(what: &str) -> bool {
    let lacks = !geteuid().is_root();
    if lacks {
        println!("skipped: {what} (needs root)");
    }
    lacks
}

/// None once it has ended.
pub fn state(pid: i32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit(") ").next()?.chars().next().filter(|&state| state != 'Z')
}

pub fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

pub fn outcome(done: &RunDone) -> (EndCause, i32, i32) {
    let exit = done.exit.unwrap_or_else(|| panic!("no exit status: {done:?}"));
    (done.cause(), exit.code, exit.signal)
}

pub fn stop(cause: EndCause, grace: u32) -> RunOrder {
    let ending = pb::Ending { cause: cause.into(), grace, ..Default::default() };
    RunOrder { stop: Some(ending), ..Default::default() }
}

/// A working directory for one job, with a spool in it.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
        Self(dir)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Longer than a socket's address.
    pub fn spool(&self) -> PathBuf {
        self.path(&"spool".repeat(30))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn output(&self) -> String {
        self.read("slurm-7.out")
    }

    /// Waits for the job to write a process id to a file.
    pub async fn pid(&self, name: &str) -> i32 {
        until(|| self.read(name).ends_with('\n')).await;
        self.read(name).trim().parse().unwrap()
    }

    pub fn launch(&self, body: &str, edit: impl FnOnce(&mut pb::JobRequest, &mut pb::User)) -> pb::Launch {
        let work_dir = Some(self.0.path().to_str().unwrap().into());
        let mut request = pb::JobRequest { work_dir, login_environment: Some(true), ..Default::default() };
        let mut owner =
            pb::User { uid: geteuid().into(), gid: getegid().into(), name: "alice".into(), group: "staff".into() };
        edit(&mut request, &mut owner);
        let job = pb::JobView {
            record: Some(pb::JobRecord { id: RUN.job, ..Default::default() }),
            spec: Some(pb::JobSpec { owner: Some(owner), request: Some(request), ..Default::default() }),
            ..Default::default()
        };
        let shebang = if body.starts_with("#!") { "" } else { "#!/bin/bash\n" };
        pb::Launch {
            job: Some(job),
            script: format!("{shebang}{body}\n").into(),
            environment: None,
            ..Default::default()
        }
    }

    pub fn host(&self) -> Node {
        let paths = HostPaths {
            spool: self.spool(),
            supervisor: AGENT.into(),
            socket: "/a.sock".into(),
            conf: "/a.conf".into(),
        };
        Node(LocalHost::open(paths).unwrap())
    }

    pub async fn start(&self, body: &str) -> Node {
        self.start_with(body, |_, _| {}).await
    }

    pub async fn start_with(&self, body: &str, edit: impl FnOnce(&mut pb::JobRequest, &mut pb::User)) -> Node {
        let mut node = self.host();
        node.record(self.launch(body, edit)).await;
        node.0.spawn(RUN);
        node
    }
}

impl Drop for Site {
    /// A test that fails must not leave its job running.
    fn drop(&mut self) {
        let _ = std::process::Command::new(AGENT).args(["end-runs", "--spool"]).arg(self.spool()).output();
    }
}

pub struct Node(pub LocalHost);

impl Node {
    pub async fn record(&mut self, launch: pb::Launch) {
        self.0.record(RunSpec { id: RUN, launch, node: "n1".into(), ..Default::default() });
        assert_eq!(self.event().await, HostEvent::Recorded(RUN));
    }

    pub fn order(&mut self, order: RunOrder, kill_wait: u32) {
        self.0.control(RUN, Control { order, kill_wait, ..Default::default() });
    }

    pub async fn event(&mut self) -> HostEvent {
        soon(self.0.next_event()).await
    }

    pub async fn done(&mut self) -> RunDone {
        match self.event().await {
            HostEvent::Done(RUN, done) => done,
            other => panic!("unexpected {other:?}"),
        }
    }
}
