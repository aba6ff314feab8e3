//! When a waiting unit can expect to start.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use crate::{
    api::{queue::Recent, time::Moment},
    resources::{amounts::Amounts, limits::Limits},
};

/// A unit and how long it may run: what is left of that, for one that has started.
#[derive(Clone, Debug)]
pub struct Work {
    pub cost: Amounts,
    pub runs_for: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Estimate {
    /// If the line moves as it has lately.
    Pace(Duration),
    /// If everything runs to its deadline, and nothing of higher priority arrives.
    Deadlines(Duration),
}

/// `line` ends with the unit in question. Gives the sooner of the two estimates, and none without a basis.
pub fn estimate(
    quota: &Limits,
    running: &[Work],
    line: &[Work],
    recent: Option<&Recent>,
    now: Moment,
) -> Option<Estimate> {
    match (by_pace(recent, line.len(), now), by_deadlines(quota, running, line)) {
        (Some(pace), Some(latest)) if latest < pace => Some(Estimate::Deadlines(latest)),
        (pace, latest) => pace.map(Estimate::Pace).or(latest.map(Estimate::Deadlines)),
    }
}

fn by_pace(recent: Option<&Recent>, position: usize, now: Moment) -> Option<Duration> {
    let (pace, last) = recent.and_then(|recent| Some((recent.pace?.0, recent.last_release)))?;
    // A line that has stopped has no pace.
    let moving = now.since(last) <= pace.saturating_mul(10).max(Duration::from_secs(30));
    moving.then(|| pace.saturating_mul(u32::try_from(position).unwrap_or(u32::MAX)))
}

fn by_deadlines(quota: &Limits, running: &[Work], line: &[Work]) -> Option<Duration> {
    let all: Vec<_> = running.iter().chain(line).collect();
    let (mut used, mut clock, mut ends) = (Amounts::default(), Duration::ZERO, BinaryHeap::new());
    for (index, work) in all.iter().enumerate() {
        while index >= running.len() && !quota.less(&used).admits(&work.cost) {
            let Reverse((end, ended)): Reverse<(Duration, usize)> = ends.pop()?;
            clock = clock.max(end);
            used.subtract(&all[ended].cost);
        }
        used.add(&work.cost);
        ends.extend(work.runs_for.map(|span| Reverse((clock.saturating_add(span), index))));
    }
    // If the quota never held it back, something else does, and deadlines say nothing about that.
    (!clock.is_zero()).then_some(clock)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::time::Span,
        resources::{amounts::Key, quantity::Quantity},
    };

    #[test]
    fn an_estimate_needs_a_basis() {
        let secs = Duration::from_secs;
        let cpu = |n| Amounts::from_iter([(Key::Cpu, Quantity::units(n))]);
        let work = |n, span: Option<u64>| Work { cost: cpu(n), runs_for: span.map(secs) };
        let (quota, start) = (Limits(cpu(4)), Moment::default());
        let recent = Recent {
            median_wait: Span::default(),
            longest_wait: Span::default(),
            pace: Some(Span::seconds(20)),
            last_release: start,
        };
        let line = [work(4, Some(100)), work(1, None)];
        let (timed, endless) = ([work(2, Some(30)), work(2, Some(50))], [work(2, Some(30)), work(2, None)]);

        assert_eq!(estimate(&quota, &timed, &line, None, start), Some(Estimate::Deadlines(secs(150))));
        assert_eq!(estimate(&quota, &endless, &line, None, start), None);
        assert_eq!(estimate(&quota, &endless, &line, Some(&recent), start), Some(Estimate::Pace(secs(40))));
        assert_eq!(estimate(&quota, &endless, &line, Some(&recent), start + secs(201)), None);
        assert_eq!(estimate(&quota, &[], &line[1..], None, start), None);
    }
}
