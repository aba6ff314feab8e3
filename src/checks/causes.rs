//! Holds a node's last reading against the pods that are on it.

use std::collections::{BTreeMap, HashMap};

use crate::{
    api::{Name, meta::Id, pressure_policy::Cause},
    index::{Index, fleet::NodeEntry, pods::Entry},
    pressure::{attribution, tracker::Tracker},
    resources::amounts::Key,
};

fn pods_by_name<'a>(index: &'a Index, node: &NodeEntry) -> HashMap<&'a Id, &'a Entry> {
    index.pods(&node.pods).filter(|entry| entry.pod.node.is_some()).map(|entry| (&entry.pod.id, entry)).collect()
}

pub fn requested_memory(entry: &Entry) -> u64 {
    entry.pod.requests.get(&Key::Memory).as_f64() as u64
}

/// The pods that cause the node's shortage of memory, the likeliest first. Empty if it has none, or the reading cannot tell.
pub fn of<'a>(index: &'a Index, node: &NodeEntry) -> Vec<(&'a Entry, Cause)> {
    let Some(usage) = node.tracker.as_ref().and_then(Tracker::shortage) else { return Vec::new() };
    let pods = pods_by_name(index, node);
    let causes = attribution::causes(usage, |id| pods.get(id).map(|entry| requested_memory(entry)));
    causes.into_iter().filter_map(|(id, cause)| Some((*pods.get(id)?, cause))).collect()
}

/// The top pool of the queues whose batch work causes the node's pressure, if the reading shows one. A service does not count: it never ends.
pub fn pool_behind(index: &Index, node: &NodeEntry) -> Option<Name> {
    let pool_of = |entry: &Entry| {
        index.usage(&entry.standing.queue)?.lineage.top().cloned().filter(|_| !entry.pod.profile.is_service)
    };
    let tracker = node.tracker.as_ref()?;
    if tracker.shortage().is_some() {
        return pool_of(of(index, node).first()?.0);
    }
    let usage = tracker.usage().filter(|_| tracker.pressure.is_some_and(|pressure| pressure.resource == "cpu"))?;
    let (pods, mut cores) = (pods_by_name(index, node), BTreeMap::<Name, f64>::new());
    for used in &usage.pods {
        if let Some(pool) = pods.get(&used.id).and_then(|entry| pool_of(entry)) {
            *cores.entry(pool).or_default() += used.cores;
        }
    }
    let half = usage.cores? / 2.0;
    cores.into_iter().find(|(_, cores)| *cores > half).map(|(pool, _)| pool)
}
