//! What no watch tells: the kubelets' readings, whether a leader is at work, and the figures at regular times.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::Dashboard;
use crate::{
    api::{Name, time::Moment},
    cli::{
        Common,
        shared::{
            fleet::{self, Node},
            installed,
        },
    },
    cluster::now,
};

const EVERY: Duration = Duration::from_secs(5);
/// Of a large fleet only some nodes are read. One whose page was open this recently is among them.
const VIEWED_FOR: Duration = Duration::from_secs(600);
const MOST_VIEWED: usize = 16;
/// Longer than a takeover takes.
const LEASE_SILENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Samples {
    /// By name, as they were last read.
    pub nodes: Option<Vec<Node>>,
    pub nodes_error: Option<String>,
    /// Since when the Lease has been seen not to change, if that is too long. A tenant cannot tell.
    pub leaderless_since: Option<Moment>,
    viewed: BTreeMap<Name, Instant>,
}

impl Samples {
    pub fn node(&self, name: &str) -> Option<&Node> {
        let nodes = self.nodes.as_ref()?;
        nodes.get(nodes.binary_search_by(|node| node.name.as_str().cmp(name)).ok()?)
    }

    pub fn view(&mut self, node: &Name) {
        self.viewed.insert(node.clone(), Instant::now());
        let oldest = self.viewed.values().min().copied().filter(|_| self.viewed.len() > MOST_VIEWED);
        self.viewed.retain(|_, at| Some(*at) != oldest);
    }
}

/// Never ends.
pub async fn run(dashboard: &Dashboard) {
    while dashboard.mirror.borrow().is_loading() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let queues = repeat(async || {
        let mirror = &mut *dashboard.mirror.borrow_mut();
        dashboard.trends.borrow_mut().sample_queues(&mirror.index, now());
        mirror.ended.keep_only(|queue| mirror.index.usage(queue).is_some());
    });
    tokio::join!(queues, repeat(async || read_nodes(dashboard).await), follow_lease(dashboard));
}

/// Rests longer after a slow round, so that a large cluster is not kept busy.
async fn repeat(mut round: impl AsyncFnMut()) {
    loop {
        let start = Instant::now();
        round().await;
        tokio::time::sleep(EVERY.max(start.elapsed() * 2)).await;
    }
}

async fn read_nodes(dashboard: &Dashboard) {
    let cluster = &dashboard.cluster;
    let mut nodes = match fleet::nodes(cluster, None).await {
        Ok(nodes) => nodes,
        Err(failure) => return dashboard.samples.borrow_mut().nodes_error = Some(failure.to_string()),
    };
    let viewed = dashboard.samples.borrow().viewed.clone();
    nodes.sort_by_key(|node| viewed.get(&node.name).is_none_or(|at| at.elapsed() > VIEWED_FOR));
    fleet::measure(cluster, &mut nodes).await;
    nodes.sort_by(|a, b| a.name.cmp(&b.name));

    dashboard.trends.borrow_mut().sample_nodes(&dashboard.mirror.borrow().index, &nodes, now());
    let mut samples = dashboard.samples.borrow_mut();
    (samples.nodes, samples.nodes_error) = (Some(nodes), None);
}

/// Goes by whether the Lease changes, since this machine's clock may differ from the leader's.
async fn follow_lease(dashboard: &Dashboard) {
    let (mut home, mut last) = (None, None);
    repeat(async || {
        if home.is_none() {
            home = installed::namespace(&dashboard.cluster, &Common::default()).await.ok();
        }
        let Some(home) = &home else { return };
        let renewed = installed::lease(&dashboard.cluster, home).await.ok().map(|it| it["spec"]["renewTime"].clone());
        last = renewed.map(|renewed| last.take().filter(|(known, _)| *known == renewed).unwrap_or((renewed, now())));
        let unchanged_since = last.as_ref().map(|(_, since)| *since);
        dashboard.samples.borrow_mut().leaderless_since = unchanged_since.filter(|at| now().since(*at) > LEASE_SILENCE);
    })
    .await;
}
