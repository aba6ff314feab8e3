//! One pass over a queue or a pool, which gives the units that may go, one by one.
//!
//! Claims that room was made for go first, then work that has started, then each queue's line in the order of their ranks.
//! Whatever does not fit yet may leave a reservation in the trial, against all that comes after it. Its room may be lent until it is needed.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    accounts::Accounts,
    backlog::{Backlog, Lines},
    order::{Order, Rank, Standing, Tier, is_guaranteed},
    outsiders::Outsiders,
    reclaim::Nomination,
    scope::{is_paused, rules_of, usage_of},
    steps,
    timing::Timing,
    trial::{Checkpoint, Horizon, Misfit, Placement, Trial, reservation::Reservation},
    unit::{Precedence, Unit},
};
use crate::{
    api::{meta::Id, time::Moment},
    resources::limits::Limits,
};

/// So many units of one queue that go on with started work can reserve room. More go when they fit.
const MOST_RESERVING: usize = 64;

/// A unit that may go now, and where.
pub(super) type Pick = (Arc<Unit>, Placement);

/// What a leader remembers of each queue's head from one pass to the next.
#[derive(Debug, Default)]
pub(super) struct Heads {
    known: BTreeMap<Id, Head>,
    /// Until when a queue's unused guarantee is kept for a Job that was suspended whole.
    pub(super) returning: BTreeMap<Id, Moment>,
}

#[derive(Debug)]
struct Head {
    order: Order,
    /// Where it will fit. A reservation that moved about would never come to anything.
    placement: Placement,
    reserves: bool,
    /// It was the first of its pool to reserve room.
    keeps_turn: bool,
}

impl Heads {
    pub(super) fn forget(&mut self, queue: &Id) {
        self.known.remove(queue);
    }

    /// The first unit of the line that will fit once running work has ended. One that will not blocks nobody.
    pub(super) fn find<'b>(&mut self, trial: &mut Trial<'_>, id: &Id, lines: &'b Lines) -> Option<&'b Arc<Unit>> {
        let (room, known) = (trial.room(id, Horizon::BatchEnded), self.known.get(id));
        let mut will_fit = |unit: &'b Arc<Unit>| {
            trial.fit_sums(unit, Horizon::BatchEnded).ok()?;
            let known = known.filter(|known| known.order == unit.order);
            if known.is_some_and(|known| trial.still_fits(unit, &known.placement, Horizon::BatchEnded)) {
                return Some((unit, None));
            }
            let placement = trial.place(unit, Horizon::BatchEnded)?;
            let keeps_turn = known.is_some_and(|known| known.keeps_turn);
            Some((unit, Some(Head { order: unit.order.clone(), placement, reserves: false, keeps_turn })))
        };
        let first = lines.line.find(|cost| room.admits(cost), &mut will_fit)?;
        // Other users come to hold less as room is kept for a head, and their turn would waste that room.
        let reserving = known.filter(|known| known.reserves).and_then(|known| lines.line.get(&known.order));
        let keeps_turn = |unit: &&Arc<Unit>| {
            unit.share.is_some() && unit.share != first.0.share && unit.order.priority == first.0.order.priority
        };
        let (unit, new) = reserving.filter(keeps_turn).and_then(will_fit).unwrap_or(first);
        self.known.extend(new.filter(|_| !trial.steps.were_interrupted()).map(|head| (id.clone(), head)));
        Some(unit)
    }

    fn reservation(&mut self, trial: &mut Trial<'_>, unit: &Unit) -> Reservation {
        let Some(head) = self.known.get_mut(&unit.queue) else { return Reservation::default() };
        // By now other nodes may be nearer to having room than those that it first fitted.
        if !std::mem::replace(&mut head.reserves, true)
            && let Some(placement) = trial.place(unit, Horizon::BatchEnded)
        {
            head.placement = placement;
        }
        trial.reservation_for(unit, &head.placement)
    }
}

#[derive(Debug, Default)]
pub(super) struct Pass {
    /// The queues that have started work to go on with.
    started: Option<Vec<Id>>,
    /// The queues that may still release or reserve, by rank.
    ranked: Option<Vec<(Rank, Id)>>,
    /// The queue that released last, whose rank has changed.
    released: Option<Id>,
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
        self.released = Some(pick.0.queue.clone());
        inputs.timing.released(trial, &pick.0);
        Some(pick)
    }

    fn next_started(&mut self, trial: &mut Trial<'_>, inputs: &Inputs<'_>) -> Option<Pick> {
        let queues = self.started.get_or_insert_with(|| {
            let queues = inputs.backlog.queues_of(trial.scope).filter(|(_, lines)| !lines.ahead.is_empty());
            queues.map(|(id, _)| id).filter(|id| !is_paused(trial.index, id)).cloned().collect()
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
        if !self.something_fits(trial, inputs.backlog) {
            return None;
        }
        inputs.outsiders.reserve(trial);
        let whole = trial.pool.map(|pool| pool.whole()).unwrap_or_default();
        let ranked = self.rank(trial, inputs, &whole);
        let mut kept_from_borrowers = vec![inputs.heads.kept_for_returning_jobs(trial)];
        let (mut position, mut first_to_reserve) = (0, None);
        while let Some((rank, id)) = ranked.get(position) {
            if rank.tier != Tier::Owed {
                kept_from_borrowers.drain(..).for_each(|reservation| trial.reserve(reservation));
            }
            match take_turn(trial, inputs, id, rank.tier, &whole) {
                Turn::Goes(pick) => return Some(pick),
                Turn::Reserves => drop(first_to_reserve.get_or_insert(id.clone())),
                Turn::KeepsFromBorrowers(reservation) => kept_from_borrowers.push(reservation),
                Turn::Passes => {
                    ranked.remove(position);
                    continue;
                }
            }
            position += 1;
        }
        let first = first_to_reserve.filter(|_| !trial.steps.were_interrupted());
        if let Some(head) = first.and_then(|id| inputs.heads.known.get_mut(&id)) {
            head.keeps_turn = true;
        }
        None
    }

    /// Order and reservations only choose among units that fit. In a full pool none does, and they need not be worked out.
    fn something_fits(&self, trial: &mut Trial<'_>, backlog: &Backlog) -> bool {
        let (index, scope) = (trial.index, trial.scope);
        let mut has_fitting_unit = |id: &Id, asks_nodes: bool| {
            let (Some(lines), room) = (backlog.lines(id), trial.room(id, Horizon::Now)) else { return false };
            let has_nodes = |unit: &Arc<Unit>| (!asks_nodes || trial.has_node_for_each_shape(unit)).then_some(());
            !is_paused(index, id) && lines.line.find(|cost| room.admits(cost), has_nodes).is_some()
        };
        match &self.ranked {
            // After a release there is most often room for another, so asking the nodes twice would not pay.
            Some(ranked) => ranked.iter().any(|(_, id)| has_fitting_unit(id, false)),
            None => backlog.queues_of(scope).any(|(id, _)| has_fitting_unit(id, true)),
        }
    }

    fn rank(&mut self, trial: &mut Trial<'_>, inputs: &mut Inputs<'_>, whole: &Limits) -> &mut Vec<(Rank, Id)> {
        let (backlog, scope, released) = (inputs.backlog, trial.scope, self.released.take());
        let mut ranked_queue = |id: &Id| Some((rank_of(trial, inputs, id, whole)?, id.clone()));
        match (&mut self.ranked, released) {
            (Some(ranked), Some(id)) => {
                ranked.retain(|(_, other)| *other != id);
                if let Some(entry) = ranked_queue(&id) {
                    ranked.insert(ranked.partition_point(|other| *other < entry), entry);
                }
            }
            (Some(_), None) => {}
            (unranked, _) => {
                unranked.insert(backlog.queues_of(scope).filter_map(|(id, _)| ranked_queue(id)).collect()).sort()
            }
        }
        self.ranked.get_or_insert_default()
    }
}

impl Inputs<'_> {
    fn is_nominated(&self, unit: &Unit) -> bool {
        self.nominations.iter().any(|nomination| nomination.order == unit.order)
    }

    fn reservation(&mut self, trial: &mut Trial<'_>, head: &Unit, tier: Tier, stands_now: bool) -> Arc<Reservation> {
        let whole = self.heads.reservation(trial, head);
        Arc::new(self.timing.reservation(trial, head, tier, whole, stands_now))
    }
}

impl Heads {
    /// The unused guarantees of queues whose Jobs are on their way back. Lending those out would start a cycle of reclaims.
    fn kept_for_returning_jobs(&mut self, trial: &Trial<'_>) -> Arc<Reservation> {
        let (index, is_ours) = (trial.index, trial.scope.membership(trial.index));
        self.returning.retain(|_, until| *until > index.now());
        let unused = |id| rules_of(index, id).guarantee.less(&usage_of(index, id).totals.taken()).0;
        let pool = self.returning.keys().filter(|id| is_ours(id) && !is_paused(index, id)).map(unused).sum();
        Arc::new(Reservation { pool, ..Reservation::default() })
    }
}

/// A guaranteed replacement, in a service or a gang, whose room a claim from before its arrival would otherwise take.
fn next_owed_replacement(trial: &mut Trial<'_>, inputs: &Inputs<'_>) -> Option<Pick> {
    if inputs.nominations.is_empty() {
        return None;
    }
    let index = trial.index;
    for (id, lines) in inputs.backlog.queues_of(trial.scope).filter(|(id, _)| !is_paused(index, id)) {
        let (guarantee, used) = (&rules_of(index, id).guarantee, &usage_of(index, id).totals.used);
        for unit in lines.ahead.iter().take(MOST_RESERVING).filter(|unit| unit.precedence != Precedence::Rollout) {
            if is_guaranteed(guarantee, &used.clone().plus(&unit.cost), &unit.cost)
                && let Ok(placement) = trial.fit(unit, Horizon::Now)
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
        let Some(unit) = unit.filter(|_| !is_paused(trial.index, queue)) else { continue };
        if trial.fit_sums(unit, Horizon::Now).is_ok() {
            let as_nominated = trial.still_fits(unit, placement, Horizon::Now).then(|| placement.clone());
            if let Some(placement) = trial.place(unit, Horizon::Now).or(as_nominated) {
                return Some((unit.clone(), placement));
            }
        }
        // It may have grown since, or one of its nodes may have closed.
        let has_lost_a_node = trial.needs_nodes(unit) && !trial.still_fits(unit, placement, Horizon::AllEnded);
        if has_lost_a_node || trial.fit_sums(unit, Horizon::AllEnded).is_err() {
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
    trial.stalled_nodes().next()?;
    trial.roll_back(unreserved);
    let index = trial.index;
    for (id, lines) in inputs.backlog.queues_of(trial.scope).filter(|(id, _)| !is_paused(index, id)) {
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
    let mut reservation = trial.reservation_for(unit, &placement);
    // It waits for pods of its own queue, which give their room in the pool back too.
    if matches!(trial.fit_sums(unit, Horizon::Now), Err(Misfit::Quota(_))) {
        reservation = Reservation { quota: Some((unit.queue.clone(), (*unit.cost).clone())), ..Reservation::default() };
    }
    let gang = unit.first(trial.index).and_then(|first| trial.index.gang_of(first));
    if let Some(held) = gang.map(|gang| gang.held()) {
        reservation.pool.subtract(held);
        reservation.quota.iter_mut().for_each(|(_, quota)| quota.subtract(held));
    }
    trial.reserve(Arc::new(reservation));
}

/// `None` for a queue that can neither release nor reserve.
fn rank_of(trial: &mut Trial<'_>, inputs: &mut Inputs<'_>, id: &Id, whole: &Limits) -> Option<Rank> {
    trial.steps.spend(steps::PER_QUEUE);
    let (index, lines) = (trial.index, inputs.backlog.lines(id)?);
    let quota = trial.quota_room(id, Horizon::Now);
    lines.line.find(|cost| quota.admits(cost), Some).filter(|_| !is_paused(index, id))?;
    let (head, totals) = (inputs.heads.find(trial, id, lines)?, &usage_of(index, id).totals);
    let standing = Standing {
        used: &totals.used,
        taken: totals.taken(),
        past_share: inputs.accounts.past_share(id, whole, index.now()),
        head_cost: &head.cost,
        head_since: head.since,
        keeps_turn: inputs.heads.known.get(id).is_some_and(|known| known.keeps_turn),
    };
    Some(Rank::of(rules_of(index, id), &standing, whole))
}

/// The queue's head if it fits, else the shortest unit that ends before the head starts, else the first that fits beside it.
fn take_turn(trial: &mut Trial<'_>, inputs: &mut Inputs<'_>, id: &Id, tier: Tier, whole: &Limits) -> Turn {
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

    let waited = index.now().since(head.since);
    let reclaim_after = trial.pool.and_then(|pool| pool.pool.spec.reclaim_after).filter(|_| tier == Tier::Owed);
    let is_due = waited >= rules_of(index, id).spec.overtake_for.0 || reclaim_after.is_some_and(|it| waited >= it.0);
    let (start, has_room_kept) = (trial.checkpoint(), inputs.is_nominated(head));
    if is_due && !has_room_kept {
        let reservation = inputs.reservation(trial, head, tier, true);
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
    let waits_for_others = matches!(misfit, Misfit::Pool(_) | Misfit::Headroom(_) | Misfit::Nodes)
        && whole.less(&usage_of(index, id).totals.used).admits(&head.cost)
        && !has_room_kept;
    if waits_for_others && is_due {
        return Turn::Reserves;
    }
    trial.roll_back(start);
    if waits_for_others && tier == Tier::Owed {
        return Turn::KeepsFromBorrowers(inputs.reservation(trial, head, tier, false));
    }
    Turn::Passes
}
