//! A replica's host: what is installed on it, and how its daemon runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use muster_controller::policy::Policy;
use muster_controller::{Founding, Seams, Setup, Source};
use muster_proto::net::{Identity, Role};
use muster_raft::MemoryStore;
use parking_lot::Mutex;
use rand::RngExt;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::cluster::{Cluster, Exit, YEAR_MS};
use super::flaw::{self, Flaw};
use super::ledger::SharedLedger;
use super::site::{CLUSTER_NAME, Edition};
use super::standin::clock::{TICK, WallClock, now};
use super::standin::disk::{Disk, OpenDisk};
use super::standin::ports::Ports;

pub struct Installation {
    /// The replicas that its `slurm.conf` lists.
    pub listed: Vec<String>,
    /// What to found a new cluster from, before the next start.
    pub remains: Option<Remains>,
}

pub enum Remains {
    Backup(Vec<u8>),
    Store(MemoryStore),
}

/// The hosts that the operator wants set up afresh, each with the replicas to list there.
pub type Chores = Arc<Mutex<Vec<(String, Vec<String>)>>>;

impl Cluster {
    pub(super) fn add_replica(&mut self, name: &str, sync_time: Duration) {
        let (network, credentials) = (self.add_host(name), self.credentials(Role::Controller, name));
        let (site, flaw, ledger) = (self.site.clone(), self.flaw, self.ledger.clone());
        let disk = Arc::new(Mutex::new(Disk::new(name, sync_time, flaw, ledger.clone())));
        self.disks.insert(name.to_owned(), disk.clone());
        let ahead_ms = if flaw == Some(Flaw::AllClocksAhead) { YEAR_MS } else { self.random.random_range(-200..200) };
        let clock = Arc::new(WallClock::new(ahead_ms));
        self.clocks.insert(name.to_owned(), clock.clone());
        let installation = Arc::new(Mutex::new(Installation { listed: site.replicas.clone(), remains: None }));
        self.installations.insert(name.to_owned(), installation.clone());
        // So small that a replica which was away for a second needs a snapshot, in several chunks.
        let (snapshot_every, keep_entries) = (self.random.random_range(5..30), self.random.random_range(0..10));
        let (programs, ports) = (self.programs.clone(), self.ports.clone());
        self.add_daemon(name, move |_, terminate| {
            let (programs, ports) = (Arc::new(programs.clone()), ports.clone());
            let (ledger, disk, network, clock) = (ledger.clone(), disk.clone(), network.clone(), clock.clone());
            // A new one, since an identity remembers revocations.
            let identity = Identity::new(&credentials).expect("a sound certificate");
            let mut installation = installation.lock();
            let (files, remains) =
                (site.files(&installation.listed, Edition::default(), flaw), installation.remains.take());
            async move {
                let mut setup = Setup::new(files).map_err(|error| error.to_string())?;
                (setup.raft.snapshot_every, setup.raft.keep_entries) = (snapshot_every, keep_entries);
                setup.raft.batch_bytes = 8 << 10;
                let seams = Seams {
                    store: Arc::new(OpenDisk::new(disk)),
                    network,
                    identity,
                    clock,
                    raft_runtime: Handle::current(),
                    planner_runtime: Handle::current(),
                    // The site has no script, so no worker is ever started.
                    policy: Policy::new(PathBuf::new()),
                    programs,
                    files: Arc::new(muster_controller::export::NoFiles),
                };
                if let Some(remains) = remains {
                    ledger.lock().restoring(&seams.identity.peer().name);
                    refound(&remains, &setup, &seams).await?;
                }
                run(setup, seams, &terminate, &ports, flaw, &ledger).await
            }
            .boxed()
        });
    }

    pub(super) fn do_chores(&mut self) {
        let chores = std::mem::take(&mut *self.chores.lock());
        for (name, listed) in chores {
            self.uninstall(&name);
            self.install(&name, Installation { listed, remains: None });
        }
    }

    /// Kills the daemon and wipes the disk. Returns what that held.
    pub fn uninstall(&mut self, name: &str) -> MemoryStore {
        let daemon = self.daemons.get_mut(name).expect("a replica has a daemon");
        (daemon.running, daemon.is_installed) = (None, false);
        self.disks[name].lock().wipe()
    }

    pub fn install(&mut self, name: &str, installation: Installation) {
        *self.installations[name].lock() = installation;
        let daemon = self.daemons.get_mut(name).expect("a replica has a daemon");
        // By then its host has closed the sockets of the one before.
        (daemon.is_installed, daemon.not_before) = (true, now() + TICK);
    }
}

async fn refound(remains: &Remains, setup: &Setup, seams: &Seams) -> Exit {
    let source = match remains {
        Remains::Backup(bytes) => Source::Backup(Box::new(&bytes[..])),
        Remains::Store(store) => Source::Survivor(store),
    };
    let founder = setup.replica(&seams.identity).map_err(|error| error.to_string())?.clone();
    let now = seams.clock.unix_ms() / 1000;
    let founding = Founding { cluster_name: CLUSTER_NAME.into(), founder, now, first_job_id: None };
    muster_controller::refound(source, seams.store.clone(), founding).await.map(drop).map_err(|error| error.to_string())
}

/// Runs a replica, and shows the ledger its digests and the terms that it leads.
async fn run(
    setup: Setup,
    seams: Seams,
    terminate: &Notify,
    ports: &Ports,
    flaw: Option<Flaw>,
    ledger: &SharedLedger,
) -> Exit {
    let name = seams.identity.peer().name.clone();
    let controller = muster_controller::start(setup, seams).await.map_err(|error| error.to_string())?;
    let (replica, mut statuses) = (controller.replica(), controller.replica().watch());
    let (mut led, mut errands) = (None, ports.open(&name));
    loop {
        let leads = Some(statuses.borrow_and_update()).filter(|status| status.leading).map(|status| status.term);
        if let Some(verdict) = leads.and_then(|_| flaw::hasty_verdict(flaw, &ledger.lock())) {
            tokio::spawn(flaw::commit(replica.clone(), verdict));
        }
        let new_term = leads.filter(|&term| led.replace(term) != Some(term));
        if let Some(charge) = new_term.and_then(|term| flaw::second_charge(flaw, term, &ledger.lock())) {
            tokio::spawn(flaw::commit(replica.clone(), charge));
        }
        ledger.lock().replica_at(&name, leads, replica.digest());
        tokio::select! {
            biased;
            stopped = controller.stopped() => return stopped.and(Err("nobody asked it to".into())),
            () = terminate.notified() => break,
            _ = statuses.changed() => {}
            Some(errand) = errands.recv() => drop(tokio::spawn(errand(&controller))),
        }
    }
    controller.shutdown().await;
    Ok(())
}
