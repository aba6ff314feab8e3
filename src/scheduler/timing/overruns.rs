//! Counts, for each head, the pods that passed it on a guess and then ran past its reserved start.
//!
//! Until such a pod is due, it is expected to end in time whatever its age. So the reserved start moves only for an overrun, or
//! for work that ran before the head reserved. Pods that were running when an overrun was counted are part of that overrun, since
//! they delay the head side by side.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    api::{meta::Id, time::Moment},
    index::{Index, pods::PodKey, timers::Timers},
    scheduler::order::Order,
};

/// After so many, nothing more passes that head on a guess.
const MOST_OVERRUNS: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Overruns {
    heads: BTreeMap<Id, Head>,
    /// The pods that have passed a head and still run.
    due: FxHashMap<PodKey, Moment>,
}

#[derive(Debug)]
struct Head {
    order: Order,
    overruns: usize,
    last_overrun: Moment,
    passed_by: Timers<PodKey>,
}

impl Overruns {
    pub(super) fn forget(&mut self, queue: &Id) {
        self.heads.remove(queue);
    }

    pub(super) fn pod_ended(&mut self, pod: PodKey) {
        self.due.remove(&pod);
    }

    pub(super) fn due(&self, pod: PodKey) -> Option<Moment> {
        self.due.get(&pod).copied()
    }

    /// Whether work may still pass the queue's head on a guess.
    pub(super) fn allow_guesses(&mut self, index: &Index, queue: &Id, order: &Order) -> bool {
        let new = || Head {
            order: order.clone(),
            overruns: 0,
            last_overrun: Moment::default(),
            passed_by: Timers::default(),
        };
        let head = self.heads.entry(queue.clone()).or_insert_with(new);
        if head.order != *order {
            *head = new();
        }
        while let Some(pod) = head.passed_by.pop_due(index.now()) {
            let running = index.pod(pod).filter(|entry| entry.standing.role.is_charged());
            if running.is_some_and(|entry| entry.charged_since() >= head.last_overrun) {
                (head.overruns, head.last_overrun) = (head.overruns + 1, index.now());
            }
        }
        head.overruns < MOST_OVERRUNS
    }

    /// The pods of one unit have passed the queue's head, and must end by `due`.
    pub(super) fn passed(&mut self, queue: &Id, pods: impl Iterator<Item = PodKey>, due: Moment) {
        let Some(head) = self.heads.get_mut(queue) else { return };
        for pod in pods {
            head.passed_by.set(&pod, Some(due));
            self.due.entry(pod).and_modify(|earlier| *earlier = due.min(*earlier)).or_insert(due);
        }
    }
}
