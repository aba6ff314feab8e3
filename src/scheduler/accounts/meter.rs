//! Turns one queue's or pool's usage over time into resource-hours.

use std::time::Duration;

use super::holder::Holder;
use crate::{
    api::{
        calendar::{DAY, date_of, midnight},
        history::{History, first_day_kept},
        time::Moment,
    },
    index::stints::Stint,
    resources::{
        amounts::{Amounts, Key},
        limits::Limits,
    },
    scheduler::scope::{Scope, usage_of},
};

const HOUR: Duration = Duration::from_secs(3600);
/// The longest period of a budget. Older months are left to the status.
const KEPT_AT_HAND: Duration = DAY.saturating_mul(31);

#[derive(Debug)]
pub(super) struct Meter {
    pub(super) history: History,
    /// What has been charged since `history.through`, of the resources that are counted.
    pub(super) rate: Amounts,
    /// When that last changed.
    pub(super) changed_at: Moment,
    half_life: Option<Duration>,
}

/// The weight that is left to what happened so long ago.
fn faded(ago: Duration, half_life: Duration) -> f64 {
    (-ago.div_duration_f64(half_life)).exp2()
}

impl Meter {
    /// Goes on from the stored history. The time since is worked out from the pods that run, and from `ended`.
    pub(super) fn open(scope: &Scope, holder: &Holder<'_>, ended: &[&Stint]) -> Self {
        let (index, now, (stored, stored_use)) = (holder.index, holder.index.now(), holder.stored);
        let mut history = stored.cloned().unwrap_or(History { through: now, ..History::default() });
        history.forget_before(date_of(history.through.min(now).earlier_by(KEPT_AT_HAND)));
        let since = history.through.max(midnight(first_day_kept(date_of(now))));
        let mut meter =
            Self { history, rate: Amounts::default(), changed_at: Moment::default(), half_life: holder.half_life };
        if since < now {
            meter.fade_until(now);
            let (mut throughout, mut devices) = (Amounts::default(), holder.used.clone());
            for entry in scope.queues(index).into_iter().flat_map(|id| index.pods(&usage_of(index, id).running)) {
                devices.subtract(&entry.standing.charge);
                match entry.charged_since() {
                    from if from <= since => throughout.add(&entry.standing.charge),
                    from => meter.count(&holder.counted(&entry.standing.charge), from, now),
                }
            }
            // A claim does not say since when it is held, so only those count that were held before too.
            throughout.add(&devices.floor(stored_use));
            meter.count(&holder.counted(&throughout), since, now);
            for stint in ended {
                meter.count(&holder.counted(&stint.charge), stint.from.max(since), stint.until.min(now));
                meter.changed_at = meter.changed_at.max(stint.until);
            }
        }
        meter.update(holder);
        meter
    }

    /// Counts the time until now, and notes what is charged from now on.
    pub(super) fn update(&mut self, holder: &Holder<'_>) {
        let (rate, since, now) = (holder.counted(holder.used), self.history.through, holder.index.now());
        let before = std::mem::replace(&mut self.rate, rate);
        if since < now {
            self.fade_until(now);
            self.count(&before, since, now);
        }
        if before != self.rate {
            self.changed_at = now;
        }
        self.half_life = holder.half_life;
    }

    fn fade_until(&mut self, now: Moment) {
        let left = self.half_life.map_or(0.0, |half_life| faded(now.since(self.history.through), half_life));
        self.history.decayed.retain(|_, mean| {
            *mean *= left;
            mean.is_normal()
        });
        self.history.through = now;
    }

    /// Adds a charge that was held for some time before `history.through`.
    fn count(&mut self, charge: &Amounts, from: Moment, until: Moment) {
        if charge.is_empty() || from >= until {
            return;
        }
        let times = |factor: f64| charge.iter().map(move |(key, amount)| (key.to_string(), amount.as_f64() * factor));
        let mut start = from;
        while start < until {
            let date = date_of(start);
            let end = (midnight(date) + DAY).min(until);
            self.history.add(date, times(end.since(start).div_duration_f64(HOUR)));
            start = end;
        }
        if let Some(half_life) = self.half_life {
            let [early, late] = [from, until].map(|at| faded(self.history.through.since(at), half_life));
            times(late - early).for_each(|(key, more)| *self.history.decayed.entry(key).or_default() += more);
        }
    }

    /// The dominant share of `whole` that its decayed usage is by `now`.
    pub(super) fn past_share(&self, whole: &Limits, now: Moment) -> f64 {
        let Some(half_life) = self.half_life else { return 0.0 };
        let left = faded(now.since(self.history.through), half_life);
        let share = |(key, all): (&Key, f64)| {
            let before = self.history.decayed.get(key.as_str()).copied().unwrap_or_default();
            (before * left + self.rate.get(key).as_f64() * (1.0 - left)) / all
        };
        let sizes = whole.0.iter().map(|(key, all)| (key, all.as_f64())).filter(|(_, all)| *all > 0.0);
        sizes.map(share).fold(0.0, f64::max)
    }

    /// The history for the status: the stored one, with what has been counted since.
    pub(super) fn for_status(&mut self, stored: Option<&History>) -> History {
        let (mut all, now) = (self.history.clone(), self.history.through);
        for (month, keys) in stored.into_iter().flat_map(|stored| &stored.months) {
            all.months.entry(month.clone()).or_insert_with(|| keys.clone());
        }
        all.forget_before(first_day_kept(date_of(now)));
        // An older month stays at hand until the status has it.
        if let Some(stored) = stored {
            self.history.forget_before(date_of(stored.through.min(now).earlier_by(KEPT_AT_HAND)));
        }
        all.rounded()
    }
}
