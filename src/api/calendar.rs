//! Days, weeks and months in UTC.

use std::time::Duration;

use jiff::{ToSpan, civil::Date, tz::Offset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::Moment;

pub const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Period {
    Day,
    Week,
    Month,
}

pub fn date_of(moment: Moment) -> Date {
    Offset::UTC.to_datetime(moment.into()).date()
}

pub fn midnight(date: Date) -> Moment {
    Offset::UTC.to_timestamp(date.at(0, 0, 0, 0)).map_or(Moment::NEVER, Moment::from)
}

impl Period {
    /// The first day of the period that has `date` in it. A week begins on Monday.
    pub fn first_day(self, date: Date) -> Date {
        match self {
            Self::Day => date,
            Self::Week => date.saturating_sub(date.weekday().to_monday_zero_offset().days()),
            Self::Month => date.first_of_month(),
        }
    }

    /// When the period after that one begins.
    pub fn renewal(self, date: Date) -> Moment {
        let length = match self {
            Self::Day => 1.day(),
            Self::Week => 1.week(),
            Self::Month => 1.month(),
        };
        midnight(self.first_day(date).saturating_add(length))
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        for (period, now, first, renewal) in [
            (Period::Day, "2024-02-28T23:59:59Z", "2024-02-28", "2024-02-29T00:00:00Z"),
            (Period::Day, "2024-03-01T01:00:00+02:00", "2024-02-29", "2024-03-01T00:00:00Z"),
            (Period::Week, "2027-01-03T12:00:00Z", "2026-12-28", "2027-01-04T00:00:00Z"),
            (Period::Week, "2027-01-04T00:00:00Z", "2027-01-04", "2027-01-11T00:00:00Z"),
            (Period::Month, "2026-12-31T12:00:00Z", "2026-12-01", "2027-01-01T00:00:00Z"),
        ] {
            let date = date_of(now.parse().unwrap());
            assert_eq!([period.first_day(date).to_string(), period.renewal(date).to_string()], [first, renewal]);
        }
    }
}
