//! What takes a pool's room without being in the pool.

use std::collections::BTreeMap;

use super::capacity::PoolRoom;
use crate::{
    api::{Name, pool::Outsider},
    index::{Index, pods::Entry, records::Enablement, usage::QueueUsage},
    resources::{
        amounts::{Amounts, Key},
        limits::Limits,
    },
};

const MOST_READ: usize = 20_000;
const MOST_LISTED: usize = 10;
/// A namespace that is not enabled is worth a warning from this share of a pool's nodes on.
const NOTABLE_SHARE: f64 = 0.1;

fn size(room: &PoolRoom<'_>) -> Limits {
    room.nodes.map_or_else(|| room.pool.capacity.clone(), |nodes| Limits(nodes.allocatable.clone()))
}

/// By namespace, the largest first. DaemonSets and system namespaces are left out, since every node has those.
///
/// A pool without a `nodeSelector` has no nodes to look at, so for it these are the enabled namespaces that have no Queue.
/// Only a top pool reports those.
pub fn usage(index: &Index, pool: &Name, room: &PoolRoom<'_>) -> Vec<Outsider> {
    let (catalog, fleet, whole) = (index.catalog(), index.fleet(), size(room));
    if room.nodes.is_none() && room.pool.spec.parent.is_some() {
        return Vec::new();
    }
    let top = index.lineage(pool).and_then(|lineage| lineage.top());
    let is_in_its_tree = |usage: &QueueUsage| usage.lineage.top() == top;
    let others = index.usages().filter(|(id, usage)| {
        let has_no_queue = id.name.is_empty() && catalog.enablement(&id.namespace) == Enablement::On;
        !is_in_its_tree(usage) && !catalog.is_system(&id.namespace) && (room.nodes.is_some() || has_no_queue)
    });
    let takes_room = |entry: &&Entry| {
        let node = index.node_of(entry).and_then(|node| fleet.entry(node));
        node.is_some_and(|node| room.nodes.is_none() || node.pools.contains(pool)) && !entry.pod.belongs_to_its_node()
    };
    let mut sums: BTreeMap<&Name, Amounts> = BTreeMap::new();
    for entry in others.flat_map(|(_, usage)| index.pods(&usage.running)).take(MOST_READ).filter(takes_room) {
        sums.entry(&entry.pod.id.namespace).or_default().add(&entry.pod.requests);
    }
    let is_shown =
        |key: &Key| matches!(key, Key::Cpu | Key::Memory) || (key.is_device() && whole.0.stated(key).is_some());
    let shown = |sum: Amounts| sum.iter().filter(|(key, _)| is_shown(key)).map(|(key, it)| (key.clone(), it)).collect();
    let mut all: Vec<_> =
        sums.into_iter().map(|(name, sum)| Outsider { namespace: name.to_string(), used: shown(sum) }).collect();
    all.retain(|outsider| !outsider.used.is_empty());
    all.sort_by(|a, b| whole.dominant_share(&b.used).total_cmp(&whole.dominant_share(&a.used)));
    all.truncate(MOST_LISTED);
    all
}

pub fn warning(index: &Index, room: &PoolRoom<'_>, outsiders: &[Outsider]) -> Option<String> {
    let is_notable = |it: &&Outsider| {
        index.catalog().enablement(&it.namespace.as_str().into()) == Enablement::On
            || size(room).dominant_share(&it.used) >= NOTABLE_SHARE
    };
    let notable: Vec<_> = outsiders.iter().filter(is_notable).map(ToString::to_string).collect();
    (!notable.is_empty()).then(|| {
        format!(
            "room is taken from outside the pool, by {}; enable such a namespace and give it a Queue in the pool, or set the Pool's namespaceSelector",
            notable.join(", ")
        )
    })
}
