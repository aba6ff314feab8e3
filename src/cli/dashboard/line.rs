//! A queue's waiting work as rows, and the front of every queue for `/state`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    api::{Name, meta::Id, time::Moment},
    cli::{
        queues::Queue,
        shared::{
            connection::{Connection, Failure, unless},
            snapshot::Snapshot,
        },
    },
    index::pods::Entry,
    scheduler::unit::Unit,
};

/// Of each queue, so many rows in line and so many that are not.
const FRONT: usize = 8;

/// The pods of one Job that follow one another share a row.
pub struct Row<'a> {
    pub first: &'a Entry,
    pub name: String,
    pub pods: usize,
    /// Its position from 1, and its first unit. `None` if it does not stand in line.
    pub place: Option<(usize, Arc<Unit>)>,
}

/// Those in line first, in order.
pub fn rows<'a>(snapshot: &'a Snapshot, queue: &Id) -> Vec<Row<'a>> {
    let (index, mut rows) = (&snapshot.index, Vec::<Row<'_>>::new());
    for (unit, position) in snapshot.line(queue).into_iter().zip(1..) {
        let Some(first) = unit.first(index) else { continue };
        let name = first.pod.work_name();
        match rows.last_mut().filter(|last| last.name == name) {
            Some(last) => last.pods += unit.len(),
            None => rows.push(Row { first, name, pods: unit.len(), place: Some((position, unit)) }),
        }
    }
    let waiting = index.usage(queue).into_iter().flat_map(|usage| &usage.waiting).map(|(_, pod)| pod);
    let mut aside = BTreeMap::new();
    for first in index.pods(waiting).filter(|entry| snapshot.unit_of(entry).is_none()) {
        let name = first.pod.work_name();
        aside.entry(name.clone()).or_insert(Row { first, name, pods: 0, place: None }).pods += 1;
    }
    rows.extend(aside.into_values());
    rows
}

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
    let namespaces: BTreeSet<_> = queues.iter().filter(|it| it.status.waiting > 0).map(|it| &it.namespace).collect();
    let mut all = Vec::new();
    for namespace in namespaces {
        all.extend(unless(&[403, 404], Snapshot::load(cluster, namespace).await)?.iter().flat_map(front));
        // The mirror answers without a pause, so the pages and the watches would have to wait for every namespace.
        tokio::task::yield_now().await;
    }
    Ok(all)
}

fn front(snapshot: &Snapshot) -> Vec<Waiting> {
    let mut front = Vec::new();
    for (queue, _) in snapshot.index.usages() {
        let (in_line, aside): (Vec<_>, Vec<_>) = rows(snapshot, queue).into_iter().partition(|row| row.place.is_some());
        for Row { first, name, pods, place } in in_line.into_iter().take(FRONT).chain(aside.into_iter().take(FRONT)) {
            let cause = snapshot.cause(first, &snapshot.wait(first));
            front.push(Waiting {
                namespace: queue.namespace.clone(),
                queue: queue.name.clone(),
                position: place.map(|(position, _)| position),
                name,
                pods,
                since: first.pod.arrival,
                reason: cause.reason,
                message: cause.message,
            });
        }
    }
    front
}
