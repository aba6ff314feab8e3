//! Finds out about the pods that a unit waits behind: whether it waits in vain, or may stop them.

use std::collections::BTreeSet;

use super::wait::{Blocker, Hindrance, Wait};
use crate::{
    api::{meta::Id, time::Moment},
    index::{
        Index,
        pods::{Entry, Placement, PodKey, Role},
    },
    scheduler::{
        protection::Protection,
        reclaim::Unmet,
        scope::{rules_of, usage_of},
        trial::{Horizon, Misfit, Trial},
        unit::Unit,
    },
};

/// So many are named, and the rest counted.
const MOST_NAMED: usize = 6;
/// A queue of thousands of services is not read to its end for each pod that waits in it.
const MOST_READ: usize = 1000;

fn blocker(entry: &Entry, seen_from: &Id, hindrance: Hindrance) -> Blocker {
    let Id { namespace, name } = &entry.pod.id;
    let elsewhere = (*namespace != seen_from.namespace).then(|| namespace.clone());
    Blocker { name: name.clone(), elsewhere, hindrance }
}

/// Adds the pods that a claim has a right to, and may not stop.
pub(super) fn protected(index: &Index, queue: &Id, wait: Wait, unmet: &Unmet) -> Wait {
    let named = |(pod, protection): &(PodKey, Protection)| {
        let hindrance = match protection {
            Protection::DisruptionBudget(budget) => Hindrance::DisruptionBudget(budget.name.clone()),
            Protection::DaemonSet => Hindrance::DaemonSet,
            Protection::Bare => Hindrance::Bare,
            Protection::Young => Hindrance::Young,
            Protection::NotOurs | Protection::Temporary => Hindrance::NotOurs,
        };
        Some(blocker(index.pod(*pod)?, queue, hindrance))
    };
    let blockers = unmet.protected.iter().filter_map(named).collect();
    Wait::Protected { wait: Box::new(wait), blockers, is_guaranteed: unmet.is_guaranteed }
}

/// When the unit will have waited its queue's `preemptAfter`, if that is still to come and the pods of lower priority have its room.
pub(super) fn preempts_at(trial: &mut Trial<'_>, unit: &Unit) -> Option<Moment> {
    let index = trial.index;
    let due = unit.since + rules_of(index, &unit.queue).spec.preempt_after?.0;
    if due <= index.now() || !unit.first(index)?.pod.profile.preempts {
        return None;
    }
    let (start, running) = (trial.checkpoint(), index.pods(&usage_of(index, &unit.queue).running).take(MOST_READ));
    for lower in running.filter(|entry| entry.pod.profile.priority < unit.order.priority.0) {
        trial.stop(lower.key);
    }
    let would_fit = trial.fit(unit, Horizon::Now).is_ok();
    trial.roll_back(start);
    would_fit.then_some(due)
}

/// Adds the pods that will not end, if the unit would fit without them and does not with them.
pub(super) fn lasting(trial: &mut Trial<'_>, unit: &Unit, wait: Wait) -> Wait {
    let index = trial.index;
    let Err(misfit) = trial.fit(unit, Horizon::BatchEnded) else { return wait };
    let Ok(placement) = trial.fit(unit, Horizon::AllEnded) else { return wait };
    let own = usage_of(index, &unit.queue);
    let pool = match &misfit {
        Misfit::Pool { pool, .. } => index.pool_usage(pool),
        _ => trial.top.map(|pool| pool.usage),
    };
    let (pods, short): (Vec<&PodKey>, _) = match &misfit {
        Misfit::Quota(short) => (own.lasting.iter().take(MOST_READ).collect(), short.needs()),
        Misfit::Pool { short, .. } => {
            let queues = pool.into_iter().flat_map(|pool| &pool.queues);
            (queues.flat_map(|id| &usage_of(index, id).lasting).take(MOST_READ).collect(), short.needs())
        }
        Misfit::Nodes => {
            let nodes: BTreeSet<_> = placement.nodes.iter().collect();
            let on_nodes = nodes.into_iter().filter_map(|node| index.fleet().entry(*node)).flat_map(|node| &node.pods);
            (on_nodes.take(MOST_READ).collect(), (*unit.cost).clone())
        }
        Misfit::Surge(_) | Misfit::LauncherShare(_) | Misfit::NoFlavor => return wait,
    };
    let is_ours = trial.scope.membership(index);
    let in_the_way =
        |it: &&Entry| it.standing.lasts && is_ours(&it.standing.queue) && it.standing.charge.overlaps(&short);
    let mut blockers: Vec<_> = index.pods(pods).filter(in_the_way).map(|it| (hindrance(index, it), it)).collect();
    if blockers.is_empty() {
        return wait;
    }
    blockers.sort_by_key(|(hindrance, _)| *hindrance != Hindrance::WaitsForPods);

    // While anything runs that will end, its room may let a launcher finish.
    let totals = pool.filter(|_| !matches!(misfit, Misfit::Quota(_))).map_or(&own.totals, |pool| &pool.totals);
    let is_deadlock = blockers[0].0 == Hindrance::WaitsForPods && totals.used.floor(&short).is_within(&totals.lasting);
    let more = blockers.len().saturating_sub(MOST_NAMED);
    let named = blockers.into_iter().take(MOST_NAMED).map(|(why, entry)| blocker(entry, &unit.queue, why)).collect();
    Wait::Behind { wait: Box::new(wait), blockers: named, more, is_deadlock }
}

fn hindrance(index: &Index, entry: &Entry) -> Hindrance {
    if entry.standing.role == Role::Leaving {
        Hindrance::Stuck
    } else if entry.standing.placement == Placement::Overdue {
        Hindrance::Unplaced
    } else if index.has_waiting_pods(entry) {
        Hindrance::WaitsForPods
    } else if entry.pod.profile.is_service {
        Hindrance::Service
    } else {
        Hindrance::Launcher
    }
}
