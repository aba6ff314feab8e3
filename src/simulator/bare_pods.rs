//! Pods that no controller makes again. One that owns other workloads is their launcher.

use serde_json::Value;

use super::{
    cluster::Cluster,
    json::{self, text},
    pods::{Phase, PodKey},
    workloads::WorkloadKey,
};
use crate::api::meta::Id;

impl Cluster {
    /// If the workload names a declared pod as its owner, that pod becomes its launcher.
    pub(super) fn link_to_launcher(&mut self, key: WorkloadKey) {
        let workload = &self.workloads[key];
        let mut owners = json::items(&workload.manifest["metadata"]["ownerReferences"]).iter();
        let Some(owner) = owners.find(|owner| owner["kind"] == "Pod") else { return };
        let name = ("Pod", Id::new(&workload.id.namespace, text(&owner["name"])));
        if let Some(&launcher) = self.workloads.named.get(&name).filter(|launcher| **launcher != key) {
            self.workloads[key].launcher = Some(launcher);
            self.workloads[launcher].launches.insert(key);
        }
    }

    pub(super) fn is_launching(&self, pod: PodKey) -> bool {
        self.pods.get(&pod).is_some_and(|pod| !self.workloads[pod.workload].launches.is_empty())
    }

    /// The `ownerReferences` of what the launcher makes. `None` unless it runs.
    pub(super) fn reference_to_running(&self, launcher: WorkloadKey) -> Option<Value> {
        let pod = self.pods.get(self.workloads[launcher].active.first()?).filter(|pod| pod.state.ready)?;
        Some(json::controlled_by("v1", "Pod", &pod.id.name, text(&pod.object["metadata"]["uid"])))
    }

    pub(super) fn sync_bare_pod(&mut self, key: WorkloadKey) {
        let Some((&pod_key, pod)) = self.workloads[key].pods.first().and_then(|pod| self.pods.get_key_value(pod))
        else {
            return self.end_workload(key, Some("it was stopped, and nothing makes a bare pod again".to_owned()));
        };
        if pod.state.is_live() {
            // A launcher may have waited only for its last pod.
            return self.run_kubelet(pod_key);
        }
        let status = &pod.object["status"];
        let cause = status["message"].as_str().or(status["reason"].as_str()).unwrap_or("it failed");
        let note = (pod.state.phase == Phase::Failed).then(|| cause.to_owned());
        self.drop_finished_pod(pod_key);
        self.end_workload(key, note);
    }
}
