//! The charged pods of a scope, in the order of their ends. That is kept only for scopes that are asked about.

use std::{collections::BTreeMap, time::Duration};

use super::Timing;
use crate::{
    api::{queue::Basis, time::Moment},
    index::{
        Index,
        pods::{Entry, PodKey},
        timers::Timers,
    },
    scheduler::scope::{Scope, usage_of},
};

/// Pods that have ended are dropped as they are met. Once a list is this much too long, it is made anew.
const SLACK: usize = 256;

/// Guesses change with age and with each run that ends. So many are made anew, in turn, when a list is asked for.
const GUESSES_AT_ONCE: usize = 256;
/// They are in whole seconds, so making them anew more often would tell little.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

pub(super) type Endings = BTreeMap<Scope, Ends>;

#[derive(Debug, Default)]
pub(super) struct Ends {
    by_deadline: Timers<PodKey>,
    by_history: Timers<PodKey>,
    most: usize,
    /// When guesses were last made anew, and for which pod last.
    renewed: (Moment, Option<PodKey>),
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Ending {
    pub(super) at: Moment,
    pub(super) pod: PodKey,
    pub(super) basis: Basis,
}

impl Ends {
    fn set(&mut self, pod: PodKey, end: Option<(Moment, Basis)>) {
        let by = |wanted| end.filter(|(_, basis)| *basis == wanted).map(|(at, _)| at);
        self.by_deadline.set(&pod, by(Basis::Deadlines));
        self.by_history.set(&pod, by(Basis::History));
    }

    fn after(&self, last: Option<Ending>, with_guesses: bool) -> Option<Ending> {
        let first = |ends: &Timers<PodKey>, basis| {
            ends.after(last.map(|last| (last.at, last.pod))).map(|(at, pod)| Ending { at, pod, basis })
        };
        let guessed = first(&self.by_history, Basis::History).filter(|_| with_guesses);
        first(&self.by_deadline, Basis::Deadlines).into_iter().chain(guessed).min()
    }
}

impl Timing {
    pub(in crate::scheduler) fn forget_scope(&mut self, scope: &Scope) {
        self.endings.remove(scope);
    }

    pub(super) fn expect_end(&mut self, index: &Index, entry: &Entry) {
        if self.endings.is_empty() {
            return;
        }
        let queue = &entry.standing.queue;
        let pool = usage_of(index, queue).lineage.top().cloned().map(Scope::Pool);
        for scope in pool.into_iter().chain([Scope::Queue(queue.clone())]) {
            let end = self.endings.contains_key(&scope).then(|| self.end_of(index, entry));
            if let Some((ends, end)) = self.endings.get_mut(&scope).zip(end) {
                ends.set(entry.key, end);
                if ends.by_deadline.len() + ends.by_history.len() > ends.most {
                    self.forget_scope(&scope);
                }
            }
        }
    }

    /// Brings the scope's list up to date, and says how many pods that took.
    pub(super) fn list_endings(&mut self, index: &Index, scope: &Scope) -> usize {
        let mut pods = Vec::new();
        let mut ends = self.endings.remove(scope).unwrap_or_else(|| {
            pods.extend(scope.queues(index).into_iter().flat_map(|id| &usage_of(index, id).running));
            Ends { most: 2 * pods.len() + SLACK, ..Ends::default() }
        });
        pods.extend(std::iter::from_fn(|| ends.by_history.pop_due(index.now())));
        if ends.renewed.0 + RENEWAL_PAUSE <= index.now() {
            pods.extend(ends.by_history.subjects_after(ends.renewed.1).take(GUESSES_AT_ONCE));
            ends.renewed = (index.now(), pods.last().copied());
        }
        for pod in &pods {
            let charged = index.pod(*pod).filter(|entry| entry.standing.role.is_charged());
            ends.set(*pod, charged.and_then(|entry| self.end_of(index, entry)));
        }
        self.endings.insert(scope.clone(), ends);
        pods.len()
    }

    /// The ending after `last`, in a scope that has been listed.
    pub(super) fn next_ending(
        &mut self,
        index: &Index,
        scope: &Scope,
        last: Option<Ending>,
        with_guesses: bool,
    ) -> Option<Ending> {
        let (ends, is_ours) = (self.endings.get_mut(scope)?, scope.membership(index));
        loop {
            let ending = ends.after(last, with_guesses)?;
            let standing = index.pod(ending.pod).map(|entry| &entry.standing);
            if standing.is_some_and(|it| it.role.is_charged() && is_ours(&it.queue)) {
                return Some(ending);
            }
            ends.set(ending.pod, None);
        }
    }
}
