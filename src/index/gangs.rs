//! What each gang has and lacks, by label or by PodGroup. An event on one member costs the same however many there are.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Derived, Index,
    event::Change,
    pods::{Entry, PodKey, Role, Standing, count_in, count_one},
    records::{Job, PodRecord},
    roster::Roster,
    vacancies::Vacancies,
};
use crate::{
    api::{
        Name,
        gang_plan::{GangPlan, RolePlan},
        meta::Id,
        time::Moment,
        workload::Native,
    },
    resources::amounts::{Amounts, Sign},
};

/// The size is part of the key, so that no one joins a running gang by claiming that it is larger.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct GangKey {
    pub id: Id,
    pub queue: Name,
    /// `None` for a PodGroup, which has its own, and zero for a gang whose plan has it.
    pub size: Option<u32>,
    /// The workload that supplies all of it, if one does.
    pub of: Option<Name>,
}

impl GangKey {
    pub fn of(pod: &PodRecord, queue: &Name) -> Option<Self> {
        let ((name, size), membership) = (pod.profile.gang.as_ref()?, pod.membership());
        Some(Self {
            id: Id::new(&pod.id.namespace, name.clone()),
            queue: queue.clone(),
            size: if membership.plan.is_some() { Some(0) } else { *size },
            of: membership.of.clone(),
        })
    }

    pub fn queue_id(&self) -> Id {
        Id::new(&self.id.namespace, self.queue.clone())
    }
}

#[derive(Debug, Default)]
pub struct Gang {
    /// By arrival.
    pub waiting: BTreeSet<(Moment, PodKey)>,
    pub waiting_charge: Amounts,
    pub running: BTreeSet<PodKey>,
    pub running_charge: Amounts,
    /// How many of the running members have no node.
    pub unplaced: usize,
    /// `None` while its PodGroup is missing.
    pub shape: Option<Shape>,
    /// How many more members must run for it to be whole.
    pub vacant: usize,
    /// How many more run than it needs.
    pub beyond_size: usize,
    /// The last arrival that it started with. Members that came later are replacements, or beyond its size.
    pub started_with: Option<Moment>,
    /// Since when it has had members that run.
    pub started_at: Option<Moment>,
    /// It has had all its members. From then on no one is owed a release for having arrived early.
    pub was_whole: bool,
    pub roster: Roster,
    /// Every pod that names it, and those of them that have ended without success.
    members: usize,
    ended: usize,
    /// How many of the waiting and running members each Job has.
    jobs: BTreeMap<JobRef, usize>,
    successes: Successes,
    lost: Vacancies,
    /// When a member last stopped running.
    last_ran: Moment,
    /// What its queue was last told to hold, and to expect.
    held: Amounts,
    due: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// Zero for a group whose members go one by one.
    pub size: usize,
    /// Every waiting member must go at once.
    pub all_at_once: bool,
    /// It needs `size` members over its life, not `size` at a time.
    counts_successes: bool,
}

/// A Job's name and uid.
type JobRef = (Name, Name);

/// The members that have succeeded. Each outlives its pod while the gang is at work.
#[derive(Debug, Default)]
struct Successes {
    /// Each one's Job, or else the arrival that its run started with.
    members: HashMap<PodKey, Origin>,
    by_origin: BTreeMap<Origin, usize>,
    deleted: Vec<PodKey>,
    last_release: Moment,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Origin {
    Job(JobRef),
    Run(Moment),
}

fn job_ref(entry: &Entry) -> Option<JobRef> {
    entry.pod.job().map(|job| (job.name.clone(), job.uid.clone()))
}

fn count_under<K: Clone + Ord>(counts: &mut BTreeMap<K, usize>, key: &K, sign: Sign) {
    let count = counts.entry(key.clone()).or_default();
    count_one(count, sign);
    if *count == 0 {
        counts.remove(key);
    }
}

impl Successes {
    fn add(&mut self, entry: &Entry) {
        let run = || Origin::Run(entry.released().map_or(Moment::NEVER, |released| released.with));
        let origin = job_ref(entry).map_or_else(run, Origin::Job);
        if self.members.insert(entry.key, origin.clone()).is_none() {
            count_under(&mut self.by_origin, &origin, Sign::Plus);
        }
        self.last_release = self.last_release.max(entry.released().map(|released| released.at).unwrap_or_default());
    }

    fn forget_deleted(&mut self) {
        for origin in self.deleted.drain(..).filter_map(|pod| self.members.remove(&pod)) {
            count_under(&mut self.by_origin, &origin, Sign::Minus);
        }
    }
}

impl Gang {
    /// Whether its members start and stop together.
    pub fn is_real(&self) -> bool {
        self.shape.is_some_and(|shape| shape.size > 0)
    }

    /// Whether it has a member that has not simply ended.
    pub fn has_begun(&self) -> bool {
        self.members > self.ended
    }

    pub fn live_members(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    /// Whether it goes on without this running member, which is then an elastic one.
    pub fn can_spare(&self, entry: &Entry) -> bool {
        self.shape.is_some_and(|shape| !shape.all_at_once && self.roster.is_surplus(entry, shape.size))
    }

    /// Since when a member has waited that it lacks.
    pub fn missed_since(&self) -> Option<Moment> {
        match self.roster.plan {
            Some(_) => self.roster.first_missed(),
            None => self.waiting.first().filter(|_| self.vacant > 0).map(|(arrival, _)| *arrival),
        }
    }

    /// What is kept for the members that it has lost, and for those of its later stages.
    pub fn held(&self) -> &Amounts {
        &self.held
    }

    pub fn lost_charges(&self) -> impl Iterator<Item = &Arc<Amounts>> {
        self.lost.charges()
    }

    /// The run that a member belongs to which is released now, unless it begins a new one.
    pub fn current_run(&self) -> Option<Moment> {
        let finished = self.successes.by_origin.keys().next_back().filter(|_| self.vacant == 0);
        self.started_with.or(if let Some(Origin::Run(with)) = finished { Some(*with) } else { None })
    }
}

impl Index {
    pub fn gang(&self, key: &GangKey) -> Option<&Gang> {
        self.gangs.get(key)
    }

    pub fn gang_of(&self, entry: &Entry) -> Option<&Gang> {
        self.gang(entry.standing.gang.as_deref()?)
    }

    /// The gangs of this name, in any queue and of any size.
    pub fn gangs_named<'a>(&'a self, id: &'a Id) -> impl Iterator<Item = (&'a GangKey, &'a Gang)> {
        let first = GangKey { id: id.clone(), queue: Name::default(), size: None, of: None };
        self.gangs.range(first..).take_while(move |(key, _)| key.id == *id)
    }

    pub(super) fn count_in_gang(&mut self, entry: &Entry, sign: Sign) {
        let Some(key) = entry.standing.gang.as_deref() else { return };
        let (gang, Standing { role, charge, .. }) = (self.gangs.entry(key.clone()).or_default(), &entry.standing);
        count_one(&mut gang.members, sign);
        gang.roster.count(entry, sign);
        match role {
            Role::Waiting => {
                count_in(&mut gang.waiting, entry.arrival_key(), sign);
                gang.waiting_charge.count(charge, sign);
            }
            Role::Running => {
                count_in(&mut gang.running, entry.key, sign);
                gang.running_charge.count(charge, sign);
                if entry.pod.node.is_none() {
                    count_one(&mut gang.unplaced, sign);
                }
                if sign == Sign::Minus {
                    gang.last_ran = self.now;
                }
            }
            Role::Succeeded => gang.successes.add(entry),
            Role::Ended => count_one(&mut gang.ended, sign),
            Role::Leaving | Role::OptedOut => {}
        }
        if let Some(job) = job_ref(entry).filter(|_| matches!(role, Role::Waiting | Role::Running)) {
            count_under(&mut gang.jobs, &job, sign);
        }
        self.stale.insert(Derived::Gang(key.clone()));
    }

    /// Keeps the charge of a member that is lost, until another takes its place.
    pub(super) fn member_changed_role(&mut self, key: &GangKey, entry: &Entry, before: &Standing, role: Role) {
        let Some(Gang { lost, .. }) = self.gangs.get_mut(key) else { return };
        match (before.role, role) {
            (Role::Running, Role::Leaving) => lost.add(before.charge.clone(), Some(entry.key), self.now),
            // Back to waiting means that its release was refused. Lending its room out would leave the gang split.
            (Role::Running, Role::Ended | Role::Waiting) => lost.add(before.charge.clone(), None, self.now),
            (Role::Leaving, Role::Running) => lost.cancel(entry.key),
            (Role::Leaving, _) => lost.vacated(entry.key, self.now),
            (Role::Waiting, Role::Running) => drop(lost.fill(&before.charge)),
            _ => {}
        }
    }

    pub(super) fn member_removed(&mut self, entry: &Entry) {
        let gang = entry.standing.gang.as_deref().and_then(|key| self.gangs.get_mut(key));
        if let Some(gang) = gang.filter(|gang| gang.successes.members.contains_key(&entry.key)) {
            gang.successes.deleted.push(entry.key);
        }
    }

    fn job(&self, namespace: &Name, (name, uid): &JobRef) -> Option<&Job> {
        self.catalog.jobs.get(&Id::new(namespace, name.clone())).filter(|job| job.uid == *uid)
    }

    fn plan(&self, gang: &Gang) -> Option<Arc<GangPlan>> {
        let known = || gang.roster.plan.clone();
        let of = |pod: &PodKey| self.pod(*pod)?.pod.membership().plan.clone();
        match gang.running.first() {
            Some(first) => known().or_else(|| of(first)),
            None => gang.waiting.last().and_then(|(_, newest)| of(newest)).or_else(known),
        }
    }

    fn shape(&self, key: &GangKey, gang: &Gang) -> Option<Shape> {
        if let Some(plan) = &gang.roster.plan {
            return Some(Shape { size: plan.size(), all_at_once: false, counts_successes: true });
        }
        let first = gang.waiting.first().and_then(|(_, pod)| self.pod(*pod));
        let job = first.and_then(|entry| self.catalog.job_of(&entry.pod));
        if let Some(size) = key.size {
            // A Job that we made a gang may have been scaled down since.
            let ours = job.filter(|job| job.plan.as_ref().is_some_and(|plan| plan.name == key.id.name));
            let size = ours.map_or(size, |job| size.min(job.parallelism)) as usize;
            return Some(Shape { size, all_at_once: false, counts_successes: true });
        }
        let group = self.catalog.groups.get(&key.id).filter(|group| !group.provenance.deleting)?;
        let all_at_once = self.catalog.native.is_some_and(Native::holds_whole_group);
        let min_count = group.spec.min_count();
        // A basic group that the scheduler holds whole is complete when its Job has made all the pods that it will for now.
        let basic = if all_at_once { job.map_or(1, |job| job.width().max(1)) } else { 0 };
        Some(Shape { size: min_count.unwrap_or(basic) as usize, all_at_once, counts_successes: min_count.is_some() })
    }

    /// The members that count as done. A finished run that left its pods behind does not make the next one complete.
    fn done(&self, key: &GangKey, gang: &Gang, size: usize) -> usize {
        let (namespace, seen) = (&key.id.namespace, &gang.successes.by_origin);
        let mut of_active_jobs = 0;
        for job in gang.jobs.keys() {
            // A Job's own count holds after its pods are deleted.
            if let Some(record) = self.job(namespace, job) {
                let seen = seen.get(&Origin::Job(job.clone())).copied().unwrap_or(0);
                of_active_jobs += seen.max(record.succeeded as usize);
            }
        }
        let mut others = 0;
        for (origin, count) in seen {
            let job = if let Origin::Job(job) = origin { self.job(namespace, job).zip(Some(job)) } else { None };
            if !job.is_some_and(|(record, job)| record.failed || gang.jobs.contains_key(job)) {
                others += count;
            }
        }
        // A successor did not see the gang run, but knows that it did when a member was released.
        let ran_until = gang.last_ran.max(gang.successes.last_release);
        let is_left_over = gang.running.is_empty() && gang.waiting.first().is_some_and(|(at, _)| *at < ran_until);
        let of_this_run = gang.started_with.and_then(|with| seen.get(&Origin::Run(with))).copied().unwrap_or(0);
        of_active_jobs + if is_left_over { others } else { of_this_run.max(others % size.max(1)) }
    }

    pub(super) fn refresh_gang(&mut self, key: &GangKey) {
        let Some(mut gang) = self.gangs.remove(key) else { return };
        let queue = key.queue_id();
        if gang.live_members() == 0 {
            gang.successes.forget_deleted();
        }
        let first = self.pods(&gang.running).next();
        gang.started_with = first.map(|entry| entry.released().map_or(Moment::NEVER, |released| released.with));
        gang.started_at = first.and_then(|entry| gang.started_at.or(Some(entry.released()?.at)));
        gang.roster.plan = self.plan(&gang);
        gang.shape = self.shape(key, &gang);
        let (has_started, timeout) = (gang.started_with.is_some(), self.start_timeout(&queue));
        let awaits_until = gang.started_at.map(|at| at + timeout).filter(|until| *until > self.now);
        gang.roster.update(has_started, awaits_until.is_some());
        self.free_awaited_room(&mut gang.roster);

        let (size, counts_successes) = gang.shape.map_or((0, false), |shape| (shape.size, shape.counts_successes));
        if gang.roster.plan.is_some() {
            gang.vacant = gang.roster.vacancies().map(|(_, vacant)| vacant).sum();
            gang.beyond_size = (gang.running.len() + gang.vacant).saturating_sub(size);
        } else {
            let done = if counts_successes { self.done(key, &gang, size) } else { 0 };
            gang.vacant = size.saturating_sub(gang.running.len() + done);
            gang.beyond_size = (gang.running.len() + done).saturating_sub(size).min(gang.running.len());
        }
        gang.was_whole = has_started && (gang.was_whole || gang.vacant == 0);

        let awaited: usize = gang.roster.awaited().map(|(_, pods)| pods).sum();
        gang.lost.truncate(if has_started && counts_successes { gang.vacant - awaited } else { 0 });
        let next = gang.lost.expire(timeout, self.now).into_iter().chain(awaits_until.filter(|_| awaited > 0)).min();
        self.timers.set(&Derived::Gang(key.clone()), next);
        let charge_of = |(role, pods): (&RolePlan, usize)| {
            // A successor does not know which flavor was found, and the first stage's is the likeliest.
            let flavor = gang
                .roster
                .flavor_for(&role.name)
                .or_else(|| self.pods(&gang.running).next()?.standing.flavor.as_ref());
            role.charge.times(pods as u32).with_flavor(flavor.map(Name::as_str))
        };
        let for_later: Amounts = gang.roster.awaited().map(charge_of).sum();
        let held = for_later.without_zeros().plus(gang.lost.held());
        self.change_held(&queue, &gang.held, &held);
        gang.held = held;

        let due = if gang.waiting.is_empty() { 0 } else { gang.vacant.saturating_sub(gang.waiting.len()) };
        if due != gang.due {
            let usage = self.ledger.queue(&queue);
            usage.members_due = usage.members_due + due - std::mem::replace(&mut gang.due, due);
            self.usage_may_be_unused(&queue, Sign::Minus);
        }
        if gang.members > 0 {
            self.gangs.insert(key.clone(), gang);
        }
        self.changes.push(Change::Gang(key.clone()));
    }

    /// After the first list. We did not see these gangs start, and cannot know what they lost.
    pub(super) fn guess_lost_members(&mut self) {
        for key in self.gangs.keys().cloned().collect::<Vec<_>>() {
            self.refresh_gang(&key);
            let Some(gang) = self.gangs.get(&key) else { continue };
            let Some(cut) = gang.started_with else { continue };
            let unreleased = gang.waiting.iter().take_while(|(arrival, _)| *arrival <= cut).count();
            // No more than it has now: a size is the tenant's word, and must not be able to hold a whole queue.
            let of_later_stages = gang.roster.vacancies().filter(|(role, _)| role.stage > 0).map(|(_, pods)| pods);
            let guessed =
                gang.vacant.saturating_sub(unreleased + of_later_stages.sum::<usize>()).min(gang.running.len());
            let mut largest = Amounts::default();
            self.pods(&gang.running).for_each(|entry| largest.raise_to(&entry.standing.charge));
            let charge = Arc::new(largest);
            if let Some(gang) = self.gangs.get_mut(&key) {
                gang.lost.truncate(0);
                (0..guessed).for_each(|_| gang.lost.add(charge.clone(), None, self.now));
            }
            self.stale.insert(Derived::Gang(key));
        }
    }
}
