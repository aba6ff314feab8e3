//! What tenants, administrators and the rest of Kubernetes do to the cluster.

use serde_json::{Value, json};
use stallgate::simulator::{Id, Kind};

use super::{
    Progress, TICK, World,
    facts::{Health, Owner, Pool, Queue, Size, State, Work},
    manifests::{self, OTHER_GATE, namespace_of},
};

impl World {
    fn doctored(&self, mut object: Value) -> Value {
        self.sabotage.doctor.inspect(|doctor| doctor(&mut object));
        object
    }

    pub(super) fn store(&mut self, object: Value) {
        self.cluster.store(self.doctored(object));
        self.record_changes();
    }

    /// Its pods appear as its controller gets to them.
    pub fn submit(&mut self, work: Work) -> usize {
        let index = self.works.len();
        self.note("submit", format!("w{index} {work:?}"));
        self.works.push(Progress { work, submitted: self.now, ..Progress::default() });
        manifests::budget(index, &work).into_iter().for_each(|budget| self.store(budget));
        self.apply_manifests(index);
        index
    }

    fn apply_manifests(&mut self, index: usize) {
        for manifest in manifests::workloads(index, &self.works[index].work) {
            let key = self.cluster.submit(self.doctored(manifest)).unwrap();
            self.works[index].keys.push(key);
        }
    }

    /// Changes a service's template.
    pub fn roll_out(&mut self, index: usize) {
        self.note("roll out", format!("w{index}"));
        self.works[index].work.revision += 1;
        self.apply_manifests(index);
    }

    /// The tenant deletes the work, and the garbage collector its pods.
    pub fn cancel(&mut self, index: usize) {
        if std::mem::replace(&mut self.works[index].cancelled, true) {
            return;
        }
        self.note("cancel", format!("w{index}"));
        self.works[index].keys.clone().into_iter().for_each(|key| self.cluster.delete_workload(key));
        self.record_changes();
    }

    /// One act of one controller. No two pods arrive at one moment, so the oracle need not know how ties are settled.
    pub(super) fn run_controller(&mut self, nth: usize) -> bool {
        let pods = self.pod_ids.len();
        let has_acted = self.cluster.run_controller(nth);
        self.record_changes();
        if self.pod_ids.len() > pods {
            self.advance(self.now + TICK);
        }
        has_acted
    }

    pub(super) fn id_of(&self, pod: usize) -> Id {
        let pod = &self.truth.pods[&pod];
        Id::new(&namespace_of(pod.queue).into(), pod.name.as_str())
    }

    /// The webhook is not asked, as if the replica that judged it had been behind.
    fn update_pod(&mut self, id: usize, change: impl FnOnce(&mut Value)) {
        self.cluster.update_pod(&self.id_of(id), change);
        self.record_changes();
    }

    /// kube-scheduler tries the pod, and does not always choose as the leader expects.
    pub(super) fn bind(&mut self, id: usize) {
        let pod = &self.truth.pods[&id];
        if !self.works[pod.work].work.unplaceable {
            self.cluster.schedule_pod(&self.id_of(id), id % 3);
            self.record_changes();
        } else if !pod.unschedulable {
            let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
            self.update_pod(id, |pod| pod["status"]["conditions"] = json!([condition]));
        }
    }

    /// The pods that could finish now. A service never does, and a launcher only with its pods.
    pub fn running(&self) -> Vec<usize> {
        self.truth.ids(|pod| {
            let work = &self.works[pod.work].work;
            pod.is_running() && !self.truth.is_on_dead_node(pod) && work.owner != Owner::Service && !work.is_launcher
        })
    }

    /// Its end may count against its Job's `backoffLimit`.
    pub(super) fn harm(&mut self, id: usize) {
        self.works[self.truth.pods[&id].work].harmed.insert(id);
    }

    pub fn finish(&mut self, id: usize, succeeds: bool) {
        self.advance(self.now + TICK);
        if !self.truth.pods.contains_key(&id) {
            return;
        }
        if !succeeds {
            self.harm(id);
        }
        self.cluster.finish_pod(&self.id_of(id), succeeds);
        self.record_changes();
        self.advance(self.now + TICK);
    }

    pub fn delete_pod(&mut self, id: usize, by_force: bool) {
        self.note(if by_force { "force delete" } else { "delete" }, format!("p{id}"));
        self.harm(id);
        if by_force {
            self.cluster.force_delete_pod(&self.id_of(id));
        } else {
            self.cluster.delete(Kind::Pod, &self.id_of(id));
        }
        self.record_changes();
    }

    pub fn resize(&mut self, id: usize, cpus: u32) {
        self.note("resize", format!("p{id} to {cpus}c"));
        let size = Size(cpus, self.truth.pods[&id].size.1, 0);
        self.update_pod(id, |pod| pod["spec"]["containers"][0]["resources"]["requests"] = manifests::amounts(size));
    }

    /// A change to a waiting pod that does not move its generation.
    pub(super) fn explain(&mut self, id: usize) {
        self.note("explain", format!("p{id}"));
        let condition = json!({"type": "stallgate.dev/Admitted", "status": "False"});
        self.update_pod(id, |pod| pod["status"]["conditions"] = json!([condition]));
    }

    pub(super) fn lift_other_gate(&mut self, id: usize) {
        self.note("lift other gate", format!("p{id}"));
        self.update_pod(id, |pod| {
            pod["spec"]["schedulingGates"].as_array_mut().unwrap().retain(|gate| gate["name"] != OTHER_GATE);
        });
    }

    pub fn edit_queue(&mut self, index: usize, change: impl FnOnce(&mut Queue)) {
        change(&mut self.truth.queues[index]);
        let queue = self.truth.queues[index];
        self.note("edit queue", format!("q{index}: {:?}, quota {:?}", queue.state, queue.quota));
        if queue.state == State::Deleted {
            self.cluster.delete(Kind::Queue, &manifests::queue_id(index));
            self.record_changes();
        } else {
            self.store(manifests::queue(index, &queue));
        }
    }

    pub(super) fn edit_pool(&mut self, index: usize, change: impl FnOnce(&mut Pool)) {
        change(&mut self.truth.pools[index]);
        self.note("edit pool", format!("{index}: {:?}", self.truth.pools[index].capacity));
        self.store(manifests::pool(index, &self.truth.pools[index]));
    }

    pub fn set_health(&mut self, node: usize, health: Health) {
        if std::mem::replace(&mut self.truth.nodes[node].health, health) == health {
            return;
        }
        self.note(if health == Health::Dead { "node dies" } else { "edit node" }, format!("n{node}: {health:?}"));
        if health == Health::Dead {
            self.truth.ids(|pod| pod.node == Some(node)).into_iter().for_each(|id| self.harm(id));
        }
        self.store(manifests::node(node, &self.truth.nodes[node]));
    }

    /// As `kubectl drain` does, but for trying each eviction only once.
    pub(super) fn drain_node(&mut self, node: usize) {
        self.set_health(node, Health::Cordoned);
        self.note("drain", format!("n{node}"));
        for id in self.truth.ids(|pod| pod.is_active() && pod.node == Some(node)) {
            if self.cluster.evict(&self.id_of(id)).is_ok() {
                self.harm(id);
            }
            self.record_changes();
        }
    }
}
