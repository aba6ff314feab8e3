//! Fails the pods that have waited their queue's `maxWait`.

use serde_json::json;

use super::action::{Subject, Write, condition, status_patch};
use crate::{api::names, index::Index, scheduler::Scheduler};

const REASON: &str = "QueueTimeout";
/// How many pods are failed at a time.
const BATCH: usize = 8;

/// A small batch. Empty when no pod is overdue.
pub fn fail_overdue(index: &Index, scheduler: &mut Scheduler) -> Vec<Write> {
    let (now, mut writes) = (index.now(), Vec::new());
    for _ in 0..BATCH {
        let Some(entry) = scheduler.next_overdue(index) else { break };
        let id = &entry.standing.queue;
        let most = index.catalog().queues.get(id).and_then(|queue| queue.spec.max_wait).unwrap_or_default();
        let message = format!("waited {most} in queue {}, its maxWait: {}", id.name, scheduler.wait(index, entry));
        // kubectl shows SchedulingGated until the reason of PodScheduled changes too.
        let conditions =
            ["PodScheduled", names::ADMITTED_CONDITION].map(|kind| condition(kind, false, REASON, &message, now));
        let status = json!({"phase": "Failed", "reason": REASON, "message": message, "conditions": conditions});
        let event = Subject::pod(&entry.pod).event(true, REASON, &message, now);
        let send_by = scheduler.expired(index, entry.key);
        writes.extend([event, status_patch("expire", &entry.pod, status)].map(|write| Write { send_by, ..write }));
    }
    writes
}
