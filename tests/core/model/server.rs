//! The API server and its watches.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{
    World,
    facts::{Phase, Pod, Pool, Queue},
};
use crate::wire::{self, timestamp};

pub const PODS: usize = 0;
pub const JOBS: usize = 1;
const CONFIG: usize = 2;

pub enum Event {
    Pod(Rc<Pod>),
    PodGone(Rc<Pod>),
    Job(usize, Rc<Value>),
    JobGone(usize, Rc<Value>),
    Queue(usize, Queue),
    Pool(Pool),
}

impl World {
    /// What the API server does to an object between admission and storage.
    pub(super) fn admit(&mut self, object: &Value, name: String) -> Value {
        self.now += std::time::Duration::from_millis(1);
        let mut object = wire::mutated(&self.core, wire::review(object), self.now);
        let metadata = &mut object["metadata"];
        metadata["uid"] = name.clone().into();
        metadata["name"] = name.into();
        metadata["namespace"] = wire::NAMESPACE.into();
        metadata["generation"] = 1.into();
        metadata["creationTimestamp"] = timestamp(self.now).into();
        object
    }

    pub(super) fn store(&mut self, mut pod: Pod) {
        pod.json["metadata"]["generation"] = pod.generation.into();
        pod.json["status"]["phase"] = format!("{:?}", pod.phase).into();
        next_version(&mut pod.json);
        let pod = Rc::new(pod);
        self.truth.pods.insert(pod.id, pod.clone());
        self.watches[PODS].push_back(Event::Pod(pod));
    }

    pub(super) fn store_job(&mut self, work: usize, mut job: Value) {
        if self.truth.jobs.get(&work).is_some_and(|old| old["spec"] != job["spec"]) {
            job["metadata"]["generation"] = (job["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        next_version(&mut job);
        let job = Rc::new(job);
        self.truth.jobs.insert(work, job.clone());
        self.watches[JOBS].push_back(Event::Job(work, job));
    }

    pub(super) fn edit(&mut self, id: usize, change: impl FnOnce(&mut Pod)) {
        let mut pod = Pod::clone(&self.truth.pods[&id]);
        change(&mut pod);
        self.store(pod);
    }

    /// A graceful deletion. Only a pod that runs lingers.
    pub(super) fn delete(&mut self, id: usize) {
        if self.truth.pods[&id].phase != Phase::Running {
            return self.remove(id);
        }
        self.note("delete", format!("p{id}"));
        let at = timestamp(self.now);
        self.edit(id, |pod| {
            pod.deleting = true;
            pod.generation += 1;
            pod.json["metadata"]["deletionTimestamp"] = at.into();
        });
    }

    pub(super) fn remove(&mut self, id: usize) {
        self.note("remove", format!("p{id}"));
        self.watches[PODS].extend(self.truth.pods.remove(&id).map(Event::PodGone));
    }

    /// The webhook is not asked, as if the replica that judged it had been behind.
    pub(super) fn resize(&mut self, id: usize, cpus: u32) {
        self.note("resize", format!("p{id} to {cpus}c"));
        self.edit(id, |pod| {
            pod.size.0 = cpus;
            pod.least = if pod.gated { pod.size } else { pod.least.each(pod.size, u32::min) };
            pod.generation += 1;
            pod.json["spec"]["containers"][0]["resources"]["requests"] = pod.size.json();
        });
    }

    /// A change to a waiting pod that does not move its generation.
    pub(super) fn explain(&mut self, id: usize) {
        self.note("explain", format!("p{id}"));
        self.edit(id, |pod| {
            pod.json["status"]["conditions"] = json!([{"type": "stallgate.dev/Admitted", "status": "False"}])
        });
    }

    pub(super) fn lift_other_gate(&mut self, id: usize) {
        self.note("lift other gate", format!("p{id}"));
        self.edit(id, |pod| {
            pod.other_gate = false;
            pod.generation += 1;
            pod.json["spec"]["schedulingGates"].as_array_mut().unwrap().retain(|gate| gate["name"] == wire::GATE);
        });
    }

    pub(super) fn edit_queue(&mut self, index: usize, change: impl FnOnce(&mut Queue)) {
        change(&mut self.truth.queues[index]);
        let queue @ Queue { exists, paused, quota, .. } = self.truth.queues[index];
        self.note("edit queue", format!("q{index}: exists {exists}, paused {paused}, quota {quota:?}"));
        self.watches[CONFIG].push_back(Event::Queue(index, queue));
    }

    pub(super) fn edit_pool(&mut self, change: impl FnOnce(&mut Pool)) {
        change(&mut self.truth.pool);
        self.note("edit pool", format!("{:?}, {:?}", self.truth.pool.capacity, self.truth.pool.nodes));
        self.watches[CONFIG].push_back(Event::Pool(self.truth.pool));
    }

    pub(super) fn deliver(&mut self, watch: usize, most: usize) {
        let count = most.min(self.watches[watch].len());
        if count == 0 {
            return;
        }
        let (name, left) = (["pods", "jobs", "config"][watch], self.watches[watch].len() - count);
        self.note("watch", format!("{name}: {count} shown, {left} behind"));
        for event in self.watches[watch].drain(..count).collect::<Vec<_>>() {
            self.show(event);
        }
        self.take_stock();
    }

    fn show(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Pod(pod) => {
                self.core.apply(&pod.json, now).unwrap();
                self.heard_of(&pod);
                self.shown.pods.insert(pod.id, pod);
            }
            Event::PodGone(pod) => {
                self.core.delete(&pod.json, now);
                self.heard_of(&pod);
                self.shown.pods.remove(&pod.id);
            }
            Event::Job(work, job) => {
                self.core.apply(&job, now).unwrap();
                self.works[work].heard = now;
                self.shown.jobs.insert(work, job);
            }
            Event::JobGone(work, job) => {
                self.core.delete(&job, now);
                self.shown.jobs.remove(&work);
            }
            Event::Queue(index, queue) => {
                if queue.exists {
                    self.core.apply(&queue.json(index), now).unwrap();
                } else {
                    self.core.delete(&queue.json(index), now);
                }
                self.shown.queues[index] = queue;
            }
            Event::Pool(pool) => {
                pool.objects().iter().for_each(|object| self.core.apply(object, now).unwrap());
                self.shown.pool = pool;
            }
        }
    }

    fn heard_of(&mut self, pod: &Pod) {
        let progress = &mut self.works[pod.work];
        progress.heard = self.now;
        progress.largest = progress.largest.each(pod.size, u32::max);
    }

    /// The pod watch lost its place. The events that it owed are never seen.
    pub(super) fn relist_pods(&mut self) {
        self.note("relist", String::new());
        self.watches[PODS].clear();
        let pods: Vec<_> = self.truth.pods.values().map(|pod| pod.json.clone()).collect();
        self.core.relist("Pod", &pods, self.now);
        let before = std::mem::replace(&mut self.shown.pods, self.truth.pods.clone());
        before.values().chain(self.truth.pods.clone().values()).for_each(|pod| self.heard_of(pod));
        self.take_stock();
    }

    /// Fills a new process's caches, all but the pods.
    pub(super) fn list_the_rest(&mut self) {
        let mut objects = vec![
            wire::namespace("true"),
            // Keeps the namespace from becoming unlimited when the other Queues are deleted.
            wire::ours("Queue", "default", json!({})),
            wire::ours("WorkloadPolicy", "gangs", json!({"gang": {"jobs": "Indexed"}})),
        ];
        objects.extend(self.truth.pool.objects());
        objects.extend(self.truth.queues.iter().enumerate().filter(|(_, q)| q.exists).map(|(i, q)| q.json(i)));
        for object in objects.iter().chain(self.truth.jobs.values().map(Rc::as_ref)) {
            self.core.apply(object, self.now).unwrap();
        }
        self.watches = Default::default();
        self.shown = self.truth.clone();
    }
}

fn next_version(object: &mut Value) {
    let version = &mut object["metadata"]["resourceVersion"];
    *version = (version.as_str().map_or(0, |text| text.parse().unwrap()) + 1u64).to_string().into();
}
