//! Other projects' objects, and stand-ins for their controllers. Every pod asks for one CPU.

mod controllers;

use serde_json::{Value, json};

pub use self::controllers::wanted_by;
use crate::{
    Lab,
    build::{self, Edit},
    text,
};

/// Those that have a stand-in.
pub const KINDS: [(&str, &str); 8] = [
    ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("trainer.kubeflow.org/v1alpha1", "TrainJob"),
    ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
    ("kubeflow.org/v1", "PyTorchJob"),
    ("kubeflow.org/v2beta1", "MPIJob"),
    ("ray.io/v1", "RayCluster"),
    ("ray.io/v1", "RayJob"),
    ("argoproj.io/v1alpha1", "Workflow"),
];

fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let (api_version, _) = KINDS.iter().find(|(_, known)| *known == kind).expect("a kind with a stand-in");
    build::object(api_version, kind, namespace, name).merge(json!({"spec": spec}))
}

pub fn template(restart_policy: &str) -> Value {
    json!({"spec": build::pod("", "", "1")["spec"]}).merge(json!({"spec": {"restartPolicy": restart_policy}}))
}

/// One replicated Job for each name, which runs so many pods.
pub fn job_set(namespace: &str, name: &str, jobs: &[(&str, u32)]) -> Value {
    let job = |(name, pods): &(&str, u32)| {
        let spec = json!({"parallelism": pods, "completions": pods, "template": template("OnFailure")});
        json!({"name": name, "template": {"spec": spec}})
    };
    object("JobSet", namespace, name, json!({"replicatedJobs": jobs.iter().map(job).collect::<Vec<_>>()}))
}

pub fn train_job(namespace: &str, name: &str, nodes: u32) -> Value {
    let trainer = json!({"numNodes": nodes, "resourcesPerNode": {"requests": {"cpu": "1"}}});
    object("TrainJob", namespace, name, json!({"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer}))
}

pub fn leader_worker_set(namespace: &str, name: &str, groups: u32, size: u32) -> Value {
    let templates = json!({"size": size, "workerTemplate": template("Always")});
    object("LeaderWorkerSet", namespace, name, json!({"replicas": groups, "leaderWorkerTemplate": templates}))
}

fn replicas(count: u32) -> Value {
    json!({"replicas": count, "restartPolicy": "OnFailure", "template": template("OnFailure")})
}

pub fn pytorch_job(namespace: &str, name: &str, workers: u32) -> Value {
    let specs = json!({"Master": replicas(1), "Worker": replicas(workers)});
    object("PyTorchJob", namespace, name, json!({"pytorchReplicaSpecs": specs}))
}

pub fn mpi_job(namespace: &str, name: &str, workers: u32) -> Value {
    let specs = json!({"Launcher": replicas(1), "Worker": replicas(workers)});
    object("MPIJob", namespace, name, json!({"mpiReplicaSpecs": specs, "runPolicy": {"cleanPodPolicy": "Running"}}))
}

pub fn ray_cluster(namespace: &str, name: &str, workers: u32) -> Value {
    let group = json!({"groupName": "small", "replicas": workers, "minReplicas": 0, "template": template("Always")});
    let spec = json!({"headGroupSpec": {"template": template("Always")}, "workerGroupSpecs": [group]});
    object("RayCluster", namespace, name, spec)
}

pub fn ray_job(namespace: &str, name: &str, workers: u32) -> Value {
    let spec = json!({
        "rayClusterSpec": ray_cluster("", "", workers)["spec"],
        "submitterPodTemplate": template("Never"),
        "shutdownAfterJobFinishes": true,
    });
    object("RayJob", namespace, name, spec).merge(json!({"status": {"rayClusterName": format!("{name}-cluster")}}))
}

/// One template for each step.
pub fn workflow(namespace: &str, name: &str, steps: &[&str]) -> Value {
    let step = |name: &&str| json!({"name": name, "container": template("Never")["spec"]["containers"][0]});
    object("Workflow", namespace, name, json!({"templates": steps.iter().map(step).collect::<Vec<_>>()}))
}

/// The kind and the name.
pub fn key(object: &Value) -> (String, String) {
    (text(&object["kind"]).into(), text(&object["metadata"]["name"]).into())
}

/// One round of the stand-ins, and of the garbage collector, over the objects of a namespace: what to create, and what to delete.
pub fn reconcile(existing: &[Value]) -> (Vec<Value>, Vec<&Value>) {
    let wanted: Vec<_> = existing.iter().flat_map(|object| wanted_by(object, existing)).collect();
    let is_unwanted = |object: &&Value| {
        let owner = &object["metadata"]["ownerReferences"][0];
        let is_of_leader = object["kind"] == "StatefulSet" && owner["kind"] == "Pod";
        let is_ours = is_of_leader || KINDS.iter().any(|(_, kind)| owner["kind"] == *kind);
        let is_same =
            |it: &Value| key(it) == key(object) && it["metadata"]["ownerReferences"][0]["uid"] == owner["uid"];
        is_ours && !wanted.iter().any(is_same)
    };
    let unwanted = existing.iter().filter(is_unwanted).collect();
    let missing = wanted.into_iter().filter(|wanted| existing.iter().all(|object| key(object) != key(wanted)));
    (missing.collect(), unwanted)
}

impl Lab {
    /// Serves [`KINDS`], with any fields.
    pub fn add_framework_kinds(&self) {
        for (api_version, kind) in KINDS {
            let (group, version) = api_version.split_once('/').expect("a group and a version");
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let spec = json!({
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            });
            let name = format!("{plural}.{group}");
            let definition = build::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name);
            self.api.create(&definition.merge(json!({"spec": spec}))).ok();
        }
        self.wait_until("the frameworks' kinds are served", 60, || KINDS.iter().all(|(_, kind)| self.api.serves(kind)));
    }

    /// One round of the stand-ins, in every namespace. What is refused is tried again in the next.
    pub fn run_stand_ins(&self) {
        let mut by_namespace = std::collections::BTreeMap::<String, Vec<Value>>::new();
        // Children come first, so that none is listed without its owner.
        for kind in ["Pod", "Job", "StatefulSet"].into_iter().chain(KINDS.map(|(_, kind)| kind)) {
            for object in self.api.list(kind, "") {
                let namespace = text(&object["metadata"]["namespace"]).into();
                let typed = json!({"kind": kind, "apiVersion": self.api.version_of(kind)});
                by_namespace.entry(namespace).or_default().push(object.merge(typed));
            }
        }
        for (namespace, existing) in &by_namespace {
            let (missing, unwanted) = reconcile(existing);
            for (kind, name) in unwanted.into_iter().map(key) {
                self.api.delete(&kind, namespace, &name);
            }
            for object in missing {
                self.api.create(&object);
            }
        }
    }
}
