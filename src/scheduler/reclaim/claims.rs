//! The units that are owed room.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::Outcome;
use crate::{
    resources::{amounts::Amounts, quantity::Quantity},
    scheduler::{
        backlog::Backlog,
        order::is_guaranteed,
        scope::{is_paused, rules_of, usage_of},
        steps,
        trial::{Horizon, Trial},
        unit::{Precedence, Unit},
    },
};

/// Units of one queue that are served in one round, and of all queues. The rest come in the next.
const MOST_OF_A_QUEUE: usize = 64;
const MOST_CLAIMS: usize = 256;

/// Units within their queues' guarantees, wherever they stand in line.
#[derive(Default)]
pub(super) struct Claims {
    /// Those that take the room of a service's pod, however short their wait. No other claim may count on that room.
    pub(super) replacements: Vec<Arc<Unit>>,
    /// Those that have waited long enough to have victims.
    pub(super) due: Vec<Arc<Unit>>,
}

pub(super) fn find(trial: &mut Trial<'_>, backlog: &Backlog, after: Duration, outcome: &mut Outcome) -> Claims {
    let index = trial.index;
    let mut queues: Vec<_> =
        backlog.queues_of(trial.scope).map(|(id, lines)| (id, rules_of(index, id), lines)).collect();
    queues.retain(|(id, rules, _)| !rules.guarantee.0.is_empty() && !is_paused(index, id));
    // Within a priority the longest wait comes first, so that a full round leaves no queue out for ever.
    queues.sort_by_key(|(_, rules, lines)| (Reverse(rules.spec.priority), lines.units().next().map(|unit| unit.since)));

    let mut claims = Claims::default();
    for (id, rules, lines) in queues {
        trial.steps.spend(steps::PER_QUEUE);
        let (usage, guarantee) = (usage_of(index, id), &rules.guarantee);
        let leaving: Amounts = index.pods(&usage.leaving).map(|entry| &*entry.standing.charge).sum();
        let mut used = usage.totals.used.clone().minus(&leaving);
        // The room of lost pods is for those that take their place, so for them it is room and for others it is usage.
        let lost_services =
            index.pods(&usage.leaving).filter(|entry| index.is_lost_service(entry) && !entry.standing.lasts);
        let mut held = usage.totals.held.clone().plus(&lost_services.map(|entry| &*entry.standing.charge).sum());
        let room = guarantee.less(&used);
        let mut can_claim = |unit: &Unit| {
            guarantee.0.iter().any(|(key, _)| unit.cost.get(key) > Quantity::ZERO)
                && trial.fit(unit, Horizon::AllEnded).is_ok()
        };
        let lines = [&lines.ahead, &lines.line];
        for unit in lines.map(|line| line.first_of(MOST_OF_A_QUEUE, |cost| room.admits(cost), &mut can_claim)).concat()
        {
            let takes_a_place = matches!(unit.precedence, Precedence::RestOfGang | Precedence::Replacement);
            let with_it = used.clone().plus(&unit.cost);
            let counted = if takes_a_place { with_it.clone() } else { with_it.clone().plus(&held) };
            if !is_guaranteed(guarantee, &counted, &unit.cost) {
                continue;
            }
            // One that is not due yet still has its part of the guarantee, before those behind it.
            used = with_it;
            if takes_a_place {
                held.subtract(&unit.cost);
            }
            if unit.precedence == Precedence::Replacement && claims.replacements.len() < MOST_CLAIMS {
                claims.replacements.push(unit.clone());
            }
            if unit.since + after > index.now() {
                outcome.due_at(unit.since + after);
            } else if claims.due.len() < MOST_CLAIMS {
                claims.due.push(unit.clone());
            }
        }
    }
    claims
}
