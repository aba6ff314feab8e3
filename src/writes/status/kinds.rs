//! What the status of each of our kinds should be.

use std::{cmp::Reverse, sync::Arc};

use super::{ready, usage};
use crate::{
    api::{
        Name, count,
        flavor::{Flavor, FlavorUsage},
        meta::Id,
        one_line,
        pool::{Member, PoolStatus},
        pressure_policy::{PressurePolicyStatus, Stall},
        queue::{Head, MOST_KEYS, QueueStatus, Recent, TakenBack, WouldRefuse},
        workload_policy::WorkloadPolicyStatus,
    },
    checks::{
        advice::{self, Advice},
        capacity::PoolRoom,
        outside,
        restarts::Rules,
    },
    index::{
        Index,
        records::{Enablement, Pool, WorkloadPolicy},
    },
    pressure::tracker::Verdict,
    resources::{amounts::Amounts, limits::Limits, quantity::Quantity},
    scheduler::Scheduler,
};

// Every part of a status is bounded, since etcd refuses a large one whole.
const LISTED_QUEUES: usize = 50;
const LISTED_FLAVORS: usize = 32;
const MOST_WARNINGS: usize = 50;
const NAMED_REFUSALS: usize = 10;
const LONGEST_TEXT: usize = 2000;

fn text(text: impl ToString) -> String {
    one_line(&text.to_string(), LONGEST_TEXT)
}

fn texts(advice: Vec<Advice>) -> Vec<String> {
    advice.iter().take(MOST_WARNINGS).map(text).collect()
}

/// The first of `amounts`, those that are `capped` before the others.
fn some_of(amounts: &Amounts, capped: &Limits) -> Amounts {
    let mut all: Vec<_> = amounts.iter().filter(|(key, _)| !key.is_in_flavor()).collect();
    all.sort_by_key(|(key, _)| capped.0.stated(key).is_none());
    all.into_iter().take(MOST_KEYS).map(|(key, quantity)| (key.clone(), quantity)).collect()
}

/// Each flavor of the pool, and any other that pods are still in.
fn by_flavor(used: &Amounts, offered: Vec<&Arc<Flavor>>, capped: &Limits) -> Vec<FlavorUsage> {
    let mut names: Vec<&str> = offered.iter().map(|flavor| &*flavor.name).collect();
    for (_, name) in used.iter().filter_map(|(key, _)| key.split_flavor()) {
        if !names.contains(&name) && names.len() < LISTED_FLAVORS {
            names.push(name);
        }
    }
    let usage = |name: &str| FlavorUsage {
        name: name.into(),
        used: some_of(&used.of_flavor(name), &Limits(capped.0.of_flavor(name))),
    };
    names.into_iter().map(usage).collect()
}

fn percent(used: &Amounts, whole: &Limits) -> u64 {
    (whole.dominant_share(used) * 100.0).round() as u64
}

/// Nodes offer many resources that nobody asks for.
fn in_use(limits: &Limits, pool: &PoolRoom<'_>) -> Limits {
    let is_shown = |key: &_| {
        pool.lineage().is_some_and(|lineage| lineage.capacity.0.stated(key).is_some())
            || pool.totals().used.get(key) > Quantity::ZERO
            || matches!(key.as_str(), "cpu" | "memory")
    };
    Limits(
        limits
            .0
            .iter()
            .filter(|(key, _)| is_shown(key))
            .take(MOST_KEYS)
            .map(|(key, most)| (key.clone(), most))
            .collect(),
    )
}

pub(super) fn queue(
    index: &Index,
    scheduler: &mut Scheduler,
    id: &Id,
    recent: Option<Recent>,
    taken_back: Vec<TakenBack>,
    [would_have_waited, over_quota_seconds]: [u64; 2],
) -> Option<QueueStatus> {
    let (queue, usage) = (index.catalog().queues.get(id)?, index.usage(id)?);
    let (used, enablement) = (&usage.totals.used, index.catalog().enablement(&id.namespace));
    let forecasts = usage::forecasts(index, scheduler, id);
    let head = scheduler.head_of(index, id).map(|entry| {
        let wait = scheduler.wait(index, entry);
        Head {
            name: entry.pod.work_name(),
            since: entry.pod.arrival.whole_seconds(),
            reason: wait.reason().into(),
            blocked: wait.needs_someone(),
            message: text(wait),
            expected_start: forecasts.iter().find(|it| it.pod == *entry.pod.id.name).and_then(|it| it.start),
        }
    });
    let pool = usage.pool().and_then(|pool| PoolRoom::of(index, pool));
    let failing = scheduler.failing_in(index, id);
    let charged = failing.iter().filter(|entry| entry.standing.role.is_charged()).count();
    let mut warnings = texts(advice::queue(index, id, queue, enablement));
    if let Some(head) = head.as_ref().filter(|_| !failing.is_empty()) {
        let pods = count(failing.len(), "pod");
        warnings.insert(0, format!("{pods} cannot be released, such as {}: {}", head.name, head.message));
    }
    warnings.extend(advice::bypassed(usage.bypassed).map(text));
    let mut refusals = Rules::of(index, &id.namespace).refusals();
    refusals.retain(|refusal| refusal.queue == id.name);
    refusals.truncate(MOST_WARNINGS);
    warnings.extend(refusals.iter().take(NAMED_REFUSALS).map(|refusal| text(refusal.words(enablement))));
    Some(QueueStatus {
        observed_generation: Some(queue.generation),
        conditions: ready::of_queue(index, id, queue),
        would_refuse: refusals
            .into_iter()
            .map(|it| WouldRefuse { workload: it.workload, message: text(it.why) })
            .collect(),
        refused: queue.status.refused,
        last_refusal: queue.status.last_refusal,
        used: some_of(used, &queue.quota),
        usage: text(queue.quota.usage(used)),
        flavors: by_flavor(used, usage.lineage.flavors_of(queue), &queue.quota),
        running: (usage.running.len() - charged) as u64,
        waiting: (usage.waiting.len() + charged) as u64,
        bypassed: index.catalog().is_best_effort(&id.namespace).then_some(usage.bypassed as u64),
        share: pool.map(|pool| percent(used, &pool.whole())),
        pool_free: pool.filter(|_| head.is_some()).map(|pool| in_use(&pool.free(), &pool).0),
        head,
        forecasts,
        budget: queue.status.budget.clone(),
        history: queue.status.history.clone(),
        run_times: scheduler.run_times(index, id),
        recent: recent.or_else(|| queue.status.recent.clone()),
        would_have_waited: (enablement == Enablement::Audit).then_some(would_have_waited),
        over_quota_seconds: (enablement == Enablement::Audit).then_some(over_quota_seconds),
        taken_back,
        warnings,
    })
}

pub(super) fn pool(index: &Index, scheduler: &mut Scheduler, name: &Name, pool: &Pool) -> PoolStatus {
    let mut status = PoolStatus {
        observed_generation: Some(pool.generation),
        conditions: ready::of_pool(index, name, pool),
        budget: pool.status.budget.clone(),
        history: pool.status.history.clone(),
        departed: scheduler.departed(index, name, &pool.status.departed),
        warnings: texts(advice::pool(index, name, pool)),
        ..PoolStatus::default()
    };
    let Some(room) = PoolRoom::of(index, name) else { return status };
    status.outside = outside::usage(index, name, &room);
    status.warnings.extend(outside::warning(index, &room, &status.outside).map(text));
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
        usage: text(capacity.usage(used)),
        used: some_of(used, &capacity),
        flavors: by_flavor(used, index.lineage(name).into_iter().flat_map(|it| &it.flavors).collect(), &capacity),
        capacity: capacity.0.without_flavors(),
        running: usages().map(|(_, usage)| usage.running.len() as u64).sum(),
        waiting,
        open_nodes: room.nodes.map(|nodes| nodes.open.len() as u64),
        closed_nodes: room.nodes.map(|nodes| nodes.closed.len() as u64),
        queues,
        ..status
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
