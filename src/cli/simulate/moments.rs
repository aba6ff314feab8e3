//! Which moments of a run the dashboard can show.

use std::{ops::Range, time::Duration};

const MOST_MOMENTS: u64 = 300;
const FEWEST_MOMENTS: u64 = 20;
/// Each moment keeps a status of every busy queue, so a run of many queues gets fewer.
const MOST_STATUSES: u64 = 60_000;
/// In seconds. A leader writes a status at most every five.
const ROUND_STEPS: [u64; 12] = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600];
const DAY: u64 = 86_400;

/// Evenly spaced and round, from no later than the start of `period` until its end or just after. There are at least two.
pub fn choose(period: Range<Duration>, queues: usize) -> Vec<Duration> {
    let most = (MOST_STATUSES / (queues as u64).max(1)).clamp(FEWEST_MOMENTS, MOST_MOMENTS);
    let (from, until) = (period.start.as_secs(), period.end.as_secs_f64().ceil() as u64);
    let shortest = (until - from).div_ceil(most);
    let step = ROUND_STEPS.into_iter().find(|step| *step >= shortest).unwrap_or(shortest.next_multiple_of(DAY / 2));
    let (first, last) = (from / step, until.div_ceil(step));
    (first..=last.max(first + 1)).map(|n| Duration::from_secs(n * step)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_cover_the_run_in_round_steps() {
        for (from, until, queues, step, count) in [
            (0, 0, 0, 10, 2),
            (0, 5 * 3600, 2, 60, 301),
            (65, 95, 2, 10, 5),
            (0, 5 * 3600, 1000, 300, 61),
            (0, 365 * DAY, 1, 36 * 3600, 245),
        ] {
            let moments = choose(Duration::from_secs(from)..Duration::from_secs(until), queues);
            assert_eq!(((moments[1] - moments[0]).as_secs(), moments.len()), (step, count), "{from}..{until}");
            assert!(moments[0].as_secs() <= from && moments[count - 1].as_secs() >= until);
        }
    }
}
