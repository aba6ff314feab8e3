//! When a waiting unit can expect to start.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc, time::Duration};

use super::{
    Scheduler,
    scope::{Scope, usage_of},
    steps::Steps,
    trial::{Horizon, Misfit, Placement, Trial},
    unit::Unit,
};
use crate::{
    api::{queue::Recent, time::Moment},
    index::{Index, pods::PodKey},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Estimate {
    /// If the line moves as it has lately.
    Pace(Duration),
    /// If everything runs to its deadline, and nothing of higher priority arrives.
    Deadlines(Duration),
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Ending {
    Running(PodKey),
    /// The unit at this position of the line.
    Started(usize),
}

impl Scheduler {
    /// When the unit will have its quota: the sooner of two estimates, and none without a basis. It reads the whole queue.
    pub fn estimate(&mut self, index: &Index, unit: &Unit) -> Option<Estimate> {
        let (scope, mut steps) = (Scope::Queue(unit.queue.clone()), Steps::unlimited());
        let (queue, lines) = (index.catalog().queues.get(&unit.queue)?, self.backlog.lines(&unit.queue)?);
        let position = lines.units().position(|other| other.order == unit.order)?;
        let line: Vec<_> = lines.units().take(position + 1).filter(|other| queue.quota.admits(&other.cost)).collect();
        let mut trial = Trial::new(index, &scope, &self.throttle, &mut self.shortlists, &mut steps)?;
        match (by_pace(queue.status.recent.as_ref(), line.len(), index.now()), by_deadlines(&mut trial, &line)) {
            (Some(pace), Some(latest)) if latest < pace => Some(Estimate::Deadlines(latest)),
            (pace, latest) => pace.map(Estimate::Pace).or(latest.map(Estimate::Deadlines)),
        }
    }
}

fn by_pace(recent: Option<&Recent>, position: usize, now: Moment) -> Option<Duration> {
    let (pace, last) = recent.and_then(|recent| Some((recent.pace?.0, recent.last_release)))?;
    // A line that has stopped has no pace.
    let moving = now.since(last) <= pace.saturating_mul(10).max(Duration::from_secs(30));
    moving.then(|| pace.saturating_mul(u32::try_from(position).unwrap_or(u32::MAX)))
}

/// Lets time pass from one deadline to the next, and starts each unit of `line` as soon as it has its quota.
fn by_deadlines(trial: &mut Trial<'_>, line: &[&Arc<Unit>]) -> Option<Duration> {
    let (index, mut clock, mut ends) = (trial.index, Duration::ZERO, BinaryHeap::new());
    for entry in index.pods(&usage_of(index, &line.first()?.queue).running) {
        let end = entry.pod.deleting().or(entry.pod.details().ends_by).map(|end| end.since(index.now()));
        ends.extend(end.or(entry.pod.profile.deadline).map(|end| Reverse((end, Ending::Running(entry.key)))));
    }
    for (position, unit) in line.iter().enumerate() {
        while matches!(trial.fit_sums(unit, Horizon::Now), Err(Misfit::Quota(_))) {
            let Reverse((end, ending)) = ends.pop()?;
            clock = clock.max(end);
            match ending {
                Ending::Running(pod) => trial.stop(pod),
                Ending::Started(position) => trial.finish(line[position]),
            }
        }
        trial.start(unit, &Placement::default());
        let deadline = unit.first(index).and_then(|first| first.pod.profile.deadline);
        ends.extend(deadline.map(|deadline| Reverse((clock.saturating_add(deadline), Ending::Started(position)))));
    }
    // If the quota never held it back, something else does, and deadlines say nothing about that.
    (!clock.is_zero()).then_some(clock)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::{kind::Kind, names},
        index::{event::Event, object::Decoder},
    };

    /// The estimate for the last of `waiting` under a quota of 4 CPUs. Each pod is its CPUs and its deadline.
    fn estimate(
        running: &[(u32, Option<u64>)],
        waiting: &[(u32, Option<u64>)],
        paced: bool,
        now: u64,
    ) -> Option<Estimate> {
        let (mut index, now) = (Index::default(), Moment::default() + Duration::from_secs(now));
        let mut put =
            |kind, object: Value| index.apply(Event::Put(Decoder::default().decode(kind, &object.to_string()).0), now);
        let recent = json!({"medianWait": "0s", "longestWait": "0s", "pace": "20s", "lastRelease": Moment::default()});
        put(Kind::Namespace, json!({"metadata": {"name": "ml", "labels": {names::ENABLED: "true"}}}));
        let (spec, status) = (json!({"quota": {"cpu": 4}}), json!({"recent": paced.then_some(recent)}));
        put(Kind::Queue, json!({"metadata": {"name": "default", "namespace": "ml"}, "spec": spec, "status": status}));
        for (n, (cpus, deadline)) in running.iter().chain(waiting).enumerate() {
            let gates = (n >= running.len()).then(|| json!([{"name": names::GATE}]));
            let containers = json!([{"resources": {"requests": {"cpu": cpus}}}]);
            let spec = json!({"containers": containers, "activeDeadlineSeconds": deadline, "schedulingGates": gates});
            put(Kind::Pod, json!({"metadata": {"namespace": "ml", "uid": n.to_string()}, "spec": spec}));
        }
        let mut scheduler = Scheduler::for_questions(&index);
        let last = index.pod_by_uid(&(running.len() + waiting.len() - 1).to_string()).unwrap();
        let unit = scheduler.backlog.unit_of(last).unwrap().clone();
        scheduler.estimate(&index, &unit)
    }

    #[test]
    fn an_estimate_needs_a_basis() {
        let secs = Duration::from_secs;
        let line = [(4, Some(100)), (1, None)];
        let (timed, endless) = ([(2, Some(30)), (2, Some(50))], [(2, Some(30)), (2, None)]);

        assert_eq!(estimate(&timed, &line, false, 0), Some(Estimate::Deadlines(secs(150))));
        assert_eq!(estimate(&endless, &line, false, 0), None);
        assert_eq!(estimate(&endless, &line, true, 0), Some(Estimate::Pace(secs(40))));
        assert_eq!(estimate(&endless, &line, true, 201), None);
        assert_eq!(estimate(&[], &line[1..], false, 0), None);
    }
}
