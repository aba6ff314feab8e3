//! Turns waiting pods into units, and keeps each queue's units in order.

mod gangs;
mod heads;
pub mod line;
mod members;
pub mod obstacles;
pub mod shares;
mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use rustc_hash::FxHashMap;

use self::{gangs::Gangs, line::Line, obstacles::Obstacles, shares::Shares, tree::Tree};
use super::{
    order::Order,
    scope::{Scope, lineage_of, rules_of, usage_of},
    steps::{self, Steps},
    unit::{Precedence, Terms, Unit},
    worklist::Worklist,
};
use crate::{
    api::{meta::Id, time::Moment},
    checks::capacity::PoolRoom,
    index::{
        Index,
        gangs::GangKey,
        lineage::Lineage,
        pods::{Entry, PodKey, Role},
    },
    resources::amounts::Amounts,
};

/// The units of one queue.
#[derive(Debug)]
pub struct Lines {
    /// Those that go on with work that has started.
    pub ahead: Line,
    pub line: Line,
    /// The pools under which it is listed.
    lineage: Arc<Lineage>,
}

/// The queues of one scope that have units.
#[derive(Debug, Default)]
struct Listed {
    all: BTreeSet<Id>,
    /// Those with units that go on with started work.
    started: BTreeSet<Id>,
    /// Those whose units may ever have victims.
    preempting: BTreeSet<Id>,
}

impl Lines {
    fn scope(&self, queue: &Id) -> Scope {
        self.lineage.top().map_or_else(|| Scope::Queue(queue.clone()), |top| Scope::Pool(top.clone()))
    }

    pub fn units(&self) -> impl Iterator<Item = &Arc<Unit>> {
        self.ahead.iter().chain(self.line.iter())
    }

    pub fn len(&self) -> usize {
        self.ahead.len() + self.line.len()
    }

    pub(super) fn get(&self, order: &Order) -> Option<&Arc<Unit>> {
        self.ahead.get(order).or_else(|| self.line.get(order))
    }

    fn of(&mut self, unit: &Unit) -> &mut Line {
        if unit.precedence == Precedence::None { &mut self.line } else { &mut self.ahead }
    }
}

#[derive(Debug, Default)]
pub struct Backlog {
    /// Only queues that have units, and those again by scope and by pool.
    queues: HashMap<Id, Lines>,
    scopes: BTreeMap<Scope, Listed>,
    tree: Tree,
    /// The pods that are units by themselves.
    singles: FxHashMap<PodKey, Arc<Unit>>,
    gangs: Gangs,
    shares: Shares,
    pub(super) obstacles: Obstacles,
    stale_pods: BTreeSet<PodKey>,
    stale_gangs: BTreeSet<GangKey>,
    /// Queues whose lines have changed since the scheduler last asked.
    pub(super) changed: Worklist<Id>,
    /// Pods whose obstacle may have changed since then.
    pub(super) hindered: Vec<PodKey>,
}

impl Backlog {
    pub fn lines(&self, queue: &Id) -> Option<&Lines> {
        self.queues.get(queue)
    }

    /// The queues of a scope that have units.
    pub(super) fn queues_of(&self, scope: &Scope) -> impl Iterator<Item = (&Id, &Lines)> {
        self.listed(scope, |listed| &listed.all)
    }

    /// Those of them that have started work to go on with.
    pub(super) fn started_in(&self, scope: &Scope) -> impl Iterator<Item = (&Id, &Lines)> {
        self.listed(scope, |listed| &listed.started)
    }

    /// Those of them that have a `preemptAfter`, or whose pools have a `reclaimAfter`.
    pub(super) fn preempting_in(&self, scope: &Scope) -> impl Iterator<Item = (&Id, &Lines)> {
        self.listed(scope, |listed| &listed.preempting)
    }

    fn listed(&self, scope: &Scope, which: fn(&Listed) -> &BTreeSet<Id>) -> impl Iterator<Item = (&Id, &Lines)> {
        self.scopes.get(scope).into_iter().flat_map(which).filter_map(|id| self.queues.get_key_value(id))
    }

    pub(super) fn has_units_in(&self, scope: &Scope) -> bool {
        self.scopes.contains_key(scope)
    }

    pub(super) fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.scopes.keys()
    }

    /// The unit with which the pod stands in line.
    pub fn unit_of(&self, entry: &Entry) -> Option<&Arc<Unit>> {
        self.singles.get(&entry.key).or_else(|| self.gangs.unit_with(entry))
    }

    /// How many more members that can go the pod's gang needs before it is complete.
    pub fn gang_lacks(&self, entry: &Entry) -> usize {
        self.gangs.lacks(entry)
    }

    pub(super) fn pod_changed(&mut self, index: &Index, pod: PodKey) {
        self.shares.pod_changed(index, pod);
        let waits = index.pod(pod).is_some_and(|entry| entry.standing.role == Role::Waiting);
        if waits || self.singles.contains_key(&pod) || self.gangs.has_member(pod) || self.obstacles.knows(pod) {
            self.stale_pods.insert(pod);
        }
    }

    /// The queue's `shareBy` may have changed, or what shares are measured against.
    pub(super) fn count_shares(&mut self, index: &Index, queue: &Id) {
        usage_of(index, queue).running.iter().for_each(|pod| self.shares.pod_changed(index, *pod));
        let waiting = self.queues.get(queue).into_iter().flat_map(|lines| lines.line.users());
        self.shares.changed.extend(waiting.map(|user| (queue.clone(), user.clone())));
    }

    pub(super) fn gang_changed(&mut self, gang: &GangKey) {
        if self.gangs.knows(gang) {
            self.stale_gangs.insert(gang.clone());
        }
    }

    /// These queues have other pools, or other rules.
    pub(super) fn regroup(&mut self, index: &Index, queues: Vec<Id>) {
        // Halfway, the old and the new parents of pools could form a cycle.
        let moved: Vec<_> = queues.into_iter().filter_map(|id| Some((self.unlist(&id)?, id))).collect();
        for (lines, id) in moved {
            self.list(index, &id, Lines { lineage: lineage_of(index, &id).clone(), ..lines });
            self.changed.push(id);
        }
    }

    pub(super) fn is_stale(&self) -> bool {
        !self.stale_pods.is_empty() || !self.stale_gangs.is_empty() || !self.shares.changed.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        self.obstacles.next_deadline()
    }

    /// Brings the lines up to date, as far as the steps go. Nothing may be released while they are stale.
    pub(super) fn update(&mut self, index: &Index, steps: &mut Steps) {
        while let Some(pod) = self.obstacles.pop_lapsed(index.now()) {
            self.stale_pods.insert(pod);
        }
        while !steps.are_spent() {
            if let Some(pod) = self.stale_pods.pop_first() {
                self.update_pod(index, pod);
            } else if let Some(gang) = self.stale_gangs.pop_first() {
                self.update_gang(index, &gang, steps);
            } else if let Some(sharer) = self.shares.changed.pop_first() {
                let Some(lines) = self.queues.get_mut(&sharer.0) else { continue };
                let queue = rules_of(index, &sharer.0);
                let pool = queue.spec.pool.as_ref().and_then(|pool| PoolRoom::of(index, pool));
                let whole = queue.quota.clone().and(&pool.map(|pool| pool.whole()).unwrap_or_default());
                let nothing = Amounts::default();
                let held = self.shares.held(&sharer).unwrap_or(&nothing);
                steps.spend(lines.line.set_held(sharer.1, held, whole) * steps::PER_POD);
                self.changed.push(sharer.0);
            } else {
                return;
            }
            steps.spend(steps::PER_POD);
        }
    }

    fn update_pod(&mut self, index: &Index, key: PodKey) {
        let waiting = index.pod(key).filter(|entry| entry.standing.role == Role::Waiting);
        let is_free = self.obstacles.review(index, key, waiting);
        let was_free = self.singles.contains_key(&key) || self.gangs.has_member(key);
        if waiting.is_some() && !(is_free && was_free) {
            self.hindered.push(key);
        }
        let ready = waiting.filter(|_| is_free);
        let terms = ready.map(|entry| self.terms_of(index, entry));
        let regrouped = self.gangs.set_member(index, key, ready.zip(terms.as_ref()));
        self.stale_gangs.extend(regrouped);

        let alone = ready.zip(terms).filter(|(entry, _)| self.gangs.lets_go_alone(entry));
        let new = alone.and_then(|(entry, terms)| Unit::new(index, &[entry], terms));
        if self.singles.get(&key).map(Arc::as_ref) != new.as_ref() {
            let new = new.map(Arc::new);
            let old = match &new {
                Some(unit) => self.singles.insert(key, unit.clone()),
                None => self.singles.remove(&key),
            };
            self.swap(index, old, new);
        }
    }

    fn terms_of(&self, index: &Index, entry: &Entry) -> Terms {
        let since = self.obstacles.waiting_since(index, entry);
        let surges = entry.pod.profile.is_service
            && !rules_of(index, &entry.standing.queue).surge.is_empty()
            && index.workload_of(entry).is_some_and(|workload| workload.has_predecessor_of(entry));
        let precedence = match (entry.replaces, surges) {
            (true, _) => Precedence::Replacement,
            (false, true) => Precedence::Rollout,
            (false, false) => Precedence::None,
        };
        let failed_domains = self.obstacles.take_back_of(index, entry).map(|terms| terms.avoid.clone());
        let order = Order::of_pod(index, entry, since);
        let flavors = self.obstacles.flavor_terms(index, entry);
        Terms { order, since, precedence, surges, failed_domains: failed_domains.unwrap_or_default(), flavors }
    }

    /// Takes one unit out of its line, and puts another in.
    fn swap(&mut self, index: &Index, old: Option<Arc<Unit>>, new: Option<Arc<Unit>>) {
        if let Some(unit) = old.filter(|unit| self.queues.contains_key(&unit.queue)) {
            self.edit_lines(index, &unit.queue, |lines| {
                // A gang's unit and its first member by itself can have one place, and the other may have taken it already.
                if lines.of(&unit).get(&unit.order).is_some_and(|listed| Arc::ptr_eq(listed, &unit)) {
                    lines.of(&unit).remove(&unit.order);
                }
            });
        }
        if let Some(unit) = new {
            self.shares.changed.extend(unit.share.clone().map(|user| (unit.queue.clone(), user)));
            self.edit_lines(index, &unit.queue, |lines| {
                lines.of(&unit).remove(&unit.order);
                lines.of(&unit).insert(unit.clone());
            });
        }
    }

    fn edit_lines(&mut self, index: &Index, queue: &Id, edit: impl FnOnce(&mut Lines)) {
        if !self.queues.contains_key(queue) {
            let lineage = lineage_of(index, queue).clone();
            self.list(index, queue, Lines { ahead: Line::default(), line: Line::default(), lineage });
        }
        let Some(lines) = self.queues.get_mut(queue) else { return };
        let (least, had_started) = (lines.line.least_cost().cloned(), !lines.ahead.is_empty());
        let mixed = lines.line.may_mix_flavors();
        edit(lines);
        if lines.line.least_cost() != least.as_ref() || lines.line.may_mix_flavors() != mixed {
            self.tree.line_changed(&lines.lineage);
        }
        if had_started == lines.ahead.is_empty()
            && let Some(listed) = self.scopes.get_mut(&lines.scope(queue))
            && !listed.started.remove(queue)
        {
            listed.started.insert(queue.clone());
        }
        if lines.len() == 0 {
            self.unlist(queue);
        }
        self.changed.push(queue.clone());
    }

    fn list(&mut self, index: &Index, queue: &Id, lines: Lines) {
        let listed = self.scopes.entry(lines.scope(queue)).or_default();
        let preempts =
            rules_of(index, queue).spec.preempt_after.is_some() || lines.lineage.settings.reclaim_after.is_some();
        listed.all.insert(queue.clone());
        listed.started.extend((!lines.ahead.is_empty()).then(|| queue.clone()));
        listed.preempting.extend(preempts.then(|| queue.clone()));
        // Pools with a fault need not form a tree.
        if lines.lineage.fault.is_none() {
            self.tree.add(queue, &lines.lineage);
        }
        self.queues.insert(queue.clone(), lines);
    }

    fn unlist(&mut self, queue: &Id) -> Option<Lines> {
        let lines = self.queues.remove(queue)?;
        if lines.lineage.fault.is_none() {
            self.tree.remove(queue, &lines.lineage);
        }
        let scope = lines.scope(queue);
        let listed = self.scopes.get_mut(&scope)?;
        for queues in [&mut listed.all, &mut listed.started, &mut listed.preempting] {
            queues.remove(queue);
        }
        if listed.all.is_empty() {
            self.scopes.remove(&scope);
        }
        Some(lines)
    }
}
