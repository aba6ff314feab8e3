//! The pods of a LeaderWorkerSet.

use serde_json::Value;

use super::layout::{Group, Role, number};
use crate::api::names;

pub(super) const NAME: &str = "leaderworkerset.sigs.k8s.io/name";

pub(super) fn layout(object: &Value) -> Vec<Group> {
    let (spec, templates) = (&object["spec"], &object["spec"]["leaderWorkerTemplate"]);
    let of_leader = templates.get("leaderTemplate").filter(|it| !it.is_null()).unwrap_or(&templates["workerTemplate"]);
    let leader = Role::new("leader", 1, of_leader).with_label("leaderworkerset.sigs.k8s.io/worker-index", "0");
    let is_exclusive = !object["metadata"]["annotations"]["leaderworkerset.sigs.k8s.io/exclusive-topology"].is_null();
    let workers = Role {
        stage: u32::from(is_exclusive || spec["startupPolicy"] == "LeaderReady"),
        ..Role::new("worker", number(&templates["size"]).unwrap_or(1).saturating_sub(1), &templates["workerTemplate"])
    };
    vec![Group {
        replicas: number(&spec["replicas"]).unwrap_or(1),
        size_annotation: Some(names::LWS_SIZE),
        ..Group::new(object, NAME, vec![leader, workers])
    }]
}
