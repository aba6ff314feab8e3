//! What a release tells kube-scheduler, so that its pods land where they should.

use std::collections::BTreeSet;

use super::{Heeds, Horizon, Placement, Trial, nodes::Loaded, reservation::on_nodes, shortlists::Strategy};
use crate::{
    index::fleet::NodeKey,
    resources::quantity::Quantity,
    scheduler::{shape::Shape, unit::Unit},
};

/// How many nodes a release prefers. kube-scheduler scores only a sample of a large cluster, which could miss a single one.
const MOST_PREFERRED: usize = 16;
/// With more nodes under pressure than this, a release names as many that are not.
const MOST_NAMED: usize = 256;

/// For the pods of one shape.
#[derive(Debug, Default)]
pub struct Steering {
    /// Nodes whose room is meant for other pods, those that matter most first.
    pub avoid: Vec<NodeKey>,
    /// Nodes that take no batch work, for their pressure.
    pub pressured: Vec<NodeKey>,
    /// Where those are too many to name, nodes to stay on.
    pub confine: Vec<NodeKey>,
    /// With packing, partly used nodes that would do as well as the one that is expected.
    pub prefer: Option<Vec<NodeKey>>,
    /// They are meant for a closed node.
    pub tolerates_stall: bool,
}

impl Trial<'_> {
    /// How to steer each shape of a unit that is about to be released.
    pub fn steer(&mut self, unit: &Unit, placement: &Placement) -> Vec<Steering> {
        let (mut first, mut all) = (0, Vec::with_capacity(unit.shapes.len()));
        for shape in &unit.shapes {
            let own = placement.nodes.get(first..first + shape.pods.len()).unwrap_or_default();
            first += own.len();
            let tolerates_stall = own.iter().any(|node| self.reopened.contains(node));
            let mut steering = Steering { tolerates_stall, ..Steering::default() };
            if self.heeds(unit) != Heeds::Nothing {
                self.keep_from_pressure(shape, own, &mut steering);
            }
            if !own.is_empty() {
                steering.avoid = self.nodes_to_avoid(unit, placement, shape, own);
                steering.prefer = (self.strategy(unit) == Strategy::Pack).then(|| self.partly_used_nodes(unit, shape));
            }
            all.push(steering);
        }
        all
    }

    fn keep_from_pressure(&mut self, shape: &Shape, own: &[NodeKey], steering: &mut Steering) {
        let own: BTreeSet<_> = own.iter().copied().collect();
        let blocked = self.blocked_nodes(shape, steering.tolerates_stall).filter(|node| !own.contains(node));
        steering.pressured = blocked.take(MOST_NAMED + 1).collect();
        self.steps.spend(steering.pressured.len());
        if steering.pressured.len() > MOST_NAMED && !own.is_empty() {
            let calm = self.candidates(shape, Horizon::Now, Strategy::Spread, Heeds::All, MOST_NAMED);
            let others = calm.iter().map(|loaded| loaded.key).filter(|node| !own.contains(node));
            steering.confine = own.iter().copied().chain(others).collect();
            steering.pressured.clear();
        }
    }

    /// The nodes on which these members would take room that the unit's other members need, or that is reserved.
    fn nodes_to_avoid(&mut self, unit: &Unit, placement: &Placement, shape: &Shape, own: &[NodeKey]) -> Vec<NodeKey> {
        if !self.needs_nodes(unit) {
            return Vec::new();
        }
        let (mut avoid, own) = (Vec::new(), own.iter().collect::<BTreeSet<_>>());
        if unit.shapes.len() > 1 {
            let all = shape.requests.times(u32::try_from(shape.pods.len()).unwrap_or(u32::MAX));
            for (node, planned) in on_nodes(unit, placement) {
                let has_room = self.loaded(node, Horizon::Now).is_some_and(|it| it.holds(&planned.plus(&all)));
                avoid.extend((!own.contains(&node) && !has_room && self.suits(node, shape)).then_some(node));
            }
        }
        let holds = |loaded: Option<Loaded<'_>>| loaded.is_some_and(|loaded| loaded.holds(&shape.requests));
        let reserved = self.nodes.iter().filter(|(_, delta)| !delta.taken.is_empty()).map(|(node, _)| *node);
        let mut reserved: Vec<_> = reserved
            .filter(|node| {
                !avoid.contains(node) && self.suits(*node, shape) && !holds(self.loaded(*node, Horizon::Now))
            })
            .collect();
        // A release can name only so many, and kube-scheduler chooses among those that have room now.
        reserved.sort_by_key(|node| !holds(self.all_nodes().at(*node, Horizon::Now)));
        avoid.extend(reserved);
        avoid
    }

    fn partly_used_nodes(&mut self, unit: &Unit, shape: &Shape) -> Vec<NodeKey> {
        let devices: Vec<_> = shape.requests.iter().map(|(key, _)| key).filter(|key| key.is_device()).collect();
        let is_used = |loaded: &Loaded<'_>| match devices[..] {
            [] => !loaded.load.is_empty(),
            _ => devices.iter().any(|key| loaded.load.get(key) > Quantity::ZERO),
        };
        let heeds = self.heeds(unit);
        let fullest = self.candidates(shape, Horizon::Now, Strategy::Pack, heeds, MOST_PREFERRED);
        fullest.iter().filter(|loaded| is_used(loaded)).map(|loaded| loaded.key).collect()
    }
}
