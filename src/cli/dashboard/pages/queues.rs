//! The table of queues, as the leader last reported them.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::{
    Query,
    bars::{bars, with_flavors},
};
use crate::{
    api::{meta::Id, time::Moment},
    cli::dashboard::Dashboard,
    index::records::Queue,
};

pub(super) fn row(id: &Id, queue: &Queue) -> Value {
    json!({
        "namespace": id.namespace,
        "name": id.name,
        "state": queue.spec.state,
        "pool": queue.spec.pool,
        "running": queue.status.running,
        "waiting": queue.status.waiting,
        "bars": bars(&with_flavors(&queue.status.used, &queue.status.flavors), &queue.quota.0, &queue.guarantee.0),
        "head": queue.status.head,
    })
}

pub(super) fn list(dashboard: &Dashboard, query: &Query) -> Value {
    let (mirror, is_wanted, pool) = (dashboard.mirror.borrow(), query.filter(), query.get("pool"));
    let mut queues: Vec<_> = mirror.index.catalog().queues.iter().collect();
    queues.retain(|(id, queue)| {
        is_wanted(&id.to_string()) && (pool.is_empty() || queue.spec.pool.as_deref() == Some(pool))
    });
    let head_since = |queue: &Queue| queue.status.head.as_ref().map_or(Moment::NEVER, |head| head.since);
    match query.get("sort") {
        "name" => {}
        "running" => queues.sort_by_key(|(_, queue)| Reverse(queue.status.running)),
        "waited" => queues.sort_by_key(|(_, queue)| head_since(queue)),
        _ => queues.sort_by_key(|(_, queue)| Reverse(queue.status.waiting)),
    }
    query.part(&queues, |(id, queue)| row(id, queue))
}
