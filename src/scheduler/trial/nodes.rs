//! The nodes that a pod may go to, and the load on each.

use std::borrow::Cow;

use super::{Horizon, Trial, pressure::Pressure};
use crate::{
    api::Name,
    index::{
        Index,
        fleet::{NodeEntry, NodeKey},
        node_group::NodeGroup,
        pods::{PodKey, Role},
        records::Node,
    },
    resources::{amounts::Amounts, quantity::Quantity},
    scheduler::{
        scope::Scope,
        shape::{Shape, has_room},
        unit::Unit,
    },
};

/// A node under some load.
#[derive(Clone)]
pub(super) struct Loaded<'a> {
    pub(super) key: NodeKey,
    pub(super) node: &'a Node,
    pub(super) load: Cow<'a, Amounts>,
    index: &'a Index,
}

impl Loaded<'_> {
    pub(super) fn holds(&self, requests: &Amounts) -> bool {
        has_room(self.index, self.node, &self.load, requests)
    }

    /// No more pods with these requests than this fit on it.
    pub(super) fn most_pods(&self, requests: &Amounts) -> f64 {
        let of_resource = |(key, need): (&_, Quantity)| {
            let free = self.node.allocatable.stated(key).filter(|_| need > Quantity::ZERO)?.minus(self.load.get(key));
            // Rounding must never make it too few.
            Some((free.as_f64() / need.as_f64() + 1e-6).floor())
        };
        requests.iter().filter_map(of_resource).fold(f64::INFINITY, f64::min)
    }

    /// By how much it falls short of these requests.
    pub(super) fn deficit(&self, requests: &Amounts) -> Amounts {
        let short = |key: &_, need: Quantity| match self.node.allocatable.stated(key) {
            Some(all) => need.minus(all.minus(self.load.get(key))),
            None => Quantity::ZERO,
        };
        requests.map(short).without_zeros()
    }
}

/// The nodes that one kind of pod may go to, as the index has them.
#[derive(Clone, Copy)]
pub(super) struct Nodes<'a> {
    pub(super) index: &'a Index,
    pub(super) scope: &'a Scope,
    /// Those of the nearest pool that has a `nodeSelector`.
    own: Option<(&'a Name, &'a NodeGroup)>,
    /// What keeps the pod in question from some of them.
    pub(super) pressure: Option<Pressure<'a>>,
}

impl<'a> Nodes<'a> {
    pub(super) fn group(&self) -> &'a NodeGroup {
        self.own.map_or(self.index.fleet().everything(), |(_, group)| group)
    }

    /// Whether the node is one of them, open or not.
    pub(super) fn has(&self, entry: &NodeEntry) -> bool {
        self.own.is_none_or(|(pool, _)| entry.pools.contains(pool))
    }

    pub(super) fn is_open(&self, entry: &NodeEntry) -> bool {
        match self.own {
            Some(_) => entry.is_open() && self.has(entry),
            None => entry.node.as_ref().is_some_and(|node| node.schedulable),
        }
    }

    /// The node with the load that it will have by then.
    pub(super) fn at(&self, key: NodeKey, horizon: Horizon) -> Option<Loaded<'a>> {
        let (index, entry) = (self.index, self.index.fleet().entry(key)?);
        let load = if horizon == Horizon::Now {
            Cow::Borrowed(&entry.load)
        } else {
            let is_ours = self.scope.membership(index);
            let staying = index.pods(&entry.pods).map(|pod| (pod, &pod.standing)).filter(|(_, standing)| {
                let is_own = is_ours(&standing.queue);
                if standing.lasts {
                    !is_own || horizon == Horizon::BatchEnded
                } else {
                    !is_own && standing.role != Role::Leaving
                }
            });
            Cow::Owned(staying.map(|(entry, _)| &*entry.pod.requests).sum())
        };
        Some(Loaded { key, node: entry.node.as_ref()?, load, index })
    }

    /// Whether the node would take such a pod if it were empty.
    pub(super) fn suits(&self, key: NodeKey, shape: &Shape, is_reopened: bool) -> bool {
        let usable =
            self.index.fleet().entry(key).filter(|entry| (is_reopened && self.has(entry)) || self.is_open(entry));
        usable.is_some_and(|entry| shape.suits(self.index, entry, is_reopened))
    }

    /// The steps that it takes to work out a node's load.
    pub(super) fn steps(&self, key: NodeKey, horizon: Horizon) -> usize {
        let pods = self.index.fleet().entry(key).filter(|_| horizon != Horizon::Now).map_or(0, |it| it.pods.len());
        2 + pods
    }
}

impl<'a> Trial<'a> {
    pub(super) fn all_nodes(&self) -> Nodes<'a> {
        Nodes { index: self.index, scope: self.scope, own: None, pressure: None }
    }

    pub(super) fn nodes_for(&self, shape: &Shape) -> Nodes<'a> {
        let pool = shape.pool.as_ref().filter(|_| self.top.is_some());
        Nodes { own: pool.and_then(|pool| self.index.fleet().pool_with_nodes(pool)), ..self.all_nodes() }
    }

    /// Whether a pool confines the unit to its nodes.
    pub fn has_own_nodes(&self, unit: &Unit) -> bool {
        self.top.is_some() && unit.shapes.iter().any(|shape| shape.pool.is_some())
    }

    /// The open nodes of the shape's pool, the emptiest first.
    pub fn open_nodes(&self, shape: &Shape) -> impl Iterator<Item = NodeKey> + use<'a> {
        self.nodes_for(shape).group().open.iter().map(|(_, key)| *key)
    }

    /// Whether an open node would take such a pod if it were empty.
    pub fn has_node_that_suits(&self, shape: &Shape) -> bool {
        self.open_nodes(shape).any(|node| self.suits(node, shape))
    }

    pub fn closed_node_count(&self, shape: &Shape) -> usize {
        self.nodes_for(shape).group().closed.len()
    }

    /// The nodes of the unit's pool that only a stall keeps closed.
    pub fn stalled_nodes(&self, unit: &Unit) -> Vec<NodeKey> {
        let nodes = unit.shapes.first().map(|shape| self.nodes_for(shape)).filter(|nodes| nodes.own.is_some());
        let closed =
            nodes.iter().flat_map(|nodes| self.index.fleet().closed_by_stall().filter(|(_, it)| nodes.has(it)));
        closed.map(|(key, _)| key).collect()
    }

    /// Whether any pool of the scope has such a node.
    pub fn has_stalled_nodes(&self) -> bool {
        let mut pools = self.index.fleet().closed_by_stall().flat_map(|(_, entry)| &entry.pools);
        pools.any(|pool| Scope::above(self.index, pool) == *self.scope)
    }

    /// Whether the node would take such a pod if it were empty.
    pub fn suits(&self, node: NodeKey, shape: &Shape) -> bool {
        self.nodes_for(shape).suits(node, shape, self.reopened.contains(&node))
    }

    /// The node under this trial.
    pub(super) fn loaded(&self, key: NodeKey, horizon: Horizon) -> Option<Loaded<'a>> {
        let mut loaded = self.all_nodes().at(key, horizon)?;
        if let Some(delta) = self.nodes.get(&key).filter(|_| horizon == Horizon::Now) {
            loaded.load = Cow::Owned(loaded.load.into_owned().plus(&delta.taken).minus(&delta.freed));
        }
        Some(loaded)
    }

    /// Whether the node of a pod that was stopped now has room for one of the unit's pods.
    pub fn has_made_room(&self, pod: PodKey, unit: &Unit) -> bool {
        let node = self.index.pod(pod).and_then(|entry| self.index.node_of(entry));
        let loaded = node.and_then(|node| self.loaded(node, Horizon::Now));
        let mut shapes = unit.variants(self.index).iter().flat_map(|variant| &variant.shapes);
        loaded.is_some_and(|it| shapes.any(|shape| it.holds(&shape.requests) && self.suits(it.key, shape)))
    }

    /// By how much the node falls short of what has been started and reserved on it in this trial.
    pub fn node_deficit(&self, key: NodeKey) -> Option<Amounts> {
        let (delta, mut loaded) = (self.nodes.get(&key)?, self.all_nodes().at(key, Horizon::Now)?);
        loaded.load.to_mut().subtract(&delta.freed);
        Some(loaded.deficit(&delta.taken)).filter(|deficit| !deficit.is_empty())
    }
}
