//! Chooses the nodes to clear for a claim.
//!
//! Every node is scored by the harm of making room for one member on it. That can take several cycles, so only the scores are
//! kept. The nodes are then cleared in that order, in the trial of the last cycle.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap},
    sync::Arc,
};

use super::victims::Search;
use crate::{
    api::{Name, meta::Id, time::Moment},
    index::{
        fleet::NodeKey,
        pods::{Entry, PodKey},
    },
    scheduler::{
        order::NodeHarm,
        protection::Protection,
        shape::Shape,
        trial::{Heeds, Horizon, Placement, reservation::Reservation},
        unit::{Topology, Unit},
    },
};

/// A cycle scores at least so many nodes, however few steps it has left.
const AT_A_TIME: usize = 16;
/// Of the domains that can be cleared, so many are compared.
const MOST_DOMAINS: usize = 8;

type Scored = Vec<(NodeHarm, NodeKey)>;

#[derive(Debug, Default)]
struct Scan {
    unscored: Vec<NodeKey>,
    scored: Scored,
    protected: Vec<(PodKey, Protection)>,
}

#[derive(Debug, Default)]
pub(super) struct Scans {
    /// By the claimant's grounds, shape, the pressure that it heeds, and whether PodDisruptionBudgets are overridden.
    by_claim: HashMap<(u64, u64, Heeds, bool), Scan>,
    /// When the first pod that was too young for a claim no longer is.
    pub(super) matures_at: Option<Moment>,
}

impl<'a> Search<'a> {
    /// Makes room on nodes for every member, and takes it. `None` if that cannot be done, or not in this cycle.
    pub(super) fn clear_nodes(&mut self, unit: &Unit, scans: &mut Scans) -> Option<Placement> {
        let index = self.trial.index;
        if let Some(placement) = self.trial.place(unit, Horizon::Now) {
            unit.member_shapes().zip(&placement.nodes).for_each(|(shape, node)| self.take(*node, shape));
            return Some(placement);
        }
        let mut scored = Vec::new();
        for shape in &unit.shapes {
            scored.push(self.score(unit, shape, scans)?);
        }
        let first = unit.first(index)?;
        let Some(topology) = Topology::of(index, first) else {
            return Some(Placement { nodes: self.clear_for_all(unit, &scored)?.1, ..Placement::default() });
        };

        let pinned = topology.domain_of(index, first);
        let mut domains: BTreeMap<&Name, Vec<Scored>> = BTreeMap::new();
        for (shape, (harm, node)) in scored.iter().enumerate().flat_map(|(at, all)| all.iter().map(move |it| (at, *it)))
        {
            let value = index.fleet().entry(node).and_then(|entry| entry.node.as_ref()?.labels.get(topology.key));
            if let Some(value) = value.filter(|value| pinned.is_none_or(|pinned| pinned == *value)) {
                domains.entry(value).or_insert_with(|| vec![Vec::new(); unit.shapes.len()])[shape].push((harm, node));
            }
        }
        let mut domains: Vec<_> = domains.into_iter().collect();
        domains.sort_by_key(|(_, scored)| scored.iter().flatten().min().copied());
        let start = self.mark();
        let try_domain = |domain: &'_ (&'_ Name, Vec<Scored>)| {
            let harm = self.clear_for_all(unit, &domain.1).map(|(harm, _)| harm);
            self.roll_back(start);
            harm
        };
        let harms = domains.iter().map(try_domain).enumerate().filter_map(|(at, harm)| Some((harm?, at)));
        let (value, scored) = &domains[harms.take(MOST_DOMAINS).min()?.1];
        let domain = Vec::from_iter(topology.ours.then(|| (topology.key.clone(), (*value).clone())));
        Some(Placement { nodes: self.clear_for_all(unit, scored)?.1, domain, flavors: unit.flavors })
    }

    /// The nodes that can be cleared for one pod of the shape. `None` if the steps run out first.
    fn score(&mut self, unit: &Unit, shape: &Shape, scans: &mut Scans) -> Option<Scored> {
        let heeds = self.trial.heeds(unit);
        let scan = scans
            .by_claim
            .entry((self.grounds.digest(), shape.id, heeds, self.overrides_budgets))
            .or_insert_with(|| {
                let nodes = self.trial.open_nodes(shape).filter(|node| self.trial.admits(*node, heeds, Horizon::Now));
                Scan { unscored: nodes.collect(), ..Scan::default() }
            });
        std::mem::take(&mut scan.protected).into_iter().for_each(|protected| self.name(protected));
        while !scan.unscored.is_empty() && self.trial.steps.allow_search() {
            for node in scan.unscored.drain(scan.unscored.len().saturating_sub(AT_A_TIME)..) {
                let start = self.mark();
                scan.scored.extend(self.clear_for_one(node, shape).map(|harm| (harm, node)));
                self.roll_back(start);
            }
        }
        scan.protected.clone_from(&self.protected);
        scan.unscored.is_empty().then(|| scan.scored.clone())
    }

    /// A node for each member. The shapes with the fewest nodes choose first.
    fn clear_for_all(&mut self, unit: &Unit, scored: &[Scored]) -> Option<(NodeHarm, Vec<NodeKey>)> {
        let mut order: Vec<_> = (0..unit.shapes.len()).collect();
        order.sort_by_key(|shape| scored[*shape].len());
        let (mut nodes, mut total) = (vec![Vec::new(); order.len()], NodeHarm::default());
        for at in order {
            let shape = &unit.shapes[at];
            let mut least: BinaryHeap<_> = scored[at].iter().copied().map(Reverse).collect();
            while nodes[at].len() < shape.pods.len() {
                let (Reverse((expected, node)), start) = (least.pop()?, self.mark());
                match self.clear_for_one(node, shape) {
                    // The members before it have changed what this node takes, so it waits for its new turn.
                    Some(harm) if harm > expected && least.peek().is_some_and(|next| next.0.0 < harm) => {
                        self.roll_back(start);
                        least.push(Reverse((harm, node)));
                    }
                    Some(harm) => {
                        nodes[at].push(node);
                        total = total.and(harm);
                        least.push(Reverse((NodeHarm::default(), node)));
                    }
                    None => self.roll_back(start),
                }
            }
        }
        Some((total, nodes.concat()))
    }

    /// Takes room on the node for one pod, and stops what is in its way. After `None` the search must be rolled back.
    fn clear_for_one(&mut self, node: NodeKey, shape: &Shape) -> Option<NodeHarm> {
        let (index, start) = (self.trial.index, self.mark());
        self.trial.steps.spend(1);
        let entry = index.fleet().entry(node).filter(|_| self.trial.suits(node, shape))?;
        self.take(node, shape);
        if self.trial.node_deficit(node).is_none() {
            return Some(NodeHarm::default());
        }
        let is_ours = self.trial.scope.membership(index);
        let mut by_queue: BTreeMap<&Id, Vec<&Entry>> = BTreeMap::new();
        for pod in index.pods(&entry.pods) {
            by_queue.entry(&pod.standing.queue).or_default().push(pod);
        }
        by_queue.retain(|queue, _| is_ours(queue));
        let offers = by_queue.into_iter().map(|(id, pods)| (id, Some(self.by_harm(pods.into_iter())))).collect();
        self.stop_until(offers, |trial| trial.node_deficit(node)).then(|| {
            self.spare_needless(start);
            self.harm_since(start)
        })
    }

    fn take(&mut self, node: NodeKey, shape: &Shape) {
        let nodes = vec![(node, (*shape.requests).clone())];
        self.trial.reserve(Arc::new(Reservation { nodes, ..Reservation::default() }));
    }
}
