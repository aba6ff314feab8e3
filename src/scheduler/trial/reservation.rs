//! The room that is kept for a unit that does not fit yet.

use std::collections::BTreeMap;

use super::{Horizon, Placement, Trial};
use crate::{
    api::meta::Id,
    index::fleet::NodeKey,
    resources::amounts::Amounts,
    scheduler::{timing::backfill::Loan, unit::Unit},
};

#[derive(Debug, Default)]
pub struct Reservation {
    pub quota: Option<(Id, Amounts)>,
    pub pool: Amounts,
    pub nodes: Vec<(NodeKey, Amounts)>,
    /// Set once it is known when the room will be needed.
    pub loan: Option<Loan>,
}

impl Reservation {
    /// All that the unit asks for.
    pub(super) fn whole(unit: &Unit, placement: &Placement) -> Self {
        let mut nodes: BTreeMap<NodeKey, Amounts> = BTreeMap::new();
        for (shape, node) in unit.member_shapes().zip(&placement.nodes) {
            nodes.entry(*node).or_default().add(&shape.requests);
        }
        let cost = (*unit.cost).clone();
        Self {
            quota: Some((unit.queue.clone(), cost.clone())),
            pool: cost,
            nodes: nodes.into_iter().collect(),
            loan: None,
        }
    }
}

impl Trial<'_> {
    /// The part of a unit's room that the pods which were stopped in this trial do not give back.
    pub fn not_yet_freed(&self, unit: &Unit, placement: &Placement) -> Reservation {
        let mut reservation = Reservation::whole(unit, placement);
        if let Some(((_, quota), delta)) = reservation.quota.as_mut().zip(self.queues.get(&unit.queue)) {
            quota.subtract(&delta.freed);
        }
        let on_nodes =
            self.pool.and_then(|pool| pool.nodes).map(|_| self.capacity.freed.floor(&self.freed_on_open_nodes));
        reservation.pool.subtract(on_nodes.as_ref().unwrap_or(&self.capacity.freed));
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
