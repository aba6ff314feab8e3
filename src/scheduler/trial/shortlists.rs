//! Remembers the nodes that have room for a kind of pod, so that asking again costs only as much as has changed.
//!
//! Most pods fit one of the emptiest few nodes, and need none of this. It is for those that few nodes take, or none: without
//! it, each event would look at every node for as long as one of them waits.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use super::{Horizon, nodes::Nodes};
use crate::{
    index::{fleet::NodeKey, node_group::Emptiness},
    resources::quantity::Quantity,
    scheduler::{scope::Scope, shape::Shape, steps::Steps},
};

/// A list that is further behind than so many changes is made anew.
const REMEMBERED_CHANGES: usize = 4096;
/// Past this many nodes in all lists together, they are dropped. An empty list counts as `PER_LIST`.
const MOST_NODES: usize = 100_000;
const PER_LIST: usize = 4;

/// In which order nodes are preferred.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) enum Strategy {
    /// The emptiest first.
    Spread,
    /// The fewest free devices first, then the fullest.
    Pack,
}

#[derive(Debug, Eq, Hash, PartialEq)]
struct Question {
    scope: Scope,
    shape: u64,
    horizon: Horizon,
    strategy: Strategy,
    heeds_pressure: bool,
}

type Preference = (u64, Emptiness);

#[derive(Debug, Default)]
struct Shortlist {
    /// How many changes there had been when it was last brought up to date.
    seen: usize,
    preferences: FxHashMap<NodeKey, Preference>,
    order: BTreeSet<(Preference, NodeKey)>,
}

#[derive(Debug, Default)]
pub struct Shortlists {
    lists: FxHashMap<Question, Shortlist>,
    /// The nodes whose room changed last, and how many changes came before those.
    changes: VecDeque<NodeKey>,
    forgotten: usize,
    /// How many nodes were put on lists since they were last dropped.
    listed: usize,
}

impl Question {
    fn new(nodes: Nodes<'_>, shape: &Shape, horizon: Horizon, strategy: Strategy) -> Self {
        Self {
            scope: nodes.scope.clone(),
            shape: shape.id,
            horizon,
            strategy,
            heeds_pressure: nodes.pressure.is_some(),
        }
    }

    /// `None` if the node has no room for such a pod.
    fn preference(&self, nodes: Nodes<'_>, shape: &Shape, key: NodeKey, steps: &mut Steps) -> Option<Preference> {
        steps.spend(1);
        if !nodes.suits(key, shape, false) || nodes.pressure.is_some_and(|it| it.blocks(key, self.horizon)) {
            return None;
        }
        steps.spend(nodes.steps(key, self.horizon));
        let loaded = nodes.at(key, self.horizon).filter(|loaded| loaded.holds(&shape.requests))?;
        let emptiness = nodes.index.fleet().entry(key)?.emptiness();
        if self.strategy == Strategy::Spread {
            return Some((0, -emptiness));
        }
        let devices = shape.requests.iter().map(|(key, _)| key).filter(|key| key.is_device());
        let free = devices.map(|key| loaded.node.allocatable.get(key).minus(loaded.load.get(key)));
        Some((free.fold(Quantity::ZERO, Quantity::plus).as_f64() as u64, emptiness))
    }
}

impl Shortlist {
    fn set(&mut self, node: NodeKey, preference: Option<Preference>) {
        if let Some(old) = self.preferences.remove(&node) {
            self.order.remove(&(old, node));
        }
        if let Some(new) = preference {
            self.preferences.insert(node, new);
            self.order.insert((new, node));
        }
    }
}

impl Shortlists {
    pub fn room_changed(&mut self, node: NodeKey) {
        if self.lists.is_empty() {
            return;
        }
        if self.changes.len() == REMEMBERED_CHANGES {
            self.changes.pop_front();
            self.forgotten += 1;
        }
        self.changes.push_back(node);
    }

    /// For a change that could concern any node.
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Bounds their memory. Not to be called between the cycles of one question, which would then never be answered.
    pub fn trim(&mut self) {
        if self.listed > MOST_NODES {
            self.clear();
        }
    }

    pub(super) fn has(&self, nodes: Nodes<'_>, shape: &Shape, horizon: Horizon, strategy: Strategy) -> bool {
        !self.lists.is_empty() && self.lists.contains_key(&Question::new(nodes, shape, horizon, strategy))
    }

    /// Brings a list up to date, or makes it if the steps allow.
    pub(super) fn update(
        &mut self,
        nodes: Nodes<'_>,
        shape: &Shape,
        horizon: Horizon,
        strategy: Strategy,
        steps: &mut Steps,
    ) {
        let (question, all) = (Question::new(nodes, shape, horizon, strategy), self.forgotten + self.changes.len());
        if let Some(list) = self.lists.get_mut(&question).filter(|list| list.seen >= self.forgotten) {
            for node in self.changes.range(list.seen - self.forgotten..) {
                list.set(*node, question.preference(nodes, shape, *node, steps));
            }
            list.seen = all;
        } else if steps.allow_search() {
            let with_room = |(_, key): &(_, NodeKey)| Some((*key, question.preference(nodes, shape, *key, steps)?));
            let preferences: FxHashMap<_, _> = nodes.group().open.iter().filter_map(with_room).collect();
            let order = preferences.iter().map(|(key, preference)| (*preference, *key)).collect();
            self.listed += PER_LIST + preferences.len();
            self.lists.insert(question, Shortlist { seen: all, preferences, order });
        }
    }

    /// The nodes that had room for one such pod at the last update, the most preferred first.
    pub(super) fn nodes(
        &self,
        nodes: Nodes<'_>,
        shape: &Shape,
        horizon: Horizon,
        strategy: Strategy,
    ) -> impl Iterator<Item = NodeKey> + use<'_> {
        let list = self.lists.get(&Question::new(nodes, shape, horizon, strategy));
        list.into_iter().flat_map(|list| &list.order).map(|(_, key)| *key)
    }
}
