//! Brings a new cluster up, or leaves nothing running.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_proto::net::{Authority, ReplicaAddress};
use muster_proto::pb::{self, query_request::Query};
use muster_slurm::hostlist;
use nix::sys::stat::{Mode, umask};

use super::conf::Configuration;
use super::daemon::{self, Daemon};
use super::layout::{LOGIN, Layout};
use super::ports::{self, Ports};
use super::process::Process;
use super::{MAX_NODES, POLL, Shape, down, signals, wait_until};
use crate::admin::status;
use crate::client::Client;

const PATIENCE: Duration = Duration::from_secs(60);

pub fn up(layout: &Layout, shape: &Shape) -> Result<()> {
    signals::catch()?;
    // A strict mask would shut other users out of root's cluster. Secrets have modes of their own.
    let mask = umask(Mode::from_bits_truncate(0o022));
    let result = create_and_start(layout, shape);
    umask(mask);
    result
}

fn create_and_start(layout: &Layout, shape: &Shape) -> Result<()> {
    let ports = Ports::claim(&[])?;
    let configuration = Configuration::new(layout, shape, &ports.controllers(shape.replicas))?;
    let site = &configuration.site;
    let present = site.nodes.iter().filter(|node| node.initial_state() != pb::InitialNodeState::Future);
    let nodes: Vec<_> = present.map(|node| node.name.clone()).collect();
    ensure!(
        nodes.len() <= MAX_NODES.into(),
        "{} nodes are declared, and `muster dev` runs at most {MAX_NODES}",
        nodes.len()
    );
    ensure!(
        !nodes.iter().any(|node| node == LOGIN),
        "no node can be named {LOGIN} here, since agent-{LOGIN} is the login agent"
    );
    nodes.iter().map(String::as_str).chain([LOGIN]).try_for_each(|agent| layout.check_socket(agent))?;

    let controllers: Vec<_> = site.controllers.iter().map(ReplicaAddress::from).collect();
    layout.create(&controllers).with_context(|| format!("cannot make a cluster in {}", layout.dir()))?;
    configuration.write()?;
    Authority::create(&site.cluster_name)?.save(&layout.authority())?;

    if let Err(error) = start(layout, controllers, &nodes) {
        if let Err(leftover) = down::down(layout) {
            eprintln!("muster: error: {leftover:#}");
        }
        return Err(error);
    }
    let replicas = if shape.replicas == 1 { "1 replica".into() } else { format!("{} replicas", shape.replicas) };
    eprintln!("A cluster of {replicas} and {} is up in {}.", hostlist::compress(&nodes), layout.dir());
    Ok(())
}

/// Each stage waits for the one before, so that no agent spends time backing off.
fn start(layout: &Layout, controllers: Vec<ReplicaAddress>, nodes: &[String]) -> Result<()> {
    let _lock = daemon::lock(layout)?;
    let mut starting = Starting { layout, processes: Vec::new() };
    starting.spawn(controllers.into_iter().map(Daemon::Controller).collect())?;
    starting.spawn(vec![Daemon::Agent(LOGIN.into())])?;
    starting.ask_until(replicas_agree)?;
    let _ports = ports::assign_to_nodes(layout, nodes)?;
    starting.spawn(nodes.iter().cloned().map(Daemon::Agent).collect())?;
    let nodes = nodes.to_vec();
    starting.ask_until(move |client| nodes_have_registered(client, &nodes))
}

struct Starting<'a> {
    layout: &'a Layout,
    processes: Vec<Process>,
}

impl Starting<'_> {
    fn spawn(&mut self, mut daemons: Vec<Daemon>) -> Result<()> {
        for daemon in &daemons {
            self.processes.push(daemon.spawn(self.layout)?);
        }
        let layout = self.layout;
        self.wait(|| {
            daemons.retain(|daemon| !daemon.is_listening(layout));
            daemons.first().map(|daemon| format!("{} does not listen", daemon.name()))
        })
    }

    /// Asks on another thread, since a query can block for longer than a dead daemon or a signal
    /// should go unnoticed.
    fn ask_until(&self, question: impl Fn(&Client) -> Result<()> + Send + 'static) -> Result<()> {
        let (answers, received) = mpsc::channel();
        let socket = self.layout.socket(LOGIN);
        std::thread::spawn(move || {
            let client = Client::at(socket);
            while let Err(error) = question(&client) {
                if answers.send(Some(format!("{error:#}"))).is_err() {
                    return;
                }
                std::thread::sleep(POLL);
            }
            let _ = answers.send(None);
        });
        let mut obstacle = Some("no replica answers".to_owned());
        self.wait(|| {
            received.try_iter().for_each(|answer| obstacle = answer);
            obstacle.clone()
        })
    }

    /// Waits until nothing is in the way.
    fn wait(&self, mut obstacle: impl FnMut() -> Option<String>) -> Result<()> {
        let mut last = None;
        wait_until(PATIENCE, || {
            signals::check()?;
            self.processes.iter().try_for_each(|process| process.ensure_alive(self.layout))?;
            last = obstacle();
            Ok(last.is_none())
        })?;
        let logs = self.layout.path("log");
        last.map_or(Ok(()), |last| anyhow::bail!("gave up after {PATIENCE:?}: {last}; see {}", logs.display()))
    }
}

fn replicas_agree(client: &Client) -> Result<()> {
    let status = status::fetch(client)?;
    ensure!(!status.leader.is_empty(), "there is no leader");
    // A replica that has applied nothing yet could not help to elect the next leader.
    match status.replicas.iter().find(|replica| !status::is_reachable(replica) || replica.applied == 0) {
        Some(replica) => anyhow::bail!("{} has not joined", replica.name),
        None => Ok(()),
    }
}

fn nodes_have_registered(client: &Client, nodes: &[String]) -> Result<()> {
    let reply = client.query(Query::Nodes(pb::NameList::default()), false)?;
    let records = reply.nodes.into_iter().filter_map(|view| view.record);
    let registered: Vec<_> = records.filter(|record| record.report.is_some() && !record.silent).collect();
    let missing: Vec<_> = nodes.iter().filter(|&node| !registered.iter().any(|record| record.name == *node)).collect();
    ensure!(missing.is_empty(), "{} did not register", hostlist::compress(missing));
    for record in registered.iter().filter(|record| record.short_of_config) {
        eprintln!("muster: warning: {} is drained: {}", record.name, record.reason);
    }
    Ok(())
}
