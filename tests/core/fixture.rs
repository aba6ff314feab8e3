//! A scripted cluster for table tests. Its watch is instant, and nothing happens unless the test does it.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use stallgate::offline::Core;

use crate::wire::{self, GANG, GANG_SIZE, NAMESPACE, QUEUE, ours, timestamp};

pub const NOTHING: [&str; 0] = [];
pub const RACK: &str = "example.com/rack";

pub struct Cluster {
    pub core: Core,
    pub now: Duration,
    /// Every action but releases and Events, oldest first. None of them has been carried out.
    pub actions: Vec<Value>,
    /// The Events that were asked for, oldest first.
    pub events: Vec<Value>,
    objects: BTreeMap<(String, String), Value>,
    served: Option<&'static str>,
    uids: u32,
}

fn key(object: &Value) -> (String, String) {
    (object["kind"].as_str().unwrap().into(), object["metadata"]["name"].as_str().unwrap().into())
}

impl Cluster {
    /// An enabled namespace with no Queue.
    pub fn serving(served: Option<&'static str>) -> Self {
        let (core, objects) = (Core::default(), BTreeMap::new());
        let mut cluster =
            Self { core, now: wire::START, actions: Vec::new(), events: Vec::new(), objects, served, uids: 0 };
        cluster.put(wire::namespace("true"));
        cluster.restart();
        cluster
    }

    /// The same with the Queue `default`.
    pub fn new(queue: Value) -> Self {
        let mut cluster = Self::serving(None);
        cluster.queue("default", queue);
        cluster
    }

    pub fn with_cpus(cpus: u32) -> Self {
        Self::new(json!({"quota": {"cpu": cpus}}))
    }

    pub fn queue(&mut self, name: &str, spec: Value) {
        self.put(ours("Queue", name, spec));
    }

    /// A new process, which knows only what is stored.
    pub fn restart(&mut self) {
        self.core = Core::default();
        self.core.serve_workloads(self.served);
        let (pods, rest): (Vec<_>, Vec<_>) = self.objects.values().cloned().partition(|object| object["kind"] == "Pod");
        rest.iter().for_each(|object| self.core.apply(object, self.now).unwrap());
        self.core.lead();
        self.core.relist("Pod", &pods, self.now);
    }

    /// Stores an object without admission.
    pub fn put(&mut self, mut object: Value) {
        let old = self.objects.get(&key(&object));
        let generation = old.map_or(1, |old| {
            old["metadata"]["generation"].as_u64().unwrap() + u64::from(old["spec"] != object["spec"])
        });
        self.uids += 1;
        self.identify(&mut object);
        object["metadata"]["generation"] = generation.into();
        object["metadata"]["resourceVersion"] = self.uids.to_string().into();
        self.core.apply(&object, self.now).unwrap();
        self.objects.insert(key(&object), object);
    }

    fn identify(&self, object: &mut Value) {
        let global = [
            "Namespace",
            "Node",
            "Pool",
            "PriorityClass",
            "DeviceClass",
            "WorkloadPolicy",
            "PressurePolicy",
            "PersistentVolume",
        ];
        let namespaced = !global.iter().any(|kind| object["kind"] == *kind);
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.entry("uid").or_insert(format!("uid-{}", self.uids).into());
        metadata.entry("creationTimestamp").or_insert(timestamp(self.now).into());
        if namespaced {
            metadata.entry("namespace").or_insert(NAMESPACE.into());
        }
    }

    pub fn mutate(&self, object: &Value) -> Value {
        wire::mutated(&self.core, wire::review(object), self.now)
    }

    /// The message of the refusal, if `/validate` refuses.
    pub fn validate(&self, review: &Value) -> Result<(), String> {
        let response = wire::call(&self.core, "/validate", review, self.now);
        if response["allowed"] == true {
            return Ok(());
        }
        assert_eq!(response["status"]["code"], 403, "{response}");
        Err(response["status"]["message"].as_str().unwrap().into())
    }

    pub fn try_create(&mut self, object: Value) -> Result<(), String> {
        self.now += Duration::from_millis(1);
        self.uids += 1;
        let mut object = self.mutate(&object);
        self.identify(&mut object);
        self.validate(&wire::review(&object))?;
        self.put(object);
        Ok(())
    }

    pub fn create(&mut self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| self.try_create(object).unwrap());
    }

    /// Creates pods, and returns the names of all that are then released.
    pub fn submit(&mut self, pods: impl IntoIterator<Item = Value>) -> Vec<String> {
        self.create(pods);
        self.run()
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.objects[&(kind.into(), name.into())].clone()
    }

    pub fn edit(&mut self, kind: &str, name: &str, change: Value) {
        self.put(self.get(kind, name).with(change));
    }

    pub fn patch(&mut self, kind: &str, name: &str, patch: &Value) {
        let mut object = self.get(kind, name);
        wire::apply(&mut object, patch).unwrap();
        self.put(object);
    }

    pub fn delete(&mut self, kind: &str, name: &str) -> Vec<String> {
        let object = self.objects.remove(&(kind.into(), name.into())).unwrap();
        self.core.delete(&object, self.now);
        self.run()
    }

    pub fn bind(&mut self, pod: &str, node: &str) {
        self.edit("Pod", pod, json!({"spec": {"nodeName": node}, "status": {"phase": "Running"}}));
    }

    /// Ends a pod in that phase, and returns what is released.
    pub fn end(&mut self, pod: &str, phase: &str) -> Vec<String> {
        self.edit("Pod", pod, json!({"status": {"phase": phase}}));
        self.run()
    }

    /// The releases that the core asks for, not yet carried out.
    pub fn plan(&mut self) -> Vec<Value> {
        let (releases, rest): (_, Vec<_>) =
            self.core.plan(self.now).into_iter().partition(|a| a["action"] == "release");
        let (events, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|action| action["body"]["kind"] == "Event");
        self.events.extend(events.into_iter().map(|mut action| action["body"].take()));
        self.actions.extend(rest);
        releases
    }

    pub fn carry_out(&mut self, release: &Value) -> String {
        let name = release["name"].as_str().unwrap();
        self.patch("Pod", name, &release["patch"]);
        assert!(!wire::is_gated(&self.get("Pod", name)));
        name.into()
    }

    /// Releases until there is nothing to release, and returns the names in order.
    pub fn run(&mut self) -> Vec<String> {
        let mut released = Vec::new();
        loop {
            let releases = self.plan();
            if releases.is_empty() {
                return released;
            }
            released.extend(releases.iter().map(|release| self.carry_out(release)));
        }
    }

    /// Lets time pass. The core runs only when it asked to.
    pub fn wait(&mut self, seconds: u64) -> Vec<String> {
        let (end, mut released) = (self.now + Duration::from_secs(seconds), self.run());
        while let Some(at) = self.core.wake_at().filter(|at| *at <= end && self.now < end) {
            self.now = at.max(self.now + Duration::from_millis(1));
            released.extend(self.run());
        }
        self.now = end;
        released
    }

    /// What the queue `default` is charged under one key.
    pub fn used(&self, key: &str) -> String {
        self.core.used(NAMESPACE, "default")[key].as_str().unwrap_or("0").into()
    }

    /// Why a pod waits: its `reason`, its `message`, and whether it is `blocked`.
    pub fn why(&mut self, pod: &str) -> Value {
        let uid = self.get("Pod", pod)["metadata"]["uid"].take();
        self.core.why(uid.as_str().unwrap(), self.now).expect("it does not wait")
    }

    /// Begins a pod's deletion, with that much grace.
    pub fn terminate(&mut self, pod: &str, grace: u64) -> Vec<String> {
        let due = timestamp(self.now + Duration::from_secs(grace));
        self.edit("Pod", pod, json!({"metadata": {"deletionTimestamp": due, "deletionGracePeriodSeconds": grace}}));
        self.run()
    }

    /// Creates a pod, which must be released, and binds it.
    pub fn start(&mut self, pod: Value, node: &str) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        assert_eq!(self.submit([pod]), [&*name]);
        self.bind(&name, node);
    }

    /// Takes the only action that has been asked for.
    pub fn only_action(&mut self) -> Value {
        assert_eq!(self.actions.len(), 1, "{:#?}", self.actions);
        self.actions.remove(0)
    }

    /// A pod as the Job controller would make it from the stored Job.
    pub fn pod_of(&self, job: &str, name: &str) -> Value {
        let stored = self.get("Job", job);
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": stored["metadata"]["uid"], "controller": true});
        let identity =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "ownerReferences": [owner]}});
        stored["spec"]["template"].clone().with(identity)
    }
}

pub trait Edit: Sized {
    /// Applies a JSON merge patch.
    fn with(self, change: Value) -> Value;

    fn in_queue(self, queue: &str) -> Value {
        self.with(json!({"metadata": {"labels": {QUEUE: queue}}}))
    }

    fn labelled(self, labels: Value) -> Value {
        self.with(json!({"metadata": {"labels": labels}}))
    }

    /// The owner's uid is its name.
    fn owned_by(self, api_version: &str, kind: &str, name: &str) -> Value {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
        self.with(json!({"metadata": {"ownerReferences": [owner]}}))
    }

    fn spec(self, change: Value) -> Value {
        self.with(json!({"spec": change}))
    }
}

impl Edit for Value {
    fn with(mut self, change: Value) -> Value {
        json_patch::merge(&mut self, &change);
        self
    }
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn containers(requests: Value) -> Value {
    json!({"containers": [{"name": "main", "image": "busybox", "resources": {"requests": requests}}]})
}

pub fn asking(name: &str, requests: Value) -> Value {
    object("v1", "Pod", name, containers(requests)).spec(json!({"restartPolicy": "Never"}))
}

pub fn pod(name: &str, cpus: u32) -> Value {
    asking(name, json!({"cpu": cpus.to_string()}))
}

/// A pod of the Deployment `deployment`, in the revision `hash`.
pub fn service(name: &str, deployment: &str, hash: &str, cpus: u32) -> Value {
    let owned = pod(name, cpus).owned_by("apps/v1", "ReplicaSet", &format!("{deployment}-{hash}"));
    owned.labelled(json!({"pod-template-hash": hash})).spec(json!({"restartPolicy": "Always"}))
}

/// The pods `{prefix}0`, `{prefix}1` and so on.
pub fn pods(prefix: &str, count: u32, cpus: u32) -> Vec<Value> {
    (0..count).map(|n| pod(&format!("{prefix}{n}"), cpus)).collect()
}

/// The pod `{gang}{index}`.
pub fn member(gang: &str, index: u32, size: u32, cpus: u32) -> Value {
    let metadata = json!({"labels": {GANG: gang}, "annotations": {GANG_SIZE: size.to_string()}});
    pod(&format!("{gang}{index}"), cpus).with(json!({"metadata": metadata}))
}

pub fn gang(name: &str, size: u32, cpus: u32) -> Vec<Value> {
    (0..size).map(|index| member(name, index, size, cpus)).collect()
}

pub fn indexed_job(name: &str, width: u32, cpus: u32) -> Value {
    let template = json!({"metadata": {}, "spec": pod("", cpus)["spec"]});
    let spec = json!({"parallelism": width, "completions": width, "completionMode": "Indexed", "suspend": false, "template": template});
    object("batch/v1", "Job", name, spec)
}

pub fn node(name: &str, rack: &str, cpus: u32) -> Value {
    let room = json!({"cpu": cpus.to_string(), "memory": "64Gi", "pods": "110"});
    let status = json!({"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": "True"}]});
    object("v1", "Node", name, json!({})).with(json!({"metadata": {"labels": {RACK: rack}}, "status": status}))
}

pub fn taint(key: &str, effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": effect}]}})
}

/// A policy that sets every default.
pub fn full_policy() -> Value {
    let spec = json!({
        "gang": {"jobs": "Indexed", "minCount": 2},
        "topologyKey": RACK,
        "disruptionMode": "Group",
        "priorityClassName": "batch",
        "resourceClaims": [
            {"name": "gpu", "resourceClaimTemplateName": "one-gpu", "scope": "Pod"},
            {"name": "fabric", "resourceClaimTemplateName": "fabric", "scope": "Group"},
        ],
    });
    ours("WorkloadPolicy", "all", spec)
}

pub fn devices(class: &str, count: u64) -> Value {
    json!({"devices": {"requests": [{"name": "it", "exactly": {"deviceClassName": class, "count": count}}]}})
}

/// A cluster with [`full_policy`] and everything that it names.
pub fn with_defaults(served: Option<&'static str>) -> Cluster {
    let mut cluster = Cluster::serving(served);
    cluster.queue("default", json!({"maxRunTime": "1h"}));
    cluster.put(full_policy());
    cluster.put(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "batch"}, "value": 7}));
    for name in ["one-gpu", "fabric"] {
        cluster.put(object("resource.k8s.io/v1", "ResourceClaimTemplate", name, json!({"spec": devices(name, 1)})));
    }
    (1..=4).for_each(|n| cluster.put(node(&format!("node-{n}"), "a", 16)));
    cluster
}
