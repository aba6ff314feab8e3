//! The room in each pool under a trial, and the part of it that is not lent.

use std::rc::Rc;

use super::{Delta, Horizon, Trial};
use crate::{
    api::{Name, meta::Id},
    checks::capacity::PoolRoom,
    index::usage::Unlent,
    resources::{amounts::Amounts, limits::Limits},
    scheduler::{
        branch::{Branch, Member, guaranteed_along, is_guaranteed},
        scope::{lineage_of, usage_of},
        unit::Unit,
    },
};

#[derive(Debug, Default)]
pub(super) struct PoolDelta {
    /// Against its `capacity`. What is taken counts against the sum of its open nodes too.
    pub(super) capacity: Delta,
    pub(super) freed_on_open_nodes: Amounts,
    /// Set once the trial has changed what a queue in it does not lend.
    unlent: Option<Amounts>,
}

impl<'a> Trial<'a> {
    /// The queue's own pool first. A trial of the queue alone sees none.
    pub fn pools_of(&self, queue: &Id) -> &'a [Name] {
        if self.top.is_some() { &lineage_of(self.index, queue).pools } else { &[] }
    }

    pub(in crate::scheduler) fn chain<'q>(&self, queue: &'q Id) -> Vec<Branch<'q>>
    where
        'a: 'q,
    {
        match self.top {
            Some(_) => Branch::chain(self.index, queue),
            None => vec![Branch { parent: None, ..Branch::of_queue(self.index, queue) }],
        }
    }

    /// What the shares of a pool's members are measured against.
    pub fn whole(&self, pool: Option<&Name>) -> Rc<Limits> {
        let Some(name) = pool else { return Rc::default() };
        let measure = || Rc::new(PoolRoom::of(self.index, name).map(|room| room.whole()).unwrap_or_default());
        self.wholes.borrow_mut().entry(name.clone()).or_insert_with(measure).clone()
    }

    pub(super) fn delta_of(&mut self, pool: &Name) -> &mut PoolDelta {
        self.pools.entry(pool.clone()).or_default()
    }

    /// Changes a queue's usage, and with it what the queue does not lend.
    pub(super) fn count_in_queue(&mut self, queue: &Id, change: impl FnOnce(&mut Delta)) {
        if usage_of(self.index, queue).totals.unlent.at_most.is_empty() {
            return change(self.queues.entry(queue.clone()).or_default());
        }
        let (index, before) = (self.index, self.unlent_by(queue, Horizon::Now));
        change(self.queues.entry(queue.clone()).or_default());
        let after = self.unlent_by(queue, Horizon::Now);
        for pool in self.pools_of(queue).iter().filter(|_| before != after) {
            let stored = || index.pool_usage(pool).map(|usage| usage.totals.unlent.now.clone()).unwrap_or_default();
            let unlent = self.delta_of(pool).unlent.get_or_insert_with(stored);
            unlent.add(&after);
            unlent.subtract(&before);
        }
    }

    fn unlent_by(&self, queue: &Id, horizon: Horizon) -> Amounts {
        let unlendable = &usage_of(self.index, queue).totals.unlent.at_most;
        if unlendable.is_empty() {
            return Amounts::default();
        }
        let mut used = self.queue_usage(queue, horizon, true);
        self.queues.get(queue).filter(|_| horizon == Horizon::Now).inspect(|delta| used.subtract(&delta.only_in_quota));
        unlendable.clone().minus(&used)
    }

    /// The idle guarantee that the pool's other queues do not lend to this one.
    ///
    /// A pool that has shrunk below its guarantees keeps none from guaranteed work, or its queues could block each other.
    pub(super) fn unlent_to(&self, queue: &Id, pool: &PoolRoom<'_>, is_guaranteed: bool, horizon: Horizon) -> Amounts {
        let Unlent { now, after_batch, at_most } = &pool.totals().unlent;
        if at_most.is_empty() || (is_guaranteed && !self.whole(Some(pool.name)).admits(&pool.totals().guaranteed)) {
            return Amounts::default();
        }
        let of_all = match horizon {
            Horizon::Now => self.pools.get(pool.name).and_then(|delta| delta.unlent.as_ref()).unwrap_or(now),
            Horizon::BatchEnded => after_batch,
            Horizon::AllEnded => at_most,
        };
        of_all.clone().minus(&self.unlent_by(queue, horizon))
    }

    /// What counts against the guarantee of a queue or a pool.
    pub(in crate::scheduler) fn usage(&self, branch: &Branch<'_>, horizon: Horizon) -> Amounts {
        match (branch.member, horizon) {
            (Member::Queue(id), _) => self.queue_usage(id, horizon, true),
            (Member::Pool(name), Horizon::Now) => match self.pools.get(name).map(|delta| &delta.capacity) {
                Some(delta) => branch.totals.taken().plus(&delta.taken).minus(&delta.freed).minus(&delta.unheld),
                None => branch.totals.taken(),
            },
            (Member::Pool(_), Horizon::BatchEnded) => branch.totals.lasting.clone(),
            (Member::Pool(_), Horizon::AllEnded) => Amounts::default(),
        }
    }

    /// For each of the pools of a variant's queue, whether it would be within a guarantee there.
    pub(in crate::scheduler) fn guaranteed_in_pools(&self, variant: &Unit, horizon: Horizon) -> Vec<bool> {
        guaranteed_along(&self.chain(&variant.queue), |branch| {
            is_guaranteed(branch.guarantee, &self.usage(branch, horizon).plus(&variant.cost), &variant.cost)
        })
    }

    /// What is left in one pool, whatever the pools above it have. `unschedulable` is that of the queue that asks.
    pub(super) fn room_in(
        &self,
        pool: &PoolRoom<'_>,
        horizon: Horizon,
        with_held: bool,
        unschedulable: &Amounts,
    ) -> Limits {
        let (capacity, totals) = (&pool.pool.capacity, pool.totals());
        match horizon {
            Horizon::Now => {}
            Horizon::BatchEnded => return capacity.less(&totals.lasting),
            Horizon::AllEnded => return capacity.clone(),
        }
        let mut room = self.room_before_taking(pool, with_held, unschedulable);
        if let Some(delta) = self.pools.get(pool.name) {
            room = room.less(&delta.capacity.taken);
        }
        room
    }

    /// The room now, but for what has been started and reserved in this trial.
    fn room_before_taking(&self, pool: &PoolRoom<'_>, with_held: bool, unschedulable: &Amounts) -> Limits {
        let (unchanged, totals) = (PoolDelta::default(), pool.totals());
        let delta = self.pools.get(pool.name).unwrap_or(&unchanged);
        let mut room = pool.pool.capacity.raised(&delta.capacity.freed).less(&totals.used);
        if pool.nodes.is_some() {
            let mut on_nodes = pool.on_nodes(&delta.freed_on_open_nodes);
            // Pods that find no node hold no room. But a queue that has a whole pool's worth of them releases no more.
            if !unschedulable.is_empty() {
                on_nodes = on_nodes.less(&unschedulable.clone().minus(&self.whole(Some(pool.name)).0));
            }
            room = room.and(&on_nodes);
        }
        if with_held && !totals.held.is_empty() {
            room = room.less(&totals.held.clone().minus(&delta.capacity.unheld));
        }
        room
    }

    /// No unit in a line beneath the pool fits now if it costs more than this.
    pub fn room_in_pool(&self, pool: &Name) -> Limits {
        let room = PoolRoom::of(self.index, pool).map(|it| self.room_in(&it, Horizon::Now, true, &Amounts::default()));
        room.unwrap_or_default()
    }

    /// By how much a pool falls short of what has been started and reserved in this trial.
    ///
    /// `borrower` is the queue of a unit that must leave the pool's headroom or unlent room, and whether it is guaranteed there.
    pub fn pool_deficit(&self, name: &Name, borrower: Option<(&Id, bool)>) -> Option<Amounts> {
        let (pool, delta) = (PoolRoom::of(self.index, name)?, self.pools.get(name)?);
        let mut room = self.room_before_taking(&pool, true, &Amounts::default());
        if let Some((queue, is_guaranteed)) = borrower {
            room = room.less(&self.unlent_to(queue, &pool, is_guaranteed, Horizon::Now));
            room = if is_guaranteed { room } else { room.less(&pool.pool.headroom) };
        }
        room.shortfall(&delta.capacity.taken).map(|short| short.missing())
    }
}
