//! A simulation's figures, in the shape of `-o json`.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use serde::{Serialize, Serializer};

use super::usage::{self, Group};
use crate::{
    api::{Name, meta::Id},
    resources::amounts::Amounts,
    simulator::scenario::{JobRun, Outcome, QueueRun},
};

/// Keeps very short jobs from dominating the slowdown.
const SLOWDOWN_BOUND: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct Report<'a> {
    pub jobs: Vec<Job<'a>>,
    pub queues: Vec<Queue>,
    pub summary: Figures,
    /// From the first arrival to the last thing that happened.
    pub duration: Seconds,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecasts: Option<Forecasts>,
}

/// How well the starts came true that jobs were told as they arrived.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecasts {
    /// The jobs that had to wait and then started, and those of them that were told a start.
    pub waited: usize,
    pub told: usize,
    pub median_error: Option<Seconds>,
    /// Of those that were told.
    pub median_wait: Option<Seconds>,
    pub started_no_later: Option<f64>,
}

impl Forecasts {
    fn new(jobs: &[JobRun]) -> Self {
        let told: Vec<_> = jobs.iter().filter_map(|job| Some((job.submit, job.start?, job.expected?))).collect();
        let median = |mut times: Vec<Duration>| {
            times.sort();
            times.get(times.len() / 2).copied().map(Seconds)
        };
        Self {
            waited: jobs.iter().filter(|job| job.start > Some(job.submit)).count(),
            told: told.len(),
            median_error: median(told.iter().map(|(_, start, expected)| start.abs_diff(*expected)).collect()),
            median_wait: median(told.iter().map(|(submit, start, _)| start.saturating_sub(*submit)).collect()),
            started_no_later: mean(told.iter().map(|(_, start, expected)| u8::from(start <= expected).into())),
        }
    }
}

#[derive(Serialize)]
pub struct Job<'a> {
    pub name: &'a str,
    /// Work outside the enabled namespaces has none.
    pub queue: Option<String>,
    pub submit: Seconds,
    pub start: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<Seconds>,
    pub end: Option<Seconds>,
    pub preemptions: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Queue {
    pub namespace: Name,
    pub name: Name,
    pub pool: Option<Name>,
    pub quota: Amounts,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Waits are those of the jobs that started, and the slowdown is that of the jobs that also ended.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub jobs: usize,
    pub started: usize,
    pub mean_wait: Option<Seconds>,
    pub p95_wait: Option<Seconds>,
    pub max_wait: Option<Seconds>,
    pub mean_bounded_slowdown: Option<f64>,
    pub utilization: Option<f64>,
    /// The resource that `utilization` is about.
    pub utilization_of: Option<String>,
    pub preemptions: usize,
}

#[derive(Clone, Copy)]
pub struct Seconds(pub Duration);

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if self.0.subsec_nanos() == 0 {
            out.serialize_u64(self.0.as_secs())
        } else {
            out.serialize_f64(self.0.as_secs_f64())
        }
    }
}

impl<'a> Report<'a> {
    pub fn new(outcome: &'a Outcome, with_forecasts: bool) -> Self {
        let period = usage::period(outcome);
        let mut jobs_by_queue: BTreeMap<&Id, Vec<&JobRun>> = outcome.queues.keys().map(|id| (id, Vec::new())).collect();
        for job in outcome.jobs.iter().filter(|job| has_queue(job)) {
            jobs_by_queue.entry(&job.queue).or_default().push(job);
        }

        // A refused job can name a queue that does not exist.
        let missing = QueueRun::default();
        let mut queues = Vec::new();
        for (id, jobs) in jobs_by_queue {
            let queue = outcome.queues.get(id).unwrap_or(&missing);
            queues.push(Queue {
                namespace: id.namespace.clone(),
                name: id.name.clone(),
                pool: queue.pool.clone(),
                quota: queue.quota.0.clone(),
                figures: Figures::new(&jobs, &[Group::of_queue(outcome, queue)], &period),
            });
        }
        let all = Figures::new(&Vec::from_iter(&outcome.jobs), &Group::all(outcome), &period);
        Self {
            jobs: outcome.jobs.iter().map(Job::new).collect(),
            queues,
            summary: Figures { preemptions: outcome.preemptions, ..all },
            duration: Seconds(period.end - period.start),
            forecasts: with_forecasts.then(|| Forecasts::new(&outcome.jobs)),
        }
    }
}

impl<'a> Job<'a> {
    fn new(job: &'a JobRun) -> Self {
        Self {
            name: &job.name,
            queue: has_queue(job).then(|| job.queue.to_string()),
            submit: Seconds(job.submit),
            start: job.start.map(Seconds),
            expected: job.expected.map(Seconds),
            end: job.end.map(Seconds),
            preemptions: job.preemptions,
            note: job.note.as_deref(),
        }
    }
}

impl Figures {
    fn new(jobs: &[&JobRun], groups: &[Group<'_>], period: &Range<Duration>) -> Self {
        let mut waits: Vec<_> = jobs.iter().filter_map(|job| Some(job.start?.saturating_sub(job.submit))).collect();
        waits.sort();
        let p95_rank = (waits.len() * 95).div_ceil(100);
        let (resource, utilization) = usage::utilization(groups, period).unzip();
        Self {
            jobs: jobs.len(),
            started: waits.len(),
            mean_wait: mean(waits.iter().map(Duration::as_secs_f64)).map(Duration::from_secs_f64).map(Seconds),
            p95_wait: waits[..p95_rank].last().copied().map(Seconds),
            max_wait: waits.last().copied().map(Seconds),
            mean_bounded_slowdown: mean(jobs.iter().filter_map(|job| bounded_slowdown(job))),
            utilization,
            utilization_of: resource.map(|key| key.to_string()),
            preemptions: jobs.iter().map(|job| job.preemptions).sum(),
        }
    }
}

fn has_queue(job: &JobRun) -> bool {
    !job.queue.name.is_empty()
}

fn bounded_slowdown(job: &JobRun) -> Option<f64> {
    let (start, end) = (job.start?, job.end?);
    let (wait_and_run, run) = (end.saturating_sub(job.submit), end.saturating_sub(start));
    Some(wait_and_run.div_duration_f64(run.max(SLOWDOWN_BOUND)).max(1.0))
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0, 0.0), |(count, sum), value| (count + 1, sum + value));
    (count > 0).then(|| sum / f64::from(count))
}
