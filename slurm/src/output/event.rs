//! An event, as `muster watch` and the REST API give it.

use muster_proto::pb::{self, EventKind};
use serde_json::{Value, json};

use super::job::state_names;
use super::text::{Style, clean};

/// As the commands take it.
fn job_label(event: &pb::ClusterEvent) -> String {
    event.task.map_or(event.job.to_string(), |task| format!("{}_{task}", event.origin))
}

pub fn json(event: &pb::ClusterEvent) -> Value {
    let cursor = event.cursor.unwrap_or_default().to_string();
    let mut object = json!({ "cursor": cursor, "time": event.time, "kind": event.kind().word() });
    if event.job != 0 {
        let state = state_names(event.state()).0;
        object["job"] =
            json!({ "id": event.job, "label": job_label(event), "name": event.name, "uid": event.uid, "state": state });
    } else if event.kind() == EventKind::NodeChanged {
        object["node"] = event.name.clone().into();
    }
    object
}

pub fn line(event: &pb::ClusterEvent, style: &Style) -> String {
    let job = (event.job != 0).then(|| format!("{} {} ", job_label(event), state_names(event.state()).0));
    let (time, kind) = (style.instant(event.time, "-"), event.kind().word());
    format!("{time} {kind:<14} {}{}", job.unwrap_or_default(), clean(&event.name)).trim_end().to_owned()
}
