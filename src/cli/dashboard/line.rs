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
    /// From 1. Work that can never fit has none, and is ahead of nobody.
    pub position: Option<usize>,
    /// Its first. `None` if something keeps it out of the line.
    pub unit: Option<Arc<Unit>>,
}

/// Those with a position first, in order.
pub fn rows<'a>(snapshot: &'a Snapshot, queue: &Id) -> Vec<Row<'a>> {
    let (index, mut rows) = (&snapshot.index, Vec::<Row<'_>>::new());
    let (never_fit, in_line): (Vec<_>, Vec<_>) =
        snapshot.line(queue).into_iter().partition(|it| snapshot.never_fits(it));
    let placed = in_line.into_iter().zip((1..).map(Some));
    for (unit, position) in placed.chain(never_fit.into_iter().map(|unit| (unit, None))) {
        let Some(first) = unit.first(index) else { continue };
        let name = first.pod.work_name();
        match rows.last_mut().filter(|last| last.name == name && last.position.is_some() == position.is_some()) {
            Some(last) => last.pods += unit.len(),
            None => rows.push(Row { first, name, pods: unit.len(), position, unit: Some(unit) }),
        }
    }
    let waiting = index.usage(queue).into_iter().flat_map(|usage| &usage.waiting).map(|(_, pod)| pod);
    let mut aside = BTreeMap::new();
    for first in index.pods(waiting).filter(|entry| snapshot.unit_of(entry).is_none()) {
        let name = first.pod.work_name();
        aside.entry(name.clone()).or_insert(Row { first, name, pods: 0, position: None, unit: None }).pods += 1;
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
        let (in_line, aside): (Vec<_>, Vec<_>) =
            rows(snapshot, queue).into_iter().partition(|row| row.position.is_some());
        for Row { first, name, pods, position, .. } in
            in_line.into_iter().take(FRONT).chain(aside.into_iter().take(FRONT))
        {
            let cause = snapshot.cause(first, &snapshot.wait(first));
            front.push(Waiting {
                namespace: queue.namespace.clone(),
                queue: queue.name.clone(),
                position,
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
