//! The parts of a status that have to do with time: forecasts, resource-hours and the budget.

use std::time::Duration;

use crate::{
    api::{
        history::{History, rounded},
        meta::Id,
        queue::{Expected, Spending},
        time::Moment,
    },
    index::Index,
    scheduler::{
        Scheduler,
        accounts::Statement,
        timing::forecast::{FRONT, Forecast},
    },
};

/// Hours that only grow are written this often for one queue or pool, and no more often than the second for all together.
const HEARTBEAT: (Duration, Duration) = (Duration::from_secs(30), Duration::from_millis(500));

pub(super) fn forecasts(index: &Index, scheduler: &mut Scheduler, id: &Id) -> Vec<Expected> {
    let front: Vec<_> =
        scheduler.backlog().lines(id).into_iter().flat_map(|it| it.units()).take(FRONT).cloned().collect();
    let mut all = Vec::new();
    for unit in front {
        let Some(first) = unit.first(index) else { continue };
        let pod = first.pod.id.name.to_string();
        all.push(match scheduler.forecast(index, &unit) {
            Forecast::Start(at, basis) => {
                Expected { pod, start: Some(at.whole_seconds()), basis: Some(basis), message: None, never_fits: false }
            }
            none => {
                let never_fits = none == Forecast::NeverFits && scheduler.wait(index, first).never_fits();
                Expected { pod, start: None, basis: None, message: Some(none.to_string()), never_fits }
            }
        });
    }
    all
}

/// When the stored hours must be brought up to date, if nothing else changes. `None` if they are complete.
pub(super) fn due_at(
    index: &Index,
    statement: &Statement,
    history: Option<&History>,
    budget: Option<&Spending>,
) -> Option<Moment> {
    let through = history.map(|history| history.through).unwrap_or_default();
    let accounts = u32::try_from(index.catalog().queues.len() + index.catalog().pools.len()).unwrap_or(u32::MAX);
    let terms = |budget: &Spending| (budget.renews, budget.spent.keys().cloned().collect::<Vec<_>>());
    let spending = spending(statement);
    if through < statement.changed_at || spending.as_ref().map(terms) != budget.map(terms) {
        return Some(index.now());
    }
    let heartbeat = statement.is_running.then(|| through + HEARTBEAT.0.max(HEARTBEAT.1.saturating_mul(accounts)));
    heartbeat.into_iter().chain(spending.map(|it| it.renews)).min()
}

pub(super) fn spending(statement: &Statement) -> Option<Spending> {
    let spent = statement.balances.iter().map(|it| (it.allowance.key.to_string(), rounded(it.used))).collect();
    statement.balances.first().map(|first| Spending { spent, renews: first.allowance.renews })
}
