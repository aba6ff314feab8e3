//! Cohorts and ClusterQueues as one tree of quota: what each owns, and the most that it can ever use.

use std::collections::BTreeMap;

use anyhow::bail;

use super::{
    kinds::{ClusterQueue, ResourceGroup, ResourceQuota},
    read::Setup,
};
use crate::resources::{limits::Quota, quantity::Quantity};

/// Quantities by flavor and resource.
#[derive(Clone, Default)]
pub struct ByFlavor<'a>(BTreeMap<(&'a str, &'a str), Quantity>);

impl<'a> ByFlavor<'a> {
    fn add(&mut self, slot: (&'a str, &'a str), quantity: Quantity) {
        let sum = self.0.entry(slot).or_default();
        *sum = sum.plus(quantity);
    }

    pub fn of(&self, flavor: &str) -> Quota {
        let within = self.0.iter().filter(|((name, _), _)| *name == flavor);
        within.map(|((_, resource), quantity)| ((*resource).to_owned(), *quantity)).collect()
    }

    pub fn total(&self) -> Quota {
        let mut total = Quota::new();
        for ((_, resource), quantity) in &self.0 {
            let sum = total.entry((*resource).to_owned()).or_default();
            *sum = sum.plus(*quantity);
        }
        total
    }
}

/// A Cohort or a ClusterQueue.
#[derive(Default)]
pub struct Holder<'a> {
    pub name: &'a str,
    /// `None` for a Cohort.
    pub queue: Option<&'a ClusterQueue>,
    pub groups: &'a [ResourceGroup],
    pub weight: Option<Quantity>,
    /// These two are positions in the tree.
    pub parent: Option<usize>,
    pub root: usize,
    /// The nominal quota of itself and of all under it.
    pub owned: ByFlavor<'a>,
    /// That, with all that it may borrow.
    pub most: ByFlavor<'a>,
}

impl<'a> Holder<'a> {
    pub fn title(&self) -> String {
        format!("{} {}", if self.queue.is_some() { "ClusterQueue" } else { "Cohort" }, self.name)
    }

    /// Its own quotas, each with its flavor.
    pub fn quotas(&self) -> impl Iterator<Item = (&'a str, &'a ResourceQuota)> + use<'a> {
        let flavors = self.groups.iter().flat_map(|group| &group.flavors);
        flavors.flat_map(|flavor| flavor.resources.iter().map(|quota| (flavor.name.as_str(), quota)))
    }
}

/// Every holder, each after its parent.
pub fn build(setup: &Setup) -> anyhow::Result<Vec<Holder<'_>>> {
    let mut tree = cohorts(setup)?;
    let places: BTreeMap<_, _> = tree.iter().enumerate().map(|(at, cohort)| (cohort.name, at)).collect();
    for (name, queue) in &setup.cluster_queues {
        let parent = queue.cohort().and_then(|cohort| places.get(cohort).copied());
        let (groups, weight) = (&queue.resource_groups, queue.fair_sharing.weight);
        tree.push(Holder { name, queue: Some(queue), groups, weight, parent, ..Holder::default() });
    }
    sum_up(&mut tree);
    hand_down(&mut tree);
    Ok(tree)
}

/// A cohort exists once something names it, with or without an object.
fn cohorts(setup: &Setup) -> anyhow::Result<Vec<Holder<'_>>> {
    let (mut tree, mut places) = (Vec::new(), BTreeMap::<&str, usize>::new());
    let joined = setup.cluster_queues.values().filter_map(ClusterQueue::cohort);
    for start in setup.cohorts.keys().map(String::as_str).chain(joined) {
        let (mut unplaced, mut next) = (Vec::new(), Some(start));
        while let Some(name) = next.filter(|name| !places.contains_key(name)) {
            if let Some(first) = unplaced.iter().position(|below| *below == name) {
                let cycle = unplaced[first..].join(" -> ");
                bail!("the Cohorts' parents form a cycle, {cycle} -> {name}; take parentName out of one of them");
            }
            unplaced.push(name);
            next = setup.cohorts.get(name).and_then(|cohort| cohort.parent());
        }
        let mut parent = next.and_then(|name| places.get(name).copied());
        for name in unplaced.into_iter().rev() {
            let cohort = setup.cohorts.get(name);
            let groups = cohort.map_or(&[][..], |cohort| &cohort.resource_groups);
            let weight = cohort.and_then(|cohort| cohort.fair_sharing.weight);
            places.insert(name, tree.len());
            let above = parent.replace(tree.len());
            tree.push(Holder { name, groups, weight, parent: above, ..Holder::default() });
        }
    }
    Ok(tree)
}

fn sum_up(tree: &mut [Holder<'_>]) {
    for at in (0..tree.len()).rev() {
        for (flavor, quota) in tree[at].quotas() {
            tree[at].owned.add((flavor, &quota.name), quota.nominal_quota);
        }
        if let Some(parent) = tree[at].parent {
            for (slot, quantity) in tree[at].owned.0.clone() {
                tree[parent].owned.add(slot, quantity);
            }
        }
    }
}

fn hand_down(tree: &mut [Holder<'_>]) {
    for at in 0..tree.len() {
        let (holder, mut most) = (&tree[at], tree[at].owned.clone());
        let mut root = at;
        if let Some(parent) = holder.parent.map(|parent| &tree[parent]) {
            root = parent.root;
            let limits: BTreeMap<_, _> =
                holder.quotas().map(|(flavor, quota)| ((flavor, quota.name.as_str()), quota.borrowing_limit)).collect();
            for (slot, quantity) in &mut most.0 {
                let above = parent.most.0.get(slot).copied().unwrap_or_default();
                let limit = limits.get(slot).copied().flatten();
                *quantity = limit.map_or(above, |limit| quantity.plus(limit).min(above));
            }
        }
        (tree[at].most, tree[at].root) = (most, root);
    }
}
