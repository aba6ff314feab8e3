//! `stallgate queues`: Queues and Pools, as the leader last reported them.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::{
    Common,
    shared::{
        connection::{Connection, Failure, path},
        json::{meta, read},
        output::{self, Cell, Table, Tone, age, cell, clean, or_dash, paint},
    },
};
use crate::{
    api::{
        Name, names,
        pool::{PoolSpec, PoolStatus},
        queue::{QueueSpec, QueueState, QueueStatus},
        time::Span,
    },
    resources::{amounts::Amounts, limits::Limits},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallgate queues -n team-a
  stallgate queues -A --watch")]
pub struct Args {
    /// Keep running, and show each change
    #[arg(short, long)]
    watch: bool,
}

#[derive(Serialize)]
pub struct Report {
    pub queues: Vec<Queue>,
    /// Empty for a user who may not list them.
    pub pools: Vec<Pool>,
}

#[derive(Serialize)]
pub struct Queue {
    pub namespace: Name,
    pub name: Name,
    pub state: QueueState,
    pub pool: Option<Name>,
    pub quota: Amounts,
    pub guaranteed: Amounts,
    #[serde(flatten)]
    pub status: QueueStatus,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: Name,
    pub reclaim_after: Option<Span>,
    #[serde(flatten)]
    pub status: PoolStatus,
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    cluster.require_install().await?;
    let namespace = (!common.all_namespaces).then_some(&*cluster.namespace);
    let every = args.watch.then_some(Duration::from_secs(1));
    let fetch = async || Ok(Report::fetch(cluster, namespace).await?);
    output::follow(common.output, every, fetch, |report| report.text(common, namespace)).await
}

impl Report {
    /// The queues of `namespace` and their pools, or else all of both.
    pub async fn fetch(cluster: &Connection, namespace: Option<&str>) -> Result<Self, Failure> {
        let queues = cluster.list(&path(names::API_VERSION, namespace, "queues")).await?;
        let queues: Vec<_> = queues.iter().map(Queue::new).collect();
        let pools = cluster.list_if_allowed(&path(names::API_VERSION, None, "pools")).await?;
        let wanted = |pool: &Pool| namespace.is_none() || queues.iter().any(|q| q.pool.as_ref() == Some(&pool.name));
        let pools = pools.iter().map(Pool::new).filter(wanted).collect();
        Ok(Self { queues, pools })
    }

    /// Each warning, after the object that it is about.
    pub fn warnings(&self) -> impl Iterator<Item = (String, &String)> {
        let queues = self.queues.iter().map(|q| (format!("Queue {}/{}", q.namespace, q.name), &q.status.warnings));
        let pools = self.pools.iter().map(|pool| (format!("Pool {}", pool.name), &pool.status.warnings));
        queues.chain(pools).flat_map(|(object, warnings)| warnings.iter().map(move |warning| (object.clone(), warning)))
    }

    fn text(&self, common: &Common, namespace: Option<&str>) -> String {
        let rows = self.queues.iter().map(|queue| queue.row().split_off(usize::from(namespace.is_some())));
        let mut text = match namespace {
            _ if !self.queues.is_empty() => Table::new(common.output, rows).render(),
            Some(namespace) => format!("No Queues in namespace {}; -A looks in all of them.\n", clean(namespace)),
            None => "No Queues in any namespace.\n".into(),
        };
        if !self.pools.is_empty() {
            text = text + "\n" + &Table::new(common.output, self.pools.iter().map(Pool::row)).render();
        }
        let line = |(object, warning)| {
            format!("{} {}\n", paint("warning:", Tone::Wary), clean(&format!("{object}: {warning}")))
        };
        text + &self.warnings().map(line).collect::<String>()
    }
}

impl Queue {
    fn new(object: &Value) -> Self {
        let meta = meta(object);
        // The leader holds a Queue that it cannot decode, and its status says why.
        let spec = read::<Option<QueueSpec>>(&object["spec"]).map(Option::unwrap_or_default);
        let spec = spec.unwrap_or(QueueSpec { state: QueueState::Paused, ..QueueSpec::default() });
        Self {
            namespace: meta.namespace,
            name: meta.name,
            state: spec.state,
            pool: spec.pool,
            quota: Limits::from_quota(&spec.quota).0,
            guaranteed: Limits::from_quota(&spec.guaranteed).0,
            // `usage` shows the history, and the run times are the leader's own notes.
            status: QueueStatus { history: None, run_times: Vec::new(), ..read(&object["status"]).unwrap_or_default() },
        }
    }

    fn row(&self) -> Vec<Cell> {
        let (status, head) = (&self.status, self.status.head.as_ref());
        let tone = if self.state == QueueState::Open { Tone::Good } else { Tone::Wary };
        vec![
            cell("NAMESPACE", &self.namespace),
            cell("NAME", &self.name),
            cell("STATE", format!("{:?}", self.state)).toned(tone),
            cell("RUNNING", status.running),
            cell("WAITING", status.waiting),
            cell("REFUSED", status.refused.unwrap_or(0)),
            cell("USAGE", Limits(self.quota.clone()).usage(&status.used)),
            cell("POOL", or_dash(self.pool.as_ref())),
            cell("GUARANTEED", or_dash((!self.guaranteed.is_empty()).then_some(&self.guaranteed))).wide(),
            cell("SHARE", or_dash(status.share.map(|share| format!("{share}%")))).wide(),
            cell("MEDIAN-WAIT", or_dash(status.recent.as_ref().map(|recent| Span::about(recent.median_wait.0)))).wide(),
            cell("NEXT-START", or_dash(head.and_then(|head| head.expected_start))).wide(),
            cell("NEXT", or_dash(head.map(|head| format!("{} ({}): {}", head.name, age(head.since), head.message)))),
        ]
    }
}

impl Pool {
    fn new(object: &Value) -> Self {
        Self {
            name: meta(object).name,
            reclaim_after: read::<PoolSpec>(&object["spec"]).and_then(|spec| spec.reclaim_after),
            status: PoolStatus { history: None, departed: Vec::new(), ..read(&object["status"]).unwrap_or_default() },
        }
    }

    fn row(&self) -> Vec<Cell> {
        let status = &self.status;
        let nodes =
            status.open_nodes.map(|open| format!("{open}/{}", open.saturating_add(status.closed_nodes.unwrap_or(0))));
        let shares: Vec<_> = status.queues.iter().map(|member| format!("{} {}%", member.queue, member.share)).collect();
        let outside: Vec<_> = status.outside.iter().map(|it| format!("{} ({})", it.namespace, it.used)).collect();
        vec![
            cell("POOL", &self.name),
            cell("RUNNING", status.running),
            cell("WAITING", status.waiting),
            cell("USAGE", or_dash(Some(&status.usage))),
            cell("OPEN-NODES", or_dash(nodes)),
            cell("RECLAIM", or_dash(self.reclaim_after)).wide(),
            cell("OUTSIDE", or_dash(Some(outside.join(", ")))),
            cell("SHARES", or_dash(Some(shares.join(", ")))),
        ]
    }
}
