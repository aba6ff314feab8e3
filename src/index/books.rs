//! The ledger: enters each pod in the books of its queue, gang, claims and node.
//!
//! Every change to a pod takes out exactly what was entered for it, and enters it anew. So usage is always the sum of the
//! pods that exist, and no path can leak a charge.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    api::{Name, fingerprint, meta::Id, time::Moment},
    index::{
        Index,
        agenda::Subject,
        gangs::GangKey,
        pod::{Phase, PodRecord, Released, Wanted},
        records::Enablement,
        standing::Obstacle,
    },
    quota::line::{Order, Unit},
    resources::amounts::Amounts,
};

#[derive(Debug)]
pub struct Entry {
    pub pod: PodRecord,
    pub booking: Booking,
    /// A release is on its way, or its outcome is unknown. The pod is charged until the watch settles that.
    pub releasing: Option<Released>,
    pub hold: Option<Box<Hold>>,
    /// The node on which we expect a released pod to land.
    pub landing: Option<Name>,
    /// What it was last told.
    pub note: Option<Box<Note>>,
    /// The last list that had it.
    pub(super) listing: u32,
}

/// Keeps a pod out of planning for a while.
#[derive(Clone, Debug)]
pub struct Hold {
    pub until: Moment,
    pub why: HoldReason,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HoldReason {
    /// The API server turned its release down.
    Refused(String),
    /// It is being taken back, or failed for waiting too long.
    Taken,
    /// It could not be taken back.
    Spared,
}

#[derive(Clone, Debug)]
pub struct Note {
    pub reason: &'static str,
    pub position: Option<usize>,
    pub message: u64,
    pub at: Moment,
}

#[derive(Clone, Debug, Default)]
pub struct Booking {
    pub role: Role,
    pub queue: Id,
    pub charge: Arc<Amounts>,
    /// Its arrival, or the place that it inherits from work that was taken back.
    pub arrival: Moment,
    pub gang: Option<Arc<GangKey>>,
    /// It waits, and lacks nothing but room.
    pub ready: bool,
    /// It stands in the line by itself.
    pub(super) single: bool,
    /// When it was taken out, it was still to be told its reason.
    pub(super) untold: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    Waiting,
    Running,
    /// Still charged, and on its way out.
    Leaving,
    Succeeded,
    /// Gated in a namespace that has opted out.
    Stray,
    #[default]
    Ended,
}

impl Role {
    pub fn is_charged(self) -> bool {
        matches!(self, Self::Running | Self::Leaving)
    }
}

impl Entry {
    pub fn released(&self) -> Option<Released> {
        self.releasing.or(self.pod.released)
    }

    pub fn is_held(&self, why: &HoldReason) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.why == *why)
    }

    pub fn node(&self) -> Option<&Name> {
        self.pod.node.as_ref().or(self.landing.as_ref())
    }

    pub fn order(&self) -> Order {
        Order { priority: Reverse(self.pod.profile.priority), arrival: self.booking.arrival, uid: self.pod.uid.clone() }
    }

    pub fn arrival_key(&self) -> (Moment, Name) {
        (self.pod.arrival, self.pod.uid.clone())
    }
}

fn unlist(index: &mut HashMap<Name, BTreeSet<Name>>, key: &Name, uid: &Name) {
    if index.get_mut(key).is_some_and(|uids| uids.remove(uid) && uids.is_empty()) {
        index.remove(key);
    }
}

impl Index {
    pub(super) fn put_pod(&mut self, pod: PodRecord) {
        let uid = pod.uid.clone();
        let Some(known) = self.pods.get(&uid) else {
            self.by_namespace.entry(pod.id.namespace.clone()).or_default().insert(uid.clone());
            let entry = Entry {
                pod,
                booking: Booking::default(),
                releasing: None,
                hold: None,
                landing: None,
                note: None,
                listing: self.listing,
            };
            self.enter(Box::new(entry), None);
            return self.count_overflow(&uid);
        };
        if known.pod == pod {
            return;
        }
        // A release tests these, so once one differs, no release that is on its way can still succeed.
        let settled =
            pod.gate.is_none() || pod.generation > known.pod.generation || pod.profile.queue != known.pod.profile.queue;
        let uid = known.pod.uid.clone();
        self.edit_pod(&uid.clone(), |entry| {
            entry.pod = PodRecord { uid, ..pod };
            entry.releasing = entry.releasing.filter(|_| !settled);
        });
    }

    pub(super) fn remove_pod(&mut self, uid: &Name) {
        let Some(entry) = self.take_out(uid) else { return };
        let namespace = &entry.pod.id.namespace;
        if self.by_namespace.get_mut(namespace).is_some_and(|uids| uids.remove(uid) && uids.is_empty()) {
            self.by_namespace.remove(namespace);
        }
        self.member_moved(uid, &entry.booking, &Booking::default());
        self.recharge_claims(namespace, &entry.pod.claims);
        self.nudge_job(&entry.pod);
    }

    pub fn edit_pod(&mut self, uid: &str, edit: impl FnOnce(&mut Entry)) {
        let Some(mut entry) = self.take_out(uid) else { return };
        let before = (entry.booking.clone(), entry.pod.claims.clone());
        edit(&mut entry);
        self.enter(entry, Some(before));
    }

    pub fn hold(&mut self, uid: &str, why: HoldReason, until: Moment) {
        self.agenda.remind(until, Subject::Pod(uid.into()));
        self.edit_pod(uid, |entry| entry.hold = Some(Box::new(Hold { until, why })));
    }

    pub fn set_note(&mut self, uid: &str, note: Note) {
        self.pods.get_mut(uid).into_iter().for_each(|entry| entry.note = Some(Box::new(note.clone())));
    }

    fn enter(&mut self, mut entry: Box<Entry>, before: Option<(Booking, Box<[Wanted]>)>) {
        entry.hold = entry.hold.take().filter(|hold| hold.until > self.now);
        let booking = self.booking(&entry);
        entry.booking = booking.clone();
        entry.landing = entry.landing.take().filter(|_| entry.pod.node.is_none() && booking.role.is_charged());
        let (uid, namespace, claims) =
            (entry.pod.uid.clone(), entry.pod.id.namespace.clone(), entry.pod.claims.clone());
        let (old, old_claims) = before.unwrap_or_default();

        if booking.role == Role::Waiting {
            let account = self.accounts.entry(booking.queue.clone()).or_default();
            account.waiting.insert(entry.arrival_key());
            account
                .expirable
                .extend((!entry.pod.profile.runs_for_ever && entry.hold.is_none()).then(|| entry.arrival_key()));
            account.untold.extend(
                (entry.note.is_none() || old.untold || old.ready != booking.ready).then(|| entry.arrival_key()),
            );
            if let Some(Obstacle::Backoff(until)) = self.obstacle(&entry) {
                self.agenda.remind(until, Subject::Pod(uid.clone()));
            }
        } else if booking.role.is_charged() {
            let account = self.accounts.entry(booking.queue.clone()).or_default();
            account.used.add(&booking.charge);
            account.running.insert(uid.clone());
            account.unplaced.extend(entry.pod.node.is_none().then(|| uid.clone()));
            entry.node().inspect(|node| self.fleet.load(node, &entry.pod));
            entry.pod.profile.pool.as_ref().inspect(|pool| self.rejoin_pool(&booking.queue, pool));
            entry.note = None;
            self.agenda.retractions.extend((entry.pod.told && entry.pod.gate.is_none()).then(|| uid.clone()));
        } else if booking.role == Role::Stray && entry.hold.is_none() {
            self.agenda.strays.insert(uid.clone());
        }
        if booking.role == Role::Waiting || booking.role.is_charged() {
            self.agenda.touch(Subject::Queue(booking.queue.clone()));
        }
        if entry.pod.node.is_none() && entry.pod.phase == Phase::Live {
            self.unbound.insert(entry.pod.id.clone(), uid.clone());
        }
        if let Some(job) = entry.pod.job() {
            self.by_job.entry(job.uid.clone()).or_default().insert(uid.clone());
        }
        self.use_claims(&entry, true);
        self.join_gang(&entry);
        self.nudge_job(&entry.pod);
        self.pods.insert(uid.clone(), entry);

        self.member_moved(&uid, &old, &booking);
        self.recharge_claims(&namespace, &claims);
        self.recharge_claims(&namespace, &old_claims);
        self.stand_alone(&uid);
    }

    fn take_out(&mut self, uid: &str) -> Option<Box<Entry>> {
        let mut entry = self.pods.remove(uid)?;
        let Booking { role, ref queue, ref charge, single, .. } = entry.booking;
        if let Some(account) = self.accounts.get_mut(queue) {
            if role == Role::Waiting {
                let key = entry.arrival_key();
                account.waiting.remove(&key);
                account.expirable.remove(&key);
                entry.booking.untold = account.untold.remove(&key);
                single.then(|| account.withdraw(&entry.order()));
            } else if role.is_charged() {
                account.used.subtract(charge);
                account.running.remove(uid);
                account.unplaced.remove(uid);
                entry.node().inspect(|node| self.fleet.unload(node, &entry.pod));
            }
        }
        if role == Role::Waiting || role.is_charged() {
            self.agenda.touch(Subject::Queue(queue.clone()));
        }
        entry.booking.single = false;
        self.agenda.strays.remove(uid);
        self.agenda.retractions.remove(uid);
        if self.unbound.get(&entry.pod.id) == Some(&entry.pod.uid) {
            self.unbound.remove(&entry.pod.id);
        }
        entry.pod.job().inspect(|job| unlist(&mut self.by_job, &job.uid, &entry.pod.uid));
        self.use_claims(&entry, false);
        self.leave_gang(&entry);
        Some(entry)
    }

    /// Puts the pod in the line by itself, or takes it out, as its gang now requires.
    pub(super) fn stand_alone(&mut self, uid: &str) {
        let Some(entry) = self.pods.get(uid) else { return };
        let gang = entry.booking.gang.as_deref();
        let wanted = entry.booking.ready
            && gang.is_none_or(|key| self.gangs.get(key).is_some_and(|gang| gang.lets_go_alone(uid)));
        if wanted == entry.booking.single {
            return;
        }
        let unit = wanted.then(|| Unit {
            order: entry.order(),
            members: vec![entry.pod.uid.clone()],
            cost: self.cost(&[entry]),
            placement: fingerprint((&entry.pod.constraints, &entry.pod.requests, gang)),
        });
        let account = self.accounts.entry(entry.booking.queue.clone()).or_default();
        match unit {
            Some(unit) => account.line.insert(unit),
            None => account.withdraw(&entry.order()),
        }
        self.pods.get_mut(uid).into_iter().for_each(|entry| entry.booking.single = wanted);
    }

    /// A Job that we suspended is resumed once its pods are going.
    fn nudge_job(&mut self, pod: &PodRecord) {
        if let Some(owner) = pod.job().filter(|_| self.catalog.job_of(pod).is_some_and(|job| job.requeue.is_some())) {
            self.agenda.jobs.insert(Id::new(&pod.id.namespace, owner.name.clone()));
        }
    }

    /// In an audit namespace, counts an arrival that a gate would have held.
    fn count_overflow(&mut self, uid: &str) {
        let Some(entry) = self.pods.get(uid).filter(|entry| entry.booking.role.is_charged()) else { return };
        let (id, charge) = (&entry.booking.queue, &entry.booking.charge);
        if self.catalog.enablement(&id.namespace) == Enablement::Audit
            && let (Some(queue), Some(account)) = (self.catalog.queues.get(id), self.accounts.get_mut(id))
        {
            account.overflowed += u64::from(!queue.quota.less(&account.used.clone().minus(charge)).admits(charge));
        }
    }
}
