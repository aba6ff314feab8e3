//! The parts of a Queue's status that have to do with time: forecasts, resource-hours and the budget.

use std::time::Duration;

use crate::{
    api::{
        history::rounded,
        meta::Id,
        queue::{Expected, QueueStatus, Spending},
        time::Moment,
    },
    index::Index,
    scheduler::{
        Scheduler,
        accounts::Statement,
        timing::forecast::{FRONT, Forecast},
    },
};

/// Hours that only grow are written this often for one queue, and no more often than the second for all queues together.
const HEARTBEAT: (Duration, Duration) = (Duration::from_secs(30), Duration::from_millis(500));

pub(super) fn forecasts(index: &Index, scheduler: &mut Scheduler, id: &Id) -> Vec<Expected> {
    let front: Vec<_> =
        scheduler.backlog().lines(id).into_iter().flat_map(|it| it.units()).take(FRONT).cloned().collect();
    let mut all = Vec::new();
    for unit in front {
        let Some(pod) = unit.first(index).map(|first| first.pod.id.name.to_string()) else { continue };
        all.push(match scheduler.forecast(index, &unit) {
            Forecast::Start(at, basis) => {
                Expected { pod, start: Some(at.whole_seconds()), basis: Some(basis), message: None }
            }
            none => Expected { pod, start: None, basis: None, message: Some(none.to_string()) },
        });
    }
    all
}

/// When the stored hours must be brought up to date, if nothing else changes. `None` if they are complete.
pub(super) fn due_at(index: &Index, statement: &Statement, stored: &QueueStatus) -> Option<Moment> {
    let through = stored.history.as_ref().map(|history| history.through).unwrap_or_default();
    let queues = u32::try_from(index.catalog().queues.len()).unwrap_or(u32::MAX);
    let renews = statement.balances.first().map(|balance| balance.allowance.renews);
    let stored_keys = stored.budget.iter().flat_map(|budget| budget.spent.keys().map(String::as_str));
    let mut keys: Vec<_> = statement.balances.iter().map(|balance| balance.allowance.key.as_str()).collect();
    keys.sort_unstable();
    if through < statement.changed_at || renews != stored.budget.as_ref().map(|it| it.renews) || !stored_keys.eq(keys) {
        return Some(index.now());
    }
    let heartbeat = statement.is_running.then(|| through + HEARTBEAT.0.max(HEARTBEAT.1.saturating_mul(queues)));
    heartbeat.into_iter().chain(renews).min()
}

pub(super) fn record(status: &mut QueueStatus, statement: Statement) {
    let spent = statement.balances.iter().map(|it| (it.allowance.key.to_string(), rounded(it.used))).collect();
    status.budget = statement.balances.first().map(|first| Spending { spent, renews: first.allowance.renews });
    status.history = Some(statement.history);
}
