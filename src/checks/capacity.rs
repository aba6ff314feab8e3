//! The size of a pool, and what is left of it. It is never more than the pools above it have.

use crate::{
    api::Name,
    index::{
        Index,
        lineage::Lineage,
        node_group::NodeGroup,
        records::Pool,
        usage::{PoolUsage, Totals},
    },
    resources::{
        amounts::{Amounts, Key},
        limits::Limits,
    },
};

#[derive(Clone, Copy)]
pub struct PoolRoom<'a> {
    index: &'a Index,
    pub name: &'a Name,
    pub pool: &'a Pool,
    pub usage: &'a PoolUsage,
    /// `None` without a `nodeSelector` of its own.
    pub nodes: Option<&'a NodeGroup>,
}

impl<'a> PoolRoom<'a> {
    /// `None` if the Pool is missing or cannot be read.
    pub fn of(index: &'a Index, name: &'a Name) -> Option<Self> {
        let pool = index.catalog().pools.named(name).filter(|pool| pool.broken.is_none())?;
        Some(Self::with(index, name, pool, index.fleet().of_pool(name)))
    }

    /// For a Pool that need not be stored, and its nodes.
    pub fn with(index: &'a Index, name: &'a Name, pool: &'a Pool, nodes: Option<&'a NodeGroup>) -> Self {
        static UNUSED: std::sync::LazyLock<PoolUsage> = std::sync::LazyLock::new(PoolUsage::default);
        Self { index, name, pool, usage: index.pool_usage(name).unwrap_or(&UNUSED), nodes }
    }

    pub fn lineage(&self) -> Option<&'a Lineage> {
        self.index.lineage(self.name).map(|lineage| &**lineage)
    }

    /// Whether any of its room is kept from borrowers.
    pub fn keeps_room(&self) -> bool {
        !self.pool.headroom.is_empty() || !self.totals().unlent.at_most.is_empty()
    }

    pub fn totals(&self) -> &'a Totals {
        &self.usage.totals
    }

    /// What its open nodes have free, with `freed` more. Without a `nodeSelector` that is no limit.
    pub fn on_nodes(&self, freed: &Amounts) -> Limits {
        let Some(nodes) = self.nodes else { return Limits::default() };
        let aliases = &self.index.catalog().aliases;
        // Where a released pod lands is a guess, but that it takes room is not.
        let free = |key: &Key| nodes.free.get(key).plus(freed.get(key)).minus(self.totals().arriving.get(key));
        let offered = nodes.allocatable.iter().map(|(key, _)| key).filter(|key| !aliases.is_device(key));
        // With no open node, nothing fits.
        Limits(offered.chain([&Key::Pods]).map(|key| (key.clone(), free(key))).collect())
    }

    /// The least that `measure` gives for this pool and for each above it.
    fn least(&self, measure: fn(&Self) -> Limits) -> Limits {
        let parent = self.pool.spec.parent.as_ref().and_then(|parent| self.index.lineage(parent));
        let above = parent.into_iter().flat_map(|it| &it.pools).filter_map(|name| Self::of(self.index, name));
        above.fold(measure(self), |least, pool| least.and(&measure(&pool)))
    }

    /// What a unit can have now.
    pub fn free(&self) -> Limits {
        self.least(|room| {
            let Totals { used, held, .. } = room.totals();
            room.pool.capacity.less(used).and(&room.on_nodes(&Amounts::default())).less(held)
        })
    }

    /// What shares are measured against: the room on its nodes, with its own usage added back.
    pub fn whole(&self) -> Limits {
        self.least(|room| room.on_nodes(&Amounts::default()).raised(&room.totals().used).and(&room.pool.capacity))
    }

    /// The cap now. Unlike [`Self::whole`], it leaves out what the pool's pods take on nodes that have closed.
    pub fn capacity(&self) -> Limits {
        self.least(Self::own_capacity)
    }

    fn own_capacity(&self) -> Limits {
        let mut on_open = self.totals().used.clone();
        let closed = self.nodes.iter().flat_map(|nodes| &nodes.closed).filter_map(|key| self.index.fleet().entry(*key));
        for entry in closed.flat_map(|node| self.index.pods(&node.pods)) {
            if entry.pod.node.is_some() && self.usage.queues.contains(&entry.standing.queue) {
                on_open.subtract(&entry.pod.requests);
            }
        }
        self.on_nodes(&Amounts::default()).raised(&on_open).and(&self.pool.capacity)
    }
}
