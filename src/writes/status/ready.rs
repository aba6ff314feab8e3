//! The condition `Ready` of a Queue or a Pool: whether it can release work at all.

use crate::{
    api::{Name, meta::Id, queue::Readiness, time::Moment},
    checks::advice,
    index::{
        Index, lineage,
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
        (_, Some(pool)) => in_pool(index, pool, queue),
        _ => None,
    };
    conditions(fault, queue.generation, &queue.status.conditions, index.now())
}

fn in_pool(index: &Index, pool: &Name, queue: &Queue) -> Option<Fault> {
    let lineage = index.lineage_with(pool, None);
    if let Some(fault) = &lineage.fault {
        return Some((fault.reason(), fault.to_string()));
    }
    let listed = queue.spec.flavors.iter().map(|flavor| &*flavor.name);
    let unknown = advice::unknown_flavors(pool, &lineage, listed).into_iter().next()?;
    lineage.flavors_of(queue).is_empty().then(|| ("UnknownFlavor", unknown.to_string()))
}

pub(super) fn of_pool(index: &Index, name: &str, pool: &Pool) -> Vec<Readiness> {
    let has_no_nodes = index.fleet().of_pool(name).is_some_and(|nodes| nodes.is_empty());
    let fault = pool.broken.as_ref().map(|error| ("Unreadable", error.to_string()));
    let fault = fault.or_else(|| match index.lineage(name)?.fault.as_ref()? {
        above @ (lineage::Fault::Missing(_) | lineage::Fault::Unreadable(..)) => {
            Some(("ParentMissing", above.to_string()))
        }
        other => Some((other.reason(), other.to_string())),
    });
    let fault = fault.or_else(|| has_no_nodes.then(|| ("NoNodes", "nodeSelector matches no node".into())));
    conditions(fault, pool.generation, &pool.status.conditions, index.now())
}
