//! Why a node is in its state: the readings, the rule, and the pods behind them.

use anyhow::Context;
use serde::Serialize;

use crate::{
    api::pressure_policy::{Mode, PressurePolicySpec},
    cli::{
        Common,
        shared::{
            connection::Connection,
            fleet::{self, Node},
            output::{self, Table, age, cell, clean, field, paint},
        },
    },
    pressure::{
        summary::{self, Averages, PodReading},
        tracker::{CLEAR_AT, Verdict},
    },
};

const MOST_PODS: usize = 8;

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    node: &'a Node,
    rule: &'a PressurePolicySpec,
    pods: Vec<PodReading>,
}

pub async fn run(name: &str, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    let mut node = fleet::nodes(cluster, Some(name)).await?.pop().context("the Node cannot be read")?;
    let mut pods = node.measure(cluster).await.and_then(|json| summary::pod_readings(&json).ok()).unwrap_or_default();
    // In a shortage of the whole node, the pod that causes it need not stall itself; its size gives it away.
    if node.readings.as_ref().is_some_and(|readings| readings.dominant == "memory" || node.state == Verdict::Stalled) {
        pods.sort_by_key(|pod| std::cmp::Reverse((pod.at_limit && pod.memory > 0.0, pod.memory_bytes)));
    } else {
        pods.sort_by(|a, b| b.cpu.max(b.io).total_cmp(&a.cpu.max(a.io)));
    }
    pods.truncate(MOST_PODS);
    let report = Report { node: &node, rule: &node.rule, pods };
    output::show(common.output, &report, || report.text(common))
}

impl Report<'_> {
    fn text(&self, common: &Common) -> String {
        let (node, gate) = (self.node, &self.rule.gate);
        let since = node.since.map(|since| format!(" for {}", age(since))).unwrap_or_default();
        let door = match node.door() {
            "avoided" => "avoided by new pods".into(),
            door => format!("{door} to new pods"),
        };
        let state = paint(node.state.as_str(), fleet::tone(node.state));
        let mut text = format!("node/{} has been {state}{since}, and is {door}\n", clean(&node.name));
        text += &field("reason", &node.reason);
        let policy = node.policy.as_ref().map_or("none that you can see, so the defaults", |name| name);
        let effect = match self.rule.mode {
            Mode::Audit => "only reports",
            Mode::Prefer => "taints softly, and closes nothing",
            Mode::Enforce => "closes a stalled node",
        };
        text += &field("policy", &format!("{policy}: {:?}, which {effect}", self.rule.mode));
        for (resource, threshold) in [("memory", gate.full.memory), ("cpu", gate.full.cpu), ("io", gate.full.io)] {
            let Some(above) = threshold.map(|threshold| threshold.0) else { continue };
            let clear = (above * CLEAR_AT * 100.0).round() / 100.0;
            let rule = format!("{resource}.full.{} above {above}% for {}", gate.window, gate.grace);
            text += &field("rule", &format!("Stalled at {rule}; clear at {clear}% or less for {}", gate.clear_after));
        }
        text += &field("rule", &format!("Pressured at a weighted some.avg60 above {}", self.rule.score.avoid_above.0));
        let Some(now) = &node.readings else {
            return text + &field("readings", node.no_readings.as_deref().unwrap_or_default());
        };
        text +=
            &field("now", &format!("pressure {:.1} ({}), score {:.1} of 10", now.pressure, now.dominant, now.score));
        if now.self_inflicted {
            let counted = if gate.ignore_self_inflicted { "does not count" } else { "counts under this policy" };
            text +=
                &field("cause", &format!("containers at their own memory limit; that {counted}. Raise their limits"));
        }
        let line = |line: Averages| format!("{:.1} / {:.1} / {:.1}", line.avg10, line.avg60, line.avg300);
        let readings = [("cpu", now.cpu), ("memory", now.memory), ("io", now.io)].map(|(resource, psi)| {
            vec![
                cell("%", resource),
                cell("SOME 10s / 1m / 5m", line(psi.some)),
                cell("FULL 10s / 1m / 5m", line(psi.full)),
            ]
        });
        let pods = self.pods.iter().map(|pod| {
            vec![
                cell("POD", &pod.pod),
                cell("CPU%", format!("{:.1}", pod.cpu)),
                cell("MEMORY%", format!("{:.1}", pod.memory)),
                cell("IO%", format!("{:.1}", pod.io)),
                cell(
                    "USES",
                    format!("{}Mi{}", pod.memory_bytes >> 20, if pod.at_limit { ", at its limit" } else { "" }),
                ),
            ]
        });
        let tables = [Table::new(common.output, readings), Table::new(common.output, pods)].map(|table| table.render());
        format!("{text}\n{}\n", tables.join("\n").trim_end())
    }
}
