//! Tells a container that thrashes at its own limit from a node that is short of memory.
//!
//! Both give the same reading for the node, and neither the node's nor the pod's `availableBytes` separates them.

use super::summary::{Block, ContainerStats, PodStats, Psi, Sample};

/// Below the 0.9 at which Memory QoS starts to throttle.
const AT_LIMIT: f64 = 0.85;
/// A container with room to spare that stalls this much is a victim of the node.
const BYSTANDER: f64 = 5.0;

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
            all.extend(consumer(
                pod.memory,
                pod_at_limit || pod.containers.iter().any(|container| at_limit(container.memory)),
            ));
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
