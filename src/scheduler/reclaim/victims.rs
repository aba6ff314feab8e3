//! Chooses victims in the order of least harm, and spares again each one that proves needless.

use std::{collections::BTreeMap, sync::Arc};

use super::nodes::Scans;
use crate::{
    api::meta::Id,
    index::pods::{Entry, PodKey},
    resources::{amounts::Amounts, limits::Limits},
    scheduler::{
        order::{NodeHarm, PodHarm, QueueHarm, is_guaranteed},
        protection::{Guard, Protection, Spending, gang_that_needs, stopped_with},
        scope::{rules_of, usage_of},
        steps,
        take_back::Chosen,
        trial::{Checkpoint, Horizon, Placement, Trial},
        unit::Unit,
    },
};

/// So many of the pods that may not be stopped are named.
const MOST_NAMED: usize = 3;

struct Victim<'a> {
    pods: Vec<PodKey>,
    spending: Spending<'a>,
    overrides_budget: bool,
    /// Part of it is within its queue's guarantee.
    straddles: bool,
    queue_harm: QueueHarm,
    pod_harm: PodHarm,
}

/// The pods that one queue could give, the least harmful first. `None` stands for all that it runs.
pub(super) type Offer<'a> = (&'a Id, Option<Arc<[PodKey]>>);

pub(super) struct Search<'a> {
    pub(super) trial: Trial<'a>,
    /// The trial before any claim or victim.
    began: Checkpoint,
    guard: Guard<'a>,
    whole: Limits,
    victims: Vec<Victim<'a>>,
    /// The queues whose claims have been served, or are being served. They give no victims.
    claimants: Vec<Id>,
    pub(super) overrides_budgets: bool,
    /// Borrowed pods that would have helped the present claim, and may not be stopped.
    pub(super) protected: Vec<(PodKey, Protection)>,
    all_pods: BTreeMap<&'a Id, Arc<[PodKey]>>,
    /// The charges of each queue's pods that are stuck in deletion.
    stuck: BTreeMap<&'a Id, Amounts>,
    /// The pods that are on their way out, and will take longer than the pool allows.
    lingering: Vec<&'a Entry>,
}

#[derive(Clone, Copy)]
pub(super) struct Mark {
    trial: Checkpoint,
    victims: usize,
}

impl<'a> Search<'a> {
    pub(super) fn new(trial: Trial<'a>, guard: Guard<'a>) -> Self {
        let (index, queues) = (trial.index, trial.pool.into_iter().flat_map(|pool| &pool.usage.queues));
        let leaving = queues.flat_map(|id| index.pods(&usage_of(index, id).leaving));
        Self {
            lingering: leaving.filter(|entry| !entry.standing.lasts && !trial.is_stopped(entry.key)).collect(),
            whole: trial.pool.map(|pool| pool.whole()).unwrap_or_default(),
            began: trial.checkpoint(),
            trial,
            guard,
            victims: Vec::new(),
            claimants: Vec::new(),
            overrides_budgets: false,
            protected: Vec::new(),
            all_pods: BTreeMap::new(),
            stuck: BTreeMap::new(),
        }
    }

    /// Makes room for the unit and starts it. If that cannot be done, nothing changes, and the error has what was in the way.
    pub(super) fn serve(
        &mut self,
        unit: &Unit,
        may_override: bool,
        scans: &mut Scans,
    ) -> Result<Placement, Vec<(PodKey, Protection)>> {
        self.claimants.push(unit.queue.clone());
        let start = self.mark();
        // A budget yields only where nothing else will do.
        for overrides in [false].into_iter().chain(may_override.then_some(true)) {
            self.overrides_budgets = overrides;
            self.protected.clear();
            if let Some(placement) = self.clear_nodes(unit, scans)
                && self.clear_pool(unit)
            {
                self.spare_needless(start);
                return Ok(placement);
            }
            self.roll_back(start);
        }
        self.claimants.pop();
        Err(std::mem::take(&mut self.protected))
    }

    /// The victims of all claims. One that an early claim needed may have been made needless by those of a later one.
    pub(super) fn finish(mut self, served: &mut [(Arc<Unit>, Placement)]) -> Vec<Chosen> {
        self.spare_needless(Mark { trial: self.trial.checkpoint(), victims: 0 });
        if served.iter().any(|(_, placement)| !placement.nodes.is_empty()) {
            self.spare_by_moving(served);
        }
        let chosen = |victim: Victim<'_>| Chosen { pods: victim.pods, overrides_budget: victim.overrides_budget };
        self.victims.into_iter().map(chosen).collect()
    }

    /// Keeps each victim that the claims can do without on other nodes, for as long as the cycle's steps last.
    fn spare_by_moving(&mut self, served: &mut [(Arc<Unit>, Placement)]) {
        self.trial.roll_back(self.began);
        self.victims.iter().flat_map(|victim| &victim.pods).for_each(|pod| self.trial.stop(*pod));
        for position in (0..self.victims.len()).rev() {
            if self.trial.steps.are_spent() {
                return;
            }
            if self.goes_with_its_gang(position) {
                continue;
            }
            let stopped = self.trial.checkpoint();
            self.victims[position].pods.iter().for_each(|pod| self.trial.keep(*pod));
            let kept = self.trial.checkpoint();
            let start = |(unit, _): &(Arc<Unit>, Placement)| {
                self.trial.steps.spend(unit.len() * steps::PER_VICTIM);
                let placement = self.trial.fit(unit, Horizon::Now).ok()?;
                self.trial.start(unit, &placement);
                Some((unit.clone(), placement))
            };
            match served.iter().map(start).collect::<Option<Vec<_>>>() {
                Some(moved) => {
                    served.clone_from_slice(&moved);
                    self.victims.remove(position);
                    self.trial.roll_back(kept);
                }
                None => self.trial.roll_back(stopped),
            }
        }
    }

    fn clear_pool(&mut self, unit: &Unit) -> bool {
        // Its room on nodes has been taken already.
        self.trial.start(unit, &Placement::default());
        let queues = self.trial.pool.into_iter().flat_map(|pool| &pool.usage.queues);
        self.stop_until(queues.map(|id| (id, None)).collect(), Trial::pool_deficit)
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { trial: self.trial.checkpoint(), victims: self.victims.len() }
    }

    pub(super) fn roll_back(&mut self, to: Mark) {
        self.trial.roll_back(to.trial);
        self.victims.drain(to.victims..).for_each(|victim| self.guard.refund(&victim.spending));
    }

    pub(super) fn harm_since(&self, mark: Mark) -> NodeHarm {
        let add = |harm: NodeHarm, it: &Victim<'_>| harm.with_victim(it.straddles, it.queue_harm, it.pod_harm);
        self.victims[mark.victims..].iter().fold(NodeHarm::default(), add)
    }

    /// These pods in the order in which their queue gives them.
    pub(super) fn by_harm(&mut self, pods: impl Iterator<Item = &'a Entry>) -> Arc<[PodKey]> {
        let mut ranked: Vec<_> = pods.map(|entry| (PodHarm::of(self.trial.index, entry), entry.key)).collect();
        ranked.sort_unstable();
        self.trial.steps.spend(2 * ranked.len());
        ranked.into_iter().map(|(_, pod)| pod).collect()
    }

    /// What the queue will use once its victims and the pods on their way out are gone.
    fn staying(&mut self, id: &'a Id) -> Amounts {
        let index = self.trial.index;
        let stuck = self.stuck.entry(id).or_insert_with(|| {
            let stuck = index.pods(&usage_of(index, id).leaving).filter(|entry| entry.standing.lasts);
            stuck.map(|entry| &*entry.standing.charge).sum()
        });
        self.trial.queue_usage(id, Horizon::Now, true).minus(stuck)
    }

    /// Stops pods until there is no `deficit`, and says whether that was reached.
    pub(super) fn stop_until(
        &mut self,
        mut offers: Vec<Offer<'a>>,
        deficit: impl Fn(&Trial<'a>) -> Option<Amounts>,
    ) -> bool {
        offers.retain(|(id, _)| !self.claimants.contains(id));
        // First what is borrowed in full, and only then what straddles its queue's guarantee.
        for straddlers in [false, true] {
            if deficit(&self.trial).is_none() {
                return true;
            }
            // Each queue's harm, the position of its offer, and how many of its pods have been passed over.
            let mut turns: Vec<_> = offers.iter().zip(0..).map(|((id, _), at)| (self.queue_harm(id), at, 0)).collect();
            while let Some(missing) = deficit(&self.trial)
                && let Some(turn) = (0..turns.len()).min_by_key(|turn| turns[*turn])
            {
                let (harm, offer, passed) = turns[turn];
                match self.stop_next(&offers[offer], passed, &missing, straddlers, harm) {
                    Some(passed) => turns[turn] = (self.queue_harm(offers[offer].0), offer, passed),
                    None => drop(turns.swap_remove(turn)),
                }
            }
        }
        deficit(&self.trial).is_none()
    }

    fn queue_harm(&mut self, id: &'a Id) -> QueueHarm {
        QueueHarm::of(rules_of(self.trial.index, id), &self.staying(id), &self.whole)
    }

    /// Stops the queue's next pod that is borrowed and has something that is `missing`. Gives how many have then been passed.
    fn stop_next(
        &mut self,
        (id, pods): &Offer<'a>,
        passed: usize,
        missing: &Amounts,
        straddlers: bool,
        queue_harm: QueueHarm,
    ) -> Option<usize> {
        let (index, used) = (self.trial.index, self.staying(id));
        let guarantee = &rules_of(index, id).guarantee;
        let is_all_guaranteed =
            missing.iter().all(|(key, _)| guarantee.0.stated(key).is_some()) && guarantee.admits(&used);
        if is_all_guaranteed {
            return None;
        }
        let pods = pods.clone().unwrap_or_else(|| self.all_pods_of(id));
        // A pod that stays is not borrowed just because others are slow to go.
        let lingering = self.lingering.iter().filter(|it| it.standing.queue == **id && !self.trial.is_stopped(it.key));
        let used_for_good = used.clone().minus(&lingering.map(|entry| &*entry.standing.charge).sum());
        let mut rejected_gang = None;
        for (entry, position) in index.pods(&pods[passed..]).zip(passed + 1..) {
            self.trial.steps.spend(steps::PER_VICTIM);
            let is_stuck = entry.pod.deleting().is_some() && entry.standing.lasts;
            let is_of_rejected = entry.standing.gang.is_some() && rejected_gang == entry.standing.gang.as_ref();
            if self.trial.is_stopped(entry.key) || is_stuck || is_of_rejected {
                continue;
            }
            let gang = gang_that_needs(index, entry);
            let own = self.trial.refund(entry);
            let refund = gang.map_or(&*own, |gang| &gang.running_charge);
            let used = if entry.pod.deleting().is_some() { &used } else { &used_for_good };
            let crosses = |(key, most)| used.get(key) > most && used.get(key).minus(refund.get(key)) < most;
            // One that is going anyway loses only grace, so it comes first.
            let straddles = entry.pod.deleting().is_none() && guarantee.0.iter().any(crosses);
            let helps = own.overlaps(missing) || entry.pod.requests.overlaps(missing);
            if !helps || is_guaranteed(guarantee, used, refund) || (straddles && !straddlers) {
                continue;
            }
            if self.try_to_stop(entry, straddles, queue_harm) {
                return Some(position);
            }
            rejected_gang = gang.and(entry.standing.gang.as_ref());
        }
        None
    }

    fn all_pods_of(&mut self, id: &'a Id) -> Arc<[PodKey]> {
        if let Some(known) = self.all_pods.get(id) {
            return known.clone();
        }
        let index = self.trial.index;
        let pods = self.by_harm(index.pods(&usage_of(index, id).running));
        self.all_pods.entry(id).or_insert(pods).clone()
    }

    fn try_to_stop(&mut self, entry: &Entry, straddles: bool, queue_harm: QueueHarm) -> bool {
        let index = self.trial.index;
        let mut pods = stopped_with(index, entry);
        pods.retain(|pod| !self.trial.is_stopped(*pod));
        self.trial.steps.spend(pods.len() * steps::PER_VICTIM);
        if let Some(protected) = self.guard.protected(&pods) {
            self.name(protected);
            return false;
        }
        let (spending, exceeded) = self.guard.price(&pods);
        if let Some(budget) = exceeded.filter(|_| !self.overrides_budgets) {
            self.name((entry.key, Protection::DisruptionBudget(budget.clone())));
            return false;
        }
        self.guard.spend(&spending);
        pods.iter().for_each(|pod| self.trial.stop(*pod));
        let (overrides_budget, pod_harm) = (exceeded.is_some(), PodHarm::of(index, entry));
        self.victims.push(Victim { pods, spending, overrides_budget, straddles, queue_harm, pod_harm });
        true
    }

    /// Notes a pod that may not be stopped: a few, and one for each cause.
    pub(super) fn name(&mut self, protected: (PodKey, Protection)) {
        let is_new_cause = self.protected.iter().all(|(_, known)| *known != protected.1);
        let has_room = self.protected.len() < if is_new_cause { 2 * MOST_NAMED } else { MOST_NAMED };
        if has_room && protected.1 != Protection::Temporary && !self.protected.contains(&protected) {
            self.protected.push(protected);
        }
    }

    /// Whether the victim is an elastic member of a gang that a later victim stops whole.
    fn goes_with_its_gang(&self, position: usize) -> bool {
        let index = self.trial.index;
        let first = index.pods(&self.victims[position].pods).next();
        let gang = first.and_then(|entry| index.gang_of(entry).filter(|gang| gang.is_real() && gang.can_spare(entry)));
        self.victims[position].pods.len() == 1
            && gang.is_some_and(|gang| gang.running.iter().all(|pod| self.trial.is_stopped(*pod)))
    }

    /// Keeps each victim since the mark that the trial can do without, the most harmful first.
    pub(super) fn spare_needless(&mut self, since: Mark) {
        let index = self.trial.index;
        for position in (since.victims..self.victims.len()).rev() {
            if self.goes_with_its_gang(position) {
                continue;
            }
            let (start, pods) = (self.trial.checkpoint(), &self.victims[position].pods);
            pods.iter().for_each(|pod| self.trial.keep(*pod));
            self.trial.steps.spend(pods.len() * steps::PER_VICTIM);
            let overfills_a_node = index
                .pods(pods)
                .filter_map(|entry| index.node_of(entry))
                .any(|node| self.trial.node_deficit(node).is_some());
            if overfills_a_node || self.trial.pool_deficit().is_some() {
                self.trial.roll_back(start);
            } else {
                self.guard.refund(&self.victims.remove(position).spending);
            }
        }
    }
}
