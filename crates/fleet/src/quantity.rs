//! Kubernetes quantities (`100m`, `1.5Gi`, `1e3`), in exact integer arithmetic.

use std::{ops::Add, str::FromStr};

/// An amount in thousandths of a unit, which is the precision that the API server stores. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(i128);

/// The error for a string that is not a valid quantity.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a number with an optional suffix, such as 500m, 2 or 1Gi")]
pub struct QuantityError(String);

impl Quantity {
    /// The amount in thousandths.
    pub fn millis(self) -> i64 {
        clamp(self.0)
    }

    /// The amount in whole units, rounded away from zero.
    pub fn units(self) -> i64 {
        clamp(self.0 / 1000 + (self.0 % 1000).signum())
    }
}

/// Converts `amount` to the nearest `i64`.
pub(crate) fn clamp(amount: i128) -> i64 {
    i64::try_from(amount).unwrap_or(if amount < 0 { i64::MIN } else { i64::MAX })
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        parse(text.trim_ascii().as_bytes()).ok_or_else(|| QuantityError(text.chars().take(64).collect()))
    }
}

enum Scale {
    PowerOfTen(i64),
    PowerOf1024(u32),
}

fn parse(text: &[u8]) -> Option<Quantity> {
    let (sign, unsigned) = match text {
        [] => return None,
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] => (1, rest),
        _ => (1, text),
    };
    let (whole, rest) = leading_digits(unsigned);
    let (fraction, suffix) = rest.strip_prefix(b".").map_or((&[][..], rest), leading_digits);
    let millis = match scale(suffix)? {
        Scale::PowerOfTen(exponent) => round_up(whole, fraction, exponent.saturating_add(3), 1),
        // Kubernetes caps a quantity at `i64::MAX` only if it has a binary suffix.
        Scale::PowerOf1024(power) => round_up(whole, fraction, 3, 1 << (10 * power)).min(i128::from(i64::MAX) * 1000),
    };
    Some(Quantity(sign * millis))
}

fn leading_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Parses a suffix such as `m`, `Gi` or `e3`.
fn scale(suffix: &[u8]) -> Option<Scale> {
    let power =
        |letter, letters: &[u8]| (1..).zip(letters).find_map(|(power, other)| (other == letter).then_some(power));
    Some(match suffix {
        b"" => Scale::PowerOfTen(0),
        b"m" => Scale::PowerOfTen(-3),
        b"u" => Scale::PowerOfTen(-6),
        b"n" => Scale::PowerOfTen(-9),
        [letter] => Scale::PowerOfTen(3 * i64::from(power(letter, b"kMGTPE")?)),
        [letter, b'i'] => Scale::PowerOf1024(power(letter, b"KMGTPE")?),
        [b'e' | b'E', exponent @ ..] => Scale::PowerOfTen(str::from_utf8(exponent).ok()?.parse().ok()?),
        _ => return None,
    })
}

/// Returns `whole.fraction × 10^shift × factor`, rounded up. The result is exact for any number of digits.
fn round_up(whole: &[u8], fraction: &[u8], shift: i64, factor: i128) -> i128 {
    let digits = whole.iter().chain(fraction).map(|digit| i128::from(digit - b'0'));
    let count = whole.len() + fraction.len();
    // `point` is the position of the decimal point after the shift. It is capped at forty zeros past the digits, which
    // saturates any non-zero value. It is also floored at zero, because a point further left rounds up to the same
    // result.
    let point = whole.len().saturating_add_signed(shift as isize).min(count + 40);

    let integer = digits.clone().chain(std::iter::repeat(0)).take(point);
    let integer = integer.fold(0_i128, |sum, digit| sum.saturating_mul(10).saturating_add(digit));
    // Multiply the digits after the point by `factor`, from right to left, as in long multiplication.
    let (carry, inexact) =
        digits.rev().take(count.saturating_sub(point)).fold((0, false), |(carry, inexact), digit| {
            let product = digit * factor + carry;
            (product / 10, inexact || product % 10 != 0)
        });
    integer.saturating_mul(factor).saturating_add(carry + i128::from(inexact))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn millis(text: &str) -> i128 {
        text.parse::<Quantity>().unwrap().0
    }

    #[test]
    fn every_spelling_has_its_value() {
        #[rustfmt::skip]
        let cases = [
            ("0", 0), ("2", 2000), ("+2", 2000), ("-2", -2000), (" 2\n", 2000), ("007", 7000),
            (".5", 500), ("5.", 5000), ("1.5", 1500), (".", 0), ("m", 0), ("Ki", 0),
            ("100m", 100), ("2500u", 3), ("1n", 1), ("0.0001", 1), ("-0.0001", -1), ("1e-99999999999", 1),
            ("1k", 1_000_000), ("1M", 10_i128.pow(9)), ("1G", 10_i128.pow(12)), ("1T", 10_i128.pow(15)),
            ("1P", 10_i128.pow(18)), ("1E", 10_i128.pow(21)), ("1E3", 1_000_000), ("1e+3", 1_000_000), ("15e-1", 1500),
            ("1Ki", 1_024_000), ("1.5Gi", 1_610_612_736_000), ("0.0001Ki", 103), ("1Ei", 1000 << 60),
            ("0.10000000000000000000000000000000000000000000001", 101), ("0e99999999999", 0),
        ];
        for (text, expected) in cases {
            assert_eq!(millis(text), expected, "{text}");
        }
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in ["", " ", "1K", "1ki", "1 Gi", "1e", "1e3Ki", "1KiB", "1.2.3", "--1", "1e1.5", "one", "١"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError(text.into())));
        }
    }

    #[test]
    fn huge_amounts_saturate() {
        assert_eq!(millis("16Ei"), i128::from(i64::MAX) * 1000);
        assert_eq!(millis("1e99999999999"), i128::MAX);
        assert_eq!(Quantity(millis("1e16")).millis(), i64::MAX);
        assert_eq!(Quantity(millis("10E")).units(), i64::MAX);
        assert_eq!((Quantity(i128::MAX) + Quantity(1)).units(), i64::MAX);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn decimals_agree_with_plain_arithmetic(
            whole in 0..1_000_000_u32,
            micros in 0..1_000_000_u32,
            power in 0..4_usize,
        ) {
            let text = format!("{whole}.{micros:06}{}", ["", "Ki", "Mi", "Gi"][power]);
            let exact = (u128::from(whole) * 1_000_000 + u128::from(micros)) << (10 * power);
            prop_assert_eq!(millis(&text).cast_unsigned(), exact.div_ceil(1000));
        }

        #[test]
        fn a_sign_only_negates(text in "[0-9]{0,45}\\.[0-9]{0,45}([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,18})?") {
            prop_assert_eq!(millis(&format!("-{text}")), -millis(&text));
        }

        #[test]
        fn any_text_is_read_or_refused_whatever_surrounds_it(text in r"[-+0-9.eEinumkKMGTP ]{0,50}|\PC{0,8}") {
            prop_assert_eq!(text.parse::<Quantity>().ok(), format!(" {text}\n").parse().ok());
        }
    }
}
