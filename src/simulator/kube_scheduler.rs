//! kube-scheduler: resources, taints, cordons and node affinity. It preempts nothing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    json::{self, items, text},
    pods::PodKey,
};
use crate::{
    api::{
        Name,
        kind::Kind,
        labels::Labels,
        meta::Id,
        pod::{NodeTerm, Taint, Toleration},
        time::Moment,
    },
    resources::amounts::{Amounts, Key},
};

#[derive(Default)]
pub(super) struct Node {
    labels: Labels,
    taints: Vec<Taint>,
    allocatable: Amounts,
    cordoned: bool,
    /// Since when it has not been ready. Its kubelet does nothing meanwhile.
    pub lost_at: Option<Moment>,
    load: Amounts,
    pub pods: BTreeSet<PodKey>,
}

impl Node {
    pub fn read(&mut self, object: &Value) {
        self.labels = lenient(&object["metadata"]["labels"]);
        self.taints = lenient(&object["spec"]["taints"]);
        self.allocatable = lenient(&object["status"]["allocatable"]);
        self.cordoned = object["spec"]["unschedulable"] == true;
    }

    pub fn add(&mut self, pod: PodKey, requests: &Amounts) {
        self.pods.insert(pod);
        self.load.add(requests);
    }

    pub fn remove(&mut self, pod: PodKey, requests: &Amounts) {
        if self.pods.remove(&pod) {
            self.load.subtract(requests);
        }
    }

    fn has_room_for(&self, requests: &Amounts) -> bool {
        // A driver supplies the devices of a class, and they are not counted.
        let mut counted = requests.iter().filter(|(key, _)| key.implicit_class().is_none());
        counted.all(|(key, asked)| asked <= self.allocatable.get(key).minus(self.load.get(key)))
    }

    fn matches(&self, name: &str, term: &NodeTerm) -> bool {
        let is_empty = term.match_expressions.is_empty() && term.match_fields.is_empty();
        !is_empty
            && term.match_expressions.iter().all(|wanted| wanted.holds(self.labels.text(&wanted.key)))
            && term.match_fields.iter().all(|wanted| wanted.holds(Some(name)))
    }

    fn takes(&self, name: &str, pod: &Candidate) -> bool {
        !self.cordoned
            && self.lost_at.is_none()
            && self.has_room_for(&pod.requests)
            && self.taints.iter().all(|taint| !taint.repels() || taint.tolerated_by(&pod.tolerations))
            && pod.selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
            && (pod.required.is_empty() || pod.required.iter().any(|term| self.matches(name, term)))
    }

    /// As in the default profile, taints weigh most, then preferred affinity, and then the least used node wins.
    fn score(&self, name: &str, pod: &Candidate) -> (Reverse<usize>, i64, u64) {
        let disliked = self.taints.iter().filter(|taint| !taint.tolerated_by(&pod.tolerations)).count();
        let preferred = pod.preferred.iter().filter(|wish| self.matches(name, &wish.preference));
        let free_permille = |key: &Key| {
            let all = self.allocatable.get(key);
            (all.minus(self.load.get(key)).minus(pod.requests.get(key)).as_f64() / all.as_f64() * 1000.0) as u64
        };
        let weight = preferred.map(|wish| i64::from(wish.weight)).sum();
        (Reverse(disliked), weight, free_permille(&Key::Cpu) + free_permille(&Key::Memory))
    }
}

/// The default, for a field that is absent.
fn lenient<'a, T: Default + Deserialize<'a>>(value: &'a Value) -> T {
    if value.is_null() { T::default() } else { T::deserialize(value).unwrap_or_default() }
}

#[derive(Deserialize)]
struct Preference {
    weight: i32,
    preference: NodeTerm,
}

/// What a pod asks of a node.
struct Candidate {
    priority: i64,
    requests: Amounts,
    selector: Labels,
    required: Vec<NodeTerm>,
    preferred: Vec<Preference>,
    tolerations: Vec<Toleration>,
}

impl Candidate {
    fn new(spec: &Value, requests: Amounts) -> Self {
        let affinity = &spec["affinity"]["nodeAffinity"];
        Self {
            priority: spec["priority"].as_i64().unwrap_or(0),
            requests,
            selector: lenient(&spec["nodeSelector"]),
            required: lenient(&affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]),
            preferred: lenient(&affinity["preferredDuringSchedulingIgnoredDuringExecution"]),
            tolerations: lenient(&spec["tolerations"]),
        }
    }
}

type Place = (Reverse<i64>, PodKey);

/// The pods that have no gate and no node. One that has failed is tried again only when its cause may have gone.
#[derive(Default)]
pub(super) struct SchedulingQueue {
    candidates: BTreeMap<PodKey, Candidate>,
    active: BTreeSet<Place>,
    /// No node took these.
    unschedulable: BTreeSet<Place>,
    /// These lack a claim or a volume.
    dependent: BTreeSet<Place>,
    /// The nodes that have changed or gained room since the unschedulable pods were tried.
    changed_nodes: BTreeSet<Name>,
}

impl SchedulingQueue {
    pub fn forget(&mut self, key: PodKey) {
        if let Some(candidate) = self.candidates.remove(&key) {
            for set in [&mut self.active, &mut self.unschedulable, &mut self.dependent] {
                set.remove(&(Reverse(candidate.priority), key));
            }
        }
    }

    pub fn retry_on(&mut self, node: Name) {
        self.changed_nodes.insert(node);
    }

    pub fn retry_dependent(&mut self) {
        self.active.append(&mut self.dependent);
    }
}

impl Cluster {
    pub(super) fn enqueue(&mut self, key: PodKey) {
        if let Some(pod) = self.pods.get(&key) {
            let candidate = Candidate::new(&pod.object["spec"], pod.requests.clone());
            self.scheduling.active.insert((Reverse(candidate.priority), key));
            self.scheduling.candidates.insert(key, candidate);
        }
    }

    /// Gives every pod that may have become schedulable its try, by priority and then by age.
    pub fn run_kube_scheduler(&mut self) {
        let queue = &mut self.scheduling;
        let changed = std::mem::take(&mut queue.changed_nodes);
        let changed: Vec<_> = changed.iter().filter_map(|name| self.nodes.get_key_value(name)).collect();
        if !changed.is_empty() {
            let may_fit = |(_, key): &Place| {
                queue.candidates.get(key).is_some_and(|pod| changed.iter().any(|(name, node)| node.takes(name, pod)))
            };
            queue.active.extend(queue.unschedulable.extract_if(.., may_fit));
        }
        while let Some(place) = self.scheduling.active.pop_first() {
            self.try_to_bind(place, 0);
        }
    }

    /// Tries one pod now, and takes the `nth` best node, going round. kube-scheduler need not choose as the leader expects.
    pub fn schedule_pod(&mut self, id: &Id, nth: usize) {
        let Some(&key) = self.pod_names.get(id) else { return };
        if let Some(candidate) = self.scheduling.candidates.get(&key) {
            self.try_to_bind((Reverse(candidate.priority), key), nth);
        }
    }

    fn try_to_bind(&mut self, place: Place, nth: usize) {
        let key = place.1;
        if let Some(missing) = self.missing_volume(key).or_else(|| self.missing_claim(key)) {
            self.scheduling.dependent.insert(place);
            return self.mark_unschedulable(key, missing);
        }
        if self.nodes.is_empty() {
            return self.start_pod(key, "any-node");
        }
        let Some(candidate) = self.scheduling.candidates.get(&key) else { return };
        let feasible = self.nodes.iter().filter(|(name, node)| node.takes(name, candidate));
        let mut ranked: Vec<_> = feasible.map(|(name, node)| (Reverse(node.score(name, candidate)), name)).collect();
        let Some(nth) = nth.checked_rem(ranked.len()) else {
            self.scheduling.unschedulable.insert(place);
            return self.mark_unschedulable(key, format!("0/{} nodes are available", self.nodes.len()));
        };
        let (_, (_, node), _) = ranked.select_nth_unstable(nth);
        let node = Name::clone(node);
        self.start_pod(key, &node);
    }

    fn missing_volume(&self, key: PodKey) -> Option<String> {
        let pod = self.pods.get(&key)?;
        let volumes = items(&pod.object["spec"]["volumes"]).iter();
        let mut claims = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let is_missing =
            |name: &&str| self.get(Kind::PersistentVolumeClaim, &Id::new(&pod.id.namespace, *name)).is_none();
        claims.find(is_missing).map(|name| format!("persistentvolumeclaim {name:?} not found"))
    }

    fn mark_unschedulable(&mut self, key: PodKey, message: String) {
        let Some(pod) = self.pods.get(&key) else { return };
        if items(&pod.object["status"]["conditions"]).iter().any(|found| text(&found["reason"]) == "Unschedulable") {
            return;
        }
        self.report.explain(pod.workload, format!("Unschedulable: {message}"));
        let condition = json!({
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": message,
            "lastTransitionTime": self.now.whole_seconds(),
        });
        self.edit_pod(key, |object| json::set_condition(object, condition));
    }
}
