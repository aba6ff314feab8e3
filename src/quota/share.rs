//! Which queue of a pool goes first, and what counts as borrowed.

use std::cmp::{Ordering, Reverse};

use crate::{
    api::time::Moment,
    resources::{amounts::Amounts, limits::Limits, quantity::Quantity},
};

/// The largest fraction of any capped resource that `used` takes.
pub fn dominant(used: &Amounts, capacity: &Limits) -> f64 {
    let capped = capacity.0.iter().filter(|(_, most)| *most > Quantity::ZERO);
    capped.map(|(key, most)| used.get(key).as_f64() / most.as_f64()).fold(0.0, f64::max)
}

/// Whether `work` is within the guarantee when the queue's usage, with it, is `used`.
///
/// Claimants must be and victims must not be. One test for both is what rules out cycles.
pub fn is_guaranteed(guarantee: &Limits, used: &Amounts, work: &Amounts) -> bool {
    let mut named = guarantee.0.iter().filter(|(key, _)| work.get(key) > Quantity::ZERO).peekable();
    named.peek().is_some() && named.all(|(key, most)| used.get(key) <= most)
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Tier {
    /// Its head is within the guarantee.
    Owed,
    /// It is under the guarantee, but its head would take it over.
    Under,
    Borrowing,
}

impl Tier {
    pub fn of(guarantee: &Limits, used: &Amounts, head: &Amounts) -> Self {
        if is_guaranteed(guarantee, &used.clone().plus(head), head) {
            Self::Owed
        } else if !guarantee.0.is_empty() && guarantee.0.iter().all(|(key, most)| used.get(key) < most) {
            Self::Under
        } else {
            Self::Borrowing
        }
    }
}

/// Lower goes first. A pod's own priority has no part in it.
#[derive(Clone, Copy, Debug)]
pub struct Rank {
    pub tier: Tier,
    pub priority: i32,
    /// Its head has had its turn, and has been gathering room since. Falling behind again would waste that room for ever.
    pub gathering: bool,
    pub weighted_share: f64,
    pub head_arrival: Moment,
}

impl Rank {
    pub fn compare(&self, other: &Self) -> Ordering {
        (self.tier, Reverse(self.priority), !self.gathering)
            .cmp(&(other.tier, Reverse(other.priority), !other.gathering))
            .then(self.weighted_share.total_cmp(&other.weighted_share))
            .then(self.head_arrival.cmp(&other.head_arrival))
    }
}
