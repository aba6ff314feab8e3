//! The charges that have ended and that no status counts yet. Every replica keeps them, so that a new leader can bill
//! for pods that were gone before it took over.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    Index,
    event::Change,
    pods::{Entry, PodKey, Role, Standing},
    records::{Phase, Queue},
};
use crate::{
    api::{history::History, meta::Id, time::Moment},
    resources::amounts::Amounts,
};

const MOST_STINTS: usize = 20_000;
const MOST_DEPARTED: usize = 64;

#[derive(Debug)]
pub struct Stint {
    pub queue: Id,
    pub charge: Arc<Amounts>,
    pub from: Moment,
    pub until: Moment,
}

#[derive(Debug, Default)]
pub(super) struct Stints {
    by_end: BTreeMap<(Moment, PodKey), Stint>,
    /// The last Queues that were deleted from pools.
    departed: VecDeque<(Id, Arc<Queue>)>,
}

impl Index {
    pub fn stints(&self) -> impl Iterator<Item = &Stint> {
        self.stints.by_end.values()
    }

    pub fn departed_queues(&self) -> impl Iterator<Item = &(Id, Arc<Queue>)> {
        self.stints.departed.iter()
    }

    pub(super) fn queue_departed(&mut self, id: &Id, queue: &Queue) {
        let (queue, departed) = (Arc::new(queue.clone()), &mut self.stints.departed);
        departed.extend(queue.spec.pool.as_ref().map(|_| (id.clone(), queue.clone())));
        departed.drain(..departed.len().saturating_sub(MOST_DEPARTED));
        self.changes.push(Change::QueueGone(id.clone(), queue));
    }

    /// A pod that stood as `before` is charged no more.
    pub(super) fn charge_ended(&mut self, entry: &Entry, before: &Standing) {
        if self.pods.is_being_listed() {
            return self.ended_unseen(entry, before);
        }
        self.add_stint(entry, before, self.now);
        let has_run_its_course =
            before.role == Role::Running && entry.pod.phase != Phase::Live && entry.pod.node.is_some();
        if has_run_its_course && entry.pod.deleting().is_none() && !entry.pod.profile.is_service {
            let took = self.now.since(entry.charged_since());
            self.changes.push(Change::Ran(before.queue.clone(), entry.pod.profile.clone(), took));
        }
    }

    /// Only the pod itself can say when it ended.
    pub(super) fn ended_unseen(&mut self, entry: &Entry, standing: &Standing) {
        if let Some(finished) = entry.pod.details().finished {
            self.add_stint(entry, standing, finished.min(self.now));
        }
    }

    fn add_stint(&mut self, entry: &Entry, Standing { queue, charge, .. }: &Standing, until: Moment) {
        if queue.name.is_empty() || entry.pod.gate.is_some() {
            return;
        }
        let stint = Stint { queue: queue.clone(), charge: charge.clone(), from: entry.charged_since(), until };
        let (stints, catalog, ledger) = (&mut self.stints.by_end, &self.catalog, &self.ledger);
        stints.insert((until, entry.key), stint);
        let is_counted = |stint: &Stint| {
            let covers = |history: &Option<History>| history.as_ref().is_some_and(|it| it.through >= stint.until);
            let mut pools = ledger.pools_of(&stint.queue).iter().filter_map(|pool| catalog.pools.named(pool));
            catalog.queues.get(&stint.queue).is_some_and(|queue| covers(&queue.status.history))
                && pools.all(|pool| covers(&pool.status.history))
        };
        while stints.len() > MOST_STINTS || stints.values().next().is_some_and(is_counted) {
            stints.pop_first();
        }
    }
}
