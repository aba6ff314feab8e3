//! Finds nodes for a whole unit.

use std::collections::BTreeSet;

use super::{Heeds, Horizon, Trial, assign::assign, nodes::Loaded, reservation::on_nodes, shortlists::Strategy};
use crate::{
    api::{Name, pool::Pack},
    index::{fleet::NodeKey, lineage::Settings},
    resources::quantity::Quantity,
    scheduler::{
        scope::lineage_of,
        shape::Shape,
        unit::{Topology, Unit},
    },
};

/// So many of the emptiest nodes may turn a pod down before it gets a shortlist.
const QUICK_LOOK: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// A node for each member, in their order. Empty if nodes do not matter to the unit.
    pub nodes: Vec<NodeKey>,
    /// The topology labels to add to the members' `nodeSelector`.
    pub domain: Vec<(Name, Name)>,
    /// That of the variant for which it was found.
    pub flavors: u64,
}

impl Placement {
    /// For a variant to which nodes do not matter.
    pub fn anywhere(variant: &Unit) -> Self {
        Self { flavors: variant.flavors, ..Self::default() }
    }
}

impl<'a> Trial<'a> {
    /// Whether the unit may go only if nodes have room for it.
    pub fn needs_nodes(&mut self, unit: &Unit) -> bool {
        let Some(first) = unit.first(self.index) else { return false };
        self.has_own_nodes(unit)
            || Topology::of(self.index, first).is_some_and(|topology| topology.ours)
            || self.could_preempt(unit)
    }

    /// Whether kube-scheduler could place the unit by preempting another queue's pods. Pod priority must not count there.
    fn could_preempt(&mut self, unit: &Unit) -> bool {
        let Some(profile) = unit.first(self.index).map(|first| &first.pod.profile) else { return false };
        let priority = if unit.len() == 1 { profile.priority } else { unit.order.priority.0 };
        let outranks = profile.preempts
            && !unit.queue.name.is_empty()
            && !self.is_elastic(unit)
            && self.index.runs_lower_priority_than(priority, &unit.queue);
        self.looked_at_nodes |= outranks;
        let mut shapes = unit.variants(self.index).iter().flat_map(|variant| &variant.shapes);
        outranks && shapes.any(|shape| self.has_node_that_suits(shape))
    }

    /// What the unit's pools set. A trial of its queue alone sees none.
    pub(super) fn settings(&self, unit: &Unit) -> Option<&'a Settings> {
        self.top.map(|_| &lineage_of(self.index, &unit.queue).settings)
    }

    pub(super) fn is_elastic(&self, unit: &Unit) -> bool {
        self.settings(unit).is_some_and(|settings| settings.is_elastic)
    }

    pub(super) fn strategy(&self, unit: &Unit) -> Strategy {
        let asks_for_devices =
            |shape: &Shape| shape.requests.iter().any(|(key, n)| key.is_device() && n > Quantity::ZERO);
        match self.settings(unit).map(|settings| settings.pack) {
            Some(Pack::All) => Strategy::Pack,
            Some(Pack::Devices) if unit.shapes.iter().any(asks_for_devices) => Strategy::Pack,
            _ => Strategy::Spread,
        }
    }

    /// `None` if the unit needs nodes, and they have no room for it. One that has yet to be given a flavor gets one whose sums
    /// it fits.
    pub fn place(&mut self, unit: &Unit, horizon: Horizon) -> Option<Placement> {
        if unit.flavoring.is_some() {
            return self.fit(unit, horizon).ok();
        }
        Some(Placement { flavors: unit.flavors, ..self.place_variant(unit, horizon)? })
    }

    fn place_variant(&mut self, unit: &Unit, horizon: Horizon) -> Option<Placement> {
        let strategy = if horizon == Horizon::Now { self.strategy(unit) } else { Strategy::Spread };
        if self.needs_nodes(unit) {
            self.looked_at_nodes = true;
            self.find_nodes(unit, horizon, strategy).or_else(|| self.domain_to_grow(unit))
        } else if self.meets_pressure(unit) {
            let found = self.find_nodes(unit, horizon, strategy);
            found.or_else(|| self.may_go_unplaced(unit, horizon).then(Placement::default))
        } else if strategy == Strategy::Pack || !self.preferred_levels(unit, horizon).is_empty() {
            Some(self.find_nodes(unit, horizon, strategy).unwrap_or_default())
        } else {
            Some(Placement::default())
        }
    }

    /// In a pool without nodes of its own, a unit needs no room to go. It waits only for what pressure keeps it from.
    fn may_go_unplaced(&mut self, unit: &Unit, horizon: Horizon) -> bool {
        if self.is_elastic(unit) {
            return true;
        }
        let heeds = self.heeds(unit);
        let has_calm_node = |shape: &Shape| {
            self.open_nodes(shape).any(|node| self.admits(node, heeds, horizon) && self.suits(node, shape))
        };
        unit.shapes.iter().all(has_calm_node)
            && self.without_pressure(|trial| trial.find_nodes(unit, horizon, Strategy::Spread)).is_none()
    }

    /// A quick test that every unit passes which can be placed now.
    pub fn has_node_for_each_shape(&mut self, unit: &Unit) -> bool {
        if unit.flavoring.is_some() {
            let Ok(sums) = self.sums(unit, Horizon::Now) else { return false };
            let mut variants = unit.variants(self.index).iter();
            return variants.any(|variant| self.check(&sums, variant).is_ok() && self.has_node_for_each_shape(variant));
        }
        if !self.needs_nodes(unit) || self.growing_topology(unit).is_some() {
            return true;
        }
        self.looked_at_nodes = true;
        let (strategy, heeds) = (self.strategy(unit), self.heeds(unit));
        unit.shapes.iter().all(|shape| !self.candidates(shape, Horizon::Now, strategy, heeds, 1).is_empty())
    }

    /// Whether the nodes of an earlier placement would still take the unit, and the sums of its flavors too.
    pub fn still_fits(&mut self, unit: &Unit, placement: &Placement, horizon: Horizon) -> bool {
        let (has_flavors, unit) = (unit.flavoring.is_some(), unit.as_placed(self.index, placement));
        if unit.flavors != placement.flavors || (has_flavors && self.fit_sums(unit, horizon).is_err()) {
            return false;
        }
        if !self.needs_nodes(unit) {
            return placement.nodes.is_empty() && !self.meets_pressure(unit);
        }
        self.looked_at_nodes = true;
        let heeds = self.heeds(unit);
        let mut suited = unit.member_shapes().zip(&placement.nodes);
        let has_room =
            |(node, requests): &(NodeKey, _)| self.loaded(*node, horizon).is_some_and(|it| it.holds(requests));
        placement.nodes.len() == unit.len()
            && suited.all(|(shape, node)| self.suits(*node, shape) && self.admits(*node, heeds, horizon))
            && on_nodes(unit, placement).iter().all(has_room)
    }

    fn find_nodes(&mut self, unit: &Unit, horizon: Horizon, strategy: Strategy) -> Option<Placement> {
        let first = unit.first(self.index)?;
        let (required, preferred) = (Topology::of(self.index, first), self.preferred_levels(unit, horizon));
        // With as many nodes as the unit has members, a shape is sure to find an untouched one.
        let enough = if required.is_some() || !preferred.is_empty() { usize::MAX } else { unit.len() };
        let (heeds, mut candidates) = (self.heeds(unit), Vec::new());
        for shape in &unit.shapes {
            candidates.push(
                Some(self.candidates(shape, horizon, strategy, heeds, enough)).filter(|found| !found.is_empty())?,
            );
        }
        for tightest in 0..preferred.len() {
            let found = self.in_one_domain(unit, &preferred[tightest..], required, &candidates, horizon, strategy);
            if found.is_some() {
                return found;
            }
        }
        match required {
            Some(_) => self.in_one_domain(unit, &[], required, &candidates, horizon, strategy),
            None => Some(Placement { nodes: assign(&unit.shapes, candidates, strategy)?, ..Placement::default() }),
        }
    }

    /// A preference never makes a unit wait, so it counts only now.
    fn preferred_levels(&self, unit: &Unit, horizon: Horizon) -> Vec<Topology<'a>> {
        let first = unit.first(self.index).filter(|_| horizon == Horizon::Now);
        first.map(|first| Topology::preferred(first, &unit.failed_domains)).unwrap_or_default()
    }

    /// Up to `enough` nodes that have room for one pod of the shape, the most preferred first.
    pub(super) fn candidates(
        &mut self,
        shape: &Shape,
        horizon: Horizon,
        strategy: Strategy,
        heeds: Heeds,
        enough: usize,
    ) -> Vec<Loaded<'a>> {
        let mut nodes = self.nodes_for(shape);
        nodes.pressure = self.pressure.filter(|_| heeds != Heeds::Nothing && horizon != Horizon::AllEnded);
        let is_calm = |key| !nodes.pressure.is_some_and(|pressure| pressure.blocks(key, horizon));
        let with_room = |trial: &Self, key| trial.loaded(key, horizon).filter(|loaded| loaded.holds(&shape.requests));
        let mut found = Vec::new();
        let is_small = nodes.group().open.len() <= QUICK_LOOK;
        let mut needs_shortlist = strategy == Strategy::Pack
            || (!is_small && (enough == usize::MAX || self.shortlists.has(nodes, shape, horizon, strategy)));
        for (looked, key) in self.open_nodes(shape).enumerate() {
            needs_shortlist |= looked - found.len() >= QUICK_LOOK;
            if needs_shortlist || found.len() == enough {
                break;
            }
            self.steps.spend(nodes.steps(key, horizon));
            found.extend((is_calm(key) && self.suits(key, shape)).then(|| with_room(self, key)).flatten());
        }
        if needs_shortlist && found.len() < enough {
            self.shortlists.update(nodes, shape, horizon, strategy, self.steps);
            let listed = self.shortlists.nodes(nodes, shape, horizon, strategy);
            found = listed.filter_map(|key| with_room(self, key)).take(enough).collect();
            self.steps.spend(found.iter().map(|loaded| nodes.steps(loaded.key, horizon)).sum());
        }
        if found.len() < enough {
            // Neither way knows of the room that this trial has made, or of pressure that has lapsed.
            let mut more = BTreeSet::new();
            if horizon == Horizon::Now {
                more.extend(self.nodes.iter().filter(|(_, delta)| !delta.freed.is_empty()).map(|(key, _)| *key));
                more.extend(&self.reopened);
            }
            if matches!(heeds, Heeds::RecentOrOwn(_)) {
                more.extend(self.blocked_nodes(shape, false));
            }
            found.iter().for_each(|loaded| _ = more.remove(&loaded.key));
            self.steps.spend(more.len());
            more.retain(|key| self.admits(*key, heeds, horizon) && self.suits(*key, shape));
            found.extend(more.into_iter().filter_map(|key| with_room(self, key)));
        }
        found
    }
}
