//! Keeps each gang's unit up to date.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Backlog,
    members::{Choice, choose},
    shares::share_of,
};
use crate::{
    api::{fingerprint, time::Moment},
    index::{
        Index,
        gangs::{Gang, GangKey, Shape},
        pods::{Entry, PodKey},
    },
    scheduler::{
        flavors::FlavorTerms,
        scope::{lineage_of, rules_of},
        shape,
        steps::{self, Steps},
        timing::Length,
        unit::{Terms, Topology, Unit},
    },
};

/// The gangs that have members which lack nothing but room.
#[derive(Debug, Default)]
pub(super) struct Gangs {
    plans: BTreeMap<GangKey, Plan>,
    members: FxHashMap<PodKey, Member>,
}

#[derive(Debug, PartialEq)]
struct Member {
    gang: Arc<GangKey>,
    arrival: Moment,
    /// Of all that the unit takes from it.
    digest: u64,
}

#[derive(Debug, Default)]
struct Plan {
    /// By arrival.
    ready: BTreeSet<(Moment, PodKey)>,
    unit: Option<Arc<Unit>>,
    in_unit: FxHashSet<PodKey>,
    /// Members outside the unit queue like anyone else.
    is_open: bool,
    lacks: usize,
    /// What a unit was formed on that later members cannot change: the gang's state, and the last arrival in the unit.
    formed_on: Option<(Basis, (Moment, PodKey))>,
}

/// The shape of a gang that has not started, how many members it needs, and a digest of its topology and its plan.
type Basis = (Shape, usize, u64);

/// A digest of all that the flavors of a queue's units depend on, beside their members.
fn flavor_rules(index: &Index, entry: &Entry) -> Option<u64> {
    let (queue, lineage) = (rules_of(index, &entry.standing.queue), lineage_of(index, &entry.standing.queue));
    let limits = (&queue.quota.0, &queue.guarantee.0, &lineage.capacity.0);
    lineage.has_flavors_for(queue).then(|| fingerprint((lineage.flavors_of(queue), limits)))
}

impl Gangs {
    pub(super) fn knows(&self, gang: &GangKey) -> bool {
        self.plans.contains_key(gang)
    }

    pub(super) fn has_member(&self, pod: PodKey) -> bool {
        self.members.contains_key(&pod)
    }

    fn plan_of(&self, entry: &Entry) -> Option<&Plan> {
        self.plans.get(entry.standing.gang.as_deref()?)
    }

    pub(super) fn unit_with(&self, entry: &Entry) -> Option<&Arc<Unit>> {
        self.plan_of(entry).filter(|plan| plan.in_unit.contains(&entry.key))?.unit.as_ref()
    }

    pub(super) fn lacks(&self, entry: &Entry) -> usize {
        self.plan_of(entry).map_or(0, |plan| plan.lacks)
    }

    pub(super) fn lets_go_alone(&self, entry: &Entry) -> bool {
        entry.standing.gang.is_none()
            || self.plan_of(entry).is_some_and(|plan| plan.is_open && !plan.in_unit.contains(&entry.key))
    }

    /// Notes whether a pod can go with its gang, and gives the gangs for which that is news.
    pub(super) fn set_member(&mut self, index: &Index, pod: PodKey, ready: Option<(&Entry, &Terms)>) -> Vec<GangKey> {
        let new = ready.and_then(|(entry, terms)| {
            let gang = entry.standing.gang.clone()?;
            let (record, cost) = (&entry.pod, index.cost(&[entry]));
            let time_and_turn = (Length::of(index, &[entry]), share_of(index, entry));
            let digest = fingerprint((
                &terms.order,
                (&terms.failed_domains, &terms.flavors, flavor_rules(index, entry)),
                cost,
                shape::Shape::of(index, entry).id,
                time_and_turn,
                &record.membership().role,
            ));
            Some(Member { gang, arrival: record.arrival, digest })
        });
        if self.members.get(&pod) == new.as_ref() {
            return Vec::new();
        }
        let mut changed = Vec::new();
        for (member, joins) in [(self.members.remove(&pod).as_ref(), false), (new.as_ref(), true)] {
            let Some(Member { gang, arrival, .. }) = member else { continue };
            let (plan, position) = (self.plans.entry((**gang).clone()).or_default(), (*arrival, pod));
            if joins {
                plan.ready.insert(position);
            } else {
                plan.ready.remove(&position);
            }
            plan.formed_on = plan.formed_on.filter(|(_, last)| *last < position);
            changed.push((**gang).clone());
        }
        self.members.extend(new.map(|member| (pod, member)));
        changed
    }
}

impl Backlog {
    pub(super) fn update_gang(&mut self, index: &Index, key: &GangKey, steps: &mut Steps) {
        let Some(mut plan) = self.gangs.plans.remove(key) else { return };
        let known = index.gang(key).and_then(|gang| Some((gang, gang.shape?)));
        let first = plan.ready.first().and_then(|(_, pod)| index.pod(*pod));
        let roles = known.map(|(gang, _)| &gang.roster.plan);
        let digest = fingerprint((first.and_then(|first| Topology::of(index, first)), roles));
        let basis = known.filter(|(gang, shape)| gang.started_with.is_none() && !shape.all_at_once);
        let basis = basis.map(|(gang, shape)| (shape, gang.vacant, digest));

        if basis.is_none() || plan.formed_on.map(|(before, _)| before) != basis {
            let choice = known.map(|(gang, shape)| choose(index, &plan.ready, gang, shape)).unwrap_or_default();
            let members = &choice.members;
            plan.lacks = choice.lacks;
            steps.spend(members.len() * steps::PER_POD / 4);
            plan.formed_on = basis.zip(members.last().map(|last| last.arrival_key()));
            let in_unit: FxHashSet<_> = members.iter().map(|entry| entry.key).collect();
            // While the gang is not open, a member is in no line of its own whether it is in the unit or not.
            if plan.is_open {
                self.stale_pods.extend(plan.in_unit.symmetric_difference(&in_unit));
            }
            plan.in_unit = in_unit;
            let new = self.unit_of_gang(index, &choice);
            if plan.unit.as_deref() != new.as_ref() {
                let new = new.map(Arc::new);
                self.swap(index, std::mem::replace(&mut plan.unit, new.clone()), new);
            }
        }

        let has_started = |gang: &Gang| gang.started_with.is_some();
        let is_open = known.is_some_and(|(gang, shape)| !shape.all_at_once && (has_started(gang) || gang.vacant == 0));
        if std::mem::replace(&mut plan.is_open, is_open) != is_open {
            self.stale_pods.extend(plan.ready.iter().map(|(_, pod)| *pod));
        }
        if !plan.ready.is_empty() {
            self.gangs.plans.insert(key.clone(), plan);
        }
    }

    fn unit_of_gang(&self, index: &Index, Choice { members, unmade, precedence, .. }: &Choice<'_>) -> Option<Unit> {
        let terms = members.iter().map(|entry| self.terms_of(index, entry)).reduce(|gang, member| Terms {
            order: gang.order.with_member(member.order),
            since: gang.since.max(member.since),
            flavors: FlavorTerms {
                spent: std::cmp::max_by_key(gang.flavors.spent, member.flavors.spent, Vec::len),
                ..gang.flavors
            },
            ..gang
        })?;
        Unit::with_unmade(index, members, unmade, Terms { precedence: *precedence, surges: false, ..terms })
    }
}
