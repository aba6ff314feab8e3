//! How often each queue's workloads have been taken back. Events expire and stopped pods go, so the status keeps this.

use std::collections::HashMap;

use crate::{
    api::{
        meta::Id,
        queue::{MOST_TAKEN_BACK, TakenBack},
    },
    index::Index,
};

/// The lists that the stored statuses do not have yet.
#[derive(Debug, Default)]
pub(super) struct TakeBacks(HashMap<Id, Vec<TakenBack>>);

impl TakeBacks {
    /// The pods of one decision are stopped one by one, and count once together.
    pub(super) fn record(&mut self, index: &Index, queue: &Id, mut new: TakenBack) {
        let Some(stored) = index.catalog().queues.get(queue) else { return };
        let list = self.0.entry(queue.clone()).or_insert_with(|| stored.status.taken_back.clone());
        if let Some(at) = list.iter().position(|old| (&old.workload, &old.reason) == (&new.workload, &new.reason)) {
            if list[at].last >= new.last {
                return;
            }
            new.times = new.times.saturating_add(list.remove(at).times);
        }
        list.push(new);
        list.drain(..list.len().saturating_sub(MOST_TAKEN_BACK));
    }

    /// What the queue's status should list.
    pub(super) fn current(&mut self, index: &Index, queue: &Id) -> Vec<TakenBack> {
        let stored = index.catalog().queues.get(queue).map(|queue| &queue.status.taken_back);
        if stored.is_none_or(|stored| self.0.get(queue) == Some(stored)) {
            self.0.remove(queue);
        }
        self.0.get(queue).or(stored).cloned().unwrap_or_default()
    }
}
