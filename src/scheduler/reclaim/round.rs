//! Serves the claims of one round in their order, each with as few more victims as will do.

use std::time::Duration;

use super::{
    Outcome, Reclaim, Unmet,
    claims::{Claim, Claims},
    grounds::Grounds,
    nodes::Scans,
    victims::Search,
};
use crate::{
    api::meta::Id,
    index::pods::PodKey,
    scheduler::{
        accounts::Accounts,
        protection::Guard,
        scope::{lineage_of, usage_of},
        trial::{Horizon, Misfit, Placement, Trial},
        unit::Unit,
    },
};

/// A stall may clear by itself, and then no victim was needed. For so long its node's room counts as the claimant's.
const STALL_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// A deletion is dated in whole seconds, by another clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// After so many of a queue's claims beyond its guarantee have found no room, its others are left to a later round.
const MOST_FAILURES: usize = 4;

pub(super) fn make_room<'a>(
    mut trial: Trial<'a>,
    guard: Guard<'a>,
    accounts: &'a Accounts,
    claims: &Claims,
    memory: &mut Reclaim,
    outcome: &mut Outcome,
) {
    let (index, mut provided_for) = (trial.index, Vec::new());
    trial.drop_borrowed_holds();
    outcome.lingering = let_leave(&mut trial);
    for unit in &claims.replacements {
        if let Ok(placement) = trial.fit(unit, Horizon::Now) {
            trial.start(unit, &placement);
            outcome.nominate(unit, placement);
            provided_for.push(&unit.order);
        }
    }
    let (mut search, mut served, mut failed) = (Search::new(trial, guard, accounts), Vec::new(), Vec::new());
    for claim in claims.due.iter().filter(|claim| !provided_for.contains(&&claim.unit.order)) {
        let (unit, is_within) = (&claim.unit, claim.is_guaranteed());
        // What found no room once will not find it again in this round.
        let kind = (&unit.queue, &unit.cost, unit.class, unit.order.priority, is_within);
        let failures = failed.iter().filter(|(queue, ..): &&(&Id, _, _, _, _)| **queue == unit.queue).count();
        if failed.contains(&kind) || (!is_within && failures >= MOST_FAILURES) {
            continue;
        }
        let mut ways: Vec<_> =
            unit.variants(index).iter().map(|it| (it, Grounds::of(&search.trial, accounts, claim, it))).collect();
        ways.iter().filter_map(|(_, grounds)| grounds.next_due).for_each(|at| outcome.due_at(at));
        ways.sort_by_key(|(_, grounds)| !grounds.is_owed());
        let placement = match search.trial.fit(unit, Horizon::Now) {
            Ok(placement) => {
                // Other work that needs no victim waits its turn. If it took room here, a later claim would kill for it.
                let is_owed = ways.first().is_some_and(|(_, grounds)| grounds.is_owed());
                let way = ways.iter().find(|(variant, _)| variant.flavors == placement.flavors);
                let Some((_, grounds)) = way.filter(|_| is_owed || memory.has_nominated(unit)) else { continue };
                search.start(unit, &placement, grounds);
                Some(placement)
            }
            Err(_) => serve(&mut search, claim, ways, &mut memory.scans, outcome),
        };
        let Some(placement) = placement else {
            failed.push(kind);
            continue;
        };
        outcome.guaranteed.extend(is_within.then(|| unit.clone()));
        served.push((unit.clone(), placement));
    }
    for taken in search.finish(&mut served) {
        let is_leaving = index.pods(&taken.chosen.pods).all(|entry| entry.pod.deleting().is_some());
        if is_leaving { outcome.lingering.extend(taken.chosen.pods) } else { outcome.victims.push(taken) }
    }
    for (unit, placement) in served {
        outcome.nominate(&unit, placement);
    }
}

/// Starts a unit that does not fit, in the first flavor in which room can be made for it.
fn serve<'a>(
    search: &mut Search<'a>,
    claim: &Claim,
    ways: Vec<(&Unit, Grounds<'a>)>,
    scans: &mut Scans,
    outcome: &mut Outcome,
) -> Option<Placement> {
    let (index, unit) = (search.trial.index, &claim.unit);
    let patience = claim.due + STALL_PATIENCE;
    if patience > index.now() && search.trial.fits_once_calm(unit) {
        outcome.due_at(patience);
        return None;
    }
    let overrides_at = lineage_of(index, &unit.queue).settings.override_budgets_after.map(|after| unit.since + after);
    let mut unmet: Option<Unmet> = None;
    for (variant, grounds) in ways {
        let can_be_helped = match search.trial.fit_sums(variant, Horizon::Now) {
            Err(Misfit::Quota(_)) => grounds.reaches_own_queue(),
            Err(misfit) => misfit.is_of_shared_room(),
            Ok(_) => true,
        };
        if !can_be_helped || (unit.flavoring.is_some() && search.trial.fit(variant, Horizon::AllEnded).is_err()) {
            continue;
        }
        let (is_guaranteed, overrides_at) = (grounds.is_owed(), overrides_at.filter(|_| grounds.is_owed()));
        let protected =
            match search.serve(unit, variant, grounds, overrides_at.is_some_and(|at| at <= index.now()), scans) {
                Ok(placement) => return Some(placement),
                Err(protected) => protected,
            };
        overrides_at.filter(|at| *at > index.now()).into_iter().for_each(|at| outcome.due_at(at));
        if unmet.as_ref().is_none_or(|unmet| unmet.protected.is_empty()) {
            unmet = Some(Unmet { order: unit.order.clone(), is_guaranteed, protected });
        }
    }
    outcome.unmet.entry(unit.queue.clone()).or_insert(unmet?);
    None
}

/// Lets the pods go that are on their way out and will be gone in time. Gives our own victims that would stay too long.
fn let_leave(trial: &mut Trial<'_>) -> Vec<PodKey> {
    let (index, mut lingering) = (trial.index, Vec::new());
    let leaving = trial.scope.queues(index).into_iter().flat_map(|id| index.pods(&usage_of(index, id).leaving));
    for entry in leaving.filter(|entry| !entry.standing.lasts) {
        let lingers = entry.pod.deleting().is_some_and(|due| due > index.now() + index.most_grace(entry) + CLOCK_SLACK);
        let is_our_victim = entry.pod.preempted || index.is_being_taken_back(entry);
        if !lingers || is_our_victim {
            trial.stop(entry.key);
            lingering.extend(lingers.then_some(entry.key));
        }
    }
    lingering
}
