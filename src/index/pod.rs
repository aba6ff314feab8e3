//! What we keep of a pod. Its size does not depend on the pod's `env`, volumes or annotations.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use crate::{
    api::{
        Name, charge,
        labels::Labels,
        meta::{Id, Owner},
        names,
        pod::{Affinity, NodeTerm, Pod, Toleration},
        time::Moment,
    },
    resources::amounts::Amounts,
};

const LONGEST_LABEL_KEY: usize = 317;
const LONGEST_NAME: usize = 253;

#[derive(Clone, Debug, PartialEq)]
pub struct PodRecord {
    pub id: Id,
    pub uid: Name,
    /// Moves with every change to the spec, a resize included.
    pub generation: i64,
    pub phase: Phase,
    /// The position of our gate.
    pub gate: Option<u16>,
    /// The first gate that is not ours.
    pub other_gate: Option<Name>,
    /// When its grace period ends.
    pub deleting: Option<Moment>,
    pub node: Option<Name>,
    pub arrival: Moment,
    pub released: Option<Released>,
    /// Its condition says that it waits.
    pub told: bool,
    /// When its `activeDeadlineSeconds` run out.
    pub ends_by: Option<Moment>,
    /// Kept only if the webhook did not give it a queue, so that a later Queue's selector can claim it.
    pub unassigned: Option<Arc<Labels>>,
    pub claims: Box<[Wanted]>,
    pub charge: Arc<Amounts>,
    pub requests: Arc<Amounts>,
    pub profile: Arc<Profile>,
    /// Dropped once it has a node.
    pub constraints: Option<Arc<Constraints>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Live,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Released {
    pub at: Moment,
    /// See [`names::RELEASED_WITH`].
    pub with: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    /// A ResourceClaim, by name.
    Claim(Name),
    /// A claim that has not been generated from this template yet.
    Template(Name),
}

/// What the pods of one template share.
#[derive(Debug, Eq, Hash, PartialEq)]
pub struct Profile {
    pub queue: Option<Name>,
    /// See [`names::RELEASED_POOL`].
    pub pool: Option<Name>,
    /// With a size, a gang by label; without, a PodGroup.
    pub gang: Option<(Name, Option<u32>)>,
    pub topology_key: Option<Name>,
    pub owner: Option<Owner>,
    pub priority: i32,
    pub runs_for_ever: bool,
    pub deadline_seconds: Option<u64>,
    pub annotated: bool,
    pub client: Client,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Client {
    Airflow,
    Argo,
    Other,
}

#[derive(Debug, Default, Eq, Hash, PartialEq)]
pub struct Constraints {
    pub selector: Option<Labels>,
    pub affinity: Option<Affinity>,
    pub tolerations: Vec<Toleration>,
}

impl Constraints {
    /// The terms of required node affinity, of which one must hold.
    pub fn terms(&self) -> &[NodeTerm] {
        let required = self.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()?.required.as_ref());
        required.map_or(&[], |required| &required.node_selector_terms)
    }
}

impl PodRecord {
    pub fn job(&self) -> Option<&Owner> {
        self.profile.owner.as_ref().filter(|owner| owner.is_job())
    }
}

/// Lets equal values share one allocation.
#[derive(Debug)]
struct Shared<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Shared<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Shared<T> {
    fn share(&mut self, value: impl Into<Arc<T>>) -> Arc<T> {
        let value = value.into();
        if let Some(known) = self.values.get(&value) {
            return known.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() * 2 + 64;
        }
        self.values.insert(value.clone());
        value
    }
}

/// Makes records that share what they have in common.
#[derive(Debug, Default)]
pub struct Recorder {
    names: Shared<str>,
    labels: Shared<Labels>,
    amounts: Shared<Amounts>,
    profiles: Shared<Profile>,
    constraints: Shared<Constraints>,
}

impl Recorder {
    pub fn record(&mut self, pod: &Pod) -> PodRecord {
        let (meta, spec) = (pod.meta(), &pod.spec);
        let time = |key| meta.annotation(key)?.parse::<Moment>().ok();
        let labels = meta.labels();
        let assigned = time(names::ARRIVAL).is_some()
            && meta.annotation(names::UNQUEUED).is_none()
            && labels.get(names::QUEUE).is_some();
        let unassigned = (!assigned).then(|| {
            let pairs =
                labels.iter().map(|(key, value)| (self.names.share(key.clone()), self.names.share(value.clone())));
            self.labels.share(pairs.collect::<Labels>())
        });
        let constraints = || Constraints {
            selector: spec.node_selector.clone(),
            affinity: spec.affinity.clone(),
            tolerations: spec.tolerations.to_vec(),
        };
        let gate = pod.gate();
        PodRecord {
            id: Id { namespace: self.names.share(meta.namespace.clone()), name: meta.name.clone() },
            uid: meta.uid.clone(),
            generation: meta.generation,
            phase: match pod.status.phase.as_deref() {
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                _ => Phase::Live,
            },
            gate: gate.map(|index| u16::try_from(index).unwrap_or(u16::MAX)),
            other_gate: spec
                .scheduling_gates
                .iter()
                .flatten()
                .map(|gate| &gate.name)
                .find(|name| &***name != names::GATE)
                .cloned(),
            deleting: meta.deletion_timestamp,
            node: pod.node_name().map(|node| self.names.share(node.clone())),
            arrival: time(names::ARRIVAL).or(meta.creation_timestamp).unwrap_or_default(),
            released: time(names::RELEASED_AT)
                .map(|at| Released { at, with: time(names::RELEASED_WITH).unwrap_or(Moment::NEVER) }),
            told: pod
                .status
                .conditions
                .of(names::ADMITTED_CONDITION)
                .is_some_and(|admitted| admitted.status == "False"),
            ends_by: pod
                .status
                .start_time
                .zip(spec.active_deadline_seconds)
                .map(|(start, n)| start + std::time::Duration::from_secs(n)),
            unassigned,
            claims: wanted(pod),
            charge: self.amounts.share(charge::charge(pod)),
            requests: self.amounts.share(charge::requests(pod)),
            profile: self.profiles.share(profile(pod)),
            constraints: pod.node_name().is_none().then(|| self.constraints.share(constraints())),
        }
    }
}

fn profile(pod: &Pod) -> Profile {
    let (meta, labels) = (pod.meta(), pod.meta().labels());
    // The label comes first: a JobSet's gang spans Jobs that may each have a PodGroup.
    let by_label = pod.gang().ok().flatten().map(|(name, size)| (name.clone(), Some(size)));
    Profile {
        queue: labels.get(names::QUEUE).cloned(),
        pool: meta.annotation(names::RELEASED_POOL).filter(|name| name.len() <= LONGEST_NAME).map(Name::from),
        gang: by_label.or_else(|| Some((pod.group_name()?.clone(), None))),
        topology_key: meta
            .annotation(names::TOPOLOGY_KEY)
            .filter(|key| (1..=LONGEST_LABEL_KEY).contains(&key.len()))
            .map(Name::from),
        owner: meta.controller().cloned(),
        priority: pod.spec.priority.unwrap_or(0),
        runs_for_ever: pod.runs_for_ever(),
        deadline_seconds: pod.spec.active_deadline_seconds,
        annotated: meta.annotations.is_some(),
        client: if labels.get("kubernetes_pod_operator").or(labels.get("airflow_version")).is_some() {
            Client::Airflow
        } else if labels.get("workflows.argoproj.io/workflow").is_some() {
            Client::Argo
        } else {
            Client::Other
        },
    }
}

fn wanted(pod: &Pod) -> Box<[Wanted]> {
    let claims = pod.spec.resource_claims.iter().filter_map(|claim| {
        let generated = pod.status.resource_claim_statuses.iter().find(|status| status.name == claim.name);
        match (&claim.resource_claim_name, generated) {
            (Some(name), _) => Some(Wanted::Claim(name.clone())),
            // A status without a name says that no claim is needed.
            (None, Some(status)) => status.resource_claim_name.clone().map(Wanted::Claim),
            (None, None) => claim.resource_claim_template_name.clone().map(Wanted::Template),
        }
    });
    claims.collect()
}
