//! One queue: its line with reasons and expected starts, its timeline, its budget and its usage.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{Query, attention, bars::requests, hours, queues, timeline};
use crate::{
    cli::{
        dashboard::{
            Dashboard,
            line::{self, Row},
            trends::Subject,
        },
        shared::{clock::now, connection::unless, snapshot::Snapshot},
        why::estimate::estimate,
    },
    index::records::Queue,
};

/// Fewer than in other tables, since charts follow it.
const LINE_ROWS: usize = 20;
/// Each forecast plays out the whole line ahead of it.
const MOST_FORECASTS: usize = 100;

pub(super) async fn page(dashboard: &Dashboard, query: &Query) -> anyhow::Result<Value> {
    let (id, missing) = (query.id(), Queue::default());
    let exists = !id.name.is_empty() && dashboard.mirror.borrow().index.usage(&id).is_some();
    ensure!(exists, "there is no Queue {} in namespace {}", id.name, id.namespace);
    // A user who may not list pods still sees what the status tells.
    let snapshot = unless(&[403], dashboard.snapshots.of(dashboard, &id.namespace).await)?;

    let mirror = dashboard.mirror.borrow();
    let queue = mirror.index.catalog().queues.get(&id).unwrap_or(&missing);
    let mut items = attention::items(dashboard, now());
    items.retain(|item| {
        let is_own = |link: &super::Link| link.namespace == id.namespace && *link.name == *id.name;
        item.is_urgent && item.about.as_ref().is_some_and(is_own)
    });
    let mut page = json!({
        "queue": queues::row(&id, queue),
        "attention": items,
        "warnings": queue.status.warnings,
        "recent": queue.status.recent,
        "wouldHaveWaited": queue.status.would_have_waited,
        "overQuotaSeconds": queue.status.over_quota_seconds,
        "trend": dashboard.trends.borrow().chart(&mirror.index, &Subject::Queue(id.clone()), now()),
        "budget": hours::balances(queue.spec.budget.as_ref(), queue.status.budget.as_ref()),
        "byDay": hours::by_day(queue.status.history.as_ref(), now()),
    });
    if let Some(snapshot) = snapshot {
        let rows = line::rows(&snapshot, &id);
        page["line"] = query.part_of_size(LINE_ROWS, &rows, |row| waiting(&snapshot, row));
        page["timeline"] = timeline::of(&snapshot, &id, &rows, mirror.ended.of(&id));
    }
    Ok(page)
}

fn waiting(snapshot: &Snapshot, row: &Row<'_>) -> Value {
    let wait = snapshot.wait(row.first);
    let cause = snapshot.cause(row.first, &wait);
    let start = match row.position {
        Some(position) if position > MOST_FORECASTS => Err("this far back, only its own page tells a start".into()),
        _ => estimate(snapshot, row.first, &wait, &cause),
    };
    json!({
        "position": row.position,
        "name": row.name,
        "pods": row.pods,
        "needs": requests(row.unit.as_ref().map_or(&row.first.standing.charge, |unit| &unit.cost)),
        "since": row.first.pod.arrival,
        "reason": cause.reason,
        "message": cause.message,
        "needsSomeone": (wait.needs_someone() && cause.is_local) || (row.unit.is_some() && row.position.is_none()),
        "start": start.as_ref().ok().map(|start| json!({"at": start.at, "basis": start.basis.words()})),
        "noStart": start.err(),
    })
}
