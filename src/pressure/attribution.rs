//! Finds who is behind a node's memory stall.
//!
//! A container that thrashes at its own limit gives the node the same reading as a real shortage, and neither the node's nor
//! the pod's `availableBytes` separates the two. In a real one, the pod that causes it seldom stalls at all.

use super::summary::{Block, ContainerStats, PodStats, Psi, Sample};
use crate::api::{meta::Id, pressure_policy::Cause, time::Moment};

/// Below the 0.9 at which Memory QoS starts to throttle.
const AT_LIMIT: f64 = 0.85;
/// A container with room to spare that stalls this much is a victim of the node.
const BYSTANDER: f64 = 5.0;
/// A pod is no cause unless it is over its request by this share of the node's memory, or by so many bytes.
const LEAST_EXCESS: (f64, u64) = (0.02, 256 << 20);

/// What a node and its pods use. Memory is in bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub capacity: u64,
    /// The page cache included.
    pub used: u64,
    pub cache: u64,
    /// Free, or in files that have not been used lately.
    pub available: u64,
    pub major_faults: Option<u64>,
    pub cores: Option<f64>,
    /// Empty while the node has no pressure to speak of.
    pub pods: Vec<PodUsage>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodUsage {
    pub id: Id,
    pub working_set: u64,
    /// The files that it has in memory.
    pub cache: u64,
    /// The part of that which it has read more than once lately.
    pub active_cache: u64,
    /// Dated, as a pod's figures are refreshed at other times than the node's.
    pub major_faults: Option<(Moment, u64)>,
    pub cores: f64,
    /// The larger of its `full.avg10` for memory and for io.
    pub waits: f64,
    pub at_limit: bool,
}

impl PodUsage {
    pub(super) fn new(pod: &PodStats) -> Self {
        let memory = pod.memory.unwrap_or_default();
        let waits = |block: Option<Block>| block.and_then(|block| block.psi).unwrap_or_default().full.avg10;
        Self {
            id: pod.id(),
            working_set: memory.working_set_bytes.unwrap_or(0),
            cache: memory.cache(),
            active_cache: memory.working_set_bytes.unwrap_or(0).saturating_sub(memory.rss_bytes.unwrap_or(0)),
            major_faults: memory.time.zip(memory.major_page_faults),
            cores: pod.cpu.and_then(Block::cores).unwrap_or(0.0),
            waits: waits(pod.memory).max(waits(pod.io)),
            at_limit: pod.is_at_limit(),
        }
    }
}

/// The pods that are well over their memory requests, the furthest first. One whose request is not known is left out.
pub fn causes(usage: &Usage, request_of: impl Fn(&Id) -> Option<u64>) -> Vec<(&Id, Cause)> {
    let least = ((usage.capacity as f64 * LEAST_EXCESS.0) as u64).clamp(1, LEAST_EXCESS.1);
    let mut causes = Vec::new();
    for PodUsage { id, working_set, .. } in &usage.pods {
        let Some(requested_bytes) = request_of(id) else { continue };
        if working_set.saturating_sub(requested_bytes) >= least {
            causes.push((id, Cause { pod: id.to_string(), requested_bytes, used_bytes: *working_set }));
        }
    }
    causes.sort_by_key(|(id, cause)| (std::cmp::Reverse(cause.excess()), *id));
    causes
}

#[derive(Clone, Debug, PartialEq)]
pub struct Consumer {
    pub at_limit: bool,
    pub memory: Psi,
}

/// `availableBytes` exists only under a limit, and adds up to it with the working set.
pub(super) fn at_limit(memory: Option<Block>) -> bool {
    let Some(Block { usage_bytes: Some(usage), available_bytes: Some(available), working_set_bytes, .. }) = memory
    else {
        return false;
    };
    usage > 0 && usage as f64 >= AT_LIMIT * (available as f64 + working_set_bytes.unwrap_or(0) as f64)
}

pub(super) fn stalling(pods: &[PodStats], system: &[ContainerStats]) -> Vec<Consumer> {
    let consumer = |memory: Option<Block>, at_limit| Some(Consumer { at_limit, memory: memory?.psi? });
    let mut all = Vec::new();
    for pod in pods {
        let (pod_at_limit, before) = (at_limit(pod.memory), all.len());
        all.extend(
            pod.containers
                .iter()
                .filter_map(|container| consumer(container.memory, pod_at_limit || at_limit(container.memory))),
        );
        // A container's block sometimes lacks its PSI; then the pod's stands in.
        if all.len() == before {
            all.extend(consumer(pod.memory, pod.is_at_limit()));
        }
    }
    // `pods` is the sum of all pods, and is high exactly when the stall is self-inflicted.
    all.extend(
        system
            .iter()
            .filter(|container| container.name != "pods")
            .filter_map(|container| consumer(container.memory, false)),
    );
    all.retain(|consumer| {
        [consumer.memory.some, consumer.memory.full].iter().any(|line| line.avg10 + line.avg60 + line.avg300 > 0.0)
    });
    all
}

/// Whether containers at their own limit account for half of the node's `reading`, while no other suffers.
pub fn is_self_inflicted(sample: &Sample, reading: impl Fn(&Psi) -> f64) -> bool {
    let own: f64 =
        sample.stalling.iter().filter(|consumer| consumer.at_limit).map(|consumer| reading(&consumer.memory)).sum();
    let bystander = sample.stalling.iter().any(|consumer| !consumer.at_limit && reading(&consumer.memory) >= BYSTANDER);
    own > 0.0 && own >= reading(&sample.memory) / 2.0 && !bystander
}
