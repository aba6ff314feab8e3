//! Finds out why a pod waits. Conditions, Events, Queue status, metrics and the command line all ask here.

mod blockers;
mod mismatches;
pub mod wait;

use std::sync::Arc;

use self::wait::Wait;
use super::{
    Scheduler,
    backlog::obstacles::Obstacle,
    scope::{Scope, is_paused, rules_of},
    steps::Steps,
    trial::{Horizon, Misfit, Trial},
    unit::{Topology, Unit},
};
use crate::{
    api::{
        meta::Id,
        pool::{Outsider, PoolStatus},
    },
    index::{Index, dependencies::Dependency, pods::Entry},
    resources::limits::Shortfall,
};

/// How many units that can never fit are looked past for a queue's head.
const MOST_PASSED_OVER: usize = 500;

impl Scheduler {
    pub fn wait(&mut self, index: &Index, entry: &Entry) -> Wait {
        self.wait_within(index, entry, &Scope::of(index, &entry.standing.queue))
    }

    /// As far as `scope` tells. A tenant can see a queue, and not its pool.
    pub fn wait_within(&mut self, index: &Index, entry: &Entry, scope: &Scope) -> Wait {
        let id = &entry.standing.queue;
        let queue = rules_of(index, id);
        if index.catalog().queues.get(id).is_none() && !id.name.is_empty() && !entry.pod.details().has_unread_owners {
            return Wait::QueueMissing;
        }
        if let Some(obstacle) =
            self.failure_of(index, entry).cloned().or_else(|| self.backlog.obstacles.of(index, entry))
        {
            let job = entry.pod.job().filter(|_| matches!(obstacle, Obstacle::Dependency(Dependency::Unfinished(_))));
            let dead_end = job.and_then(|job| index.dead_end(&Id::new(&id.namespace, job.name.clone())));
            return Wait::Obstacle(dead_end.map_or(obstacle, Obstacle::Dependency));
        }
        let Some(unit) = self.backlog.unit_of(entry).cloned() else { return self.out_of_line(index, entry) };
        if is_paused(index, id) {
            return Wait::QueuePaused { broken: queue.broken.as_ref().map(ToString::to_string) };
        }

        let (alone, mut steps) = (Scope::Queue(id.clone()), Steps::unlimited());
        let pool = queue.spec.pool.clone().unwrap_or_default();
        let Some(mut trial) = Trial::new(index, scope, &self.throttle, &mut self.shortlists, &mut steps) else {
            let broken = index.catalog().pools.named(&pool).and_then(|pool| Some(pool.broken.as_ref()?.to_string()));
            return match self.wait_within(index, entry, &alone) {
                own @ (Wait::NeverFits(_) | Wait::Quota { .. }) => own,
                _ => Wait::PoolMissing { pool, broken },
            };
        };
        let capacity = trial.pool.map(|pool| pool.pool.capacity.clone()).unwrap_or_default();
        if let Some(short) = queue.quota.shortfall(&unit.cost).or_else(|| capacity.shortfall(&unit.cost)) {
            return Wait::NeverFits(short);
        }
        if let Err(Misfit::Headroom(short)) = trial.fit_sums(&unit, Horizon::AllEnded) {
            return Wait::Headroom { pool, short, ever: false };
        }
        let Err(misfit) = trial.fit(&unit, Horizon::Now) else {
            let lines = self.backlog.lines(id);
            let ahead =
                lines.and_then(|lines| lines.ahead.iter().next().or_else(|| self.heads.find(&mut trial, id, lines)));
            let ahead = ahead.filter(|ahead| ahead.order != unit.order).and_then(|ahead| ahead.first(index));
            return Wait::Reserved(ahead.map(|first| first.pod.work_name()));
        };

        if trial.waits_for_pressure_alone(&unit) {
            return Wait::Pressure { is_easing: trial.has_node_once_ramps_allow(&unit) };
        }
        let wait = lacks(&mut trial, &unit, entry, misfit);
        let unmet = self.reclaims.get(&pool).and_then(|reclaim| reclaim.unmet.get(id));
        let protected = unmet.filter(|(claim, protected)| *claim == unit.order && !protected.is_empty());
        let is_nominated =
            self.reclaims.get(&pool).is_some_and(|it| it.nominations.iter().any(|it| it.order == unit.order));
        match protected {
            Some((_, protected)) => blockers::protected(index, id, wait, protected),
            None if is_nominated || matches!(wait, Wait::Quota { rollout: Some(_), .. }) => wait,
            None => blockers::lasting(&mut trial, &unit, wait),
        }
    }

    /// A pod whose release fails, or the pod that is next in a queue, or else the one that has waited longest.
    pub fn head_of<'a>(&self, index: &'a Index, queue: &Id) -> Option<&'a Entry> {
        if let Some(failing) = self.failing_in(index, queue).into_iter().min_by_key(|entry| entry.arrival_key()) {
            return Some(failing);
        }
        let front = || self.backlog.lines(queue).into_iter().flat_map(|lines| lines.units()).take(MOST_PASSED_OVER);
        let rules = rules_of(index, queue);
        let can_fit = |unit: &&Arc<Unit>| {
            rules.quota.admits(&unit.cost)
                && index.catalog().pool_of(rules).is_none_or(|it| it.capacity.admits(&unit.cost))
        };
        let in_line = front().find(can_fit).or_else(|| front().next()).and_then(|unit| unit.first(index));
        in_line.or_else(|| index.pod(index.usage(queue)?.waiting.first()?.1))
    }

    fn out_of_line(&self, index: &Index, entry: &Entry) -> Wait {
        let gang = entry.pod.profile.gang.as_ref().map(|(name, _)| name.clone()).unwrap_or_default();
        let size = index.gang_of(entry).and_then(|gang| gang.roster.size_of_next_stage().or(Some(gang.shape?.size)));
        match (size, self.backlog.gang_lacks(entry)) {
            (None, _) => Wait::GroupMissing(gang),
            (Some(_), 0) => Wait::BehindGang(gang),
            (Some(size), lacks) => Wait::GangIncomplete { gang, size, lacks },
        }
    }
}

/// The largest of those outside the pool that has what a unit is short of.
fn outsider(pool: &PoolStatus, short: &Shortfall) -> Option<Outsider> {
    pool.outside.iter().find(|outsider| outsider.used.overlaps(&short.needs())).cloned()
}

fn lacks(trial: &mut Trial<'_>, unit: &Unit, entry: &Entry, misfit: Misfit) -> Wait {
    let index = trial.index;
    let spec = &rules_of(index, &unit.queue).spec;
    match misfit {
        Misfit::Quota(short) => {
            let is_rollout = !entry.replaces
                && !unit.surges
                && index.workload_of(entry).is_some_and(|workload| workload.has_predecessor_of(entry));
            // A Deployment's ReplicaSets are named after it, with a hash.
            let owner = entry.pod.profile.owner.as_ref().filter(|_| is_rollout);
            Wait::Quota { short, rollout: owner.and_then(|owner| Some(owner.name.rsplit_once('-')?.0.to_owned())) }
        }
        Misfit::Surge(over) => Wait::Surge(over),
        Misfit::LauncherShare(short) => Wait::LauncherShare { short, percent: spec.launcher_percent() },
        Misfit::Pool(short) => {
            let closed_nodes = trial.pool.and_then(|pool| pool.nodes).map_or(0, |nodes| nodes.closed.len());
            let outside =
                trial.pool.filter(|pool| pool.nodes.is_some()).and_then(|pool| outsider(&pool.pool.status, &short));
            Wait::PoolFull { pool: spec.pool.clone().unwrap_or_default(), short, closed_nodes, outside }
        }
        Misfit::Headroom(short) => Wait::Headroom { pool: spec.pool.clone().unwrap_or_default(), short, ever: true },
        Misfit::Nodes => {
            let ever = trial.place(unit, Horizon::AllEnded).is_some();
            let key = Topology::of(index, entry).map(|topology| topology.key);
            let never = (!ever).then(|| mismatches::describe(trial, unit, key));
            match key {
                Some(key) => Wait::NoDomain { key: key.clone(), never },
                None if trial.pool.is_some_and(|pool| pool.nodes.is_some()) => Wait::NoNode { never },
                None => Wait::WouldPreempt,
            }
        }
    }
}
