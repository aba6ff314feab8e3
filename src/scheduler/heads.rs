//! Each queue's head: the first unit of its line that will ever fit, and the room that it waits for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use super::{
    backlog::Lines,
    order::Order,
    scope::{is_halted, lineage_of, rules_of, usage_of},
    trial::{Horizon, Placement, Trial, reservation::Reservation},
    unit::Unit,
};
use crate::{
    api::{Name, meta::Id, time::Moment},
    index::Index,
};

/// What a leader remembers of each queue's head from one pass to the next.
#[derive(Debug, Default)]
pub(super) struct Heads {
    known: HashMap<Id, Head>,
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

    /// The variant of a head whose room it waits for.
    pub(super) fn awaited_variant<'u>(&self, index: &Index, head: &'u Unit) -> &'u Unit {
        self.known.get(&head.queue).map_or(head, |known| head.as_placed(index, &known.placement))
    }

    pub(super) fn keeps_turn(&self, queue: &Id) -> bool {
        self.known.get(queue).is_some_and(|head| head.keeps_turn)
    }

    pub(super) fn keep_turn(&mut self, queue: &Id) {
        self.known.get_mut(queue).into_iter().for_each(|head| head.keeps_turn = true);
    }

    /// The pools that have a queue beneath them which keeps its turn.
    pub(super) fn pools_that_keep_a_turn(&self, index: &Index) -> BTreeSet<Name> {
        let queues = self.known.iter().filter(|(_, head)| head.keeps_turn);
        queues.flat_map(|(id, _)| &lineage_of(index, id).pools).cloned().collect()
    }

    pub(super) fn reservation(&mut self, trial: &mut Trial<'_>, unit: &Unit) -> Reservation {
        let Some(head) = self.known.get_mut(&unit.queue) else { return Reservation::default() };
        // By now other nodes may be nearer to having room than those that it first fitted.
        if !std::mem::replace(&mut head.reserves, true)
            && let Some(placement) = trial.place(unit, Horizon::BatchEnded)
        {
            head.placement = placement;
        }
        trial.reservation_for(unit, &head.placement)
    }

    /// The unused guarantees of queues whose Jobs are on their way back. Lending those out would start a cycle of reclaims.
    pub(super) fn kept_for_returning_jobs(&mut self, trial: &Trial<'_>) -> Arc<Reservation> {
        let (index, is_ours) = (trial.index, trial.scope.membership(trial.index));
        self.returning.retain(|_, until| *until > index.now());
        let mut pools = Vec::new();
        for id in self.returning.keys().filter(|id| is_ours(id) && !is_halted(index, id)) {
            let unused = rules_of(index, id).guarantee.less(&usage_of(index, id).totals.taken()).0;
            pools.extend(trial.pools_of(id).iter().map(|pool| (pool.clone(), unused.clone())));
        }
        Arc::new(Reservation { pools, ..Reservation::default() })
    }
}
