//! The JobSet that Kubeflow Trainer makes for a TrainJob. The webhook reads the real one, so this is only for files.

use serde_json::{Value, json};

use super::layout::{number, text};

const RUNTIME_KINDS: [&str; 2] = ["ClusterTrainingRuntime", "TrainingRuntime"];
const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the replicated Job that trains, and of its container.
const NODE: &str = "node";

pub fn is_runtime(object: &Value) -> bool {
    text(&object["apiVersion"]).starts_with("trainer.kubeflow.org/") && RUNTIME_KINDS.contains(&text(&object["kind"]))
}

pub fn runtime_of<'a>(train_job: &Value, runtimes: &'a [Value]) -> Option<&'a Value> {
    let reference = &train_job["spec"]["runtimeRef"];
    let kind = reference["kind"].as_str().unwrap_or(RUNTIME_KINDS[0]);
    runtimes.iter().find(|runtime| {
        let (metadata, namespace) = (&runtime["metadata"], &train_job["metadata"]["namespace"]);
        runtime["kind"] == kind
            && metadata["name"] == reference["name"]
            && (metadata["namespace"].is_null() || metadata["namespace"] == *namespace)
    })
}

/// Without its runtime, the JobSet has only the nodes that the TrainJob itself describes.
pub fn job_set(train_job: &Value, runtime: Option<&Value>) -> Value {
    let pod = json!({"spec": {"containers": [{"name": NODE}]}});
    let only_nodes =
        json!({"template": {"spec": {"replicatedJobs": [{"name": NODE, "template": {"spec": {"template": pod}}}]}}});
    let (runtime, trainer) = (runtime.map_or(&only_nodes, |it| &it["spec"]), &train_job["spec"]["trainer"]);
    let mut nodes = number(&trainer["numNodes"]).or(number(&runtime["mlPolicy"]["numNodes"])).unwrap_or(1);
    let has_launcher = runtime["mlPolicy"]["mpi"].is_object();
    if runtime["mlPolicy"]["mpi"]["runLauncherAsNode"] == true {
        nodes = nodes.saturating_sub(1).max(1);
    }

    let (name, namespace) = (&train_job["metadata"]["name"], &train_job["metadata"]["namespace"]);
    let owner = json!({"apiVersion": train_job["apiVersion"], "kind": "TrainJob", "name": name, "controller": true});
    let mut set = json!({
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": name, "namespace": namespace, "ownerReferences": [owner]},
        "spec": runtime["template"]["spec"],
    });
    let marks = &runtime["template"]["metadata"];
    json_patch::merge(&mut set, &json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}}));

    for job in list_at(&mut set, "/spec/replicatedJobs") {
        let is_trainer = job["template"]["metadata"]["labels"][STEP] == "trainer";
        let is_node = job["name"] == NODE || (is_trainer && !has_launcher);
        if is_node {
            json_patch::merge(job, &json!({"template": {"spec": {"parallelism": nodes, "completions": nodes}}}));
        }
        let Some(resources) = trainer.get("resourcesPerNode").filter(|_| is_node || is_trainer) else { continue };
        for container in list_at(job, "/template/spec/template/spec/containers").filter(|it| it["name"] == NODE) {
            container["resources"] = resources.clone();
        }
    }
    set
}

fn list_at<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}
