//! One pass over a queue or a pool, which gives the units that may go, one by one.
//!
//! Claims that room was made for go first, then work that has started, then each queue's line in the order of their ranks.
//! Whatever does not fit yet may leave a reservation in the trial, against all that comes after it. Its room may be lent until it is needed.

use std::{iter::Peekable, sync::Arc};

use super::{
    accounts::Accounts,
    backlog::{Backlog, Lines},
    branch::is_guaranteed,
    heads::Heads,
    order::Tier,
    outsiders::Outsiders,
    reclaim::Nomination,
    scope::{is_halted, lineage_of, rules_of, usage_of},
    steps,
    timing::Timing,
    trial::{Checkpoint, Horizon, Misfit, Placement, Trial, reservation::Reservation},
    turns::Turns,
    unit::{Precedence, Unit},
};
use crate::api::meta::Id;

/// So many units of one queue that go on with started work can reserve room. More go when they fit.
const MOST_RESERVING: usize = 64;

/// A unit that may go now, and where.
pub(super) type Pick = (Arc<Unit>, Placement);

#[derive(Debug, Default)]
pub(super) struct Pass {
    /// The queues that have started work to go on with.
    started: Option<Vec<Id>>,
    turns: Turns,
}

/// What a pass looks at, beside its trial.
pub(super) struct Inputs<'a> {
    pub(super) backlog: &'a Backlog,
    pub(super) nominations: &'a [Nomination],
    pub(super) accounts: &'a Accounts,
    pub(super) heads: &'a mut Heads,
    pub(super) timing: &'a mut Timing,
    pub(super) outsiders: &'a mut Outsiders,
}

/// What came of giving one queue its turn.
enum Turn {
    Goes(Pick),
    /// Its head keeps room from all the queues after it.
    Reserves,
    /// Its head is within its guarantee, and keeps this room from the queues that borrow.
    KeepsFromBorrowers(Arc<Reservation>),
    /// It has no further part in this pass.
    Passes,
}

impl Pass {
    /// On a release, the trial is left with the reservations that the unit must be kept out of.
    pub(super) fn next(&mut self, trial: &mut Trial<'_>, inputs: &mut Inputs<'_>) -> Option<Pick> {
        let start = trial.checkpoint();
        let pick = next_owed_replacement(trial, inputs).or_else(|| next_claim(trial, inputs));
        let pick = pick.or_else(|| self.next_started(trial, inputs));
        let pick = pick.or_else(|| self.next_in_line(trial, inputs));
        let pick = pick.or_else(|| next_for_closed_node(trial, start, inputs))?;
        self.turns.released = Some(pick.0.queue.clone());
        inputs.timing.released(trial, &pick.0);
        Some(pick)
    }

    fn next_started(&mut self, trial: &mut Trial<'_>, inputs: &Inputs<'_>) -> Option<Pick> {
        let queues = self.started.get_or_insert_with(|| {
            let queues = inputs.backlog.started_in(trial.scope);
            queues.map(|(id, _)| id).filter(|id| !is_halted(trial.index, id)).cloned().collect()
        });
        let lines = || queues.iter().filter_map(|id| inputs.backlog.lines(id)).map(|lines| &lines.ahead);
        let mut fits = |unit: &Arc<Unit>| Some((unit.clone(), trial.fit(unit, Horizon::Now).ok()?));
        if let Some(pick) = lines().find_map(|line| line.find(|_| true, &mut fits)) {
            return Some(pick);
        }
        for unit in lines().flat_map(|line| line.iter().take(MOST_RESERVING)) {
            if unit.precedence != Precedence::Rollout && !inputs.is_nominated(unit) {
                reserve_for_started(trial, unit);
            }
        }
        None
    }

    fn next_in_line(&mut self, trial: &mut Trial<'_>, inputs: &mut Inputs<'_>) -> Option<Pick> {
        if !self.turns.something_fits(trial, inputs.backlog) {
            return None;
        }
        inputs.outsiders.reserve(trial);
        self.turns.rank(trial, inputs);
        // Each holds against the queues whose tiers come after these.
        let mut kept_from_borrowers: Vec<(Vec<Tier>, _)> =
            vec![(Vec::new(), inputs.heads.kept_for_returning_jobs(trial))];
        let (mut position, mut first_to_reserve) = (0, None);
        let mut may_have_passers = inputs.backlog.queues_of(trial.scope).peekable();
        while let Some((rank, id)) = self.turns.queue_at(trial, inputs, position) {
            let tiers = rank.tiers();
            for (_, reservation) in kept_from_borrowers.extract_if(.., |(keeper, _)| *keeper < tiers) {
                trial.reserve(reservation);
            }
            match take_turn(trial, inputs, &id, rank.is_owed()) {
                Turn::Goes(pick) => return Some(pick),
                Turn::Reserves => {
                    first_to_reserve.get_or_insert(id);
                    if !has_unreserved_room(trial, inputs.backlog) && !has_passer(trial, inputs, &mut may_have_passers)
                    {
                        break;
                    }
                }
                Turn::KeepsFromBorrowers(reservation) => kept_from_borrowers.push((tiers, reservation)),
                Turn::Passes => {
                    self.turns.remove(position);
                    continue;
                }
            }
            position += 1;
        }
        if let Some(first) = first_to_reserve.filter(|_| !trial.steps.were_interrupted()) {
            inputs.heads.keep_turn(&first);
        }
        None
    }
}

/// Whether any unit could still fit beside the reservations.
fn has_unreserved_room(trial: &Trial<'_>, backlog: &Backlog) -> bool {
    trial.top.is_none_or(|top| backlog.may_fit(top.name, &trial.room_in_pool(top.name)))
}

/// The same, with the room that they lend.
fn has_room_left(trial: &mut Trial<'_>, backlog: &Backlog) -> bool {
    let start = trial.checkpoint();
    trial.borrow(|_| true);
    let has_room = has_unreserved_room(trial, backlog);
    trial.roll_back(start);
    has_room
}

/// Whether any unit of these queues fits in lent room. Once all room is reserved, no other can go.
///
/// Later reservations only take room away. So a queue that has no such unit is dropped for the rest of the pass.
fn has_passer<'a>(
    trial: &mut Trial<'_>,
    inputs: &mut Inputs<'_>,
    queues: &mut Peekable<impl Iterator<Item = (&'a Id, &'a Lines)>>,
) -> bool {
    if !has_room_left(trial, inputs.backlog) {
        return false;
    }
    while let Some((id, lines)) = queues.peek() {
        let start = trial.checkpoint();
        let has_one = !is_halted(trial.index, id) && inputs.timing.shortest_passer(trial, id, &lines.line).is_some();
        trial.roll_back(start);
        if has_one {
            return true;
        }
        queues.next();
    }
    false
}

impl Inputs<'_> {
    fn is_nominated(&self, unit: &Unit) -> bool {
        self.nominations.iter().any(|nomination| nomination.order == unit.order)
    }

    fn reservation(
        &mut self,
        trial: &mut Trial<'_>,
        head: &Unit,
        misfit: &Misfit,
        is_owed: bool,
        stands_now: bool,
    ) -> Arc<Reservation> {
        let whole = self.heads.reservation(trial, head);
        let mut reservation = self.timing.reservation(trial, head, is_owed, whole, stands_now);
        if let Misfit::Pool { pool, .. } = misfit
            && trial.index.fleet().of_pool(pool).is_none()
        {
            reservation.end_at(pool);
        }
        Arc::new(reservation)
    }
}

/// A guaranteed replacement, in a service or a gang, whose room a claim from before its arrival would otherwise take.
fn next_owed_replacement(trial: &mut Trial<'_>, inputs: &Inputs<'_>) -> Option<Pick> {
    if inputs.nominations.is_empty() {
        return None;
    }
    let index = trial.index;
    for (id, lines) in inputs.backlog.started_in(trial.scope).filter(|(id, _)| !is_halted(index, id)) {
        let (guarantee, used) = (&rules_of(index, id).guarantee, &usage_of(index, id).totals.used);
        for unit in lines.ahead.iter().take(MOST_RESERVING).filter(|unit| unit.precedence != Precedence::Rollout) {
            let is_owed = |variant: &&Unit| is_guaranteed(guarantee, &used.clone().plus(&variant.cost), &variant.cost);
            if let Some(placement) =
                unit.variants(index).iter().filter(is_owed).find_map(|it| trial.fit(it, Horizon::Now).ok())
            {
                return Some((unit.clone(), placement));
            }
        }
    }
    None
}

/// A unit that the last reclaim made room for. Each that does not fit yet keeps that room.
fn next_claim(trial: &mut Trial<'_>, inputs: &Inputs<'_>) -> Option<Pick> {
    let (start, mut reservations) = (trial.checkpoint(), Vec::new());
    if !inputs.nominations.is_empty() {
        trial.drop_borrowed_holds();
    }
    for Nomination { queue, order, placement } in inputs.nominations {
        let unit = inputs.backlog.lines(queue).and_then(|lines| lines.get(order));
        let Some(unit) = unit.filter(|_| !is_halted(trial.index, queue)) else { continue };
        // Its victims were chosen for this flavor, and the room in another may be meant for someone else.
        let variant = unit.as_placed(trial.index, placement);
        if variant.flavors != placement.flavors {
            continue;
        }
        if trial.fit_sums(variant, Horizon::Now).is_ok() {
            let as_nominated = trial.still_fits(variant, placement, Horizon::Now).then(|| placement.clone());
            if let Some(placement) = trial.place(variant, Horizon::Now).or(as_nominated) {
                return Some((unit.clone(), placement));
            }
        }
        // It may have grown since, or one of its nodes may have closed.
        let has_lost_a_node = trial.needs_nodes(variant) && !trial.still_fits(variant, placement, Horizon::AllEnded);
        if has_lost_a_node || trial.fit_sums(variant, Horizon::AllEnded).is_err() {
            continue;
        }
        let reservation = Arc::new(trial.reservation_for(unit, placement));
        trial.reserve(reservation.clone());
        reservations.push(reservation);
    }
    // For all other work the holds are still in force.
    trial.roll_back(start);
    reservations.into_iter().for_each(|reservation| trial.reserve(reservation));
    None
}

/// A unit that may go to a closed node. No reservation holds against it, as none is for room there.
fn next_for_closed_node(trial: &mut Trial<'_>, unreserved: Checkpoint, inputs: &Inputs<'_>) -> Option<Pick> {
    if !trial.has_stalled_nodes() {
        return None;
    }
    trial.roll_back(unreserved);
    let index = trial.index;
    for (id, lines) in inputs.backlog.queues_of(trial.scope).filter(|(id, _)| !is_halted(index, id)) {
        trial.steps.spend(steps::PER_QUEUE);
        let quota = trial.quota_room(id, Horizon::Now);
        let mut fits = |unit: &Arc<Unit>| Some((unit.clone(), trial.fit_on_closed_nodes(unit)?));
        if let Some(pick) =
            lines.ahead.find(|_| true, &mut fits).or_else(|| lines.line.find(|cost| quota.admits(cost), fits))
        {
            return Some(pick);
        }
    }
    None
}

fn reserve_for_started(trial: &mut Trial<'_>, unit: &Unit) {
    let Ok(placement) = trial.fit(unit, Horizon::BatchEnded) else { return };
    let (mut reservation, unit) = (trial.reservation_for(unit, &placement), unit.as_placed(trial.index, &placement));
    // It waits for pods of its own queue, which give their room in the pool back too.
    if matches!(trial.fit_sums(unit, Horizon::Now), Err(Misfit::Quota(_))) {
        reservation = Reservation { quota: Some((unit.queue.clone(), (*unit.cost).clone())), ..Reservation::default() };
    }
    let gang = unit.first(trial.index).and_then(|first| trial.index.gang_of(first));
    if let Some(held) = gang.map(|gang| gang.held()) {
        reservation.take_off_pools(held);
        reservation.quota.iter_mut().for_each(|(_, quota)| quota.subtract(held));
    }
    trial.reserve(Arc::new(reservation));
}

/// The queue's head if it fits, else the shortest unit that ends before the head starts, else the first that fits beside it.
fn take_turn(trial: &mut Trial<'_>, inputs: &mut Inputs<'_>, id: &Id, is_owed: bool) -> Turn {
    trial.steps.spend(steps::PER_QUEUE);
    let (index, Some(lines)) = (trial.index, inputs.backlog.lines(id)) else { return Turn::Passes };
    let Some(head) = inputs.heads.find(trial, id, lines) else { return Turn::Passes };
    let misfit = match trial.fit(head, Horizon::Now) {
        Ok(placement) => return Turn::Goes((head.clone(), placement)),
        Err(misfit) => misfit,
    };
    if let Some(placement) = inputs.timing.fit_in_lent_room(trial, head) {
        return Turn::Goes((head.clone(), placement));
    }

    let awaited = inputs.heads.awaited_variant(index, head);
    let misfit = head.flavoring.as_ref().and_then(|_| trial.fit(awaited, Horizon::Now).err()).unwrap_or(misfit);
    // Once it may have victims, whatever passed it would only be the next of them.
    let (spec, reclaim_after) = (&rules_of(index, id).spec, lineage_of(index, id).settings.reclaim_after);
    let preempt_after = spec.preempt_after.filter(|_| lines.line.lowest_priority() < Some(head.order.priority.0));
    let patience = [Some(spec.overtake_for.0), reclaim_after.filter(|_| is_owed), preempt_after.map(|it| it.0)];
    let is_due = patience.into_iter().flatten().any(|patience| index.now().since(head.since) >= patience);
    let (start, has_room_kept) = (trial.checkpoint(), inputs.is_nominated(head));
    if is_due && !has_room_kept {
        let reservation = inputs.reservation(trial, head, &misfit, is_owed, true);
        trial.reserve(reservation);
    }
    if let Some(pick) = inputs.timing.shortest_passer(trial, id, &lines.line) {
        return Turn::Goes(pick);
    }
    let room = trial.room(id, Horizon::Now);
    let fits = |unit: &Arc<Unit>| Some((unit.clone(), trial.fit(unit, Horizon::Now).ok()?));
    if let Some(pick) = lines.line.find(|cost| room.admits(cost), fits) {
        return Turn::Goes(pick);
    }

    // A head that waits for its own queue's pods has no use for the others' room.
    let waits_for_others = misfit.is_of_shared_room()
        && trial.whole(trial.pools_of(id).first()).less(&usage_of(index, id).totals.used).admits(&awaited.cost)
        && !has_room_kept;
    if waits_for_others && is_due {
        return Turn::Reserves;
    }
    trial.roll_back(start);
    if waits_for_others && is_owed {
        return Turn::KeepsFromBorrowers(inputs.reservation(trial, head, &misfit, is_owed, false));
    }
    Turn::Passes
}
