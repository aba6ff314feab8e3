//! Groups pods into workloads: those that share a top owner, or that one launcher has made.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::{
    Derived, Index,
    event::Change,
    pods::{Entry, PodKey, Role, Standing, count_in, count_one},
    records::PodRecord,
    vacancies::Vacancies,
};
use crate::{
    api::{Name, kind::Kind, meta::Id, time::Moment},
    frameworks,
    resources::amounts::{Amounts, Sign},
};

/// How long the room of a lost pod is held once its replacement is due. That comes at once or, after a scale-down, never.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Workload {
    /// All of them, finished ones included.
    pub pods: BTreeSet<PodKey>,
    pub waiting: BTreeSet<PodKey>,
    pub running: usize,
    leaving: usize,
    leaving_services: usize,
    /// When one of its pods was last charged.
    pub last_ran: Moment,
    /// How many running pods each owner of a service's pods has. A Deployment has one owner for each revision.
    revisions: Vec<(Name, usize)>,
    lost: Option<Box<Lost>>,
    /// What others were last told of it.
    reported: Outline,
}

#[derive(Debug, Default)]
struct Lost {
    queue: Id,
    vacancies: Vacancies,
    /// What the queue was last told to hold.
    held: Amounts,
}

/// All that the standing of a workload's launcher and the place of its waiting pods depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Outline {
    waits: bool,
    runs: bool,
    is_leaving: bool,
    revisions: usize,
}

#[derive(Debug, Default)]
pub(super) struct Workloads {
    by_id: HashMap<Id, Box<Workload>>,
    /// The launchers that share a label with their pods, by the workload that those make up.
    launchers: HashMap<Id, PodKey>,
}

impl Workload {
    pub fn is_charged(&self) -> bool {
        self.running + self.leaving > 0
    }

    /// Whether the pod is to take over from one that still runs: one of another revision, or one on its way out.
    pub fn has_predecessor_of(&self, entry: &Entry) -> bool {
        let own = entry.pod.profile.owner.as_ref().map(|owner| &owner.uid);
        self.revisions.iter().any(|(owner, _)| Some(owner) != own) || (entry.replaces && self.leaving_services > 0)
    }

    fn count_revision(&mut self, owner: &Name, sign: Sign) {
        match self.revisions.iter_mut().find(|(known, _)| known == owner) {
            Some((_, pods)) => count_one(pods, sign),
            None => self.revisions.push((owner.clone(), 1)),
        }
        self.revisions.retain(|(_, pods)| *pods > 0);
    }
}

/// A ReplicaSet replaces a pod as soon as its deletion begins. Other owners may wait until it is gone.
fn is_replaced_at_once(pod: &PodRecord) -> bool {
    pod.profile.owner.as_ref().is_some_and(|owner| &*owner.kind == "ReplicaSet")
}

/// Whether relief has evicted the pod from a queue, in which its replacement keeps its place.
fn is_moved(entry: &Entry) -> bool {
    entry.pod.moved && entry.pod.profile.assigned && entry.pod.deleting().is_some()
}

fn may_launch(pod: &PodRecord) -> bool {
    pod.profile.is_launcher || (pod.profile.framework.is_some() && frameworks::may_launch(&pod.profile.labels))
}

/// The workloads that the pod may be the launcher of.
fn launched_by(pod: &PodRecord) -> impl Iterator<Item = Id> {
    let application = may_launch(pod).then(|| frameworks::application(&pod.profile.labels)).flatten();
    [Some(pod.uid.clone()), application].into_iter().flatten().map(|name| Id::new(&pod.id.namespace, name))
}

impl Index {
    pub fn workload(&self, id: &Id) -> Option<&Workload> {
        self.workloads.by_id.get(id).map(Box::as_ref)
    }

    pub fn workload_of(&self, entry: &Entry) -> Option<&Workload> {
        self.workload(&entry.pod.workload()?)
    }

    /// The running pod that makes the pods of this workload.
    pub fn launcher_of(&self, workload: &Id) -> Option<&Entry> {
        let by_label = || self.pod(*self.workloads.launchers.get(workload)?);
        let launcher = self.pod_by_uid(&workload.name).or_else(by_label)?;
        (launcher.standing.role == Role::Running && launcher.pod.id.namespace == workload.namespace).then_some(launcher)
    }

    /// Whether the workload has, or has just lost, a pod in this queue, or its launcher runs there.
    pub fn is_at_work_in(&self, id: &Id, queue: &Id) -> bool {
        let workload = self.workload(id);
        let pods = self.pods(workload.into_iter().flat_map(|workload| &workload.pods));
        pods.chain(self.launcher_of(id)).any(|entry| entry.standing.queue == *queue)
            || workload.and_then(|workload| workload.lost.as_ref()).is_some_and(|lost| lost.queue == *queue)
    }

    /// Whether the pod has made others that wait.
    pub fn has_waiting_pods(&self, entry: &Entry) -> bool {
        launched_by(&entry.pod).filter_map(|id| self.workload(&id)).any(|workload| !workload.waiting.is_empty())
    }

    /// Whether the pod cannot end before more of its pods have been given room. A launcher with none has yet to make
    /// them, unless it started in a gang with them.
    pub(super) fn waits_for_its_pods(&self, entry: &Entry) -> bool {
        let profile = &entry.pod.profile;
        let has_running_pods = || launched_by(&entry.pod).filter_map(|id| self.workload(&id)).any(Workload::is_charged);
        self.has_waiting_pods(entry) || (profile.is_launcher && profile.gang.is_none() && !has_running_pods())
    }

    pub(super) fn count_in_workload(&mut self, entry: &Entry, sign: Sign) {
        let (pod, role) = (&entry.pod, entry.standing.role);
        if role == Role::Running && may_launch(pod) {
            self.count_launcher(entry, sign);
        }
        let Some(id) = pod.workload() else { return };
        let workload = self.workloads.by_id.entry(id.clone()).or_default();
        count_in(&mut workload.pods, entry.key, sign);
        match role {
            Role::Waiting => count_in(&mut workload.waiting, entry.key, sign),
            Role::Running => count_one(&mut workload.running, sign),
            Role::Leaving => count_one(&mut workload.leaving, sign),
            _ => {}
        }
        if pod.profile.is_service && role == Role::Leaving {
            count_one(&mut workload.leaving_services, sign);
        }
        if role.is_charged() {
            workload.last_ran = self.now;
        }
        if let Some(owner) = pod.profile.owner.as_ref().filter(|_| pod.profile.is_service && role == Role::Running) {
            workload.count_revision(&owner.uid, sign);
        }
        self.stale.insert(Derived::Workload(id));
    }

    fn count_launcher(&mut self, entry: &Entry, sign: Sign) {
        for id in launched_by(&entry.pod).skip(1) {
            if sign == Sign::Plus {
                self.workloads.launchers.insert(id, entry.key);
            } else if self.workloads.launchers.get(&id) == Some(&entry.key) {
                self.workloads.launchers.remove(&id);
            }
        }
    }

    /// The waiting pods that this one has made. Their place in line follows its own.
    pub(super) fn launched_pods(&self, launcher: &PodRecord) -> Vec<Change> {
        let launched = launched_by(launcher).filter_map(|id| self.workload(&id));
        launched.flat_map(|workload| &workload.waiting).map(|pod| Change::Pod(*pod)).collect()
    }

    pub(super) fn pod_appeared(&mut self, key: PodKey) {
        let Some(entry) = self.pods.get(key) else { return };
        // A list can show a launcher after its pods.
        let launched = self.launched_pods(&entry.pod);
        self.changes.extend(launched);

        let (standing, is_lost) = (entry.standing.clone(), self.is_lost_service(entry) || is_moved(entry));
        let (Some(id), comes_in_turn) = (entry.pod.workload(), !is_replaced_at_once(&entry.pod)) else { return };
        let Some(workload) = self.workloads.by_id.get_mut(&id) else { return };
        match standing.role {
            Role::Waiting => {
                let Some(lost) = workload.lost.as_mut().filter(|lost| lost.queue == standing.queue) else { return };
                if lost.vacancies.fill(&standing.charge) {
                    self.edit_pod(key, |entry| entry.replaces = true);
                } else if comes_in_turn {
                    // It has outgrown the room, and no other pod will come for that.
                    lost.vacancies.drop_oldest();
                }
            }
            Role::Leaving if is_lost => self.lose_pod(&id, &standing, Some(key)),
            // We did not see it end, and it may have just now.
            Role::Succeeded => workload.last_ran = self.now,
            _ => {}
        }
    }

    /// Whether a pod that has stopped running was a service's that will be replaced, and was not stopped by us.
    pub fn is_lost_service(&self, entry: &Entry) -> bool {
        let (pod, standing) = (&entry.pod, &entry.standing);
        pod.profile.is_service
            && pod.profile.is_remade
            && pod.profile.assigned
            && standing.gang.is_none()
            && !pod.preempted
            && entry.stopping_until <= self.now
    }

    /// A pod that we move is on its way out before this. But until now its eviction could still have failed.
    pub(super) fn deletion_began(&mut self, entry: &Entry, before: &Standing) {
        if let Some(id) = entry.pod.workload().filter(|_| is_moved(entry)) {
            self.lose_pod(&id, before, Some(entry.key));
        }
    }

    /// For a pod that is in no gang.
    pub(super) fn single_changed_role(&mut self, entry: &Entry, before: &Standing, role: Role) {
        let Some(id) = entry.pod.workload().filter(|_| entry.pod.profile.is_service || entry.pod.moved) else { return };
        match (before.role, role) {
            // One that never had a node has no room to pass on.
            (Role::Running, Role::Leaving | Role::Ended) if self.is_lost_service(entry) && entry.pod.node.is_some() => {
                self.lose_pod(&id, before, (role == Role::Leaving).then_some(entry.key));
            }
            (Role::Running | Role::Leaving, Role::Ended | Role::Succeeded) => {
                let deletion = entry.pod.details().deletion.filter(|_| is_replaced_at_once(&entry.pod));
                let since = deletion.map_or(self.now, |deletion| self.now.min(deletion.began()));
                if let Some(lost) = self.workloads.by_id.get_mut(&id).and_then(|workload| workload.lost.as_mut()) {
                    lost.vacancies.vacated(entry.key, since);
                }
            }
            _ => {}
        }
    }

    /// Passes the room of a lost pod to one that waits already, or else keeps it for the one that will come.
    fn lose_pod(&mut self, id: &Id, lost: &Standing, leaving: Option<PodKey>) {
        let Some(workload) = self.workload(id) else { return };
        let can_replace = |entry: &&Entry| {
            !entry.replaces && entry.standing.queue == lost.queue && entry.standing.charge.is_within(&lost.charge)
        };
        let waiting = self.pods(&workload.waiting).find(can_replace).map(|entry| entry.key);
        if let Some(replacement) = waiting {
            return self.edit_pod(replacement, |entry| entry.replaces = true);
        }
        let Some(workload) = self.workloads.by_id.get_mut(id) else { return };
        let known =
            workload.lost.get_or_insert_with(|| Box::new(Lost { queue: lost.queue.clone(), ..Lost::default() }));
        if known.queue == lost.queue {
            let since = if leaving.is_some() { Moment::NEVER } else { self.now };
            known.vacancies.add(lost.charge.clone(), leaving, since);
        }
    }

    pub(super) fn refresh_workload(&mut self, id: &Id) {
        self.refresh_vacancies(id);
        let Some(workload) = self.workloads.by_id.get_mut(id) else { return };
        let outline = Outline {
            waits: !workload.waiting.is_empty(),
            runs: workload.is_charged(),
            is_leaving: workload.leaving_services > 0,
            revisions: workload.revisions.len(),
        };
        let before = std::mem::replace(&mut workload.reported, outline);
        if (before.is_leaving, before.revisions) != (outline.is_leaving, outline.revisions) {
            self.changes.extend(workload.waiting.iter().map(|pod| Change::Pod(*pod)));
        }
        if workload.pods.is_empty() && workload.lost.is_none() {
            self.workloads.by_id.remove(id);
        }
        if (before.waits, before.runs) != (outline.waits, outline.runs)
            && let Some(launcher) = self.launcher_of(id)
        {
            self.stale.insert(Derived::Pod(launcher.key));
        }
    }

    fn refresh_vacancies(&mut self, id: &Id) {
        let Some(workload) = self.workloads.by_id.get_mut(id) else { return };
        let Some(lost) = &mut workload.lost else { return };
        let next = lost.vacancies.expire(REPLACEMENT_WAIT, self.now);
        let (queue, held) = (lost.queue.clone(), lost.vacancies.held().clone());
        let before = std::mem::replace(&mut lost.held, held.clone());
        if lost.vacancies.len() == 0 {
            workload.lost = None;
        }
        self.timers.set(&Derived::Workload(id.clone()), next);
        self.change_held(&queue, &before, &held);
    }

    /// A Job that we suspended is resumed once its pods are going.
    pub(super) fn nudge_job_of(&mut self, pod: &PodRecord) {
        if let Some(owner) = pod.job().filter(|_| self.catalog.job_of(pod).is_some_and(|job| job.requeue.is_some())) {
            self.changes.push(Change::Object(Kind::Job, Id::new(&pod.id.namespace, owner.name.clone())));
        }
    }
}
