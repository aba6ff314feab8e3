//! Objects to create. [`Edit`] adds to any of them.

use serde_json::{Value, json};

use crate::api::items;

/// Seconds for which a pod's containers run. Without it they run until the pod is deleted.
pub const RUN_FOR: &str = "lab/run-for";
/// What they then exit with. 0 by default.
pub const EXIT_CODE: &str = "lab/exit-code";
/// Seconds from binding to running, as for an image pull.
pub const START_AFTER: &str = "lab/start-after";
/// Seconds that a deleted pod takes to stop.
pub const STOP_AFTER: &str = "lab/stop-after";

const OURS: &str = "stallgate.dev/v1alpha1";

/// The namespace is `""` for a cluster-scoped kind.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut metadata = json!({"name": name});
    if !namespace.is_empty() {
        metadata["namespace"] = namespace.into();
    }
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

fn pod_spec(cpu: &str) -> Value {
    let resources = json!({"requests": {"cpu": cpu, "memory": "16Mi"}});
    json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/work", "resources": resources}]})
}

/// One container, `main`, that requests `cpu` and 16Mi.
pub fn pod(namespace: &str, name: &str, cpu: &str) -> Value {
    object("v1", "Pod", namespace, name).merge(json!({"spec": pod_spec(cpu)}))
}

/// Runs `pods` pods at once, each like [`pod`], with `backoffLimit: 0`.
pub fn job(namespace: &str, name: &str, pods: u32, cpu: &str) -> Value {
    let spec =
        json!({"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": {"spec": pod_spec(cpu)}});
    object("batch/v1", "Job", namespace, name).merge(json!({"spec": spec}))
}

pub fn indexed_job(namespace: &str, name: &str, pods: u32, cpu: &str) -> Value {
    job(namespace, name, pods, cpu).merge(json!({"spec": {"completionMode": "Indexed"}}))
}

pub fn queue(namespace: &str, name: &str, spec: Value) -> Value {
    object(OURS, "Queue", namespace, name).merge(json!({"spec": spec}))
}

pub fn pool(name: &str, spec: Value) -> Value {
    object(OURS, "Pool", "", name).merge(json!({"spec": spec}))
}

pub fn pressure_policy(name: &str, spec: Value) -> Value {
    object(OURS, "PressurePolicy", "", name).merge(json!({"spec": spec}))
}

pub fn workload_policy(name: &str, spec: Value) -> Value {
    object(OURS, "WorkloadPolicy", "", name).merge(json!({"spec": spec}))
}

pub fn priority_class(name: &str, value: i32) -> Value {
    object("scheduling.k8s.io/v1", "PriorityClass", "", name).merge(json!({"value": value}))
}

pub fn binding(namespace: &str, pod: &str, node: &str) -> Value {
    object("v1", "Binding", namespace, pod).merge(json!({"target": {"kind": "Node", "name": node}}))
}

/// The entry of `status.conditions` with that type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// All but `merge` and `label` change the pod template if the object has one, and else the object.
pub trait Edit: Sized {
    /// A JSON merge patch.
    fn merge(self, patch: Value) -> Value;
    /// A JSON merge patch of the pod, or of the pod template.
    fn merge_pod(self, patch: Value) -> Value;
    /// Sets `requests` or `limits` of a resource on the first container.
    fn resource(self, side: &str, name: &str, quantity: &str) -> Value;

    fn label(self, key: &str, value: &str) -> Value {
        self.merge(json!({"metadata": {"labels": {key: value}}}))
    }

    fn pod_label(self, key: &str, value: &str) -> Value {
        self.merge_pod(json!({"metadata": {"labels": {key: value}}}))
    }

    fn pod_annotation(self, key: &str, value: &str) -> Value {
        self.merge_pod(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Merges into the pod's spec.
    fn pod_spec(self, spec: Value) -> Value {
        self.merge_pod(json!({"spec": spec}))
    }

    fn run_for(self, seconds: f64) -> Value {
        self.pod_annotation(RUN_FOR, &seconds.to_string())
    }

    fn exit_code(self, code: i32) -> Value {
        self.pod_annotation(EXIT_CODE, &code.to_string())
    }

    fn gang(self, name: &str, size: usize) -> Value {
        self.pod_label("stallgate.dev/gang", name).pod_annotation("stallgate.dev/gang-size", &size.to_string())
    }

    fn node_selector(self, key: &str, value: &str) -> Value {
        self.pod_spec(json!({"nodeSelector": {key: value}}))
    }
}

fn pod_of(object: &mut Value) -> &mut Value {
    if object.pointer("/spec/template").is_some() { &mut object["spec"]["template"] } else { object }
}

fn merge_into(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(target)) => drop(target.remove(&key)),
            (value, _) => merge_into(&mut target[key], value),
        }
    }
}

impl Edit for Value {
    fn merge(mut self, patch: Value) -> Value {
        merge_into(&mut self, patch);
        self
    }

    fn merge_pod(mut self, patch: Value) -> Value {
        merge_into(pod_of(&mut self), patch);
        self
    }

    fn resource(mut self, side: &str, name: &str, quantity: &str) -> Value {
        pod_of(&mut self)["spec"]["containers"][0]["resources"][side][name] = quantity.into();
        self
    }
}
