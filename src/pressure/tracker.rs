//! The state of one node, from the run of its samples.

use std::{cmp::Reverse, fmt, time::Duration};

use super::{
    attribution::{Usage, is_self_inflicted},
    evidence::{Evidence, Finding},
    score::{self, Pressure},
    summary::{Psi, Sample},
};
use crate::api::{
    pressure_policy::{Gate, Percent, PressurePolicySpec},
    time::{Moment, Span},
};

/// With no new sample for this long, a node is Unknown.
pub const STALE_AFTER: Span = Span::seconds(120);
/// A state clears at this fraction of the threshold that set it.
pub const CLEAR_AT: f64 = 0.4;
/// `avg60` is smooth already. This only keeps one odd sample of CPU use from counting.
const PRESSURED_AFTER: Duration = Duration::from_secs(10);
/// Each new wording of a stall is a write to its Node. So it takes this long, and a reading that has moved by this factor.
const REQUOTE_AFTER: Duration = Duration::from_secs(30);
const REQUOTE_BEYOND: f64 = 1.25;
/// In polls.
const SLOWEST_REWORDING: u8 = 64;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, serde::Serialize)]
pub enum Verdict {
    Calm,
    Pressured,
    Stalled,
    Unknown,
}

impl Verdict {
    pub const ALL: [Self; 4] = [Self::Calm, Self::Pressured, Self::Stalled, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Calm => "Calm",
            Self::Pressured => "Pressured",
            Self::Stalled => "Stalled",
            Self::Unknown => "Unknown",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|verdict| verdict.as_str() == name)
    }

    /// The score of a node of which only the verdict is known.
    pub fn score(self) -> f64 {
        match self {
            Self::Calm => 8.0,
            Self::Pressured => 2.0,
            Self::Stalled => 0.0,
            Self::Unknown => score::MIDDLING,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Since when something has held on every sample.
#[derive(Clone, Copy, Debug, Default)]
struct Run(Option<Moment>);

impl Run {
    fn extend(&mut self, holds: bool, time: Moment) -> Option<Duration> {
        self.0 = holds.then(|| self.0.unwrap_or(time));
        self.0.map(|start| time.since(start))
    }
}

#[derive(Clone, Debug, Default)]
struct Runs {
    above: [Run; 3],
    clear: Run,
    pressured: Run,
    eased: Run,
    evidence: Evidence,
}

/// Where a reading stands against its threshold.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Level {
    /// Low enough for a state to clear.
    #[default]
    Clear,
    Raised,
    High,
}

impl Level {
    fn of(reading: f64, threshold: f64) -> Self {
        if reading > threshold {
            Self::High
        } else if reading > threshold * CLEAR_AT {
            Self::Raised
        } else {
            Self::Clear
        }
    }
}

/// What the last sample showed, whether or not that has lasted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// On the node's clock.
    pub time: Moment,
    /// The worst `full` reading that the gate counts.
    pub stall: Level,
    /// Its pressure over the last ten seconds.
    pub pressure: Level,
    is_short_of_memory: bool,
}

/// One resource's `full` reading, as the gate counts it.
#[derive(Clone, Copy, Debug)]
struct Arm {
    resource: &'static str,
    reading: f64,
    threshold: f64,
    /// Why the threshold is lower than the policy's.
    remark: &'static str,
}

impl Arm {
    fn is_above(&self) -> bool {
        self.reading > self.threshold
    }

    /// Whether words that quote `other` would mislead.
    fn has_moved_from(&self, other: &Self) -> bool {
        let (low, high) = (self.reading.min(other.reading), self.reading.max(other.reading));
        (self.resource, self.is_above()) != (other.resource, other.is_above())
            || high > (low * REQUOTE_BEYOND).max(low + 1.0)
    }

    /// The cause of a stall that goes on.
    fn still_stalled(&self, gate: &Gate) -> String {
        let (Self { resource, reading, threshold, remark }, window) = (self, gate.window);
        if self.is_above() {
            return format!("{resource}.full.{window} is now about {reading}%, above {}%{remark}", rounded(*threshold));
        }
        let (clear, time) = (rounded(threshold * CLEAR_AT), gate.clear_after);
        format!("{resource}.full.{window} is down to about {reading}%, and must stay at {clear}% or less for {time}")
    }
}

fn rounded(percent: f64) -> f64 {
    (percent * 1000.0).round() / 1000.0
}

/// What the gate makes of one sample.
struct Gated {
    /// If a resource has been over its threshold for the grace.
    cause: Option<String>,
    /// All have been clear for long enough.
    has_cleared: bool,
    /// `None` if the policy has no threshold.
    worst: Option<Arm>,
}

/// Runs are measured on the node's clock, and staleness on ours, so skew between the two does no harm.
#[derive(Clone, Debug)]
pub struct Tracker {
    /// The verdict, and its cause: a steady node's words do not change.
    verdict: Option<(Verdict, String)>,
    /// The reading that the cause quotes, unless that was inherited, and when it was worded.
    quoted: (Option<Arm>, Moment),
    runs: Runs,
    sample_time: Option<Moment>,
    heard: Moment,
    failure: Option<String>,
    /// How many polls in a row have failed in that way, and how many it takes to reword an Unknown verdict.
    failures_alike: u8,
    reword_after: u8,
    pub pressure: Option<Pressure>,
    /// The largest `full` reading that the gate counts.
    pub stall: f64,
    reading: Option<Reading>,
    /// Of the last sample, unless that was calm.
    usage: Option<Box<Usage>>,
}

impl Tracker {
    /// Starts from what the Node says, so that a restart reopens nothing.
    pub fn new(inherited: Option<(Verdict, String)>, now: Moment) -> Self {
        Self {
            verdict: inherited,
            quoted: (None, now),
            runs: Runs::default(),
            sample_time: None,
            heard: now,
            failure: None,
            failures_alike: 0,
            reword_after: 1,
            pressure: None,
            stall: 0.0,
            reading: None,
            usage: None,
        }
    }

    pub fn verdict(&self) -> Option<(Verdict, &str)> {
        self.verdict.as_ref().map(|(verdict, cause)| (*verdict, &**cause))
    }

    pub fn reading(&self) -> Option<Reading> {
        self.reading
    }

    /// What the node's pods used at the last sample, if that showed pressure.
    pub fn usage(&self) -> Option<&Usage> {
        self.usage.as_deref()
    }

    /// The same, if it showed a shortage of memory. The readings tell the cause of no other stall: they show who waits for the
    /// disk, and not who keeps it busy.
    pub fn shortage(&self) -> Option<&Usage> {
        self.usage().filter(|_| self.reading.is_some_and(|reading| reading.is_short_of_memory))
    }

    fn is(&self, verdict: Verdict) -> bool {
        self.verdict().is_some_and(|(have, _)| have == verdict)
    }

    pub fn observe(&mut self, sample: &Sample, policy: &PressurePolicySpec, cpus: Option<f64>, now: Moment) {
        self.failure = None;
        let time = sample.time;
        match self.sample_time.replace(time) {
            Some(last) if last == time => return,
            // Nothing is known of a gap, or across a clock that was set.
            Some(last) if time < last || time.since(last) > STALE_AFTER.0.max(now.since(self.heard) * 2) => {
                self.runs = Runs::default()
            }
            _ => {}
        }
        (self.heard, self.reword_after) = (now, 1);
        let (gate, limit) = (&policy.gate, policy.score.avoid_above.0);
        let finding = if gate.full.corroborate { self.runs.evidence.weigh(sample) } else { Finding::Inconclusive };
        let is_own = |reading: fn(&Psi) -> f64| gate.ignore_self_inflicted && is_self_inflicted(sample, reading);
        let counts_memory = finding.overrules().unwrap_or_else(|| !is_own(|psi| psi.some.avg60));
        let pressure = *self.pressure.insert(score::weighted(sample, policy, cpus, counts_memory));
        let high = self
            .runs
            .pressured
            .extend(pressure.weighted > limit, time)
            .is_some_and(|run| run >= PRESSURED_AFTER.min(gate.grace.0));
        let eased = self
            .runs
            .eased
            .extend(pressure.weighted <= limit * CLEAR_AT, time)
            .is_some_and(|run| run >= gate.clear_after.0);
        let mut latest = Reading { time, pressure: Level::of(pressure.recent, limit), ..Reading::default() };
        let Gated { cause: stall, has_cleared, worst } = self.gate(sample, gate, finding, &mut latest);
        let is_calm = latest.stall.max(latest.pressure) < Level::High && pressure.weighted <= limit * CLEAR_AT;
        (self.reading, self.usage) = (Some(latest), (!is_calm).then(|| Box::new(sample.usage.clone())));
        let Pressure { resource, reading, weighted, .. } = pressure;

        let next = if self.is(Verdict::Stalled) && !has_cleared {
            return self.requote(worst, gate, now);
        } else if let Some(cause) = stall {
            (Verdict::Stalled, cause)
        } else if high || (self.is(Verdict::Pressured) && !eased) {
            (
                Verdict::Pressured,
                format!(
                    "{resource}.some.avg60 was {reading:.1}%, a pressure of {weighted:.1}, above the limit of {limit}"
                ),
            )
        } else {
            (Verdict::Calm, "no sustained stall or pressure".to_owned())
        };
        if !self.is(next.0) {
            (self.verdict, self.quoted) = (Some(next), (worst, now));
        }
    }

    /// Keeps the cause of a stall current.
    fn requote(&mut self, worst: Option<Arm>, gate: &Gate, now: Moment) {
        let (Some(worst), (quoted, at)) = (worst, self.quoted) else { return };
        if now.since(at) >= REQUOTE_AFTER && quoted.is_none_or(|quoted| worst.has_moved_from(&quoted)) {
            (self.verdict, self.quoted) = (Some((Verdict::Stalled, worst.still_stalled(gate))), (Some(worst), now));
        }
    }

    fn gate(&mut self, sample: &Sample, gate: &Gate, finding: Finding, latest: &mut Reading) -> Gated {
        let window = gate.window;
        let is_own = is_self_inflicted(sample, |psi| psi.full.over(window));
        let arm = |resource, threshold: Option<Percent>, psi: &Psi| {
            let (threshold, reading) = threshold.map_or((0.0, 0.0), |threshold| (threshold.0, psi.full.over(window)));
            Arm { resource, reading, threshold, remark: "" }
        };
        let mut memory = arm("memory", gate.full.memory, &sample.memory);
        if !finding.overrules().unwrap_or(!(is_own && gate.ignore_self_inflicted)) {
            memory.reading = 0.0;
        } else if finding == Finding::Starved && memory.reading <= memory.threshold {
            (memory.threshold, memory.remark) = (memory.threshold * CLEAR_AT, ", with a pod starved of memory");
        }
        latest.is_short_of_memory = memory.reading > memory.threshold && (!is_own || finding == Finding::Starved);
        let arms = [memory, arm("io", gate.full.io, &sample.io), arm("cpu", gate.full.cpu, &sample.cpu)];

        let mut cause = None;
        self.stall = 0.0;
        for (Arm { resource, reading, threshold, remark }, run) in arms.into_iter().zip(&mut self.runs.above) {
            self.stall = self.stall.max(reading);
            latest.stall = latest.stall.max(Level::of(reading, threshold));
            if let Some(run) = run.extend(reading > threshold, sample.time).filter(|run| *run >= gate.grace.0) {
                let (threshold, seconds) = (rounded(threshold), run.as_secs());
                cause.get_or_insert_with(|| {
                    format!("{resource}.full.{window} was {reading}%, above {threshold}% for {seconds}s{remark}")
                });
            }
        }
        let clear_for = self.runs.clear.extend(latest.stall == Level::Clear, sample.time);
        let counted = arms.into_iter().filter(|arm| arm.threshold > 0.0 || arm.is_above());
        // Of equals the first, as in the cause.
        let worst = counted.min_by_key(|arm| Reverse(Level::of(arm.reading, arm.threshold)));
        Gated { cause, has_cleared: clear_for.is_some_and(|run| run >= gate.clear_after.0), worst }
    }

    /// A poll gave no sample. A badly stalled kubelet may stop answering, or leave PSI out, so a verdict stands until it is stale.
    pub fn miss(&mut self, why: String) {
        // The detail after the colon can differ with every poll.
        let is_alike = |cause: &str| cause.split(':').next() == why.split(':').next();
        let in_a_row = if self.failure.as_deref().is_some_and(is_alike) { self.failures_alike } else { 0 };
        self.failures_alike = in_a_row.saturating_add(1);
        match self.verdict() {
            None => self.forget(why.clone()),
            // Each new wording is a write to the Node, so a kubelet that fails in ever other ways gets ever fewer.
            Some((Verdict::Unknown, cause)) if !is_alike(cause) && self.failures_alike >= self.reword_after => {
                self.reword_after = (self.reword_after * 2).min(SLOWEST_REWORDING);
                self.forget(why.clone());
            }
            Some(_) => {}
        }
        self.failure = Some(why);
    }

    /// The node cannot be judged.
    pub fn forget(&mut self, why: String) {
        self.verdict = Some((Verdict::Unknown, why));
        (self.runs, self.pressure, self.stall) = (Runs::default(), None, 0.0);
        (self.reading, self.usage) = (None, None);
    }

    pub fn expire(&mut self, now: Moment, stale_after: Span) {
        if now.since(self.heard) >= stale_after.0 && !self.is(Verdict::Unknown) {
            let frozen = || format!("no new sample for {stale_after}: the time in the kubelet's Summary is frozen");
            self.forget(self.failure.clone().unwrap_or_else(frozen));
        }
    }

    /// The score of the last sample, and when that is stale.
    pub fn score_until(&self, stale_after: Span) -> Option<(f64, Moment)> {
        Some((self.pressure?.score, self.heard + stale_after.0))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{Verdict::*, *};

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    /// Feeds `(time, memory.full.avg10)` and gives the verdict after the last.
    fn after(tracker: &mut Tracker, samples: &[(u64, f64)]) -> Verdict {
        for (time, full) in samples {
            let sample = Sample {
                time: at(*time),
                memory: from_value(json!({"full": {"avg10": full}})).unwrap(),
                ..Sample::default()
            };
            tracker.observe(&sample, &PressurePolicySpec::default(), None, at(0));
        }
        tracker.verdict().unwrap().0
    }

    #[test]
    fn the_gate_turns_on_its_boundaries() {
        for (case, samples, want) in [
            ("a second short of the grace", &[(0, 9.0), (59, 9.0)][..], Calm),
            ("at the grace", &[(0, 9.0), (60, 9.0)], Stalled),
            ("at the threshold", &[(0, 5.0), (60, 5.0)], Calm),
            ("one dip starts the grace again", &[(0, 9.0), (30, 4.0), (40, 9.0), (90, 9.0)], Calm),
            ("a jump of the clock is no run", &[(0, 9.0), (3600, 9.0)], Calm),
            ("nor is a step back", &[(50, 9.0), (0, 9.0), (59, 9.0)], Calm),
            ("between the two levels", &[(0, 9.0), (60, 9.0), (70, 2.1), (170, 2.1)], Stalled),
            ("a second short of clearing", &[(0, 9.0), (60, 9.0), (70, 2.0), (99, 2.0)], Stalled),
            ("cleared", &[(0, 9.0), (60, 9.0), (70, 2.0), (100, 2.0)], Calm),
        ] {
            assert_eq!(after(&mut Tracker::new(None, at(0)), samples), want, "{case}");
        }
    }

    #[test]
    fn the_cause_of_a_stall_follows_its_reading_and_changes_seldom() {
        let causes = |full: &dyn Fn(u64) -> f64| {
            let (mut tracker, mut causes) = (Tracker::new(None, at(0)), Vec::new());
            for time in (0..600).step_by(5) {
                let memory = from_value(json!({"full": {"avg10": full(time)}})).unwrap();
                let sample = Sample { time: at(time), memory, ..Sample::default() };
                tracker.observe(&sample, &PressurePolicySpec::default(), None, at(time));
                causes
                    .extend(tracker.verdict.clone().filter(|(verdict, _)| *verdict == Stalled).map(|(_, cause)| cause));
            }
            causes.dedup();
            causes
        };
        let first = "memory.full.avg10 was 9%, above 5% for 60s";
        assert_eq!(causes(&|time| if time % 10 == 0 { 9.0 } else { 10.5 }), [first], "noise is no news");
        let later = [
            "memory.full.avg10 is now about 40%, above 5%",
            "memory.full.avg10 is down to about 3%, and must stay at 2% or less for 30s",
        ];
        assert_eq!(causes(&|time| [9.0, 40.0, 3.0][time as usize / 200]), [first, later[0], later[1]]);
        let swinging = causes(&|time| if time % 10 == 0 { 9.0 } else { 40.0 }).len();
        assert!((2..=600 / 30).contains(&swinging), "{swinging} writes");
    }

    #[test]
    fn an_inherited_stall_outlasts_failed_polls_until_it_is_stale() {
        let mut tracker = Tracker::new(Some((Stalled, "inherited".into())), at(0));
        assert_eq!(after(&mut tracker, &[(500, 0.0)]), Stalled);
        tracker.miss("timed out".into());
        tracker.expire(at(119), STALE_AFTER);
        assert_eq!(tracker.verdict(), Some((Stalled, "inherited")));
        tracker.expire(at(120), STALE_AFTER);
        assert_eq!(tracker.verdict(), Some((Unknown, "timed out")));
    }

    #[test]
    fn a_kubelet_that_fails_in_changing_ways_changes_its_words_seldom() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut tracker, mut changes) = (Tracker::new(None, at(0)), 0);
        for _ in 0..10_000 {
            let before = tracker.verdict.clone();
            tracker.miss(["timed out", "no PSI", "refused"][random.usize(..3)].into());
            changes += usize::from(tracker.verdict != before);
        }
        assert!((2..=6).contains(&changes), "{changes} writes");
        (0..SLOWEST_REWORDING).for_each(|_| tracker.miss("answered 401".into()));
        assert_eq!(tracker.verdict(), Some((Unknown, "answered 401")));
    }

    #[test]
    fn the_score_falls_evenly_and_ignores_throttling() {
        let score = |avg10: f64, avg60: f64, cores: f64| {
            let cpu = from_value(json!({"some": {"avg10": avg10, "avg60": avg60, "avg300": avg60}})).unwrap();
            let sample = Sample { cpu, usage: Usage { cores: Some(cores), ..Usage::default() }, ..Sample::default() };
            score::pressure(&sample, &PressurePolicySpec::default(), Some(10.0)).score.round()
        };
        assert_eq!([0.0, 15.0, 30.0, 90.0].map(|reading| score(reading, reading, 9.0)), [10.0, 5.0, 0.0, 0.0]);
        assert_eq!([4.0, 5.5, 7.0].map(|cores| score(30.0, 30.0, cores)), [10.0, 5.0, 0.0]);
        assert_eq!((score(3.0, 3.0, 9.0), score(42.0, 3.0, 9.0)), (9.0, 6.0), "a surge adds to the penalty");
    }
}
