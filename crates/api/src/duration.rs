//! Durations in Go's syntax, with the extra unit `d` for days.

use std::{borrow::Cow, fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The durations that the API server accepts. The limits on digits keep each part under about 300 years.
const PATTERN: &str = "0|([0-9]{1,5}([.][0-9]+)?d|[0-9]{1,6}([.][0-9]+)?h|[0-9]{1,8}([.][0-9]+)?m\
                       |[0-9]{1,10}([.][0-9]+)?(s|ms|us|µs|ns))+";

const SECOND: u128 = 1_000_000_000;
const UNITS: [(&str, u128); 8] = [
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("µs", 1_000),
    ("ns", 1),
];

/// A length of time, such as `90s`, `1h30m` or `21d`. A day is 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration(std::time::Duration);

/// A [`Duration`], or `Never`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Period {
    /// The period never ends.
    #[default]
    Never,
    /// The period ends after this duration.
    After(Duration),
}

/// The error for a string that cannot be parsed as a duration.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write numbers with the units d, h, m, s or ms, such as 21d or 1h30m")]
pub struct DurationError(String);

impl Duration {
    /// Creates a duration from a number of seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(std::time::Duration::from_secs(seconds))
    }

    /// Returns the duration as the standard library's type.
    pub fn get(self) -> std::time::Duration {
        self.0
    }

    /// Returns the time that is this long after `start`, or `Timestamp::MAX` if that would overflow.
    pub fn after(self, start: Timestamp) -> Timestamp {
        SignedDuration::try_from(self.0).and_then(|length| start.checked_add(length)).unwrap_or(Timestamp::MAX)
    }
}

impl From<std::time::Duration> for Duration {
    fn from(length: std::time::Duration) -> Self {
        Self(length)
    }
}

impl FromStr for Duration {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        parse(text).map(Self).ok_or_else(|| DurationError(text.chars().take(64).collect()))
    }
}

fn parse(text: &str) -> Option<std::time::Duration> {
    if text == "0" {
        return Some(std::time::Duration::ZERO);
    }
    let in_number = |character: char| character.is_ascii_digit() || character == '.';
    let mut rest = text;
    let mut nanos = 0_u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !in_number(character))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let (_, unit_nanos) = UNITS.into_iter().find(|(name, _)| *name == unit)?;
        nanos = nanos.checked_add(to_nanos(number, unit_nanos)?)?;
        if tail.is_empty() {
            return Some(std::time::Duration::new(
                (nanos / SECOND).try_into().ok()?,
                (nanos % SECOND).try_into().ok()?,
            ));
        }
        rest = tail;
    }
}

/// Multiplies a decimal number such as `1.5` by `unit`, which is in nanoseconds, without floating-point error.
fn to_nanos(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let whole = if whole.is_empty() && !fraction.is_empty() { 0 } else { whole.parse::<u128>().ok()? };
    let mut digits = fraction.chars().rev().map(|digit| digit.to_digit(10));
    let fraction = digits.try_fold(0, |carry, digit| Some((u128::from(digit?) * unit + carry) / 10))?;
    whole.checked_mul(unit)?.checked_add(fraction)
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.as_nanos();
        if rest == 0 {
            return f.write_str("0s");
        }
        for (name, unit) in UNITS {
            if rest >= unit {
                write!(f, "{}{name}", rest / unit)?;
                rest %= unit;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Duration {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, DurationError> {
        text.parse()
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl TryFrom<String> for Period {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, DurationError> {
        if text == "Never" { Ok(Self::Never) } else { text.parse().map(Self::After) }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        match period {
            Period::Never => "Never".into(),
            Period::After(duration) => duration.into(),
        }
    }
}

fn schema(pattern: &str, forms: &str) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 32,
        "x-kubernetes-validations": [{
            "rule": format!("self.matches('^({pattern})$')"),
            "message": format!("write {forms} of up to 100 years in the units d, h, m, s or ms, such as 21d or 1h30m"),
        }],
    })
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schema(PATTERN, "a duration")
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schema(&format!("Never|{PATTERN}"), "Never, or a duration")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn durations_are_gos_with_days() {
        #[rustfmt::skip]
        let cases = [
            ("0", 0), ("90s", 90_000), ("1h30m", 5_400_000), ("21d", 1_814_400_000), ("1.5h", 5_400_000), (".5s", 500),
            ("1.s", 1000), ("1s1h", 3_601_000), ("250ms", 250), ("2000µs", 2),
        ];
        for (text, millis) in cases {
            assert_eq!(text.parse::<Duration>().unwrap().get().as_millis(), millis, "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "5", "h", "-1h", "1 h", "1w", "1H", "1h30", "1.2.3s", ".s", "Never", "999999999999999999999d"]
        {
            assert_eq!(text.parse::<Duration>(), Err(DurationError(text.into())));
        }
    }

    #[test]
    fn a_far_instant_saturates() {
        assert_eq!("99999999d".parse::<Duration>().unwrap().after(Timestamp::UNIX_EPOCH), Timestamp::MAX);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_the_schema_admits_parses_and_prints_as_itself(text in PATTERN) {
            let duration: Duration = text.parse().unwrap();
            prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        }

        #[test]
        fn any_text_that_is_read_prints_as_what_it_means(
            text in r"([0-9.]{0,22}(d|h|m|s|ms|us|µs|ns)?){0,4}|\PC{0,8}",
        ) {
            if let Ok(duration) = text.parse::<Duration>() {
                prop_assert_eq!(duration.to_string().parse(), Ok(duration));
                prop_assert!(duration.after(Timestamp::MAX) == Timestamp::MAX);
            }
        }
    }
}
