//! What is still to be looked at, oldest first, so that a busy subject cannot starve the others.

use std::collections::{BTreeSet, VecDeque};

#[derive(Debug)]
pub struct Worklist<T> {
    order: VecDeque<T>,
    listed: BTreeSet<T>,
}

impl<T> Default for Worklist<T> {
    fn default() -> Self {
        Self { order: VecDeque::new(), listed: BTreeSet::new() }
    }
}

impl<T: Clone + Ord> Worklist<T> {
    /// An item that is listed already keeps its place.
    pub fn push(&mut self, item: T) {
        if !self.listed.contains(&item) {
            self.listed.insert(item.clone());
            self.order.push_back(item);
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let item = self.order.pop_front()?;
        self.listed.remove(&item);
        Some(item)
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

impl<T: Clone + Ord> Extend<T> for Worklist<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}
