//! Works out where a pod stands: its role, its queue, its gang, and what it still lacks.

use std::sync::Arc;

use crate::{
    api::{Name, marks::Requeue, meta::Id, names, time::Moment},
    index::{
        COMEBACK, Index,
        books::{Booking, Entry, HoldReason, Role},
        gangs::GangKey,
        pod::{Phase, PodRecord, Wanted},
        records::Enablement,
    },
};

/// What a waiting pod lacks, other than room.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    OtherGate(Name),
    Claim(Wanted),
    Refused(String),
    Backoff(Moment),
    /// It is about to be deleted or failed.
    Leaving,
}

impl Index {
    pub(super) fn booking(&self, entry: &Entry) -> Booking {
        let pod = &entry.pod;
        let enabled = self.catalog.enablement(&pod.id.namespace) == Enablement::On;
        let gated = pod.gate.is_some() && entry.releasing.is_none();
        let role = match pod.phase {
            // A pod that exits cleanly because it was told to stop has not done its work.
            Phase::Succeeded
                if entry.booking.role != Role::Leaving
                    && (pod.deleting.is_none() || entry.booking.role == Role::Succeeded) =>
            {
                Role::Succeeded
            }
            Phase::Succeeded | Phase::Failed => Role::Ended,
            Phase::Live if gated && pod.deleting.is_some() => Role::Ended,
            Phase::Live if gated => {
                if enabled {
                    Role::Waiting
                } else {
                    Role::Stray
                }
            }
            Phase::Live if pod.deleting.is_some() || self.is_taken(entry) => Role::Leaving,
            Phase::Live => Role::Running,
        };
        let queue = self.queue_of(entry);
        let gang = pod.profile.gang.as_ref().filter(|_| enabled).map(|(name, size)| {
            Arc::new(GangKey { id: Id::new(&pod.id.namespace, name.clone()), queue: queue.name.clone(), size: *size })
        });
        let inherited =
            self.setback(pod, gang.as_deref()).filter(|mark| pod.arrival <= mark.at + COMEBACK).map(|mark| mark.place);
        Booking {
            role,
            queue,
            charge: self.catalog.aliases.spread(&pod.charge).map_or_else(|| pod.charge.clone(), Arc::new),
            arrival: inherited.map_or(pod.arrival, |place| place.min(pod.arrival)),
            ready: role == Role::Waiting && self.obstacle_in(entry, gang.as_deref()).is_none(),
            gang,
            single: false,
            untold: false,
        }
    }

    fn queue_of(&self, entry: &Entry) -> Id {
        let (pod, namespace) = (&entry.pod, &entry.pod.id.namespace);
        let Some(labels) = &pod.unassigned else {
            return Id::new(namespace, pod.profile.queue.clone().unwrap_or_default());
        };
        if self.catalog.has_queues(namespace) {
            let routed = self.catalog.route(namespace, labels);
            // What already runs cannot escape its charge by naming a queue that does not exist.
            let lost = pod.gate.is_none() && self.catalog.queues.get(&routed).is_none();
            if lost { Id::new(namespace, names::DEFAULT_QUEUE) } else { routed }
        } else if entry.booking.role == Role::Waiting {
            // It may have waited in a Queue that is now deleted.
            entry.booking.queue.clone()
        } else {
            Id::new(namespace, Name::default())
        }
    }

    fn is_taken(&self, entry: &Entry) -> bool {
        entry.is_held(&HoldReason::Taken)
            || self.catalog.job_of(&entry.pod).is_some_and(|job| job.suspended && job.requeue.is_some())
    }

    /// The terms on which the pod's Job or gang returns, if it was taken back.
    pub fn setback<'a>(&'a self, pod: &PodRecord, gang: Option<&GangKey>) -> Option<&'a Requeue> {
        let of_job = self.catalog.job_of(pod).and_then(|job| job.requeue.as_deref().or(job.requeued.as_deref()));
        of_job.or_else(|| self.setbacks.get(gang?))
    }

    pub fn obstacle(&self, entry: &Entry) -> Option<Obstacle> {
        self.obstacle_in(entry, entry.booking.gang.as_deref())
    }

    fn obstacle_in(&self, entry: &Entry, gang: Option<&GangKey>) -> Option<Obstacle> {
        let pod = &entry.pod;
        let missing = |wanted: &&Wanted| match wanted {
            Wanted::Claim(name) => self.catalog.claims.get(&Id::new(&pod.id.namespace, name.clone())).is_none(),
            Wanted::Template(_) => true,
        };
        if self.is_taken(entry) {
            Some(Obstacle::Leaving)
        } else if let Some(gate) = &pod.other_gate {
            Some(Obstacle::OtherGate(gate.clone()))
        } else if let Some(wanted) = pod.claims.iter().find(missing) {
            Some(Obstacle::Claim(wanted.clone()))
        } else if let Some(HoldReason::Refused(message)) = entry.hold.as_ref().map(|hold| &hold.why) {
            Some(Obstacle::Refused(message.clone()))
        } else {
            self.setback(pod, gang).map(|mark| mark.not_before).filter(|until| *until > self.now).map(Obstacle::Backoff)
        }
    }
}
