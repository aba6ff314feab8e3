//! The store of pods. Every write comes through here, and tells the parts of the cluster that it concerns.

use std::{rc::Rc, time::Duration};

use serde_json::Value;

use super::{
    cluster::{Change, Cluster, Timer},
    json::{self, items, text},
    workloads::WorkloadKey,
};
use crate::{
    api::{Name, charge, kind::Kind, meta::Id, names, pod, time::Moment},
    resources::amounts::Amounts,
};

const DEFAULT_GRACE_SECONDS: u64 = 30;

/// In the order of creation, and never used again.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) struct PodKey(u64);

pub(super) struct Pod {
    pub id: Id,
    pub object: Rc<Value>,
    pub state: State,
    pub workload: WorkloadKey,
    /// Its completion index, or its ordinal.
    pub index: Option<u32>,
    /// `None` outside the enabled namespaces.
    pub queue: Option<Id>,
    pub requests: Amounts,
    /// When its own work is done. Only the kubelet knows.
    pub finishes_at: Option<Moment>,
    /// When its `activeDeadlineSeconds` run out.
    pub deadline: Option<Moment>,
    /// When its grace period ends.
    pub stops_at: Option<Moment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Phase {
    /// Not created yet, or removed.
    #[default]
    Absent,
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// What the controllers react to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct State {
    pub phase: Phase,
    pub gated: bool,
    pub bound: bool,
    pub ready: bool,
    pub deleting: bool,
    /// It has the Job controller's finalizer.
    pub tracked: bool,
}

impl State {
    fn of(object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        Self {
            phase: match text(&object["status"]["phase"]) {
                "Running" => Phase::Running,
                "Succeeded" => Phase::Succeeded,
                "Failed" => Phase::Failed,
                _ => Phase::Pending,
            },
            gated: !items(&spec["schedulingGates"]).is_empty(),
            bound: !text(&spec["nodeName"]).is_empty(),
            ready: json::has_condition(object, "Ready"),
            deleting: !metadata["deletionTimestamp"].is_null(),
            tracked: items(&metadata["finalizers"]).iter().any(|name| name == names::JOB_TRACKING),
        }
    }

    pub fn is_live(self) -> bool {
        matches!(self.phase, Phase::Pending | Phase::Running)
    }

    pub fn is_active(self) -> bool {
        self.is_live() && !self.deleting
    }

    pub fn is_healthy(self) -> bool {
        self.is_active() && self.ready
    }

    pub fn is_on_node(self) -> bool {
        self.is_live() && self.bound
    }

    pub fn is_waiting(self) -> bool {
        self.is_active() && !self.bound
    }

    fn is_schedulable(self) -> bool {
        self.is_waiting() && !self.gated
    }
}

impl Pod {
    pub fn node(&self) -> &str {
        text(&self.object["spec"]["nodeName"])
    }

    pub fn is_gang_member(&self) -> bool {
        let object = &self.object;
        !object["metadata"]["labels"][names::GANG].is_null() || !object["spec"]["schedulingGroup"].is_null()
    }
}

impl Cluster {
    /// Stores a pod that has been admitted, or that a cluster already had.
    pub(super) fn insert_pod(
        &mut self,
        mut object: Value,
        requests: Amounts,
        workload: WorkloadKey,
        index: Option<u32>,
    ) -> PodKey {
        self.stamp(&mut object);
        let (key, id) = (PodKey(self.next_serial()), json::id_of(&object));
        let pod = Pod {
            id: id.clone(),
            queue: self.queue_of(&id.namespace, &object),
            object: Rc::new(object),
            state: State::default(),
            workload,
            index,
            requests,
            finishes_at: None,
            deadline: None,
            stops_at: None,
        };
        self.pods.insert(key, pod);
        self.pod_names.insert(id, key);
        self.pod_written(key);
        key
    }

    /// The webhook names each pod's queue. One that is older than stallgate counts in the default queue.
    pub(super) fn queue_of(&self, namespace: &Name, pod: &Value) -> Option<Id> {
        let found = self.get(Kind::Namespace, &Id { namespace: Name::default(), name: namespace.clone() })?;
        let name = pod["metadata"]["labels"][names::QUEUE].as_str().unwrap_or(names::DEFAULT_QUEUE);
        (!found["metadata"]["labels"][names::ENABLED].is_null()).then(|| Id::new(namespace, name))
    }

    pub(super) fn edit_pod(&mut self, key: PodKey, change: impl FnOnce(&mut Value)) {
        if let Some(pod) = self.pods.get_mut(&key) {
            change(Rc::make_mut(&mut pod.object));
            self.pod_written(key);
        }
    }

    /// Changes a pod without admission, as a resize does that a replica judged on a stale view.
    pub fn update_pod(&mut self, id: &Id, change: impl FnOnce(&mut Value)) {
        let Some(&key) = self.pod_names.get(id) else { return };
        let Some(pod) = self.pods.get_mut(&key) else { return };
        let mut object = Value::clone(&pod.object);
        change(&mut object);
        if object["spec"] != pod.object["spec"] {
            json::next_generation(&mut object);
        }
        let requests = json::read::<pod::Pod>(&object).map_or(pod.requests.clone(), |read| charge::requests(&read));
        let state = pod.state;
        // It leaves its node and its queue at the old size, and enters them at the new.
        self.count_pod(key, state, State::default());
        self.pods.entry(key).and_modify(|pod| pod.requests = requests);
        self.count_pod(key, State::default(), state);
        self.edit_pod(key, |stored| *stored = object);
    }

    /// Publishes a pod whose object has just changed.
    pub(super) fn pod_written(&mut self, key: PodKey) {
        let version = self.next_serial();
        let Some(pod) = self.pods.get_mut(&key) else { return };
        json::set(Rc::make_mut(&mut pod.object), &["metadata", "resourceVersion"], version.to_string());
        let after = State::of(&pod.object);
        let before = std::mem::replace(&mut pod.state, after);
        self.changes.push(Change { kind: Kind::Pod, object: pod.object.clone(), deleted: false });
        let is_forced = pod.object["metadata"]["deletionGracePeriodSeconds"] == 0;
        self.react(key, before, after);
        if after.deleting && !after.tracked && (is_forced || !after.is_on_node()) {
            self.remove_pod(key);
        }
    }

    /// Begins a deletion, or shortens one. Without `grace`, the pod gets its own grace period.
    pub(super) fn delete_pod(&mut self, key: PodKey, grace: Option<u64>) {
        let Some(pod) = self.pods.get_mut(&key) else { return };
        let own = pod.object["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(DEFAULT_GRACE_SECONDS);
        let seconds = if pod.state.is_on_node() { grace.unwrap_or(own) } else { 0 };
        if seconds == 0 && !pod.state.tracked {
            return self.remove_pod(key);
        }
        let stops_at = self.now + Duration::from_secs(seconds);
        if pod.stops_at.is_some_and(|earlier| earlier <= stops_at && grace != Some(0)) {
            return;
        }
        pod.stops_at = Some(stops_at);
        self.set_timer(stops_at, Timer::Kubelet(key));
        self.edit_pod(key, |object| {
            json::set(object, &["metadata", "deletionTimestamp"], stops_at.whole_seconds().to_string());
            json::set(object, &["metadata", "deletionGracePeriodSeconds"], seconds);
            json::next_generation(object);
        });
    }

    /// As `kubectl delete --force` does.
    pub fn force_delete_pod(&mut self, id: &Id) {
        if let Some(&key) = self.pod_names.get(id) {
            self.delete_pod(key, Some(0));
        }
    }

    pub(super) fn remove_pod(&mut self, key: PodKey) {
        let Some(pod) = self.pods.get_mut(&key) else { return };
        let before = std::mem::take(&mut pod.state);
        self.changes.push(Change { kind: Kind::Pod, object: pod.object.clone(), deleted: true });
        self.react(key, before, State::default());
        if let Some(pod) = self.pods.remove(&key) {
            self.pod_names.remove(&pod.id);
        }
    }

    /// Nothing that is called from here writes a pod, so the controllers see each pod's changes in order.
    fn react(&mut self, key: PodKey, before: State, after: State) {
        if before == after {
            return;
        }
        self.count_pod(key, before, after);
        match (before.is_schedulable(), after.is_schedulable()) {
            (false, true) => self.enqueue(key),
            (true, false) => self.scheduling.forget(key),
            _ => {}
        }
        if before.is_live() && !after.is_live() {
            self.release_claims(key);
        }
        self.update_budgets(key, after);
        self.update_workload(key, before, after);
    }

    /// Keeps each node's load and each queue's usage.
    fn count_pod(&mut self, key: PodKey, before: State, after: State) {
        let Some(pod) = self.pods.get(&key) else { return };
        if let Some(queue) = &pod.queue {
            self.report.count_pod(queue, &pod.requests, before, after, self.now);
        }
        if before.is_on_node() == after.is_on_node() {
            return;
        }
        let Some(node) = self.nodes.get_mut(pod.node()) else { return };
        if after.is_on_node() {
            node.add(key, &pod.requests);
        } else {
            node.remove(key, &pod.requests);
            self.scheduling.retry_on(pod.node().into());
        }
    }
}
