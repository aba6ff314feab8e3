//! The numbers, durations and dates in the cells of a CSV trace. An error reads on from the cell's text.

use std::{fmt, time::Duration};

use jiff::{SignedDuration, SpanRelativeTo, Timestamp, civil::DateTime, tz::Offset};

use crate::resources::{amounts::Key, quantity::Quantity};

/// A hundred years, which leaves room for Unix times.
const MOST_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;
/// No trace lasts 30 years, so a larger submit time counts from 1970.
const LEAST_UNIX_TIME: Duration = Duration::from_secs(1_000_000_000);

/// What a submit time counts from. All but an offset are given as the time since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    Offset,
    UnixTime,
    DateWithZone,
    DateWithoutZone,
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Offset => "a time from the start",
            Self::UnixTime => "a Unix time",
            Self::DateWithZone => "a date with a time zone",
            Self::DateWithoutZone => "a date with no time zone",
        })
    }
}

pub fn seconds(seconds: f64) -> Result<Duration, String> {
    if seconds > MOST_SECONDS {
        return Err("is over 100 years; times are in seconds".into());
    }
    Duration::try_from_secs_f64(seconds).map_err(|_| "is not a time of zero or more".into())
}

/// How one file's cells are read.
#[derive(Clone, Copy)]
pub struct Cells {
    /// Spreadsheets that separate with semicolons write a thousand as 1.000.
    pub dot_may_group: bool,
}

impl Cells {
    pub fn submit(self, text: &str) -> Result<(Duration, Clock), String> {
        if !looks_like_a_date(text) {
            let time = self.duration(text)?;
            return Ok((time, if time >= LEAST_UNIX_TIME { Clock::UnixTime } else { Clock::Offset }));
        }
        let year_first = text.bytes().take_while(u8::is_ascii_digit).count() == 4;
        if !year_first {
            return Err(
                "does not start with the year, so day and month are ambiguous; write it like 2024-03-01 09:30:00"
                    .into(),
            );
        }
        let iso = text.replacen('/', "-", 2).replace(" UTC", "Z");
        let with_zone = iso.parse::<Timestamp>().map(|time| (time, Clock::DateWithZone));
        let without_zone = |_| Ok((Offset::UTC.to_timestamp(iso.parse::<DateTime>()?)?, Clock::DateWithoutZone));
        let (time, clock) = with_zone
            .or_else(without_zone)
            .map_err(|_: jiff::Error| "is not a date; write it like 2024-03-01 09:30:00")?;
        Ok((Duration::try_from(time.as_duration()).map_err(|_| "is before 1970")?, clock))
    }

    /// Seconds, `1h30m`, `1:30:00`, or Slurm's `2-01:30:00`.
    pub fn duration(self, text: &str) -> Result<Duration, String> {
        if text.matches(':').count() == 1 {
            return Err("could be hours and minutes, or minutes and seconds; write it like 1:30:00 or 1h30m".into());
        }
        let text = self.with_plain_number(text)?.to_lowercase();
        if let Ok(number) = text.parse() {
            return seconds(number);
        }
        let text = match text.split_once('-') {
            Some((days, clock)) if !days.is_empty() && clock.contains(':') => format!("{days}d {clock}"),
            _ => text,
        };
        let in_full = |span: jiff::Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
        let duration: SignedDuration =
            text.parse().and_then(in_full).map_err(|_| "is not a duration; write seconds, 1h30m or 1:30:00")?;
        seconds(duration.as_secs_f64())
    }

    pub fn limit(self, text: &str) -> Result<Option<Duration>, String> {
        if ["-", "-1", "none", "unlimited", "n/a", "na", "null"].contains(&&*text.to_lowercase()) {
            return Ok(None);
        }
        Ok(Some(self.duration(text)?).filter(|limit| !limit.is_zero()))
    }

    pub fn priority(self, text: &str) -> Result<i32, String> {
        let number = self.with_plain_number(text)?;
        // A column with gaps is often saved as decimals.
        number.trim_end_matches(".0").parse().map_err(|_| "is not a whole number that fits a pod's priority".into())
    }

    pub fn quantity(self, text: &str, key: &Key) -> Result<Quantity, String> {
        let plain = self.with_plain_number(text)?.replace(' ', "");
        // The quantity parser follows Kubernetes, which reads a suffix alone as zero.
        let parsed = plain.parse::<Quantity>().ok().filter(|_| plain.contains(|c: char| c.is_ascii_digit()));
        let quantity = parsed.ok_or("is not a quantity of zero or more; write it like 2, 500m or 1.5Gi")?;
        if *key == Key::Memory && quantity > Quantity::ZERO && quantity < Quantity::units(1 << 20) {
            return Err("is under 1Mi, as a bare number means bytes; give the unit, like 512Mi or 16Gi".into());
        }
        Ok(quantity)
    }

    /// Rewrites the number that `text` starts with to have a decimal point and no thousands separators.
    fn with_plain_number(self, text: &str) -> Result<String, String> {
        let is_mark = |c: char| ['.', ',', '\'', ' ', '\u{a0}', '\u{202f}'].contains(&c);
        let after_number = text.trim_start_matches(|c: char| c.is_ascii_digit() || is_mark(c));
        let number = text[..text.len() - after_number.len()].trim_end_matches(is_mark);
        let rest = &text[number.len()..];

        let marks: Vec<_> = number.chars().filter(|c| is_mark(*c)).collect();
        let parts: Vec<_> = number.split(is_mark).collect();
        let is_grouped = |parts: &[&str], marks: &[char]| {
            let starts_well = (1..=3).contains(&parts[0].len()) && !parts[0].starts_with('0');
            starts_well && parts[1..].iter().all(|part| part.len() == 3) && marks.iter().all(|mark| *mark == marks[0])
        };
        let Some((&last_mark, other_marks)) = marks.split_last() else { return Ok(text.to_owned()) };
        let (whole, fraction) = (&parts[..marks.len()], parts[marks.len()]);

        let as_thousands = is_grouped(&parts, &marks) && (marks != ['.'] || self.dot_may_group);
        let as_decimal = ['.', ','].contains(&last_mark)
            && (other_marks.is_empty() || (!other_marks.contains(&last_mark) && is_grouped(whole, other_marks)));
        match (as_thousands, as_decimal) {
            (true, true) => Err(format!(
                "is ambiguous: it could be {} or {}.{fraction}; write it without a thousands separator, or with another number of decimals",
                parts.concat(),
                whole.concat()
            )),
            (true, false) => Ok(parts.concat() + rest),
            (false, true) => Ok(format!("{}.{fraction}{rest}", whole.concat())),
            (false, false) => Ok(text.to_owned()),
        }
    }
}

/// Whether it starts with three numbers that `-`, `/` or `.` join, and that are not thousands.
fn looks_like_a_date(text: &str) -> bool {
    let day = text.split([' ', 'T']).next().unwrap_or_default();
    let parts: Vec<_> = day.split(['-', '/', '.']).collect();
    parts.len() == 3 && parts[1].len() <= 2 && parts.iter().all(|part| part.parse::<u16>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMAS: Cells = Cells { dot_may_group: false };
    const SEMICOLONS: Cells = Cells { dot_may_group: true };

    #[test]
    fn a_duration_may_be_written_in_many_ways() {
        let forms = ["5400", "5400.0", "5400,0", "5 400", "5,400.00", "5.400,00", "5.4E+03", "1h30m", "1H 30M", "1,5h"];
        for text in forms.into_iter().chain(["90 min", "1:30:00", "01:30:00", "0-01:30:00", "PT1H30M"]) {
            assert_eq!(COMMAS.duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        for text in ["2-01:00:00", "49:00:00", "2d1h"] {
            assert_eq!(COMMAS.duration(text), Ok(Duration::from_secs(49 * 3600)), "{text}");
        }
        assert_eq!(SEMICOLONS.duration("1.000.000"), Ok(Duration::from_secs(1_000_000)));
        assert_eq!(COMMAS.duration("1.500"), Ok(Duration::from_millis(1500)));
        assert_eq!(SEMICOLONS.duration("0,500"), Ok(Duration::from_millis(500)));
    }

    #[test]
    fn what_is_ambiguous_or_no_time_is_refused() {
        assert!(SEMICOLONS.duration("1.500").unwrap_err().contains("1500 or 1.500"));
        for text in ["1,500", "1:30", "-5", "-1h", "NaN", "inf", "1e30", "1 month", "1,2,3", ",", "é", "1 2"] {
            assert!(COMMAS.duration(text).is_err(), "{text}");
        }
        for text in ["01/02/2024 10:00", "1.2.2024", "2024-13-01", "1969-01-01"] {
            assert!(COMMAS.submit(text).is_err(), "{text}");
        }
    }
}
