//! Fills an empty store with a new cluster of one replica, from a backup or from a survivor's store.
//! The cluster has a higher epoch and higher job ids than the lost one, and is paused.

use std::io::Read;
use std::sync::Arc;

use muster_proto::{Timestamp, pb};
use muster_raft::{BoxError, Edits, RestoreError, StateView, Store};
use muster_scheduler::{FEATURE_LEVEL, Refounding, State};

use crate::machine::{self, Replicated};
use crate::peers::member;

const PAUSE_REASON: &str = "the cluster was restored from an older state, so pending jobs may have run or been \
                            cancelled since; check the queue first";

pub enum Source<'a> {
    Backup(Box<dyn Read + Send + 'a>),
    /// The store of a stopped replica. It is only read.
    Survivor(&'a dyn Store),
}

pub struct Founding {
    /// The state must be of this cluster.
    pub cluster_name: String,
    pub founder: pb::ControllerConfig,
    /// The epoch and the job ids follow from it, so it must be later than that of any earlier restore.
    pub now: Timestamp,
    pub first_job_id: Option<u64>,
}

/// Returns the state with which the replica will start. Blocks its thread on files.
pub async fn refound(source: Source<'_>, store: Arc<dyn Store>, founding: Founding) -> Result<State, RestoreError> {
    let founder = member(&founding.founder);
    let mut state = State::default();
    let edit = |stored: &dyn StateView| edit(stored, founding, &mut state);
    match source {
        Source::Backup(file) => muster_raft::restore(file, store, &founder, edit).await?,
        Source::Survivor(survivor) => {
            let machine = Replicated::new(Default::default(), Arc::default(), FEATURE_LEVEL);
            muster_raft::recover(survivor, machine, store, &founder, edit).await?
        }
    };
    Ok(state)
}

fn edit(stored: &dyn StateView, founding: Founding, result: &mut State) -> Result<Edits, BoxError> {
    let Founding { cluster_name, founder, now, first_job_id } = founding;
    let mut machine = machine::load(stored, FEATURE_LEVEL)?;
    if !machine.state().is_configured() {
        return Err("it has no configuration".into());
    }
    let (found, next) = (&machine.state().site().config().cluster_name, machine.state().next_job_id());
    if *found != cluster_name {
        return Err(format!("it is of the cluster {found}, but ClusterName is {cluster_name}").into());
    }
    if let Some(id) = first_job_id.filter(|&id| id < next) {
        return Err(format!("it has used the job ids below {next}, so the first cannot be {id}").into());
    }
    machine.refound(Refounding { now, founder, first_job_id, pause_reason: PAUSE_REASON.into() });
    *result = machine.state().clone();
    Ok(machine.take_writes())
}
