//! A queue's rules for new pods. The webhook refuses a pod that breaks one, and the leader holds one back that no webhook has seen.

use crate::{
    api::{meta::Id, names, queue::QueueState},
    index::{
        Index,
        pods::Entry,
        records::{Pool, Queue},
    },
    resources::amounts::{Amounts, Key},
};

pub const NAMES_A_NODE: &str = "a pod with spec.nodeName cannot wait in a queue, and every pod of this namespace must; \
                                use a nodeSelector on kubernetes.io/hostname instead";

pub fn no_such_queue(id: &Id, others: &[&str]) -> String {
    let others = others[..others.len().min(20)].join(", ");
    format!(
        "queue {:?} does not exist in namespace {}; set the label {} to one of: {others}",
        id.name,
        id.namespace,
        names::QUEUE
    )
}

/// The fault in a cost that is more than the whole quota, or the pool's `capacity`.
pub fn never_fits(id: &Id, queue: &Queue, pool: Option<&Pool>, what: &str, cost: &Amounts) -> Option<String> {
    let (holder, short) = match queue.quota.shortfall(cost) {
        Some(short) => (format!("the quota of queue {:?}", id.name), short),
        None => {
            let short = pool?.capacity.shortfall(cost)?;
            (format!("the capacity of pool {:?}", queue.spec.pool.as_deref().unwrap_or_default()), short)
        }
    };
    Some(format!(
        "{what} needs {} but {holder} is {}, so it can never fit and waiting cannot help; request less, or raise that",
        short.needs(),
        short.has()
    ))
}

/// The fault in leaving these keys open, if the queue or its pool caps one of them.
pub fn must_state(id: &Id, queue: &Queue, pool: Option<&Pool>, unstated: &[Key]) -> Option<String> {
    let caps = [Some(&queue.quota), pool.map(|pool| &pool.capacity)];
    let is_capped = |key: &&Key| caps.iter().flatten().any(|caps| caps.0.stated(key).is_some());
    let field =
        |key: &Key| if matches!(key, Key::Cpu | Key::Memory) { format!("requests.{key}") } else { key.to_string() };
    let fields: Vec<_> = unstated.iter().filter(is_capped).map(field).collect();
    (!fields.is_empty()).then(|| {
        format!(
            "queue {:?} caps {}, which the pod leaves unset; set that on its containers, or add a LimitRange with defaults",
            id.name,
            fields.join(" and ")
        )
    })
}

/// The fault in giving the queue a new workload.
pub fn must_be_open(id: &Id, queue: &Queue) -> Option<String> {
    (queue.spec.state == QueueState::Closed).then(|| {
        format!("queue {:?} is Closed and takes nothing new; use another, or have its spec.state set to Open", id.name)
    })
}

/// The rule that a waiting pod breaks, if no webhook has judged it. One that is too large, or has no Queue, has a reason already.
pub fn broken_by(index: &Index, entry: &Entry) -> Option<String> {
    let (unjudged, id) = (entry.pod.details().unjudged.as_ref()?, &entry.standing.queue);
    if let Some(fault) = &unjudged.bad_gang {
        return Some(fault.clone());
    }
    let queue = index.catalog().queues.get(id)?;
    let is_accepted = || {
        let mut fellows = index.pods(index.workload_of(entry).into_iter().flat_map(|workload| &workload.pods));
        index.catalog().job_of(&entry.pod).is_some()
            || fellows.any(|fellow| fellow.pod.details().unjudged.is_none() && fellow.standing.queue == *id)
    };
    must_state(id, queue, index.catalog().pool_of(queue), &unjudged.unstated)
        .or_else(|| must_be_open(id, queue).filter(|_| !is_accepted()))
}
