//! A leader's core in this process, with one pool of nodes. The benchmark plays the API server and kube-scheduler.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use lab::{build, build::Edit, text};
use serde_json::{Value, json};
use stallgate::offline::Core;

use crate::simulated::PODS_A_NODE;

const POOL_LABEL: &str = "example.com/pool";
pub const POOL: &str = "fleet";
pub const RACK: &str = "example.com/rack";
pub const BLOCK: &str = "example.com/block";
const NODES_A_RACK: usize = 20;
const NODES_A_BLOCK: usize = 250;
const PODS_AN_OWNER: usize = 10;
const PATIENCE_SECONDS: f64 = 600.0;
const START: Duration = Duration::from_secs(1_800_000_000);

#[derive(Clone, Copy, Debug)]
pub enum Owner {
    ReplicaSet,
    Job,
}

pub struct Cluster {
    pub core: Core,
    pub now: Duration,
    nodes: usize,
    revision: u64,
}

/// What some cycles decided, and what they cost in seconds.
#[derive(Default)]
pub struct Planned {
    pub actions: Vec<Value>,
    pub total: f64,
    pub longest_cycle: f64,
}

impl Planned {
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.actions.iter().filter(move |action| action["action"] == kind)
    }
}

impl Cluster {
    pub fn new(nodes: usize, cpu_a_node: &str) -> Result<Self> {
        Self::with(nodes, cpu_a_node, json!({}), |_| json!({}))
    }

    /// With more in the pool's spec, and more labels on each node.
    pub fn with(nodes: usize, cpu_a_node: &str, pool: Value, labels_of: fn(usize) -> Value) -> Result<Self> {
        let mut cluster = Self { core: Core::default(), now: START, nodes, revision: 0 };
        cluster.core.lead();
        cluster.core.relist("Pod", &[], START);
        let pool = json!({"nodeSelector": {POOL_LABEL: POOL}, "reclaimAfter": "1m"}).merge(pool);
        cluster.create(build::pool(POOL, pool))?;
        for index in 0..nodes {
            let room = json!({"cpu": cpu_a_node, "memory": "256Gi", "pods": "110"});
            let status =
                json!({"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": "True"}]});
            let (rack, block) = ((index / NODES_A_RACK).to_string(), (index / NODES_A_BLOCK).to_string());
            let labels =
                json!({POOL_LABEL: POOL, "kubernetes.io/hostname": node_name(index), RACK: rack, BLOCK: block})
                    .merge(labels_of(index));
            let node = build::object("v1", "Node", "", &node_name(index));
            cluster.create(node.merge(json!({"metadata": {"labels": labels}, "status": status})))?;
        }
        Ok(cluster)
    }

    /// Creates an enabled namespace with a Queue in the pool, and returns both.
    pub fn add_queue(&mut self, namespace: &str, spec: Value) -> Result<[Value; 2]> {
        let enabled = json!({"metadata": {"labels": {"stallgate.dev/enabled": "true"}}});
        Ok([
            self.create(build::object("v1", "Namespace", "", namespace).merge(enabled))?,
            self.create(build::queue(namespace, "default", json!({"pool": POOL}).merge(spec)))?,
        ])
    }

    /// Gives an object what the API server adds to a new one. The core does not hear of it yet.
    pub fn stamped(&mut self, object: Value) -> Value {
        self.revision += 1;
        let (uid, created) = (format!("uid-{}", self.revision), format!("{:.0}", self.timestamp()));
        self.changed(object, json!({"metadata": {"uid": uid, "creationTimestamp": created, "generation": 1}}))
    }

    /// The next version of an object. The core does not hear of it yet.
    pub fn changed(&mut self, object: Value, change: Value) -> Value {
        self.revision += 1;
        object.merge(change).merge(json!({"metadata": {"resourceVersion": self.revision.to_string()}}))
    }

    /// A pod as the webhooks leave it. The core does not hear of it yet.
    pub fn gated(&mut self, pod: Value) -> Value {
        self.now += Duration::from_micros(1);
        let marks = json!({
            "labels": {"stallgate.dev/queue": "default"},
            "annotations": {"stallgate.dev/arrival": self.timestamp()},
        });
        let spec = json!({"schedulingGates": [{"name": "stallgate.dev/queue"}]});
        self.stamped(pod.merge(json!({"metadata": marks, "spec": spec, "status": {"phase": "Pending"}})))
    }

    /// `pod` after the patch of its `release`.
    pub fn released(&mut self, mut pod: Value, release: &Value) -> Result<Value> {
        let patch: json_patch::Patch = serde_json::from_value(release["patch"].clone())?;
        json_patch::patch(&mut pod, &patch)?;
        ensure!(pod["spec"]["nodeSelector"][POOL_LABEL] == POOL, "a release does not confine its pod to the pool");
        Ok(self.changed(pod, json!({"metadata": {"generation": 2}})))
    }

    pub fn running(&mut self, pod: Value, node: usize) -> Value {
        let status = json!({"phase": "Running", "startTime": format!("{:.0}", self.timestamp())});
        self.changed(pod, json!({"spec": {"nodeName": node_name(node)}, "status": status}))
    }

    pub fn succeeded(&mut self, pod: Value) -> Value {
        self.changed(pod, json!({"status": {"phase": "Succeeded"}}))
    }

    pub fn apply(&mut self, object: &Value) -> Result<()> {
        self.core.apply(object, self.now).map_err(|error| anyhow!(error))
    }

    pub fn create(&mut self, object: Value) -> Result<Value> {
        let object = self.stamped(object);
        self.apply(&object)?;
        Ok(object)
    }

    pub fn submit(&mut self, pod: Value) -> Result<Value> {
        let pod = self.gated(pod);
        self.apply(&pod)?;
        Ok(pod)
    }

    /// Runs and times cycles until no work is left.
    pub fn plan(&mut self, planned: &mut Planned) {
        loop {
            let start = Instant::now();
            let actions = self.core.cycle(self.now);
            let took = start.elapsed().as_secs_f64();
            planned.total += took;
            planned.longest_cycle = planned.longest_cycle.max(took);
            planned.actions.extend(actions);
            if self.core.wake_at().is_none_or(|at| at > self.now) {
                return;
            }
            assert!(planned.total < PATIENCE_SECONDS, "the scheduler never runs out of work");
        }
    }

    /// Submits `pods`, all of which must be released at once, and runs the first on node 0, the second on node 1 and so on.
    pub fn start(&mut self, pods: Vec<Value>) -> Result<Vec<Value>> {
        let pods = pods.into_iter().map(|pod| self.submit(pod)).collect::<Result<Vec<_>>>()?;
        let actions = self.core.plan(self.now);
        let releases = releases_by_uid(&actions);
        let mut running = Vec::new();
        for (node, pod) in pods.into_iter().enumerate() {
            let release = releases.get(text(&pod["metadata"]["uid"])).context("a pod that fits was not released")?;
            let pod = self.released(pod, release)?;
            let pod = self.running(pod, node);
            self.apply(&pod)?;
            running.push(pod);
        }
        Ok(running)
    }

    /// Runs 30 pods of 1 CPU on every node, in rounds of one on each, so that no node's pods are all the newest. A pod
    /// is named `pod-ROUND-NODE`. Returns the last round.
    pub fn fill(&mut self, namespace: &str, owner: Owner) -> Result<Vec<Value>> {
        let mut last_round = Vec::new();
        for round in 0..PODS_A_NODE {
            let (mut pods, mut owned) = (Vec::new(), Value::Null);
            for node in 0..self.nodes {
                if node % PODS_AN_OWNER == 0 {
                    owned = self.add_owner(namespace, &format!("owner-{round}-{node}"), owner)?;
                }
                pods.push(build::pod(namespace, &format!("pod-{round}-{node}"), "1").merge(owned.clone()));
            }
            last_round = self.start(pods)?;
            self.now += Duration::from_secs(2);
        }
        Ok(last_round)
    }

    /// Returns what the owner's controller puts on each of its pods.
    fn add_owner(&mut self, namespace: &str, name: &str, owner: Owner) -> Result<Value> {
        let (object, particulars) = match owner {
            Owner::ReplicaSet => {
                (build::object("apps/v1", "ReplicaSet", namespace, name), json!({"spec": {"restartPolicy": "Always"}}))
            }
            Owner::Job => (
                build::job(namespace, name, PODS_AN_OWNER as u32, "1"),
                json!({"metadata": {"finalizers": ["batch.kubernetes.io/job-tracking"]}}),
            ),
        };
        let object = self.create(object)?;
        let reference = json!({
            "apiVersion": object["apiVersion"], "kind": object["kind"], "name": name,
            "uid": object["metadata"]["uid"], "controller": true,
        });
        Ok(particulars.merge(json!({"metadata": {"ownerReferences": [reference]}})))
    }

    fn timestamp(&self) -> jiff::Timestamp {
        jiff::Timestamp::UNIX_EPOCH + self.now
    }
}

fn node_name(index: usize) -> String {
    format!("node-{index}")
}

pub fn releases_by_uid(actions: &[Value]) -> HashMap<&str, &Value> {
    let releases = actions.iter().filter(|action| action["action"] == "release");
    releases.map(|release| (text(&release["uid"]), release)).collect()
}
