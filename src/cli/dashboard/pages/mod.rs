//! The JSON behind each page. `web/types.d.ts` has its types.
//!
//! Sorting, filtering and paging happen here, so the size of an answer does not grow with the backlog.

mod attention;
pub mod bars;
mod hours;
mod nodes;
mod overview;
mod pools;
mod queue;
mod queues;
mod search;
mod timeline;
mod workloads;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::workloads::workload_name;
use super::{Dashboard, mirror::Feed};
use crate::{
    api::{Name, meta::Id, time::Moment},
    cli::{
        Common,
        shared::{clock, connection::Failure, output, snapshot::Snapshot, target},
        why,
    },
};

/// Of a long table.
const ROWS: usize = 50;
const PAGES: [&str; 11] =
    ["overview", "nodes", "node", "pools", "pool", "queues", "queue", "workloads", "workload", "why", "search"];

/// The parameters of a request. One that is absent is empty.
struct Query(BTreeMap<String, String>);

/// Names a page about one thing.
#[derive(Serialize)]
struct Link {
    page: &'static str,
    namespace: Name,
    name: String,
}

impl Link {
    fn new(page: &'static str, id: &Id) -> Self {
        Self { page, namespace: id.namespace.clone(), name: id.name.to_string() }
    }
}

impl Query {
    fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    fn id(&self) -> Id {
        Id::new(&self.get("namespace").into(), self.get("name"))
    }

    /// Whether `text` has every word of the filter. Names in Kubernetes are in lower case.
    fn filter(&self) -> impl Fn(&str) -> bool {
        let words: Vec<_> = self.get("filter").split_whitespace().map(str::to_lowercase).collect();
        move |text| words.iter().all(|word| text.contains(word))
    }

    fn part<T>(&self, all: &[T], row: impl FnMut(&T) -> Value) -> Value {
        self.part_of_size(ROWS, all, row)
    }

    /// The part of `all` that is asked for. Past the end, that is the last part.
    fn part_of_size<T>(&self, size: usize, all: &[T], row: impl FnMut(&T) -> Value) -> Value {
        let last = all.len().saturating_sub(1) / size * size;
        let from = self.get("from").parse().unwrap_or(0).min(last);
        let rows: Vec<_> = all.iter().skip(from).take(size).map(row).collect();
        json!({"rows": rows, "from": from, "total": all.len(), "size": size})
    }
}

/// `None` if there is no such page.
pub async fn answer(dashboard: &Dashboard, page: &str, query: &str) -> Option<Value> {
    if !PAGES.contains(&page) {
        return None;
    }
    let query = Query(form_urlencoded::parse(query.as_bytes()).into_owned().collect());
    let now = match &dashboard.playback {
        Some(playback) => playback.seek(dashboard, query.get("at").parse().ok()).await,
        None => clock::now(),
    };
    let is_loading = dashboard.mirror.borrow().is_loading();
    let data = if is_loading { Ok(Value::Null) } else { clock::at(now, data(dashboard, page, &query)).await };
    let (data, error) = data.map_or_else(|error| (Value::Null, Some(format!("{error:#}"))), |data| (data, None));
    Some(json!({"context": context(dashboard, now), "data": data, "error": error}))
}

async fn data(dashboard: &Dashboard, page: &str, query: &Query) -> anyhow::Result<Value> {
    if let Some(only) = &dashboard.mirror.borrow().namespace {
        let asked = query.get("namespace");
        ensure!(
            asked.is_empty() || asked == only,
            "this dashboard shows only namespace {only}; start another with -n {asked}"
        );
    }
    match page {
        "nodes" => Ok(nodes::list(dashboard, query)),
        "node" => nodes::one(dashboard, query),
        "pools" => Ok(pools::list(dashboard)),
        "pool" => pools::one(dashboard, query),
        "queues" => Ok(queues::list(dashboard, query)),
        "queue" => queue::page(dashboard, query).await,
        "workloads" => Ok(workloads::list(dashboard, query)),
        "workload" => Ok(workloads::one(dashboard, query)),
        "why" => explain(dashboard, query).await,
        "search" => Ok(search::find(dashboard, query)),
        _ => Ok(overview::page(dashboard)),
    }
}

/// What the frame around every page shows.
fn context(dashboard: &Dashboard, now: Moment) -> Value {
    let mirror = dashboard.mirror.borrow();
    let troubled = mirror.feeds.iter().filter(|(_, feed)| **feed != Feed::Live);
    json!({
        "server": dashboard.cluster.server,
        "namespace": mirror.namespace,
        "now": now,
        "feeds": troubled.map(|(kind, feed)| (kind.plural(), feed)).collect::<BTreeMap<_, _>>(),
        "urgent": attention::items(dashboard, now).iter().filter(|item| item.is_urgent).count(),
        "simulation": dashboard.playback.as_ref().map(|playback| playback.describe(now)),
    })
}

/// What `stallgate why` prints.
async fn explain(dashboard: &Dashboard, query: &Query) -> anyhow::Result<Value> {
    let args = why::Args { target: target::Args::new(query.get("name")) };
    let cluster = dashboard.cluster.within(query.get("namespace"));
    Ok(output::capture(why::run(&args, &Common::default(), &cluster)).await?.into())
}

/// Keeps the last snapshot for a while if it was costly, so that paging through a long line does not make one for each page.
#[derive(Default)]
pub struct Snapshots(RefCell<Option<(Rc<Snapshot>, Instant)>>);

impl Snapshots {
    /// So making snapshots takes no more than about a tenth of the time.
    const KEEP_TIMES_COST: u32 = 10;
    const KEEP_AT_MOST: Duration = Duration::from_secs(10);

    async fn of(&self, dashboard: &Dashboard, namespace: &str) -> Result<Rc<Snapshot>, Failure> {
        let is_current = |(snapshot, until): &(Rc<Snapshot>, Instant)| match dashboard.playback {
            Some(_) => snapshot.index.now() == clock::now(),
            None => Instant::now() < *until,
        };
        let kept = self.0.borrow().clone().filter(|kept| kept.0.namespace == namespace && is_current(kept));
        if let Some((snapshot, _)) = kept {
            return Ok(snapshot);
        }
        let began = Instant::now();
        let snapshot = Rc::new(Snapshot::load(&dashboard.cluster, namespace).await?);
        let keep_for = (began.elapsed() * Self::KEEP_TIMES_COST).min(Self::KEEP_AT_MOST);
        self.0.replace(Some((snapshot.clone(), Instant::now() + keep_for)));
        Ok(snapshot)
    }
}
