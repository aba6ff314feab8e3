//! In an audit namespace: what would have waited, and for how long.
//!
//! The pods that still exist are played against the quota in order of arrival, each for as long as it really ran. That leaves
//! out priorities, gangs and pools, so it is an estimate. `stallgate simulate` runs the real scheduler.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;

use crate::{
    api::{
        meta::Id,
        time::{Moment, Span},
    },
    index::{Index, pods::Entry, records::Phase},
    resources::{amounts::Amounts, limits::Limits},
};

/// The pods of one Job, Deployment or gang that would have waited.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    pub work: String,
    pub pods: usize,
    /// These two are of the pod that would have fared worst.
    outcome: Outcome,
    longest_wait_seconds: u64,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome {
    Started,
    StillWaiting,
    /// It is larger than the quota.
    Refused,
}

struct Run<'a> {
    work: String,
    arrival: Moment,
    /// `None` while it runs.
    length: Option<Duration>,
    charge: &'a Amounts,
}

impl Held {
    pub fn words(&self) -> String {
        let wait = Span::about(Duration::from_secs(self.longest_wait_seconds));
        match self.outcome {
            Outcome::Started => wait.to_string(),
            Outcome::StillWaiting => format!("{wait} so far"),
            Outcome::Refused => "refused, as it is larger than the quota".into(),
        }
    }
}

/// The worst first.
pub fn would_have_waited(index: &Index, queue: &Id) -> Vec<Held> {
    let Some(quota) = index.catalog().queues.get(queue).map(|queue| &queue.quota) else { return Vec::new() };
    let mut pods: Vec<_> = index.all_pods().filter(|entry| entry.standing.queue == *queue).collect();
    pods.sort_by_key(|entry| entry.arrival_key());
    replay(quota, &pods.into_iter().map(run_of).collect::<Vec<_>>(), index.now())
}

fn run_of(entry: &Entry) -> Run<'_> {
    let pod = &entry.pod;
    let end = (pod.phase != Phase::Live).then(|| pod.details().finished.unwrap_or(pod.arrival));
    let length = end.map(|end| end.since(pod.arrival));
    Run { work: pod.owner_name(), arrival: pod.arrival, length, charge: &entry.standing.charge }
}

/// `runs` are in order of arrival.
fn replay(quota: &Limits, runs: &[Run<'_>], now: Moment) -> Vec<Held> {
    let (mut used, mut endless, mut clock) = (Amounts::default(), Amounts::default(), Moment::default());
    let (mut ends, mut held) =
        (BTreeSet::<(Moment, usize)>::new(), BTreeMap::<&str, (usize, (Outcome, Duration))>::new());
    for (at, run) in runs.iter().enumerate() {
        let result = if !quota.admits(run.charge) {
            (Outcome::Refused, Duration::ZERO)
        } else if !quota.less(&endless).admits(run.charge) {
            // What is in its way has not ended yet, so it blocks nobody.
            (Outcome::StillWaiting, now.since(run.arrival))
        } else {
            clock = clock.max(run.arrival);
            while !quota.less(&used).admits(run.charge)
                && let Some((end, ended)) = ends.pop_first()
            {
                used.subtract(runs[ended].charge);
                clock = clock.max(end);
            }
            used.add(run.charge);
            match run.length {
                Some(length) => drop(ends.insert((clock + length, at))),
                None => endless.add(run.charge),
            }
            (if clock > now { Outcome::StillWaiting } else { Outcome::Started }, clock.min(now).since(run.arrival))
        };
        if result != (Outcome::Started, Duration::ZERO) {
            let (pods, worst) = held.entry(&run.work).or_insert((0, result));
            (*pods, *worst) = (*pods + 1, result.max(*worst));
        }
    }
    let mut held = Vec::from_iter(held);
    held.sort_by_key(|(_, (_, worst))| Reverse(*worst));
    let row = |(work, (pods, (outcome, wait))): (&str, (usize, (Outcome, Duration)))| Held {
        work: work.to_owned(),
        pods,
        outcome,
        longest_wait_seconds: wait.as_secs(),
    };
    held.into_iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_pod_waits_for_those_before_it_to_end() {
        let cpus = |n: u32| from_value::<Amounts>(json!({"cpu": n})).unwrap();
        let at = |seconds| Moment::default() + Duration::from_secs(seconds);
        // Each pod is its work, its arrival, its length and its CPUs. The quota is 2, and the time is 100.
        for (case, pods, want) in [
            ("all fit", &[("a", 0, Some(50), 1), ("b", 1, None, 1), ("c", 50, Some(5), 1)][..], &[][..]),
            ("one after another", &[("a", 0, Some(10), 2), ("b", 4, Some(10), 2), ("b", 5, Some(1), 2)], &["b 2 15s"]),
            (
                "only as many end as must",
                &[("a", 0, Some(10), 1), ("a", 0, Some(30), 1), ("b", 0, None, 1)],
                &["b 1 10s"],
            ),
            (
                "past the present",
                &[("a", 0, Some(90), 2), ("a", 0, Some(90), 2), ("b", 80, Some(1), 1)],
                &["b 1 20s so far", "a 1 1m30s"],
            ),
            (
                "behind what still runs",
                &[("a", 0, None, 1), ("b", 60, Some(1), 2), ("c", 70, Some(1), 1)],
                &["b 1 40s so far"],
            ),
            (
                "too large",
                &[("a", 0, Some(50), 3), ("b", 1, Some(1), 2)],
                &["a 1 refused, as it is larger than the quota"],
            ),
        ] {
            let charges: Vec<_> = pods.iter().map(|pod| cpus(pod.3)).collect();
            let runs = pods.iter().zip(&charges).map(|((work, arrival, length, _), charge)| Run {
                work: (*work).to_owned(),
                arrival: at(*arrival),
                length: length.map(Duration::from_secs),
                charge,
            });
            let held = replay(&Limits(cpus(2)), &runs.collect::<Vec<_>>(), at(100));
            let rows: Vec<_> = held.iter().map(|it| format!("{} {} {}", it.work, it.pods, it.words())).collect();
            assert_eq!(rows, want, "{case}");
        }
    }
}
