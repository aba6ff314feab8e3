//! The Job controller.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::{
    cluster::{Cluster, Timer},
    json::{self, text},
    pods::{Phase, PodKey, State},
    workloads::{Controller, Stage, WorkloadKey},
};
use crate::api::{kind::Kind, meta::Id, names, time::Moment};

pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const DEFAULT_BACKOFF_LIMIT: u64 = 6;
/// The pause after a failed pod, which doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct JobState {
    pub succeeded: u32,
    pub failed: u32,
    failures_in_a_row: u32,
    /// Pods that have ended or are being deleted, and still have the finalizer. Without it, an end is never counted.
    uncounted: BTreeSet<PodKey>,
    pub completed_indexes: BTreeSet<u32>,
    active_indexes: BTreeSet<u32>,
    /// Every index below this is completed or active.
    lowest_free_index: u32,
    /// When it was created or last resumed, from which its own deadline counts.
    pub started: Option<Moment>,
    /// The claims and groups that it owns.
    dependents: BTreeSet<(Kind, Id)>,
}

impl JobState {
    pub fn pod_changed(&mut self, key: PodKey, index: Option<u32>, before: State, after: State) {
        if after.tracked && !after.is_active() {
            self.uncounted.insert(key);
        } else {
            self.uncounted.remove(&key);
        }
        match (index, before.is_active(), after.is_active()) {
            (Some(index), false, true) => _ = self.active_indexes.insert(index),
            (Some(index), true, false) => {
                self.active_indexes.remove(&index);
                self.lowest_free_index = self.lowest_free_index.min(index);
            }
            _ => {}
        }
    }

    fn free_index(&mut self) -> u32 {
        let is_taken = |index| self.completed_indexes.contains(&index) || self.active_indexes.contains(&index);
        while is_taken(self.lowest_free_index) {
            self.lowest_free_index += 1;
        }
        self.lowest_free_index
    }
}

pub fn number(value: &Value) -> Option<u32> {
    value.as_u64().and_then(|number| u32::try_from(number).ok())
}

impl Cluster {
    pub(super) fn job_state(&mut self, key: WorkloadKey) -> &mut JobState {
        match &mut self.workloads[key].controller {
            Controller::Job(job) => job,
            _ => unreachable!("only a Job's workload comes to the Job controller"),
        }
    }

    pub(super) fn create_job(&mut self, key: WorkloadKey, mut job: Value) -> Result<(), String> {
        let id = json::id_of(&job);
        if self.get(Kind::Job, &id).is_some() {
            return Err(format!("Job {:?} already exists", id.name));
        }
        if job["spec"]["parallelism"].is_null() {
            json::set(&mut job, &["spec", "parallelism"], 1);
            if job["spec"]["completions"].is_null() {
                json::set(&mut job, &["spec", "completions"], 1);
            }
        }
        self.admit(&mut job)?;
        self.workloads.named.insert(("Job", id), key);
        self.store(job);
        Ok(())
    }

    pub(super) fn job_changed(&mut self, id: &Id) {
        if let Some(&key) = self.workloads.named.get(&("Job", id.clone())) {
            self.workloads.mark(key);
        }
    }

    /// Notes an object that goes when its Job does.
    pub(super) fn adopt_dependent(&mut self, kind: Kind, object: &Value) {
        let id = json::id_of(object);
        let owner = Id::new(&id.namespace, text(&object["metadata"]["ownerReferences"][0]["name"]));
        if let Some(&key) = self.workloads.named.get(&("Job", owner)) {
            self.job_state(key).dependents.insert((kind, id));
            self.workloads.mark(key);
        }
    }

    pub(super) fn sync_job(&mut self, key: WorkloadKey) {
        self.count_ended_pods(key);
        let id = self.workloads[key].id.clone();
        if self.workloads.named.get(&("Job", id.clone())) != Some(&key) {
            return;
        }
        let Some(job) = self.get(Kind::Job, &id).cloned() else {
            for (kind, dependent) in std::mem::take(&mut self.job_state(key).dependents) {
                self.delete(kind, &dependent);
            }
            return;
        };
        if self.workloads[key].stage == Stage::Ended {
            return;
        }
        let suspended = job["spec"]["suspend"] == true;
        if let Some(failure) = self.failure_of(key, &job, suspended) {
            self.stop_pods(key, 0, false);
            self.write_status(key, &job, Some("Failed"));
            return self.end_workload(key, Some(failure.to_owned()));
        }

        let (parallelism, succeeded) =
            (number(&job["spec"]["parallelism"]).unwrap_or(1), self.job_state(key).succeeded);
        let active = self.workloads[key].active.len();
        let remaining = match number(&job["spec"]["completions"]) {
            Some(completions) => completions.saturating_sub(succeeded) as usize,
            // A work queue: after the first success, the pods that run may finish.
            None if succeeded > 0 => active,
            None => usize::MAX,
        };
        let wanted = if suspended { 0 } else { remaining.min(parallelism as usize) };
        let is_preempted = suspended && !job["metadata"]["annotations"][names::REQUEUE].is_null();
        self.stop_pods(key, wanted, is_preempted);
        if remaining == 0 {
            self.write_status(key, &job, Some("Complete"));
            return self.end_workload(key, None);
        }
        // A new pod brings the controller back, so a burst of them costs one write of the status.
        if active < wanted && self.workloads[key].not_before <= self.now && self.create_job_pod(key, &job) {
            return;
        }
        self.write_status(key, &job, suspended.then_some("Suspended"));
    }

    /// A pod that is being deleted counts as failed at once.
    fn count_ended_pods(&mut self, key: WorkloadKey) {
        while let Some(pod_key) = self.job_state(key).uncounted.pop_first() {
            let Some((phase, index)) = self.pods.get(&pod_key).map(|pod| (pod.state.phase, pod.index)) else {
                continue;
            };
            let job = self.job_state(key);
            if phase == Phase::Succeeded {
                job.succeeded += u32::from(index.is_none_or(|index| job.completed_indexes.insert(index)));
                job.failures_in_a_row = 0;
            } else {
                let delay = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(job.failures_in_a_row));
                job.failed = job.failed.saturating_add(1);
                job.failures_in_a_row = job.failures_in_a_row.saturating_add(1);
                self.hold_back(key, delay.min(LONGEST_BACKOFF));
            }
            self.untrack(pod_key);
            self.drop_finished_pod(pod_key);
        }
    }

    fn untrack(&mut self, key: PodKey) {
        if self.pods.get(&key).is_some_and(|pod| pod.state.tracked) {
            self.edit_pod(key, |pod| drop(json::take(pod, "/metadata", "finalizers")));
        }
    }

    fn failure_of(&mut self, key: WorkloadKey, job: &Value, suspended: bool) -> Option<&'static str> {
        let now = self.now;
        let state = self.job_state(key);
        if u64::from(state.failed) > job["spec"]["backoffLimit"].as_u64().unwrap_or(DEFAULT_BACKOFF_LIMIT) {
            return Some("BackoffLimitExceeded: more of its pods failed than its backoffLimit allows");
        }
        state.started = (!suspended).then(|| state.started.unwrap_or(now));
        let deadline = state.started? + Duration::from_secs(job["spec"]["activeDeadlineSeconds"].as_u64()?);
        if deadline > now {
            self.report.expect(deadline);
            self.set_timer(deadline, Timer::Controller(key));
            return None;
        }
        Some("DeadlineExceeded: the Job's own activeDeadlineSeconds ran out, and they include waiting")
    }

    /// Deletes all but `keep` active pods, those without a node first. The finalizer goes first, so none counts as failed.
    fn stop_pods(&mut self, key: WorkloadKey, keep: usize, is_preempted: bool) {
        let active = &self.workloads[key].active;
        if active.len() <= keep {
            return;
        }
        let mut pods: Vec<_> = active.iter().copied().collect();
        pods.sort_by_key(|pod| self.pods.get(pod).is_none_or(|pod| !pod.state.bound));
        for pod in pods.split_off(keep) {
            self.untrack(pod);
            if is_preempted {
                self.preempt(pod, None);
            } else {
                self.delete_pod(pod, None);
            }
        }
    }

    fn create_job_pod(&mut self, key: WorkloadKey, job: &Value) -> bool {
        let (name, uid) = (text(&job["metadata"]["name"]), text(&job["metadata"]["uid"]));
        let mut pod = job["spec"]["template"].clone();
        json::set(&mut pod, &["metadata", "ownerReferences"], json::controlled_by("batch/v1", "Job", name, uid));
        json::set(&mut pod, &["metadata", "finalizers"], json!([names::JOB_TRACKING]));
        for label in ["job-name", "batch.kubernetes.io/job-name"] {
            json::set(&mut pod, &["metadata", "labels", label], name);
        }
        let index = (job["spec"]["completionMode"] == "Indexed").then(|| self.job_state(key).free_index());
        if let Some(index) = index {
            json::set(&mut pod, &["metadata", "annotations", COMPLETION_INDEX], index.to_string());
            json::set(&mut pod, &["metadata", "labels", COMPLETION_INDEX], index.to_string());
        }
        let name = format!("{name}-{}", self.next_serial());
        self.create_from_template(key, pod, name, index)
    }

    fn write_status(&mut self, key: WorkloadKey, job: &Value, condition: Option<&str>) {
        let conditions = Vec::from_iter(condition.map(|kind| json!({"type": kind, "status": "True"})));
        let active = self.workloads[key].active.len();
        let JobState { succeeded, failed, .. } = *self.job_state(key);
        let status = json!({"active": active, "succeeded": succeeded, "failed": failed, "conditions": conditions});
        if job["status"] != status {
            self.edit(Kind::Job, &json::id_of(job), |job| json::set(job, &["status"], status));
        }
    }
}
