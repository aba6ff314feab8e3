//! Chooses victims in the order of least harm, and spares again each one that proves needless.

use std::{collections::BTreeMap, sync::Arc};

use super::{grounds::Grounds, nodes::Scans};
use crate::{
    api::{Name, meta::Id, time::Moment},
    checks::capacity::PoolRoom,
    index::pods::{Entry, PodKey},
    resources::amounts::Amounts,
    scheduler::{
        accounts::Accounts,
        branch::Member,
        decision::Ground,
        order::{NodeHarm, PodHarm, QueueHarm},
        protection::{Guard, Protection, Spending, stopped_with, young_until},
        scope::usage_of,
        steps,
        take_back::Chosen,
        trial::{Checkpoint, Horizon, Placement, Trial},
        unit::Unit,
    },
};

/// So many of the pods that may not be stopped are named.
const MOST_NAMED: usize = 3;

/// Pods that stop together, for whom, and by what right.
pub(super) struct Taken {
    pub(super) chosen: Chosen,
    pub(super) ground: Ground,
    pub(super) claimant: Arc<Unit>,
}

struct Victim<'a> {
    taken: Taken,
    spending: Spending<'a>,
    /// Part of it is within a guarantee.
    straddles: bool,
    queue_harm: QueueHarm,
    pod_harm: PodHarm,
}

impl Victim<'_> {
    fn pods(&self) -> &[PodKey] {
        &self.taken.chosen.pods
    }
}

/// A sum in which the units that were started in the trial must have room.
#[derive(Clone)]
enum Need<'a> {
    Quota(Arc<Unit>),
    /// With the queue that must leave the room which the pool keeps, and whether it is guaranteed there.
    Pool(&'a Name, Option<(Id, bool)>),
}

impl Need<'_> {
    fn deficit(&self, trial: &Trial<'_>) -> Option<Amounts> {
        match self {
            Self::Quota(unit) => trial.quota_deficit(unit),
            Self::Pool(pool, borrower) => trial.pool_deficit(pool, borrower.as_ref().map(|(queue, it)| (queue, *it))),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Quota(ours), Self::Quota(theirs)) => (&ours.queue, ours.surges) == (&theirs.queue, theirs.surges),
            (Self::Pool(pool, borrower), Self::Pool(other, its)) => (pool, borrower) == (other, its),
            _ => false,
        }
    }

    /// Whether the pod takes any of that room.
    fn counts(&self, trial: &Trial<'_>, entry: &Entry) -> bool {
        let (index, queue) = (trial.index, &entry.standing.queue);
        match self {
            Self::Quota(unit) => unit.queue == *queue,
            Self::Pool(pool, _) => {
                let node = || index.fleet().entry(index.node_of(entry)?);
                trial.pools_of(queue).contains(pool) || node().is_some_and(|node| node.pools.contains(pool))
            }
        }
    }
}

pub(super) struct Search<'a> {
    pub(super) trial: Trial<'a>,
    pub(super) accounts: &'a Accounts,
    /// The trial before any claim or victim.
    began: Checkpoint,
    guard: Guard<'a>,
    victims: Vec<Victim<'a>>,
    needs: Vec<Need<'a>>,
    /// The queues whose claims have been served. They give no victims to others.
    pub(super) claimants: Vec<Id>,
    /// The claim that is being served.
    claimant: Option<Arc<Unit>>,
    pub(super) grounds: Grounds<'a>,
    pub(super) overrides_budgets: bool,
    /// Pods that would have helped the present claim, and may not be stopped.
    pub(super) protected: Vec<(PodKey, Protection)>,
    /// When the first of those that are too young will have run for its `minRunTime`.
    pub(super) matures_at: Option<Moment>,
    pub(super) all_pods: BTreeMap<&'a Id, Arc<[PodKey]>>,
    /// The pods that are stuck in deletion, and their charges by queue and by pool.
    pub(super) stuck: Vec<&'a Entry>,
    pub(super) stuck_charges: BTreeMap<Member<'a>, Amounts>,
    /// The pods that are on their way out, and will take longer than the pool allows.
    pub(super) lingering: Vec<&'a Entry>,
}

#[derive(Clone, Copy)]
pub(super) struct Mark {
    trial: Checkpoint,
    victims: usize,
    needs: usize,
}

impl<'a> Search<'a> {
    pub(super) fn new(trial: Trial<'a>, guard: Guard<'a>, accounts: &'a Accounts) -> Self {
        let index = trial.index;
        let leaving = trial.scope.queues(index).into_iter().flat_map(|id| index.pods(&usage_of(index, id).leaving));
        let (stuck, lingering) =
            leaving.filter(|entry| !trial.is_stopped(entry.key)).partition(|entry| entry.standing.lasts);
        Self {
            began: trial.checkpoint(),
            trial,
            accounts,
            guard,
            victims: Vec::new(),
            needs: Vec::new(),
            claimants: Vec::new(),
            claimant: None,
            grounds: Grounds::default(),
            overrides_budgets: false,
            protected: Vec::new(),
            matures_at: None,
            all_pods: BTreeMap::new(),
            stuck,
            stuck_charges: BTreeMap::new(),
            lingering,
        }
    }

    /// Starts a unit that fits. From now on no victim is spared whose room it counts on.
    pub(super) fn start(&mut self, unit: &Arc<Unit>, placement: &Placement, grounds: &Grounds<'a>) {
        self.trial.start(unit, placement);
        self.needs_of(unit, grounds).into_iter().for_each(|need| self.add_need(need));
    }

    /// Its quota, and then its pools from its own up.
    fn needs_of(&self, unit: &Arc<Unit>, grounds: &Grounds<'a>) -> Vec<Need<'a>> {
        let of_pools = grounds.levels().iter().map(|level| {
            let keeps_room = PoolRoom::of(self.trial.index, level.pool).is_some_and(|pool| pool.keeps_room());
            Need::Pool(
                level.pool,
                (keeps_room && !unit.takes_a_place()).then(|| (unit.queue.clone(), level.is_guaranteed)),
            )
        });
        [Need::Quota(unit.clone())].into_iter().chain(of_pools).collect()
    }

    fn add_need(&mut self, need: Need<'a>) {
        if !self.needs.iter().any(|known| known.is_same(&need)) {
            self.needs.push(need);
        }
    }

    /// Makes room for one variant of the unit and starts it. If that cannot be done, nothing changes, and the error has what was
    /// in the way.
    pub(super) fn serve(
        &mut self,
        unit: &Arc<Unit>,
        variant: &Unit,
        grounds: Grounds<'a>,
        may_override: bool,
        scans: &mut Scans,
    ) -> Result<Placement, Vec<(PodKey, Protection)>> {
        let (start, needs) = (self.mark(), self.needs_of(unit, &grounds));
        (self.claimant, self.grounds) = (Some(unit.clone()), grounds);
        // A budget yields only where nothing else will do.
        for overrides in [false].into_iter().chain(may_override.then_some(true)) {
            self.overrides_budgets = overrides;
            self.protected.clear();
            if let Some(placement) = self.clear_nodes(variant, scans)
                && self.clear_sums(variant, &needs)
            {
                self.spare_needless(start);
                self.claimants.push(unit.queue.clone());
                return Ok(Placement { flavors: variant.flavors, ..placement });
            }
            self.roll_back(start);
        }
        scans.matures_at = scans.matures_at.into_iter().chain(self.matures_at.take()).min();
        Err(std::mem::take(&mut self.protected))
    }

    /// The victims of all claims. One that an early claim needed may have been made needless by those of a later one.
    pub(super) fn finish(mut self, served: &mut [(Arc<Unit>, Placement)]) -> Vec<Taken> {
        self.spare_needless(Mark { victims: 0, ..self.mark() });
        if served.iter().any(|(unit, placement)| !placement.nodes.is_empty() || unit.flavoring.is_some()) {
            self.spare_by_moving(served);
        }
        self.victims.into_iter().map(|victim| victim.taken).collect()
    }

    /// Keeps each victim that the claims can do without on other nodes or in other flavors, for as long as the cycle's steps last.
    fn spare_by_moving(&mut self, served: &mut [(Arc<Unit>, Placement)]) {
        self.trial.roll_back(self.began);
        self.victims.iter().flat_map(|victim| victim.pods()).for_each(|pod| self.trial.stop(*pod));
        for position in (0..self.victims.len()).rev() {
            if self.trial.steps.are_spent() {
                return;
            }
            if self.goes_with_its_gang(position) {
                continue;
            }
            let stopped = self.trial.checkpoint();
            self.victims[position].pods().iter().for_each(|pod| self.trial.keep(*pod));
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

    fn clear_sums(&mut self, variant: &Unit, needs: &[Need<'a>]) -> bool {
        // Its room on nodes has been taken already.
        self.trial.start(variant, &Placement::anywhere(variant));
        let index = self.trial.index;
        for need in needs {
            self.add_need(need.clone());
            let queues: Vec<_> = match need {
                _ if need.deficit(&self.trial).is_none() => continue,
                Need::Quota(unit) => index.catalog().queues.id_of(&unit.queue).into_iter().collect(),
                Need::Pool(pool, _) => index.pool_usage(pool).into_iter().flat_map(|usage| &usage.queues).collect(),
            };
            if !self.stop_until(queues.into_iter().map(|id| (id, None)).collect(), |trial| need.deficit(trial)) {
                return false;
            }
        }
        true
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { trial: self.trial.checkpoint(), victims: self.victims.len(), needs: self.needs.len() }
    }

    pub(super) fn roll_back(&mut self, to: Mark) {
        self.trial.roll_back(to.trial);
        self.needs.truncate(to.needs);
        self.victims.drain(to.victims..).for_each(|victim| self.guard.refund(&victim.spending));
    }

    pub(super) fn harm_since(&self, mark: Mark) -> NodeHarm {
        let add = |harm: NodeHarm, it: &Victim<'_>| harm.with_victim(it.straddles, it.queue_harm, it.pod_harm);
        self.victims[mark.victims..].iter().fold(NodeHarm::default(), add)
    }

    /// Stops the pod, with those that must go with it, unless one of them is protected.
    pub(super) fn try_to_stop(
        &mut self,
        entry: &Entry,
        ground: Ground,
        straddles: bool,
        queue_harm: QueueHarm,
    ) -> bool {
        let Some(claimant) = self.claimant.clone() else { return false };
        let index = self.trial.index;
        let mut pods = stopped_with(index, entry);
        pods.retain(|pod| !self.trial.is_stopped(*pod));
        self.trial.steps.spend(pods.len() * steps::PER_VICTIM);
        if ground == Ground::PodPriority && !index.pods(&pods).all(|member| self.grounds.outranks(index, member)) {
            return false;
        }
        if let Some(protected) = self.guard.protected(&pods) {
            self.name(protected);
            return false;
        }
        if let Some(until) = young_until(index, &pods) {
            self.matures_at = Some(self.matures_at.map_or(until, |known| known.min(until)));
            self.name((entry.key, Protection::Young));
            return false;
        }
        let (spending, exceeded) = self.guard.price(&pods);
        if let Some(budget) = exceeded.filter(|_| !self.overrides_budgets) {
            self.name((entry.key, Protection::DisruptionBudget(budget.clone())));
            return false;
        }
        self.guard.spend(&spending);
        pods.iter().for_each(|pod| self.trial.stop(*pod));
        let taken = Taken { chosen: Chosen { pods, overrides_budget: exceeded.is_some() }, ground, claimant };
        self.victims.push(Victim { taken, spending, straddles, queue_harm, pod_harm: PodHarm::of(index, entry) });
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
        let first = index.pods(self.victims[position].pods()).next();
        let gang = first.and_then(|entry| index.gang_of(entry).filter(|gang| gang.is_real() && gang.can_spare(entry)));
        self.victims[position].pods().len() == 1
            && gang.is_some_and(|gang| gang.running.iter().all(|pod| self.trial.is_stopped(*pod)))
    }

    /// Keeps each victim since the mark that the trial can do without, the most harmful first.
    pub(super) fn spare_needless(&mut self, since: Mark) {
        let index = self.trial.index;
        for position in (since.victims..self.victims.len()).rev() {
            if self.goes_with_its_gang(position) {
                continue;
            }
            let (start, pods) = (self.trial.checkpoint(), self.victims[position].pods());
            pods.iter().for_each(|pod| self.trial.keep(*pod));
            self.trial.steps.spend(pods.len() * steps::PER_VICTIM);
            let overfills_a_node = index
                .pods(pods)
                .filter_map(|entry| index.node_of(entry))
                .any(|node| self.trial.node_deficit(node).is_some());
            let is_short = |need: &Need<'_>| {
                index.pods(pods).any(|entry| need.counts(&self.trial, entry)) && need.deficit(&self.trial).is_some()
            };
            if overfills_a_node || self.needs.iter().any(is_short) {
                self.trial.roll_back(start);
            } else {
                self.guard.refund(&self.victims.remove(position).spending);
            }
        }
    }
}
