//! The seam between an agent and its machine. `LocalHost` runs real processes, and a simulation
//! supplies a stand-in.

use muster_proto::pb::{NodeConfig, NodeLoad, NodeReport, NodeSettings, RunDone, RunId};

use crate::run::{Control, RunSpec};

#[derive(Clone, Debug, PartialEq)]
pub enum HostEvent {
    /// The record will survive a crash.
    Recorded(RunId),
    /// The node's prolog has passed. Repeated after an adoption.
    Ready(RunId),
    /// Some process will not die, so the node should be drained with this reason. Repeated after an adoption.
    Stuck(RunId, String),
    /// The job has ended here, but `Done` must wait, as for an epilog. Repeated after an adoption.
    Ending(RunId, RunDone),
    /// `report` would now say something else.
    ReportChanged,
    /// Every process has stopped, for the suspension with this sequence number.
    Suspended(RunId, u32),
    /// Nothing of the run is left, or it could not be recorded or started.
    Done(RunId, RunDone),
}

/// No method waits: what takes time ends in an event.
pub trait Host: Send + 'static {
    /// Describes the machine, and says which of this node's devices it lacks.
    fn report(&mut self, node: &NodeConfig) -> NodeReport;

    /// What the cluster last heard of the health check, which holds until it has run again.
    fn recall_illness(&mut self, _cause: String) {}

    /// Called whenever the settings change, before any run is recorded under them.
    fn configure(&mut self, settings: &NodeSettings);

    /// Runs RebootProgram, unless it has in this boot for the request that was `issued` then.
    fn reboot(&mut self, issued: i64);

    fn load(&mut self) -> NodeLoad;

    /// Milliseconds on the clock that leases run on, which never stops or goes back within a boot.
    /// It is above 0.
    fn clock(&mut self) -> u64;

    /// Called once, first. Lists the runs on record, each of which then ends in `Done` as a spawned
    /// one does: with `NODE_FAILURE` if it has neither a supervisor nor a result.
    fn adopt(&mut self) -> Vec<RunId>;

    /// Ends in `Recorded` or `Done`.
    fn record(&mut self, spec: RunSpec);

    /// Starts a recorded run. Ends in `Done`: with `NODE_FAILURE` if its lease runs out, agent or no agent.
    fn spawn(&mut self, run: RunId);

    /// Replaces what is wanted of a spawned or adopted run. Signals repeat from one call to the
    /// next, and after an adoption; the run gets each sequence number once.
    fn control(&mut self, run: RunId, control: Control);

    /// Drops the record of a run that has no processes.
    fn forget(&mut self, run: RunId);

    /// Must be cancel safe.
    fn next_event(&mut self) -> impl Future<Output = HostEvent> + Send;
}
