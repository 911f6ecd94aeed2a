//! What `PrivateData` keeps from a caller, of the answers that are put together here.

use muster_proto::JobId;
use muster_proto::pb::{self, Cause, Reason};
use muster_scheduler::{Actor, State};

pub(super) struct Privacy<'a> {
    pub state: &'a State,
    pub actor: &'a Actor,
}

impl Privacy<'_> {
    fn hidden(&self) -> pb::PrivateData {
        if self.actor.is_operator() { pb::PrivateData::default() } else { self.state.site().private_data() }
    }

    /// A job that is not in the queue is not seen, where jobs are private.
    pub fn sees(&self, id: u64) -> bool {
        !self.hidden().jobs || self.state.job(JobId(id)).is_some_and(|job| self.actor.sees(self.state, job))
    }

    pub fn sees_historic(&self, job: &pb::JobView) -> bool {
        let is_privy = |spec: &pb::JobSpec| {
            let account =
                spec.request.as_ref().filter(|_| spec.association != 0).map_or("", |request| request.account());
            spec.owner.as_ref().is_some_and(|owner| self.actor.is_privy_to(self.state, owner.uid, account))
        };
        !self.hidden().jobs || job.spec.as_ref().is_some_and(is_privy)
    }

    pub fn hides_partitions(&self) -> bool {
        self.hidden().partitions
    }

    pub fn check_events(&self) -> Result<(), pb::Refusal> {
        if self.hidden().events {
            return Err(Cause::AccessDenied.because("node events are private (PrivateData)"));
        }
        Ok(())
    }

    /// An agent may always look its own node up.
    pub fn check_nodes(&self, names: &[String]) -> Result<(), pb::Refusal> {
        if self.hidden().nodes && !matches!(names, [own] if self.actor.is_node(own)) {
            return Err(Cause::AccessDenied.because("nodes are private (PrivateData)"));
        }
        Ok(())
    }

    pub fn redact_node(&self, node: &mut pb::NodeView) {
        if self.hidden().reservations {
            node.reservations.iter_mut().for_each(|name| *name = "(private)".into());
        }
        if self.hidden().partitions {
            node.partitions.clear();
        }
    }

    pub fn redact_outlook(&self, outlook: &mut pb::Outlook) {
        let names_reservation = matches!(outlook.reason(), Reason::ReservedForOthers | Reason::ReservedForMaintenance);
        if self.hidden().reservations && names_reservation {
            outlook.obstacles.clear();
        }
    }

    /// It still says how many others there are.
    pub fn redact_explanation(&self, explanation: &mut pb::Explanation) {
        explanation.holders.retain(|other| self.sees(other.id));
        explanation.ahead.retain(|other| self.sees(other.id));
        let outlook = explanation.job.as_mut().and_then(|job| job.outlook.as_mut());
        outlook.into_iter().for_each(|outlook| self.redact_outlook(outlook));
    }

    pub fn redact_config(&self, config: &mut pb::ConfigVersion) {
        let (hidden, site) = (self.hidden(), config.site.get_or_insert_default());
        if hidden.nodes || hidden.partitions {
            site.partitions.clear();
            config.files.iter_mut().flat_map(|all| &mut all.files).for_each(|file| file.content.clear());
        }
        if hidden.nodes {
            site.nodes.clear();
            site.switches.clear();
            site.power.iter_mut().for_each(|power| power.spared_nodes.clear());
        }
    }
}
