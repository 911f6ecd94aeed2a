//! What each agent is told.

use muster_proto::pb;

use crate::job::Job;
use crate::state::State;

const LONGEST_HEARTBEAT_MS: u32 = 10_000;
/// Of the whole cluster; only those of one replica do move.
const NODES_MOVING_EACH_SECOND: u32 = 3_000;
const LONGEST_CROWD_SECONDS: u32 = 5;

impl State {
    /// Without its version, confirmation and launches, which depend on the stream. None for an unknown node.
    pub fn assignment(&self, name: &str) -> Option<pb::Assignment> {
        let node = self.node(name)?;
        let incarnation = node.report.as_ref().map(|report| report.incarnation.clone()).unwrap_or_default();
        Some(pb::Assignment {
            epoch: self.cluster.epoch,
            version: 0,
            confirmed_ms: 0,
            settings: Some(self.settings(name)),
            runs: self.runs_on(name).filter_map(|(job, share)| self.order(node, &incarnation, job, share)).collect(),
            incarnation,
            reboot: node.reboot.map_or(0, |reboot| reboot.issued),
        })
    }

    /// The host and port where the node's agent takes connections for steps.
    pub fn step_address<'a>(&'a self, name: &'a str) -> (&'a str, u32) {
        let Some(config) = self.site.node_named(name) else { return (name, 0) };
        let host = [&config.address, &config.hostname].into_iter().find(|host| !host.is_empty());
        let reported = self.node(name).and_then(|node| Some(node.report.as_ref()?.port)).filter(|&port| port != 0);
        (host.map_or(name, String::as_str), reported.unwrap_or(config.port))
    }

    fn settings(&self, name: &str) -> pb::NodeSettings {
        let config = self.site.config();
        let revocation = |((role, name), &issued_until): (&(String, String), _)| pb::Revocation {
            role: role.clone(),
            name: name.clone(),
            issued_until,
        };
        pb::NodeSettings {
            cluster_name: config.cluster_name.clone(),
            node: self.site.node_named(name).cloned(),
            kill_wait: self.site.jobs.kill_wait,
            heartbeat_ms: match self.site.node_policy.timeout {
                0 => LONGEST_HEARTBEAT_MS,
                timeout => (timeout.saturating_mul(1000) / 4).min(LONGEST_HEARTBEAT_MS),
            },
            crowd_seconds: (config.nodes.len() as u32 / NODES_MOVING_EACH_SECOND).min(
                match self.site.node_policy.timeout {
                    0 => LONGEST_CROWD_SECONDS,
                    timeout => (timeout / 60).min(LONGEST_CROWD_SECONDS),
                },
            ),
            controllers: config.controllers.clone(),
            execution: config.execution.clone(),
            slurm_user: config.slurm_user.clone(),
            revocations: self.revocations.iter().map(revocation).collect(),
        }
    }

    /// Whether the share's node has been told nothing of the run, and is not to be yet. A node may come up at a new
    /// address, and a launch names the first node's or, for that node, all the others'.
    pub(crate) fn is_withheld(&self, job: &Job, position: usize) -> bool {
        let is_booting = |job: &Job| job.shares().iter().any(|share| share.booting);
        match job.shares().get(position) {
            Some(share) if share.booting => true,
            Some(share) if share.lost => false,
            _ if job.is_ending() || !job.run().is_some_and(pb::Run::is_waiting) => false,
            _ if position > 0 => job.shares()[0].booting,
            _ => is_booting(job) || (job.record.is_leader() && self.components(job).any(|each| is_booting(each))),
        }
    }

    fn order(&self, node: &pb::NodeRecord, incarnation: &str, job: &Job, position: usize) -> Option<pb::RunOrder> {
        let (run, placement, share) = (job.run()?, job.placement()?, job.shares().get(position)?);
        let written_off = node.written_off.contains(&run.id?);
        // An agent that lost its spool would report the run gone without having looked for it.
        if written_off && share.incarnation != incarnation {
            return None;
        }
        if self.is_withheld(job, position) {
            return None;
        }
        let lost = || pb::Ending {
            cause: pb::EndCause::NodeFailure.into(),
            at: node.reason_time.max(run.started),
            node: node.name.clone(),
            ..Default::default()
        };
        let suspension = run.suspension.unwrap_or_default();
        let watched = if position == 0 { job.shares() } else { &[] };
        Some(pb::RunOrder {
            id: run.id,
            batch: position == 0,
            launch: None,
            time_limit: placement.time_limit,
            stop: if share.lost { Some(lost()) } else { job.record.ending.as_deref().cloned() },
            suspension: suspension.sequence,
            suspension_confirmed: run.suspension.is_some_and(|s| s.confirmed || s.sequence == share.suspended),
            signals: run.signals.clone(),
            lease: if node.unleased.contains(&run.id?) { 0 } else { self.site.lease() },
            written_off,
            prolog: share.in_prolog && !job.is_ending(),
            waiting: run.is_waiting(),
            over_time: self.site.over_time(&placement.partition),
            lost_nodes: watched.iter().filter(|share| share.lost).map(|share| share.node.clone()).collect(),
        })
    }
}
