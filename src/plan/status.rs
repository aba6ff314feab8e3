//! The status of our four kinds, written only on change and at most every five seconds.

use std::{cmp::Reverse, ops::Bound, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{
        kind::Kind,
        meta::Id,
        patch::Patch,
        pool::{Member, PoolStatus},
        pressure_policy::PressurePolicyStatus,
        queue::{Head, QueueStatus},
        time::Moment,
        verb::Verb,
        workload_policy::WorkloadPolicyStatus,
    },
    checks::advice,
    index::{Index, agenda::Subject, records::Enablement, room::Scope},
    plan::explain,
    pressure::tracker::Verdict,
    quota::share,
    resources::{amounts::Amounts, limits::Limits, quantity::Quantity},
    writes::action::Write,
};

const INTERVAL: Duration = Duration::from_secs(5);
const LISTED_QUEUES: usize = 50;
/// How many statuses one call works out, so that it never holds the state for long.
const BATCH: usize = 16;

/// Remembers whose turn it is, so that busy queues early in the alphabet do not starve the rest.
#[derive(Debug, Default)]
pub struct Reporter {
    last: Option<(Kind, Id)>,
}

impl Reporter {
    /// `None` when nothing is due.
    pub fn next(&mut self, state: &mut Index, now: Moment) -> Option<Vec<Write>> {
        state.settle(now);
        let mut reports = std::mem::take(&mut state.agenda.reports);
        let after = self.last.take().map_or(Bound::Unbounded, Bound::Excluded);
        let turn = reports.range((after, Bound::Unbounded)).chain(&reports).take(reports.len());
        let may = |(kind, id): &&(Kind, Id)| {
            state.agenda.turn(kind.name(), Subject::Queue(id.clone()), now, now + INTERVAL).is_ok()
        };
        let due: Vec<_> = turn.filter(may).take(BATCH).cloned().collect();
        due.iter().for_each(|report| _ = reports.remove(report));
        state.agenda.reports = reports;
        self.last = due.last().cloned();
        writes(state, due)
    }
}

fn writes(state: &mut Index, due: Vec<(Kind, Id)>) -> Option<Vec<Write>> {
    let any = !due.is_empty();
    let write = |(kind, id): (Kind, Id)| {
        let Some(status) = changed(state, kind, &id) else {
            state.agenda.end_turn(kind.name(), Subject::Queue(id));
            return None;
        };
        // It is looked at once more, in case this write is lost.
        state.agenda.reports.insert((kind, id.clone()));
        let mut patch = Patch::default();
        patch.add("/status", status);
        Some(Write::new("status", Verb::JsonPatch, format!("{}/status", kind.path(None, &id)), patch))
    };
    any.then_some(due.into_iter().filter_map(write).collect())
}

fn changed(state: &mut Index, kind: Kind, id: &Id) -> Option<Value> {
    fn differs<T: PartialEq + Serialize>(new: T, stored: &T) -> Option<Value> {
        (new != *stored).then(|| json!(new))
    }
    let new = match kind {
        Kind::Queue => queue(state, id).and_then(|new| differs(new, &state.catalog.queues.get(id)?.status)),
        Kind::Pool => pool(state, id).and_then(|new| differs(new, &state.catalog.pools.get(id)?.status)),
        Kind::PressurePolicy => {
            pressure(state, id).and_then(|new| differs(new, &state.catalog.pressure_policies.get(id)?.status))
        }
        _ => state.catalog.workload_policies.get(id).and_then(|policy| {
            differs(WorkloadPolicyStatus { warnings: advice::workload_policy(state, policy) }, &policy.status)
        }),
    };
    if kind == Kind::Pool && new.is_some() {
        // Their status, and their pods' reasons, quote the pool's room.
        for queue in state.members.get(&id.name).into_iter().flatten() {
            state.agenda.reports.insert((Kind::Queue, queue.clone()));
            state.agenda.heads.insert(queue.clone());
        }
    }
    new
}

/// Adds to counters that live in the status itself, so that they outlast a leader.
fn total(state: &mut Index, kind: Kind, id: &Id, stored: Option<[u64; 2]>, more: [u64; 2]) -> Option<[u64; 2]> {
    let key = (kind, id.clone());
    let (sent, stored) = (state.totals.remove(&key).unwrap_or_default(), stored?);
    let sums = [0, 1].map(|i| sent[i].max(stored[i]).saturating_add(more[i]));
    state.totals.extend((sums != stored).then_some((key, sums)));
    Some(sums)
}

fn percent(used: &Amounts, whole: &Limits) -> u64 {
    (share::dominant(used, whole) * 100.0).round() as u64
}

/// Nodes offer many resources that nobody asks for.
fn in_use(limits: &Limits, fixed: &Limits, used: &Amounts) -> Limits {
    let shown = |key: &_| {
        fixed.0.stated(key).is_some() || used.get(key) > Quantity::ZERO || matches!(key.as_str(), "cpu" | "memory")
    };
    Limits(limits.0.iter().filter(|(key, _)| shown(key)).map(|(key, most)| (key.clone(), most)).collect())
}

fn queue(state: &mut Index, id: &Id) -> Option<QueueStatus> {
    let overflowed = state.accounts.get_mut(id).map_or(0, |account| std::mem::take(&mut account.overflowed));
    let stored = state.catalog.queues.get(id).map(|queue| [queue.status.would_have_waited.unwrap_or(0), 0]);
    let [would_have_waited, _] = total(state, Kind::Queue, id, stored, [overflowed, 0])?;
    let (queue, account) = (state.catalog.queues.get(id)?, state.accounts.get(id)?);
    let first = account.units().map(|unit| &unit.order.uid).chain(account.waiting.iter().map(|(_, uid)| uid)).next();
    let head = first.and_then(|uid| state.pod(uid)).map(|entry| {
        let wait = explain::wait(state, entry);
        Head {
            name: explain::work_name(entry),
            since: entry.pod.arrival.whole_seconds(),
            reason: wait.reason().into(),
            message: wait.to_string(),
        }
    });
    let pool = Scope::around(state, id).filter(|scope| scope.pool.is_some()).map(|scope| (scope.live(state), scope));
    Some(QueueStatus {
        used: account.used.clone(),
        usage: queue.quota.usage(&account.used),
        running: account.running.len() as u64,
        waiting: account.waiting.len() as u64,
        share: pool.as_ref().map(|(live, scope)| percent(&account.used, &scope.whole(live))),
        pool_free: pool
            .as_ref()
            .filter(|_| head.is_some())
            .map(|(live, scope)| in_use(&scope.free(live), &scope.fixed(), &scope.used).0),
        head,
        recent: account.recent().or_else(|| queue.status.recent.clone()),
        would_have_waited: (state.catalog.enablement(&id.namespace) == Enablement::Audit).then_some(would_have_waited),
        warnings: advice::queue(state, id, queue, state.catalog.enablement(&id.namespace)),
    })
}

fn pool(state: &Index, id: &Id) -> Option<PoolStatus> {
    let warnings = advice::pool(state, &id.name, state.catalog.pools.get(id)?);
    let Some(scope) = Scope::of(state, &Subject::Pool(id.name.clone())) else {
        return Some(PoolStatus { warnings, ..PoolStatus::default() });
    };
    let live = scope.live(state);
    let (whole, capacity) = (scope.whole(&live), in_use(&scope.capacity(state, &live), &scope.fixed(), &scope.used));
    let members = scope.members.iter().map(|member| Member {
        queue: member.id.to_string(),
        share: percent(&member.account.used, &whole),
        waiting: member.account.waiting.len() as u64,
    });
    let mut queues: Vec<_> = members.collect();
    let waiting = queues.iter().map(|member| member.waiting).sum();
    queues.sort_by_key(|member| Reverse(member.share));
    queues.truncate(LISTED_QUEUES);
    Some(PoolStatus {
        usage: capacity.usage(&scope.used),
        capacity: capacity.0,
        used: scope.used.clone(),
        running: scope.members.iter().map(|member| member.account.running.len() as u64).sum(),
        waiting,
        open_nodes: scope.nodes().map(|_| live.open),
        closed_nodes: scope.nodes().map(|_| live.closed),
        queues,
        warnings,
    })
}

fn pressure(state: &mut Index, id: &Id) -> Option<PressurePolicyStatus> {
    let more = state.fleet.uncounted.remove(id).unwrap_or_default();
    let stored =
        state.catalog.pressure_policies.get(id).map(|policy| [policy.status.stalls, policy.status.stalled_seconds]);
    let [stalls, stalled_seconds] = total(state, Kind::PressurePolicy, id, stored, more)?;
    let warnings = advice::pressure_policy(state, state.catalog.pressure_policies.get(id)?);
    let mut status = PressurePolicyStatus { stalls, stalled_seconds, warnings, ..PressurePolicyStatus::default() };
    for (_, node, _) in state.fleet.nodes().filter(|(_, node, _)| state.catalog.pressure_policy(node).0 == Some(id)) {
        status.nodes += 1;
        status.closed += u64::from(node.closing_taint().is_some());
        *match node.verdict().map(|(verdict, _)| verdict) {
            Some(Verdict::Calm) => &mut status.calm,
            Some(Verdict::Pressured) => &mut status.pressured,
            Some(Verdict::Stalled) => &mut status.stalled,
            _ => &mut status.unknown,
        } += 1;
    }
    Some(status)
}
