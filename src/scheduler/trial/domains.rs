//! Chooses the topology domain of a gang: one with room for it, or in an elastic pool one that can grow.

use std::{cmp::Reverse, collections::BTreeMap};

use rustc_hash::FxHashMap;

use super::{Horizon, Placement, Trial, assign::assign, nodes::Loaded, shortlists::Strategy};
use crate::{
    api::{Name, names},
    index::{pods::Entry, records::Node},
    resources::amounts::Key,
    scheduler::unit::{Topology, Unit},
};

/// A node's value for each level, the tightest first. The looser ones count too, since two zones may each have a rack `a`.
type Domain<'a> = Vec<Option<&'a Name>>;

struct Level<'a> {
    topology: Topology<'a>,
    /// A node without the label is in no domain.
    is_needed: bool,
    /// The value that the gang already runs in.
    pinned: Option<&'a Name>,
}

fn domain_of<'a>(node: &'a Node, levels: &[Level<'_>]) -> Option<Domain<'a>> {
    let value = |level: &Level<'_>| {
        let value = node.labels.get(level.topology.key);
        let is_in = (value.is_some() || !level.is_needed) && level.pinned.is_none_or(|pinned| Some(pinned) == value);
        is_in.then_some(value)
    };
    levels.iter().map(value).collect()
}

/// The later that the gang failed there, the higher.
fn failure_in(unit: &Unit, value: &Name) -> Option<usize> {
    unit.failed_domains.iter().rposition(|failed| failed == value)
}

impl<'a> Trial<'a> {
    /// Nodes for all members in one domain of the first `preferred` level, or without those of the `required` one.
    pub(super) fn in_one_domain(
        &mut self,
        unit: &Unit,
        preferred: &[Topology<'a>],
        required: Option<Topology<'a>>,
        candidates: &[Vec<Loaded<'a>>],
        horizon: Horizon,
        strategy: Strategy,
    ) -> Option<Placement> {
        let first = unit.first(self.index)?;
        if horizon == Horizon::Now && required.is_some_and(|required| self.awaits_its_domain(first, required)) {
            return None;
        }
        let level = |(at, topology): (usize, Topology<'a>)| Level {
            topology,
            is_needed: at == 0 || at == preferred.len(),
            pinned: topology.domain_of(self.index, first),
        };
        let levels: Vec<_> = preferred.iter().copied().chain(required).enumerate().map(level).collect();

        let mut domains: FxHashMap<Domain<'a>, Vec<Vec<&Loaded<'a>>>> = FxHashMap::default();
        for (shape, nodes) in candidates.iter().enumerate() {
            for (domain, loaded) in nodes.iter().filter_map(|it| Some((domain_of(it.node, &levels)?, it))) {
                domains.entry(domain).or_insert_with(|| vec![Vec::new(); candidates.len()])[shape].push(loaded);
            }
        }
        domains.retain(|_, by_shape| {
            by_shape.iter().zip(&unit.shapes).all(|(nodes, shape)| {
                nodes.iter().map(|node| node.most_pods(&shape.requests)).sum::<f64>() >= shape.pods.len() as f64
            })
        });
        for domain in self.best_first(unit, &levels, domains.keys().cloned().collect(), horizon) {
            let nodes = domains[&domain].iter().map(|nodes| nodes.iter().copied().cloned().collect()).collect();
            if let Some(nodes) = assign(&unit.shapes, nodes, strategy) {
                let ours = levels.iter().zip(domain).filter(|(level, _)| level.topology.ours);
                let labels = ours.filter_map(|(level, value)| Some((level.topology.key.clone(), value?.clone())));
                return Some(Placement { nodes, domain: labels.collect(), flavors: unit.flavors });
            }
        }
        None
    }

    /// Whether a member's release is on its way, with a domain that the watch has yet to show.
    fn awaits_its_domain(&self, first: &Entry, topology: Topology<'a>) -> bool {
        let mut members = self.index.gang_of(first).into_iter().flat_map(|gang| self.index.pods(&gang.running));
        topology.ours && topology.domain_of(self.index, first).is_none() && members.any(|it| it.releasing.is_some())
    }

    /// Those in which the gang has not failed come first, and then the calmest.
    fn best_first(
        &mut self,
        unit: &Unit,
        levels: &[Level<'_>],
        domains: Vec<Domain<'a>>,
        horizon: Horizon,
    ) -> Vec<Domain<'a>> {
        if domains.len() <= 1 {
            return domains;
        }
        let fleet = self.index.fleet();
        let mut sums: FxHashMap<_, _> = domains.into_iter().map(|domain| (domain, (0.0, 0.0, 0.0))).collect();
        let open = unit.shapes.iter().take(1).flat_map(|shape| self.open_nodes(shape));
        for entry in open.filter_map(|node| fleet.entry(node)) {
            let Some(node) = &entry.node else { continue };
            if let Some((nodes, calm, free)) = domain_of(node, levels).and_then(|domain| sums.get_mut(&domain)) {
                *nodes += 1.0;
                *calm += fleet.score(&entry.name, self.index.now());
                *free += node.allocatable.get(&Key::Cpu).minus(entry.load.get(&Key::Cpu)).as_f64();
            }
        }
        self.steps.spend(2 * fleet.len());
        let rank = |(domain, (nodes, calm, free)): (Domain<'a>, (f64, f64, f64))| {
            let failed_there = domain.iter().flatten().filter_map(|value| failure_in(unit, value)).max();
            // The fuller leaves the other for a larger gang. But to wait for, the emptier is the better.
            let free = if horizon == Horizon::Now { free } else { -free };
            ((failed_there, -(calm / nodes * 10.0).round() as i64, (free * 1000.0) as i64), domain)
        };
        let mut ranked: Vec<_> = sums.into_iter().map(rank).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, domain)| domain).collect()
    }

    /// The gang's topology, if an autoscaler can add nodes to its domains. No node is ever added to a host.
    pub(super) fn growing_topology(&self, unit: &Unit) -> Option<Topology<'a>> {
        self.is_elastic(unit).then_some(())?;
        Topology::of(self.index, unit.first(self.index)?).filter(|it| it.ours && &**it.key != names::HOSTNAME)
    }

    /// For a gang that fits nowhere: a domain in which its pods can wait for the autoscaler. That is one in which it has not
    /// failed, and then the one with the most nodes of the kind that it needs.
    pub(super) fn domain_to_grow(&mut self, unit: &Unit) -> Option<Placement> {
        let (topology, first, fleet) = (self.growing_topology(unit)?, unit.first(self.index)?, self.index.fleet());
        if self.steps.were_interrupted() || self.awaits_its_domain(first, topology) {
            return None;
        }
        let mut suited: BTreeMap<&Name, usize> = BTreeMap::new();
        if let Some(pinned) = topology.domain_of(self.index, first) {
            suited.insert(pinned, 0);
        } else {
            let shape = unit.shapes.first()?;
            let nodes = self.open_nodes(shape).chain(self.nodes_for(shape).group().closed.iter().copied());
            for entry in nodes.filter_map(|node| fleet.entry(node)) {
                let Some(value) = entry.node.as_ref().and_then(|node| node.labels.get(topology.key)) else { continue };
                let suits = unit.shapes.iter().filter(|shape| shape.suits(self.index, entry, true));
                *suited.entry(value).or_default() += suits.count();
            }
            self.steps.spend(fleet.len() * unit.shapes.len());
        }
        let allowed =
            suited.into_iter().filter(|(value, _)| unit.shapes.iter().all(|it| it.allows(topology.key, value)));
        let (value, _) = allowed.min_by_key(|(value, nodes)| (failure_in(unit, value), Reverse(*nodes)))?;
        Some(Placement { domain: vec![(topology.key.clone(), value.clone())], ..Placement::anywhere(unit) })
    }
}
