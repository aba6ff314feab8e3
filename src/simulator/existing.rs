//! Takes over the Jobs and pods that a cluster already has, as they are and without admission.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    cluster::{Cluster, Timer},
    jobs::{COMPLETION_INDEX, number},
    json::{self, text},
    manifests::take_duration,
    pods::PodKey,
    replicas::{Replicas, TEMPLATE_HASH},
    scenario::SIMULATE_FOR,
    workloads::{Controller, Stage, Workload, WorkloadKey},
};
use crate::api::{
    Name, charge,
    meta::{Id, Owner, Undecodable},
    pod::Pod,
};

/// The workloads that have been taken over.
#[derive(Default)]
pub(super) struct Adopted {
    pub keys: Vec<WorkloadKey>,
    by_owner_uid: BTreeMap<Name, WorkloadKey>,
}

/// From text such as `1,3-5`.
fn indexes(text: &str) -> impl Iterator<Item = u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    text.split(',').filter_map(range).flatten()
}

impl Cluster {
    pub(super) fn adopt_job(&mut self, mut job: Value, adopted: &mut Adopted) -> Result<(), Undecodable> {
        let run = take_duration(&mut job, SIMULATE_FOR)?;
        if !json::has_condition(&job, "Complete") && !json::has_condition(&job, "Failed") {
            let (id, status) = (json::id_of(&job), &job["status"]);
            let parallelism = number(&job["spec"]["parallelism"]).unwrap_or(1);
            let width = parallelism.min(number(&job["spec"]["completions"]).unwrap_or(u32::MAX));
            let workload = Workload::new(id.clone(), Value::Null, Controller::Job(Box::default()), width, run);
            let key = self.adopt(workload, adopted);
            let queue = self.queue_of(&id.namespace, &job["spec"]["template"]);
            self.report.describe(key, queue, Default::default());
            self.workloads.named.insert(("Job", id), key);
            adopted.by_owner_uid.insert(text(&job["metadata"]["uid"]).into(), key);

            let state = self.job_state(key);
            state.succeeded = number(&status["succeeded"]).unwrap_or(0);
            state.failed = number(&status["failed"]).unwrap_or(0);
            state.completed_indexes =
                indexes(text(&status["completedIndexes"])).take(state.succeeded as usize).collect();
            state.started = json::read(&status["startTime"]).ok();
        }
        self.store(job);
        Ok(())
    }

    fn adopt(&mut self, mut workload: Workload, adopted: &mut Adopted) -> WorkloadKey {
        workload.stage = Stage::Created;
        let key = self.add_workload(workload);
        adopted.keys.push(key);
        key
    }

    pub(super) fn adopt_pod(&mut self, mut object: Value, adopted: &mut Adopted) -> Result<(), Undecodable> {
        let run = take_duration(&mut object, SIMULATE_FOR)?;
        let pod: Pod = json::read(&object)?;
        let has_ended = matches!(pod.status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let is_active = !has_ended && pod.meta().deletion_timestamp.is_none();
        let owner = pod.meta().controller();
        let is_replicated = |owner: &&Owner| matches!(&*owner.kind, "ReplicaSet" | "StatefulSet") && is_active;
        let known = owner.and_then(|owner| adopted.by_owner_uid.get(&owner.uid).copied());
        let key = match (known, owner.filter(is_replicated)) {
            (Some(key), _) => key,
            (None, Some(owner)) => self.adopt_replicas(owner, &object, adopted),
            (None, None) => {
                let workload = Workload::new(pod.meta().id(), Value::Null, Controller::Bare, 1, run);
                let key = self.adopt(workload, adopted);
                // It is of no interest in the outcome, though its gang may still count it.
                adopted.keys.pop_if(|_| has_ended);
                key
            }
        };

        let workload = &mut self.workloads[key];
        workload.run = workload.run.or(run);
        let mut index = text(&object["metadata"]["annotations"][COMPLETION_INDEX]).parse().ok();
        if let Controller::Replicas(replicas) = &workload.controller {
            let ordinal = pod.meta().name.rsplit('-').next().and_then(|ordinal| ordinal.parse().ok());
            index = ordinal.filter(|_| replicas.kind == "StatefulSet");
            workload.width += u32::from(is_active);
        }
        let requests = charge::requests(&pod);
        let all = requests.times(workload.width);
        let pod_key = self.insert_pod(object, requests, key, index);
        self.report.describe(key, self.pods.get(&pod_key).and_then(|pod| pod.queue.clone()), all);
        self.resume_pod(pod_key, &pod);
        Ok(())
    }

    /// The owner is not at hand, so its template is taken from this pod, and its size from the pods that it has.
    fn adopt_replicas(&mut self, owner: &Owner, pod: &Value, adopted: &mut Adopted) -> WorkloadKey {
        let metadata = &pod["metadata"];
        let suffix = format!("-{}", text(&metadata["labels"][TEMPLATE_HASH]));
        let (kind, name) = match owner.name.strip_suffix(&suffix) {
            _ if &*owner.kind == "StatefulSet" => ("StatefulSet", &*owner.name),
            Some(deployment) => ("Deployment", deployment),
            None => ("ReplicaSet", &*owner.name),
        };
        let mut template = json!({"spec": pod["spec"]});
        json::take(&mut template, "/spec", "nodeName");
        for field in ["labels", "annotations", "ownerReferences"] {
            json::set(&mut template, &["metadata", field], metadata[field].clone());
        }
        let replicas = Replicas::new(kind, json!({"spec": {"template": template, "podManagementPolicy": "Parallel"}}));
        let id = Id::new(&text(&metadata["namespace"]).into(), name);
        let key =
            self.adopt(Workload::new(id.clone(), Value::Null, Controller::Replicas(replicas.into()), 0, None), adopted);
        self.workloads.named.insert((kind, id), key);
        adopted.by_owner_uid.insert(owner.uid.clone(), key);
        key
    }

    /// Sets the timers that the pod's kubelet has running.
    fn resume_pod(&mut self, key: PodKey, read: &Pod) {
        self.generate_claims(key);
        let Some(pod) = self.pods.get_mut(&key).filter(|pod| pod.state.is_on_node()) else { return };
        pod.stops_at = read.meta().deletion_timestamp;
        if let Some(at) = pod.stops_at {
            self.set_timer(at, Timer::Kubelet(key));
        }
        self.allocate_claims(key);
        self.watch_pod(key, read.status.start_time.unwrap_or(self.now));
    }
}
