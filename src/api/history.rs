//! A queue's resource-hours, as its status stores them.

use std::collections::BTreeMap;

use jiff::{ToSpan, civil::Date};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::Moment;

/// Whole months, before the present one.
const MONTHS_KEPT: i32 = 13;

/// By quota key, in that key's own unit: cores, bytes or devices.
pub type Hours = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct History {
    /// All usage until then is counted here, and none after.
    pub through: Moment,
    /// For each month, such as 2026-01, and each resource: its hours on each day from the first, in UTC.
    pub months: BTreeMap<String, BTreeMap<String, Vec<f64>>>,
    /// The hours of each resource since counting began.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub total: Hours,
    /// Its mean usage, in which the past fades by its Pool's usageHalfLife.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub decayed: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Departed {
    /// The Queue's namespace.
    pub namespace: String,
    /// Its name.
    pub queue: String,
    /// Its uid. Empty in the entry that sums those for which there is no more room.
    pub uid: String,
    /// Its resource-hours.
    pub history: History,
}

pub fn month_of(date: Date) -> String {
    format!("{:04}-{:02}", date.year(), date.month())
}

fn position(date: Date) -> usize {
    usize::from(date.day().unsigned_abs()) - 1
}

/// The oldest day that is still kept on `today`.
pub fn first_day_kept(today: Date) -> Date {
    today.first_of_month().saturating_sub(MONTHS_KEPT.months())
}

/// To seven digits, which keeps a status short.
pub fn rounded(number: f64) -> f64 {
    format!("{number:.6e}").parse().unwrap_or(number)
}

impl History {
    pub fn add(&mut self, date: Date, hours: impl Iterator<Item = (String, f64)>) {
        let (month, day) = (self.months.entry(month_of(date)).or_default(), position(date));
        for (key, hours) in hours {
            *self.total.entry(key.clone()).or_default() += hours;
            let days = month.entry(key).or_default();
            days.resize(days.len().max(day + 1), 0.0);
            days[day] += hours;
        }
    }

    /// The hours of one resource on the days from `first` to `last`.
    pub fn sum(&self, key: &str, first: Date, last: Date) -> f64 {
        let mut sum = 0.0;
        for month in first.first_of_month().series(1.month()).take_while(|month| *month <= last) {
            let days = self.months.get(&month_of(month)).and_then(|keys| keys.get(key)).map_or(&[][..], Vec::as_slice);
            let (from, to) = (position(first.max(month)), position(last.min(month.last_of_month())));
            sum += days.iter().take(to + 1).skip(from).sum::<f64>();
        }
        sum
    }

    /// Each day and resource that has hours.
    pub fn days(&self) -> impl Iterator<Item = (Date, &str, f64)> {
        let months =
            self.months.iter().filter_map(|(month, keys)| Some((format!("{month}-01").parse::<Date>().ok()?, keys)));
        let of_key = |first: Date, key, days: &Vec<f64>| {
            let dated = first.series(1.day()).zip(days.clone()).filter(|(_, hours)| *hours > 0.0);
            dated.map(move |(date, hours)| (date, key, hours))
        };
        months.flat_map(move |(first, keys)| keys.iter().flat_map(move |(key, days)| of_key(first, key.as_str(), days)))
    }

    pub fn forget_before(&mut self, date: Date) {
        self.months = self.months.split_off(&month_of(date));
    }

    pub fn rounded(mut self) -> Self {
        let days = self.months.values_mut().flat_map(BTreeMap::values_mut).flatten();
        days.chain(self.total.values_mut()).chain(self.decayed.values_mut()).for_each(|it| *it = rounded(*it));
        self
    }
}
