//! Whether a unit fits the sums: its queue's quota, the share of launchers, and its pool.

use super::{Horizon, Trial};
use crate::{
    api::meta::Id,
    resources::{
        amounts::Amounts,
        limits::{Limits, Shortfall},
    },
    scheduler::{
        order::is_guaranteed,
        scope::{rules_of, usage_of},
        unit::{Precedence, Unit},
    },
};

/// What a unit lacks.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    Quota(Shortfall),
    /// The queue is over its quota by its surge.
    Surge(Shortfall),
    LauncherShare(Shortfall),
    Pool(Shortfall),
    /// The pool has the room, and does not lend it.
    Headroom(Shortfall),
    Nodes,
}

impl Trial<'_> {
    pub fn fit_sums(&self, unit: &Unit, horizon: Horizon) -> Result<(), Misfit> {
        let (queue, Some(first)) = (rules_of(self.index, &unit.queue), unit.first(self.index)) else {
            return Err(Misfit::Nodes);
        };
        let is_rest_of_gang = unit.precedence == Precedence::RestOfGang;
        // The members that run wait for the rest, and do not end. Those of a service are counted as lasting already.
        let gang = self.index.gang_of(first).filter(|_| is_rest_of_gang && horizon != Horizon::Now);
        let running = gang.filter(|_| horizon == Horizon::AllEnded || !first.pod.profile.is_service);
        let beside = running.map(|gang| gang.running_charge.clone()).unwrap_or_default();

        let used = self.queue_usage(&unit.queue, horizon, !is_rest_of_gang).plus(&beside);
        let room = if unit.surges { queue.quota.raised(&queue.surge).less(&used) } else { queue.quota.less(&used) };
        if let Some(short) = room.shortfall(&unit.cost) {
            return Err(Misfit::Quota(short));
        }
        if !unit.surges
            && !queue.surge.is_empty()
            && horizon == Horizon::Now
            && let Some(over) = queue.quota.shortfall(&usage_of(self.index, &unit.queue).totals.used)
        {
            return Err(Misfit::Surge(over));
        }
        if first.pod.profile.is_launcher
            && first.standing.gang.is_none()
            && unit.precedence == Precedence::None
            && horizon != Horizon::AllEnded
            && let Some(short) = self.launcher_room(&unit.queue).and_then(|room| room.shortfall(&unit.cost))
        {
            return Err(Misfit::LauncherShare(short));
        }
        let room = self.pool_room(&unit.queue, horizon, !is_rest_of_gang).less(&beside);
        if let Some(short) = room.shortfall(&unit.cost) {
            return Err(Misfit::Pool(short));
        }
        // What takes the place of a lost pod borrows nothing new.
        let takes_a_place = is_rest_of_gang || unit.precedence == Precedence::Replacement;
        let Some(pool) = self.pool.filter(|pool| !pool.pool.headroom.is_empty() && !takes_a_place) else {
            return Ok(());
        };
        if is_guaranteed(&queue.guarantee, &used.plus(&unit.cost), &unit.cost) {
            return Ok(());
        }
        let room = match horizon {
            Horizon::Now => room,
            Horizon::BatchEnded => pool.whole().less(&pool.totals().lasting),
            Horizon::AllEnded => pool.whole(),
        };
        let lendable =
            Limits(room.0.floor(&pool.pool.headroom).map(|key, _| room.0.get(key))).less(&pool.pool.headroom);
        lendable.shortfall(&unit.cost).map_or(Ok(()), |short| Err(Misfit::Headroom(short)))
    }

    /// No unit of the queue's line that costs more than this fits. It lets a search skip most of a line.
    pub fn room(&self, queue: &Id, horizon: Horizon) -> Limits {
        self.quota_room(queue, horizon).and(&self.pool_room(queue, horizon, true))
    }

    pub fn quota_room(&self, queue: &Id, horizon: Horizon) -> Limits {
        rules_of(self.index, queue).quota.less(&self.queue_usage(queue, horizon, true))
    }

    /// What counts against the queue's quota.
    pub fn queue_usage(&self, queue: &Id, horizon: Horizon, with_held: bool) -> Amounts {
        let totals = &usage_of(self.index, queue).totals;
        match horizon {
            Horizon::Now => {
                let used = if with_held { self.held_by(queue).plus(&totals.used) } else { totals.used.clone() };
                match self.queues.get(queue) {
                    Some(delta) => used.plus(&delta.taken).minus(&delta.freed),
                    None => used,
                }
            }
            Horizon::BatchEnded => totals.lasting.clone(),
            Horizon::AllEnded => Amounts::default(),
        }
    }

    /// What the queue still holds for lost pods.
    pub(super) fn held_by(&self, queue: &Id) -> Amounts {
        let mut held = usage_of(self.index, queue).totals.held.clone();
        if let Some(delta) = self.queues.get(queue) {
            held.subtract(&delta.unheld);
        }
        held
    }

    fn held_in_pool(&self) -> Amounts {
        self.pool.map(|pool| pool.totals().held.clone().minus(&self.capacity.unheld)).unwrap_or_default()
    }

    fn pool_room(&self, queue: &Id, horizon: Horizon, with_held: bool) -> Limits {
        let Some(pool) = &self.pool else { return Limits::default() };
        let (capacity, totals) = (&pool.pool.capacity, pool.totals());
        match horizon {
            Horizon::Now => {
                let mut on_nodes = pool.on_nodes(&self.freed_on_open_nodes);
                // Pods that find no node hold no room. But a queue that has a whole pool's worth of them releases no more.
                let unschedulable = &usage_of(self.index, queue).unschedulable;
                if !unschedulable.is_empty() {
                    on_nodes = on_nodes.less(&unschedulable.clone().minus(&pool.whole().0));
                }
                let room = capacity.raised(&self.capacity.freed).less(&totals.used).and(&on_nodes);
                let room = room.less(&self.capacity.taken);
                if with_held { room.less(&self.held_in_pool()) } else { room }
            }
            Horizon::BatchEnded => capacity.less(&totals.lasting),
            Horizon::AllEnded => capacity.clone(),
        }
    }

    /// What is left for another launcher. `None` while the queue runs none, since one may always run.
    fn launcher_room(&self, queue: &Id) -> Option<Limits> {
        let (rules, usage) = (rules_of(self.index, queue), usage_of(self.index, queue));
        let percent = Some(rules.spec.launcher_percent()).filter(|percent| *percent < 100 && usage.launchers > 0)?;
        let of_quota = rules.quota.percent(percent).less(&usage.totals.launchers);
        let of_pool = self.pool.map(|pool| pool.whole().percent(percent).less(&pool.totals().launchers));
        Some(of_quota.and(&of_pool.unwrap_or_default()))
    }

    /// By how much the pool falls short of what has been started and reserved in this trial.
    pub fn pool_deficit(&self) -> Option<Amounts> {
        let pool = self.pool.as_ref()?;
        let capacity = pool.pool.capacity.raised(&self.capacity.freed).less(&pool.totals().used);
        let room = capacity.and(&pool.on_nodes(&self.freed_on_open_nodes)).less(&self.held_in_pool());
        room.shortfall(&self.capacity.taken).map(|short| short.missing())
    }
}
