//! Why a node is in its state: the readings, the rule, and the pods behind them.

use std::cmp::Reverse;

use anyhow::Context;
use serde::Serialize;

use crate::{
    api::{
        names,
        pressure_policy::{Cause, Mode, PressurePolicySpec, PressurePolicyStatus},
    },
    cli::{
        Common,
        shared::{
            connection::{Connection, Failure, escape, path, unless},
            fleet::{self, Node},
            json::read,
            output::{self, Table, age, cell, clean, field, or_dash, paint},
            requests::Requests,
        },
    },
    pressure::{
        summary::{self, Averages, PodReading},
        tracker::{CLEAR_AT, Verdict},
    },
};

const MOST_PODS: usize = 8;
const LEGEND: &str = "Each percentage is time spent waiting for the resource, not its use. SOME is the time in which any task \
                      waited, and FULL the time in which all did.";

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    node: &'a Node,
    rule: &'a PressurePolicySpec,
    /// The likeliest first.
    causes: Vec<Cause>,
    pods: Vec<PodReading>,
}

pub async fn run(name: &str, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    let mut node = fleet::nodes(cluster, Some(name)).await?.pop().context("the Node cannot be read")?;
    let summary = node.measure(cluster).await.unwrap_or_default();
    let (mut pods, mut requests) = (summary::pod_readings(&summary).unwrap_or_default(), Requests::default());
    let objects = unless(&[403], node.pods(cluster).await)?.unwrap_or_default();
    objects.iter().filter_map(read).for_each(|pod| requests.add(&pod));
    pods.iter_mut().for_each(|pod| pod.requested_bytes = requests.of(&pod.id));
    let causes = causes(cluster, &node, &summary, &requests).await?;

    // In a shortage of the whole node, the pod that causes it need not stall itself; its size gives it away.
    if node.readings.as_ref().is_some_and(|readings| readings.dominant == "memory" || node.state == Verdict::Stalled) {
        let rank = |pod: &PodReading| causes.iter().position(|cause| cause.pod == pod.pod).unwrap_or(usize::MAX);
        pods.sort_by_key(|pod| (rank(pod), Reverse((pod.at_limit && pod.memory > 0.0, pod.memory_bytes))));
    } else {
        pods.sort_by(|a, b| b.cpu.max(b.io).total_cmp(&a.cpu.max(a.io)));
    }
    pods.truncate(MOST_PODS);
    let report = Report { node: &node, rule: &node.rule, causes, pods };
    output::show(common.output, &report, || report.text(common))
}

/// From the live figures, or else from what the leader noted when the stall began.
async fn causes(cluster: &Connection, node: &Node, summary: &str, requests: &Requests) -> Result<Vec<Cause>, Failure> {
    if !is_short_of_memory(node) {
        return Ok(Vec::new());
    }
    let mut live = summary::sample(summary).map(|sample| requests.causes(&sample.usage)).unwrap_or_default();
    live.truncate(MOST_PODS);
    let Some(policy) = node.policy.as_ref().filter(|_| live.is_empty()) else { return Ok(live) };
    let policy =
        cluster.get(&format!("{}/{}", path(names::API_VERSION, None, "pressurepolicies"), escape(policy))).await;
    let status = unless(&[403, 404], policy)?.and_then(|policy| read::<PressurePolicyStatus>(&policy["status"]));
    let stall = status.unwrap_or_default().history.into_iter().rfind(|it| it.node == node.name && it.until.is_none());
    Ok(stall.map(|stall| stall.causes).unwrap_or_default())
}

/// The condition's message begins with the reading that closed the node.
fn is_short_of_memory(node: &Node) -> bool {
    node.state == Verdict::Stalled && node.reason.starts_with("memory.")
}

impl Report<'_> {
    fn text(&self, common: &Common) -> String {
        let (node, gate) = (self.node, &self.rule.gate);
        let since = node.since.map(|since| format!(" for {}", age(since))).unwrap_or_default();
        let door = match node.door() {
            "avoided" => "avoided by new pods".into(),
            "cordoned" => "cordoned, so it takes no new pods until `kubectl uncordon`".into(),
            "not ready" => "not ready, so it takes no new pods".into(),
            door => format!("{door} to new pods"),
        };
        let state = paint(node.state.as_str(), fleet::tone(node.state));
        let mut text = format!("node/{} has been {state}{since}, and is {door}\n", clean(&node.name));
        match self.causes.first() {
            Some(cause) => text += &field("cause", &format!("{cause}, the furthest over its request")),
            None if is_short_of_memory(node) => {
                text += &field("cause", "no pod is known to be far over its memory request")
            }
            None if node.state == Verdict::Stalled => {
                text += &field("cause", "the readings show who waits, and not who causes that")
            }
            None => {}
        }
        text += &field("reason", &node.reason);
        if let Some(until) = node.open_until {
            text += &field("held", &format!("open until {until}, by its annotation {}", names::OPEN_UNTIL));
        }
        if let Some(value) = &node.unreadable_open_until {
            let fix = "write a time such as 2027-01-31T08:00:00Z, or use `stallgate open`";
            text += &field(
                "warning",
                &format!("its annotation {} is {value:?}, which is ignored; {fix}", names::OPEN_UNTIL),
            );
        }
        let policy = node
            .policy
            .as_ref()
            .map_or("the built-in one, as no PressurePolicy that you can see selects this node", |name| name);
        let effect = match self.rule.mode {
            Mode::Audit => "only reports",
            Mode::Prefer => "steers new pods away, and closes nothing",
            Mode::Enforce => "closes a stalled node",
        };
        text += &field("policy", &format!("{policy}: {:?}, which {effect}", self.rule.mode));
        for (resource, threshold) in [("memory", gate.full.memory), ("cpu", gate.full.cpu), ("io", gate.full.io)] {
            let Some(above) = threshold.map(|threshold| threshold.0) else { continue };
            let clear = (above * CLEAR_AT * 100.0).round() / 100.0;
            let rule = format!("{resource}.full.{} above {above}% for {}", gate.window, gate.grace);
            text += &field("rule", &format!("Stalled at {rule}; clear at {clear}% or less for {}", gate.clear_after));
        }
        if gate.full.corroborate && gate.full.memory.is_some() {
            text += &field(
                "rule",
                "a stall from streaming through files does not count; while a pod is starved of memory, any reading too high to clear does",
            );
        }
        text += &field(
            "rule",
            &format!(
                "Pressured at a pressure above {}, which is the highest weighted some.avg60",
                self.rule.score.avoid_above.0
            ),
        );
        if let Some(relief) = self.rule.relief {
            let rule = format!("evicts the cause after {}, at most {} an hour", relief.after, relief.max_per_hour);
            text +=
                &field("relief", &if self.rule.mode == Mode::Enforce { rule } else { format!("in Enforce it {rule}") });
        }
        let Some(now) = &node.readings else {
            return text + &field("readings", node.no_readings.as_deref().unwrap_or_default());
        };
        let (pressure, score) = (now.pressure, now.score);
        text += &field(
            "now",
            &format!("pressure {pressure:.1}, most from {}; it scores {score:.1} of 10 for new pods", now.dominant),
        );
        if now.self_inflicted && self.causes.is_empty() {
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
                cell("ASKED", or_dash(pod.requested_bytes.map(|bytes| format!("{}Mi", bytes >> 20)))),
                cell(
                    "USES",
                    format!("{}Mi{}", pod.memory_bytes >> 20, if pod.at_limit { ", at its limit" } else { "" }),
                ),
            ]
        });
        let tables = [Table::new(common.output, readings), Table::new(common.output, pods)].map(|table| table.render());
        format!("{text}\n{}\n\n{LEGEND}\n", tables.join("\n").trim_end())
    }
}
