//! What fits on the nodes of a live pool. Only their CPUs can run short.

use super::backlog::Unit;
use crate::model::{
    World,
    facts::{Health, Node, Owner, Pod},
    require,
};

impl World {
    /// Each open node of the queue's pool, and the CPUs that are free on it beside the pods that `stay`.
    pub(super) fn free(&self, queue: usize, stays: impl Fn(&Pod) -> bool) -> Vec<(Node, u32)> {
        let is_usable = |node: &Node| Some(node.pool) == self.shown.queues[queue].pool && node.health == Health::Open;
        let load = |index| self.shown.total(|pod| pod.is_live() && pod.node == Some(index) && stays(pod)).0;
        let nodes = self.shown.nodes.iter().enumerate().filter(|(_, node)| is_usable(node));
        nodes.map(|(index, node)| (*node, node.cpus.saturating_sub(load(index)))).collect()
    }

    /// Whether the open nodes would take the unit beside the pods that `stay`. All its pods are of one size.
    pub(super) fn fits_nodes(&self, queue: usize, unit: &Unit, stays: impl Fn(&Pod) -> bool) -> bool {
        self.nodes_take(queue, unit.work, unit.pods.len(), stays)
    }

    pub(super) fn nodes_take(&self, queue: usize, work: usize, pods: usize, stays: impl Fn(&Pod) -> bool) -> bool {
        if !self.shown.pool_of(queue).live {
            return true;
        }
        let (work, free) = (&self.works[work].work, self.free(queue, stays));
        let takes = |rack: usize| {
            let nodes = free.iter().filter(|(node, _)| !work.in_one_rack || node.rack == rack);
            nodes.map(|(_, free)| free / work.size.0).sum::<u32>() as usize >= pods
        };
        free.iter().any(|(node, _)| takes(node.rack))
    }

    /// The most CPUs that may be on their way to the pool's nodes. A pod that no node takes holds no room on one.
    pub(super) fn arriving_cpus(&self, queue: usize) -> u32 {
        let is_arriving = |pod: &Pod| self.is_charged(pod) && pod.node.is_none() && !pod.unschedulable;
        self.shown.total(|pod| self.shown.share_a_pool(queue, pod.queue) && is_arriving(pod)).0
    }

    /// Whether it is a service's pod that only a stalled node is large enough for. It may be let onto that.
    fn is_locked_out(&self, pod: &Pod) -> bool {
        let has_one = |health| {
            let is_of_pool = |node: &&Node| Some(node.pool) == self.shown.queues[pod.queue].pool;
            self.shown.nodes.iter().filter(is_of_pool).any(|node| node.health == health && node.cpus >= pod.size.0)
        };
        self.work_of(pod).owner == Owner::Service && has_one(Health::Stalled) && !has_one(Health::Open)
    }

    pub(super) fn nodes_have_room_for(&self, pod: &Pod) -> Result<(), String> {
        if !self.shown.pool_of(pod.queue).live {
            return Ok(());
        }
        if self.is_locked_out(pod) {
            return Ok(());
        }
        let free: Vec<_> =
            self.free(pod.queue, |other| self.is_surely_charged(other)).iter().map(|(_, free)| *free).collect();
        let fits = |pod: &Pod| free.iter().any(|free| *free >= pod.size.0);
        require!(fits(pod), "no node: p{} fits none of {free:?}", pod.id);
        let is_expected = |other: &Pod| {
            let is_on_its_way =
                self.is_charged(other) && other.is_active() && other.node.is_none() && !other.unschedulable;
            let timeout = self.shown.queues[other.queue].start_timeout;
            let is_in_time = self.expected.get(&other.id).is_some_and(|since| self.now < *since + timeout);
            is_on_its_way && is_in_time && !self.works[other.work].taken_back && fits(other)
        };
        let arriving =
            self.shown.total(|other| self.shown.share_a_pool(pod.queue, other.queue) && is_expected(other)).0;
        let has_room = arriving + pod.size.0 <= free.iter().sum();
        require!(has_room, "over live capacity: p{} with {free:?} CPUs free and {arriving} on their way", pod.id);
        Ok(())
    }
}
