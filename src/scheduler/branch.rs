//! A queue or a pool, as one of those that share the pool above it. Order and preemption treat the two alike.

use std::sync::LazyLock;

use super::scope::{Scope, lineage_of, rules_of, usage_of};
use crate::{
    api::{Name, meta::Id},
    index::{Index, usage::Totals},
    resources::{amounts::Amounts, limits::Limits, quantity::Quantity},
};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Member<'a> {
    Queue(&'a Id),
    Pool(&'a Name),
}

#[derive(Clone, Copy)]
pub(super) struct Branch<'a> {
    pub(super) member: Member<'a>,
    /// `None` for a queue in no pool.
    pub(super) parent: Option<&'a Name>,
    pub(super) guarantee: &'a Limits,
    pub(super) priority: i32,
    pub(super) weight: f64,
    pub(super) totals: &'a Totals,
}

/// Whether `work` is within the guarantee when the usage, with it, is `used`.
///
/// Claimants must be and victims must not be. One test for both is what rules out cycles.
pub fn is_guaranteed(guarantee: &Limits, used: &Amounts, work: &Amounts) -> bool {
    let mut named = guarantee.0.iter().filter(|(key, _)| work.get(key) > Quantity::ZERO).peekable();
    named.peek().is_some() && named.all(|(key, most)| used.get(key) <= most)
}

impl Member<'_> {
    pub(super) fn account(self) -> Scope {
        match self {
            Self::Queue(id) => Scope::Queue(id.clone()),
            Self::Pool(name) => Scope::Pool(name.clone()),
        }
    }

    pub(super) fn contains(self, index: &Index, queue: &Id) -> bool {
        match self {
            Self::Queue(id) => id == queue,
            Self::Pool(name) => lineage_of(index, queue).pools.contains(name),
        }
    }
}

impl<'a> Branch<'a> {
    pub(super) fn of_queue(index: &'a Index, id: &'a Id) -> Self {
        let (queue, usage) = (rules_of(index, id), usage_of(index, id));
        Self {
            member: Member::Queue(id),
            parent: usage.pool(),
            guarantee: &queue.guarantee,
            priority: queue.spec.priority,
            weight: queue.spec.weight,
            totals: &usage.totals,
        }
    }

    /// A Pool that has been deleted is guaranteed nothing.
    pub(super) fn of_pool(index: &'a Index, name: &'a Name, parent: &'a Name) -> Self {
        static NOTHING: LazyLock<(Limits, Totals)> = LazyLock::new(Default::default);
        let pool = index.catalog().pools.named(name);
        Self {
            member: Member::Pool(name),
            parent: Some(parent),
            guarantee: pool.map_or(&NOTHING.0, |pool| &pool.guarantee),
            priority: pool.and_then(|pool| pool.spec.priority).unwrap_or(0),
            weight: pool.and_then(|pool| pool.spec.weight).unwrap_or(1.0),
            totals: index.pool_usage(name).map_or(&NOTHING.1, |usage| &usage.totals),
        }
    }

    /// The queue, and then each of its pools but the top one.
    pub(super) fn chain(index: &'a Index, queue: &'a Id) -> Vec<Self> {
        [Self::of_queue(index, queue)]
            .into_iter()
            .chain(Self::of_pools(index, &lineage_of(index, queue).pools))
            .collect()
    }

    /// Each pool of a lineage but the top one.
    pub(super) fn of_pools(index: &'a Index, pools: &'a [Name]) -> impl Iterator<Item = Self> {
        pools.windows(2).map(move |pair| Self::of_pool(index, &pair[0], &pair[1]))
    }

    /// The queues and the pools that share this pool.
    pub(super) fn members_of(index: &'a Index, pool: &'a Name) -> impl Iterator<Item = Self> {
        let queues = index.pool_usage(pool).into_iter().flat_map(|usage| &usage.own_queues);
        let pools = index.child_pools(pool).map(move |child| Self::of_pool(index, child, pool));
        queues.map(move |id| Self::of_queue(index, id)).chain(pools)
    }

    /// A pool that states no guarantee passes on those of its members: what is guaranteed in it is guaranteed above it too.
    pub(super) fn passes_on_guarantees(&self) -> bool {
        matches!(self.member, Member::Pool(_)) && self.guarantee.0.is_empty()
    }

    pub(super) fn weighted(&self, share: f64) -> f64 {
        share / self.weight.max(f64::MIN_POSITIVE)
    }
}

/// For each branch of a chain, whether the work is within its guarantee. `test` is asked about those that decide that themselves.
pub(super) fn guaranteed_along(chain: &[Branch<'_>], mut test: impl FnMut(&Branch<'_>) -> bool) -> Vec<bool> {
    let mut is_within = false;
    let at_level = |branch: &Branch<'_>| {
        if !branch.passes_on_guarantees() {
            is_within = !branch.guarantee.0.is_empty() && test(branch);
        }
        is_within
    };
    chain.iter().map(at_level).collect()
}
