//! Fails the pods that have waited their queue's `maxWait`.

use std::time::Duration;

use serde_json::json;

use crate::{
    api::{meta::Id, names, time::Moment},
    index::{Index, books::HoldReason},
    plan::explain,
    writes::action::{self, Write, condition, status_patch},
};

const REASON: &str = "QueueTimeout";
/// How many pods of one queue are failed at a time.
const BATCH: usize = 8;
/// A pod that still waits after this is failed again, since the write was lost.
const PATIENCE: Duration = Duration::from_secs(30);

/// When the queue's next pod will have waited too long.
pub fn first(state: &Index, id: &Id) -> Option<Moment> {
    let most = state.catalog.queues.get(id)?.spec.max_wait?;
    Some(state.accounts.get(id)?.expirable.first()?.0 + most.0)
}

/// A small batch. Empty when no pod is overdue.
pub fn fail_overdue(state: &mut Index, id: &Id) -> Vec<Write> {
    let (Some(most), Some(account)) =
        (state.catalog.queues.get(id).and_then(|queue| queue.spec.max_wait), state.accounts.get(id))
    else {
        return Vec::new();
    };
    let due = account.expirable.iter().take_while(|(arrival, _)| *arrival + most.0 <= state.now).take(BATCH);
    let uids: Vec<_> = due.map(|(_, uid)| uid.clone()).collect();
    let mut writes = Vec::new();
    for entry in state.pods(&uids) {
        let message = format!("waited {most} in queue {}, its maxWait: {}", id.name, explain::wait(state, entry));
        // kubectl shows SchedulingGated until the reason of PodScheduled changes too.
        let conditions =
            ["PodScheduled", names::ADMITTED_CONDITION].map(|kind| condition(kind, false, REASON, &message, state.now));
        writes.push(action::Subject::pod(&entry.pod).event(true, REASON, &message, state.now));
        writes.push(status_patch(
            "expire",
            &entry.pod,
            json!({"phase": "Failed", "reason": REASON, "message": message, "conditions": conditions}),
        ));
    }
    uids.iter().for_each(|uid| state.hold(uid, HoldReason::Taken, state.now + PATIENCE));
    state.settle(state.now);
    writes
}
