//! The queues that have units, by pool. It lets a pass skip a whole pool in which nothing can fit.

use std::{collections::BTreeSet, sync::OnceLock};

use foldhash::HashMap;

use super::Backlog;
use crate::{
    api::{Name, meta::Id},
    index::lineage::Lineage,
    resources::{amounts::Amounts, limits::Limits},
};

#[derive(Debug, Default)]
pub(super) struct Tree(HashMap<Name, Waiting>);

/// The members of one pool that have units.
#[derive(Debug, Default)]
pub struct Waiting {
    pub queues: BTreeSet<Id>,
    pub pools: BTreeSet<Name>,
    least: OnceLock<Least>,
}

#[derive(Debug, Default)]
struct Least {
    /// No unit in a line beneath the pool costs less.
    cost: Option<Amounts>,
    /// The flavors that they could have. An empty name stands for none, and for several at once.
    flavors: BTreeSet<Name>,
    /// That cost in each of those.
    in_flavors: Vec<Amounts>,
}

impl Tree {
    pub(super) fn add(&mut self, queue: &Id, lineage: &Lineage) {
        let mut child: Option<&Name> = None;
        for name in &lineage.pools {
            let pool = self.0.entry(name.clone()).or_default();
            match child.replace(name) {
                Some(child) => pool.pools.insert(child.clone()),
                None => pool.queues.insert(queue.clone()),
            };
        }
        self.line_changed(lineage);
    }

    pub(super) fn remove(&mut self, queue: &Id, lineage: &Lineage) {
        self.line_changed(lineage);
        let mut emptied: Option<&Name> = None;
        for name in &lineage.pools {
            let Some(pool) = self.0.get_mut(name) else { return };
            match emptied.replace(name) {
                Some(child) => pool.pools.remove(child),
                None => pool.queues.remove(queue),
            };
            if !pool.queues.is_empty() || !pool.pools.is_empty() {
                return;
            }
            self.0.remove(name);
        }
    }

    /// The least cost in a line of this pool has changed.
    pub(super) fn line_changed(&mut self, lineage: &Lineage) {
        for name in &lineage.pools {
            self.0.get_mut(name).map(|pool| pool.least.take());
        }
    }
}

impl Backlog {
    pub fn waiting_in(&self, pool: &str) -> Option<&Waiting> {
        self.tree.0.get(pool)
    }

    /// `false` if no unit in a line beneath the pool fits this room.
    pub fn may_fit(&self, pool: &str, room: &Limits) -> bool {
        self.least_in(pool).is_some_and(|least| least.in_flavors.iter().any(|cost| room.admits(cost)))
    }

    fn least_in(&self, pool: &str) -> Option<&Least> {
        let waiting = self.waiting_in(pool)?;
        Some(waiting.least.get_or_init(|| {
            let (mut costs, mut flavors) = (Vec::<&Amounts>::new(), BTreeSet::new());
            for lines in waiting.queues.iter().filter_map(|id| self.lines(id)) {
                if costs.is_empty() {
                    flavors.extend(lines.lineage.flavors.iter().map(|flavor| flavor.name.clone()));
                }
                if lines.lineage.flavors.is_empty() || lines.line.may_mix_flavors() {
                    flavors.insert(Name::default());
                }
                costs.extend(lines.line.least_cost().map(|cost| &**cost));
            }
            for least in waiting.pools.iter().filter_map(|child| self.least_in(child)) {
                costs.extend(&least.cost);
                flavors.extend(least.flavors.iter().cloned());
            }
            let floor = |floor: Amounts, cost: &&Amounts| if floor.is_within(cost) { floor } else { floor.floor(cost) };
            let cost = costs.split_first().map(|(first, rest)| rest.iter().fold((*first).clone(), floor));
            let in_flavors =
                cost.iter().flat_map(|cost| flavors.iter().map(|name| cost.with_flavor(Some(name)))).collect();
            Least { cost, flavors, in_flavors }
        }))
    }
}
