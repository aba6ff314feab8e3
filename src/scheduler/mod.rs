//! What should happen: order, fit, placement, reservation, preemption, timeouts, reasons and forecasts.
//!
//! ```text
//! Changes -> backlog -> pass, reclaim, timeouts, relief -> Decision
//!                          \-> Trial, over the index
//! ```
//!
//! It reads the index and never changes it: each decision becomes an event, which comes back here as changes. It owns what
//! only a leader knows, and a new leader makes one afresh.

pub mod accounts;
pub mod backlog;
pub mod branch;
mod cycle;
pub mod decision;
mod failures;
pub mod flavors;
mod heads;
mod order;
mod outsiders;
mod pass;
mod protection;
mod ranking;
pub mod reasons;
mod reclaim;
mod relief;
pub mod scope;
pub mod shape;
pub mod steps;
mod take_back;
mod throttle;
mod timeouts;
pub mod timing;
pub mod trial;
mod turns;
pub mod unit;
pub mod worklist;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use self::cycle::Cycle;
use self::{
    accounts::Accounts,
    backlog::{
        Backlog,
        obstacles::{Obstacle, RETURN_WINDOW},
    },
    decision::Decision,
    failures::Failures,
    heads::Heads,
    outsiders::Outsiders,
    reclaim::Reclaim,
    relief::Relief,
    scope::{Scope, usage_of},
    steps::Steps,
    throttle::Throttle,
    timeouts::Timeouts,
    timing::{Timing, forecast::Published},
    trial::Shortlists,
    worklist::Worklist,
};
use crate::{
    api::{Name, kind::Kind, meta::Id, queue::Runs, time::Moment},
    index::{
        Index,
        event::Change,
        fleet::NodeKey,
        pods::{Placement, PodKey, Role},
        timers::Timers,
    },
};

#[derive(Debug, Default)]
pub struct Scheduler {
    backlog: Backlog,
    heads: Heads,
    outsiders: Outsiders,
    reclaims: BTreeMap<Scope, Reclaim>,
    shortlists: Shortlists,
    throttle: Throttle,
    relief: Relief,
    timeouts: Timeouts,
    failures: Failures,
    accounts: Accounts,
    pub timing: Timing,
    forecasts: Published,
    /// The scopes in which something may fit now.
    due: Worklist<Scope>,
    wakes: Timers<Wake>,
    /// Scopes without nodes of their own whose waiting work depends on room on nodes.
    waiting_for_nodes: BTreeSet<Scope>,
    /// Released pods that are expected on no node: an earlier leader released them, or their node has closed.
    unexpected: BTreeMap<Scope, BTreeSet<PodKey>>,
    /// Gated pods in namespaces that have opted out, and when each may be tried.
    opted_out: Timers<PodKey>,
    /// Pods that could not be stopped, and until when others are tried.
    spared: Timers<PodKey>,
    decided: VecDeque<Decision>,
    /// Queues whose pods may need a new reason.
    changed_queues: Worklist<Id>,
}

/// Why a scope must be looked at again, although nothing has happened in it.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Wake {
    Reclaim(Scope),
    /// A queue's guarantee is no longer kept for a Job.
    GuaranteeFree(Id),
    /// Guaranteed work has waited its `maxPressureWait`, or a reserved start has come.
    Lapse(Scope),
}

impl Scheduler {
    /// Starts from what the index has.
    pub fn new(index: &Index) -> Self {
        let mut scheduler = Self::default();
        index.fleet().keys().for_each(|node| scheduler.pressure_changed(index, node));
        Scope::all(index).for_each(|scope| scheduler.accounts.review(scope));
        index.departed_queues().for_each(|(id, queue)| scheduler.accounts.queue_departed(index, id, queue));
        for (id, queue) in index.catalog().queues.iter() {
            queue.spec.share_by.iter().for_each(|_| scheduler.backlog.count_shares(index, id));
        }
        let jobs = index.catalog().jobs.iter().filter(|(_, job)| job.take_back().is_some());
        jobs.for_each(|(id, _)| scheduler.job_changed(index, id));
        for entry in index.all_pods().filter(|entry| entry.pod.node.is_none() || entry.pod.preempted) {
            scheduler.pod_changed(index, entry.key);
            if let Some(gang) = entry.standing.gang.as_deref() {
                scheduler.timeouts.gang_changed(index, gang);
            }
        }
        scheduler
    }

    /// One that only answers questions, about an index that does not change.
    pub fn for_questions(index: &Index) -> Self {
        let mut scheduler = Self::new(index);
        scheduler.update_backlog(index, &mut Steps::unlimited());
        scheduler
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// What has been learned of a queue's run times, for its status.
    pub fn run_times(&mut self, index: &Index, queue: &Id) -> Vec<Runs> {
        self.timing.run_times.for_status(index, queue)
    }

    /// Notes what is to be done about a change. The work itself is left to a cycle.
    pub fn observe(&mut self, index: &Index, change: &Change) {
        match change {
            Change::Pod(pod) => self.pod_changed(index, *pod),
            Change::Gang(gang) => {
                self.backlog.gang_changed(gang);
                self.timeouts.gang_changed(index, gang);
            }
            Change::Ran(queue, profile, took) => self.timing.pod_ran(index, queue, profile, *took),
            Change::Usage(queue) => {
                self.accounts.usage_changed(index, queue);
                self.look_at(Scope::of(index, queue));
            }
            Change::PoolRoom(pool) => self.look_at(Scope::above(index, pool)),
            Change::Room(node) => {
                self.room_changed(*node);
                self.review_throttle(index, *node);
            }
            Change::Pressure(node) => self.pressure_changed(index, *node),
            Change::Object(Kind::PressurePolicy, _) => {
                index.fleet().keys().for_each(|node| self.pressure_changed(index, node));
            }
            Change::Nodes => {
                self.shortlists.clear();
                self.due.extend(self.backlog.scopes().cloned());
            }
            Change::QueueSpec(queue) => self.queue_changed(index, queue),
            Change::QueueGone(id, queue) => self.accounts.queue_departed(index, id, queue),
            Change::PoolSpec(pool) => self.pool_changed(index, pool),
            Change::PoolMember(pool, queue) => self.member_changed(index, pool, queue),
            Change::Object(Kind::Job, job) => self.job_changed(index, job),
            Change::Object(Kind::PodDisruptionBudget | Kind::DaemonSet, _) => self.retry_unmet_claims(),
            Change::Object(..) | Change::Waiting(_) | Change::Verdict | Change::WouldHaveWaited(_) => {}
        }
    }

    fn look_at(&mut self, scope: Scope) {
        let reclaims = self.reclaims.contains_key(&scope);
        let has_units = self.backlog.has_units_in(&scope);
        self.forecasts.scope_changed(&scope, has_units);
        if reclaims || has_units {
            self.due.push(scope);
        }
    }

    fn room_changed(&mut self, node: NodeKey) {
        self.shortlists.room_changed(node);
        self.due.extend(std::mem::take(&mut self.waiting_for_nodes));
    }

    fn pressure_changed(&mut self, index: &Index, node: NodeKey) {
        self.review_throttle(index, node);
        self.relief.node_changed(index, node);
    }

    fn review_throttle(&mut self, index: &Index, node: NodeKey) {
        if !self.throttle.review(index, node) {
            return;
        }
        let pools =
            index.fleet().entry(node).into_iter().flat_map(|entry| &entry.pools).map(|pool| Scope::above(index, pool));
        for scope in pools.chain(self.waiting_for_nodes.iter().cloned()).collect::<Vec<_>>() {
            self.changed_queues.extend(self.backlog.queues_of(&scope).map(|(id, _)| id.clone()));
            self.look_at(scope);
        }
        self.room_changed(node);
    }

    fn pod_changed(&mut self, index: &Index, pod: PodKey) {
        self.relief.pod_changed(index, pod);
        self.backlog.pod_changed(index, pod);
        self.timeouts.pod_changed(index, pod);
        self.timing.pod_changed(index, pod);
        if self.outsiders.pod_changed(index, pod) {
            self.due.extend(self.backlog.scopes().filter(|scope| matches!(scope, Scope::Pool(_))).cloned());
        }
        let Some(entry) = index.pod(pod) else { return };
        if entry.standing.role == Role::OptedOut && self.opted_out.get(&pod).is_none() {
            self.opted_out.set(&pod, Some(index.now()));
        }
        if entry.standing.placement == Placement::Arriving && entry.expected.is_none() && entry.releasing.is_none() {
            self.needs_expecting(index, entry);
        }
    }

    fn job_changed(&mut self, index: &Index, id: &Id) {
        let terms = index.catalog().jobs.get(id).and_then(|job| job.take_back());
        if let Some(terms) = terms.filter(|terms| terms.keeps_guarantee()) {
            self.keep_guarantee(index, Id::new(&id.namespace, terms.queue.clone()), terms.at + RETURN_WINDOW);
        }
        // Its pods may not have been victims for want of it.
        self.retry_unmet_claims();
    }

    fn retry_unmet_claims(&mut self) {
        let unmet = self.reclaims.iter().filter(|(_, reclaim)| !reclaim.unmet.is_empty());
        self.due.extend(unmet.map(|(scope, _)| scope.clone()));
    }

    fn queue_changed(&mut self, index: &Index, queue: &Id) {
        let usage = usage_of(index, queue);
        for entry in index.pods(usage.waiting.iter().map(|(_, pod)| pod).chain(&usage.unplaced)) {
            self.backlog.pod_changed(index, entry.key);
            self.timeouts.check_again(index, entry);
        }
        self.accounts.review(Scope::Queue(queue.clone()));
        self.timing.queue_changed(index, queue);
        self.backlog.count_shares(index, queue);
        self.backlog.regroup(index, vec![queue.clone()]);
        self.look_at(Scope::of(index, queue));
    }

    /// What its queues inherit may have changed, their flavors and nodes included.
    fn pool_changed(&mut self, index: &Index, pool: &Name) {
        let own = index.pool_usage(pool).into_iter().flat_map(|usage| &usage.own_queues);
        own.for_each(|queue| self.pools_changed_for(index, queue));
        self.regroup(index, pool, Scope::Pool(pool.clone()).queues(index).into_iter().cloned().collect());
    }

    fn member_changed(&mut self, index: &Index, pool: &Name, queue: &Id) {
        if usage_of(index, queue).pool().is_none_or(|own| own == pool) {
            self.pools_changed_for(index, queue);
        }
        self.regroup(index, pool, vec![queue.clone()]);
    }

    fn pools_changed_for(&mut self, index: &Index, queue: &Id) {
        let usage = usage_of(index, queue);
        usage.waiting.iter().for_each(|(_, pod)| self.backlog.pod_changed(index, *pod));
        for entry in index.pods(&usage.unplaced) {
            self.timeouts.check_again(index, entry);
            self.pod_changed(index, entry.key);
        }
        self.accounts.review(Scope::Queue(queue.clone()));
    }

    /// These queues have joined the pool or left it, or its rules have changed.
    fn regroup(&mut self, index: &Index, pool: &Name, queues: Vec<Id>) {
        self.accounts.review(Scope::Pool(pool.clone()));
        self.backlog.regroup(index, queues);
        self.shortlists.clear();
        // It may have been a top pool until now.
        for scope in [Scope::Pool(pool.clone()), Scope::above(index, pool)] {
            self.timing.forget_scope(&scope);
            self.look_at(scope);
        }
    }

    fn keep_guarantee(&mut self, index: &Index, queue: Id, until: Moment) {
        let wake = Wake::GuaranteeFree(queue.clone());
        if until > self.wakes.get(&wake).unwrap_or(index.now()) {
            self.wakes.set(&wake, Some(until));
            self.heads.returning.insert(queue, until);
        }
    }

    /// Keeps a waiting pod out of its line for a while.
    fn hold(&mut self, index: &Index, pod: PodKey, why: Obstacle, until: Moment) {
        self.backlog.obstacles.hold(pod, why, until);
        self.backlog.pod_changed(index, pod);
    }

    /// A release definitely failed. The pod must not be tried again in a tight loop.
    pub fn refused(&mut self, index: &Index, pod: PodKey, why: String, until: Moment) {
        if index.pod(pod).is_some_and(|entry| entry.standing.role == Role::OptedOut) {
            self.opted_out.set(&pod, Some(until));
        } else {
            self.hold(index, pod, Obstacle::Refused(why), until);
        }
    }

    /// A pod could not be taken back, so others are tried for a while.
    pub fn spared(&mut self, pod: PodKey, until: Moment) {
        self.spared.set(&pod, Some(until));
    }

    /// A queue whose pods may need a new reason.
    pub fn pop_changed_queue(&mut self) -> Option<Id> {
        self.changed_queues.pop()
    }

    /// Whether relief has evicted a pod since this was last asked.
    pub fn take_new_evictions(&mut self) -> bool {
        std::mem::take(&mut self.relief.has_news)
    }

    /// The waiting pods that have met an obstacle, or are rid of one.
    pub fn take_changed_pods(&mut self) -> Vec<PodKey> {
        std::mem::take(&mut self.backlog.hindered)
    }

    /// When the next cycle is due. While work is left, that is now.
    pub fn wake_at(&self, index: &Index) -> Option<Moment> {
        let has_work = self.backlog.is_stale()
            || !self.backlog.changed.is_empty()
            || !self.due.is_empty()
            || !self.decided.is_empty();
        let timers = [self.backlog.next_deadline(), self.timeouts.next_check(), self.wakes.next()];
        let timers = timers.into_iter().chain([self.opted_out.next(), self.spared.next()]);
        let timers = timers
            .chain([self.throttle.next_step(), self.relief.next_check(), self.accounts.next_review(index.now())])
            .flatten();
        timers.chain(has_work.then(|| index.now())).min()
    }
}
