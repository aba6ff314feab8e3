//! Kubernetes quantities as exact integers.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const NANO: u128 = 1_000_000_000;
const DECIMAL: [(&str, i64); 10] =
    [("E", 18), ("P", 15), ("T", 12), ("G", 9), ("M", 6), ("k", 3), ("", 0), ("m", -3), ("u", -6), ("n", -9)];
const BINARY: [(&str, u32); 6] = [("Ei", 60), ("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];

/// Billionths of a unit, which is as fine as Kubernetes goes.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Quantity(u128);

impl Quantity {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(NANO);
    /// Where a parsed value saturates. It leaves room to add billions of them exactly, so every charge can be taken off again.
    const MAX: Self = Self(10u128.pow(29));

    pub fn units(n: u64) -> Self {
        Self(u128::from(n) * NANO)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn times(self, n: u32) -> Self {
        Self(self.0.saturating_mul(u128::from(n)))
    }

    /// Rounded down.
    pub fn percent(self, percent: u32) -> Self {
        Self(self.times(percent).0 / 100)
    }

    pub fn is_whole(self) -> bool {
        self.0.is_multiple_of(NANO)
    }

    /// For ratios and metrics, never for a decision about what fits.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / NANO as f64
    }
}

impl FromStr for Quantity {
    type Err = String;

    /// Follows apimachinery: rounds up to a billionth, and caps binary suffixes at the largest int64.
    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || format!("{} is not a quantity; write it like 2, 500m, 1.5Gi or 1e3", quoted(text));
        fn digits(text: &str) -> (&str, &str) {
            text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
        }
        let (whole, rest) = digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), digits);
        let shift = BINARY.iter().find(|(name, _)| *name == suffix).map(|(_, shift)| *shift);
        let exponent = match DECIMAL.iter().find(|(name, _)| *name == suffix) {
            _ if text.is_empty() => return Err(bad()),
            Some((_, exponent)) => *exponent,
            None if shift.is_some() => 0,
            None => suffix.strip_prefix(['e', 'E']).and_then(|n| n.parse::<i32>().ok()).ok_or_else(bad)?.into(),
        };
        let mut value = Self(nanos(whole, fraction, exponent, shift.unwrap_or(0))).min(Self::MAX);
        if shift.is_some() {
            value = value.min(Self::units(i64::MAX.unsigned_abs()));
        }
        if text.starts_with('-') && value != Self::ZERO {
            return Err(format!("{} is negative; a quantity must be zero or more", quoted(text)));
        }
        Ok(value)
    }
}

/// The start of outside text, escaped for a message.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}

/// `whole.fraction × 10^exponent × 2^shift` in billionths, rounded up and saturating, for any number of digits.
fn nanos(whole: &str, fraction: &str, exponent: i64, shift: u32) -> u128 {
    let digits = || whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0'));
    let length = whole.len() + fraction.len();
    let scale = exponent + 9 - fraction.len() as i64;
    let below = usize::try_from(-scale).unwrap_or(0);
    // Long multiplication of the digits below a billionth: only the carry, and whether anything was left, matter.
    let (mut carry, mut inexact) = (0, false);
    for digit in digits().rev().chain(std::iter::repeat(0)).take(below.min(length + 20)) {
        let product = (digit << shift) + carry;
        inexact |= !product.is_multiple_of(10);
        carry = product / 10;
    }
    digits()
        .take(length.saturating_sub(below))
        .fold(0u128, |sum, digit| sum.saturating_mul(10).saturating_add(digit))
        .saturating_mul(10u128.saturating_pow(u32::try_from(scale.clamp(0, 40)).unwrap_or(40)))
        .saturating_mul(1 << shift)
        .saturating_add(carry + u128::from(inexact))
}

impl fmt::Display for Quantity {
    /// Exact, with the largest suffix that keeps it so. Small numbers are counts, and stay plain.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_whole() && self.0 < 100_000 * NANO {
            return write!(f, "{}", self.0 / NANO);
        }
        let binary = BINARY.iter().filter(|_| self.0 / NANO < 1 << 63).map(|(name, shift)| (*name, NANO << shift));
        let decimal = DECIMAL.iter().map(|(name, exponent)| (*name, 10u128.pow((exponent + 9).unsigned_abs() as u32)));
        let exact = binary.chain(decimal).filter(|(_, unit)| self.0.is_multiple_of(*unit));
        let (name, unit) = exact.max_by_key(|(_, unit)| *unit).unwrap_or(("n", 1));
        write!(f, "{}{name}", self.0 / unit)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Read;
        impl de::Visitor<'_> for Read {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity such as 2, 500m or 1.5Gi")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.trim().parse().map_err(E::custom)
            }

            fn visit_u64<E>(self, n: u64) -> Result<Quantity, E> {
                Ok(Quantity::units(n))
            }

            fn visit_i64<E: de::Error>(self, n: i64) -> Result<Quantity, E> {
                self.visit_str(&n.to_string())
            }

            fn visit_f64<E: de::Error>(self, n: f64) -> Result<Quantity, E> {
                self.visit_str(&n.to_string())
            }
        }
        input.deserialize_any(Read)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    /// Not int-or-string, which would refuse `cpu: 0.5`.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "minimum": 0,
            "pattern": r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_apimachinery() {
        for line in include_str!("../../tests/data/accounting/quantities.jsonl").lines() {
            let case: serde_json::Value = serde_json::from_str(line).unwrap();
            let got = case["text"].as_str().unwrap().parse::<Quantity>();
            match case["value"].as_str() {
                None => assert!(got.unwrap_err().contains("is not a quantity"), "{line}"),
                Some(value) if value.starts_with('-') => assert!(got.unwrap_err().contains("negative"), "{line}"),
                Some(value) => {
                    let (whole, fraction) = value.split_once('.').unwrap_or((value, ""));
                    let want = format!("{whole}{fraction:0<9}").parse().unwrap_or(u128::MAX);
                    assert_eq!(got, Ok(Quantity(want).min(Quantity::MAX)), "{line}");
                }
            }
        }
    }

    #[test]
    fn long_and_extreme_input_rounds_up_or_saturates() {
        for (text, want) in [
            ("1.00000000000000000000000000000000000000000000000001", NANO + 1),
            ("0.0000000001Ki", 103),
            ("0.0009765625Ki", NANO),
            ("1e-2147483648", 1),
            ("1e2147483647", Quantity::MAX.0),
            ("0e2147483647", 0),
            ("100000000000000000000000000000000000000000000e-44", NANO),
        ] {
            assert_eq!(text.parse(), Ok(Quantity(want)), "{text}");
        }
    }

    #[test]
    fn prints_what_people_write() {
        for text in ["0", "1000", "1024", "1500m", "512Mi", "129M", "1536Mi", "1E", "1n", "100E"] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn bare_json_numbers_count() {
        assert_eq!(
            serde_json::from_str::<Vec<Quantity>>("[2, 0.1, 1e3]").unwrap(),
            [2 * NANO, NANO / 10, 1000 * NANO].map(Quantity)
        );
    }
}
