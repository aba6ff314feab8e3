//! Takes borrowed room back for work that is within its queue's guarantee.
//!
//! A round finds the claims that are due, and makes room for each in one trial. The units that it finds room for are
//! nominated: they go first in every pass until the next round, so that nothing else takes what was freed for them.

mod claims;
mod nodes;
mod victims;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::{claims::Claims, nodes::Scans, victims::Search};
use super::{
    Scheduler, Wake,
    decision::{Cause, Decision, TakeBack},
    order::Order,
    protection::{Guard, Protection},
    scope::{Scope, usage_of},
    steps::Steps,
    take_back::Chosen,
    trial::{Horizon, Misfit, Placement, Trial},
    unit::Unit,
};
use crate::{
    api::{Name, meta::Id, pool::MAX_VICTIM_GRACE, time::Moment},
    index::{
        Index,
        pods::{Entry, PodKey},
    },
};

/// The pause after a round, for each cycle that it took.
const PAUSE: Duration = Duration::from_secs(1);
/// A stall may clear by itself, and then no victim was needed. For so long its node's room counts as the claimant's.
const STALL_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// A deletion is dated in whole seconds, by another clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// A unit that room has been made for, and where.
#[derive(Debug)]
pub(super) struct Nomination {
    pub(super) queue: Id,
    pub(super) order: Order,
    pub(super) placement: Placement,
}

/// What a leader remembers of reclaim in one pool.
#[derive(Debug, Default)]
pub(super) struct Reclaim {
    pub(super) nominations: Vec<Nomination>,
    /// For each queue with a claim that found no room: the claim, and borrowed pods in its way that may not be stopped.
    pub(super) unmet: BTreeMap<Id, (Order, Vec<(PodKey, Protection)>)>,
    /// No round begins before then.
    paused_until: Moment,
    /// What a round that ran out of steps has found so far, and how many cycles it has taken.
    scans: Scans,
    cycles: u32,
}

/// What one round comes to.
#[derive(Default)]
struct Outcome {
    nominations: Vec<Nomination>,
    unmet: BTreeMap<Id, (Order, Vec<(PodKey, Protection)>)>,
    served: Vec<Arc<Unit>>,
    victims: Vec<Chosen>,
    /// Pods that are being deleted with a longer grace period than the pool allows.
    lingering: Vec<PodKey>,
    /// When time alone may next change the outcome.
    next_due: Option<Moment>,
}

impl Outcome {
    fn nominate(&mut self, unit: &Unit, placement: Placement) {
        self.nominations.push(Nomination { queue: unit.queue.clone(), order: unit.order.clone(), placement });
    }

    fn due_at(&mut self, at: Moment) {
        self.next_due = Some(self.next_due.map_or(at, |known| known.min(at)));
    }
}

impl Scheduler {
    /// Runs a round if one is due. Says whether the pool needs another pass.
    pub(super) fn reclaim(&mut self, index: &Index, pool: &Name, steps: &mut Steps) -> bool {
        let (scope, now) = (Scope::Pool(pool.clone()), index.now());
        let wake = Wake::Reclaim(pool.clone());
        let trial = Trial::new(index, &scope, &self.throttle, &mut self.shortlists, steps)
            .filter(|_| self.backlog.has_units_in(&scope));
        let Some((spec, mut trial)) = trial.and_then(|trial| Some((&trial.pool?.pool.spec, trial))) else {
            return self.stop_reclaiming(pool);
        };
        let Some(after) = spec.reclaim_after else { return self.stop_reclaiming(pool) };
        let memory = self.reclaims.entry(pool.clone()).or_default();
        if memory.paused_until > now {
            self.wakes.set(&wake, Some(memory.paused_until));
            return false;
        }

        let mut outcome = Outcome::default();
        let claims = claims::find(&mut trial, &self.backlog, after.0, &mut outcome);
        let most_grace = spec.max_victim_grace.unwrap_or(MAX_VICTIM_GRACE).0;
        if !claims.due.is_empty() {
            let guard = Guard::new(index, &self.spared, spec.reclaim_bare_pods);
            make_room(trial, guard, &claims, most_grace, &mut memory.scans, &mut outcome);
        }
        memory.cycles += 1;
        if steps.were_interrupted() {
            return true;
        }

        let pause = now + PAUSE * std::mem::take(&mut memory.cycles);
        let stops_pods = !outcome.victims.is_empty();
        memory.paused_until = if stops_pods { pause } else { outcome.next_due.map_or(pause, |due| due.min(pause)) };
        memory.scans = Scans::default();
        self.wakes.set(&wake, if stops_pods { Some(pause) } else { outcome.next_due });
        let is_news = !outcome.nominations.iter().map(|it| &it.order).eq(memory.nominations.iter().map(|it| &it.order));
        let retold = memory.unmet.keys().chain(outcome.unmet.keys());
        self.changed_queues.extend(retold.filter(|id| memory.unmet.get(id) != outcome.unmet.get(id)).cloned());
        (memory.nominations, memory.unmet) = (outcome.nominations, outcome.unmet);

        self.decided.extend(outcome.lingering.into_iter().map(|pod| Decision::CutGrace(pod, most_grace)));
        if stops_pods {
            let mut claimants: Vec<_> = outcome.served.iter().map(|unit| unit.queue.clone()).collect();
            claimants.dedup();
            let cost = outcome.served.iter().map(|unit| &*unit.cost).sum();
            let cause = Cause::Reclaimed { pool: pool.clone(), claimants, cost, after: after.0 };
            // What a Job has had of backoffs and failed domains stays with it.
            let terms = |entry: &Entry| index.catalog().job_of(&entry.pod).and_then(|job| job.take_back().cloned());
            let victims = self.victims(index, outcome.victims, |entry| terms(entry).unwrap_or_default());
            self.decided.push_back(Decision::TakeBack(TakeBack { cause, victims, most_grace }));
        }
        is_news
    }

    /// Says whether there were nominations, whose room is free for others now.
    fn stop_reclaiming(&mut self, pool: &Name) -> bool {
        let Some(memory) = self.reclaims.remove(pool) else { return false };
        self.wakes.set(&Wake::Reclaim(pool.clone()), None);
        self.changed_queues.extend(memory.unmet.into_keys());
        !memory.nominations.is_empty()
    }
}

/// Serves the claims in their order, each with as few more victims as will do.
fn make_room<'a>(
    mut trial: Trial<'a>,
    guard: Guard<'a>,
    claims: &Claims,
    most_grace: Duration,
    scans: &mut Scans,
    outcome: &mut Outcome,
) {
    let Some(spec) = trial.pool.map(|pool| &pool.pool.spec) else { return };
    let (index, after) = (trial.index, spec.reclaim_after.unwrap_or_default().0);
    trial.drop_borrowed_holds();
    outcome.lingering = let_leave(&mut trial, most_grace);
    let mut provided_for = Vec::new();
    for unit in &claims.replacements {
        if let Ok(placement) = trial.fit(unit, Horizon::Now) {
            trial.start(unit, &placement);
            outcome.nominate(unit, placement);
            provided_for.push(&unit.order);
        }
    }
    let mut search = Search::new(trial, guard);
    let (mut served, mut failed) = (Vec::new(), Vec::new());
    for unit in claims.due.iter().filter(|unit| !provided_for.contains(&&unit.order)) {
        // What found no room once will not find it again in this round.
        if failed.contains(&(&unit.queue, &unit.cost, unit.class)) {
            continue;
        }
        let placement = match search.trial.fit(unit, Horizon::Now) {
            Ok(placement) => {
                search.trial.start(unit, &placement);
                Some(placement)
            }
            // No victim of another queue helps with that.
            Err(Misfit::Quota(_) | Misfit::Surge(_) | Misfit::LauncherShare(_)) => None,
            Err(Misfit::Pool(_) | Misfit::Headroom(_) | Misfit::Nodes) => {
                let patience = unit.since + after + STALL_PATIENCE;
                let overrides_at = spec.override_disruption_budgets_after.map(|after| unit.since + after.0);
                if patience > index.now() && search.trial.fits_once_calm(unit) {
                    outcome.due_at(patience);
                    None
                } else {
                    let found = search.serve(unit, overrides_at.is_some_and(|at| at <= index.now()), scans);
                    if let Err(protected) = &found {
                        overrides_at.filter(|at| *at > index.now()).into_iter().for_each(|at| outcome.due_at(at));
                        outcome.unmet.entry(unit.queue.clone()).or_insert((unit.order.clone(), protected.clone()));
                    }
                    found.ok()
                }
            }
        };
        match placement {
            Some(placement) => served.push((unit.clone(), placement)),
            None => failed.push((&unit.queue, &unit.cost, unit.class)),
        }
    }
    for chosen in search.finish(&mut served) {
        let is_leaving = index.pods(&chosen.pods).all(|entry| entry.pod.deleting().is_some());
        if is_leaving { outcome.lingering.extend(chosen.pods) } else { outcome.victims.push(chosen) }
    }
    for (unit, placement) in served {
        outcome.nominate(&unit, placement);
        outcome.served.push(unit);
    }
}

/// Lets the pods go that are on their way out and will be gone in time. Gives our own victims that would stay too long.
fn let_leave(trial: &mut Trial<'_>, most_grace: Duration) -> Vec<PodKey> {
    let (index, mut lingering) = (trial.index, Vec::new());
    let queues = trial.pool.into_iter().flat_map(|pool| &pool.usage.queues);
    for entry in queues.flat_map(|id| index.pods(&usage_of(index, id).leaving)).filter(|entry| !entry.standing.lasts) {
        let lingers = entry.pod.deleting().is_some_and(|due| due > index.now() + most_grace + CLOCK_SLACK);
        let is_our_victim = entry.pod.preempted || index.is_being_taken_back(entry);
        if !lingers || is_our_victim {
            trial.stop(entry.key);
            lingering.extend(lingers.then_some(entry.key));
        }
    }
    lingering
}
