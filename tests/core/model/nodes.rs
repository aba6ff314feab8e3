//! The nodes of a live pool, and a scheduler that does not always choose as the core expects.

use serde_json::{Value, json};

use super::{
    World,
    facts::{Facts, GPU, Phase, Pod},
    require,
};
use crate::wire::timestamp;

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub cpus: u32,
    pub closed: bool,
}

impl Node {
    pub fn json(&self, index: usize) -> Value {
        let taints: Vec<_> =
            self.closed.then(|| json!({"key": "stallgate.dev/stalled", "effect": "NoSchedule"})).into_iter().collect();
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": format!("n{index}"), "uid": format!("n{index}")},
            "spec": {"taints": taints},
            "status": {"allocatable": {"cpu": self.cpus, GPU: 100, "pods": 110}},
        })
    }
}

impl Facts {
    fn open_nodes(&self) -> impl Iterator<Item = (usize, Node)> {
        self.pool.nodes.into_iter().flatten().enumerate().filter(|(_, node)| !node.closed)
    }

    /// Each open node, and the CPUs that its pods leave.
    fn free(&self) -> impl Iterator<Item = (usize, u32)> {
        let load = |index| self.total(|pod| pod.is_live() && pod.node == Some(index)).0;
        self.open_nodes().map(move |(index, node)| (index, node.cpus - load(index)))
    }

    /// Whether the open nodes, if empty, would take this many pods that add up to `cpus`.
    pub fn nodes_can_hold(&self, pods: usize, cpus: u32) -> bool {
        let seats = self.open_nodes().map(|(_, node)| node.cpus * pods as u32 / cpus);
        self.pool.nodes.is_none() || seats.sum::<u32>() >= pods as u32
    }
}

fn avoids(pod: &Pod, node: usize) -> bool {
    let required = &pod.json["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let fields = required["nodeSelectorTerms"][0]["matchFields"].as_array();
    fields.into_iter().flatten().any(|field| field["operator"] == "NotIn" && field["values"][0] == format!("n{node}"))
}

impl World {
    pub(super) fn schedule(&mut self) {
        for id in self.truth.ids(|pod| pod.phase == Phase::Pending && !pod.gated) {
            self.bind(id);
        }
    }

    /// Spreads some pods and packs others. Without a live pool there is one node, of any size.
    pub(super) fn bind(&mut self, id: usize) {
        let pod = &self.truth.pods[&id];
        let able = self.truth.free().filter(|(node, free)| *free >= pod.size.0 && !avoids(pod, *node));
        let chosen = able.max_by_key(|(_, free)| if id.is_multiple_of(3) { u32::MAX - free } else { *free });
        let Some(node) = chosen.map(|(node, _)| node).or(self.truth.pool.nodes.is_none().then_some(0)) else { return };
        self.note("bind", format!("p{id} to n{node}"));
        let at = timestamp(self.now);
        self.edit(id, |pod| {
            (pod.phase, pod.node) = (Phase::Running, Some(node));
            pod.json["spec"]["nodeName"] = format!("n{node}").into();
            pod.json["status"]["startTime"] = at.into();
        });
    }

    fn unplaced_cpus(&self) -> u32 {
        self.shown.total(|pod| self.is_charged(pod) && pod.node.is_none()).0
    }

    /// Whether one node has these CPUs free, wherever the pods that are on their way may land.
    pub(super) fn a_node_surely_has(&self, cpus: u32) -> bool {
        self.shown.free().any(|(_, free)| free >= cpus + self.unplaced_cpus())
    }

    pub(super) fn nodes_have_room_for(&self, pod: &Pod) -> Result<(), String> {
        if self.shown.pool.nodes.is_some() {
            let (free, unplaced): (Vec<_>, _) =
                (self.shown.free().map(|(_, free)| free).collect(), self.unplaced_cpus());
            require!(free.iter().any(|free| *free >= pod.size.0), "no node: p{} fits none of {free:?}", pod.id);
            let fits = unplaced + pod.size.0 <= free.iter().sum();
            require!(fits, "over live capacity: p{} with {free:?} CPUs free and {unplaced} on their way", pod.id);
        }
        Ok(())
    }
}
