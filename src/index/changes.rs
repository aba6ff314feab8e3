//! What follows from a change to an object that is not a pod.

use std::time::Duration;

use crate::{
    api::{Name, devices::Aliases, kind::Kind, meta::Id, time::Moment},
    index::{
        Index,
        agenda::Subject,
        catalog::Record,
        records::{Enablement, Job, Provenance, Queue},
    },
    resources::amounts::Key,
};

/// How long a resumed Job has to bring its pods back. For so long they inherit its place, and its guarantee is kept.
pub const COMEBACK: Duration = Duration::from_secs(30);
/// How many of a queue's waiting pods hear at once that the queue itself has changed.
const RETOLD: usize = 500;

impl Index {
    pub(super) fn change(&mut self, kind: Kind, id: &Id, new: Option<Record>) {
        if kind == Kind::Node {
            let node = if let Some(Record::Node(node)) = new { Some(*node) } else { None };
            if self.fleet.put(&id.name, node) {
                [Kind::Pool, Kind::WorkloadPolicy].into_iter().for_each(|kind| self.report_all(kind));
            }
            return;
        }
        let old = self.catalog.swap(kind, id, new.clone());
        if old == new {
            return;
        }
        if kind.is_ours() {
            self.agenda.reports.insert((kind, id.clone()));
        }
        macro_rules! both {
            ($variant:ident) => {
                [&old, &new]
                    .map(|record| if let Some(Record::$variant(record)) = record { Some(&**record) } else { None })
            };
        }
        match kind {
            Kind::Namespace => {
                let [old, new] = both!(Namespace).map(|namespace| namespace.map(|namespace| namespace.enablement));
                if old.unwrap_or_default() != new.unwrap_or_default() {
                    self.rebook_namespace(&id.name);
                }
                self.report_queues(&id.name);
            }
            Kind::ResourceQuota => self.report_queues(&id.namespace),
            Kind::Queue => self.queue_changed(id, both!(Queue)),
            Kind::Pool => {
                let [old, new] = both!(Pool).map(|pool| pool.map(|pool| (&pool.spec, &pool.broken)));
                if old != new {
                    let members = self.members.get(&id.name).into_iter().flatten();
                    members.for_each(|queue| self.agenda.touch(Subject::Queue(queue.clone())));
                }
            }
            Kind::PressurePolicy => self.fleet.needs_judging = true,
            Kind::Job => self.job_changed(id, both!(Job)),
            Kind::PodGroup => {
                let keys = self.gangs_named(id).map(|(key, _)| key.clone()).collect::<Vec<_>>();
                self.agenda.gangs.extend(keys);
                self.made_changed(id, both!(PodGroup).map(|group| group.map(|group| &group.provenance)));
            }
            Kind::ResourceClaim => {
                self.recharge_claim(id);
                self.made_changed(id, both!(ResourceClaim).map(|claim| claim.map(|claim| &claim.provenance)));
            }
            Kind::DeviceClass => self.classes_changed(),
            Kind::PriorityClass => self.report_all(Kind::WorkloadPolicy),
            _ => {}
        }
    }

    fn rebook_namespace(&mut self, namespace: &Name) {
        self.agenda.pods.extend(self.by_namespace.get(namespace).into_iter().flatten().cloned());
        let claims: Vec<_> = self.catalog.claims.within(namespace).map(|(id, _)| id.clone()).collect();
        claims.iter().for_each(|id| self.recharge_claim(id));
    }

    pub fn report_all(&mut self, kind: Kind) {
        self.agenda.reports.extend(self.catalog.ids(kind).into_iter().map(|id| (kind, id)));
    }

    fn report_queues(&mut self, namespace: &Name) {
        self.agenda.reports.extend(self.catalog.queues.within(namespace).map(|(id, _)| (Kind::Queue, id.clone())));
    }

    fn queue_changed(&mut self, id: &Id, [old, new]: [Option<&Queue>; 2]) {
        if old.map(|old| (&old.spec, &old.broken)) == new.map(|new| (&new.spec, &new.broken)) {
            return;
        }
        // The pods of a deleted Queue still take its pool's room, so it stays a member until they have ended.
        if new.is_some() {
            self.leave_pool(id);
        }
        if let Some(pool) = new.and_then(|new| new.spec.pool.clone()) {
            self.members.entry(pool).or_default().insert(id.clone());
        }
        if old.map(|old| &old.spec.selector) != new.map(|new| &new.spec.selector) {
            self.rebook_namespace(&id.namespace);
        }
        if old.map(|old| old.spec.start_timeout) != new.map(|new| new.spec.start_timeout) {
            let gangs = self.gangs.keys().filter(|key| key.queue_id() == *id);
            self.agenda.gangs.extend(gangs.cloned());
        }
        let account = self.accounts.entry(id.clone()).or_default();
        account.untold.extend(account.waiting.iter().take(RETOLD).cloned());
        self.agenda.touch(Subject::Queue(id.clone()));
    }

    /// What a queue is planned with: the pool that its usage counts in, even if the Queue has been deleted, or else itself.
    pub fn scope_of(&self, id: &Id) -> Subject {
        let pool = match self.catalog.queues.get(id) {
            Some(queue) => queue.spec.pool.as_ref(),
            None => self.members.iter().find(|(_, queues)| queues.contains(id)).map(|(pool, _)| pool),
        };
        pool.cloned().map_or_else(|| Subject::Queue(id.clone()), Subject::Pool)
    }

    /// Puts a Queue that does not exist in the pool that one of its pods was released into, unless it is in one.
    pub(super) fn rejoin_pool(&mut self, id: &Id, pool: &Name) {
        // Outside an enabled namespace nothing guards the mark, and anyone could fill a pool with it.
        if self.catalog.queues.get(id).is_none()
            && !id.name.is_empty()
            && self.catalog.enablement(&id.namespace) == Enablement::On
            && !self.members.values().any(|queues| queues.contains(id))
        {
            self.members.entry(pool.clone()).or_default().insert(id.clone());
        }
    }

    pub fn leave_pool(&mut self, id: &Id) {
        self.members.retain(|pool, queues| {
            if queues.remove(id) {
                self.agenda.touch(Subject::Pool(pool.clone()));
            }
            !queues.is_empty()
        });
    }

    fn job_changed(&mut self, id: &Id, [old, new]: [Option<&Job>; 2]) {
        if new.is_some_and(|job| job.plan.is_some() || job.requeue.is_some()) {
            self.agenda.jobs.insert(id.clone());
        }
        let marks = [old, new]
            .map(|job| job.and_then(|job| job.requeue.as_ref().or(job.requeued.as_ref()).zip(Some(job.suspended))));
        if let Some((mark, _)) = marks[1].filter(|(mark, _)| mark.piecemeal) {
            self.keep_guarantee(Id::new(&id.namespace, mark.queue.clone()), mark.at + COMEBACK);
        }
        for job in [old, new].into_iter().flatten() {
            let Some(pods) = self.by_job.get(&job.uid) else { continue };
            if marks[0] != marks[1] || old.map(|old| old.requeue.is_some()) != new.map(|new| new.requeue.is_some()) {
                self.agenda.pods.extend(pods.iter().cloned());
            }
            // Its progress counts toward its gang, and all its pods are in the same one.
            let gang = pods.first().and_then(|uid| self.pods.get(uid)?.booking.gang.as_deref());
            self.agenda.gangs.extend(gang.cloned());
        }
    }

    pub fn keep_guarantee(&mut self, queue: Id, until: Moment) {
        self.comebacks.retain(|_, end| *end > self.now);
        if until > self.now {
            self.agenda.remind(until, Subject::Queue(queue.clone()));
            let end = self.comebacks.entry(queue).or_insert(until);
            *end = until.max(*end);
        }
    }

    fn made_changed(&mut self, id: &Id, versions: [Option<&Provenance>; 2]) {
        let jobs =
            versions.into_iter().flatten().filter(|made| made.made_for.is_some()).filter_map(|made| made.job.clone());
        self.agenda.jobs.extend(jobs.map(|job| Id::new(&id.namespace, job)));
    }

    fn classes_changed(&mut self) {
        let classes = self.catalog.device_classes.iter();
        let pairs = classes
            .filter_map(|(id, class)| Some((Key::of_class(&id.name), class.extended_resource_name.as_deref()?.into())));
        let aliases = Aliases(pairs.collect());
        if aliases != self.catalog.aliases {
            self.catalog.aliases = aliases;
            let namespaces: Vec<_> = self.by_namespace.keys().cloned().collect();
            namespaces.iter().for_each(|namespace| self.rebook_namespace(namespace));
        }
    }
}
