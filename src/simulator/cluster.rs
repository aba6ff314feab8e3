//! The cluster's state, its clock, and the store of every kind but pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::{
    budgets::Budget,
    claims::Claims,
    json::{self, text},
    kube_scheduler::{Node, SchedulingQueue},
    pods::{Pod, PodKey},
    report::Report,
    workloads::{WorkloadKey, Workloads},
};
use crate::{
    api::{Name, kind::Kind, meta::Id, time::Moment},
    frameworks::owner::Ancestor,
    index::shared::SharedIndex,
};

/// One event of a watch.
#[derive(Clone, Debug)]
pub struct Change {
    pub kind: Kind,
    pub object: Rc<Value>,
    pub deleted: bool,
}

/// Timers are never cancelled, so each checks that it still applies.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Timer {
    /// A pod's run time, deadline or grace period ends.
    Kubelet(PodKey),
    /// The pods of a node that is still not ready are deleted.
    NodeLost(Name),
    Controller(WorkloadKey),
}

/// A control plane and its nodes. Nothing happens by itself: the driver runs each part, and moves the clock.
#[derive(Default)]
pub struct Cluster {
    pub(super) now: Moment,
    timers: BTreeSet<(Moment, Timer)>,
    /// The source of uids and resourceVersions.
    serial: u64,
    objects: BTreeMap<(Kind, Id), Rc<Value>>,
    /// Objects that no watch shows, and that the webhooks can read as a pod's owners. By kind and name.
    pub(super) owners: BTreeMap<(Name, Id), Arc<Ancestor>>,
    pub(super) fails_reads_of_owners: bool,
    pub(super) changes: Vec<Change>,
    /// What the webhooks answer from.
    pub(super) index: SharedIndex,
    /// The holder of the Lease, whose releases alone pass the fence.
    pub(super) holder: String,
    pub(super) pods: FxHashMap<PodKey, Pod>,
    pub(super) pod_names: BTreeMap<Id, PodKey>,
    /// Otherwise a pod is deleted once its end has been counted, unless its gang still needs it.
    pub(super) keeps_finished_pods: bool,
    pub(super) workloads: Workloads,
    pub(super) nodes: BTreeMap<Name, Node>,
    pub(super) scheduling: SchedulingQueue,
    pub(super) budgets: BTreeMap<Id, Budget>,
    pub(super) claims: Claims,
    pub(super) report: Report,
}

impl Cluster {
    pub fn new(start: Moment) -> Self {
        Self { now: start, report: Report::new(start), ..Self::default() }
    }

    /// Leaves finished pods in place, as a real cluster does.
    pub fn keep_finished_pods(&mut self) {
        self.keeps_finished_pods = true;
    }

    /// Adds or replaces an object, such as a JobSet, that counts only as the owner of others.
    pub fn store_owner(&mut self, object: &Value) {
        if let Some(owner) = Ancestor::new(object) {
            self.owners.insert((text(&object["kind"]).into(), owner.meta.id()), owner.into());
        }
    }

    /// Makes the webhooks' live reads of owners fail, as they do when the API server is overloaded.
    pub fn fail_reads_of_owners(&mut self, fails: bool) {
        self.fails_reads_of_owners = fails;
    }

    /// Gives the Lease to a replica, and sends the webhooks' calls there.
    pub(super) fn connect(&mut self, holder: String, index: SharedIndex) {
        (self.holder, self.index) = (holder, index);
    }

    pub fn time(&self) -> Moment {
        self.now
    }

    pub fn next_timer(&self) -> Option<Moment> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Moves the clock forward, and fires the timers that are due by then.
    pub fn advance(&mut self, to: Moment) {
        self.now = self.now.max(to);
        while self.next_timer().is_some_and(|at| at <= self.now) {
            match self.timers.pop_first() {
                Some((_, Timer::Kubelet(pod))) => self.run_kubelet(pod),
                Some((_, Timer::NodeLost(node))) => self.evict_from_lost_node(&node),
                Some((_, Timer::Controller(workload))) => self.workloads.mark(workload),
                None => {}
            }
        }
    }

    pub(super) fn set_timer(&mut self, at: Moment, timer: Timer) {
        if at < Moment::NEVER {
            self.timers.insert((at, timer));
        }
    }

    /// What the watches have to show since the last call, in order.
    pub fn take_changes(&mut self) -> impl Iterator<Item = Change> {
        self.changes.drain(..)
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Uids sort in the order of creation, so work that arrives at one moment keeps the order in which it was given.
    pub(super) fn next_uid(&mut self) -> String {
        format!("{:012}", self.next_serial())
    }

    pub fn get(&self, kind: Kind, id: &Id) -> Option<&Rc<Value>> {
        match kind {
            Kind::Pod => self.pods.get(self.pod_names.get(id)?).map(|pod| &pod.object),
            _ => self.objects.get(&(kind, id.clone())),
        }
    }

    /// An empty `namespace` means all.
    pub fn list(&self, kind: Kind, namespace: &str) -> Vec<Rc<Value>> {
        let first = Id { namespace: namespace.into(), name: Name::default() };
        let is_within = |id: &Id| namespace.is_empty() || *id.namespace == *namespace;
        if kind == Kind::Pod {
            let keys = self.pod_names.range(first..).take_while(|(id, _)| is_within(id));
            return keys.filter_map(|(_, key)| Some(self.pods.get(key)?.object.clone())).collect();
        }
        let objects = self.objects.range((kind, first)..).take_while(|((of, id), _)| *of == kind && is_within(id));
        objects.map(|(_, object)| object.clone()).collect()
    }

    /// Fills in what the API server gives a new object, unless it comes from a cluster and has that already.
    pub(super) fn stamp(&mut self, object: &mut Value) {
        if text(&object["metadata"]["uid"]).is_empty() {
            json::set(object, &["metadata", "uid"], self.next_uid());
        }
        if object["metadata"]["creationTimestamp"].is_null() {
            json::set(object, &["metadata", "creationTimestamp"], self.now.whole_seconds().to_string());
        }
        if object["metadata"]["generation"].is_null() {
            json::set(object, &["metadata", "generation"], 1);
        }
    }

    /// Adds or replaces an object that is not a pod, without admission. A kind that stallgate does not watch is dropped.
    pub fn store(&mut self, mut object: Value) {
        let Some(kind) = json::kind_of(&object).filter(|kind| *kind != Kind::Pod) else { return };
        let id = json::id_of(&object);
        if let Some(old) = self.get(kind, &id) {
            for field in ["uid", "creationTimestamp", "generation"] {
                json::set(&mut object, &["metadata", field], old["metadata"][field].clone());
            }
            if old["spec"] != object["spec"] {
                json::next_generation(&mut object);
            }
        }
        self.stamp(&mut object);
        json::set(&mut object, &["metadata", "resourceVersion"], self.next_serial().to_string());
        let object = Rc::new(object);
        self.objects.insert((kind, id.clone()), object.clone());
        self.changes.push(Change { kind, object: object.clone(), deleted: false });
        self.notify(kind, &id, Some(&object));
    }

    pub(super) fn edit(&mut self, kind: Kind, id: &Id, change: impl FnOnce(&mut Value)) {
        if let Some(object) = self.get(kind, id) {
            let mut object = Value::clone(object);
            change(&mut object);
            self.store(object);
        }
    }

    /// Deletes an object as `kubectl delete` does: a pod gets its grace period, and a claim stays while it is in use.
    pub fn delete(&mut self, kind: Kind, id: &Id) {
        match (kind, self.pod_names.get(id)) {
            (Kind::Pod, Some(key)) => self.delete_pod(*key, None),
            (Kind::ResourceClaim, _) => self.delete_claim(id),
            _ => self.remove(kind, id),
        }
    }

    pub(super) fn remove(&mut self, kind: Kind, id: &Id) {
        if let Some(object) = self.objects.remove(&(kind, id.clone())) {
            self.changes.push(Change { kind, object, deleted: true });
            self.notify(kind, id, None);
        }
    }

    /// Tells the controller of this kind. `object` is `None` once it is gone.
    fn notify(&mut self, kind: Kind, id: &Id, object: Option<&Value>) {
        match kind {
            Kind::Node => self.node_changed(&id.name, object),
            Kind::Job => self.job_changed(id),
            Kind::PodDisruptionBudget => self.budget_changed(id, object),
            Kind::ResourceClaimTemplate => self.claim_template_changed(),
            Kind::ResourceClaim | Kind::PersistentVolumeClaim => self.scheduling.retry_dependent(),
            _ => {}
        }
    }
}
