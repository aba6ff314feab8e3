//! Finds out why a pod waits. Conditions, Events, Queue status, metrics and the command line all ask here.

mod blockers;
mod mismatches;
pub mod wait;

use std::sync::Arc;

use self::wait::Wait;
use super::{
    Scheduler,
    backlog::obstacles::Obstacle,
    scope::{Scope, is_paused, lineage_of, rules_of},
    steps::Steps,
    trial::{Horizon, Misfit, Trial},
    unit::{Topology, Unit},
};
use crate::{
    api::{
        meta::Id,
        pool::{Outsider, PoolStatus},
    },
    index::{Index, dependencies::Dependency, lineage::Fault, pods::Entry},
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
        let fault = lineage_of(index, id).fault.as_ref().filter(|_| *scope != alone);
        let trial = Trial::new(index, scope, &self.throttle, &mut self.shortlists, &mut steps);
        let Some(mut trial) = trial.filter(|_| fault.is_none()) else {
            let pool = queue.spec.pool.clone().unwrap_or_default();
            return match self.wait_within(index, entry, &alone) {
                own @ (Wait::NeverFits(_) | Wait::Quota { .. }) => own,
                Wait::MayPreempt(own, _) => *own,
                _ => Wait::PoolFault { fault: fault.cloned().unwrap_or(Fault::Missing(pool.clone())), pool },
            };
        };
        let (variants, hopeless) = viable_variants(&mut trial, &unit);
        if let Some(wait) = hopeless.filter(|_| variants.is_empty()) {
            return wait;
        }
        if variants.is_empty() {
            let spent =
                index.pods(unit.members()).find_map(|it| self.backlog.obstacles.spent_for(index, it).first().copied());
            let offered = lineage_of(index, id).flavors_of(queue).iter().map(|flavor| flavor.name.clone()).collect();
            return spent.map_or(Wait::NoFlavor(offered), |it| Wait::Obstacle(Obstacle::BudgetSpent(it.clone())));
        }
        if trial.fit(&unit, Horizon::Now).is_ok() {
            let lines = self.backlog.lines(id);
            let ahead =
                lines.and_then(|lines| lines.ahead.iter().next().or_else(|| self.heads.find(&mut trial, id, lines)));
            let ahead = ahead.filter(|ahead| ahead.order != unit.order).and_then(|ahead| ahead.first(index));
            return Wait::Reserved(ahead.map(|first| first.pod.work_name()));
        }

        if trial.waits_for_pressure_alone(&unit) {
            return Wait::Pressure { is_easing: trial.has_node_once_ramps_allow(&unit) };
        }
        let wait = lacks_in_each(&mut trial, &variants, entry);
        let reclaim = self.reclaims.get(scope);
        let unmet =
            reclaim.and_then(|it| it.unmet.get(id)).filter(|it| it.order == unit.order && !it.protected.is_empty());
        match unmet {
            Some(unmet) => blockers::protected(index, id, wait, unmet),
            None if reclaim.is_some_and(|it| it.has_nominated(&unit)) => Wait::Nominated(Box::new(wait)),
            None if matches!(wait, Wait::Quota { rollout: Some(_), .. }) => wait,
            None => match blockers::preempts_at(&mut trial, &unit) {
                Some(at) => Wait::MayPreempt(Box::new(wait), at),
                None => blockers::lasting(&mut trial, &unit, wait),
            },
        }
    }

    /// A pod whose release fails, or the pod that is next in a queue, or else the one that has waited longest.
    pub fn head_of<'a>(&self, index: &'a Index, queue: &Id) -> Option<&'a Entry> {
        if let Some(failing) = self.failing_in(index, queue).into_iter().min_by_key(|entry| entry.arrival_key()) {
            return Some(failing);
        }
        let front = || self.backlog.lines(queue).into_iter().flat_map(|lines| lines.units()).take(MOST_PASSED_OVER);
        let caps = rules_of(index, queue).quota.clone().and(&lineage_of(index, queue).capacity);
        let can_fit = |unit: &&Arc<Unit>| unit.variants(index).iter().any(|variant| caps.admits(&variant.cost));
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

/// The variants that are not too large for a cap, and why the first of the others is.
fn viable_variants<'u>(trial: &mut Trial<'_>, unit: &'u Unit) -> (Vec<&'u Unit>, Option<Wait>) {
    let (index, mut viable, mut hopeless) = (trial.index, Vec::new(), None);
    let quota = &rules_of(index, &unit.queue).quota;
    let capacity = trial.top.map(|_| &lineage_of(index, &unit.queue).capacity);
    for variant in unit.variants(index) {
        let too_large =
            quota.shortfall(&variant.cost).or_else(|| capacity?.shortfall(&variant.cost)).map(Wait::NeverFits);
        let fault = too_large.or_else(|| match trial.fit_sums(variant, Horizon::AllEnded) {
            Err(Misfit::Pool { pool, short, kept_by: Some(keeper) }) => {
                Some(Wait::Kept { pool, short, keeper, ever: false })
            }
            _ => None,
        });
        match fault {
            Some(wait) => drop(hopeless.get_or_insert(wait)),
            None => viable.push(variant),
        }
    }
    (viable, hopeless)
}

/// For a unit that fits in none of these variants. Those that no node would ever take are left out, unless all are such.
fn lacks_in_each(trial: &mut Trial<'_>, variants: &[&Unit], entry: &Entry) -> Wait {
    let mut waits = Vec::new();
    for variant in variants {
        // While a node is closed, that one may be the one that suits it.
        let suits_no_node = |shape| trial.closed_node_count(shape) == 0 && !trial.has_node_that_suits(shape);
        let is_elastic = lineage_of(trial.index, &variant.queue).settings.is_elastic;
        let has_no_node = trial.has_own_nodes(variant) && !is_elastic && variant.shapes.iter().any(suits_no_node);
        let misfit = trial.fit(variant, Horizon::Now).err().filter(|_| !has_no_node).unwrap_or(Misfit::Nodes);
        waits.push((variant.flavor_names(), lacks(trial, variant, entry, misfit)));
    }
    if !waits.iter().all(|(_, wait)| wait.never_fits()) {
        waits.retain(|(_, wait)| !wait.never_fits());
    }
    // Flavors have no part in a lack that all of them share.
    match &waits[..] {
        [(_, first), others @ ..] if others.iter().all(|(_, other)| other == first) => first.clone(),
        _ => Wait::InEachFlavor(waits),
    }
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
        Misfit::Pool { pool, short, kept_by: None } => {
            let nodes = index.fleet().of_pool(&pool);
            let outside = nodes.and(index.catalog().pools.named(&pool)).and_then(|pool| outsider(&pool.status, &short));
            Wait::PoolFull { pool, short, closed_nodes: nodes.map_or(0, |nodes| nodes.closed.len()), outside }
        }
        Misfit::Pool { pool, short, kept_by: Some(keeper) } => Wait::Kept { pool, short, keeper, ever: true },
        Misfit::NoFlavor => Wait::NoFlavor(Vec::new()),
        Misfit::Nodes => {
            let ever = trial.place(unit, Horizon::AllEnded).is_some();
            let key = Topology::of(index, entry).map(|topology| topology.key);
            let never = (!ever).then(|| mismatches::describe(trial, unit, key));
            match key {
                Some(key) => Wait::NoDomain { key: key.clone(), never },
                None if trial.has_own_nodes(unit) => Wait::NoNode { never },
                None => Wait::WouldPreempt,
            }
        }
    }
}
