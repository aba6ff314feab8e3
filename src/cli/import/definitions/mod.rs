//! AWS Batch's job definitions, as Jobs.
//!
//! Each part takes the fields that it translates out of the definition. Whatever is then left is listed, so nothing is dropped
//! silently, not even a field that Batch adds later.

mod containers;
pub mod numbers;
mod retries;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    api::{count, names},
    cli::shared::json::{each, text},
};

/// Leaves room in a host name for the index of a pod.
pub const LONGEST_NAME: usize = 52;
const MOST_AT_ONCE: u64 = 1000;

/// What to do about each field that has no equal.
const ADVICE: [(&[&str], &str); 12] = [
    (&["jobRoleArn", "taskRoleArn"], "set serviceAccountName to an account with that IAM role"),
    (&["executionRoleArn", "repositoryCredentials"], "give the nodes access to the registry, or set imagePullSecrets"),
    (&["logConfiguration", "firelensConfiguration"], "collect logs with an agent on each node"),
    (&["instanceType", "instanceTypes"], "set a nodeSelector on node.kubernetes.io/instance-type"),
    (&["schedulingPriority"], "set priorityClassName to a PriorityClass with that value"),
    (&["tags", "propagateTags"], "add labels for those that you need"),
    (&["ulimits"], "set them in the image's entry point, or in the nodes' container runtime"),
    (&["linuxParameters"], "use a device plugin for devices and emptyDir for tmpfs; swap is a setting of the node"),
    (
        &["consumableResourceProperties"],
        "advertise each as an extended resource, request it, and cap it in the Queue's quota",
    ),
    (
        &["networkConfiguration", "fargatePlatformConfiguration", "platformVersion", "networkMode"],
        "that belongs to your cluster's network and nodes",
    ),
    (&["enableExecuteCommand"], "use kubectl exec"),
    (&["dependsOn", "essential"], "make a helper an init container with restartPolicy: Always"),
];

/// What `submit-job` says, and a definition does not.
#[derive(Default)]
pub struct Submission<'a> {
    pub namespace: Option<&'a str>,
    pub queue: Option<&'a str>,
    pub array_size: Option<u64>,
}

pub struct Translation {
    name: String,
    parameters: Value,
    pub notes: Vec<String>,
}

fn take(object: &mut Value, field: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
}

fn take_list(object: &mut Value, field: &str) -> Vec<Value> {
    if let Value::Array(items) = take(object, field) { items } else { Vec::new() }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_set),
        Value::Object(fields) => fields.values().any(is_set),
        other => ![json!(null), json!(false), json!("")].contains(other),
    }
}

fn push(list: &mut Value, item: Value) {
    *list = each(list).cloned().chain([item]).collect();
}

/// Without nulls and empty lists.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            fields.values_mut().for_each(tidy);
            fields.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        _ => {}
    }
}

/// The newest active revision of each, in the order of their names.
pub fn current(definitions: Vec<Value>) -> Vec<Value> {
    let mut newest: BTreeMap<String, Value> = BTreeMap::new();
    for definition in definitions {
        let rank = |it: &Value| (it["status"] != "INACTIVE", it["revision"].as_u64());
        let known = newest.entry(text(&definition["jobDefinitionName"]).into()).or_insert_with(|| definition.clone());
        if rank(&definition) > rank(known) {
            *known = definition;
        }
    }
    newest.into_values().collect()
}

impl Translation {
    pub fn new(name: String) -> Self {
        Self { name, parameters: Value::Null, notes: Vec::new() }
    }

    fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }

    fn note_the_rest(&mut self, object: &Value) {
        for (field, _) in object.as_object().into_iter().flatten().filter(|(_, value)| is_set(value)) {
            let advice = ADVICE.iter().find(|(fields, _)| fields.contains(&&**field)).map(|(_, advice)| *advice);
            self.note(format!(
                "{field} is not translated; {}",
                advice.unwrap_or("set its equal on the Job by hand, if you need it")
            ));
        }
    }

    /// The Job, and the Service through which the nodes of a multi-node one find each other.
    pub fn objects(&mut self, mut definition: Value, submission: &Submission<'_>) -> Vec<Value> {
        if take(&mut definition, "status") == "INACTIVE" {
            self.note("it has no active revision, and is left out");
            return Vec::new();
        }
        self.parameters = take(&mut definition, "parameters");
        let mut nodes = take(&mut definition, "nodeProperties");
        let node_count = take(&mut nodes, "numNodes").as_u64();
        let main_node = take(&mut nodes, "mainNode").as_u64().unwrap_or(0);
        let pod = match node_count {
            Some(_) => self.main_range(&mut nodes, main_node),
            None => self.pod(&mut definition),
        };
        let Some(mut pod) = pod else {
            self.note("it has no container with an image, and is left out");
            return Vec::new();
        };
        let own_namespace = take(&mut pod["metadata"], "namespace");
        pod["spec"]["restartPolicy"] = "Never".into();
        // A Job's own deadline would count the time in the queue.
        pod["spec"]["activeDeadlineSeconds"] = take(&mut definition, "timeout")["attemptDurationSeconds"].clone();
        let mut metadata = json!({"name": self.name, "namespace": submission.namespace.or(own_namespace.as_str())});
        if let Some(queue) = submission.queue {
            metadata["labels"] = json!({names::QUEUE: queue});
        }
        let array_size = take(&mut definition, "arrayProperties")["size"].as_u64().or(submission.array_size);
        let mut job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": pod}});
        self.retries(
            &take(&mut definition, "retryStrategy"),
            array_size.is_some() && node_count.is_none(),
            &mut job["spec"],
        );
        let service = match (node_count, array_size) {
            (Some(size), _) => Some(self.make_multi_node(&mut job, size, main_node)),
            (None, Some(size)) => {
                make_array(&mut job, size);
                None
            }
            (None, None) => None,
        };
        for field in [
            "jobDefinitionName",
            "jobDefinitionArn",
            "revision",
            "type",
            "containerOrchestrationType",
            "platformCapabilities",
        ] {
            take(&mut definition, field);
        }
        [&definition, &nodes].into_iter().for_each(|rest| self.note_the_rest(rest));
        let mut objects: Vec<_> = service.into_iter().chain([job]).collect();
        objects.iter_mut().for_each(tidy);
        objects
    }

    /// A Job has one pod template, so all nodes get that of the main node. Of nested ranges, the narrowest holds.
    fn main_range(&mut self, nodes: &mut Value, main_node: u64) -> Option<Value> {
        let mut ranges: Vec<_> = take_list(nodes, "nodeRangeProperties")
            .into_iter()
            .map(|mut it| (take(&mut it, "targetNodes"), it))
            .collect();
        if ranges.iter().any(|(_, range)| *range != ranges[0].1) {
            self.note(format!(
                "its {} differ, and every pod gets the main node's; for unequal nodes, write a Job for each range with the same {} label and size",
                count(ranges.len(), "node range"),
                names::GANG
            ));
        }
        let width = |target: &Value| {
            let (first, last) = text(target).split_once(':').unwrap_or((text(target), text(target)));
            let (first, last) = (first.trim().parse().unwrap_or(0), last.trim().parse().unwrap_or(u64::MAX));
            (first..=last).contains(&main_node).then(|| last - first)
        };
        let (_, range) = ranges.iter_mut().min_by_key(|(target, _)| (width(target).is_none(), width(target)))?;
        let pod = self.pod(range);
        self.note_the_rest(range);
        pod
    }

    fn make_multi_node(&mut self, job: &mut Value, size: u64, main_node: u64) -> Value {
        let name = self.name.clone();
        make_indexed(job, size, size, "AWS_BATCH_JOB_NODE_INDEX");
        let pod = &mut job["spec"]["template"];
        json_patch::merge(
            pod,
            &json!({
                "metadata": {"labels": {names::GANG: name}, "annotations": {names::GANG_SIZE: size.to_string()}},
                "spec": {"subdomain": name},
            }),
        );
        for (variable, value) in [
            ("AWS_BATCH_JOB_NUM_NODES", size.to_string()),
            ("AWS_BATCH_JOB_MAIN_NODE_INDEX", main_node.to_string()),
            ("AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS", format!("{name}-{main_node}.{name}")),
        ] {
            set_variable(pod, &json!({"name": variable, "value": value}));
        }
        // Batch ends the job when its main node does.
        job["spec"]["successPolicy"] = json!({"rules": [{"succeededIndexes": main_node.to_string()}]});
        self.note("AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS is a host name, and is set on the main node too");
        if job["spec"]["backoffLimit"] != 0 {
            self.note("a node that fails is retried alone, where Batch retries them all; make the others wait for it, or set backoffLimit: 0");
        }
        let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {"batch.kubernetes.io/job-name": name}});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": job["metadata"]["namespace"]}, "spec": spec})
    }
}

fn set_variable(pod: &mut Value, variable: &Value) {
    let containers = pod["spec"]["containers"].as_array_mut().into_iter().flatten();
    containers.for_each(|container| push(&mut container["env"], variable.clone()));
}

fn make_indexed(job: &mut Value, size: u64, at_once: u64, variable: &str) {
    json_patch::merge(
        &mut job["spec"],
        &json!({"completionMode": "Indexed", "completions": size, "parallelism": at_once}),
    );
    let index = json!({"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}});
    set_variable(&mut job["spec"]["template"], &json!({"name": variable, "valueFrom": index}));
}

fn make_array(job: &mut Value, size: u64) {
    make_indexed(job, size, size.min(MOST_AT_ONCE), "AWS_BATCH_JOB_ARRAY_INDEX");
    // A policy that makes gangs of Indexed Jobs would have all its children start at once.
    job["metadata"]["annotations"] = json!({names::DEFAULTS: "off"});
}
