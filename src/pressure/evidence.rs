//! Holds a node's memory stall against its other readings.
//!
//! The stall alone misleads both ways. Streaming through files keeps the kernel reclaiming, and harms nobody. A service that
//! reads its files back from disk for ever can leave the stall under the threshold. What tells them apart is whether a pod
//! with room under its limit has lost memory that it goes on needing.

use std::collections::HashMap;

use super::{attribution::PodUsage, summary::Sample};
use crate::api::{meta::Id, time::Moment};

/// A pod is short of memory at so many major faults a second. Streaming makes under 20, and a starved `mmap` over 100.
const MANY_FAULTS: f64 = 50.0;
/// `read()` makes no major faults. There the sign is a pod that is down to this share of its cache, and still waits.
const CACHE_KEPT: f64 = 0.75;
/// Of the node's memory, a smaller loss of cache means nothing.
const LEAST_LOSS: f64 = 0.02;
/// A pod with this share of its cache in active use reads its files again. A stream has about a hundredth.
const REREAD: f64 = 0.2;
/// While a node is calm, the peak of its cache fades by this factor with each sample.
const FADE: f64 = 0.9;
/// The percent of time for which such a pod waits for disk or memory.
const WAITS: f64 = 0.2;
/// Streaming stalls a node only once it has filled this share of the memory.
const FULL: f64 = 0.8;
/// With less than this share of the memory available, a shortage is too likely to overrule the stall. With more, a pod that has
/// lost cache has lost it to a stream.
const PLENTY: f64 = 0.33;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    /// A pod that has room under its own limit is short of memory.
    Starved,
    /// The memory is full of files that nobody needs again.
    Streaming,
    /// The other readings add nothing.
    Inconclusive,
}

impl Finding {
    /// Whether the memory reading counts, if this settles it.
    pub fn overrules(self) -> Option<bool> {
        match self {
            Self::Starved => Some(true),
            Self::Streaming => Some(false),
            Self::Inconclusive => None,
        }
    }
}

/// A counter's last value, and how fast it grew before that.
#[derive(Clone, Copy, Debug, Default)]
struct Rate {
    last: Option<(Moment, u64)>,
    a_second: Option<f64>,
}

impl Rate {
    fn update(&mut self, reading: Option<(Moment, u64)>) -> Option<f64> {
        match (self.last, reading) {
            (Some((then, _)), Some((now, _))) if now == then => return self.a_second,
            (Some((then, before)), Some((now, count))) if now > then && count >= before => {
                self.a_second = Some((count - before) as f64 / now.since(then).as_secs_f64());
            }
            _ => self.a_second = None,
        }
        self.last = reading;
        self.a_second
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct PodHistory {
    most_cache: u64,
    faults: Rate,
}

impl PodHistory {
    /// Pods are not read while their node is calm. So one that rereads its files is taken to have lost as much of its cache as
    /// the node has.
    fn at_first_pressure(pod: &PodUsage, node_lost_by: f64) -> Self {
        let rereads = pod.active_cache as f64 >= pod.cache as f64 * REREAD;
        Self { most_cache: if rereads { (pod.cache as f64 * node_lost_by) as u64 } else { 0 }, ..Self::default() }
    }

    fn is_starved(&mut self, pod: &PodUsage, node_bytes: u64, is_full_of_files: bool) -> bool {
        self.most_cache = self.most_cache.max(pod.cache);
        let faults = self.faults.update(pod.major_faults).unwrap_or(0.0);
        let lost = (self.most_cache - pod.cache) as f64;
        let has_lost_cache = lost > (self.most_cache as f64 * (1.0 - CACHE_KEPT)).max(node_bytes as f64 * LEAST_LOSS);
        !pod.at_limit && (faults >= MANY_FAULTS || (has_lost_cache && pod.waits >= WAITS && !is_full_of_files))
    }
}

/// What is kept from one sample to the next. The pods' part lasts only while the node has some memory pressure.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    faults: Rate,
    cache_when_calm: f64,
    pods: HashMap<Id, PodHistory>,
}

impl Evidence {
    pub fn weigh(&mut self, sample: &Sample) -> Finding {
        let (usage, mut before) = (&sample.usage, std::mem::take(&mut self.pods));
        let faults = self.faults.update(usage.major_faults.map(|count| (sample.time, count)));
        let share = |bytes: u64| bytes as f64 / usage.capacity.max(1) as f64;
        let is_full_of_files = share(usage.used) >= FULL && share(usage.available) >= PLENTY;
        let (mut is_starved, mut self_inflicted) = (false, 0.0);
        if usage.pods.is_empty() {
            self.cache_when_calm = (self.cache_when_calm * FADE).max(usage.cache as f64);
        }
        let lost_by = if before.is_empty() { self.cache_when_calm / usage.cache.max(1) as f64 } else { 0.0 };
        for pod in &usage.pods {
            let mut history = before.remove(&pod.id).unwrap_or_else(|| PodHistory::at_first_pressure(pod, lost_by));
            is_starved |= history.is_starved(pod, usage.capacity, is_full_of_files);
            self_inflicted += history.faults.a_second.filter(|_| pod.at_limit).unwrap_or(0.0);
            self.pods.insert(pod.id.clone(), history);
        }
        if is_starved {
            Finding::Starved
        } else if is_full_of_files && faults.is_some_and(|faults| faults - self_inflicted < MANY_FAULTS) {
            Finding::Streaming
        } else {
            Finding::Inconclusive
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pressure::attribution::Usage;

    #[test]
    fn a_loss_of_cache_before_the_pods_were_read_counts_for_a_pod_that_rereads() {
        let pod = |active_cache| PodUsage {
            id: Id::default(),
            working_set: active_cache,
            cache: 200,
            active_cache,
            major_faults: None,
            cores: 0.0,
            waits: 2.0,
            at_limit: false,
        };
        let sample = |cache, pods| {
            let usage = Usage { capacity: 1000, used: 900, available: 200, cache, pods, ..Usage::default() };
            Sample { usage, ..Sample::default() }
        };
        for (cache_before, active_cache, want) in
            [(600, 80, Finding::Starved), (600, 2, Finding::Inconclusive), (300, 80, Finding::Inconclusive)]
        {
            let mut evidence = Evidence::default();
            evidence.weigh(&sample(cache_before, Vec::new()));
            assert_eq!(evidence.weigh(&sample(300, vec![pod(active_cache)])), want);
        }
    }
}
