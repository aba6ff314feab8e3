//! The waiting line of one queue.
//!
//! Units that are alike in cost and placement form a class. If the first of a class cannot go, none of it can, so a search
//! looks only at the first of each.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap},
    sync::Arc,
};

use super::heads::Heads;
use crate::{
    api::{Name, fingerprint},
    resources::{amounts::Amounts, limits::Limits},
    scheduler::{
        order::{Order, Turn},
        unit::Unit,
    },
};

#[derive(Debug, Default)]
pub struct Line {
    units: BTreeMap<Order, Arc<Unit>>,
    /// By user. Without `shareBy` there is one, with no name.
    shares: HashMap<Option<Name>, Share>,
    /// The first unit of each class, by its turn.
    class_heads: Heads,
    /// The first unit of each kind, by its place. A kind is the units of a class that will run equally long.
    kind_heads: Heads,
    /// What shares are measured against.
    whole: Limits,
    /// How many of its units may be in several flavors at once.
    mixed: usize,
}

#[derive(Debug, Default)]
struct Share {
    held: f64,
    /// Kept only for a share that has a name.
    orders: BTreeSet<Order>,
    classes: Groups,
    kinds: Groups,
}

/// Units that are alike, by their cost and a digest of the rest.
#[derive(Debug, Default)]
struct Groups(HashMap<(Arc<Amounts>, u64), BTreeSet<Order>>);

impl Groups {
    fn insert(&mut self, unit: &Unit, digest: u64, heads: &mut Heads, held: f64) {
        let group = self.0.entry((unit.cost.clone(), digest)).or_default();
        if group.first().is_none_or(|head| unit.order < *head) {
            group.first().inspect(|head| heads.remove(&Turn::new(head, held)));
            heads.insert(Turn::new(&unit.order, held), unit.cost.clone());
        }
        group.insert(unit.order.clone());
    }

    fn remove(&mut self, unit: &Unit, digest: u64, heads: &mut Heads, held: f64) {
        let key = (unit.cost.clone(), digest);
        let Some(group) = self.0.get_mut(&key) else { return };
        let led = group.first() == Some(&unit.order);
        group.remove(&unit.order);
        if led {
            heads.remove(&Turn::new(&unit.order, held));
            match group.first() {
                Some(next) => heads.insert(Turn::new(next, held), key.0),
                None => drop(self.0.remove(&key)),
            }
        }
    }
}

fn kind_of(unit: &Unit) -> u64 {
    fingerprint((unit.class, &unit.length))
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

    /// No unit costs less than this in any resource. `None` without units.
    pub fn least_cost(&self) -> Option<&Arc<Amounts>> {
        self.class_heads.floor()
    }

    pub(super) fn may_mix_flavors(&self) -> bool {
        self.mixed > 0
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        self.units.last_key_value().map(|(order, _)| order.priority.0)
    }

    pub(super) fn users(&self) -> impl Iterator<Item = &Name> {
        self.shares.keys().flatten()
    }

    pub fn turn_of(&self, unit: &Unit) -> Turn {
        Turn::new(&unit.order, self.shares.get(&unit.share).map_or(0.0, |share| share.held))
    }

    /// In the order in which they would go if nothing ended: each user holds more with each of its units.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Unit>> {
        let named = self.shares.values().filter(|share| !share.orders.is_empty());
        let mut users: Vec<_> = named.map(|share| (share.orders.iter(), share.held)).collect();
        let mut next = BinaryHeap::new();
        for (user, (orders, held)) in users.iter_mut().enumerate() {
            next.extend(orders.next().map(|order| Reverse((Turn::new(order, *held), user))));
        }
        let unshared = self.units.values().take(if users.is_empty() { usize::MAX } else { 0 });
        unshared.chain(std::iter::from_fn(move || {
            let Reverse((turn, user)) = next.pop()?;
            let (unit, (orders, held)) = (self.units.get(&turn.order)?, &mut users[user]);
            *held += self.whole.dominant_share(&unit.cost);
            next.extend(orders.next().map(|order| Reverse((Turn::new(order, *held), user))));
            Some(unit)
        }))
    }

    pub(super) fn insert(&mut self, unit: Arc<Unit>) {
        self.mixed += usize::from(unit.may_mix_flavors());
        let share = self.shares.entry(unit.share.clone()).or_default();
        share.classes.insert(&unit, unit.class, &mut self.class_heads, share.held);
        share.kinds.insert(&unit, kind_of(&unit), &mut self.kind_heads, 0.0);
        share.orders.extend(unit.share.as_ref().map(|_| unit.order.clone()));
        self.units.insert(unit.order.clone(), unit);
    }

    pub(super) fn remove(&mut self, order: &Order) {
        let Some(unit) = self.units.remove(order) else { return };
        self.mixed -= usize::from(unit.may_mix_flavors());
        let Some(share) = self.shares.get_mut(&unit.share) else { return };
        share.classes.remove(&unit, unit.class, &mut self.class_heads, share.held);
        share.kinds.remove(&unit, kind_of(&unit), &mut self.kind_heads, 0.0);
        share.orders.remove(order);
        if share.classes.0.is_empty() {
            self.shares.remove(&unit.share);
        }
    }

    /// Moves a user's units to the turn that is due to one who holds this much. Says how many classes that was.
    pub(super) fn set_held(&mut self, user: Name, held: &Amounts, whole: Limits) -> usize {
        let held = whole.dominant_share(held);
        self.whole = whole;
        let Some(share) = self.shares.get_mut(&Some(user)).filter(|share| share.held != held) else { return 0 };
        for ((cost, _), first) in share.classes.0.iter().filter_map(|(key, class)| Some((key, class.first()?))) {
            self.class_heads.remove(&Turn::new(first, share.held));
            self.class_heads.insert(Turn::new(first, held), cost.clone());
        }
        share.held = held;
        share.classes.0.len()
    }

    /// The first result of `accept` among the first units of the classes whose cost `fits`, in turn.
    pub fn find<'a, T>(
        &'a self,
        fits: impl Fn(&Amounts) -> bool,
        mut accept: impl FnMut(&'a Arc<Unit>) -> Option<T>,
    ) -> Option<T> {
        self.class_heads.find(&fits, &mut |turn| accept(self.units.get(&turn.order)?))
    }

    /// The first unit of each of the first `most` kinds whose cost `fits`.
    pub fn kinds(&self, most: usize, fits: impl Fn(&Amounts) -> bool) -> Vec<&Arc<Unit>> {
        let mut units = Vec::new();
        self.kind_heads.find(&fits, &mut |turn| {
            units.extend(self.units.get(&turn.order));
            (units.len() == most).then_some(())
        });
        units
    }

    /// The first `most` units, in turn, of the classes whose cost `fits` and whose first unit is `wanted`.
    pub fn first_of(
        &self,
        most: usize,
        fits: impl Fn(&Amounts) -> bool,
        mut wanted: impl FnMut(&Unit) -> bool,
    ) -> Vec<&Arc<Unit>> {
        let (mut turns, mut classes) = (Vec::new(), 0);
        self.find(fits, |first| {
            if wanted(first) {
                let share = self.shares.get(&first.share)?;
                let class = share.classes.0.get(&(first.cost.clone(), first.class))?;
                turns.extend(class.iter().take(most).map(|order| Turn::new(order, share.held)));
                classes += 1;
            }
            (classes == most).then_some(())
        });
        turns.sort_unstable();
        turns.into_iter().take(most).filter_map(|turn| self.units.get(&turn.order)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{
        api::{meta::Id, time::Moment},
        resources::{amounts::Key, quantity::Quantity},
        scheduler::{timing::Length, unit::Precedence},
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
            length: Length::Endless,
            share: None,
            flavoring: None,
            flavors: 0,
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
