//! The first page.

use serde_json::{Value, json};

use super::{attention, nodes, pools, queues};
use crate::cli::{
    dashboard::{Dashboard, trends::Subject},
    shared::clock::now,
};

const MOST_ITEMS: usize = 100;
const MOST_TILES: usize = 200;
const MOST_POOLS: usize = 4;
const MOST_QUEUES: usize = 8;

pub fn page(dashboard: &Dashboard) -> Value {
    let (mirror, trends, items) =
        (dashboard.mirror.borrow(), dashboard.trends.borrow(), attention::items(dashboard, now()));
    let catalog = mirror.index.catalog();
    let statuses = || catalog.queues.iter().map(|(_, queue)| &queue.status);

    let mut longest_waiting: Vec<_> = catalog.queues.iter().filter(|(_, queue)| queue.status.head.is_some()).collect();
    longest_waiting.sort_by_key(|(_, queue)| queue.status.head.as_ref().map(|head| head.since));
    let fleet = nodes::worst_first(&mirror.index, &trends);
    json!({
        "attention": items.iter().take(MOST_ITEMS).collect::<Vec<_>>(),
        "attentionTotal": items.len(),
        "running": statuses().map(|status| status.running).fold(0, u64::saturating_add),
        "waiting": statuses().map(|status| status.waiting).fold(0, u64::saturating_add),
        "queues": catalog.queues.len(),
        "queuesWaiting": longest_waiting.len(),
        "heads": longest_waiting.iter().take(MOST_QUEUES).map(|(id, queue)| queues::row(id, queue)).collect::<Value>(),
        "states": nodes::states(&fleet),
        "tiles": fleet.iter().take(MOST_TILES).map(|node| nodes::tile(node, &trends)).collect::<Value>(),
        "pools": pools::roots(&mirror).iter().take(MOST_POOLS).collect::<Vec<_>>(),
        "trend": trends.chart(&mirror.index, &Subject::Everything, now()),
    })
}
