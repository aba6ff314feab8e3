//! Which nodes pressure keeps a unit from, and when it stops doing so.

use std::time::Duration;

use super::{Horizon, Placement, Trial};
use crate::{
    api::{Name, time::Moment},
    index::{fleet::NodeKey, pods::Role},
    scheduler::{scope::Scope, shape::Shape, throttle::Throttle, unit::Unit},
};

/// A top pool's view of the throttle. There is none outside a pool, or while all nodes are calm.
#[derive(Clone, Copy)]
pub(super) struct Pressure<'a> {
    throttle: &'a Throttle,
    pool: &'a Name,
}

/// What pressure a unit must stay away from.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Heeds {
    /// It is a service, or no pressure holds its pool back.
    Nothing,
    /// It is guaranteed, and has waited its pool's `maxPressureWait`, which is this.
    RecentOrOwn(Duration),
    All,
}

impl<'a> Pressure<'a> {
    pub(super) fn new(throttle: &'a Throttle, scope: &'a Scope) -> Option<Self> {
        let Scope::Pool(pool) = scope else { return None };
        (!throttle.is_empty()).then_some(Self { throttle, pool })
    }

    /// A ramp counts only now: it lets another pod in whenever one has ended.
    pub(super) fn blocks(&self, node: NodeKey, horizon: Horizon) -> bool {
        match horizon {
            Horizon::Now => self.throttle.is_blocked(node),
            Horizon::BatchEnded => self.throttle.is_held(node),
            Horizon::AllEnded => false,
        }
    }

    pub(super) fn blocked(&self) -> impl Iterator<Item = NodeKey> + use<'a> {
        self.throttle.blocked()
    }

    /// When the node's pressure will have held guaranteed work for as long as it may.
    fn lapses_at(&self, node: NodeKey, most_wait: Duration) -> Option<Moment> {
        Some(self.throttle.blameless_since(node, self.pool)? + most_wait)
    }
}

impl Trial<'_> {
    pub fn heeds(&mut self, unit: &Unit) -> Heeds {
        let (index, Some(pressure)) = (self.index, self.pressure) else { return Heeds::Nothing };
        let most_wait = self.settings(unit).map(|settings| settings.most_pressure_wait).unwrap_or_default();
        let is_waiting_batch =
            unit.first(index).is_some_and(|it| !it.pod.profile.is_service && it.standing.role == Role::Waiting);
        if most_wait.is_zero() || !is_waiting_batch {
            return Heeds::Nothing;
        }
        if !self.guaranteed_in_pools(unit, Horizon::Now).contains(&true) {
            return Heeds::All;
        }
        let overdue_at = unit.since + most_wait;
        if overdue_at > index.now() {
            self.look_again_at(overdue_at);
            return Heeds::All;
        }
        let lapses = pressure.blocked().filter_map(|node| pressure.lapses_at(node, most_wait));
        lapses.filter(|at| *at > index.now()).min().into_iter().for_each(|at| self.look_again_at(at));
        Heeds::RecentOrOwn(most_wait)
    }

    /// Whether pressure lets such a unit onto the node.
    pub fn admits(&self, node: NodeKey, heeds: Heeds, horizon: Horizon) -> bool {
        let Some(pressure) = self.pressure.filter(|pressure| pressure.blocks(node, horizon)) else { return true };
        match heeds {
            Heeds::Nothing => true,
            Heeds::RecentOrOwn(most_wait) => {
                pressure.lapses_at(node, most_wait).is_some_and(|at| at <= self.index.now())
            }
            Heeds::All => false,
        }
    }

    /// The nodes that would take such a pod, if pressure did not keep batch work from them.
    pub(super) fn blocked_nodes(&self, shape: &Shape, despite_stall: bool) -> impl Iterator<Item = NodeKey> {
        let suits = move |node: &NodeKey| {
            let entry = self.index.fleet().entry(*node).filter(|entry| self.nodes_for(shape).has(entry));
            entry.is_some_and(|entry| shape.suits(self.index, entry, despite_stall))
        };
        self.pressure.into_iter().flat_map(|pressure| pressure.blocked()).filter(suits)
    }

    /// Whether the unit must stay off a node that it could otherwise land on.
    pub(super) fn meets_pressure(&mut self, unit: &Unit) -> bool {
        let meets = self.heeds(unit) != Heeds::Nothing
            && unit.shapes.iter().any(|shape| self.blocked_nodes(shape, false).next().is_some());
        self.looked_at_nodes |= meets;
        meets
    }

    /// Whether a node that could take the unit is on a ramp, and no longer held.
    pub fn has_node_once_ramps_allow(&self, unit: &Unit) -> bool {
        let is_on_ramp = |node| self.admits(node, Heeds::All, Horizon::BatchEnded);
        let mut shapes = unit.variants(self.index).iter().flat_map(|variant| &variant.shapes);
        shapes.any(|shape| self.blocked_nodes(shape, false).any(is_on_ramp))
    }

    /// For a unit that does not fit: whether pressure holds it, and nothing else does.
    pub fn waits_for_pressure_alone(&mut self, unit: &Unit) -> bool {
        self.heeds(unit) != Heeds::Nothing && self.fits_once_calm(unit)
    }

    /// Whether the unit would fit now, if no node were closed or held back for pressure.
    pub fn fits_once_calm(&mut self, unit: &Unit) -> bool {
        let start = self.checkpoint();
        self.reopen(self.stalled_nodes(unit));
        let would_fit = self.without_pressure(|trial| trial.fit(unit, Horizon::Now).is_ok());
        self.roll_back(start);
        would_fit
    }

    /// Asks a question as if no pressure held batch work back. Closed nodes stay closed.
    pub fn without_pressure<T>(&mut self, ask: impl FnOnce(&mut Self) -> T) -> T {
        let pressure = self.pressure.take();
        let answer = ask(self);
        self.pressure = pressure;
        answer
    }

    /// Where the unit could start with closed nodes open, if it may go there: a service that can run on no other, or
    /// guaranteed work that pressure has held for too long. After `Some`, those nodes stay open in this trial.
    pub fn fit_on_closed_nodes(&mut self, unit: &Unit) -> Option<Placement> {
        if unit.flavoring.is_some() {
            return unit.variants(self.index).iter().find_map(|variant| self.fit_on_closed_nodes(variant));
        }
        let (index, heeds, start, mut nodes) =
            (self.index, self.heeds(unit), self.checkpoint(), self.stalled_nodes(unit));
        let is_locked_out = |shape: &Shape| {
            nodes.iter().any(|node| self.nodes_for(shape).suits(*node, shape, true)) && !self.has_node_that_suits(shape)
        };
        let is_service = unit.first(index)?.pod.profile.is_service;
        let may_go_there =
            matches!(heeds, Heeds::RecentOrOwn(_)) || (is_service && unit.shapes.iter().any(is_locked_out));
        if nodes.is_empty() || !may_go_there {
            return None;
        }
        nodes.retain(|node| self.admits(*node, heeds, Horizon::Now));
        self.reopen(nodes);
        let placement = self.fit(unit, Horizon::Now).ok();
        if placement.is_none() {
            self.roll_back(start);
        }
        placement
    }
}
