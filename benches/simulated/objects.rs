//! The simulated cluster's objects, written on demand from the recorded pod and Job.
//!
//! Each Job has 10 pods, and each namespace has 15 Jobs and one full Queue. Ten Queues share a Pool of 50 nodes.

use std::{collections::HashMap, fmt::Write};

use anyhow::Result;
use serde_json::{Value, json};

use super::Kubelets;
use crate::recorded;

pub const PODS_A_NODE: usize = 30;
const PODS_A_JOB: usize = 10;
const JOBS_A_QUEUE: usize = 15;
const QUEUES_A_POOL: usize = 10;
const PODS_A_POOL: usize = PODS_A_JOB * JOBS_A_QUEUE * QUEUES_A_POOL;
const NODES_A_POOL: usize = PODS_A_POOL / PODS_A_NODE;
const POOL_LABEL: &str = "example.com/pool";
const THEN: &str = "2026-01-01T00:00:00Z";

#[derive(Clone, Copy)]
pub struct Size {
    /// A multiple of 50.
    pub nodes: usize,
    /// Of each queue's 15 Jobs, 2 wait and 1 has finished. Otherwise all run.
    pub backlog: bool,
    /// The size of the `env` block of waiting and finished pods.
    pub env_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Waiting,
    Finished,
}

impl Size {
    pub fn pods(self) -> usize {
        self.nodes * PODS_A_NODE
    }

    pub fn queues(self) -> usize {
        self.pods() / PODS_A_JOB / JOBS_A_QUEUE
    }

    pub fn running(self) -> usize {
        self.count(Phase::Running)
    }

    pub fn waiting(self) -> usize {
        self.count(Phase::Waiting)
    }

    /// The index of the first running pod from `index` on, going round at the end.
    pub fn running_from(self, mut index: usize) -> usize {
        while self.phase(index / PODS_A_JOB) != Phase::Running {
            index += 1;
        }
        index % self.pods()
    }

    fn count(self, phase: Phase) -> usize {
        (0..JOBS_A_QUEUE).filter(|job| self.phase(*job) == phase).count() * PODS_A_JOB * self.queues()
    }

    fn phase(self, job: usize) -> Phase {
        match job % JOBS_A_QUEUE {
            0 if self.backlog => Phase::Finished,
            13.. if self.backlog => Phase::Waiting,
            _ => Phase::Running,
        }
    }
}

type Writer = dyn Fn(usize, &mut String) + Send + Sync;

pub struct Collection {
    pub count: usize,
    /// Appends the JSON of the object at an index.
    pub write: Box<Writer>,
}

fn collection(count: usize, object: impl Fn(usize) -> Value + Send + Sync + 'static) -> Collection {
    Collection { count, write: Box::new(move |index, page| page.push_str(&object(index).to_string())) }
}

/// By the last segment of their path.
pub fn collections(size: Size, kubelets: &Kubelets) -> Result<HashMap<&'static str, Collection>> {
    let cpus = size.running() / size.queues();
    let ours = |kind, metadata, spec| json!({"apiVersion": "stallgate.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
    let queue = move |index: usize| {
        let mut metadata = metadata("default", 1, index);
        metadata["namespace"] = format!("team-{index}").into();
        let pool = format!("pool-{}", index / QUEUES_A_POOL);
        ours(
            "Queue",
            metadata,
            json!({"quota": {"cpu": cpus, "memory": "1Ti"}, "guaranteed": {"cpu": cpus / 2}, "pool": pool}),
        )
    };
    let pool = move |index: usize| {
        let name = format!("pool-{index}");
        ours("Pool", metadata(&name, 2, index), json!({"nodeSelector": {POOL_LABEL: name}}))
    };
    let namespace = |index: usize| {
        let mut metadata = metadata(&format!("team-{index}"), 3, index);
        metadata["labels"] = json!({"kubernetes.io/metadata.name": metadata["name"], "stallgate.dev/enabled": "true"});
        json!({"metadata": metadata, "status": {"phase": "Active"}})
    };
    let mut all = HashMap::from([
        ("pods", pods(size)?),
        ("jobs", jobs(size)?),
        ("nodes", nodes(size, kubelets)),
        ("namespaces", collection(size.queues(), namespace)),
        ("queues", collection(size.queues(), queue)),
        ("pools", collection(size.queues() / QUEUES_A_POOL, pool)),
    ]);
    let empty = "limitranges resourcequotas priorityclasses pressurepolicies workloadpolicies resourceclaims \
                 resourceclaimtemplates deviceclasses poddisruptionbudgets persistentvolumeclaims daemonsets \
                 persistentvolumes resourceslices deployments statefulsets cronjobs";
    all.extend(empty.split(' ').map(|name| (name, collection(0, |_| Value::Null))));
    Ok(all)
}

pub fn node_name(index: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", index / 250, index % 250)
}

fn uid(kind: usize, index: usize) -> String {
    format!("{:08x}-{kind:04x}-4000-8000-{index:012x}", (index as u32).wrapping_mul(2_654_435_761))
}

fn metadata(name: &str, kind: usize, index: usize) -> Value {
    json!({"name": name, "uid": uid(kind, index), "resourceVersion": "1", "generation": 1, "creationTimestamp": THEN})
}

/// JSON text with `@name@` holes. Filling it is fast enough that the simulator is not what a list waits for.
struct Template(Vec<String>);

impl Template {
    fn new(mut object: Value, changes: &[Value]) -> Self {
        changes.iter().for_each(|change| json_patch::merge(&mut object, change));
        Self(object.to_string().split('@').map(str::to_owned).collect())
    }

    fn fill(&self, page: &mut String, job: usize, index: usize, node: usize) {
        for (position, piece) in self.0.iter().enumerate() {
            // Writing to a String cannot fail.
            let _ = match piece.as_str() {
                text if position % 2 == 0 => page.write_str(text),
                "namespace" => write!(page, "team-{}", job / JOBS_A_QUEUE),
                "pool" => write!(page, "pool-{}", job / JOBS_A_QUEUE / QUEUES_A_POOL),
                "job" => write!(page, "train-{job}"),
                "job-uid" => page.write_str(&uid(4, job)),
                "uid" => page.write_str(&uid(5, index)),
                "member" => write!(page, "{}", index % PODS_A_JOB),
                "serial" => write!(page, "{index:06}"),
                "memory" => write!(page, "{}Mi", 256 + job % 64 * 64),
                "node" => page.write_str(&node_name(node)),
                hole => unreachable!("the templates have no hole called {hole}"),
            };
        }
    }
}

fn pods(size: Size) -> Result<Collection> {
    let mut pod = recorded(crate::POD_REVIEW)?["request"]["object"].take();
    let resources = json!({"requests": {"cpu": "1", "memory": "@memory@"}});
    pod["spec"]["containers"][0]["resources"] = resources.clone();
    pod["metadata"]["ownerReferences"][0]["name"] = "@job@".into();
    pod["metadata"]["ownerReferences"][0]["uid"] = "@job-uid@".into();
    let mut large = pod.clone();
    if size.env_bytes > 0 {
        let variable = |index| json!({"name": format!("SETTING_{index}"), "value": "x".repeat(256)});
        large["spec"]["containers"][0]["env"] = (0..size.env_bytes / 256).map(variable).collect();
    }
    let arrival = format!("{:.0}", jiff::Timestamp::now()).replace('Z', ".@serial@Z");
    let common = json!({
        "metadata": {
            "name": "@job@-@member@-@serial@", "generateName": "@job@-@member@-", "namespace": "@namespace@",
            "uid": "@uid@", "resourceVersion": "1@serial@", "generation": 1, "creationTimestamp": THEN,
            "labels": {
                "batch.kubernetes.io/controller-uid": "@job-uid@", "controller-uid": "@job-uid@",
                "batch.kubernetes.io/job-name": "@job@", "job-name": "@job@",
                "batch.kubernetes.io/job-completion-index": "@member@", "stallgate.dev/queue": "default",
            },
            "annotations": {"batch.kubernetes.io/job-completion-index": "@member@", "stallgate.dev/arrival": arrival},
        },
        "spec": {"schedulingGroup": null},
    });
    let placed = |phase: &str, state: Value| {
        let types = [
            "stallgate.dev/Admitted",
            "PodReadyToStartContainers",
            "Initialized",
            "Ready",
            "ContainersReady",
            "PodScheduled",
        ];
        let marks = json!({
            "stallgate.dev/released-by": "stallgate-7d9c6b5f4-x2x8k_4f1c9a7e", "stallgate.dev/released-term": "1",
            "stallgate.dev/released-at": arrival, "stallgate.dev/released-pool": "@pool@",
        });
        json!({
            "metadata": {"generation": 2, "annotations": marks},
            "spec": {"nodeName": "@node@", "nodeSelector": {POOL_LABEL: "@pool@"}},
            "status": {
                "phase": phase, "qosClass": "Burstable", "startTime": THEN, "hostIP": "127.0.0.1", "podIP": "127.0.0.1",
                "conditions": types.map(|kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": THEN})),
                "containerStatuses": [{
                    "name": "main", "image": "busybox", "containerID": "containerd://@uid@", "ready": true, "restartCount": 0,
                    "state": state, "resources": resources, "allocatedResources": resources["requests"],
                }],
            },
        })
    };
    let gated = json!({
        "spec": {"schedulingGates": [{"name": "stallgate.dev/queue"}]},
        "status": {
            "phase": "Pending", "qosClass": "Burstable",
            "conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "lastTransitionTime": THEN}],
        },
    });
    let running = Template::new(pod, &[common.clone(), placed("Running", json!({"running": {"startedAt": THEN}}))]);
    let waiting = Template::new(large.clone(), &[common.clone(), gated]);
    let ended = json!({"terminated": {"exitCode": 0, "startedAt": THEN, "finishedAt": THEN}});
    let finished = Template::new(large, &[common, placed("Succeeded", ended)]);
    let write = move |index: usize, page: &mut String| {
        let template = match size.phase(index / PODS_A_JOB) {
            Phase::Running => &running,
            Phase::Waiting => &waiting,
            Phase::Finished => &finished,
        };
        let node = index / PODS_A_POOL * NODES_A_POOL + index % NODES_A_POOL;
        template.fill(page, index / PODS_A_JOB, index, node);
    };
    Ok(Collection { count: size.pods(), write: Box::new(write) })
}

fn jobs(size: Size) -> Result<Collection> {
    let job = recorded(crate::JOB_REVIEW)?["request"]["object"].take();
    let own = json!({
        "metadata": {
            "name": "@job@", "namespace": "@namespace@", "uid": "@job-uid@", "resourceVersion": "1", "generation": 1,
            "creationTimestamp": THEN,
        },
        "spec": {"parallelism": PODS_A_JOB, "completions": PODS_A_JOB},
    });
    let active = Template::new(job.clone(), &[own.clone(), json!({"status": {"active": PODS_A_JOB}})]);
    let complete = json!({"status": {"succeeded": PODS_A_JOB, "conditions": [{"type": "Complete", "status": "True"}]}});
    let complete = Template::new(job, &[own, complete]);
    let write = move |index: usize, page: &mut String| {
        if size.phase(index) == Phase::Finished { &complete } else { &active }.fill(page, index, 0, 0);
    };
    Ok(Collection { count: size.pods() / PODS_A_JOB, write: Box::new(write) })
}

fn nodes(size: Size, kubelets: &Kubelets) -> Collection {
    let port = kubelets.ports();
    let image = |index| json!({"names": [format!("registry.example/team/image-{index}:{}", "f".repeat(64))], "sizeBytes": 1 << 28});
    let images: Value = (0..30).map(image).collect();
    collection(size.nodes, move |index| {
        let name = node_name(index);
        let mut metadata = metadata(&name, 6, index);
        metadata["labels"] = json!({
            "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": "m7i.16xlarge", "topology.kubernetes.io/region": "eu-west-1",
            "topology.kubernetes.io/zone": format!("zone-{}", index % 3), "example.com/rack": format!("rack-{}", index / 40),
            POOL_LABEL: format!("pool-{}", index / NODES_A_POOL),
        });
        let room = json!({"cpu": "64", "memory": "256Gi", "ephemeral-storage": "500Gi", "pods": "110"});
        let condition = |kind, status, reason| json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": THEN});
        // As an earlier leader left it. Writes are forgotten here, so any other verdict would be written for ever.
        let mut calm = condition("stallgate.dev/Stalled", "False", "Calm");
        calm["message"] = "no sustained stall or pressure".into();
        json!({"metadata": metadata, "spec": {}, "status": {
            "capacity": room, "allocatable": room, "images": images,
            "conditions": [condition("Ready", "True", "KubeletReady"), calm],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port(index)}},
        }})
    })
}
