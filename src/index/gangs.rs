//! Forms the units of gangs, by label or by PodGroup.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    api::{Name, fingerprint, meta::Id, queue::QueueSpec, time::Moment, workload::Native},
    index::{
        Index,
        agenda::Subject,
        books::{Booking, Entry, Role},
    },
    quota::{
        account::Arrivals,
        line::{Order, Unit},
    },
    resources::amounts::Amounts,
};

/// The size is part of the key, so that no one joins a running gang by claiming that it is larger.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct GangKey {
    pub id: Id,
    pub queue: Name,
    /// `None` for a PodGroup, which has its own.
    pub size: Option<u32>,
}

impl GangKey {
    pub fn queue_id(&self) -> Id {
        Id::new(&self.id.namespace, self.queue.clone())
    }
}

#[derive(Debug, Default)]
pub struct Gang {
    pub members: BTreeSet<Name>,
    /// The waiting members that lack nothing but room.
    pub ready: Arrivals,
    pub running: BTreeSet<Name>,
    /// By uid, with its controller's uid. Outlives the pod while the gang is at work.
    succeeded: BTreeMap<Name, Option<Name>>,
    lost: Vec<Lost>,
    /// It has had all its members. From then on no one is owed a release for having arrived early.
    was_whole: bool,
    /// When a member last stopped running.
    last_ran: Moment,
    /// We did not see it start, and cannot know what it lost.
    unseen: bool,
    /// The members of its unit, and the unit's place.
    core: BTreeSet<Name>,
    pub unit: Option<Order>,
    /// Members outside the core queue like anyone else.
    open: bool,
    held: Amounts,
    pub shape: Option<Shape>,
    /// How many more members it needs before it is complete.
    pub lacks: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Zero for a group whose members go one by one.
    pub size: usize,
    /// Every waiting member must go at once.
    whole: bool,
    /// It needs `size` members over its life, not `size` at a time.
    counts_successes: bool,
}

#[derive(Debug)]
struct Lost {
    uid: Name,
    charge: Arc<Amounts>,
    at: Moment,
}

impl Gang {
    pub(super) fn lets_go_alone(&self, uid: &str) -> bool {
        self.open && !self.core.contains(uid)
    }

    pub(super) fn lacks_history(&mut self) {
        self.unseen = true;
    }

    pub fn has_in_unit(&self, uid: &str) -> bool {
        self.core.contains(uid)
    }

    pub fn is_real(&self) -> bool {
        self.shape.is_some_and(|shape| shape.size > 0)
    }
}

impl Index {
    /// The gangs of this name, in any queue and of any size.
    pub fn gangs_named<'a>(&'a self, id: &'a Id) -> impl Iterator<Item = (&'a GangKey, &'a Gang)> {
        self.gangs
            .range(GangKey { id: id.clone(), queue: Name::default(), size: None }..)
            .take_while(move |(key, _)| key.id == *id)
    }

    pub fn gang_of(&self, entry: &Entry) -> Option<&Gang> {
        self.gangs.get(entry.booking.gang.as_deref()?)
    }

    pub fn start_timeout(&self, queue: &Id) -> Duration {
        self.catalog
            .queues
            .get(queue)
            .map_or_else(|| QueueSpec::default().start_timeout, |queue| queue.spec.start_timeout)
            .0
    }

    /// The last arrival that the gang started with. Members that came later are replacements, or beyond its size.
    pub fn started_with(&self, gang: &Gang) -> Option<Moment> {
        self.pods(&gang.running).next().map(|entry| entry.released().map_or(Moment::NEVER, |released| released.with))
    }

    pub(super) fn join_gang(&mut self, entry: &Entry) {
        let Some(key) = entry.booking.gang.as_deref() else { return };
        let (gang, uid) = (self.gangs.entry(key.clone()).or_default(), &entry.pod.uid);
        gang.members.insert(uid.clone());
        gang.ready.extend(entry.booking.ready.then(|| entry.arrival_key()));
        gang.running.extend((entry.booking.role == Role::Running).then(|| uid.clone()));
        if entry.booking.role == Role::Succeeded {
            gang.succeeded.insert(uid.clone(), entry.pod.profile.owner.as_ref().map(|owner| owner.uid.clone()));
        }
        self.agenda.gangs.insert(key.clone());
    }

    pub(super) fn leave_gang(&mut self, entry: &Entry) {
        let Some((key, gang)) = entry.booking.gang.as_deref().and_then(|key| Some((key, self.gangs.get_mut(key)?)))
        else {
            return;
        };
        gang.members.remove(&entry.pod.uid);
        gang.ready.remove(&entry.arrival_key());
        if gang.running.remove(&entry.pod.uid) {
            gang.last_ran = self.now;
        }
        if let (Some(order), Some(account)) = (gang.unit.take(), self.accounts.get_mut(&entry.booking.queue)) {
            account.withdraw(&order);
        }
        self.agenda.gangs.insert(key.clone());
    }

    /// Keeps the charge of a member that is lost, until another takes its place.
    pub(super) fn member_moved(&mut self, uid: &Name, old: &Booking, new: &Booking) {
        let Some(gang) = old.gang.as_deref().and_then(|key| self.gangs.get_mut(key)) else { return };
        match (old.role, new.role) {
            // Back to waiting means that its release was refused. Lending its room out would leave the gang split.
            (Role::Running, Role::Leaving | Role::Ended | Role::Waiting) => {
                gang.lost.push(Lost { uid: uid.clone(), charge: old.charge.clone(), at: self.now })
            }
            (Role::Leaving, Role::Running) => gang.lost.retain(|lost| lost.uid != *uid),
            (Role::Waiting, Role::Running) if gang.core.contains(uid) => {
                let replaced = gang.lost.iter().position(|lost| new.charge.is_within(&lost.charge));
                replaced.map(|index| gang.lost.remove(index));
            }
            _ => {}
        }
    }

    fn shape(&self, key: &GangKey, gang: &Gang) -> Option<Shape> {
        let job =
            self.pods(gang.ready.first().map(|(_, uid)| uid)).next().and_then(|entry| self.catalog.job_of(&entry.pod));
        if let Some(size) = key.size {
            // A Job that we made a gang may have been scaled down since.
            let ours = job.filter(|job| job.plan.as_ref().is_some_and(|plan| plan.name == key.id.name));
            return Some(Shape {
                size: ours.map_or(size, |job| size.min(job.parallelism)) as usize,
                whole: false,
                counts_successes: true,
            });
        }
        let group = self.catalog.groups.get(&key.id).filter(|group| !group.provenance.deleting)?;
        let whole = self.catalog.native.is_some_and(Native::holds_whole_group);
        let min_count = group.spec.min_count();
        // A basic group that the scheduler holds whole is complete when its Job has made all the pods that it will for now.
        let basic = if whole { job.map_or(1, |job| job.width().max(1)) } else { 0 };
        Some(Shape { size: min_count.unwrap_or(basic) as usize, whole, counts_successes: min_count.is_some() })
    }

    /// The members that count as done. A finished run that left its pods behind does not make the next one complete.
    fn done(&self, gang: &Gang, size: usize) -> usize {
        let active = || self.pods(gang.running.iter().chain(gang.ready.iter().map(|(_, uid)| uid)).take(size));
        // A Job's own count holds after its pods are deleted.
        let jobs: BTreeMap<_, _> = active()
            .filter_map(|entry| self.catalog.job_of(&entry.pod))
            .map(|job| (&job.uid, job.succeeded as usize))
            .collect();
        let (mut seen, mut others) = (BTreeMap::<_, usize>::new(), 0);
        for (uid, owner) in &gang.succeeded {
            if let Some(job) = owner.as_ref().filter(|owner| jobs.contains_key(owner)) {
                *seen.entry(job).or_default() += 1;
            } else if !self.pod(uid).and_then(|entry| self.catalog.job_of(&entry.pod)).is_some_and(|job| job.failed) {
                others += 1;
            }
        }
        let own: usize =
            jobs.iter().map(|(job, counted)| seen.get(job).map_or(*counted, |seen| *seen.max(counted))).sum();
        // A successor did not see the gang run, but knows that it did when a member was released.
        let ran_after = |arrival: Moment| {
            let mut releases = self.pods(gang.succeeded.keys()).filter_map(Entry::released);
            arrival < gang.last_ran || releases.any(|released| arrival < released.at)
        };
        let left_over = gang.running.is_empty() && gang.ready.first().is_some_and(|(arrival, _)| ran_after(*arrival));
        own + if left_over { others } else { others % size.max(1) }
    }

    pub(super) fn form_gang(&mut self, key: &GangKey) {
        let Some(mut gang) = self.gangs.remove(key) else { return };
        let (queue, timeout) = (key.queue_id(), self.start_timeout(&key.queue_id()));
        let started_with = self.started_with(&gang);
        if gang.running.is_empty() && gang.ready.is_empty() {
            gang.succeeded.retain(|uid, _| gang.members.contains(uid));
        }
        gang.shape = self.shape(key, &gang);
        let Shape { size, whole, counts_successes } =
            gang.shape.unwrap_or(Shape { size: 0, whole: false, counts_successes: false });
        let done = if counts_successes { self.done(&gang, size) } else { 0 };
        let vacant = size.saturating_sub(gang.running.len() + done);
        self.review_losses(&mut gang, if started_with.is_some() && counts_successes { vacant } else { 0 }, timeout);

        gang.was_whole = started_with.is_some() && (gang.was_whole || vacant == 0);

        let ready = self.pods(gang.ready.iter().map(|(_, uid)| uid));
        let mut core: Vec<_> = ready.take(if whole { usize::MAX } else { vacant }).collect();
        gang.lacks = if started_with.is_some() { 0 } else { vacant.saturating_sub(core.len()) };
        let mut finishing = false;
        if let Some(cut) = started_with {
            // A replacement goes first only if it is no larger than a member that was lost.
            let mut lost: Vec<_> = gang.lost.iter().collect();
            let mut owed = |entry: &&Entry| {
                let replaced = lost.iter().position(|lost| entry.booking.charge.is_within(&lost.charge));
                (entry.pod.arrival <= cut && !gang.was_whole) || replaced.map(|index| lost.remove(index)).is_some()
            };
            if whole {
                finishing = core.iter().all(&mut owed);
            } else {
                core.retain(owed);
                finishing = true;
            }
        }
        let unit = (gang.shape.is_some() && gang.lacks == 0)
            .then(|| self.unit_of(key, &core, started_with.is_some()))
            .flatten();
        let core: BTreeSet<_> = core.iter().map(|entry| entry.pod.uid.clone()).collect();
        let open = gang.shape.is_some() && !whole && (started_with.is_some() || vacant == 0);
        let mut moved: Vec<_> = gang.core.symmetric_difference(&core).cloned().collect();
        if open != gang.open {
            moved.extend(gang.ready.iter().map(|(_, uid)| uid.clone()));
        }
        (gang.core, gang.open) = (core, open);

        // A member that is still on its way out is charged in its own right.
        let gone =
            gang.lost.iter().filter(|lost| !self.pod(&lost.uid).is_some_and(|entry| entry.booking.role.is_charged()));
        let held: Amounts = gone.map(|lost| &*lost.charge).sum();
        self.watch_start(key, &gang, size.saturating_sub(done), timeout);
        gang.lost.iter().for_each(|lost| self.agenda.remind(lost.at + timeout, Subject::Gang(key.clone())));

        let account = self.accounts.entry(queue.clone()).or_default();
        gang.unit.take().inspect(|order| account.withdraw(order));
        account.held.subtract(&gang.held);
        account.held.add(&held);
        (gang.held, gang.unit) = (held, unit.as_ref().map(|unit| unit.order.clone()));
        if !gang.members.is_empty() {
            self.gangs.insert(key.clone(), gang);
        }
        moved.iter().for_each(|uid| self.stand_alone(uid));
        let account = self.accounts.entry(queue.clone()).or_default();
        match unit {
            Some(unit) if finishing => drop(account.finishing.insert(unit.order.clone(), unit)),
            Some(unit) => account.line.insert(unit),
            None => {}
        }
        self.agenda.touch(Subject::Queue(queue));
    }

    fn review_losses(&self, gang: &mut Gang, vacant: usize, timeout: Duration) {
        if gang.shape.is_some() && std::mem::take(&mut gang.unseen) {
            let cut = self.started_with(gang).unwrap_or(Moment::NEVER);
            let still_waiting = gang.ready.iter().take_while(|(arrival, _)| *arrival <= cut).take(vacant).count();
            let largest = self.pods(&gang.running).fold(Amounts::default(), |mut most, entry| {
                most.raise_to(&entry.booking.charge);
                most
            });
            // No more than it has now: a size is the tenant's word, and must not be able to hold a whole queue.
            let (charge, guessed) = (Arc::new(largest), (vacant - still_waiting).min(gang.running.len()));
            gang.lost =
                (0..guessed).map(|_| Lost { uid: Name::default(), charge: charge.clone(), at: self.now }).collect();
        }
        gang.lost.retain(|lost| lost.at + timeout > self.now);
        gang.lost.truncate(vacant);
    }

    /// A gang is as late as its last member, so that a placeholder keeps no place for it.
    fn unit_of(&self, key: &GangKey, members: &[&Entry], started: bool) -> Option<Unit> {
        let order = Order {
            priority: members.iter().map(|entry| entry.order().priority).min()?,
            arrival: members.iter().map(|entry| entry.booking.arrival).max()?,
            uid: members.first()?.pod.uid.clone(),
        };
        let placed_alike: Vec<_> = members.iter().map(|entry| (&entry.pod.constraints, &entry.pod.requests)).collect();
        let uids = members.iter().map(|entry| entry.pod.uid.clone()).collect();
        let first = members.first()?;
        // A topology decides its nodes too. One that is in a domain, or has failed in one, is like no other gang.
        let unique = || (started || self.setback(&first.pod, Some(key)).is_some()).then_some(key);
        let special = self.topology(first).map(|topology| (topology.key, topology.ours, unique()));
        Some(Unit { order, members: uids, cost: self.cost(members), placement: fingerprint((placed_alike, special)) })
    }

    fn watch_start(&mut self, key: &GangKey, gang: &Gang, needed: usize, timeout: Duration) {
        let (placed, unplaced): (Vec<_>, Vec<_>) = self.pods(&gang.running).partition(|entry| entry.pod.node.is_some());
        let since = unplaced.iter().filter_map(|entry| entry.released()).map(|released| released.at).min();
        match since.filter(|_| placed.len() < needed).map(|at| at + timeout) {
            Some(deadline) if deadline <= self.now => drop(self.agenda.overdue.insert(key.clone())),
            deadline => {
                self.agenda.overdue.remove(key);
                deadline.into_iter().for_each(|deadline| self.agenda.remind(deadline, Subject::Gang(key.clone())));
            }
        }
    }
}
