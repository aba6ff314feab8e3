//! The waiting line of one queue.
//!
//! Units that are alike in cost and placement form a class. If the first of a class cannot go, none of it can, so a search
//! looks only at the first of each.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    api::{Name, time::Moment},
    quota::heads::Heads,
    resources::amounts::Amounts,
};

/// A place in the line. Lower goes first.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Order {
    pub priority: Reverse<i32>,
    pub arrival: Moment,
    /// The first member's uid, which settles ties.
    pub uid: Name,
}

/// A pod or a gang: what is released whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub order: Order,
    pub members: Vec<Name>,
    pub cost: Arc<Amounts>,
    /// Equal for units that the same nodes would take.
    pub placement: u64,
}

#[derive(Debug, Default)]
pub struct Line {
    units: BTreeMap<Order, Unit>,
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

    pub fn get(&self, order: &Order) -> Option<&Unit> {
        self.units.get(order)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Unit> {
        self.units.values()
    }

    pub fn insert(&mut self, unit: Unit) {
        let class = self.classes.entry((unit.cost.clone(), unit.placement)).or_default();
        if class.first().is_none_or(|head| unit.order < *head) {
            class.first().inspect(|head| self.heads.remove(head));
            self.heads.insert(unit.order.clone(), unit.cost.clone());
        }
        class.insert(unit.order.clone());
        self.units.insert(unit.order.clone(), unit);
    }

    pub fn remove(&mut self, order: &Order) {
        let Some(unit) = self.units.remove(order) else { return };
        let key = (unit.cost, unit.placement);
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

    /// The first result of `accept` among the units whose cost `fits`, in order.
    pub fn find<'a, T>(
        &'a self,
        fits: impl Fn(&Amounts) -> bool,
        mut accept: impl FnMut(&'a Unit) -> Option<T>,
    ) -> Option<T> {
        self.heads.find(&fits, &mut |order| accept(self.units.get(order)?))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::resources::{amounts::Key, quantity::Quantity};

    fn amounts(cpu: u64, memory: u64) -> Amounts {
        [(Key::Cpu, Quantity::units(cpu)), (Key::Memory, Quantity::units(memory))].into_iter().collect()
    }

    fn unit(n: u64, priority: i32, cost: Amounts) -> Unit {
        let order = Order { priority: Reverse(priority), arrival: Moment::default(), uid: format!("{n:06}").into() };
        Unit { order, members: Vec::new(), cost: Arc::new(cost), placement: 0 }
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
