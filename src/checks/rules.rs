//! A queue's rules for new pods. The webhook refuses a pod that breaks one, and the leader holds one back that no webhook has seen.

use crate::{
    api::{meta::Id, queue::QueueState},
    index::{Index, pods::Entry, records::Queue},
    resources::amounts::Key,
};

/// The fault in leaving these keys open, if the queue or its pool caps one of them.
pub fn must_state(index: &Index, id: &Id, queue: &Queue, unstated: &[Key]) -> Option<String> {
    let caps = [Some(&queue.quota), index.catalog().pool_of(queue).map(|pool| &pool.capacity)];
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
    must_state(index, id, queue, &unjudged.unstated).or_else(|| must_be_open(id, queue).filter(|_| !is_accepted()))
}
