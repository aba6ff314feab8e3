//! Every node's score, packed so that the extender can look thousands up for each pod without leaving the processor's cache.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{api::time::Moment, pressure::score::MIDDLING};

/// From 10, calm, to 0.
#[derive(Clone, Copy, Debug)]
pub struct Rating {
    /// By the last sample, which is fresh before `until`.
    pub sampled: f64,
    pub until: Moment,
    /// By the Node's verdict.
    pub otherwise: f64,
}

/// Keyed by a 64-bit hash of the name, as comparing names would cost a cache miss each. Two nodes with one hash would share a
/// score, which is only advice.
#[derive(Debug, Default)]
pub struct Scoreboard(FxHashMap<u64, Rating>);

impl Scoreboard {
    pub(super) fn set(&mut self, name: &str, rating: Option<Rating>) {
        let key = FxBuildHasher.hash_one(name);
        match rating {
            Some(rating) => self.0.insert(key, rating),
            None => self.0.remove(&key),
        };
    }

    pub fn score(&self, name: &str, now: Moment) -> f64 {
        self.0
            .get(&FxBuildHasher.hash_one(name))
            .map_or(MIDDLING, |rating| if now < rating.until { rating.sampled } else { rating.otherwise })
    }
}
