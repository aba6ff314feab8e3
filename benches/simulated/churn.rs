//! Pod changes for the watch to carry. None frees quota, since a release would be forgotten here.

use anyhow::Result;
use lab::build::Edit;
use serde_json::{Value, json};

use super::{api::Api, objects::Size};

/// Above every version in the lists.
const FIRST_VERSION: usize = 10_000_000;

/// The type and the object of one watch event. Of every four, one changes the readiness of a queued pod that runs, and
/// three are the start, the end and the deletion of a pod from outside the pools, on the same node.
pub fn event(api: &Api, size: Size, number: usize) -> Result<(&'static str, Value)> {
    let (round, step) = (number / 4, number % 4);
    // A prime stride spreads the changes over the queues and the nodes.
    let queued = api.pod(size.running_from(round * 7919))?;
    let (kind, pod) = match step {
        0 => ("MODIFIED", not_ready(queued)),
        1 => ("ADDED", outsider(queued, round)),
        2 => ("MODIFIED", outsider(queued, round).merge(json!({"status": {"phase": "Succeeded"}}))),
        _ => ("DELETED", outsider(queued, round).merge(json!({"status": {"phase": "Succeeded"}}))),
    };
    Ok((kind, versioned(pod, number)))
}

pub fn versioned(pod: Value, number: usize) -> Value {
    pod.merge(json!({"metadata": {"resourceVersion": (FIRST_VERSION + number).to_string()}}))
}

fn not_ready(mut pod: Value) -> Value {
    for condition in pod["status"]["conditions"].as_array_mut().into_iter().flatten() {
        if condition["type"] == "Ready" {
            condition["status"] = "False".into();
        }
    }
    pod
}

fn outsider(like: Value, round: usize) -> Value {
    like.merge(json!({"metadata": {
        "namespace": "outside", "name": format!("task-{round}"), "uid": format!("outside-{round}"),
        "labels": null, "annotations": null, "ownerReferences": null,
    }}))
}
