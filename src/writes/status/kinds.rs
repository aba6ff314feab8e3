//! What the status of each of our kinds should be.

use std::cmp::Reverse;

use crate::{
    api::{
        Name,
        meta::Id,
        pool::{Member, PoolStatus},
        pressure_policy::{PressurePolicyStatus, Stall},
        queue::{Head, QueueStatus, Recent},
        workload_policy::WorkloadPolicyStatus,
    },
    checks::{
        advice::{self, Advice},
        capacity::PoolRoom,
    },
    index::{
        Index,
        records::{Enablement, Pool, WorkloadPolicy},
    },
    pressure::tracker::Verdict,
    resources::{amounts::Amounts, limits::Limits, quantity::Quantity},
    scheduler::Scheduler,
};

const LISTED_QUEUES: usize = 50;

fn texts(advice: Vec<Advice>) -> Vec<String> {
    advice.iter().map(ToString::to_string).collect()
}

fn percent(used: &Amounts, whole: &Limits) -> u64 {
    (whole.dominant_share(used) * 100.0).round() as u64
}

/// Nodes offer many resources that nobody asks for.
fn in_use(limits: &Limits, pool: &PoolRoom<'_>) -> Limits {
    let is_shown = |key: &_| {
        pool.pool.capacity.0.stated(key).is_some()
            || pool.totals().used.get(key) > Quantity::ZERO
            || matches!(key.as_str(), "cpu" | "memory")
    };
    Limits(limits.0.iter().filter(|(key, _)| is_shown(key)).map(|(key, most)| (key.clone(), most)).collect())
}

pub(super) fn queue(
    index: &Index,
    scheduler: &mut Scheduler,
    id: &Id,
    recent: Option<Recent>,
    would_have_waited: u64,
) -> Option<QueueStatus> {
    let (queue, usage) = (index.catalog().queues.get(id)?, index.usage(id)?);
    let (used, enablement) = (&usage.totals.used, index.catalog().enablement(&id.namespace));
    let head = scheduler.head_of(index, id).map(|entry| {
        let wait = scheduler.wait(index, entry);
        Head {
            name: entry.pod.work_name(),
            since: entry.pod.arrival.whole_seconds(),
            reason: wait.reason().into(),
            message: wait.to_string(),
        }
    });
    let pool = usage.pool.as_ref().and_then(|pool| PoolRoom::of(index, pool));
    Some(QueueStatus {
        used: used.clone(),
        usage: queue.quota.usage(used),
        running: usage.running.len() as u64,
        waiting: usage.waiting.len() as u64,
        share: pool.map(|pool| percent(used, &pool.whole())),
        pool_free: pool.filter(|_| head.is_some()).map(|pool| in_use(&pool.free(), &pool).0),
        head,
        recent: recent.or_else(|| queue.status.recent.clone()),
        would_have_waited: (enablement == Enablement::Audit).then_some(would_have_waited),
        warnings: texts(advice::queue(index, id, queue, enablement)),
    })
}

pub(super) fn pool(index: &Index, name: &Name, pool: &Pool) -> PoolStatus {
    let warnings = texts(advice::pool(index, name, pool));
    let Some(room) = PoolRoom::of(index, name) else { return PoolStatus { warnings, ..PoolStatus::default() } };
    let (whole, capacity, used) = (room.whole(), in_use(&room.capacity(), &room), &room.totals().used);
    let usages = || room.usage.queues.iter().filter_map(|id| Some((id, index.usage(id)?)));
    let members = usages().map(|(id, usage)| Member {
        queue: id.to_string(),
        share: percent(&usage.totals.used, &whole),
        waiting: usage.waiting.len() as u64,
    });
    let mut queues: Vec<_> = members.collect();
    let waiting = queues.iter().map(|member| member.waiting).sum();
    queues.sort_by_key(|member| Reverse(member.share));
    queues.truncate(LISTED_QUEUES);
    PoolStatus {
        usage: capacity.usage(used),
        capacity: capacity.0,
        used: used.clone(),
        running: usages().map(|(_, usage)| usage.running.len() as u64).sum(),
        waiting,
        open_nodes: room.nodes.map(|nodes| nodes.open.len() as u64),
        closed_nodes: room.nodes.map(|nodes| nodes.closed.len() as u64),
        queues,
        warnings,
    }
}

pub(super) fn pressure_policy(
    index: &Index,
    scheduler: &Scheduler,
    id: &Id,
    [stalls, stalled_seconds]: [u64; 2],
    history: Vec<Stall>,
) -> Option<PressurePolicyStatus> {
    let catalog = index.catalog();
    let warnings = texts(advice::pressure_policy(index, catalog.pressure_policies.get(id)?));
    let evictions = scheduler.evictions(index, id);
    let mut status = PressurePolicyStatus {
        stalls,
        stalled_seconds,
        warnings,
        history,
        evictions,
        ..PressurePolicyStatus::default()
    };
    for (_, node, _) in index.fleet().nodes().filter(|(_, node, _)| catalog.pressure_policy(node).0 == Some(id)) {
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

pub(super) fn workload_policy(index: &Index, policy: &WorkloadPolicy) -> WorkloadPolicyStatus {
    WorkloadPolicyStatus { warnings: texts(advice::workload_policy(index, policy)) }
}
