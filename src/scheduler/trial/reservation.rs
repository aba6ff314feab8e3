//! The room that is kept for a unit that does not fit yet.

use std::collections::BTreeMap;

use super::{Horizon, Placement, Trial};
use crate::{api::meta::Id, index::fleet::NodeKey, resources::amounts::Amounts, scheduler::unit::Unit};

#[derive(Debug, Default)]
pub struct Reservation {
    pub quota: Option<(Id, Amounts)>,
    pub pool: Amounts,
    pub nodes: Vec<(NodeKey, Amounts)>,
}

impl Reservation {
    /// All that the unit asks for.
    pub(super) fn whole(unit: &Unit, placement: &Placement) -> Self {
        let mut nodes: BTreeMap<NodeKey, Amounts> = BTreeMap::new();
        for (shape, node) in unit.member_shapes().zip(&placement.nodes) {
            nodes.entry(*node).or_default().add(&shape.requests);
        }
        let cost = (*unit.cost).clone();
        Self { quota: Some((unit.queue.clone(), cost.clone())), pool: cost, nodes: nodes.into_iter().collect() }
    }
}

impl Trial<'_> {
    /// Only room that the unit can use is kept for it.
    ///
    /// What its nodes still lack comes from pods that end there, and those give their share of the pool back too. So that
    /// part is not kept in the sums, where it would stop work on nodes that the unit cannot use.
    pub fn reservation_for(&mut self, unit: &Unit, placement: &Placement) -> Reservation {
        let (mut reservation, index) = (Reservation::whole(unit, placement), self.index);
        let is_ours = self.scope.membership(index);
        for (node, requests) in &reservation.nodes {
            let deficit = self.loaded(*node, Horizon::Now).map(|loaded| loaded.deficit(requests)).unwrap_or_default();
            let Some(entry) = index.fleet().entry(*node).filter(|_| !deficit.is_empty()) else { continue };
            reservation.pool.subtract(&deficit);
            // The quota is sure to get back only what other queues' pods could not free.
            let of_others = index.pods(&entry.pods).filter(|other| {
                other.standing.queue != unit.queue && !other.standing.lasts && is_ours(&other.standing.queue)
            });
            let own = deficit.minus(&of_others.map(|other| &*other.pod.requests).sum());
            reservation.quota.iter_mut().for_each(|(_, quota)| quota.subtract(&own));
            self.steps.spend(entry.pods.len());
        }
        reservation
    }
}
