//! A write is planned again until the watch shows its effect. This keeps it from being sent twice meanwhile.

use crate::{api::time::Moment, index::timers::Timers};

#[derive(Debug)]
pub(super) struct Throttle<K>(Timers<K>);

impl<K> Default for Throttle<K> {
    fn default() -> Self {
        Self(Timers::default())
    }
}

impl<K: Clone + Ord> Throttle<K> {
    /// Takes the subject's turn, unless it is barred, and bars it until `until`.
    pub(super) fn take_turn(&mut self, subject: &K, now: Moment, until: Moment) -> bool {
        while self.0.pop_due(now).is_some() {}
        let is_free = self.0.get(subject).is_none();
        if is_free {
            self.0.set(subject, Some(until));
        }
        is_free
    }

    /// The turn was not used after all.
    pub(super) fn give_back(&mut self, subject: &K) {
        self.0.set(subject, None);
    }
}
