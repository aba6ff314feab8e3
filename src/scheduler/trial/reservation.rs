//! The room that is kept for a unit that does not fit yet.

use std::collections::BTreeMap;

use super::{Horizon, Placement, Trial};
use crate::{
    api::{Name, meta::Id},
    index::fleet::NodeKey,
    resources::{
        amounts::{Amounts, Key},
        quantity::Quantity,
    },
    scheduler::{timing::backfill::Loan, unit::Unit},
};

#[derive(Debug, Default)]
pub struct Reservation {
    pub quota: Option<(Id, Amounts)>,
    /// The queue's own pool first.
    pub pools: Vec<(Name, Amounts)>,
    pub nodes: Vec<(NodeKey, Amounts)>,
    /// Set once it is known when the room will be needed.
    pub loan: Option<Loan>,
}

impl Reservation {
    fn whole(pools: &[Name], variant: &Unit, placement: &Placement) -> Self {
        Self {
            quota: Some((variant.queue.clone(), (*variant.cost).clone())),
            pools: pools.iter().map(|pool| (pool.clone(), (*variant.cost).clone())).collect(),
            nodes: on_nodes(variant, placement),
            loan: None,
        }
    }

    /// The room is found elsewhere, and need not be kept in any pool.
    pub fn take_off_pools(&mut self, amounts: &Amounts) {
        self.pools.iter_mut().for_each(|(_, kept)| kept.subtract(amounts));
    }

    /// Keeps nothing above this pool, nor on nodes: the pods that end in it give their room there back too.
    pub fn end_at(&mut self, pool: &Name) {
        if let Some(last) = self.pools.iter().position(|(name, _)| name == pool).filter(|at| at + 1 < self.pools.len())
        {
            self.pools.truncate(last + 1);
            self.nodes.clear();
        }
    }
}

/// What the unit asks of each of its nodes.
pub(super) fn on_nodes(unit: &Unit, placement: &Placement) -> Vec<(NodeKey, Amounts)> {
    let mut nodes: BTreeMap<NodeKey, Amounts> = BTreeMap::new();
    for (shape, node) in unit.member_shapes().zip(&placement.nodes) {
        nodes.entry(*node).or_default().add(&shape.requests);
    }
    nodes.into_iter().collect()
}

impl Trial<'_> {
    /// All that the unit asks for.
    pub(super) fn whole_room(&self, unit: &Unit, placement: &Placement) -> Reservation {
        Reservation::whole(self.pools_of(&unit.queue), unit.as_placed(self.index, placement), placement)
    }

    /// The part of a unit's room that the pods which were stopped in this trial do not give back.
    pub fn not_yet_freed(&self, unit: &Unit, placement: &Placement) -> Reservation {
        let mut reservation = self.whole_room(unit, placement);
        if let Some(((_, quota), delta)) = reservation.quota.as_mut().zip(self.queues.get(&unit.queue)) {
            quota.subtract(&delta.freed);
        }
        for (pool, kept) in &mut reservation.pools {
            let Some(delta) = self.pools.get(pool) else { continue };
            let has_nodes = self.index.fleet().of_pool(pool).is_some();
            let counts_on_nodes = |key: &Key| has_nodes && !key.is_in_flavor();
            let freed = |key: &Key, freed: Quantity| {
                if counts_on_nodes(key) { freed.min(delta.freed_on_open_nodes.get(key)) } else { freed }
            };
            kept.subtract(&delta.capacity.freed.map(freed));
        }
        for (node, requests) in &mut reservation.nodes {
            self.nodes.get(node).inspect(|delta| requests.subtract(&delta.freed));
        }
        reservation
    }

    /// Only room that the unit can use is kept for it.
    ///
    /// What its nodes still lack comes from pods that end there, and those give their share of the pool back too. So that
    /// part is not kept in the sums, where it would stop work on nodes that the unit cannot use.
    pub fn reservation_for(&mut self, unit: &Unit, placement: &Placement) -> Reservation {
        self.reservation_in(self.pools_of(&unit.queue), unit, placement)
    }

    /// The same in these pools.
    pub fn reservation_in(&mut self, pools: &[Name], unit: &Unit, placement: &Placement) -> Reservation {
        let (index, unit) = (self.index, unit.as_placed(self.index, placement));
        let (mut reservation, is_ours) = (Reservation::whole(pools, unit, placement), self.scope.membership(index));
        let flavored =
            placement.nodes.iter().zip(unit.member_shapes()).filter_map(|(node, it)| Some((node, it.flavor_name()?)));
        let flavors: BTreeMap<_, _> = flavored.collect();
        for (node, requests) in &on_nodes(unit, placement) {
            let flavor = flavors.get(node).map(|name| name.as_str());
            let deficit = self.loaded(*node, Horizon::Now).map(|loaded| loaded.deficit(requests)).unwrap_or_default();
            let Some(entry) = index.fleet().entry(*node).filter(|_| !deficit.is_empty()) else { continue };
            reservation.take_off_pools(&deficit.with_flavor(flavor));
            // The quota is sure to get back only what other queues' pods could not free.
            let of_others = index.pods(&entry.pods).filter(|other| {
                other.standing.queue != unit.queue && !other.standing.lasts && is_ours(&other.standing.queue)
            });
            let own = deficit.minus(&of_others.map(|other| &*other.pod.requests).sum()).with_flavor(flavor);
            reservation.quota.iter_mut().for_each(|(_, quota)| quota.subtract(&own));
            self.steps.spend(entry.pods.len());
        }
        reservation
    }
}
