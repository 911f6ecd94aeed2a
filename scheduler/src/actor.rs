//! What a caller may do. A login or controller host may vouch for anyone; a compute node only for
//! the owners of its runs, and never for an administrator.

use muster_proto::pb::{self, Cause};

use crate::job::Job;
use crate::state::State;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rights {
    Administrator,
    User,
    /// Root or an administrator on this compute node: it may act on the node and on its runs.
    Node(String),
}

/// A caller whose rights are known.
#[derive(Clone, Debug)]
pub struct Actor {
    pub(crate) user: pb::User,
    pub(crate) groups: Vec<String>,
    rights: Rights,
}

impl Actor {
    pub fn is_admin(&self) -> bool {
        self.rights == Rights::Administrator
    }

    pub fn require_submitter(&self) -> Result<(), pb::Refusal> {
        if matches!(self.rights, Rights::Node(_)) {
            let cause = "root and SlurmUser cannot submit jobs from a compute node; use a login node";
            return Err(Cause::AccessDenied.because(cause));
        }
        Ok(())
    }

    pub(crate) fn require_admin(&self, to: &str) -> Result<(), pb::Refusal> {
        if self.is_admin() {
            return Ok(());
        }
        Err(Cause::AccessDenied.because(format!("only an administrator may {to}")))
    }

    pub(crate) fn is_node(&self, name: &str) -> bool {
        matches!(&self.rights, Rights::Node(node) if node == name)
    }

    /// Whether it has no right to this job, nor to any other of the same array.
    pub(crate) fn is_stranger_to(&self, job: &Job) -> bool {
        self.rights == Rights::User && job.uid != self.user.uid
    }

    /// The right to change the job, and to read its script and environment.
    pub(crate) fn require_control(&self, state: &State, job: &Job) -> Result<(), pb::Refusal> {
        let runs_here = |node: &str| state.index.shares.get(node).is_some_and(|runs| runs.contains_key(&job.id()));
        match &self.rights {
            Rights::Administrator => Ok(()),
            Rights::User if job.uid == self.user.uid => Ok(()),
            Rights::User => Err(Cause::NotOwner.into()),
            Rights::Node(node) if runs_here(node) => Ok(()),
            Rights::Node(node) => {
                Err(Cause::AccessDenied.because(format!("job {} does not run on {node}; use a login node", job.id())))
            }
        }
    }
}

impl State {
    pub fn authorize(&self, caller: &pb::Caller) -> Result<Actor, pb::Refusal> {
        let Some(claimed) = &caller.user else {
            return Err(Cause::AccessDenied.because("the request names no user"));
        };
        let slurm_user = &self.site.config().slurm_user;
        let privileged = |user: &pb::User| user.uid == 0 || (!slurm_user.is_empty() && user.name == *slurm_user);
        let (user, rights) = match &caller.via_node {
            None if privileged(claimed) => (claimed.clone(), Rights::Administrator),
            None => (claimed.clone(), Rights::User),
            Some(node) if self.node(node).is_none() => {
                return Err(Cause::AccessDenied.because(format!("node {node} is not in the configuration")));
            }
            Some(node) if privileged(claimed) => (claimed.clone(), Rights::Node(node.clone())),
            Some(node) => {
                // The name and group come from the run, so that a node cannot make them up.
                let job = self.runs_on(node).map(|(job, _)| job).find(|job| job.uid == claimed.uid);
                let owner = job.and_then(|job| job.spec().owner).ok_or_else(|| {
                    Cause::AccessDenied.because(format!("uid {} has no job on {node}; use a login node", claimed.uid))
                })?;
                let rights = if privileged(&owner) { Rights::Node(node.clone()) } else { Rights::User };
                (owner, rights)
            }
        };
        Ok(Actor { user, groups: caller.groups.clone(), rights })
    }
}
