//! The order in which a pass gives queues their turns.
//!
//! A pool beneath the top stands in line for all its queues, with the best rank that one of them could have. They are ranked only
//! once it is next, so a release costs in proportion to the depth of the pools, and not to the number of queues.

use std::collections::BTreeSet;

use super::{
    backlog::Backlog,
    order::Rank,
    pass::Inputs,
    ranking::{self, Head, present_usage},
    scope::{Scope, is_halted},
    steps,
    trial::{Horizon, Trial},
    unit::Unit,
};
use crate::api::{Name, meta::Id};

#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
struct Turn {
    rank: Rank,
    of: Scope,
    /// The child of the top pool that it is in.
    branch: Option<Name>,
}

/// The queues that may still release or reserve.
#[derive(Debug, Default)]
pub(super) struct Turns {
    /// By rank. `None` until the first is asked for.
    turns: Option<Vec<Turn>>,
    /// The queue that released last. That has changed its rank, and those of all queues in its branch.
    pub(super) released: Option<Id>,
    pools_that_keep_a_turn: BTreeSet<Name>,
}

impl Turns {
    /// Order and reservations only choose among units that fit. In a full pool none does, and they need not be worked out.
    pub(super) fn something_fits(&self, trial: &mut Trial<'_>, backlog: &Backlog) -> bool {
        let has_room = trial.top.is_none_or(|top| backlog.may_fit(top.name, &trial.room_in_pool(top.name)));
        match &self.turns {
            // After a release there is most often room for another, so asking the nodes twice would not pay.
            Some(turns) => has_room && turns.iter().any(|turn| has_fitting_unit(trial, backlog, &turn.of, false)),
            None => has_room && has_fitting_unit(trial, backlog, trial.scope, true),
        }
    }

    /// Brings the ranks up to date.
    pub(super) fn rank(&mut self, trial: &mut Trial<'_>, inputs: &mut Inputs<'_>) {
        match (self.released.take(), &mut self.turns, trial.scope) {
            (Some(id), Some(turns), _) => {
                let branch = trial.pools_of(&id).iter().rev().nth(1);
                let changed = branch.map_or(Scope::Queue(id), |pool| Scope::Pool(pool.clone()));
                turns.retain(|turn| turn.of != changed && (branch.is_none() || turn.branch.as_ref() != branch));
                self.insert(trial, inputs, vec![changed], None, 0);
            }
            (None, Some(_), _) => {}
            (_, None, Scope::Queue(_)) => self.insert(trial, inputs, vec![trial.scope.clone()], None, 0),
            (_, None, Scope::Pool(top)) => {
                if trial.index.child_pools(top).next().is_some() {
                    self.pools_that_keep_a_turn = inputs.heads.pools_that_keep_a_turn(trial.index);
                }
                self.insert(trial, inputs, members(inputs.backlog, top).collect(), None, 0);
            }
        }
    }

    /// The queue whose turn is the one at this position.
    pub(super) fn queue_at(
        &mut self,
        trial: &mut Trial<'_>,
        inputs: &mut Inputs<'_>,
        position: usize,
    ) -> Option<(Rank, Id)> {
        loop {
            let turn = self.turns.as_ref()?.get(position)?;
            let pool = match &turn.of {
                Scope::Queue(id) => return Some((turn.rank.clone(), id.clone())),
                Scope::Pool(pool) => pool.clone(),
            };
            let branch = self.turns.as_mut()?.remove(position).branch;
            self.insert(trial, inputs, members(inputs.backlog, &pool).collect(), branch, position);
        }
    }

    /// The queue at this position has no further part in the pass.
    pub(super) fn remove(&mut self, position: usize) {
        self.turns.iter_mut().for_each(|turns| drop(turns.remove(position)));
    }

    /// Puts queues and pools in line, no further up than `position`.
    fn insert(
        &mut self,
        trial: &mut Trial<'_>,
        inputs: &mut Inputs<'_>,
        members: Vec<Scope>,
        branch: Option<Name>,
        position: usize,
    ) {
        let turns = self.turns.get_or_insert_default();
        for of in members {
            trial.steps.spend(steps::PER_QUEUE);
            let (rank, branch) = match &of {
                Scope::Queue(id) => (rank_of(trial, inputs, id), branch.clone()),
                Scope::Pool(pool) => {
                    let rank =
                        ranking::best_beneath(trial, inputs.accounts, pool, self.pools_that_keep_a_turn.contains(pool));
                    (Some(rank), branch.clone().or_else(|| Some(pool.clone())))
                }
            };
            turns.extend(rank.map(|rank| Turn { rank, of, branch }));
        }
        // It takes linear time for a list that is in order but for a few.
        turns[position..].sort();
    }
}

fn members<'a>(backlog: &'a Backlog, pool: &Name) -> impl Iterator<Item = Scope> + use<'a> {
    backlog.waiting_in(pool).into_iter().flat_map(|waiting| {
        waiting.queues.iter().cloned().map(Scope::Queue).chain(waiting.pools.iter().cloned().map(Scope::Pool))
    })
}

fn has_fitting_unit(trial: &mut Trial<'_>, backlog: &Backlog, of: &Scope, asks_nodes: bool) -> bool {
    match of {
        Scope::Pool(pool) => {
            backlog.may_fit(pool, &trial.room_in_pool(pool))
                && members(backlog, pool).any(|member| has_fitting_unit(trial, backlog, &member, asks_nodes))
        }
        Scope::Queue(id) => {
            let (Some(lines), room) = (backlog.lines(id), trial.room(id, Horizon::Now)) else { return false };
            let is_halted = is_halted(trial.index, id);
            let mut fits = |unit: &Unit| match asks_nodes {
                true => trial.has_node_for_each_shape(unit),
                false => unit.variants(trial.index).iter().any(|variant| room.admits(&variant.cost)),
            };
            !is_halted && lines.line.find(|cost| room.admits(cost), |unit| fits(unit).then_some(())).is_some()
        }
    }
}

/// `None` for a queue that can neither release nor reserve.
fn rank_of(trial: &mut Trial<'_>, inputs: &mut Inputs<'_>, id: &Id) -> Option<Rank> {
    let (index, lines) = (trial.index, inputs.backlog.lines(id)?);
    let quota = trial.quota_room(id, Horizon::Now);
    lines.line.find(|cost| quota.admits(cost), Some).filter(|_| !is_halted(index, id))?;
    let unit = inputs.heads.find(trial, id, lines)?;
    // A guarantee in one flavor must not put the queue first for another.
    let fitting = unit.flavoring.as_ref().and_then(|_| trial.fit_sums(unit, Horizon::Now).ok());
    let cost = &fitting.unwrap_or_else(|| inputs.heads.awaited_variant(index, unit)).cost;
    let head = Head { cost, since: unit.since, keeps_turn: inputs.heads.keeps_turn(id) };
    Some(ranking::of_queue(trial, inputs.accounts, id, &head, present_usage))
}
