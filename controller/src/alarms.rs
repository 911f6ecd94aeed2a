//! What lasts until an administrator acts, in words that say what to do.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb;
use muster_raft::{Divergence, Member, Waiting};
use muster_scheduler::State;
use tokio::time::sleep;

use crate::context::Context;
use crate::peers::member;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) const KINDS: [&str; 7] = ["address", "brake", "clock", "digest", "paused", "qos", "waiting"];

fn alarm(kind: &str, message: String) -> pb::Alarm {
    pb::Alarm { kind: kind.into(), message }
}

pub(crate) fn of_replica(context: &Context, status: &muster_raft::Status) -> Vec<pb::Alarm> {
    let name = &context.own.name;
    let differs = |Divergence { with, index }: &Divergence| {
        alarm("digest", format!("the state of {name} differs from that of {with}, since log entry {index} or earlier"))
    };
    let skewed = |ahead_ms: i64| {
        let (seconds, way) = (ahead_ms.unsigned_abs() / 1000, if ahead_ms > 0 { "ahead of" } else { "behind" });
        alarm("clock", format!("the clock of {name} is {seconds} s {way} the cluster's"))
    };
    let alarms = [waiting(context, status), moved(context, status), context.clock.skew_ms().map(skewed)];
    alarms.into_iter().flatten().chain(status.diverged.iter().map(differs)).collect()
}

pub(crate) fn of_state(state: &State) -> impl Iterator<Item = pb::Alarm> {
    let brake = state.brake().map(|(silent, in_service)| {
        let effect = "so none is declared down and their jobs are not requeued";
        alarm("brake", format!("{silent} of {in_service} nodes are silent at once, {effect}"))
    });
    brake.into_iter().chain(paused(state)).chain(missing_qos(state))
}

fn missing_qos(state: &State) -> Option<pb::Alarm> {
    let mut partitions = state.site().partitions().map(|(_, partition)| partition);
    let pb::PartitionConfig { name, qos, .. } =
        partitions.find(|each| !each.qos.is_empty() && state.directory().qos(&each.qos).is_none())?;
    Some(alarm("qos", format!("partition {name} has QOS={qos}, which limits nothing until `sacctmgr add qos {qos}`")))
}

fn waiting(context: &Context, status: &muster_raft::Status) -> Option<pb::Alarm> {
    let Member { name, address } = member(&context.own);
    let message = match status.waiting.as_ref()? {
        Waiting::Admission => format!("{name} is not a member; run `muster cluster add {name} {address}`"),
        Waiting::Replacement => {
            format!("{name} has lost its store, and cannot vote; run `muster cluster replace {name} {address}`")
        }
        other @ (Waiting::Founders { .. } | Waiting::ShutOut { .. }) => format!("{name}: {other}"),
    };
    Some(alarm("waiting", message))
}

/// The others go by the address with which a replica joined, whatever its files now say.
fn moved(context: &Context, status: &muster_raft::Status) -> Option<pb::Alarm> {
    let Member { name, address } = member(&context.own);
    let known = &status.members.iter().find(|member| member.name == name && member.address != address)?.address;
    let remedy = "put its SlurmctldHost line back, or move its state directory aside and replace it";
    Some(alarm("address", format!("{name} has the Raft address {address}, but joined with {known}; {remedy}")))
}

fn paused(state: &State) -> Option<pb::Alarm> {
    let pause = state.pause()?;
    let by = pause.by_user.as_ref().map(|user| format!(" by {}", user.name.escape_debug())).unwrap_or_default();
    let why = if pause.reason.is_empty() { String::new() } else { format!(": {:?}", pause.reason) };
    Some(alarm("paused", format!("scheduling is paused{by} until `muster cluster resume`{why}")))
}

/// Logs each alarm once. Those of digests, clocks and the brake are logged where they are found.
pub(crate) async fn log(context: Arc<Context>) {
    let mut logged = [None, None, None, None];
    loop {
        let status = context.replica.status();
        let is_founding = matches!(status.waiting, Some(Waiting::Founders { .. }));
        let waiting = waiting(&context, &status).filter(|_| !is_founding);
        let [paused, missing_qos] = [paused, missing_qos].map(|find| find(&context.feed.latest().state));
        let alarms = [waiting, moved(&context, &status), paused, missing_qos];
        for alarm in alarms.iter().filter(|alarm| !logged.contains(*alarm)).flatten() {
            tracing::error!("{}", alarm.message);
        }
        logged = alarms;
        sleep(LOOK_INTERVAL).await;
    }
}
