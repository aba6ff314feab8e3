//! What the controllers of all workloads share.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Index, IndexMut},
    time::Duration,
};

use serde_json::Value;

use super::{
    cluster::{Cluster, Timer},
    jobs::JobState,
    json,
    pods::{Phase, PodKey, State},
    replicas::Replicas,
};
use crate::api::{kind::Kind, meta::Id, time::Moment};

/// A controller whose pod is refused tries again after this, and after twice as long each further time.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct WorkloadKey(pub(super) usize);

pub(super) enum Controller {
    /// Nothing makes its pod again.
    Bare,
    Job(Box<JobState>),
    Replicas(Box<Replicas>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Its time has not come.
    Declared,
    /// It is not created yet, as its launcher may not run.
    Arrived,
    Created,
    Ended,
}

pub(super) struct Workload {
    pub id: Id,
    /// As the user wrote it, until it is created.
    pub manifest: Value,
    pub controller: Controller,
    pub stage: Stage,
    /// Kept here, and out of every object that the leader is shown.
    pub run: Option<Duration>,
    /// How many pods it runs at once.
    pub width: u32,
    pub pods: BTreeSet<PodKey>,
    /// Those that have not ended and are not being deleted.
    pub active: BTreeSet<PodKey>,
    pub healthy: u32,
    /// The bare pod that creates it.
    pub launcher: Option<WorkloadKey>,
    /// What it creates, if it is a launcher, until each has ended.
    pub launches: BTreeSet<WorkloadKey>,
    /// It makes no pod before this.
    pub not_before: Moment,
    refusals: u32,
}

impl Workload {
    pub fn new(id: Id, manifest: Value, controller: Controller, width: u32, run: Option<Duration>) -> Self {
        Self {
            id,
            manifest,
            controller,
            stage: Stage::Declared,
            run,
            width,
            pods: BTreeSet::new(),
            active: BTreeSet::new(),
            healthy: 0,
            launcher: None,
            launches: BTreeSet::new(),
            not_before: Moment::default(),
            refusals: 0,
        }
    }

    /// A service's pods never end by themselves, and a launcher with no run time ends as soon as its pods have.
    pub fn pod_run_time(&self) -> Option<Duration> {
        match self.controller {
            Controller::Replicas(_) => None,
            _ => self.run.or((!self.launches.is_empty()).then_some(Duration::ZERO)),
        }
    }
}

#[derive(Default)]
pub(super) struct Workloads {
    all: Vec<Workload>,
    /// By kind and name. A bare pod is here once it is declared, and the others once they are created.
    pub named: BTreeMap<(&'static str, Id), WorkloadKey>,
    /// Those whose controller has something to look at.
    unsynced: BTreeSet<WorkloadKey>,
}

impl Workloads {
    pub fn mark(&mut self, key: WorkloadKey) {
        self.unsynced.insert(key);
    }
}

impl Index<WorkloadKey> for Workloads {
    type Output = Workload;

    fn index(&self, key: WorkloadKey) -> &Workload {
        &self.all[key.0]
    }
}

impl IndexMut<WorkloadKey> for Workloads {
    fn index_mut(&mut self, key: WorkloadKey) -> &mut Workload {
        &mut self.all[key.0]
    }
}

impl Cluster {
    pub(super) fn add_workload(&mut self, workload: Workload) -> WorkloadKey {
        self.report.add_job(workload.id.name.to_string());
        self.workloads.all.push(workload);
        WorkloadKey(self.workloads.all.len() - 1)
    }

    pub(super) fn arrive(&mut self, key: WorkloadKey) {
        self.report.submitted(key, self.now);
        if self.workloads[key].stage == Stage::Declared {
            self.workloads[key].stage = Stage::Arrived;
            self.workloads.mark(key);
        }
    }

    /// Lets one controller act once, which makes one pod at most. Of those with something to do it takes the `nth`, going
    /// round. Tells whether there was any.
    pub fn run_controller(&mut self, nth: usize) -> bool {
        let unsynced = &mut self.workloads.unsynced;
        let Some(&key) = nth.checked_rem(unsynced.len()).and_then(|nth| unsynced.iter().nth(nth)) else {
            return self.sync_budgets();
        };
        unsynced.remove(&key);
        let workload = &self.workloads[key];
        match (workload.stage, &workload.controller) {
            (Stage::Arrived, _) => self.create_workload(key),
            (Stage::Created, Controller::Bare) => self.sync_bare_pod(key),
            (Stage::Created, Controller::Replicas(_)) => self.sync_replicas(key),
            (Stage::Created | Stage::Ended, Controller::Job(_)) => self.sync_job(key),
            _ => {}
        }
        true
    }

    fn create_workload(&mut self, key: WorkloadKey) {
        let owner = self.workloads[key].launcher.map(|launcher| self.reference_to_running(launcher));
        match owner {
            Some(None) => return,
            Some(Some(_)) => self.report.submitted(key, self.now),
            None => {}
        }
        let workload = &mut self.workloads[key];
        let mut manifest = workload.manifest.take();
        workload.stage = Stage::Created;
        if let Some(owner) = owner.flatten() {
            json::set(&mut manifest, &["metadata", "ownerReferences"], owner);
        }
        let created = match workload.controller {
            Controller::Bare => self.create_pod(key, manifest, None),
            Controller::Job(_) => self.create_job(key, manifest),
            Controller::Replicas(_) => {
                self.create_replicas(key);
                Ok(())
            }
        };
        if let Err(refusal) = created {
            self.end_workload(key, Some(format!("refused: {refusal}")));
        }
    }

    fn create_pod(&mut self, workload: WorkloadKey, mut object: Value, index: Option<u32>) -> Result<(), String> {
        let id = json::id_of(&object);
        if self.pod_names.contains_key(&id) {
            return Err(format!("pod {:?} already exists", id.name));
        }
        let requests = self.admit_pod(&mut object)?;
        let all = requests.times(self.workloads[workload].width);
        json::set(&mut object, &["status", "phase"], "Pending");
        let key = self.insert_pod(object, requests, workload, index);
        self.report.describe(workload, self.pods.get(&key).and_then(|pod| pod.queue.clone()), all);
        self.generate_claims(key);
        Ok(())
    }

    /// Makes one pod for a controller, which tries again later if that is refused. Tells whether it was made.
    pub(super) fn create_from_template(
        &mut self,
        key: WorkloadKey,
        mut pod: Value,
        name: String,
        index: Option<u32>,
    ) -> bool {
        json::set(&mut pod, &["apiVersion"], "v1");
        json::set(&mut pod, &["kind"], "Pod");
        json::set(&mut pod, &["metadata", "name"], name);
        json::set(&mut pod, &["metadata", "namespace"], &*self.workloads[key].id.namespace);
        let Err(refusal) = self.create_pod(key, pod, index) else {
            self.workloads[key].refusals = 0;
            return true;
        };
        self.report.explain(key, format!("its pods are refused: {refusal}"));
        let workload = &mut self.workloads[key];
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(workload.refusals)).min(LONGEST_RETRY);
        workload.refusals = workload.refusals.saturating_add(1);
        self.hold_back(key, delay);
        false
    }

    pub(super) fn hold_back(&mut self, key: WorkloadKey, delay: Duration) {
        self.workloads[key].not_before = self.now + delay;
        self.set_timer(self.now + delay, Timer::Controller(key));
    }

    pub(super) fn update_workload(&mut self, key: PodKey, before: State, after: State) {
        let Some(pod) = self.pods.get(&key) else { return };
        let workload = &mut self.workloads[pod.workload];
        for (set, belongs) in
            [(&mut workload.pods, after.phase != Phase::Absent), (&mut workload.active, after.is_active())]
        {
            if belongs {
                set.insert(key);
            } else {
                set.remove(&key);
            }
        }
        workload.healthy = workload.healthy + u32::from(after.is_healthy()) - u32::from(before.is_healthy());
        match &mut workload.controller {
            Controller::Bare => {}
            Controller::Job(job) => job.pod_changed(key, pod.index, before, after),
            Controller::Replicas(replicas) => replicas.pod_changed(key, pod.index, after),
        }
        if after.ready && !before.ready {
            for launched in workload.launches.clone() {
                self.workloads.mark(launched);
            }
        }
        if after.phase == Phase::Succeeded && before.phase != Phase::Succeeded {
            self.report.progressed(self.now);
        }
        self.workloads.mark(pod.workload);
    }

    pub(super) fn drop_finished_pod(&mut self, key: PodKey) {
        if !self.keeps_finished_pods
            && self.pods.get(&key).is_some_and(|pod| !pod.state.is_live() && !pod.is_gang_member())
        {
            self.remove_pod(key);
        }
    }

    /// `note` says why, unless it completed.
    pub(super) fn end_workload(&mut self, key: WorkloadKey, note: Option<String>) {
        let mut ending = vec![(key, note)];
        while let Some((key, note)) = ending.pop() {
            let workload = &mut self.workloads[key];
            if std::mem::replace(&mut workload.stage, Stage::Ended) == Stage::Ended {
                continue;
            }
            self.report.ended(key, note, self.now);
            if let Some(launcher) = workload.launcher {
                self.workloads[launcher].launches.remove(&key);
                self.workloads.mark(launcher);
            }
            for launched in std::mem::take(&mut self.workloads[key].launches) {
                self.delete_objects(launched);
                ending.push((launched, Some("its launcher ended".to_owned())));
            }
        }
    }

    /// Deletes a workload, as its owner would, and the garbage collector its pods.
    pub fn delete_workload(&mut self, key: WorkloadKey) {
        self.delete_objects(key);
        self.end_workload(key, None);
    }

    fn delete_objects(&mut self, key: WorkloadKey) {
        let name: (_, Id) = ("Job", self.workloads[key].id.clone());
        if self.workloads.named.get(&name) == Some(&key) {
            self.remove(Kind::Job, &name.1);
        }
        for pod in self.workloads[key].pods.clone() {
            self.delete_pod(pod, None);
        }
    }
}
