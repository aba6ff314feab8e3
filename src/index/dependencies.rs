//! The Jobs that wait for other Jobs.
//!
//! A finished Job may be deleted at once, so its outcome is noted for each Job that waits for it. The leader also writes a success
//! on that Job, for a process that starts later.

use std::collections::{BTreeMap, BTreeSet};

use super::{Index, event::Change, pods::Entry, records::Job};
use crate::api::{Name, kind::Kind, meta::Id, time::Moment};

/// A search for a cycle gives up after so many Jobs.
const MOST_VISITED: usize = 1000;

/// What a Job still waits for.
#[derive(Clone, Debug, PartialEq)]
pub enum Dependency {
    Unfinished(Name),
    Missing(Name),
    Failed(Name),
    /// From a Job back to itself.
    Cycle(Vec<Name>),
    /// The watch has shown its pod first.
    NotKnownYet,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Succeeded(Moment),
    Failed,
}

#[derive(Debug, Default)]
pub(super) struct Dependencies {
    /// For each Job that is waited for, the Jobs that wait.
    dependents: BTreeMap<Id, BTreeSet<Name>>,
    /// For each Job that waits, how the others have ended.
    outcomes: BTreeMap<Id, BTreeMap<Name, Outcome>>,
}

fn outcome(job: &Job) -> Option<Outcome> {
    if job.failed { Some(Outcome::Failed) } else { job.completed_at.map(Outcome::Succeeded) }
}

impl Index {
    pub(super) fn follow_dependencies(&mut self, id: &Id, [old, new]: [Option<&Job>; 2]) {
        let in_namespace = |name: &Name| Id::new(&id.namespace, name.clone());
        if old.map(|job| (&job.uid, &job.after)) != new.map(|job| (&job.uid, &job.after)) {
            let Dependencies { dependents, outcomes } = &mut self.dependencies;
            for other in old.into_iter().flat_map(Job::waits_for).map(in_namespace) {
                if dependents.get_mut(&other).is_some_and(|names| names.remove(&id.name) && names.is_empty()) {
                    dependents.remove(&other);
                }
            }
            let is_same = old.zip(new).is_some_and(|(old, new)| old.uid == new.uid);
            let mut known = outcomes.remove(id).filter(|_| is_same).unwrap_or_default();
            known.retain(|name, _| new.is_some_and(|job| job.waits_for().contains(name)));
            for name in new.into_iter().flat_map(Job::waits_for) {
                dependents.entry(in_namespace(name)).or_default().insert(id.name.clone());
                if let Some(outcome) = self.catalog.jobs.get(&in_namespace(name)).and_then(outcome) {
                    known.entry(name.clone()).or_insert(outcome);
                }
            }
            outcomes.extend((!known.is_empty()).then(|| (id.clone(), known)));
            if [old, new].into_iter().flatten().any(|job| job.after.is_some()) {
                self.dependencies_changed(id);
            }
        }
        if old.map(outcome) != new.map(outcome) {
            for dependent in self.dependencies.dependents.get(id).cloned().unwrap_or_default().iter().map(in_namespace)
            {
                if let Some(outcome) = new.and_then(outcome) {
                    self.dependencies
                        .outcomes
                        .entry(dependent.clone())
                        .or_default()
                        .entry(id.name.clone())
                        .or_insert(outcome);
                }
                self.dependencies_changed(&dependent);
            }
        }
    }

    fn dependencies_changed(&mut self, id: &Id) {
        let workload =
            self.catalog.jobs.get(id).and_then(|job| self.workload(&Id::new(&id.namespace, job.uid.clone())));
        let pods: Vec<_> = workload.into_iter().flat_map(|it| &it.waiting).map(|pod| Change::Pod(*pod)).collect();
        self.changes.extend(pods);
        self.changes.push(Change::Object(Kind::Job, id.clone()));
    }

    fn outcome_for(&self, id: &Id, job: &Job, other: &Name) -> Option<Outcome> {
        let seen = self.dependencies.outcomes.get(id).and_then(|outcomes| outcomes.get(other)).copied();
        let marked = job.after.as_ref().is_some_and(|after| after.met.contains(other));
        if marked && !matches!(seen, Some(Outcome::Succeeded(_))) {
            Some(Outcome::Succeeded(Moment::default()))
        } else {
            seen
        }
    }

    /// Those of the Jobs that it waits for which have succeeded.
    pub fn met_dependencies(&self, id: &Id, job: &Job) -> Vec<Name> {
        let is_met = |other: &&Name| matches!(self.outcome_for(id, job, other), Some(Outcome::Succeeded(_)));
        job.waits_for().iter().filter(is_met).cloned().collect()
    }

    /// The gravest of what the Job waits for.
    pub fn dependency(&self, id: &Id, job: &Job) -> Option<Dependency> {
        let mut found = None;
        for other in job.waits_for() {
            let exists = || self.catalog.jobs.get(&Id::new(&id.namespace, other.clone())).is_some();
            match self.outcome_for(id, job, other) {
                Some(Outcome::Succeeded(_)) => {}
                Some(Outcome::Failed) => return Some(Dependency::Failed(other.clone())),
                None if exists() => found = found.or(Some(Dependency::Unfinished(other.clone()))),
                None => found = Some(Dependency::Missing(other.clone())),
            }
        }
        found
    }

    pub fn dependency_of(&self, entry: &Entry) -> Option<Dependency> {
        let id = Id::new(&entry.pod.id.namespace, entry.pod.job()?.name.clone());
        match self.catalog.job_of(&entry.pod) {
            Some(job) => self.dependency(&id, job),
            None => entry.pod.profile.has_dependencies.then_some(Dependency::NotKnownYet),
        }
    }

    /// Since when the pod could have run: its arrival, or the success of the last Job that it waited for.
    pub fn ready_since(&self, entry: &Entry) -> Moment {
        let job = entry.pod.job().filter(|_| !self.dependencies.outcomes.is_empty());
        let outcomes =
            job.and_then(|job| self.dependencies.outcomes.get(&Id::new(&entry.pod.id.namespace, job.name.clone())));
        let successes = outcomes.into_iter().flat_map(BTreeMap::values).filter_map(|outcome| match outcome {
            Outcome::Succeeded(at) => Some((*at).min(self.now)),
            Outcome::Failed => None,
        });
        successes.fold(entry.pod.arrival, Moment::max)
    }

    /// A cycle, or a Job that does not exist, anywhere among those that this one waits for.
    pub fn dead_end(&self, id: &Id) -> Option<Dependency> {
        let (mut path, mut cleared) = (Vec::<(Name, Vec<Name>)>::new(), BTreeSet::new());
        let mut next = Some(id.name.clone());
        while cleared.len() + path.len() < MOST_VISITED {
            if let Some(name) = next.filter(|name| !cleared.contains(name)) {
                if let Some(start) = path.iter().position(|(other, _)| *other == name) {
                    return Some(Dependency::Cycle(path.drain(start..).map(|(job, _)| job).chain([name]).collect()));
                }
                let id = Id::new(&id.namespace, name.clone());
                let Some(job) = self.catalog.jobs.get(&id) else { return Some(Dependency::Missing(name)) };
                let unmet = job.waits_for().iter().filter(|other| self.outcome_for(&id, job, other).is_none());
                path.push((name, unmet.cloned().collect()));
            }
            next = path.last_mut()?.1.pop();
            if next.is_none() {
                cleared.extend(path.pop().map(|(name, _)| name));
            }
        }
        None
    }
}
