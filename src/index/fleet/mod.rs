//! The nodes: what runs on each, which pools it is in, and its pressure.

mod readings;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use rustc_hash::FxHashSet;
use slotmap::SlotMap;

pub use self::readings::Poll;
use super::{
    catalog::global,
    event::Change,
    node_group::{Emptiness, NodeGroup, Room},
    pods::{Entry, PodKey, count_in},
    records::Node,
    scoreboard::Scoreboard,
};
use crate::{
    api::{
        Name,
        kind::Kind,
        selector::Selector,
        time::{Moment, Span},
    },
    pressure::tracker::{STALE_AFTER, Tracker},
    resources::amounts::{Amounts, Key, Sign},
};

slotmap::new_key_type! {
    /// Stands for one node's name in this process, for as long as a Node or a pod has that name.
    pub struct NodeKey;
}

#[derive(Debug, Default)]
pub struct NodeEntry {
    pub name: Name,
    /// Pods can name a node before we see it, and after it is deleted.
    pub node: Option<Node>,
    /// The requests of the pods that are on it, or expected there.
    pub load: Amounts,
    /// The part of that which is only expected.
    expected: Amounts,
    pub pods: BTreeSet<PodKey>,
    /// The pools that select it.
    pub pools: Vec<Name>,
    pub tracker: Option<Tracker>,
    /// What its groups were last told.
    room: Room,
}

#[derive(Debug)]
pub struct Fleet {
    entries: SlotMap<NodeKey, Box<NodeEntry>>,
    keys: HashMap<Name, NodeKey>,
    /// Work outside a pool of nodes may tolerate our closing taint, so here a closed node counts as open.
    everything: NodeGroup,
    pools: BTreeMap<Name, NodeGroup>,
    /// The nodes whose load has changed during this event.
    stale: BTreeSet<NodeKey>,
    /// Follows each node's record and tracker.
    scores: Scoreboard,
    /// The nodes that have our closing taint. Tenants do not name Nodes, so the hash needs no key.
    closed: FxHashSet<Name>,
    stale_after: Span,
    roster: u64,
}

impl Default for Fleet {
    fn default() -> Self {
        Self::new(STALE_AFTER)
    }
}

/// How empty a node is under this load. kube-scheduler spreads by default, so expecting the emptiest node is right most often.
pub fn emptiness(node: &Node, load: &Amounts) -> Emptiness {
    let free = |key: &Key| {
        let all = node.allocatable.get(key).as_f64().max(f64::MIN_POSITIVE);
        (1.0 - load.get(key).as_f64() / all).max(-1.0)
    };
    ((free(&Key::Cpu) + free(&Key::Memory)) * 1e6) as Emptiness
}

impl NodeEntry {
    pub fn is_open(&self) -> bool {
        self.node.as_ref().is_some_and(Node::is_open)
    }

    pub fn emptiness(&self) -> Emptiness {
        self.room.emptiness
    }

    /// What the pods that are bound to it leave.
    pub fn free(&self) -> &Amounts {
        &self.room.free
    }

    fn measure(&self) -> Room {
        let Some(node) = &self.node else { return Room::default() };
        let free = node.allocatable.map(|key, all| all.minus(self.load.get(key).minus(self.expected.get(key))));
        Room { emptiness: emptiness(node, &self.load), free }
    }

    /// Enters it in one group, or takes it out.
    fn count_in(&self, key: NodeKey, group: &mut NodeGroup, takes_pods: bool, sign: Sign) {
        match &self.node {
            Some(node) if takes_pods => group.count_open(key, &node.allocatable, &self.room, sign),
            Some(_) => count_in(&mut group.closed, key, sign),
            None => {}
        }
    }

    fn is_schedulable(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.schedulable)
    }
}

impl Fleet {
    pub(super) fn new(stale_after: Span) -> Self {
        Self {
            entries: SlotMap::default(),
            keys: HashMap::new(),
            everything: NodeGroup::default(),
            pools: BTreeMap::new(),
            stale: BTreeSet::new(),
            scores: Scoreboard::default(),
            closed: FxHashSet::default(),
            stale_after,
            roster: 0,
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Name, &Node, &NodeEntry)> {
        self.entries.values().filter_map(|entry| Some((&entry.name, entry.node.as_ref()?, &**entry)))
    }

    pub fn keys(&self) -> impl Iterator<Item = NodeKey> {
        self.entries.keys()
    }

    pub fn key(&self, name: &str) -> Option<NodeKey> {
        self.keys.get(name).copied()
    }

    pub fn entry(&self, key: NodeKey) -> Option<&NodeEntry> {
        self.entries.get(key).map(Box::as_ref)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.entry(self.key(name)?)?.node.as_ref()
    }

    /// Quicker than [`Self::node`] for the many that are open.
    pub fn closed_node(&self, name: &str) -> Option<&Node> {
        self.node(self.closed.get(name)?)
    }

    /// The nodes that have our closing taint, and would take pods without it.
    pub fn closed_by_stall(&self) -> impl Iterator<Item = (NodeKey, &NodeEntry)> {
        let closed = self.closed.iter().filter_map(|name| self.key(name)).map(|key| (key, &*self.entries[key]));
        closed.filter(|(_, entry)| entry.is_schedulable())
    }

    /// The nodes of a pool that has a `nodeSelector`.
    pub fn of_pool(&self, pool: &str) -> Option<&NodeGroup> {
        self.pools.get(pool)
    }

    /// The same, with the name as the nodes have it.
    pub fn pool_with_nodes(&self, pool: &str) -> Option<(&Name, &NodeGroup)> {
        self.pools.get_key_value(pool)
    }

    /// The nodes that a pool with this selector has. Unless one exists, it looks at every node.
    pub fn selected_by(&self, selector: &Selector) -> Cow<'_, NodeGroup> {
        if let Some(known) = self.pools.values().find(|group| group.selector == *selector) {
            return Cow::Borrowed(known);
        }
        let mut group = NodeGroup { selector: selector.clone(), ..NodeGroup::default() };
        for (key, entry) in &self.entries {
            if entry.node.as_ref().is_some_and(|node| selector.matches(&node.labels)) {
                entry.count_in(key, &mut group, entry.is_open(), Sign::Plus);
            }
        }
        Cow::Owned(group)
    }

    pub fn everything(&self) -> &NodeGroup {
        &self.everything
    }

    pub fn len(&self) -> usize {
        self.everything.len()
    }

    /// Goes up when a node is added or removed, or its kubelet moves.
    pub fn roster(&self) -> u64 {
        self.roster
    }

    /// From 10, calm, to 0.
    pub fn score(&self, name: &str, now: Moment) -> f64 {
        self.scores.score(name, now)
    }

    fn key_or_new(&mut self, name: &Name) -> NodeKey {
        self.key(name).unwrap_or_else(|| {
            let key = self.entries.insert(Box::new(NodeEntry { name: name.clone(), ..NodeEntry::default() }));
            self.keys.insert(name.clone(), key);
            key
        })
    }

    pub(super) fn put(&mut self, name: &Name, node: Option<Node>, changes: &mut Vec<Change>) {
        let key = self.key_or_new(name);
        let old = self.entries[key].node.as_ref();
        let differs = |same: fn(&Node, &Node) -> bool| !old.zip(node.as_ref()).is_some_and(|(a, b)| same(a, b));
        let (offers_other, is_another) = (differs(Node::offers_the_same), differs(|a, b| a.uid == b.uid));
        if offers_other || differs(|a, b| (&a.condition, a.open_until) == (&b.condition, b.open_until)) {
            changes.push(Change::Pressure(key));
        }
        self.roster += u64::from(differs(|a, b| a.kubelet == b.kubelet));
        if node.as_ref().is_some_and(|node| node.closing_taint().is_some()) {
            self.closed.insert(name.clone());
        } else {
            self.closed.remove(name);
        }
        if offers_other {
            self.count_in_groups(key, Sign::Minus);
            // A pool that the node leaves must hear of it too.
            changes.extend(self.entries[key].pools.iter().cloned().map(Change::PoolRoom));
        }
        let entry = &mut self.entries[key];
        entry.node = node;
        if is_another {
            entry.tracker = None;
        }
        self.scores.set(name, entry.rating(self.stale_after));
        if offers_other {
            let selects = |group: &NodeGroup| entry.node.as_ref().is_some_and(|it| group.selector.matches(&it.labels));
            entry.pools = self.pools.iter().filter(|(_, group)| selects(group)).map(|(it, _)| it.clone()).collect();
            entry.room = entry.measure();
            self.count_in_groups(key, Sign::Plus);
            self.stale.insert(key);
            changes.push(Change::Object(Kind::Node, global(name)));
        }
        changes.push(Change::Verdict);
    }

    fn count_in_groups(&mut self, key: NodeKey, sign: Sign) {
        let entry = &self.entries[key];
        entry.count_in(key, &mut self.everything, entry.is_schedulable(), sign);
        for pool in &entry.pools {
            if let Some(group) = self.pools.get_mut(pool) {
                entry.count_in(key, group, entry.is_open(), sign);
            }
        }
    }

    /// Sets which nodes a pool has. It looks at every node.
    pub(super) fn select_for_pool(&mut self, pool: &Name, selector: Option<&Selector>) {
        self.pools.remove(pool);
        self.entries.values_mut().for_each(|entry| entry.pools.retain(|known| known != pool));
        let Some(selector) = selector else { return };
        let group = self.selected_by(selector).into_owned();
        for key in group.open.iter().map(|(_, key)| key).chain(&group.closed) {
            self.entries[*key].pools.push(pool.clone());
        }
        self.pools.insert(pool.clone(), group);
    }

    /// Enters a charged pod on the node that it is on or is expected on, or takes it off.
    pub(super) fn count_pod(&mut self, pod: &Entry, sign: Sign) {
        let Some(key) = pod.pod.node.as_ref().map(|name| self.key_or_new(name)).or(pod.expected) else { return };
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.load.count(&pod.pod.requests, sign);
        if pod.pod.node.is_none() {
            entry.expected.count(&pod.pod.requests, sign);
        }
        count_in(&mut entry.pods, pod.key, sign);
        self.stale.insert(key);
    }

    /// The same for a gang's member that has yet to be made.
    pub(super) fn count_awaited(&mut self, key: NodeKey, requests: &Amounts, sign: Sign) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.load.count(requests, sign);
        entry.expected.count(requests, sign);
        self.stale.insert(key);
    }

    /// Tells the groups of each node whose load has changed.
    pub(super) fn refresh(&mut self, changes: &mut Vec<Change>) {
        while let Some(key) = self.stale.pop_first() {
            let entry = &mut self.entries[key];
            let room = entry.measure();
            if room != entry.room {
                let before = std::mem::replace(&mut entry.room, room);
                let update = |group: &mut NodeGroup| {
                    group.count_room(key, &before, Sign::Minus);
                    group.count_room(key, &entry.room, Sign::Plus);
                };
                if entry.is_schedulable() {
                    update(&mut self.everything);
                }
                for pool in entry.pools.iter().filter(|_| entry.is_open()) {
                    self.pools.get_mut(pool).map(update);
                }
            }
            changes.push(Change::Room(key));
            changes.extend(entry.pools.iter().cloned().map(Change::PoolRoom));
            if entry.node.is_none() && entry.pods.is_empty() {
                self.keys.remove(&entry.name);
                self.entries.remove(key);
            }
        }
    }
}
