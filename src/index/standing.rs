//! Works out where a pod stands: its role, its queue, its gang, and whether it will end.

use std::{sync::Arc, time::Duration};

use super::{
    Index,
    gangs::GangKey,
    pods::Entry,
    records::{Enablement, Phase},
};
use crate::{
    api::{Name, meta::Id, names, pool::MAX_VICTIM_GRACE, queue::START_TIMEOUT, time::Moment},
    resources::amounts::Amounts,
};

/// A pod this far past its grace period is stuck, and its room is not counted on.
const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub role: Role,
    pub placement: Placement,
    /// The pods of a namespace that has no Queue are under an empty name.
    pub queue: Id,
    /// Under the keys of its flavor too, if it has one.
    pub charge: Arc<Amounts>,
    /// A pod has one only while it is charged.
    pub flavor: Option<Name>,
    pub gang: Option<Arc<GangKey>>,
    /// Waiting for it to end is of no use: it is a service, a launcher that itself waits for room, or stuck in deletion or
    /// without a node.
    pub lasts: bool,
    /// It is in a best-effort namespace and never had the gate, so no webhook has vouched for its marks.
    pub bypassed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    Waiting,
    Running,
    /// Still charged, and on its way out.
    Leaving,
    Succeeded,
    /// Gated in a namespace that has opted out.
    OptedOut,
    #[default]
    Ended,
}

impl Role {
    pub fn is_charged(self) -> bool {
        matches!(self, Self::Running | Self::Leaving)
    }
}

/// How far a charged pod has come toward a node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Placement {
    /// It has a node, or is not charged.
    #[default]
    Settled,
    /// It is on its way to one, and takes room there already.
    Arriving,
    /// kube-scheduler finds none for it, so it holds no room on any.
    Unschedulable,
    /// It has had none for its queue's `startTimeout`.
    Overdue,
}

fn stuck_at(entry: &Entry) -> Option<Moment> {
    Some(entry.pod.deleting()? + STUCK_AFTER)
}

impl Index {
    pub fn start_timeout(&self, queue: &Id) -> Duration {
        self.catalog.queues.get(queue).map_or(START_TIMEOUT, |queue| queue.spec.start_timeout).0
    }

    /// The longest grace period that the pod gets as a victim.
    pub fn most_grace(&self, entry: &Entry) -> Duration {
        self.usage(&entry.standing.queue).map_or(MAX_VICTIM_GRACE.0, |usage| usage.lineage.settings.most_grace)
    }

    /// Whether the leader is stopping the pod, or has suspended its Job.
    pub fn is_being_taken_back(&self, entry: &Entry) -> bool {
        entry.stopping_until > self.now
            || self.catalog.job_of(&entry.pod).is_some_and(|job| job.suspended && job.requeue.is_some())
    }

    pub(super) fn standing(&self, entry: &Entry) -> Standing {
        let pod = &entry.pod;
        let namespace = self.catalog.namespaces.named(&pod.id.namespace);
        let enabled = namespace.is_some_and(|namespace| namespace.enablement == Enablement::On);
        let bypassed = namespace.is_some_and(|namespace| namespace.is_best_effort) && pod.was_never_gated();
        let (role, queue) = (self.role(entry, enabled), self.queue_of(entry, bypassed));
        let gang = GangKey::of(pod, &queue.name)
            .filter(|_| enabled)
            .map(|key| entry.standing.gang.clone().filter(|known| **known == key).unwrap_or_else(|| Arc::new(key)));
        let placement = if !role.is_charged() || pod.node.is_some() {
            Placement::Settled
        } else if self.start_deadline(entry, &queue).is_some_and(|deadline| deadline <= self.now) {
            Placement::Overdue
        } else if pod.unschedulable {
            Placement::Unschedulable
        } else {
            Placement::Arriving
        };
        let is_endless = pod.profile.is_service && pod.profile.deadline.is_none();
        let lasts = match role {
            Role::Running => is_endless || placement == Placement::Overdue || self.waits_for_its_pods(entry),
            Role::Leaving => stuck_at(entry).is_some_and(|at| at <= self.now),
            _ => false,
        };
        let flavor = role.is_charged().then(|| self.flavor_of(entry, &queue, enabled && !bypassed)).flatten();
        let mut charge = self.catalog.aliases.spread(&pod.charge).map_or_else(|| pod.charge.clone(), Arc::new);
        if flavor.is_some() {
            charge = Arc::new(charge.with_flavor(flavor.as_deref()));
        }
        Standing { role, placement, queue, charge, flavor, gang, lasts, bypassed }
    }

    fn role(&self, entry: &Entry, enabled: bool) -> Role {
        let (pod, before) = (&entry.pod, entry.standing.role);
        let (gated, deleting) = (pod.gate.is_some() && entry.releasing.is_none(), pod.deleting().is_some());
        match pod.phase {
            // Its owner makes it again, however it has ended.
            Phase::Succeeded if pod.profile.is_service && pod.profile.is_remade && pod.job().is_none() => Role::Ended,
            // A pod that exits cleanly because it was told to stop has not done its work.
            Phase::Succeeded if before != Role::Leaving && (!deleting || before == Role::Succeeded) => Role::Succeeded,
            Phase::Succeeded | Phase::Failed => Role::Ended,
            Phase::Live if gated && deleting => Role::Ended,
            Phase::Live if gated && enabled => Role::Waiting,
            Phase::Live if gated => Role::OptedOut,
            Phase::Live if self.written_off_at(entry).is_some_and(|at| at <= self.now) => Role::Ended,
            Phase::Live if deleting || self.is_being_taken_back(entry) => Role::Leaving,
            Phase::Live => Role::Running,
        }
    }

    /// When a deleted pod stops counting although no kubelet will confirm its end: one more grace period after its own, as in
    /// a ResourceQuota. A node that is ready will confirm it, and one that is deleted takes its pods with it.
    fn written_off_at(&self, entry: &Entry) -> Option<Moment> {
        let deletion = entry.pod.details().deletion?;
        let is_dead = |name: &Name| self.fleet.node(name).is_some_and(|node| !node.ready);
        entry.pod.node.as_ref().is_none_or(is_dead).then_some(deletion.due + deletion.grace)
    }

    fn start_deadline(&self, entry: &Entry, queue: &Id) -> Option<Moment> {
        Some(entry.released()?.at + self.start_timeout(queue))
    }

    /// When the pod's standing will change with time alone.
    pub(super) fn next_change_of(&self, entry: &Entry) -> Option<Moment> {
        let Standing { role, placement, queue, .. } = &entry.standing;
        if !role.is_charged() {
            return None;
        }
        let start = if *placement == Placement::Settled { None } else { self.start_deadline(entry, queue) };
        [start, stuck_at(entry), self.written_off_at(entry), Some(entry.stopping_until)]
            .into_iter()
            .flatten()
            .filter(|at| *at > self.now)
            .min()
    }

    fn queue_of(&self, entry: &Entry, bypassed: bool) -> Id {
        let (pod, namespace) = (&entry.pod, &entry.pod.id.namespace);
        let awaits_its_queue = pod.profile.restored && pod.gate.is_some() && !self.catalog.has_queues(namespace);
        if (pod.profile.assigned && !bypassed) || awaits_its_queue {
            Id::new(namespace, pod.queue_label().cloned().unwrap_or_default())
        } else if self.catalog.has_queues(namespace) {
            let routed = self.catalog.route(namespace, pod);
            // What already runs cannot escape its charge by naming a queue that does not exist.
            let lost = pod.gate.is_none() && self.catalog.queues.get(&routed).is_none();
            if lost { Id::new(namespace, names::DEFAULT_QUEUE) } else { routed }
        } else if pod.gate.is_some()
            && entry.releasing.is_none()
            && self.catalog.namespaces.named(namespace).is_some_and(|it| self.catalog.default_queue(it).is_some())
        {
            // It waits for the Queue that a Pool is about to give its namespace.
            Id::new(namespace, names::DEFAULT_QUEUE)
        } else if entry.standing.role == Role::Waiting {
            // It may have waited in a Queue that is now deleted.
            entry.standing.queue.clone()
        } else {
            Id::new(namespace, Name::default())
        }
    }
}
