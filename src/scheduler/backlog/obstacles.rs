//! What a waiting pod lacks other than room, and the terms on which work returns that was taken back.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use crate::{
    api::{Name, marks::Requeue, meta::Id, time::Moment},
    checks::rules,
    index::{
        Index,
        dependencies::Dependency,
        gangs::GangKey,
        pods::{Entry, PodKey},
        records::Wanted,
        timers::Timers,
    },
    resources::quantity::Quantity,
    scheduler::{accounts::budget::Allowance, flavors::FlavorTerms, scope::Scope},
};

/// How long a resumed Job has to bring its pods back. For so long they inherit its place, and its guarantee is kept.
pub const RETURN_WINDOW: Duration = Duration::from_secs(30);
/// A gang that has not been taken back for so long starts afresh.
const BACKOFF_MEMORY: Duration = Duration::from_secs(24 * 3600);
/// Longer than the longest backoff.
const FLAVOR_MEMORY: Duration = Duration::from_secs(2 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    OtherGate(Name),
    /// Its owners could not be read, and may give it a queue or a gang.
    UnreadOwners,
    Claim(Wanted),
    Volume(Name),
    Dependency(Dependency),
    /// The API server turned its release down.
    Refused(String),
    /// Its release gets no answer, or only errors.
    Failing(String),
    /// No webhook has seen it, and one would have refused it.
    Inadmissible(String),
    Backoff(Moment),
    BudgetSpent(Allowance),
    /// It is about to be deleted or failed.
    Leaving,
}

#[derive(Debug, Default)]
pub struct Obstacles {
    /// What no object shows, and until when it holds.
    held: FxHashMap<PodKey, (Obstacle, Moment)>,
    /// The terms of gangs that have no Job to carry the mark.
    backoffs: BTreeMap<GangKey, Requeue>,
    /// For each workload, the flavors in which a pod of it did not start, and when that last happened.
    failed_flavors: BTreeMap<Id, (Vec<Name>, Moment)>,
    ends: Timers<PodKey>,
    spent: BTreeMap<Scope, Vec<Allowance>>,
}

impl Obstacles {
    pub(in crate::scheduler) fn hold(&mut self, pod: PodKey, why: Obstacle, until: Moment) {
        self.held.insert(pod, (why, until));
    }

    pub(in crate::scheduler) fn back_off(&mut self, gang: GangKey, terms: Requeue) {
        self.backoffs.retain(|_, old| old.at + BACKOFF_MEMORY > terms.at);
        self.backoffs.insert(gang, terms);
    }

    /// For work that may have no mark to remember them by, such as a Deployment's pod.
    pub(in crate::scheduler) fn note_failed_flavors(&mut self, workload: Id, flavors: Vec<Name>, now: Moment) {
        self.failed_flavors.retain(|_, (_, at)| *at + FLAVOR_MEMORY > now);
        self.failed_flavors.insert(workload, (flavors, now));
    }

    pub(in crate::scheduler) fn flavor_terms(&self, index: &Index, entry: &Entry) -> FlavorTerms {
        let noted = self.failed_flavors.first_key_value().and_then(|_| self.failed_flavors.get(&entry.pod.workload()?));
        let noted = noted.filter(|(_, at)| *at + FLAVOR_MEMORY > index.now()).map(|(flavors, _)| flavors);
        let failed = noted.or_else(|| Some(&self.take_back_of(index, entry)?.failed_flavors));
        let spent = self.spent_for(index, entry).into_iter().filter_map(|it| Some(it.key.split_flavor()?.1.into()));
        FlavorTerms { failed: failed.cloned().unwrap_or_default(), spent: spent.collect() }
    }

    /// Notes which parts of a budget are spent, and says whether that is news.
    pub(in crate::scheduler) fn set_spent(&mut self, of: &Scope, spent: Vec<Allowance>) -> bool {
        let before = self.spent.remove(of).unwrap_or_default();
        let is_news = before != spent;
        self.spent.extend((!spent.is_empty()).then(|| (of.clone(), spent)));
        is_news
    }

    /// The spent parts of budgets that hold the pod back, or keep it from a flavor.
    ///
    /// Work that has started goes on, since it would otherwise hold its room and never end.
    pub(in crate::scheduler) fn spent_for(&self, index: &Index, entry: &Entry) -> Vec<&Allowance> {
        if self.spent.is_empty() {
            return Vec::new();
        }
        let cost = index.cost(&[entry]);
        let spent = Scope::accounts_of(index, &entry.standing.queue).filter_map(|it| self.spent.get(&it)).flatten();
        let goes_on = entry.replaces
            || index.gang_of(entry).is_some_and(|gang| gang.started_with.is_some() && !gang.running.is_empty())
            || entry.pod.workload().is_some_and(|workload| index.launcher_of(&workload).is_some())
            || (entry.pod.profile.is_service
                && index.workload_of(entry).is_some_and(|it| it.has_predecessor_of(entry)));
        spent.filter(|allowance| !goes_on && cost.get(&allowance.key.resource()) > Quantity::ZERO).collect()
    }

    /// Until when the pod is expected to be deleted or failed.
    pub(in crate::scheduler) fn leaving_until(&self, pod: PodKey) -> Option<Moment> {
        self.held.get(&pod).filter(|(why, _)| *why == Obstacle::Leaving).map(|(_, until)| *until)
    }

    pub(super) fn knows(&self, pod: PodKey) -> bool {
        self.held.contains_key(&pod) || self.ends.get(&pod).is_some()
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        self.ends.next()
    }

    pub(super) fn pop_lapsed(&mut self, now: Moment) -> Option<PodKey> {
        self.ends.pop_due(now)
    }

    /// Whether the pod waits and lacks nothing but room. Sets the timer for an obstacle that time ends.
    pub(super) fn review(&mut self, index: &Index, pod: PodKey, waiting: Option<&Entry>) -> bool {
        if self.held.get(&pod).is_some_and(|(_, until)| waiting.is_none() || *until <= index.now()) {
            self.held.remove(&pod);
        }
        let obstacle = waiting.and_then(|entry| self.of(index, entry));
        let backoff = if let Some(Obstacle::Backoff(until)) = obstacle { Some(until) } else { None };
        self.ends.set(&pod, self.held.get(&pod).map(|(_, until)| *until).or(backoff));
        waiting.is_some() && obstacle.is_none()
    }

    pub fn of(&self, index: &Index, entry: &Entry) -> Option<Obstacle> {
        let (catalog, details) = (index.catalog(), entry.pod.details());
        let id = |name: &Name| Id::new(&entry.pod.id.namespace, name.clone());
        let lacks_claim = |wanted: &&Wanted| match wanted {
            Wanted::Claim(name) => catalog.claims.get(&id(name)).is_none(),
            Wanted::Template(_) => true,
        };
        let lacks_volume = |name: &&Name| catalog.volume_claims.get(&id(name)).is_none_or(|claim| claim.deleting);
        let held = self.held.get(&entry.key).filter(|(_, until)| *until > index.now()).map(|(why, _)| why);
        if held == Some(&Obstacle::Leaving) || index.is_being_taken_back(entry) {
            Some(Obstacle::Leaving)
        } else if details.has_unread_owners {
            Some(Obstacle::UnreadOwners)
        } else if let Some(why) = rules::broken_by(index, entry) {
            Some(Obstacle::Inadmissible(why))
        } else if let Some(gate) = &details.other_gate {
            Some(Obstacle::OtherGate(gate.clone()))
        } else if let Some(dependency) = index.dependency_of(entry) {
            Some(Obstacle::Dependency(dependency))
        } else if let Some(wanted) = details.claims.iter().find(lacks_claim) {
            Some(Obstacle::Claim(wanted.clone()))
        } else if let Some(name) = details.volume_claims.iter().find(lacks_volume) {
            Some(Obstacle::Volume(name.clone()))
        } else if let Some(allowance) = self.spent_for(index, entry).into_iter().find(|it| !it.key.is_in_flavor()) {
            Some(Obstacle::BudgetSpent(allowance.clone()))
        } else {
            let backoff = self.take_back_of(index, entry).map(|terms| terms.not_before);
            held.cloned().or(backoff.filter(|until| *until > index.now()).map(Obstacle::Backoff))
        }
    }

    /// The terms on which the pod's Job or gang returns, if it was taken back.
    pub(in crate::scheduler) fn take_back_of<'a>(&'a self, index: &'a Index, entry: &Entry) -> Option<&'a Requeue> {
        let of_job = index.catalog().job_of(&entry.pod).and_then(|job| job.take_back());
        of_job.or_else(|| self.backoffs.get(entry.standing.gang.as_deref()?))
    }

    /// The pod's arrival, or that of the work that was taken back and that it stands in for.
    pub(in crate::scheduler) fn waiting_since(&self, index: &Index, entry: &Entry) -> Moment {
        let arrival = index.ready_since(entry);
        let inherited = self.take_back_of(index, entry).filter(|terms| arrival <= terms.at + RETURN_WINDOW);
        inherited.map_or(arrival, |terms| terms.place.min(arrival))
    }
}
