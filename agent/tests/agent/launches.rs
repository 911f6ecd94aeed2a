//! What a script finds when it starts, and launches that fail.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use muster_agent::{Host, RunSpec};
use muster_proto::pb::EndCause::{Exited, LaunchFailed, NodeCannotLaunch};

use crate::support::{NOBODY, RUN, Site, lacks_root, outcome};

#[tokio::test]
async fn exit_codes_and_signals_are_reported() {
    for (body, code, signal) in [("true", 0, 0), ("exit 7", 7, 0), ("kill -9 0", 0, 9), ("kill -40 $$", 0, 40)] {
        let site = Site::new();
        assert_eq!(outcome(&site.start(body).await.done().await), (Exited, code, signal), "{body}");
    }
}

#[tokio::test]
async fn a_script_starts_clean() {
    let site = Site::new();
    let body = "echo $1 $USER $SLURM_JOB_ID $MUSTER_SOCKET $SLURM_CONF $((SLURM_TASK_PID - $$)); umask
        ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status";
    let mut node = site
        .start_with(body, |request, _| (request.umask, request.arguments) = (Some(0o027), vec!["a b".into()]))
        .await;
    node.done().await;
    let none = "0".repeat(16);
    // The fourth descriptor is the one that ls reads the directory through.
    let expected = format!("a b alice 7 /a.sock /a.conf 0\n0027\n0\n1\n2\n3\nSigBlk:\t{none}\nSigIgn:\t{none}\n");
    assert_eq!(site.output(), expected);
    assert_eq!(site.path("slurm-7.out").metadata().unwrap().mode() & 0o777, 0o640);
}

#[tokio::test]
async fn files_follow_their_patterns_and_open_mode() {
    for (append, expected) in [(false, "fed\n"), (true, "old\nfed\n")] {
        let site = Site::new();
        fs::write(site.path("in-7"), "fed\n").unwrap();
        fs::write(site.path("alice-007"), "old\n").unwrap();
        let node = site.start_with("cat; echo oops >&2", |request, _| {
            (request.stdin, request.stdout) = (Some("in-%j".into()), Some("%u-%3j".into()));
            (request.stderr, request.append_output) = (Some("%j.err".into()), Some(append));
        });
        node.await.done().await;
        assert_eq!([site.read("alice-007"), site.read("7.err")], [expected, "oops\n"]);
    }
}

#[tokio::test]
async fn a_missing_working_directory_becomes_tmp() {
    let site = Site::new();
    let node = site.start_with("pwd", |request, _| {
        (request.work_dir, request.stdout) = (Some("/nosuch".into()), site.path("o").to_str().map(Into::into));
    });
    assert_eq!(outcome(&node.await.done().await), (Exited, 0, 0));
    let complaint = "couldn't chdir to `/nosuch': No such file or directory: going to /tmp instead";
    assert_eq!(site.read("o"), format!("slurmstepd-n1: error: {complaint}\n/tmp\n"));
}

#[tokio::test]
async fn a_bad_interpreter_is_an_exit() {
    let site = Site::new();
    assert_eq!(outcome(&site.start("#!/no/such/shell").await.done().await), (Exited, 2, 0));
    let complaint = "execve(): bad interpreter(/no/such/shell): No such file or directory";
    assert_eq!(site.output(), format!("slurmstepd-n1: error: {complaint}\n"));
}

#[tokio::test]
async fn an_unwritable_output_file_is_the_jobs_fault() {
    let site = Site::new();
    let done = site.start_with("true", |request, _| request.stdout = Some("nodir/o".into())).await.done().await;
    assert_eq!(outcome(&done), (LaunchFailed, 0, 53));
    assert!(done.detail.contains("nodir/o\": No such file"), "{}", done.detail);
}

#[tokio::test]
async fn an_agent_whose_records_are_gone_is_a_new_incarnation() {
    let site = Site::new();
    let incarnation = || site.host().0.report(&Default::default()).incarnation;
    let first = incarnation();
    assert_eq!(incarnation(), first);
    fs::remove_dir_all(site.spool().join("runs")).unwrap();
    assert_ne!(incarnation(), first);
}

#[tokio::test]
async fn a_broken_spool_is_the_nodes_fault() {
    let site = Site::new();
    let mut node = site.host();
    fs::remove_dir_all(site.spool().join("runs")).unwrap();
    node.0.record(RunSpec { id: RUN, ..Default::default() });
    assert_eq!(node.done().await.cause(), NodeCannotLaunch);
}

#[tokio::test]
async fn a_job_has_only_its_owners_rights() {
    if lacks_root("running a job as another user") {
        return;
    }
    // The second has no passwd entry.
    for uid in [NOBODY, 54_321] {
        let site = Site::new();
        let body = "id -u; id -G; stat -c '%a %u' $0; cat ${0%/*}/spec 2>/dev/null || echo private";
        site.start_with(body, |_, owner| (owner.uid, owner.gid, owner.name) = (uid, uid, uid.to_string()))
            .await
            .done()
            .await;
        assert_eq!(site.output(), format!("{uid}\n{uid}\n500 {uid}\nprivate\n"));
        assert_eq!(site.path("slurm-7.out").metadata().unwrap().uid(), uid);
    }
}

#[tokio::test]
async fn a_symlinked_output_is_opened_as_the_owner() {
    if lacks_root("a link to root's file") {
        return;
    }
    let site = Site::new();
    fs::write(site.path("roots"), "kept").unwrap();
    symlink("roots", site.path("slurm-7.out")).unwrap();
    let node = site.start_with("echo lost", |_, owner| (owner.uid, owner.gid) = (NOBODY, NOBODY));
    assert_eq!(node.await.done().await.cause(), LaunchFailed);
    assert_eq!(site.read("roots"), "kept");
}
