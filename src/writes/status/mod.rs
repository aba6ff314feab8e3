//! The status of our four kinds, written only on change and at most every five seconds.

mod history;
mod kinds;
mod ready;
mod recent;
mod take_backs;
mod usage;

use std::{
    collections::{BTreeSet, HashMap},
    ops::Bound,
    time::Duration,
};

use serde::Serialize;
use serde_json::{Value, json};

use self::{history::History, recent::Releases, take_backs::TakeBacks};
use super::{action::Write, notes::Narrator, throttle::Throttle};
use crate::{
    api::{
        Name,
        kind::Kind,
        meta::Id,
        queue::{QueueStatus, TakenBack},
        time::Moment,
        verb::Verb,
    },
    index::{Index, catalog::global, event::Change, records::Enablement, timers::Timers},
    scheduler::{Scheduler, accounts::budget::Balance, scope::Scope},
};

const INTERVAL: Duration = Duration::from_secs(5);
/// How many statuses one call works out.
const BATCH: usize = 16;

type Report = (Kind, Id);

#[derive(Debug)]
pub struct Reporter {
    /// Objects whose status may be out of date, and kinds of which all may be.
    stale: BTreeSet<Report>,
    stale_kinds: BTreeSet<Kind>,
    /// Whose turn it was last, so that busy queues early in the alphabet do not starve the rest.
    last: Option<Report>,
    throttle: Throttle<Report>,
    /// When each object's hours must be written, although nothing else has changed.
    heartbeats: Timers<Report>,
    /// Counters live in the status itself, so that they outlast a leader. These are not in it yet.
    uncounted: HashMap<Report, [u64; 2]>,
    /// The counters last sent, in case a write is lost.
    sent: HashMap<Report, [u64; 2]>,
    releases: HashMap<Id, Releases>,
    take_backs: TakeBacks,
    /// The queues of audit namespaces that are over their quota, and since when.
    over_quota: HashMap<Id, Moment>,
    pub(super) history: History,
}

impl Default for Reporter {
    fn default() -> Self {
        Self {
            stale: BTreeSet::new(),
            stale_kinds: Kind::all().filter(|kind| kind.is_ours()).collect(),
            last: None,
            throttle: Throttle::default(),
            heartbeats: Timers::default(),
            uncounted: HashMap::new(),
            sent: HashMap::new(),
            releases: HashMap::new(),
            take_backs: TakeBacks::default(),
            over_quota: HashMap::new(),
            history: History::default(),
        }
    }
}

fn differs<T: PartialEq + Serialize>(new: T, stored: &T) -> Option<Value> {
    (new != *stored).then(|| {
        let mut patch = json!(new);
        remove_the_rest(&mut patch, &json!(stored));
        patch
    })
}

fn without(mut patch: Value, fields: &[&str]) -> Value {
    patch.as_object_mut().into_iter().for_each(|patch| patch.retain(|field, _| !fields.contains(&&**field)));
    patch
}

/// Makes a merge patch take away what `stored` has and it lacks. A field that we do not know is in neither, and so stays.
fn remove_the_rest(patch: &mut Value, stored: &Value) {
    if let (Value::Object(patch), Value::Object(stored)) = (patch, stored) {
        stored.iter().for_each(|(key, old)| remove_the_rest(patch.entry(key).or_insert(Value::Null), old));
    }
}

impl Reporter {
    pub fn observe(&mut self, index: &Index, change: &Change) {
        match change {
            Change::Usage(queue) | Change::Waiting(queue) => self.queue_changed(index, queue),
            Change::PoolRoom(pool) | Change::PoolMember(pool, _) => self.pool_changed(pool),
            Change::QueueSpec(queue) => {
                self.count_time_over_quota(index, queue);
                self.namespace_changed(index, &queue.namespace);
            }
            Change::PoolSpec(pool) => {
                // Others may share its nodes.
                self.stale_kinds.insert(Kind::Pool);
                let members = index.pool_usage(pool).into_iter().flat_map(|usage| &usage.queues);
                self.stale.extend(members.map(|queue| (Kind::Queue, queue.clone())));
            }
            Change::WouldHaveWaited(queue) => {
                self.over_quota.entry(queue.clone()).or_insert(index.now());
                self.count((Kind::Queue, queue.clone()), [1, 0]);
            }
            Change::Object(kind, id) if kind.is_ours() => drop(self.stale.insert((*kind, id.clone()))),
            Change::Object(Kind::Namespace, id) => self.namespace_changed(index, &id.name),
            Change::QueueGone(_, queue) => queue.spec.pool.iter().for_each(|pool| self.pool_changed(pool)),
            Change::Object(
                Kind::ResourceQuota | Kind::LimitRange | Kind::Deployment | Kind::StatefulSet | Kind::CronJob,
                id,
            ) => self.namespace_changed(index, &id.namespace),
            Change::Object(Kind::Node, _) | Change::Nodes => {
                self.stale_kinds.extend([Kind::Pool, Kind::WorkloadPolicy])
            }
            Change::Object(Kind::PriorityClass, _) => drop(self.stale_kinds.insert(Kind::WorkloadPolicy)),
            Change::Verdict => self.pressure_changed(),
            _ => {}
        }
    }

    pub fn queue_changed(&mut self, index: &Index, queue: &Id) {
        self.count_time_over_quota(index, queue);
        if queue.name.is_empty() && index.catalog().enablement(&queue.namespace) == Enablement::On {
            self.stale_kinds.insert(Kind::Pool);
        }
        let Some(usage) = index.usage(queue) else {
            self.releases.remove(queue);
            return;
        };
        if index.catalog().queues.get(queue).is_some() {
            self.stale.insert((Kind::Queue, queue.clone()));
        }
        usage.lineage.pools.iter().for_each(|pool| self.pool_changed(pool));
    }

    /// Once an audited queue is back within its quota.
    fn count_time_over_quota(&mut self, index: &Index, id: &Id) {
        let Some(since) = self.over_quota.get(id).copied() else { return };
        let queue = index.catalog().queues.get(id).zip(index.usage(id));
        if queue.is_none_or(|(queue, usage)| queue.quota.admits(&usage.totals.used)) {
            self.over_quota.remove(id);
            self.count((Kind::Queue, id.clone()), [0, index.now().since(since).as_secs()]);
        }
    }

    pub fn taken_back(&mut self, index: &Index, queue: &Id, entry: TakenBack) {
        self.take_backs.record(index, queue, entry);
        self.stale.insert((Kind::Queue, queue.clone()));
    }

    pub fn pressure_changed(&mut self) {
        self.stale_kinds.insert(Kind::PressurePolicy);
    }

    fn pool_changed(&mut self, pool: &Name) {
        self.stale.insert((Kind::Pool, global(pool)));
    }

    fn namespace_changed(&mut self, index: &Index, namespace: &Name) {
        self.stale.extend(index.catalog().queues.within(namespace).map(|(id, _)| (Kind::Queue, id.clone())));
    }

    pub fn released_from(&mut self, queue: &Id, now: Moment, waited: Duration) {
        self.releases.entry(queue.clone()).or_default().record(now, waited);
    }

    /// Adds to the counters of an object's status.
    pub fn count(&mut self, report: Report, more: [u64; 2]) {
        let counters = self.uncounted.entry(report.clone()).or_default();
        *counters = [0, 1].map(|at| counters[at].saturating_add(more[at]));
        self.stale.insert(report);
    }

    /// `None` when nothing is due.
    pub fn next(&mut self, index: &Index, scheduler: &mut Scheduler, narrator: &mut Narrator) -> Option<Vec<Write>> {
        let now = index.now();
        while let Some(kind) = self.stale_kinds.pop_first() {
            self.stale.extend(index.catalog().ids(kind).into_iter().map(|id| (kind, id)));
        }
        self.stale.extend(std::iter::from_fn(|| self.heartbeats.pop_due(now)));
        let after = self.last.take().map_or(Bound::Unbounded, Bound::Excluded);
        let round = self.stale.range((after, Bound::Unbounded)).chain(&self.stale).take(self.stale.len());
        let due: Vec<_> =
            round.filter(|it| self.throttle.take_turn(it, now, now + INTERVAL)).take(BATCH).cloned().collect();
        self.last = Some(due.last()?.clone());

        let mut writes = Vec::new();
        for report in due {
            let (kind, id) = &report;
            let Some(status) = self.new_status(index, scheduler, &report) else {
                self.throttle.give_back(&report);
                self.stale.remove(&report);
                continue;
            };
            if *kind == Kind::Pool {
                // Their status, and their pods' reasons, quote the pool's room.
                for queue in index.pool_usage(&id.name).into_iter().flat_map(|pool| &pool.queues) {
                    self.stale.insert((Kind::Queue, queue.clone()));
                    narrator.retell_head(queue);
                }
            }
            if *kind == Kind::Queue {
                // Their expected starts may have moved.
                narrator.retell_head(id);
            }
            // It stays stale, and is looked at once more in case this write is lost.
            let path = format!("{}/status", kind.path(None, id));
            writes.push(Write::new("status", Verb::MergePatch, path, json!({"status": status})));
        }
        Some(writes)
    }

    /// As a merge patch. `None` if the stored one is right, or the object is gone.
    fn new_status(&mut self, index: &Index, scheduler: &mut Scheduler, report: &Report) -> Option<Value> {
        let ((kind, id), catalog) = (report, index.catalog());
        match kind {
            Kind::Queue => {
                let (queue, taken_back) = (catalog.queues.get(id), self.take_backs.current(index, id));
                let of_audit =
                    |it: &QueueStatus| [it.would_have_waited, it.over_quota_seconds].map(Option::unwrap_or_default);
                let audited = self.total(report, queue.map(|queue| of_audit(&queue.status)))?;
                let recent = self.releases.get(id).and_then(Releases::summary);
                let (stored, statement) = (&queue?.status, scheduler.statement(index, &Scope::Queue(id.clone()))?);
                let mut new = kinds::queue(index, scheduler, id, recent, taken_back, audited)?;
                new.warnings.extend(statement.balances.iter().filter_map(Balance::warning));
                let due_at = usage::due_at(index, &statement, stored.history.as_ref(), stored.budget.as_ref());
                // Every write has the hours, so that they and `used` are of one moment.
                if self.is_due(index, report, due_at) || new != *stored {
                    (new.budget, new.history) = (usage::spending(&statement), Some(statement.history));
                }
                // Every replica adds to these.
                differs(new, stored).map(|patch| without(patch, &["refused", "lastRefusal"]))
            }
            Kind::Pool => {
                let (pool, statement) =
                    (catalog.pools.get(id)?, scheduler.statement(index, &Scope::Pool(id.name.clone()))?);
                let (mut new, stored) = (kinds::pool(index, scheduler, &id.name, pool), &pool.status);
                new.warnings.extend(statement.balances.iter().filter_map(Balance::warning));
                let due_at = usage::due_at(index, &statement, stored.history.as_ref(), stored.budget.as_ref());
                if self.is_due(index, report, due_at) || new != *stored {
                    (new.budget, new.history) = (usage::spending(&statement), Some(statement.history));
                }
                let unchanged: &[&str] = if new.departed == stored.departed { &["departed"] } else { &[] };
                differs(new, stored).map(|patch| without(patch, unchanged))
            }
            Kind::PressurePolicy => {
                let (policy, history) = (catalog.pressure_policies.get(id), self.history.current(index, id));
                let counters = self.total(report, policy.map(|it| [it.status.stalls, it.status.stalled_seconds]))?;
                differs(kinds::pressure_policy(index, scheduler, id, counters, history?)?, &policy?.status)
            }
            _ => {
                catalog.workload_policies.get(id).and_then(|it| differs(kinds::workload_policy(index, it), &it.status))
            }
        }
    }

    /// Whether the time for writing hours has come. If it is still to come, the object is looked at then.
    fn is_due(&mut self, index: &Index, report: &Report, at: Option<Moment>) -> bool {
        self.heartbeats.set(report, at.filter(|at| *at > index.now()));
        at.is_some_and(|at| at <= index.now())
    }

    /// The counters that an object's status should have. `None` if the object is gone.
    fn total(&mut self, report: &Report, stored: Option<[u64; 2]>) -> Option<[u64; 2]> {
        let (more, sent) =
            (self.uncounted.remove(report).unwrap_or_default(), self.sent.remove(report).unwrap_or_default());
        let stored = stored?;
        let sums = [0, 1].map(|at| sent[at].max(stored[at]).saturating_add(more[at]));
        self.sent.extend((sums != stored).then(|| (report.clone(), sums)));
        Some(sums)
    }
}
