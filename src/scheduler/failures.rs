//! The pods whose release fails. Such a pod is charged for as long as an attempt could land, so only this shows that it waits.

use std::{collections::BTreeMap, time::Duration};

use super::{Scheduler, backlog::obstacles::Obstacle};
use crate::{
    api::{meta::Id, time::Moment},
    index::{
        Index,
        pods::{Entry, PodKey},
        timers::Timers,
    },
};

/// Longer than the time from one failure of a pod's release to the next.
const REMEMBERED_FOR: Duration = Duration::from_secs(90);

#[derive(Debug, Default)]
pub(super) struct Failures {
    by_queue: BTreeMap<Id, BTreeMap<PodKey, Obstacle>>,
    ends: Timers<(Id, PodKey)>,
}

impl Scheduler {
    pub fn release_failed(&mut self, entry: &Entry, why: Obstacle, now: Moment) {
        let Failures { by_queue, ends } = &mut self.failures;
        while let Some((queue, pod)) = ends.pop_due(now) {
            if by_queue.get_mut(&queue).is_some_and(|pods| pods.remove(&pod).is_some() && pods.is_empty()) {
                by_queue.remove(&queue);
            }
        }
        let queue = &entry.standing.queue;
        by_queue.entry(queue.clone()).or_default().insert(entry.key, why);
        ends.set(&(queue.clone(), entry.key), Some(now + REMEMBERED_FOR));
        self.backlog.hindered.push(entry.key);
        self.changed_queues.push(queue.clone());
    }

    /// Why the pod's release has failed, if that is being tried again or is about to be.
    pub fn failure_of(&self, index: &Index, entry: &Entry) -> Option<&Obstacle> {
        let why = self.failures.by_queue.get(&entry.standing.queue)?.get(&entry.key)?;
        let is_recent = self.failures.ends.get(&(entry.standing.queue.clone(), entry.key))? > index.now();
        let is_paused = || matches!(self.backlog.obstacles.of(index, entry), Some(Obstacle::Refused(_)));
        (is_recent && (entry.releasing.is_some() || is_paused())).then_some(why)
    }

    /// The pods of a queue that have such a failure.
    pub fn failing_in<'a>(&self, index: &'a Index, queue: &Id) -> Vec<&'a Entry> {
        let known = index.pods(self.failures.by_queue.get(queue).into_iter().flat_map(BTreeMap::keys));
        known.filter(|entry| self.failure_of(index, entry).is_some()).collect()
    }
}
