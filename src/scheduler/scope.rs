//! Queues that are planned together: all those under one top pool, or one alone.

use std::sync::{Arc, LazyLock};

use crate::{
    api::{
        Name,
        meta::Id,
        queue::{QueueSpec, QueueState},
    },
    index::{Index, lineage::Lineage, records::Queue, usage::QueueUsage},
};

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Scope {
    Queue(Id),
    Pool(Name),
}

impl Scope {
    /// The top pool that the queue's usage counts in, even if its Queue has been deleted, or else the queue itself.
    pub fn of(index: &Index, queue: &Id) -> Self {
        let pool = index.usage(queue).and_then(|usage| usage.lineage.top().cloned());
        pool.map_or_else(|| Self::Queue(queue.clone()), Self::Pool)
    }

    /// Where the queues of this pool are planned.
    pub(super) fn above(index: &Index, pool: &Name) -> Self {
        Self::Pool(index.lineage(pool).and_then(|lineage| lineage.top()).unwrap_or(pool).clone())
    }

    /// The queue and each of its pools. All of them keep an account.
    pub(super) fn accounts_of(index: &Index, queue: &Id) -> impl Iterator<Item = Self> {
        let pools = lineage_of(index, queue).pools.iter().cloned().map(Self::Pool);
        [Self::Queue(queue.clone())].into_iter().chain(pools)
    }

    /// One for each Queue, and one for each Pool.
    pub fn all(index: &Index) -> impl Iterator<Item = Self> {
        let pools = index.catalog().pools.iter().map(|(id, _)| Self::Pool(id.name.clone()));
        index.catalog().queues.iter().map(|(id, _)| Self::Queue(id.clone())).chain(pools)
    }

    pub(super) fn queues<'a>(&'a self, index: &'a Index) -> Vec<&'a Id> {
        match self {
            Self::Queue(id) => vec![id],
            Self::Pool(name) => index.pool_usage(name).into_iter().flat_map(|pool| &pool.queues).collect(),
        }
    }

    /// Tells its queues from all others.
    pub(super) fn membership<'a>(&'a self, index: &'a Index) -> impl Fn(&Id) -> bool + 'a {
        move |queue| match self {
            Self::Queue(id) => id == queue,
            Self::Pool(name) => lineage_of(index, queue).pools.contains(name),
        }
    }
}

/// The rules of a queue. A namespace without Queues has no limits, and a Queue that is gone releases nothing.
pub(super) fn rules_of<'a>(index: &'a Index, queue: &Id) -> &'a Queue {
    static UNLIMITED: LazyLock<Queue> = LazyLock::new(Queue::default);
    static DELETED: LazyLock<Queue> = LazyLock::new(|| Queue {
        spec: QueueSpec { state: QueueState::Paused, ..QueueSpec::default() },
        ..Queue::default()
    });
    if queue.name.is_empty() { &UNLIMITED } else { index.catalog().queues.get(queue).unwrap_or(&DELETED) }
}

pub(super) fn is_paused(index: &Index, queue: &Id) -> bool {
    rules_of(index, queue).spec.state == QueueState::Paused
}

/// Whether it releases nothing: it is paused, or its pools have a fault.
pub(super) fn is_halted(index: &Index, queue: &Id) -> bool {
    is_paused(index, queue) || lineage_of(index, queue).fault.is_some()
}

pub(super) fn lineage_of<'a>(index: &'a Index, queue: &Id) -> &'a Arc<Lineage> {
    &usage_of(index, queue).lineage
}

pub(super) fn usage_of<'a>(index: &'a Index, queue: &Id) -> &'a QueueUsage {
    static UNUSED: LazyLock<QueueUsage> = LazyLock::new(QueueUsage::default);
    index.usage(queue).unwrap_or(&UNUSED)
}
