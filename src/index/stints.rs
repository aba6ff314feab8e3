//! The charges that have ended and that no Queue's status counts yet. Every replica keeps them, so that a new leader can bill
//! for pods that were gone before it took over.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Index,
    event::Change,
    pods::{Entry, PodKey, Role, Standing},
    records::Phase,
};
use crate::{
    api::{meta::Id, time::Moment},
    resources::amounts::Amounts,
};

const MOST_STINTS: usize = 20_000;

#[derive(Debug)]
pub struct Stint {
    pub queue: Id,
    pub charge: Arc<Amounts>,
    pub from: Moment,
    pub until: Moment,
}

/// By their ends.
#[derive(Debug, Default)]
pub(super) struct Stints(BTreeMap<(Moment, PodKey), Stint>);

impl Index {
    pub fn stints(&self) -> impl Iterator<Item = &Stint> {
        self.stints.0.values()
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
        let (stints, queues) = (&mut self.stints.0, &self.catalog.queues);
        stints.insert((until, entry.key), stint);
        let is_counted = |stint: &Stint| {
            let history = queues.get(&stint.queue).and_then(|queue| queue.status.history.as_ref());
            history.is_some_and(|history| history.through >= stint.until)
        };
        while stints.len() > MOST_STINTS || stints.values().next().is_some_and(is_counted) {
            stints.pop_first();
        }
    }
}
