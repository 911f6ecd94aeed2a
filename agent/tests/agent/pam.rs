//! `UsePAM`, with the system's modules and a service file that only the supervisor sees.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use muster_agent::{Host, HostEvent, HostPaths, LocalHost, RunSpec};
use muster_proto::pb::{self, EndCause, RunDone};

use crate::support::{AGENT, NOBODY, Node, RUN, Site, outcome};

fn can_mount() -> bool {
    let can =
        Command::new("unshare").args(["-m", "test", "-d", "/etc/pam.d"]).output().is_ok_and(|it| it.status.success());
    if !can {
        println!("skipped: UsePAM (needs root, unshare and PAM)");
    }
    can
}

/// `@/` in the service's lines is the site's directory.
async fn run(site: &Site, service: &str, body: &str) -> RunDone {
    let (services, supervisor) = (site.path("pam.d"), site.path("supervisor"));
    fs::create_dir(&services).unwrap();
    let service = service.replace("@/", site.path("").to_str().unwrap());
    fs::write(services.join("slurm"), format!("auth required pam_permit.so\n{service}")).unwrap();
    let inside = format!("mount --bind {} /etc/pam.d && exec {AGENT} supervise", services.display());
    fs::write(&supervisor, format!("#!/bin/sh\nexec unshare -m sh -c '{inside}'\n")).unwrap();
    fs::set_permissions(&supervisor, Permissions::from_mode(0o755)).unwrap();

    let paths = HostPaths { spool: site.spool(), supervisor, socket: "/a.sock".into(), conf: "/a.conf".into() };
    let mut node = Node(LocalHost::open(paths).unwrap());
    let launch = site.launch(body, |_, owner| (owner.uid, owner.gid, owner.name) = (NOBODY, NOBODY, "nobody".into()));
    let execution = Some(pb::ExecutionConfig { use_pam: true, ..Default::default() });
    node.0.configure(&pb::NodeSettings { execution, ..Default::default() });
    node.0.record(RunSpec { id: RUN, launch, ..Default::default() });
    assert_eq!(node.event().await, HostEvent::Recorded(RUN));
    node.0.spawn(RUN);
    node.done().await
}

#[tokio::test]
async fn a_job_runs_within_a_session_and_has_its_limits() {
    if !can_mount() {
        return;
    }
    let site = Site::new();
    fs::write(site.path("limits"), "nobody soft nofile 100\nnobody hard nofile 200\nnobody - locks 7\n").unwrap();
    let service = "session required pam_limits.so conf=@/limits\n\
                   session required pam_exec.so log=@/log /usr/bin/printenv PAM_TYPE PAM_USER\n";
    let done = run(&site, service, "ulimit -Sn; ulimit -Hn; ulimit -x; grep -v '^[*]' log").await;
    assert_eq!(outcome(&done), (EndCause::Exited, 0, 0));
    assert_eq!(site.output(), "100\n200\n7\nopen_session\nnobody\n");
    assert!(site.read("log").ends_with("close_session\nnobody\n"));
}

#[tokio::test]
async fn a_refused_session_is_the_nodes_fault() {
    if !can_mount() {
        return;
    }
    let site = Site::new();
    let done = run(&site, "session required pam_deny.so\n", "echo ran").await;
    assert_eq!(done.cause(), EndCause::NodeCannotLaunch);
    assert!(done.detail.starts_with("cannot open a PAM session: pam_open_session: "), "{}", done.detail);
    assert_eq!(site.output(), "");
}
