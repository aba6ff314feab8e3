//! The pods of a RayCluster, and of a RayJob that makes one.

use serde_json::{Value, json};

use super::layout::{Group, Role, items, number, text};

pub(super) const CLUSTER: &str = "ray.io/cluster";
const NODE_TYPE: &str = "ray.io/node-type";

pub(super) fn cluster(object: &Value) -> Vec<Group> {
    vec![group(object, &object["spec"], false)]
}

pub(super) fn job(object: &Value) -> Vec<Group> {
    let spec = &object["spec"];
    if !spec["rayClusterSpec"].is_object() {
        return Vec::new();
    }
    let mut group = group(object, &spec["rayClusterSpec"], true);
    group.label.1 = text(&object["status"]["rayClusterName"]).into();
    group.ends = spec["shutdownAfterJobFinishes"] == true;
    if matches!(text(&spec["submissionMode"]), "" | "K8sJobMode") {
        let resources =
            json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
        let usual = json!({"spec": {"containers": [{"name": "ray-job-submitter", "resources": resources}]}});
        let template = spec.get("submitterPodTemplate").filter(|it| it.is_object()).unwrap_or(&usual);
        // The pod that cleans up Redis after the cluster has a node type, and is no member.
        group.roles.push(Role { stage: 1, without: Some(NODE_TYPE), ..Role::new("submitter", 1, template) });
    }
    vec![group]
}

/// `must_be_ready`: nothing runs on the cluster until it has every worker that it asks for.
fn group(object: &Value, spec: &Value, must_be_ready: bool) -> Group {
    let scales_itself = spec["enableInTreeAutoscaling"] == true;
    let mut roles = vec![Role::new("head", 1, &spec["headGroupSpec"]["template"]).with_label(NODE_TYPE, "head")];
    for workers in items(&spec["workerGroupSpecs"]) {
        let (name, least) = (text(&workers["groupName"]), number(&workers["minReplicas"]).unwrap_or(0));
        let most = number(&workers["maxReplicas"]).unwrap_or(u32::MAX);
        let replicas = number(&workers["replicas"]).unwrap_or(0).min(most).max(least);
        // The API server fills in a minimum of 0, so that says nothing unless the cluster scales.
        let least = if scales_itself || (least > 0 && !must_be_ready) { least } else { replicas };
        let hosts = if workers["suspend"] == true { 0 } else { number(&workers["numOfHosts"]).unwrap_or(1) };
        let role = Role::new(&format!("worker.{name}"), replicas.saturating_mul(hosts), &workers["template"]);
        let role = role.with_label(NODE_TYPE, "worker").with_label("ray.io/group", name);
        roles.push(Role { least: least.saturating_mul(hosts), ..role });
    }
    let group = Group::new(object, CLUSTER, roles);
    Group { is_elastic: group.is_elastic || scales_itself, ..group }
}
