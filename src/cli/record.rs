//! `stallgate record`: writes what `replay` reads, for one node.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::shared::{
    connection::Connection,
    fleet::{self, Node},
    json::{meta, read},
    output, target,
};
use crate::{
    api::{charge, count, pod::Pod, time::Span},
    resources::amounts::Key,
};

const SHORTEST_INTERVAL: Span = Span(Duration::from_millis(100));

#[derive(clap::Args)]
#[command(
    after_help = "It prints one JSON document a line: the node's CPUs, its pods whenever they change, and each Summary.
Of a pod it keeps the name and the memory request. It needs the rights to get nodes/proxy, and to list pods everywhere.

Examples:
  stallgate record node/n1 --for 10m > n1.jsonl
  stallgate replay n1.jsonl --policy strict.yaml"
)]
pub struct Args {
    #[command(flatten)]
    node: target::NodeArgs,
    /// How long to record. Without it, until interrupted
    #[arg(long = "for", value_name = "DURATION")]
    length: Option<Span>,
    /// How often to read the kubelet
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    every: Span,
}

pub async fn run(args: &Args, cluster: &Connection) -> anyhow::Result<()> {
    let name = args.node.name()?;
    if args.every < SHORTEST_INTERVAL {
        bail!("--every must be {SHORTEST_INTERVAL} or more; a kubelet has a new reading about every 10s");
    }
    let node = fleet::nodes(cluster, Some(name)).await?.pop().context("the Node cannot be read")?;
    let mut recording = Recording { node: &node, pods: Value::Null, samples: 0 };
    let (began, mut ticks) = (Instant::now(), interval(args.every.0));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        match recording.next_lines(cluster).await {
            Ok(lines) => output::print(&lines)?,
            Err(error) if recording.samples == 0 => return Err(error),
            // A node in trouble may not answer, and that is when the recording matters.
            Err(error) => output::tell(&format!("warning: a sample is missing: {error:#}")),
        }
        if args.length.is_some_and(|length| began.elapsed() + args.every.0 / 2 > length.0) {
            output::tell(&format!("recorded {}", count(recording.samples, "sample")));
            return Ok(());
        }
    }
}

struct Recording<'a> {
    node: &'a Node,
    /// The list that was last written.
    pods: Value,
    samples: usize,
}

impl Recording<'_> {
    async fn next_lines(&mut self, cluster: &Connection) -> anyhow::Result<String> {
        let answer = self.node.ask(cluster, "stats/summary").await.map_err(|why| anyhow!(why))?;
        let summary: Value = serde_json::from_str(&answer).context("the kubelet's answer is not JSON")?;
        let items: Vec<_> = self.node.pods(cluster).await?.iter().map(slim_pod).collect();
        let (pods, mut lines) = (json!({"apiVersion": "v1", "kind": "List", "items": items}), String::new());
        if self.samples == 0 {
            let status = json!({"capacity": {"cpu": self.node.cpus.map(|cpus| cpus.to_string())}});
            let node =
                json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node.name}, "status": status});
            lines += &format!("{node}\n");
        }
        if pods != self.pods {
            lines += &format!("{pods}\n");
            self.pods = pods;
        }
        self.samples += 1;
        Ok(format!("{lines}{summary}\n"))
    }
}

/// A recording is passed around, so it holds no `env`, command or annotation.
fn slim_pod(object: &Value) -> Value {
    let (meta, pod) = (meta(object), read::<Pod>(object).unwrap_or_default());
    let requests = json!({"memory": charge::requests(&pod).get(&Key::Memory).to_string()});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": meta.namespace, "name": meta.name},
        "spec": {"containers": [{"name": "all", "resources": {"requests": requests}}]},
    })
}
