//! Enters each pod under its queue, node, gang, workload and claims.
//!
//! Every change to a pod takes out exactly what was entered for it, and enters it anew. So usage is always the sum of the
//! pods that exist, and no path can leak a charge.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use slotmap::SlotMap;

pub use super::standing::{Placement, Role, Standing};
use super::{
    Derived, Index,
    event::Change,
    fleet::NodeKey,
    records::{Enablement, Phase, PodRecord, Released, Shared},
};
use crate::{
    api::{Name, meta::Id, time::Moment},
    resources::amounts::{Amounts, Sign},
};

slotmap::new_key_type! {
    /// Stands for one pod in this process, and never for a later one.
    pub struct PodKey;
}

#[derive(Debug)]
pub struct Entry {
    pub key: PodKey,
    pub pod: PodRecord,
    pub standing: Standing,
    /// A release is on its way, or its outcome is unknown. The pod is charged until the watch settles that.
    pub releasing: Option<Box<Released>>,
    /// The node on which a released pod should land.
    pub expected: Option<NodeKey>,
    /// It is being taken back until then.
    pub stopping_until: Moment,
    /// It takes the place of a service's pod that we did not stop.
    pub replaces: bool,
    /// The last list that had it.
    listing: u32,
}

impl Entry {
    pub fn released(&self) -> Option<Released> {
        self.releasing.as_deref().copied().or(self.pod.released)
    }

    /// For a pod that is charged, or has been.
    pub fn charged_since(&self) -> Moment {
        self.released().map_or(self.pod.arrival, |released| released.at)
    }

    /// Orders pods by arrival.
    pub fn arrival_key(&self) -> (Moment, PodKey) {
        (self.pod.arrival, self.key)
    }
}

#[derive(Debug, Default)]
pub(super) struct Pods {
    entries: SlotMap<PodKey, Option<Box<Entry>>>,
    by_uid: HashMap<Name, PodKey>,
    by_namespace: HashMap<Name, BTreeSet<PodKey>>,
    /// Pods without a node, by name: a Binding may carry no uid.
    unbound: HashMap<Id, PodKey>,
    /// The pods without a node that name each PersistentVolumeClaim.
    by_volume_claim: BTreeSet<(Id, PodKey)>,
    flavored_charges: Shared<Arc<Amounts>>,
    /// Numbers the lists of pods.
    listing: u32,
    is_being_listed: bool,
    has_been_listed: bool,
}

impl Pods {
    pub(super) fn get(&self, key: PodKey) -> Option<&Entry> {
        self.entries.get(key)?.as_deref()
    }

    pub(super) fn is_being_listed(&self) -> bool {
        self.is_being_listed
    }

    pub(super) fn naming_volume_claim(&self, claim: &Id) -> Vec<PodKey> {
        let from = (claim.clone(), PodKey::from(slotmap::KeyData::from_ffi(0)));
        self.by_volume_claim.range(from..).take_while(|(id, _)| id == claim).map(|(_, pod)| *pod).collect()
    }
}

/// Adds an item to a set, or takes it out.
pub(super) fn count_in<T: Ord>(set: &mut BTreeSet<T>, item: T, sign: Sign) {
    match sign {
        Sign::Plus => set.insert(item),
        Sign::Minus => set.remove(&item),
    };
}

/// Adds one to a number, or takes one off.
pub(super) fn count_one(number: &mut usize, sign: Sign) {
    *number = if sign == Sign::Plus { *number + 1 } else { number.saturating_sub(1) };
}

impl Index {
    pub fn pod(&self, key: PodKey) -> Option<&Entry> {
        self.pods.get(key)
    }

    pub fn pods<'a>(&self, keys: impl IntoIterator<Item = &'a PodKey>) -> impl Iterator<Item = &Entry> {
        keys.into_iter().filter_map(|key| self.pod(*key))
    }

    pub fn all_pods(&self) -> impl Iterator<Item = &Entry> {
        self.pods.entries.values().filter_map(Option::as_deref)
    }

    pub fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &Entry> {
        self.pods(self.pods.by_namespace.get(namespace).into_iter().flatten())
    }

    pub fn pod_by_uid(&self, uid: &str) -> Option<&Entry> {
        self.pod(*self.pods.by_uid.get(uid)?)
    }

    pub fn unbound_pod(&self, id: &Id) -> Option<&Entry> {
        self.pod(*self.pods.unbound.get(id)?)
    }

    /// The node that the pod is on, or is expected on.
    pub fn node_of(&self, entry: &Entry) -> Option<NodeKey> {
        entry.pod.node.as_ref().map_or(entry.expected, |name| self.fleet.key(name))
    }

    pub(super) fn put_pod(&mut self, mut pod: PodRecord) {
        let Some(key) = self.pods.by_uid.get(&pod.uid).copied() else { return self.add_pod(pod) };
        let Some(Some(known)) = self.pods.entries.get_mut(key) else { return };
        let progress = std::mem::replace(&mut pod.progress, known.pod.progress);
        if known.pod == pod {
            // Most events are of this kind, and no total changes with them.
            if std::mem::replace(&mut known.pod.progress, progress) != progress {
                self.changes.push(Change::Pod(key));
            }
            return;
        }
        // A release tests these, so once one differs, no release that is on its way can still succeed.
        let settled =
            pod.gate.is_none() || pod.generation > known.pod.generation || pod.queue_label() != known.pod.queue_label();
        let uid = known.pod.uid.clone();
        self.edit_pod(key, |entry| {
            entry.pod = PodRecord { uid, progress, ..pod };
            entry.releasing = entry.releasing.take().filter(|_| !settled);
        });
    }

    fn add_pod(&mut self, pod: PodRecord) {
        let key = self.pods.entries.insert(None);
        self.pods.by_uid.insert(pod.uid.clone(), key);
        self.pods.by_namespace.entry(pod.id.namespace.clone()).or_default().insert(key);
        let mut entry = Entry {
            key,
            pod,
            standing: Standing::default(),
            releasing: None,
            expected: None,
            stopping_until: Moment::default(),
            replaces: false,
            listing: self.pods.listing,
        };
        self.add_devices_to_pod(&mut entry);
        let standing = self.standing(&entry);
        self.ended_unseen(&entry, &standing);
        self.enter_as(Box::new(entry), standing);
        self.pod_appeared(key);
        self.audit_arrival(key);
    }

    pub(super) fn remove_pod(&mut self, uid: &str) {
        let Some(key) = self.pods.by_uid.remove(uid) else { return };
        let Some(entry) = self.take_out(key) else { return };
        self.pods.entries.remove(key);
        self.timers.set(&Derived::Pod(key), None);
        let namespace = &entry.pod.id.namespace;
        if self.pods.by_namespace.get_mut(namespace).is_some_and(|pods| pods.remove(&key) && pods.is_empty()) {
            self.pods.by_namespace.remove(namespace);
        }
        self.role_changed(&entry, &entry.standing, Role::Ended);
        self.member_removed(&entry);
        self.recharge_claims(namespace, &entry.pod.details().claims);
        self.changes.push(Change::Pod(key));
    }

    pub(super) fn edit_pod(&mut self, key: PodKey, edit: impl FnOnce(&mut Entry)) {
        let Some(mut entry) = self.take_out(key) else { return };
        let (before, claims) = (entry.standing.clone(), entry.pod.details().claims.clone());
        let was_deleting = entry.pod.deleting().is_some();
        edit(&mut entry);
        self.add_devices_to_pod(&mut entry);
        let standing = self.standing(&entry);
        if !was_deleting && entry.pod.deleting().is_some() && before.role.is_charged() {
            self.deletion_began(&entry, &before);
        }
        if before.role != standing.role {
            self.role_changed(&entry, &before, standing.role);
        }
        self.enter_as(entry, standing);
        self.recharge_claims(&before.queue.namespace, &claims);
    }

    fn role_changed(&mut self, entry: &Entry, before: &Standing, role: Role) {
        if before.role.is_charged() && !role.is_charged() {
            self.charge_ended(entry, before);
        }
        let launched = self.launched_pods(&entry.pod);
        self.changes.extend(launched);
        match &before.gang {
            Some(gang) => self.member_changed_role(gang, entry, before, role),
            None => self.single_changed_role(entry, before, role),
        }
    }

    fn enter_as(&mut self, mut entry: Box<Entry>, mut standing: Standing) {
        if standing.flavor.is_some() {
            standing.charge = self.pods.flavored_charges.share(standing.charge);
        }
        let is_usable = |node: &NodeKey| self.fleet.entry(*node).is_some_and(|node| node.is_open());
        entry.expected = entry.expected.filter(|node| standing.placement == Placement::Arriving && is_usable(node));
        entry.standing = standing;
        self.count_pod(&entry, Sign::Plus);
        self.timers.set(&Derived::Pod(entry.key), self.next_change_of(&entry));
        let (key, namespace, claims) = (entry.key, entry.pod.id.namespace.clone(), entry.pod.details().claims.clone());
        self.pods.entries[key] = Some(entry);
        self.recharge_claims(&namespace, &claims);
        self.changes.push(Change::Pod(key));
    }

    fn take_out(&mut self, key: PodKey) -> Option<Box<Entry>> {
        let entry = self.pods.entries.get_mut(key)?.take()?;
        self.count_pod(&entry, Sign::Minus);
        Some(entry)
    }

    /// Enters the pod everywhere that it counts, or takes it out again.
    fn count_pod(&mut self, entry: &Entry, sign: Sign) {
        let (pod, role) = (&entry.pod, entry.standing.role);
        self.count_in_queue(entry, sign);
        self.count_in_gang(entry, sign);
        self.count_in_workload(entry, sign);
        self.count_in_claims(entry, sign);
        if role.is_charged() {
            self.fleet.count_pod(entry, sign);
        }
        for claim in pod.details().volume_claims.iter().filter(|_| pod.node.is_none()) {
            count_in(&mut self.pods.by_volume_claim, (Id::new(&pod.id.namespace, claim.clone()), entry.key), sign);
        }
        if pod.node.is_none() && pod.phase == Phase::Live {
            if sign == Sign::Plus {
                self.pods.unbound.insert(pod.id.clone(), entry.key);
            } else if self.pods.unbound.get(&pod.id) == Some(&entry.key) {
                self.pods.unbound.remove(&pod.id);
            }
        }
        self.nudge_job_of(pod);
    }

    /// In an audit namespace, reports an arrival that a gate would have held.
    fn audit_arrival(&mut self, key: PodKey) {
        let Some(entry) = self.pods.get(key).filter(|entry| entry.standing.role.is_charged()) else { return };
        let Standing { queue: id, charge, .. } = &entry.standing;
        if self.catalog.enablement(&id.namespace) == Enablement::Audit
            && let (Some(queue), Some(usage)) = (self.catalog.queues.get(id), self.usage(id))
            && !queue.quota.less(&usage.totals.used.clone().minus(charge)).admits(charge)
        {
            self.changes.push(Change::WouldHaveWaited(id.clone()));
        }
    }

    pub(super) fn begin_pod_list(&mut self) {
        self.pods.listing = self.pods.listing.wrapping_add(1);
        self.pods.is_being_listed = true;
    }

    /// Notes that the list has this pod, even if it cannot be read.
    pub(super) fn mark_listed(&mut self, uid: &str) {
        let key = self.pods.by_uid.get(uid);
        if let Some(Some(entry)) = key.and_then(|key| self.pods.entries.get_mut(*key)) {
            entry.listing = self.pods.listing;
        }
    }

    /// Removes the pods that the list did not have.
    pub(super) fn end_pod_list(&mut self) {
        let unlisted = self.all_pods().filter(|entry| entry.listing != self.pods.listing);
        for uid in unlisted.map(|entry| entry.pod.uid.clone()).collect::<Vec<_>>() {
            self.remove_pod(&uid);
        }
        self.pods.is_being_listed = false;
        if !std::mem::replace(&mut self.pods.has_been_listed, true) {
            self.guess_lost_members();
        }
    }

    /// The list that follows a new term tells what became of them.
    pub(super) fn forget_intents(&mut self) {
        let intended = self.all_pods().filter(|entry| entry.releasing.is_some() || entry.stopping_until > self.now);
        for key in intended.map(|entry| entry.key).collect::<Vec<_>>() {
            self.edit_pod(key, |entry| (entry.releasing, entry.stopping_until) = (None, Moment::default()));
        }
    }
}
