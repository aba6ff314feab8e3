//! When pods will end, and what follows from that: backfill, and forecasts.
//!
//! A pod's end is known from its deadline, or else guessed from the runs of its like. A guess only ever decides what starts.

pub mod backfill;
mod endings;
pub mod forecast;
mod overruns;
pub mod run_times;
mod timeline;

use std::time::Duration;

use self::{
    endings::Endings,
    overruns::Overruns,
    run_times::{Likes, RunTimes},
};
use super::{
    scope::{Scope, usage_of},
    unit::Unit,
};
use crate::{
    api::{meta::Id, queue::Basis, time::Moment},
    index::{
        Index,
        pods::{Entry, PodKey, Role},
        records::{DEFAULT_GRACE, Profile},
    },
};

#[derive(Debug, Default)]
pub struct Timing {
    pub run_times: RunTimes,
    endings: Endings,
    overruns: Overruns,
}

/// What tells how long a unit will run.
#[derive(Clone, Debug, Hash, PartialEq)]
pub enum Length {
    AtMost(Duration),
    Like(Likes),
    /// It has a service among its pods.
    Endless,
}

/// A pod may run on through its grace period. Every pod has the usual one, so only what it asks for beyond that counts.
fn longest_run(profile: &Profile) -> Option<Duration> {
    Some(profile.deadline?.saturating_add(profile.grace.saturating_sub(DEFAULT_GRACE)))
}

impl Length {
    pub(super) fn of(index: &Index, members: &[&Entry]) -> Self {
        let profiles = || members.iter().map(|entry| &*entry.pod.profile);
        match members.iter().find(|entry| entry.pod.profile.deadline.is_none()) {
            None => Self::AtMost(profiles().filter_map(longest_run).max().unwrap_or_default()),
            Some(_) if profiles().any(|it| it.is_service && it.deadline.is_none()) => Self::Endless,
            Some(entry) => Self::Like(Likes::of(index, &entry.standing.queue, &entry.pod.profile)),
        }
    }
}

impl Timing {
    pub(super) fn pod_ran(&mut self, index: &Index, queue: &Id, profile: &Profile, took: Duration) {
        if self.run_times.learn(index, queue, &Likes::of(index, queue, profile), took) {
            // Its other pods had no end so far.
            index.pods(&usage_of(index, queue).running).for_each(|entry| self.expect_end(index, entry));
        }
    }

    pub(super) fn pod_changed(&mut self, index: &Index, pod: PodKey) {
        match index.pod(pod).filter(|entry| entry.standing.role.is_charged()) {
            Some(entry) => self.expect_end(index, entry),
            None => self.overruns.pod_ended(pod),
        }
    }

    pub(super) fn queue_changed(&mut self, index: &Index, queue: &Id) {
        if index.catalog().queues.get(queue).is_none() {
            self.run_times.forget(queue);
        }
        [Scope::Queue(queue.clone()), Scope::of(index, queue)].iter().for_each(|scope| self.forget_scope(scope));
    }

    /// Nothing waits in the queue any more.
    pub(super) fn line_emptied(&mut self, queue: &Id) {
        self.overruns.forget(queue);
        self.forget_scope(&Scope::Queue(queue.clone()));
    }

    /// How long a unit that waits will run.
    pub fn length_of(&mut self, index: &Index, unit: &Unit) -> Option<(Duration, Basis)> {
        match &unit.length {
            Length::AtMost(length) => Some((*length, Basis::Deadlines)),
            Length::Like(likes) => Some((self.run_times.guess(index, &unit.queue, likes)?, Basis::History)),
            Length::Endless => None,
        }
    }

    /// When a charged pod will have ended. An end by history is always in the future.
    pub fn end_of(&mut self, index: &Index, entry: &Entry) -> Option<(Moment, Basis)> {
        let (pod, now, began) = (&entry.pod, index.now(), entry.charged_since());
        if entry.standing.lasts {
            return None;
        }
        if entry.standing.role == Role::Leaving {
            return Some((pod.deleting().unwrap_or(now + pod.profile.grace), Basis::Deadlines));
        }
        if let Some(longest) = longest_run(&pod.profile) {
            let overtime = pod.profile.grace.saturating_sub(DEFAULT_GRACE);
            return Some((pod.details().ends_by.map_or(began + longest, |end| end + overtime), Basis::Deadlines));
        }
        let likes = Likes::of(index, &entry.standing.queue, &pod.profile);
        let guessed = began + self.run_times.guess(index, &entry.standing.queue, &likes)?;
        // A pod that has run long is likely to run as long again.
        let end = guessed.max(now + now.since(began));
        let due = self.overruns.due(entry.key).filter(|due| *due > now);
        Some((due.map_or(end, |due| end.min(due)), Basis::History))
    }
}
