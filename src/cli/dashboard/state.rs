//! `/state`: everything at once, as JSON for scripts. The pages ask for less, under `/api`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Dashboard,
    line::{self, Waiting},
    mirror::Feed,
    pages::bars::{Bar, bars},
    trends::{Point, rounded},
};
use crate::{
    api::kind::Kind,
    cli::{
        queues::{Pool, Queue, Report},
        shared::connection::Failure,
    },
    resources::amounts::Amounts,
};

/// Samples of each node: ten minutes' worth.
const HISTORY: usize = 120;

#[derive(Serialize)]
struct Shown<T> {
    #[serde(flatten)]
    item: T,
    bars: Vec<Bar>,
}

#[derive(Default)]
struct Queues {
    queues: Option<Vec<Shown<Queue>>>,
    pools: Vec<Shown<Pool>>,
    waiting: Vec<Waiting>,
}

pub async fn now(dashboard: &Dashboard) -> Value {
    let namespace = dashboard.mirror.borrow().namespace.clone();
    let fetched = queues(dashboard, namespace.as_deref()).await;
    let (mirror, samples, trends) = (dashboard.mirror.borrow(), dashboard.samples.borrow(), dashboard.trends.borrow());
    let lost = |kind| match mirror.feeds.get(&kind) {
        Some(Feed::Lost { message, .. }) => Some(message.clone()),
        _ => None,
    };
    let queues_error = fetched.as_ref().err().map(ToString::to_string).or_else(|| lost(Kind::Queue));
    let Queues { queues, pools, waiting } = fetched.unwrap_or_default();

    let point =
        |point: &Point| json!([point.at.unix_seconds(), point.state, point.readings.map(|it| rounded(it.pressure))]);
    let mut history = BTreeMap::new();
    for node in samples.nodes.iter().flatten() {
        let points: Vec<_> = trends.points(&node.name).rev().take(HISTORY).collect();
        history.insert(&node.name, points.into_iter().rev().map(point).collect::<Value>());
    }
    json!({
        "server": dashboard.cluster.server,
        "namespace": namespace,
        "nodes": samples.nodes,
        "nodesError": samples.nodes_error.clone().or_else(|| lost(Kind::Node)),
        "history": history,
        "queues": queues,
        "pools": pools,
        "queuesError": queues_error,
        "waiting": waiting,
    })
}

async fn queues(dashboard: &Dashboard, namespace: Option<&str>) -> Result<Queues, Failure> {
    let Report { queues, pools, .. } = Report::fetch(&dashboard.cluster, namespace).await?;
    let waiting = line::fetch(&dashboard.cluster, &queues).await?;
    let queue = |queue: Queue| Shown { bars: bars(&queue.status.used, &queue.quota, &queue.guaranteed), item: queue };
    let pool =
        |pool: Pool| Shown { bars: bars(&pool.status.used, &pool.status.capacity, &Amounts::default()), item: pool };
    let (queues, pools) = (queues.into_iter().map(queue).collect(), pools.into_iter().map(pool).collect());
    Ok(Queues { queues: Some(queues), pools, waiting })
}
