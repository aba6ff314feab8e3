//! Which pods may be stopped, and which must stop together.

use std::{cmp::min, collections::BTreeMap};

use super::scope::lineage_of;
use crate::{
    api::{meta::Id, time::Moment},
    index::{
        Index,
        gangs::Gang,
        pods::{Entry, PodKey, Role},
        records::{DisruptionBudget, Enablement},
        timers::Timers,
    },
};

/// Why a pod may not be stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum Protection {
    DisruptionBudget(Id),
    DaemonSet,
    /// Nothing would make it again.
    Bare,
    /// It ran before its namespace had queues, or they only audit.
    NotOurs,
    /// It has yet to run for its pool's `minRunTime`.
    Young,
    /// Not now: an attempt has just failed, or its Job is changing.
    Temporary,
}

/// The gang that cannot go on without this pod.
pub(super) fn gang_that_needs<'a>(index: &'a Index, entry: &Entry) -> Option<&'a Gang> {
    index.gang_of(entry).filter(|gang| gang.is_real() && entry.standing.role == Role::Running && !gang.can_spare(entry))
}

/// The pods that must go if this one does: its whole gang, unless it is an elastic member.
pub(super) fn stopped_with(index: &Index, entry: &Entry) -> Vec<PodKey> {
    gang_that_needs(index, entry).map_or_else(|| vec![entry.key], |gang| gang.running.iter().copied().collect())
}

/// When pods that stop together will have run for their `minRunTime`, if that is still to come. The oldest counts, or a gang
/// could stay young for ever by replacing one member.
pub(super) fn young_until(index: &Index, pods: &[PodKey]) -> Option<Moment> {
    let oldest =
        index.pods(pods).filter(|entry| entry.pod.deleting().is_none()).min_by_key(|entry| entry.charged_since())?;
    let least = lineage_of(index, &oldest.standing.queue).settings.min_run_time;
    Some(oldest.charged_since() + least).filter(|until| !least.is_zero() && *until > index.now())
}

/// Judges victims, and counts what they spend of PodDisruptionBudgets. Suspending a Job goes around those, and evicting a gang
/// pod by pod could stop halfway, so the API server cannot be left to judge.
pub(super) struct Guard<'a> {
    index: &'a Index,
    /// Pods that could not be stopped lately.
    spared: &'a Timers<PodKey>,
    /// How many more pods each budget lets go.
    allowances: BTreeMap<&'a Id, isize>,
}

/// One unit of a budget for each pod that it covers.
pub(super) type Spending<'a> = Vec<&'a Id>;

impl<'a> Guard<'a> {
    pub(super) fn new(index: &'a Index, spared: &'a Timers<PodKey>) -> Self {
        Self { index, spared, allowances: BTreeMap::new() }
    }

    /// The first of these pods that may not be stopped, whatever their budgets say.
    pub(super) fn protected(&self, pods: &[PodKey]) -> Option<(PodKey, Protection)> {
        self.index.pods(pods).find_map(|entry| Some((entry.key, self.protection_of(entry)?)))
    }

    fn protection_of(&self, entry: &Entry) -> Option<Protection> {
        let (catalog, pod) = (self.index.catalog(), &entry.pod);
        // Anyone can write an owner, so it counts only if a DaemonSet has that uid.
        let is_daemon = pod.profile.owner.as_ref().filter(|owner| &*owner.kind == "DaemonSet").is_some_and(|owner| {
            catalog
                .daemon_sets
                .get(&Id::new(&pod.id.namespace, owner.name.clone()))
                .is_some_and(|it| it.uid == owner.uid)
        });
        let job_will_go_on = || catalog.job_of(pod).is_some_and(|job| !job.suspended && !job.ended);
        if is_daemon {
            Some(Protection::DaemonSet)
        } else if entry.released().is_none() || catalog.enablement(&pod.id.namespace) != Enablement::On {
            Some(Protection::NotOurs)
        } else if pod.deleting().is_some() {
            None
        } else if !pod.profile.is_remade && !lineage_of(self.index, &entry.standing.queue).settings.stops_bare_pods {
            Some(Protection::Bare)
        } else if pod.preempted || self.spared.get(&entry.key).is_some() || (pod.job().is_some() && !job_will_go_on()) {
            Some(Protection::Temporary)
        } else {
            None
        }
    }

    /// What stopping these pods would spend, and a budget that does not allow it.
    pub(super) fn price(&mut self, pods: &[PodKey]) -> (Spending<'a>, Option<&'a Id>) {
        let (index, mut spending, mut exceeded) = (self.index, Vec::new(), None);
        let Some(namespace) = index.pods(pods).next().map(|entry| &entry.pod.id.namespace) else {
            return (spending, None);
        };
        for (id, budget) in index.catalog().disruption_budgets.within(namespace) {
            let covered = index.pods(pods).filter(|entry| counts_for(budget, entry)).count();
            if covered > 0 {
                let allowance = self.allowances.entry(id).or_insert_with(|| allowance(index, id, budget));
                exceeded = exceeded.or((*allowance < covered as isize).then_some(id));
                spending.extend(std::iter::repeat_n(id, covered));
            }
        }
        (spending, exceeded)
    }

    pub(super) fn spend(&mut self, spending: &Spending<'a>) {
        spending.iter().for_each(|id| *self.allowances.entry(id).or_default() -= 1);
    }

    pub(super) fn refund(&mut self, spending: &Spending<'a>) {
        spending.iter().for_each(|id| *self.allowances.entry(id).or_default() += 1);
    }
}

fn counts_for(budget: &DisruptionBudget, entry: &Entry) -> bool {
    entry.standing.role == Role::Running && entry.pod.progress.started && budget.covers(&entry.pod)
}

/// A budget's status learns late of the pods that we are stopping, so the healthy ones are counted here too.
fn allowance(index: &Index, id: &Id, budget: &DisruptionBudget) -> isize {
    let healthy = index.pods_in(&id.namespace).filter(|entry| entry.pod.progress.ready && counts_for(budget, entry));
    let enough = if budget.allowed == 0 { 0 } else { budget.desired_healthy.saturating_add(budget.allowed) };
    let spare = healthy.take(enough).count().saturating_sub(budget.desired_healthy);
    min(budget.allowed, spare) as isize
}
