//! The condition `Ready` of a Queue or a Pool: whether it can release work at all.

use crate::{
    api::{meta::Id, queue::Readiness, time::Moment},
    checks::capacity::PoolRoom,
    index::{
        Index,
        records::{Enablement, Pool, Queue},
    },
};

type Fault = (&'static str, String);

fn conditions(fault: Option<Fault>, generation: i64, stored: &[Readiness], now: Moment) -> Vec<Readiness> {
    let status = if fault.is_some() { "False" } else { "True" };
    let (reason, message) = fault.unwrap_or(("Ready", "it is in force".into()));
    let (ready, mut all): (Vec<_>, Vec<_>) = stored.iter().cloned().partition(|it| it.kind == "Ready");
    let unchanged = ready.first().filter(|it| it.status == status);
    all.push(Readiness {
        kind: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: crate::api::one_line(&message, 500),
        observed_generation: generation,
        last_transition_time: unchanged.map_or(now.whole_seconds(), |it| it.last_transition_time),
    });
    all
}

pub(super) fn of_queue(index: &Index, id: &Id, queue: &Queue) -> Vec<Readiness> {
    let fault = match (&queue.broken, &queue.spec.pool) {
        (Some(error), _) => Some(("Unreadable", error.to_string())),
        _ if index.catalog().enablement(&id.namespace) == Enablement::Off => {
            Some(("NamespaceNotEnabled", format!("namespace {} is not enabled, so nothing queues", id.namespace)))
        }
        (_, Some(pool)) if PoolRoom::of(index, pool).is_none() => {
            Some(("PoolMissing", format!("Pool {pool} does not exist, or cannot be read")))
        }
        _ => None,
    };
    conditions(fault, queue.generation, &queue.status.conditions, index.now())
}

pub(super) fn of_pool(index: &Index, name: &str, pool: &Pool) -> Vec<Readiness> {
    let has_no_nodes = index.fleet().of_pool(name).is_some_and(|nodes| nodes.is_empty());
    let fault = pool.broken.as_ref().map(|error| ("Unreadable", error.to_string()));
    let fault = fault.or_else(|| has_no_nodes.then(|| ("NoNodes", "nodeSelector matches no node".into())));
    conditions(fault, pool.generation, &pool.status.conditions, index.now())
}
