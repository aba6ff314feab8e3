//! The pods that a gang or a service has lost, whose room is kept for their replacements.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use super::pods::PodKey;
use crate::{api::time::Moment, resources::amounts::Amounts};

/// When its time began to run, and a serial number.
type Since = (Moment, u64);

#[derive(Debug)]
struct Vacancy {
    charge: Arc<Amounts>,
    /// The lost pod, while that is still charged in its own right.
    leaving: Option<PodKey>,
}

#[derive(Debug, Default)]
pub(super) struct Vacancies {
    open: BTreeMap<Since, Vacancy>,
    leaving: HashMap<PodKey, Since>,
    /// The charges of the lost pods that are gone.
    held: Amounts,
    serial: u64,
}

impl Vacancies {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn held(&self) -> &Amounts {
        &self.held
    }

    pub(super) fn charges(&self) -> impl Iterator<Item = &Arc<Amounts>> {
        self.open.values().map(|vacancy| &vacancy.charge)
    }

    pub(super) fn add(&mut self, charge: Arc<Amounts>, leaving: Option<PodKey>, since: Moment) {
        self.serial += 1;
        match leaving {
            Some(pod) => drop(self.leaving.insert(pod, (since, self.serial))),
            None => self.held.add(&charge),
        }
        self.open.insert((since, self.serial), Vacancy { charge, leaving });
    }

    fn remove(&mut self, key: Since) -> Option<Arc<Amounts>> {
        let Vacancy { charge, leaving } = self.open.remove(&key)?;
        match leaving {
            Some(pod) => drop(self.leaving.remove(&pod)),
            None => self.held.subtract(&charge),
        }
        Some(charge)
    }

    /// The lost pod runs after all.
    pub(super) fn cancel(&mut self, pod: PodKey) {
        if let Some(key) = self.leaving.get(&pod).copied() {
            self.remove(key);
        }
    }

    /// The lost pod is charged no more, so its room is held. If its time has not begun to run, it has from `since`.
    pub(super) fn vacated(&mut self, pod: PodKey, since: Moment) {
        if let Some(key) = self.leaving.get(&pod).copied()
            && let Some(charge) = self.remove(key)
        {
            self.add(charge, None, key.0.min(since));
        }
    }

    /// Gives a pod the first vacancy that is no smaller than it is, if there is one.
    pub(super) fn fill(&mut self, charge: &Amounts) -> bool {
        let found = self.open.iter().find(|(_, vacancy)| charge.is_within(&vacancy.charge)).map(|(key, _)| *key);
        found.and_then(|key| self.remove(key)).is_some()
    }

    /// Gives up the one that has been open longest.
    pub(super) fn drop_oldest(&mut self) {
        if let Some(first) = self.open.keys().next().copied() {
            self.remove(first);
        }
    }

    pub(super) fn truncate(&mut self, most: usize) {
        while self.open.len() > most
            && let Some(last) = self.open.keys().next_back().copied()
        {
            self.remove(last);
        }
    }

    /// Ends those that have been open for `timeout`, and says when the next one will have.
    pub(super) fn expire(&mut self, timeout: Duration, now: Moment) -> Option<Moment> {
        while let Some(first) = self.open.keys().next().copied() {
            let end = first.0 + timeout;
            if end > now {
                return (end < Moment::NEVER).then_some(end);
            }
            self.remove(first);
        }
        None
    }
}
