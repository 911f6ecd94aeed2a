//! Where the replicas are, and the daemons' own settings. Default ports and paths differ from
//! Slurm's, so that both can run on one host.

use std::collections::HashSet;

use muster_proto::pb;

use super::lines::Place;
use super::report::Report;
use super::setting::{Section, Setting};
use super::{DEFAULT_SPOOL_DIR, DEFAULT_STATE_DIR, Error};

const LONGEST_MS: u32 = 60_000;

pub fn controllers(
    lines: &[Section],
    settings: &Section,
    whole: &Place,
    report: &mut Report,
) -> Result<Vec<pb::ControllerConfig>, Error> {
    let older = older_lines(settings);
    if let (Some(ignored), false) = (older.first(), lines.is_empty()) {
        let place = &ignored.head("SlurmctldHost").place;
        report.warn(place.error("ControlMachine and BackupController have no effect beside SlurmctldHost"));
    }
    let lines = if lines.is_empty() { &older } else { lines };
    let port = settings.read("SlurmctldPort", |ports| first_port(ports, report))?.unwrap_or(7817);
    let raft_port = settings.read("RaftPort", Setting::port)?.unwrap_or(7818);
    let http_port = settings.read("HttpPort", Setting::port)?.unwrap_or(7820);

    let mut controllers = Vec::new();
    let (mut names, mut sockets) = (HashSet::new(), HashSet::new());
    for line in lines {
        let head = line.head("SlurmctldHost");
        let (name, host) = match head.value.split_once('(') {
            Some((name, rest)) => (name, rest.strip_suffix(')').ok_or_else(|| head.error("expected NAME(ADDRESS)"))?),
            None => (&*head.value, &*head.value),
        };
        let controller = pb::ControllerConfig {
            name: head.name(name)?.to_owned(),
            host: head.name(host)?.to_owned(),
            port: line.read("Port", Setting::port)?.unwrap_or(port),
            raft_port: line.read("RaftPort", Setting::port)?.unwrap_or(raft_port),
            http_port: line.read("HttpPort", Setting::port)?.unwrap_or(http_port),
        };
        if !names.insert(name) {
            return Err(head.error("this replica is declared twice"));
        }
        for port in [controller.port, controller.raft_port, controller.http_port] {
            if !sockets.insert((host, port)) {
                return Err(head.error(format!("port {port} of {host} is used twice")));
            }
        }
        controllers.push(controller);
    }
    match lines.last() {
        None => report.missing(whole.error("no SlurmctldHost line names a replica"))?,
        Some(last) if lines.len().is_multiple_of(2) => {
            let (count, fewer) = (lines.len(), lines.len() - 1);
            let cause = format!("{count} replicas add no safety over {fewer}, since a majority must be up; use 3 or 5");
            report.warn(last.head("SlurmctldHost").place.error(cause));
        }
        Some(_) => {}
    }
    Ok(controllers)
}

/// `ControlMachine` and `BackupController`, as the `SlurmctldHost` lines that replaced them.
fn older_lines(settings: &Section) -> Vec<Section> {
    let line = |(name, address): (&str, &str)| {
        let name = settings.get(name)?;
        let value = format!("{}({})", name.value, settings.text(address).unwrap_or(&name.value));
        Some(Section::from(Setting { key: "SlurmctldHost", ..name.part(&value) }))
    };
    [("ControlMachine", "ControlAddr"), ("BackupController", "BackupAddr")].into_iter().filter_map(line).collect()
}

fn first_port(ports: &Setting, report: &mut Report) -> Result<u32, Error> {
    let Some((first, last)) = ports.value.split_once('-') else {
        return ports.port();
    };
    ports.part(last).port()?;
    report.warn(ports.error("only the first port is used"));
    ports.part(first).port()
}

pub fn daemons(settings: &Section) -> Result<pb::DaemonConfig, Error> {
    // A node's name keeps directories apart wherever its host's name does.
    let own_directory = |setting: &Setting| Ok(format!("{}/muster", setting.directory()?.replace("%h", "%n")));
    let heartbeat = settings.read("RaftHeartbeat", milliseconds)?.unwrap_or(50);
    let (least, most) = settings.read("RaftElectionTimeout", election_timeout)?.unwrap_or((200, 400));
    if let Some(blamed) = settings.latest(&["RaftHeartbeat", "RaftElectionTimeout"]).filter(|_| least < 2 * heartbeat) {
        return Err(blamed.error(format!(
            "the election timeout ({least} ms) must be at least twice the heartbeat ({heartbeat} ms)"
        )));
    }
    Ok(pb::DaemonConfig {
        state_dir: settings.read("StateSaveLocation", own_directory)?.unwrap_or(DEFAULT_STATE_DIR.into()),
        spool_dir: settings.read("SlurmdSpoolDir", own_directory)?.unwrap_or(DEFAULT_SPOOL_DIR.into()),
        raft_heartbeat_ms: heartbeat,
        raft_election_min_ms: least,
        raft_election_max_ms: most,
    })
}

fn milliseconds(setting: &Setting) -> Result<u32, Error> {
    setting.part(setting.value.trim_end_matches("ms")).number(1..=LONGEST_MS)
}

/// `LEAST-MOST`, or `LEAST` for up to twice that.
fn election_timeout(setting: &Setting) -> Result<(u32, u32), Error> {
    let Some((least, most)) = setting.value.split_once('-') else {
        return milliseconds(setting).map(|least| (least, 2 * least));
    };
    let (least, most) = (milliseconds(&setting.part(least))?, milliseconds(&setting.part(most))?);
    if least < most { Ok((least, most)) } else { Err(setting.error("the range must rise")) }
}
