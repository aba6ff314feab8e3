//! The front of each queue, with the reasons.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use crate::{
    api::{Name, time::Moment},
    cli::{
        queues::Queue,
        shared::{
            connection::{Connection, Failure, unless},
            snapshot::Snapshot,
        },
    },
    index::pods::Entry,
};

/// Of each queue, so many units in line and so many that are not.
const FRONT: usize = 8;
/// Each costs a list of its pods, so only those with the longest backlogs are read.
const MOST_NAMESPACES: usize = 20;

#[derive(Serialize)]
pub struct Waiting {
    namespace: Name,
    queue: Name,
    position: Option<usize>,
    name: String,
    pods: usize,
    since: Moment,
    reason: String,
    message: String,
}

pub async fn fetch(cluster: &Connection, queues: &[Queue]) -> Result<Vec<Waiting>, Failure> {
    let mut backlogs: BTreeMap<_, u64> = BTreeMap::new();
    for queue in queues.iter().filter(|queue| queue.status.waiting > 0) {
        *backlogs.entry(&queue.namespace).or_default() += queue.status.waiting;
    }
    let mut namespaces: Vec<_> = backlogs.keys().collect();
    namespaces.sort_by_key(|namespace| Reverse(backlogs[*namespace]));
    namespaces.truncate(MOST_NAMESPACES);
    namespaces.sort();
    let mut all = Vec::new();
    for namespace in namespaces {
        all.extend(unless(&[403, 404], Snapshot::load(cluster, namespace).await)?.iter().flat_map(front));
    }
    Ok(all)
}

fn front(snapshot: &Snapshot) -> Vec<Waiting> {
    let index = &snapshot.index;
    let row = |entry: &Entry, position, pods| {
        let (cause, queue) = (snapshot.cause(entry, &snapshot.wait(entry)), entry.standing.queue.clone());
        let (name, since) = (entry.pod.work_name(), entry.pod.arrival);
        Waiting {
            namespace: queue.namespace,
            queue: queue.name,
            position,
            name,
            pods,
            since,
            reason: cause.reason,
            message: cause.message,
        }
    };
    let mut rows = Vec::new();
    for (queue, usage) in index.usages() {
        // The pods of one Job that follow one another share a row.
        let placed = snapshot.line(queue).into_iter().zip(1..);
        let line: Vec<_> = placed.filter_map(|(unit, place)| Some((unit.first(index)?, place, unit))).collect();
        for run in line.chunk_by(|a, b| a.0.pod.work_name() == b.0.pod.work_name()).take(FRONT) {
            rows.push(row(run[0].0, Some(run[0].1), run.iter().map(|(.., unit)| unit.len()).sum()));
        }
        let mut aside: BTreeMap<_, (&Entry, usize)> = BTreeMap::new();
        for entry in
            index.pods(usage.waiting.iter().map(|(_, pod)| pod)).filter(|entry| snapshot.unit_of(entry).is_none())
        {
            aside.entry(entry.pod.work_name()).or_insert((entry, 0)).1 += 1;
        }
        rows.extend(aside.into_values().take(FRONT).map(|(entry, pods)| row(entry, None, pods)));
    }
    rows
}
