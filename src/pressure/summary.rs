//! Reads a kubelet's `/stats/summary`.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    attribution::{self, Consumer},
    tracker::CLEAR_AT,
};
use crate::api::{
    meta::{List, decode},
    pressure_policy::{Gate, Window},
    time::Moment,
};

/// Memory pressure up to this moves a score by a third of a point at most, whoever causes it.
const NEGLIGIBLE: f64 = 1.0;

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
    pub cores_used: Option<f64>,
    /// The containers that wait for memory. Empty while the node has no memory pressure to speak of.
    pub stalling: Vec<Consumer>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("the kubelet's answer is not a Summary: {0}")]
    Garbage(String),
    #[error("the kubelet reports no PSI; it needs Linux and the KubeletPSI feature gate")]
    Absent,
    #[error("the kubelet's PSI is all zero; the node needs cgroup v2 and a kernel booted with psi=1")]
    AllZero,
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

/// `Other` is the type of a pod's cpu and io, which attribution has no use for.
#[derive(Deserialize)]
#[serde(bound = "Other: Deserialize<'de>")]
struct Consumers<Other> {
    node: System,
    #[serde(default)]
    pods: List<PodStats<Other>>,
}

#[derive(Deserialize)]
struct System {
    #[serde(default, rename = "systemContainers")]
    containers: List<ContainerStats>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Block {
    time: Option<Moment>,
    pub psi: Option<Psi>,
    usage_nano_cores: Option<u64>,
    pub usage_bytes: Option<u64>,
    pub available_bytes: Option<u64>,
    pub working_set_bytes: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodStats<Other = IgnoredAny> {
    #[serde(default)]
    pub pod_ref: PodRef,
    #[serde(default)]
    pub containers: List<ContainerStats>,
    pub memory: Option<Block>,
    cpu: Option<Other>,
    io: Option<Other>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodRef {
    pub namespace: String,
    pub name: String,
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

pub fn sample(json: &str) -> Result<Sample, Unusable> {
    // A file can be cut short anywhere, so all of it is read.
    complete(read::<Outline>(json)?.node, json, 0.0)
}

/// Reads the pods only if the node's memory pressure is enough for its cause to matter under `gate`.
pub fn polled(json: &str, gate: &Gate) -> Result<Sample, Unusable> {
    let negligible = gate.full.memory.map_or(NEGLIGIBLE, |threshold| NEGLIGIBLE.min(threshold.0 * CLEAR_AT));
    complete(
        leading_node(json).map_or_else(|| read::<Outline>(json).map(|outline| outline.node), Ok)?,
        json,
        negligible,
    )
}

fn complete(node: Node, json: &str, negligible: f64) -> Result<Sample, Unusable> {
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

    let calm = [memory.some, memory.full].iter().all(|line| line.avg10.max(line.avg60).max(line.avg300) <= negligible);
    let stalling = if calm {
        Vec::new()
    } else {
        read::<Consumers<_>>(json).map(|all| attribution::stalling(&all.pods, &all.node.containers))?
    };
    Ok(Sample {
        time,
        cpu,
        memory,
        io,
        cores_used: blocks[0].usage_nano_cores.map(|nanos| nanos as f64 / 1e9),
        stalling,
    })
}

/// A pod's own `some.avg10` for cpu, memory and io, and the memory that it uses.
#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodReading {
    pub pod: String,
    pub cpu: f64,
    pub memory: f64,
    pub io: f64,
    pub memory_bytes: u64,
    pub at_limit: bool,
}

pub fn pod_readings(json: &str) -> Result<Vec<PodReading>, Unusable> {
    let some = |block: Option<Block>| block.and_then(|block| block.psi).unwrap_or_default().some.avg10;
    let reading = |pod: &PodStats<Block>| PodReading {
        pod: format!("{}/{}", pod.pod_ref.namespace, pod.pod_ref.name),
        cpu: some(pod.cpu),
        memory: some(pod.memory),
        io: some(pod.io),
        memory_bytes: pod.memory.and_then(|memory| memory.usage_bytes).unwrap_or(0),
        at_limit: pod
            .containers
            .iter()
            .map(|container| container.memory)
            .chain([pod.memory])
            .any(attribution::at_limit),
    };
    Ok(read::<Consumers<_>>(json)?.pods.iter().map(reading).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_reads_what_a_full_pass_would() {
        let shortage = include_str!("../../tests/data/kubelet/series/pod-at-own-limit.jsonl");
        for json in shortage.lines().chain([include_str!("../../tests/data/kubelet/summary.json")]) {
            assert!(leading_node(json).is_some());
            let (quick, mut full) = (polled(json, &Gate::default()).unwrap(), sample(json).unwrap());
            if full.memory.some.avg10.max(full.memory.some.avg60).max(full.memory.some.avg300) <= NEGLIGIBLE {
                full.stalling.clear();
            }
            assert_eq!(quick, full);
        }
    }
}
