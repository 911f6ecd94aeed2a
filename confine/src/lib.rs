//! Which CPUs, memory and devices a run may use on a node, and the means of holding it to them.
//!
//! The agent's [`Confiner`] decides, and puts the result in a [`Confinement`]. That is a protobuf message with all that
//! the run's other processes need, so they work from it alone, whatever becomes of the agent or the configuration.
//! What is not configured or cannot be enforced is simply absent from it. Nothing here is asynchronous, and only a
//! [`Surveyor`] starts a thread.
//!
//! The agent:
//!
//! ```no_run
//! # use muster_confine::*;
//! # use muster_proto::pb::*;
//! # fn agent(settings: NodeSettings, node: NodeConfig, run: RunId, share: Share) -> std::io::Result<()> {
//! let (mut confiner, surveyor) = (Confiner::new(Topology::of_host()?, "spool id"), Surveyor::default());
//! for sentence in confiner.configure(&settings, &[]) {
//!     eprintln!("{sentence}");
//! }
//! let Admission { confinement, moved } = confiner.admit(run, &share, 1, 1, &surveyor.survey(&node));
//! // Store `confinement` in the run's record, and send each of `moved` to its run's supervisor.
//! confiner.release(run);
//! # Ok(()) }
//! ```
//!
//! The run's supervisor, which is root and stays outside the cgroup:
//!
//! ```no_run
//! # fn supervisor(confinement: muster_confine::Confinement) -> std::io::Result<()> {
//! confinement.create_cgroup()?;
//! // The run runs.
//! if let Some(cgroup) = confinement.cgroup() {
//!     cgroup.kill()?;
//!     cgroup.remove()?;
//! }
//! # Ok(()) }
//! ```
//!
//! A step's process:
//!
//! ```no_run
//! # use muster_confine::*;
//! # use muster_proto::pb;
//! # type Error = Box<dyn std::error::Error>;
//! # fn step(confinement: Confinement, share: pb::StepShare, binding: pb::TaskBinding) -> Result<(), Error> {
//! let tasks = confinement.bind(&share, &binding)?;
//! let leaf = confinement.create_leaf(Leaf::Step(0), Some(&share))?;
//! for task in &tasks {
//!     // In the forked child, before it drops root:
//!     task.enter(leaf.as_ref())?;
//!     let (variables, cuda_visible_devices) = (&task.variables, &task.visible_gpus);
//! }
//! // With or without root:
//! let out_of_memory = leaf.is_some_and(|leaf| leaf.oom_kills() > 0);
//! # Ok(()) }
//! ```

mod binding;
mod cgroup;
mod confinement;
mod confiner;
mod cpus;
mod devices;
mod kernel_files;

pub use binding::{BindError, BoundTask};
pub use cgroup::{Cgroup, CgroupUsage, Leaf, LeafCgroup};
pub use confinement::Confinement;
pub use confiner::{Admission, Confiner, Moved};
pub use cpus::{CpuSet, Topology};
pub use devices::{Device, Survey, Surveyor, detect_gpus};
