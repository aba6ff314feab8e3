//! Keeps each pool's lineage, and each queue's usage in all the pools of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use super::{Derived, Index, event::Change, lineage::Lineage, records::Pool};
use crate::api::Name;

#[derive(Debug, Default)]
pub(super) struct Hierarchy {
    /// A deleted Pool keeps its parent for as long as queues are beneath it, since their pods still take room up there.
    parents: BTreeMap<Name, Name>,
    children: HashMap<Name, BTreeSet<Name>>,
    /// Of the Pools that exist.
    lineages: HashMap<Name, Arc<Lineage>>,
}

impl Hierarchy {
    fn set_parent(&mut self, pool: &Name, parent: Option<&Name>) {
        if let Some(old) = self.parents.remove(pool)
            && self.children.get_mut(&old).is_some_and(|children| children.remove(pool) && children.is_empty())
        {
            self.children.remove(&old);
        }
        if let Some(parent) = parent {
            self.parents.insert(pool.clone(), parent.clone());
            self.children.entry(parent.clone()).or_default().insert(pool.clone());
        }
    }

    /// The pool, and all beneath it.
    fn subtree(&self, pool: &Name) -> BTreeSet<Name> {
        let (mut found, mut unvisited) = (BTreeSet::new(), vec![pool]);
        while let Some(pool) = unvisited.pop() {
            if found.insert(pool.clone()) {
                unvisited.extend(self.children.get(pool).into_iter().flatten());
            }
        }
        found
    }
}

impl Index {
    /// `None` if the Pool does not exist.
    pub fn lineage(&self, pool: &str) -> Option<&Arc<Lineage>> {
        self.hierarchy.lineages.get(pool)
    }

    /// The lineage of any pool, as it would be once `arriving` is stored.
    pub fn lineage_with(&self, pool: &Name, arriving: Option<(&Name, &Pool)>) -> Arc<Lineage> {
        self.lineage(pool).filter(|_| arriving.is_none()).cloned().unwrap_or_else(|| self.trace(pool, arriving))
    }

    pub fn child_pools(&self, pool: &str) -> impl Iterator<Item = &Name> {
        self.hierarchy.children.get(pool).into_iter().flatten()
    }

    fn trace(&self, pool: &Name, arriving: Option<(&Name, &Pool)>) -> Arc<Lineage> {
        let pool_named = |name: &Name| {
            arriving.filter(|(new, _)| *new == name).map(|(_, pool)| pool).or_else(|| self.catalog.pools.named(name))
        };
        Arc::new(Lineage::trace(pool, pool_named, |name| self.hierarchy.parents.get(name)))
    }

    /// The Pool has been made, changed or deleted. Everything beneath it inherits that.
    pub(super) fn refresh_lineages(&mut self, name: &Name) {
        match self.catalog.pools.named(name) {
            Some(pool) => self.hierarchy.set_parent(name, pool.spec.parent.as_ref()),
            None if self.pool_usage(name).is_none() => self.hierarchy.set_parent(name, None),
            None => {}
        }
        for pool in self.hierarchy.subtree(name) {
            let new = self.trace(&pool, None);
            let old = self.hierarchy.lineages.remove(&pool);
            let selector = new.selector.as_ref().filter(|_| new.nodes_of.as_ref() == Some(&pool));
            if selector != self.fleet.of_pool(&pool).map(|nodes| &nodes.selector) {
                self.fleet.select_for_pool(&pool, selector);
                self.changes.push(Change::Nodes);
            }
            if pool == *name || old.as_ref() != Some(&new) {
                self.changes.push(Change::PoolSpec(pool.clone()));
            }
            let queues: Vec<_> = self.pool_usage(&pool).into_iter().flat_map(|it| &it.own_queues).cloned().collect();
            queues.iter().for_each(|queue| self.set_lineage(queue, new.clone()));
            if self.catalog.pools.named(&pool).is_some() {
                self.hierarchy.lineages.insert(pool, new);
            }
        }
    }

    /// No queue is beneath the pool any more.
    pub(super) fn pool_emptied(&mut self, name: &Name) {
        if self.catalog.pools.named(name).is_none() && self.hierarchy.parents.contains_key(name) {
            self.stale.insert(Derived::Pool(name.clone()));
        }
    }
}
