//! What each framework's controller makes, and when: the same kinds, owners, labels and order as the real one.

use serde_json::{Value, json};

use super::{job_set, object, template};
use crate::{
    build::{self, Edit},
    items, text,
};

/// An object, among the others of its namespace.
struct Parent<'a> {
    object: &'a Value,
    name: &'a str,
    spec: &'a Value,
    existing: &'a [Value],
}

/// The objects that this one's controller wants now. `existing` has those of its namespace.
pub fn wanted_by(object: &Value, existing: &[Value]) -> Vec<Value> {
    let parent = Parent { object, name: text(&object["metadata"]["name"]), spec: &object["spec"], existing };
    match text(&object["kind"]) {
        "JobSet" => parent.job_set(),
        "TrainJob" => parent.train_job(),
        "LeaderWorkerSet" => parent.leader_worker_set(),
        "PyTorchJob" => parent.pytorch_job(),
        "MPIJob" => parent.mpi_job(),
        "RayCluster" => parent.ray_cluster(),
        "RayJob" => parent.ray_job(),
        "Workflow" => parent.workflow(),
        _ => Vec::new(),
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(1)
}

fn holds(object: &Value, condition: &str) -> bool {
    build::condition(object, condition)["status"] == "True"
}

fn owned_by(child: Value, owner: &Value) -> Value {
    let (metadata, namespace) = (&owner["metadata"], &owner["metadata"]["namespace"]);
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"],
        "controller": true,
    });
    child.merge(json!({"metadata": {"namespace": namespace, "ownerReferences": [reference]}}))
}

fn labelled(object: &Value, labels: &Value) -> Value {
    object.clone().merge(json!({"metadata": {"labels": labels}}))
}

impl Parent<'_> {
    fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        self.existing.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
    }

    fn ready_pods(&self, key: &str, value: &str) -> u64 {
        let pods = self.existing.iter().filter(|it| it["kind"] == "Pod" && it["metadata"]["labels"][key] == value);
        pods.filter(|pod| holds(pod, "Ready")).count() as u64
    }

    fn is_complete(&self, job: &str) -> bool {
        self.find("Job", job).is_some_and(|job| holds(job, "Complete"))
    }

    fn pod(&self, name: &str, template: &Value, labels: &Value) -> Value {
        owned_by(labelled(template, labels).merge(build::object("v1", "Pod", "", name)), self.object)
    }

    fn job(&self, name: &str, spec: Value) -> Value {
        owned_by(build::object("batch/v1", "Job", "", name).merge(json!({"spec": spec})), self.object)
    }

    fn job_set(&self) -> Vec<Value> {
        let all = items(&self.spec["replicatedJobs"]);
        let names = |of: &Value| -> Vec<_> {
            (0..number(&of["replicas"])).map(|index| format!("{}-{}-{index}", self.name, text(&of["name"]))).collect()
        };
        let has_reached = |of: &Value, status: &Value| {
            let pods = number(&of["template"]["spec"]["parallelism"]);
            let is_ready = |job: &str| self.ready_pods("batch.kubernetes.io/job-name", job) == pods;
            names(of).iter().all(|job| self.is_complete(job) || (status == "Ready" && is_ready(job)))
        };
        let is_met = |on: &Value| all.iter().any(|of| of["name"] == on["name"] && has_reached(of, &on["status"]));
        let in_order = self.spec["startupPolicy"]["startupPolicyOrder"] == "InOrder";
        let mut jobs = Vec::new();
        for (position, replicated) in all.iter().enumerate() {
            let is_its_turn = !in_order || all[..position].iter().all(|of| has_reached(of, &"Ready".into()));
            let is_due = is_its_turn && items(&replicated["dependsOn"]).iter().all(is_met);
            let labels = json!({
                "jobset.sigs.k8s.io/jobset-name": self.name,
                "jobset.sigs.k8s.io/replicatedjob-name": replicated["name"],
                "jobset.sigs.k8s.io/restart-attempt": self.object["status"]["restarts"].as_u64().unwrap_or(0).to_string(),
            });
            let spec = &replicated["template"]["spec"];
            let spec = spec
                .clone()
                .merge(json!({"completionMode": "Indexed", "template": labelled(&spec["template"], &labels)}));
            for name in names(replicated).iter().filter(|name| is_due || self.find("Job", name).is_some()) {
                jobs.push(labelled(&self.job(name, spec.clone()), &labels));
            }
        }
        jobs
    }

    /// With the runtime `torch-distributed`.
    fn train_job(&self) -> Vec<Value> {
        let trainer = &self.spec["trainer"];
        let mut set = job_set("", self.name, &[("node", number(&trainer["numNodes"]) as u32)]);
        let pod = &mut set["spec"]["replicatedJobs"][0]["template"]["spec"]["template"];
        pod["spec"]["containers"][0]["resources"] = trainer["resourcesPerNode"].clone();
        vec![owned_by(set, self.object)]
    }

    /// One StatefulSet has all the leaders, and each leader owns a StatefulSet of its workers. LeaderWorkerSet's own webhook
    /// is taken to run after stallgate's, so a leader has no group index.
    fn leader_worker_set(&self) -> Vec<Value> {
        let templates = &self.spec["leaderWorkerTemplate"];
        let (size, groups) = (number(&templates["size"]), number(&self.spec["replicas"]));
        let set = |name: &str, replicas: u64, template: &Value, (key, index): (&str, u64)| {
            let labels = json!({
                "leaderworkerset.sigs.k8s.io/name": self.name,
                "leaderworkerset.sigs.k8s.io/template-revision-hash": "1",
                format!("leaderworkerset.sigs.k8s.io/{key}"): index.to_string(),
            });
            let template =
                labelled(template, &labels).pod_annotation("leaderworkerset.sigs.k8s.io/size", &size.to_string());
            let spec = json!({
                "replicas": replicas, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels},
                "template": template,
            });
            build::object("apps/v1", "StatefulSet", "", name).merge(json!({"spec": spec}))
        };
        let of_leader = templates.get("leaderTemplate").unwrap_or(&templates["workerTemplate"]);
        let mut sets = vec![owned_by(set(self.name, groups, of_leader, ("worker-index", 0)), self.object)];
        for group in 0..groups {
            let name = format!("{}-{group}", self.name);
            let Some(leader) = self.find("Pod", &name) else { continue };
            if self.spec["startupPolicy"] != "LeaderReady" || holds(leader, "Ready") {
                sets.push(owned_by(set(&name, size - 1, &templates["workerTemplate"], ("group-index", group)), leader));
            }
        }
        sets
    }

    fn kubeflow_labels(&self, key: &str, role: &str) -> Value {
        json!({"training.kubeflow.org/job-name": self.name, format!("training.kubeflow.org/{key}"): role})
    }

    fn kubeflow_pods(&self, replicas: &Value, key: &str, role: &str) -> Vec<Value> {
        let template = replicas["template"].clone().pod_spec(json!({"restartPolicy": replicas["restartPolicy"]}));
        let pod =
            |index| self.pod(&format!("{}-{role}-{index}", self.name), &template, &self.kubeflow_labels(key, role));
        (0..number(&replicas["replicas"])).map(pod).collect()
    }

    fn pytorch_job(&self) -> Vec<Value> {
        let specs = self.spec["pytorchReplicaSpecs"].as_object().into_iter().flatten();
        specs.flat_map(|(role, replicas)| self.kubeflow_pods(replicas, "replica-type", &role.to_lowercase())).collect()
    }

    /// The launcher is a Job, and the workers are pods.
    fn mpi_job(&self) -> Vec<Value> {
        let (specs, name) = (&self.spec["mpiReplicaSpecs"], format!("{}-launcher", self.name));
        let mut children = self.kubeflow_pods(&specs["Worker"], "job-role", "worker");
        let are_ready = self.ready_pods("training.kubeflow.org/job-name", self.name) == children.len() as u64;
        if self.is_complete(&name) && self.spec["runPolicy"]["cleanPodPolicy"] == "Running" {
            children.clear();
        }
        if self.spec["launcherCreationPolicy"] != "WaitForWorkersReady"
            || are_ready
            || self.find("Job", &name).is_some()
        {
            let template = labelled(&specs["Launcher"]["template"], &self.kubeflow_labels("job-role", "launcher"));
            children
                .push(self.job(&name, json!({"template": template.pod_spec(json!({"restartPolicy": "OnFailure"}))})));
        }
        children
    }

    fn ray_cluster(&self) -> Vec<Value> {
        let labels = |node_type: &str, group: &Value| json!({"ray.io/cluster": self.name, "ray.io/node-type": node_type, "ray.io/group": group});
        let head = &self.spec["headGroupSpec"]["template"];
        let mut pods = vec![self.pod(&format!("{}-head", self.name), head, &labels("head", &"headgroup".into()))];
        for workers in items(&self.spec["workerGroupSpecs"]) {
            for index in 0..number(&workers["replicas"]) {
                let name = format!("{}-{}-worker-{index}", self.name, text(&workers["groupName"]));
                pods.push(self.pod(&name, &workers["template"], &labels("worker", &workers["groupName"])));
            }
        }
        pods
    }

    /// The submitter is a Job, which is made once every pod of the cluster is ready.
    fn ray_job(&self) -> Vec<Value> {
        let (name, spec) = (format!("{}-cluster", self.name), &self.spec["rayClusterSpec"]);
        let pods = 1 + items(&spec["workerGroupSpecs"]).iter().map(|group| number(&group["replicas"])).sum::<u64>();
        let mut children = Vec::new();
        if !(self.is_complete(self.name) && self.spec["shutdownAfterJobFinishes"] == true) {
            children.push(owned_by(object("RayCluster", "", &name, spec.clone()), self.object));
        }
        if self.ready_pods("ray.io/cluster", &name) == pods || self.find("Job", self.name).is_some() {
            let usual = template("Never").resource("requests", "cpu", "500m").resource("requests", "memory", "200Mi");
            children.push(
                self.job(self.name, json!({"template": self.spec.get("submitterPodTemplate").unwrap_or(&usual)})),
            );
        }
        children
    }

    /// Runs one pod of each template that has a container, all at once.
    fn workflow(&self) -> Vec<Value> {
        let pod = |step: &Value| {
            let container = step["container"].clone().merge(json!({"name": "main"}));
            let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
            let name = format!("{}-{}", self.name, text(&step["name"]));
            self.pod(&name, &template, &json!({"workflows.argoproj.io/workflow": self.name}))
        };
        items(&self.spec["templates"]).iter().filter(|step| step["container"].is_object()).map(pod).collect()
    }
}
