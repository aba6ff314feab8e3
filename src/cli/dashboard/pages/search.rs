//! Finds nodes, pools, queues, workloads and pods by name.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Link, Query, workload_name, workloads::queued_pods};
use crate::{api::meta::Id, cli::dashboard::Dashboard, index::catalog::global};

const MOST_OF_A_KIND: usize = 6;

pub(super) fn find(dashboard: &Dashboard, query: &Query) -> Value {
    let (mirror, has_words) = (dashboard.mirror.borrow(), query.filter());
    let (index, is_match) = (&mirror.index, |id: &Id| has_words(&id.to_string()));

    let mut workloads = BTreeSet::new();
    for pod in queued_pods(index).map(|entry| &entry.pod) {
        // A pod is listed by itself only if the name of its workload does not match.
        let names = [workload_name(pod), format!("pod/{}", pod.id.name)];
        workloads.extend(names.into_iter().map(|name| Id::new(&pod.id.namespace, name)).find(is_match));
    }
    workloads.extend(mirror.ended.all().map(|(queue, run)| Id::new(&queue.namespace, &*run.workload)).filter(is_match));
    let kinds: [(_, Vec<Id>); 4] = [
        ("queue", index.catalog().queues.iter().map(|(id, _)| id.clone()).collect()),
        ("pool", index.catalog().pools.iter().map(|(id, _)| id.clone()).collect()),
        ("node", index.fleet().nodes().map(|(name, ..)| global(name)).collect()),
        ("workload", Vec::from_iter(workloads)),
    ];
    let mut links = Vec::new();
    for (page, mut ids) in kinds {
        ids.retain(is_match);
        // The shortest names are the closest matches.
        ids.sort_by_cached_key(|id| (id.namespace.len() + id.name.len(), id.clone()));
        links.extend(ids.iter().take(MOST_OF_A_KIND).map(|id| Link::new(page, id)));
    }
    json!(links)
}
