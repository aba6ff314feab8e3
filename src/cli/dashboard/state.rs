//! What the page shows, and the loops that keep it fresh. A section that cannot be read keeps its last data, and says why.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use serde::Serialize;

use super::line::{self, Waiting};
use crate::{
    api::{Name, names},
    cli::{
        Common,
        queues::{Pool, Queue, Report},
        shared::{
            connection::{Connection, Failure, path, unless},
            fleet::{self, Node},
        },
    },
    cluster::now,
    pressure::tracker::Verdict,
    resources::amounts::{Amounts, Key},
};

const NODES_EVERY: Duration = Duration::from_secs(5);
const QUEUES_EVERY: Duration = Duration::from_secs(2);
/// Samples kept of each node: ten minutes' worth.
const HISTORY: usize = 120;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    server: String,
    /// None for all of them.
    namespace: Option<String>,
    nodes: Option<Vec<Node>>,
    nodes_error: Option<String>,
    history: BTreeMap<Name, VecDeque<Point>>,
    queues: Option<Vec<Shown<Queue>>>,
    pools: Vec<Shown<Pool>>,
    queues_error: Option<String>,
    waiting: Vec<Waiting>,
}

/// Unix seconds, the verdict, and the pressure if it could be read.
#[derive(Serialize)]
struct Point(i64, Verdict, Option<f64>);

#[derive(Serialize)]
struct Shown<T> {
    #[serde(flatten)]
    item: T,
    bars: Vec<Bar>,
}

/// One resource. The page is given numbers, so that it need not parse a quantity.
#[derive(Serialize)]
struct Bar {
    resource: String,
    label: String,
    used: f64,
    cap: Option<f64>,
    guaranteed: Option<f64>,
}

impl State {
    pub async fn new(cluster: &Connection, common: &Common) -> Result<Self, Failure> {
        let everywhere = format!("{}?limit=1", path(names::API_VERSION, None, "queues"));
        let sees_all = common.namespace.is_none() && unless(&[403], cluster.get(&everywhere).await)?.is_some();
        let namespace = (!sees_all && !common.all_namespaces).then(|| cluster.namespace.clone());
        Ok(Self { server: cluster.server.clone(), namespace, ..Self::default() })
    }

    fn record(&mut self, nodes: Vec<Node>) {
        let mut before = std::mem::take(&mut self.history);
        for node in &nodes {
            let mut points = before.remove(&node.name).unwrap_or_default();
            points.drain(..points.len().saturating_sub(HISTORY - 1));
            let pressure = node.readings.as_ref().map(|readings| (readings.pressure * 10.0).round() / 10.0);
            points.push_back(Point(now().unix_seconds(), node.state, pressure));
            self.history.insert(node.name.clone(), points);
        }
        self.nodes = Some(nodes);
    }
}

/// Rests longer after a slow round, so that a large cluster is not kept busy.
async fn repeat(every: Duration, round: impl AsyncFn()) {
    loop {
        let start = Instant::now();
        round().await;
        tokio::time::sleep(every.max(start.elapsed() * 2)).await;
    }
}

pub async fn follow_nodes(cluster: &Connection, state: &RefCell<State>) {
    repeat(NODES_EVERY, async || {
        let mut fetched = fleet::nodes(cluster, None).await;
        fleet::measure(cluster, fetched.as_deref_mut().unwrap_or_default()).await;
        let mut state = state.borrow_mut();
        state.nodes_error = fetched.map(|nodes| state.record(nodes)).err().map(|failure| failure.to_string());
    })
    .await;
}

pub async fn follow_queues(cluster: &Connection, state: &RefCell<State>) {
    let namespace = state.borrow().namespace.clone();
    let refresh = async || {
        let Report { queues, pools } = Report::fetch(cluster, namespace.as_deref()).await?;
        let waiting = line::fetch(cluster, &queues).await?;
        let mut state = state.borrow_mut();
        state.waiting = waiting;
        let queue =
            |queue: Queue| Shown { bars: bars(&queue.status.used, &queue.quota, &queue.guaranteed), item: queue };
        let pool = |pool: Pool| Shown {
            bars: bars(&pool.status.used, &pool.status.capacity, &Amounts::default()),
            item: pool,
        };
        state.queues = Some(queues.into_iter().map(queue).collect());
        state.pools = pools.into_iter().map(pool).collect();
        anyhow::Ok(())
    };
    repeat(QUEUES_EVERY, async || {
        let error = refresh().await.err().map(|error| format!("{error:#}"));
        state.borrow_mut().queues_error = error;
    })
    .await;
}

/// One for each resource that is capped or guaranteed; if none is, one for CPU.
fn bars(used: &Amounts, caps: &Amounts, guaranteed: &Amounts) -> Vec<Bar> {
    let bar = |key: &Key| {
        let (cap, floor) = (caps.stated(key), guaranteed.stated(key));
        let of = cap.map(|cap| format!(" of {cap}")).unwrap_or_default();
        let kept = floor.map(|floor| format!(", {floor} guaranteed")).unwrap_or_default();
        Bar {
            resource: key.to_string(),
            label: format!("{}{of}{kept}", used.get(key)),
            used: used.get(key).as_f64(),
            cap: cap.map(|cap| cap.as_f64()),
            guaranteed: floor.map(|floor| floor.as_f64()),
        }
    };
    let named = caps.clone().plus(guaranteed);
    if named.is_empty() { vec![bar(&Key::Cpu)] } else { named.iter().map(|(key, _)| bar(key)).collect() }
}
