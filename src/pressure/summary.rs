//! Reads a kubelet's `/stats/summary`.

use serde::Deserialize;

use super::{
    attribution::{self, Consumer, PodUsage, Usage},
    tracker::CLEAR_AT,
};
use crate::api::{
    Name,
    meta::{Id, List, decode},
    pressure_policy::{PressurePolicySpec, Window},
    time::Moment,
};

/// Memory pressure up to this moves a score by a third of a point at most, whoever causes it.
const NEGLIGIBLE: f64 = 1.0;
/// Every reading is above this.
const ALWAYS: f64 = -1.0;

/// Percent of time stalled. `total` is in microseconds.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Averages {
    pub avg10: f64,
    pub avg60: f64,
    pub avg300: f64,
    total: u64,
}

impl Averages {
    pub fn over(&self, window: Window) -> f64 {
        match window {
            Window::Avg10 => self.avg10,
            Window::Avg60 => self.avg60,
            Window::Avg300 => self.avg300,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Psi {
    pub some: Averages,
    pub full: Averages,
}

/// One reading of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// On the node's clock. It dates the kubelet's cached reading, not our request.
    pub time: Moment,
    pub cpu: Psi,
    pub memory: Psi,
    /// Zero in the short form of the Summary.
    pub io: Psi,
    /// The containers that wait for memory. Empty while the node has no memory pressure to speak of.
    pub stalling: Vec<Consumer>,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("the kubelet's answer is not a Summary: {0}")]
    Garbage(String),
    #[error("the kubelet reports no PSI; it needs Linux and the KubeletPSI feature gate")]
    Absent,
    #[error("the kubelet's PSI is all zero; the node needs cgroup v2 and a kernel booted with psi=1")]
    AllZero,
    #[error("the node does not run Linux, so it has no PSI, and is always open")]
    NotLinux,
}

#[derive(Deserialize)]
struct Outline {
    node: Node,
}

#[derive(Deserialize)]
struct Node {
    cpu: Option<Block>,
    memory: Option<Block>,
    io: Option<Block>,
}

#[derive(Deserialize)]
struct Consumers {
    node: System,
    #[serde(default)]
    pods: List<PodStats>,
}

#[derive(Deserialize)]
struct System {
    #[serde(default, rename = "systemContainers")]
    containers: List<ContainerStats>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Block {
    pub time: Option<Moment>,
    pub psi: Option<Psi>,
    usage_nano_cores: Option<u64>,
    pub usage_bytes: Option<u64>,
    pub available_bytes: Option<u64>,
    pub working_set_bytes: Option<u64>,
    pub rss_bytes: Option<u64>,
    pub major_page_faults: Option<u64>,
}

impl Block {
    pub fn cache(self) -> u64 {
        self.usage_bytes.unwrap_or(0).saturating_sub(self.rss_bytes.unwrap_or(0))
    }

    pub fn cores(self) -> Option<f64> {
        self.usage_nano_cores.map(|nanos| nanos as f64 / 1e9)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodStats {
    #[serde(default)]
    pod_ref: PodRef,
    #[serde(default)]
    pub containers: List<ContainerStats>,
    pub memory: Option<Block>,
    pub cpu: Option<Block>,
    pub io: Option<Block>,
}

impl PodStats {
    pub fn id(&self) -> Id {
        Id::new(&self.pod_ref.namespace, self.pod_ref.name.clone())
    }

    /// Whether it, or one of its containers, is at its memory limit.
    pub fn is_at_limit(&self) -> bool {
        self.containers.iter().map(|container| container.memory).chain([self.memory]).any(attribution::at_limit)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodRef {
    namespace: Name,
    name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ContainerStats {
    pub name: String,
    pub memory: Option<Block>,
}

fn read<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Unusable> {
    decode(json).map_err(|error| Unusable::Garbage(error.to_string()))
}

/// A kubelet writes the node first, and the pods after it are nine tenths of the text.
fn leading_node(json: &str) -> Option<Node> {
    let inside = json.trim().strip_prefix('{')?.strip_suffix('}')?;
    let value = inside.trim_start().strip_prefix("\"node\"")?.trim_start().strip_prefix(':')?;
    Node::deserialize(&mut serde_json::Deserializer::from_str(value)).ok()
}

/// How much of a Summary a policy needs.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// Otherwise the kubelet's shorter form will do.
    pub io: bool,
    /// The pods are read only with more memory pressure than this, since they are most of the work.
    pods_above: f64,
}

impl Default for Wanted {
    fn default() -> Self {
        Self::under(&PressurePolicySpec::default(), false)
    }
}

impl Wanted {
    /// `is_troubled` says that the node is Pressured or Stalled already.
    pub fn under(policy: &PressurePolicySpec, is_troubled: bool) -> Self {
        let full = &policy.gate.full;
        let negligible = full.memory.map_or(NEGLIGIBLE, |threshold| NEGLIGIBLE.min(threshold.0 * CLEAR_AT));
        let pods_above = if is_troubled { ALWAYS } else { negligible };
        Self { io: policy.score.weights.io.0 > 0.0 || full.io.is_some(), pods_above }
    }
}

pub fn sample(json: &str) -> Result<Sample, Unusable> {
    // A file can be cut short anywhere, so all of it is read.
    complete(read::<Outline>(json)?.node, json, 0.0)
}

/// Reads no more than is wanted.
pub fn polled(json: &str, wanted: Wanted) -> Result<Sample, Unusable> {
    let node = leading_node(json).map_or_else(|| read::<Outline>(json).map(|outline| outline.node), Ok)?;
    complete(node, json, wanted.pods_above)
}

fn complete(node: Node, json: &str, pods_above: f64) -> Result<Sample, Unusable> {
    let blocks = [node.cpu, node.memory, node.io].map(Option::unwrap_or_default);
    if blocks.iter().all(|block| block.psi.is_none()) {
        return Err(Unusable::Absent);
    }
    let all @ [cpu, memory, io] = blocks.map(|block| block.psi.unwrap_or_default());
    if all == [Psi::default(); 3] {
        return Err(Unusable::AllZero);
    }
    let readings =
        all.iter().flat_map(|psi| [psi.some, psi.full]).flat_map(|line| [line.avg10, line.avg60, line.avg300]);
    if let Some(wild) = readings.into_iter().find(|percent| !(0.0..=101.0).contains(percent)) {
        return Err(Unusable::Garbage(format!("{wild} is not a percentage")));
    }
    let time =
        blocks[1].time.or(blocks[0].time).ok_or_else(|| Unusable::Garbage("node.memory.time is missing".into()))?;

    let calm = [memory.some, memory.full].iter().all(|line| line.avg10.max(line.avg60).max(line.avg300) <= pods_above);
    let (mut stalling, mut pods) = (Vec::new(), Vec::new());
    if !calm {
        let all: Consumers = read(json)?;
        stalling = attribution::stalling(&all.pods, &all.node.containers);
        pods = all.pods.iter().map(PodUsage::new).collect();
    }
    let Block { usage_bytes, available_bytes, working_set_bytes, major_page_faults, .. } = blocks[1];
    let usage = Usage {
        capacity: available_bytes.unwrap_or(0).saturating_add(working_set_bytes.unwrap_or(0)),
        used: usage_bytes.unwrap_or(0),
        cache: blocks[1].cache(),
        available: available_bytes.unwrap_or(0),
        major_faults: major_page_faults,
        cores: blocks[0].cores(),
        pods,
    };
    Ok(Sample { time, cpu, memory, io, stalling, usage })
}

/// A pod's own `some.avg10` for cpu, memory and io, and the memory that it uses.
#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodReading {
    pub pod: String,
    #[serde(skip)]
    pub id: Id,
    pub cpu: f64,
    pub memory: f64,
    pub io: f64,
    pub memory_bytes: u64,
    /// Absent unless the caller knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_bytes: Option<u64>,
    pub at_limit: bool,
}

pub fn pod_readings(json: &str) -> Result<Vec<PodReading>, Unusable> {
    let some = |block: Option<Block>| block.and_then(|block| block.psi).unwrap_or_default().some.avg10;
    let reading = |pod: &PodStats| PodReading {
        pod: pod.id().to_string(),
        id: pod.id(),
        cpu: some(pod.cpu),
        memory: some(pod.memory),
        io: some(pod.io),
        memory_bytes: pod.memory.and_then(|memory| memory.usage_bytes).unwrap_or(0),
        requested_bytes: None,
        at_limit: pod.is_at_limit(),
    };
    Ok(read::<Consumers>(json)?.pods.iter().map(reading).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_reads_what_a_full_pass_would() {
        let shortage = include_str!("../../tests/data/kubelet/series/pod-at-own-limit.jsonl");
        for json in shortage.lines().chain([include_str!("../../tests/data/kubelet/summary.json")]) {
            assert!(leading_node(json).is_some());
            let (quick, mut full) = (polled(json, Wanted::default()).unwrap(), sample(json).unwrap());
            if full.memory.some.avg10.max(full.memory.some.avg60).max(full.memory.some.avg300) <= NEGLIGIBLE {
                full.stalling.clear();
                full.usage.pods.clear();
            }
            assert_eq!(quick, full);
        }
    }
}
