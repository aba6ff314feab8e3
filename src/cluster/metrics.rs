//! What the process counts as it works. `server::metrics` shows it.

use std::time::Duration;

use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};

use super::refusals::Refusals;
use crate::admission::{Outcome, Route};

type Fixed<const N: usize> = [(&'static str, &'static str); N];

/// Counters under `N` labels whose values are ours, and so few.
pub struct Counters<const N: usize> {
    labels: [&'static str; N],
    pub family: Family<Fixed<N>, Counter>,
}

impl<const N: usize> Counters<N> {
    fn new(labels: [&'static str; N]) -> Self {
        Self { labels, family: Family::default() }
    }

    pub fn count(&self, values: [&'static str; N]) {
        self.family.get_or_create(&std::array::from_fn(|i| (self.labels[i], values[i]))).inc();
    }
}

pub struct Metrics {
    pub reviews: Counters<2>,
    pub refusals: Refusals,
    pub durations: Family<Fixed<1>, Histogram>,
    pub rejected: Counters<1>,
    pub connections: Gauge,
    pub polls: Counters<1>,
    pub releases: Counters<1>,
    pub release_timeout: Gauge,
    pub fence_open: Gauge,
    pub waits: Histogram,
    pub taken_back: Counters<1>,
    pub api_writes: Counters<2>,
    pub watch_restarts: Counters<1>,
    pub undecodable: Counters<1>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            reviews: Counters::new(["route", "outcome"]),
            refusals: Refusals::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_025, 4.0, 10))),
            rejected: Counters::new(["reason"]),
            connections: Gauge::default(),
            polls: Counters::new(["outcome"]),
            releases: Counters::new(["outcome"]),
            release_timeout: Gauge::default(),
            fence_open: Gauge::default(),
            waits: Histogram::new([0.01, 0.1, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0]),
            taken_back: Counters::new(["reason"]),
            api_writes: Counters::new(["kind", "outcome"]),
            watch_restarts: Counters::new(["kind"]),
            undecodable: Counters::new(["kind"]),
        }
    }
}

impl Metrics {
    pub fn review(&self, route: Route, outcome: Outcome, took: Duration) {
        let outcome = match outcome {
            Outcome::Allowed => "allowed",
            Outcome::Patched => "patched",
            Outcome::Refused => "refused",
            Outcome::Invalid => "invalid",
        };
        self.reviews.count([route.path(), outcome]);
        self.durations.get_or_create(&[("route", route.path())]).observe(took.as_secs_f64());
    }
}
