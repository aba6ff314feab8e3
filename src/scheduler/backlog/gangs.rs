//! Chooses the members of a gang that form its unit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Backlog, shares::share_of};
use crate::{
    api::{fingerprint, time::Moment},
    index::{
        Index,
        gangs::{Gang, GangKey, Shape},
        pods::{Entry, PodKey},
    },
    scheduler::{
        shape,
        steps::{self, Steps},
        timing::Length,
        unit::{Precedence, Terms, Topology, Unit},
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

/// The shape of a gang that has not started, how many members it needs, and a digest of its topology.
type Basis = (Shape, usize, u64);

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
                &terms.failed_domains,
                cost,
                shape::Shape::of(index, entry).id,
                time_and_turn,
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
        let topology = fingerprint(first.and_then(|first| Topology::of(index, first)));
        let basis = known.filter(|(gang, shape)| gang.started_with.is_none() && !shape.all_at_once);
        let basis = basis.map(|(gang, shape)| (shape, gang.vacant, topology));

        if basis.is_none() || plan.formed_on.map(|(before, _)| before) != basis {
            let (members, precedence) = match known {
                Some((gang, shape)) => choose_members(index, &plan.ready, gang, shape),
                None => (Vec::new(), Precedence::None),
            };
            steps.spend(members.len() * steps::PER_POD / 4);
            plan.formed_on = basis.zip(members.last().map(|last| last.arrival_key()));
            let in_unit: FxHashSet<_> = members.iter().map(|entry| entry.key).collect();
            // While the gang is not open, a member is in no line of its own whether it is in the unit or not.
            if plan.is_open {
                self.stale_pods.extend(plan.in_unit.symmetric_difference(&in_unit));
            }
            plan.in_unit = in_unit;
            let new = self.unit_of_gang(index, &members, precedence);
            if plan.unit.as_deref() != new.as_ref() {
                let new = new.map(Arc::new);
                self.swap(index, std::mem::replace(&mut plan.unit, new.clone()), new);
            }
        }

        let has_started = |gang: &Gang| gang.started_with.is_some();
        let waiting_to_start = known.filter(|(gang, _)| !has_started(gang));
        plan.lacks = waiting_to_start.map_or(0, |(gang, _)| gang.vacant.saturating_sub(plan.ready.len()));
        let is_open = known.is_some_and(|(gang, shape)| !shape.all_at_once && (has_started(gang) || gang.vacant == 0));
        if std::mem::replace(&mut plan.is_open, is_open) != is_open {
            self.stale_pods.extend(plan.ready.iter().map(|(_, pod)| *pod));
        }
        if !plan.ready.is_empty() {
            self.gangs.plans.insert(key.clone(), plan);
        }
    }

    fn unit_of_gang(&self, index: &Index, members: &[&Entry], precedence: Precedence) -> Option<Unit> {
        let terms = members.iter().map(|entry| self.terms_of(index, entry)).reduce(|gang, member| Terms {
            order: gang.order.with_member(member.order),
            since: gang.since.max(member.since),
            ..gang
        })?;
        Unit::new(index, members, Terms { precedence, surges: false, ..terms })
    }
}

/// The members that go together now, if any do, and whether they go before the line.
fn choose_members<'a>(
    index: &'a Index,
    ready: &BTreeSet<(Moment, PodKey)>,
    gang: &Gang,
    shape: Shape,
) -> (Vec<&'a Entry>, Precedence) {
    let wanted = if shape.all_at_once { usize::MAX } else { gang.vacant };
    let first = || index.pods(ready.iter().map(|(_, pod)| pod)).take(wanted).collect::<Vec<_>>();
    let Some(started_with) = gang.started_with else {
        return (if ready.len() < gang.vacant { Vec::new() } else { first() }, Precedence::None);
    };
    let mut members = first();
    let mut lost: Vec<_> = if members.is_empty() { Vec::new() } else { gang.lost_charges().collect() };
    // A replacement goes first only if it is no larger than a member that was lost.
    let mut is_owed = |entry: &&Entry| {
        let replaced = lost.iter().rposition(|lost| entry.standing.charge.is_within(lost));
        (entry.pod.arrival <= started_with && !gang.was_whole) || replaced.map(|it| lost.swap_remove(it)).is_some()
    };
    if !shape.all_at_once {
        members.retain(is_owed);
    } else if !members.iter().all(&mut is_owed) {
        return (members, Precedence::None);
    }
    (members, Precedence::RestOfGang)
}
