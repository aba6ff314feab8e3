//! What pressure does to queues and to pods, from the kubelets' Summaries to the leader's writes.

mod holds;
mod load;
mod lockout;
mod relief;

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    fixture::*,
    wire::{self, NAMESPACE, ours, timestamp},
};

const POLL_SECONDS: u64 = 10;
const NODE_CPUS: u32 = 16;
const MIB: u64 = 1 << 20;

/// What a kubelet reports. Each line is its `avg10`, `avg60` and `avg300`.
#[derive(Clone, Default)]
struct Reading {
    cpu_some: [f64; 3],
    memory_full: [f64; 3],
    io_full: [f64; 3],
    cores: f64,
    pods: Vec<Value>,
}

impl Reading {
    fn calm() -> Self {
        Self::default()
    }

    fn pressured() -> Self {
        Self { cpu_some: [80.0; 3], cores: NODE_CPUS.into(), ..Self::default() }
    }

    fn stalled() -> Self {
        Self { memory_full: [9.0; 3], ..Self::default() }
    }

    /// `pod` is a name in the tests' namespace, or `namespace/name`.
    fn with_pod(mut self, pod: &str, mebibytes: u64, cores: f64) -> Self {
        let (namespace, name) = pod.split_once('/').unwrap_or((NAMESPACE, pod));
        self.pods.push(json!({
            "podRef": {"namespace": namespace, "name": name},
            "memory": {"workingSetBytes": mebibytes * MIB},
            "cpu": {"usageNanoCores": (cores * 1e9) as u64},
        }));
        self
    }

    fn summary(&self, time: Duration) -> String {
        let line =
            |[avg10, avg60, avg300]: [f64; 3]| json!({"avg10": avg10, "avg60": avg60, "avg300": avg300, "total": 1});
        let block = |some, full| json!({"time": timestamp(time), "psi": {"some": line(some), "full": line(full)}});
        let node = json!({
            "cpu": block(self.cpu_some, [0.0; 3]).with(json!({"usageNanoCores": (self.cores * 1e9) as u64})),
            "memory": block(self.memory_full, self.memory_full).with(json!({"workingSetBytes": 4096 * MIB, "availableBytes": 0})),
            "io": block([0.0; 3], self.io_full),
        });
        json!({"node": node, "pods": self.pods}).to_string()
    }
}

/// The nodes `n0`, `n1` and so on, in one pool with the queue `default`.
struct Fleet {
    cluster: Cluster,
    /// What each node goes on reporting.
    readings: Vec<Reading>,
}

impl Fleet {
    fn new(nodes: usize, pool: Value, policy: Value) -> Self {
        let mut cluster = Cluster::new(json!({"pool": "fleet"}));
        cluster.put(ours("Pool", "fleet", json!({"nodeSelector": {RACK: "a"}}).with(pool)));
        cluster.put(ours("PressurePolicy", "all", json!({"mode": "Enforce"}).with(policy)));
        for name in (0..nodes).map(|index| format!("n{index}")) {
            cluster.put(node(&name, "a", NODE_CPUS).labelled(json!({"kubernetes.io/hostname": name})));
        }
        let mut fleet = Self { cluster, readings: vec![Reading::calm(); nodes] };
        fleet.wait(POLL_SECONDS);
        fleet
    }

    fn enforcing(nodes: usize) -> Self {
        Self::new(nodes, json!({}), json!({}))
    }

    /// Starts the service `web0` on `n0`, and so on.
    fn with_services(mut self) -> Self {
        for index in 0..self.readings.len() {
            self.cluster.start(service(&format!("web{index}"), "web", "1", 2), &format!("n{index}"));
        }
        self
    }

    /// Lets time pass, with a poll of every node each ten seconds, and gives what was released.
    fn wait(&mut self, seconds: u64) -> Vec<String> {
        let mut released = Vec::new();
        for _ in 0..seconds / POLL_SECONDS {
            released.extend(self.cluster.wait(POLL_SECONDS));
            for (index, reading) in self.readings.iter().enumerate() {
                let now = self.cluster.now;
                self.cluster.core.polled(&format!("n{index}"), &reading.summary(now), now);
            }
            self.write_reports();
            released.extend(self.cluster.run());
        }
        released
    }

    /// The first nodes report this until the default policy has a verdict on it.
    fn turn(&mut self, nodes: usize, reading: Reading) -> Vec<String> {
        self.readings[..nodes].fill(reading);
        self.wait(70)
    }

    /// Stores verdicts, notices and statuses, as the API server would.
    fn write_reports(&mut self) {
        loop {
            let writes = self.cluster.core.reports(self.cluster.now);
            if writes.is_empty() {
                return;
            }
            writes.iter().for_each(|write| self.store(write));
        }
    }

    fn store(&mut self, write: &Value) {
        let (body, path) = (&write["body"], write["path"].as_str().unwrap().trim_end_matches("/status"));
        if body["kind"] == "Event" {
            return self.cluster.events.push(body.clone());
        }
        let [name, plural, ..] = path.rsplit('/').collect::<Vec<_>>()[..] else { panic!("{path}") };
        let kind = match plural {
            "nodes" => "Node",
            "pods" => "Pod",
            "pressurepolicies" => "PressurePolicy",
            _ => return,
        };
        if body.is_array() {
            return self.cluster.patch(kind, name, body);
        }
        let mut change = body.clone();
        if let Some(conditions) = change.pointer_mut("/status/conditions").and_then(Value::as_array_mut) {
            let (stored, new) = (self.cluster.get(kind, name), conditions[0]["type"].clone());
            conditions.extend(list(&stored["status"]["conditions"]).iter().filter(|it| it["type"] != new).cloned());
        }
        self.cluster.edit(kind, name, change);
    }

    fn condition(&self, kind: &str, name: &str, which: &str) -> Value {
        let object = self.cluster.get(kind, name);
        list(&object["status"]["conditions"]).iter().find(|it| it["type"] == which).cloned().unwrap_or_default()
    }

    fn verdict(&self, node: &str) -> Value {
        self.condition("Node", node, "stallgate.dev/Stalled")["reason"].take()
    }

    fn is_closed(&self, node: &str) -> bool {
        list(&self.cluster.get("Node", node)["spec"]["taints"]).iter().any(is_of_stall)
    }

    fn tolerates_stall(&self, pod: &str) -> bool {
        list(&self.cluster.get("Pod", pod)["spec"]["tolerations"]).iter().any(is_of_stall)
    }

    /// The nodes that kube-scheduler could give a released pod, as far as our taint and our narrowing go.
    fn nodes_for(&self, pod: &str) -> Vec<String> {
        let stored = self.cluster.get("Pod", pod);
        assert!(!wire::is_gated(&stored), "{pod} waits");
        let required = &stored["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let term = &required["nodeSelectorTerms"][0];
        let requirements = || list(&term["matchFields"]).iter().chain(list(&term["matchExpressions"]));
        let tolerates = self.tolerates_stall(pod);
        let allows = |node: &String| {
            let holds = |it: &Value| list(&it["values"]).iter().any(|value| value == node) == (it["operator"] == "In");
            requirements().all(holds) && (tolerates || !self.is_closed(node))
        };
        (0..self.readings.len()).map(|index| format!("n{index}")).filter(allows).collect()
    }

    /// The messages of an object's Events with this reason.
    fn events(&self, about: &str, reason: &str) -> Vec<&str> {
        let wanted =
            self.cluster.events.iter().filter(|it| it["involvedObject"]["name"] == about && it["reason"] == reason);
        wanted.map(|event| event["message"].as_str().unwrap()).collect()
    }

    /// A new leader takes over.
    fn fail_over(&mut self) {
        self.cluster.restart();
        self.write_reports();
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_of_stall(taint_or_toleration: &Value) -> bool {
    taint_or_toleration["key"] == "stallgate.dev/stalled"
}

/// There is one message, and it has all of these.
#[track_caller]
fn assert_once(messages: Vec<&str>, words: &[&str]) {
    let [message] = messages[..] else { panic!("not one message: {messages:#?}") };
    lab::assert_says(message, words);
}
