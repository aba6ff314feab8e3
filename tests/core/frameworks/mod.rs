//! Other projects' workloads, on the simulated cluster, with stand-ins for their controllers.

mod disorder;
mod elastic;
mod gangs;
mod launchers;
mod native;
mod owners;
mod stages;
mod topology;

use std::{collections::BTreeMap, time::Duration};

use lab::{
    build::condition,
    frameworks::{KINDS, key, reconcile},
    text,
};
use serde_json::{Value, json};
use stallgate::simulator::{Cluster, Id, Kind, Leader, Moment, WorkloadKey};

use crate::{
    fixture::Edit,
    wire::{self, NAMESPACE, ours},
};

const ML: &str = NAMESPACE;

/// One namespace, with the Queue `default`.
struct World {
    cluster: Cluster,
    leader: Leader,
    /// What the simulated cluster does not list: the frameworks' objects and the StatefulSets.
    unlisted: BTreeMap<(String, String), Value>,
    workloads: BTreeMap<(String, String), WorkloadKey>,
    stand_ins_run: bool,
    uids: u32,
}

impl World {
    fn without_policy(queue: Value) -> Self {
        let mut cluster = Cluster::new(Moment::default() + wire::START);
        cluster.keep_finished_pods();
        cluster.store(wire::namespace("true"));
        cluster.store(ours("Queue", "default", queue));
        let (unlisted, workloads) = (BTreeMap::new(), BTreeMap::new());
        let mut world = Self { cluster, leader: Leader::default(), unlisted, workloads, stand_ins_run: true, uids: 0 };
        world.fail_over();
        world
    }

    /// With a policy that makes gangs of every framework.
    fn new(queue: Value) -> Self {
        let mut world = Self::without_policy(queue);
        world.policy(json!({}));
        world
    }

    fn with_cpus(cpus: u32) -> Self {
        Self::new(json!({"quota": {"cpu": cpus}}))
    }

    fn policy(&mut self, spec: Value) {
        self.put(ours("WorkloadPolicy", "all", json!({"gang": {"frameworks": ["All"]}}).with(spec)));
    }

    /// A new leader, which knows only what is stored.
    fn fail_over(&mut self) {
        self.leader = Leader::default();
        self.leader.set_reporting(true);
        self.leader.lead(&mut self.cluster);
    }

    /// Stores a setting, or a change to a framework's object.
    fn put(&mut self, object: Value) {
        match self.unlisted.get(&key(&object)) {
            Some(old) => {
                let object = old.clone().with(object);
                self.cluster.store_owner(&object);
                self.unlisted.insert(key(&object), object);
            }
            None => self.cluster.store(object),
        }
        self.settle();
    }

    /// Creates a workload, and gives its controllers time to act.
    fn add(&mut self, object: Value) {
        self.create(object);
        self.wait(10);
    }

    fn create(&mut self, object: Value) {
        self.uids += 1;
        let created = self.cluster.time().whole_seconds();
        let stamp = json!({"namespace": ML, "uid": format!("uid-{}", self.uids), "creationTimestamp": created});
        let object = object.with(json!({"metadata": stamp}));
        if KINDS.iter().any(|(_, kind)| object["kind"] == *kind) {
            self.cluster.store_owner(&object);
        } else {
            self.workloads.insert(key(&object), self.cluster.submit(object.clone()).unwrap());
        }
        if object["kind"] != "Pod" && object["kind"] != "Job" {
            self.unlisted.insert(key(&object), object);
        }
    }

    /// What it owns follows in the stand-ins' next rounds.
    fn delete(&mut self, kind: &str, name: &str) {
        let key = (kind.to_owned(), name.to_owned());
        self.unlisted.remove(&key);
        match self.workloads.remove(&key) {
            Some(workload) => self.cluster.delete_workload(workload),
            None if kind == "Pod" => self.cluster.delete(Kind::Pod, &id(name)),
            None => {}
        }
    }

    /// The stand-ins act once a second.
    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.settle();
            if self.stand_ins_run {
                self.run_stand_ins();
            }
            self.settle();
            self.cluster.advance(self.cluster.time() + Duration::from_secs(1));
        }
        self.settle();
    }

    fn run_stand_ins(&mut self) {
        let listed = [Kind::Pod, Kind::Job].into_iter().flat_map(|kind| self.cluster.list(kind, ML));
        let existing: Vec<_> = listed.map(|it| Value::clone(&it)).chain(self.unlisted.values().cloned()).collect();
        let (missing, unwanted) = reconcile(&existing);
        unwanted.into_iter().map(key).for_each(|(kind, name)| self.delete(&kind, &name));
        missing.into_iter().for_each(|object| self.create(object));
    }

    fn deliver(&mut self) -> bool {
        let now = self.cluster.time();
        self.cluster.take_changes().map(|change| self.leader.observe(&change, now)).count() > 0
    }

    /// Does all that needs no time to pass.
    fn settle(&mut self) {
        let now = self.cluster.time();
        for _ in 0..100_000 {
            self.deliver();
            if self.cluster.run_controller(0) {
                continue;
            }
            self.cluster.run_kube_scheduler();
            if self.deliver() {
                continue;
            }
            if self.leader.wake_at(now) != Some(now) {
                return;
            }
            for request in self.leader.step(now) {
                let answer = self.cluster.serve(&request);
                self.leader.answer(request.id, answer, now);
                self.deliver();
            }
        }
        panic!("the cluster never comes to rest");
    }

    /// The live pods whose names begin so.
    fn pods(&self, prefix: &str) -> Vec<Value> {
        let is_live = |pod: &Value| {
            matches!(text(&pod["status"]["phase"]), "Pending" | "Running")
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let pods = self.cluster.list(Kind::Pod, ML).into_iter().map(|pod| Value::clone(&pod));
        pods.filter(|pod| is_live(pod) && name(pod).starts_with(prefix)).collect()
    }

    fn running(&self, prefix: &str) -> Vec<String> {
        self.pods(prefix).iter().filter(|pod| pod["status"]["phase"] == "Running").map(name).collect()
    }

    /// How many of those pods run, and how many have the gate.
    fn count(&self, prefix: &str) -> (usize, usize) {
        (self.running(prefix).len(), self.pods(prefix).iter().filter(|pod| wire::is_gated(pod)).count())
    }

    /// Each different value that those pods have there.
    fn values(&self, prefix: &str, path: [&str; 3]) -> Vec<String> {
        let mut values: Vec<_> =
            self.pods(prefix).iter().map(|it| text(&it[path[0]][path[1]][path[2]]).into()).collect();
        values.sort();
        values.dedup();
        values
    }

    fn queues(&self, prefix: &str) -> Vec<String> {
        self.values(prefix, ["metadata", "labels", wire::QUEUE])
    }

    /// The reason that the first such pod with the gate has been told.
    #[track_caller]
    fn reason(&self, prefix: &str) -> String {
        let pod = self.pods(prefix).into_iter().find(wire::is_gated).expect("no such pod waits");
        text(&condition(&pod, "stallgate.dev/Admitted")["reason"]).into()
    }

    /// Lets those pods succeed.
    fn finish(&mut self, prefix: &str) {
        self.running(prefix).iter().for_each(|pod| self.cluster.finish_pod(&id(pod), true));
        self.wait(10);
    }
}

fn id(name: &str) -> Id {
    Id { namespace: ML.into(), name: name.into() }
}

fn name(object: &Value) -> String {
    text(&object["metadata"]["name"]).into()
}

/// One object of each kind that can be a gang, each with three pods in all.
fn of_three(name: &str) -> [Value; 7] {
    use lab::frameworks::*;
    [
        job_set(ML, name, &[("driver", 1), ("workers", 2)]),
        train_job(ML, name, 3),
        leader_worker_set(ML, name, 1, 3),
        pytorch_job(ML, name, 2),
        mpi_job(ML, name, 2),
        ray_cluster(ML, name, 2),
        ray_job(ML, name, 1),
    ]
}
