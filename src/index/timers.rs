//! At most one deadline for each subject.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use crate::api::time::Moment;

#[derive(Debug)]
pub struct Timers<K> {
    by_subject: BTreeMap<K, Moment>,
    by_time: BTreeSet<(Moment, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_subject: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> Timers<K> {
    /// Replaces the subject's deadline. `None` cancels it.
    pub fn set(&mut self, subject: &K, at: Option<Moment>) {
        if self.get(subject) == at {
            return;
        }
        if let Some(old) = self.by_subject.remove(subject) {
            self.by_time.remove(&(old, subject.clone()));
        }
        if let Some(at) = at {
            self.by_subject.insert(subject.clone(), at);
            self.by_time.insert((at, subject.clone()));
        }
    }

    pub fn get(&self, subject: &K) -> Option<Moment> {
        self.by_subject.get(subject).copied()
    }

    pub fn next(&self) -> Option<Moment> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn len(&self) -> usize {
        self.by_time.len()
    }

    /// The deadline and subject that follow `last`, or else the first.
    pub fn after(&self, last: Option<(Moment, K)>) -> Option<(Moment, K)> {
        self.by_time.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next().cloned()
    }

    /// Every subject once: those after `last`, and then the others.
    pub fn subjects_after(&self, last: Option<K>) -> impl Iterator<Item = &K> {
        let later = self.by_subject.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        later.chain(&self.by_subject).map(|(subject, _)| subject).take(self.len())
    }

    /// Takes the earliest subject whose deadline has come.
    pub fn pop_due(&mut self, now: Moment) -> Option<K> {
        self.next().filter(|at| *at <= now)?;
        let (_, subject) = self.by_time.pop_first()?;
        self.by_subject.remove(&subject);
        Some(subject)
    }
}
