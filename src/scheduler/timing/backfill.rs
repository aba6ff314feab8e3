//! Gives a head's reservation a start time, and lends its room to work that will end before then.

use std::{sync::Arc, time::Duration};

use super::{Length, Timing, timeline::Timeline};
use crate::{
    api::{
        meta::Id,
        queue::{Backfill, Basis},
        time::Moment,
    },
    index::Index,
    scheduler::{
        backlog::line::Line,
        order::Passer,
        scope::{Scope, rules_of},
        trial::{Horizon, Misfit, Placement, Trial, reservation::Reservation},
        unit::Unit,
    },
};

/// A reserved start that lies further off than so many endings, or tries to place its unit, is taken to be there.
const MOST_ENDINGS: usize = 1000;
const MOST_PLACINGS: usize = 64;
/// So many heads of a pool get a start time of their own. Those after them take the last of these.
const MOST_TIMED: usize = 8;
/// So many heads of a pool lend their room. Each queue's turn goes through all loans, so without a bound a pass would be quadratic.
const MOST_LOANS: usize = 32;
/// So many kinds of unit, from the front of a line, are tried for lent room.
const MOST_CANDIDATES: usize = 1000;
/// In a line of so few kinds, their lengths are looked at before their sizes.
const FEW_KINDS: usize = 16;

/// Until when a reservation's room is lent.
#[derive(Clone, Debug)]
pub struct Loan {
    /// The queue whose head has reserved it.
    queue: Id,
    pub until: Moment,
    basis: Basis,
    allows_guesses: bool,
}

impl Loan {
    pub fn covers(&self, end: Moment, basis: Basis) -> bool {
        end <= self.until && (self.allows_guesses || basis == Basis::Deadlines)
    }
}

impl Timing {
    /// The reservation of a head that does not fit now. `whole` is what it keeps if nothing is known of time.
    ///
    /// If it `stands_now`, and is the trial's first with a time, it keeps only what the pods that end by then do not give back.
    /// A second one could not count on those pods too.
    pub(in crate::scheduler) fn reservation(
        &mut self,
        trial: &mut Trial<'_>,
        head: &Unit,
        is_owed: bool,
        whole: Reservation,
        stands_now: bool,
    ) -> Reservation {
        let (index, queue) = (trial.index, &head.queue);
        let allows_guesses = match rules_of(index, queue).spec.backfill {
            Backfill::None => return whole,
            Backfill::Deadlines => false,
            Backfill::Learned => !is_owed && self.overruns.allow_guesses(index, queue, &head.order),
        };
        let (earlier, last) = (trial.loans().count(), trial.loans().last().cloned());
        if earlier >= MOST_LOANS {
            return whole;
        }
        let (start, mut timeline) = (trial.checkpoint(), Timeline::new(index.now(), allows_guesses));
        let reached = (earlier < MOST_TIMED).then(|| self.run_until_it_fits(trial, &mut timeline, head)).flatten();
        let loan = |until, basis| Some(Loan { queue: queue.clone(), until, basis, allows_guesses });
        let reservation = match (reached, timeline.basis, last) {
            (Some(Some(placement)), Some(basis), None) if stands_now => {
                Reservation { loan: loan(timeline.clock, basis), ..trial.not_yet_freed(head, &placement) }
            }
            (Some(_), Some(basis), _) => Reservation { loan: loan(timeline.clock, basis), ..whole },
            // It does not fit beside the heads before it, so it starts no sooner than they do.
            (_, _, Some(last)) if allows_guesses || last.basis == Basis::Deadlines => {
                Reservation { loan: loan(last.until, last.basis), ..whole }
            }
            _ => whole,
        };
        trial.roll_back(start);
        // If the head has not started by then, its start is worked out anew, and more work may fit before that.
        reservation.loan.iter().for_each(|loan| trial.look_again_at(loan.until));
        reservation
    }

    /// `None` if pods with no known end are in its way, and `Some(None)` if the search was cut short.
    fn run_until_it_fits(
        &mut self,
        trial: &mut Trial<'_>,
        timeline: &mut Timeline,
        head: &Unit,
    ) -> Option<Option<Placement>> {
        let (own, scope) = (&Scope::Queue(head.queue.clone()), trial.scope);
        let (mut placings, mut lacks_nodes) = (0, false);
        for _ in 0..MOST_ENDINGS {
            let in_the_way = match trial.fit_sums(head, Horizon::Now) {
                Err(Misfit::Quota(_)) => own,
                Err(Misfit::Surge(_) | Misfit::LauncherShare(_) | Misfit::NoFlavor) => return None,
                Err(_) => scope,
                Ok(_) if lacks_nodes => scope,
                Ok(_) if placings == MOST_PLACINGS => break,
                Ok(_) => {
                    if let Some(placement) = trial.place(head, Horizon::Now) {
                        // What ends by then too leaves more room beside the head.
                        self.run_to_the_clock(trial, timeline, scope);
                        return Some(Some(placement));
                    }
                    (placings, lacks_nodes) = (placings + 1, true);
                    scope
                }
            };
            let ending = timeline.peek(self, trial, in_the_way)?;
            timeline.pass(trial, in_the_way, ending);
            lacks_nodes &= !trial.has_made_room(ending.pod, head);
        }
        Some(None)
    }

    fn run_to_the_clock(&mut self, trial: &mut Trial<'_>, timeline: &mut Timeline, scope: &Scope) {
        for _ in 0..MOST_ENDINGS {
            match timeline.peek(self, trial, scope) {
                Some(ending) if ending.at <= timeline.clock => timeline.pass(trial, scope, ending),
                _ => return,
            }
        }
    }

    /// When the unit would end if it started now, as far as that lets it borrow.
    fn end_if_started(&mut self, index: &Index, unit: &Unit) -> Option<(Moment, Basis)> {
        let (length, basis) = self.length_of(index, unit)?;
        let may_borrow = match rules_of(index, &unit.queue).spec.backfill {
            Backfill::Learned => true,
            Backfill::Deadlines => basis == Basis::Deadlines,
            Backfill::None => false,
        };
        // A launcher's pods would wait for the very room that it has borrowed, and nothing tells when a later stage ends.
        (may_borrow && !unit.is_staged() && !unit.first(index)?.pod.profile.is_launcher)
            .then(|| (index.now() + length, basis))
    }

    /// Whether the unit could borrow room that is lent for so long.
    pub(super) fn would_pass(&mut self, index: &Index, unit: &Unit, lent_for: Duration) -> bool {
        self.end_if_started(index, unit).is_some_and(|(end, _)| end <= index.now() + lent_for)
    }

    /// Where the unit fits with the room that is lent for as long as it runs. The trial is then left without those reservations.
    pub(in crate::scheduler) fn fit_in_lent_room(&mut self, trial: &mut Trial<'_>, unit: &Unit) -> Option<Placement> {
        trial.loans().next()?;
        let ((end, basis), start) = (self.end_if_started(trial.index, unit)?, trial.checkpoint());
        let has_borrowed = trial.borrow(|loan| loan.covers(end, basis));
        let placement = has_borrowed.then(|| trial.fit(unit, Horizon::Now).ok()).flatten();
        if placement.is_none() {
            trial.roll_back(start);
        }
        placement
    }

    /// `false` if no unit of the line would end by then.
    fn may_end_by(&mut self, index: &Index, line: &Line, by: Moment) -> bool {
        let kinds = line.kinds(FEW_KINDS + 1, |_| true);
        kinds.len() > FEW_KINDS
            || kinds.iter().any(|unit| self.end_if_started(index, unit).is_some_and(|(end, _)| end <= by))
    }

    /// The shortest unit of the line that fits in lent room.
    pub(in crate::scheduler) fn shortest_passer(
        &mut self,
        trial: &mut Trial<'_>,
        queue: &Id,
        line: &Line,
    ) -> Option<(Arc<Unit>, Placement)> {
        let (index, start) = (trial.index, trial.checkpoint());
        let latest = trial.loans().map(|loan| loan.until).max()?;
        // Freeing the lent room is the dear part, and most often no unit is short enough for it.
        if !self.may_end_by(index, line, latest) {
            return None;
        }
        trial.borrow(|_| true);
        let room = trial.room(queue, Horizon::Now);
        trial.roll_back(start);

        let mut passers = Vec::new();
        for unit in line.kinds(MOST_CANDIDATES, |cost| room.admits(cost)) {
            trial.steps.spend(1);
            let end = self.end_if_started(index, unit).filter(|(end, _)| *end <= latest);
            passers.extend(end.map(|(end, _)| (Passer::new(line.turn_of(unit), end), unit)));
        }
        passers.sort_by(|(a, _), (b, _)| a.cmp(b));
        passers.into_iter().find_map(|(_, unit)| Some((unit.clone(), self.fit_in_lent_room(trial, unit)?)))
    }

    /// The unit is released past the trial's reservations, in their room or beside it. Each of those counts on its guessed end.
    pub(in crate::scheduler) fn released(&mut self, trial: &Trial<'_>, unit: &Unit) {
        let Length::Like(likes) = &unit.length else { return };
        for loan in trial.loans().filter(|loan| loan.allows_guesses) {
            let guess = self.run_times.guess(trial.index, &unit.queue, likes).unwrap_or_default();
            self.overruns.passed(&loan.queue, unit.members().copied(), loan.until.max(trial.index.now() + guess));
        }
    }
}
