//! Lets time pass in a trial: its pods end one by one, each when it is expected to.

use std::collections::BTreeMap;

use super::{Timing, endings::Ending};
use crate::{
    api::{queue::Basis, time::Moment},
    scheduler::{scope::Scope, steps, trial::Trial},
};

pub(super) struct Timeline {
    pub(super) clock: Moment,
    /// The least sure of the endings so far. `None` until there has been one.
    pub(super) basis: Option<Basis>,
    with_guesses: bool,
    /// The last ending that was taken from each scope.
    last: BTreeMap<Scope, Option<Ending>>,
}

impl Timeline {
    pub(super) fn new(now: Moment, with_guesses: bool) -> Self {
        Self { clock: now, basis: None, with_guesses, last: BTreeMap::new() }
    }

    /// The pod of `scope` that ends next.
    pub(super) fn peek(&mut self, timing: &mut Timing, trial: &mut Trial<'_>, scope: &Scope) -> Option<Ending> {
        if !self.last.contains_key(scope) {
            trial.steps.spend(timing.list_endings(trial.index, scope));
            self.last.insert(scope.clone(), None);
        }
        timing.next_ending(trial.index, scope, *self.last.get(scope)?, self.with_guesses)
    }

    /// `ending` is what [`Self::peek`] gave for `scope`.
    pub(super) fn pass(&mut self, trial: &mut Trial<'_>, scope: &Scope, ending: Ending) {
        self.last.get_mut(scope).into_iter().for_each(|last| *last = Some(ending));
        self.advance(ending.at, ending.basis);
        trial.stop(ending.pod);
        trial.steps.spend(steps::PER_ENDING);
    }

    pub(super) fn advance(&mut self, to: Moment, basis: Basis) {
        (self.clock, self.basis) = (self.clock.max(to), self.basis.max(Some(basis)));
    }
}
