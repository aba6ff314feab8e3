//! One quantity, measured in several rounds.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Unit {
    Micros,
    Millis,
    Seconds,
    Mebibytes,
    Cores,
    Percent,
    Count,
}

#[derive(Clone)]
pub struct Series {
    pub unit: Unit,
    rounds: Vec<f64>,
}

impl Series {
    /// Times are given in seconds, memory in bytes, and percentages as fractions.
    pub fn new(unit: Unit, rounds: impl IntoIterator<Item = f64>) -> Self {
        let scale = match unit {
            Unit::Micros => 1e6,
            Unit::Millis => 1e3,
            Unit::Mebibytes => 1.0 / 1_048_576.0,
            Unit::Percent => 100.0,
            Unit::Seconds | Unit::Cores | Unit::Count => 1.0,
        };
        let mut rounds: Vec<f64> = rounds.into_iter().map(|round| round * scale).collect();
        assert!(!rounds.is_empty(), "a figure needs at least one round");
        rounds.sort_by(f64::total_cmp);
        Self { unit, rounds }
    }

    pub fn median(&self) -> f64 {
        let count = self.rounds.len();
        f64::midpoint(self.rounds[(count - 1) / 2], self.rounds[count / 2])
    }

    pub fn range(&self) -> (f64, f64) {
        (self.rounds[0], self.rounds[self.rounds.len() - 1])
    }

    pub fn headline(&self) -> String {
        format!("{}{}", three_digits(self.median()), self.unit)
    }
}

/// By nearest rank.
pub fn percentile(samples: &[f64], fraction: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() as f64 * fraction).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

fn three_digits(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|bound| value.abs() < **bound).count();
    format!("{value:.decimals$}")
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        let (least, most) = self.range();
        if self.rounds.len() > 1 {
            write!(f, " ({}–{})", three_digits(least), three_digits(most))?;
        }
        Ok(())
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Micros => " µs",
            Self::Millis => " ms",
            Self::Seconds => " s",
            Self::Mebibytes => " MiB",
            Self::Cores => " cores",
            Self::Percent => "%",
            Self::Count => "",
        })
    }
}
