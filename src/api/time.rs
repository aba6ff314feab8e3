//! Points in time and durations. Arithmetic saturates, so no outside value can overflow it.

use std::{borrow::Cow, fmt, ops::Add, str::FromStr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(from = "Timestamp", into = "Timestamp")]
pub struct Moment(i64);

impl Moment {
    /// The last second of the year 9000, which still prints and parses.
    pub const NEVER: Self = Self(221_876_927_999_000_000);

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    /// No earlier than the epoch.
    pub fn earlier_by(self, time: Duration) -> Self {
        Self::default() + self.since(Self::default()).saturating_sub(time)
    }

    /// As Kubernetes stores its own times.
    pub fn whole_seconds(self) -> Self {
        Self(self.0 - self.0.rem_euclid(1_000_000))
    }

    pub fn unix_seconds(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(later.as_micros()).unwrap_or(i64::MAX))).min(Self::NEVER)
    }
}

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self(time.as_microsecond())
    }
}

impl From<Moment> for Timestamp {
    fn from(moment: Moment) -> Self {
        Self::from_microsecond(moment.0).unwrap_or(Self::MAX)
    }
}

impl FromStr for Moment {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<Timestamp>().map(Self::from)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from(*self).fmt(f)
    }
}

impl JsonSchema for Moment {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// A duration as users write it: `90s`, `5m`, `1h30m`.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// Rounded down for reading: to seconds under an hour, to minutes above.
    pub fn about(duration: Duration) -> Self {
        let seconds = duration.as_secs();
        Self::seconds(if seconds < 3600 { seconds } else { seconds - seconds % 60 })
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.bytes().all(|b| b.is_ascii_digit() || b".hms".contains(&b));
        let parsed = text.parse::<SignedDuration>().ok().filter(|_| plain);
        let millis = parsed.and_then(|duration| u64::try_from(duration.as_millis()).ok());
        millis
            .map(|millis| Self(Duration::from_millis(millis)))
            .ok_or_else(|| format!("{:?} is not a duration; write it like 90s, 5m or 1h30m", super::one_line(text, 40)))
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, millis) = (self.0.as_secs(), u64::from(self.0.subsec_millis()));
        if seconds == 0 && millis == 0 {
            return f.write_str("0s");
        }
        [(seconds / 3600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s"), (millis, "ms")]
            .iter()
            .filter(|(n, _)| *n > 0)
            .try_for_each(|(n, unit)| write!(f, "{n}{unit}"))
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "minLength": 2,
            "maxLength": 40,
            "pattern": r"^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print() {
        for (text, millis, printed) in [
            ("90s", 90_000, "1m30s"),
            ("1h30m", 5_400_000, "1h30m"),
            ("0s", 0, "0s"),
            ("250ms", 250, "250ms"),
            ("1.5h", 5_400_000, "1h30m"),
            ("999999h9999999m", 4_199_996_340_000, "1166665h39m"),
        ] {
            let span: Span = text.parse().unwrap();
            assert_eq!((span.0.as_millis(), span.to_string().as_str()), (millis, printed), "{text}");
        }
        for bad in ["", "5", "-5s", "1d", "5 m", "PT5M", "s", "5s ago", "99999999999999999999h"] {
            assert!(bad.parse::<Span>().unwrap_err().contains("write it like"), "{bad}");
        }
    }

    #[test]
    fn the_end_of_time_survives_a_round_trip() {
        let end = Moment::default() + Duration::MAX;
        assert_eq!(end.to_string().parse::<Moment>().unwrap(), Moment::NEVER);
    }
}
