//! Whether a unit fits the sums: its queue's quota, the share of launchers, and its pools.

use super::{Horizon, Trial};
use crate::{
    api::{Name, meta::Id},
    checks::capacity::PoolRoom,
    resources::{
        amounts::{Amounts, Key},
        limits::{Limits, Shortfall},
        quantity::Quantity,
    },
    scheduler::{
        scope::{lineage_of, rules_of, usage_of},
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
    Pool {
        pool: Name,
        short: Shortfall,
        /// Set if the pool has the room, and does not lend it.
        kept_by: Option<Keeper>,
    },
    Nodes,
    /// No flavor is open to it.
    NoFlavor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeper {
    Headroom,
    /// Another queue's `lendable`.
    Guarantee,
}

impl Misfit {
    /// Whether only the room of other queues could help.
    pub fn is_of_shared_room(&self) -> bool {
        matches!(self, Self::Pool { .. } | Self::Nodes)
    }

    /// Of two flavors, the one that has passed more of the tests, or else the earlier.
    pub(super) fn or_nearer(self, other: Self) -> Self {
        let passed = |misfit: &Self| match misfit {
            Self::NoFlavor => 0,
            Self::Quota(_) => 1,
            Self::Surge(_) | Self::LauncherShare(_) => 2,
            Self::Pool { .. } => 3,
            Self::Nodes => 4,
        };
        if passed(&other) > passed(&self) { other } else { self }
    }
}

/// What a unit is held against. It is the same in every flavor.
pub(super) struct Sums<'a> {
    horizon: Horizon,
    quota: Limits,
    over_by_surge: Option<Shortfall>,
    launchers: Option<Limits>,
    pools: Vec<(PoolRoom<'a>, Limits)>,
}

impl<'a> Trial<'a> {
    /// The first variant of the unit that fits all sums.
    pub fn fit_sums<'u>(&self, unit: &'u Unit, horizon: Horizon) -> Result<&'u Unit, Misfit> {
        let (sums, mut nearest) = (self.sums(unit, horizon)?, Misfit::NoFlavor);
        for variant in unit.variants(self.index) {
            match self.check(&sums, variant) {
                Ok(()) => return Ok(variant),
                Err(misfit) => nearest = nearest.or_nearer(misfit),
            }
        }
        Err(nearest)
    }

    pub(super) fn sums(&self, unit: &Unit, horizon: Horizon) -> Result<Sums<'a>, Misfit> {
        let (queue, usage) = (rules_of(self.index, &unit.queue), usage_of(self.index, &unit.queue));
        let has_sound_pools = self.top.is_none() || lineage_of(self.index, &unit.queue).fault.is_none();
        let first = unit.first(self.index).filter(|_| has_sound_pools).ok_or(Misfit::Nodes)?;
        let is_rest_of_gang = unit.precedence == Precedence::RestOfGang;
        // The members that run wait for the rest, and do not end. Those of a service are counted as lasting already.
        let gang = self.index.gang_of(first).filter(|_| is_rest_of_gang && horizon != Horizon::Now);
        let running = gang.filter(|_| horizon == Horizon::AllEnded || !first.pod.profile.is_service);
        let beside = running.map(|gang| gang.running_charge.clone()).unwrap_or_default();

        let used = self.queue_usage(&unit.queue, horizon, !is_rest_of_gang).plus(&beside);
        let waits_for_surge = !unit.surges && !queue.surge.is_empty() && horizon == Horizon::Now;
        let is_new_launcher = first.pod.profile.is_launcher
            && first.standing.gang.is_none()
            && unit.precedence == Precedence::None
            && horizon != Horizon::AllEnded;
        let with_room = |pool: PoolRoom<'a>| {
            let room = self.room_in(&pool, horizon, !is_rest_of_gang, &usage.unschedulable);
            (pool, if beside.is_empty() { room } else { room.less(&beside) })
        };
        Ok(Sums {
            horizon,
            quota: self.quota_for(unit).less(&used),
            over_by_surge: waits_for_surge.then(|| queue.quota.shortfall(&usage.totals.used)).flatten(),
            launchers: is_new_launcher.then(|| self.launcher_room(&unit.queue)).flatten(),
            pools: self.pool_rooms(&unit.queue).map(with_room).collect(),
        })
    }

    /// With the surge, for a unit that may use that. It holds in each flavor as well.
    fn quota_for(&self, unit: &Unit) -> Limits {
        let queue = rules_of(self.index, &unit.queue);
        let raised = |key: &Key, most: Quantity| most.plus(queue.surge.get(&key.resource()));
        if unit.surges { Limits(queue.quota.0.map(raised)) } else { queue.quota.clone() }
    }

    fn pool_rooms(&self, queue: &Id) -> impl Iterator<Item = PoolRoom<'a>> + use<'a> {
        let index = self.index;
        self.pools_of(queue).iter().filter_map(move |name| PoolRoom::of(index, name))
    }

    pub(super) fn check(&self, sums: &Sums<'a>, variant: &Unit) -> Result<(), Misfit> {
        let cost = &variant.cost;
        let fault = sums.quota.shortfall(cost).map(Misfit::Quota);
        let fault = fault.or_else(|| sums.over_by_surge.clone().map(Misfit::Surge));
        let fault = fault.or_else(|| sums.launchers.as_ref()?.shortfall(cost).map(Misfit::LauncherShare));
        let in_pool = |(pool, room): &(PoolRoom<'_>, Limits)| {
            Some(Misfit::Pool { short: room.shortfall(cost)?, pool: pool.name.clone(), kept_by: None })
        };
        let fault = fault.or_else(|| sums.pools.iter().find_map(in_pool));
        fault.or_else(|| self.takes_kept_room(sums, variant)).map_or(Ok(()), Err)
    }

    fn takes_kept_room(&self, sums: &Sums<'a>, variant: &Unit) -> Option<Misfit> {
        if variant.takes_a_place() || !sums.pools.iter().any(|(pool, _)| pool.keeps_room()) {
            return None;
        }
        for ((pool, room), is_guaranteed) in sums.pools.iter().zip(self.guaranteed_in_pools(variant, sums.horizon)) {
            let room = match sums.horizon {
                Horizon::Now => room.clone(),
                Horizon::BatchEnded => self.whole(Some(pool.name)).less(&pool.totals().lasting),
                Horizon::AllEnded => (*self.whole(Some(pool.name))).clone(),
            };
            let headroom = if is_guaranteed { Amounts::default() } else { pool.pool.headroom.clone() };
            let both = self.unlent_to(&variant.queue, pool, is_guaranteed, sums.horizon).plus(&headroom);
            for (kept, keeper) in [(headroom, Keeper::Headroom), (both, Keeper::Guarantee)] {
                let lent = Limits(room.0.only(|key| kept.stated(key).is_some())).less(&kept);
                if let Some(short) = lent.shortfall(&variant.cost) {
                    return Some(Misfit::Pool { pool: pool.name.clone(), short, kept_by: Some(keeper) });
                }
            }
        }
        None
    }

    /// No unit of the queue's line that costs more than this fits. It lets a search skip most of a line.
    pub fn room(&self, queue: &Id, horizon: Horizon) -> Limits {
        let unschedulable = &usage_of(self.index, queue).unschedulable;
        let of_pools = self.pool_rooms(queue).map(|pool| self.room_in(&pool, horizon, true, unschedulable));
        of_pools.fold(self.quota_room(queue, horizon), |room, of_pool| room.and(&of_pool))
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

    /// What is left for another launcher. `None` while the queue runs none, since one may always run.
    fn launcher_room(&self, queue: &Id) -> Option<Limits> {
        let (rules, usage) = (rules_of(self.index, queue), usage_of(self.index, queue));
        let percent = Some(rules.spec.launcher_percent()).filter(|percent| *percent < 100 && usage.launchers > 0)?;
        let of_quota = rules.quota.percent(percent).less(&usage.totals.launchers);
        let of_pools =
            self.pool_rooms(queue).map(|it| self.whole(Some(it.name)).percent(percent).less(&it.totals().launchers));
        Some(of_pools.fold(of_quota, |room, of_pool| room.and(&of_pool)))
    }

    /// By how much the unit's queue falls short of what has been started and reserved in this trial.
    pub fn quota_deficit(&self, unit: &Unit) -> Option<Amounts> {
        let (delta, totals) = (self.queues.get(&unit.queue)?, &usage_of(self.index, &unit.queue).totals);
        let room = self.quota_for(unit).raised(&delta.freed).less(&totals.used).less(&self.held_by(&unit.queue));
        room.shortfall(&delta.taken).map(|short| short.missing())
    }
}
