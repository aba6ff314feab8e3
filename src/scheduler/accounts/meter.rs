//! Turns one queue's usage over time into resource-hours.

use std::time::Duration;

use crate::{
    api::{
        calendar::{DAY, date_of, midnight},
        history::{History, first_day_kept},
        meta::Id,
        time::Moment,
    },
    index::{Index, records::Queue, stints::Stint},
    resources::{
        amounts::{Amounts, CLASS_SUFFIX, Key},
        limits::Limits,
    },
    scheduler::scope::usage_of,
};

/// Beside those of its budget.
const MOST_RESOURCES: usize = 16;
const HOUR: Duration = Duration::from_secs(3600);
/// The longest period of a budget. Older months are left to the status.
const KEPT_AT_HAND: Duration = DAY.saturating_mul(31);

#[derive(Debug)]
pub(super) struct Meter {
    pub(super) history: History,
    /// What the queue has been charged since `history.through`, of the resources that are counted.
    pub(super) rate: Amounts,
    /// When that last changed.
    pub(super) changed_at: Moment,
    half_life: Option<Duration>,
}

/// A pod can name any number of resources, so only those count that an administrator or a node has named too.
fn counted(index: &Index, queue: &Queue, used: &Amounts) -> Amounts {
    let pool = index.catalog().pool_of(queue).map(|pool| &pool.capacity.0);
    let is_known = |key: &Key| {
        let is_offered = key.is_device() && index.fleet().everything().allocatable.stated(key).is_some();
        matches!(key, Key::Cpu | Key::Memory | Key::Pods)
            || [Some(&queue.quota.0), pool].into_iter().flatten().any(|caps| caps.stated(key).is_some())
            || is_offered
            || key
                .as_str()
                .strip_suffix(CLASS_SUFFIX)
                .is_some_and(|class| index.catalog().device_classes.named(&class.into()).is_some())
    };
    let known = used.iter().filter(|(key, _)| is_known(key)).take(MOST_RESOURCES);
    let budgeted = used.iter().filter(|(key, _)| queue.budget.0.stated(key).is_some());
    known.chain(budgeted).map(|(key, quantity)| (key.clone(), quantity)).collect::<Amounts>().without_zeros()
}

fn half_life(index: &Index, queue: &Queue) -> Option<Duration> {
    Some(index.catalog().pool_of(queue)?.spec.usage_half_life?.0).filter(|it| !it.is_zero())
}

/// The weight that is left to what happened so long ago.
fn faded(ago: Duration, half_life: Duration) -> f64 {
    (-ago.div_duration_f64(half_life)).exp2()
}

impl Meter {
    /// Goes on from the stored history. The time since is worked out from the pods that run, and from `ended`.
    pub(super) fn open(index: &Index, id: &Id, queue: &Queue, ended: &[&Stint]) -> Self {
        let (now, usage) = (index.now(), usage_of(index, id));
        let mut history = queue.status.history.clone().unwrap_or(History { through: now, ..History::default() });
        history.forget_before(date_of(history.through.min(now).earlier_by(KEPT_AT_HAND)));
        let (since, half_life) = (history.through.max(midnight(first_day_kept(date_of(now)))), half_life(index, queue));
        let mut meter = Self { history, rate: Amounts::default(), changed_at: Moment::default(), half_life };
        if since < now {
            meter.fade_until(now);
            let (mut throughout, mut devices) = (Amounts::default(), usage.totals.used.clone());
            for entry in index.pods(&usage.running) {
                devices.subtract(&entry.standing.charge);
                match entry.charged_since() {
                    from if from <= since => throughout.add(&entry.standing.charge),
                    from => meter.count(&counted(index, queue, &entry.standing.charge), from, now),
                }
            }
            // A claim does not say since when it is held, so only those count that were held before too.
            throughout.add(&devices.floor(&queue.status.used));
            meter.count(&counted(index, queue, &throughout), since, now);
            for stint in ended {
                meter.count(&counted(index, queue, &stint.charge), stint.from.max(since), stint.until.min(now));
                meter.changed_at = meter.changed_at.max(stint.until);
            }
        }
        meter.update(index, id, queue);
        meter
    }

    /// Counts the time until now, and notes what the queue is charged from now on.
    pub(super) fn update(&mut self, index: &Index, id: &Id, queue: &Queue) {
        let (rate, since) = (counted(index, queue, &usage_of(index, id).totals.used), self.history.through);
        if since < index.now() {
            self.fade_until(index.now());
            let before = std::mem::take(&mut self.rate);
            self.count(&before, since, index.now());
            self.rate = before;
        }
        if rate != self.rate {
            (self.rate, self.changed_at) = (rate, index.now());
        }
        self.half_life = half_life(index, queue);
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
    pub(super) fn to_store(&mut self, stored: Option<&History>) -> History {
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
