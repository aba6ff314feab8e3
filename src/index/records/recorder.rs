//! Makes the records of pods, which share what they have in common.

use std::{
    collections::{BTreeMap, HashSet},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use super::pod::{
    Constraints, DEFAULT_GRACE, Deletion, Details, Membership, Phase, PodRecord, Profile, Progress, Released, Unjudged,
    Wanted,
};
use crate::{
    api::{
        Name, charge,
        gang_plan::GangPlan,
        labels::Labels,
        meta::{Id, Meta},
        names,
        pod::{Pod, PreemptionPolicy},
        time::Moment,
        workload_policy::MOST_LEVELS,
    },
    frameworks,
    resources::amounts::Amounts,
};

const LONGEST_LABEL_KEY: usize = 317;
const LONGEST_NAME: usize = 253;
/// Each request is held against every node, so a pod with more than this is kept without those of zero.
const MANY_RESOURCES: usize = 64;
/// Controllers give each pod of a template its own value for these.
const OWN_LABELS: [&str; 3] =
    ["batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index", "statefulset.kubernetes.io/pod-name"];

/// A value whose clones share one allocation.
pub(in crate::index) trait Counted: Clone + Eq + Hash {
    fn has_clones(&self) -> bool;
}

impl<T: Eq + Hash> Counted for Arc<T> {
    fn has_clones(&self) -> bool {
        Arc::strong_count(self) > 1
    }
}

impl Counted for Name {
    fn has_clones(&self) -> bool {
        Name::strong_count(self).is_some_and(|count| count > 1)
    }
}

/// Lets equal values share one allocation.
#[derive(Debug)]
pub(in crate::index) struct Shared<T> {
    values: HashSet<T>,
    sweep_at: usize,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: 0 }
    }
}

impl<T: Counted> Shared<T> {
    pub(in crate::index) fn share(&mut self, value: impl Into<T>) -> T {
        let value = value.into();
        if let Some(known) = self.values.get(&value) {
            return known.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(T::has_clones);
            self.sweep_at = self.values.len() * 2 + 64;
        }
        self.values.insert(value.clone());
        value
    }
}

#[derive(Debug, Default)]
pub struct Recorder {
    names: Shared<Name>,
    labels: Shared<Arc<Labels>>,
    amounts: Shared<Arc<Amounts>>,
    profiles: Shared<Arc<Profile>>,
    constraints: Shared<Arc<Constraints>>,
}

fn time(meta: &Meta, key: &str) -> Option<Moment> {
    meta.annotation(key)?.parse().ok()
}

fn position(index: usize) -> u16 {
    u16::try_from(index).unwrap_or(u16::MAX)
}

impl Recorder {
    /// The same labels, in text that other objects share.
    pub fn intern(&mut self, labels: &Labels) -> Labels {
        labels.iter().map(|(key, value)| (self.names.share(key.clone()), self.names.share(value.clone()))).collect()
    }

    fn share_labels(&mut self, labels: Labels) -> Arc<Labels> {
        match self.labels.values.get(&labels) {
            Some(known) => known.clone(),
            None => {
                let interned = self.intern(&labels);
                self.labels.share(interned)
            }
        }
    }

    fn share_profile(&mut self, mut profile: Profile) -> Arc<Profile> {
        if let Some(known) = self.profiles.values.get(&profile) {
            return known.clone();
        }
        let of_owner =
            profile.owner.iter_mut().flat_map(|it| [&mut it.api_version, &mut it.kind, &mut it.name, &mut it.uid]);
        for name in of_owner.chain(&mut profile.pool).chain(&mut profile.flavor).chain(&mut profile.workload) {
            *name = self.names.share(name.clone());
        }
        self.profiles.share(profile)
    }

    pub fn record(&mut self, pod: &Pod) -> PodRecord {
        let (meta, spec, conditions) = (pod.meta(), &pod.spec, &pod.status.conditions);
        let (own, common): (Vec<_>, Vec<_>) =
            meta.labels().iter().cloned().partition(|(key, _)| OWN_LABELS.contains(&&**key));
        let labels = self.share_labels(common.into_iter().collect());
        let constraints = || Constraints {
            selector: spec.node_selector.clone(),
            affinity: spec.affinity.clone(),
            tolerations: spec.tolerations.to_vec(),
        };
        let released = time(meta, names::RELEASED_AT)
            .map(|at| Released { at, with: time(meta, names::RELEASED_WITH).unwrap_or(Moment::NEVER) });
        let scheduled = conditions.of("PodScheduled").filter(|_| pod.node_name().is_none());
        let mut requests = charge::requests(pod);
        let profile = self.share_profile(profile(pod, labels, &requests));
        let is_movable = profile.is_remade && profile.gang.is_none() && !has_ended(pod);
        let may_need_a_node = pod.node_name().is_none() || is_movable;
        if requests.len() > MANY_RESOURCES {
            requests = requests.without_zeros();
        }
        PodRecord {
            id: Id { namespace: self.names.share(meta.namespace.clone()), name: meta.name.clone() },
            uid: meta.uid.clone(),
            generation: meta.generation,
            phase: match pod.status.phase.as_deref() {
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                _ => Phase::Live,
            },
            gate: pod.gate().map(position),
            node: pod.node_name().map(|node| self.names.share(node.clone())),
            arrival: time(meta, names::ARRIVAL).or(meta.creation_timestamp).unwrap_or_default(),
            released,
            unschedulable: scheduled.is_some_and(|scheduled| scheduled.reason == "Unschedulable"),
            preempted: meta.annotation(names::PREEMPTED).is_some(),
            moved: meta.annotation(names::MOVED).is_some(),
            charge: self.amounts.share(charge::with_limits(pod, requests.clone())),
            requests: self.amounts.share(requests),
            profile,
            own_labels: (!own.is_empty()).then(|| self.share_labels(own.into_iter().collect())),
            constraints: may_need_a_node.then(|| self.constraints.share(constraints())),
            details: Some(details(pod, may_need_a_node)).filter(|details| *details != Details::default()).map(Box::new),
            progress: Progress {
                told: conditions.of(names::ADMITTED_CONDITION).is_some_and(|admitted| admitted.status == "False"),
                admitted: conditions.holds(names::ADMITTED_CONDITION),
                started: pod.status.phase.as_deref() == Some("Running"),
                ready: conditions.holds("Ready"),
                told_of_stall: conditions.holds(names::NODE_STALLED_CONDITION),
                tracking: meta.finalizers.iter().position(|name| &**name == names::JOB_TRACKING).map(position),
            },
        }
    }
}

fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.phase.as_deref(), Some("Succeeded" | "Failed"))
}

fn profile(pod: &Pod, labels: Arc<Labels>, requests: &Amounts) -> Profile {
    let (meta, spec) = (pod.meta(), &pod.spec);
    // The label comes first: a JobSet's gang spans Jobs that may each have a PodGroup.
    let by_label = pod.gang().ok().flatten().map(|(name, size)| (name.clone(), Some(size)));
    let grace = spec.termination_grace_period_seconds.map(|seconds| u64::try_from(seconds).unwrap_or(0));
    let (gang, workload) = (by_label.or_else(|| Some((pod.group_name()?.clone(), None))), frameworks::workload(meta));
    let membership = gang.as_ref().map(|(_, size)| membership(meta, size.is_some()));
    let will_be_ended = membership.as_ref().and_then(|it| it.plan.as_ref()).is_some_and(|plan| plan.ends);
    Profile {
        assigned: time(meta, names::ARRIVAL).is_some()
            && meta.annotation(names::UNQUEUED).is_none()
            && labels.get(names::QUEUE).is_some(),
        restored: meta.annotation(names::RESTORED).is_some() && labels.get(names::QUEUE).is_some(),
        pool: meta.annotation(names::RELEASED_POOL).filter(|name| name.len() <= LONGEST_NAME).map(Name::from),
        flavor: meta.annotation(names::RELEASED_FLAVOR).filter(|name| name.len() <= LONGEST_NAME).map(Name::from),
        gang,
        membership: membership.filter(|it| *it != Membership::default()).map(Box::new),
        owned_by: meta.annotation(names::OWNED_BY).filter(|owners| owners.len() <= 4 * LONGEST_NAME).map(Name::from),
        topology_key: meta
            .annotation(names::TOPOLOGY_KEY)
            .filter(|key| (1..=LONGEST_LABEL_KEY).contains(&key.len()))
            .map(Name::from),
        owner: meta.controller().cloned(),
        workload,
        priority: spec.priority.unwrap_or(0),
        preempts: spec.preemption_policy != Some(PreemptionPolicy::Never),
        is_service: pod.runs_for_ever() && !will_be_ended,
        is_launcher: frameworks::is_launcher(meta),
        is_remade: frameworks::is_remade(pod),
        refuses_relief: meta.annotation(names::RELIEF).is_some_and(|value| value.trim().eq_ignore_ascii_case("off")),
        deadline: spec.active_deadline_seconds.map(Duration::from_secs),
        grace: grace.map_or(DEFAULT_GRACE, Duration::from_secs),
        annotated: meta.annotations.is_some(),
        has_dependencies: meta.annotation(names::HAS_DEPENDENCIES).is_some(),
        unstated: if pod.runs_for_ever() { charge::unstated(spec, requests) } else { Vec::new() },
        framework: frameworks::of(&labels),
        labels,
    }
}

fn membership(meta: &Meta, is_by_label: bool) -> Membership {
    let mark = |key| meta.annotation(key).filter(|text| is_by_label && text.len() <= LONGEST_NAME);
    let plan = GangPlan::of(meta).filter(|_| is_by_label).map(Arc::new);
    let keys = meta.annotation(names::PREFERRED_TOPOLOGY_KEYS).unwrap_or_default().split(',').map(str::trim);
    let keys = keys.filter(|key| (1..=LONGEST_LABEL_KEY).contains(&key.len()));
    Membership {
        of: frameworks::gang_of(meta).filter(|_| is_by_label),
        role: mark(names::GANG_ROLE).filter(|_| plan.is_some()).map(Name::from).unwrap_or_default(),
        plan,
        preferred_keys: keys.take(MOST_LEVELS).map(Name::from).collect(),
    }
}

fn details(pod: &Pod, may_need_a_node: bool) -> Details {
    let (meta, spec) = (pod.meta(), &pod.spec);
    let mut gates = spec.scheduling_gates.iter().flatten().map(|gate| &gate.name);
    let volumes = spec.volumes.iter().filter(|_| may_need_a_node);
    let grace = Duration::from_secs(meta.deletion_grace_period_seconds.unwrap_or(0));
    let deadline = spec.active_deadline_seconds.map(Duration::from_secs);
    let statuses = pod.status.container_statuses.iter().chain(pod.status.init_container_statuses.iter());
    let unjudged = || Unjudged { unstated: charge::unstated(spec, &charge::charge(pod)), bad_gang: pod.gang().err() };
    Details {
        unjudged: (pod.gate().is_some() && time(meta, names::ARRIVAL).is_none()).then(|| Box::new(unjudged())),
        has_unread_owners: pod.gate().is_some() && meta.has_unread_owners(),
        other_gate: gates.find(|name| &***name != names::GATE).cloned(),
        claims: claims(pod),
        volume_claims: volumes.filter_map(|it| Some(it.persistent_volume_claim.as_ref()?.claim_name.clone())).collect(),
        deletion: meta.deletion_timestamp.map(|due| Deletion { due, grace }),
        ends_by: pod.status.start_time.zip(deadline).map(|(start, deadline)| start + deadline),
        finished: statuses
            .filter(|_| has_ended(pod))
            .filter_map(|it| it.state.as_ref()?.terminated.as_ref()?.finished_at)
            .max(),
    }
}

fn claims(pod: &Pod) -> Vec<Wanted> {
    let statuses: BTreeMap<_, _> = pod.status.resource_claim_statuses.iter().map(|it| (&it.name, it)).collect();
    let claims = pod.spec.resource_claims.iter().filter_map(|claim| {
        match (&claim.resource_claim_name, statuses.get(&claim.name)) {
            (Some(name), _) => Some(Wanted::Claim(name.clone())),
            // A status without a name says that no claim is needed.
            (None, Some(status)) => status.resource_claim_name.clone().map(Wanted::Claim),
            (None, None) => claim.resource_claim_template_name.clone().map(Wanted::Template),
        }
    });
    claims.collect()
}
