//! Resource-hours, of a queue or of a pool: against the budget, and by day.

use std::collections::BTreeMap;

use jiff::{Timestamp, ToSpan, tz::Offset};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{
        calendar::Period,
        history::History,
        queue::{Budget, Spending},
        time::Moment,
    },
    resources::limits::Limits,
};

const DAYS: i32 = 31;

#[derive(Serialize)]
pub struct Balance {
    pub resource: String,
    pub spent: f64,
    pub allowed: f64,
    per: Period,
    pub renews: Option<Moment>,
}

pub fn balances(budget: Option<&Budget>, spending: Option<&Spending>) -> Vec<Balance> {
    let Some(budget) = budget else { return Vec::new() };
    let mut balances = Vec::new();
    for (key, allowed) in Limits::from_quota(&budget.hours).0.iter() {
        balances.push(Balance {
            resource: key.to_string(),
            spent: spending.and_then(|it| it.spent.get(key.as_str())).copied().unwrap_or_default(),
            allowed: allowed.as_f64(),
            per: budget.per,
            renews: spending.map(|it| it.renews),
        });
    }
    balances
}

/// Columns for a chart of the last days, by the UTC calendar.
pub fn by_day(history: Option<&History>, now: Moment) -> Value {
    let today = Offset::UTC.to_datetime(Timestamp::from(now)).date();
    let days: Vec<_> = today.saturating_sub((DAYS - 1).days()).series(1.day()).take(DAYS as usize).collect();
    let mut hours = BTreeMap::new();
    for (date, key, used) in history.into_iter().flat_map(History::days) {
        if let Ok(day) = days.binary_search(&date) {
            hours.entry(key).or_insert_with(|| vec![0.0; days.len()])[day] += used;
        }
    }
    json!({"days": days, "hours": hours})
}
