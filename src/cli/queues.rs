//! `stallgate queues`: Queues and Pools, as the leader last reported them.

mod audit;

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;
use serde_json::Value;

use self::audit::Held;
use super::{
    Common,
    shared::{
        connection::{Connection, Failure, path, unless},
        flavors::FlavorShare,
        json::{meta, read},
        output::{self, Cell, Format, Table, Tone, age, cell, clean, or_dash, paint},
        snapshot::Snapshot,
    },
};
use crate::{
    api::{
        Name, count,
        meta::Id,
        names,
        pool::{PoolSpec, PoolStatus},
        queue::{QueueSpec, QueueState, QueueStatus},
        time::Span,
    },
    resources::{amounts::Amounts, limits::Limits},
};

/// Each costs a list of its pods.
const MOST_AUDITED_NAMESPACES: usize = 20;
/// Of each audited queue, unless the output is wide.
const MOST_HELD: usize = 10;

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
    /// In an audit namespace. Absent if its pods were not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    audit: Option<Vec<Held>>,
    #[serde(skip)]
    shown_flavors: Vec<FlavorShare>,
    #[serde(flatten)]
    pub status: QueueStatus,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Name>,
    pub reclaim_after: Option<Span>,
    #[serde(skip)]
    shown_flavors: Vec<FlavorShare>,
    #[serde(flatten)]
    pub status: PoolStatus,
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    cluster.require_install().await?;
    let namespace = (!common.all_namespaces).then_some(&*cluster.namespace);
    let every = args.watch.then_some(Duration::from_secs(1));
    let fetch = async || {
        let mut report = Report::fetch(cluster, namespace).await?;
        // A watch would list the pods every second.
        if !args.watch {
            report.replay_audits(cluster).await?;
        }
        Ok(report)
    };
    output::follow(common.output, every, fetch, |report| report.text(common, namespace)).await
}

impl Report {
    /// The queues of `namespace` and the pools above them, or else all of both.
    pub async fn fetch(cluster: &Connection, namespace: Option<&str>) -> Result<Self, Failure> {
        let queues = cluster.list(&path(names::API_VERSION, namespace, "queues")).await?;
        let queues: Vec<_> = queues.iter().map(Queue::new).collect();
        let pools = cluster.list_if_allowed(&path(names::API_VERSION, None, "pools")).await?;
        let mut pools: Vec<_> = pools.iter().map(Pool::new).collect();
        let (mut wanted, mut next) = (BTreeSet::new(), Vec::from_iter(queues.iter().filter_map(|it| it.pool.clone())));
        while let Some(name) = next.pop() {
            if wanted.insert(name.clone()) {
                next.extend(pools.iter().find(|pool| pool.name == name).and_then(|pool| pool.parent.clone()));
            }
        }
        pools.retain(|pool| namespace.is_none() || wanted.contains(&pool.name));
        Ok(Self { queues, pools })
    }

    async fn replay_audits(&mut self, cluster: &Connection) -> Result<(), Failure> {
        let namespaces = self.queues.chunk_by_mut(|a, b| a.namespace == b.namespace);
        let audited = namespaces.filter(|queues| queues.iter().any(Queue::is_audited));
        for queues in audited.take(MOST_AUDITED_NAMESPACES) {
            let Some(snapshot) = unless(&[403], Snapshot::load(cluster, &queues[0].namespace).await)? else { continue };
            for queue in queues {
                queue.audit =
                    Some(audit::would_have_waited(&snapshot.index, &Id::new(&queue.namespace, queue.name.clone())));
            }
        }
        Ok(())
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
        let is_nested = self.pools.iter().any(|pool| pool.parent.is_some());
        let pools = self.pools.iter().map(|pool| pool.row(is_nested)).collect();
        for rows in [pools, self.flavor_rows()].into_iter().filter(|rows| !rows.is_empty()) {
            text = text + "\n" + &Table::new(common.output, rows).render();
        }
        text.extend(self.queues.iter().filter(|queue| queue.is_audited()).map(|queue| queue.audit_text(common)));
        let line = |(object, warning)| {
            format!("{} {}\n", paint("warning:", Tone::Wary), clean(&format!("{object}: {warning}")))
        };
        text + &self.warnings().map(line).collect::<String>()
    }

    fn flavor_rows(&self) -> Vec<Vec<Cell>> {
        let of_queues = self.queues.iter().map(|it| (format!("queue {}/{}", it.namespace, it.name), &it.shown_flavors));
        let of_pools = self.pools.iter().map(|pool| (format!("pool {}", pool.name), &pool.shown_flavors));
        let mut rows = Vec::new();
        for (holder, flavors) in of_queues.chain(of_pools) {
            rows.extend(flavors.iter().map(|flavor| {
                vec![
                    cell("FLAVOR", &flavor.name),
                    cell("OF", &holder),
                    cell("USAGE", flavor.usage()),
                    cell("GUARANTEED", or_dash(Some(&flavor.guaranteed).filter(|it| !it.is_empty()))),
                ]
            }));
        }
        rows
    }
}

impl Queue {
    fn new(object: &Value) -> Self {
        let meta = meta(object);
        // The leader holds a Queue that it cannot decode, and its status says why.
        let spec = read::<Option<QueueSpec>>(&object["spec"]).map(Option::unwrap_or_default);
        let spec = spec.unwrap_or(QueueSpec { state: QueueState::Paused, ..QueueSpec::default() });
        let status: QueueStatus = read(&object["status"]).unwrap_or_default();
        Self {
            shown_flavors: FlavorShare::of_queue(&spec, &status),
            namespace: meta.namespace,
            name: meta.name,
            state: spec.state,
            pool: spec.pool,
            quota: Limits::from_quota(&spec.quota).0,
            guaranteed: Limits::from_quota(&spec.guaranteed).0,
            audit: None,
            // `usage` shows the history, and the run times are the leader's own notes.
            status: QueueStatus { history: None, run_times: Vec::new(), ..status },
        }
    }

    /// The leader gives this count in an audit namespace, and nowhere else.
    fn is_audited(&self) -> bool {
        self.status.would_have_waited.is_some()
    }

    fn audit_text(&self, common: &Common) -> String {
        let Self { namespace, name, status, .. } = self;
        let pods = count(status.would_have_waited.unwrap_or(0) as usize, "pod");
        let mut text =
            format!("Queue {namespace}/{name} is in audit, and holds nothing back. {pods} would have waited.");
        if let Some(seconds) = status.over_quota_seconds.filter(|seconds| *seconds > 0) {
            text += &format!(" It has been over its quota for {} in all.", Span::about(Duration::from_secs(seconds)));
        }
        let Some(held) = &self.audit else {
            return format!("\n{} For each workload, run `stallgate queues -n {}`.\n", clean(&text), clean(namespace));
        };
        let shown = if common.output == Some(Format::Wide) { held.len() } else { held.len().min(MOST_HELD) };
        let row =
            |it: &Held| vec![cell("WOULD-HAVE-WAITED", &it.work), cell("PODS", it.pods), cell("LONGEST", it.words())];
        let table = Table::new(common.output, held[..shown].iter().map(row)).render();
        let more = (shown < held.len()).then(|| format!("and {} more, which -o wide shows\n", held.len() - shown));
        format!("\n{}\n{table}{}", clean(&text), more.unwrap_or_default())
    }

    fn row(&self) -> Vec<Cell> {
        let (status, head) = (&self.status, self.status.head.as_ref());
        let tone = if self.state == QueueState::Open { Tone::Good } else { Tone::Wary };
        vec![
            cell("NAMESPACE", &self.namespace),
            cell("NAME", &self.name),
            cell("STATE", format!("{:?}{}", self.state, if self.is_audited() { " (audit)" } else { "" })).toned(tone),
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
        let spec: PoolSpec = read(&object["spec"]).unwrap_or_default();
        let status: PoolStatus = read(&object["status"]).unwrap_or_default();
        Self {
            shown_flavors: FlavorShare::of_pool(&spec, &status),
            name: meta(object).name,
            parent: spec.parent,
            reclaim_after: spec.reclaim_after,
            status: PoolStatus { history: None, departed: Vec::new(), ..status },
        }
    }

    /// `is_nested` says that some pool of the table has a parent.
    fn row(&self, is_nested: bool) -> Vec<Cell> {
        let (status, parent) = (&self.status, cell("PARENT", or_dash(self.parent.as_ref())));
        let nodes =
            status.open_nodes.map(|open| format!("{open}/{}", open.saturating_add(status.closed_nodes.unwrap_or(0))));
        let outside: Vec<_> = status.outside.iter().map(|it| format!("{} ({})", it.namespace, it.used)).collect();
        vec![
            cell("POOL", &self.name),
            if is_nested { parent } else { parent.wide() },
            cell("RUNNING", status.running),
            cell("WAITING", status.waiting),
            cell("USAGE", or_dash(Some(&status.usage))),
            cell("OPEN-NODES", or_dash(nodes)),
            cell("RECLAIM", or_dash(self.reclaim_after)).wide(),
            cell("OUTSIDE", or_dash(Some(outside.join(", ")))),
            cell("SHARES", or_dash(Some(output::shares(&status.queues).join(", ")))),
        ]
    }
}
