//! The documented rules, recomputed from nothing each time.
//!
//! A decision is judged on what the leader had been shown, and its effect on the truth. Where the rules leave a choice,
//! such as how much a gang that has lost members holds, a bound is taken that excuses every permitted one.

mod backlog;
mod idle;
mod nodes;
mod progress;
mod releases;
mod time;
mod victims;

pub use self::{
    progress::Clocks,
    victims::{Means, Victims},
};
use super::{
    World,
    facts::{Owner, Phase, Pod, Size, Work},
};

impl World {
    /// Whether the leader may count the pod against its queue.
    pub(super) fn is_charged(&self, pod: &Pod) -> bool {
        pod.is_released() || self.sent.contains_key(&pod.id)
    }

    /// Whether it must. A pod whose end nothing confirms stops counting when a ResourceQuota would stop.
    fn is_surely_charged(&self, pod: &Pod) -> bool {
        self.is_charged(pod) && pod.counts_until.is_none_or(|until| self.now < until)
    }

    /// Whether it still may, a second after that.
    fn may_be_charged(&self, pod: &Pod) -> bool {
        let is_written_off = |until| self.shown.is_on_dead_node(pod) && self.now > until + super::seconds(1);
        self.is_charged(pod) && !pod.counts_until.is_some_and(is_written_off)
    }

    /// A service's pod is made again, however it ends.
    fn has_done_its_work(&self, pod: &Pod) -> bool {
        pod.phase == Phase::Succeeded && self.work_of(pod).owner != Owner::Service
    }

    fn work_of(&self, pod: &Pod) -> &Work {
        &self.works[pod.work].work
    }

    fn shown_of(&self, work: usize, wanted: impl Fn(&Pod) -> bool) -> Vec<&Pod> {
        self.shown.select(|pod| pod.work == work && wanted(pod))
    }

    /// Whether the pod may be one that does not end by itself.
    fn may_last(&self, pod: &Pod) -> bool {
        let work = self.work_of(pod);
        self.is_charged(pod) && (work.owner == Owner::Service || work.is_launcher || !pod.is_running() || !pod.ready)
    }

    /// Whether it is of no use to wait for the pod: it is a service, or a launcher whose own pods wait.
    fn surely_lasts(&self, pod: &Pod) -> bool {
        let is_launched = |other: &Pod| self.work_of(other).owner == Owner::Launcher(pod.work);
        let waits =
            || !self.shown.ids(|other| is_launched(other) && other.is_active() && !self.is_charged(other)).is_empty();
        let progress = &self.works[pod.work];
        let may_be_stopping = progress.taken_back && self.now <= progress.heard + backlog::COMEBACK;
        pod.is_running() && pod.ready && !may_be_stopping && (progress.work.owner == Owner::Service || waits())
    }

    /// Whether this much is within the queue's quota and its pool's capacity, were both empty.
    fn is_within_caps(&self, queue: usize, size: Size) -> bool {
        size.within(self.shown.queues[queue].quota) && size.within(self.shown.pool_of(queue).capacity)
    }
}
