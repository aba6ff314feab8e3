//! Stops running work for work that has a better right to its room: a guarantee, a priority or a fair share.
//!
//! A round finds the claims that are due, and makes room for each in one trial. The units that it finds room for are
//! nominated: they go first in every pass until the next round, so that nothing else takes what was freed for them.

mod claims;
mod grounds;
mod nodes;
mod offers;
mod round;
mod victims;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::{nodes::Scans, victims::Taken};
use super::{
    Scheduler, Wake,
    decision::{Cause, Decision, Ground, TakeBack},
    order::Order,
    protection::{Guard, Protection},
    scope::Scope,
    steps::Steps,
    take_back::Chosen,
    trial::{Placement, Trial},
    unit::Unit,
};
use crate::{
    api::{meta::Id, time::Moment},
    index::{
        Index,
        pods::{Entry, PodKey},
    },
};

/// The pause after a round, for each cycle that it took.
const PAUSE: Duration = Duration::from_secs(1);
/// Queues take turns at claims beyond a guarantee. After this long, one counts as not having had any.
const TURN_MEMORY: Duration = Duration::from_secs(600);

/// A unit that room has been made for, and where.
#[derive(Debug)]
pub(super) struct Nomination {
    pub(super) queue: Id,
    pub(super) order: Order,
    pub(super) placement: Placement,
}

/// A claim that found no room.
#[derive(Debug, PartialEq)]
pub(super) struct Unmet {
    pub(super) order: Order,
    pub(super) is_guaranteed: bool,
    /// Pods in its way that it has a right to, and that may not be stopped.
    pub(super) protected: Vec<(PodKey, Protection)>,
}

/// What a leader remembers of preemption in one scope.
#[derive(Debug, Default)]
pub(super) struct Reclaim {
    pub(super) nominations: Vec<Nomination>,
    /// The first of each queue.
    pub(super) unmet: BTreeMap<Id, Unmet>,
    /// When each queue's claims beyond its guarantee were last looked at.
    tried_at: BTreeMap<Id, Moment>,
    /// No round begins before then.
    paused_until: Moment,
    /// What a round that ran out of steps has found so far, and how many cycles it has taken.
    scans: Scans,
    cycles: u32,
}

impl Reclaim {
    pub(super) fn has_nominated(&self, unit: &Unit) -> bool {
        self.nominations.iter().any(|nomination| nomination.order == unit.order)
    }
}

/// What one round comes to.
#[derive(Default)]
struct Outcome {
    nominations: Vec<Nomination>,
    unmet: BTreeMap<Id, Unmet>,
    /// The units that were found room within their queues' guarantees.
    guaranteed: Vec<Arc<Unit>>,
    victims: Vec<Taken>,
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
    /// Runs a round if one is due. Says whether the scope needs another pass.
    pub(super) fn reclaim(&mut self, index: &Index, scope: &Scope, steps: &mut Steps) -> bool {
        if self.backlog.preempting_in(scope).next().is_none() {
            return self.stop_reclaiming(scope);
        }
        let (now, wake) = (index.now(), Wake::Reclaim(scope.clone()));
        let Some(mut trial) = Trial::new(index, scope, &self.throttle, &mut self.shortlists, steps) else {
            return self.stop_reclaiming(scope);
        };
        let memory = self.reclaims.entry(scope.clone()).or_default();
        if memory.paused_until > now {
            self.wakes.set(&wake, Some(memory.paused_until));
            return false;
        }

        let mut outcome = Outcome::default();
        let claims = claims::find(&mut trial, &self.backlog, &self.accounts, memory, &mut outcome);
        if !claims.due.is_empty() {
            round::make_room(trial, Guard::new(index, &self.spared), &self.accounts, &claims, memory, &mut outcome);
        }
        memory.cycles += 1;
        if steps.were_interrupted() {
            return true;
        }

        let pause = now + PAUSE * std::mem::take(&mut memory.cycles);
        let stops_pods = !outcome.victims.is_empty();
        std::mem::take(&mut memory.scans).matures_at.into_iter().for_each(|at| outcome.due_at(at));
        memory.paused_until = if stops_pods { pause } else { outcome.next_due.map_or(pause, |due| due.min(pause)) };
        memory.tried_at.retain(|_, at| *at + TURN_MEMORY > now);
        memory.tried_at.extend(claims.tried.into_iter().map(|queue| (queue, now)));
        self.wakes.set(&wake, if stops_pods { Some(pause) } else { outcome.next_due });
        let is_news = !outcome.nominations.iter().map(|it| &it.order).eq(memory.nominations.iter().map(|it| &it.order));
        let retold = memory.unmet.keys().chain(outcome.unmet.keys());
        self.changed_queues.extend(retold.filter(|id| memory.unmet.get(id) != outcome.unmet.get(id)).cloned());
        (memory.nominations, memory.unmet) = (outcome.nominations, outcome.unmet);

        let cut = |entry: &Entry| Decision::CutGrace(entry.key, index.most_grace(entry));
        self.decided.extend(index.pods(&outcome.lingering).map(cut));
        self.take_back(index, outcome.victims, &outcome.guaranteed);
        is_news
    }

    /// One decision for each cause. Guaranteed units share theirs, as a victim of one may have made room for another.
    fn take_back(&mut self, index: &Index, victims: Vec<Taken>, guaranteed: &[Arc<Unit>]) {
        let mut by_cause: BTreeMap<_, (Arc<Unit>, Vec<Chosen>)> = BTreeMap::new();
        for Taken { chosen, ground, claimant } in victims {
            let is_shared =
                matches!(ground, Ground::Guarantee(_)) && guaranteed.iter().any(|it| Arc::ptr_eq(it, &claimant));
            let cause = (ground, (!is_shared).then(|| claimant.order.clone()));
            by_cause.entry(cause).or_insert_with(|| (claimant, Vec::new())).1.push(chosen);
        }
        for ((ground, alone), (unit, chosen)) in by_cause {
            let cause = match (ground, alone) {
                (Ground::Guarantee(pool), None) => {
                    let mut claimants: Vec<_> = guaranteed.iter().map(|unit| unit.queue.clone()).collect();
                    claimants.dedup();
                    let after = grounds::settings_of(index, &pool).and_then(|it| it.reclaim_after).unwrap_or_default();
                    Cause::Reclaimed { pool, claimants, cost: guaranteed.iter().map(|unit| &*unit.cost).sum(), after }
                }
                (ground, _) => Cause::Preempted {
                    ground,
                    claimant: unit.queue.clone(),
                    work: unit.first(index).map(|first| first.pod.work_name()).unwrap_or_default(),
                    cost: (*unit.cost).clone(),
                    waited: index.now().since(unit.since),
                },
            };
            // What a Job has had of backoffs and failed domains stays with it.
            let terms = |entry: &Entry| index.catalog().job_of(&entry.pod).and_then(|job| job.take_back().cloned());
            let victims = self.victims(index, chosen, |entry| terms(entry).unwrap_or_default());
            self.decided.push_back(Decision::TakeBack(TakeBack { cause, victims }));
        }
    }

    /// Says whether there were nominations, whose room is free for others now.
    fn stop_reclaiming(&mut self, scope: &Scope) -> bool {
        let Some(memory) = self.reclaims.remove(scope) else { return false };
        self.wakes.set(&Wake::Reclaim(scope.clone()), None);
        self.changed_queues.extend(memory.unmet.into_keys());
        !memory.nominations.is_empty()
    }
}
