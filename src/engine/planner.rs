//! Events in, actions out.

use std::time::Duration;

use crate::{
    api::{
        Name,
        kind::Kind,
        time::{Moment, Span},
    },
    index::{Index, event::Event, shared::SharedIndex},
    plan::{self, notes::Narrator, status::Reporter},
    writes::action::{Action, Release, Write},
};

/// Starts as a follower, which keeps the index up to date and decides nothing.
#[derive(Debug, Default)]
pub struct Planner {
    index: SharedIndex,
    leading: Option<(Narrator, Reporter)>,
}

impl Planner {
    pub fn new(stale_after: Span) -> Self {
        let mut index = Index::default();
        index.fleet.stale_after = stale_after;
        Self { index: SharedIndex::new(index), leading: None }
    }

    pub fn index(&self) -> &SharedIndex {
        &self.index
    }

    fn with<T>(&self, now: Moment, work: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.index.write();
        index.now = now;
        work(&mut index)
    }

    pub fn observe(&mut self, event: Event, now: Moment) {
        self.with(now, |index| match event {
            Event::Put(object) => index.put(object),
            Event::Deleted(object) => index.delete(&object),
            Event::Listed(kind, objects) => index.replace(kind, objects),
            Event::PodListBegan => index.begin_pod_list(),
            Event::PodListEnded => index.end_pod_list(),
            Event::WorkloadApi(native) => index.serve_workloads(native),
            Event::Polled(name, poll) => index.fleet.observe(&index.catalog, &name, poll, now),
        })
    }

    /// Begins a term. What an earlier one had on its way is fenced off, and the list of pods that must follow tells its outcome.
    pub fn lead(&mut self, now: Moment) {
        self.with(now, Index::lead);
        self.leading = Some(Default::default());
    }

    /// Ends a term, and forgets all that only a leader knows.
    pub fn follow(&mut self) {
        self.leading = None;
    }

    /// Lets time pass in the index, and decides nothing. For a follower, and for a leader whose lists are not current.
    pub fn tick(&mut self, now: Moment) {
        let follows = self.leading.is_none();
        self.with(now, |index| {
            index.settle(now);
            follows.then(|| index.follow());
        });
    }

    /// One bounded cycle: releases, take-backs, and what Jobs wait for. Each release is charged before it is returned.
    pub fn cycle(&mut self, now: Moment) -> Vec<Action> {
        self.with(now, |index| plan::urgent(index, now))
    }

    /// When to run a cycle again, if nothing else happens first. It is not in the future while work is left.
    pub fn wake_at(&self) -> Option<Moment> {
        let index = self.index.read();
        if index.agenda.has_work() { Some(index.now) } else { index.agenda.next_reminder() }
    }

    /// A small batch of pods that have waited their `maxWait`. Empty when none has.
    pub fn expiries(&mut self, now: Moment) -> Vec<Write> {
        self.with(now, |index| {
            index.settle(now);
            let mut batches =
                index.catalog.ids(Kind::Queue).into_iter().map(|id| plan::expiry::fail_overdue(index, &id));
            batches.find(|writes| !writes.is_empty()).unwrap_or_default()
        })
    }

    /// When the next pod will have waited its `maxWait`.
    pub fn next_expiry(&self) -> Option<Moment> {
        let index = self.index.read();
        index.catalog.queues.iter().filter_map(|(id, _)| plan::expiry::first(&index, id)).min()
    }

    /// A small batch of Events and conditions that tell pods why they wait. Empty when there is nothing to say now.
    pub fn reasons(&mut self, now: Moment) -> Vec<Write> {
        self.leading.as_mut().map(|(narrator, _)| narrator.next(&mut self.index.write(), now)).unwrap_or_default()
    }

    /// A small batch of statuses. `None` when no object is due for a look.
    pub fn statuses(&mut self, now: Moment) -> Option<Vec<Write>> {
        self.leading.as_mut()?.1.next(&mut self.index.write(), now)
    }

    /// At most `most` writes of nodes' conditions and taints.
    pub fn verdicts(&mut self, now: Moment, most: usize) -> Vec<Write> {
        self.with(now, |index| plan::nodes::judge(index, now, most))
    }

    /// Whether the index still waits on this very release. The pod may have changed, and been charged for another.
    pub fn awaits(&self, release: &Release) -> bool {
        self.index.read().pod(&release.uid).is_some_and(|entry| {
            entry.pod.generation == release.generation && entry.releasing.is_some_and(|marks| marks.at == release.at)
        })
    }

    /// A release definitely failed, and the pod is unchanged. It must not hold quota, or be tried again in a tight loop.
    pub fn refused(&mut self, uid: &str, why: String, retry_in: Duration, now: Moment) {
        self.with(now, |index| plan::refused(index, uid, why, retry_in));
    }

    /// These pods could not be taken back. They count as running again, and others are tried for a while.
    pub fn spared(&mut self, uids: &[Name], retry_in: Duration, now: Moment) {
        self.with(now, |index| plan::spared(index, uids, retry_in));
    }
}
