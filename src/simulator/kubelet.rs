//! The kubelets, which start and end pods, and what becomes of the pods of a node that is lost.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    cluster::{Cluster, Timer},
    json::{self, items},
    kube_scheduler::Node,
    pods::PodKey,
};
use crate::api::{Name, meta::Id, time::Moment};

/// The default toleration of the taint `node.kubernetes.io/unreachable`.
const LOST_NODE_TOLERATION: Duration = Duration::from_secs(300);

fn ready(status: &str) -> Value {
    json!({"type": "Ready", "status": status})
}

impl Cluster {
    /// Binds a pod, which runs at once.
    pub(super) fn start_pod(&mut self, key: PodKey, node: &str) {
        self.allocate_claims(key);
        let started = self.now.whole_seconds().to_string();
        self.edit_pod(key, |object| {
            json::set(object, &["spec", "nodeName"], node);
            json::set(object, &["status", "phase"], "Running");
            json::set(object, &["status", "startTime"], started);
            json::set_condition(object, json!({"type": "PodScheduled", "status": "True"}));
            json::set_condition(object, ready("True"));
        });
        self.watch_pod(key, self.now);
    }

    /// Sets the timer of a pod that has run since `started`.
    pub(super) fn watch_pod(&mut self, key: PodKey, started: Moment) {
        let Some(pod) = self.pods.get_mut(&key) else { return };
        let workload = &self.workloads[pod.workload];
        let limit = pod.object["spec"]["activeDeadlineSeconds"].as_u64().map(Duration::from_secs);
        pod.deadline = limit.map(|limit| started + limit);
        pod.finishes_at = workload.pod_run_time().map(|run| started + run);
        let (finishes_at, deadline) = (pod.finishes_at, pod.deadline);
        let ends_at = finishes_at.into_iter().chain(deadline).min();
        self.report.pod_started(pod.workload, workload.width, ends_at, self.now);
        if let Some(at) = ends_at {
            self.set_timer(at, Timer::Kubelet(key));
        }
        // A launcher can outlast its own run time.
        if let Some(at) = deadline.filter(|_| self.is_launching(key)) {
            self.set_timer(at, Timer::Kubelet(key));
        }
    }

    /// Ends a pod whose time has come.
    pub(super) fn run_kubelet(&mut self, key: PodKey) {
        let Some(pod) = self.pods.get(&key) else { return };
        let is_due = |at: Option<Moment>| at.is_some_and(|at| at <= self.now);
        if is_due(pod.finishes_at) && !self.is_launching(key) {
            self.end_pod(key, "Succeeded", None);
        } else if is_due(pod.deadline) {
            self.end_pod(key, "Failed", Some("DeadlineExceeded"));
        } else if is_due(pod.stops_at) {
            self.end_pod(key, "Failed", None);
        }
    }

    /// Ends a running pod now, whatever its run time. Nothing happens on a node that is lost.
    pub fn finish_pod(&mut self, id: &Id, succeeds: bool) {
        if let Some(&key) = self.pod_names.get(id) {
            self.end_pod(key, if succeeds { "Succeeded" } else { "Failed" }, None);
        }
    }

    fn end_pod(&mut self, key: PodKey, phase: &str, reason: Option<&str>) {
        let Some(pod) = self.pods.get(&key).filter(|pod| pod.state.is_on_node()) else { return };
        if self.nodes.get(pod.node()).is_some_and(|node| node.lost_at.is_some()) {
            return;
        }
        self.edit_pod(key, |object| {
            json::set(object, &["status", "phase"], phase);
            json::set_condition(object, ready("False"));
            if let Some(reason) = reason {
                json::set(object, &["status", "reason"], reason);
            }
        });
    }

    pub(super) fn node_changed(&mut self, name: &Name, object: Option<&Value>) {
        let Some(object) = object else {
            // The pod garbage collector.
            let pods = self.nodes.remove(name).map(|node| node.pods).unwrap_or_default();
            return pods.into_iter().for_each(|key| self.delete_pod(key, Some(0)));
        };
        let conditions = items(&object["status"]["conditions"]);
        let is_lost = conditions.iter().any(|found| found["type"] == "Ready" && found["status"] != "True");
        let node: &mut Node = self.nodes.entry(name.clone()).or_default();
        node.read(object);
        self.scheduling.retry_on(name.clone());
        if is_lost == node.lost_at.is_some() {
            return;
        }
        node.lost_at = is_lost.then_some(self.now);
        for key in node.pods.clone() {
            self.edit_pod(key, |pod| json::set_condition(pod, ready(if is_lost { "False" } else { "True" })));
            // A kubelet that is back catches up on what it has missed.
            self.run_kubelet(key);
        }
        if is_lost {
            self.set_timer(self.now + LOST_NODE_TOLERATION, Timer::NodeLost(name.clone()));
        }
    }

    /// The pods stay Terminating, since no kubelet confirms their end.
    pub(super) fn evict_from_lost_node(&mut self, name: &Name) {
        let is_overdue = |node: &&Node| node.lost_at.is_some_and(|at| at + LOST_NODE_TOLERATION <= self.now);
        if let Some(node) = self.nodes.get(name).filter(is_overdue) {
            node.pods.clone().into_iter().for_each(|key| self.delete_pod(key, None));
        }
    }
}
