//! The nodes of a scope, and the load on each.

use std::borrow::Cow;

use super::{Horizon, Trial, pressure::Pressure};
use crate::{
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

/// The nodes that a scope's pods may go to, as the index has them.
#[derive(Clone, Copy)]
pub(super) struct Nodes<'a> {
    pub(super) index: &'a Index,
    pub(super) scope: &'a Scope,
    /// The pool's own, if it has a `nodeSelector`.
    own: Option<&'a NodeGroup>,
    /// What keeps the pod in question from some of them.
    pub(super) pressure: Option<Pressure<'a>>,
}

impl<'a> Nodes<'a> {
    pub(super) fn group(&self) -> &'a NodeGroup {
        self.own.unwrap_or(self.index.fleet().everything())
    }

    /// Whether the node is one of them, open or not.
    pub(super) fn has(&self, entry: &NodeEntry) -> bool {
        match (self.scope, self.own) {
            (Scope::Pool(pool), Some(_)) => entry.pools.contains(pool),
            _ => true,
        }
    }

    pub(super) fn is_open(&self, entry: &NodeEntry) -> bool {
        match (self.scope, self.own) {
            (Scope::Pool(pool), Some(_)) => entry.is_open() && entry.pools.contains(pool),
            _ => entry.node.as_ref().is_some_and(|node| node.schedulable),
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
        let usable = self.index.fleet().entry(key).filter(|entry| is_reopened || self.is_open(entry));
        usable.is_some_and(|entry| shape.suits(self.index, entry, is_reopened))
    }

    /// The steps that it takes to work out a node's load.
    pub(super) fn steps(&self, key: NodeKey, horizon: Horizon) -> usize {
        let pods = self.index.fleet().entry(key).filter(|_| horizon != Horizon::Now).map_or(0, |it| it.pods.len());
        2 + pods
    }
}

impl<'a> Trial<'a> {
    pub(super) fn node_set(&self) -> Nodes<'a> {
        Nodes { index: self.index, scope: self.scope, own: self.pool.and_then(|pool| pool.nodes), pressure: None }
    }

    pub(super) fn is_usable(&self, key: NodeKey) -> bool {
        self.reopened.contains(&key)
            || self.index.fleet().entry(key).is_some_and(|entry| self.node_set().is_open(entry))
    }

    /// The open nodes of the scope, the emptiest first.
    pub fn open_nodes(&self) -> impl Iterator<Item = NodeKey> + use<'a> {
        self.node_set().group().open.iter().map(|(_, key)| *key)
    }

    pub fn closed_node_count(&self) -> usize {
        self.node_set().group().closed.len()
    }

    /// The pool's own nodes that only a stall keeps closed.
    pub fn stalled_nodes(&self) -> impl Iterator<Item = NodeKey> + use<'a> {
        let (fleet, nodes) = (self.index.fleet(), self.node_set());
        let closed = nodes.own.into_iter().flat_map(|_| fleet.closed_by_stall());
        closed.filter(move |(_, entry)| nodes.has(entry)).map(|(key, _)| key)
    }

    /// Whether the node would take such a pod if it were empty.
    pub fn suits(&self, node: NodeKey, shape: &Shape) -> bool {
        self.node_set().suits(node, shape, self.reopened.contains(&node))
    }

    /// The node under this trial.
    pub(super) fn loaded(&self, key: NodeKey, horizon: Horizon) -> Option<Loaded<'a>> {
        let mut loaded = self.node_set().at(key, horizon)?;
        if let Some(delta) = self.nodes.get(&key).filter(|_| horizon == Horizon::Now) {
            loaded.load = Cow::Owned(loaded.load.into_owned().plus(&delta.taken).minus(&delta.freed));
        }
        Some(loaded)
    }

    /// Whether the node of a pod that was stopped now has room for one of the unit's pods.
    pub fn has_made_room(&self, pod: PodKey, unit: &Unit) -> bool {
        let node = self.index.pod(pod).and_then(|entry| self.index.node_of(entry));
        let loaded = node.and_then(|node| self.loaded(node, Horizon::Now));
        loaded.is_some_and(|it| unit.shapes.iter().any(|shape| it.holds(&shape.requests) && self.suits(it.key, shape)))
    }

    /// By how much the node falls short of what has been started and reserved on it in this trial.
    pub fn node_deficit(&self, key: NodeKey) -> Option<Amounts> {
        let (delta, mut loaded) = (self.nodes.get(&key)?, self.node_set().at(key, Horizon::Now)?);
        loaded.load.to_mut().subtract(&delta.freed);
        Some(loaded.deficit(&delta.taken)).filter(|deficit| !deficit.is_empty())
    }
}
