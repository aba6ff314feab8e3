//! What queues used over time, against what they were allowed.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use crate::{
    api::Name,
    index::lineage::MOST_LEVELS,
    resources::{amounts::Key, limits::Limits},
    simulator::scenario::{Outcome, QueueRun, Sample},
};

/// Queues under one limit.
pub struct Group<'a> {
    pub limits: Limits,
    pub queues: Vec<&'a QueueRun>,
}

fn lineage<'a>(outcome: &'a Outcome, pool: Option<&'a Name>) -> impl Iterator<Item = &'a Name> {
    std::iter::successors(pool, |pool| outcome.parents.get(*pool)).take(MOST_LEVELS)
}

fn capacity(outcome: &Outcome, pool: Option<&Name>) -> Limits {
    lineage(outcome, pool).filter_map(|pool| outcome.pools.get(pool)).fold(Limits::default(), Limits::and)
}

impl<'a> Group<'a> {
    /// Its limit is the lowest of its quota and its pools' capacities.
    pub fn of_queue(outcome: &Outcome, queue: &'a QueueRun) -> Self {
        Self { limits: queue.quota.clone().and(&capacity(outcome, queue.pool.as_ref())), queues: vec![queue] }
    }

    /// With the queues of the pools beneath it.
    pub fn of_pool(outcome: &'a Outcome, pool: &Name) -> Self {
        let is_beneath = |queue: &&QueueRun| lineage(outcome, queue.pool.as_ref()).any(|above| above == pool);
        Self { limits: capacity(outcome, Some(pool)), queues: outcome.queues.values().filter(is_beneath).collect() }
    }

    /// The top pools that have queues, and the queues outside them: each queue once.
    pub fn all(outcome: &'a Outcome) -> Vec<Self> {
        let tops = outcome.pools.keys().filter(|pool| !outcome.parents.contains_key(*pool));
        let pools = tops.map(|pool| Self::of_pool(outcome, pool));
        let alone = outcome.queues.values().filter(|queue| queue.pool.is_none());
        pools.chain(alone.map(|queue| Self::of_queue(outcome, queue))).filter(|it| !it.queues.is_empty()).collect()
    }

    /// The time-weighted mean of `figure`, summed over the queues.
    pub fn mean(&self, during: &Range<Duration>, figure: impl Fn(&Sample) -> f64) -> f64 {
        let mut integral = 0.0;
        for samples in self.queues.iter().map(|queue| &queue.samples) {
            let first = samples.partition_point(|sample| sample.at <= during.start).saturating_sub(1);
            for (index, sample) in samples.iter().enumerate().skip(first).take_while(|(_, it)| it.at < during.end) {
                let until = samples.get(index + 1).map_or(during.end, |next| next.at.min(during.end));
                integral += figure(sample) * until.saturating_sub(sample.at.max(during.start)).as_secs_f64();
            }
        }
        if during.is_empty() { 0.0 } else { integral / (during.end - during.start).as_secs_f64() }
    }
}

/// From the first arrival to the last thing that happened.
pub fn period(outcome: &Outcome) -> Range<Duration> {
    let first = outcome.jobs.iter().map(|job| job.submit).min().unwrap_or_default();
    first..outcome.ended.max(first)
}

/// The limited resource of which the largest fraction was used, and that fraction.
pub fn utilization(groups: &[Group<'_>], during: &Range<Duration>) -> Option<(Key, f64)> {
    let mut used_and_allowed = BTreeMap::<&Key, (f64, f64)>::new();
    for group in groups {
        for (key, limit) in group.limits.0.iter() {
            let (used, allowed) = used_and_allowed.entry(key).or_default();
            *used += group.mean(during, |sample| sample.used.get(key).as_f64());
            *allowed += limit.as_f64();
        }
    }
    let limited = used_and_allowed.into_iter().filter(|(_, (_, allowed))| *allowed > 0.0);
    // Reversed, so that cpu wins a tie.
    limited.rev().map(|(key, (used, allowed))| (key.clone(), used / allowed)).max_by(|a, b| a.1.total_cmp(&b.1))
}
