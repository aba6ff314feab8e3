//! The waiting line of one queue.
//!
//! Units that are alike in cost and placement form a class. If the first of a class cannot go, none of it can, so a search
//! looks only at the first of each.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::heads::Heads;
use crate::{
    resources::amounts::Amounts,
    scheduler::{order::Order, unit::Unit},
};

#[derive(Debug, Default)]
pub struct Line {
    units: BTreeMap<Order, Arc<Unit>>,
    classes: HashMap<(Arc<Amounts>, u64), BTreeSet<Order>>,
    heads: Heads,
}

impl Line {
    pub fn len(&self) -> usize {
        self.units.len()
    }

    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    pub fn get(&self, order: &Order) -> Option<&Arc<Unit>> {
        self.units.get(order)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Unit>> {
        self.units.values()
    }

    pub(super) fn insert(&mut self, unit: Arc<Unit>) {
        let class = self.classes.entry((unit.cost.clone(), unit.class)).or_default();
        if class.first().is_none_or(|head| unit.order < *head) {
            class.first().inspect(|head| self.heads.remove(head));
            self.heads.insert(unit.order.clone(), unit.cost.clone());
        }
        class.insert(unit.order.clone());
        self.units.insert(unit.order.clone(), unit);
    }

    pub(super) fn remove(&mut self, order: &Order) {
        let Some(unit) = self.units.remove(order) else { return };
        let key = (unit.cost.clone(), unit.class);
        let Some(class) = self.classes.get_mut(&key) else { return };
        let led = class.first() == Some(order);
        class.remove(order);
        if led {
            self.heads.remove(order);
            match class.first() {
                Some(next) => self.heads.insert(next.clone(), key.0),
                None => drop(self.classes.remove(&key)),
            }
        }
    }

    /// The first result of `accept` among the first units of the classes whose cost `fits`, in order.
    pub fn find<'a, T>(
        &'a self,
        fits: impl Fn(&Amounts) -> bool,
        mut accept: impl FnMut(&'a Arc<Unit>) -> Option<T>,
    ) -> Option<T> {
        self.heads.find(&fits, &mut |order| accept(self.units.get(order)?))
    }

    /// The first `most` units, in order, of the classes whose cost `fits` and whose first unit is `wanted`.
    pub fn first_of(
        &self,
        most: usize,
        fits: impl Fn(&Amounts) -> bool,
        mut wanted: impl FnMut(&Unit) -> bool,
    ) -> Vec<&Arc<Unit>> {
        let (mut orders, mut classes) = (Vec::new(), 0);
        self.find(fits, |first| {
            if wanted(first) {
                orders.extend(self.classes.get(&(first.cost.clone(), first.class))?.iter().take(most));
                classes += 1;
            }
            (classes == most).then_some(())
        });
        orders.sort_unstable();
        orders.into_iter().take(most).filter_map(|order| self.units.get(order)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, cmp::Reverse};

    use super::*;
    use crate::{
        api::{meta::Id, time::Moment},
        resources::{amounts::Key, quantity::Quantity},
        scheduler::unit::Precedence,
    };

    fn amounts(cpu: u64, memory: u64) -> Amounts {
        [(Key::Cpu, Quantity::units(cpu)), (Key::Memory, Quantity::units(memory))].into_iter().collect()
    }

    fn unit(n: u64, priority: i32, cost: Amounts) -> Arc<Unit> {
        let (since, uid) = (Moment::default(), format!("{n:06}").into());
        Arc::new(Unit {
            order: Order { priority: Reverse(priority), place: since, arrival: since, uid },
            queue: Id::default(),
            since,
            cost: Arc::new(cost),
            shapes: Vec::new(),
            precedence: Precedence::None,
            surges: false,
            failed_domains: Vec::new(),
            class: 0,
        })
    }

    #[test]
    fn finds_what_a_full_scan_would() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut line = Line::default();
        for n in 0..5000 {
            line.insert(unit(n, random.i32(0..3), amounts(random.u64(..9), random.u64(..9))));
            let room = amounts(random.u64(..9), random.u64(..9));
            let want = line.iter().find(|unit| unit.cost.is_within(&room)).cloned();
            assert_eq!(line.find(|cost| cost.is_within(&room), Some), want.as_ref());
            let any = line.iter().nth(random.usize(..200)).cloned();
            want.iter().chain(&any).filter(|_| random.bool()).for_each(|unit| line.remove(&unit.order));
        }
    }

    #[test]
    fn a_search_does_not_grow_with_the_backlog() {
        let all_different = |n: u64| amounts(2, n + 1);
        let pulling_apart = |n: u64| if n.is_multiple_of(2) { amounts(2, 1) } else { amounts(1, 1 << 30) };
        for costs in [&all_different as &dyn Fn(u64) -> Amounts, &pulling_apart] {
            let mut line = Line::default();
            (0..10_000).for_each(|n| line.insert(unit(n, 0, costs(n))));
            line.insert(unit(10_000, 0, amounts(1, 1)));
            let (room, looks) = (amounts(1, 1 << 20), Cell::new(0));
            let found = line.find(
                |cost| {
                    looks.set(looks.get() + 1);
                    cost.is_within(&room)
                },
                Some,
            );
            assert_eq!(&*found.unwrap().order.uid, "010000");
            assert!(looks.get() < 100, "{} looks", looks.get());
        }
    }
}
