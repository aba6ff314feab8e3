//! Holds a queue's or a pool's resource-hours against its budget.

use std::{fmt, time::Duration};

use super::{holder::Holder, meter::Meter};
use crate::{
    api::{
        calendar::{Period, date_of},
        history::History,
        time::Moment,
    },
    resources::{amounts::Key, quantity::Quantity},
    scheduler::scope::Scope,
};

const WARN_AT: f64 = 0.8;
/// Added to the time at which a limit is reached, so that rounding cannot leave it just short.
const MARGIN: Duration = Duration::from_millis(1);

/// One resource of a budget, in the present period.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    pub of: Scope,
    pub key: Key,
    pub hours: Quantity,
    pub per: Period,
    pub renews: Moment,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Level {
    Ample,
    Low,
    Spent,
}

#[derive(Clone, Debug)]
pub struct Balance {
    pub allowance: Allowance,
    pub used: f64,
}

/// Empty without a budget.
pub(super) fn balances(scope: &Scope, holder: &Holder<'_>, history: &History) -> Vec<Balance> {
    let (Some((per, budget)), today) = (holder.budget, date_of(holder.index.now())) else { return Vec::new() };
    let balance = |(key, hours): (&Key, Quantity)| Balance {
        allowance: Allowance { of: scope.clone(), key: key.clone(), hours, per, renews: per.renewal(today) },
        used: history.sum(key.as_str(), per.first_day(today), today),
    };
    budget.0.iter().map(balance).collect()
}

impl Balance {
    pub fn level(&self) -> Level {
        match self.allowance.hours.as_f64() {
            all if self.used >= all => Level::Spent,
            all if self.used >= all * WARN_AT => Level::Low,
            _ => Level::Ample,
        }
    }

    /// When its level changes, if usage goes on as it is.
    pub(super) fn changes_at(&self, meter: &Meter) -> Moment {
        let Allowance { key, hours, renews, .. } = &self.allowance;
        let limit = match self.level() {
            Level::Ample => hours.as_f64() * WARN_AT,
            Level::Low => hours.as_f64(),
            Level::Spent => return *renews,
        };
        let left = Duration::try_from_secs_f64((limit - self.used) / meter.rate.get(key).as_f64() * 3600.0);
        left.map_or(*renews, |left| (meter.history.through + left + MARGIN).min(*renews))
    }

    /// What its users should know. It has no figure that moves, so it costs no writes.
    pub fn warning(&self) -> Option<String> {
        let allowance = &self.allowance;
        match self.level() {
            Level::Ample => None,
            Level::Low => Some(format!(
                "{}% of {allowance} is spent; once all is, new work that needs {} waits until {}",
                WARN_AT * 100.0,
                allowance.key,
                allowance.renews
            )),
            Level::Spent => Some(format!(
                "{allowance} is spent, so new work that needs {} waits until {}; raise spec.budget to let it start sooner",
                allowance.key, allowance.renews
            )),
        }
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.of {
            Scope::Queue(_) => f.write_str("the queue's")?,
            Scope::Pool(name) => write!(f, "pool {name}'s")?,
        }
        write!(f, " budget of {} hours of {} a {}", self.hours, self.key, self.per.word())
    }
}
