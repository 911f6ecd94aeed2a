//! `muster-controller restore` and `recover`, which work on the state directory of a stopped replica.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use muster_proto::pb;
use muster_raft::RocksStore;
use muster_scheduler::State;

use crate::state_dir::{StateDir, open_store};
use crate::{Clock, Founding, Source, SystemClock, refound};

#[derive(clap::Subcommand)]
pub(crate) enum Repair {
    /// Make this stopped replica a new cluster of one, from a backup
    Restore {
        /// As written by `muster backup`
        file: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Make this stopped replica a new cluster of one, after a majority was lost for good
    Recover {
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Every other replica is stopped or lost, and this one's store may be set aside
    #[arg(long)]
    confirm: bool,
    /// The next job id, if you know one above all that were ever used [default: from the time]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u64).range(1..u64::MAX / 2))]
    first_job_id: Option<u64>,
}

pub(crate) fn run(repair: Repair, dir: PathBuf, cluster_name: String, founder: pb::ControllerConfig) -> Result<()> {
    let (Repair::Restore { options, .. } | Repair::Recover { options }) = &repair;
    ensure!(matches!(repair, Repair::Restore { .. }) || dir.exists(), "{} holds no store", dir.display());
    let dir = StateDir::lock(dir)?;
    dir.require_own()?;
    let (old, had_store) = (dir.store(), dir.store().try_exists()?);
    let mut survivor = None;
    let source = match &repair {
        Repair::Restore { file, .. } => {
            let file = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
            ensure!(
                options.confirm || !had_store,
                "{} holds a store; to set it aside, stop every replica and give --confirm",
                dir.path.display()
            );
            Source::Backup(Box::new(BufReader::new(file)))
        }
        Repair::Recover { .. } => {
            let survivor = &*survivor.insert(RocksStore::salvage(&old)?);
            let (term, index) = muster_raft::last_entry(survivor)?;
            if !options.confirm {
                bail!(
                    "nothing was changed. The log of {} ends at term {term}, entry {index}; of several survivors, \
                     take the one with the highest term, then entry. Changes that only other replicas hold will be \
                     lost. Stop every replica, and give --confirm",
                    founder.name
                );
            }
            Source::Survivor(survivor)
        }
    };

    let now = SystemClock.unix_ms() / 1000;
    let name = founder.name.clone();
    let founding = Founding { cluster_name, founder, now, first_job_id: options.first_job_id };
    let [new, aside] = ["partial", "before"].map(|what| dir.path.join(format!("store.{what}-{now}")));
    fs::create_dir(&new).with_context(|| format!("cannot create {}", new.display()))?;
    let fill = || -> Result<_> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(refound(source, Arc::new(open_store(&new)?), founding))?)
    };
    let state = fill().inspect_err(|_| drop(fs::remove_dir_all(&new)))?;
    // An open store goes on using its path.
    drop(survivor);
    // Two restores in one second would share their epoch and job ids. The epoch is a second ahead if
    // the cluster was founded in this one.
    while (now..=i64::from(state.epoch()).min(now + 1)).contains(&(SystemClock.unix_ms() / 1000)) {
        std::thread::sleep(Duration::from_millis(20));
    }
    dir.install(&new, &aside).with_context(|| format!("cannot move {} to {}", new.display(), old.display()))?;

    report(&name, &state, now);
    if had_store {
        println!("Its former store is now {}.", aside.display());
    }
    Ok(())
}

fn report(name: &str, state: &State, now: i64) {
    let count = |wanted: fn(pb::JobState) -> bool| -> u64 {
        state.jobs().filter(|job| wanted(job.state())).map(|job| job.task_count()).sum()
    };
    let (running, pending) = (count(pb::JobState::has_run), count(|state| state == pb::JobState::Pending));
    let then = jiff::Timestamp::from_second(state.time()).unwrap_or(jiff::Timestamp::MAX);
    let lines = [
        format!(
            "{name} is now the only replica of {}, in epoch {}.",
            state.site().config().cluster_name,
            state.epoch()
        ),
        format!("The state is that of {then}. Every later change is lost: jobs, cancellations, configurations and"),
        "revocations of certificates. Runs that started later will be killed.".into(),
        format!("Running then: {running}. Each is adopted if it still runs, and otherwise ends as NODE_FAIL."),
        format!("Pending then: {pending}. Any of them may have run since, so scheduling is paused."),
        format!("Job ids go on from {}.", state.next_job_id()),
        format!("Next: start {name}, check the queue, and run `muster cluster resume`. For each other replica, move"),
        "its state directory aside, start it and run `muster cluster add`.".into(),
    ];
    println!("{}", lines.iter().join("\n"));
    if now < state.time() {
        eprintln!(
            "muster-controller: warning: this host's clock is {} s behind the state's, so the epoch and the job ids \
             may not be above those of an earlier restore",
            state.time() - now
        );
    }
}
