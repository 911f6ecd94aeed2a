//! Every build adopts the spools in `tests/fixtures`, which earlier builds wrote.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use muster_agent::{Control, Host, HostEvent, RunSpec};
use muster_proto::pb::{self, EndCause, RunId, RunOrder};
use prost::Message;

use crate::support::{RUN, Site, outcome};

const UNSTARTED: RunId = RunId { job: 8, ..RUN };

fn fixtures_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures")
}

/// Without what only describes live processes.
fn copy_spool(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        if entry.path().is_dir() {
            copy_spool(&entry.path(), &to.join(name));
        } else if !["lock", "control", "session"].contains(&name.to_str().unwrap()) {
            fs::copy(entry.path(), to.join(name)).unwrap();
        }
    }
}

fn unstarted() -> RunSpec {
    let environment = Some(pb::Environment { variables: vec!["JOB=unstarted".into()], ..Default::default() });
    let order = RunOrder { id: Some(UNSTARTED), batch: true, time_limit: 600, lease: 40, ..Default::default() };
    RunSpec {
        id: UNSTARTED,
        launch: pb::Launch { job: None, script: "#!/bin/sh\n".into(), environment, ..Default::default() },
        cluster: "test".into(),
        node: "n1".into(),
        control: Control { order, kill_wait: 30, kill: false, lease_ends: Some(99) },
        socket: "/a.sock".into(),
        conf: "/a.conf".into(),
        ..RunSpec::default()
    }
}

#[tokio::test]
async fn the_spools_of_earlier_builds_keep_their_incarnation_and_runs() {
    let entries = fs::read_dir(fixtures_dir()).unwrap().map(Result::unwrap);
    let spools: Vec<_> = entries.filter(|entry| entry.file_name().to_str().unwrap().starts_with("spool-")).collect();
    assert!(!spools.is_empty());
    for spool in spools.iter().map(fs::DirEntry::path) {
        let site = Site::new();
        copy_spool(&spool, &site.spool());
        let mut node = site.host();
        assert!(
            node.0
                .report(&pb::NodeConfig::default())
                .incarnation
                .ends_with(&fs::read_to_string(spool.join("runs/id")).unwrap())
        );
        assert_eq!(node.0.adopt().len(), 2);
        let mut ends = BTreeMap::new();
        while ends.len() < 2 {
            let HostEvent::Done(run, done) = node.event().await else { panic!("neither run is alive") };
            ends.insert(run, done);
        }
        assert_eq!(outcome(&ends[&RUN]), (EndCause::Exited, 7, 0));
        assert_eq!(ends[&UNSTARTED].cause(), EndCause::NodeFailure);
        let spec = fs::read(spool.join(format!("runs/{UNSTARTED}/spec"))).unwrap();
        assert_eq!(RunSpec::decode(&spec[..]).unwrap(), unstarted());
    }
}

#[tokio::test]
#[ignore = "writes a new fixture; see tests/fixtures/README.md"]
async fn write_a_spool() {
    let fixture = fixtures_dir().join(concat!("spool-", env!("CARGO_PKG_VERSION")));
    assert!(!fixture.exists(), "{} is never rewritten", fixture.display());
    let site = Site::new();
    let mut node = site.start("exit 7").await;
    node.done().await;
    node.0.record(unstarted());
    assert_eq!(node.event().await, HostEvent::Recorded(UNSTARTED));
    copy_spool(&site.spool(), &fixture);
}
