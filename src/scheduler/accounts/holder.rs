//! What an account needs to know of its Queue or its Pool.

use std::time::Duration;

use crate::{
    api::{Name, calendar::Period, history::History, meta::Id},
    checks::capacity::PoolRoom,
    index::{Index, records::Queue},
    resources::{
        amounts::{Amounts, CLASS_SUFFIX, Key},
        limits::Limits,
    },
    scheduler::scope::{Scope, usage_of},
};

/// Beside those of its budget.
const MOST_RESOURCES: usize = 16;

pub(super) struct Holder<'a> {
    pub(super) index: &'a Index,
    pub(super) uid: &'a Name,
    pub(super) used: &'a Amounts,
    /// Its status's history, and what it used at the end of that.
    pub(super) stored: (Option<&'a History>, &'a Amounts),
    pub(super) budget: Option<(Period, &'a Limits)>,
    pub(super) half_life: Option<Duration>,
    caps: [Option<&'a Limits>; 2],
}

impl<'a> Holder<'a> {
    /// `None` if the Queue or the Pool does not exist.
    pub(super) fn of(index: &'a Index, scope: &Scope) -> Option<Self> {
        let name = match scope {
            Scope::Queue(id) => return Some(Self::of_queue(index, id, index.catalog().queues.get(id)?)),
            Scope::Pool(name) => name,
        };
        let pool = index.catalog().pools.named(name)?;
        Some(Self {
            index,
            uid: &pool.uid,
            used: &PoolRoom::with(index, name, pool, None).totals().used,
            stored: (pool.status.history.as_ref(), &pool.status.used),
            budget: pool.spec.budget.as_ref().map(|budget| (budget.per, &pool.budget)),
            half_life: None,
            caps: [Some(&pool.capacity), None],
        })
    }

    pub(super) fn of_queue(index: &'a Index, id: &Id, queue: &'a Queue) -> Self {
        let pool = index.catalog().pool_of(queue);
        Self {
            index,
            uid: &queue.uid,
            used: &usage_of(index, id).totals.used,
            stored: (queue.status.history.as_ref(), &queue.status.used),
            budget: queue.spec.budget.as_ref().map(|budget| (budget.per, &queue.budget)),
            half_life: pool.and_then(|pool| Some(pool.spec.usage_half_life?.0)).filter(|it| !it.is_zero()),
            caps: [Some(&queue.quota), pool.map(|pool| &pool.capacity)],
        }
    }

    /// A pod can name any number of resources, so only those count that an administrator or a node has named too.
    pub(super) fn counted(&self, used: &Amounts) -> Amounts {
        let classes = &self.index.catalog().device_classes;
        let is_known = |key: &Key| {
            matches!(key, Key::Cpu | Key::Memory | Key::Pods)
                || self.caps.iter().flatten().any(|caps| caps.0.stated(key).is_some())
                || (key.is_device() && self.index.fleet().everything().allocatable.stated(key).is_some())
                || key.as_str().strip_suffix(CLASS_SUFFIX).is_some_and(|class| classes.named(&class.into()).is_some())
        };
        let known = used.iter().filter(|(key, _)| is_known(key)).take(MOST_RESOURCES);
        let budgeted =
            used.iter().filter(|(key, _)| self.budget.is_some_and(|(_, hours)| hours.0.stated(key).is_some()));
        known.chain(budgeted).map(|(key, quantity)| (key.clone(), quantity)).collect::<Amounts>().without_zeros()
    }
}
