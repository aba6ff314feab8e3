//! The controllers of Deployments, ReplicaSets and StatefulSets.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    cluster::{Cluster, Timer},
    jobs::number,
    json::{self, text},
    pods::{Phase, PodKey, State},
    workloads::{Controller, Stage, WorkloadKey},
};
use crate::api::{fingerprint, time::Moment};

pub const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Default)]
pub(super) struct Replicas {
    pub kind: &'static str,
    /// With the `spec` of its kind.
    pub manifest: Value,
    /// Active pods of an earlier template.
    outdated: BTreeSet<PodKey>,
    /// A StatefulSet's pod has one name, so its replacement waits until it is gone.
    taken_ordinals: BTreeSet<u32>,
    lowest_free_ordinal: u32,
    /// When its run time, which counts from the start of its first pod, is over.
    ends_at: Option<Moment>,
}

impl Replicas {
    pub fn new(kind: &'static str, manifest: Value) -> Self {
        Self { kind, manifest, ..Self::default() }
    }

    pub fn pod_changed(&mut self, key: PodKey, ordinal: Option<u32>, state: State) {
        if !state.is_active() {
            self.outdated.remove(&key);
        }
        let Some(ordinal) = ordinal else { return };
        if state.phase == Phase::Absent {
            self.taken_ordinals.remove(&ordinal);
            self.lowest_free_ordinal = self.lowest_free_ordinal.min(ordinal);
        } else {
            self.taken_ordinals.insert(ordinal);
        }
    }

    fn free_ordinal(&mut self) -> u32 {
        while self.taken_ordinals.contains(&self.lowest_free_ordinal) {
            self.lowest_free_ordinal += 1;
        }
        self.lowest_free_ordinal
    }

    /// How many pods a rollout may add, and how many it may be short of.
    fn rollout_limits(&self, wanted: u32) -> (u32, u32) {
        let strategy = &self.manifest["spec"]["strategy"];
        if self.kind == "StatefulSet" {
            return (0, 1);
        }
        if strategy["type"] == "Recreate" {
            return (0, wanted);
        }
        let limit = |field: &str, round| {
            let default = || scaled(&"25%".into(), wanted, round);
            scaled(&strategy["rollingUpdate"][field], wanted, round).or_else(default).unwrap_or(0)
        };
        let (surge, unavailable) = (limit("maxSurge", u64::div_ceil), limit("maxUnavailable", u64::div_euclid));
        (surge, unavailable.max((surge == 0).into()))
    }
}

fn uid_of(namespace: &str, kind: &str, name: &str) -> String {
    format!("{namespace}-{kind}-{name}")
}

/// A number, or a percentage of `total`.
pub fn scaled(value: &Value, total: u32, divide: fn(u64, u64) -> u64) -> Option<u32> {
    number(value).or_else(|| {
        let percent: u32 = value.as_str()?.strip_suffix('%')?.parse().ok()?;
        u32::try_from(divide(u64::from(percent) * u64::from(total), 100)).ok()
    })
}

impl Cluster {
    pub(super) fn replicas(&mut self, key: WorkloadKey) -> &mut Replicas {
        match &mut self.workloads[key].controller {
            Controller::Replicas(replicas) => replicas,
            _ => unreachable!("only a replicated workload comes to its controller"),
        }
    }

    /// A second manifest of the same name is an update. It takes over the pods, and rolls them out if its template differs.
    pub(super) fn create_replicas(&mut self, key: WorkloadKey) {
        self.workloads.mark(key);
        let name = (self.replicas(key).kind, self.workloads[key].id.clone());
        let mut owner = self.replicas(key).manifest.clone();
        json::set(&mut owner, &["metadata", "uid"], uid_of(&name.1.namespace, name.0, &name.1.name));
        self.store_owner(&owner);
        let Some(earlier) = self.workloads.named.insert(name, key) else { return };
        if self.workloads[earlier].stage == Stage::Ended {
            return;
        }
        let old = std::mem::take(self.replicas(earlier));
        let from = &mut self.workloads[earlier];
        let (pods, active) = (std::mem::take(&mut from.pods), std::mem::take(&mut from.active));
        let healthy = std::mem::take(&mut from.healthy);
        for pod in &pods {
            self.pods.entry(*pod).and_modify(|pod| pod.workload = key);
        }
        let new = self.replicas(key);
        let is_rollout =
            new.kind != "ReplicaSet" && new.manifest["spec"]["template"] != old.manifest["spec"]["template"];
        new.outdated = if is_rollout { active.clone() } else { old.outdated };
        new.taken_ordinals = old.taken_ordinals;
        if !is_rollout && healthy > 0 {
            self.report.pod_started(key, healthy, None, self.now);
        }
        let to = &mut self.workloads[key];
        (to.pods, to.active, to.healthy) = (pods, active, healthy);
        self.end_workload(earlier, None);
    }

    pub(super) fn sync_replicas(&mut self, key: WorkloadKey) {
        if self.has_run_its_time(key) {
            return self.delete_workload(key);
        }
        let workload = &self.workloads[key];
        let (wanted, active, healthy) = (workload.width as usize, workload.active.len(), workload.healthy as usize);
        let (existing, may_create) = (workload.pods.len(), workload.not_before <= self.now);
        if existing > active {
            self.delete_ended_replicas(key);
        }
        let width = self.workloads[key].width;
        let replicas = self.replicas(key);
        let (surge, unavailable) = replicas.rollout_limits(width);
        let (outdated, current) = (replicas.outdated.clone(), active - replicas.outdated.len());

        if current > wanted {
            let mut newest_first = self.workloads[key].active.iter().rev().filter(|pod| !outdated.contains(pod));
            return newest_first.next().copied().into_iter().for_each(|pod| self.delete_pod(pod, None));
        }
        if current < wanted && active < wanted + surge as usize && may_create && self.create_replica(key) {
            return;
        }
        let can_spare_one = healthy + unavailable as usize > wanted;
        let may_go = |pod: &PodKey| can_spare_one || self.pods.get(pod).is_some_and(|pod| !pod.state.ready);
        if let Some(pod) = outdated.into_iter().rev().find(may_go) {
            self.delete_pod(pod, None);
        }
    }

    fn has_run_its_time(&mut self, key: WorkloadKey) -> bool {
        let (now, workload) = (self.now, &self.workloads[key]);
        let Some(run) = workload.run.filter(|_| workload.healthy > 0 || self.report.has_started(key)) else {
            return false;
        };
        let ends_at = *self.replicas(key).ends_at.get_or_insert(now + run);
        self.report.expect(ends_at);
        self.set_timer(ends_at, Timer::Controller(key));
        ends_at <= now
    }

    fn delete_ended_replicas(&mut self, key: WorkloadKey) {
        let workload = &self.workloads[key];
        let inactive = workload.pods.difference(&workload.active).copied();
        let ended: Vec<_> = inactive.filter(|pod| self.pods.get(pod).is_some_and(|pod| !pod.state.is_live())).collect();
        ended.into_iter().for_each(|pod| self.delete_pod(pod, None));
    }

    fn create_replica(&mut self, key: WorkloadKey) -> bool {
        let workload = &self.workloads[key];
        let (id, wanted) = (workload.id.clone(), workload.width);
        let are_all_ready = workload.healthy as usize == workload.pods.len();
        let serial = self.next_serial();
        let replicas = self.replicas(key);
        let mut pod = replicas.manifest["spec"]["template"].clone();
        let (mut owner_kind, mut owner_name, mut ordinal) = (replicas.kind, id.name.to_string(), None);
        if replicas.kind == "Deployment" {
            let own = pod["metadata"]["labels"][TEMPLATE_HASH].as_str().map(str::to_owned);
            let hash = own.unwrap_or_else(|| format!("{:010}", fingerprint(pod.to_string()) % 10_000_000_000));
            (owner_kind, owner_name) = ("ReplicaSet", format!("{owner_name}-{hash}"));
            json::set(&mut pod, &["metadata", "labels", TEMPLATE_HASH], hash);
        } else if replicas.kind == "StatefulSet" {
            let is_ordered = text(&replicas.manifest["spec"]["podManagementPolicy"]) != "Parallel";
            ordinal = Some(replicas.free_ordinal()).filter(|free| *free < wanted && (are_all_ready || !is_ordered));
            let Some(ordinal) = ordinal else { return false };
            json::set(&mut pod, &["metadata", "labels", "apps.kubernetes.io/pod-index"], ordinal.to_string());
        }
        // The template of a workload that a cluster already had names its real owner.
        if pod["metadata"]["ownerReferences"].is_null() {
            let uid = uid_of(&id.namespace, owner_kind, &owner_name);
            let owner = json::controlled_by("apps/v1", owner_kind, &owner_name, &uid);
            json::set(&mut pod, &["metadata", "ownerReferences"], owner);
        }
        let name = format!("{owner_name}-{}", ordinal.map_or(serial, u64::from));
        self.create_from_template(key, pod, name, ordinal)
    }
}
