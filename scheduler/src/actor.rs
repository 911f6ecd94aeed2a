//! What a caller may do. A login or controller host may vouch for anyone; a compute node only for
//! the owners of its runs, and never for an administrator.

use muster_proto::ROOT_ACCOUNT;
use muster_proto::pb::{self, Cause};

use crate::job::Job;
use crate::state::State;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rights {
    Administrator,
    /// It may act on any job, and on accounts and reservations.
    Operator,
    /// Its jobs, and what it coordinates.
    User,
    /// A user that a compute node vouches for, who coordinates nothing from there.
    Owner,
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

    /// An administrator is one too.
    pub fn is_operator(&self) -> bool {
        matches!(self.rights, Rights::Administrator | Rights::Operator)
    }

    pub(crate) fn require_operator(&self, to: &str) -> Result<(), pb::Refusal> {
        if self.is_operator() { Ok(()) } else { self.require_admin(to) }
    }

    /// Whether it is an operator, or coordinates the account.
    pub fn oversees(&self, state: &State, account: &str) -> bool {
        self.is_operator() || (self.rights == Rights::User && state.directory.coordinates(&self.user.name, account))
    }

    fn oversees_association(&self, state: &State, id: u64) -> bool {
        self.is_operator() || state.directory.association(id).is_some_and(|own| self.oversees(state, &own.account))
    }

    /// Whether it may know of a job of this owner and account, in the queue or in history, where such things are private.
    pub fn is_privy_to(&self, state: &State, uid: u32, account: &str) -> bool {
        (uid == self.user.uid && !matches!(self.rights, Rights::Node(_))) || self.oversees(state, account)
    }

    /// Whether `PrivateData` lets it know of the event.
    pub fn sees_event(&self, state: &State, event: &pb::ClusterEvent) -> bool {
        let private = state.site.private_data();
        match event.kind() {
            pb::EventKind::NodeChanged => self.is_operator() || !(private.nodes || private.events),
            _ if event.job == 0 || !private.jobs => true,
            _ => self.is_privy_to(state, event.uid, "") || self.oversees_association(state, event.association),
        }
    }

    /// Whether `PrivateData` lets it know of the job.
    pub fn sees(&self, state: &State, job: &Job) -> bool {
        !state.site.private_data().jobs || self.require_oversight(state, job).is_ok()
    }

    /// Whether a partition's `AllowGroups` lets it in.
    pub(crate) fn is_allowed_by(&self, groups: &[String]) -> bool {
        let is_in = |group: &String| *group == self.user.group || self.groups.contains(group);
        groups.is_empty() || self.is_admin() || groups.iter().any(is_in)
    }

    pub fn require_submitter(&self) -> Result<(), pb::Refusal> {
        if matches!(self.rights, Rights::Node(_)) {
            let cause = "root and SlurmUser cannot submit jobs from a compute node; use a login node";
            return Err(Cause::AccessDenied.because(cause));
        }
        Ok(())
    }

    pub fn require_login_host(&self, to: &str) -> Result<(), pb::Refusal> {
        if matches!(self.rights, Rights::Node(_) | Rights::Owner) {
            return Err(Cause::AccessDenied.because(format!("nobody can {to} on a compute node; use a login node")));
        }
        Ok(())
    }

    pub(crate) fn require_admin(&self, to: &str) -> Result<(), pb::Refusal> {
        if self.is_admin() {
            return Ok(());
        }
        Err(Cause::AccessDenied.because(format!("only an administrator may {to}")))
    }

    /// Whether it is that user, on a login node.
    pub(crate) fn is_user(&self, name: &str) -> bool {
        self.rights == Rights::User && self.user.name == name
    }

    pub fn is_node(&self, name: &str) -> bool {
        matches!(&self.rights, Rights::Node(node) if node == name)
    }

    /// Whether it has no right to this job, nor to any other of the same array.
    pub(crate) fn is_stranger_to(&self, state: &State, job: &Job) -> bool {
        matches!(self.rights, Rights::User | Rights::Owner) && self.require_oversight(state, job).is_err()
    }

    /// The right to cancel, signal, hold, release and requeue the job, which its account's coordinators have too.
    pub(crate) fn require_oversight(&self, state: &State, job: &Job) -> Result<(), pb::Refusal> {
        self.require_control(state, job)
            .or_else(|refusal| self.oversees_association(state, job.patron.association).then_some(()).ok_or(refusal))
    }

    /// The right to change the job, and to read its script and environment.
    pub(crate) fn require_control(&self, state: &State, job: &Job) -> Result<(), pb::Refusal> {
        let runs_here = |node: &str| state.index.shares.get(node).is_some_and(|runs| runs.contains_key(&job.id()));
        match &self.rights {
            Rights::Administrator | Rights::Operator => Ok(()),
            Rights::User | Rights::Owner if job.uid == self.user.uid => Ok(()),
            Rights::User | Rights::Owner => Err(Cause::NotOwner.into()),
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
            None => match self.directory.user(&claimed.name).map(pb::AccountUser::admin_level) {
                // The built-in user root stands for uid 0, whatever else goes by that name.
                Some(pb::AdminLevel::Administrator) if claimed.name != ROOT_ACCOUNT => {
                    (claimed.clone(), Rights::Administrator)
                }
                Some(pb::AdminLevel::Operator) => (claimed.clone(), Rights::Operator),
                _ => (claimed.clone(), Rights::User),
            },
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
                let rights = if privileged(&owner) { Rights::Node(node.clone()) } else { Rights::Owner };
                (owner, rights)
            }
        };
        Ok(Actor { user, groups: caller.groups.clone(), rights })
    }
}
