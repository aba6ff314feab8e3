//! What an account needs to know of its Queue or its Pool.

use std::{sync::LazyLock, time::Duration};

use crate::{
    api::{Name, calendar::Period, history::History, meta::Id},
    index::{Index, records::Queue},
    resources::{
        amounts::{Amounts, CLASS_SUFFIX, Key},
        limits::Limits,
    },
    scheduler::scope::{Scope, usage_of},
};

/// Beside those of its budget.
const MOST_RESOURCES: usize = 16;
const MOST_IN_FLAVORS: usize = 32;

pub(super) struct Holder<'a> {
    pub(super) index: &'a Index,
    pub(super) uid: &'a Name,
    pub(super) used: &'a Amounts,
    /// Its status's history, and what it used at the end of that.
    pub(super) stored: (Option<&'a History>, &'a Amounts),
    pub(super) budget: Option<(Period, &'a Limits)>,
    pub(super) half_life: Option<Duration>,
    /// Its own, and those of its pools.
    caps: [Option<&'a Limits>; 2],
}

impl<'a> Holder<'a> {
    /// `None` if the Queue or the Pool does not exist.
    pub(super) fn of(index: &'a Index, scope: &Scope) -> Option<Self> {
        static NOTHING: LazyLock<Amounts> = LazyLock::new(Amounts::default);
        let name = match scope {
            Scope::Queue(id) => return Some(Self::of_queue(index, id, index.catalog().queues.get(id)?)),
            Scope::Pool(name) => name,
        };
        let pool = index.catalog().pools.named(name)?;
        Some(Self {
            index,
            uid: &pool.uid,
            used: index.pool_usage(name).map_or(&NOTHING, |usage| &usage.totals.used),
            stored: (pool.status.history.as_ref(), &pool.status.used),
            budget: pool.spec.budget.as_ref().map(|budget| (budget.per, &pool.budget)),
            half_life: pool.spec.parent.as_ref().and_then(|parent| index.lineage(parent)?.settings.usage_half_life),
            caps: [None, index.lineage(name).map(|lineage| &lineage.capacity)],
        })
    }

    pub(super) fn of_queue(index: &'a Index, id: &Id, queue: &'a Queue) -> Self {
        let pools = queue.spec.pool.as_ref().and_then(|pool| index.lineage(pool));
        Self {
            index,
            uid: &queue.uid,
            used: &usage_of(index, id).totals.used,
            stored: (queue.status.history.as_ref(), &queue.status.used),
            budget: queue.spec.budget.as_ref().map(|budget| (budget.per, &queue.budget)),
            half_life: pools.and_then(|pools| pools.settings.usage_half_life),
            caps: [Some(&queue.quota), pools.map(|pools| &pools.capacity)],
        }
    }

    /// A pod can name any number of resources, so only those count that an administrator or a node has named too.
    pub(super) fn counted(&self, used: &Amounts) -> Amounts {
        let is_part = |part: &Key, key: &Key| part.split_flavor().is_some_and(|(resource, _)| resource == key.as_str());
        let classes = &self.index.catalog().device_classes;
        let is_known = |key: &Key| {
            matches!(key, Key::Cpu | Key::Memory | Key::Pods)
                || self
                    .caps
                    .iter()
                    .flatten()
                    .flat_map(|caps| caps.0.iter())
                    .any(|(capped, _)| capped == key || is_part(capped, key))
                || (key.is_device() && self.index.fleet().everything().allocatable.stated(key).is_some())
                || key.as_str().strip_suffix(CLASS_SUFFIX).is_some_and(|class| classes.named(&class.into()).is_some())
        };
        let known: Vec<_> =
            used.iter().filter(|(key, _)| !key.is_in_flavor() && is_known(key)).take(MOST_RESOURCES).collect();
        let is_part_of_known = |part: &Key| known.iter().any(|(key, _)| **key != Key::Pods && is_part(part, key));
        let in_flavors = used.iter().filter(|(key, _)| is_part_of_known(key)).take(MOST_IN_FLAVORS);
        let budgeted =
            used.iter().filter(|(key, _)| self.budget.is_some_and(|(_, hours)| hours.0.stated(key).is_some()));
        known
            .iter()
            .copied()
            .chain(in_flavors)
            .chain(budgeted)
            .map(|(key, quantity)| (key.clone(), quantity))
            .collect::<Amounts>()
            .without_zeros()
    }
}
