//! Events in, actions out. It is the only writer of the index, and holds the write lock for one event at a time.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::{
        Name,
        history::Hours,
        kind::Kind,
        meta::Id,
        queue::TakenBack,
        time::{Moment, Span},
    },
    index::{
        Index,
        event::{Change, Event},
        pods::Role,
        shared::SharedIndex,
    },
    scheduler::{
        Cycle, Scheduler, accounts::budget::Balance, backlog::obstacles::Obstacle, decision::Decision,
        reasons::wait::Wait, scope::Scope, steps::Steps, timing::forecast::Forecast,
    },
    writes::{
        self,
        action::{Action, Release, Telling, Write},
        default_queues::DefaultQueues,
        gang_groups::GangGroups,
        jobs::JobUpkeep,
        nodes::Verdicts,
        notes::Narrator,
        owners::Rereads,
        stalls::Notices,
        status::Reporter,
    },
};

/// How long a pod is left alone whose release was refused, and one that could not be taken back.
pub const RETRY_REFUSED: Duration = Duration::from_secs(5);
pub const RETRY_SPARED: Duration = Duration::from_secs(10);

/// Starts as a follower, which keeps the index up to date and decides nothing.
#[derive(Debug, Default)]
pub struct Planner {
    index: SharedIndex,
    leader: Option<Box<Leader>>,
}

/// All that only a leader knows.
#[derive(Debug)]
struct Leader {
    scheduler: Scheduler,
    jobs: JobUpkeep,
    gang_groups: GangGroups,
    rereads: Rereads,
    default_queues: DefaultQueues,
    narrator: Narrator,
    notices: Notices,
    reporter: Reporter,
    verdicts: Verdicts,
}

impl Leader {
    fn new(index: &Index) -> Self {
        let mut narrator = Narrator::default();
        let may_be_told =
            index.all_pods().filter(|it| it.pod.gate.is_some() || it.pod.progress.told || it.standing.bypassed);
        may_be_told.for_each(|entry| narrator.pod_changed(index, entry.key));
        Self {
            scheduler: Scheduler::new(index),
            jobs: JobUpkeep::new(index),
            gang_groups: GangGroups::new(index),
            rereads: Rereads::new(index),
            default_queues: DefaultQueues::new(index),
            narrator,
            notices: Notices::new(index),
            reporter: Reporter::default(),
            verdicts: Verdicts::default(),
        }
    }

    fn observe(&mut self, index: &Index, change: &Change) {
        self.scheduler.observe(index, change);
        self.reporter.observe(index, change);
        self.default_queues.observe(index, change);
        self.gang_groups.observe(index, change);
        match change {
            Change::Gang(gang) => self.rereads.gang_changed(index, gang),
            Change::Pod(pod) => {
                self.rereads.pod_changed(index, *pod);
                self.narrator.pod_changed(index, *pod);
                self.notices.pod_changed(index, *pod);
            }
            Change::Pressure(node) => self.notices.pressure_changed(index, *node),
            Change::Object(Kind::Node, _) => self.notices.node_changed(),
            Change::Usage(queue) | Change::Waiting(queue) => self.narrator.retell_head(queue),
            Change::QueueSpec(queue) => self.narrator.retell_front(index, queue),
            Change::Object(Kind::Job, job) => self.jobs.job_changed(index, job),
            Change::Verdict | Change::Object(Kind::PressurePolicy, _) => self.verdicts.look_again(),
            _ => {}
        }
    }

    /// Passes on whose reasons the scheduler has found to have changed.
    fn pass_on_reasons(&mut self, index: &Index) {
        while let Some(queue) = self.scheduler.pop_changed_queue() {
            self.narrator.retell_head(&queue);
            self.reporter.queue_changed(index, &queue);
        }
        self.scheduler.take_changed_pods().into_iter().for_each(|pod| self.narrator.retell(pod));
        if self.scheduler.take_new_evictions() {
            self.reporter.pressure_changed();
        }
    }
}

impl Planner {
    pub fn new(stale_after: Span, home: &str) -> Self {
        Self { index: SharedIndex::new(Index::new(stale_after, home)), leader: None }
    }

    pub fn index(&self) -> &SharedIndex {
        &self.index
    }

    pub fn observe(&mut self, event: Event, now: Moment) {
        let changes = self.index.write().apply(event, now);
        if let Some(leader) = self.leader.as_mut().filter(|_| !changes.is_empty()) {
            let index = self.index.read();
            changes.iter().for_each(|change| leader.observe(&index, change));
        }
    }

    /// Begins a term. What an earlier one had on its way is fenced off, and the list of pods that must follow tells its outcome.
    pub fn lead(&mut self, now: Moment) {
        self.follow();
        self.observe(Event::TermBegan, now);
        self.leader = Some(Box::new(Leader::new(&self.index.read())));
    }

    /// Ends a term, and forgets all that only a leader knows.
    pub fn follow(&mut self) {
        self.leader = None;
    }

    /// Lets time pass in the index, and decides nothing. For a follower, and for a leader whose lists are not current.
    pub fn tick(&mut self, now: Moment) {
        self.observe(Event::Tick, now);
    }

    /// One bounded cycle: releases, take-backs, and what Jobs wait for. Each release is charged before it is returned.
    pub fn cycle(&mut self, now: Moment) -> Vec<Action> {
        self.tick(now);
        let (mut cycle, mut actions) = (Cycle::default(), Vec::new());
        while let Some(leader) = &mut self.leader {
            let index = self.index.read();
            let Some(decision) = leader.scheduler.decide(&index, &mut cycle) else {
                actions.extend(leader.jobs.next(&index).into_iter().map(Action::Write));
                actions.extend(leader.gang_groups.next(&index).into_iter().map(Action::Write));
                actions.extend(leader.default_queues.next(&index).into_iter().map(Action::Write));
                leader.pass_on_reasons(&index);
                break;
            };
            if let Decision::Release(unit) = &decision {
                leader.narrator.released_from(&unit.queue);
                leader.reporter.released_from(&unit.queue, now, now.since(unit.since));
            }
            if let Decision::ReportCause { .. } = decision {
                leader.reporter.pressure_changed();
            }
            writes::action_for(&index, &decision).into_iter().for_each(|action| push(&mut actions, action));
            drop(index);
            decision.event(now).into_iter().for_each(|event| self.observe(event, now));
        }
        actions
    }

    /// When to run a cycle again, if nothing else happens first. It is not in the future while work is left.
    pub fn wake_at(&self) -> Option<Moment> {
        let index = self.index.read();
        let leading = self.leader.iter().flat_map(|leader| {
            [
                leader.scheduler.wake_at(&index),
                leader.jobs.wake_at(),
                leader.gang_groups.wake_at(),
                leader.default_queues.wake_at(),
            ]
        });
        leading.chain([index.next_deadline()]).flatten().min()
    }

    /// Lets a leader work on an index and lines that are up to date. While the lines are catching up, it does nothing.
    fn lane<T: Default>(&mut self, now: Moment, work: impl FnOnce(&Index, &mut Leader) -> T) -> T {
        self.tick(now);
        let (index, Some(leader)) = (self.index.read(), &mut self.leader) else { return T::default() };
        let is_current = leader.scheduler.update_backlog(&index, &mut Steps::of_a_cycle());
        leader.pass_on_reasons(&index);
        if is_current { work(&index, leader) } else { T::default() }
    }

    /// A small batch of pods that have waited their `maxWait`. Empty when none has.
    pub fn expiries(&mut self, now: Moment) -> Vec<Write> {
        if self.next_expiry().is_none_or(|due| due > now) {
            return Vec::new();
        }
        self.lane(now, |index, leader| writes::expiry::fail_overdue(index, &mut leader.scheduler))
    }

    /// When the next pod will have waited its `maxWait`.
    pub fn next_expiry(&self) -> Option<Moment> {
        self.leader.as_ref()?.scheduler.next_expiry()
    }

    /// A small batch of Events and conditions that tell pods why they wait. Empty when there is nothing to say now.
    pub fn reasons(&mut self, now: Moment) -> Vec<Write> {
        self.lane(now, |index, leader| leader.narrator.next(index, &mut leader.scheduler))
    }

    /// A small batch of statuses. `None` when no object is due for a look.
    pub fn statuses(&mut self, now: Moment) -> Option<Vec<Write>> {
        self.lane(now, |index, leader| leader.reporter.next(index, &mut leader.scheduler, &mut leader.narrator))
    }

    /// A small batch that has owners read again, tells pods of their nodes' stalls, or lets services onto closed nodes.
    /// `None` when none is due.
    pub fn notices(&mut self, now: Moment) -> Option<Vec<Write>> {
        self.tick(now);
        let (index, leader) = (self.index.read(), self.leader.as_mut()?);
        // Rereads that keep failing never run out, so they share each batch with the notices.
        let mut writes = leader.rereads.next(&index);
        let notices = leader.notices.next(&index);
        let is_idle = writes.is_empty() && notices.is_none();
        writes.extend(notices.into_iter().flatten());
        (!is_idle).then_some(writes)
    }

    /// At most `most` writes of nodes' conditions and taints.
    pub fn verdicts(&mut self, now: Moment, most: usize) -> Vec<Write> {
        self.observe(Event::ReadingsAged, now);
        let Some(leader) = &mut self.leader else { return Vec::new() };
        leader.verdicts.next(&self.index.read(), &mut leader.reporter, most)
    }

    /// For each queue that has waiting pods: since when its head has waited, and why.
    pub fn heads(&mut self) -> BTreeMap<Id, (Moment, Wait)> {
        let (index, Some(leader)) = (self.index.read(), &mut self.leader) else { return BTreeMap::new() };
        let head = |(id, _): (&Id, _)| {
            let entry = leader.scheduler.head_of(&index, id)?;
            let since = leader.scheduler.backlog().unit_of(entry).map_or(entry.pod.arrival, |unit| unit.since);
            Some((id.clone(), (since, leader.scheduler.wait(&index, entry))))
        };
        index.usages().filter_map(head).collect()
    }

    /// Each queue's and each pool's resource-hours since counting began, and its budget.
    pub fn hours(&mut self, now: Moment) -> Vec<(Scope, Hours, Vec<Balance>)> {
        self.tick(now);
        let (index, Some(leader)) = (self.index.read(), &mut self.leader) else { return Vec::new() };
        let account = |scope| leader.scheduler.hours(&index, &scope).map(|(hours, budget)| (scope, hours, budget));
        Scope::all(&index).filter_map(account).collect()
    }

    /// When a waiting pod is expected to start, wherever it is in its line.
    pub fn expected_start(&mut self, pod: &Id, now: Moment) -> Option<Forecast> {
        self.lane(now, |index, leader| {
            let unit = leader.scheduler.backlog().unit_of(index.unbound_pod(pod)?)?.clone();
            Some(leader.scheduler.forecast_within(index, &unit, &Scope::of(index, &unit.queue), true))
        })
    }

    /// Why a pod waits, if it does.
    pub fn wait_of(&mut self, uid: &str, now: Moment) -> Option<Wait> {
        self.lane(now, |index, leader| {
            let entry = index.pod_by_uid(uid).filter(|entry| entry.standing.role == Role::Waiting)?;
            Some(leader.scheduler.wait(index, entry))
        })
    }

    /// Whether the index still waits on this very release. The pod may have changed, and been charged for another.
    pub fn awaits(&self, release: &Release) -> bool {
        self.index.read().pod_by_uid(&release.uid).is_some_and(|entry| {
            entry.pod.generation == release.generation && entry.releasing.as_ref().is_some_and(|it| it.at == release.at)
        })
    }

    /// A release definitely failed, and the pod is unchanged. It must not hold quota, or be tried again in a tight loop.
    pub fn refused(&mut self, uid: &str, why: String, retry_in: Duration, now: Moment) {
        let pod = self.index.read().pod_by_uid(uid).filter(|entry| entry.releasing.is_some()).map(|entry| entry.key);
        let Some(pod) = pod else { return };
        self.observe(Event::ReleaseRefused(pod), now);
        if let Some(leader) = &mut self.leader {
            leader.scheduler.refused(&self.index.read(), pod, why, now + retry_in);
        }
    }

    /// A release has been refused, or has failed for a while. The pod, its queue and the metrics say so.
    pub fn release_failed(&mut self, uid: &str, why: Obstacle, now: Moment) {
        let (index, Some(leader)) = (self.index.read(), &mut self.leader) else { return };
        if let Some(entry) = index.pod_by_uid(uid) {
            leader.scheduler.release_failed(entry, why, now);
        }
    }

    /// A victim has been stopped.
    pub fn taken_back(&mut self, queue: &Id, record: TakenBack) {
        if let Some(leader) = &mut self.leader {
            leader.reporter.taken_back(&self.index.read(), queue, record);
        }
    }

    /// A write that told a pod why it waits has failed. It is told again.
    pub fn telling_failed(&mut self, telling: Telling, now: Moment) {
        if let Some(leader) = &mut self.leader {
            leader.narrator.write_failed(telling, now);
        }
    }

    /// These pods could not be taken back. They count as running again, and others are tried for a while.
    pub fn spared(&mut self, uids: &[Name], retry_in: Duration, now: Moment) {
        let index = self.index.read();
        let pods: Vec<_> = uids.iter().filter_map(|uid| index.pod_by_uid(uid)).map(|entry| entry.key).collect();
        drop(index);
        if let Some(leader) = &mut self.leader {
            pods.iter().for_each(|pod| leader.scheduler.spared(*pod, now + retry_in));
        }
        self.observe(Event::Spared(pods), now);
    }
}

/// Unmetered pods of one namespace share an action, and so one live read.
fn push(actions: &mut Vec<Action>, action: Action) {
    let namespace = |pods: &[Release]| pods.first().map(|pod| pod.id.namespace.clone());
    match (actions.last_mut(), action) {
        (Some(Action::Release { pods, unmetered }), Action::Release { pods: more, unmetered: why @ Some(_) })
            if *unmetered == why && namespace(pods) == namespace(&more) =>
        {
            pods.extend(more);
        }
        (_, action) => actions.push(action),
    }
}
