//! The one what-if. A [`Trial`] lays changes over the index, and answers whether a unit fits its quota, its pools and the nodes.
//!
//! Release, reservation, preemption, reasons and forecasts all ask here, so they cannot disagree.

mod assign;
mod domains;
mod nodes;
mod placement;
mod pools;
mod pressure;
pub mod reservation;
mod shortlists;
mod steering;
mod sums;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use foldhash::HashMap;
use rustc_hash::FxHashSet;

pub use self::{
    placement::Placement,
    pressure::Heeds,
    shortlists::Shortlists,
    steering::Steering,
    sums::{Keeper, Misfit},
};
use self::{pools::PoolDelta, pressure::Pressure, reservation::Reservation};
use super::{
    branch::is_guaranteed,
    scope::{Scope, rules_of, usage_of},
    steps::Steps,
    throttle::Throttle,
    timing::backfill::Loan,
    unit::Unit,
};
use crate::{
    api::{Name, meta::Id, time::Moment},
    checks::capacity::PoolRoom,
    index::{
        Index,
        fleet::NodeKey,
        pods::{self, Entry, PodKey},
    },
    resources::{
        amounts::{Amounts, Sign},
        limits::Limits,
    },
};

/// How much time a question lets pass. Only [`Horizon::Now`] sees the trial's own changes.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Horizon {
    Now,
    /// Every pod of the scope has ended that will end by itself.
    BatchEnded,
    /// Every pod of the scope is gone.
    AllEnded,
}

#[derive(Debug, Default)]
struct Delta {
    taken: Amounts,
    freed: Amounts,
    /// Apart from `freed`, since a unit that ignores holds must gain nothing by it.
    unheld: Amounts,
    /// Of a queue: the part of `taken` that is not kept in all its pools, and so does not stand in for what it does not lend.
    only_in_quota: Amounts,
}

/// One change, as it is needed to take it back.
enum Step {
    Reserved(Arc<Reservation>),
    /// A reservation does not hold against the unit in question.
    Borrowed(Arc<Reservation>),
    Stopped(PodKey),
    Kept(PodKey),
    /// A unit gives up the room that it was given.
    Finished(Reservation),
    /// Room that a queue holds no more for lost pods.
    Unheld(Id, Amounts),
    Reopened(NodeKey),
}

#[derive(Clone, Copy)]
pub struct Checkpoint(usize);

pub struct Trial<'a> {
    pub index: &'a Index,
    pub scope: &'a Scope,
    /// The pool at the top of the scope.
    pub top: Option<PoolRoom<'a>>,
    pub steps: &'a mut Steps,
    shortlists: &'a mut Shortlists,
    pressure: Option<Pressure<'a>>,
    next_lapse: Option<Moment>,
    queues: HashMap<Id, Delta>,
    pools: HashMap<Name, PoolDelta>,
    wholes: RefCell<HashMap<Name, Rc<Limits>>>,
    nodes: BTreeMap<NodeKey, Delta>,
    stopped: FxHashSet<PodKey>,
    reopened: FxHashSet<NodeKey>,
    log: Vec<Step>,
    /// Room on nodes has had a part in an answer.
    looked_at_nodes: bool,
}

impl<'a> Trial<'a> {
    /// `None` if the scope's Pool has a fault, or is not at the top: then nothing fits.
    pub fn new(
        index: &'a Index,
        scope: &'a Scope,
        throttle: &'a Throttle,
        shortlists: &'a mut Shortlists,
        steps: &'a mut Steps,
    ) -> Option<Self> {
        let is_sound_top =
            |name: &&Name| index.lineage(name).is_some_and(|it| it.fault.is_none() && it.pools.len() == 1);
        let top = match scope {
            Scope::Pool(name) => Some(PoolRoom::of(index, Some(name).filter(is_sound_top)?)?),
            Scope::Queue(_) => None,
        };
        Some(Self {
            index,
            scope,
            top,
            steps,
            shortlists,
            pressure: Pressure::new(throttle, scope),
            next_lapse: None,
            queues: HashMap::default(),
            pools: HashMap::default(),
            wholes: RefCell::default(),
            nodes: BTreeMap::new(),
            stopped: FxHashSet::default(),
            reopened: FxHashSet::default(),
            log: Vec::new(),
            looked_at_nodes: false,
        })
    }

    /// Where the unit could start, in the first of its flavors that has room, or else what it lacks in the one that comes nearest.
    pub fn fit(&mut self, unit: &Unit, horizon: Horizon) -> Result<Placement, Misfit> {
        let (sums, mut nearest) = (self.sums(unit, horizon)?, Misfit::NoFlavor);
        for variant in self.by_preference(unit, horizon) {
            match self.check(&sums, variant).and_then(|()| self.place(variant, horizon).ok_or(Misfit::Nodes)) {
                Ok(placement) => return Ok(placement),
                Err(misfit) => nearest = nearest.or_nearer(misfit),
            }
        }
        Err(nearest)
    }

    /// The best flavor to wait for is one that is guaranteed, and then one for which the queue has quota.
    fn by_preference<'u>(&self, unit: &'u Unit, horizon: Horizon) -> Vec<&'u Unit> {
        let mut variants: Vec<_> = unit.variants(self.index).iter().collect();
        if variants.len() > 1 && horizon != Horizon::Now {
            let (rules, taken) = (rules_of(self.index, &unit.queue), usage_of(self.index, &unit.queue).totals.taken());
            variants.sort_by_cached_key(|variant| {
                let with_it = taken.clone().plus(&variant.cost);
                (!is_guaranteed(&rules.guarantee, &with_it, &variant.cost), !rules.quota.admits(&with_it))
            });
        }
        variants
    }

    /// Time alone may change an answer of this trial then.
    pub fn look_again_at(&mut self, at: Moment) {
        if at > self.index.now() {
            self.next_lapse = Some(self.next_lapse.map_or(at, |known| known.min(at)));
        }
    }

    pub fn next_lapse(&self) -> Option<Moment> {
        self.next_lapse
    }

    pub fn has_looked_at_nodes(&self) -> bool {
        self.looked_at_nodes
    }

    /// The unit takes all that it asks for. The rest of a gang takes what is held for it first.
    pub fn start(&mut self, unit: &Unit, placement: &Placement) {
        let unit = unit.as_placed(self.index, placement);
        self.reserve(Arc::new(self.whole_room(unit, placement)));
        if let Some(gang) = unit.first(self.index).and_then(|first| self.index.gang_of(first)) {
            let own = gang.held().floor(&unit.cost).floor(&self.held_by(&unit.queue));
            self.record(Step::Unheld(unit.queue.clone(), own));
        }
    }

    /// A unit that was started in this trial ends.
    pub fn finish(&mut self, unit: &Unit, placement: &Placement) {
        self.record(Step::Finished(self.whole_room(unit, placement)));
    }

    pub fn reserve(&mut self, reservation: Arc<Reservation>) {
        self.record(Step::Reserved(reservation));
    }

    fn reservations(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        self.log.iter().filter_map(|step| if let Step::Reserved(reservation) = step { Some(reservation) } else { None })
    }

    /// Those of its reservations that have a start time.
    pub fn loans(&self) -> impl Iterator<Item = &Loan> {
        self.reservations().filter_map(|reservation| reservation.loan.as_ref())
    }

    /// Frees the room of the reservations whose loans are `wanted`, and says whether there were any.
    pub fn borrow(&mut self, wanted: impl Fn(&Loan) -> bool) -> bool {
        let lent: Vec<_> = self.reservations().filter(|it| it.loan.as_ref().is_some_and(&wanted)).cloned().collect();
        let is_any = !lent.is_empty();
        lent.into_iter().for_each(|reservation| self.record(Step::Borrowed(reservation)));
        is_any
    }

    /// A charged pod is gone.
    pub fn stop(&mut self, pod: PodKey) {
        if !self.is_stopped(pod) {
            self.record(Step::Stopped(pod));
        }
    }

    /// A pod that was stopped in this trial runs after all.
    pub fn keep(&mut self, pod: PodKey) {
        if self.is_stopped(pod) {
            self.record(Step::Kept(pod));
        }
    }

    pub fn is_stopped(&self, pod: PodKey) -> bool {
        self.stopped.contains(&pod)
    }

    /// Queues give up what they hold for lost pods beyond their guarantees. That stops nothing, so it comes before any victim.
    pub fn drop_borrowed_holds(&mut self) {
        let Some(pool) = self.top.filter(|pool| !pool.totals().held.is_empty()) else { return };
        for id in &pool.usage.queues {
            let (totals, guarantee) = (&usage_of(self.index, id).totals, &rules_of(self.index, id).guarantee.0);
            let borrowed = totals.held.floor(&totals.taken().minus(guarantee));
            if !borrowed.is_empty() {
                self.record(Step::Unheld(id.clone(), borrowed));
            }
        }
    }

    /// These closed nodes take pods again.
    pub fn reopen(&mut self, nodes: Vec<NodeKey>) {
        nodes.into_iter().for_each(|node| self.record(Step::Reopened(node)));
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.log.len())
    }

    pub fn roll_back(&mut self, to: Checkpoint) {
        while self.log.len() > to.0
            && let Some(step) = self.log.pop()
        {
            self.count(&step, Sign::Minus);
        }
    }

    fn record(&mut self, step: Step) {
        self.count(&step, Sign::Plus);
        self.log.push(step);
    }

    /// Makes a change, or takes it back.
    fn count(&mut self, step: &Step, sign: Sign) {
        match step {
            Step::Reserved(reservation) => self.count_taken(reservation, sign),
            Step::Borrowed(reservation) => self.count_taken(reservation, sign.opposite()),
            Step::Stopped(pod) => self.count_stop(*pod, sign),
            Step::Kept(pod) => self.count_stop(*pod, sign.opposite()),
            Step::Finished(room) => {
                self.count_reservation(room, |delta| &mut delta.freed, sign);
                room.pools.iter().for_each(|(pool, freed)| self.delta_of(pool).freed_on_open_nodes.count(freed, sign));
            }
            Step::Unheld(queue, amounts) => {
                self.count_in_queue(queue, |delta| delta.unheld.count(amounts, sign));
                self.pools_of(queue).iter().for_each(|pool| self.delta_of(pool).capacity.unheld.count(amounts, sign));
            }
            Step::Reopened(key) => {
                let Some(entry) = self.index.fleet().entry(*key) else { return };
                let free = self.nodes.get(key).map(|delta| delta.freed.clone()).unwrap_or_default().plus(entry.free());
                entry.pools.iter().for_each(|pool| self.delta_of(pool).freed_on_open_nodes.count(&free, sign));
                match sign {
                    Sign::Plus => self.reopened.insert(*key),
                    Sign::Minus => self.reopened.remove(key),
                };
            }
        }
    }

    fn count_taken(&mut self, reservation: &Reservation, sign: Sign) {
        self.count_reservation(reservation, |delta| &mut delta.taken, sign);
        let keeps_room = |queue: &Id| !usage_of(self.index, queue).totals.unlent.at_most.is_empty();
        if let Some((queue, quota)) = reservation.quota.as_ref().filter(|(queue, _)| keeps_room(queue)) {
            let is_in_all = reservation.pools.len() == self.pools_of(queue).len();
            let in_all = reservation.pools.iter().fold(quota.clone(), |least, (_, kept)| least.floor(kept));
            let only_in_quota = if is_in_all { quota.clone().minus(&in_all) } else { quota.clone() };
            self.count_in_queue(queue, |delta| delta.only_in_quota.count(&only_in_quota, sign));
        }
    }

    fn count_reservation(&mut self, reservation: &Reservation, side: fn(&mut Delta) -> &mut Amounts, sign: Sign) {
        if let Some((queue, quota)) = &reservation.quota {
            self.count_in_queue(queue, |delta| side(delta).count(quota, sign));
        }
        for (pool, amounts) in &reservation.pools {
            side(&mut self.delta_of(pool).capacity).count(amounts, sign);
        }
        for (node, requests) in &reservation.nodes {
            self.count_on_node(*node, |delta| side(delta).count(requests, sign));
        }
    }

    fn count_stop(&mut self, pod: PodKey, sign: Sign) {
        let index = self.index;
        let Some(entry) = index.pod(pod) else { return };
        match sign {
            Sign::Plus => self.stopped.insert(pod),
            Sign::Minus => self.stopped.remove(&pod),
        };
        let refund = self.refund(entry);
        let own_pools = self.pools_of(&entry.standing.queue);
        self.count_in_queue(&entry.standing.queue, |delta| delta.freed.count(&refund, sign));
        own_pools.iter().for_each(|pool| self.delta_of(pool).capacity.freed.count(&refund, sign));
        let node = index.node_of(entry);
        if let Some(node) = node {
            self.count_on_node(node, |delta| delta.freed.count(&entry.pod.requests, sign));
        }
        // A pod that is bound takes room from every pool that has its node, and one that is arriving from its own.
        let bound_to = node.filter(|_| entry.pod.node.is_some()).and_then(|key| Some((key, index.fleet().entry(key)?)));
        let pools = match bound_to {
            Some((key, node)) if node.is_open() || self.reopened.contains(&key) => &node.pools[..],
            None if entry.standing.placement == pods::Placement::Arriving => own_pools,
            _ => &[],
        };
        pools.iter().for_each(|pool| self.delta_of(pool).freed_on_open_nodes.count(&entry.pod.requests, sign));
    }

    /// What its queue is charged less once the pod is gone, beside those that are stopped already.
    pub fn refund(&self, entry: &Entry) -> Arc<Amounts> {
        self.index.refund(entry, |other| self.is_stopped(other))
    }

    fn count_on_node(&mut self, node: NodeKey, change: impl FnOnce(&mut Delta)) {
        let delta = self.nodes.entry(node).or_default();
        change(delta);
        if delta.taken.is_empty() && delta.freed.is_empty() {
            self.nodes.remove(&node);
        }
    }
}
